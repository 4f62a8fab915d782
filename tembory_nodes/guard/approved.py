"""An approved call, made with its stored arguments by a worker and not by the agent."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tembory_nodes.contract.actions import Action, Claim, ToolPolicy, declared_policy, offered_name
from tembory_nodes.contract.arguments import by_value, python_types
from tembory_nodes.contract.errors import InvalidInput, StoreUnavailable
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.values import compact
from tembory_nodes.guard.canonical import arguments_hash
from tembory_nodes.guard.decorator import KEY_PARAMETER, HeldClaim, guarded_as, guarding
from tembory_nodes.guard.guard import Guard, Running
from tembory_nodes.messages.parts import without
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.store.claims import DueCall

Tools = Iterable[Tool | Callable[..., Any]]

_HIDDEN = "**********"  # A pydantic secret, as JSON.


class Toolbox:
    """Tools by the name that the ledger knows them under."""

    def __init__(self, given: Tools) -> None:
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InvalidInput("Pass the tools as a list, as in run_approved([refund]).")
        self._tools: dict[str, Tool] = {}
        for each in given:
            if not isinstance(each, Tool) and not callable(each):
                raise InvalidInput(f"A tool must be a function or a Tool, not a {type(each).__name__}.")
            tool = each if isinstance(each, Tool) else Tool(each)
            name = marked[0] if (marked := _guarded_as(tool)) else tool.name
            if self._tools.setdefault(name, tool).function != tool.function:
                raise InvalidInput(f"Two tools are named {name!r}. Remove one.", code="duplicate_tool")

    def find(self, name: str) -> Tool | None:
        return self._tools.get(name) or self._tools.get(offered_name(name))


@dataclass(frozen=True)
class ApprovedCall:
    guard: Guard
    action: Action
    tool: Tool
    arguments: dict[str, Any]
    unreported: dict[str, Any] = field(default_factory=dict)
    """The arguments for `Guard.report`, kept if the store was unreachable when the call ended."""

    @classmethod
    def of(cls, guard: Guard, action: Action, due: DueCall, tool: Tool) -> "ApprovedCall":
        """Raises InvalidInput unless the tool can be given exactly what was approved."""
        if not isinstance(action.arguments, dict):
            raise InvalidInput("Its arguments are no JSON object, so they fit no function's parameters.")
        stored = action.arguments
        if due.exact_hash == arguments_hash(without(stored, "id"), tool=action.tool):
            # The `id` only echoes a call id, so it is passed on only if the tool asks for one.
            stored = stored if "id" in _parameters(tool) else without(stored, "id")
        elif due.exact_hash != arguments_hash(stored, tool=action.tool):
            raise InvalidInput("A plugin has redacted its arguments, so the ledger lacks the real ones.")
        if tool.settings_model:
            raise InvalidInput("The tool has settings, which only its node knows. Wrap it in a function.")
        if tool._is_generator:
            raise InvalidInput("The tool is a generator, so a call would not run it. Make it return.")
        given = _by_keyword(stored, tool)
        if KEY_PARAMETER in _parameters(tool):
            given = {KEY_PARAMETER: action.idempotency_key} | given
        checked = tool.check(given)
        # Most entries store arguments that are already validated. A validator that changes its value, such as
        # by multiplying it, would now do so a second time.
        once = tool.received(checked, given)
        if tool.received(tool.check(once), once) != once:
            raise InvalidInput("The tool's types change a value each time that they validate it.")
        _check_types(due.argument_types, stored, checked)
        return cls(guard, action, tool, checked)

    def claim(self, token: str) -> Claim:
        failed_when = self.guard._policy(self.action.tool, self._policy).failed_when
        held = {"action": self.action.id, "token": token, "idempotency_key": self.action.idempotency_key}
        return Claim(tool=self.action.tool, failed_when=failed_when, **held)

    def run(self, claim: Claim) -> None:
        with self._running(self.tool.run, claim) as running:
            running.run(claim, may_await=False)

    async def arun(self, claim: Claim) -> None:
        with self._running(self.tool._start, claim) as running:
            await running.arun(claim)

    @contextmanager
    def _running(self, call: Callable[..., Any], claim: Claim) -> Iterator[Running]:
        function = partial(call, self.arguments, None, execution=Execution())
        running = _KeepingOutcome(self.guard, self.action.tool, function, self._policy, (), self.unreported)
        with running.traced(self.arguments) as span, guarding(self.guard, HeldClaim(claim, self.arguments)):
            if span:
                span.decided("approved")
            yield running

    @property
    def _policy(self) -> ToolPolicy | None:
        own = marked[1] if (marked := _guarded_as(self.tool)) else None
        return own or declared_policy(self.guard._settings.policies, self.action.tool) or self.tool.policy


@dataclass(frozen=True)
class _KeepingOutcome(Running):
    """A running call that keeps its outcome if the store is unreachable, so that it can be reported later."""

    unreported: dict[str, Any]

    def _report(self, claim: Claim, **outcome: Any) -> None:
        try:
            super()._report(claim, **outcome)
        except StoreUnavailable:
            self.unreported.update(outcome)


def _guarded_as(tool: Tool) -> tuple[str, ToolPolicy | None] | None:
    return guarded_as(tool.function.func if isinstance(tool.function, partial) else tool.function)


def _parameters(tool: Tool) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(tool.function).parameters)


def _by_keyword(stored: dict[str, Any], tool: Tool) -> dict[str, Any]:
    """The stored arguments as keyword arguments, without those that have their default value.

    `@guarded` stores `*items` and `**options` as one argument each, and stores defaults too, as JSON.
    """
    given, options = dict(stored), {}
    for name, parameter in _parameters(tool).items():
        if name not in given:
            continue
        if parameter.kind is parameter.VAR_POSITIONAL and _guarded_as(tool):
            if given.pop(name):
                raise InvalidInput(f"A worker passes arguments by name, so none to *{name}. Take a list.")
        elif parameter.kind is parameter.VAR_KEYWORD and _guarded_as(tool) and isinstance(given[name], dict):
            options = given.pop(name)
        elif _is_default(given[name], parameter):
            del given[name]
    return given | options


def _is_default(stored: Any, parameter: inspect.Parameter) -> bool:
    if parameter.default is parameter.empty:
        return False
    # `parameter` is a sentinel that equals nothing, for a default that has no JSON form.
    default = by_value(parameter.default, parameter)
    return type(default) is type(stored) and bool(default == stored)


def _check_types(asked: list[str], stored: dict[str, Any], checked: dict[str, Any]) -> None:
    """Refuse arguments that lost their type in the ledger. Only an annotation restores a date or a Decimal."""
    if lost := sorted(set(asked) - python_types(checked)):
        raise InvalidInput(f"The tool's annotations don't bring back the type of {'; '.join(lost)}.")
    if any(": Secret" in each for each in asked) and _HIDDEN in compact(stored):
        raise InvalidInput("An argument is a secret, so the ledger lacks its value.")
