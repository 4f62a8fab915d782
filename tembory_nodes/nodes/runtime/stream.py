"""Runs a node in the background, and hands on its events as they happen."""

from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from typing import Any, Unpack

from tembory_nodes.background.bridge import arelay, relay
from tembory_nodes.nodes.runtime.configured import NodeLike
from tembory_nodes.nodes.runtime.run import BackgroundRun, Host

Event = dict[str, Any]


def stream_node(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    items: Sequence[Mapping[str, Any]] | None = None,
    **host: Unpack[Host],
) -> Generator[Event, None, None]:
    """Run a node and yield its events: texts, tool calls, and finally `{"type": "done", "outlets": …}`.

    The run starts with the first event asked for, and never waits for its reader. Closing or dropping the
    generator cancels it: the turn is stored as failed, with the tools that ran, and nothing stays held.
    """
    run = BackgroundRun("stream_node", node, parameters, items, host)
    return relay(_with_done(run), run.give_back)


def astream_node(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    items: Sequence[Mapping[str, Any]] | None = None,
    **host: Unpack[Host],
) -> AsyncGenerator[Event, None]:
    """`stream_node` for `async for`. Cancelling the task that reads it cancels the run too."""
    run = BackgroundRun("astream_node", node, parameters, items, host)
    return arelay(_with_done(run), run.give_back)


def _with_done(run: BackgroundRun) -> Callable[[Callable[[Event], None]], Event]:
    return lambda emit: {"type": "done", "outlets": run(emit)}
