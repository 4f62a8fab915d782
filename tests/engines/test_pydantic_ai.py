import asyncio
import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

pytest.importorskip("pydantic_ai")

from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    ModelHTTPError,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    RunContext,
    RunUsage,
    Tool,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
    UserError,
    capture_run_messages,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ModelFallback, ProcessHistory
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tembory_nodes import Tembory, TemboryError, ToolFailed, guarded
from tembory_nodes.engines.pydantic_ai import NotAnswered, TemboryCapability
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.support import eventually, leases, small_talk

BOOK, REFUND = Call("book", {"slot": "09:30"}, "call_0"), Call("refund", {"amount": 5}, "call_0")
HERE = {"conversation_id": "test-chat"}
DEFERRING = [str, DeferredToolRequests]
ONCE = {"connection": "close"}  # The tests' event loops come and go.
PNG = BinaryContent(b"\x89PNG-only-a-test", media_type="image/png")


class Ticket(BaseModel):
    ref: str


class Desk:
    """A scripted model, tools with side effects, and agents that have both."""

    def __init__(self):
        self.script, self.effects = [], []
        self.server = ScriptedModel(self.next)

    def next(self, request):
        step = self.script.pop(0) if self.script else "Done."
        return step() if callable(step) else step

    def book(self, slot: str) -> str:
        self.effects.append(slot)
        return "B-7"

    async def refund(self, amount: int) -> dict:
        self.effects.append(amount)
        return {"refunded": amount}

    def agent(self, *script, model=None, others=(), memory=None, **options):
        self.script += script
        options = {"tools": [self.book, self.refund]} | options
        model = model or OpenAIChatModel("m", provider=self.provider)
        return Agent(model, capabilities=[TemboryCapability(**memory or {}), *others], **options)

    def sent(self, place=-1):
        return json.dumps(self.server.requests[place].body)

    @property
    def told(self):
        return self.server.requests[-1].messages[-1]["content"]


@pytest.fixture(scope="module")
def shared_desk():
    desk = Desk()
    with desk.server:
        client = AsyncOpenAI(base_url=desk.server.url, api_key="none", max_retries=0, default_headers=ONCE)
        desk.provider = OpenAIProvider(openai_client=client)
        yield desk


@pytest.fixture
def desk(shared_desk, project, monkeypatch):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps({"refund": {"approval": True}}))
    for kept in (shared_desk.script, shared_desk.effects, shared_desk.server.requests):
        kept.clear()
    return shared_desk


def run(agent, text=None, **options):
    return asyncio.run(agent.run(text, **HERE | options))


def run_sync(agent, text, **options):
    return agent.run_sync(text, **options).output


def run_stream_sync(agent, text, **options):
    with agent.run_stream_sync(text, **options) as stream:
        return stream.get_output()


async def run_stream(agent, text, **options):
    async with agent.run_stream(text, **options) as stream:
        return await stream.get_output()


async def stream_text(agent, text, **options):
    async with agent.run_stream(text, **options) as stream:
        return "".join([piece async for piece in stream.stream_text(delta=True, debounce_by=None)])


async def run_stream_events(agent, text, **options):
    async with agent.run_stream_events(text, **options) as events:
        return [event async for event in events][-1].result.output


async def event_stream_handler(agent, text, **options):
    heard = []

    async def read(ctx, events):
        heard.extend([event.event_kind async for event in events])

    result = await agent.run(text, event_stream_handler=read, **options)
    assert "final_result" in heard
    return result.output


async def iterate(agent, text, **options):
    async with agent.iter(text, **options) as nodes:
        assert [node async for node in nodes]
    return nodes.result.output


def ask(way, agent, text, id=None, **options):
    answer = way(agent, text, metadata={"message_id": id}, **HERE, **options)
    return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer


def statuses():
    return [action.status for action in Tembory().actions()]


def stored(chat):
    return [(turn.status, turn.input, turn.output) for turn in chat.turns()]


