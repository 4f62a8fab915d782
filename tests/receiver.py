"""An operator's webhook on loopback, which checks signatures as any receiver would."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from standardwebhooks import Webhook

from tembory_nodes.store.postgres import courier
from tests.support import http_server

SECRET = "whsec_" + "c2VjcmV0" * 5


class Receiver:
    """`answer` is a status, or a function of the handler that answers by itself."""

    def __init__(self):
        self.answer = 204
        self.tries, self.taken = [], []
        self.closing = threading.Event()
        self.settings = {"webhook_secret": SECRET}

    def handle(self, handler):
        body = handler.rfile.read(int(handler.headers["content-length"]))
        notice, answer = Webhook(SECRET).verify(body, dict(handler.headers)), self.answer
        assert notice["id"] == handler.headers["webhook-id"]
        self.tries.append(notice | {"path": handler.path})
        if callable(answer):
            with suppress(OSError):
                answer(handler)
            return
        if answer < 300:
            self.taken.append(notice)
        handler.send_response(answer)
        handler.send_header("location", "/elsewhere")
        handler.send_header("content-length", "0")
        handler.end_headers()

    def hang(self, handler):
        self.closing.wait(120)

    def drip(self, handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
        while not self.closing.wait(0.02):
            handler.wfile.write(b".")


@contextmanager
def receiving():
    """Afterwards, this process has forgotten the webhook."""
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            receiver.handle(self)

        def log_message(self, *arguments):
            pass

    with http_server(Handler) as server:
        receiver.settings["webhook_url"] = f"{server.url}/notices"
        forget_couriers()
        try:
            yield receiver
        finally:
            receiver.closing.set()
            forget_couriers()


def forget_couriers():
    while courier._couriers:
        _, running = courier._couriers.popitem()
        running.stop()
        running.wait()
