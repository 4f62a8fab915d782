"""Packs values for JSONB. What JSONB can't hold (NUL, lone surrogates, NaN, key order) is kept as JSON text."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from tembory_nodes.contract.actions import Action, Decision
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Attachment, Pause, ToolCall, Turn
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import compact, fast_compact, has_surrogate, sendable
from tembory_nodes.messages.quoting import as_name
from tembory_nodes.store.types import (
    ConversationInfo,
    Draft,
    Fact,
    Note,
    SetAside,
    StoredTurn,
    Summary,
    Underway,
    WaitingMessage,
)

_sorted = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
_parse = json.JSONDecoder().raw_decode  # Packed text has no surrounding space to skip.


def pack(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and "\0" not in value and not has_surrogate(value):
        return value
    try:
        text = compact(value)
    except ValueError as error:
        raise InvalidInput(f"A value can't be written as JSON: {error}. Pass it as text.") from None
    if has_surrogate(text):
        # JSON's own escapes would fuse two lone surrogates that happen to be neighbours.
        return {"escaped": text.encode("unicode_escape").decode("ascii")}
    return {"json": text}


def unpack(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    if "json" in packed:
        return _parse(packed["json"])[0]
    return json.loads(packed["escaped"].encode("ascii").decode("unicode_escape"))


def packed_text(value: Any) -> str:
    return compact(pack(value))


def key_hash(key: str) -> bytes:
    """Keys are stored hashed: they may be long, and they outlive the retention period."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def cues_of(values: Iterable[str | None]) -> list[str]:
    """Hash call ids into cues, by which a later request finds its draft."""
    return [key_hash(value).hex()[:32] for value in values if value]


def content_hash(turn: Turn) -> bytes:
    content = turn.to_json()
    content.pop("tokens", None)  # A retry that says the same is the same turn, whatever it cost.
    return hashlib.sha256(_sorted(content).encode()).digest()


def pack_turn(turn: Turn) -> dict[str, Any]:
    """The time, the user and the tokens are stored apart, and defaults are left out."""
    body = {"input": pack(turn.input), "output": pack(turn.output)}
    if turn.tools:
        body["tools"] = [_pack_call(call) for call in turn.tools]
    if turn.status != "completed":
        body["status"] = turn.status
    if turn.attachments:
        body["attachments"] = pack([vars(attachment) for attachment in turn.attachments])
    if turn.metadata:
        body["metadata"] = pack(turn.metadata)
    if turn.role:
        body["role"] = turn.role
    if turn.author:
        body["author"] = turn.author
    return body


def pack_tokens(tokens: list[Usage]) -> list[dict[str, Any]]:
    return [{name: getattr(used, name) for name in Usage.model_fields} for used in tokens]


def _pack_call(call: ToolCall) -> dict[str, Any]:
    packed = {"name": pack(call.name), "arguments": pack(call.arguments)}
    if call.has_result:
        packed["result"] = pack(call.result)
    if call.round:
        packed["round"] = call.round
    for name in ("error", "id", "provider_fields", "metadata"):
        if (value := getattr(call, name)) not in (None, {}):
            packed[name] = pack(value)
    return packed


def unpack_turn(row: list[Any]) -> StoredTurn:
    revision, chars, at, user, body = row[:5]
    fields = _unpack_fields(body)
    if "tools" in fields:
        fields["tools"] = [ToolCall.trusted(_unpack_fields(call)) for call in fields["tools"]]
    if "attachments" in fields:
        fields["attachments"] = list(map(Attachment.trusted, fields["attachments"]))
    if "tokens" in fields:
        fields["tokens"] = list(map(Usage.trusted, fields["tokens"]))
    fields["at"], fields["user"] = datetime.fromisoformat(at), user
    set_aside = SetAside(datetime.fromisoformat(row[5]), row[6]) if len(row) > 5 and row[5] else None
    return StoredTurn(revision, chars, Turn.trusted(fields), set_aside)


def sender_hash(message: Turn) -> str:
    return key_hash(compact([message.user, message.metadata.get("speaker")])).hex()


