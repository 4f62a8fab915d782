"""What the proxy remembers between requests. It lives in the store, so any gateway process can go on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Literal, Self

from tembory_nodes.messages.types import Item
from tembory_nodes.store.protocol import Store
from tembory_nodes.store.types import Record

RECORD_KIND = "proxy.1"
STORED_REPLY_SECONDS = 60
_LATE_KIND = "proxy.1.abandoned"
_LATE_SECONDS = 86_400
_OPEN_SECONDS = 30 * 86_400  # Only if no gateway runs for so long. One that does stores the turn in minutes.

Status = Literal["working", "waiting", "interrupted"]


@dataclass
class TurnCall:
    id: str
    """As the client knows it."""
    upstream_id: str
    name: str
    arguments: Any
    kind: str
    provider_fields: Item
    sent: bool = False
    """The client was told to run it."""
    claim: Item | None = None
    twin: str | None = None
    """The same call, earlier in the same reply."""
    answer: Item | None = None
    """The item that gives the model its result."""
    outcome: Item = field(default_factory=dict)
    """What the stored call says: its result or error, if it has one."""

    @property
    def is_guarded(self) -> bool:
        """A provider's own kinds of call, such as a click, take results that only the client can make."""
        return self.kind in ("function", "custom")


@dataclass
class Round:
    said: list[Item]
    """The model's reply, as the provider wants it back."""
    calls: list[TurnCall]


@dataclass
class LiveTurn:
    key: str
    api: str
    input: str
    user: str | None
    opened_at: float
    agent: str
    """A hash of the system prompt."""
    system: list[Item]
    prefix: list[Item]
    """The context and the user's message, which stay as they are through the rounds."""
    rounds: list[Round] = field(default_factory=list)
    first_round: int = 0
    """Earlier rounds were stored when the turn was taken for abandoned."""
    status: Status = "working"
    """Whether the model is at work, the client is running tools, or the last request failed."""
    digest: str = ""
    """Of the last request."""
    due_at: float = 0
    """When it counts as abandoned."""
    error: str | None = None

    @property
    def calls(self) -> Iterator[TurnCall]:
        return (call for round in self.rounds for call in round.calls)

    @property
    def last_sent(self) -> list[TurnCall]:
        sent = ([call for call in round.calls if call.sent] for round in reversed(self.rounds))
        return next(filter(None, sent), [])

    def to_json(self) -> Item:
        rounds = [{"said": round.said, "calls": list(map(vars, round.calls))} for round in self.rounds]
        return vars(self) | {"rounds": rounds}

    @classmethod
    def from_json(cls, value: Item) -> Self:
        rounds = [Round(one["said"], [TurnCall(**call) for call in one["calls"]]) for one in value["rounds"]]
        return replace(cls(**value), rounds=rounds)


@dataclass(frozen=True)
class StoredReply:
    digest: str
    body: Item
    api: str
    ended: str | None
    """The input of the turn that this reply ended, if it ended one."""


class State:
    """One conversation's open turns, each under the request that last held it, and its last reply."""

    def __init__(self, store: Store, conversation: str, record: Record | None) -> None:
        self._store = store
        self.conversation = conversation
        self._record = record

    @classmethod
    def load(cls, store: Store, conversation: str) -> Self:
        return cls(store, conversation, store.get_record(RECORD_KIND, conversation))

    @property
    def turns(self) -> dict[str, LiveTurn]:
        return {holder: LiveTurn.from_json(turn) for holder, turn in self._turns.items()}

    @property
    def _turns(self) -> Item:
        return self._record.value["turns"] if self._record else {}

    @property
    def reply(self) -> StoredReply | None:
        record = self._record
        if record is None or record.age_seconds > STORED_REPLY_SECONDS or not record.value["reply"]:
            return None
        return StoredReply(**record.value["reply"])

    def save(
        self,
        holder: str,
        turn: LiveTurn | None,
        *,
        replacing: str | None = None,
        reply: StoredReply | None = None,
    ) -> None:
        """Put or remove one turn. With `replacing=holder`, only if no other request has taken it over."""
        while replacing != holder or holder in self._turns:
            turns = {name: kept for name, kept in self._turns.items() if name not in (holder, replacing)}
            turns |= {holder: turn.to_json()} if turn else {}
            if self._put({"turns": turns, "reply": reply and vars(reply)}):
                return
            self._record = self._store.get_record(RECORD_KIND, self.conversation)

    def _put(self, value: Item) -> bool:
        name = self.conversation
        seconds = _OPEN_SECONDS if value["turns"] else STORED_REPLY_SECONDS
        expected = self._record.version if self._record else 0
        version = self._store.put_record(RECORD_KIND, name, value, seconds, name, expected)
        if version is not None:
            self._record = Record(RECORD_KIND, name, value, version, 0, name)
        return version is not None

    def keep_for_late_results(self, turn: LiveTurn) -> None:
        """A tool that waits for a person can report hours after its turn was given up."""
        if turn.last_sent:
            seconds = min(_LATE_SECONDS, self._store.settings().retention_seconds or _LATE_SECONDS)
            key = self._late_key(turn.api, turn.last_sent[-1].id)
            self._store.put_record(_LATE_KIND, key, turn.to_json(), seconds, self.conversation)

    def late_turn(self, api: str, call_ids: Iterable[str]) -> LiveTurn | None:
        records = (self._store.get_record(_LATE_KIND, self._late_key(api, one)) for one in call_ids)
        return next((LiveTurn.from_json(record.value) for record in records if record), None)

    def forget_late(self, turn: LiveTurn) -> None:
        self._store.delete_record(_LATE_KIND, self._late_key(turn.api, turn.last_sent[-1].id))

    def _late_key(self, api: str, call_id: str) -> str:
        return sha256(ascii((self.conversation, api, call_id)).encode()).hexdigest()
