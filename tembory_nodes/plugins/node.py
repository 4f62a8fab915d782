"""What a node is: a declaration, and one method that handles one item."""

import hashlib
import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Generic, Literal, NamedTuple

from pydantic import BaseModel, Field, field_validator
from typing_extensions import TypeVar

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, PluginError, TemboryError
from tembory_nodes.contract.execution import Execution

OnError = Literal["stop", "continue", "errorOutlet"]
_N8N_SPELLINGS = {
    "stopWorkflow": "stop",
    "continueRegularOutput": "continue",
    "continueErrorOutput": "errorOutlet",
}
Item = dict[str, Any]
"""`{"json": {...}}`, with n8n's `binary` and `pairedItem` where they apply."""
Outlets = dict[str, list[Item]]
Parameters = TypeVar("Parameters", default=Any)

DIALECT = "https://json-schema.org/draft/2020-12/schema"


class RetryOnFail(CamelModel):
    tries: int = Field(default=3, ge=1, le=100)
    """Attempts in all, the first one included."""
    wait: float = Field(default=1000, ge=0, le=3_600_000)
    """Milliseconds between attempts."""


class RunOptions(CamelModel):
    """Every node takes these among its parameters."""

    on_error: OnError | None = None
    """`stop` raises, `continue` passes the item on with its `error`, and `errorOutlet` sends it to the
    `error` outlet. The default is `errorOutlet` for a node that declares that outlet, else `stop`."""
    retry_on_fail: RetryOnFail | bool = False
    """Try a failed item again. Wrong input and refused access are never retried."""

    @field_validator("on_error", mode="before")
    @classmethod
    def _accept_n8n_spelling(cls, value: Any) -> Any:
        return _N8N_SPELLINGS.get(value, value) if isinstance(value, str) else value

    @property
    def retry(self) -> RetryOnFail:
        if isinstance(self.retry_on_fail, RetryOnFail):
            return self.retry_on_fail
        return RetryOnFail() if self.retry_on_fail else RetryOnFail(tries=1)


class Piece(NamedTuple):
    text: str
    authored: bool
    """The workflow's author typed it. Otherwise an expression supplied it, and it can't be trusted."""


@dataclass(frozen=True)
class Step(Generic[Parameters]):
    """One item on its way through one node."""

    parameters: Parameters
    """Resolved for this item and validated: an instance of the node's model, or a dict."""
    json: dict[str, Any]
    _: KW_ONLY
    binary: Mapping[str, Any] = field(default_factory=dict, repr=False)
    index: int = 0
    execution: Execution = field(default_factory=Execution)
    name: str = ""
    """The node's name in its workflow."""
    run: int | str = 0
    """Tells the node's runs within one execution apart."""
    shared: dict[Any, Any] = field(default_factory=dict, repr=False)
    """The same dict for every item of this run."""
    credentials: Mapping[str, Any] = field(default_factory=dict, repr=False)
    pieces: Callable[[str], list[Piece]] = field(default=lambda _: [], repr=False)
    """The text of a parameter, or dotted path, split by who wrote it. Empty if no text was written there."""
    _items: Sequence[Item] = field(default=(), repr=False)
    """All items of this run."""
    _upstream: Mapping[str, Sequence[Item]] = field(default_factory=dict, repr=False)
    _ordinal: Callable[[str], int] = field(default=lambda _: 0, repr=False)
    _undo: list[Callable[[], object]] = field(default_factory=list, repr=False)
    """Functions that give back what the step has taken. They are called if the run's output reaches nobody."""
    _is_retried: Callable[[BaseException], bool] = field(default=lambda _: False, repr=False)

    def credential(self, name: str) -> Any:
        if name not in self.credentials:
            raise InvalidInput(
                f"The credential '{name}' is missing. The host must pass it in `credentials`.",
                code="missing_credential",
                credential=name,
            )
        return self.credentials[name]

    def key(self, *content: str) -> str:
        """A key that is the same when this step is retried, and different for any other step or content."""
        # Equal contents are numbered. The item's index would shift when a retry lets other items through.
        identity = digest(self.execution.id, self.name, self.run, *content)
        return f"step:{identity}:{self._ordinal(identity)}"


def digest(*parts: str | int) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Output:
    """An item that leaves a node."""

    json: dict[str, Any]
    outlet: str = "default"
    _: KW_ONLY
    binary: Mapping[str, Any] | None = None
    """None keeps the input item's."""
    error: TemboryError | None = None
    """Setting this counts as raising the error, except that `onError` passes this item on."""


