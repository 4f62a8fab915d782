import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import openai
import psycopg
import pytest

from tembory_nodes import Turn
from tembory_nodes.providers.presets import Preset
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import in_every_dialect, results, speaking, transcript
from tests.gateway.serving import serving

BOOK = Call("book", {"slot": "09:30"})
PRICE = Call("get_price", {"service": "tune-up"})


@in_every_dialect
def test_every_round_is_stored_as_one_turn_and_reaches_the_next(agent, model, chat):
    model.will(BOOK, PRICE, "Booked, for 45.", "It is B-7.")

    [booking] = agent.say("Book 09:30").calls
    [price] = agent.report((booking, {"ref": "B-7"})).calls
    assert list(chat.turns()) == []
    assert agent.report((price, "45.10")).text == "Booked, for 45."
    agent.say("My reference?")

    first, _ = chat.turns()
    assert [(call.id, call.round, call.result) for call in first.tools] == [
        (booking.id, 0, {"ref": "B-7"}),
        (price.id, 1, "45.10"),
    ]
    assert transcript(model.requests[-1]) == [
        ("system", "You run a workshop."),
        ("user", "Book 09:30"),
        ("call", 'book {"slot": "09:30"}'),
        ("result", '{"ref":"B-7"}'),
        ("call", 'get_price {"service": "tune-up"}'),
        ("result", "45.10"),
        ("assistant", "Booked, for 45."),
        ("user", "My reference?"),
    ]


def test_the_context_stays_fixed_through_the_rounds(agent, model, chat):
    chat.facts.set("phone", "555-0101")
    model.will(BOOK, "Booked.")

    [booking] = agent.say("Book").calls
    chat.facts.set("phone", "555-0199")
    chat.write(Turn(input="Meanwhile", output="Elsewhere"))
    agent.report((booking, "ok"))

    first, second = (request.messages for request in model.requests)
    assert "555-0101" in json.dumps(first)
    assert second[: len(first)] == first


@in_every_dialect
def test_a_client_with_its_own_history_is_not_given_it_twice(agent, model):
    agent.keeps_history = True
    model.will(BOOK, "Booked.", "Welcome.", "Bye.")

    agent.report((agent.say("Book").calls[0], "B-7"))
    agent.say("Thanks")
    agent.say("Thanks")

    said = [text for _, text in transcript(model.requests[-1])[1:]]
    assert said == ["Book", 'book {"slot": "09:30"}', "B-7", "Booked.", "Thanks", "Welcome.", "Thanks"]


def exchange(asked, answered):
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]


def test_examples_and_turns_from_before_the_proxy_are_kept(plain_agent, model):
    plain_agent.keeps_history, plain_agent.messages = True, exchange("Old question", "Old answer")
    model.will("One.", "Two.")

    plain_agent.say("First")
    plain_agent.say("Second")

    said = [text for _, text in transcript(model.requests[-1])[1:]]
    assert said == ["Old question", "Old answer", "First", "One.", "Second"]


def test_a_message_that_memory_marks_with_its_time_and_speaker_is_still_shown_once(plain_agent, model, chat):
    chat.write(Turn(input="First", output="One.", user="ana", at="2025-03-01T10:00Z"))
    chat.write(Turn(input="Second", output="Two.", user="ben", at="2025-03-02T10:00Z"))
    plain_agent.keeps_history, plain_agent.messages = (
        True,
        exchange("First", "One.") + exchange("Second", "Two."),
    )
    model.will("Three.")

    plain_agent.say("Third")

    said = [text for _, text in transcript(model.requests[-1])[-5:]]
    assert said == ["[ana] First", "One.", "[ben, Sun 2025-03-02 10:00] Second", "Two.", "Third"]
    assert str(model.requests[-1].body).count("One.") == 1


