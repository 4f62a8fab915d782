"""Turns a server's response into the tool's result or error."""

from typing import Any

from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.secrets import hide_quoted_secrets
from tembory_nodes.contract.values import as_text, json_or
from tembory_nodes.engines.n8n.tools.http.exchange import HttpAnswer
from tembory_nodes.engines.n8n.tools.http.optimizers import optimized, pretty
from tembory_nodes.guard.failures import NoReply
from tembory_nodes.n8n.expressions import UNDEFINED
from tembory_nodes.n8n.scope import defined
from tembory_nodes.n8n.shapes import Object, text_at

_WORDS_CHARS = 1500
_MEDIA = ("image/", "audio/", "video/", "application/octet-stream", "application/pdf", "application/zip")


def failure(answer: HttpAnswer, secrets: list[str], problem: str = "") -> Exception:
    """The exception for a failed request.

    Only a 4xx to the first request shows that nothing happened, and gives ToolFailed. Anything else gives
    NoReply.
    """
    words = "" if _is_binary(answer) else answer.text[: 8 * _WORDS_CHARS]
    # Hide secrets first, since cutting the text could leave half a key.
    words = " ".join(hide_quoted_secrets(words, secrets).split())
    if len(words) > _WORDS_CHARS:
        words = words[:_WORDS_CHARS] + "…"
    text = f"HTTP {answer.status} {answer.reason[:100]}".strip()
    text += f" after {answer.follows}" if answer.follows else ""
    text += f". {problem}" if problem else ""
    text += f": {words}" if words else "."
    is_refusal = 400 <= answer.status < 500 and not answer.follows
    return ToolFailed(text, status=answer.status) if is_refusal else NoReply(text)


def _body_of(answer: HttpAnswer, options: Object) -> Any:
    """The body as parsed JSON or as text. `options` are the node's Response options. Raises InvalidInput."""
    if not _is_json(answer, options):
        text = answer.text or UNDEFINED
        return json_or(text, answer.text) if options.get("responseFormat") == "text" else text
    body = json_or(UNDEFINED, answer.text.strip() or "{}")
    if body is UNDEFINED and not options.get("neverError"):
        raise InvalidInput("The body is not the JSON that was expected")
    return {"data": answer.text} if body is UNDEFINED else body


def items_of(answer: HttpAnswer, options: Object, settings: Object) -> list[Any]:
    """The output items of `httpRequestTool`. Raises InvalidInput."""
    whole = {"headers": headers_of(answer), "statusCode": answer.status, "statusMessage": answer.reason}
    beside = whole if options.get("fullResponse") else {}
    name = text_at(options, "outputPropertyName") or "data"
    form = options.get("responseFormat", "autodetect")
    if form == "file" or (form == "autodetect" and _is_binary(answer)):
        return [{name: _binary_note(answer), **beside}]
    body = optimized(_body_of(answer, options), settings)
    if not _is_json(answer, options):
        return [defined({name: body if body is UNDEFINED else as_text(body), **beside})]
    if isinstance(body, str):
        body = json_or(body, body)
    if beside:
        return [{"body": body, **beside}]
    return [{} if entry is None else entry for entry in (body if isinstance(body, list) else [body])]


def text_of(answer: HttpAnswer, settings: Object) -> str:
    """The legacy tool's result. Raises InvalidInput."""
    if _is_binary(answer):
        return _binary_note(answer)
    body = optimized(json_or(answer.text, answer.text), settings)
    return body if isinstance(body, str) else pretty(body)


def headers_of(answer: HttpAnswer) -> Object:
    headers: Object = {name: value for name, value in answer.headers.items() if name != "content-encoding"}
    if "set-cookie" in headers:
        headers["set-cookie"] = answer.headers.get_list("set-cookie")
    return headers


def _is_json(answer: HttpAnswer, options: Object) -> bool:
    form = options.get("responseFormat", "autodetect")
    return "application/json" in answer.content_type if form == "autodetect" else bool(form == "json")


def _is_binary(answer: HttpAnswer) -> bool:
    has_zeros = b"\0" in answer.content[:4096] and not (answer.charset or "").startswith("utf-16")
    return has_zeros or (bool(answer.content) and answer.content_type.startswith(_MEDIA))


def _binary_note(answer: HttpAnswer) -> str:
    kind = answer.content_type.partition(";")[0][:100] or "unknown type"
    return f"The server sent a file ({kind}, {len(answer.content)} bytes), which can't be shown."
