"""The same promises on the database and through a gateway."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import Tembory, TemboryError, ToolCall, ToolFailed, ToolPolicy, Turn, run_node
from tembory_nodes.contract import errors
from tembory_nodes.testing import ScriptedModel
from tests.gateway.serving import serving

MAX_TURN_BYTES = 200_000
BOOKING = Turn(input="Book 09:30", output="Done.", tools=[ToolCall(name="book", result={"ref": "B-7"})])

texts = st.text(st.sampled_from('a é"\\\0\ud83d\ude00\U0001f600'), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def gateway(database_url):
    with serving(database_url, max_turn_bytes=MAX_TURN_BYTES) as running:
        yield running


@pytest.fixture(params=["database", "gateway"])
def access(request, database_url, project, monkeypatch):
    """Where a role's client connects. Whatever falls back to the default project finds nothing there."""
    monkeypatch.setenv("TEMBORY_PROJECT", f"not-{project}")
    if request.param == "database":
        return lambda role: {"url": database_url, "project": project}
    gateway = request.getfixturevalue("gateway")
    return lambda role: {"url": gateway.url, "api_key": gateway.keys.create(project, role)}


@pytest.fixture
def tembory(access):
    return Tembory(**access("agent"), max_turn_bytes=MAX_TURN_BYTES)


@pytest.fixture
def operator(access):
    return Tembory(**access("operator"))


@pytest.fixture
def chat(tembory):
    return tembory.conversation("spaces/A/threads/../b?c#d", user="ana")


def failure(action, *arguments, **options):
    with pytest.raises(TemboryError) as caught:
        action(*arguments, **options)
    return type(caught.value), caught.value.code, caught.value.facts


def never(claim):
    pytest.fail("The tool ran.")


def test_any_turn_comes_back_exactly(tembory):
    written = []

    @given(texts, values, st.booleans())
    def round_trip(text, value, has_result):
        result = {"result": value} if has_result else {}
        call = ToolCall(name="x", arguments={"z": value, "a": text}, provider_fields={text: 1}, **result)
        written.append(turn := Turn(input=text, tools=[call], at=datetime(2026, 1, 2, 3, 4, 5, 6, UTC)))
        chat = tembory.conversation(str(len(written)))
        chat.write(turn)
        # Unlike ==, a repr tells key order, 1 from 1.0, and a surrogate pair from its character.
        assert [repr(stored.to_json()) for stored in chat.turns()] == [repr(turn.to_json())]

    round_trip()


def test_a_null_result_differs_from_none_in_turns_and_exports(chat):
    chat.write(Turn(tools=[ToolCall(name="null", result=None), ToolCall(name="none")]))
    assert [call.has_result for call in next(chat.turns()).tools] == [True, False]
    assert ["result" in call for call in chat.export()["turns"][0]["turn"]["tools"]] == [True, False]


def test_a_value_at_the_depth_limit_is_stored_and_exported(chat, operator):
    deep = json.loads("[" * 200 + "]" * 200)
    chat.write(Turn(tools=[ToolCall(name="deep", result=deep)]))
    assert operator.restore(chat.export() | {"conversation": "copy"}) == 1
    assert next(operator.conversation("copy").turns()).tools[0].result == deep


def test_a_key_is_written_once(chat):
    first = chat.write(BOOKING, key="m1")
    assert chat.write(BOOKING, key="m1") == first.model_copy(update={"duplicate": True})
    assert failure(chat.write, Turn(input="Other"), key="m1") == (
        errors.Conflict,
        "key_reused",
        {"revision": 1},
    )


def test_a_stale_write_conflicts_and_racing_writes_all_land(chat):
    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda number: chat.write(Turn(input=str(number))), range(8)))
    assert sorted(receipt.revision for receipt in receipts) == list(range(1, 9))
    stale = failure(chat.write, BOOKING, expected_revision=3)
    assert stale == (errors.Conflict, "stale_revision", {"revision": 8, "expected": 3})


@pytest.mark.parametrize(
    ("result", "limit"),
    [("x" * 20 * MAX_TURN_BYTES, "max_turn_bytes"), (json.loads("[" * 300 + "]" * 300), "max_json_depth")],
    ids=["large", "deep"],
)
def test_a_turn_past_a_limit_is_refused_by_its_name(chat, result, limit):
    turn = Turn(tools=[ToolCall(name="x", result=result)])
    assert failure(chat.write, turn) == (errors.LimitExceeded, "limit_exceeded", {"limit": limit})
    assert list(chat.turns()) == []


