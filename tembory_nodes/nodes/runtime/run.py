"""Runs a node: parameters, items and an execution in, items per outlet out."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypedDict, Unpack

from tembory_nodes.background.bridge import in_thread, pause, raise_if_cancelled
from tembory_nodes.channels import detect_conversation_id
from tembory_nodes.contract.errors import AccessDenied, InvalidInput, NodeError, StoreError, TemboryError
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.secrets import hide_known_secrets, secrets_in
from tembory_nodes.contract.values import at_path
from tembory_nodes.n8n.expressions import Scope, Upstream, pieces, resolve
from tembory_nodes.nodes.base import CREDENTIAL, TICKET
from tembory_nodes.nodes.runtime.configured import ConfiguredNode, NodeLike
from tembory_nodes.nodes.runtime.finished import Finished, fingerprint
from tembory_nodes.nodes.runtime.lanes import check_concurrency, lanes_of, run_in_lanes, with_links_followed
from tembory_nodes.plugins.node import Item, Outlets, Output, Step, digest

EMIT = "tembory:emit"
"""In a streamed run, this key of `step.shared` holds the function that receives events."""
_TALLY_LOCK = threading.Lock()
_ITEM_KEYS = frozenset({"json", "binary", "pairedItem", "origins", "error", "index"})


class Host(TypedDict, total=False):
    """What an engine tells a node. All of it is optional."""

    credentials: Mapping[str, Any] | None
    execution: Execution | None
    name: str | None
    """The node's name in its workflow."""
    run: int | str
    """Tells the node's runs within one execution apart, as in a loop."""
    upstream: Mapping[str, Sequence[Item]] | None
    """Earlier nodes' items by name, for `$('Node')`."""
    concurrency: int
    """How many items may run at once. Those of one conversation keep their order."""


def run_node(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    items: Sequence[Mapping[str, Any]] | None = None,
    *,
    credentials: Mapping[str, Any] | None = None,
    execution: Execution | None = None,
    name: str | None = None,
    run: int | str = 0,
    upstream: Mapping[str, Sequence[Item]] | None = None,
    concurrency: int = 1,
) -> Outlets:
    """Run a node, given by name or as an object, on each item in order. Every outlet is in the result.

    Wrong parameters raise InvalidInput before any item runs. What a failed item does is up to `onError`;
    `stop` raises a NodeError with the code of its cause.
    """
    host = Host(credentials=credentials, execution=execution, name=name, run=run, concurrency=concurrency)
    return _prepared(node, parameters, host).over(as_items(items), upstream or {})


async def arun_node(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    items: Sequence[Mapping[str, Any]] | None = None,
    **host: Unpack[Host],
) -> Outlets:
    """`run_node` without blocking the event loop. If it is cancelled, it keeps no turn open and no claim."""
    run = BackgroundRun("arun_node", node, parameters, items, host)
    return await in_thread(run, run.give_back)


class BackgroundRun:
    """`run_node` for another thread. If the caller is gone when it ends, `give_back` frees its turns and claims."""

    def __init__(
        self, caller: str, node: NodeLike, parameters: Mapping[str, Any] | None, items: Any, host: Host
    ) -> None:
        if unknown := host.keys() - Host.__optional_keys__:
            raise TypeError(f"{caller}() got an unexpected keyword argument {min(unknown)!r}")
        self._prepare = partial(_prepared, node, parameters, host)
        self._items, self._upstream = items, host.get("upstream") or {}

    def __call__(self, emit: Callable[[dict[str, Any]], None] | None = None) -> Outlets:
        self._run = self._prepare()
        if emit:
            self._run.shared[EMIT] = emit
        return self._run.over(as_items(self._items), self._upstream)

    def give_back(self, _unwanted: object) -> None:
        self._run.give_back()


def _prepared(node: NodeLike, parameters: Mapping[str, Any] | None, host: Host) -> "NodeRun":
    configured = ConfiguredNode(node, parameters, host.get("name"))
    credentials, execution = host.get("credentials"), host.get("execution")
    if not isinstance(credentials, Mapping | None):
        raise InvalidInput("`credentials` must map each credential's name to its value.")
    execution = Execution() if execution is None else Execution.parse(execution)
    return NodeRun(
        configured,
        credentials or {},
        execution,
        host.get("run", 0),
        concurrency=check_concurrency(host.get("concurrency", 1)),
    )


@dataclass(frozen=True)
class Tally:
    """Numbers equal messages, so that a second "yes" is not taken for a retry of the first.

    By default it spans one run of a node. An engine widens that by sharing `counts` between calls.
    """

    counts: dict[str, Any] = field(default_factory=dict)
    call: str = ""
    """Tells the calls that share the counts apart. A retry of a call must keep it."""

    def ordinal(self, index: int, identity: str) -> int:
        """How many other items had this identity before the item at this index."""
        counter, item = f"tembory:{identity}", f"tembory:{identity}:{self.call}:{index}"
        with _TALLY_LOCK:
            if item not in self.counts:
                self.counts[item] = self.counts[counter] = self.counts.get(counter, -1) + 1
            return int(self.counts[item])


