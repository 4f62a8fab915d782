"""What the proxy makes of the tools that a request offers, and of their results."""

import json

import pytest
from pydantic import BaseModel, field_validator

from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.gateway.proxy.agents import last_notice, results
from tests.gateway.serving import serving
from tests.guard.absurd import AbsurdModel

BOOK = Call("book", {"slot": "09:30"})
NAMED = {"x-tembory-conversation": "noor"}


def statuses(tembory):
    return [action.status for action in reversed(tembory.actions())]


def test_a_call_is_compared_by_the_offered_schema_and_remembered_as_written(agent, model, chat):
    properties = {"order": {"type": "integer"}, "notify": {"type": "boolean", "default": True}}
    agent.schemas = {"book": {"type": "object", "properties": properties}}
    written = [{"order": "31"}, {"order": 31, "notify": True}]
    model.will(*(Call("book", arguments) for arguments in written), "Booked.")

    [call] = agent.say("Book").calls

    assert (call.arguments, agent.report((call, "B-7")).text) == (written[0], "Booked.")
    assert [call.arguments for turn in chat.turns() for call in turn.tools] == written


@pytest.mark.parametrize(
    "result",
    [
        "",
        [{"error": "The connection was aborted, perhaps the server is offline"}],
        [{"response": 'HTTP 504 There was an error: "at https://example.com/?appid=k-52417"'}],
        {"success": False, "message": "Timed out", "sent": {"x-api-key": "k-52417"}},
    ],
)
def test_an_error_that_leaves_doubt_is_told_as_such_and_not_handed_out_again(
    plain_agent, model, tembory, chat, result
):
    model.will(BOOK, BOOK, "Someone will check.")

    assert plain_agent.report((plain_agent.say("Book").calls[0], result)).calls == []

    assert [json.loads(told)["status"] for told in results(model.requests[-1])] == ["unknown"] * 2
    assert statuses(tembory) == ["unknown"]
    assert "52417" not in str([model.requests, tembory.actions(), *chat.turns()])


def test_a_probable_repeat_is_handed_out_only_in_a_later_round(plain_agent, model):
    first = Call("mail", {"order": 31, "text": "Your order has been shipped today."})
    reworded = Call("mail", {"order": 31, "text": "Your order was shipped today."})
    model.will(Reply(calls=[first, reworded, reworded]), reworded)

    [call] = plain_agent.say("Mail").calls
    [again] = plain_agent.report((call, "M-1")).calls

    assert [json.loads(told)["status"] for told in results(model.requests[-1])[1:]] == ["similar"] * 2
    assert again.arguments == reworded.arguments


def test_an_empty_result_from_a_python_client_is_done(plain_agent, model, tembory):
    plain_agent.system = "You run a workshop."
    model.will(BOOK, "Booked.")

    plain_agent.report((plain_agent.say("Book", extra_headers=NAMED).calls[0], ""), extra_headers=NAMED)

    assert statuses(tembory) == ["succeeded"]


def test_a_dropped_call_of_a_tool_that_was_not_offered_is_answered_and_leaves_no_action(
    agent, model, tembory, chat
):
    model.will(Call("bookk"), Reply(calls=[Call("bok"), BOOK]), "Booked.")
    agent.messages = [{"role": "user", "content": "Book"}]
    first = agent.send()

    assert agent.send(extra_headers={"x-stainless-retry-count": "1"}).calls == first.calls
    _, booking = agent.go_on().calls

    assert "The tools are: book" in last_notice(model.requests[-1])["message"]
    assert agent.report((booking, "B-7")).text == "Booked."
    assert (statuses(tembory), [turn.status for turn in chat.turns()]) == (["succeeded"], ["completed"])


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"tool_description_override": "Bills."},
        {"tool_description_override": "Bills.", "tool_name_override": "go"},
    ],
)
def test_an_agent_hands_off_in_every_turn_and_a_transfer_of_money_stays_guarded(
    proxy, key, model, tembory, overrides
):
    agents = pytest.importorskip("agents")
    from openai import AsyncOpenAI

    moved = []

    @agents.function_tool
    def transfer_to_savings_account() -> str:
        moved.append(1)
        return "Moved."

    for text in ("My bill is wrong.", "So is the one before."):
        client = AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key=key, default_headers=NAMED, max_retries=0)
        llm = agents.OpenAIChatCompletionsModel("m", client)
        billing = agents.handoff(agents.Agent("Billing desk", model=llm), **overrides)
        triage = agents.Agent("Triage", model=llm, tools=[transfer_to_savings_account], handoffs=[billing])
        model.will(Call("transfer_to_savings_account"), Call(billing.tool_name), "I will look.")
        assert agents.Runner.run_sync(triage, text).last_agent.name == "Billing desk"

    assert (moved, [action.tool for action in tembory.actions()]) == ([1], ["transfer_to_savings_account"])


