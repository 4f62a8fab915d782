"""Guards a plain Python function."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypeVar, get_type_hints, overload

from pydantic import TypeAdapter

from tembory_nodes.contract.actions import Claim, ToolPolicy
from tembory_nodes.contract.arguments import by_value, is_fleeting
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.guard.guard import Guard, Reconciler
from tembory_nodes.guard.outcome import Outcome

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class FrameworkCall:
    """What a framework knows about the call that it is making, beyond the function's arguments."""

    tool: str
    as_sent: dict[str, Any]
    left_out: set[str]
    """The parameters whose values were made up for this one call."""
    round: int | None
    not_started: tuple[type[Exception], ...] = ()
    takes_context: bool = False
    outcome: Outcome | None = None
    """The guard's answer, so that the model can get the whole notice of a call that was blocked."""


@dataclass
class HeldClaim:
    """A worker holds the claim for this call, so the function must not ask for another."""

    claim: Claim
    arguments: dict[str, Any]
    is_used: bool = False


current_guard: ContextVar[Guard | None] = ContextVar("current_guard", default=None)
_current_call: ContextVar[FrameworkCall | HeldClaim | None] = ContextVar("current_call", default=None)
KEY_PARAMETER = "idempotency_key"
_files_by_name: dict[str, str] = {}

logger = logging.getLogger(__name__)


@overload
def guarded(function: Function, /) -> Function: ...
@overload
def guarded(
    *,
    policy: ToolPolicy | None = None,
    name: str | None = None,
    guard: Guard | None = None,
    reconcile: Reconciler | None = None,
) -> Callable[[Function], Function]: ...
def guarded(
    function: Callable[..., Any] | None = None,
    /,
    *,
    policy: ToolPolicy | None = None,
    name: str | None = None,
    guard: Guard | None = None,
    reconcile: Reconciler | None = None,
) -> Any:
    """Send every call of a function, sync or async, through `guard` or else through the open turn's.

    A repeat returns the stored result, and any other blocked call raises. A keyword parameter named
    `idempotency_key` is filled in.
    """
    if function is None:
        return functools.partial(guarded, policy=policy, name=name, guard=guard, reconcile=reconcile)
    tool = name or _name_of(function)
    signature = inspect.signature(function)
    visible = signature.replace(
        parameters=[p for p in signature.parameters.values() if p.name != KEY_PARAMETER]
    )

    adapters = functools.cache(functools.partial(_adapter, function))

    def call(args: tuple[Any, ...], kwargs: dict[str, Any], claim: Claim) -> Any:
        key = {KEY_PARAMETER: claim.idempotency_key} if KEY_PARAMETER in signature.parameters else {}
        return function(*args, **kwargs, **key)

    def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Guard, dict[str, Any]]:
        if (active := guard or current_guard.get()) is None:
            raise InvalidInput(
                f"{tool} is guarded, and no turn is open in this thread. Call it inside `with chat.turn(...)`, "
                "in another thread through `contextvars.copy_context().run`, or pass guard= to @guarded."
            )
        bound = visible.bind(*args, **kwargs)
        passed = set(bound.arguments)
        bound.apply_defaults()
        # `self` may be the very thing that is acted on, so it is not dropped unless the policy says so. It
        # may hold an API key, so it is not stored either.
        given = bound.arguments | {key: _Instance() for key in ("self", "cls") if key in bound.arguments}
        asked = _call_of(tool)
        active = replace(active, _is_per_user=bool(asked and asked.takes_context))
        arguments = {}
        for key, value in given.items():
            if asked and key in asked.as_sent:
                arguments[key] = by_value(value, asked.as_sent[key])
            elif not (asked and key in asked.left_out) and (key in passed or not is_fleeting(value)):
                arguments[key] = _converted(value, adapters(key)) if _is_plain(value) else value

        options = {"policy": policy, "reconcile": reconcile, "as_sent": given, "round": asked and asked.round}
        return active, {
            "tool": tool,
            "arguments": arguments,
            "function": functools.partial(call, args, kwargs),
            "not_started": asked.not_started if asked else (),
            **options,
        }

    def run(*args: Any, **kwargs: Any) -> Any:
        if claim := _held_claim(tool, visible, args, kwargs):
            return call(args, kwargs, claim)
        active, asked = prepare(args, kwargs)
        return _result(tool, active.run(**asked))

    async def arun(*args: Any, **kwargs: Any) -> Any:
        if claim := _held_claim(tool, visible, args, kwargs):
            return await call(args, kwargs, claim)
        active, asked = prepare(args, kwargs)
        return _result(tool, await active.arun(**asked))

    wrapper: Any = functools.wraps(function)(arun if inspect.iscoroutinefunction(function) else run)
    # Frameworks make a tool's schema from the signature, and no model may set the key.
    wrapper.__signature__ = visible
    wrapper._guarded_as = (tool, policy)  # `functools.wraps` carries this to any decorator around it.
    return wrapper