@pytest.mark.parametrize(
    "way", [run_sync, stream_text, run_stream_sync, run_stream_events, event_stream_handler, iterate]
)
def test_every_way_to_run_remembers_guards_and_knows_a_redelivery(way, desk, chat):
    agent = desk.agent(BOOK, "Booked.", BOOK, "You have it.")

    answers = [ask(way, agent, text, text) for text in ("Book it", "Again", "Book it")]

    assert (answers, desk.effects) == (["Booked.", "You have it.", "Booked."], ["09:30"])
    assert stored(chat) == [("completed", "Book it", "Booked."), ("completed", "Again", "You have it.")]
    assert [(call.name, call.arguments, call.result) for call in next(chat.turns()).tools] == [
        ("book", {"slot": "09:30"}, "B-7")
    ]
    assert (len(desk.server.requests), "Booked." in desk.sent(), "already done" in desk.told) == (
        4,
        True,
        True,
    )


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_callers_history_is_not_doubled_and_its_prompts_are_kept(api, desk, chat):
    model = OpenAIResponsesModel("m", provider=desk.provider) if api == "responses" else None
    if api == "anthropic":
        anthropic = pytest.importorskip("anthropic")
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        root = desk.server.url.removesuffix("/v1")
        client = anthropic.AsyncAnthropic(base_url=root, api_key="none", default_headers=ONCE)
        model = AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(anthropic_client=client))
    chat.facts.set("seat", "window")
    prompts = {"system_prompt": "Run the desk.", "instructions": "Be brief."}
    agent = desk.agent(BOOK, "Booked.", BOOK, "A cat.", model=model, **prompts)

    first = run(agent, "Book it")
    second = run(agent, ["What is this?", PNG], message_history=first.all_messages())

    image = base64.b64encode(PNG.data).decode()
    once = ("Run the desk.", "Be brief.", "Booked.", "window", "What is this?", image)
    assert [desk.sent().count(text) for text in once] == [1] * len(once)
    assert second.all_messages() == first.all_messages() + second.new_messages()
    assert b"window" not in second.all_messages_json()
    assert stored(chat)[1] == ("completed", "What is this?", "A cat.")
    assert image not in json.dumps(chat.export())
    marked = [
        one["content"][-1]["text"] for one in desk.server.requests[-1].messages if "cache_control" in str(one)
    ]
    assert marked == ["Booked."] * (api == "anthropic")


def test_a_failed_runs_history_is_not_doubled_and_an_unknown_message_is_not_lost(desk, chat):
    with capture_run_messages() as history, pytest.raises(ModelHTTPError):
        run(desk.agent(Reply(status=400)), "First")

    run(desk.agent(), "Third", message_history=[*history, ModelRequest.user_text_prompt("Second")])

    assert [desk.sent().count(text) for text in ("First", "Second", "Third")] == [1, 1, 1]
    assert stored(chat) == [("failed", "First", ""), ("completed", "Second\nThird", "Done.")]


def test_a_runs_own_capability_takes_the_place_of_the_agents(desk, chat):
    run(desk.agent(), "Hello", capabilities=[TemboryCapability(objective="Sell a parrot")])
    assert (len(stored(chat)), "Sell a parrot" in desk.sent()) == (1, True)


def test_a_history_from_before_is_imported_once_and_not_after_an_erasure(desk, chat):
    desk.script += [BOOK, "Booked."]
    before = run(Agent(OpenAIChatModel("m", provider=desk.provider), tools=[desk.book]), "Book it")

    history = run(desk.agent(), "Thanks", message_history=before.all_messages()).all_messages()
    assert ([turn.input for turn in chat.turns()], desk.sent().count("B-7")) == (["Book it", "Thanks"], 1)

    chat.erase()
    run(desk.agent(), message_history=[*history, ModelRequest.user_text_prompt("Hello")])  # As front ends do.
    assert (stored(chat), "B-7" in desk.sent()) == ([("completed", "Hello", "Done.")], False)


def test_the_context_fits_its_budget_and_stays_fixed_through_the_rounds(desk, chat):
    small_talk(chat, 12, reading=False)
    changing = desk.agent(lambda: [chat.facts.set("seat", "window"), BOOK][1], memory={"budget_chars": 2500})

    run(changing, "Book it", user_id="ada")

    first, second = (request.messages for request in desk.server.requests)
    assert second[: len(first)] == first
    assert 500 < sum(len(message["content"]) for message in first[:-1]) <= 2500
    assert [turn.user for turn in chat.turns()][-1] == "ada"


def test_a_history_processor_takes_nothing_from_the_stored_turn(desk, chat):
    forgetful = ProcessHistory(lambda messages: [messages[0], *messages[1:][-2:]])
    calls = [replace(BOOK, arguments={"slot": slot}) for slot in "abc"]
    run(desk.agent(*calls, others=[forgetful]), "Book three")
    assert [(call.round, call.result) for call in next(chat.turns()).tools] == [(n, "B-7") for n in range(3)]


