import json
import runpy
from pathlib import Path

import pytest

from tembory_nodes.testing import Reply, ScriptedModel
from tests.cli.operating import as_json, refusal
from tests.engines.workflow_samples import MEMORY, node, workflow
from tests.nodes.samples import only

EXAMPLES = Path(__file__).parents[2] / "examples"
BOOKING = EXAMPLES / "workflows" / "booking.json"


@pytest.fixture
def saving(tmp_path):
    nodes = [node("Save", MEMORY, {"operation": "write", "output": "={{ $vars.reply ?? 'OK' }}"})]
    (tmp_path / "save.json").write_text(json.dumps(workflow(nodes)))
    return tmp_path / "save.json"


def test_the_booking_example_shows_each_outlet_and_books_once(cli, tembory):
    shown = cli("run", BOOKING, "--input", BOOKING.with_name("booking-messages.jsonl")).stdout
    assert "default: 1 item → Booking system" in shown
    assert "repeat: 1 item → Write turn" in shown
    first, second = tembory.conversation("mira").turns()
    assert first.output == second.output


def test_the_agent_example_remembers_between_runs(cli, tembory, tmp_path, monkeypatch):
    with ScriptedModel(["Noted.", "It is 4417."]) as model:
        preset = "\n".join(f"{name} = {json.dumps(value)}" for name, value in model.preset().items())
        (tmp_path / "tembory.toml").write_text(f"[presets.scripted]\n{preset}")
        monkeypatch.setenv("TEMBORY_CONFIG", str(tmp_path / "tembory.toml"))
        for text in ("My order is 4417.", "Which order?"):
            message = json.dumps({"sessionId": "mira", "chatInput": text})
            cli("run", BOOKING.with_name("agent.json"), "--var", "preset=scripted", "--input", message)
    assert json.dumps(model.requests[1].messages).count("4417") == 1
    assert [turn.output for turn in tembory.conversation("mira").turns()] == ["Noted.", "It is 4417."]


def test_a_run_is_retried_under_its_execution_id(cli, tembory, saving):
    arguments = ["run", saving, "--input", "-", "--var", "reply=a=b", "--json"]
    message = json.dumps([{"json": {"sessionId": "a", "chatInput": "Hi"}}])
    first = json.loads(cli(*arguments, input=message).stdout)
    again = json.loads(cli(*arguments, "--execution-id", first["execution"], input=message).stdout)
    assert only(again["nodes"]["Save"], "duplicate")["memory"]["output"] == "a=b"
    assert len(list(tembory.conversation("a").turns())) == 1


def test_a_failed_run_exits_with_its_cause_and_still_prints_the_outlets(cli, tembory, saving):
    done = cli("run", saving, "--input", '{"chatInput": "Hi"}', "--json", check=False)
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["error"]["code"]) == (1, "no_conversation_id")
    assert len(printed["nodes"]["Save"]["error"]) == 1
    assert "Node 'Save' failed on item 0" in done.stderr


def test_an_items_text_cannot_steer_the_terminal(cli, tembory, saving):
    message = json.dumps({"sessionId": "a", "chatInput": "[bold]Hi", "\x1b[2J": "\x9b2J"})
    shown = cli("run", saving, "--input", message).stdout
    assert "[bold]Hi" in shown
    assert not {"\x1b", "\x9b"} & set(shown)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "hello"], "neither a file nor JSON"),
        (["--credentials", "none.json"], "Cannot read none.json"),
    ],
)
def test_wrong_arguments_are_explained(cli, saving, arguments, message):
    assert message in cli("run", saving, *arguments, check=False).stderr


def test_a_nodes_schema_is_printed_by_name(cli):
    shipped = EXAMPLES.with_name("node_schemas") / "temboryActionGuardV2.json"
    assert json.loads(cli("nodes", "schema", "temboryActionGuardV2").stdout) == json.loads(
        shipped.read_bytes()
    )


def test_the_example_dag_runner_retries_without_a_second_turn(tembory, capsys):
    runpy.run_path(str(EXAMPLES / "dag_runner.py"), run_name="__main__")
    assert capsys.readouterr().out.count("4417") == 2
    assert len(list(tembory.conversation("dag-example").turns())) == 1


def test_the_example_dag_runner_pairs_items_and_drops_none_quietly(tembory):
    run_dag = runpy.run_path(str(EXAMPLES / "dag_runner.py"))["run_dag"]
    write = {"operation": "write", "output": "={{ $('Open').item.json.sessionId }}"}
    nodes = {
        "Open": ("temboryAgentMemoryV2", {"operation": "open"}),
        "Write": ("temboryAgentMemoryV2", write),
    }
    edges, items = [("Open", "default", "Write")], [{"sessionId": name, "chatInput": "Hi"} for name in "abb"]
    run_dag(nodes, edges, items[:2], None)
    assert [next(tembory.conversation(name).turns()).output for name in "ab"] == ["a", "b"]
    with pytest.raises(RuntimeError, match="busy"):
        run_dag(nodes, edges, items, None)
    for name in "ab":  # The crash has left neither of them held.
        with tembory.conversation(name).turn("Next", wait_seconds=0) as turn:
            turn.output = "Done."
        assert [turn.status for turn in tembory.conversation(name).turns()] == [
            "completed",
            "failed",
            "completed",
        ]


def test_a_long_batch_shows_its_progress_and_a_bad_item_costs_no_other(cli, tmp_path):
    with ScriptedModel(lambda request: Reply("Read.", delay_seconds=0.3)) as model:
        ask = {
            "preset": model.preset(),
            "text": "={{ $json.text }}",
            "dataVariable": "ai",
            "onError": "errorOutlet",
        }
        (tmp_path / "batch.json").write_text(
            json.dumps({"nodes": [{"name": "Ask", "type": "temboryAiChat", "parameters": ask}]})
        )
        items = json.dumps([{}, *[{"text": "Read it"}] * 9])
        done = cli(
            "run", tmp_path / "batch.json", "--input", items, "--concurrency", 2, "--json", check=False
        )
    outlets = json.loads(done.stdout)["nodes"]["Ask"]
    assert (done.returncode, len(outlets["default"]), len(outlets["error"])) == (1, 9, 1)
    assert "Ask: 10/10 items, 1 failed" in done.stderr


def test_a_retry_under_the_same_id_runs_only_the_unfinished_items(tmp_path, project):
    with ScriptedModel(["One.", Reply(status=400), "Three.", "Two."]) as model:
        ask = {
            "preset": model.preset(),
            "text": "={{ $json.n }}",
            "dataVariable": "ai",
            "resultFilter": "text",
        }
        (file := tmp_path / "batch.json").write_text(
            json.dumps({"nodes": [{"name": "Ask", "type": "temboryAiChat", "parameters": ask}]})
        )
        command = ("run", file, "--input", '[{"n": 1}, {"n": 2}, {"n": 3}]', "--execution-id", "night-1")
        assert "provider_rejected" in refusal(*command)
        outlets = as_json(*command)["nodes"]["Ask"]
    assert [item["json"]["ai"] for item in outlets["default"]] == ["One.", "Two.", "Three."]
