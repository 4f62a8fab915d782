import asyncio
import contextvars
import hmac
import json
import subprocess
import sys
import threading
from collections import defaultdict

import pytest
from opentelemetry import trace

from tembory_nodes import Tembory, ToolPolicy, Turn, guarded, run_node, stream_node
from tembory_nodes.contract.errors import ActionBlocked, ConversationBusy
from tembory_nodes.telemetry import metrics
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.support import cancel_once, eventually

OUTCOME = ("invoke_agent", "tembory.turn.outcome")
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LATE_SET_UP = """
import sys
from tembory_nodes import Tembory

chat = Tembory().conversation("late")
def turn():
    with chat.turn("Hi") as turn:
        turn.output = "Hello"

turn()
assert "opentelemetry" not in sys.modules
from opentelemetry import trace
turn()
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(formatter=lambda s: s.name + " ")))
trace.set_tracer_provider(provider)
turn()
"""


def test_nothing_is_loaded_until_the_host_sets_a_provider_up_which_it_may_do_late(project):
    done = subprocess.run([sys.executable, "-c", LATE_SET_UP], capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (
        ["tembory.wait", "tembory.read", "tembory.write", "invoke_agent"],
        "",
    )


def test_the_hosts_spans_nest_under_ours_across_threads_and_tasks(tembory, telemetry):
    @guarded
    def book(room: str):
        with telemetry.span(f"in tool {room}"):
            return "ok"

    async def talk(name):
        with telemetry.span(name) as own:
            async with tembory.conversation(name).aturn("Hi") as turn:
                with telemetry.span("step"):
                    await asyncio.to_thread(book, name)
                turn.output = "Done"
            assert trace.get_current_span() is own

    async def both():
        await asyncio.gather(talk("a"), talk("b"))

    asyncio.run(both())
    assert sorted(map(telemetry.above, telemetry.named("in tool"))) == [
        [name, "invoke_agent", "step", "execute_tool book"] for name in "ab"
    ]


def test_a_block_that_ends_in_another_context_leaves_that_ones_span_alone(chat, telemetry, caplog):
    block = chat.turn("Hi")
    contextvars.copy_context().run(block.__enter__)
    with telemetry.span("other") as other:
        block.__exit__(None, None, None)
        assert trace.get_current_span() is other
    assert (telemetry.values(*OUTCOME), caplog.messages) == (["completed"], [])


def test_each_way_that_a_turn_ends_ends_its_span(chat, telemetry):
    with chat.turn("Zebra", key="1") as turn:
        turn.output = "Zebra"
        with pytest.raises(ConversationBusy), chat.turn("Zebra", wait_seconds=0):
            pass
    with chat.turn("Zebra", key="1"):
        pass
    with pytest.raises(KeyError), chat.turn("Zebra") as turn:
        turn.guard.run("look", {"for": "Zebra"}, lambda _: {}["Zebra"], call_id="My Zebra")
    try:
        raise KeyError("unrelated")
    except KeyError:
        chat.open_turn("Zebra").release()
    chat.pause()
    with chat.turn("Zebra"):
        pass
    chat.resume()
    chat.open_turn("Zebra")

    errors = telemetry.values("invoke_agent", "error.type")
    assert list(zip(telemetry.values(*OUTCOME), errors, strict=True)) == [
        ("completed", None),
        ("failed", "conversation_busy"),
        ("duplicate", None),
        ("failed", "KeyError"),
        ("released", None),
        ("paused", None),
        ("left_open", None),
    ]
    assert telemetry.values("execute_tool", "error.type") == ["KeyError"]
    assert telemetry.totals("tembory.tool.outcomes", "tembory.tool.outcome") == {"unknown": 1}
    assert "Zebra" not in telemetry.text()


def test_a_cancelled_turn_ends_before_its_blocking_tool_which_still_reports(chat, telemetry):
    started, may_end = threading.Event(), threading.Event()

    async def talk():
        async with chat.aturn("Hi") as turn:
            await turn.guard.arun("slow", {}, lambda _: started.set() or may_end.wait(60))

    cancel_once(started, talk)
    assert telemetry.values("invoke_agent", "error.type") == ["CancelledError"]
    assert telemetry.values("execute_tool slow", "error.type") == ["CancelledError"]
    may_end.set()
    eventually(lambda: telemetry.named("tembory.report"))
    assert telemetry.values("tembory.report", "tembory.tool.outcome") == ["succeeded"]


def test_a_ticket_connects_the_parts_of_a_turn_by_parent_or_else_by_link(chat, telemetry):
    turn = chat.resume_turn(json.loads(json.dumps(chat.open_turn("Hi").ticket())))
    turn.guard.run("book", {}, lambda _: "ok")
    ticket = turn.ticket()
    with telemetry.span("another task"):
        chat.resume_turn(ticket).finish()

    first, second, third = telemetry.named("invoke_agent")
    assert telemetry.values(*OUTCOME) == ["handed_over", "handed_over", "completed"]
    assert second.parent.span_id == third.links[0].context.span_id == first.context.span_id
    assert telemetry.above(third) == ["another task"]
    assert telemetry.counts("tembory.turn.duration", "tembory.turn.outcome") == {"completed": 1}


@pytest.mark.parametrize(("end", "outcome"), [("finish", "completed"), ("release", "released")])
def test_a_turns_duration_counts_from_its_first_part(chat, telemetry, end, outcome):
    ticket = chat.open_turn("Hi").ticket()
    traceparent, began = ticket["trace"].split("@")
    getattr(chat.resume_turn(ticket | {"trace": f"{traceparent}@{float(began) - 86_400:.6f}"}), end)()
    [sample] = telemetry.points("tembory.turn.duration")
    assert (sample.attributes, sample.count, sample.sum // 86_400) == ({OUTCOME[1]: outcome}, 1, 1)


def test_a_turn_that_a_generator_left_behind_is_no_parent_of_later_work(tembory, telemetry):
    async def answer(name):
        async with tembory.conversation(name).aturn("Hi"):
            yield "Hel"

    async def work():
        for name in "ab":
            await anext(stream := answer(name))
            await asyncio.create_task(stream.aclose())  # As the loop does after a `break`.
        run_node("temboryAiChat", {"preset": model.preset(), "dataVariable": "ai", "text": "Hi"})

    with ScriptedModel(["Hello"]) as model, telemetry.span("worker"):
        asyncio.run(work())
    assert list(map(telemetry.above, telemetry.named("invoke_agent"))) == [["worker"]] * 3


def test_a_chat_without_memory_has_its_own_span_inside_a_turn_and_no_usage_if_none_is_told(chat, telemetry):
    reply = Reply(body={"choices": [{"message": {"content": "Hello"}}]})
    with ScriptedModel([reply]) as model, chat.turn("Hi"):
        run_node("temboryAiChat", {"preset": model.preset(), "dataVariable": "ai", "text": "Hi"})
    [call] = telemetry.named("chat")
    assert telemetry.above(call) == ["invoke_agent", "invoke_agent temboryAiChat"]
    assert "gen_ai.usage.input_tokens" not in call.attributes
    assert telemetry.points("gen_ai.client.token.usage") == []


def test_an_approved_call_that_a_worker_runs_has_a_span(tembory, chat, telemetry):
    @guarded(policy=ToolPolicy(approval=True), guard=chat.guard)
    def refund(order: str):
        return "paid"

    with pytest.raises(ActionBlocked) as blocked:
        refund("A-1")
    tembory.approve(blocked.value.facts["action"])
    tembory.run_approved([refund])
    assert telemetry.values("execute_tool refund", "tembory.guard.decision") == ["needs_approval", "approved"]
    assert telemetry.values("execute_tool refund", "error.type") == [None, None]


def test_a_streamed_chat_without_memory_traces_its_unguarded_and_made_up_tools(project, telemetry):
    def look(word: str):
        """Looks a word up."""
        raise ValueError(word)

    calls = [Call("look", {"word": "zebra"}), Call("zebra_finder")]
    with ScriptedModel([Reply(calls=calls), "A zebra."]) as model:
        preset = model.preset(baseUrl=f"{model.url}?key=zebra")
        list(
            stream_node(
                "temboryAiChat", {"preset": preset, "dataVariable": "ai", "text": "Zebra?", "tools": [look]}
            )
        )

    spans, agent = telemetry.all_ended(), "invoke_agent temboryAiChat"
    assert [(*telemetry.above(span), span.name, span.attributes.get("error.type")) for span in spans] == [
        (agent, None),
        (agent, "chat scripted", None),
        (agent, "execute_tool look", "ValueError"),
        (agent, "execute_tool _OTHER", "unknown_tool"),
        (agent, "chat scripted", None),
    ]
    assert telemetry.values(agent, "gen_ai.usage.input_tokens") == [20]
    assert telemetry.counts("tembory.turn.duration", "tembory.turn.outcome") == {"completed": 1}
    assert telemetry.values("chat", "gen_ai.response.finish_reasons") == [("tool_call",), ("stop",)]
    assert telemetry.values("chat", "server.address") == ["127.0.0.1"] * 2
    assert "zebra" not in telemetry.text().lower()


def test_embeddings_and_a_failed_summary_are_under_their_read(project, telemetry):
    def answer(request):
        vectors = [{"embedding": [1, 0]} for _ in request.body.get("input", [])]
        return (
            Reply(body={"data": vectors, "usage": {"prompt_tokens": 3}})
            if vectors
            else Reply("Zebra", status=400)
        )

    with ScriptedModel(answer) as model:
        settings = {
            "embedder": model.preset(),
            "embedding_space": "test/small/1",
            "summary_model": model.preset(),
        }
        chat = Tembory(**settings).conversation("c")
        chat.write(Turn(input="Zebra", output="Zebra"))
        chat.read("Zebra", consolidation="always")

    assert telemetry.values("embeddings scripted", "gen_ai.usage.input_tokens") == [3, 3]
    assert telemetry.above(telemetry.named("embeddings")[-1]) == ["tembory.read"]
    assert list(map(telemetry.above, telemetry.named("chat"))) == [["tembory.read", "tembory.consolidate"]]
    assert telemetry.values("tembory.consolidate", "error.type") == ["consolidation_failed"]
    assert "Zebra" not in telemetry.text()


def test_pydantic_ais_own_spans_are_not_doubled(project, telemetry):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.test import TestModel

    from tembory_nodes.engines.pydantic_ai import TemboryCapability

    def book(room: str) -> str:
        return "ok"

    agent = Agent(TestModel(), tools=[book], capabilities=[Instrumentation(), TemboryCapability()])
    asyncio.run(agent.run("Hi", conversation_id="c"))
    calls = [*telemetry.named("chat"), *telemetry.named("execute_tool")]
    assert [span.instrumentation_scope.name for span in calls] == ["pydantic-ai"] * 3
    assert calls[-1].attributes["tembory.guard.decision"] == "allowed"
    assert telemetry.counts("gen_ai.client.operation.duration", "gen_ai.operation.name") == {"chat": 2}


def test_content_is_captured_on_request_redacted_scrubbed_and_cut(project, telemetry, pin, monkeypatch):
    def look(word: str):
        """Looks a word up."""
        return f"Stripes {pin} https://zoo.example/?ticket=hunter2 " + "long " * 20_000

    monkeypatch.setenv(CAPTURE, "true")
    with ScriptedModel([Call("look", {"word": f"zebra {pin}"}), f"Striped. {pin} zq81hhTTbw0p"]) as model:
        asked = {
            "text": f"Zebra? {pin} password=hunter2",
            "tools": [look],
            "conversationId": "c",
            "memory": True,
        }
        asked |= {"preset": model.preset(credential="own"), "dataVariable": "ai"}
        run_node("temboryAiChat", asked, credentials={"own": {"apiKey": "zq81hhTTbw0p"}})

    [said], [answer] = (
        telemetry.values("invoke_agent", f"gen_ai.{side}.messages") for side in ("input", "output")
    )
    assert json.loads(said) == [
        {"role": "user", "parts": [{"type": "text", "content": "Zebra? [hidden] password=***"}]}
    ]
    assert "Striped. [hidden]" in answer
    assert telemetry.values("execute_tool", "gen_ai.tool.call.arguments") == ['{"word":"zebra [hidden]"}']
    assert "Stripes [hidden]" in telemetry.values("execute_tool", "gen_ai.tool.call.result")[0]
    assert "Stripes [hidden]" in telemetry.values("chat", "gen_ai.input.messages")[1]
    assert max(len(str(value)) for span in telemetry.spans for value in span.attributes.values()) <= 16_384
    assert pin not in telemetry.text()
    assert "hunter2" not in telemetry.text()
    assert "zq81hhTTbw0p" not in telemetry.text()


@pytest.mark.parametrize("secret", [None, "pepper"])
def test_ids_are_hashes_that_an_operator_can_compute(project, telemetry, secret):
    with Tembory(telemetry_secret=secret).conversation("+4915112345678", user="ana@example.com").turn("Hi"):
        pass
    [span] = telemetry.named("invoke_agent")
    assert [span.attributes["gen_ai.conversation.id"], span.attributes["user.hash"]] == [
        hmac.digest((secret or project).encode(), id, "sha256").hex()[:32]
        for id in (b"+4915112345678", b"ana@example.com")
    ]


def test_a_label_has_a_bounded_number_of_values(chat, telemetry, monkeypatch):
    monkeypatch.setattr(metrics, "_seen", defaultdict(set))
    for number in range(metrics.MOST_VALUES + 5):
        chat.guard.run(f"tool{number}", {}, lambda _: "ok", policy=ToolPolicy(kind="read"))
    counts = telemetry.totals("tembory.guard.decisions", "gen_ai.tool.name")
    assert (len(counts), counts["_OTHER"]) == (metrics.MOST_VALUES + 1, 5)


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_processor_that_raises_fails_no_turn(chat, telemetry, hook):
    setattr(telemetry, hook, lambda *_, **__: 1 / 0)
    with chat.turn("Hi") as turn:
        turn.output = turn.guard.run("book", {}, lambda _: "Booked").result
    assert [turn.output for turn in chat.turns()] == ["Booked"]
