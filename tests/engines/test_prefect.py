import os
import runpy
import signal
import sqlite3
from base64 import b64encode
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("prefect")

from prefect import flow, task
from prefect.blocks.system import Secret
from prefect.cache_policies import INPUTS
from prefect.runtime import flow_run
from prefect.settings import (
    PREFECT_RESULTS_PERSIST_BY_DEFAULT,
    PREFECT_SERVER_DATABASE_CONNECTION_URL,
    temporary_settings,
)
from prefect_dask import DaskTaskRunner

from tembory_nodes import Node, TemboryError, run_node
from tembory_nodes.engines.prefect import TemboryCredentials, node_task, workflow_flow
from tembory_nodes.plugins.registry import registry
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.engines.workflow_samples import GUARD, MEMORY, booking, node, workflow
from tests.nodes import samples
from tests.nodes.samples import only
from tests.support import tables_holding

CHAT = "temboryAiChat"
MESSAGE = {"sessionId": "a", "chatInput": "Book 09:30", "slot": "09:30"}
CONVERSATIONS = int(os.environ.get("TEMBORY_TEST_DASK_CONVERSATIONS", "12"))


@pytest.fixture(scope="module", autouse=True)
def sample_nodes(prefect_server):
    registry().register(samples, "samples")
    yield
    registry().unregister("samples")


def turns(tembory, conversation="a"):
    return list(tembory.conversation(conversation).turns())


def booking_agent(model, book, **task_options):
    parameters = {"preset": model.preset(), "text": "={{ $json.chatInput }}", "dataVariable": "ai"}
    return node_task("temboryAiChat", {**parameters, "memory": True, "tools": [book]}, **task_options)


def test_a_chat_task_retried_after_its_tool_ran_answers_once_and_books_once(tembory):
    bookings = []

    def book(slot: str) -> dict:
        """Book a slot."""
        bookings.append(slot)
        return {"ref": "B-7"}

    call = Call("book", {"slot": "09:30"})
    with ScriptedModel([call, Reply(status=400), call, "Booked."]) as model:
        agent = booking_agent(model, book, retries=1)
        assert only(flow(lambda: agent([MESSAGE]))())["ai"]["text"] == "Booked."
    assert bookings == ["09:30"]
    assert [(turn.output, len(turn.tools)) for turn in turns(tembory)] == [("Booked.", 1)]


def take_turn(item, book, checkpoint=lambda step: None):
    opened = node_task(MEMORY, {"operation": "open", "waitTimeout": 0})([item])
    decided = node_task(GUARD, {"tool": "book", "arguments": {"slot": "={{ $json.slot }}"}})(opened)
    for _ in decided["default"]:
        book(item)
    reported = node_task(GUARD, {"operation": "report", "result": "B-7"})(decided)
    checkpoint("booked")
    node_task(MEMORY, {"operation": "write", "output": "Booked."})(reported["default"] + decided["repeat"])
    checkpoint("written")


@pytest.mark.parametrize(
    ("retried", "crash_after"),
    [
        ("task", "booked"),
        ("task", "written"),
        ("flow", "booked"),
        ("flow", "written"),
        ("grandparent", "booked"),
        ("task around a subflow", "written"),
    ],
)
def test_a_retry_leaves_one_turn_and_one_side_effect(tembory, retried, crash_after):
    bookings, crashes = [], []

    def checkpoint(step):
        if step == crash_after and not crashes:
            crashes.append(step)
            raise RuntimeError("The power went out.")

    def work():
        take_turn(MESSAGE, bookings.append, checkpoint)

    {
        "task": flow(lambda: task(work, retries=1)()),
        "flow": flow(work, retries=1),
        "task around a subflow": flow(lambda: task(lambda: flow(work)(), retries=1)()),
        "grandparent": flow(lambda: flow(lambda: flow(work)(), name="parent")(), retries=1),
    }[retried]()
    assert (len(crashes), len(bookings)) == (1, 1)
    [turn] = turns(tembory)
    assert [(call.name, call.result) for call in turn.tools] == [("book", "B-7")]


def test_equal_messages_in_one_flow_are_two_turns_and_stay_two_after_a_retry(tembory):
    write = node_task(MEMORY, {"operation": "write", "output": "Noted."})

    @flow(retries=1)
    def confirm_twice():
        write.map([[{"sessionId": session, "chatInput": "yes"}] for session in "abab"]).result()
        assert flow_run.run_count == 2

    confirm_twice()
    assert [len(turns(tembory, session)) for session in "ab"] == [2, 2]
    confirm_twice()
    assert len(turns(tembory)) == 4


