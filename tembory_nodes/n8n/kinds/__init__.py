"""Which of a workflow's tools only read. When in doubt, a tool is an action."""

import re
from collections.abc import Iterator

from tembory_nodes.n8n.kinds.code import kind_of_code
from tembory_nodes.n8n.kinds.operations import is_community, kind_of_operation
from tembory_nodes.n8n.kinds.requests import is_graphql_query, kind_of_request
from tembory_nodes.n8n.kinds.verdict import ToolKind, acts, may_act, reads
from tembory_nodes.n8n.kinds.words import acting_word, says_read
from tembory_nodes.n8n.shapes import list_at, object_at, text_at
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode

__all__ = ["ToolKind", "infer_kind", "kind_of_mcp_tool", "selected_mcp_tools"]

_READING_TYPES = re.compile(
    r"tool(?:Calculator|Think|Wikipedia|SerpApi|SearXng|WolframAlpha|VectorStore)"
    r"|(?:dateTime|crypto|rssFeedRead|hackerNews|openWeatherMap|coinGecko|perplexity|jinaAi|nasa|quickChart)(?:Tool)?"
    # The steps of a sub-workflow that only move data, or ask a model.
    r"|set|if|switch|merge|filter|splitOut|splitInBatches|aggregate|summarize|sort|limit|renameKeys|noOp|wait"
    r"|stopAndError|html|markdown|xml|extractFromFile|convertToFile|executeWorkflowTrigger"
    r"|agent|agentTool|chainLlm|chainSummarization|chainRetrievalQa|informationExtractor|textClassifier"
)
_DELEGATES = {"agentTool": "an agent", "toolWorkflow": "a sub-workflow"}
_THIS_WORKFLOW = re.compile(r"=\s*\{\{\s*\$workflow\.id\s*\}\}\s*")


def infer_kind(workflow: Workflow, name: str) -> ToolKind:
    """A tool that hands its work on, to an agent or to steps of this workflow, reads only if they all do."""
    node = workflow.nodes.get(name)
    if node is None:
        return may_act("the recording has no workflow")
    own = _checked_kind(workflow, node)
    if own.kind == "action":
        return own
    behind = [_checked_kind(workflow, each) for each in _reached_from(workflow, node)]
    what = _DELEGATES.get(node.type, "a node with tools")
    if actions := [each for each in behind if each.kind == "action"]:
        return ToolKind("action", f"{what} that can act", all(each.in_doubt for each in actions))
    return reads(f"{what} that only reads") if node.type in _DELEGATES else own


def selected_mcp_tools(node: WorkflowNode) -> list[str]:
    """The server's names of the tools that an MCP client is limited to. Empty if the server decides."""
    if node.type != "mcpClientTool" or node.parameters.get("include") != "selected":
        return []
    return [name for name in list_at(node.parameters, "includeTools") if name and isinstance(name, str)]


def kind_of_mcp_tool(name: str) -> ToolKind:
    if name.startswith("="):
        return may_act("an MCP tool that is not fixed")
    if word := acting_word(name):
        return acts(f"an MCP tool that says '{word}'")
    return reads("an MCP tool that is named as a lookup") if says_read(name) else may_act("an MCP tool")


def _is_vector_store(node: WorkflowNode) -> bool:
    return node.type.startswith(("vectorStore", "chatHubVectorStore"))


def _always_reads(node: WorkflowNode) -> bool:
    return _READING_TYPES.fullmatch(node.type) is not None and not is_community(node)


def _checked_kind(workflow: Workflow, node: WorkflowNode) -> ToolKind:
    """The node's own kind, but an action if there is reason to doubt that it reads.

    A script's name may say that it acts, and an export may have lost the parameters that made the node an
    action.
    """
    kind = _own_kind(workflow, node)
    if kind.kind == "action" or _always_reads(node) or _is_vector_store(node):
        return kind
    if workflow.is_stripped and not says_read(node.name):
        return may_act("the export has lost its parameters")
    word = acting_word(node.name) or acting_word(text_at(node.parameters, "name") or "")
    if word and (node.type in ("toolCode", "toolWorkflow") or not node.parameters):
        return may_act(f"its name says '{word}'")
    return kind


def _own_kind(workflow: Workflow, node: WorkflowNode) -> ToolKind:
    """The kind of the node itself, ignoring the tools and nodes that it calls."""
    if node.type in ("httpRequest", "httpRequestTool", "toolHttpRequest"):
        return kind_of_request(node)
    if node.type in ("code", "toolCode"):
        return kind_of_code(node)
    if node.type == "mcpClientTool":
        return _kind_of_mcp_client(node)
    if node.type == "toolWorkflow":
        return reads("") if _entry_of(workflow, node) else may_act("another workflow")
    if _is_vector_store(node):
        mode = node.parameters.get("mode") or "retrieve"
        searches = mode in ("retrieve", "retrieve-as-tool", "load")
        return reads("a search of a vector store") if searches else acts("a write to a vector store")
    if node.type in ("graphql", "graphqlTool"):
        asks = is_graphql_query(text_at(node.parameters, "query"))
        return reads("a GraphQL query") if asks else may_act("GraphQL that may write")
    if node.type == "agent" and node.parameters.get("agent") == "sqlAgent":
        return may_act("SQL from the model")
    return reads(node.type) if _always_reads(node) else kind_of_operation(node)


def _kind_of_mcp_client(node: WorkflowNode) -> ToolKind:
    if is_community(node):
        operation = node.parameters.get("operation") or "listTools"
        if operation == "executeTool":
            return kind_of_mcp_tool(text_at(node.parameters, "toolName") or "")
        listed = isinstance(operation, str) and operation.isalpha() and says_read(operation)
        return reads(f"MCP, {operation}") if listed else may_act("an MCP tool that is not fixed")
    kinds = [kind_of_mcp_tool(name) for name in selected_mcp_tools(node)]
    if not kinds:
        return may_act("an MCP server's tools")
    if actions := [each for each in kinds if each.kind == "action"]:
        return ToolKind("action", "MCP tools that can act", all(each.in_doubt for each in actions))
    return reads("MCP tools that are named as lookups")


def _entry_of(workflow: Workflow, tool: WorkflowNode) -> list[WorkflowNode]:
    """The trigger at which a Workflow tool enters its own workflow. Empty if it calls another."""
    called = object_at(tool.parameters, "workflowId").get("value", tool.parameters.get("workflowId"))
    if not isinstance(called, str) or tool.parameters.get("source", "database") != "database":
        return []
    if called != workflow.id and not _THIS_WORKFLOW.fullmatch(called):
        return []
    return [node for node in workflow.nodes.values() if node.type == "executeWorkflowTrigger"]


def _reached_from(workflow: Workflow, tool: WorkflowNode) -> Iterator[WorkflowNode]:
    """Every node that a call of the tool may run, each once, since agents may call each other in a circle."""
    seen, waiting = {tool}, [tool]
    while waiting:
        node = waiting.pop()
        following = [*workflow.in_use(node.name, "ai_tool"), *workflow.after(node.name)]
        for each in following + (_entry_of(workflow, node) if node.type == "toolWorkflow" else []):
            if each not in seen:
                seen.add(each)
                waiting.append(each)
                if not each.disabled:
                    yield each
