"""Whether an app's node only reads, by its operation. n8n leaves a default out of an export."""

import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

from tembory_nodes.n8n.kinds.sql import kind_of_query
from tembory_nodes.n8n.kinds.verdict import ToolKind, acts, may_act, reads
from tembory_nodes.n8n.kinds.words import acting_word, says_read, word_set
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_OWN_PACKAGES = ("n8n-nodes-base.", "@n8n/n8n-nodes-langchain.")
_NAME = re.compile(r"[\w.|-]{1,60}")
# The operations of n8n's own nodes that read, and whose names start with no verb that says so.
_OTHER_READS = word_set("""
administrators analyze analyzeComment analyzeExpense analyzeSentiment availability changelog check classify
collaborator company completedCheckItems currentlyPlaying customFields domainSearch emailFinder emailVerifier
exist history info isAvailable keys llen me mediaUrlGet member members messages metadata pdfUrl properties query
queryIndex recentlyPlayed replies resultData rowExists rowNotExists select statistics stats status transcribe
transitions translate users verify
""")
_MODELS = ("anthropic", "ollama", "minimax", "moonshot", "alibabaCloud", "googleGemini")
_READS_OF_ONE_APP = {("clearbit", "enrich"), ("git", "log"), *((model, "message") for model in _MODELS)}
_ACTIONS_OF_ONE_APP = {("git", "fetch"), ("rocketchat", "read"), ("theHiveProject", "status")}
_COMMUNITY_SEARCH = re.compile(
    r"tavily|brave-?search|serpapi|serper|searchapi|searxng|duckduckgo|gemini-search|decodo|scrapegraph|firecrawl"
    r"|scrapeless|scraperapi|scrapingbee|scrapeninja|oxylabs|linkup|\bexa\b|youtube-transcript|perplexity",
    re.I,
)


@cache
def _defaults() -> dict[str, list[Any]]:
    table: dict[str, list[Any]] = json.loads((files(__package__) / "defaults.json").read_bytes())["nodes"]
    return table


def is_community(node: WorkflowNode) -> bool:
    return "n8n-nodes-" in node.full_type and not node.full_type.startswith(_OWN_PACKAGES)


def kind_of_operation(node: WorkflowNode) -> ToolKind:
    app = node.type.removesuffix("Tool")
    shown = app if _NAME.fullmatch(app) else "a node"
    _, operation = chosen_operation(node)
    if operation and not _NAME.fullmatch(operation):
        return may_act(f"{shown}, with an operation that is not fixed")
    because = f"{shown}, {operation}" if operation else shown
    if is_community(node):
        return _kind_in_community(node, operation, because)
    if not operation:
        return may_act(f"{shown}, whose effect is unknown")
    if operation == "executeQuery" or (app, operation) == ("oracleDatabase", "execute"):
        return kind_of_query(text_at(node.parameters, "query") or text_at(node.parameters, "sqlQuery") or "")
    if (app, operation) == ("mongoDb", "aggregate"):
        stages = (text_at(node.parameters, "query") or "").lstrip("= \n")
        fixed = stages.startswith("[") and not re.search(r"\$out\b|\$merge\b|[\[,]\s*\{\{", stages)
        return reads(because) if fixed else may_act(f"{because}, which may write")
    # A default operation that depends on other settings is a list of candidates, separated by `|`.
    return reads(because) if all(_reads(app, each) for each in operation.split("|")) else acts(because)


def chosen_operation(node: WorkflowNode) -> tuple[str, str]:
    """The resource and the operation, with the defaults filled in. What is not known is empty."""
    app = node.type.removesuffix("Tool")
    rows = [] if is_community(node) else _defaults().get(app, [])
    fitting = [row for row in rows if row[0] <= node.version] or (rows[:1] if app != node.type else [])
    row: list[Any] = fitting[-1] if fitting else [0, "", {}]
    _, default, operations = row
    resource = text_at(node.parameters, "resource") or default or ""
    if given := node.parameters.get("operation"):
        return resource, given.removeprefix("=") if isinstance(given, str) else ""
    found = [operations.get(each) for each in (resource if default else "").split("|")]
    return resource, "|".join(found) if all(found) else ""


def _reads(app: str, operation: str) -> bool:
    if (app, operation) in _ACTIONS_OF_ONE_APP:
        return False
    return operation in _OTHER_READS or (app, operation) in _READS_OF_ONE_APP or says_read(operation)


def _kind_in_community(node: WorkflowNode, operation: str, because: str) -> ToolKind:
    """The kind of a community node. Its defaults are unknown, so without an operation its name decides."""
    if acting_word(operation):
        return acts(because)
    if says_read(operation):
        return reads(because)
    if not operation and says_read(node.name):
        return reads(f"{because}, named as a lookup")
    named = f"{node.name} {text_at(node.parameters, 'resource')}"
    drives_browser = re.search(
        r"agent|browser|interact", f"{operation} {node.parameters.get('resource')}", re.I
    )
    if _COMMUNITY_SEARCH.search(node.full_type) and not acting_word(named) and not drives_browser:
        return reads(f"{because}, which searches or scrapes")
    return may_act(f"{because}, whose effect is unknown")