def unpack_message(row: dict[str, Any]) -> WaitingMessage:
    return WaitingMessage(row["key_hash"], row["token"], row["status"], unpack_turn(row["turn"]).turn)


def unpack_pause(row: dict[str, Any]) -> Pause:
    return Pause.parse(row | {"reason": unpack(row["reason"])})


def _unpack_fields(packed: dict[str, Any]) -> dict[str, Any]:
    """Unpack in place. This skips the call for plain text, since every read has about a hundred values."""
    for name, value in packed.items():
        if type(value) is dict:
            packed[name] = unpack(value)
    return packed


def pack_draft(draft: Draft) -> str:
    body = {name: getattr(draft, name) for name in ("key", "calls_key", "counts", "state")}
    body |= {"trace": draft.trace} if draft.trace else {}
    columns = {name: getattr(draft, name) for name in ("id", "status", "cues", "keep_seconds")}
    packed = {"body": pack(body | {"turn": draft.turn.to_json()}), "waiting": pack(draft.waiting or None)}
    waiting_count = sum(not call.has_result and call.error is None for call in draft.turn.tools)
    rest = {"quotes": pack(draft.quotes), "user": draft.turn.user, "waiting_count": waiting_count}
    tokens = {"tokens": pack_tokens(draft.turn.tokens)} if draft.turn.tokens else {}
    return compact(columns | packed | rest | tokens)


def aging(underway: Underway | None) -> Callable[[], str | None]:
    """Return a function that packs `underway` with its current age. Call it just before the query is sent."""
    if underway is None:
        return lambda: None
    began = time.monotonic() - underway.age_seconds
    return lambda: compact({"token": underway.token, "age_seconds": time.monotonic() - began})


def unpack_draft(row: dict[str, Any]) -> Draft:
    body, quotes = unpack(row.pop("body")), unpack(row.pop("quotes"))
    return Draft(**row, quotes=quotes, **body | {"turn": Turn.parse(body["turn"])})


def unpack_action(row: dict[str, Any]) -> Action:
    values = {name: unpack(row[name]) for name in ("arguments", "result", "error")}
    times = {name: row[name] and datetime.fromisoformat(row[name]) for name in ("at", "settled_at")}
    return Action.trusted(row | values | times | {"decisions": list(map(_unpack_decision, row["decisions"]))})


def _unpack_decision(row: dict[str, Any]) -> Decision:
    at = row.get("at") and datetime.fromisoformat(row["at"])
    return Decision.trusted({"status": row["status"], "by": row["by"], "at": at, "reason": row.get("reason")})


def unpack_notice(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"data": {name: unpack(value) for name, value in row["data"].items()}}


def unpack_fact(row: dict[str, Any]) -> Fact:
    row |= {name: unpack(row[name]) for name in ("value", "previous")}
    return Fact(at=datetime.fromisoformat(row.pop("at")), **row)


def pack_fact(key: str, value: str | None) -> dict[str, Any]:
    """`chars` is the most that the fact adds to a context, in any format."""
    if value is None:
        return {"key": key, "value": None, "chars": 0}
    # Text that spans lines is shown quoted, and a message then escapes those escapes again.
    chars = len(compact([as_name(key), value if value.isprintable() else compact(value)])) + 50
    return {"key": key, "value": pack(value), "chars": chars}


def fact_columns(key: str, value: str | None) -> dict[str, Any]:
    return pack_fact(key, value) | {"value": None if value is None else packed_text(value)}


def pack_summary(summary: Summary) -> str:
    """A summary is only ever shown to a model, so it is stored as plain JSON, without what could not be sent."""
    return str(sendable(fast_compact({"text": summary.text, "notes": summary.notes})))


def unpack_summary(row: dict[str, Any] | None) -> Summary:
    if row is None:
        return Summary()
    body = row.pop("body") or {"text": "", "notes": []}
    return Summary(text=body["text"], notes=[Note(*note) for note in body["notes"]], **row)


def unpack_conversation(row: dict[str, Any]) -> ConversationInfo:
    row["last_at"] = row["last_at"] and datetime.fromisoformat(row["last_at"])
    row["pause"] = row["pause"] and unpack_pause(row["pause"])
    return ConversationInfo(**row)
