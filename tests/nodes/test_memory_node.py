import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from pydantic import TypeAdapter

from tembory_nodes import Execution, Tembory, TemboryError, ToolCall, Turn, run_node
from tembory_nodes.contract.context import AgentContext
from tests.nodes.samples import data, only

MESSAGE = {"sessionId": "a", "chatInput": "Book 09:30"}
ANSWERED = {**MESSAGE, "output": "Done."}
UNREACHABLE = "postgresql://me:hunter2@/db?host=/nonexistent"


def memory(operation, items, execution=None, credentials=None, name=None, **parameters):
    parameters = {"operation": operation, **parameters}
    return run_node(
        "temboryAgentMemoryV2", parameters, items, execution=execution, credentials=credentials, name=name
    )


def stored(tembory, conversation="a"):
    return [(turn.input, turn.output) for turn in tembory.conversation(conversation).turns()]


def error_code(outlets):
    return only(outlets, "error")["memory"]["error"]["code"]


def test_a_chat_triggers_item_needs_no_configuration(tembory):
    written = only(memory("write", [ANSWERED]))["memory"]
    assert (written["revision"], written["conversationId"], written["conversationField"]) == (
        1,
        "a",
        "sessionId",
    )
    item = only(run_node("temboryAgentMemoryV2", {}, [{"sessionId": "a", "chatInput": "When?"}]))
    context = item["memory"]["context"]
    jsonschema.validate(context, TypeAdapter(AgentContext).json_schema())
    assert [(turn["input"], turn["output"]) for turn in context["turns"]] == [("Book 09:30", "Done.")]
    assert item["chatInput"] == "When?"


def test_each_item_of_a_batch_has_its_own_conversation(tembory):
    items = [{"sessionId": "a", "chatInput": "PIN 11"}, {"sessionId": "b", "chatInput": "PIN 22"}]
    memory("write", items, output="Noted.")
    texts = data(memory("read", items, resultFilter="context", advanced={"format": "text"})["default"])
    assert [("11" in item["memory"].split("PIN ")[1][:2], item["memory"].count("PIN")) for item in texts] == [
        (True, 1),
        (False, 1),
    ]
    tembory.conversation("b").erase()
    assert (stored(tembory, "a"), stored(tembory, "b")) == ([("PIN 11", "Noted.")], [])


def whatsapp(**value):
    value = {"messaging_product": "whatsapp", "metadata": {"phone_number_id": "100"}, **value}
    entry = {"id": "1", "changes": [{"field": "messages", "value": value}]}
    return {"body": {"object": "whatsapp_business_account", "entry": [entry]}}


def whatsapp_message(message_id, text="Hi"):
    return whatsapp(
        messages=[{"from": "12025550143", "id": message_id, "type": "text", "text": {"body": text}}]
    )


@pytest.mark.parametrize("operation", ["read", "open", "write"])
@pytest.mark.parametrize(
    "named", [{}, {"conversationId": "=wa:{{ $json.body.entry[0].changes[0].value.messages[0].from }}"}]
)
def test_a_delivery_receipt_is_not_a_message(tembory, operation, named):
    receipt = whatsapp(statuses=[{"id": "wamid.1", "status": "delivered", "recipient_id": "12025550143"}])
    assert error_code(memory(operation, [receipt], output="Hello", **named)) == "not_a_message"
    assert tembory.store.conversations() == []


@pytest.mark.parametrize(
    "given",
    ["", None, "undefined", "{{ $json.sessionId }}", "={{ $json.nothing }}", "=wa:{{ $json.no.phone }}"],
)
def test_a_blank_conversation_id_is_an_error_and_never_a_fallback(tembory, given):
    assert error_code(memory("write", [ANSWERED], conversationId=given)) == "no_conversation_id"
    assert tembory.store.conversations() == []


def test_a_retry_writes_no_second_turn_even_if_the_model_answered_differently(tembory):
    execution = Execution()
    first = only(memory("write", [ANSWERED], execution))["memory"]
    for output in ("Done.", "All done."):
        again = only(memory("write", [ANSWERED], Execution(id=execution.id), output=output), "duplicate")
        assert (again["memory"]["turnId"], again["memory"]["output"]) == (first["turnId"], "Done.")
    assert stored(tembory) == [("Book 09:30", "Done.")]


def test_other_items_nodes_messages_and_executions_never_collide(tembory):
    execution = Execution()
    memory("write", [ANSWERED, ANSWERED], execution)
    memory("write", [ANSWERED], execution, name="Second agent")
    memory("write", [ANSWERED], execution, input="Book 11:00")
    memory("write", [ANSWERED])
    memory("write", [{"sessionId": "a", "output": "One"}, {"sessionId": "a", "output": "Two"}], execution)
    memory("write", [{"sessionId": "a", "output": "Three"}], execution)
    assert len(stored(tembory)) == 8


