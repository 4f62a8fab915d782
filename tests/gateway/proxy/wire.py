"""Replies that a test writes out itself, where a scripted one will not do."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tembory_nodes.testing import Reply


def events(*values):
    return "".join(f"data: {json.dumps(value, ensure_ascii=False)}\r\n\r\n" for value in values).encode()


def stream(*values):
    return Reply(body=events(*values), headers={"content-type": "text/event-stream"})


def chunk(finish_reason=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return {"id": "c-1", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": choices}


@contextmanager
def answering(answer):
    """The base URL of a server whose every answer is written by this function."""
    methods = {"do_GET": answer, "do_POST": answer, "log_message": lambda *ignored: None}
    with ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def respond(handler, status, content_type, content=b""):
    handler.rfile.read(int(handler.headers.get("content-length", 0)))
    handler.send_response(status)
    handler.send_header("content-type", content_type)
    handler.end_headers()
    handler.wfile.write(content)
