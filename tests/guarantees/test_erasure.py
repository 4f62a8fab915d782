"""Erasure holds against a turn that is under way, at every entry."""

import time
from dataclasses import replace
from uuid import uuid4

import httpx
import openai
import pytest

from tembory_nodes import Turn, run_node
from tembory_nodes.testing import Call
from tests.guarantees.desk import Desk
from tests.guarantees.drivers import DRIVERS, QUICK, post, result
from tests.support import tables_holding

ENTRIES = QUICK


@pytest.fixture
def word():
    return f"zq{uuid4().hex[:12]}"


@pytest.fixture
def erased(tembory, word):
    chat = tembory.conversation(f"chat-{word}")
    chat.write(Turn(input=f"My passport is {word}"))
    return chat


def code_of(work):
    with pytest.raises(Exception) as caught:  # noqa: PT011 - Each framework wraps it in its own way.
        work()
    error = caught.value
    if isinstance(error, httpx.HTTPStatusError):
        said = error.response.json()["error"]
        return (
            said["details"][0]["reason"] if "details" in said else said["code"]
        )  # Gemini's code is a number.
    while error and getattr(error, "code", None) != "erased":
        error = error.__cause__
    return error.code if error else repr(caught.value)


@pytest.mark.parametrize("moment", ["answer", "call", "tool"])
@pytest.mark.parametrize("name", ENTRIES)
def test_a_turn_under_way_ends_by_name_and_brings_nothing_back(
    name, moment, desk, model, erased, word, database_url
):
    class Erasing(Desk):
        @property
        def tools(self):
            def book(item: str) -> str:
                """To book an item."""
                return erased.erase() and item

            return {"book": book}

    call, text = Call("book", {"item": word}), f"Book {word}"
    first = {"answer": lambda: erased.erase() and word, "call": lambda: erased.erase() and call, "tool": call}
    model.plans[text] = [first[moment], word]
    entry = DRIVERS[name]((Erasing if moment == "tool" else Desk)(**vars(desk) | {"conversation": erased.id}))

    assert code_of(lambda: entry.answer(text, "m1")) == "erased"
    assert (tables_holding(database_url, word), desk.effects) == ([], [])
    assert entry.answer("Hello", "m2") == "You said: Hello"
    assert [turn.input for turn in erased.turns()] == ["Hello"]


def test_a_chat_node_with_the_guard_and_no_memory_ends_too(desk, model, erased, word, database_url):
    def erase_and_call():
        time.sleep(
            0.3
        )  # With no lease, a turn's start is known only to within a statement's way to the server.
        return erased.erase() and Call("book", {"item": word})

    model.plans["Book"] = [erase_and_call, "Booked."]
    parameters = {
        "preset": model.server.preset(),
        "text": "Book",
        "tools": [desk.tools["book"]],
        "guard": True,
    }
    parameters |= {"conversationId": erased.id, "dataVariable": "answer", "onError": "stop"}
    assert code_of(lambda: run_node("temboryAiChat", parameters, [{"json": {}}])) == "erased"
    assert (tables_holding(database_url, word), desk.effects) == ([], [])


@pytest.mark.parametrize("name", ["LangChain", "AgentsSdk", "PydanticAi"])
def test_a_run_that_was_paused_cannot_go_on(name, desk, model, erased, word, database_url):
    model.plans[word] = [Call("book", {"item": word}), "It is booked."]
    resume = DRIVERS[name](replace(desk, conversation=erased.id)).pause_before_booking(word)
    erased.erase()
    assert code_of(resume) == "erased"
    assert (tables_holding(database_url, word), desk.effects) == ([], [])


def test_openais_client_does_not_send_the_erased_message_again(desk, model, erased, word, database_url):
    model.plans[word] = [lambda: erased.erase() and "Noted."]
    headers = {"x-tembory-conversation": erased.id}
    with openai.OpenAI(
        base_url=f"{desk.gateway_url}/v1", api_key=desk.gateway_key, default_headers=headers
    ) as client:
        messages = [{"role": "user", "content": word}]
        assert code_of(lambda: client.chat.completions.create(model="m", messages=messages)) == "erased"
    assert (len(model.requests), tables_holding(database_url, word)) == (1, [])


@pytest.mark.parametrize("moment", ["model", "tool"])
def test_another_users_proxied_turn_is_answered_without_the_erased_users_words(
    moment, tembory, desk, model, word, database_url
):
    tembory.conversation(desk.conversation, user=word).write(Turn(input=word))
    call = Call("book", {"item": "A-1"})
    model.plans["[otto] Book it"] = model.plans["Book it"] = [
        (lambda: tembory.erase_user(word) and call) if moment == "model" else call,
        "It is booked.",
    ]
    headers = {"authorization": f"Bearer {desk.gateway_key}", "x-tembory-conversation": desk.conversation}
    messages = [{"role": "user", "content": "Book it"}]

    def send():
        body = {"model": "m", "messages": messages}
        reply = post(f"{desk.gateway_url}/v1/chat/completions", body, **headers, **{"x-tembory-user": "otto"})
        return reply["choices"][0]["message"]

    said = send()
    tembory.erase_user(word)
    assert tables_holding(database_url, word) == []
    messages += [said, result(said["tool_calls"][0]["id"], "Done.")]
    assert send()["content"] == "It is booked."
    assert word not in str(model.requests[-1].messages)
    *_, last = tembory.conversation(desk.conversation).turns()
    assert (last.user, last.input, [call.name for call in last.tools]) == ("otto", "Book it", ["book"])
    assert [action.status for action in tembory.actions()] == ["succeeded"]