def test_a_run_with_no_conversation_is_refused(desk, tembory):
    with pytest.raises(TemboryError, match="conversation_id="):
        asyncio.run(desk.agent().run("Hello"))
    assert (tembory.conversations(), desk.server.requests) == ([], [])


@pytest.mark.parametrize("way", [run_sync, run_stream])
@pytest.mark.parametrize(
    ("output_type", "reply"),
    [(Ticket, Call("final_result", {"ref": "B-7"})), (NativeOutput(Ticket), '{"ref":"B-7"}')],
)
def test_a_structured_answer_is_stored_and_given_again(way, output_type, reply, desk, chat):
    agent = desk.agent(reply, output_type=output_type)

    assert [ask(way, agent, "Which?", "m1") for _ in range(2)] == [Ticket(ref="B-7")] * 2

    [turn] = chat.turns()
    assert (json.loads(turn.output), turn.tools, statuses()) == ({"ref": "B-7"}, [], [])
    assert len(desk.server.requests) == 1


def test_an_output_functions_text_is_given_again_without_it(desk, chat):
    agent = desk.agent(replace(BOOK, name="final_result"), output_type=desk.book)
    assert [ask(run_sync, agent, "Book it", "m1") for _ in range(2)] == ["B-7"] * 2
    assert (stored(chat), desk.effects) == ([("completed", "Book it", "B-7")], ["09:30"])


def test_calls_are_compared_as_they_reach_any_kind_of_tool(desk, chat):
    @guarded(name="pay")
    def pay(cents: int, idempotency_key: str):
        desk.effects.append(idempotency_key[:3])

    async def draw(size: int):
        desk.effects.append(size)
        return ToolReturn({"size": size}, content=[PNG])

    toolsets = [FunctionToolset([pay]).prefixed("bank"), lambda ctx: FunctionToolset([draw])]
    both = [[Call("bank_pay", {"cents": n}), Call("draw", {"size": n})] for n in (31, "31")]
    agent = desk.agent(Reply(calls=both[0]), Reply(calls=both[1]), toolsets=toolsets)

    run(agent, "Pay and draw")

    assert (set(desk.effects), len(desk.effects), statuses()) == ({31, "k1_"}, 2, ["succeeded"] * 2)
    [turn] = chat.turns()
    assert (turn.input, [call.round for call in turn.tools]) == ("Pay and draw", [0, 0, 1, 1])
    assert turn.tools[1].result == {"size": 31}


def test_an_mcp_servers_tools_are_guarded(desk):
    mcp = pytest.importorskip("pydantic_ai.mcp", exc_type=ImportError)
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    def order(sku: str) -> str:
        if sku == "gone":
            raise ToolError("No such article.")
        return desk.book(sku)

    calls = [Call("order", {"sku": sku}) for sku in ("gone", "A-1", "A-1")]
    run(desk.agent(*calls, toolsets=[mcp.MCPToolset(server)]), "Order")

    assert (desk.effects, statuses(), "already done" in desk.told) == (["A-1"], ["succeeded", "failed"], True)


def after_a_timeout():
    retry = ModelRetry("Try again.")
    retry.__cause__ = TimeoutError()
    return retry


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ModelRetry("That slot is taken."), "failed"),
        (ToolFailed("That slot is taken."), "failed"),
        (after_a_timeout(), "unknown"),
        (None, "unknown"),
    ],
)
def test_a_tools_error_is_judged_and_told(error, status, is_guarded, desk):
    async def book(slot: str):
        desk.effects.append(slot)
        if error is None:
            await asyncio.Event().wait()
        raise error

    tool = Tool(guarded(book) if is_guarded else book, max_retries=3, timeout=None if error else 0.2)
    run(desk.agent(replace(BOOK, arguments={}), BOOK, BOOK, tools=[tool]), "Book it")

    assert statuses() == [status] * len(desk.effects) == [status] * (2 if status == "failed" else 1)
    assert ("unknown" in desk.server.requests[2].messages[-1]["content"]) == (status == "unknown")


