import json
import os

import pytest

from tembory_nodes import Tembory, Turn
from tembory_nodes.testing import Reply, ScriptedModel
from tests.cli.operating import as_json, attempt, refusal
from tests.support import TopicEmbedder, small_talk

OPTIONS = ["--embedder", "topics", "--space", "test/topics/1"]


@pytest.fixture
def model(chat, monkeypatch):
    """It refuses the request whose number is `fails_at`."""

    def embed(request):
        if len(model.requests) == model.fails_at:
            return Reply(status=401)
        vectors = TopicEmbedder().embed_documents(request.body["input"])
        return Reply(body={"data": [{"embedding": vector} for vector in vectors]})

    small_talk(chat, 39, reading=False)
    chat.write(Turn(input="We got a puppy"))
    with ScriptedModel(embed) as model:
        model.fails_at = None
        monkeypatch.setenv("TEMBORY_PRESETS", json.dumps({"topics": model.preset()}))
        yield model


def test_reindex_logs_its_progress_and_resumes_after_a_failure(model, chat):
    model.fails_at = 2
    said = refusal("reindex", *OPTIONS)
    assert said.startswith("Embedding: 32 of 40 turns\nStopped after 32 turns")
    assert "Error: Embedding space test/topics/1" in said
    done = attempt("reindex", *OPTIONS, "--json")
    assert json.loads(done.output) == {"embedded": 8, "space": "test/topics/1"}
    assert [len(request.body["input"]) for request in model.requests] == [64, 15, 15]  # Passages.
    assert as_json("reindex", *OPTIONS)["embedded"] == 0
    client = Tembory(embedder="topics", embedding_space="test/topics/1")
    assert "puppy" in str(client.conversation(chat.id).search("dog")[0])


def test_a_terminal_gets_a_progress_bar(model, cli):
    done = cli("reindex", *OPTIONS, env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"})
    assert "40/40" in done.stderr
    assert "Embedded 40 turns" in done.stdout


def test_it_says_which_setting_is_missing(project):
    assert "There is no embedder" in refusal("reindex")
    assert "provider/model/revision" in refusal("reindex", "--embedder", "topics")
