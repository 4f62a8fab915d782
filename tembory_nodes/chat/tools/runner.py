"""Runs one tool call: checked, guarded, and with its secrets hidden."""

from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from tembory_nodes.chat.tools.catalogue import unknown_tool
from tembory_nodes.chat.tools.tool_list import ReadyTool
from tembory_nodes.contract.actions import Claim, FailedWhen, ToolPolicy
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.secrets import hide_known_secrets
from tembory_nodes.contract.values import as_text, to_json_value
from tembory_nodes.guard.decorator import current_guard, guards_itself
from tembory_nodes.guard.failures import describe, had_no_effect, reports_error
from tembory_nodes.guard.guard import Guard
from tembory_nodes.messages.types import Call

_IN_DOUBT = "Whether it took effect is unknown. "


@dataclass(frozen=True)
class ToolAnswer:
    """What the model is told about a call."""

    value: Any
    is_error: bool = False
    returned: bool = True
    """False if `value` is the text of an exception or of a refusal to run."""
    blocked: str | None = None
    """The guard's status, if it kept the call from running."""

    @classmethod
    def failure(cls, text: str) -> "ToolAnswer":
        return cls(text, is_error=True, returned=False)

    @property
    def text(self) -> str:
        return as_text(self.value)


@dataclass
class _Invocation:
    """Remembers the tool's own exception, to tell it from one of the guard's."""

    ready: ReadyTool
    arguments: Mapping[str, Any]
    execution: Execution
    raised: Exception | None = None

    def __call__(self, claim: Claim) -> Any:
        ready = self.ready
        try:
            result = ready.tool.run(self.arguments, ready.settings, claim, self.execution)
        except Exception as error:
            self.raised = _without_secrets(error, ready.secrets)
        if self.raised:
            raise self.raised
        try:
            result = to_json_value(result)
        except InvalidInput:
            result = str(result)  # The tool has acted, so an odd return value is no failure.
        return hide_known_secrets(result, ready.secrets) if ready.secrets else result


@dataclass(frozen=True)
class ToolRunner:
    tools: Mapping[str, ReadyTool]
    execution: Execution
    guard: Guard | None = None
    policies: Mapping[str, ToolPolicy] = field(default_factory=dict)
    """The host's policies, by tool name."""

    def __post_init__(self) -> None:
        for name, ready in () if self.guard else self.tools.items():
            policy = self.policy_of(ready)
            if policy and policy.approval and not policy.shadow and not _guards_itself(ready):
                raise InvalidInput(
                    f"The tool {name} needs approval, and only the guard can hold it back. Set guard to true.",
                    code="approval_needs_guard",
                )

    def run(self, call: Call, round: int = 0) -> ToolAnswer:
        """A wrong call or a tool's exception is an answer. Only a failure of the guard raises."""
        try:
            invocation = self._checked(call)
        except InvalidInput as error:
            return ToolAnswer.failure(str(error))
        try:
            return self._invoke(invocation, call, round)
        except Exception as error:
            # On a retried turn the guard raises ToolFailed, as the tool did the first time.
            if error is not invocation.raised and not isinstance(error, ToolFailed):
                raise
            policy = self.policy_of(invocation.ready) or ToolPolicy()
            in_doubt = self.guard and policy.kind != "read" and not had_no_effect(error, policy.failed_on)
            return ToolAnswer.failure(f"{_IN_DOUBT if in_doubt else ''}{describe(error)}")

    def policy_of(self, ready: ReadyTool) -> ToolPolicy | None:
        return ready.policy or self.policies.get(ready.tool.name) or ready.tool.policy

    def _checked(self, call: Call) -> _Invocation:
        if (ready := self.tools.get(call.name)) is None:
            raise unknown_tool(call.name, self.tools, f"The tools are: {', '.join(self.tools) or 'none'}.")
        if not isinstance(call.arguments, dict):
            raise InvalidInput(f"Invalid arguments for {call.name}: they must be one valid JSON object.")
        return _Invocation(ready, ready.tool.check(call.arguments), self.execution)

    def _invoke(self, invocation: _Invocation, call: Call, round: int) -> ToolAnswer:
        policy = self.policy_of(invocation.ready)
        if self.guard is None or _guards_itself(invocation.ready):
            context = copy_context()
            context.run(current_guard.set, self.guard or current_guard.get())
            result = context.run(invocation, Claim(tool=call.name, idempotency_key=uuid4().hex))
            return ToolAnswer(result, reports_error(result, policy.failed_when if policy else FailedWhen()))
        outcome = self.guard.run(
            call.name,
            call.arguments,
            invocation,
            policy=policy,
            call_id=call.id or None,
            round=round,
            undeclared=policy is None,
        )
        if outcome.status == "ran":
            return ToolAnswer(outcome.result, outcome.failed)
        if outcome.status == "repeat":
            return ToolAnswer(outcome.notice, outcome.failed, blocked=outcome.status)
        return ToolAnswer(outcome.notice["message"], is_error=True, returned=False, blocked=outcome.status)


def _guards_itself(ready: ReadyTool) -> bool:
    return guards_itself(getattr(ready.tool, "function", None))


def _without_secrets(error: Exception, secrets: Sequence[str]) -> Exception:
    """The guard judges an exception by its class and stores its text, so only the text may change."""
    if (text := hide_known_secrets(str(error), secrets)) == str(error):
        return error
    error.args = (text,)
    return error if hide_known_secrets(str(error), secrets) == str(error) else RuntimeError(text)
