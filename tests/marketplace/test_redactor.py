import importlib
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import detect_conversation_id, run_node
from tembory_nodes.marketplace.trial import PluginReport, judged
from tembory_nodes.plugins.registry import registry
from tests.marketplace.scratch import ROOT
from tests.support import tables_holding

CARD, MAIL = "4111 1111 1111 1111", "zoe.redacted@example.com"


@pytest.fixture(scope="module")
def plugin():
    sys.path.append(folder := str(ROOT / "examples/tembory-redact"))
    module = importlib.import_module("tembory_redact")
    sys.path.remove(folder)
    registry().register(module, "redact")
    yield module
    registry().unregister("redact")


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        (f"Use {CARD}.", "Use [card ending 1111]."),
        ("5555-5555-5555-4444 12/29 123", "[card ending 4444] 12/29 123"),
        ("3782 822463 10005", "[card ending 0005]"),
        ("4111\u00a01111\u00a01111\u00a01111", "[card ending 1111]"),
        ('{"note":"card\\n4111111111111111"}', '{"note":"card\\n[card ending 1111]"}'),
        ("Order 1234 4111 1111 1111 1111", "Order 1234 [card ending 1111]"),
        ("卡号4111111111111111。", "卡号[card ending 1111]。"),
        ("Ana <ana.o'neil+shop@mail.example.co.uk>, joão@exemplo.com.br.", "Ana <[e-mail]>, [e-mail]."),
        ("?to=ana%40example.com&x=1", "?to=[e-mail]&x=1"),
        ("'ana@example.com'", "'[e-mail]'"),
    ],
)
def test_cards_and_addresses_are_found_as_people_write_them(plugin, text, stored):
    assert plugin.Redactor().text(text) == stored


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "1767225600000 +1 202 555 0143 2026-01-05 09:30",
        "DE89 3704 0044 0532 0130 00",
        "0.4111111111111111 ab4111111111111111cd",
        "logo@2x.png @ana react@18.2.0 12025550143@s.whatsapp.net",
    ],
)
def test_look_alikes_stay(plugin, text):
    assert plugin.Redactor().text(text) == text


@given(
    st.lists(st.sampled_from([CARD, MAIL, "4111", " ", "-", ".", "@", "a", "\\n", "\0", "1"])).map("".join)
)
def test_redacting_twice_changes_nothing_more(plugin, text):
    once = plugin.Redactor().text(text)
    assert plugin.Redactor().text(once) == once


def test_it_conforms(plugin):
    assert judged(PluginReport(redacts=True), [plugin.Redact()], [], registry()).problems == []


def test_no_table_holds_what_the_tool_was_given(plugin, chat, database_url):
    given_to_tool = []
    with chat.turn(f"Charge {CARD}, and write to {MAIL}") as turn:
        arguments = {"card": 4111111111111111, "to": {MAIL: True}}
        turn.guard.run("pay", arguments, lambda _: given_to_tool.append(arguments) or f"Sent to {MAIL}")
        turn.output = f"I wrote to {MAIL}."
    chat.facts.set("mail", MAIL)

    (stored,) = chat.turns()
    assert given_to_tool[0]["card"] == 4111111111111111
    assert stored.tools[0].arguments == {"card": "[card ending 1111]", "to": {"[e-mail]": True}}
    assert tables_holding(database_url, "zoe.redacted") == []
    assert chat.guard.run("pay", arguments, lambda _: "again").status == "repeat"
    assert (
        chat.guard.run("pay", arguments | {"to": {"b@example.com": True}}, lambda _: "other").status == "ran"
    )


@pytest.mark.parametrize(
    ("setting", "stored"), [("cards", f"[card ending 1111] {MAIL}"), ("crads", "[card ending 1111] [e-mail]")]
)
def test_the_setting_picks_one_kind_and_a_typo_redacts_both(plugin, chat, monkeypatch, setting, stored):
    monkeypatch.setenv("TEMBORY_REDACT", setting)
    chat.write([{"role": "user", "content": f"{CARD} {MAIL}"}])
    assert next(chat.turns()).input == stored


def test_the_node_redacts_the_chosen_fields_and_counts(plugin):
    item = {"chatInput": [CARD, {"to": "Ana@example.com"}], "from": MAIL}
    (out,) = run_node("redact", {"fields": ["chatInput", "absent"]}, [{"json": item}])["default"]
    assert out["json"] == {
        "chatInput": ["[card ending 1111]", {"to": "[e-mail 8e43ca377012]"}],
        "from": MAIL,
        "redacted": {"cards": 1, "emails": 1},
    }


def test_the_node_never_gives_two_people_one_conversation(plugin):
    items = [{"sessionId": address, "chatInput": address} for address in ("a@example.com", "b@example.com")]
    redacted = [item["json"] for item in run_node("redact", {}, items)["default"]]
    assert len({detect_conversation_id(item).id for item in redacted}) == 2
    assert "@" not in str(redacted)
