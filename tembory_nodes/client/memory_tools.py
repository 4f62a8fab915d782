"""Tools that give an agent its own memory, and a way to ask for a person. A model reads their docstrings."""

from collections.abc import Callable
from typing import Any

from tembory_nodes.client.memory import Memory
from tembory_nodes.client.people import check_pause_seconds, pause
from tembory_nodes.contract.errors import ToolFailed
from tembory_nodes.contract.turns import revision_of
from tembory_nodes.contract.values import sendable
from tembory_nodes.memory.evidence import whole_text
from tembory_nodes.memory.facts import FactScope

PAGE_CHARS = 4000


def memory_tools(memory: Memory) -> list[Callable[..., Any]]:
    facts, pending_items = memory.facts("fact"), memory.facts("pending")

    def search_memory(query: str) -> list[Any]:
        """Search all earlier turns of this conversation, tool results included. What it finds may be outdated."""
        return memory.search(query)

    def open_turn(turn: str, page: int = 1) -> dict[str, Any]:
        """Read an earlier turn in full, a page at a time. `turn` is its id, such as t12."""
        revision = revision_of(turn)
        found = memory.store.turns(memory.id, revision - 1, 1) if revision else []
        if not found or found[0].revision != revision:
            raise ToolFailed("There is no such turn. Use an id from search_memory, such as t12.")
        text = whole_text(found[0].turn)
        pages = max(1, -(-len(text) // PAGE_CHARS))
        if not 1 <= page <= pages:
            raise ToolFailed(f"That turn has pages 1 to {pages}.")
        return {
            "turn": turn,
            "page": page,
            "pages": pages,
            "text": sendable(text[(page - 1) * PAGE_CHARS :][:PAGE_CHARS]),
        }

    def remember(key: str, value: str, pending: bool = False, scope: FactScope = "conversation") -> str:
        """Keep a lasting fact under a short key, or correct it. With `pending`, it is something still to do.

        With the scope `user`, it is about this person, and is known in all of their conversations.
        """
        if scope == "user" and memory.user is None:
            raise ToolFailed("This conversation has no known user. Leave the scope out.")
        memory.facts("pending" if pending else "fact", memory.last_read.budget_chars).set(
            key, value, scope=scope
        )
        return "Remembered."

    def forget(key: str) -> str:
        """Forget a fact, or close a pending item."""
        forgotten = [facts.forget(key), pending_items.forget(key)]
        if memory.user:
            forgotten += [
                kept.forget(key, scope="user") for kept in (facts, pending_items) if key in kept.current()
            ]
        return "Forgotten." if any(forgotten) else "Nothing was kept under that key."

    return [search_memory, open_turn, remember, forget]


def handover_tool(memory: Memory, seconds: float | None) -> Callable[[str], str]:
    check_pause_seconds(seconds)

    def ask_for_person(reason: str) -> str:
        """Hand this conversation over to a human colleague, when the user asks for one or you can't help.

        `reason` tells the colleague what is needed.
        """
        pause(memory, None, seconds, reason)
        return "A colleague has been asked to take over. Say so. Later messages go to them, and not to you."

    return ask_for_person
