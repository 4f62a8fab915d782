"""The tools that run here are compared with a real n8n in test_recorded_tools.py. These are the others."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.offers import name_of, offer_of
from tembory_nodes.n8n.workflow import WorkflowNode

TEXT = {"input": {"type": "string"}}


def node(kind, version=1, **parameters):
    return WorkflowNode(
        {"name": "My Tool (1)", "type": f"n8n.{kind}", "typeVersion": version, "parameters": parameters}
    )


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (node("gmailTool", name="x"), "My_Tool_1_"),
        (node("toolThink", 1), "thinking_tool"),
        (node("toolThink", 1.1), "My_Tool_1_"),
        (node("toolCode", 1.1, name="own"), "own"),
        (node("toolCode", 1.2, name="own"), "My_Tool_1_"),
        (node("toolWorkflow", 2.1, name="own"), "own"),
        (node("toolWorkflow", 2.2, name="own"), "My_Tool_1_"),
        (node("toolVectorStore", 1, name="own"), "own"),
        (node("vectorStoreQdrant", 1.2, toolName="own"), "own"),
        (node("vectorStoreQdrant", 1.3, toolName="own"), "My_Tool_1_"),
        (node("toolSerpApi"), "search"),
    ],
)
def test_names(tool, name):
    assert name_of(tool) == offer_of(tool).name == name


@pytest.mark.parametrize(
    ("tool", "description"),
    [
        (node("gmailTool", 2.1), "Gmail: send message"),
        (
            node("gmailTool", 2.1, resource="draft", descriptionType="auto", toolDescription="Old."),
            "Gmail: create draft",
        ),
        (node("gmailTool", 2.1, descriptionType="manual", toolDescription="={{ 1 }}"), "={{ 1 }}"),
        (node("googleSheetsTool", 4.5, operation="append"), "Google Sheets: append sheet"),
        (node("agentTool", 3), "AI Agent that can call other tools"),
        (node("unknownTool", resource="page", operation="get"), "Unknown: get page"),
        (node("unknownTool", toolDescription="Own."), "Own."),
    ],
)
def test_descriptions(tool, description):
    assert offer_of(tool).description == description


def test_which_tools_take_arguments_of_their_own():
    def properties(tool):
        return offer_of(tool).parameters["properties"]

    inputs = {"value": {"city": "={{ $fromAI('city') }}"}, "schema": [{"id": "city"}]}
    assert properties(node("toolWorkflow", 2, workflowInputs=inputs)) == {"city": {"type": "string"}}
    assert properties(node("toolWorkflow", 2, workflowInputs=inputs | {"schema": []})) == TEXT
    assert properties(node("toolWikipedia")) == TEXT
    assert properties(node("gmailTool")) == {}
    assert offer_of(node("vectorStoreQdrant", topK="={{ $fromAI('k') }}")).parameters["required"] == [
        "k",
        "input",
    ]


def test_a_repeated_key_keeps_its_first_place_and_its_last_definition():
    tool = node(
        "slackTool", a="={{ $fromAI('a') + $fromAI('b') }}", c=["={{ $fromAI('a', 'Last', 'NUMBER', 1.0) }}"]
    )
    schema = offer_of(tool).parameters
    assert list(schema["properties"].items()) == [
        ("a", {"type": "number", "description": "Last", "default": 1}),
        ("b", {"type": "string"}),
    ]
    assert schema["required"] == ["b"]


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        (node("slackTool", a="={{ $fromAI('a b') }}"), "key 'a b' is not valid"),
        (node("slackTool", a="={{ $fromAI('a', '', 'date') }}"), "type 'date'"),
        (node("slackTool", a="={{ $fromAI('a', 'It's') }}"), "never ends"),
        (node("toolCode", specifyInputSchema=True, jsonSchemaExample="{a"), "can't be read as JSON"),
    ],
)
def test_what_n8n_would_refuse_is_named(tool, words):
    with pytest.raises(InvalidInput, match=f"'My Tool .*{words}"):
        offer_of(tool)


KEYS = st.sampled_from([
    "name", "url", "description", "toolDescription", "resource", "operation", "sendBody", "specifyBody",
    "contentType", "parametersBody", "values", "placeholderDefinitions", "workflowInputs", "schema", "type",
    "properties", "items", "enum", "anyOf", "allOf", "required", "nullable",
])  # fmt: skip
JUNK = st.recursive(
    st.sampled_from([None, True, 1, "", "json", "object", "array", "{a}", "$fromAI(", "$fromAI('a')"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=10,
)


@settings(max_examples=60, deadline=None)
@given(st.dictionaries(KEYS, JUNK, max_size=8))
def test_damaged_parameters_raise_nothing_but_invalid_input(junk):
    manual = {"specifyInputSchema": True, "schemaType": "manual", "inputSchema": junk}
    for kind in ("httpRequestTool", "toolHttpRequest", "toolWorkflow", "gmailTool", "toolCode"):
        tool = WorkflowNode({"name": "T", "type": kind, "typeVersion": 2, "parameters": manual | junk})
        try:
            assert isinstance(offer_of(tool).description, str)
        except InvalidInput as error:
            assert "'T'" in str(error)  # noqa: PT017
