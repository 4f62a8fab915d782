"""What the chat node makes of a reply that is not simply the answer."""

import json
from base64 import b64encode
from datetime import date, datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, field_validator

from tembory_nodes import TemboryError
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import DOCUMENTS, PROVIDERS, answer, failure, run

BOOK = Call("book", {"slot": "9"})
WRITTEN = '{"name": "book", "arguments": {"slot": "9"}}'


def book(slot: str) -> str:
    """Book a court."""
    return "B-7"


def test_reasoning_is_neither_delivered_nor_stored_nor_sent_back(chat):
    agent = {"tools": [book], "memory": True, "conversationId": chat.id}
    script = [Reply("<think>Cross one.</think>", [BOOK]), "[THINK]Cross two.[/THINK]Booked.", "Bye."]
    with ScriptedModel(script) as model:
        result = answer(model, **agent)
        answer(model, text="Thanks", **agent)
    assert (result["text"], result.pop("reasoning")) == ("Booked.", "Cross one.\n\nCross two.")
    assert "Cross" not in repr([result, *chat.turns(), model.requests])


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        (
            "anthropic",
            {"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}]},
        ),
        ("openai", {"choices": [{"message": {"content": "Yes.", "reasoning_content": "Hm."}}]}),
        (
            "openai-responses",
            {
                "output": [
                    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
                    {"type": "message", "content": [{"type": "output_text", "text": "Yes."}]},
                ]
            },
        ),
    ],
)
def test_a_providers_own_reasoning_has_the_same_field(provider, body):
    with ScriptedModel([Reply(body=body)]) as model:
        result = answer(model, provider=provider)
    assert (result["text"], result["reasoning"]) == ("Yes.", "Hm.")


def test_a_written_call_is_asked_for_again_and_stays_out_of_the_result():
    with ScriptedModel([f"<tool_call>{WRITTEN}</tool_call>", BOOK, "Booked."]) as model:
        result = answer(model, tools=[book])
    assert "did not run" in model.requests[1].messages[-1]["content"]
    assert [entry["role"] for entry in result["history"]] == ["user", "assistant", "tool", "assistant"]
    assert (result["text"], result["tokens"]["total"], len(result["warnings"])) == ("Booked.", 45, 1)


@pytest.mark.parametrize("second", [WRITTEN, "It is booked."])
def test_a_written_call_that_is_never_made_fails_the_item(second):
    with ScriptedModel([WRITTEN, second]) as model:
        result = failure(model, tools=[book])
    assert (result["error"]["code"], result["text"], result["toolCalls"]) == ("tool_call_as_text", "", [])


def test_json_like_a_call_is_an_answer_where_the_author_wants_one():
    schema = {"type": "object", "properties": {"name": {}, "arguments": {}}}
    with ScriptedModel([WRITTEN] * 4) as model:
        assert answer(model)["text"] == answer(model, tools=[book], outputSchema=schema)["text"] == WRITTEN
        assert failure(model, tools=[book], outputSchema={"type": "object"})["text"] == ""


@pytest.mark.parametrize("provider", PROVIDERS)
def test_silence_after_a_tool_gets_one_more_try_and_is_no_success(provider):
    with ScriptedModel([BOOK, "", "Booked.", BOOK, " ", "<think>Done.</think>"]) as model:
        assert answer(model, provider=provider, tools=[book])["text"] == "Booked."
        result = failure(model, provider=provider, tools=[book])
    assert (result["error"]["code"], len(result["toolCalls"])) == ("empty_reply", 1)


class Invoice(BaseModel):
    number: str
    due: date

    @field_validator("number")
    @classmethod
    def _is_ours(cls, number):
        if not number.startswith("A-"):
            raise ValueError("our numbers start with A-")
        return number


def test_a_pydantic_class_is_a_schema_whose_validators_count():
    good = {"number": "A-17", "due": "2027-01-31"}
    with ScriptedModel([json.dumps(good | {"number": "17"}), json.dumps(good)]) as model:
        given = {"text": "={{ $json.mail }}", "outputSchema": Invoice, "resultFilter": "json"}
        assert answer(model, {"mail": "Pay."}, provider="openai", **given) == good
    assert model.requests[0].body["response_format"]["json_schema"]["schema"] == Invoice.model_json_schema()
    assert "$.number: Value error, our numbers start" in model.requests[1].messages[-1]["content"]


class Visit(BaseModel):
    at: datetime
    currency: Annotated[str, AfterValidator(str.upper)]
    guests: int = 1


def test_a_class_takes_what_it_would_take_and_delivers_what_it_makes_of_it():
    with ScriptedModel(['{"at": "2027-03-01 09:30", "currency": "eur"}', *['{"at": 5}'] * 2]) as model:
        visit = answer(model, outputSchema=Visit, resultFilter="json")
        assert "$.currency: Field required" in failure(model, outputSchema=Visit)["error"]["message"]
    assert visit == {"at": "2027-03-01T09:30:00", "currency": "EUR", "guests": 1}


class Unwritable(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    server: ScriptedModel


@pytest.mark.parametrize(("schema", "said"), [(Unwritable, "JSON can hold"), (date, "outputSchema")])
def test_a_class_that_is_no_schema_is_refused_before_any_call(schema, said):
    with ScriptedModel([]) as model, pytest.raises(TemboryError, match=said):
        run(model, outputSchema=schema)


def refusing(*names):
    def script(request):
        if name := next((name for name in names if name in request.body), None):
            return Reply(f"Unsupported parameter: '{name}'.", status=400)
        return BOOK if request.body.get("tools") and len(request.messages) == 1 else "Fine."

    return ScriptedModel(script)


def test_a_refused_parameter_is_left_out_from_then_on_with_a_warning(caplog):
    with refusing("temperature") as model:
        result = answer(model, preset=model.preset(temperature=0), tools=[book])
        assert ["temperature" in request.body for request in model.requests] == [True, False, False]
        filtered = run(model, preset=model.preset(temperature=0), resultFilter="text")[1]
        assert "warnings" not in answer(model)
    [warning] = result["warnings"]
    assert "without temperature" in warning
    assert warning in caplog.text
    assert filtered == {"answer": "Fine.", "temboryWarnings": [warning]}


def test_a_call_gives_way_only_once():
    with refusing("temperature", "seed") as model:
        result = failure(model, preset=model.preset(temperature=0, extraBody={"seed": 1}))
    assert ("'seed'" in result["error"]["message"], len(model.requests)) == (True, 2)


def test_a_templates_complaint_inside_a_500_is_mended_and_not_repeated():
    with ScriptedModel([Reply("System role not supported", status=500), "Fine."]) as model:
        answer(model, context="Be brief.")
    assert [message["role"] for message in model.requests[1].messages] == ["user"]


def test_what_a_document_left_unread_is_a_warning():
    data = b64encode((DOCUMENTS / "text_then_image.pdf").read_bytes()).decode()
    attached = {"useInputVariable": True, "inputVariable": "file", "skipScannedPages": True}
    with ScriptedModel(["Read."]) as model:
        [warning] = answer(model, {"file": {"name": "lease.pdf", "data": data}}, **attached)["warnings"]
    assert "lease.pdf" in warning
