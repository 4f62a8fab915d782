"""Handovers, bursts and rewinds, as the memory and chat nodes translate them."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes import Execution, Turn, run_node
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.engines.workflows import run_workflow
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.channels import payloads as p
from tests.engines.workflow_samples import MEMORY, node, workflow
from tests.nodes.samples import data, only
from tests.support import eventually, fall_quiet

CHAT, SPLIT = "temboryAiChat", "temboryWebhookMessages"
A_MINUTE = 60_000


@pytest.fixture(scope="module")
def server():
    script = []
    with ScriptedModel(lambda request: script.pop(0) if script else "Noted.") as model:
        model.next = script
        yield model


@pytest.fixture
def model(server):
    server.requests.clear()
    server.next.clear()
    return server


def said(text, session="test-chat", **fields):
    return {"sessionId": session, "chatInput": text, **fields}


def memory(operation, items, execution=None, **parameters):
    return run_node(MEMORY, {"operation": operation, **parameters}, items, execution=execution)


def agent(model, **parameters):
    preset = model.preset(maxRetries=0)
    return {
        "preset": preset,
        "text": "={{ $json.chatInput }}",
        "dataVariable": "a",
        "memory": True,
    } | parameters


def turns(chat):
    return [(turn.role, turn.input, turn.output) for turn in chat.turns()]


def left(outlets):
    return {name: [item["pairedItem"]["item"] for item in items] for name, items in outlets.items() if items}


def once_all_wait(work, tembory, **waiting):
    """Ends the quiet periods once so many messages wait in each conversation, which they must do together."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(work)
        eventually(
            lambda: running.done() or all(len(tembory.store.inbox(id)) >= n for id, n in waiting.items())
        )
        assert not running.done(), running.result()
        for id in waiting:
            fall_quiet(tembory.conversation(id))
        return running.result()


@pytest.mark.parametrize("operation", ["read", "open"])
def test_a_paused_conversations_message_is_stored_once_and_leaves_by_its_outlet(chat, operation):
    assert only(memory("pause", [said("")], author="Mara"))["memory"]["pause"]["by"] == "Mara"
    for _ in range(2):
        assert "temboryTurn" not in only(memory(operation, [said("Hello?", messageId="m1")]), "paused")
    assert turns(chat) == [("user", "Hello?", "")]
    assert only(memory("resume", [said("")], resultFilter="resumed"))["memory"] is True
    assert only(memory(operation, [said("Back?")]))


def test_a_paused_read_stores_no_echo_and_nothing_that_a_write_has_stored(tembory):
    chat = tembory.conversation(f"wa:{p.ANA}")
    chat.pause()
    written = memory("write", [p.waha()], output="Noted.")["default"]
    assert left(run_node(MEMORY, {}, [*written, {"json": p.COLLEAGUES["waha"]}], name="Load")) == {
        "paused": [0, 1]
    }
    assert turns(chat) == [(None, "Hi", "Noted.")]


def test_a_turn_that_asks_for_a_person_still_reads_and_writes_its_answer(chat):
    opened = memory("open", [said("A person, please")])["default"]
    asked = memory("handover", opened, reason="Wants a refund", pauseFor=A_MINUTE)["default"]
    assert only(memory("write", memory("read", asked)["default"], output="I will fetch one."))
    assert (chat.paused.by, chat.paused.reason) == (None, "Wants a refund")
    assert round((chat.paused.until - chat.paused.at).total_seconds()) == 60
    assert turns(chat) == [(None, "A person, please", "I will fetch one.")]


def test_a_colleague_who_replies_from_their_desk_takes_the_chat_over(model, tembory):
    nodes = [node("Split", SPLIT), node("Chat", CHAT, agent(model))]
    nodes += [node(name, MEMORY, {"operation": name}) for name in ("append", "pause")]
    desk = workflow(nodes, "Split>Chat", "Split.echo>append", "append>pause")
    reply = p.COLLEAGUES["chatwoot"] | {"id": 92, "content": "Take voucher V-77."}
    for payload in (p.chatwoot(), p.OUR_BOT["chatwoot"], reply, reply, p.chatwoot(id=93, content="Thanks")):
        run_workflow(desk, [{"body": payload}])
    chat = tembory.conversation("chatwoot:3:48")
    assert turns(chat) == [
        (None, "Hi", "Noted."),
        ("staff", "", "Take voucher V-77."),
        ("user", "Thanks", ""),
    ]
    assert (list(chat.turns())[1].author, chat.paused.by, len(model.requests)) == ("Mara", "Mara", 1)


def test_neither_the_bots_own_picture_nor_a_redelivered_one_pauses_the_chat(tembory):
    nodes = [node("Split", SPLIT), *(node(name, MEMORY, {"operation": name}) for name in ("append", "pause"))]
    desk, chat = workflow(nodes, "Split.echo>append", "append>pause"), tembory.conversation("fb:61")

    def pauses(id, **app):
        run_workflow(desk, [p.meta(p.dm(id, None, is_echo=True, attachments=[{"type": "image"}], **app))])
        return chat.resume()

    assert [pauses("m1"), pauses("m1"), pauses("m2", app_id=15177), pauses("m3")] == [
        True,
        False,
        False,
        True,
    ]
    assert turns(chat) == [("staff", "", "[image]")] * 2


