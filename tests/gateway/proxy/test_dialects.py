"""Anthropic's, Google's and Azure's own clients: a conversation, and what they ask beside it."""

import json

import openai
import pytest
from anthropic import beta_tool
from google.genai import types

from tembory_nodes import Turn
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy import agents
from tests.gateway.proxy.agents import ANTHROPICS, GEMINIS, is_streamed, last_notice, results, speaking
from tests.gateway.proxy.six_turns import SIX_TURNS, SIX_TURNS_SCRIPT
from tests.gateway.proxy.wire import stream

BOOK = Call("book", {"slot": "09:30"})
MARKED = "Be brief. [conversation:noor]"
HELLO = [{"role": "user", "content": "Hello"}]
CONTENTS = [{"role": "user", "parts": [{"text": "Hello"}]}]


@pytest.fixture
def http(proxy, key):
    with proxy.http(key) as client:
        yield client


@speaking(*ANTHROPICS, *GEMINIS)
@pytest.mark.parametrize("keeps_history", [False, True], ids=["forgets", "keeps its history"])
def test_six_turns_book_once(agent, model, chat, keeps_history):
    agent.keeps_history, agent.tools = keeps_history, ["Check_Slots", "Book_Appointment", "Get_Price"]
    model.will(*SIX_TURNS_SCRIPT)
    ran, answers = [], []

    for text in SIX_TURNS:
        answer = agent.say(text)
        while answer.calls:
            [call] = answer.calls
            ran.append(call.name)
            answer = agent.report((call, {"reference": f"R-{len(ran)}"}))
        answers.append(answer.text)

    assert ran == agent.tools
    assert answers == [steps[-1] for steps in SIX_TURNS.values()]
    assert [(turn.input, turn.output) for turn in chat.turns()] == list(zip(SIX_TURNS, answers, strict=True))
    assert last_notice(model.requests[-2])["result"] == {"reference": "R-2"}
    assert [json.dumps(model.requests[-1].body).count(text) for text in SIX_TURNS] == [1] * 6
    assert {is_streamed(request) for request in model.requests} == {agent.streams}


def asked_twice(model):
    """A tool that the model will ask for in two turns, and the slots that it really booked."""
    booked = []

    def book(slot: str) -> str:
        booked.append(slot)
        return "B-7"

    model.will(BOOK, "Booked.", BOOK, "It stands.")
    return book, booked


@pytest.mark.parametrize("streams", [False, True])
def test_googles_client_runs_the_functions_of_a_chat_itself(connect, key, model, tembory, streams):
    book, booked = asked_twice(model)
    google = connect("gemini", key)
    talk = google.chats.create(model="gemini-test", config={"system_instruction": MARKED, "tools": [book]})

    for text in ("Book", "Is it booked?"):
        chunks = list(talk.send_message_stream(text)) if streams else [talk.send_message(text)]

    assert (booked, "".join(chunk.text or "" for chunk in chunks)) == (["09:30"], "It stands.")
    assert [(action.status, action.result) for action in tembory.actions()] == [("succeeded", "B-7")]
    assert results(model.requests[2]) == ["B-7"]


def run_by(client, api, tool, text, **options):
    """One turn, in which the provider's own library runs the tool."""
    if api == "gemini":
        config = {"system_instruction": MARKED, "tools": [tool]}
        return client.chats.create(model="gemini-test", config=config).send_message(text)
    asked = {
        "model": "m",
        "max_tokens": 99,
        "system": MARKED,
        "messages": [{"role": "user", "content": text}],
    }
    return client.beta.messages.tool_runner(tools=[beta_tool(tool)], **asked, **options).until_done()


@pytest.mark.parametrize("streams", [False, True])
def test_anthropics_runner_gives_up_its_thread_and_books_once(connect, key, model, chat, streams):
    book, booked = asked_twice(model)
    for text in ("Book", "Is it booked?"):
        run_by(connect("anthropic", key), "anthropic", book, text, stream=streams)

    assert (booked, [turn.output for turn in chat.turns()]) == (["09:30"], ["Booked.", "It stands."])
    assert not any("thread" in request.body for request in model.requests)


