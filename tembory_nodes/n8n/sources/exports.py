"""Finds the workflows in a text: as the editor, the command line, the API and the template site give them."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import check_depth, compact, json_or
from tembory_nodes.n8n.shapes import Object, objects_at, text_at
from tembory_nodes.n8n.sources.cursor import Cursor, too_deep
from tembory_nodes.n8n.sources.documents import Found, Scanner
from tembory_nodes.n8n.sources.readers import File, N8n
from tembory_nodes.n8n.workflow import Workflow

_WRAPPERS = ("workflow", "data", "json", "execution", "attributes")


class WorkflowScanner(Scanner):
    subject = "workflow"
    advice = "Open the workflow in n8n and choose Download, or run `n8n export:workflow --all`."
    query: ClassVar[dict[str, str]] = {"excludePinnedData": "true"}
    lists = ("data", "executions", "results", "workflows")

    def __init__(self, cursor: Cursor, settings: Settings, depth: int = 0) -> None:
        super().__init__(cursor, settings, depth)
        self._recorded: set[int] = set()

    def _found_in(self, value: Object, depth: int) -> Iterator[Found]:
        if depth >= self._settings.max_json_depth:
            raise too_deep(self._settings)
        # A database export holds JSON columns as text.
        columns = ("nodes", "connections", "settings")
        fields = value | {key: json_or(None, text) for key in columns if (text := text_at(value, key))}
        if _is_workflow(fields):
            yield self._workflow(fields)
            return
        if "workflowData" in value:  # Each execution of a workflow holds it again.
            content = hash(compact(value["workflowData"]))
            if content not in self._recorded:
                self._recorded.add(content)
                yield from self._recognize(value["workflowData"], depth + 1)
            return
        for key in _WRAPPERS:
            inner = value.get(key)
            if key == "workflow" and isinstance(inner, dict):  # A template's name is on its wrapper.
                inner = inner | {"name": inner.get("name") or value.get("name")}
            yield from self._recognize(inner, depth + 1)

    def _workflow(self, fields: Object) -> Found:
        try:
            check_depth(fields["nodes"], self._settings.max_json_depth)
        except LimitExceeded:
            return too_deep(self._settings)
        return Workflow(fields)


def _is_workflow(fields: Object) -> bool:
    """Whether the object is an n8n workflow. Other graphs and a template's wrapper have `nodes` too, of other types."""
    if isinstance(fields.get("nodes"), list) and "connections" in fields:
        return True
    return any("." in (text_at(node, "type") or "") for node in objects_at(fields, "nodes"))


def workflows_in(source: File | N8n, settings: Settings) -> Iterator[Workflow | InvalidInput]:
    """The source must have been made with WorkflowScanner."""
    return (found for found in source.read(settings) if isinstance(found, Workflow | InvalidInput))


def read_exports(path: Path, settings: Settings | None = None) -> Iterator[Workflow | InvalidInput]:
    """Each workflow in the file, or why a part of it can't be read. Yields at least one entry."""
    return workflows_in(File(path, WorkflowScanner), settings or Settings.load())
