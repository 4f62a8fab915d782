"""Each case was run by a real n8n. See record_tools.py."""

import json
from pathlib import Path

import pytest

from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tembory_nodes.n8n.offers import offer_of
from tests.engines.n8n.tool_rig import call, serving, tool_node

CASES = json.loads((Path(__file__).parents[3] / "fixtures/n8n/tools.json").read_text(encoding="utf-8"))
IN_OUR_WORDS = ("calculator", "legacy 1.0", "legacy: parts left")
WITH_SPACES = '[\n  "Clay One & two three more [/m] * x * y Four five"\n]'
# Where n8n fails, glues words together, or under Agent 2 flattens a list.
BETTER_RESULTS = {
    "answer: a list": [{"a": 1}, 2, {}, [3], "x"],
    "answer: a JSON string": ["hi"],
    "HTML content": [{"data": WITH_SPACES}],
    "legacy: HTML content": WITH_SPACES,
}


@pytest.fixture(scope="module")
def api():
    with serving() as api:
        yield api


def without_descriptions(schema):
    return {name: {**each, "description": None} for name, each in schema["properties"].items()}


@pytest.mark.parametrize("case", CASES, ids=[case["case"] for case in CASES])
def test_a_tool_does_what_it_did_in_n8n(case, api):
    case = api.aimed(case)
    node, recorded = tool_node(**case["node"]), case["n8n"]
    offer = offer_of(node)
    assert TOOL_TYPES[node.type].lack(node) is None
    if case["case"].startswith(IN_OUR_WORDS):
        assert offer.name == recorded["offer"]["name"]
        assert without_descriptions(offer.parameters) == without_descriptions(recorded["offer"]["parameters"])
    else:
        assert vars(offer) == recorded["offer"]

    properties = offer.parameters["properties"]
    defaults = {name: each["default"] for name, each in properties.items() if "default" in each}
    api.expect(*case.get("replies", []))
    given = case.get("arguments", {})
    result = call(node, given | defaults | given, case.get("credentials"))

    requests = api.seen()
    for request in requests:
        request["headers"].pop("idempotency-key", None)
    for request in recorded["requests"]:
        request["headers"].pop("openai-organization", None)  # n8n sends it blank.
    if case["case"] == "a whole text as the JSON body":  # n8n sends it bare, and calls it a form.
        assert json.loads(requests[0]["body"]) == recorded["requests"][0]["body"]
    else:
        assert requests == recorded["requests"]
    if case["case"] in BETTER_RESULTS:
        assert result == BETTER_RESULTS[case["case"]]
    else:
        assert result == (recorded["result"] if isinstance(result, str) else json.loads(recorded["result"]))
