"""Whose conversation a turn is in, and which calls count as repeats."""

import json

import pytest

from tembory_nodes import Execution
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.engines.n8n.support import booking, error, export, memory, model, node, output, run, told
from tests.support import race, tables_holding

BOOK = Call("Book", {"slot": "09:30"})


def books(request):
    return BOOK if request.messages[-1]["role"] == "user" else "Done."


def inputs(tembory):
    return {
        each.id: [turn.input for turn in tembory.conversation(each.id).turns()]
        for each in tembory.conversations()
    }


@pytest.mark.parametrize(
    ("kept", "item", "id"),
    [
        (memory(), {"sessionId": 7001}, "7001"),
        (memory(version=1), {"sessionId": "a"}, "chat_history"),
        (
            memory(sessionIdType="customKey", sessionKey="={{ $json.t + ':' + $json.c }}"),
            {"t": "north", "c": 1},
            "north:1",
        ),
        (node("Memory", "memoryPostgresChat", 1.3), {"sessionId": "a"}, "a"),
        (node("Memory", "memoryZep", 1.1, sessionId="={{ $json.c }}"), {"c": "a"}, "a"),
        (
            node("Memory", "n8n-nodes-tembory.temboryAgentMemoryV2", conversationId="={{ $json.c }}"),
            {"c": "a"},
            "a",
        ),
    ],
)
def test_the_session_key_is_the_conversations_id(kept, item, id, tembory):
    with ScriptedModel(["Hello."]) as scripted:
        output(export(kept), scripted, item | {"chatInput": "Hi"})
    assert inputs(tembory) == {id: ["Hi"]}


@pytest.mark.parametrize("key", [None, "=wa:{{ $json.from }}", "={{ 'wa:' + $json.from }}"])
def test_a_key_that_is_missing_joins_no_strangers(key, tembory):
    kept = memory(sessionIdType="customKey", sessionKey=key) if key else memory()
    with ScriptedModel([]) as scripted:
        assert (
            error(export(kept), scripted, {"chatInput": "Hi", "chatId": "1"})["code"] == "no_conversation_id"
        )


def test_the_session_id_may_be_the_chat_triggers(tembory):
    workflow = export(memory(), node("Edit", "n8n-nodes-base.set"), node("Chat", "chatTrigger", on="Edit"))
    with ScriptedModel(["Hello."]) as scripted:
        output(workflow, scripted, {"chatInput": "Hi"}, host={"upstream": {"Chat": [{"sessionId": "a"}]}})
    assert inputs(tembory) == {"a": ["Hi"]}


def test_tembory_memory_takes_its_user_its_project_and_its_model(database_url, tembory):
    options = {"userId": "={{ $json.sessionId }}", "advanced": {"budgetChars": 10}}
    kept = node("Memory", "CUSTOM.temboryAgentMemoryV2", credentials={"temboryApi": "Store"}, **options)
    store = {"Store": {"url": database_url, "project": f"{tembory.settings.project}-own"}}
    with ScriptedModel(["Hello."] * 2) as scripted:
        outlets = run(export(kept), scripted, "Hi", "Again", credentials=store)
    assert (outlets["error"][-1]["json"]["error"]["code"], inputs(tembory)) == ("budget_exceeded", {})


@pytest.mark.parametrize(
    ("other", "id"),
    [
        (export(memory(), id="pizzeria"), "7001@pizzeria"),
        (export(node("Memory", "memoryPostgresChat", 1.3)), "7001@memoryPostgresChat"),
        (export(memory("Second", 1.4)), "7001@shop/Second"),
    ],
)
def test_memories_that_n8n_keeps_apart_stay_apart(other, id, tembory):
    with ScriptedModel(lambda request: "Noted.") as scripted:
        output(export(memory()), scripted, "About my rash")
        tembory.conversation("7001").append("See a doctor.", role="staff")
        output(other, scripted, "One pizza")
        assert "rash" not in json.dumps(scripted.requests[-1].body)
        tembory.conversation("7001").erase()
        output(other, scripted, "With olives")
    assert inputs(tembory) == {id: ["One pizza", "With olives"]}


def test_two_workflows_that_start_at_once_stay_apart(tembory):
    with ScriptedModel(lambda request: Reply("Noted.", delay_seconds=0.05)) as scripted:
        race(3, lambda index: output(export(memory(), id=f"bot-{index}"), scripted, f"To bot {index}"))
    assert [len(turns) for turns in inputs(tembory).values()] == [1, 1, 1]


