"""Nobody gets lost at the desk: who stays listed, what a search finds, and what a stale page may not do."""

import html
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import ToolCall, ToolPolicy, Turn
from tembory_nodes.gateway.inspector.rendering import templates
from tembory_nodes.store.types import Lease
from tests.gateway.pages import form_of, part, send, words
from tests.support import eventually

PAGE = "/inspector/conversation?id=test-chat"
APPROVAL = ToolPolicy(approval=True)


def linked(http, path="/conversations", **query):
    page = http.get(f"/inspector{path}", params=query).raise_for_status().text
    return set(re.findall(r'href="/inspector/conversation\?id=([^"&]+)', page))


def wait_in_burst(tembory, conversation, text):
    lease = Lease(text, text, 60, merge_seconds=60, message=Turn(input=text))
    tembory.store.open_turn(conversation, lease)


def test_an_unanswered_customer_stays_listed_until_someone_answers(mara, tembory):
    names = ("given-back", "timed", "promised", "failed", "old")
    given_back, timed, promised, failed, old = map(tembory.conversation, names)
    for chat in (given_back, timed):
        chat.pause("Jonas")
        with chat.turn("Anyone there?"):
            pass
    given_back.resume()
    given_back.write(Turn(role="tool", tools=[ToolCall(name="refund")]))
    timed.pause("Jonas", 0.001)
    promised.write(Turn(input="A person, please.", output="One moment."))
    promised.handover_tool(0.001)("They ask for one.")
    with suppress(KeyError), failed.turn("Where is it?"):
        raise KeyError
    old.write(Turn(input="Thanks", role="user", at=datetime.now(UTC) - timedelta(days=4, minutes=1)))
    eventually(lambda: not (timed.paused or promised.paused))
    assert linked(mara, view="waiting") == set(names) - {"old"}

    for chat in (given_back, failed):
        chat.append("Here I am.", author="Jonas")
    assert linked(mara, view="waiting") == {"timed", "promised"}
    for chat in (timed, promised):
        chat.write(Turn(input="Hello again", output="How can I help?"))
    assert linked(mara, view="waiting") == set()


def test_giving_back_asks_first_if_the_customer_waits_or_has_written_since(mara, chat):
    chat.pause("Mara")
    chat.append("Anything else?", author="Mara")
    page = mara.get(PAGE).text
    assert "without a reply?" not in page
    chat.append("Yes, my invoice.", role="user")
    assert "without a reply?" in mara.get(PAGE).text
    refused = send(mara, page, "/resume")
    assert (refused.status_code, "Yes, my invoice." in refused.text, chat.paused.by) == (409, True, "Mara")
    send(mara, refused.text, "/resume").raise_for_status()
    assert chat.paused is None


def test_a_reply_waits_until_its_writer_has_seen_every_message(mara, chat, tembory):
    chat.write(Turn(input="Cancel it.", output="Which order?"))
    page = mara.get(PAGE).text
    for text, arrive in [
        ("No, keep it.", lambda text: chat.append(text, role="user")),
        ("It stays.", lambda text: chat.append(text, author="Jonas")),
        ("Really.", lambda text: wait_in_burst(tembory, chat.id, text)),
    ]:
        arrive(text)
        page = send(mara, page, "/reply", text="Cancelled.", take_over="true").text
        assert re.findall('<p dir="auto">(.*?)</p>', page) == [text]
        assert "Cancelled.</textarea>" in page
    assert (chat.paused, len(list(chat.turns()))) == (None, 3)

    tembory.store.release_turn(chat.id, "Really.")
    for _ in range(2):
        send(mara, page, "/reply", text="It is kept.").raise_for_status()
    assert [turn.output or turn.input for turn in chat.turns()][3:] == ["Really.", "It is kept."]


def test_a_reply_from_a_page_of_older_turns_shows_the_later_ones_first(mara, chat):
    for text in ("Cancel it.", "No, keep it."):
        chat.append(text, role="user")
    refused = send(mara, mara.get(f"{PAGE}&through=1").text, "/reply", text="Cancelled.")
    assert (refused.status_code, "No, keep it." in refused.text) == (409, True)


