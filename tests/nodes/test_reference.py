import json

import pytest
from jsonschema import Draft202012Validator

from scripts.node_reference import ROOT, generated
from tembory_nodes import ToolCall, ToolPolicy, Turn
from tembory_nodes.plugins.registry import registry

SCHEMAS = ROOT / "node_schemas"


def validator(name):
    return Draft202012Validator(json.loads((SCHEMAS / f"{name}.json").read_text(encoding="utf-8")))


def test_the_schemas_and_the_reference_match_the_code():
    paths = [*SCHEMAS.rglob("*.json"), ROOT / "docs" / "nodes.md"]
    assert {path: path.read_text(encoding="utf-8") for path in paths} == generated(), (
        "Run: python scripts/node_reference.py"
    )


@pytest.mark.parametrize("field", ["baseUrl", "windowSeconds", "cacheWrites"])
def test_the_reference_lists_the_fields_of_a_shared_type_once(field):
    assert generated()[ROOT / "docs" / "nodes.md"].count(f".{field}` |") == 1


@pytest.mark.parametrize("path", sorted(SCHEMAS.rglob("*.json")), ids=lambda path: path.stem)
def test_each_schema_is_valid(path):
    Draft202012Validator.check_schema(json.loads(path.read_text(encoding="utf-8")))


def test_real_values_keep_their_contracts(chat):
    receipt = chat.write(Turn(input="Book", output="Done.", tools=[ToolCall(name="book", result={"ref": 7})]))
    chat.facts.set("name", "Mira")
    validator("contracts/receipt").validate(receipt.model_dump())
    validator("contracts/turn").validate(next(chat.turns()).to_json())
    validator("contracts/agent-context-2").validate(chat.read(format="contract").payload)
    validator("contracts/tool-policy").validate(ToolPolicy(reset_by=["cancel"]).model_dump(by_alias=True))
    assert not validator("contracts/agent-context-2").is_valid({"contract": "agent-context/1"})


def test_a_nodes_schema_takes_the_error_settings_and_nothing_unknown():
    memory = validator("temboryAgentMemoryV2")
    assert memory.is_valid({"operation": "open", "onError": "stop", "retryOnFail": {"tries": 2}})
    assert not memory.is_valid({"operatoin": "open"})


def test_the_chat_node_answers_to_its_alias():
    assert registry().node("agorum.ai.chat") is registry().node("temboryAiChat")
