"""Long-lived processes outlast a database that goes away."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tembory_nodes import Tembory, ToolPolicy
from tests.support import refused


def test_the_worker_reports_a_result_once_the_database_is_back_and_goes_on(postgres, owner, tmp_path):
    (tmp_path / "shop.py").write_text("def refund(order):\n    print(flush=True)\n    return input()\n")
    tembory = Tembory()
    chat = tembory.conversation("c")

    def approve(order):
        tembory.approve(
            chat.guard.claim("refund", {"order": order}, policy=ToolPolicy(approval=True)).action.id
        )

    def let_the_tool_return(result):
        print(result, file=worker.stdin, flush=True)

    approve("A-1")
    command = [Path(sys.executable).with_name("tembory"), "actions", "work", "--json", "--interval", "0.02"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    impatient = os.environ | {"TEMBORY_RECONNECT_SECONDS": "0.05"}
    with subprocess.Popen(
        [*command, "--tool", "shop.py:refund"], cwd=tmp_path, env=impatient, text=True, **pipes
    ) as worker:
        try:
            assert worker.stdout.readline() == "\n"  # The tool has started.
            postgres.stop()
            try:
                let_the_tool_return("F-1")
                logged = next(line for line in worker.stderr if "(refund)" in line)
            finally:
                postgres.start()
            assert "has run, and the store is away" in logged
            approve("A-2")
            let_the_tool_return("F-2")
            printed = (json.loads(line)["result"] for line in worker.stdout if line.strip())
            assert [next(printed), next(printed)] == ["F-1", "F-2"]
        finally:
            worker.kill()
    assert [turn.tools[0].result for turn in chat.turns()] == ["F-1", "F-2"]


def test_an_outage_gives_one_error_and_no_stream_of_warnings(postgres, owner, caplog):
    chat = Tembory(reconnect_seconds=0.5).conversation("c")
    chat.read()
    postgres.stop()
    try:
        refused("store_unavailable", chat.read)
    finally:
        postgres.start()

    assert [record.getMessage() for record in caplog.records if record.name == "psycopg.pool"] == []