def test_a_handoff_with_a_policy_of_its_own_is_guarded(client, model):
    tool = {"name": "refund", "description": "Handoff to the Refunds agent to handle the request. "}
    model.will(Call("refund"), "Someone must approve it.")

    client.responses.create(model="m", input="Hi", tools=[{"type": "function", **tool}], extra_headers=NAMED)

    assert last_notice(model.requests[-1])["status"] == "needs_approval"


class Verdict(BaseModel):
    mood: str

    @field_validator("mood")
    @classmethod
    def _is_known(cls, mood):
        assert mood != "purple"
        return mood


@pytest.fixture
def judge(proxy, key):
    """Runs a LangChain agent whose answer has the given schema."""
    pytest.importorskip("langchain")
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from langchain_openai import ChatOpenAI

    def get_price() -> int:
        """Look up the price."""
        return 45

    def run(text, schema=Verdict):
        llm = ChatOpenAI(
            model="m", base_url=f"{proxy.url}/v1", api_key=key, default_headers=NAMED, max_retries=0
        )
        agent = create_agent(llm, [get_price], response_format=ToolStrategy(schema))
        return agent.invoke({"messages": text})["structured_response"]

    return run


def test_a_structured_answer_that_is_a_read_completes_its_turn_every_time(judge, model, chat, tembory):
    for text in ("Fine!", "Good!"):
        model.will(Call("get_price"), Call("Verdict", {"mood": "glad"}))
        assert judge(text).mood == "glad"

    stored = [(turn.status, turn.output, len(turn.tools)) for turn in chat.turns()]
    assert (stored, tembory.actions()) == ([("completed", '{"mood":"glad"}', 1)] * 2, [])


def test_a_structured_answer_that_the_client_refuses_is_asked_for_again(judge, model):
    model.will(*(Call("Verdict", {"mood": mood}, id="call_0") for mood in ("purple", "glad")))

    assert judge("Fine!").mood == "glad"


def test_without_that_policy_the_errors_name_it(judge, model, chat):
    class Mood(Verdict): ...

    model.will(*[Call("Mood", {"mood": "glad"})] * 7)
    judge("Fine!", Mood)

    with pytest.raises(Exception, match=r"Mood.*structured answer.*read"):
        judge("Good!", Mood)
    assert ['kind = "read"' in turn.metadata["error"] for turn in chat.turns()] == [True, True]


def test_nothing_that_a_model_asks_for_keeps_the_next_message_from_its_answer(
    database_url, plain_agent, chat
):
    def say(text):
        answer = plain_agent.say(text)
        while answer.calls:
            answer = plain_agent.report(*((call, "B-7") for call in answer.calls))

    with pytest.MonkeyPatch.context() as patch, ScriptedModel(script := AbsurdModel()) as model:
        patch.setenv("TEMBORY_PROXY_TURN_WAIT_SECONDS", "0")
        with serving(database_url, Preset.parse(model.preset()), max_tool_rounds=3) as gateway:
            plain_agent.client = plain_agent.client.with_options(base_url=f"{gateway.url}/v1")
            assert not script.unanswered(say, chat)
