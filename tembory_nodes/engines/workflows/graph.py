"""Reads a workflow file into a graph, and finds every fault in it before any node runs."""

import json
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, field_validator, model_validator

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, TemboryError
from tembory_nodes.contract.files import decode
from tembory_nodes.contract.settings import MIB
from tembory_nodes.nodes.chat.node import AiChat
from tembory_nodes.nodes.chat.parameters import check_names
from tembory_nodes.nodes.runtime.configured import ConfiguredNode
from tembory_nodes.plugins.node import Node, Step

_N8N_AGENT = "@n8n/n8n-nodes-langchain.agent"
_MAX_FILE_BYTES = 64 * MIB
_NOT_SPACE = re.compile(r"\S")
_N8N_PACKAGES = ("n8n-nodes-", "@n8n/")


class _FilePart(CamelModel):
    """A part of a workflow file. What only n8n's editor needs, such as positions, is ignored."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _refuse_near_misses(cls, given: Any) -> Any:
        """Unknown keys are ignored as n8n's own, so refuse one that looks like a misspelling of a key that we
        read.
        """
        known = [field.alias or name for name, field in cls.model_fields.items()]
        absent = [name for name in known if name not in given] if isinstance(given, dict) else []
        for key in given if absent else ():
            if key not in (*known, *cls.model_fields):
                for close in get_close_matches(str(key).lower(), absent, n=1, cutoff=0.75):
                    raise ValueError(f"there is no key {key!r}; did you mean {close!r}?")
        return given


class _FileNode(_FilePart):
    name: str = Field(min_length=1)
    type: str
    parameters: dict[str, Any] = Field(default_factory=dict)
    credentials: dict[str, str] = Field(default_factory=dict)
    disabled: bool = False
    on_error: Any = None
    continue_on_fail: bool = False
    retry_on_fail: Any = False
    max_tries: int = 3
    wait_between_tries: float = 1000

    @field_validator("credentials", mode="before")
    @classmethod
    def _names_only(cls, credentials: Any) -> Any:
        if not isinstance(credentials, dict):
            return credentials
        objects = {kind: given for kind, given in credentials.items() if isinstance(given, dict)}
        if any(given.keys() - {"name", "id"} for given in objects.values()):
            raise ValueError(
                'a workflow file only names a credential, as {"name": "…"}; the host passes its value'
            )
        return credentials | {kind: given.get("name") for kind, given in objects.items()}

    @property
    def all_parameters(self) -> dict[str, Any]:
        """The parameters, plus the error settings that n8n stores beside them."""
        options: dict[str, Any] = {}
        if self.on_error or self.continue_on_fail:
            options["onError"] = self.on_error or "continue"
        if self.retry_on_fail is True:
            options["retryOnFail"] = {"tries": self.max_tries, "wait": self.wait_between_tries}
        elif self.retry_on_fail:
            options["retryOnFail"] = self.retry_on_fail
        return {**options, **self.parameters}


class _Connection(_FilePart):
    node: str


class WorkflowFile(_FilePart):
    name: str | None = None
    nodes: list[_FileNode] = Field(min_length=1)
    connections: dict[str, dict[str, list[list[_Connection] | _Connection | None]]] = Field(
        default_factory=dict
    )


def read_json(path: Path | None) -> list[Any]:
    """Each JSON value in the file, or with no path in standard input."""
    source = str(path or "The input")
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise LimitExceeded(f"{source} is larger than {_MAX_FILE_BYTES // MIB} MiB. Split it.")
        return parse_json(decode(data), source)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{source} is not Unicode text. Save it as UTF-8.") from None


def parse_json(text: str, source: str) -> list[Any]:
    """Each JSON value in the text: one for a JSON file, and several for JSON Lines."""
    values, position, decoder = [], 0, json.JSONDecoder()
    try:
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except RecursionError:
        raise LimitExceeded(f"{source} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise InvalidInput(f"{source} is not valid JSON: {error}. Check that it is complete.") from None
    if not values:
        raise InvalidInput(f"{source} is empty. It must hold JSON.")
    return values


def flattened(values: list[Any]) -> list[Any]:
    return [entry for value in values for entry in (value if isinstance(value, list) else [value])]


def _read_document(path: Path) -> WorkflowFile:
    values = flattened(read_json(path))  # `n8n export:workflow` writes an array.
    if len(values) != 1 or not isinstance(values[0], dict) or "nodes" not in values[0]:
        raise InvalidInput(
            f"{path} must hold one workflow: an object with `nodes` and `connections`.",
            code="invalid_workflow",
        )
    return WorkflowFile.parse(values[0], f"workflow {path}")


class PassThrough(Node[Any]):
    """Stands in for n8n's triggers, its No Operation node and disabled nodes."""

    name = "passThrough"

    def run(self, step: Step[Any]) -> dict[str, Any]:
        return step.json

    def _handles_retries(self, parameters: Mapping[str, Any]) -> bool:
        return True