@pytest.mark.parametrize(
    ("form", "typed", "after"),
    [
        (r"/fact\?", {"value": "Ghent"}, {"city": "Ghent"}),
        (r"/fact\?", {"change": "forgotten"}, {}),
        ("/facts", {"fact": "city", "value": "Ghent"}, {"city": "Ghent"}),
    ],
)
def test_no_form_replaces_a_fact_that_it_did_not_show(mara, chat, form, typed, after):
    chat.facts.set("city", "Porto")
    page = mara.get(PAGE).text
    chat.facts.set("city", "Köln\nSüd")
    refused = send(mara, page, form, **typed)
    assert (refused.status_code, chat.facts.current()) == (409, {"city": "Köln\nSüd"})
    assert "As it stands now city Köln Süd" in words(refused.text)
    for _ in range(2):
        send(mara, refused.text, form, **typed).raise_for_status()
    assert chat.facts.current() == after


def test_a_phone_number_is_found_as_people_type_it(mara, tembory):
    tembory.conversation("wa:49151000003").guard.claim("refund", {}, policy=APPROVAL)
    tembory.conversation("by-user", user="+49 (151) 000-003").write(Turn(input="Hello"))
    tembory.conversation("by-alias").write(Turn(input="Hello"))
    tembory.conversation("by-alias").link("sms:+49151000003")
    tembory.conversation("wa:49151000004").guard.claim("refund", {}, policy=APPROVAL)
    for typed in ("+49151000003", "0049 151 000003", "0151/000 003", "\u202a+49 (0)151 000003", "٠١٥١٠٠٠٠٠٣"):
        assert linked(mara, search=typed) == {"wa%3A49151000003", "by-user", "by-alias"}, typed
    assert linked(mara, "/actions", find="0151 000003") == {"wa%3A49151000003"}
    assert linked(mara, search="ORD 151000003") == linked(mara, search="00-00-03") == set()


def test_a_search_finds_what_is_in_no_turn(mara, stranger, tembory):
    wait_in_burst(tembory, "burst", "My parcel Z-999 is lost")
    tembory.conversation("asked").handover_tool()("Parcel Z-999 never came")
    for name, order in [("refund", "Z-999"), ("other", "Z-1")]:
        tembory.conversation(name).guard.claim("refund", {"parcel": order}, policy=APPROVAL)
    assert linked(mara, search="z-999 parcel") == {"burst", "asked", "refund"}
    assert linked(stranger, search="z-999") == linked(stranger, "/actions", find="z-999") == set()
    for name in ("burst", "asked", "refund", "other"):
        page = mara.get("/inspector/conversation", params={"id": name, "find": "z-999"}).text
        assert ("Matches for" in page) == (name != "other")

    assert linked(mara, "/actions", find="z-999") == {"refund"}
    tembory.deny(tembory.actions(conversation="other")[0].id, reason="It came back scratched.")
    assert linked(mara, "/actions", view="decided", find="scratched") == {"other"}


def test_a_group_goes_by_its_id_and_any_member_can_be_erased(mara, tembory):
    for user in ("ingrid", "omar", "li"):
        tembory.conversation("test-chat", user=user).write(Turn(input=f"A picnic, says {user}"))
    for search in ("", "ingrid", "picnic"):
        assert "test-chat group" in words(mara.get(f"/inspector/conversations?search={search}").text)
    page = mara.get(PAGE).text
    assert "<h1>test-chat</h1>" in page
    assert re.findall(r'<span class="muted"><b>(\w+)</b>', page) == ["ingrid", "omar", "li"]
    send(mara, page, '/erase[^"]*user=omar').raise_for_status()
    assert [turn.user for turn in tembory.conversation("test-chat").turns()] == ["ingrid", "li"]


def test_the_queue_begins_with_the_longest_wait_and_a_decision_names_its_customer(mara, tembory):
    for user, note in [("ana", "Z" * 3000), ("ben", "")]:
        tembory.conversation(f"web:{user}", user=user).guard.claim("refund", {"note": note}, policy=APPROVAL)
    page = mara.get("/inspector/actions").text
    assert re.findall(r"Approve refund\? For (\w+)", words(page)) == ["ana", "ben"]
    assert "Z" * 3000 not in part(page, '<li class="action"', "<details")
    assert "Z" * 3000 in part(page, 'role="dialog"', "</form>")
    assert form_of(page, "/action")[1]["back"].endswith(f"#list-{tembory.actions()[0].id}")
    assert "refund for ana : Approved" in words(send(mara, page, "/action").text)


@given(st.text("aZ19-&<>\"' \n"))
def test_keeping_order_numbers_whole_changes_no_text(text):
    shown = templates.from_string("{{ text | unbroken }}").render(text=text)
    bare = shown.replace('<span class="unbroken">', "").replace("</span>", "")
    assert ("<" in bare, html.unescape(bare)) == (False, text)
