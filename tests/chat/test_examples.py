import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tembory_nodes.testing import Call, ScriptedModel
from tests.chat.support import ROOT

INVOICE = {
    "number": "A-17",
    "date": "2026-11-03",
    "currency": "EUR",
    "total": 120.5,
    "lines": [{"description": "Desk lamp", "quantity": 2, "unitPrice": 45}],
}
MESSAGE = json.dumps({"sessionId": "ana", "messageId": "1", "chatInput": "Book Monday at 09:30."})
DIE_ONCE = """
    if not Path("died").exists():
        Path("died").touch()
        __import__("os").kill(__import__("os").getpid(), 9)
    return booking
"""


@pytest.fixture
def enter(tmp_path, monkeypatch):
    def enter(example, model):
        monkeypatch.chdir(shutil.copytree(ROOT / "examples" / example, tmp_path / example))
        monkeypatch.delenv("TEMBORY_CONFIG")
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")

    return enter


def test_the_invoice_becomes_validated_json(enter, cli):
    with ScriptedModel([json.dumps(INVOICE | {"date": "3 November 2026"}), json.dumps(INVOICE)]) as model:
        enter("invoice", model)
        done = cli("run", "workflow.json", "--input", '{"file": "invoice.pdf"}', "--json")
    assert json.loads(done.stdout)["nodes"]["Extract"]["default"][0]["json"]["invoice"] == INVOICE
    assert "Total: 120.50 EUR" in model.requests[0].messages[1]["content"]


@pytest.mark.parametrize(("killed", "told"), [("after the tool", "B-"), ("before its report", "unknown")])
def test_the_booking_agent_books_once_although_it_is_killed_and_rerun(
    killed, told, enter, cli, project, monkeypatch
):
    def forgetful_model(request):
        if request.messages[-1]["role"] == "user":
            return Call("book", {"day": "2027-01-04", "time": "09:30"})
        first.kill()
        return request.messages[-1]["content"]

    monkeypatch.setenv("TEMBORY_LEASE_SECONDS", "1")
    arguments = ["run", "workflow.json", "--input", MESSAGE, "--json"]
    with ScriptedModel(forgetful_model) as model:
        enter("booking", model)
        # Without its own check for a taken time, only the guard keeps the tool from booking twice.
        source = Path("tools.py").read_text().replace("if time not in free_times(day):", "if False:")
        Path("tools.py").write_text(
            source if told == "B-" else source.replace("\n    return booking\n", DIE_ONCE)
        )
        first = subprocess.Popen([Path(sys.executable).with_name("tembory"), *arguments])
        assert first.wait(120) == -9
        done = cli(*arguments)
    assert len(json.loads(Path("bookings.json").read_text())) == 1
    assert told in json.loads(done.stdout)["nodes"]["Agent"]["default"][0]["json"]["reply"]
