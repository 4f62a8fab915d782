import json
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from tembory_nodes.testing import Call, Reply, ScriptedModel


@pytest.fixture
def use(monkeypatch):
    return lambda model: monkeypatch.setenv("TEMBORY_PRESETS", json.dumps({"default": model.preset()}))


def test_memory_survives_a_restart_and_replies_stay_text(cli, use, project, tmp_path):
    (tmp_path / "mine.py").write_text("def order() -> str:\n    return 'A-4417'\n")
    with ScriptedModel([Call("order"), "[bold]Found\x1b[2J", Reply(status=401), "A-4417."]) as model:
        use(model)
        first = cli("chat", "--tool", f"{tmp_path}/mine.py:order", input="={{ 1 }}\n\nAgain\n", check=False)
        second = cli("chat", "Which order?")
    assert (first.stdout, first.returncode, second.stdout) == ("[bold]Found\\x1b[2J\n", 1, "A-4417.\n")
    assert "Check the API key" in first.stderr
    assert model.requests[0].messages[-1]["content"] == "={{ 1 }}"
    assert "A-4417" in json.dumps(model.requests[3].body)


def test_without_a_model_it_says_how_to_set_one_up(cli):
    assert "OPENAI_API_KEY" in cli("chat", check=False).stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_the_answer_shows_as_it_comes_and_a_signal_leaves_a_stored_turn(use, tembory, ending):
    def half():
        yield b'data: {"choices": [{"delta": {"content": "We open "}}]}\n\n'
        ended.wait(60)

    ended = threading.Event()
    with ScriptedModel([Reply(body=half())]) as model:
        use(model)
        command = [Path(sys.executable).with_name("tembory"), "chat", "When?"]
        heed_it = partial(signal.signal, ending, signal.SIG_DFL)  # A background job ignores some.
        with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=heed_it) as process:
            assert process.stdout.read(8) == b"We open "
            process.send_signal(ending)
            assert process.wait(30) == 128 + ending
        ended.set()
    assert [(turn.status, turn.input) for turn in tembory.conversation("terminal").turns()] == [
        ("failed", "When?")
    ]
