import json
import math
import subprocess
import sys
import threading

import pytest

from tembory_nodes import Execution
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import run
from tests.support import outlive_lease, tables_holding

STARTER = """
import asyncio, json, os, sys, threading
from tembory_nodes import run_node

async def look() -> str:
    return await asyncio.to_thread(str, "Seen.")

parameters = {"preset": json.loads(sys.argv[1]), "text": "Hi", "dataVariable": "answer", "tools": [look]}
print(json.dumps(run_node("temboryAiChat", {**parameters, "inProgressAfter": 0}, [{"json": {"n": 1}}])), flush=True)
threading._register_atexit(os.close, 1)
"""

pytestmark = pytest.mark.usefixtures("project")


def start_elsewhere(model):
    """Returns once the script has ended, which the process shows by closing its output."""
    command = [sys.executable, "-c", STARTER, json.dumps(model.preset())]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with process.stdout:
        [item] = json.loads(process.stdout.read())["inProgress"]
    return process, item["json"]


def held(release, *steps):
    steps = iter(steps)
    return lambda request: release.wait(60) and next(steps)


def test_another_process_collects_a_slow_call_with_one_model_call_in_all(monkeypatch, database_url, project):
    monkeypatch.setenv("TEMBORY_LEASE_SECONDS", "1")
    release = threading.Event()
    with ScriptedModel(held(release, '{"total": 12}')) as model:
        process, item = start_elsewhere(model)
        outlive_lease(database_url, project, "records", ends="updated_at + interval '1 s'")
        assert run(model, item, inProgressAfter=0) == ("inProgress", item)
        release.set()
        assert process.wait(60) == 0
        assert run(model, item, resultFilter="json") == ("default", {"n": 1, "answer": {"total": 12}})
    assert len(model.requests) == 1


@pytest.mark.usefixtures("ordinary_exit")
def test_the_first_process_still_runs_tools_after_its_script_has_ended():
    release = threading.Event()
    with ScriptedModel(held(release, Call("look"), "Done.")) as model:
        process, item = start_elsewhere(model)
        release.set()
        process.wait(60)
        assert run(model, item, resultFilter="text")[1]["answer"] == "Done."
    assert model.requests[1].messages[-1]["content"] == "Seen."


def test_polling_ends_in_an_error_once_the_worker_has_died(monkeypatch):
    monkeypatch.setenv("TEMBORY_LEASE_SECONDS", "0.5")
    with ScriptedModel([Reply(delay_seconds=math.inf)]) as model:
        process, item = start_elsewhere(model)
        process.kill()
        process.wait()
        outlet, data = run(model, item, inProgressAfter=30_000)
    assert (outlet, data["answer"]["error"]["code"]) == ("error", "worker_died")


def test_a_quick_call_leaves_by_the_default_outlet():
    with ScriptedModel(["ok"]) as model:
        assert run(model, inProgressAfter=30_000, resultFilter="text") == ("default", {"answer": "ok"})


def test_only_its_owner_collects_a_handle_and_a_failure_arrives_as_one():
    release, ana = threading.Event(), Execution(user={"name": "ana"})
    with ScriptedModel(held(release, Reply("Cut", finish="length"))) as model:
        _, item = run(model, inProgressAfter=0, execution=ana)
        release.set()
        assert run(model, item)[1]["answer"]["error"]["code"] == "unknown_handle"
        outlet, data = run(model, item, inProgressAfter=30_000, execution=ana)
    assert (outlet, data["error"]["code"], data["answer"]["text"]) == ("error", "reply_cut_off", "Cut")


def test_a_workflow_waits_where_in_progress_is_not_connected(cli, tmp_path):
    with ScriptedModel([Reply("Late.", delay_seconds=0.5)]) as model:
        parameters = {"preset": model.preset(), "text": "Hi", "dataVariable": "a", "inProgressAfter": 0}
        node = {"name": "Ask", "type": "temboryAiChat", "parameters": parameters}
        (tmp_path / "slow.json").write_text(json.dumps({"nodes": [node]}))
        [item] = json.loads(cli("run", tmp_path / "slow.json", "--json").stdout)["nodes"]["Ask"]["default"]
    assert (item["json"]["a"]["text"], len(model.requests)) == ("Late.", 1)


def test_a_result_that_waits_to_be_polled_keeps_nothing_readable_that_a_redactor_hides(pin, database_url):
    release = threading.Event()
    with ScriptedModel(held(release, f"It is {pin}.")) as model:
        _, item = run(model, inProgressAfter=0)
        release.set()
        assert run(model, item, inProgressAfter=30_000, resultFilter="text")[1]["answer"] == f"It is {pin}."
    assert tables_holding(database_url, pin) == []
