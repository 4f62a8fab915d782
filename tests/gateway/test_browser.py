"""The inspector in a real Chromium."""

import functools
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tembory_nodes import ToolCall, ToolPolicy, Turn
from tests.store.servers import program

MARKUP = '</textarea></pre>"><img src=x onerror=alert(1)><script>alert(2)</script>'
APPROVAL = ToolPolicy(approval=True)
RECORDINGS = Path(__file__).parents[2] / "fixtures" / "n8n" / "double-booking"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", os.environ["PATH"])
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, violations = context.new_page(), []
        page.on(
            "console", lambda message: "Content Security" in message.text and violations.append(message.text)
        )
        yield page
        assert violations == []


@pytest.fixture
def booking(tembory):
    tembory.conversation("web:other").write(Turn(input="Hello"))
    chat = tembory.conversation("wa:+1 202/555")
    chat.write(Turn(input="Book 09:30", output="Done.", tools=[ToolCall(name="book", result={"ref": "B-7"})]))
    chat.facts.set("city", "Porto")
    chat.guard.claim("refund", {"order": 12}, policy=APPROVAL)
    chat.guard.report(chat.guard.claim("send_mail", {}).claim, unknown=True)
    return chat


def sign_in(page, gateway, key):
    page.goto(gateway.url)
    page.get_by_label("Project key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_an_operator_finds_a_conversation_corrects_it_and_decides(page, gateway, project, booking):
    sign_in(page, gateway, gateway.keys.create(project, "operator"))
    page.get_by_role("searchbox").fill("202")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="web:other")).to_have_count(0)
    page.get_by_role("link", name=booking.id).click()

    context = page.get_by_role("region", name="What the model will see")
    context.get_by_label("Format").select_option("text")
    context.get_by_label("Budget").fill("5000")
    context.get_by_role("button", name="Show").click()
    read = booking.read(format="text", budget_chars=5000)
    expect(context).to_contain_text(f"{len(read.payload):,} of 5,000 characters")
    assert context.locator("pre").text_content() == read.payload

    page.get_by_text("Correct or forget").press("Enter")
    page.get_by_label("New value of city").fill("Köln")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Facts")).to_contain_text("was Porto")
    assert booking.facts.current() == {"city": "Köln"}

    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved")
    assert booking.guard.claim("refund", {"order": 12}, policy=APPROVAL).status == "claimed"

    page.get_by_label("Its result").fill('{"id": "M-1"}')
    page.get_by_role("button", name="It happened").click()
    expect(page.get_by_role("status")).to_contain_text("Settled")
    assert booking.guard.claim("send_mail", {}).result == {"id": "M-1"}

    page.get_by_text("Correct or forget").click()
    page.get_by_role("button", name="Forget").click()
    expect(page.get_by_role("status")).to_contain_text("Forgotten")
    assert booking.facts.current() == {}


def test_an_agent_key_has_no_buttons_to_press(page, gateway, project, booking):
    sign_in(page, gateway, gateway.keys.create(project))
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()


def test_markup_shows_as_text_and_long_words_fit_a_phone(page, gateway, project, tembory):
    text = MARKUP + "x" * 100
    chat = tembory.conversation(text, user=text)
    call = ToolCall(name=text, arguments={text: text}, result=text, error=text)
    chat.write(Turn(input=text, output=text, tools=[call], attachments=[{"name": text, "text": text}]))
    chat.facts.set(text, text)
    chat.guard.claim(text, {text: text}, policy=APPROVAL)
    chat.guard.claim(f"{text}2", text, undeclared=True)

    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, gateway, gateway.keys.create(project, "operator"))
    for view in ("overview", "conversation"):
        if view == "conversation":
            page.get_by_role("link", name=text).last.click()
            expect(page.get_by_role("heading", level=1)).to_have_text(text)
            assert page.locator("textarea").input_value() == text
        assert page.locator("img, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_another_port_of_the_same_host_cannot_approve(page, gateway, project, booking, tembory, tmp_path):
    (waiting,) = tembory.actions("needs_approval")
    (tmp_path / "index.html").write_text(
        f'<form method="post" action="{gateway.url}/inspector/action?action={waiting.id}">'
        '<button name="status" value="approved">Go</button></form>'
    )
    sign_in(page, gateway, gateway.keys.create(project, "operator"))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        page.get_by_role("button").click()
        site.shutdown()
    expect(page.get_by_role("alert")).to_contain_text("did not come from the inspector")
    assert tembory.actions("needs_approval") == [waiting]


def test_a_replay_is_one_file_that_shows_the_repeat_and_fetches_nothing(page, cli, project, tmp_path):
    cli("replay", RECORDINGS, "--html", tmp_path / "replay.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "replay.html").as_uri())
    expect(page.get_by_role("heading", level=1)).to_have_text("1 repeated action")
    expect(page.get_by_text("Already done in turn")).to_be_visible()
    assert requests == [page.url]
    for number in (5, 3):
        page.get_by_role("link", name=f"turn {number}").click()
        expect(page.locator(":target").get_by_role("heading")).to_have_text(f"Turn {number}")