def test_a_tools_exception_ends_the_run_or_is_worded_without_its_keys(desk, chat):
    def book(slot: str):
        raise OSError("GET https://crm.example/?api_key=sk-only-a-test-1234567890 broke off")

    with pytest.raises(OSError, match="sk-only"):
        run(desk.agent(BOOK, tools=[book]), "Book it")
    [failed] = chat.turns()
    assert (failed.status, "unknown" in failed.tools[0].error) == ("failed", True)

    wording = Hooks(tool_execute_error=lambda ctx, *, error, **_: str(error))
    run(desk.agent(replace(BOOK, arguments={"slot": "10:00"}), tools=[book], others=[wording]), "Another")
    assert "unknown" in desk.told
    assert "sk-only" not in desk.sent() + json.dumps(chat.export())


def paused_refund(desk, **options):
    """Returns the function that resumes it, with an agent of its own and a history that has been JSON."""
    paused = run(desk.agent(REFUND, output_type=DEFERRING, **options), "Refund it")
    saved = paused.all_messages_json()
    assert [call.tool_name for call in paused.output.approvals] == ["refund"]

    def resume(decision=None, text=None):
        results = DeferredToolResults(approvals={"call_0": decision}, answered_by={"call_0": "Mara"})
        given = {"message_history": ModelMessagesTypeAdapter.validate_json(saved), "conversation_id": None}
        given["deferred_tool_results"] = None if decision is None else results
        return run(desk.agent(output_type=DEFERRING, **options), text, **given).output

    return resume


@pytest.mark.parametrize("asks_too", [False, True])
def test_an_approval_is_a_deferred_call_that_acts_once(asks_too, desk, chat, tembory, database_url):
    resume = paused_refund(desk, tools=[Tool(desk.refund, requires_approval=asks_too)])
    assert (stored(chat), leases(database_url, tembory.project)) == ([], 0)
    assert chat.read(format="text").payload.count("approval") == 1

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(resume, [True, True]), resume(True)] == ["Done."] * 3

    [action], [turn] = tembory.actions(), chat.turns()
    assert (desk.effects, action.status, len(desk.server.requests)) == ([5], "succeeded", 2)
    assert (turn.input, [call.result for call in turn.tools]) == ("Refund it", [{"refunded": 5}])
    assert (desk.sent().count("Refund it"), [(used.calls, used.input) for used in turn.tokens]) == (
        1,
        [(2, 20)],
    )


def test_a_denial_reaches_the_ledger_and_a_later_message_joins_the_turn(desk, chat, tembory):
    paused_refund(desk)(ToolDenied("Too late."), "Say why")

    [action], [turn] = tembory.actions(), chat.turns()
    assert (action.status, action.settled_by, action.reason) == ("denied", "Mara", "Too late.")
    assert (turn.input, turn.tools[0].error, desk.effects) == ("Refund it\nSay why", "Too late.", [])


def test_edited_arguments_are_approved_in_place_of_the_models(desk, chat):
    paused_refund(desk)(ToolApproved(override_args={"amount": 3}))
    assert (desk.effects, statuses()) == ([3], ["succeeded", "denied"])
    assert next(chat.turns()).tools[0].arguments == {"amount": 3}


def test_a_run_that_goes_on_without_results_follows_the_ledger(desk, chat, tembory):
    resume = paused_refund(desk)
    [action] = tembory.actions()
    with pytest.raises(UserError):
        resume(text="Any news?")
    assert resume().metadata == {"call_0": {"action": action.id}}

    tembory.approve(action.id)

    assert (resume(), desk.effects, stored(chat)) == ("Done.", [5], [("completed", "Refund it", "Done.")])


@pytest.mark.parametrize("is_denied", [False, True])
def test_what_the_ledger_settled_meanwhile_stands_even_after_its_window(is_denied, desk, monkeypatch):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps({"refund": {"approval": True, "windowSeconds": 0.001}}))
    resume, tembory = paused_refund(desk), Tembory()
    (tembory.deny if is_denied else tembory.approve)(tembory.actions()[0].id)
    tembory.run_approved([desk.refund])

    resume(True)

    assert desk.effects == ([] if is_denied else [5])
    assert ("denied" if is_denied else "already done") in desk.told


def test_a_resumed_run_that_fails_is_resumed_again_without_its_action(desk, chat):
    resume = paused_refund(desk)
    desk.script.append(Reply(status=400))
    with pytest.raises(ModelHTTPError):
        resume(True)

    assert (resume(True), desk.effects) == ("Done.", [5])
    assert [(turn.status, len(turn.tools)) for turn in chat.turns()] == [("failed", 1), ("completed", 1)]


