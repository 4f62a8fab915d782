import gzip
import io
import json
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.contract.errors import NotFound
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.cursor import Cursor
from tembory_nodes.n8n.sources.documents import ExportedExecution, Scanner, unflatten
from tembory_nodes.n8n.sources.readers import File
from tests.replay.recordings import BOOKING, N8N, booking, execution, later, load, read, runs, save

THREE_ROUNDS = N8N / "2.41.1" / "three-rounds"
RECORDED = execution("non-ascii")
PRETTY = json.dumps(RECORDED, indent=2, ensure_ascii=False)
LINE = json.dumps(RECORDED, ensure_ascii=False)
LOGS = '[license SDK] Skipping\n[2026-01-05] ready\n{"level":"info"}\n{ code: 1 }\n\x1b[32mok\x1b[0m\n'


def content(turns):
    return [
        (turn.key, turn.at, turn.conversation, turn.input, turn.output, [c.call for c in turn.calls])
        for turn in turns
    ]


def read_bytes(folder, data, **settings):
    (folder / "saved").write_bytes(data.encode() if isinstance(data, str) else data)
    return read(folder / "saved", **settings)


@pytest.mark.parametrize(
    "path",
    [*N8N.glob("*/*/editor.json"), *N8N.glob("*/*/column-data.json"), *N8N.glob("*/*/output.txt")],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_every_form_gives_the_same_turns_and_two_forms_count_once(path):
    reference, _ = read(path.with_name("execution.json"))
    assert content(read(path)[0]) == content(reference)
    for both in ([path, path.with_name("execution.json")], [path.with_name("execution.json"), path]):
        assert read(*both) == (reference, [])


def test_the_api_lists_newest_first_and_replay_goes_by_time():
    assert read(N8N / "api-pages") == read(BOOKING)


def test_the_data_column_is_joined_with_the_workflow_column_beside_it():
    [turn], skipped = read(THREE_ROUNDS / "column-data.json", THREE_ROUNDS / "column-workflow.json")
    assert (turn.flags, skipped) == ([], [])
    assert turn.calls[-1].kind.kind == "read"


def test_rows_of_the_database_read_like_executions(tmp_path):
    data, workflow = (
        (THREE_ROUNDS / f"column-{name}.json").read_text("utf-8") for name in ("data", "workflow")
    )
    reference = read(THREE_ROUNDS / "execution.json")
    for columns in (
        {"data": data, "workflowData": workflow},
        {"data": json.loads(data), "workflowData": json.loads(workflow)},
    ):
        assert read_bytes(tmp_path, json.dumps([{"executionId": 99, **columns}])) == reference


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(PRETTY.encode("utf-8-sig"), id="BOM"),
        pytest.param(PRETTY.encode("utf-16"), id="UTF-16"),
        pytest.param(PRETTY.encode("utf-16-be"), id="UTF-16 without BOM"),
        pytest.param(PRETTY.encode("utf-32"), id="UTF-32"),
        pytest.param(PRETTY.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(f"{LOGS}{PRETTY}\nDone.\n", id="log lines"),
        pytest.param(f"{LOGS}{PRETTY}".replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(f"Result: {PRETTY}", id="label on the same line"),
        pytest.param(f"```json\n{PRETTY}\n```", id="fence"),
        pytest.param(f"[{PRETTY}]", id="array"),
        pytest.param(f"{LINE}\n\n\ufeff{LINE}\n", id="JSON Lines"),
        pytest.param(LINE + LINE, id="concatenated"),
        pytest.param(f'[{{"nextCursor": null, "data": [{LINE}]}}]', id="array of pages"),
        pytest.param(f'[{{"json": {LINE}}}]', id="n8n items"),
        pytest.param(json.dumps(PRETTY), id="as a string"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data, tmp_path):
    assert read_bytes(tmp_path, data) == read(N8N / "2.41.1" / "non-ascii" / "execution.json")


def test_a_file_saved_as_ansi_is_read_and_flagged(tmp_path):
    [turn], _ = read_bytes(tmp_path, PRETTY.encode("cp1252", "replace"))
    assert turn.input.startswith("Olá! Quanto custa a revisão")
    assert turn.flags == ["encoding_guessed"]


@given(st.integers(1, 3000))
def test_where_the_pieces_of_a_stream_end_makes_no_difference(size):
    recorded = execution("greeting") | {"number": -12.5e3, "text": "é😀\\"}
    stream = io.StringIO(LOGS + json.dumps([recorded] * 2, indent=1))
    scanner = Scanner(Cursor(lambda wanted: stream.read(size + 300)), Settings.load())
    assert list(scanner.scan()) == [ExportedExecution(recorded)] * 2


@given(st.integers(2, len(PRETTY.encode()) - 1))
def test_a_file_cut_anywhere_is_named_as_cut_off(tmp_path_factory, length):
    turns, [reason] = read_bytes(tmp_path_factory.mktemp("cut"), PRETTY.encode()[:length])
    assert not turns
    assert "cut off" in reason
    assert "includeData=true" in reason


def test_the_whole_executions_around_a_broken_one_still_replay(tmp_path):
    lines = [json.dumps(booking(turn)) for turn in (1, 2, 3)]
    turns, [reason] = read_bytes(tmp_path, "\n".join([lines[0], lines[1][:5000], lines[2]]))
    assert [turn.execution for turn in turns] == ["109", "111"]
    assert "line 2" in reason
    turns, [reason] = read_bytes(tmp_path, f"[{','.join(lines)}"[:-100])
    assert [turn.execution for turn in turns] == ["109", "110"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((THREE_ROUNDS / "column-workflow.json").read_bytes(), "workflow export"),
        ((N8N / "no-data/list.json").read_bytes(), "without its data"),
        ((N8N / "no-data/crashed.json").read_bytes(), "crashed"),
        ((N8N / "no-data/running.json").read_bytes(), "has not finished"),
        (b"", "empty"),
        (gzip.compress(LINE.encode()), "Unpack"),
        (b"<!DOCTYPE html><p>Sign in", "web page"),
        (b'{"message":"unauthorized"}', "API key"),
        (bytes(range(256)), "not an n8n execution"),
        (b'[{"resultData":"9"}]', "entry that is missing"),
        (b'{"data":{"workflowData":{},"data":"[{\\"resultData"}}', "cut off"),
        (b"[" * 100_000, "max_json_depth"),
        (b'{"a":' * 100_000, "max_json_depth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_replay_names_its_cause_and_the_others_still_do(data, cause, tmp_path):
    (tmp_path / "bad.json").write_bytes(data)
    save(tmp_path, RECORDED)
    turns, [reason] = read(tmp_path)
    assert len(turns) == 1
    assert cause in reason


def test_the_limits_are_refused_by_name(tmp_path):
    assert "max_recording_bytes" in read_bytes(tmp_path, LINE, max_recording_bytes=1000)[1][0]
    deep = execution("greeting")
    runs(deep, "AI Agent")[0]["hints"] = json.loads("[" * 200 + "]" * 200)
    assert "max_json_depth" in read_bytes(tmp_path, json.dumps(deep))[1][0]
    assert read_bytes(tmp_path, json.dumps(deep), max_json_depth=210)[0]


def test_flatted_data_may_be_circular_but_may_not_explode(tmp_path):
    circular = [{"resultData": "1"}, {"error": "2"}, {"cause": "2", "n": 1}]
    assert unflatten(circular, Settings.load()) == {"resultData": {"error": {"cause": "[Circular]", "n": 1}}}
    bomb = [{"resultData": "1"}, *([str(index + 1)] * 2 for index in range(1, 80)), "x"]
    assert "would unfold" in read_bytes(tmp_path, json.dumps(bomb))[1][0]
    chain = [{"resultData": "1"}, *([str(index + 1)] for index in range(1, 5000)), "x"]
    assert "max_json_depth" in read_bytes(tmp_path, json.dumps(chain))[1][0]


def test_a_long_list_is_never_in_memory_whole(tmp_path):
    entry = json.dumps(execution("greeting") | {"padding": "x" * 200_000})
    path = tmp_path / "page.json"
    path.write_text(f'{{"data": [{",".join([entry] * 150)}]}}')
    tracemalloc.start()
    count = sum(isinstance(found, ExportedExecution) for found in File(path).read(Settings.load()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 150
    assert peak < path.stat().st_size / 3


def test_executions_of_two_installations_may_share_an_id(tmp_path):
    first = load(BOOKING / "turn-1.json")
    assert len(read(save(tmp_path, first, later(first, first["id"], hours=1)))[0]) == 2


def test_two_executions_of_the_same_moment_stay_two(tmp_path):
    turns, _ = read(save(tmp_path, booking(1), booking(1) | {"id": "7"}))
    assert len({turn.key for turn in turns}) == 2


def test_a_folder_is_read_once_whatever_lies_in_it(tmp_path):
    path = save(tmp_path, RECORDED)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to(tmp_path / "gone")
    turns, [reason] = read(tmp_path, path)
    assert len(turns) == 1
    assert "can't be read" in reason
    with pytest.raises(NotFound, match="gone"):
        read(tmp_path / "gone")