@dataclass(frozen=True)
class Vertex:
    configured: ConfiguredNode
    credential_names: dict[str, str]
    """The host's name for each credential that the node asks for, where the file gives one."""
    feeders: list[str]
    targets: dict[str, list[str]] = field(default_factory=dict)
    """The nodes that each connected outlet feeds."""
    ancestors: set[str] = field(default_factory=set)

    def credentials(self, host: Mapping[str, Any]) -> dict[str, Any]:
        if missing := set(self.credential_names.values()) - host.keys():
            raise InvalidInput(
                f"Node '{self.configured.name}' names the credential '{min(missing)}', which was not given. "
                "Pass it with --credentials, or in `credentials`.",
                code="missing_credential",
            )
        return {**host, **{kind: host[name] for kind, name in self.credential_names.items()}}


@dataclass(frozen=True)
class WorkflowGraph:
    name: str
    vertices: dict[str, Vertex]
    """The vertices by node name, ordered so that each comes after all that feed it."""
    starts: list[str]


def load_workflow(
    source: str | os.PathLike[str] | Mapping[str, Any], *, runs_here: bool = True
) -> WorkflowGraph:
    """Read and check a workflow file, or its JSON. Raises InvalidInput with all the faults that it finds.

    If it may run on another machine, the presets and tools that it names need not be on this one.
    """
    if isinstance(source, Mapping):
        return _Builder(WorkflowFile.parse(source, "workflow"), "workflow", runs_here).build()
    return _Builder(_read_document(Path(source)), Path(source).stem, runs_here).build()