def test_a_streamed_run_pauses_beside_a_call_that_runs(desk, chat):
    agent = desk.agent(Reply(calls=[REFUND, replace(BOOK, id="call_1")]), output_type=DEFERRING)
    with capture_run_messages() as history:
        results = ask(run_stream, agent, "Both").build_results(approve_all=True)

    assert ask(run_stream, agent, None, message_history=history, deferred_tool_results=results) == "Done."
    assert [[call.result for call in turn.tools] for turn in chat.turns()] == [[{"refunded": 5}, "B-7"]]
    assert desk.effects == ["09:30", 5]


@pytest.mark.parametrize("approves", [False, True])
def test_a_handler_decides_within_the_run(approves, desk):
    handler = HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approvals={"call_0": approves}))
    run(desk.agent(REFUND, output_type=DEFERRING, others=[handler]), "Refund it")
    assert (statuses(), desk.effects) == ((["succeeded"], [5]) if approves else (["denied"], []))


def test_tools_that_defer_by_themselves_pause_the_turn(desk, chat):
    def export() -> str:
        desk.effects.append("export")
        raise CallDeferred

    @guarded
    def wipe() -> str:
        if "approved" not in desk.effects:
            raise ApprovalRequired
        return "Wiped."

    calls = [Call(name, {}, name) for name in ("export", "locate", "wipe")]
    toolsets = [ExternalToolset([ToolDefinition(name="locate")])]
    agent = desk.agent(Reply(calls=calls), tools=[export, wipe], toolsets=toolsets, output_type=DEFERRING)
    paused = run(agent, "Go")
    desk.effects.append("approved")
    results = paused.output.build_results(calls={"export": "a.csv", "locate": "Bonn"}, approve_all=True)

    run(agent, message_history=paused.all_messages(), deferred_tool_results=results)

    assert [[call.result for call in turn.tools] for turn in chat.turns()] == [["a.csv", "Bonn", "Wiped."]]
    assert (desk.effects, statuses().count("succeeded"), "unknown" in statuses()) == (
        ["export", "approved"],
        2,
        False,
    )


async def leave_text(agent):
    async with agent.run_stream("Book it", **HERE) as stream:
        await anext(stream.stream_text(debounce_by=None))


async def leave_events(agent):
    async with agent.run_stream_events("Book it", **HERE) as events:
        async for event in events:
            if event.event_kind == "final_result":
                break


async def leave_nodes(agent):
    async with agent.iter("Book it", **HERE) as nodes:
        async for node in nodes:
            if agent.is_model_request_node(node) and nodes.usage.tool_calls:
                break


async def exceed_a_limit(agent):
    with suppress(UsageLimitExceeded):
        await agent.run("Book it", usage_limits=UsageLimits(request_limit=1), **HERE)


@pytest.mark.parametrize("end", [leave_text, leave_events, leave_nodes, exceed_a_limit])
def test_a_run_that_ends_early_is_stored_as_failed_and_holds_nothing(end, desk, chat, tembory, database_url):
    asyncio.run(end(desk.agent(BOOK, Reply("It is booked. " * 200, piece_seconds=0.02))))

    assert [(turn.status, turn.tools[0].result) for turn in chat.turns()] == [("failed", "B-7")]
    assert leases(database_url, tembory.project) == 0


@pytest.mark.parametrize("way", [run_sync, run_stream])
def test_the_call_that_passes_a_token_limit_is_counted(way, desk, chat):
    agent = desk.agent(Reply(calls=[BOOK], input_tokens=900, cached_tokens=800))
    with pytest.raises(UsageLimitExceeded):
        ask(way, agent, "Book it", usage_limits=UsageLimits(total_tokens_limit=500))
    assert [(used.model, used.input, used.cached) for used in next(chat.turns()).tokens] == [("m", 900, 800)]


def test_a_plain_function_is_recorded_though_its_run_was_cancelled(desk, chat):
    started, may_end = threading.Event(), threading.Event()

    def book(slot: str):
        started.set()
        return may_end.wait(60)

    async def cancel():
        task = asyncio.create_task(desk.agent(BOOK, tools=[book]).run("Book it", **HERE))
        await asyncio.to_thread(started.wait, 60)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        may_end.set()
        await asyncio.to_thread(eventually, lambda: statuses() != ["running"])

    asyncio.run(cancel())
    assert (statuses(), stored(chat)) == (["succeeded"], [("failed", "Book it", "")])


