"""Webhooks as they arrive, at each entry that takes one. Prefect runs nodes and workflows by the same code."""

import json

import pytest

from tembory_nodes import Tembory, Turn, run_node, webhook_messages
from tembory_nodes.engines.workflows import run_workflow
from tembory_nodes.plugins.node import digest
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.testing import ScriptedModel
from tests.channels import payloads as p
from tests.engines.workflow_samples import node, workflow
from tests.nodes.samples import data, only

SPLIT, MEMORY, CHAT = "temboryWebhookMessages", "temboryAgentMemoryV2", "temboryAiChat"
UNANSWERED = p.each(colleague=p.COLLEAGUES, bot=p.OUR_BOT, receipt=p.RECEIPTS, notice=p.NOTICES)["argvalues"]


@pytest.fixture(scope="module")
def server():
    with ScriptedModel(lambda request: "Noted.") as model:
        yield model


@pytest.fixture
def model(server):
    server.requests.clear()
    return server


def agent(model, **parameters):
    return {
        "preset": model.preset(),
        "text": "={{ $json.chatInput }}",
        "dataVariable": "a",
        "memory": True,
    } | parameters


def by_library(model, payload):
    answered = []
    with Tembory() as tembory:
        for message in (each for each in webhook_messages(payload) if each.should_answer):
            chat = tembory.conversation(message.conversation_id)
            for alias in message.aliases:
                chat.link(alias)
            with chat.turn(message.text, key=message.message_id) as turn:
                if turn.should_answer:
                    turn.output = "Noted."
                    answered.append(json.dumps(turn.context.payload))
    return answered


def by_memory_nodes(model, payload):
    write = node("Write", MEMORY, {"operation": "write", "output": "Noted."})
    nodes = [node("Split", SPLIT), node("Open", MEMORY, {"operation": "open"}), write]
    results = run_workflow(workflow(nodes, "Split>Open", "Open>Write"), [{"body": payload}])
    return [json.dumps(item["memory"]["context"]) for item in data(results["Open"]["default"])]


def by_chat_node(model, payload):
    model.requests.clear()
    run_workflow(
        workflow([node("Split", SPLIT), node("Chat", CHAT, agent(model))], "Split>Chat"), [{"body": payload}]
    )
    return [json.dumps(request.messages[:-1]) for request in model.requests]


@pytest.fixture(params=[by_library, by_memory_nodes, by_chat_node])
def deliver(request, model, tembory):
    """Gives the context of each message that the agent was started for."""
    return lambda payload: request.param(model, payload)


def inputs(tembory):
    chats = (tembory.conversation(info.id) for info in tembory.conversations())
    return sorted([turn.input for turn in chat.turns()] for chat in chats)


@pytest.mark.parametrize("batch", **p.each(batch=p.BATCHES))
def test_each_message_of_a_batch_is_answered_once_in_its_own_conversation(deliver, tembory, batch):
    assert (len(deliver(batch)), deliver(batch)) == (3, [])
    assert inputs(tembory) == [["One", "Two"], ["Three"]]


def test_a_voice_message_is_answered_and_stored_as_what_it_is_also_in_a_pause(deliver, tembory):
    assert len(deliver(p.change(p.said("w1"), p.media("audio", "w2")))) == 2
    tembory.conversation(f"wa:{p.ANA}").pause()
    assert deliver(p.change(p.media("image", "w3"))) == []
    assert inputs(tembory) == [["Hi", "[voice message]", "[image]"]]


def test_a_transcript_takes_the_place_of_a_voice_messages_description(tembory):
    item = only(run_node(SPLIT, {}, [p.change(p.media("audio"))]))
    assert item["temboryMessage"]["hasText"] is False
    run_node(MEMORY, {"operation": "write", "output": "Noted."}, [item | {"text": "A table for two"}])
    assert inputs(tembory) == [["A table for two"]]


def test_the_error_for_a_receipt_names_the_way_to_have_it_read(model):
    plain, receipt = agent(model, text="Sum it up", memory=False), [{"body": p.RECEIPTS["twilio"]}]
    assert "outlet notice" in only(run_node(CHAT, plain, receipt), "error")["error"]["message"]
    assert only(run_node(CHAT, plain, run_node(SPLIT, {}, receipt)["notice"]))["a"]["text"] == "Noted."
    assert only(run_node(CHAT, plain, [receipt[0] | {"chatInput": "Hi"}]), "error")


