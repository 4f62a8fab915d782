"""The inspector in a real Chromium."""

import functools
import os
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import pytest
from playwright.sync_api import expect, sync_playwright

from tembory_nodes import Tembory, ToolCall, ToolPolicy, Turn
from tests.gateway import shop
from tests.gateway.serving import serving
from tests.receiver import receiving
from tests.store.servers import program
from tests.support import eventually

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


def sign_in(page, gateway, key, name=""):
    page.goto(gateway.url)
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Project key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def press(page, *labels):
    for label in labels:
        skip_delay(page)
        page.get_by_role("button", name=label, exact=True).click()


def skip_delay(page):
    """The one during which a confirmation takes no tap."""
    page.evaluate("document.getAnimations().forEach(each => each.finish())")


def expect_banner(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


@pytest.fixture(scope="module")
def big_shop(database_url):
    tembory = Tembory(database_url, f"shop-{uuid4().hex[:8]}")
    shop.fill(tembory, conversations=1000, long_turns=400)
    return tembory


@pytest.mark.parametrize(
    ("width", "height", "order"), [(1280, 800, 17_277), (360, 740, 17_077)], ids=["desktop", "phone"]
)
def test_a_support_lead_does_a_days_work(page, database_url, big_shop, width, height, order):
    page.set_viewport_size({"width": width, "height": height})
    customer = big_shop.conversation(f"web:{width}", user=f"customer{width}")
    shop.ask_for_refund(customer, "ORD-9", 25)
    customer.handover_tool()("The parcel is lost.")
    with receiving() as webhook, serving(database_url, **webhook.settings) as gateway:
        sign_in(page, gateway, gateway.keys.create(big_shop.project, "operator"), "Mara")
        page.get_by_role("region", name="Waiting for a reply").get_by_role("link", name=customer.user).click()
        expect(page.get_by_text("The parcel is lost.").first).to_be_in_viewport()
        page.get_by_label("Your reply").fill("I will refund it.")
        customer.append("Hello?", role="user")
        press(page, "Refresh")
        expect(page.get_by_text("Hello?").first).to_be_in_viewport()
        press(page, "Take over and send")
        expect_banner(page, "Your reply is stored")
        expect(page.get_by_role("article", name="Turn 3")).to_be_in_viewport()
        assert (customer.paused.by, list(customer.turns())[-1].author) == ("Mara", "Mara")
        eventually(lambda: any(each["data"].get("text") == "I will refund it." for each in webhook.taken))
        page.reload()
        expect(page.get_by_role("status")).to_have_count(0)

        press(page, "Approve", "Yes, approve")
        expect_banner(page, "Approved")
        expect(page.get_by_role("article", name="Turn 1")).to_contain_text("approved, not run yet")
        press(page, "Add a fact")
        page.keyboard.type("Door code")
        page.keyboard.press("Tab")
        page.keyboard.type("4711")
        press(page, "Save the fact")
        expect_banner(page, "Saved")
        press(page, "Give back to the agent")
        expect_banner(page, "Given back")
        assert (customer.facts.current(), customer.paused) == ({"Door code": "4711"}, None)

        page.get_by_role("link", name=re.compile("^(All conversations|Conversations)")).click()
        page.get_by_label("Search all conversations").fill(f"ORD-{order}")
        page.keyboard.press("Enter")
        page.get_by_role("link", name=shop.LONG).first.click()
        turn = page.get_by_role("article", name=f"Turn {order - 17_000}", exact=True)
        expect(turn.locator("mark")).to_have_text(f"ORD-{order}")
        expect(turn).to_be_in_viewport(ratio=0.9)
        expect(page.get_by_label("Go to turn")).to_be_in_viewport()

        page.get_by_label("Find in this conversation").fill("17012")
        page.keyboard.press("Enter")
        page.get_by_role("list", name="Matches").get_by_role("link").first.click()
        expect(page.get_by_role("article", name="Turn 12", exact=True)).to_be_in_viewport()

        last = big_shop.store.conversation(shop.LONG).turns
        page.get_by_label("Go to turn").fill(str(last - 15))
        page.keyboard.press("Enter")
        expect(page.get_by_role("article", name=f"Turn {last - 15}")).to_be_in_viewport()
        page.get_by_label(f"More on turn {last - 15}").click()
        press(page, "Rewind to here", "Yes, set them aside")
        expect_banner(page, "Set aside")
        expect(page.get_by_role("article", name="Turn 400")).to_be_in_viewport()
        expect(page.get_by_role("article", name="Turn 400")).to_contain_text("Set aside by Mara")
        assert big_shop.store.conversation(shop.LONG).turns == last - 16


def test_nothing_final_happens_by_enter_or_by_a_double_tap(page, gateway, project, booking, tembory):
    sign_in(page, gateway, gateway.keys.create(project, "operator"))
    page.get_by_role("link", name=booking.id).last.click()
    page.get_by_text("Correct or forget").click()
    page.get_by_label("More on turn 1").click()
    sent = []
    page.on("request", lambda request: sent.append(request.url))
    final = (
        "Approve",
        "Deny",
        "It happened",
        "It did not",
        "Forget",
        "Rewind to here",
        "Erase this conversation",
    )
    page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})
    for label in final:
        press(page, label)
        answer = page.get_by_role("dialog").get_by_role("button", name="Yes").bounding_box()
        page.mouse.click(
            answer["x"] + 9, answer["y"] + 9
        )  # With time stopped, the second half of a double tap.
        expect(page.get_by_role("dialog")).to_be_visible()
        for field in page.get_by_role("dialog").get_by_role("textbox").all():
            field.press("Enter")
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_have_count(0)
    assert sent == []

    press(page, "Erase this conversation", "Yes, erase it for good")
    expect_banner(page, "Erased")
    assert [info.id for info in tembory.conversations()] == ["web:other"]


