"""A workflow's nodes and connections. Some forms of a recording lack them, and then this is empty."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from tembory_nodes.n8n.frames.shapes import Object, list_at, object_at, objects_at, text_at


@dataclass(frozen=True)
class WorkflowNode:
    name: str
    type: str
    """Without its package, such as `agent` or `httpRequestTool`."""
    version: float
    parameters: Object
    execute_once: bool = False


class Workflow:
    def __init__(self, fields: Any = None) -> None:
        self.nodes = {node.name: node for node in map(_node, objects_at(fields, "nodes"))}
        self._into: defaultdict[tuple[str | None, str], list[tuple[str, int]]] = defaultdict(list)
        self._out_of: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for source, ports in object_at(fields, "connections").items():
            for port in object_at(ports):
                for output, links in enumerate(list_at(ports, port)):
                    for target in filter(None, (text_at(link, "node") for link in objects_at(links))):
                        self._into[target, port].append((source, output))
                        self._out_of[source].append((target, port))

    def __bool__(self) -> bool:
        return bool(self.nodes)

    def attached(self, node: str, port: str) -> list[WorkflowNode]:
        return [self.nodes[name] for name, _ in self._into[node, port] if name in self.nodes]

    def outputs_between(self, source: str, target: str) -> list[int]:
        return [output for name, output in self._into[target, "main"] if name == source]

    def served_by(self, node: str) -> list[tuple[str, str]]:
        """The nodes that a model, memory or tool is attached to, each with the port."""
        return [(target, port) for target, port in self._out_of[node] if port != "main"]


def _node(fields: Object) -> WorkflowNode:
    version = fields.get("typeVersion")
    return WorkflowNode(
        name=text_at(fields, "name") or "",
        type=(text_at(fields, "type") or "").rpartition(".")[2],
        version=version if isinstance(version, int | float) else 1,
        parameters=object_at(fields, "parameters"),
        execute_once=fields.get("executeOnce") is True,
    )