class Node(ABC, Generic[Parameters]):
    """Subclass this and return it from the `register_nodes` hook. One instance serves all threads."""

    name: ClassVar[str]
    display_name: ClassVar[str] = ""
    version: ClassVar[int] = 1
    aliases: ClassVar[tuple[str, ...]] = ()
    credentials: ClassVar[tuple[str, ...]] = ()
    outlets: ClassVar[tuple[str, ...]] = ("default",)
    parameters: ClassVar[type[BaseModel] | dict[str, Any]] = {"type": "object", "properties": {}}
    """A pydantic model, or a JSON Schema."""
    identifiers: ClassVar[tuple[str, ...]] = ()
    """Parameters, or dotted paths, that say whose data it is. One resolves to "" if any expression in it is
    blank, so that `wa:{{ $json.from }}` never becomes a `wa:` that strangers share."""
    fails_closed: ClassVar[bool] = False
    """Whether the first outlet grants a permission. If so, `onError: continue` is refused."""

    @abstractmethod
    def run(
        self, step: Step[Parameters]
    ) -> dict[str, Any] | Output | Iterable[dict[str, Any] | Output] | None:
        """Handle one item. A dict leaves by the first outlet, several fan out, and None drops the item."""

    def _run_options(self) -> dict[str, Any]:
        """The node's defaults for `onError` and `retryOnFail`."""
        return {}

    def _handles_retries(self, parameters: Mapping[str, Any]) -> bool:
        """Whether a finished item must run again in a retry of its batch, in place of getting its first result."""
        return False

    def _conversation_named(self, step: Step[Parameters]) -> object:
        """The conversation that the parameters name, if any. Items of one conversation keep their order."""
        return getattr(step.parameters, "conversation_id", None)

    def _looks_ahead(self, parameters: Mapping[str, Any]) -> bool:
        """Whether, with these unresolved parameters, `_look_ahead` sees every item before the first one runs."""
        return False

    def _look_ahead(self, step: Step[Parameters]) -> None:
        """Prepare for an item before any item runs. Errors are ignored here, since the item's own run reports them."""

    @classmethod
    def schema(cls) -> dict[str, Any]:
        """The JSON Schema of the parameters, with the two that every node takes."""
        declared = cls.parameters
        own = declared if isinstance(declared, dict) else declared.model_json_schema()
        common, about = RunOptions.model_json_schema(), cls.describe()
        return {
            "$schema": DIALECT,
            **own,
            "title": about["displayName"],
            "description": about["description"],
            **{part: {**own.get(part, {}), **common[part]} for part in ("properties", "$defs")},
        }

    @classmethod
    def describe(cls) -> dict[str, Any]:
        return {
            "name": cls.name,
            "displayName": cls.display_name or cls.name,
            "description": inspect.cleandoc(cls.__doc__ or ""),
            "version": cls.version,
            "aliases": list(cls.aliases),
            "credentials": list(cls.credentials),
            "outlets": list(cls.outlets),
        }


def as_node(declared: Any) -> Node[Any]:
    """An instance of a well-formed node, or a PluginError that says what to mend."""
    kind = declared if isinstance(declared, type) else type(declared)
    if not issubclass(kind, Node):
        raise PluginError(f"{kind.__name__} is no node. Subclass tembory_nodes.Node.")
    if flaw := _flaw(kind):
        raise PluginError(f"The node {kind.__name__} must {flaw}.")
    node: Node[Any] = declared() if declared is kind else declared
    return node


def _flaw(kind: type[Node[Any]]) -> str | None:
    if not isinstance(name := getattr(kind, "name", None), str) or not name.strip():
        return "have a `name`"
    if "run" in kind.__abstractmethods__:
        return "define `run(self, step)`"
    for attribute in ("aliases", "credentials", "outlets", "identifiers"):
        names = getattr(kind, attribute)
        if not isinstance(names, tuple | list) or not all(isinstance(entry, str) for entry in names):
            return f"give `{attribute}` as a tuple of names"
    if not kind.outlets:
        return "have an outlet"
    parameters: Any = kind.parameters
    if isinstance(parameters, type) and issubclass(parameters, BaseModel):
        return None
    if not isinstance(parameters, dict):
        return "give `parameters` as a pydantic model or a JSON Schema"

    from tembory_nodes.contract.schema_rules import flaw_of  # Slow to import, and most nodes use a model.

    return (flaw := flaw_of(parameters)) and f"have a valid JSON Schema as `parameters` ({flaw})"