def test_later_turns_see_every_round_of_tools(service, project):
    workflow = export(booking(service.url), memory(contextWindowLength=1), version=2)
    with ScriptedModel([BOOK, Call("Book", {"slot": "14:00"}), "Both.", "Fine.", "B-1."]) as scripted:
        output(workflow, scripted, "Book two", "Thanks", "Which was the first?")
    assert "B-1" in json.dumps(scripted.requests[-1].messages)


@pytest.mark.parametrize("kept", [[], [memory()]], ids=["without memory", "with memory"])
@pytest.mark.parametrize(("guard", "bookings"), [(True, 1), (False, 2)])
def test_a_booking_is_not_repeated_in_a_later_message(kept, guard, bookings, service, project):
    varying = {
        "login": "={{ $json.access_token }}",
        "at": "={{ $now }}",
        "sent": "={{ $json.sentAt }}",
        "run": "={{ $execution.id }}",
    }
    workflow = export(booking(service.url, body=varying), *kept)
    with ScriptedModel(books) as scripted:
        for number, text in enumerate(["Book it", "Is it booked?"]):
            output(
                workflow,
                scripted,
                {"sessionId": "a", "chatInput": text, "sentAt": number, "access_token": text},
                guard=guard,
            )
    assert (len(service.requests), "already done" in told(scripted)[0]) == (bookings, guard)


@pytest.mark.parametrize(
    "body",
    [
        {"to": "={{ $json.mail.trim() }}"},
        {"note": "={{ $json.chatInput }}"},
        {"slot": None, "event": "={{ $json.event_id }}"},
    ],
)
def test_calls_differ_by_what_they_take_from_the_item(body, service, database_url, tembory):
    workflow = export(booking(service.url, body=body), memory(sessionIdType="customKey", sessionKey="all"))
    leads = [
        {"chatInput": f"Write to {name}", "mail": f"{name}@example.org", "event_id": name}
        for name in ("ana", "ben", "ana")
    ]
    with ScriptedModel(books) as scripted:
        output(workflow, scripted, *leads)
    assert len(service.requests) == 2
    assert "ben" not in json.dumps([action.arguments for action in tembory.actions()])


def test_items_without_a_conversation_are_guarded_only_against_their_retries(service, project):
    workflow, host = export(booking(service.url)), {"execution": Execution(id="run-1")}
    with ScriptedModel(books) as scripted:
        for _ in range(2):
            output(workflow, scripted, {"chatInput": "Book"}, {"chatInput": "Book"}, host=host)
    assert len(service.requests) == 2


@pytest.mark.parametrize("kept", [[], [memory()]], ids=["without memory", "with memory"])
def test_the_exports_own_retry_books_once(kept, service, project):
    workflow = export(booking(service.url), *kept, fields={"retryOnFail": True, "waitBetweenTries": 0})
    with ScriptedModel([BOOK, Reply(status=400), BOOK, "Done."]) as scripted:
        assert output(workflow, scripted) == "Done."
    assert (len(service.requests), "B-1" in told(scripted)[0]) == (1, True)


def test_a_redelivery_gets_the_whole_first_item(service, project):
    parser = node("Parser", "outputParserStructured", 1.3, jsonSchemaExample='{"ref": "B"}')
    workflow = export(
        booking(service.url),
        memory(),
        parser,
        hasOutputParser=True,
        options={"returnIntermediateSteps": True},
    )
    with ScriptedModel([BOOK, Call("format_final_json_response", {"output": {"ref": "B-1"}})]) as scripted:
        first, second = (run(workflow, scripted, host={"execution": Execution(id="run-1")}) for _ in range(2))
    assert (first, len(first["default"][0]["json"]["intermediateSteps"])) == (second, 1)


def test_a_paused_conversation_asks_no_model(tembory):
    tembory.conversation("7001").pause()
    with ScriptedModel([]) as scripted:
        outlets = run(export(memory()), scripted, "Hello?")
    assert (outlets["paused"][0]["json"]["chatInput"], inputs(tembory)) == ("Hello?", {"7001": ["Hello?"]})


def test_the_hosts_policy_comes_before_the_inferred_kind(service, tembory, monkeypatch):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps({"Book": {"kind": "action", "approval": True}}))
    workflow = export(booking(service.url, method="GET"))
    with ScriptedModel(books) as scripted:
        output(workflow, scripted)
        assert (service.requests, "approval" in told(scripted)[0]) == ([], True)
        tembory.approve(tembory.actions()[0].id)
        output(workflow, scripted)
    assert len(service.requests) == 1


