"""Guards a plain Python function."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, overload

from tembory_nodes.contract.actions import Claim, ToolPolicy
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.guard.guard import Guard, Reconciler

Function = TypeVar("Function", bound=Callable[..., Any])

current_guard: ContextVar[Guard | None] = ContextVar("current_guard", default=None)
_KEY = "idempotency_key"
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
    visible = signature.replace(parameters=[p for p in signature.parameters.values() if p.name != _KEY])

    def prepare(
        args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Guard, dict[str, Any], Callable[[Claim], Any]]:
        if (active := guard or current_guard.get()) is None:
            raise InvalidInput(
                f"{tool} is guarded, and no turn is open in this thread. Call it inside `with chat.turn(...)`, "
                "in another thread through `contextvars.copy_context().run`, or pass guard= to @guarded."
            )
        bound = visible.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        # An instance may be the very thing acted on, or hold a key. So it is neither dropped unasked nor stored.
        arguments |= {key: _Instance() for key in ("self", "cls") if key in arguments}

        def call(claim: Claim) -> Any:
            key = {_KEY: claim.idempotency_key} if _KEY in signature.parameters else {}
            return function(*args, **kwargs, **key)

        return active, arguments, call

    def run(*args: Any, **kwargs: Any) -> Any:
        active, arguments, call = prepare(args, kwargs)
        return active.run(tool, arguments, call, policy=policy, reconcile=reconcile).result

    async def arun(*args: Any, **kwargs: Any) -> Any:
        active, arguments, call = prepare(args, kwargs)
        return (await active.arun(tool, arguments, call, policy=policy, reconcile=reconcile)).result

    wrapper: Any = functools.wraps(function)(arun if inspect.iscoroutinefunction(function) else run)
    # Frameworks make a tool's schema from the signature, and no model may set the key.
    wrapper.__signature__ = visible
    wrapper._is_guarded = True  # `functools.wraps` carries this to any decorator around it.
    return wrapper


class _Instance:
    """No JSON value, so the policy has to leave it out."""


def _name_of(function: Callable[..., Any]) -> str:
    """Two functions under one name would answer each other's calls."""
    name = function.__qualname__.rpartition("<locals>.")[2]
    if "<locals>" not in function.__qualname__:
        file = inspect.getfile(inspect.unwrap(function))
        if _files_by_name.setdefault(name, file) != file:
            logger.warning(
                "%s and %s both guard a tool as %r. Give one a name=.", _files_by_name[name], file, name
            )
    return name


@contextmanager
def guarding(guard: Guard | None) -> Iterator[None]:
    """Lets @guarded functions, and agents inside a tool, find the turn."""
    previous = current_guard.get()
    current_guard.set(guard)
    try:
        yield
    finally:
        current_guard.set(previous)  # Not `reset`: a framework may end the block in another context.


def guards_itself(function: Any) -> bool:
    """Whether it is `@guarded`. Whoever runs it must not claim it too, or it would find itself in progress."""
    return getattr(function, "_is_guarded", False) is True