@pytest.mark.parametrize("api", ["anthropic", "gemini"])
@pytest.mark.parametrize(
    ("error", "statuses"),
    [
        (TimeoutError(), ["unknown"]),
        (KeyError("ref"), ["unknown"]),
        (ConnectionRefusedError(111, "Connection refused"), ["failed"] * 2),
    ],
)
def test_an_exception_that_the_library_catches_is_judged_like_any_other(
    connect, key, model, tembory, api, error, statuses
):
    def book(slot: str) -> str:
        raise error

    model.will(BOOK, BOOK, "Sorry.")
    run_by(connect(api, key), api, book, "Book")

    assert [action.status for action in tembory.actions()] == statuses


def test_arguments_that_anthropics_runner_refuses_are_a_certain_failure(connect, key, model, tembory):
    def book(slot: int) -> str:
        return "B-7"

    model.will(BOOK, "Sorry.")
    run_by(connect("anthropic", key), "anthropic", book, "Book")

    assert [action.status for action in tembory.actions()] == ["failed"]


@speaking(*ANTHROPICS)
def test_a_call_in_a_reply_that_was_cut_off_is_neither_claimed_nor_handed_out(agent, model, tembory):
    model.will(Reply("One moment.", [BOOK], finish="length"), BOOK)

    cut = agent.say("Book")
    assert (cut.raw.stop_reason, cut.calls, tembory.actions()) == ("max_tokens", [], [])
    assert [call.name for call in agent.say("Try again").calls] == ["book"]


@pytest.mark.parametrize("words", [[], [{"text": "Here it is."}]])
def test_a_picture_that_gemini_drew_goes_back_to_it_with_the_clients_history(connect, key, model, words):
    parts = [
        *words,
        {"inlineData": {"mime_type": "image/png", "data": "iVBORw0K"}, "thoughtSignature": "c2ln"},
    ]
    drawn = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    model.will(Reply(body={"candidates": [drawn]}), "Done.")

    google = connect("gemini", key)
    talk = google.chats.create(model="gemini-test", config={"system_instruction": MARKED})
    talk.send_message("Draw a bicycle")
    talk.send_message("Make it blue")

    assert model.requests[1].messages[1:-1] == [drawn["content"]]


@speaking("gemini")
def test_results_without_ids_go_by_their_tool_and_then_by_their_order(agent, model, chat):
    model.will(
        Reply(calls=[Call("book", {"slot": "a"}), Call("get_price"), Call("book", {"slot": "b"})]), "Done."
    )

    first, price, second = agent.say("Book two").calls
    agent.report((price, "45"), (first, "a"), (second, "b"))

    assert [[call.result for call in turn.tools] for turn in chat.turns()] == [["a", "45", "b"]]
    _, asked, answered = model.requests[-1].messages
    assert (len(asked["parts"]), results(model.requests[-1])) == (3, ["a", "45", "b"])
    assert '"id"' not in json.dumps([asked, answered])


@speaking("anthropic", "gemini")
def test_a_result_that_is_flagged_as_an_error_lets_the_call_run_again(agent, model, tembory):
    model.will(BOOK, BOOK)
    flag = {"is_error": True} if agent.api == "anthropic" else {"name": "error"}

    [booking] = agent.say("Book").calls
    agent.messages.append(agent.result(booking, "No such slot.", **flag))

    assert [call.name for call in agent.go_on().calls] == ["book"]
    assert [action.status for action in tembory.actions()] == ["running", "failed"]


@speaking("anthropic", "gemini")
def test_a_forced_call_is_not_forced_again_once_it_is_answered(agent, model, chat):
    chat.guard.run("book", BOOK.arguments, lambda claim: "B-7")
    model.will(BOOK, "It stands.")

    if agent.api == "anthropic":
        agent.say("Book", tool_choice={"type": "tool", "name": "book"})
        assert model.requests[1].body["tool_choice"] == {"type": "auto"}
    else:
        agent.say("Book", tool_config={"function_calling_config": {"mode": "ANY"}})
        assert model.requests[1].body["toolConfig"] == {"functionCallingConfig": {"mode": "AUTO"}}


def test_geminis_stream_without_sse_is_one_array(http, model):
    model.will("Hello, and welcome.")
    asked = {"system_instruction": {"parts": {"text": MARKED}}, "contents": CONTENTS}

    chunks = http.post("/v1beta/models/m:streamGenerateContent", json=asked).json()

    assert "".join(types.GenerateContentResponse(**one).text for one in chunks) == "Hello, and welcome."


