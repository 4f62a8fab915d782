import html
import json
import re
import subprocess
import sys

import psycopg
import pytest

from tembory_nodes import ToolCall, ToolPolicy, Turn
from tembory_nodes.store import remote
from tests.gateway.pages import address, turns_on
from tests.gateway.serving import signed_in

PAGE = "/inspector/conversation?id=test-chat"


@pytest.fixture
def key(gateway, project):
    return gateway.keys.create(project, "operator")


@pytest.fixture
def visitor(gateway):
    with gateway.http() as http:
        yield http


@pytest.fixture
def approval(chat):
    waiting = chat.guard.claim("refund", {"order": 12}, policy=ToolPolicy(approval=True)).action
    return f"/inspector/action?action={waiting.id}"


def status(tembory):
    return tembory.store.actions()[0].status


def test_the_cookie_is_not_the_key_and_opens_only_the_inspector(visitor, key):
    response = visitor.post("/inspector/sign-in", data={"key": key})
    assert "HttpOnly" in response.headers["set-cookie"]
    session = response.cookies["tembory_session"]
    assert key not in session
    assert visitor.get("/inspector").status_code == 200
    for header in ({"cookie": f"tembory_session={session}"}, {"authorization": f"Bearer {session}"}):
        assert visitor.get("/api/conversations", headers=header).status_code == 401


@pytest.mark.parametrize("ending", ["sign-out", "revocation", "expiry"])
def test_a_session_ends_on_the_server(gateway, visitor, key, database_url, ending):
    token = signed_in(visitor, key)
    kept = {"cookie": f"tembory_session={visitor.cookies['tembory_session']}"}
    if ending == "sign-out":
        visitor.post("/inspector/sign-out", data={"token": token})
    elif ending == "revocation":
        gateway.keys.revoke(key)
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute("UPDATE tembory.inspector_sessions SET expires_at = now()")
    assert visitor.get("/inspector", headers=kept).status_code == 401


@pytest.mark.parametrize(("back", "to"), [(PAGE, PAGE), ("//example.com", "/inspector"), ("", "/inspector")])
def test_signing_in_leads_only_to_the_inspector(visitor, key, back, to):
    assert visitor.post("/inspector/sign-in", data={"key": key, "back": back}).headers["location"] == to


def test_a_form_needs_its_own_sessions_token_and_origin(gateway, visitor, key, approval, tembory):
    with gateway.http() as other:
        others_token = signed_in(other, key)
    token = signed_in(visitor, key)
    for sent, site in [
        ("", "same-origin"),
        ("é", "none"),
        (others_token, "same-origin"),
        (token, "same-site"),
    ]:
        form = {"status": "approved", "token": sent}
        assert visitor.post(approval, data=form, headers={"sec-fetch-site": site}).status_code == 403
    assert visitor.get(f"{approval}&status=approved&token={token}").status_code == 405
    assert status(tembory) == "needs_approval"
    visitor.post(approval, data={"status": "approved", "token": token})
    assert status(tembory) == "approved"


def test_pages_cannot_be_framed_or_cached(operator):
    headers = operator.get("/inspector").headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"


def test_looking_changes_nothing_even_when_a_summary_is_due(operator, chat, tembory):
    for number in range(12):
        chat.write(Turn(input=f"Message {number}. " * 30))
    before = remote.encode(tembory.store.export(chat.id))
    assert operator.get(f"{PAGE}&query=message").status_code == 200
    too_small = operator.get(f"{PAGE}&budget=1000")
    assert too_small.status_code == 200
    assert "the budget is 1,000" in too_small.text
    assert remote.encode(tembory.store.export(chat.id)) == before


@pytest.mark.parametrize("format", ["openai", "anthropic", "langchain", "history", "text", "contract"])
def test_the_page_holds_exactly_the_payload_and_shares_that_add_up(operator, chat, format):
    chat.write(Turn(input="Book <9>", output="Done.", tools=[ToolCall(name="book", result={"ref": "B-7"})]))
    context = chat.read(format=format)
    page = operator.get(f"{PAGE}&format={format}").text.partition('id="context"')[2]
    shown = html.unescape(re.search("<pre.*?>(.*?)</pre>", page, re.DOTALL)[1])
    assert (shown if format == "text" else json.loads(shown)) == context.payload
    shares = re.findall(r'<li class="of-.*?<b>([\d,]+)</b>', page)
    assert sum(int(share.replace(",", "")) for share in shares) == context.diagnostics["payload_chars"]


@pytest.mark.parametrize("format", ["openai", "langchain"])
def test_a_call_in_the_payload_reads_as_its_name_and_arguments(operator, chat, format):
    chat.write(Turn(input="Book", tools=[ToolCall(name="book", arguments={"slot": "09:30"}, result="B-7")]))
    page = html.unescape(operator.get(f"{PAGE}&format={format}").text)
    assert '<b>book</b> {"slot":"09:30"}' in page


def test_characters_that_hide_or_reorder_text_are_spelled_out(operator, chat):
    chat.write(Turn(input="a\0b\ud800"))
    chat.guard.claim("refund", {"to": "DE\u202e21"}, policy=ToolPolicy(approval=True))
    page = operator.get(PAGE).text
    assert "a\\x00b\\ud800" in page
    assert "DE\\u202e21" in page


def test_a_huge_result_is_clipped_and_one_link_away(operator, chat):
    chat.write(Turn(tools=[ToolCall(name="list_products", result="x" * 400_000)]))
    page = operator.get(PAGE).text
    assert len(page) < 100_000
    whole = html.unescape(re.search('href="(/inspector/turn.*?)"', page)[1])
    assert len(operator.get(whole).json()["tools"][0]["result"]) == 400_000


def test_paging_reaches_every_turn_once(operator, chat):
    for number in range(45):
        chat.write(Turn(input=str(number)))
    seen, path = [], PAGE
    while path:
        page = operator.get(path).text
        seen = turns_on(page) + seen
        path = address(page, "prev")
    assert seen == list(range(1, 46))
    seen = turns_on(page)
    while path := address(page, "next"):
        seen += turns_on(page := operator.get(path).text)
    assert sorted(set(seen)) == list(range(1, 46))


def test_a_tool_with_no_policy_is_flagged(operator, chat):
    chat.guard.claim("send_sms", {}, undeclared=True)
    chat.guard.claim("book", {})
    page = html.unescape(operator.get("/inspector").text)
    assert "1 tool with no policy" in page
    assert '[policies."send_sms"]' in page


def test_the_replay_page_needs_no_web_framework():
    script = "import sys; sys.modules.update(fastapi=None, starlette=None); import "
    subprocess.run([sys.executable, "-c", script + "tembory_nodes.gateway.inspector.rendering"], check=True)


def test_paging_reaches_every_conversation_once_while_others_write(operator, tembory):
    for number in range(60):
        tembory.conversation(f"chat-{number}").write(Turn(input="Hello"))
    seen, path = [], "/inspector?cursor=0"
    while path:
        tembory.conversation(f"chat-{len(seen) // 50}").write(Turn(input="Again"))
        page = operator.get(path).text
        seen += map(int, re.findall(r">chat-(\d+)<", page))
        path = address(page, "next")
    assert seen == list(range(59, -1, -1))