def test_receipts_previews_and_echoes_are_dropped_without_an_error(deliver, tembory):
    assert deliver(UNANSWERED) == []
    assert tembory.conversations() == []


@pytest.mark.parametrize("order", [1, -1])
def test_one_message_under_a_phone_number_and_a_lid_is_answered_once(deliver, order):
    spellings = [p.waha(), p.waha(p.LID, other=f"{p.ANA}@s.whatsapp.net")][::order]
    assert [len(deliver(payload)) for payload in spellings] == [1, 0]
    assert '"Hi"' in deliver(p.waha(p.LID, "B2", "Still there?"))[0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_history_under_either_spelling_of_a_mobile_is_kept_and_a_landline_stays_apart(
    deliver, tembory, order
):
    stored, other = ["5541988887777", "554188887777"][::order]
    tembory.conversation(f"wa:{stored}").write(Turn(input="Order 5521", output="Noted."))
    tembory.conversation("wa:5541933334444").write(Turn(input="Order 7788", output="Noted."))
    assert "5521" in deliver(p.change(p.said("w1", sender=other)))[0]
    assert "7788" not in deliver(p.change(p.said("w2", sender="554133334444")))[0]
    assert [turn.input for turn in tembory.conversation(f"wa:{stored}").turns()] == ["Order 5521", "Hi"]


def test_strangers_who_write_to_a_telegram_channel_see_nothing_of_each_other(deliver):
    deliver(p.to_channel(1, 7001, text="My PIN is 5521"))
    assert "5521" not in deliver(p.to_channel(2, 7002))[0]
    assert "5521" in deliver(p.to_channel(3, 7001))[0]


@pytest.fixture(params=["open", "chat", "chat with the guard alone", "plain chat"])
def start(request, model, tembory):
    """Runs a node that starts an agent, with no step before it."""
    if request.param == "open":
        return lambda items, text="Hi", **more: run_node(
            MEMORY, {"operation": "open", "input": text, **more}, items
        )
    mode = {"memory": request.param == "chat", "guard": request.param != "plain chat"}
    return lambda items, text="Hi", **more: run_node(CHAT, agent(model, text=text, **mode, **more), items)


@pytest.mark.parametrize("named_by", ["the payload", "conversationId", "sessionId"])
def test_no_receipt_preview_or_echo_starts_an_agent_whoever_names_the_conversation(
    start, model, tembory, named_by
):
    chosen = {"sessionId": "mine"} if named_by == "sessionId" else {}
    items = [{"body": payload, **chosen} for payload in UNANSWERED if "threadId" not in payload]
    outlets = start(items, **{"conversationId": "mine"} if named_by == "conversationId" else {})
    assert [item["error"]["code"] for item in data(outlets["error"])] == ["not_a_message"] * len(items)
    assert (model.requests, tembory.conversations()) == ([], [])


def test_ordinary_items_events_edits_and_other_bots_still_start_an_agent(start):
    bots = [payload for name, payload in p.MESSAGES.items() if " bot" in name]
    payloads = [*p.ORDINARY, *p.EVENTS.values(), *p.EDITS.values(), *bots]
    items = [{**payload, "sessionId": f"chat-{number}"} for number, payload in enumerate(payloads)]
    assert len(start(items)["default"]) == len(items)


def test_a_sent_mail_is_a_document_to_a_plain_chat_and_an_echo_to_an_agent(model, tembory):
    mail = [p.COLLEAGUES["gmail"]]
    assert only(run_node(CHAT, agent(model, text="Sum it up", memory=False), mail))["a"]["text"] == "Noted."
    assert only(run_node(CHAT, agent(model, text="Reply"), mail), "error")["error"]["kind"] == "echo"


TWO = {"body": p.cloud(p.change(p.said("w1", "I want to book"), p.said("w2", "ok")))}


@pytest.mark.parametrize("named", [{}, {"conversationId": "mine"}])
def test_a_message_that_would_be_lost_is_an_error_that_names_the_remedy(start, model, named):
    error = only(start([TWO], "I want to book", **named), "error")["error"]
    assert (error["code"], SPLIT in error["message"], model.requests) == ("several_messages", True, [])


def test_a_write_loses_no_message_either(tembory):
    outlets = run_node(MEMORY, {"operation": "write", "output": "Noted."}, [TWO])
    assert (only(outlets, "error")["error"]["code"], tembory.conversations()) == ("several_messages", [])


def test_a_workflow_that_joins_or_splits_a_batch_itself_goes_on_working(start):
    assert only(start([TWO], "I want to book\nok", conversationId="joined"))
    copies = [TWO | {"mine": text} for text in ("I want to book", "ok")]
    assert start(copies, "={{ $json.mine }}")["error"] == []


def test_a_write_takes_an_echo(tembory):
    write = {"operation": "write", "input": "", "output": "={{ $json.data.message.conversation }}"}
    assert only(run_node(MEMORY, write, [p.COLLEAGUES["evolution"]]))
    assert [turn.output for turn in tembory.conversation(f"wa:{p.ANA}").turns()] == ["Hi"]


def test_the_split_pairs_its_items_and_sets_a_colleagues_reply_apart(model):
    items = [{"sessionId": "web", "text": "Hello"}, {"body": p.BATCHES["evolution"]}, p.OUR_BOT["waha"]]
    outlets = run_node(SPLIT, {}, items)
    left = {
        name: [(item["pairedItem"]["item"], item["json"]["chatInput"]) for item in found]
        for name, found in outlets.items()
    }
    assert left == {
        "default": [(0, "Hello"), (1, "One"), (1, "Two"), (1, "Three")],
        "echo": [(1, "Hi")],
        "notice": [(2, "Hi")],
        "error": [],
    }
    assert outlets["default"][1]["json"]["temboryMessage"]["sender"] == "Ana"
    assert data(run_node(SPLIT, {}, outlets["default"])["default"]) == data(outlets["default"])
    assert only(run_node(CHAT, agent(model, memory=False), outlets["echo"]))  # Connected on purpose.


def test_a_picture_in_a_batch_never_gets_another_customers_text(model, tembory):
    picture = {"from": p.BO, "id": "w2", "type": "image", "image": {"id": "9"}}
    by_memory_nodes(model, p.cloud(p.change(p.said("w1", "My PIN is 5521"), picture)))
    assert inputs(tembory) == [["My PIN is 5521"], ["[image]"]]


@pytest.mark.parametrize(
    ("payload", "conversation", "id", "text"),
    [
        (p.waha(), p.ANA, f"false_{p.ANA}@c.us_A5C1", "Hi"),
        (p.waha(p.LID), p.LID, f"false_{p.LID}_A5C1", "Hi"),
        (p.waha(p.LID, other=f"{p.ANA}@c.us"), p.ANA, f"false_{p.LID}_A5C1", "Hi"),
        (p.waha(p.LID, other=f"{p.ANA}@c.us"), p.LID, f"false_{p.LID}_A5C1", "Hi"),
        (p.MESSAGES["cloud caption"], p.ANA, "w1", ""),
        (p.change(p.media("audio")), p.ANA, "w1", ""),
    ],
)
def test_a_key_that_the_first_release_stored_still_stops_a_redelivery(
    tembory, payload, conversation, id, text
):
    key = f"message:{digest(MEMORY, id, text)}"
    tembory.conversation(f"wa:{conversation}").write(Turn(input=text, output="First."), key)
    assert (
        only(run_node(MEMORY, {"operation": "open"}, [payload]), "duplicate")["memory"]["output"] == "First."
    )


@pytest.mark.parametrize("entry", [by_memory_nodes, by_chat_node])
def test_a_lid_alone_is_recognised_once_its_phone_number_is_known(model, tembory, entry):
    assert [len(entry(model, payload)) for payload in (p.waha(other=p.LID), p.waha(p.LID))] == [1, 0]


def test_two_stored_histories_join_in_order_once_neither_is_busy(model, tembory):
    old, new = tembory.conversation("wa:525512345678"), tembory.conversation("wa:5215512345678")
    old.write(Turn(input="Older"))
    new.write(Turn(input="Newer"))
    item = p.change(p.said("w1", sender="5215512345678"))
    with new.turn("Busy"):
        assert "Older" not in json.dumps(only(run_node(MEMORY, {}, [item]))["memory"])
    by_chat_node(model, item)
    assert (inputs(tembory), tembory.conversations()[0].id) == ([["Older", "Newer", "Busy", "Hi"]], old.id)


def test_a_contact_with_one_spelling_costs_no_further_question_to_the_store(model, tembory, monkeypatch):
    for name in ("conversation", "link", "renew_turn"):
        monkeypatch.setattr(PostgresStore, name, lambda *_, name=name: pytest.fail(f"{name} was called"))
    for payload in (p.waha(), p.MESSAGES["cloud"], p.telegram()):
        assert len(by_chat_node(model, payload)) == 1