def test_equal_messages_in_two_subflows_are_two_turns(tembory):
    subflow = flow(lambda: node_task(MEMORY, {"operation": "write"})([MESSAGE]), name="child")
    flow(lambda: [subflow(), subflow()])()
    assert len(turns(tembory)) == 2


@pytest.mark.parametrize("persisting", [False, True])
def test_the_second_of_two_equal_loads_sees_the_save_between_them(tembory, persisting, caplog):
    load, save = node_task(MEMORY), node_task(MEMORY, {"operation": "write", "output": "Done."})

    @flow
    def load_save_load():
        return [only(step([MESSAGE]))["memory"] for step in (load, save, load)]

    with temporary_settings({PREFECT_RESULTS_PERSIST_BY_DEFAULT: persisting}):
        before, _, after = load_save_load()
    assert [len(read["context"]["turns"]) for read in (before, after)] == [0, 1]
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
    with pytest.raises(TemboryError, match="cached result"):
        node_task(MEMORY, cache_policy=INPUTS)


def test_a_node_and_a_client_can_be_inputs_of_a_default_task(tembory, caplog):
    @task
    def step(memory_node, client, operation):
        parameters = {"operation": operation, "output": "Done."}
        return only(run_node(memory_node, parameters, [MESSAGE], credentials={"temboryApi": client}))[
            "memory"
        ]

    @flow
    def load_save_load():
        return [step(registry().node(MEMORY), tembory, operation) for operation in ("read", "write", "read")]

    assert len(load_save_load()[2]["context"]["turns"]) == 1
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


def test_a_workflow_file_runs_as_a_flow_that_can_be_retried_whole(tembory, tmp_path):
    results = workflow_flow(booking(tmp_path / "log", tmp_path / "crashed"), retries=1)([MESSAGE])
    assert only(results["Claim"], "repeat")["guard"]["result"] == {"ref": "B-7"}
    assert (tmp_path / "log").read_text() == "a 09:30\n"
    assert [turn.output for turn in turns(tembory)] == ["Booked B-7."]


def test_the_database_must_be_named_but_only_for_a_node_that_uses_it(monkeypatch, tmp_path):
    monkeypatch.setenv("TEMBORY_HOME", str(tmp_path / "home"))
    with pytest.raises(TemboryError) as refusal:
        flow(lambda: node_task(MEMORY)([MESSAGE]))()
    assert refusal.value.code == "database_not_named"
    assert not (tmp_path / "home").exists()
    assert only(flow(lambda: node_task("shout", {"text": "hi"})())()) == {"loud": "HI"}


def test_a_saved_block_names_the_database_and_no_secret_is_stored_in_clear(
    tembory, database_url, monkeypatch
):
    monkeypatch.delenv("TEMBORY_URL")
    TemboryCredentials(url=f"{database_url}&password=hunter2-db", api_key="hunter2-key").save("prod")
    document = workflow([node("Findable name", MEMORY, {"operation": "write"})])
    workflow_flow(document, credentials="prod")([{**MESSAGE, "output": "Stored in clear"}])
    assert len(turns(tembory)) == 1

    with ScriptedModel([Reply(status=401)]) as model:
        parameters = {"preset": {**model.preset(), "credential": "llm"}, "text": "Hi", "dataVariable": "ai"}
        ask = node_task("temboryAiChat", parameters, credentials={"llm": Secret(value="hunter2-llm")})
        assert flow(lambda: ask())(return_state=True).is_failed()
    assert model.requests[0].headers["authorization"] == "Bearer hunter2-llm"

    path = PREFECT_SERVER_DATABASE_CONNECTION_URL.value().split(":///")[1]
    with closing(sqlite3.connect(path)) as database:
        everything = "\n".join(database.iterdump())
    assert "Stored in clear" in everything
    assert "hunter2" not in everything


def test_a_block_that_was_never_saved_is_named():
    with pytest.raises(TemboryError, match="block named 'staging'"):
        flow(lambda: node_task(MEMORY, credentials="staging")([MESSAGE]))()