def test_an_operator_finds_a_conversation_corrects_it_and_decides(page, gateway, project, booking):
    sign_in(page, gateway, gateway.keys.create(project, "operator"))
    page.get_by_role("searchbox").fill("202")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="web:other")).to_have_count(0)
    page.get_by_role("link", name=booking.id).first.click()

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

    press(page, "Approve", "Yes, approve")
    expect(page.get_by_role("status")).to_contain_text("Approved")
    assert booking.guard.claim("refund", {"order": 12}, policy=APPROVAL).status == "claimed"

    press(page, "It happened")
    page.get_by_label("Its result").fill('{"id": "M-1"}')
    press(page, "Yes, it happened")
    expect(page.get_by_role("status")).to_contain_text("Settled")
    assert booking.guard.claim("send_mail", {}).result == {"id": "M-1"}

    page.get_by_text("Correct or forget").click()
    press(page, "Forget", "Yes, forget it")
    expect(page.get_by_role("status")).to_contain_text("Forgotten")
    assert booking.facts.current() == {}


def test_a_phone_keeps_its_place_in_the_queue_and_shows_odd_text_as_it_reads(page, gateway, project, tembory):
    chat = tembory.conversation("line\nbreak", user="ana")
    chat.write(Turn(input="مرحبا\nIn English!", output="x " + "A-10001 " * 12))
    for number in range(12):
        chat.guard.claim("refund", {"order": f"A-{number}"}, policy=APPROVAL)
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, gateway, gateway.keys.create(project, "operator"))
    page.goto(f"{gateway.url}/inspector/actions")
    page.get_by_role("button", name="Approve", exact=True).nth(6).click()
    press(page, "Yes, approve")
    expect_banner(page, "refund for ana")
    expect(page.get_by_role("status")).to_be_in_viewport()
    expect(page.get_by_text("A-7").first).to_be_in_viewport()

    page.get_by_role("link", name="line break").first.click()
    page.get_by_label("Find in this conversation").fill("English")
    page.keyboard.press("Enter")
    turn = page.get_by_role("article", name="Turn 1")
    expect(turn.locator("mark")).to_have_text("English")
    assert set(
        turn.get_by_text("A-10001").evaluate_all("all => all.map(one => one.getClientRects().length)")
    ) == {1}


def test_an_agent_key_has_no_buttons_to_press(page, gateway, project, booking):
    sign_in(page, gateway, gateway.keys.create(project))
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()


def test_markup_shows_as_text_and_long_words_fit_a_phone(page, gateway, project, tembory):
    text = MARKUP + "x" * 100
    chat = tembory.conversation(text, user=text)
    call = ToolCall(name=text, arguments={text: text}, result=text, error=text)
    chat.write(Turn(input=text, output=text, tools=[call], attachments=[{"name": text, "text": text}]))
    chat.facts.set(text, text)
    chat.handover_tool()(text)
    chat.pause(text)
    chat.append(text, author=text)
    tembory.deny(chat.guard.claim(text, text, policy=APPROVAL).action.id, by=text, reason=text)
    chat.guard.claim(text, {text: text}, policy=APPROVAL)
    chat.guard.claim(f"{text}2", text, undeclared=True)

    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, gateway, gateway.keys.create(project, "operator"))
    for view in ("overview", "actions", "search", "conversation"):
        if view == "actions":
            page.goto(f"{gateway.url}/inspector/actions?view=all")
        if view == "search":
            page.goto(f"{gateway.url}/inspector?search={quote(text)}")
        if view == "conversation":
            page.get_by_role("link", name=text).last.click()
            expect(page.get_by_role("heading", level=1)).to_have_text(text)
            assert page.get_by_label("New value of").input_value() == text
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
