"""A scripted model server on loopback, for tests that should need no key and no network."""

from tembory_nodes.testing.script import Call, Reply, Request
from tembory_nodes.testing.server import ScriptedModel

__all__ = ["Call", "Reply", "Request", "ScriptedModel"]
