"""What the guard makes of a model's calls, at each entry that runs a Python function for it."""

import itertools
import json
from functools import reduce
from typing import Annotated, Any

import pytest

pytest.importorskip("agents")
pytest.importorskip("langchain")

import agents
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import BaseModel, Field

from tembory_nodes import Tembory, Tool, ToolFailed, ToolPolicy, guarded, run_node
from tembory_nodes.engines.langchain import TemboryMiddleware
from tembory_nodes.engines.openai_agents import TemborySession
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.guard.absurd import AbsurdModel

numbers = itertools.count()


def by_chat_node(model, function, text):
    parameters = {"preset": model.preset(), "text": text, "tools": [function], "memory": True}
    run_node("temboryAiChat", parameters | {"dataVariable": "answer"}, [{"sessionId": "test-chat"}])


def by_langchain(model, function, text):
    llm = ChatOpenAI(model="scripted", base_url=model.url, api_key="none", max_retries=0)
    middleware = [
        TemboryMiddleware(),
        ToolRetryMiddleware(max_retries=0),
    ]  # It words exceptions for the model.
    agent = create_agent(llm, [StructuredTool.from_function(function)], middleware=middleware)
    agent.invoke({"messages": text}, {"configurable": {"thread_id": "test-chat"}})


def by_agents_sdk(model, function, text):
    client = AsyncOpenAI(base_url=model.url, api_key="none", max_retries=0)
    tool = agents.function_tool(
        function, strict_mode=False, failure_error_function=lambda _, error: str(error)
    )
    agent = agents.Agent("Desk", model=agents.OpenAIChatCompletionsModel("scripted", client), tools=[tool])
    session = TemborySession("test-chat")
    agents.Runner.run_sync(session.guard(agent), text, session=session)


@pytest.fixture(params=[by_chat_node, by_langchain, by_agents_sdk])
def converse(request, project):
    def run(function, *turns):
        """Each turn is a list of the model's replies. Returns the model."""
        with ScriptedModel([reply for turn in turns for reply in (*turn, "Done.")]) as model:
            for number, _ in enumerate(turns):
                request.param(model, function, f"Message {number}")
        return model

    return run


@pytest.fixture(params=[lambda function: function, guarded], ids=["plain", "guarded"])
def decorate(request):
    return request.param


def told(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


class Line(BaseModel):
    sku: str
    count: int = 1
    line_id: int = Field(default_factory=numbers.__next__)


def test_a_call_is_compared_as_it_reaches_the_tool_and_remembered_as_written(
    converse, decorate, tembory, chat
):
    paid = []

    @decorate
    def refund(
        order: int,
        line: Line,
        ticket: Annotated[int, Field(default_factory=numbers.__next__)],
        notify: bool = True,
    ) -> str:
        """Refund an order."""
        paid.append((order, notify))
        return "R-1"

    first = {"order": "31", "line": {"sku": "K"}}
    spelled_out = {"order": 31, "line": {"sku": "K", "count": 1}, "notify": True}
    calls = [first, spelled_out, first, first | {"notify": False}]
    converse(refund, *([Call("refund", arguments)] for arguments in calls))

    assert paid == [(31, True), (31, False)]
    assert tembory.actions()[-1].arguments == spelled_out
    assert [call.arguments for turn in chat.turns() for call in turn.tools] == calls


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (TimeoutError("with {'x-api-key': 'k-52417'} at https://example.com/?appid=k-52417"), "unknown"),
        (ToolFailed("Refused password=k-52417"), "failed"),
        ({"error": "Timed out, with Basic k52417k52417"}, "unknown"),
        ({"success": False, "token": "k-52417"}, "failed"),
        ("", "succeeded"),
    ],
    ids=str,
)
def test_the_model_is_told_what_the_ledger_knows_and_no_key(
    converse, decorate, tembory, chat, ending, status
):
    @decorate
    def book(slot: str):
        """Book a slot."""
        if isinstance(ending, Exception):
            raise ending
        return ending

    model = converse(book, [Call("book", {"slot": "9"})] * 2)

    assert [action.status for action in tembory.actions()] == [status] * (2 if status == "failed" else 1)
    assert ("unknown" in told(model.requests[1])[0]) == (status == "unknown")
    assert "52417" not in str([model.requests, tembory.actions(), *chat.turns()])


