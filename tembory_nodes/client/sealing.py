"""Encrypts state that a turn needs word for word, such as the user's message between two tool rounds.

Such state can't be redacted. So where a plugin redacts turns, it is stored encrypted, under a secret that the caller
brings and the database never sees.
"""

import base64
import json
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from tembory_nodes.contract.values import compact
from tembory_nodes.plugins.registry import registry

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


def seal(state: dict[str, Any], secret: str) -> dict[str, Any] | str:
    return encrypt(state, secret) if registry().has_redactors else state


def salted(digest: str, secret: str) -> str:
    """Returns what may be hashed and stored for a digest of such state. A plain hash would let it be guessed."""
    return secret + digest if registry().has_redactors else digest


def encrypt(state: dict[str, Any], secret: str) -> str:
    return _cipher(secret).encrypt(compact(state).encode(errors="surrogatepass")).decode()


def unseal(stored: dict[str, Any] | str | None, secret: str) -> dict[str, Any] | None:
    """The stored state, or None if it was sealed under another secret."""
    if not isinstance(stored, str):
        return stored

    from cryptography.fernet import InvalidToken

    try:
        return dict(json.loads(_cipher(secret).decrypt(stored)))
    except InvalidToken:
        return None


def _cipher(secret: str) -> "Fernet":
    from cryptography.fernet import Fernet

    # The prefix keeps this apart from the hash by which a gateway key is stored.
    return Fernet(base64.urlsafe_b64encode(sha256(f"sealed state:{secret}".encode()).digest()))
