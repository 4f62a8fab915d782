"""A model's call of a tool that runs in this process, on its way through the guard."""

import inspect
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import ActionBlocked
from tembory_nodes.contract.secrets import hide_keys
from tembory_nodes.guard.decorator import FrameworkCall, guarded_as, guarding
from tembory_nodes.guard.failures import judge_exception, judge_result, with_doubt
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.telemetry.tools import ToolSpan, tool_call


@dataclass(frozen=True)
class ToolUse:
    guard: Guard
    name: str
    as_sent: Any
    arguments: Any
    """The arguments as they reach the tool, after validation."""
    parameters: Collection[str]
    """The names of the arguments that the model may give."""
    call_id: str | None
    round: int | None
    function: Any
    """The user's own function behind the tool, if there is one."""
    policy: ToolPolicy | None = None
    not_started: tuple[type[Exception], ...] = ()
    is_exempt: bool = False
    takes_context: bool = False
    """Whether the framework gives the tool the run's context, so that it may act on more than its arguments."""

    def run(self, invoke: Callable[..., Any]) -> Outcome:
        """`invoke` is given the claim, if there is one."""
        with self._traced(), guarding(self.guard, call := self._model_call()):
            if self._needs_claim:
                return self._claiming.run(self.name, self.arguments, invoke, **self._options)
            try:
                return Outcome("ran", _result=invoke(None))
            except ActionBlocked as blocked:
                return _outcome_behind(blocked, call)

    async def arun(self, invoke: Callable[..., Any]) -> Outcome:
        """A function that blocks gets a thread of ours, so its result is recorded even if the run is cancelled."""
        with self._traced(), guarding(self.guard, call := self._model_call()):
            if self._needs_claim:
                return await self._claiming.arun(self.name, self.arguments, invoke, **self._options)
            blocks = not inspect.iscoroutinefunction(invoke)
            try:
                result = await (in_thread(lambda: invoke(None), detach=True) if blocks else invoke(None))
            except ActionBlocked as blocked:
                return _outcome_behind(blocked, call)
            return Outcome("ran", _result=result)

    def has_failed(self, result: Any) -> bool:
        """Whether the tool's result reports an error, be that a certain failure or an unknown outcome."""
        return judge_result(self.guard._storable(result), self._policy.failed_when) != "succeeded"

    def told(self, said: Any, raised: BaseException | None = None) -> Any:
        """What the model hears of an error that the tool returned, or of the exception that it `raised`."""
        policy, said = self._policy, hide_keys(said, in_any_query=raised is not None)
        if policy.kind == "read" or self.is_exempt or isinstance(raised, self.not_started):
            return said
        if raised is None:
            verdict = judge_result(self.guard._storable(said), policy.failed_when)
        else:
            verdict = judge_exception(raised, policy.failed_on)
        return with_doubt(self.guard._storable(said)) if verdict == "unknown" else said

    @property
    def _policy(self) -> ToolPolicy:
        return self.guard._policy(*guarded_as(self.function) or (self.name, self.policy))

    @property
    def _claiming(self) -> Guard:
        return replace(self.guard, _is_per_user=True) if self.takes_context else self.guard

    @property
    def _needs_claim(self) -> bool:
        """A @guarded function claims its calls by itself."""
        return not self.is_exempt and not guarded_as(self.function)

    @property
    def _options(self) -> dict[str, Any]:
        names = ("as_sent", "call_id", "round", "policy", "not_started")
        return {"undeclared": True, **{name: getattr(self, name) for name in names}}

    def _traced(self) -> AbstractContextManager[ToolSpan | None]:
        marked, call = guarded_as(self.function), (self.name, self.as_sent, self.call_id)
        own_name = marked[0] if marked else None
        return tool_call(self.guard._trace, *call, guarded_as=own_name, not_started=self.not_started)

    def _model_call(self) -> FrameworkCall | None:
        if not (marked := guarded_as(self.function)) or not isinstance(self.arguments, dict):
            return None
        left_out = {name for name in self.parameters if name not in self.arguments}
        return FrameworkCall(
            marked[0], self.as_sent, left_out, self.round, self.not_started, self.takes_context
        )


def _outcome_behind(blocked: ActionBlocked, call: FrameworkCall | None) -> Outcome:
    """The outcome of the tool's own blocked call. It raises again if the block came from a call inside the tool."""
    if call is None or call.outcome is None or call.outcome.status in ("ran", "repeat"):
        raise blocked
    return call.outcome
