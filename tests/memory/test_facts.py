import pytest

from tembory_nodes import ToolCall, Turn
from tests.support import FORMATS, refused, shown, size, small_talk


def test_a_correction_supersedes_a_fact_and_keeps_its_history(chat):
    chat.write(Turn(input="I live in Porto"))
    for city in ("Porto", "Braga", "Braga", "Faro"):
        chat.facts.set("city", city)
    assert [(fact.value, fact.current) for fact in chat.facts.history("city")] == [
        ("Porto", False),
        ("Braga", False),
        ("Faro", True),
    ]
    assert "- city: Faro" in shown(chat)
    assert "- city was Braga" in shown(chat)


def test_forgetting_takes_the_history_too(chat):
    chat.facts.set("pin", "1111")
    chat.facts.set("pin", "2222")
    assert chat.facts.forget("pin")
    assert not chat.facts.forget("pin")
    assert (chat.facts.history("pin"), shown(chat)) == ([], "")
    chat.facts.set("pin", "3333")
    assert "was" not in shown(chat)


def test_a_users_facts_follow_that_user_only(tembory):
    tembory.conversation("mail", user="u1").facts.set("language", "German", scope="user")
    assert "German" in shown(tembory.conversation("phone", user="u1"))
    assert shown(tembory.conversation("other", user="u2")) == shown(tembory.conversation("phone")) == ""
    refused("invalid_input", tembory.conversation("phone").facts.set, "a", "b", scope="user")


@pytest.mark.parametrize("format", FORMATS)
def test_facts_stop_at_half_the_budget_so_that_reads_go_on(tembory, format):
    tembory.configure(budget_chars=4000)
    chat = tembory.conversation("chat", user="u1")
    for number in range(3):
        chat.facts.set(f"note {number}", '"\n' * 65)
    error = refused("facts_full", chat.facts.set, "more", "x" * 400)
    assert error.facts["allowed_chars"] == 2000
    refused("facts_full", tembory.conversation("chat", user="u1").facts.set, "more", "x" * 400, scope="user")
    assert len(chat.facts.current()) == 3
    assert size(chat.read(format=format).payload) <= 2400
    assert chat.facts.forget("note 0")


def test_an_agent_can_search_open_remember_and_forget(chat):
    search, open_turn, remember, forget = chat.tools()
    manual = "Chapter text. " * 700 + "The reset code is ZX-9981."
    chat.write(Turn(input="Get the manual", tools=[ToolCall(name="fetch", result=manual)]))
    small_talk(chat, 12)
    [found] = search("ZX-9981")
    assert (found["turn"], found["partial"]) == ("t1", True)
    assert "ZX-9981" in found["text"]
    assert manual in "".join(open_turn("t1", page)["text"] for page in range(1, open_turn("t1")["pages"] + 1))
    refused("tool_failed", open_turn, "t99")
    refused("tool_failed", open_turn, "t1", 9)
    remember("code", "ZX-9981")
    remember("reset", "Reset the router", pending=True)
    assert "Pending:\n- reset: Reset the router" in shown(chat)
    assert (forget("reset"), chat.pending.current(), chat.facts.current()) == (
        "Forgotten.",
        {},
        {"code": "ZX-9981"},
    )


def test_a_users_facts_count_a_conversation_that_has_facts_and_no_turn_yet(tembory):
    tembory.conversation("web", user="u1").facts.set("a", "x" * 9000)
    refused("facts_full", tembory.conversation("phone", user="u1").facts.set, "b", "y" * 9000, scope="user")
