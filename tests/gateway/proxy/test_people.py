"""Edits, bursts and pauses with a client that keeps its own history."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest

from tembory_nodes import Turn
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import last_notice, transcript
from tests.support import eventually, fall_quiet, leases


def talk(agent, model, *texts, **options):
    """Returns the client's history as it was before each message."""
    agent.keeps_history, histories = True, []

    def answer(reply, request):
        if "You keep the long-term memory" not in str(request.messages[0]):
            return reply
        model.will(partial(answer, reply))
        return Reply(status=400)

    for text in texts:
        histories.append(list(agent.messages))
        model.will(partial(answer, f"Re: {text}"))
        agent.say(text, **options)
    return histories


def said(model):
    return [text for role, text in transcript(model.requests[-1])[1:]]


def inputs(chat):
    return [turn.input for turn in chat.turns()]


def test_an_edit_sets_the_dropped_turns_aside_and_their_action_stays_done(agent, model, chat):
    talk(agent, model, "Hello")
    start = list(agent.messages)
    model.will(Call("book", {"slot": "09:30"}), "Porto is booked.")
    agent.report((agent.say("A trip to Porto").calls[0], "B-7"))
    talk(agent, model, "And a hotel")

    agent.messages = start
    model.will(Call("book", {"slot": "09:30"}), "You have that slot.")
    agent.say("A trip to Ghent")

    assert inputs(chat) == ["Hello", "A trip to Ghent"]
    assert not any(word in str(said(model)) for word in ("Porto", "hotel"))
    assert 'book with {"slot":"09:30"}: done' in said(model)[2]
    assert "B-7" in str(last_notice(model.requests[-1]))
    assert [one["set_aside"]["by"] for one in chat.export()["set_aside"]] == ["an edit in the client"] * 2


def test_a_regeneration_replaces_the_answer_even_far_back_and_through_a_window(plain_agent, model, chat):
    histories = talk(plain_agent, model, *(f"Message {number}" for number in range(14)))
    plain_agent.messages = histories[3][-2:]
    talk(plain_agent, model, "Message 3")
    assert inputs(chat) == [f"Message {number}" for number in range(4)]
    assert chat.export()["turns"][-1]["revision"] == 15


def test_an_edit_is_found_among_turns_with_the_same_words(plain_agent, model, chat):
    histories = talk(plain_agent, model, "Start", "yes", "Porto", "yes", "Thanks")
    plain_agent.messages = histories[2]
    talk(plain_agent, model, "Ghent")
    assert inputs(chat) == ["Start", "yes", "Ghent"]


def test_an_edit_is_noticed_under_a_redactor_and_leaves_a_colleagues_message(plain_agent, model, chat, pin):
    histories = talk(plain_agent, model, f"I am {pin}", "Porto")
    chat.append("Take voucher V-77.", author="Mara")
    plain_agent.messages = histories[1]
    talk(plain_agent, model, "Ghent")
    assert [turn.input or turn.output for turn in chat.turns()] == [
        "I am [hidden]",
        "Take voucher V-77.",
        "Ghent",
    ]