class _Instance:
    """Stands in for `self` or `cls`. It has no JSON form, so the guard demands that the policy ignore it."""


def _call_of(tool: str) -> FrameworkCall | None:
    call = _current_call.get()
    return call if isinstance(call, FrameworkCall) and call.tool == tool else None


def _held_claim(
    tool: str, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Claim | None:
    """The claim that a worker already holds for this call. It is good once, and only for the approved arguments."""
    held = _current_call.get()
    if not isinstance(held, HeldClaim) or held.is_used or held.claim.tool != tool:
        return None
    held.is_used = True
    given = dict(zip(signature.parameters, args, strict=False)) | kwargs
    if any(name not in given or [given[name]] != [value] for name, value in held.arguments.items()):
        raise ToolFailed(f"A decorator around {tool} changed the approved arguments, so it did not run.")
    return held.claim


def _result(tool: str, outcome: Outcome) -> Any:
    if call := _call_of(tool):
        call.outcome = outcome
    return outcome.result


def _is_plain(value: Any) -> bool:
    """Whether the value is safe to convert. Validating an object might drop fields that the function reads."""
    parts = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return all(type(part) in (str, int, float, Decimal) for part in parts)


def _adapter(function: Callable[..., Any], parameter: str) -> TypeAdapter[Any] | None:
    with suppress(KeyError, NameError, TypeError):  # It has no type, or one that pydantic doesn't know.
        return TypeAdapter(get_type_hints(function)[parameter])
    return None


def _converted(value: Any, adapter: TypeAdapter[Any] | None) -> Any:
    """The value as the parameter's type, so that `"31"` compares equal to `31`. The function gets the original."""
    with suppress(ValueError, TypeError):
        return by_value(adapter.validate_python(value) if adapter else value, value)
    return value


def _name_of(function: Callable[..., Any]) -> str:
    """The tool's default name. It warns of a clash, since two functions of one name would answer each other's calls."""
    name = function.__qualname__.rpartition("<locals>.")[2]
    if "<locals>" not in function.__qualname__:
        file = inspect.getfile(inspect.unwrap(function))
        if _files_by_name.setdefault(name, file) != file:
            logger.warning(
                "%s and %s both guard a tool as %r. Give one a name=.", _files_by_name[name], file, name
            )
    return name


@contextmanager
def guarding(guard: Guard | None, call: FrameworkCall | HeldClaim | None = None) -> Iterator[None]:
    """Lets @guarded functions, and agents inside a tool, find the turn."""
    previous = current_guard.get(), _current_call.get()
    current_guard.set(guard)
    _current_call.set(call)
    try:
        yield
    finally:  # Not `reset`: a framework may end the block in another context.
        current_guard.set(previous[0])
        _current_call.set(previous[1])


def guarded_as(function: Any) -> tuple[str, ToolPolicy | None] | None:
    """The tool's name and policy if the function is `@guarded`, or else None.

    Such a function claims its own calls. A caller that claimed them too would block it.
    """
    marked = getattr(function, "_guarded_as", None)
    return marked if isinstance(marked, tuple) else None
