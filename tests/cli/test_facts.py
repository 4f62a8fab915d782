import pytest

from tests.cli.operating import as_json, printed, refusal
from tests.support import booking, shown


def listed(*arguments):
    return {fact["key"]: fact["value"] for fact in as_json("facts", "list", *arguments)}


def test_a_correction_reaches_the_model_and_the_old_value_stays_in_the_history(chat):
    assert printed("facts", "set", chat.id, "phone", "0100") == "phone: 0100\n"
    assert printed("facts", "correct", chat.id, "phone", "0199") == "phone: 0199 (was 0100)\n"
    assert "0199" in shown(chat)
    assert printed("facts", "list", chat.id).splitlines()[1].split() == ["phone", "0199", "0100", "explicit"]
    history = as_json("facts", "history", chat.id, "phone")
    assert [(fact["value"], fact["current"]) for fact in history] == [("0100", False), ("0199", True)]
    assert printed("facts", "history", chat.id, "phone").split()[-3:] == ["0199", "explicit", "yes"]


def test_a_forgotten_fact_is_gone_with_its_history(chat):
    chat.facts.set("phone", "0100")
    chat.facts.set("phone", "0199")
    assert as_json("facts", "forget", chat.id, "phone") == {"forgotten": "phone"}
    assert printed("facts", "list", chat.id) == "No facts.\n"
    for command in ("history", "forget"):
        assert "has no fact named phone" in refusal("facts", command, chat.id, "phone")
    assert as_json("facts", "set", chat.id, "phone", "0123")["previous"] is None


def test_a_users_facts_and_pending_items_are_kept_apart(tembory):
    for id in ("wa:1", "tg:2"):
        tembory.conversation(id, user="ana").write(booking())
    printed("facts", "set", "wa:1", "language", "pt", "--user", "ana")
    printed("facts", "set", "wa:1", "bike", "red")
    printed("facts", "set", "wa:1", "call", "on Monday", "--pending")
    assert listed("wa:1") == {"language": "pt", "bike": "red"}
    assert listed("tg:2") == listed("--user", "ana") == {"language": "pt"}
    assert listed("wa:1", "--pending") == {"call": "on Monday"}
    assert "--user" in refusal("facts", "forget", "tg:2", "language")
    printed("facts", "forget", "tg:2", "language", "--user", "ana")
    printed("facts", "forget", "wa:1", "call", "--pending")
    assert (listed("wa:1"), listed("wa:1", "--pending")) == ({"bike": "red"}, {})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["correct", "test-chat", "phnoe", "1"], "Did you mean phone?"),
        (["correct", "tset-chat", "phone", "1"], "There is no conversation tset-chat"),
        (["set", "test-chat", "phone", " "], "needs a value"),
        (["set", "test-chat", "phone", "1" * 20_000], "half of the project's budget"),
        (["list"], "Name a conversation"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(chat, arguments, said):
    chat.facts.set("phone", "0100")
    assert said in refusal("facts", *arguments)
    assert chat.facts.current() == {"phone": "0100"}


def test_a_value_stays_text(chat):
    value = "-5 [bold]\x1b[2J'; --"
    assert printed("facts", "set", "--", chat.id, "note", value) == "note: -5 [bold]\\x1b[2J'; --\n"
    assert listed(chat.id) == {"note": value}
