"""A TCP relay to PostgreSQL that hangs up after a commit, so that the client never hears of it."""

import re
import select
import socket
import threading
from collections import Counter
from contextlib import suppress
from random import Random

_CHANGE = re.compile(
    rb"tembory\.(write_turn|open_turn|claim_action|settle_action|record_call|save_summary)\("
)
# A prepared statement's text is sent once. After that only its name is.
_PREPARE = re.compile(rb"P....(\w+)\0", re.DOTALL)
_BIND = re.compile(rb"B....\0(\w+)\0", re.DOTALL)
# The server is ready for a query, outside any transaction. Its commit is behind it.
_IDLE = b"Z\0\0\0\x05I"


class Relay:
    def __init__(self, server_port, rate, seed=0):
        self.rate = rate
        self.cuts = Counter()
        self._server_port = server_port
        self._random = Random(seed)
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._forward(client, server)

    def _forward(self, client, server):
        doomed, withheld, prepared = None, b"", {}
        while True:
            source = select.select([client, server], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            if source is client:
                doomed = doomed or self._pick(data, prepared)
                server.sendall(data)
            elif not doomed:
                client.sendall(data)
            elif (withheld := withheld + data).endswith(_IDLE):
                with self._lock:
                    self.cuts[doomed] += 1
                return

    def _pick(self, request, prepared):
        if statement := _PREPARE.match(request):
            prepared[statement[1]] = request
            return None
        bound = _BIND.match(request)
        change = _CHANGE.search(prepared.get(bound[1], b"") if bound else request)
        return change[1].decode() if change and self._random.random() < self.rate else None
