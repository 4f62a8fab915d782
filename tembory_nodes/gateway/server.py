"""Runs the gateway on uvicorn."""

import socket

import uvicorn
from fastapi import FastAPI

from tembory_nodes.contract.errors import InvalidInput

_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    """Take the port first, so that its address can be printed and a clash is a plain error."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InvalidInput(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, each answer waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    """Start it with `.run([listener])`."""
    config = uvicorn.Config(
        app,
        backlog=_BACKLOG,
        log_level="warning",
        access_log=False,  # URLs hold conversation ids, which are often phone numbers.
        server_header=False,
        ws="none",
        timeout_keep_alive=75,  # Longer than clients keep an idle connection, so that they close it first.
        timeout_graceful_shutdown=30,
    )
    return uvicorn.Server(config)
