import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from tembory_nodes.testing import Call, Reply, ScriptedModel

REPLY = Reply("Let me book that for you.", [Call("book", {"slot": "09:30"}, id="call_1")])
ARGUMENTS = '{"slot": "09:30"}'
ASK = [{"role": "user", "content": "Book it."}]


def official(model):
    return openai.OpenAI(base_url=model.url, api_key="unused", _strict_response_validation=True)


def test_the_official_client_reads_chat_completions_whole_and_streamed():
    with ScriptedModel([REPLY, REPLY]) as model, official(model) as client:
        whole = client.chat.completions.create(model="m", messages=ASK)
        with client.chat.completions.stream(
            model="m", messages=ASK, stream_options={"include_usage": True}
        ) as stream:
            streamed = stream.get_final_completion()
    for completion in (whole, streamed):
        message = completion.choices[0].message
        assert (message.content, message.tool_calls[0].function.arguments) == (REPLY.text, ARGUMENTS)
        assert completion.usage.total_tokens == 15


def test_the_official_client_reads_responses_whole_and_streamed():
    with ScriptedModel([REPLY, REPLY]) as model, official(model) as client:
        whole = client.responses.create(model="m", input="Book it.")
        with client.responses.stream(model="m", input="Book it.") as stream:
            said = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            streamed = stream.get_final_response()
    for response in (whole, streamed):
        assert (response.output_text, said, response.output[1].arguments) == (
            REPLY.text,
            REPLY.text,
            ARGUMENTS,
        )
    assert model.requests[0].messages == ASK


def test_the_official_client_reads_anthropic_messages():
    with ScriptedModel([REPLY]) as model:
        client = anthropic.Anthropic(
            base_url=model.url[:-3], api_key="unused", _strict_response_validation=True
        )
        message = client.messages.create(model="m", max_tokens=9, messages=ASK)
    assert (message.stop_reason, message.content[1].input) == ("tool_use", {"slot": "09:30"})


def test_a_request_past_the_script_is_refused():
    with ScriptedModel([]) as model, pytest.raises(openai.BadRequestError, match="script has ended"):
        official(model).chat.completions.create(model="m", messages=ASK)


def test_an_error_in_the_scripts_function_fails_the_block():
    with pytest.raises(KeyError), ScriptedModel(lambda request: request.body["absent"]) as model:
        httpx.post(f"{model.url}/responses", json={})


def test_two_hundred_clients_are_served_at_once():
    everyone = threading.Barrier(200, timeout=60)
    with (
        ScriptedModel(lambda request: str(everyone.wait())) as model,
        httpx.Client(limits=httpx.Limits(max_connections=200), timeout=60) as client,
        ThreadPoolExecutor(200) as threads,
    ):
        answers = list(
            threads.map(lambda _: client.post(f"{model.url}/messages", json={}).json(), range(200))
        )
    assert len({answer["content"][0]["text"] for answer in answers}) == 200
