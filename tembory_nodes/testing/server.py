"""The server that plays a script."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from tembory_nodes.testing import anthropic, gemini, openai
from tembory_nodes.testing.script import Call, Json, Reply, Request

_APIS: dict[str, tuple[Callable[[Reply, str], Json], Callable[[Json, Json], Iterator[str]]]] = {
    "completions": (openai.completion, openai.completion_stream),
    "responses": (openai.response, openai.response_stream),
    "messages": (anthropic.message, anthropic.message_stream),
    "generateContent": (gemini.content, gemini.content_stream),
    "streamGenerateContent": (gemini.content, gemini.content_stream),
}
_Step = str | Call | Reply


class ScriptedModel:
    """Serves Chat Completions, Responses, Anthropic's Messages and Gemini's generateContent inside a `with` block.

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
        framing = (
            {"content-length": len(content)}
            if isinstance(content, bytes)
            else {"transfer-encoding": "chunked"}
        )
        headers = {"content-type": media_type, **framing, **reply.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if isinstance(content, bytes):
            self.wfile.write(content)
        else:
            self._stream(content, reply.piece_seconds)

    def _stream(self, events: Iterator[bytes], pause_seconds: float) -> None:
        for event in filter(None, events):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            self.wfile.flush()
            self.server.model._stopping.wait(pause_seconds)
        self.wfile.write(b"0\r\n\r\n")


def _render(request: Request, reply: Reply) -> tuple[int, str, bytes | Iterator[bytes]]:
    status, body = reply.status, reply.body
    model, _, method = request.path.partition("?")[0].rpartition("/")[2].rpartition(":")
    api = _APIS.get(method)
    if body is None and api and status == 200:
        whole, stream = api
        body = whole(reply, model or request.body.get("model", "scripted"))
        if request.body.get("stream") or method == "streamGenerateContent":
            body = (event.encode() for event in stream(body, request.body))
    elif body is None:
        status = 404 if status == 200 else status
        error = {"message": reply.text or "Scripted error."}
        if model:
            body = {"error": error | {"code": status, "status": "UNKNOWN"}}
        else:
            body = {"type": "error", "error": {"type": "error"} | error}
    if isinstance(body, Iterator):
        return status, "text/event-stream", body
    return status, "application/json", body if isinstance(body, bytes) else json.dumps(body).encode()