def test_a_chosen_key_refuses_other_content(tembory):
    memory("write", [ANSWERED], key=17)
    only(memory("write", [ANSWERED], key="17"), "duplicate")
    assert "error" in only(memory("write", [ANSWERED], key="17", output="Other"), "error")["memory"]
    assert len(stored(tembory)) == 1


def test_a_redelivered_webhook_gets_the_first_answer(tembory):
    opened = memory("open", [whatsapp_message("wamid.T1")])["default"]
    conversation = only(memory("write", opened, output="Hello."))["memory"]["conversationId"]
    again = only(memory("open", [whatsapp_message("wamid.T1")]), "duplicate")
    assert again["memory"]["output"] == "Hello."
    assert "temboryTurn" not in again
    only(memory("write", [whatsapp_message("wamid.T2")], output="Hello again."))
    assert stored(tembory, conversation) == [("Hi", "Hello."), ("Hi", "Hello again.")]


def test_an_open_turn_holds_its_conversation_and_no_other(tembory):
    opened = memory("open", [MESSAGE], resultFilter="context")["default"]
    later = {"sessionId": "a", "chatInput": "No, 11:00"}
    assert only(memory("open", [later], waitTimeout=0), "busy")["memory"]["conversationId"] == "a"
    only(memory("open", [{**later, "sessionId": "b"}], waitTimeout=0))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(memory, "open", [later])
        assert "temboryTurn" not in only(memory("write", pickle.loads(pickle.dumps(opened)), output="Done."))
        assert only(waiting.result())["memory"]["context"]["turns"][0]["output"] == "Done."


def test_a_batch_does_not_wait_for_its_own_open_turn(tembory):
    result = memory("open", [MESSAGE, MESSAGE])
    assert (len(result["default"]), len(result["busy"])) == (1, 1)


def test_a_retried_open_takes_its_own_turn_over_and_the_old_ticket_cannot_write(tembory):
    execution = Execution()
    old, new = (memory("open", [MESSAGE], execution, waitTimeout=0)["default"] for _ in range(2))
    assert error_code(memory("write", old, output="Stale.")) == "lease_lost"
    only(memory("write", new, output="Done."))
    only(memory("write", new, output="Done."), "duplicate")
    assert stored(tembory) == [("Book 09:30", "Done.")]


def test_a_ticket_can_be_passed_when_the_item_has_lost_it(tembory):
    ticket = only(memory("open", [MESSAGE]))["temboryTurn"]
    only(memory("write", [{"output": "Done.", "kept": ticket}], turn="={{ $json.kept }}"))
    assert stored(tembory) == [("Book 09:30", "Done.")]


@pytest.mark.parametrize("ticket", ["text", {}, {"conversation": "a", "token": 5}])
def test_a_damaged_ticket_is_refused(tembory, ticket):
    assert error_code(memory("write", [{**ANSWERED, "temboryTurn": ticket}])).startswith("invalid")


def test_an_open_whose_read_fails_frees_the_conversation(tembory):
    tembory.conversation("a").facts.set("allergy", "nuts " * 40)
    assert error_code(memory("open", [MESSAGE], advanced={"budgetChars": 20})) == "budget_exceeded"
    only(memory("open", [MESSAGE], waitTimeout=0))


def test_a_failed_turn_leaves_its_key_free_for_the_retry(tembory):
    only(memory("write", memory("open", [MESSAGE], key="m1")["default"], status="failed"))
    only(memory("write", memory("open", [MESSAGE], key="m1", waitTimeout=0)["default"], output="Done."))
    assert [turn.status for turn in tembory.conversation("a").turns()] == ["failed", "completed"]


CALL = {"name": "book", "arguments": {"slot": "09:30"}, "result": "B-7", "id": "c1"}
AS_MESSAGES = [
    {"role": "user", "content": "Book 09:30"},
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "book", "arguments": '{"slot":"09:30"}'}}
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "B-7"},
    {"role": "assistant", "content": "Done."},
]


@pytest.mark.parametrize(
    "source",
    [
        {"input": "Book 09:30", "output": "Done.", "tools": [CALL]},
        {"messages": AS_MESSAGES},
        {"frame": AS_MESSAGES},
    ],
)
def test_a_turn_is_taken_from_parameters_or_plain_messages(tembory, source):
    result = only(memory("write", [{"sessionId": "a"}], **source))["memory"]
    [turn] = tembory.conversation("a").turns()
    assert (turn.input, turn.tools, turn.output) == ("Book 09:30", [ToolCall(**CALL)], "Done.")
    assert bool(result.get("warnings")) == ("frame" in source)