def test_a_long_conversation_is_consolidated_and_an_old_identifier_recalled(chat):
    chat.write(Turn(input="Where is it?", tools=[ToolCall(name="track", result={"parcel": "ZX-90417"})]))
    for number in range(30):
        chat.write(Turn(input=f"Small talk {number}. " * 8, output="Indeed."))
    context = chat.read("parcel ZX-90417", budget_chars=3000, format="text")
    assert context.diagnostics["consolidation"]["status"] == "done"
    assert len(context.payload) <= 3000
    assert "ZX-90417" in context.payload
    assert chat.read(budget_chars=3000).diagnostics["unconsolidated"] == 0
    assert chat.search("ZX-90417")[0]["turn"] == "t1"


def test_a_failed_summary_acknowledges_nothing_and_reads_back_off(chat):
    for number in range(9):
        chat.write(Turn(input=f"Message {number}"))
    with ScriptedModel(lambda request: "") as model:
        reads = [chat.read(summary_model=model.preset("openai-compatible")).diagnostics for _ in range(2)]
    assert [read["consolidation"]["status"] for read in reads] == ["failed", "backing_off"]
    assert reads[1]["unconsolidated"] == 9


def test_facts_are_corrected_forgotten_and_follow_their_user(tembory, chat):
    for city in ("Porto", "Köln\0"):
        chat.facts.set("city", city, scope="user")
    chat.pending.set("invoice", "Send it")
    elsewhere = tembory.conversation("other", user="ana")
    assert (elsewhere.facts.current(), elsewhere.pending.current()) == ({"city": "Köln\0"}, {})
    assert [fact.value for fact in chat.facts.history("city")] == ["Porto", "Köln\0"]
    assert [chat.pending.forget("invoice") for _ in range(2)] == [True, False]
    assert failure(chat.facts.set, "notes", "x" * 11_000)[:2] == (errors.LimitExceeded, "facts_full")


def test_one_of_racing_workers_runs_and_the_result_repeats_exactly(chat):
    runs, result = [], {"z": math.inf, "a": "\ud83d\ude00\0"}

    def book(_):
        return chat.guard.run("book", {"slot": 1}, lambda claim: runs.append(claim) or result).status

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(book, range(8))).count("ran") == len(runs) == 1
    assert repr(chat.guard.run("book", {"slot": 1.0}, never).result) == repr(result)


def test_a_failure_is_retried_under_its_key_and_a_reset_gives_a_new_one(chat):
    keys, policy = [], ToolPolicy(reset_by=["cancel"])

    def book(claim):
        keys.append(claim.idempotency_key)
        if len(keys) == 1:
            raise ToolFailed("Locked")

    assert failure(chat.guard.run, "book", {}, book, policy=policy)[0] is ToolFailed
    chat.guard.run("book", {}, book, policy=policy)
    chat.guard.run("cancel", {}, lambda claim: "Cancelled")
    chat.guard.run("book", {}, book, policy=policy)
    assert keys[0] == keys[1] != keys[2]


def test_an_approval_covers_its_arguments_and_their_retry(chat, operator):
    def refund(amount, function=never):
        return chat.guard.run("refund", {"amount": amount}, function, policy=ToolPolicy(approval=True))

    small, large = refund(10).action, refund(1000).action
    operator.approve(small.id)
    operator.deny(large.id)
    assert refund(1000).status == "denied"
    assert refund(10, lambda claim: "Error: the bank is closed").failed
    assert [refund(10, lambda claim: "R-1").status for _ in range(2)] == ["ran", "repeat"]
    assert failure(operator.approve, "a1_none") == (errors.NotFound, "no_action", {"action": "a1_none"})


def test_an_unknown_outcome_blocks_until_a_person_or_a_reconciler_settles_it(chat, operator):
    for tool in ("mail", "book"):
        with pytest.raises(ZeroDivisionError):
            chat.guard.run(tool, {}, lambda claim: 1 / 0)
    operator.settle(chat.guard.run("mail", {}, never).action.id, succeeded=True, result="Sent")
    assert chat.guard.run("mail", {}, never).result == "Sent"
    guard = operator.conversation(chat.id).guard
    assert guard.run("book", {}, never, reconcile=lambda action: "B-7").result == "B-7"


def test_turns_run_one_at_a_time_and_a_redelivery_gets_the_first_answer(chat):
    with chat.turn("Book Friday", key="m1") as turn:
        assert failure(chat.open_turn, "No, Saturday", wait_seconds=0.05)[0] is errors.ConversationBusy
        turn.output = turn.guard.run("book", {}, lambda claim: "B-7").result
    with chat.turn("Book Friday", key="m1") as again:
        assert (again.duplicate, again.output) == (True, "B-7")
    with chat.turn("No, Saturday", format="text") as second:
        assert "B-7" in second.context.payload


