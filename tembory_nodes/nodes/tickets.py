"""An open turn travels from step to step as a ticket in the item."""

import logging
from collections.abc import Iterable
from typing import Any

from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.client.open_turn import Ticket
from tembory_nodes.contract.errors import Conflict, TemboryError
from tembory_nodes.nodes.access import client_for
from tembory_nodes.plugins.node import Item, Step

TICKET = "temboryTurn"

logger = logging.getLogger(__name__)


def ticket_of(step: Step[Any]) -> Ticket | None:
    """The open turn that the `turn` parameter or the item carries."""
    carried = step.parameters.turn or step.json.get(TICKET)
    return None if carried is None else Ticket.parse(carried, f"ticket ({TICKET})")


def resume(tembory: Tembory, ticket: Any) -> OpenTurn:
    """Go on with an open turn, which renews its lease."""
    checked = Ticket.parse(ticket, f"ticket ({TICKET})")
    return tembory.conversation(checked.conversation, user=checked.user).resume_turn(vars(checked))


def tickets_in(items: Iterable[Item]) -> dict[str, dict[str, Any]]:
    """The last ticket of each turn, by its token."""
    tickets = (item["json"].get(TICKET) for item in items)
    return {str(ticket.get("token")): ticket for ticket in tickets if isinstance(ticket, dict)}


def abandon(ticket: dict[str, Any], credential: Any, error: str | None) -> None:
    """Free the conversation of a run that failed. With an error, the turn is stored as failed."""
    try:
        with client_for(credential) as tembory:
            turn = resume(tembory, ticket)
            if turn.duplicate:
                return
            if error is None:
                turn.release()
            else:
                turn.fail(error)
    except Conflict:
        return  # The lease has passed to someone else.
    except TemboryError as failure:
        logger.warning("An open turn stays held until its lease expires: %s", failure)
