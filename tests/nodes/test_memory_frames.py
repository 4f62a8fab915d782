import pytest

from tembory_nodes import run_node
from tests.nodes.samples import only
from tests.replay.recordings import N8N, SCENARIOS, described, expected_calls, load, scenario_id

LIVE = [folder for folder in SCENARIOS if (folder / "frames.json").exists()]
WRITE = {"operation": "write", "frame": "={{ $json.frames }}"}


@pytest.mark.parametrize("folder", LIVE, ids=scenario_id)
def test_a_live_frame_stores_its_own_calls_and_no_other_items_or_agents(tembory, folder):
    frames = load(folder / "frames.json")
    for number, expected in enumerate(load(folder / "expected.json")):
        if expected["parent_agent"] is None:
            selection = {"agent": expected["agent"], "run": expected["run"], "itemIndex": expected["item"]}
            item = {"sessionId": f"s{number}", "chatInput": expected["input"], "frames": frames}
            only(run_node("temboryAgentMemoryV2", {**WRITE, **selection}, [item]))
            [turn] = tembory.conversation(f"s{number}").turns()
            assert described(turn.tools) == expected_calls(expected)
            assert (turn.input, turn.output) == (expected["input"], expected["output"] or "")


def test_each_item_of_a_batch_takes_its_own_part_of_the_frame(tembory):
    folder = N8N / "2.41.1" / "batch"
    invocations, frames = load(folder / "expected.json"), load(folder / "frames.json")
    items = [{"sessionId": each["session_id"], "frames": frames} for each in invocations]
    result = run_node("temboryAgentMemoryV2", WRITE, [*items, {"sessionId": "extra", "frames": frames}])
    for expected in invocations:
        [turn] = tembory.conversation(expected["session_id"]).turns()
        assert described(turn.tools) == expected_calls(expected)
    assert [item["json"]["error"]["code"] for item in result["error"]] == ["invalid_item_index"]
