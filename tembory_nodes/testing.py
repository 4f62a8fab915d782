"""A scripted model server on loopback, for tests that should need no key and no network."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self
from uuid import uuid4

__all__ = ["Call", "Reply", "Request", "ScriptedModel"]

_Json = dict[str, Any]
_USAGE = {"input_tokens": 10, "output_tokens": 5}


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as text are sent as they are, valid or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    provider_fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """One answer. With a `status` other than 200 it is an error, and `text` is its message."""

    text: str = ""
    calls: Sequence[Call] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    delay_seconds: float = 0
    """`math.inf` hangs until the server stops."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    """Bytes or a JSON value, to send in place of the generated body."""


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    """With names in lower case."""
    body: dict[str, Any]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The request's `messages`, or the `input` of a Responses request."""
        messages = self.body.get("messages", self.body.get("input", []))
        return [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)


_Step = str | Call | Reply


class ScriptedModel:
    """Serves Chat Completions, Responses and Anthropic Messages inside a `with` block.

    The script is a list of answers, used in order, or a function from a Request to an answer. An answer is
    a text, a Call or a Reply. A request past the end of the list gets a 400.
    """

    def __init__(self, script: Iterable[_Step] | Callable[[Request], _Step]) -> None:
        self.requests: list[Request] = []
        self._script = script if callable(script) else iter([script] if isinstance(script, str) else script)
        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        self._connections: set[socket.socket] = set()

    def __enter__(self) -> Self:
        self._stopping = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *raised: object) -> None:
        """Raises what the script's function raised, so that an assertion in it fails the test."""
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._failure:
            raise self._failure

    @property
    def url(self) -> str:
        """The base URL, which ends in `/v1`."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    def preset(self, provider: str = "openai-compatible", **fields: Any) -> dict[str, Any]:
        """An inline preset for this server."""
        return {"provider": provider, "baseUrl": self.url, "model": "scripted", **fields}

    def _answer(self, request: Request) -> Reply:
        with self._lock:
            self.requests.append(request)
            script = self._script
            step = script if callable(script) else next(script, Reply("The script has ended.", status=400))
        try:
            step = step(request) if callable(step) else step
        except BaseException as error:
            self._failure = self._failure or error
            return Reply(f"The script raised {error!r}.", status=400)
        return (
            Reply(step) if isinstance(step, str) else Reply(calls=[step]) if isinstance(step, Call) else step
        )


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    model: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: _Server

    def handle(self) -> None:
        self.server.model._connections.add(self.connection)
        with suppress(OSError):  # Tests time clients out and kill them.
            super().handle()

    def finish(self) -> None:
        self.server.model._connections.discard(self.connection)
        with suppress(OSError):
            super().finish()

    def log_message(self, format: str, *arguments: Any) -> None: ...

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        reply = self.server.model._answer(request)
        if reply.delay_seconds and self.server.model._stopping.wait(min(reply.delay_seconds, 86_400)):
            self.close_connection = True
            return
        status, media_type, content = _render(request, reply)
        self.send_response(status)
        headers = {"content-type": media_type, "content-length": len(content), **reply.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


def _render(request: Request, reply: Reply) -> tuple[int, str, bytes]:
    status, body = reply.status, reply.body
    api = _APIS.get(request.path.partition("?")[0].rpartition("/")[2])
    if body is None and api and status == 200:
        whole, stream = api
        body = whole(reply, request.body.get("model", "scripted"))
        if stream and request.body.get("stream"):
            return status, "text/event-stream", "".join(stream(body, request.body)).encode()
    elif body is None:
        status = 404 if status == 200 else status
        body = {"type": "error", "error": {"type": "error", "message": reply.text or "Scripted error."}}
    return status, "application/json", body if isinstance(body, bytes) else json.dumps(body).encode()


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"


def _function(call: Call) -> _Json:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return {"name": call.name, "arguments": arguments}


def _pieces(text: str) -> list[str]:
    return [text[start : start + 8] for start in range(0, len(text), 8)]


def _completion(reply: Reply, model: str) -> _Json:
    said = "refusal" if reply.finish == "refusal" else "content"
    message: _Json = {"role": "assistant", "content": None, said: reply.text or (None if reply.calls else "")}
    for call in reply.calls:
        asked = {"id": call.id or _id("call"), "type": "function", "function": _function(call)}
        message.setdefault("tool_calls", []).append({**asked, **call.provider_fields})
    ending = "length" if reply.finish == "length" else "tool_calls" if reply.calls else "stop"
    usage = {"prompt_tokens": _USAGE["input_tokens"], "completion_tokens": _USAGE["output_tokens"]}
    return {
        **{"id": _id("chatcmpl"), "object": "chat.completion", "created": 0, "model": model},
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": {**usage, "total_tokens": sum(usage.values())},
    }


def _completion_stream(whole: _Json, asked: _Json) -> Iterator[str]:
    def chunk(choices: list[_Json], usage: _Json | None = None) -> str:
        fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(whole | fields)}\n\n"

    message = whole["choices"][0]["message"]
    deltas: list[_Json] = [{"role": "assistant"}]
    deltas += [{key: piece} for key in ("content", "refusal") for piece in _pieces(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls", [])):
        fragments = [call | {"function": call["function"] | {"arguments": ""}}]
        fragments += [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
    for delta in deltas:
        yield chunk([{"index": 0, "delta": delta, "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}])
    if (asked.get("stream_options") or {}).get("include_usage"):
        yield chunk([], whole["usage"])
    yield "data: [DONE]\n\n"


def _response(reply: Reply, model: str) -> _Json:
    part: _Json = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.finish == "refusal":
        part = {"type": "refusal", "refusal": reply.text}
    items: list[_Json] = [{"type": "message", "id": _id("msg"), "role": "assistant", "content": [part]}]
    items = items if reply.text or not reply.calls else []
    for call in reply.calls:
        ids = {"id": _id("fc"), "call_id": call.id or _id("call")}
        items.append({"type": "function_call", **ids, **_function(call), **call.provider_fields})
    status = "incomplete" if reply.finish == "length" else "completed"
    return {
        **{"id": _id("resp"), "object": "response", "created_at": 0, "model": model, "status": status},
        **{"error": None, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "output": [item | {"status": status} for item in items],
        "usage": {
            **_USAGE,
            "total_tokens": sum(_USAGE.values()),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _response_stream(whole: _Json, asked: _Json) -> Iterator[str]:
    started: _Json = {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    events = [("created", started), ("in_progress", started)]
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        events += [(name, place | fields) for name, fields in _item_events(item)]
    events.append((whole["status"], {"response": whole}))
    for number, (name, fields) in enumerate(events):
        data = json.dumps({"type": f"response.{name}", "sequence_number": number, **fields})
        yield f"event: response.{name}\ndata: {data}\n\n"


def _item_events(item: _Json) -> Iterator[tuple[str, _Json]]:
    empty: _Json = {"arguments": ""} if "arguments" in item else {"content": []}
    yield "output_item.added", {"item": {**item, **empty, "status": "in_progress"}}
    if "arguments" in item:
        yield from (
            ("function_call_arguments.delta", {"delta": piece}) for piece in _pieces(item["arguments"])
        )
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    for part in item.get("content", []):
        key = "text" if "text" in part else "refusal"
        place = {"content_index": 0, "logprobs": []}
        yield "content_part.added", {"content_index": 0, "part": part | {key: ""}}
        yield from ((f"{part['type']}.delta", place | {"delta": piece}) for piece in _pieces(part[key]))
        yield f"{part['type']}.done", place | {key: part[key]}
        yield "content_part.done", {"content_index": 0, "part": part}
    yield "output_item.done", {"item": item}


def _anthropic_message(reply: Reply, model: str) -> _Json:
    blocks: list[_Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    for call in reply.calls:
        named = {"id": call.id or _id("toolu"), "name": call.name}
        blocks.append({"type": "tool_use", **named, "input": call.arguments, **call.provider_fields})
    stop = "tool_use" if reply.calls else "end_turn"
    return {
        **{"id": _id("msg"), "type": "message", "role": "assistant", "model": model, "content": blocks},
        "stop_reason": {"length": "max_tokens", "refusal": "refusal", "stop": stop}[reply.finish],
        "usage": _USAGE,
    }


_APIS: dict[str, tuple[Callable[[Reply, str], _Json], Callable[[_Json, _Json], Iterator[str]] | None]] = {
    "completions": (_completion, _completion_stream),
    "responses": (_response, _response_stream),
    "messages": (_anthropic_message, None),
}
