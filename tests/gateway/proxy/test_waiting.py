"""Who waits for a running turn, and who need not. The gateway here would wait longer than any client does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import Agent, results
from tests.gateway.serving import serving
from tests.support import eventually, leases

BOOK = Call("book", {"slot": "09:30"})


@pytest.fixture(scope="module")
def patient(database_url, shared_script):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMBORY_PROXY_TURN_WAIT_SECONDS", "200")
        with serving(database_url, Preset.parse(shared_script.server.preset())) as running:
            patch.undo()
            yield running


@pytest.fixture
def client(shared_client, key, patient):
    return shared_client.with_options(api_key=key, base_url=f"{patient.url}/v1")


@pytest.fixture
def agent(request, agent_of, patient):
    return agent_of(request.param, url=patient.url)


def test_a_message_waits_through_the_clients_tool_round(agent, model, chat, database_url, project):
    model.will(BOOK, "Booked.", "Welcome.")
    [booking] = agent.say("Book").calls

    with ThreadPoolExecutor() as pool:
        second = pool.submit(agent.another().say, "Thanks")
        eventually(lambda: leases(database_url, project) == 2)
        agent.report((booking, "B-7"))

        assert (second.result().text, results(model.requests[-1])) == ("Welcome.", ["B-7"])
    assert [(turn.input, turn.status) for turn in chat.turns()] == [
        ("Book", "completed"),
        ("Thanks", "completed"),
    ]


def test_an_agent_behind_a_tool_does_not_wait_for_its_caller(plain_agent, model, chat):
    model.will(Call("clerk", {"task": "Book the 09:30 slot"}), BOOK, "Booked.", "The clerk did it.")
    inner = plain_agent.another()
    inner.system = "You book slots. [conversation:noor]"

    [call] = plain_agent.say("Get me a slot").calls
    [booking] = inner.say(f"Your task: {call.arguments['task']}").calls
    plain_agent.report((call, inner.report((booking, "B-7")).text))

    assert [turn.status for turn in chat.turns()] == ["completed", "completed"]


def test_a_message_that_brings_the_results_does_not_wait_for_them(plain_agent, model, tembory):
    plain_agent.keeps_history = True
    model.will(BOOK, "Booked.")
    [booking] = plain_agent.say("Book").calls
    plain_agent.messages.append(plain_agent.result(booking, "B-7"))

    assert plain_agent.say("Also, hello").text == "Booked."
    assert [action.status for action in tembory.actions()] == ["succeeded"]


@pytest.mark.parametrize("reply", ["Hello.", Reply(calls=[BOOK])], ids=["answer", "call"])
def test_a_copy_of_a_running_request_gets_its_reply(plain_agent, model, database_url, project, reply):
    model.will(lambda request: eventually(lambda: leases(database_url, project) == 2) and reply)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: plain_agent.another().say("Hello"), range(2))

    assert (first.text, first.calls, len(model.requests)) == (second.text, second.calls, 1)


def test_a_redelivered_message_gets_its_first_answer_streamed_too(agent, model, chat):
    model.will(BOOK, "Booked.", "Welcome.")
    marked = Agent(agent.client, agent.api, agent.streams)
    marked.system += " [tembory-message:m1]"
    marked.report((marked.say("Book").calls[0], "B-7"))
    agent.say("Thanks")

    assert (marked.say("Book").text, len(model.requests), len(list(chat.turns()))) == ("Booked.", 3, 2)


def test_a_message_that_comes_again_while_its_tool_runs_is_not_given_the_call(
    agent, model, database_url, project
):
    model.will(BOOK, "Booked.")
    agent.system += " [tembory-message:m1]"
    [booking], again = agent.say("Book").calls, agent.another()
    again.system = agent.system

    assert again.say("Book", extra_headers={"x-stainless-retry-count": "1"}).calls == [booking]
    with ThreadPoolExecutor() as pool:
        second = pool.submit(again.say, "Book")
        eventually(lambda: leases(database_url, project) == 2)
        agent.report((booking, "B-7"))

        assert (second.result().text, second.result().calls) == ("Booked.", [])
