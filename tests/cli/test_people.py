from tembory_nodes import Turn
from tests.cli.operating import as_json, printed, refusal


def test_a_colleague_takes_over_writes_and_gives_back(chat):
    chat.write(Turn(input="Hello", output="Hi."))
    assert printed("conversations", "pause", chat.id, "--by", "Mara") == "test-chat is paused by Mara.\n"
    assert as_json("conversations", "pause", chat.id, "--by", "Mara", "--seconds", 60)["until"]
    assert "by Mara" in printed("conversations", "list")

    assert printed("conversations", "append", chat.id, "Take V-77.", "--author", "Mara") == "Stored as t2.\n"

    assert all(part in printed("conversations", "show", chat.id) for part in ("Paused by", "written by Mara"))
    assert [as_json("conversations", "resume", chat.id) for _ in "ab"] == [
        {"resumed": True},
        {"resumed": False},
    ]


def test_a_rewind_says_what_it_did_and_leaves_gaps_that_last_counts_past(chat):
    for text in "abcd":
        chat.write(Turn(input=text))
    assert printed("conversations", "rewind", chat.id, "t3") == "Set 2 turns aside.\n"
    assert printed("conversations", "rewind", chat.id, "t3") == "t3 was set aside before.\n"
    chat.write(Turn(input="e"))
    assert [turn["id"] for turn in as_json("conversations", "show", chat.id, "--last", 2)["turns"]] == [
        "t2",
        "t5",
    ]


def test_mistakes_are_named(chat, tembory):
    assert "no conversation" in refusal("conversations", "pause", "mistyped")
    assert tembory.conversations() == []
    chat.write(Turn(input="a"))
    assert "no turn t9" in refusal("conversations", "rewind", chat.id, "t9")
    assert "more than 0" in refusal("conversations", "pause", chat.id, "--seconds", 0)
