"""A receiver of OTLP on loopback."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from tests.support import http_server


@contextmanager
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.posts.append((self.path, self.headers["x-team"], body))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http_server(Handler) as server:
        server.posts = []
        yield server