@pytest.mark.parametrize("kept", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("texts", ["abcde", "aaaaa", "ababa"])
def test_a_window_of_the_history_is_no_edit(plain_agent, model, chat, kept, texts):
    for number, text in enumerate(texts):
        plain_agent.messages = plain_agent.messages[-kept:] if kept else []
        talk(plain_agent, model, text, extra_headers={"x-tembory-message": f"m{number}"})
    assert inputs(chat) == list(texts)


def test_clients_that_each_saw_a_part_of_the_conversation_edit_nothing(plain_agent, model, chat):
    other = plain_agent.another()
    for number in range(6):
        talk([plain_agent, other][number % 2], model, f"Message {number}")
        chat.write(Turn(input=f"By phone {number}", output="Noted."))
    assert len(inputs(chat)) == 12


def test_the_same_examples_before_every_message_are_no_edit(plain_agent, model, chat):
    for text in "abc":
        plain_agent.messages = [
            {"role": "user", "content": "Example"},
            {"role": "assistant", "content": "So."},
        ]
        talk(plain_agent, model, text)
    assert inputs(chat) == list("abc")


def test_a_message_that_races_with_the_same_history_is_no_edit(
    plain_agent, model, chat, database_url, project
):
    talk(plain_agent, model, "Hello")
    second = plain_agent.another(keeps_history=True)
    second.messages = list(plain_agent.messages)
    with ThreadPoolExecutor() as pool:
        racing = []

        def once_the_second_has_come(request):
            racing.append(pool.submit(second.say, "Second"))
            eventually(lambda: racing[0].done() or leases(database_url, project) == 2)
            return "Re: First"

        model.will(once_the_second_has_come, "Re: Second")
        plain_agent.say("First")
    assert sorted(inputs(chat)) == ["First", "Hello", "Second"]


def test_a_failed_turn_that_the_client_forgot_stays(plain_agent, model, chat):
    talk(plain_agent, model, "Hello")
    start = list(plain_agent.messages)
    model.will(Reply(status=400))
    with pytest.raises(openai.BadRequestError):
        plain_agent.say("Lost")
    plain_agent.messages = start
    talk(plain_agent, model, "Next")
    assert inputs(chat) == ["Hello", "Lost", "Next"]


def test_a_client_can_say_that_it_never_edits(plain_agent, model, chat):
    plain_agent.system += "[tembory-edits:ignore]"
    plain_agent.messages = talk(plain_agent, model, "Hello", "Porto")[1]
    talk(plain_agent, model, "Ghent")
    assert (inputs(chat), "tembory" in str(model.requests[-1].messages)) == (
        ["Hello", "Porto", "Ghent"],
        False,
    )


@pytest.mark.parametrize("keeps_empty_replies", [True, False])
def test_messages_of_a_pause_are_stored_once_and_shown_once(agent, model, chat, keeps_empty_replies):
    talk(agent, model, "Hello")
    chat.pause()
    for text in ("It is lost", "Anyone?"):
        assert agent.say(text).text == ""
        agent.messages = agent.messages if keeps_empty_replies else agent.messages[:-1]
    chat.resume()
    talk(agent, model, "Thanks")
    assert inputs(chat) == ["Hello", "It is lost", "Anyone?", "Thanks"]
    assert said(model) == ["Hello", "Re: Hello", "It is lost", "Anyone?", "Thanks"]


def test_the_reply_says_why_it_is_empty(client, chat):
    chat.pause()
    raw = client.chat.completions.with_raw_response.create(
        model="m", messages=[{"role": "user", "content": "Hi"}], metadata={"conversation": chat.id}
    )
    assert raw.headers["x-tembory-unanswered"] == "paused"


def test_a_burst_from_a_client_that_sends_its_unanswered_messages_again(agent, model, chat, tembory):
    agent.system += "[tembory-merge:60]"
    first = agent.another()
    first.system, agent.keeps_history = agent.system, True
    agent.messages = [{"role": "user", "content": "a"}]
    model.will("Re: both")
    with ThreadPoolExecutor() as pool:
        merged = pool.submit(first.say, "a")
        eventually(lambda: tembory.store.inbox(chat.id))
        answering = pool.submit(
            agent.say, [{"type": "input_text" if agent.api == "responses" else "text", "text": "b"}]
        )
        assert merged.result().text == ""
        fall_quiet(chat)
    assert (answering.result().text, inputs(chat)) == ("Re: both", ["a\nb"])
    assert [block["text"] for block in model.requests[0].messages[-1]["content"]] == ["a", "b"]


@pytest.mark.parametrize(
    "header", [{"x-tembory-merge": "1500"}, {"x-tembory-merge": "soon"}, {"x-tembory-edits": "no"}]
)
def test_a_wrong_header_is_named(plain_agent, header):
    with pytest.raises(openai.BadRequestError, match=next(iter(header)).title()):
        plain_agent.say("Hi", extra_headers=header)


def as_message(id):
    return {"extra_headers": {"x-tembory-message": id}}


def test_a_late_retry_of_a_failed_message_is_no_edit(plain_agent, model, chat):
    talk(plain_agent, model, "Hello")
    start = list(plain_agent.messages)
    model.will(Reply(status=400))
    with pytest.raises(openai.BadRequestError):
        plain_agent.say("A")
    for text in "BA":
        plain_agent.messages = start
        talk(plain_agent, model, text)
    assert inputs(chat) == ["Hello", "A", "B", "A"]


def test_a_late_redelivery_of_an_edited_message_is_a_duplicate_also_after_a_link(
    plain_agent, model, chat, tembory
):
    talk(plain_agent, model, "Hello")
    start = list(plain_agent.messages)
    for text in ("Porto", "Ghent"):
        plain_agent.messages = start
        talk(plain_agent, model, text, **as_message(text))
    (other := tembory.conversation("other")).write(Turn(input="Earlier"))
    other.link(chat.id)
    plain_agent.messages = start
    assert plain_agent.say("Porto", **as_message("Porto")).text == "Re: Porto"
    assert inputs(chat) == ["Earlier", "Hello", "Ghent"]


def test_one_members_message_drops_no_turn_of_another(plain_agent, model, chat):
    talk(plain_agent, model, "Hello")
    start = list(plain_agent.messages)
    for user in ("ann", "bob"):
        plain_agent.messages = start
        talk(plain_agent, model, f"I am {user}", extra_headers={"x-tembory-user": user})
    assert len(inputs(chat)) == 3


@pytest.mark.parametrize("first", [1, 2])
def test_what_someone_rewound_stays_out_although_the_client_has_it(plain_agent, model, chat, first):
    talk(plain_agent, model, "a", "b", "c")
    chat.rewind(first)
    talk(plain_agent, model, "d", "e")
    assert said(model) == ["a", "Re: a"] * (first - 1) + ["d", "Re: d", "e"]


def test_going_back_to_a_dropped_branch_brings_it_back(plain_agent, model, chat):
    histories = talk(plain_agent, model, "a", "b", "c")
    first_branch, plain_agent.messages = plain_agent.messages, histories[1]
    talk(plain_agent, model, "B")
    second_branch, plain_agent.messages = plain_agent.messages, first_branch
    talk(plain_agent, model, "d", "e")
    assert inputs(chat) == said(model)[::2] == list("abcde")

    for branch, text, expected in ((second_branch, "f", "aBf"), (first_branch, "g", "abcg")):
        plain_agent.messages = branch
        talk(plain_agent, model, text)
        assert inputs(chat) == list(expected)


def test_an_edit_after_messages_that_the_client_keeps_apart_and_during_a_pause(plain_agent, model, chat):
    chat.write(Turn(input="p\nq", output="Ok."))
    plain_agent.messages = [{"role": "user", "content": text} for text in "pq"] + [
        {"role": "assistant", "content": "Ok."}
    ]
    plain_agent.messages = talk(plain_agent, model, "x", "y")[0]
    chat.pause()
    plain_agent.say("z")
    assert inputs(chat) == ["p\nq", "z"]