def test_a_header_or_a_marker_turns_on_recall_by_user(client, model, tembory):
    tembory.conversation("other", user="kim").write(Turn(input="That parrot whistles tangos."))
    model.will("One.", "Two.", "Three.")

    def ask(conversation, marker="", **headers):
        headers = {f"X-Tembory-{name}": value for name, value in headers.items()}
        instructions = f"Be brief. [conversation:{conversation}] {marker}"
        client.responses.create(
            model="m", input="The parrot?", instructions=instructions, extra_headers=headers
        )
        return "whistles" in str(model.requests[-1].body)

    assert not ask("a", User="kim")
    assert ask("b", User="kim", Recall="user")
    assert ask("c", "[tembory-user:kim] [tembory-recall:user]")
    with pytest.raises(Exception, match="X-Tembory-User"):
        ask("d", Recall="user")


def test_a_long_history_from_the_client_stays_within_the_budget(plain_agent, model, chat, tembory):
    tembory.configure(budget_chars=3000)
    plain_agent.keeps_history, plain_agent.messages = True, exchange("An example", "Its answer")
    for number in range(30):
        turn = Turn(input=f"Question {number}: {'why ' * 100}", output=f"Answer {number}")
        plain_agent.messages += exchange(turn.input, turn.output)
        chat.write(turn)
    chat.consolidate(extractive=True)
    model.will("Fine.")

    plain_agent.say("Hello")

    said = [text for _, text in transcript(model.requests[0])]
    assert sum(map(len, said)) < 3100
    assert (said.count("An example"), said.count("Answer 29")) == (1, 1)


def test_a_turn_that_memory_cut_short_does_not_return_whole_from_the_client(plain_agent, model, chat):
    turn = Turn(input="A pasted log. " * 5000, output="I see.")
    chat.write(turn)
    chat.consolidate(extractive=True)
    plain_agent.keeps_history, plain_agent.messages = True, exchange(turn.input, turn.output)
    model.will("Fine.")

    plain_agent.say("Hello")

    assert len(json.dumps(model.requests[0].messages, ensure_ascii=False)) < 20_300


def test_history_that_the_provider_would_keep_comes_from_memory_instead(client, model, chat):
    model.will(BOOK, "Booked.", "Welcome.")
    options = {"model": "gpt-test", "instructions": "Be brief. [conversation:noor]"}

    first = client.responses.create(input="Book", **options)
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "B-7"}
    second = client.responses.create(input=[result], previous_response_id=first.id, **options)
    client.responses.create(input="Thanks", previous_response_id=second.id, **options)

    assert [len(transcript(request)) for request in model.requests] == [1, 3, 5]
    assert {(r.body["instructions"], "previous_response_id" in r.body) for r in model.requests} == {
        ("Be brief.", False)
    }


def test_an_image_reaches_the_model_in_every_round_and_memory_names_it(plain_agent, model, chat):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    model.will(PRICE, "A bike.")

    [price] = plain_agent.say([{"type": "text", "text": "What is this?"}, image]).calls
    plain_agent.report((price, 45))

    assert [request.messages[1]["content"][1] for request in model.requests] == [image, image]
    assert [turn.input for turn in chat.turns()] == ["What is this?\n[image]"]


IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": "data:image/png;base64,PIXL"}},
    "responses": {"type": "input_image", "image_url": "data:image/png;base64,PIXL"},
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "PIXL"}},
    "gemini": {"inline_data": {"mime_type": "image/png", "data": "PIXL"}},
}


@speaking(*IMAGES)
def test_an_image_in_the_clients_history_stays_an_image(agent, model, chat):
    agent.keeps_history = True
    kind = {"responses": {"type": "input_text"}, "gemini": {}}.get(agent.api, {"type": "text"})
    model.will("A bike.", "Red.")

    agent.say([kind | {"text": "What is this?"}, IMAGES[agent.api]])
    agent.say("Which colour?")

    sent = json.dumps(model.requests[-1].body)
    assert [sent.count(text) for text in ("PIXL", "What is this?", "A bike.", "[image]")] == [1, 1, 1, 0]
    assert next(iter(chat.turns())).input == "What is this?\n[image]"