def test_a_retried_turn_repeats_no_action(chat):
    failed = chat.open_turn("Book", key="m1")
    failed.guard.run("book", {}, lambda claim: "B-7")
    chat.resume_turn(failed.ticket()).fail("The model is down.")
    with chat.turn("Book", key="m1") as retry:
        retry.output = retry.guard.run("book", {}, never).result
    assert [(turn.status, turn.output) for turn in chat.turns()] == [("failed", ""), ("completed", "B-7")]


def test_a_holder_that_lost_its_lease_cannot_write(chat):
    slow = chat.open_turn("First", lease_seconds=0.01)
    chat.open_turn("Second").finish()
    assert failure(slow.finish)[:2] == (errors.Conflict, "lease_lost")


class Topics:
    """Embeds a text by what it is about."""

    def __init__(self, padding=0):
        self.padding = [0.0] * padding

    def embed_query(self, text):
        about_pets = any(word in text for word in ("dog", "puppy"))
        return [float(about_pets), float(not about_pets), *self.padding]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def test_vectors_recall_by_meaning_after_a_reindex_and_spaces_never_mix(access, chat):
    for text in ("My dog is Rex", "Invoices are monthly", "It rains"):
        chat.write(Turn(input=text))
    embedding = Tembory(**access("agent"), embedder=Topics(), embedding_space="test/topics/1")
    assert [embedding.reindex(), embedding.reindex()] == [3, 0]
    embedding.conversation(chat.id).write(Turn(input="Goodbye"))
    assert chat.search("puppy") == []
    assert embedding.conversation(chat.id).search("puppy")[0]["turn"] == "t1"

    wider = Tembory(**access("agent"), embedder=Topics(padding=1), embedding_space="test/topics/1")
    clash = failure(wider.conversation(chat.id).write, BOOKING)
    assert clash == (errors.EmbeddingError, "embedding_error", {"space": "test/topics/1"})
    assert len(list(chat.turns())) == 4


def test_an_export_restores_what_an_erasure_removed(chat, operator):
    chat.write(BOOKING, key="m1")
    chat.link("wa:1202")
    chat.facts.set("name", "Ana")
    chat.guard.run("mail", {}, lambda claim: "Sent")
    chat.consolidate()
    before, (exported,) = chat.read().payload, operator.export(user="ana")

    assert operator.erase_user("ana") == 1
    assert (operator.conversations(), operator.actions(), chat.facts.current()) == ([], [], {})
    assert failure(chat.export)[0] is errors.NotFound

    assert [operator.restore(exported), operator.restore(exported)] == [1, 0]
    assert operator.conversation("wa:1202").read().payload == before
    assert chat.write(BOOKING, key="m1").duplicate
    assert chat.guard.run("mail", {}, never).result == "Sent"
    assert [operator.conversation(chat.id).erase() for _ in range(2)] == [True, False]


def test_the_projects_budget_and_retention_hold_for_every_client(chat, operator):
    chat.write(Turn(input="Old", at=datetime.now(UTC) - timedelta(days=2)))
    chat.write(Turn(input="New"))
    operator.configure(budget_chars=4000, retention_seconds=86_400)
    assert chat.read().diagnostics["budget_chars"] == 4000
    assert [turn.input for turn in chat.turns()] == ["New"]


def test_a_record_holds_its_latest_value_exactly(tembory):
    store = tembory.store
    assert store.get_record("handle", "a/b") is None
    for value in ("first", {"z": None, "a": 1}):
        store.put_record("handle", "a/b", value, 60)
    assert repr(store.get_record("handle", "a/b").value) == "{'z': None, 'a': 1}"


def test_the_nodes_open_guard_and_write_a_turn_through_their_credential(access, tembory):
    credentials = {"temboryApi": access("agent")}

    def step(node, item, outlet="default", **parameters):
        (output,) = run_node(node, parameters, [item], credentials=credentials)[outlet]
        return output["json"]

    book = {"operation": "claim", "tool": "book", "arguments": {"slot": "09:30"}}
    item = step("temboryAgentMemoryV2", {"sessionId": "a", "chatInput": "Book 09:30"}, operation="open")
    item = step("temboryActionGuardV2", item, **book)
    item = step("temboryActionGuardV2", item, operation="report", result={"ref": "B-7"})
    step("temboryAgentMemoryV2", item, operation="write", output="Done.")

    (turn,) = tembory.conversation("a").turns()
    assert (turn.input, turn.output, turn.tools[0].result) == ("Book 09:30", "Done.", {"ref": "B-7"})
    assert step("temboryActionGuardV2", {"sessionId": "a"}, "repeat", **book)["guard"]["result"] == {
        "ref": "B-7"
    }
