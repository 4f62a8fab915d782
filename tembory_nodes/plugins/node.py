"""What a node is: a declaration, and one method that handles one item."""

import hashlib
import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple

from pydantic import BaseModel
from typing_extensions import TypeVar

from tembory_nodes.contract.errors import InvalidInput, TemboryError
from tembory_nodes.contract.execution import Execution
from tembory_nodes.plugins.options import RunOptions

Item = dict[str, Any]
"""`{"json": {...}}`, with n8n's `binary` and `pairedItem` where they apply."""
Outlets = dict[str, list[Item]]
Parameters = TypeVar("Parameters", default=Any)

DIALECT = "https://json-schema.org/draft/2020-12/schema"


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
    _ordinal: Callable[[str], int] = field(default=lambda _: 0, repr=False)
    _undo: list[Callable[[], object]] = field(default_factory=list, repr=False)
    """Gives back what the step has taken, if the run's output reaches nobody."""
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
        """The same when this step is retried, and different for any other step or content."""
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
    """Counts as raising it, except that this is the item which `onError` passes on."""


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
    """Its first outlet is a permission, so `onError: continue` is refused."""

    @abstractmethod
    def run(
        self, step: Step[Parameters]
    ) -> dict[str, Any] | Output | Iterable[dict[str, Any] | Output] | None:
        """Handle one item. A dict leaves by the first outlet, several fan out, and None drops the item."""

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
