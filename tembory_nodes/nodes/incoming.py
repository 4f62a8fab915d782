"""The message that a step's item carries: its conversation under all of its ids, and the key of its turn."""

import logging
from collections import Counter
from typing import Any

from tembory_nodes.channels import ConversationId, usable_id
from tembory_nodes.channels.addresses import message_id_spellings
from tembory_nodes.channels.delivery import Delivery
from tembory_nodes.channels.phones import other_spellings
from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.contract.errors import Conflict, ConversationBusy, NoConversationId, NotAMessage
from tembory_nodes.contract.turns import Turn
from tembory_nodes.plugins.node import Step, digest

logger = logging.getLogger(__name__)


def delivery_of(step: Step[Any]) -> Delivery:
    index, delivery = step.shared.get(Delivery, (None, None))
    if index != step.index:
        step.shared[Delivery] = step.index, (delivery := Delivery(step.json))
    found: Delivery = delivery
    return found


def refuse_to_lose(step: Step[Any], text: str) -> None:
    """Raise if the webhook holds several messages and only one of them would be stored."""
    delivery = delivery_of(step)
    if len(delivery.said) > 1:
        # A workflow that has split the batch itself may have left all of it on each item.
        if Counter not in step.shared:
            distinct = {repr(item["json"]): item["json"] for item in step._items}.values()
            step.shared[Counter] = Counter(_batch_in(Delivery(item)) for item in distinct)
        if step.shared[Counter][_batch_in(delivery)] >= len(delivery.said):
            return
    delivery.refuse_to_lose(text)


def _batch_in(delivery: Delivery) -> tuple[tuple[str | None, str], ...]:
    return tuple((message.message_id, message.text) for message in delivery.said)


def locate(step: Step[Any], given: str | None) -> ConversationId:
    """The conversation that the parameter `conversationId` names, or else the item. A blank id is an error."""
    delivery = delivery_of(step)
    if given is None:
        return delivery.conversation()
    chosen = usable_id(given)
    try:
        message_id = delivery.conversation().message_id
    except NoConversationId as error:
        if chosen is None and isinstance(error, NotAMessage):
            raise
        message_id = None
    if chosen is None:
        raise NoConversationId(
            "The parameter conversationId is empty, undefined or unevaluated for this item. Mend its "
            "expression (it must start with =), or leave it out to have the id found in the item.",
            looked_for=["conversationId"],
        )
    return ConversationId(chosen, "conversationId", message_id=message_id)


def join_aliases(step: Step[Any], tembory: Tembory, conversation: str) -> None:
    """Make the contact's other ids lead to the same conversation. With none, this asks the store nothing."""
    message = delivery_of(step).message
    is_theirs = message and message.conversation_id == conversation
    aliases = message.aliases if message and is_theirs else other_spellings(conversation)
    if not aliases:
        return
    own = tembory.store.conversation(conversation)
    if not (apart := [alias for alias in aliases if not own or alias not in (own.id, *own.aliases)]):
        return
    stored = filter(None, (own, *map(tembory.store.conversation, apart)))
    # The conversation that was active longest ago keeps its id and summary. The others' turns are appended.
    in_order = sorted(stored, key=lambda info: info.last_at.timestamp() if info.last_at else float("inf"))
    first, *others = dict.fromkeys((*(info.id for info in in_order), conversation, *apart))
    for other in others:
        try:
            tembory.conversation(first).link(other)
        except ConversationBusy:
            logger.info("A contact's other conversation is busy, so their next message will join the two.")


def default_key(
    step: Step[Any], chat: Conversation, place: ConversationId, text: str, former_text: str | None = None
) -> str:
    """The key of this message's turn. A platform's message id also catches a redelivery.

    The turn may be stored under another spelling of that id, or under the `former_text` that an earlier
    release found in the item. Only then is the store asked.
    """
    if not place.message_id:
        return step.key(place.id, text)
    ids = _message_ids(step, chat, place.message_id)
    texts = dict.fromkeys((text, text if former_text is None else former_text))
    key, *others = (f"message:{digest(step.name, id, each)}" for id in ids for each in texts)
    return next((other for other in others if chat._memory.store.revision_under(chat.id, other)), key)


def store_unanswered(chat: Conversation, message: Turn, key: str) -> None:
    """Store a paused conversation's message, for callers that open no turn to do it."""
    try:
        chat.write(message, key)
    except Conflict as conflict:
        if conflict.code != "key_reused":  # It was answered before the pause.
            raise


def _message_ids(step: Step[Any], chat: Conversation, message_id: str) -> list[str]:
    message = delivery_of(step).message
    if message is None or message.message_id != message_id:
        return [message_id]
    lid = message.conversation_id.removeprefix("wa:")
    if lid.endswith("@lid") and lid in message_id and (info := chat._memory.store.conversation(chat.id)):
        # WhatsApp's `@lid` ids hide the phone number, but an earlier message may have revealed it.
        phones = [phone for name in (info.id, *info.aliases) if (phone := name.removeprefix("wa:")).isdigit()]
        spellings = (each for phone in phones for each in message_id_spellings(message_id, phone, lid))
        return list(dict.fromkeys((*spellings, message_id)))
    return [message_id, *message._other_message_ids]
