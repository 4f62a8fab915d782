"""Whether an HTTP request only reads: by its method, unless its address or its name says otherwise."""

import re

from tembory_nodes.n8n.expressions import IN_BRACES, texts_in
from tembory_nodes.n8n.kinds.verdict import ToolKind, acts, may_act, reads
from tembory_nodes.n8n.kinds.words import ACTING, acting_word, says_read
from tembory_nodes.n8n.shapes import objects_at, text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
_FILLED_IN = re.compile(IN_BRACES.pattern + r"|\$?\{\w*\}", re.S)
_ADDRESS = re.compile(r"(?:\w+://)?(?P<place>[^?#]*)(?P<query>.*)", re.S)
_WEBHOOK = re.compile(
    r"/webhook(?:-test)?/|^hooks?\.|/hooks/|^maker\.ifttt\.com/|^script\.google\.com/|\.m\.pipedream\.net",
    re.I,
)
_COMMAND = re.compile(r"[?&](?:action|cmd|command|method|op|do)=([\w.-]+)", re.I)
# Queries that flip a switch or send a message to a number. Simple devices and gateways take these by GET.
_ORDER = re.compile(
    r"[?&]cmnd=|[?&](?:turn|power|relay|switch|state)=(?:on|off|toggle)\b|[?&](?:turn|power|relay)="
    r"|^(?=.*[?&](?:to|phone|number|chat_id)=).*[?&](?:text|message|msg|body)=",
    re.I | re.S,
)
_OVERRIDE = re.compile(r"x-(?:http-)?method(?:-override)?|\b_method\b", re.I)
_PURPOSE = re.compile(r"\W*(?:(?:use|call) (?:this|it)(?: \w+)? to |this tool (?:will )?)?(\w+)", re.I)
_SEARCHES = re.compile(
    r"""(?:
        .*/_?m?search | .*:search(?:Text|Nearby)?
      | .*/chat/completions | .*/v1/(?:embeddings|rerank) | .*:generateContent | api\.anthropic\.com/v1/messages
      | api\.tavily\.com/(?:extract|crawl|map) | \w+\.serper\.dev.* | [rs]\.jina\.ai.* | api\.perplexity\.ai/.*
      | api\.firecrawl\.dev/v\d/(?:scrape|map) | api\.exa\.ai/(?:contents|answer|findSimilar)
      | api\.dataforseo\.com/.*/live(?:/\w+)? | api\.notion\.com/v1/(?:databases|data_sources)/[^/]+/query
      | .*\.pinecone\.io/query | .*/collections/[^/]+/points/(?:query|scroll) | .*\.weaviate\.\w+/v1/graphql
      | www\.googleapis\.com/calendar/v3/freeBusy | routes\.googleapis\.com/.* | .*\.googleapis\.com/.*:runReport
    )/?""",
    re.VERBOSE,
)
_GRAPHQL_QUERY = re.compile(r"""=?\s*+(?:\{\s*"query"\s*:\s*")?(?:\s|\\n)*(?:query\b|\{(?![\s{]*["$/]))""")


def kind_of_request(node: WorkflowNode) -> ToolKind:
    given = node.parameters.get("method") or node.parameters.get("requestMethod") or "GET"
    method = given.removeprefix("=").upper() if isinstance(given, str) else ""
    if method not in _METHODS:
        return may_act("an HTTP request whose method is not fixed")
    url = (text_at(node.parameters, "url") or "").removeprefix("=").strip()
    place, query = _parts(url)
    if method in ("GET", "HEAD", "OPTIONS"):
        return _kind_of_get(node, method, place, query)
    if method != "POST" or acting_word(node.name):
        return acts(f"HTTP {method}")
    if _SEARCHES.fullmatch(place) and not _WEBHOOK.search(place) and not _acting_step(node, place):
        return reads("HTTP POST that only asks")
    if place.startswith("infranodus.com/") and "doNotSave=true" in query:
        return reads("HTTP POST that only asks")
    if place.rstrip("/").endswith("graphql") and is_graphql_query(text_at(node.parameters, "jsonBody")):
        return reads("a GraphQL query")
    return may_act("HTTP POST") if says_read(node.name) else acts("HTTP POST")


def is_graphql_query(body: str | None) -> bool:
    return body is not None and "mutation" not in body and _GRAPHQL_QUERY.match(body) is not None


def _parts(url: str) -> tuple[str, str]:
    """Split the URL into the host with its path, and the query. Expressions and placeholders become `_`."""
    url = url[:2000]
    if quoted := re.match(r"""\{\{\s*[`'"](https?://.*)""", url, re.S):  # An address that JavaScript builds.
        url = re.sub(r"\$\{[^}]*\}|['\"]\s*\+[^+]*(?:\+\s*['\"]|$)", "_", quoted[1]).rstrip("`'\"} ")
    found = _ADDRESS.fullmatch(_FILLED_IN.sub("_", url))
    return (found["place"], found["query"]) if found else ("", "")


def _kind_of_get(node: WorkflowNode, method: str, place: str, query: str) -> ToolKind:
    query += _query_fields(node)
    commands = (acting_word(command) for command in _COMMAND.findall(query))
    if word := acting_word(node.name) or _acting_step(node, place) or next(filter(None, commands), None):
        return acts(f"HTTP {method} that says '{word}'")
    if _ORDER.search(query):
        return acts(f"HTTP {method} whose query gives an order")
    if any(_OVERRIDE.search(text) for _, text in texts_in(node.parameters)):
        return may_act(f"HTTP {method} that stands for another method")
    if not says_read(node.name):
        if word := _purpose(text_at(node.parameters, "toolDescription") or ""):
            return acts(f"HTTP {method} that says '{word}'")
        if _WEBHOOK.search(place):
            return may_act(f"HTTP {method} to a webhook")
    return reads(f"HTTP {method}")


def _query_fields(node: WorkflowNode) -> str:
    fields = [
        *objects_at(node.parameters, "queryParameters", "parameters"),
        *objects_at(node.parameters, "parametersQuery", "values"),
    ]
    return "".join(f"&{text_at(field, 'name')}={text_at(field, 'value')}" for field in fields)


def _acting_step(node: WorkflowNode, place: str) -> str | None:
    """The verb in the URL's path that shows an action. One that is also a noun, like `archive`, must come last."""
    steps = place.rstrip("/").split("/")[1:]
    for position, step in enumerate(steps, 1):
        word = acting_word(step)
        if (
            word in ACTING
            or (word and position == len(steps) and not says_read(node.name))
            or word == "trigger"
        ):
            return word
    return None


def _purpose(description: str) -> str | None:
    """The verb of `Sends a text` or `Use this tool to send a text`, if it acts."""
    found = _PURPOSE.match(description[:200])
    if not found or re.search(r"\b(?:request|query|GET)\b", description[:60]):
        return None
    verb = found[1].lower().removesuffix("s")
    return verb if verb in ACTING | {"book", "trigger"} else None