class _Builder:
    def __init__(self, document: WorkflowFile, default_name: str, runs_here: bool) -> None:
        self.runs_here = runs_here
        self.document = document
        self.name = document.name or default_name
        self.entries = [entry for entry in document.nodes if not entry.type.endswith(".stickyNote")]
        self.names = {entry.name for entry in self.entries}
        self.vertices: dict[str, Vertex] = {}
        self.feeders: dict[str, list[str]] = {}
        self.faults: list[str] = []

    def build(self) -> WorkflowGraph:
        if agents := [
            entry.name for entry in self.entries if entry.type == _N8N_AGENT and not entry.disabled
        ]:
            raise InvalidInput(
                f"The workflow '{self.name}' has an n8n agent, which runs only by itself. "
                f"Add --agent {shlex.quote(agents[0])}, or use n8n_agent.",
                code="invalid_workflow",
            )
        for entry in self.entries:
            with self.collecting_faults():
                self.add(entry)
        for source, ports in self.document.connections.items():
            with self.collecting_faults():
                self.connect(source, ports)
        with self.collecting_faults():
            self.sort()
        if self.faults:
            faults = "".join(f"\n- {fault}" for fault in self.faults)
            message = f"The workflow '{self.name}' is not valid, so nothing ran:{faults}"
            raise InvalidInput(message, code="invalid_workflow", faults=self.faults)
        triggers = [entry.name for entry in self.entries if _is_trigger(entry) and not entry.disabled]
        roots = [name for name in self.vertices if not self.feeders[name]]
        return WorkflowGraph(self.name, self.vertices, triggers[:1] or roots)

    @contextmanager
    def collecting_faults(self) -> Iterator[None]:
        try:
            yield
        except TemboryError as error:
            self.faults.append(str(error))

    def add(self, entry: _FileNode) -> None:
        if entry.name in self.feeders:
            raise InvalidInput(f"Two nodes are named '{entry.name}'. Rename one.")
        feeders = self.feeders[entry.name] = []
        if entry.disabled or _is_trigger(entry) or entry.type == "n8n-nodes-base.noOp":
            self.vertices[entry.name] = Vertex(ConfiguredNode(PassThrough, {}, entry.name), {}, feeders)
        else:
            self.vertices[entry.name] = Vertex(_configured(entry, self.runs_here), entry.credentials, feeders)

    def connect(self, source: str, ports: Mapping[str, list[list[_Connection] | _Connection | None]]) -> None:
        self.check_known(source)
        for port, groups in ports.items():
            for position, group in enumerate(groups):
                for target in [group] if isinstance(group, _Connection) else group or []:
                    self.check_known(target.node)
                    self.link(source, port, position if isinstance(group, list) else 0, target.node)

    def link(self, source: str, port: str, position: int, target: str) -> None:
        vertex = self.vertices.get(source)
        if vertex is not None:
            outlet = _outlet(vertex.configured, port, position)
            if source == target and outlet == "inProgress":
                return  # An unconnected `inProgress` outlet already feeds its items back to the node.
            if target not in vertex.targets.setdefault(outlet, []):
                vertex.targets[outlet].append(target)
        self.feeders[target].append(source)

    def check_known(self, name: str) -> None:
        if name not in self.names:
            raise InvalidInput(f"A connection names '{name}', which is no node. {_hint(name, self.names)}")

    def sort(self) -> None:
        try:
            order = list(TopologicalSorter(self.feeders).static_order())
        except CycleError as error:
            loop = " → ".join(error.args[1])
            raise InvalidInput(f"The connections form a loop: {loop}. Remove one of them.") from None
        ancestors: dict[str, set[str]] = {}
        for name in order:
            ancestors[name] = {found for near in self.feeders[name] for found in (near, *ancestors[near])}
        self.vertices = {name: self.vertices[name] for name in order if name in self.vertices}
        for name, vertex in self.vertices.items():
            vertex.ancestors.update(ancestors[name])
            self.faults += [
                f"Node '{name}' reads $('{other}'), which is not connected before it. {_hint(other, ancestors[name])}"
                for other in sorted(vertex.configured.referenced_nodes - ancestors[name])
            ]


def _is_trigger(entry: _FileNode) -> bool:
    return entry.type.startswith(_N8N_PACKAGES) and entry.type.endswith(("Trigger", ".webhook", ".start"))


def _configured(entry: _FileNode, runs_here: bool) -> ConfiguredNode:
    try:
        configured = ConfiguredNode(entry.type, entry.all_parameters, entry.name)
        if runs_here and isinstance(configured.node, AiChat):
            check_names(configured.parameters)
        return configured
    except TemboryError as error:
        if error.facts.get("node") == entry.name and isinstance(error, InvalidInput):
            raise
        raise InvalidInput(f"Node '{entry.name}': {error}") from None


def _outlet(configured: ConfiguredNode, port: str, position: int) -> str:
    """Under `main` outlets go by position, as in n8n. Any other port is an outlet's name."""
    outlets = configured.outlets
    if port == "main" and position < len(outlets):
        return outlets[position]
    if port in outlets or configured.node.name == PassThrough.name:
        return port  # A disabled node keeps the connections of outlets that it no longer uses.
    asked = f"number {position}" if port == "main" else f"'{port}'"
    raise InvalidInput(f"Node '{configured.name}' has no outlet {asked}. It has: {', '.join(outlets)}.")


def _hint(name: str, known: Collection[str]) -> str:
    close = get_close_matches(name, known, n=1)
    return f"Did you mean '{close[0]}'?" if close else "Check the name and the connections."
