"""Loads the window that a context is made from, alone or in the round trip that opens a turn."""

from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from tembory_nodes.background.cache import Cache, shared_cache
from tembory_nodes.channels.groups import is_group_id
from tembory_nodes.contract.values import Name, fast_compact, in_zone
from tembory_nodes.store import packing
from tembory_nodes.store.postgres.cached import CachedConversation, cached_conversation
from tembory_nodes.store.postgres.index_copy import Written
from tembory_nodes.store.postgres.recall import EarlyRanking, Recall
from tembory_nodes.store.postgres.search import Search
from tembory_nodes.store.search.query import Locale, Query
from tembory_nodes.store.search.ranking import Room
from tembory_nodes.store.trigger import is_due
from tembory_nodes.store.types import Origin, Statement, StoredTurn, Window, WindowRequest

_AS_THEY_ARE = (
    "id", "budget_chars", "fact_chars", "timezone", "is_group", "is_paused", "has_others", "revision", "turn_count",
    "backlog",
)  # fmt: skip


class Windows(Search):
    def load(self, conversation: Name, request: WindowRequest) -> Window:
        """Read what a context is made from."""
        window = self._load_by(lambda **given: self._one("load_window", **given), conversation, request)
        assert window is not None
        return window

    def _load_by(self, ask: Callable[..., Any], conversation: str, request: WindowRequest) -> Window | None:
        """`ask` passes its arguments to the routine `load_window`. It returns None if it did not get that far."""
        across = request.user if request.recall == "user" and not is_group_id(conversation) else None
        similar = self._similar(conversation, across, request.vectors) if request.query else []

        def load(locale: Locale) -> Window | None:
            query = Query(request.query, locale, request.now or datetime.now(UTC)) if request.query else None
            early: EarlyRanking | None = None

            def rank_early() -> None:
                nonlocal early
                if query and cached.index.through and not (query.names_days or similar or across):
                    room = _room(request.budget_chars or cached.budget_chars, [], 0)
                    early = EarlyRanking(cached.anticipate(), query, room)

            answer = ask(
                meanwhile=rank_early,
                conversation=conversation,
                user=request.user,
                budget_chars=request.budget_chars,
                query=query and fast_compact(query.to_json()),
                across=across is not None,
                cached=cached.described(),
            )
            if answer is None or answer["revision"] is None:
                return answer and Window(answer["budget_chars"], answer["timezone"])
            fields = _fields_of(answer, cached)
            if query and (found := answer["matches"]):
                room = _room(answer["budget_chars"], fields["turns"], fields["summary"].through)
                recall = Recall(self._one, conversation, across, query, similar, room, answer["is_group"])
                fields["recalled"], fields["matching"] = (
                    recall.from_copy(found, cached.index, early)
                    if found["terms"] is None
                    else recall.from_database(found)
                )
            return Window(**fields)

        with cached_conversation(*self._place_in_cache(conversation)) as cached:
            return self._indexed(load)

    def _note_write(self, conversation: str, written: Written) -> None:
        """Lets the next read rank before the database has sent this turn back. A long turn is not worth keeping."""
        cache, key = self._place_in_cache(conversation)
        if len(written.rows) == 1 and (cached := cache.get(key)):
            cached.last_write = written

    def _place_in_cache(self, conversation: str) -> tuple[Cache, Hashable]:
        return shared_cache(self.limits.max_cache_bytes), (self.database.url, self.project, conversation)


def _fields_of(answer: dict[str, Any], cached: CachedConversation) -> dict[str, Any]:
    paused, actions = answer["paused"], answer["actions"]
    return {
        **{name: answer[name] for name in _AS_THEY_ARE},
        **cached.update(answer),
        "statements": _unpack_statements(answer["statements"], answer["timezone"], answer["is_group"]),
        "facts": list(map(packing.unpack_fact, answer["facts"])),
        "unsettled": list(map(packing.unpack_action, actions["unsettled"])),
        "open_counts": actions["open_counts"] or {},
        "paused": [entry for waiting, _ in paused for entry in packing.unpack(waiting)],
        "paused_count": paused[0][1] if paused else 0,
    }


def _room(budget: int, turns: list[StoredTurn], through: int) -> Room:
    """Recall may fill the budget, less the new turns unless those are about to be consolidated."""
    new = [stored for stored in turns if stored.revision > through]
    taken = 0 if is_due(new, budget) else sum([stored.chars for stored in new])
    return Room(
        min(1000, 30 + budget // 400), budget // 3, budget * 95 // 100 - taken, range(through + 1, 2**31)
    )


def _unpack_statements(rows: list[Any], timezone: str, is_group: bool) -> list[Statement]:
    zone, statements = ZoneInfo(timezone), []
    for conversation, revision, at, speaker, text in rows:
        when = in_zone(datetime.fromisoformat(at), zone)
        statements.append(
            Statement(Origin(conversation, revision, when, speaker if is_group else None), text)
        )
    return statements
