"""The tokens of the nodes' model calls, beyond what tests/guarantees holds every entry to."""

import threading

import pytest

from tembory_nodes import Execution, arun_node, run_node, stream_node
from tembory_nodes.contract.usage import Usage
from tembory_nodes.nodes.memory.node import _unreported
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.engines.n8n import support as n8n
from tests.support import cancel_once, eventually

MEMORY, CHAT = "temboryAgentMemoryV2", "temboryAiChat"
ITEM = {"sessionId": "test-chat", "chatInput": "Hi"}
RETRY = {"retryOnFail": {"tries": 2, "wait": 0}}


def asking(model, provider="openai-compatible", **parameters):
    preset = model.preset(provider, maxRetries=0)
    return {"preset": preset, "text": "Hi", "dataVariable": "ai", **parameters}


def step(node, parameters, item):
    return run_node(node, parameters, [item], execution=Execution(id="run"))["default"][0]["json"]


@pytest.mark.parametrize("provider", ["openai-compatible", "openai-responses", "anthropic"])
def test_a_streamed_chat_counts_its_cached_tokens_inside_its_input(provider, chat):
    reply = Reply("Hello.", input_tokens=100, output_tokens=7, cached_tokens=60, cache_write_tokens=30)
    with ScriptedModel([reply]) as model:
        *_, done = stream_node(CHAT, asking(model, provider, memory=True), [ITEM])
    assert done["outlets"]["default"][0]["json"]["ai"]["tokens"] == {"input": 100, "output": 7, "total": 107}
    assert [used.figures for used in next(chat.turns()).tokens] == [("scripted", 100, 7, 60, 30)]


@pytest.mark.parametrize("agent", [{"memory": True}, {"guard": True}, {"memory": True, "guard": False}])
def test_repairs_and_attempts_that_failed_count(agent, tembory):
    schema = {"type": "object", "required": ["score"]}
    with ScriptedModel(["Eight", "Still eight", "Nine", '{"score": 9}']) as model:
        assert run_node(CHAT, asking(model, outputSchema=schema, **agent, **RETRY), [ITEM])["default"]
    assert tembory.store.figures(conversation="test-chat").tokens == (4, 40, 20, 0, 0)


@pytest.mark.parametrize("agent", [{}, {"guard": True}])
def test_a_chat_inside_an_open_turn_counts_once_though_the_write_lists_it_too(agent, chat, tembory):
    with ScriptedModel([Reply("Hel", finish="length"), Reply("Hello.", input_tokens=20)]) as model:
        item = step(CHAT, asking(model, **agent, **RETRY), step(MEMORY, {"operation": "open"}, ITEM))
    tokens = [item["ai"]["tokens"], {"model": "own", "input": 4, "cacheWrites": 1}]
    step(MEMORY, {"operation": "write", "output": "Hello.", "tokens": tokens}, item)

    assert tembory.store.figures().models == {"scripted": (2, 30, 10, 0, 0), "own": (1, 4, 0, 0, 1)}


def test_a_reply_that_comes_after_its_turn_was_given_up_counts(tembory, chat):
    asked, given_up = threading.Event(), threading.Event()
    with ScriptedModel(lambda request: asked.set() or (given_up.wait(60) and "Hello.")) as model:
        cancel_once(asked, lambda: arun_node(CHAT, asking(model, memory=True), [ITEM]))
        eventually(lambda: list(chat.turns()))
        given_up.set()
        eventually(lambda: tembory.store.figures().tokens == (1, 10, 5, 0, 0))


def test_a_write_that_is_refused_for_its_other_words_still_counts_once(tembory):
    for output, tokens in [("Hello.", 1), ("Hello.", 1), ("Good day.", 2), ("Good day.", 2)]:
        write = {"operation": "write", "output": output, "tokens": {"input": tokens}}
        run_node(MEMORY, write, [ITEM], execution=Execution(id="run"))
    figures = tembory.store.figures()
    assert (figures.turns, figures.models) == (1, {"unknown": (2, 3, 0, 0, 0)})


def test_an_n8n_agents_fallback_fixing_model_and_sub_agent_count_under_their_own_names(tembory):
    workflow = n8n.export(
        n8n.model("First", model="first"),
        n8n.model("Second", model="second", index=1),
        n8n.memory(),
        n8n.node("Clerk", "agentTool", 3, text="={{ $fromAI('task') }}"),
        n8n.model("Own", on="Clerk", model="clerk"),
        n8n.node("Parser", "outputParserStructured", 1.3, jsonSchemaExample='{"score": 1}', autoFix=True),
        n8n.model("Fixer", on="Parser", model="fixer"),
        needsFallback=True,
        hasOutputParser=True,
    )
    script = [
        Call("Clerk", {"task": "Rate"}),
        "Good.",
        Reply(status=400),
        "Eight",
        '{"output": {"score": 8}}',
    ]
    with ScriptedModel(script) as model:
        assert n8n.output(workflow, model) == {"score": 8}
    [turn] = tembory.conversation("7001").turns()
    assert [used.figures[:2] for used in turn.tokens] == [
        (name, 10) for name in ("clerk", "first", "fixer", "second")
    ]


@pytest.mark.parametrize(("name", "models"), [("own", {"scripted", "own"}), ("scripted", {"scripted"})])
def test_listed_tokens_with_a_chats_counts_are_new_only_under_another_model(name, models, tembory):
    with ScriptedModel(["Hello."]) as model:
        item = step(CHAT, asking(model), step(MEMORY, {"operation": "open"}, ITEM))
    tokens = item["ai"]["tokens"] | {"model": name}
    step(MEMORY, {"operation": "write", "output": "Hello.", "tokens": tokens}, item)

    assert tembory.store.figures().models == dict.fromkeys(models, (1, 10, 5, 0, 0))


def test_a_listed_sum_is_recognized_among_thousands_of_calls():
    calls = [Usage(model="m", input=number, output=1) for number in range(5000)]
    consecutive = Usage(model="m", input=4997 + 4998 + 4999, output=3)
    scattered = Usage(model="m", input=1 + 3, output=2)
    empty = Usage(model="m")
    assert _unreported(calls, [consecutive, scattered, calls[0], empty]) == [scattered, empty]
