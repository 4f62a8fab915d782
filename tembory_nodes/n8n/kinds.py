"""Which of a workflow's tools only read."""

import re
from dataclasses import dataclass
from typing import Literal

from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode

_READING_TYPES = re.compile(
    r"tool(?:Calculator|Think|Wikipedia|SerpApi|SearXng|WolframAlpha|VectorStore)|vectorStore\w+"
    r"|(?:dateTime|crypto|rssFeedRead|hackerNews|openWeatherMap|coinGecko|perplexity|jinaAi|nasa)Tool"
)
_READING_OPERATIONS = re.compile(
    r"(?:get|list|read|search|select|find|lookup|download|retrieve|count|fetch|keys|info|availability)"
    r"(?![a-z])(?!.*(?:Create|Update|Replace|Delete|Remove|Set(?![a-z])))"
)
# n8n leaves out a parameter that has its default value.
_READS_BY_DEFAULT = frozenset(
    {"googleSheetsTool", "airtableTool", "baserowTool", "nocoDbTool", "mongoDbTool"}
)
_SELECT = re.compile(r"=?\s*select\b(?!.*(?:\binto\b|;\s*\S|\b(?:nextval|setval)\b)).*\bfrom\b", re.I | re.S)
_MAX_NESTING = 5


@dataclass(frozen=True)
class ToolKind:
    kind: Literal["read", "action"]
    because: str


def infer_kind(workflow: Workflow, name: str, depth: int = 0) -> ToolKind:
    """Whether a tool only reads, judged by its node's type and operation. When in doubt, it is an action."""
    node = workflow.nodes.get(name)
    if node is None:
        return ToolKind("action", "the recording has no workflow")
    if node.type in ("httpRequestTool", "toolHttpRequest"):
        method = text_at(node.parameters, "method") or "GET"
        known = method.isalpha()
        return _kind(method.upper() in ("GET", "HEAD", "OPTIONS"), f"HTTP {method if known else 'request'}")
    if node.type == "agentTool":
        tools = workflow.attached(name, "ai_tool")
        reads = depth < _MAX_NESTING and all(
            infer_kind(workflow, tool.name, depth + 1).kind == "read" for tool in tools
        )
        return _kind(reads, "an agent that only reads" if reads else "an agent that can act")
    if _READING_TYPES.fullmatch(node.type):
        return ToolKind("read", node.type)
    return _by_operation(node)


def _by_operation(node: WorkflowNode) -> ToolKind:
    operation = text_at(node.parameters, "operation")
    if operation is None:
        availability = node.type == "googleCalendarTool" and node.parameters.get("resource") == "calendar"
        reads = availability or node.type in _READS_BY_DEFAULT
        return _kind(reads, node.type if reads else f"{node.type}, whose effect is unknown")
    if operation == "executeQuery":
        reads = _SELECT.match(text_at(node.parameters, "query") or "") is not None
        return _kind(reads, f"{node.type}, {'a SELECT' if reads else 'a query that may write'}")
    return _kind(_READING_OPERATIONS.match(operation) is not None, f"{node.type}, {operation}")


def _kind(reads: bool, because: str) -> ToolKind:
    return ToolKind("read" if reads else "action", because)