@pytest.mark.parametrize("named", [HERE, {}])
def test_an_agent_inside_a_tool_is_guarded_and_part_of_its_callers_turn(named, desk, chat):
    clerk = desk.agent(Call("ask_clerk"), BOOK, BOOK, "The clerk has booked.")

    async def ask_clerk():
        return (await clerk.run("Book", **named)).output

    run(desk.agent(tools=[ask_clerk]), "Ask the clerk")

    assert (desk.effects, stored(chat)) == (["09:30"], [("completed", "Ask the clerk", "Done.")])
    assert [call.result for call in next(chat.turns()).tools] == ["The clerk has booked."]
    assert next(chat.turns()).tokens[0].calls == len(desk.server.requests) == 5


def test_one_agent_serves_many_runs_at_once(desk, tembory):
    async def all_at_once(agent):
        await asyncio.gather(*(agent.run(f"{n % 4}: {n}", conversation_id=f"c{n % 4}") for n in range(12)))

    asyncio.run(all_at_once(desk.agent()))

    for n in range(4):
        assert sorted(turn.input for turn in tembory.conversation(f"c{n}").turns()) == sorted(
            f"{n}: {m}" for m in range(n, 12, 4)
        )
    asked = [
        [one["content"][0] for one in sent.messages if one["role"] == "user"] for sent in desk.server.requests
    ]
    assert all(len(set(filter(str.isdigit, each))) == 1 for each in asked)


def test_a_paused_conversation_raises_by_name_in_a_stream_too(desk, chat):
    chat.pause()
    with pytest.raises(NotAnswered) as raised:
        ask(run_stream, desk.agent(), "Hello")
    assert (raised.value.code, [turn.input for turn in chat.turns()]) == ("paused", ["Hello"])


def test_history_processors_see_the_context_once_and_the_history_stays_free_of_it(desk, chat):
    def mask(messages):  # It makes new parts, and a second pass over one would show.
        def masked(part):
            if part.part_kind not in ("user-prompt", "system-prompt"):
                return part
            return type(part)(part.content.replace("4111", "XXXX") + "~")

        return [replace(one, parts=list(map(masked, one.parts))) for one in messages]

    chat.facts.set("card", "4111")
    agent = desk.agent(BOOK, "Booked.", others=[ProcessHistory(mask)])
    run(agent, "Use card 4111")
    second = run(agent, "More")

    assert ("4111" in desk.sent(), "~~" in desk.sent(), desk.told) == (False, False, "More~")
    assert [desk.sent().count(text) for text in ("XXXX", "B-7", "More")] == [2, 1, 1]
    assert len(second.all_messages()) == 2

    run(desk.agent(others=[ProcessHistory(lambda messages: messages[-1:])]), "Alone")
    assert [one["content"] for one in desk.server.requests[-1].messages] == ["Alone"]


@pytest.mark.parametrize(("way", "merge_seconds"), [(run_sync, None), (run_stream, 0.01)])
def test_a_redelivery_gets_the_waiting_request_again_and_leaves_one_turn(way, merge_seconds, desk, chat):
    def export() -> str:
        desk.effects.append("export")
        raise CallDeferred({"job": 7})

    last = Reply(calls=[REFUND, Call("export", {}, "job"), Call("book", {"slot": "10:00"}, "other")])
    options = {"tools": [desk.book, desk.refund, export], "memory": {"merge_seconds": merge_seconds}}
    agent, histories, requests = desk.agent(BOOK, last, output_type=DEFERRING, **options), [], []
    for _ in range(2):
        with capture_run_messages() as history:
            asked = ask(way, agent, "All of it", "m1")
        histories.append(history)
        requests.append(([one.tool_call_id for one in asked.approvals + asked.calls], asked.metadata))
    assert (requests[1], asked.metadata["job"], len(desk.server.requests)) == (requests[0], {"job": 7}, 2)

    results = asked.build_results(calls={"job": "a.csv"}, approve_all=True)
    for history in (histories[1], histories[0]):
        assert run(agent, message_history=history, deferred_tool_results=results).output == "Done."

    assert (stored(chat), len(desk.server.requests)) == ([("completed", "All of it", "Done.")], 3)
    assert [call.result for call in next(chat.turns()).tools] == ["B-7", {"refunded": 5}, "a.csv", "B-7"]
    assert (sorted(map(str, desk.effects)), statuses()) == (
        ["09:30", "10:00", "5", "export"],
        ["succeeded"] * 4,
    )