@pytest.mark.parametrize("own_memory", [[], [memory("Own memory", on="Clerk")]], ids=["without", "with"])
def test_a_sub_agent_books_once_though_its_caller_words_the_task_anew(own_memory, service, tembory):
    clerk = (
        node("Clerk", "agentTool", 3, text="={{ $fromAI('task') }}"),
        model("Own", on="Clerk"),
        booking(service.url, on="Clerk"),
    )
    workflow = export(memory(), *clerk, *own_memory, fields={"retryOnFail": True, "waitBetweenTries": 0})
    attempt = lambda task: [Call("Clerk", {"task": task}), BOOK, "Booked."]  # noqa: E731
    with ScriptedModel(
        [*attempt("Book 09:30"), Reply(status=400), *attempt("Reserve 09:30"), "Done."]
    ) as scripted:
        assert output(workflow, scripted, "Book") == "Done."
    assert (len(service.requests), told(scripted)) == (1, ['[{"output":"Booked."}]'])
    assert inputs(tembory) == {"7001": ["Book"]} | (
        {"7001/Clerk": ["Book 09:30", "Reserve 09:30"]} if own_memory else {}
    )


def test_a_credential_that_a_service_echoes_is_neither_shown_nor_stored(service, database_url, project):
    signed = {"authentication": "genericCredentialType", "genericAuthType": "httpHeaderAuth"}
    workflow = export(booking(service.url, credentials={"httpHeaderAuth": "Shop"}, **signed), memory())
    service.replies = [{"status": 401, "body": "Unknown: plum-tree-77"}, {"body": {"seen": "plum-tree-77"}}]
    with ScriptedModel([BOOK, BOOK, "Done."]) as scripted:
        output(workflow, scripted, credentials={"Shop": {"name": "X-Shop", "value": "Token plum-tree-77"}})
    assert service.headers[0]["x-shop"] == "Token plum-tree-77"
    assert ("plum-tree" in json.dumps(told(scripted)), tables_holding(database_url, "plum-tree")) == (
        False,
        [],
    )


def test_the_hosts_memory_options_merge_a_batch_into_one_turn(tembory):
    host = {"parameters": {"memory": {"mergeWait": 300, "user": "mira"}}}
    with ScriptedModel(["Booked."]) as scripted:
        outlets = run(export(memory()), scripted, "Book", "09:30", host=host)
        assert "no memory node" in error(export(), scripted, host=host)["message"]
    assert (len(outlets["merged"]), len(outlets["default"]), inputs(tembory)) == (
        1,
        1,
        {"7001": ["Book\n09:30"]},
    )


def test_a_policy_can_leave_the_items_data_out(service, project, monkeypatch):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps({"Book": {"ignore": ["$item"]}}))
    with ScriptedModel(books) as scripted:
        output(
            export(booking(service.url, body={"note": "={{ $json.chatInput }}"}), memory()),
            scripted,
            "Book",
            "Booked?",
        )
    assert len(service.requests) == 1


@pytest.mark.parametrize("first", [[], [memory()]], ids=["without memory", "with memory"])
def test_two_bots_with_one_chat_id_and_one_tool_name_both_act_once(first, service, project):
    bots = (
        export(booking(f"{service.url}/dentist"), *first),
        export(booking(f"{service.url}/garage"), id="garage"),
    )
    with ScriptedModel(books) as scripted:
        for bot in bots * 2:
            output(bot, scripted)
    assert [request["path"] for request in service.requests] == ["/dentist", "/garage"]


def test_two_sub_agents_tools_with_one_name_both_act(service, project):
    nodes = [
        part
        for name, tool in (("A", "Créer"), ("B", "Crëer"))
        for part in (
            node(name, "agentTool", 3, text="Go"),
            model(f"{name}M", on=name),
            booking(service.url, tool, on=name),
        )
    ]
    act = Call("Cr_er", {"slot": "9"})
    with ScriptedModel([Call("A"), act, "Done.", Call("B"), act, "Done.", "Both."]) as scripted:
        output(export(*nodes), scripted)
    assert len(service.requests) == 2


def test_a_key_stops_a_redelivered_action_without_memory_too(service, project):
    with ScriptedModel(books) as scripted:
        for id in "aab":
            output(
                export(booking(service.url)),
                scripted,
                {"id": id, "chatInput": "Book"},
                host={"parameters": {"key": "={{ $json.id }}"}},
            )
    assert len(service.requests) == 2


def test_copied_nodes_that_have_no_workflow_share_no_memory(tembory):
    with ScriptedModel(lambda request: "Noted.") as scripted:
        for role in ("HR", "Shop", "HR"):
            output(
                export(memory(), options={"systemMessage": role}) | {"id": None, "name": None}, scripted, role
            )
    assert sorted(inputs(tembory).values()) == [["HR", "HR"], ["Shop"]]