def test_a_history_variable_is_filled_by_a_read_and_stored_by_a_write(tembory):
    memory("write", [ANSWERED], tools=[CALL])
    history = only(memory("read", [MESSAGE], historyVariable="history"))["history"]
    assert [entry["role"] for entry in history][-4:] == ["user", "assistant", "tool", "assistant"]
    history += [{"role": "user", "text": "Thanks"}, {"role": "assistant", "text": "Welcome."}]
    only(memory("write", [{"sessionId": "a", "ai": {"history": history}}], historyVariable="ai.history"))
    assert stored(tembory) == [("Book 09:30", "Done."), ("Thanks", "Welcome.")]


def test_a_write_with_nothing_to_store_is_refused(tembory):
    assert error_code(memory("write", [{"sessionId": "a", "unheardOf": "Hi"}])) == "empty_turn"


def test_the_filter_gives_one_field_or_removes_the_variable(tembory):
    item = {**ANSWERED, "saved": "left over"}
    assert only(memory("write", [item], dataVariable="saved", resultFilter="REVISION"))["saved"] == 1
    assert "saved" not in only(memory("write", [item], dataVariable="saved", resultFilter="context"))


def test_a_failed_write_is_an_error_unless_best_effort_is_chosen(monkeypatch):
    monkeypatch.setenv("TEMBORY_RECONNECT_SECONDS", "0")
    options = {"credentials": {"temboryApi": {"url": UNREACHABLE}}, "apiTimeout": 200}
    failed = memory("write", [ANSWERED], resultFilter="revision", **options)
    assert error_code(failed) == "store_unavailable"
    assert "hunter2" not in str(failed)
    with pytest.raises(TemboryError) as failure:
        memory("write", [ANSWERED], onError="stop", **options)
    assert failure.value.code == "store_unavailable"
    excused = only(memory("write", [ANSWERED], advanced={"persistence": "best_effort"}, **options))["memory"]
    assert excused["revision"] == 0
    assert excused["diagnostics"]["error"]


def write_in_child(text):
    return only(memory("write", [ANSWERED], input=text))["memory"]["revision"]


def test_connections_survive_a_fork(tembory):
    write_in_child("Before")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert sorted(pool.map(write_in_child, "wxyz")) == [2, 3, 4, 5]
    assert write_in_child("After") == 6


class TestSnapshots:
    @pytest.fixture
    def queries(self, tembory, monkeypatch):
        """Every statement sent to PostgreSQL from here on."""
        import psycopg

        memory("write", [ANSWERED])
        sent, execute = [], psycopg.Cursor.execute
        monkeypatch.setattr(psycopg.Cursor, "execute", lambda *a, **k: sent.append(a[1]) or execute(*a, **k))
        return sent

    def test_a_second_read_in_one_execution_costs_no_query(self, queries):
        execution = Execution()
        first = only(memory("read", [MESSAGE], execution))
        assert queries
        queries.clear()
        second = only(memory("read", [MESSAGE], execution))
        assert (second, queries) == (first, [])
        second["memory"]["context"]["turns"].clear()
        assert only(memory("read", [MESSAGE], execution)) == first

    @pytest.mark.parametrize(
        "difference", ["item", "conversation", "query", "budget", "node", "credential", "execution", "pickle"]
    )
    def test_nothing_else_is_served_that_snapshot(self, queries, database_url, project, difference):
        execution = Execution()
        same = {"items": [MESSAGE], "execution": execution}
        memory("read", **same)
        other = {
            "item": {"items": [MESSAGE, MESSAGE]},
            "conversation": {"items": [{**MESSAGE, "sessionId": "b"}]},
            "query": {"items": [{**MESSAGE, "chatInput": "Other"}]},
            "budget": {"advanced": {"budgetChars": 5000}},
            "node": {"name": "Other"},
            "credential": {"credentials": {"temboryApi": {"url": database_url, "apiKey": "other"}}},
            "execution": {"execution": Execution()},
            "pickle": {"execution": pickle.loads(pickle.dumps(execution))},
        }[difference]
        queries.clear()
        only({"default": memory("read", **{**same, **other})["default"][-1:]})
        assert queries

    @pytest.mark.parametrize("change", ["node", "library", "fact", "guard"])
    def test_a_change_ends_the_snapshot(self, tembory, change):
        execution, chat = Execution(), Tembory().conversation("a")
        assert "4417" not in str(memory("read", [MESSAGE], execution))
        {
            "node": lambda: memory("write", [ANSWERED], execution, output="Order 4417"),
            "library": lambda: chat.write(Turn(input="Order 4417")),
            "fact": lambda: chat.facts.set("order", "4417"),
            "guard": lambda: chat.guard.run("refund", {"order": 4417}, lambda claim: "ok"),
        }[change]()
        assert "4417" in str(only(memory("read", [MESSAGE], execution))["memory"]["context"])


def test_a_misspelled_credential_does_not_fall_back_to_the_default_database(tembory):
    [item] = memory("read", [MESSAGE], credentials={"temboryAPI": {"url": "embedded"}})["error"]
    assert "spelled 'temboryApi'" in item["json"]["error"]["message"]