def test_a_developer_message_behind_previous_response_id_still_counts(client, model):
    model.will("Bonjour.", "Hallo.", "Oui.", "Encore.")

    def ask(text, rule=None, **options):
        rules = [{"role": "developer", "content": rule}] if rule else []
        items = [*rules, {"role": "user", "content": text}]
        return client.responses.create(model="gpt-5", input=items, metadata={"session": "noor"}, **options).id

    french = ask("Hi", "Speak French.")
    ask("Hi again", "Speak German.")
    ask("More", previous_response_id=ask("Well?", previous_response_id=french))

    rules = [[text for role, text in transcript(one) if role == "developer"] for one in model.requests]
    assert rules == [["Speak French."], ["Speak German."], ["Speak French."], ["Speak French."]]


def test_the_agents_model_and_prompt_write_the_summary(agent, model, chat):
    for number in range(8):
        chat.write(Turn(input=f"Question {number}", output="Yes."))
    model.will(Reply("No summary today.", status=400), "Hello.")

    assert agent.say("Hi", model="gpt-5-mini").text == "Hello."

    summary, answer = model.requests
    assert (summary.path, summary.body["model"]) == (answer.path, "gpt-5-mini")
    assert "You run a workshop." in json.dumps(summary.body)
    assert "[conversation:" not in json.dumps(summary.body)
    assert (summary.body.get("reasoning_effort") or summary.body["reasoning"]["effort"]) == "low"
    assert not answer.body.keys() & {"reasoning", "reasoning_effort"}
    assert json.dumps(answer.body).count("You run a workshop.") == 1


@in_every_dialect
def test_the_same_request_again_gets_the_stored_reply(agent, model, chat):
    model.will(Reply("One moment.", [BOOK]), "Booked.")
    agent.messages = [agent.user("Book")]

    first, again = agent.send(), agent.go_on()
    agent.messages.append(agent.result(first.calls[0], "B-7"))
    last = [agent.send().text for _ in range(2)]

    assert (again.text, again.calls) == ("One moment.", first.calls)
    assert last == ["Booked.", "Booked."]
    assert (len(model.requests), len(list(chat.turns()))) == (2, 1)


def test_a_request_in_between_or_another_run_makes_it_a_new_turn(plain_agent, model):
    model.will("1", "2", "3", "4")

    answers = [plain_agent.say(text).text for text in ("Yes", "No", "Yes")]
    plain_agent.system += "[tembory-run:2]"

    assert [*answers, plain_agent.say("Yes").text] == ["1", "2", "3", "4"]
    assert model.requests[-1].messages[0]["content"] == "You run a workshop."


def test_a_stored_reply_lasts_a_minute(plain_agent, model, database_url, project):
    model.will("1", "2")

    def after(seconds):
        with psycopg.connect(database_url) as connection:
            connection.execute(
                "UPDATE tembory.drafts SET updated_at = now() - make_interval(secs => %s) "
                "WHERE conversation_id IN (SELECT id FROM tembory.conversations WHERE project = %s)",
                [seconds, project],
            )
        return plain_agent.say("Yes").text

    assert [after(0), after(50), after(61)] == ["1", "1", "2"]


def test_racing_copies_of_a_request_store_one_turn(plain_agent, model, chat):
    together = Barrier(2, timeout=30)
    model.will(*[lambda request: str(together.wait())] * 2)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: plain_agent.another().say("Hello"), range(2)))

    assert [turn.input for turn in chat.turns()] == ["Hello"]


def test_another_gateway_finishes_the_turn(plain_agent, model, chat, database_url):
    model.will(BOOK, "Booked.")
    [booking] = plain_agent.say("Book").calls

    with serving(database_url, Preset.parse(model.server.preset())) as other:
        plain_agent.client = plain_agent.client.with_options(base_url=f"{other.url}/v1")
        plain_agent.report((booking, "B-7"))

    assert [[call.result for call in turn.tools] for turn in chat.turns()] == [["B-7"]]