def test_the_example_books_once(tembory, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "prefect_flow.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("Booking 09:30") == 1
    assert "['Your reference is B-7.']" in printed


def test_an_n8n_agent_that_is_killed_after_its_booking_books_once(tembory, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/n8n-in-prefect/flow.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert (printed.count("The workshop books"), printed.count("Killing the worker")) == (1, 1)
    assert "{'output': 'You are booked for 09:30, under B-7.'}" in printed
    [conversation] = tembory.conversations()
    assert [turn.status for turn in turns(tembory, conversation.id)] == ["completed"]


def test_a_task_takes_earlier_nodes_as_items_or_as_their_tasks_results(tembory):
    first = node_task(MEMORY, {"operation": "read"})
    second = node_task(
        MEMORY, {"operation": "write", "output": "={{ $('A').item.json.slot }} {{ $('B').item.json.n }}"}
    )
    flow(lambda: second([MESSAGE], upstream={"A": first([MESSAGE]), "B": [{"n": 2}]}))()
    assert [turn.output for turn in turns(tembory)] == ["09:30 2"]


def documents(count=20):
    return [{"n": n, "file": {"name": f"{n}.txt", "text": f"Invoice {n}"}} for n in range(count)]


def reading(model, **more):
    preset, attached = model.preset(maxRetries=0), {"useInputVariable": True, "inputVariable": "file"}
    return {
        "preset": preset,
        "text": "={{ $json.n }}",
        "dataVariable": "ai",
        "resultFilter": "text",
        **attached,
        **more,
    }


def failing_once_on(*numbers):
    waiting = set(numbers)

    def reply(request):
        number = int(request.messages[-1]["content"].split()[0])
        if number in waiting:
            waiting.remove(number)
            return Reply(status=500)
        return f"Read {number}."

    return ScriptedModel(reply)


def answers(outlets):
    return [(item["json"]["n"], item["json"]["ai"]) for item in outlets["default"]]


BATCHES = {
    "task": lambda ask: flow(lambda items: node_task(CHAT, ask, retries=2)(items), name="batch"),
    "task, at once": lambda ask: flow(
        lambda items: node_task(CHAT, ask, retries=2, concurrency=4)(items), name="batch"
    ),
    "task, error outlet": lambda ask: node_task(CHAT, ask | {"onError": "errorOutlet"}, retries=2),
    "flow": lambda ask: flow(lambda items: node_task(CHAT, ask)(items), name="batch", retries=2),
    "own task": lambda ask: flow(
        lambda items: task(lambda: node_task(CHAT, ask)(items), retries=2)(), name="batch"
    ),
    "parent flow": lambda ask: flow(
        lambda items: flow(lambda: node_task(CHAT, ask)(items), name="inner")(), name="batch", retries=2
    ),
    "workflow": lambda ask: (
        lambda items: workflow_flow(workflow([node("Ask", CHAT, ask)]), retries=2)(items)["Ask"]
    ),
    "retryOnFail": lambda ask: node_task(CHAT, ask | {"retryOnFail": {"wait": 0}}),
}


@pytest.mark.parametrize("retried", BATCHES)
def test_twenty_documents_with_two_server_errors_cost_22_calls(retried):
    with failing_once_on(7, 15) as model:
        outlets = BATCHES[retried](reading(model))(documents())
    assert (len(model.requests), answers(outlets)) == (22, [(n, f"Read {n}.") for n in range(20)])
    assert outlets["default"][0]["json"]["file"] == documents()[0]["file"]


def test_a_damaged_file_costs_the_others_nothing_with_the_error_outlet_and_stops_them_without():
    items = documents()
    items[12]["file"] = {"name": "12.pdf", "data": b64encode(b"%PDF-1.7 cut off").decode()}
    with failing_once_on() as model:
        outlets = node_task(CHAT, reading(model, onError="errorOutlet"), retries=1)(items)
        assert (len(outlets["default"]), outlets["error"][0]["pairedItem"], len(model.requests)) == (
            19,
            {"item": 12},
            19,
        )
        with pytest.raises(TemboryError, match="item 12"):
            node_task(CHAT, reading(model), retries=1)(items)
    assert len(model.requests) == 19 + 12


@pytest.mark.parametrize("changes", ["file", "upstream"])
def test_an_item_whose_input_has_changed_runs_again(changes, tmp_path):
    class Reads(Node):
        name = "reads"
        parameters = {"type": "object", "properties": {"n": {}}}  # noqa: RUF012

        def run(self, step):
            return {"got": Path(step.json["path"]).read_text() + step.parameters["n"]}

    @flow(retries=1)
    def read():
        tries = {"file": "0", "upstream": "0", changes: str(flow_run.run_count)}
        (tmp_path / "in.txt").write_text(tries["file"])
        items, earlier = [{"path": str(tmp_path / "in.txt")}] * 2, {"U": [{"n": tries["upstream"]}]}
        outlets = node_task(Reads, {"n": "={{ $('U').item.json.n }}"})(items, upstream=earlier)
        assert flow_run.run_count == 2
        return samples.data(outlets["default"])

    assert read() == [{"got": "20" if changes == "file" else "02"}] * 2


def test_a_retry_that_a_condition_may_refuse_is_not_counted_on():
    with failing_once_on(1) as model:
        ask = node_task(
            CHAT, reading(model, onError="errorOutlet"), retries=2, retry_condition_fn=lambda *_: False
        )
        assert answers(flow(lambda: ask(documents(3)))()) == [(0, "Read 0."), (2, "Read 2.")]


def test_a_second_call_with_the_same_items_is_no_retry(project):
    with failing_once_on() as model:
        ask = node_task(CHAT, reading(model), retries=1)
        flow(lambda: [ask(documents(2) * 2), task(lambda: [ask(documents(2)) for _ in "ab"])()], retries=1)()
    assert len(model.requests) == 8


def test_the_batch_of_a_killed_worker_goes_on_where_it_was(tembory, database_url, dask_runner, tmp_path):
    block, log = TemboryCredentials(url=database_url, project=tembory.settings.project), tmp_path / "log"

    class Dies(Node):
        name = "dies"

        def run(self, step):
            with log.open("a") as file:
                file.write(str(step.index))
            if log.read_text() == "012":
                os.kill(os.getpid(), signal.SIGKILL)
            return {"total": f"plum-{step.index}"}

    outlets = flow(
        lambda: node_task(Dies, credentials=block).submit([{}] * 4).result(), task_runner=dask_runner
    )()
    assert (log.read_text(), samples.data(outlets["default"])) == (
        "01223",
        [{"total": f"plum-{n}"} for n in range(4)],
    )
    assert tables_holding(database_url, "plum-") == []


@pytest.fixture(scope="module")
def dask_runner():
    import dask
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),  # It can deadlock Python 3.11.7.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "5m"}),  # A restart may take over 15 s.
        LocalCluster(
            n_workers=2, threads_per_worker=2, env={"TEMBORY_LEASE_SECONDS": "3"}, **options
        ) as cluster,
    ):
        yield DaskTaskRunner(address=cluster.scheduler_address)


