"""Turns a tool call into the request for a claim that the store gets."""

import time
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.guard.canonical import arguments_hash
from tembory_nodes.guard.turn_log import INFERRED, TurnLog
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store.claims import ClaimRequest, Likeness
from tembory_nodes.store.compared import compared_part
from tembory_nodes.store.likeness import values_hash


@dataclass(frozen=True)
class AskedCall:
    tool: str
    arguments: Any
    as_sent: Any
    policy: ToolPolicy
    call_id: str | None
    round: int | None
    acts_for: str | None = None
    """The user whom the tool acts for, if it can tell. A call without arguments repeats only this user's calls."""

    def as_request(self, user: str | None, log: TurnLog | None, seconds: float) -> ClaimRequest:
        if not 0 < seconds <= 1e9:
            raise InvalidInput("A claim's timeout must be more than 0 seconds.")
        call_hash, exact_hash = self._hashes(self.arguments, self._compared_as)
        stored = redacted(self.tool, arguments=self.arguments).arguments
        likeness = self._likeness(stored, log)  # This must come before `next_occurrence` counts the call.
        token = uuid4().hex
        return ClaimRequest(
            tool=self.tool,
            arguments=stored,
            call_hash=call_hash,
            exact_hash=exact_hash,
            policy=self.policy,
            user=user,
            token=token,
            lease_seconds=seconds,
            turn_key=log.key if log else None,
            is_turn_inferred=log is not None and log.key.startswith(INFERRED),
            occurrence=log.next_occurrence(call_hash, token) if log else 0,
            lease_token=log.lease_token if log else None,
            age_seconds=time.monotonic() - log.began if log and not log.lease_token else None,
            likeness=likeness,
            former_hashes=self._former_hashes(call_hash),
        )

    def _likeness(self, stored: Any, log: TurnLog | None) -> Likeness | None:
        if self.policy.similar != "ask" or self.policy.kind == "read":
            return None
        found = values_hash(self._compared_as, compared_part(self.arguments, self.policy, self.call_id))
        counts = dict(log.counts) if log else {}
        return Likeness(found, stored != self.arguments, self.round, counts) if found else None

    def _former_hashes(self, call_hash: str) -> tuple[str, str] | None:
        if self.as_sent is None:
            return None
        hashes = self._hashes(self.as_sent, self.tool)
        return hashes if hashes[0] != call_hash else None

    @property
    def _compared_as(self) -> str:
        """The name under which the call is hashed: the tool's, with the user added if nothing else tells
        calls apart.

        The user is left out if there are arguments, or if the policy sets `pick` or `scope`.
        """
        is_stated = (
            bool(self.arguments) or self.policy.pick is not None or "scope" in self.policy.model_fields_set
        )
        return self.tool if self.acts_for is None or is_stated else f"{self.tool}\0{self.acts_for}"

    def _hashes(self, arguments: Any, name: str) -> tuple[str, str]:
        """The hash of what the policy compares, and the hash of all arguments."""
        exact = arguments_hash(arguments, None, self.call_id, self.tool)
        if self.policy.pick is None and not self.policy.ignore and name == self.tool:
            return exact, exact
        return arguments_hash(arguments, self.policy, self.call_id, name), exact


def redacted(tool: str, **fields: Any) -> ToolCall:
    """A call's fields after the redactors have seen them. The ledger must not keep what they take out of turns."""
    kept = registry().redact(Turn.trusted({"tools": [ToolCall.trusted({"name": tool, **fields})]})).tools
    return kept[0] if kept else ToolCall.trusted({"name": tool})