def test_what_a_read_stored_in_a_pause_is_a_duplicate_afterwards(tembory):
    nodes = [node("Read", MEMORY), node("Write", MEMORY, {"operation": "write", "output": "Noted."})]
    flow, chat = workflow(nodes, "Read>Write"), tembory.conversation(f"wa:{p.ANA}")
    chat.pause()
    run_workflow(flow, [p.waha()])
    chat.resume()
    assert left(run_workflow(flow, [p.waha(), p.waha(id="B2")])["Read"]) == {"duplicate": [0], "default": [1]}
    assert turns(chat) == [("user", "Hi", ""), (None, "Hi", "Noted.")]
    assert only(memory("read", memory("write", [p.waha(id="C3")], output="Noted.")["default"]))


def test_the_agents_own_answer_is_no_colleagues_reply_where_the_platform_does_not_mark_it(tembory):
    chat = tembory.conversation("fb:61")
    chat.write(Turn(input="Hi", output="Yes, we are open."))
    echoes = [
        p.meta(p.dm(id, text, is_echo=True)) for id, text in (("m1", "Yes, we are open."), ("m2", "Yes"))
    ]
    assert left(memory("append", echoes)) == {"default": [1], "duplicate": [0]}
    assert turns(chat)[1:] == [("staff", "", "Yes")]


def test_append_takes_its_role_from_the_webhook_and_loses_no_message(tembory):
    items = [p.COLLEAGUES["cloud"], p.waha(), p.OUR_BOT["evolution"], p.z_api(fromMe=True, text=None)]
    assert left(memory("append", items)) == {"default": [0, 1, 2, 3]}
    assert only(memory("append", [p.waha(id="B2")], text="We are closed."))
    assert [turn.role for turn in tembory.conversation(f"wa:{p.ANA}").turns()] == [
        "staff",
        "user",
        "assistant",
        "staff",
        "staff",
    ]
    mixed = only(memory("append", [p.MESSAGES["messenger after an echo"]]), "error")
    assert mixed["error"]["code"] == "several_messages"
    assert "parameter text" in only(memory("append", [said(" ")]), "error")["error"]["message"]


def test_a_rewind_sets_turns_aside_in_the_name_of_the_executions_user(tembory, chat):
    for text in ("Hello", "To Porto", "By train"):
        chat.write(Turn(input=text, output="Noted."))
    done = memory("rewind", [said("")], Execution(user={"name": "mara"}), turnId="t2")
    assert only(done)["memory"]["setAside"] == 2
    assert tembory.store.turns(chat.id, with_set_aside=True)[-1].set_aside.by == "mara"
    opened = memory("open", [said("To Ghent")])["default"]
    assert "Porto" not in json.dumps(opened)
    assert "Rewind first" in only(memory("rewind", opened, turnId="t1"), "error")["error"]["message"]


@pytest.mark.parametrize(
    ("parameters", "named"),
    [({"operation": "rewind"}, "turnId"), ({"mergeWait": 1500}, "open"), ({"pauseFor": 0}, "pauseFor")],
)
def test_parameters_that_cannot_work_are_refused(parameters, named):
    with pytest.raises(InvalidInput, match=named):
        run_node(MEMORY, parameters, [])


BURSTS = [said("One", "a"), said("Alone", "b"), said("Two", "a"), said("Three", "a")]


def test_the_items_of_a_batch_merge_in_one_quiet_period_and_the_write_keeps_them_all(tembory):
    opened = once_all_wait(lambda: memory("open", BURSTS, mergeWait=A_MINUTE), tembory, a=3, b=1)
    assert left(opened) == {"default": [1, 3], "merged": [0, 2]}
    last = data(opened["default"])[1]
    assert last["chatInput"] == last["memory"]["input"] == "One\nTwo\nThree"
    memory("write", opened["default"], input="Three", output="Noted.")
    assert turns(tembory.conversation("a")) == [(None, "One\nTwo\nThree", "Noted.")]


def test_a_chat_that_continues_an_opened_burst_is_asked_all_of_it(model, tembory):
    items = [said(text, "a", own=text) for text in ("One", "Two")]
    opened = once_all_wait(lambda: memory("open", items, mergeWait=A_MINUTE), tembory, a=2)
    run_node(CHAT, agent(model, preText="Answer:", text="={{ $json.own }}"), opened["default"])
    assert [request.messages[-1]["content"] for request in model.requests] == ["Answer:\nOne\nTwo"]
    assert turns(tembory.conversation("a")) == [(None, "One\nTwo", "Noted.")]


