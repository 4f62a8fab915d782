"""The tools that a request offers, and which of their calls only steer the client's framework."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any, Self

from tembory_nodes.contract.actions import ToolPolicy, declared_policy
from tembory_nodes.contract.arguments import by_schema
from tembory_nodes.contract.values import as_text, at_path
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.messages.types import Call, Item

# With an output parser, n8n has the model answer by calling this tool. n8n runs nothing, and sends no result.
_N8N_ANSWER = "format_final_json_response"
# LangChain names the tool for a structured answer after its class, or else like this.
_SCHEMA_NAME = re.compile(r"[A-Z]|response_format_")
_HANDOFF_DESCRIPTION = re.compile(r"Handoff to the .{1,500} agent to handle the request\.")
_SECOND_HANDOFF = "Multiple handoffs detected, ignoring this one."


@dataclass(frozen=True)
class OfferedTools:
    specs: dict[str, Item]
    is_forced: bool
    """The model must call a tool."""
    policies: Mapping[str, ToolPolicy]

    @classmethod
    def of(cls, dialect: Dialect, body: Item, policies: Mapping[str, ToolPolicy]) -> Self:
        specs = {spec["name"]: spec for spec in dialect.tools(body) if isinstance(spec.get("name"), str)}
        return cls(specs, dialect.is_forced(body), policies)

    def lacks(self, name: str) -> bool:
        """A request that lists no tools may have them in a stored prompt."""
        return bool(self.specs) and name not in self.specs

    def received(self, name: str, arguments: Any) -> Any:
        return by_schema(arguments, at_path(self.specs, name, "parameters"))

    def is_built_in(self, name: str) -> bool:
        """A tool that the provider defines, such as a mouse, is called with equal arguments all the time."""
        return bool(at_path(self.specs, name, "built_in")) and not declared_policy(self.policies, name)

    def is_handoff(self, name: str) -> bool:
        """Recognizes a handoff of the Agents SDK by its description. Its name might also be a bank transfer's."""
        description = as_text(at_path(self.specs, name, "description"))
        return bool(_HANDOFF_DESCRIPTION.match(description)) and not declared_policy(self.policies, name)

    def was_handoff(self, name: str, result: Any) -> bool:
        """Recognizes a handoff with a custom description by its result, with its name or the agent's new tools."""
        match result:
            case {"assistant": str(agent), **others} if not others:
                handed_off = _letters(name) == _letters(f"transfer_to_{agent}") or name not in self.specs
            case _:
                handed_off = result == _SECOND_HANDOFF
        return handed_off and not declared_policy(self.policies, name)

    def final_answer(self, calls: Sequence[Call]) -> int | None:
        """The position of the call that is the turn's answer. The client will send no result for it."""
        names = [call.name for call in calls]
        if _N8N_ANSWER in names:
            return names.index(_N8N_ANSWER)
        if len(names) != 1 or not self.is_forced or names[0] not in self.specs:
            return None
        # LangChain forces a call, and lists the answer's schemas after the real tools.
        from_there_on = dropwhile(names[0].__ne__, self.specs)
        return 0 if all(_SCHEMA_NAME.match(name) and self._is_read(name) for name in from_there_on) else None

    def _is_read(self, name: str) -> bool:
        declared = declared_policy(self.policies, name)
        return declared is not None and declared.kind == "read"


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
