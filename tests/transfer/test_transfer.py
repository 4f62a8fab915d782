"""`tembory conversations import`, given an export that has been through other hands."""

import json

import pytest

from tembory_nodes import Tembory
from tests.cli.operating import attempt, printed
from tests.support import booking


@pytest.fixture
def exported(tembory):
    for id in "abc":
        chat = tembory.conversation(id)
        chat.write(booking(input="Olá"))
        chat.write(booking("10:00"))
        chat.guard.run("mail", {}, lambda claim: "sent")
    return list(tembory.export())


@pytest.fixture
def copy(project):
    return Tembory(project=f"{project}-copy")


@pytest.mark.parametrize(
    "save",
    [
        lambda exported: json.dumps(exported, indent=2, ensure_ascii=False).encode("utf-8-sig"),
        lambda exported: "\n".join(json.dumps(each, indent=2) for each in exported).encode(),
        lambda exported: "\r\n\r\n".join(map(json.dumps, exported)).encode("utf-16"),
    ],
    ids=["as one list", "through jq", "through PowerShell"],
)
def test_an_export_reads_the_same_however_it_was_saved(exported, copy, tmp_path, save):
    (file := tmp_path / "export").write_bytes(save(exported))
    printed("conversations", "import", file, "--project", copy.project)
    assert list(copy.export()) == exported


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda line: line[: line.rindex("hash")], "The JSON is damaged"),
        (lambda line: line.replace("tembory-export/1", "tembory-export/2"), "upgrade tembory-nodes"),
        (lambda line: line.replace('"revision": 2', '"revision": 1'), "revisions must rise"),
        (lambda line: line.replace('"succeeded"', '"fine"'), "actions.0.action.status"),
        # Only the database finds this one, after it has taken the turns.
        (lambda line: line.replace('"attempt": 1', f'"attempt": {2**40}'), "out of range"),
    ],
)
def test_a_broken_line_is_named_and_only_the_others_are_stored(exported, copy, tmp_path, damage, reason):
    first, second, third = map(json.dumps, exported)
    (file := tmp_path / "export").write_text("\n".join([first, damage(second), third]))
    done = attempt("conversations", "import", file, "--project", copy.project, "--json")
    [refused] = json.loads(done.output)["refused"]
    assert (done.status, refused["line"]) == (1, 2)
    assert reason in refused["reason"]
    assert list(copy.export()) == [exported[0], exported[2]]


def test_turns_that_are_set_aside_count_as_new_and_then_as_there(exported, tembory, copy, tmp_path):
    tembory.conversation("a").rewind("t2")
    (file := tmp_path / "export").write_text(json.dumps(list(tembory.export())))
    first, again = (printed("conversations", "import", file, "--project", copy.project) for _ in range(2))
    assert first.strip() == "Imported 6 new turns in 3 conversations."
    assert again.strip() == "Imported 0 new turns in 3 conversations. Already there: 6 turns."