def test_conversations_mapped_over_dask_survive_a_killed_worker(tembory, database_url, dask_runner, tmp_path):
    log, killed = tmp_path / "effects", tmp_path / "killed"
    block = TemboryCredentials(url=database_url, project=tembory.settings.project)
    victim = f"c{CONVERSATIONS // 2}"

    def book(conversation: str, slot: str) -> str:
        """Book a slot."""
        with log.open("a") as effects:
            effects.write(f"{conversation} {slot}\n")
        if (conversation, slot) == (victim, "2") and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "B-7"

    def reply(request):
        last = request.messages[-1]
        if last["role"] == "tool":
            return "Answered."
        conversation, slot = last["content"].split()
        return Call("book", {"conversation": conversation, "slot": slot})

    with ScriptedModel(reply) as model:
        agent = booking_agent(model, book, credentials=block)
        batches = [
            [{"sessionId": f"c{number}", "chatInput": f"c{number} {slot}"} for slot in range(5)]
            for number in range(CONVERSATIONS)
        ]
        flow(lambda: agent.map(batches).result(), task_runner=dask_runner)()

    assert killed.exists()
    for batch in batches:
        stored = turns(tembory, batch[0]["sessionId"])
        assert [(turn.input, turn.status) for turn in stored] == [
            (item["chatInput"], "completed") for item in batch
        ]
    effects = log.read_text().splitlines()
    assert len(effects) == len(set(effects))
    # An action that the killed worker had claimed is never run again, whether it had its effect or not.
    unsettled = tembory.store.actions(statuses=["running", "unknown"])
    interrupted = {f"{action.conversation} {action.arguments['slot']}" for action in unsettled}
    assert f"{victim} 2" in interrupted
    assert len({*effects, *interrupted}) == 5 * CONVERSATIONS


def test_a_workflows_nodes_run_on_dask_workers(tembory, database_url, dask_runner):
    block = TemboryCredentials(url=database_url, project=tembory.settings.project)
    nodes = [node("Open", MEMORY, {"operation": "open"}), node("Write", MEMORY, {"operation": "write"})]
    workflow_flow(workflow(nodes, "Open>Write"), credentials=block, task_runner=dask_runner)(
        [MESSAGE, MESSAGE]
    )
    assert len(turns(tembory)) == 2
