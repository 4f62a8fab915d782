import copy

import pytest

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import as_text
from tembory_nodes.n8n.frames import read_frame
from tests.replay.recordings import N8N, SCENARIOS, described, expected_calls, load, scenario_id

LIVE = [folder for folder in SCENARIOS if (folder / "frames.json").exists()]


def passes(name):
    return load(N8N / "2.41.1" / name / "frames.json")


def invocations(folder):
    return [each for each in load(folder / "expected.json") if each["parent_agent"] is None]


@pytest.mark.parametrize("folder", LIVE, ids=scenario_id)
def test_the_passes_give_each_item_its_own_calls_and_stay_unchanged(folder):
    frames = load(folder / "frames.json")
    untouched = copy.deepcopy(frames)
    for expected in invocations(folder):
        frame = read_frame(frames, expected["item"], agent=expected["agent"], run=expected["run"])
        assert described(frame.calls) == expected_calls(expected)
        assert frame.output == expected["output"]
        for call, seen in zip(frame.calls, expected["tool_calls"], strict=True):
            outcome = call.result if call.error is None else [{"error": call.error}]
            assert seen["result_seen_by_model"] in (as_text(outcome), None)
    assert frames == untouched


@pytest.mark.parametrize("folder", LIVE, ids=scenario_id)
def test_the_last_frame_alone_gives_no_foreign_call_and_warns_of_missing_ones(folder):
    for expected in invocations(folder):
        own = [each for each in load(folder / "frames.json") if each["node"] == expected["agent"]]
        last = [each for each in own if each["runIndex"] == expected["run"]][-1]
        frame = read_frame(last["received"], expected["item"])
        assert all(call in expected_calls(expected) for call in described(frame.calls))
        if "actions" not in last.get("returned", ()) and described(frame.calls) != expected_calls(expected):
            assert any("may be missing" in warning for warning in frame.warnings)


def test_an_earlier_round_keeps_its_type_argument_and_does_not_take_the_call_id_for_one():
    frame = passes("three-rounds")[-1]["received"]
    step = frame["metadata"]["previousRequests"][0]["action"]
    step["messageLog"][0]["kwargs"]["tool_calls"][0]["args"]["type"] = "refund"
    read = read_frame(frame)
    assert read.calls[0].arguments == {"email": "mira@example.com", "type": "refund"}
    assert "argument named id" in read.warnings[0]


def test_rounds_that_the_frame_does_not_number_are_flagged():
    frame = passes("three-rounds")[-1]["received"]
    frame["metadata"]["previousRequests"] *= 2
    assert any("doesn't number" in warning for warning in read_frame(frame).warnings)


def test_a_later_item_is_not_given_steps_that_may_be_another_items():
    frame = passes("three-rounds")[-1]["received"]
    frame["metadata"]["itemIndex"] = frame["actionResponses"][0]["action"]["metadata"]["itemIndex"] = 1
    assert [call.name for call in read_frame(frame, 1).calls] == ["Calculator"]


@pytest.mark.parametrize("index", [-1, 3, True, 1.0, "0", None])
def test_an_item_that_does_not_exist_is_refused(index):
    with pytest.raises(InvalidInput) as raised:
        read_frame(passes("batch"), index)
    assert raised.value.code == "invalid_item_index"


@pytest.mark.parametrize(
    ("name", "selection"),
    [("two-agents", {}), ("loop", {}), ("batch", {"agent": "Other"}), ("batch", {"execution": "other"})],
)
def test_passes_of_another_agent_run_or_execution_are_never_mixed_in(name, selection):
    with pytest.raises(InvalidInput) as raised:
        read_frame(passes(name), **selection)
    assert raised.value.code == "foreign_frame"


def test_a_missing_pass_is_reported_and_a_repeated_one_refused():
    first, second, third, fourth = passes("three-rounds")
    assert "round 1" in read_frame([first, second, fourth]).warnings[0]
    with pytest.raises(InvalidInput, match="out of order"):
        read_frame([first, second, second, third])


def test_an_unknown_frame_is_read_as_messages():
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    for frame in (messages, {"messages": messages}):
        read = read_frame(frame)
        assert (read.input, read.output) == ("Hi", "Hello")
        assert "Tool calls may be missing" in read.warnings[0]


@pytest.mark.parametrize("frame", [None, [], "text", {"steps": []}, [1], {"actionResponses": [{"v": 4}]}])
def test_anything_else_gives_no_calls_and_says_so(frame):
    read = read_frame(frame)
    assert read.calls == []
    assert "Tool calls may be missing" in read.warnings[0]