def test_a_waiting_call_that_is_not_stored_in_full_is_not_given_again(desk, chat, monkeypatch):
    monkeypatch.setenv("TEMBORY_MAX_TURN_BYTES", "4000")
    call = replace(BOOK, arguments={"slot": "x" * 9000})
    agent = desk.agent(call, tools=[Tool(desk.book, requires_approval=True)], output_type=DEFERRING)
    paused = run(agent, "Book it", metadata={"message_id": "m1"})
    with pytest.raises(NotAnswered) as raised:
        ask(run_sync, agent, "Book it", "m1")

    results = paused.output.build_results(approvals={"call_0": False})
    run(agent, message_history=paused.all_messages(), deferred_tool_results=results)
    assert (raised.value.code, stored(chat)) == ("waiting", [("completed", "Book it", "Done.")])


@pytest.mark.parametrize(
    ("delivered", "status", "told"),
    [
        ("a.csv", "succeeded", "a.csv"),
        (ModelRetry("The job was rejected."), "failed", None),
        (ModelRetry("The job timed out."), "unknown", "unknown"),
    ],
)
def test_a_deferred_outcome_settles_its_action(delivered, status, told, desk):
    def book(slot: str):
        desk.effects.append(slot)
        raise CallDeferred

    agent = desk.agent(BOOK, "Noted.", BOOK, tools=[book], output_type=DEFERRING)
    history = run(agent, "Book it").all_messages()
    assert statuses() == ["running"]

    run(
        agent, message_history=history, deferred_tool_results=DeferredToolResults(calls={"call_0": delivered})
    )
    assert statuses() == [status]

    run(agent, "Again")
    assert told in desk.told if told else desk.effects == ["09:30"] * 2
    assert len(desk.effects) == (1 if told else 2)


def test_a_stream_that_is_read_to_its_end_frees_the_conversation_unclosed(desk, chat, tembory, database_url):
    agent = desk.agent("Hello.", REFUND, output_type=DEFERRING)
    for text in ("Hi", "Refund it"):
        with agent.run_stream_sync(text, **HERE) as stream:
            stream.get_output()
            assert (stored(chat), leases(database_url, tembory.project)) == (
                [("completed", "Hi", "Hello.")],
                0,
            )
    assert (stored(chat), next(chat.turns()).tokens[0].input) == ([("completed", "Hi", "Hello.")], 10)


@pytest.mark.parametrize("as_capability", [False, True])
def test_a_rejected_response_and_a_plain_delegate_are_counted_once(as_capability, desk, chat):
    cheap, big, inner = (OpenAIChatModel(name, provider=desk.provider) for name in ("cheap", "big", "inner"))

    def is_poor(response: ModelResponse) -> bool:
        return response.text == "Meh."

    async def ask_clerk(ctx: RunContext):
        return (await Agent(inner, tools=[desk.book]).run("Book", usage=ctx.usage)).output

    how = {"model": FallbackModel(cheap, big, fallback_on=[is_poor])}
    if as_capability:
        how = {"model": cheap, "others": [ModelFallback(big, fallback_on=[is_poor])]}
    script = [Call("ask_clerk"), BOOK, Reply("Booked.", input_tokens=70), "Meh.", "Fine."]
    result = run(desk.agent(*script, tools=[ask_clerk], **how), "Ask", usage=RunUsage(input_tokens=1000))

    counted = {used.model: (used.calls, used.input) for used in next(chat.turns()).tokens}
    assert counted == {"cheap": (2, 20), "big": (1, 10), "unknown": (2, 80)}
    assert result.usage.input_tokens == 1110


def test_a_second_agent_on_one_message_id_is_told_that_an_id_covers_one_run(desk):
    ask(run_sync, desk.agent(Call("final_result", {"ref": "B-7"}), output_type=Ticket), "Help", "m1")
    with pytest.raises(TemboryError, match="An id covers one run"):
        ask(run_sync, desk.agent(), "Help", "m1")