def test_the_chat_answers_a_burst_once_with_all_its_documents_and_no_redelivery_again(model, tembory):
    items = [item | {"messageId": n, "files": [{"text": f"Page {n}"}]} for n, item in enumerate(BURSTS)]
    parameters = agent(model, memory={"mergeWait": A_MINUTE}, useInputVariable=True, inputVariable="files")
    outlets = once_all_wait(lambda: run_node(CHAT, parameters, items), tembory, a=3, b=1)
    assert left(outlets) == {"default": [1, 3], "merged": [0, 2]}
    [asked] = [message["content"] for message in model.requests[1].messages if message["role"] == "user"]
    assert asked.startswith("One\nTwo\nThree")
    assert [asked.count(f"Page {n}") for n in range(4)] == [1, 0, 1, 1]
    assert len(next(tembory.conversation("a").turns()).attachments) == 3
    assert [item["a"]["duplicate"] for item in data(run_node(CHAT, parameters, items)["default"])] == [
        True
    ] * 4
    assert len(model.requests) == 2


def test_a_retry_after_a_failed_burst_is_asked_all_of_it(model, tembory):
    model.next.append(Reply(status=500))
    parameters = agent(model, memory={"mergeWait": A_MINUTE}, retryOnFail={"tries": 2, "wait": 0})
    outlets = once_all_wait(
        lambda: run_node(CHAT, parameters, [said("One", "a"), said("Two", "a")]), tembory, a=2
    )
    assert left(outlets) == {"default": [1], "merged": [0]}
    assert [request.messages[-1]["content"] for request in model.requests] == ["One\nTwo"] * 2
    assert turns(tembory.conversation("a")) == [(None, "One\nTwo", "Noted.")]


def test_an_image_reaches_the_model_although_messages_merge(model, tembory):
    image = {"name": "a.png", "data": base64.b64encode(b"\x89PNG....").decode()}
    items = [said("Look", "a", files=[image]), said("What is it?", "a", files=[])]
    parameters = agent(model, memory={"mergeWait": A_MINUTE}, useInputVariable=True, inputVariable="files")
    assert left(once_all_wait(lambda: run_node(CHAT, parameters, items), tembory, a=1)) == {"default": [0, 1]}
    assert image["data"] in json.dumps(model.requests[0].messages)


def test_a_groups_members_are_answered_each_on_their_own_and_in_order(model, tembory):
    group = {"id": -5, "type": "supergroup"}
    items = [p.telegram(n, person=person, chat=group, text=f"M{n}") for n, person in enumerate((1, 2, 1), 1)]
    run_node(CHAT, agent(model, memory={"mergeWait": 20}, text="={{ $json.message.text }}"), items)
    assert turns(tembory.conversation("tg:-5")) == [(None, f"M{n}", "Noted.") for n in (1, 2, 3)]


def test_a_batch_for_a_paused_conversation_is_stored_in_order_without_a_wait(model, chat):
    chat.pause()
    outlets = run_node(CHAT, agent(model, memory={"mergeWait": A_MINUTE}), [said("One"), said("Two")])
    assert (left(outlets), turns(chat)) == ({"paused": [0, 1]}, [("user", "One", ""), ("user", "Two", "")])


@pytest.mark.parametrize(
    "mode", [{}, {"memory": False, "guard": True}, {"inProgressAfter": 0}, {"resultFilter": "text"}]
)
def test_the_chat_asks_no_model_while_a_person_has_the_conversation(model, chat, mode):
    chat.pause()
    for _ in range(2):
        results = run_workflow(
            workflow([node("Chat", CHAT, agent(model, **mode))]), [said("Hello?", messageId="m1")]
        )
        item = only(results["Chat"], "paused")
        assert "a" not in item if "resultFilter" in mode else item["a"]["paused"]
    assert (model.requests, turns(chat)) == ([], [("user", "Hello?", "")])


def test_the_model_can_ask_for_a_person_only_where_the_node_offers_that(model, chat):
    run_node(CHAT, agent(model), [said("Hello")])
    assert "tools" not in model.requests[0].body
    model.next += [Call("ask_for_person", {"reason": "Wants a refund"}), "I will fetch one."]
    outlets = run_node(
        CHAT, agent(model, memory={"handover": True, "pauseFor": A_MINUTE}), [said("Help"), said("Well?")]
    )
    assert left(outlets) == {"default": [0], "paused": [1]}
    assert (chat.paused.reason, chat.paused.until is not None) == ("Wants a refund", True)


def test_the_commands_say_that_the_conversation_is_paused(model, chat, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMBORY_PRESETS", json.dumps({"default": model.preset()}))
    (file := tmp_path / "chat.json").write_text(json.dumps(workflow([node("Chat", CHAT, agent(model))])))
    chat.pause()
    assert "a person has the conversation" in cli("run", file, "--input", json.dumps(said("One"))).stdout
    done = cli("chat", "--conversation", chat.id, "Two")
    assert (done.stdout, "is paused" in done.stderr, model.requests) == ("", True, [])
    assert turns(chat) == [("user", "One", ""), ("user", "Two", "")]
