import copy
import json

import pytest

from tembory_nodes import ToolCall, Turn
from tembory_nodes.messages.fitting import fit
from tembory_nodes.messages.fitting.parameters import without_refused
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import answer

MARK = {"type": "ephemeral"}


def look_up(order: int) -> str:
    return "shipped"


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def marked(body):
    """The request's blocks up to and including the last one that has a cache mark, without the marks."""
    blocks = [*body["system"]]
    for message in body["messages"]:
        content = message["content"]
        blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    end = max(at for at, block in enumerate(blocks) if "cache_control" in block)
    return [{key: block[key] for key in block if key != "cache_control"} for block in blocks[: end + 1]]


def test_what_anthropic_has_cached_in_one_turn_begins_the_next(chat):
    chat.write(Turn(input="Hello", output="Hello."))
    with ScriptedModel(["One.", "Two."]) as model:
        for text in ("First?", "Second?"):
            answer(
                model,
                provider="anthropic",
                text=text,
                context="Be brief.",
                memory=True,
                conversationId=chat.id,
            )
    first, second = (marked(request.body) for request in model.requests)
    assert (first[-1]["text"], second[-1]["text"]) == ("Hello.", "One.")
    assert second[: len(first)] == first


def test_a_new_summary_leaves_the_system_prompt_cached():
    def first_block(summary):
        items = [said("system", "Be brief. " * 300), said("system", summary), said("user", "Hi")]
        return fit(items, "anthropic", "claude-sonnet-4-6")[0]["content"][0]

    assert first_block("One order.") == first_block("Two orders.")
    assert first_block("One order.")["cache_control"] == MARK


def test_a_clients_own_cache_marks_leave_no_room_for_ours():
    own = [said("user", [{"type": "text", "text": f"Part {n}", "cache_control": MARK} for n in range(3)])]
    items = [said("system", "Be brief."), said("user", "Hi"), said("assistant", "Hello."), *own]
    before = copy.deepcopy(items)
    assert json.dumps(fit(items, "anthropic", "claude-sonnet-4-6")).count("cache_control") == 4
    assert items == before


def test_deepseek_gets_its_own_reasoning_back_in_a_later_turn_and_mistral_does_not(chat):
    call = {"id": "call_0", "type": "function", "function": {"name": "look_up", "arguments": '{"order": 1}'}}
    message = said("assistant", "", tool_calls=[call], reasoning_content="I should look it up.")
    calling = Reply(body={"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    with ScriptedModel([calling, "Shipped.", "Yes.", "Yes."]) as model:
        for name in ("deepseek-reasoner", "deepseek-reasoner", "mistral-large-latest"):
            answer(
                model, preset=model.preset(model=name), tools=[look_up], memory=True, conversationId=chat.id
            )
    sent = ["I should look it up." in json.dumps(request.body) for request in model.requests]
    assert sent == [False, True, True, False]


def test_a_model_that_takes_no_calls_is_told_of_them_in_words(chat):
    chat.write(Turn(input="Book", output="Done.", tools=[ToolCall(name="book", result={"ref": "B-7"})]))
    with ScriptedModel(["B-7"]) as model:
        answer(model, preset=model.preset(model="gemma3:4b"), memory=True, conversationId=chat.id)
    [told] = [one for one in model.requests[0].messages if "B-7" in one["content"]]
    assert (told["role"], "Record of book" in told["content"]) == ("user", True)


def test_an_unknown_model_keeps_its_ids_and_its_neighbours():
    with ScriptedModel([Call("look_up", {"order": 1}, "tool.7|a"), "Shipped."]) as model:
        answer(model, tools=[look_up])
    assert model.requests[1].messages[-1]["tool_call_id"] == "tool.7|a"
    items = [said("user", "One"), said("user", "Two")]
    assert fit(items, "chat", "house-model") == items


@pytest.mark.parametrize(
    ("body", "error", "again"),
    [
        ({"temperature": 0, "seed": 1}, "Unsupported value: 'temperature' does not support 0", {"seed": 1}),
        ({"temperature": 0, "top_p": 1}, "`temperature` and `top_p` cannot both be specified", {}),
        ({"max_tokens": 9}, "Unsupported parameter: 'max_tokens'", {"max_completion_tokens": 9}),
        ({"reasoning": {"effort": "low"}}, "Unsupported parameter: 'reasoning.effort'", {}),
        ({"generationConfig": {"topK": 1, "seed": 2}}, 'Unknown name "top_k"', {"generationConfig": {"seed": 2}}),
        ({"temperature": 0}, "invalid temperature: only 1 is allowed for this model", {}),
        ({"reasoning_effort": "low"}, '"llama3.2" does not support thinking', {}),
        ({"generationConfig": {"thinkingConfig": {}}}, "Thinking level is not supported for this model.", {}),
        ({"presence_penalty": 1}, "Penalty is not enabled for this model", {}),
        ({"include": ["reasoning.encrypted_content"]}, "Encrypted content is not supported with this model.", {}),
        ({"tools": [{}]}, "This model does not support tools", None),
        ({"response_format": {}}, "Unsupported parameter: 'response_format'", None),
        ({"store": False, "input": []}, "Unknown parameter: 'store'", None),
        ({"temperature": 9}, "temperature must be at most 2", None),
    ],
)  # fmt: skip
def test_only_what_tunes_an_answer_is_left_out_when_it_is_refused(body, error, again):
    retry = without_refused(body, 400, error)
    assert (retry and retry.body) == again
    assert without_refused(body, 429, error) is None


def test_a_chat_template_that_refuses_the_order_gets_a_strict_one():
    body = {"messages": [said("system", "Be brief."), said("user", "One"), said("user", "Two")]}
    joined = without_refused(body, 500, "Jinja Exception: Conversation roles must alternate user/assistant")
    assert joined.body["messages"] == [said("system", "Be brief."), said("user", "One\n\nTwo")]
    alone = without_refused(body, 400, "System role not supported")
    assert alone.body["messages"] == [said("user", "Be brief.\n\nOne\n\nTwo")]
