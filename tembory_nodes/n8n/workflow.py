"""A workflow as n8n exports it: its nodes, and what is connected to what."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from tembory_nodes.n8n.shapes import Object, index_at, list_at, object_at, objects_at, text_at


class WorkflowNode:
    def __init__(self, fields: Object) -> None:
        self.fields = fields
        self.name = text_at(fields, "name") or ""
        self.full_type = text_at(fields, "type") or ""
        self.type = self.full_type.rpartition(".")[2]
        """Without its package, such as `agent` or `httpRequestTool`."""
        version = fields.get("typeVersion")
        self.version = version if isinstance(version, int | float) else 1
        self.parameters = object_at(fields, "parameters")
        self.execute_once = fields.get("executeOnce") is True
        self.disabled = fields.get("disabled") is True

    @property
    def credentials(self) -> dict[str, str]:
        """Each credential's name, by its type. A template has no names, so there the type serves as the name."""
        return {
            kind: text_at(named) or text_at(named, "name") or kind
            for kind, named in object_at(self.fields, "credentials").items()
        }


class Workflow:
    """Some forms of a recording lack the workflow, and then this is empty."""

    def __init__(self, fields: Any) -> None:
        self.fields = fields
        self.nodes = {node.name: node for node in map(WorkflowNode, objects_at(fields, "nodes"))}
        self._into: defaultdict[tuple[str | None, str], list[tuple[str, int]]] = defaultdict(list)
        self._inputs: dict[tuple[str, str], int] = {}
        self._out_of: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for source, ports in object_at(fields, "connections").items():
            for port in object_at(ports):
                for output, links in enumerate(list_at(ports, port)):
                    for link in objects_at(links):
                        if target := text_at(link, "node"):
                            self._into[target, port].append((source, output))
                            self._out_of[source].append((target, port))
                            self._inputs[source, target] = index_at(link, "index") or 0

    def __bool__(self) -> bool:
        return bool(self.nodes)

    @property
    def id(self) -> str | None:
        found = object_at(self.fields).get("id")
        return str(found) if isinstance(found, str | int) and found != "" else None

    @property
    def name(self) -> str:
        return text_at(self.fields, "name") or ""

    @property
    def timezone(self) -> str | None:
        """None leaves it to the n8n that runs the workflow."""
        zone = text_at(self.fields, "settings", "timezone")
        return None if zone in ("", "DEFAULT") else zone

    @property
    def agents(self) -> list[WorkflowNode]:
        """The AI Agent nodes that are switched on, without those that serve another as a tool."""
        return [node for node in self.nodes.values() if node.type == "agent" and not node.disabled]

    @cached_property
    def is_stripped(self) -> bool:
        """Some collections of templates empty every node's parameters, so that no default can be trusted."""
        nodes = [node for node in self.nodes.values() if node.type != "stickyNote"]
        return len(nodes) > 1 and not any(node.parameters for node in nodes) and bool(self.agents)

    @property
    def connected(self) -> set[str]:
        """The names at either end of a connection, whether or not there is such a node."""
        return {
            name for source, links in self._out_of.items() for link in links for name in (source, link[0])
        }

    def attached(self, node: str, port: str) -> list[WorkflowNode]:
        return [self.nodes[name] for name, _ in self._into[node, port] if name in self.nodes]

    def in_use(self, node: str, port: str) -> list[WorkflowNode]:
        """What is attached and switched on, each once, in the order of the node's inputs."""
        found = (each for each in dict.fromkeys(self.attached(node, port)) if not each.disabled)
        return sorted(found, key=lambda each: self._inputs[each.name, node])

    def outputs_between(self, source: str, target: str) -> list[int]:
        return [output for name, output in self._into[target, "main"] if name == source]

    def before(self, node: str) -> list[WorkflowNode]:
        """The nodes whose items this one gets."""
        return self.attached(node, "main")

    def after(self, node: str) -> list[WorkflowNode]:
        targets = (target for target, port in self._out_of[node] if port == "main")
        return [self.nodes[name] for name in targets if name in self.nodes]

    def served_by(self, node: str) -> list[tuple[str, str]]:
        """The nodes that a model, memory or tool is attached to, each with the port."""
        return [(target, port) for target, port in self._out_of[node] if port != "main"]