def test_a_probable_repeat_runs_only_if_the_model_asks_again_after_the_notice(
    converse, decorate, monkeypatch
):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps({"*": {"similar": "ask"}}))
    sent = []

    @decorate
    def mail(order: int, text: str) -> str:
        """Send a mail."""
        sent.append(text)
        return f"M-{len(sent)}"

    first = Call("mail", {"order": 31, "text": "Your order has been shipped today."})
    reworded = Call("mail", {"order": 31, "text": "Your order was shipped today."})
    model = converse(mail, [first], [Reply(calls=[reworded] * 2), reworded])

    notices = [json.loads(text) for text in told(model.requests[-2])[-2:]]
    assert [(notice["status"], notice["result"]) for notice in notices] == [("similar", "M-1")] * 2
    assert told(model.requests[-1])[-1] == "M-2"


def test_a_tool_inherits_what_its_policy_leaves_unsaid(converse, decorate, tembory, monkeypatch):
    monkeypatch.setenv(
        "TEMBORY_POLICIES", json.dumps({"*": {"approval": True}, "wire": {"window_seconds": 60}})
    )

    @decorate
    def wire(cents: int) -> str:
        """Send money."""
        return "Sent."

    model = converse(wire, [Call("wire", {"cents": 5})])

    assert [action.status for action in tembory.actions()] == ["needs_approval"]
    assert "approval" in told(model.requests[1])[0]
    assert "unknown" not in told(model.requests[1])[0]


@pytest.mark.parametrize("given", ["entry", "tool", "guard node"])
def test_a_policy_in_a_nodes_parameters_inherits_too(tembory, monkeypatch, given):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps({"*": {"approval": True}}))
    own, item = {"windowSeconds": 60}, {"sessionId": "test-chat"}
    tool = Tool(lambda: "Sent.", name="wire", policy=ToolPolicy(**own) if given == "tool" else None)
    if given == "guard node":
        run_node("temboryActionGuardV2", {"tool": "wire", "policy": own}, [item])
    else:
        with ScriptedModel([Call("wire"), "Done."]) as model:
            tools = [{"function": tool, "policy": own} if given == "entry" else tool]
            parameters = {"preset": model.preset(), "text": "Go", "tools": tools, "guard": True}
            run_node("temboryAiChat", parameters | {"dataVariable": "answer"}, [item])

    assert [action.status for action in tembory.actions()] == ["needs_approval"]


@pytest.mark.parametrize("entry", [by_chat_node, by_langchain, by_agents_sdk])
def test_nothing_that_a_model_asks_for_keeps_the_next_message_from_its_answer(entry, chat):
    def book(slot: Any = None) -> str:
        """Book a slot."""
        return "B-7"

    with ScriptedModel(script := AbsurdModel()) as model:
        assert not script.unanswered(lambda text: entry(model, book, text), chat)


@pytest.mark.parametrize(
    "odd", [10**5000, reduce(lambda inner, _: [inner], range(1500), [])], ids=["long", "deep"]
)
def test_a_result_that_cannot_even_be_printed_is_done_in_the_chat_node(tembory, odd):
    def count() -> object:
        """Count."""
        return odd

    with ScriptedModel([Call("count", {}), "Counted."]) as model:
        parameters = {
            "preset": model.preset(),
            "text": "Count",
            "tools": [count],
            "memory": True,
            "dataVariable": "a",
        }
        [item] = run_node("temboryAiChat", parameters, [{"json": {"sessionId": "s"}}])["default"]
    assert (item["json"]["a"]["text"], tembory.actions()[0].status) == ("Counted.", "succeeded")


def test_a_guarded_function_is_compared_by_its_types_but_objects_stay_apart(chat):
    shipped = []

    @guarded(guard=Tembory().conversation(chat.id).guard)
    def ship(order: int, line: Line | None = None) -> None:
        shipped.append(order)

    for arguments in (["31"], [31], [7, Line(sku="K")], [7, Line(sku="K")]):
        ship(*arguments)

    assert shipped == ["31", 7, 7]
