"""The inspector as a support desk: its lists, its forms, and what happens when a page is out of date."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import ToolCall, ToolPolicy, Turn
from tembory_nodes.client.stats import figures_of
from tembory_nodes.gateway.inspector.matches import Marker
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.types import Lease
from tests.gateway.pages import address, every_page, form_of, part, send, turns_on, words
from tests.gateway.serving import serving
from tests.gateway.shop import ask_for_refund
from tests.receiver import receiving
from tests.support import eventually

PAGE = "/inspector/conversation?id=test-chat"
APPROVAL = ToolPolicy(approval=True)


@pytest.fixture
def chat(tembory):
    chat = tembory.conversation("test-chat", user="ana")
    chat.write(Turn(input="Hello", output="How can I help?"))
    return chat


def submit(http, action, **typed):
    return send(http, http.get(PAGE).text, action, **typed)


def listed(http, view):
    return re.findall("<b>([a-z]+)</b></a>", http.get("/inspector/conversations", params={"view": view}).text)


def test_each_view_lists_who_needs_what_with_their_last_message(mara, tembory):
    names = ("calm", "asked", "promised", "wrote", "answered", "refund", "ended")
    calm, asked, promised, wrote, answered, refund, ended = chats = list(map(tembory.conversation, names))
    for chat in chats:
        chat.write(Turn(input="Hello", output=f"Welcome, {chat.id}."))
    for chat in (asked, promised, answered):
        chat.handover_tool()("It is urgent.")
    for chat in (promised, wrote, answered):
        chat.pause("Jonas")
    wrote.append("Anyone there?", role="user")
    answered.append("Here I am.", author="Jonas")
    answered.write(Turn(role="tool", tools=[ToolCall(name="refund")]))
    ask_for_refund(refund, "ORD-1", 5)
    ended.handover_tool(0.001)("Too late.")
    eventually(lambda: ended.paused is None)

    assert listed(mara, "waiting") == ["promised", "ended", "asked", "wrote"]
    assert listed(mara, "deciding") == ["refund"]
    assert listed(mara, "needs") == ["promised", "ended", "asked", "wrote", "refund"]
    assert listed(mara, "paused") == ["answered", "wrote", "promised"]
    page = words(mara.get("/inspector/conversations").text)
    for preview in (
        f"Agent: Welcome, {calm.id}.",
        "Why: It is urgent. asks for a person",
        "Customer: Anyone there? waits for a reply with Jonas",
        "Jonas: Here I am. with Jonas",
        "1 to decide",
    ):
        assert preview in page
    assert re.search("Conversations 5 .* 5 conversations need a person", words(mara.get("/inspector").text))


def test_a_message_whose_process_died_is_shown_and_waits_for_a_person(mara, chat, tembory):
    lease = Lease("m2", "dead", 60, merge_seconds=60, message=Turn(input="Are you there?"))
    tembory.store.open_turn(chat.id, lease)
    assert re.search("Are you there. the agent is about to answer", words(mara.get(PAGE).text))
    tembory.store.release_turn(chat.id, "dead")
    assert re.search("Are you there. no answer", words(mara.get(PAGE).text))
    assert "Are you there? waits for a reply" in words(mara.get("/inspector/conversations?view=waiting").text)


def test_no_list_ends_at_a_page_or_asks_a_query_for_each_row(mara, tembory, chat, monkeypatch):
    def queries():
        asked.clear()
        for path in ("", "/conversations", "/conversations?search=parcel", "/actions?view=decided"):
            mara.get(f"/inspector{path}").raise_for_status()
        return len([query for query in asked if "notice" not in query and query != "project_names"])

    def add(number):
        other = tembory.conversation(f"chat-{number}")
        other.write(Turn(input="Where is my parcel?", at=datetime(2026, 1, 1, tzinfo=UTC)))
        other.guard.claim("refund", {"order": f"open-{number}"}, policy=APPROVAL)
        tembory.deny(chat.guard.claim("refund", {"order": f"denied-{number}"}, policy=APPROVAL).action.id)

    def found(path, pattern):
        pages = list(every_page(mara, f"/inspector{path}"))
        before = mara.get(address(pages[-1], "prev")).text
        assert re.findall(pattern, before) == re.findall(pattern, pages[-2])
        return sorted(int(number) for page in pages for number in set(re.findall(pattern, page)))

    asked, run = [], Session.all
    monkeypatch.setattr(
        Session, "all", lambda self, query, /, **given: asked.append(query) or run(self, query, **given)
    )
    add(0)
    with_one = queries()
    for number in range(1, 55):
        add(number)
    assert queries() == with_one
    for query in ("", "view=needs", "view=deciding", "search=chat-", "search=parcel"):
        assert found(f"/conversations?{query}", r"<b>chat-(\d+)<") == list(range(55)), query
    for query, kind in [("", "open"), ("view=decided", "denied"), ("view=all&id=test-chat", "denied")]:
        assert found(f"/actions?{query}", rf"{kind}-(\d+)\b") == list(range(55)), query


def test_a_search_marks_the_match_says_who_wrote_it_and_leads_to_the_turn(mara, chat):
    chat.write(Turn(input="A long story. " * 30 + "I want refunds for ORD-17077, not ORD-5."))
    chat.append("ORD-17077 is paid back.", author="Jonas")
    chat.write(Turn(tools=[ToolCall(name="look_up", arguments={"order": "ORD-17077"}, result="lost")]))
    page = mara.get("/inspector", params={"search": "refund ord-17077"}).text
    assert set(map(words, re.findall("<mark>(.*?)</mark>", page))) == {"refunds", "ORD-17077"}
    assert re.findall(r"Turn (\d) · (\w+):", words(page)) == [
        ("2", "Customer"),
        ("4", "Record"),
        ("3", "Jonas"),
    ]
    assert "id=test-chat&amp;turn=2&amp;find=refund+ord-17077#t2" in page


@given(st.text(), st.text(max_size=20))
def test_marking_changes_no_text(text, query):
    assert "".join(piece.text for piece in Marker(query, "mixed").pieces(text)) == text


@pytest.mark.parametrize("query", ["\0", "%", "'&|!(", "the", "注文", "x" * 5000])
def test_any_search_gets_a_page(mara, chat, query):
    assert mara.get("/inspector/conversations", params={"search": query}).status_code == 200
    assert mara.get("/inspector/conversation", params={"id": chat.id, "find": query}).status_code == 200


def test_paging_and_jumping_pass_over_turns_that_are_gone(mara, tembory, chat):
    for number in range(60):
        tembory.conversation(chat.id, user="ben" if number < 58 else "ana").write(Turn(input="Hello"))
    tembory.erase_user("ben")
    assert turns_on(mara.get(PAGE).text) == [1, 60, 61]
    page = mara.get(f"{PAGE}&turn=30").text
    assert (turns_on(page), "There is no turn 30 here" in page) == ([1, 60, 61], True)


def test_the_figures_count_by_the_projects_days_and_leave_out_what_has_expired(tembory, mara):
    tembory.configure(timezone="Pacific/Auckland")
    now = datetime.now(ZoneInfo("Pacific/Auckland"))
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=2)
    for name, seconds in [("a", -1), ("a", 0), ("a", 1), ("b", 2), ("old", -40 * 86_400)]:
        chat, at = tembory.conversation(name), midnight + timedelta(seconds=seconds)
        chat.write(
            Turn(input="Hello", at=at, tokens=[{"model": "<i>m", "input": 300, "output": 5, "cached": 20}])
        )
        chat.guard.run("book", {}, lambda claim: "B-1", at=at)

    figures = figures_of(tembory.store, 7, now)
    assert figures.conversations == 2
    assert [day[1:] for day in figures.days[-4:]] == [(1, 1, 0), (3, 2, 2), (0, 0, 0), (0, 0, 0)]
    assert figures.tools == [("book", 2, 0, 2, 0, 0)]
    page = mara.get("/inspector?days=7").text
    assert "book 2 0 0 2" in words(page)
    assert ("1,220 tokens for 4 turns" in words(page), "m 4 1,200 80 20" in words(page)) == (True, True)
    assert "<i>m" not in page
    assert f"<title>{midnight:%a} {midnight.day} {midnight:%b}" in page or midnight.year != now.year

    tembory.configure(retention_seconds=3600)
    assert figures_of(tembory.store, 7, now).conversations == 0
    assert "Hello" not in mara.get("/inspector/conversations").text


@pytest.mark.parametrize("dropped", [None, "expected_status"])
def test_a_stale_page_cannot_overturn_a_colleagues_denial(mara, sign_in, chat, tembory, dropped):
    ask_for_refund(chat, "ORD-1", 5)
    target, fields = form_of(mara.get(PAGE).text, "/action")
    submit(sign_in("Jonas"), "/action", status="denied", reason="It came back scratched.")
    fields.pop(dropped, None)
    refused = mara.post(target, data=fields | {"reason": "A loyal customer."})

    assert refused.status_code == 409
    assert re.search("Jonas denied it · Today, ..:.. It came back scratched.", words(refused.text))
    assert "A loyal customer." in refused.text
    [decision] = tembory.actions("denied")[0].decisions
    assert re.fullmatch(r"Jonas, with support desk \(key \w+\)", decision.by)


def test_a_decision_shows_its_own_time_and_settling_keeps_the_note_and_the_first_error(mara, chat, tembory):
    claim = chat.guard.claim("send_mail", {}, at=datetime(2020, 5, 4, 9, 30, tzinfo=UTC)).claim
    chat.guard.report(claim, error="The server timed out.", unknown=True)
    page = submit(mara, "/action", status="failed", reason="Not in the sent folder.").text
    shown = words(part(page, 'id="ledger"'))
    assert "asked 4 May 2020, 09:30" in shown
    assert re.search(
        "timed out. Mara said that it did not happen · Today, ..:.. Not in the sent folder.", shown
    )


def test_a_result_that_is_broken_json_settles_nothing_and_can_be_corrected(mara, chat, tembory):
    chat.guard.report(chat.guard.claim("mail", {}).claim, error="Timed out", unknown=True)
    page = submit(mara, "/action", status="succeeded", result='{"ref": "B-7"').text
    assert "not valid JSON" in words(page)
    assert '{"ref": "B-7"' in words(page)
    assert tembory.actions("unknown")
    send(mara, page, "/action", result='{"ref": "B-7"}')
    assert tembory.actions("succeeded")[0].result == {"ref": "B-7"}


def test_a_call_shows_what_has_become_of_its_action(mara, chat, tembory):
    def status(turn):
        page = part(mara.get(PAGE).text, f'aria-label="Turn {turn}"', "</summary>")
        return re.findall('class="tag [^>]*>(.*?)<', page)[-1]

    def refund(order, amount, currency):
        return "F-1"

    ask_for_refund(chat, "ORD-1", 5)
    with suppress(KeyError), chat.turn("And the other one.") as turn:
        turn.guard.claim("refund", {"order": "ORD-2"}, policy=APPROVAL)
        raise KeyError
    chat.write(Turn(tools=[ToolCall(name="pay", metadata={"guard": "needs_approval"})]))
    assert [status(2), status(3), status(4)] == ["waits for approval"] * 2 + ["was held for approval"]
    second, first = tembory.actions()
    tembory.deny(second.id)
    tembory.approve(first.id, by="Jonas")
    assert [status(2), status(3)] == ["approved, not run yet", "denied"]
    tembory.run_approved([refund])
    assert [status(2), status(5)] == ["done", "done"]
    assert "Ran after Jonas approved it" in words(mara.get(PAGE).text)


def test_a_reply_sent_twice_is_stored_and_passed_on_once(sign_in, database_url, chat):
    with receiving() as webhook, serving(database_url, **webhook.settings) as gateway:
        mara = sign_in("Mara", gateway=gateway)
        page = mara.get(PAGE).text
        assert "passes it to your team's webhook" in words(page)
        for text in ("One\r\nmoment.", "One\r\nmoment.", "Found it."):
            send(mara, page, "/reply", text=text).raise_for_status()
        eventually(lambda: len(webhook.taken) == 2)
        assert [each["data"]["text"] for each in webhook.taken] == ["One\nmoment.", "Found it."]
        assert "not gone out" not in mara.get("/inspector").text

        webhook.answer = 500
        submit(mara, "/reply", text="Lost?")
        eventually(lambda: "1 notice has not gone out" in words(mara.get("/inspector").text))
    assert [(turn.role, turn.author, turn.user) for turn in chat.turns()][1:] == [
        ("staff", "Mara", "ana")
    ] * 3
    assert chat.paused is None


def test_without_a_receiver_the_pages_say_that_replies_go_nowhere(mara, chat):
    assert "The customer may not get this" in submit(mara, "/reply", text="Hello").text
    assert "1 notice reached nobody" in words(mara.get("/inspector").text)


@pytest.mark.parametrize(
    ("name", "label", "shown"),
    [("Zoë; 李", "desk", "Zoë; 李"), ("", "Ana", "Ana"), ("", "", "Support"), ("tmb_0a_1b", "", "Support")],
)
def test_customers_see_a_name_and_never_a_key(sign_in, chat, name, label, shown):
    submit(sign_in(name, label=label), "/reply", text="Hello", take_over="true")
    assert (chat.paused.by, list(chat.turns())[-1].author) == (shown, shown)


def test_the_name_of_a_session_cannot_be_changed(mara):
    forged = mara.cookies["tembory_session"].replace("Mara", "Jonas")
    assert mara.get("/inspector", headers={"cookie": f"tembory_session={forged}"}).status_code == 401


def test_a_pause_can_end_by_itself(mara, chat):
    assert "The agent is quiet until" in words(submit(mara, "/pause", minutes="15").text)
    assert round((chat.paused.until - chat.paused.at).total_seconds() / 60) == 15


def test_a_conversation_is_not_taken_from_a_colleague_unawares_and_the_reply_survives(mara, chat):
    chat.pause("Ben")
    with_ben = mara.get(PAGE).text
    chat.pause("Jonas")
    assert [send(mara, with_ben, form).status_code for form in ("/pause", "/resume")] == [409, 409]
    refused = send(mara, with_ben, "/reply", text="My <long> answer", take_over="true")
    assert "Jonas took over" in refused.text
    assert 'name="text">My &lt;long&gt; answer</textarea>' in refused.text
    assert (chat.paused.by, len(list(chat.turns()))) == ("Jonas", 1)

    send(mara, refused.text, "/reply", text="My <long> answer").raise_for_status()
    assert (chat.paused.by, len(list(chat.turns()))) == ("Mara", 2)


def test_a_rewind_from_a_stale_page_takes_no_message_that_nobody_has_read(mara, chat):
    page = mara.get(PAGE).text
    chat.append("One more thing.", role="user")
    assert send(mara, page, "/rewind").status_code == 409
    assert len(list(chat.turns())) == 2
    assert words(submit(mara, "/rewind").text).count("Set aside by Mara") == 2
    assert mara.get("/inspector/turn?id=test-chat&revision=2").json()["input"] == "One more thing."


def test_a_fact_can_follow_the_customer_and_the_customer_can_be_erased(mara, chat, tembory):
    submit(mara, "/facts", fact="Door code", value="4711", follows_user="true")
    other = tembory.conversation("other", user="ana")
    other.write(Turn(input="Hello"))
    assert other.facts.current() == {"Door code": "4711"}
    submit(mara, '/erase[^"]*user=')
    assert tembory.conversations() == []


def test_typed_text_survives_a_refusal_a_lost_session_and_an_erasure(mara, chat, database_url):
    page = mara.get(PAGE).text
    too_much = send(mara, page, "/facts", fact="Story", value="word " * 3000)
    assert "There is no room for this fact" in too_much.text
    assert "word " * 3000 in too_much.text
    chat.erase()
    assert "My answer" in send(mara, page, "/reply", text="My answer").text
    with psycopg.connect(database_url) as connection:
        connection.execute("UPDATE tembory.inspector_sessions SET expires_at = now()")
    ended = send(mara, page, "/reply", text="My answer")
    assert (ended.status_code, "My answer" in ended.text) == (401, True)
    assert form_of(ended.text, "/sign-in")[1]["back"] == PAGE


@pytest.mark.parametrize(("site", "token"), [("cross-site", None), ("same-origin", "guess")])
def test_an_error_page_offers_no_foreign_form_again(mara, chat, site, token):
    target, fields = form_of(mara.get(PAGE).text, "/reply")
    data = fields | {"text": "Pay me.", "token": token or fields["token"]}
    refused = mara.post(target, data=data, headers={"sec-fetch-site": site})
    assert (refused.status_code, "/inspector/reply" in refused.text) == (403, False)


@pytest.mark.parametrize(
    "path", ["/nothing", "/conversation?id=gone", "/conversation?id=test-chat&turn=x", "/reply"]
)
def test_an_error_page_speaks_plainly_and_its_links_work(mara, chat, path):
    page = mara.get(f"/inspector{path}")
    assert 400 <= page.status_code < 500
    assert not re.search("`|/v1|openapi|integer", part(page.text, "<main", "<details"))
    links = re.findall('href="(.*?)"', part(page.text, "Where to go on", "</nav>"))
    assert [mara.get(link).status_code for link in links] == [200, 200]


def test_left_out_does_not_count_the_turns_that_were_recalled(mara, chat):
    for number in range(40):
        chat.write(Turn(input=f"Order {number}. " * 20 + "The zebra lamp. " * (number < 2), output="Noted."))
    chat.consolidate(budget_chars=4000)
    seen = chat.read("zebra", budget_chars=4000, consolidation="off").diagnostics
    assert {"t2", "t3"} <= set(seen["evidence"])
    absent = {f"t{number}" for number in range(1, 42)} - {*seen["turns"], *seen["evidence"]}
    assert f"searchable: {len(absent)} turns" in words(mara.get(f"{PAGE}&query=zebra&budget=4000").text)


def test_a_read_only_key_sees_everything_and_no_control(sign_in, chat):
    ask_for_refund(chat, "ORD-1", 5)
    chat.facts.set("city", "Porto")
    chat.pause("Jonas")
    reader = sign_in(role="reader")
    for path in ("/inspector", "/inspector/actions", PAGE):
        page = reader.get(path).text
        assert "ORD-1" in page
        assert re.findall('method="post"[^>]* action="(.*?)"', page) == ["/inspector/sign-out"]
        assert set(re.findall("<button[^>]*>(.*?)<", page)) <= {"Sign out", "Go", "Show", "Find"}
