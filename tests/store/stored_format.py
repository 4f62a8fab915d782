"""Makes the fixture of the current stored format: `python -m tests.store.stored_format`.

Later versions must open what this wrote, so a released fixture is never made again.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tembory_nodes import Tembory, ToolCall, ToolPolicy, Turn
from tembory_nodes.contract.files import shipped
from tembory_nodes.store.embedded import EmbeddedServer
from tembory_nodes.store.postgres.keys import Keys
from tembory_nodes.store.postgres.migrations import latest_version
from tests.support import TopicEmbedder

STORED = Path(__file__).parents[2] / "fixtures" / "stored"
AT = datetime(2026, 3, 9, 8, 30, tzinfo=UTC)
BOOKING = ToolCall(name="book", arguments={"slot": "09:30"}, result={"ref": "B-7"}, id="call_1")
ODD = ToolCall(
    name="scan", arguments={"z": 1, "a": "\0"}, error="\ud800", round=1, provider_fields={"sig": "s"}
)
FIRST = Turn(
    input="Meu puppy precisa de informações",
    output="Done.",
    tools=[BOOKING, ODD],
    at=AT,
    user="user-1",
    attachments=[{"name": "card.txt", "text": "Member M-4417"}],
    metadata={"weight": float("inf")},
)
# The long one folds the first turn's search terms into a segment.
TURNS = [FIRST, *(Turn(input=text, at=AT, user="user-1") for text in ["b " * 5000, *["Hello"] * 10])]
POLICIES = {"book": ToolPolicy(window_seconds=None), "refund": ToolPolicy(approval=True)}


def client(url):
    return Tembory(url, "shop", POLICIES, embedder=TopicEmbedder(), embedding_space="test/topics/1")


def sql_hashes():
    files = sorted(
        path for folder in ("migrations", "routines") for path in (shipped("sql") / folder).iterdir()
    )
    return {
        f"{path.parent.name}/{path.name}": hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }


def _fill(tembory):
    chat = tembory.conversation("wa:12025550143", user="user-1")
    chat.guard.run("book", BOOKING.arguments, lambda claim: BOOKING.result)
    for place, turn in enumerate(TURNS):
        chat.write(turn, key=f"msg-{place}")
    chat.consolidate()
    chat.facts.set("city", "Porto")
    chat.facts.set("city", "Braga")
    chat.facts.set("language", "Portuguese", scope="user")
    chat.pending.set("callback", "Call on Friday")
    chat.guard.claim("refund", {"order": 12})
    chat.guard.report(chat.guard.claim("mail", {"to": "kim@example.com"}).claim, unknown=True)
    chat.link("wa:2000051@lid")


def _fill_desk(tembory):
    """What format 2 added."""
    chat = tembory.conversation("desk")
    for text in ("Hi", "It is lost"):
        burst = chat.open_turn(text, key=text, merge_seconds=0.01)
        burst.count_tokens("m", 100, 7, cached=60)
        burst.release() if text == "Hi" else burst.finish()
    chat.append("Take voucher V-77.", author="Mara")
    chat.rewind(chat.write(Turn(input="To Porto")).turn_id, by="Mara")
    chat.open_turn("Anyone?", merge_seconds=0.01).release()
    tembory.deny(chat.guard.claim("refund", {"order": 13}).action.id, by="Mara", reason="Too late.")
    chat.handover_tool()("Wants a person")


def main():
    folder = STORED / f"format-{latest_version()}"
    if folder.exists():
        sys.exit(f"{folder} exists. A changed schema needs a new migration.")
    with tempfile.TemporaryDirectory() as home:
        server = EmbeddedServer(Path(home))
        try:
            _fill(tembory := client(server.start()))
            _fill_desk(tembory)
            notes = {"key_of_this_dump": Keys(tembory.settings).create("shop"), "sql": sql_hashes()}
            exported = "".join(json.dumps(one) + "\n" for one in tembory.export())
            dump = [server.programs / "bin" / "pg_dump", "--no-owner", "--rows-per-insert=1000", server.url]
            lines = subprocess.run(dump, check=True, capture_output=True, text=True).stdout.splitlines()
        finally:
            server.stop()
    folder.mkdir(parents=True)
    statements = [line for line in lines if line and not line.startswith(("--", "\\"))]
    (folder / "database.sql").write_text("\n".join([*statements, ""]), encoding="utf-8")
    (folder / "export.jsonl").write_text(exported)
    (folder / "notes.json").write_text(json.dumps(notes, indent=2) + "\n")


if __name__ == "__main__":
    main()