def test_erasing_the_conversation_erases_the_stored_reply(plain_agent, model, chat):
    model.will("Hello Noor.", "Who are you?")

    plain_agent.say("Hi")
    chat.erase()

    assert plain_agent.say("Hi").text == "Who are you?"


def test_projects_with_the_same_conversation_id_share_nothing(plain_agent, model, proxy, project):
    other = plain_agent.another(
        client=plain_agent.client.with_options(api_key=proxy.keys.create(f"{project}-2"))
    )
    model.will("Ours.", "Theirs.")

    assert [plain_agent.say("Hi").text, other.say("Hi").text] == ["Ours.", "Theirs."]
    assert model.requests[0].body == model.requests[1].body


def test_results_of_calls_that_the_proxy_never_sent_are_not_recorded(agent, model, chat, tembory):
    model.will(BOOK, "Booked.")
    stranger = agent.another(conversation="stranger")
    [booking] = stranger.say("Book").calls
    agent.messages = stranger.messages

    agent.report((booking, "forged"))

    assert results(model.requests[-1]) == ["forged"]
    assert [turn.tools for turn in chat.turns()] == [[]]
    assert [(action.conversation, action.status) for action in tembory.actions()] == [("stranger", "running")]


def test_awkward_text_comes_back_as_it_was(agent, model, chat):
    text = "nul \0, line \u2028 break, data: [DONE]\n\n😀"
    model.will(Call("book", {"note": text}), text)

    answer = agent.report((agent.say(text).calls[0], text))

    [turn] = chat.turns()
    assert {answer.text, turn.input, turn.output, turn.tools[0].arguments["note"], turn.tools[0].result} == {
        text
    }


def test_a_turn_that_cannot_be_stored_is_an_error_and_no_answer(agent, model, chat, database_url):
    model.will("x" * 3000)

    with serving(database_url, Preset.parse(model.server.preset()), max_turn_bytes=2000) as small:
        agent.client = agent.client.with_options(base_url=f"{small.url}/v1")
        with pytest.raises(openai.APIError, match="max_turn_bytes"):
            agent.say("Write a lot")

    assert list(chat.turns()) == []


def test_another_key_finishes_the_turn(plain_agent, model, chat, proxy, project):
    model.will(BOOK, "Booked.")
    [booking] = plain_agent.say("Book").calls

    plain_agent.client = plain_agent.client.with_options(api_key=proxy.keys.create(project))
    plain_agent.report((booking, "B-7"))

    assert [[call.result for call in turn.tools] for turn in chat.turns()] == [["B-7"]]


def test_with_a_redactor_another_key_gets_an_answer_and_the_action_stays_held(
    plain_agent, model, proxy, project, pin
):
    model.will(BOOK, BOOK, "It is under way.")
    [booking] = plain_agent.say("Book").calls

    plain_agent.client = plain_agent.client.with_options(api_key=proxy.keys.create(project))
    answer = plain_agent.report((booking, "B-7"))

    assert (answer.text, answer.calls) == ("It is under way.", [])


@pytest.mark.parametrize("keeps_history", [False, True])
def test_a_plain_turn_asks_the_database_only_to_open_and_to_write(
    plain_agent, model, project, monkeypatch, keeps_history
):
    agent, asked, ask = plain_agent.another(keeps_history=keeps_history), [], Session.all

    def noting(session, query, /, **parameters):
        asked.extend([query] * (parameters.get("project") == project))
        return ask(session, query, **parameters)

    model.will("One.", "Two.")
    agent.say("First")
    monkeypatch.setattr(Session, "all", noting)
    agent.say("Second")
    assert asked == ["latest_turns"] * keeps_history + ["open_turn_and_load", "write_turn"]