@pytest.mark.parametrize("api", ["chat", "chat-streamed", "responses"])
def test_azures_classic_paths_lead_to_the_deployment(proxy, key, model, chat, api):
    place = {"azure_endpoint": proxy.url, "api_version": "2025-03-01-preview"}
    model.will(BOOK, "Booked.")

    with openai.AzureOpenAI(
        api_key=key, http_client=openai.DefaultHttpxClient(verify=False), **place
    ) as azure:
        agent = agents.Agent(azure, api.partition("-")[0], api.endswith("streamed"))
        agent.report((agent.say("Book", model="studio").calls[0], "B-7"), model="studio")
        assert [one.id for one in azure.models.list()] == ["scripted"]

    assert [(turn.tools[0].result, turn.output) for turn in chat.turns()] == [("B-7", "Booked.")]
    assert {request.body["model"] for request in model.requests} == {"studio"}


def test_tokens_are_counted_without_the_marker_and_no_turn_is_stored(connect, key, http, model, tembory):
    model.will(Reply(body={"input_tokens": 9}), *[Reply(body={"totalTokens": 8})] * 2)
    whole = {"model": "models/m", "contents": CONTENTS, "systemInstruction": {"parts": [{"text": MARKED}]}}

    counts = [
        connect("anthropic", key)
        .messages.count_tokens(model="m", system=MARKED, messages=HELLO)
        .input_tokens,
        connect("gemini", key).models.count_tokens(model="m", contents="Hello").total_tokens,
        http.post("/v1beta/models/m:countTokens", json={"generateContentRequest": whole}).json()[
            "totalTokens"
        ],
    ]

    unmarked = whole | {"systemInstruction": {"parts": [{"text": "Be brief."}]}}
    assert (counts, tembory.conversations()) == ([9, 8, 8], [])
    assert [(request.path, request.body) for request in model.requests] == [
        ("/v1/messages/count_tokens", {"model": "m", "system": "Be brief.", "messages": HELLO}),
        ("/v1/models/m:countTokens", {"contents": CONTENTS}),
        ("/v1/models/m:countTokens", {"generateContentRequest": unmarked}),
    ]


def test_each_client_reads_the_presets_model_where_the_provider_lists_none(connect, key, proxy):
    assert [one.display_name for one in connect("anthropic", key).models.list()] == ["scripted"]
    assert [one.name for one in connect("gemini", key).models.list()] == ["models/scripted"]
    with proxy.http() as http:  # As n8n tests a credential, and fills its list.
        for version in ("v1", "v1beta"):
            [listed] = http.get(f"/{version}/models", params={"key": key}).json()["models"]
            assert listed["supportedGenerationMethods"] == ["generateContent"]


def test_a_key_is_tested_with_one_token_and_no_conversation(connect, key, http, model):
    reply = connect("anthropic", key).messages.create(model="m", max_tokens=1, messages=HELLO)
    longer = http.post("/v1/messages", json={"model": "m", "max_tokens": 2, "messages": HELLO})

    assert (reply.stop_reason, longer.status_code, model.requests) == ("end_turn", 400, [])


@pytest.mark.parametrize(
    "asked",
    [
        {"contents": CONTENTS, "generation_config": {"candidate_count": 2}},
        {"contents": CONTENTS, "cachedContent": "cachedContents/a"},
        {"contents": CONTENTS, "systemInstruction": "Be brief."},
        {"contents": []},
    ],
)
def test_a_gemini_request_that_cannot_be_guarded_never_reaches_the_model(http, model, asked):
    response = http.post(
        "/v1/models/m:generateContent", json=asked, headers={"X-Tembory-Conversation": "noor"}
    )

    assert (response.json()["error"]["status"], model.requests) == ("INVALID_ARGUMENT", [])


@speaking(*GEMINIS)
def test_a_blocked_prompt_reaches_the_client_with_its_reason(agent, model):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"totalTokenCount": 3}}
    model.will(stream(blocked) if agent.streams else Reply(body=blocked))

    assert agent.say("Hi").raw.prompt_feedback.block_reason == "SAFETY"


@pytest.mark.parametrize(("api", "path"), [("anthropic", "/v1/messages"), ("gemini", "/v1/chat/completions")])
def test_the_agents_own_model_writes_the_summary(agent_of, model, chat, api, path):
    for number in range(8):
        chat.write(Turn(input=f"Question {number}", output="Yes."))
    model.will(Reply("No summary today.", status=400), "Hello.")

    assert agent_of(api).say("Hi").text == "Hello."

    summary, _ = model.requests
    assert (summary.path, summary.body["model"][-5:]) == (path, "-test")
