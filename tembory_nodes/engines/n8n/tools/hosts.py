"""The host program's list of the hosts that tools may reach."""

import re
from collections.abc import Collection
from contextlib import suppress

import httpx

from tembory_nodes.contract.errors import InvalidInput

_PORTS = {"http": 80, "https": 443}


def check_host(url: str | httpx.URL, allowed_hosts: Collection[str] | None) -> None:
    """Raises InvalidInput unless the URL is HTTP and an entry allows it. None allows every host.

    An entry is a name or `*.suffix`, and holds for any port unless it names one. Nothing is looked up.
    """
    scheme, host, port = origin_of(url)
    if allowed_hosts is None:
        return
    entries = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
    if not any(_allows(entry, host, port) for entry in entries):
        shown = host if port == _PORTS[scheme] else f"{host}:{port}"
        raise InvalidInput(
            f"The host {shown[:200]} is not allowed. Whoever runs the agent can add it to allowed_hosts.",
            code="host_not_allowed",
        )


def origin_of(url: str | httpx.URL) -> tuple[str, str, int]:
    """The scheme, host and port, as the client that connects will read them. Raises InvalidInput."""
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url)
        if parsed.scheme in _PORTS and re.fullmatch(rb"[\w.:-]+", parsed.raw_host):
            port = _PORTS[parsed.scheme] if parsed.port is None else parsed.port
            if 0 < port < 65536:
                return parsed.scheme, parsed.raw_host.decode().lower().removesuffix("."), port
    raise InvalidInput(
        "The URL is not valid, or too long. It must start with http:// or https:// and a host."
    )


def _allows(entry: str, host: str, port: int) -> bool:
    entry = entry.strip()
    if entry == "*":
        return True
    below = entry.startswith("*.")
    entry = entry.removeprefix("*.")
    if entry.count(":") > 1 and "[" not in entry and "/" not in entry:
        entry = f"[{entry}]"
    try:
        _, name, own_port = origin_of(entry if "://" in entry else f"http://{entry}")
    except InvalidInput:
        return False
    any_port = "://" not in entry and ":" not in entry.rpartition("]")[2]
    return (any_port or port == own_port) and (host.endswith(f".{name}") if below else host == name)