@dataclass(frozen=True)
class NodeRun:
    """One run of one node. Engines that check a node ahead of time start here."""

    configured: ConfiguredNode
    credentials: Mapping[str, Any]
    execution: Execution
    run: int | str = 0
    tally: Tally = field(default_factory=Tally)
    shared: dict[Any, Any] = field(default_factory=dict)
    retry_follows: bool = False
    """If an item fails, the engine runs this node again."""
    concurrency: int = 1
    finished: Finished | None = None
    retries_transient: bool = False
    """The engine retries failed batches, so a transient error fails the batch, whatever `onError` says."""
    progress: Callable[[bool], None] | None = None
    """Called after each item, with whether the item failed."""
    undo: list[Callable[[], object]] = field(default_factory=list)
    transient: list[TemboryError] = field(default_factory=list)
    """The items' transient errors, which another try might not meet."""

    def over(self, items: Sequence[Item], upstream: Mapping[str, Sequence[Item]]) -> Outlets:
        scope = Scope(items, 0, Upstream(upstream), self.execution.variables, self.execution.id)
        done: dict[int, list[Output]] = {}

        def work(index: int) -> None:
            raise_if_cancelled()
            outputs = self._outputs(replace(scope, index=index))
            done[index] = [
                self._route_failure(each, each.error, index) if each.error else each for each in outputs
            ]
            self.transient.extend(each.error for each in outputs if each.error and _is_transient(each.error))
            if self.progress:
                self.progress(any(each.error for each in outputs))

        try:
            self._look_ahead(scope)
            if self.concurrency > 1 and len(items) > 1:
                run_in_lanes(self._lanes(scope), work, self.concurrency)
            else:
                for index in range(len(items)):
                    work(index)
            if self.retries_transient and self.transient and self._keeps_results(items):
                raise self.transient[0]
        except BaseException:
            self.give_back()
            if self.finished:
                self.finished.offer_to_any_call()
            raise
        outlets: Outlets = {outlet: [] for outlet in self.configured.outlets}
        for index, item in enumerate(items):
            for output in done[index]:
                leaving: Item = {"json": output.json, "pairedItem": {"item": index}}
                binary = item.get("binary") if output.binary is None else output.binary
                outlets[output.outlet].append(leaving | {"binary": binary} if binary else leaving)
        return outlets

    def _keeps_results(self, items: Sequence[Item]) -> bool:
        """Whether a retry of this run would redo only the items that have not finished."""
        configured = self.configured
        return (
            bool(self.finished)
            and len(items) > 1
            and not configured.node._handles_retries(configured.parameters)
        )

    def give_back(self) -> None:
        """Free the turns and claims of items that no later step will get."""
        while self.undo:
            self.undo.pop()()

    def _look_ahead(self, scope: Scope) -> None:
        node = self.configured.node
        if len(scope.items) > 1 and node._looks_ahead(self.configured.parameters):
            for index in range(len(scope.items)):
                raise_if_cancelled()
                try:
                    node._look_ahead(self._step(replace(scope, index=index), is_last=True))
                except StoreError:
                    return  # Each further item would wait for the store in vain, here and again in its run.
                except Exception:
                    continue

    def _conversations(self, scope: Scope) -> Iterator[str | None]:
        """Yield each item's conversation id, or None if it has none."""
        for index, item in enumerate(scope.items):
            raise_if_cancelled()
            named = None
            with suppress(Exception):  # The item's own run reports it.
                step = self._step(replace(scope, index=index), is_last=True)
                named = (
                    self.configured.node._conversation_named(step)
                    or at_path(item["json"], TICKET, "conversation")
                    or detect_conversation_id(item["json"]).id
                )
            yield None if named is None else str(named).strip()

    def _lanes(self, scope: Scope) -> Iterable[list[int]]:
        names, node = list(self._conversations(scope)), self.configured.node
        uses_store = CREDENTIAL in node.credentials and node._handles_retries(self.configured.parameters)
        return lanes_of(with_links_followed(names, self.credentials.get(CREDENTIAL)) if uses_store else names)

    def _outputs(self, scope: Scope) -> list[Output]:
        finished = self.finished if self._keeps_results(scope.items) else None
        if finished is None or (content := self._fingerprint(scope, finished)) is None:
            return self._with_retries(scope)
        item = scope.items[scope.index]
        secret = f"{content}:{self.tally.ordinal(scope.index, digest(content))}"
        if (outputs := finished.recall(secret, item)) is None:
            finished.keep(secret, item, outputs := self._with_retries(scope))
        return outputs

    def _fingerprint(self, scope: Scope, finished: Finished) -> str | None:
        """A hash of all that the item's result depends on, or None if that can't be worked out."""
        item, configured, execution = scope.items[scope.index], self.configured, self.execution
        try:
            if Finished not in self.shared:
                node = (configured.name, configured.node.name, configured.parameters, self.run)
                earlier = getattr(scope.nodes, "outputs", {})
                self.shared[Finished] = fingerprint(
                    execution.id, execution.user, execution.variables, node, earlier
                )
            given = [item["json"], item.get("binary"), item.get("origins")]
            parameters = resolve(configured.parameters, scope)
            files = finished.files_named_in([given, dict(execution.variables), parameters])
            return fingerprint(self.shared[Finished], given, files)
        except (InvalidInput, ValueError, RecursionError):
            return None

    def _with_retries(self, scope: Scope) -> list[Output]:
        retry = self.configured.retry
        for _ in range(retry.tries - 1):
            outputs = self._attempt(scope, is_last=False)
            if not any(_is_transient(output.error) for output in outputs if output.error):
                return outputs
            pause(retry.wait / 1000)
        return self._attempt(scope, is_last=True)

    def _attempt(self, scope: Scope, *, is_last: bool) -> list[Output]:
        configured = self.configured
        try:
            return _as_outputs(configured.node.run(self._step(scope, is_last=is_last)), configured.outlets)
        except Exception as error:
            ours = error if isinstance(error, TemboryError) else self._translated(error)
            return [Output(dict(scope.items[scope.index]["json"]), error=ours)]

    def _step(self, scope: Scope, *, is_last: bool) -> Step[Any]:
        configured, item = self.configured, scope.items[scope.index]
        return Step(
            configured.parameters_for(scope),
            dict(item["json"]),
            binary=item.get("binary") or {},
            index=scope.index,
            execution=self.execution,
            name=configured.name,
            run=self.run,
            shared=self.shared,
            credentials=self.credentials,
            _items=scope.items,
            _upstream=getattr(scope.nodes, "outputs", {}),
            _undo=self.undo,
            _ordinal=partial(self.tally.ordinal, scope.index),
            _is_retried=lambda error: self.retry_follows or (not is_last and _is_transient(error)),
            pieces=lambda parameter: pieces(at_path(configured.parameters, parameter), scope),
        )

    def _translated(self, error: Exception) -> NodeError:
        """Wrap a plugin's exception and hide its secrets. It may quote a credential, as HTTP clients do in URLs."""
        credentials = [
            each if isinstance(each, Mapping) else {"key": each} for each in self.credentials.values()
        ]
        said = f"{type(error).__name__}: {error}"
        translated = NodeError(hide_known_secrets(said, secrets_in(credentials, by_name=True), "***"))
        translated.__cause__ = error if str(translated) == said else None
        return translated

    def _route_failure(self, output: Output, error: TemboryError, index: int) -> Output:
        configured = self.configured
        if configured.on_error == "stop":
            facts = {**error.facts, "node": configured.name, "item": index}
            message = f"Node '{configured.name}' failed on item {index}: {error}"
            raise NodeError(message, code=error.code, **facts) from error
        outlet = "error" if configured.on_error == "errorOutlet" else configured.outlets[0]
        described = {**error.to_json(), "node": configured.name}
        return Output({**output.json, "error": described}, outlet, binary=output.binary)


