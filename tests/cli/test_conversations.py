import json
import math
from datetime import datetime
from itertools import product

import pytest

from tembory_nodes import Tembory, ToolCall, ToolPolicy, Turn
from tests.cli.operating import as_json, attempt, printed, refusal, typing_at_a_terminal
from tests.support import FORMATS, TopicEmbedder, booking, shown, small_talk, sql, tables_holding


def lived_in(id, user, word):
    """A conversation with `word` in everything that a conversation can hold."""
    chat = Tembory(embedder=TopicEmbedder(), embedding_space="test/topics/1").conversation(id, user=user)
    odd = ToolCall(name="look", arguments={"z": "\0\ud83d", "a": math.inf}, result=f"{word}-4417")
    chat.write(Turn(input=f"My puppy is {word}", output=f"Hello {word}", tools=[odd]), key="first")
    with chat.turn(f"Book for {word}", key="second") as turn:
        turn.output = turn.guard.run("book", {"for": word}, lambda claim: f"B-{word}").result
    small_talk(chat, 10)
    chat.facts.set("pet", f"{word} the first")
    chat.facts.set("pet", f"{word} the second")
    chat.facts.set("street", f"{word} Road", scope="user")
    chat.pending.set("call", f"about {word}")
    chat.guard.run("refund", {"for": word}, lambda claim: None, policy=ToolPolicy(approval=True))
    with pytest.raises(TimeoutError):
        chat.guard.run("mail", {"to": word}, times_out)
    chat.link(f"other-{id}")
    chat.consolidate()
    return chat


def times_out(claim):
    raise TimeoutError


def test_list_filters_and_says_when_there_are_more(tembory):
    assert printed("conversations", "list") == "No conversations.\n"
    for id, user in [("wa:1", "ana"), ("wa:2", "ben"), ("tg:3", "ana")]:
        tembory.conversation(id, user=user).write(booking())

    def listed(*options):
        return [info["id"] for info in as_json("conversations", "list", *options)]

    assert listed() == ["tg:3", "wa:2", "wa:1"]
    assert (listed("WA:"), listed("--user", "ben"), listed("%")) == (["wa:2", "wa:1"], ["wa:2"], [])
    assert listed("--project", f"{tembory.project}-other") == []
    done = attempt("conversations", "list", "--limit", 1)
    assert (done.output.splitlines()[1].split()[:3], done.error) == (
        ["tg:3", "ana", "1"],
        "There are more. Raise --limit.\n",
    )


def test_show_prints_a_users_text_as_text_and_json_in_full(chat):
    chat.write(
        booking(input="[red]Hi\x1b[2J\nt9  forged", at=datetime.fromisoformat("2026-01-31T09:30+02:00"))
    )
    chat.write(booking(ref="x" * 500))
    text = printed("conversations", "show", chat.id)
    assert "t1  2026-01-31 07:30:00 UTC\n  input   [red]Hi\\x1b[2J\n          t9  forged\n" in text
    assert "(510 characters)" in text
    [last] = as_json("conversations", "show", chat.id, "--last", 1)["turns"]
    assert (last["id"], last["tools"][0]["result"]) == ("t2", {"ref": "x" * 500})


def test_context_is_the_models_and_only_consolidate_consolidates(chat):
    small_talk(chat, 9, reading=False)
    context = as_json("conversations", "context", chat.id, "weather", "--format", "openai")
    assert context["payload"] == chat.read("weather", consolidation="off").payload
    assert printed("conversations", "context", chat.id) == shown(chat, consolidation="off") + "\n"
    assert len(as_json("conversations", "consolidate", chat.id)["acknowledged"]) == 9
    assert printed("conversations", "consolidate", chat.id) == "Every turn is consolidated already.\n"


@pytest.mark.parametrize("command", ["show", "context", "export", "consolidate", "erase"])
def test_a_mistyped_conversation_is_refused_and_not_created(tembory, command):
    assert "There is no conversation wa:9" in refusal("conversations", command, "wa:9")
    assert tembory.conversations() == []


def test_link_joins_two_histories(tembory):
    for id in ("wa:1", "lid:2"):
        tembory.conversation(id).write(Turn(input=id))
    assert as_json("conversations", "link", "wa:1", "lid:2")["aliases"] == ["lid:2"]
    assert [turn["input"] for turn in as_json("conversations", "show", "lid:2")["turns"]] == ["wa:1", "lid:2"]
    assert as_json("conversations", "link", "new:3", "wa:1")["turns"] == 2
    assert "There is no conversation" in refusal("conversations", "link", "a", "b")


