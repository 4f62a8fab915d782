"""Agents that a real n8n has run."""

import json
from pathlib import Path

import pytest

from tembory_nodes import run_node
from tembory_nodes.engines.n8n import n8n_agent
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.engines.n8n.support import Service
from tests.engines.n8n.tool_rig import serving

RECORDED = sorted((Path(__file__).parents[3] / "fixtures/n8n/agents").glob("*.json"))
# What the model hears in place of n8n's words, where those tell it less.
BETTER = {
    "": ("warehouse is offline", "timed out"),
    '""': ("[]",),
    "I don't know how to do that.": ("`f` is out of place",),
    "Order_Clay is not a valid tool, try another one.": ("No tool is named 'Order_Clay'",),
    '[{"error":"The resource you are requesting could not be found"}]': ("no such parcel",),
    '[{"error":"The service was not able to process your request"}]': ("printer is jammed",),
    '[{"error":"The connection was aborted, perhaps the server is offline"}]': ("timed out",),
    '[{"error":"Bad request - please check your parameters"}]': ("grams must be", "grams is missing"),
}
CODES = {
    "Max iterations": "limit_exceeded",
    "Model output": "schema_mismatch",
    "Received tool": "invalid_tool_input",
}


def replies_of(turn):
    for said in turn["model_replies"]:
        calls = [Call(**call["function"], id=call["id"]) for call in said.get("tool_calls", ())]
        yield Reply(said["content"] or "", calls)


def assert_same_result(ours, n8ns):
    assert any(words in ours for words in BETTER[n8ns]) if n8ns in BETTER else ours == n8ns, ours


def assert_same_request(body, recorded, tools):
    offered = [tool["function"] for tool in body["tools"]]
    assert [{key: ours[key] for key in n8ns} for ours, n8ns in zip(offered, tools, strict=True)] == tools
    for setting in ("model", "temperature", "max_tokens"):
        assert body.get(setting) == recorded.get(setting)
    messages = body["messages"]
    if recorded["system"]:
        assert messages[0]["content"].partition("\n\n")[0] == recorded["system"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    assert messages[start]["content"] == recorded["prompt"]
    results = [message["content"] for message in messages[start:] if message["role"] == "tool"]
    known = [
        result for result in results if "'Cancel_Parcel'" not in result
    ]  # Agent 3 drops such a call unanswered.
    for ours, n8ns in zip(known, recorded["results"], strict=True):
        assert_same_result(ours, n8ns)


@pytest.mark.parametrize("guard", [True, False])
@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_the_tools_the_requests_and_the_output_are_those_of_n8n(path, guard, project):
    with serving(Service) as service:
        recording = json.loads(path.read_text().replace("http://127.0.0.1:9/", f"{service.url}/"))
        agent = n8n_agent(recording["workflow"], "AI Agent", guard=guard)
        for turn in recording["turns"]:
            service.requests, service.replies = [], list(turn["http_replies"])
            with ScriptedModel(replies_of(turn)) as model:
                credentials = {"Scripted model": {"apiKey": "sk-only-a-test", "url": model.url}}
                outlets = run_node(agent, items=[turn["input"]], credentials=credentials)
            if turn["output"] is None:
                [code] = (code for start, code in CODES.items() if turn["error"].startswith(start))
                assert (outlets["default"], outlets["error"][0]["json"]["error"]["code"]) == ([], code)
            else:
                assert outlets["error"] == []
                item = outlets["default"][0]["json"]
                steps = (each.get("intermediateSteps", ()) for each in (item, turn["output"]))
                for ours, n8ns in zip(*steps, strict=True):
                    assert_same_result(ours.pop("observation"), n8ns.pop("observation"))
                assert item == turn["output"]
            assert service.requests == turn["http_requests"]
            for request, recorded in zip(model.requests, turn["model_requests"], strict=True):
                assert_same_request(request.body, recorded, recording["tools_by_model"][recorded["model"]])