def _is_transient(error: BaseException) -> bool:
    return not isinstance(error, InvalidInput | AccessDenied)


def as_items(items: Any) -> list[Item]:
    """None is one empty item, and an object that is not `{"json": …}` is taken as an item's data."""
    if items is None or isinstance(items, Mapping):
        items = [items or {}]
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidInput('The items must be a list such as [{"json": {…}}].', code="invalid_item")
    return [_as_item(item, index) for index, item in enumerate(items)]


def _as_item(item: Any, index: int) -> Item:
    if isinstance(item, Mapping) and not ("json" in item and item.keys() <= _ITEM_KEYS):
        return {"json": dict(item)}
    if not isinstance(item, Mapping) or not isinstance(item["json"], Mapping):
        raise InvalidInput(f'Item {index} must be an object such as {{"json": {{…}}}}.', code="invalid_item")
    return dict(item)


def _as_outputs(returned: Any, outlets: tuple[str, ...]) -> list[Output]:
    """What a node's `run` returned, checked against its outlets."""
    if returned is None:
        return []
    several = isinstance(returned, Iterable) and not isinstance(returned, dict | str | bytes)
    return [_as_output(entry, outlets) for entry in (returned if several else [returned])]


def _as_output(entry: Any, outlets: tuple[str, ...]) -> Output:
    output = entry if isinstance(entry, Output) else Output(entry, outlets[0])
    if not isinstance(output.json, dict):
        raise NodeError(
            f"`run` returned a {type(output.json).__name__}. It must be a plain method that returns a dict, "
            "an Output, several of those or None.",
            code="invalid_output",
        )
    if output.outlet not in outlets and output.error is None:
        raise NodeError(
            f"`run` used the outlet '{output.outlet}', but the node declares only: {', '.join(outlets)}.",
            code="invalid_output",
        )
    return output