def test_export_then_import_into_an_empty_database_changes_nothing(
    project, empty_database_url, monkeypatch, tmp_path
):
    def seen():
        client = Tembory(embedder=TopicEmbedder(), embedding_space="test/topics/1")
        chats = [client.conversation("other-wa:1", user="ana"), client.conversation("wa:2", user="ben")]
        return {
            "turns": [list(chat.turns()) for chat in chats],
            "actions": client.actions(),
            "contexts": [
                chat.read(query, format=format, budget_chars=4000).payload
                for chat, query, format in product(chats, [None, "dog 4417"], FORMATS)
            ],
            "export": sorted(printed("conversations", "export", "-o", "-").splitlines()),
        }

    lived_in("wa:1", "ana", "Zorbaz")
    lived_in("wa:2", "ben", "Quillon")
    before, file = seen(), tmp_path / "all.jsonl"
    assert as_json("conversations", "export", "-o", file)["conversations"] == 2
    assert file.stat().st_mode & 0o077 == 0

    monkeypatch.setenv("TEMBORY_URL", empty_database_url)
    assert printed("conversations", "import", file) == "Imported 24 new turns in 2 conversations.\n"
    assert seen() == before
    assert "Already there: 24 turns" in printed("conversations", "import", file)
    assert seen() == before
    chat = Tembory().conversation("wa:1", user="ana")
    assert chat.guard.run("book", {"for": "Zorbaz"}, times_out).result == "B-Zorbaz"
    assert chat.guard.run("mail", {"to": "Zorbaz"}, times_out).status == "unknown"
    assert chat.open_turn("Book for Zorbaz", key="second").duplicate


def test_an_export_can_be_piped_into_another_project(chat, project, cli):
    chat.write(booking(input="Olá 👋"))
    exported = printed("conversations", "export", chat.id)
    cli("conversations", "import", "-", "--project", f"{project}-copy", input=exported)
    assert list(Tembory(project=f"{project}-copy").conversation(chat.id).turns()) == list(chat.turns())


def test_a_failed_export_leaves_the_older_file(project, monkeypatch, tmp_path):
    (file := tmp_path / "all.jsonl").write_text("older")
    monkeypatch.setenv("TEMBORY_URL", Tembory().store.database.url.replace("/postgres?", "/absent?"))
    assert "absent" in refusal("conversations", "export", "-o", file)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_a_users_export_and_erasure_leave_others_in_a_shared_conversation_alone(tembory):
    for user in ("ana", "ben"):
        tembory.conversation("group", user=user).write(Turn(input=f"{user} here"))
    exported = json.loads(printed("conversations", "export", "--user", "ana"))
    assert [archived["turn"]["input"] for archived in exported["turns"]] == ["ana here"]
    assert as_json("conversations", "erase", "--user", "ana", "--yes") == {"erased": 1}
    assert [turn.input for turn in tembory.conversation("group").turns()] == ["ben here"]
    assert "Check the spelling" in refusal("conversations", "erase", "--user", "ana", "--yes")


def test_erasure_asks_first(chat):
    chat.write(booking())
    assert "Pass --yes" in refusal("conversations", "erase", chat.id)
    for answer in ("", "no"):
        with typing_at_a_terminal(answer):
            assert "with its 1 turn, for good. Go on? [y/N]" in refusal("conversations", "erase", chat.id)
    assert "either" in refusal("conversations", "erase", "--yes")
    assert len(list(chat.turns())) == 1
    with typing_at_a_terminal("y"):
        assert printed("conversations", "erase", chat.id) == "Erased 1 conversation.\n"
    assert list(chat.turns()) == []


@pytest.mark.parametrize("whom", [["other-wa:vexly"], ["--user", "vexly"]])
def test_after_an_erasure_no_table_holds_the_users_text(project, empty_database_url, monkeypatch, whom):
    monkeypatch.setenv("TEMBORY_URL", empty_database_url)
    lived_in("wa:vexly", "vexly", "Zorbaz")
    if "--user" in whom:
        Tembory().conversation("group", user="ben").write(Turn(input="Quillon"))
        group = Tembory().conversation("group", user="vexly")
        group.write(Turn(input="Zorbaz again"))
        group.facts.set("pet", "Zorbaz")
        group.guard.run("mail", {"to": "Zorbaz"}, lambda claim: "sent")
        group.consolidate()
    else:
        Tembory().conversation("another", user="ben").write(Turn(input="Quillon"))
    assert {"turns", "actions", "facts", "summaries"} < set(tables_holding(empty_database_url, "Zorbaz"))
    printed("conversations", "erase", *whom, "--yes")
    assert tables_holding(empty_database_url, "Zorbaz") == tables_holding(empty_database_url, "vexly") == []
    assert sql(empty_database_url, "SELECT count(*) FROM tembory.vectors") == [(0,)]
    assert "turns" in tables_holding(empty_database_url, "Quillon")
