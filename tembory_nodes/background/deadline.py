"""Deadlines for calls to the store. A caller sets one for a block of code, and every wait inside obeys it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, Self, TypeVar

Given = ParamSpec("Given")
Result = TypeVar("Result")


@dataclass(order=True)
class Deadline:
    """Deadlines compare by their end, so `min` gives the earliest."""

    ends_at: float
    seconds: float
    name: str
    """The setting or argument that set the deadline, for error messages."""

    @classmethod
    def after(cls, seconds: float, name: str) -> Self:
        return cls(time.monotonic() + seconds, seconds, name)

    @property
    def left(self) -> float:
        return max(0, self.ends_at - time.monotonic())

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s ({self.name})"


NEVER = Deadline(math.inf, math.inf, "")

_of_blocks: ContextVar[tuple[Deadline, ...]] = ContextVar("deadlines", default=())
_of_each_call: ContextVar[tuple[float, str] | None] = ContextVar("deadline_of_each_call", default=None)
is_long_work: ContextVar[bool] = ContextVar("is_long_work", default=False)


def for_call() -> Deadline:
    """The caller's deadline for a call that starts now. The store's own timeouts hold as well."""
    if is_long_work.get():
        return NEVER
    deadlines = _of_blocks.get()
    if each := _of_each_call.get():
        deadlines += (Deadline.after(*each),)
    return min(deadlines, default=NEVER)


@contextmanager
def within(seconds: float, name: str) -> Iterator[None]:
    """Give all the calls in this block one shared deadline."""
    deadline = Deadline.after(seconds, name)
    reset = _of_blocks.set((*_of_blocks.get(), deadline))
    try:
        yield
    finally:
        _of_blocks.reset(reset)
        # Background work that began in the block has a copy of the context, and must not keep this deadline.
        deadline.ends_at = math.inf


@contextmanager
def each_call_within(seconds: float, name: str) -> Iterator[None]:
    """Give each call in this block its own deadline."""
    reset = _of_each_call.set((seconds, name))
    try:
        yield
    finally:
        _of_each_call.reset(reset)


def long_work(work: Callable[Given, Result]) -> Callable[Given, Result]:
    """Mark work that grows with the data, such as a migration.

    It runs for as long as the store shows signs of life, and its time does not count against the caller's deadlines.
    """

    @wraps(work)
    def unhurried(*positional: Given.args, **named: Given.kwargs) -> Result:
        stopped = () if is_long_work.get() else _of_blocks.get()
        began, reset = time.monotonic(), is_long_work.set(True)
        try:
            return work(*positional, **named)
        finally:
            is_long_work.reset(reset)
            for deadline in stopped:
                deadline.ends_at += time.monotonic() - began

    vars(unhurried)["is_long_work"] = True
    return unhurried


def tries(seconds: float, deadline: Deadline = NEVER) -> Iterator[None]:
    """Yield once per try: twice at once, then after growing pauses, until `seconds` after the first try failed."""
    yield
    ends_at, pause = time.monotonic() + seconds, 0.0
    while (not pause or time.monotonic() <= ends_at) and deadline.left > pause:
        time.sleep(pause)
        yield
        pause = min(0.5, pause * 2 + 0.02)
