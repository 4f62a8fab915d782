"""Slips that would make two calls look alike, or one call look like two."""

import io
import runpy

import pytest

from tembory_nodes import ToolPolicy, guarded
from tests.support import refused


@pytest.mark.parametrize("text", ['{"a":1,"b":2}', ' {"b": 2.0, "a": 1}'])
def test_arguments_given_as_json_text_are_the_same_call(chat, text):
    chat.guard.run("book", {"a": 1, "b": 2}, lambda claim: "B-7")
    assert chat.guard.run("book", text, pytest.fail).status == "repeat"


@pytest.mark.parametrize("make", [lambda: iter("ab"), lambda: io.StringIO("ab"), lambda: (c for c in "ab")])
def test_a_result_that_can_be_read_once_reaches_the_caller_whole(chat, make):
    assert "".join(chat.guard.run("export", {}, lambda claim: make()).result) == "ab"
    assert chat.guard.run("export", {}, pytest.fail).status == "repeat"


@pytest.mark.parametrize("function", [lambda: 1, "book", lambda a, b: 1])
def test_a_function_that_cannot_be_called_claims_nothing(tembory, chat, function):
    refused("invalid_input", chat.guard.run, "book", {}, function)
    assert tembory.actions() == []


@pytest.mark.parametrize("policy", [ToolPolicy(ignore=["db"]), ToolPolicy(pick=["slot"])])
def test_an_argument_that_is_no_json_is_named_unless_the_policy_leaves_it_out(chat, policy):
    arguments = {"db": object(), "slot": 1}
    assert "'db' of book" in str(refused("invalid_input", chat.guard.run, "book", arguments, pytest.fail))
    statuses = [chat.guard.run("book", arguments, lambda claim: 1, policy=policy).status for _ in range(2)]
    assert statuses == ["ran", "repeat"]


def test_a_misspelled_pick_is_warned_of_and_an_optional_one_is_not(chat, caplog):
    policy = ToolPolicy(pick=["customer", "ordr", "coupon"])
    chat.guard.run("refund", {"customer": "a", "order": 1}, lambda claim: 1, policy=policy)
    assert caplog.messages == ["The policy of refund picks 'ordr', which its call lacks. Is 'order' meant?"]


def test_a_method_must_say_that_its_instance_does_not_count_and_goes_by_its_class(chat):
    class Mail:
        @guarded(policy=ToolPolicy(ignore=["self"]))
        def send(self, text):
            return "mail"

        @guarded
        def discard(self):
            pytest.fail("Another instance's call would pass for a repeat.")

    class Sms:
        @staticmethod
        @guarded
        def send(text):
            return "sms"

    with chat.turn("Tell them"):
        assert (Mail().send("Hi"), Sms.send("Hi")) == ("mail", "sms")
        assert "ignore=['self']" in str(refused("invalid_input", Mail().discard))


def test_namesakes_in_two_modules_are_warned_of(tmp_path, caplog):
    for name in ("mail.py", "mail.py", "sms.py"):
        (tmp_path / name).write_text("from tembory_nodes import guarded\n@guarded\ndef notify(): ...")
        runpy.run_path(str(tmp_path / name))
    [warning] = caplog.messages
    assert "sms.py both guard a tool as 'notify'" in warning


def test_a_second_report_gets_the_status_that_stands(chat):
    claim = chat.guard.claim("book", {}).claim
    assert (chat.guard.report(claim, "B-7"), chat.guard.report(claim, error="Late")) == ("succeeded",) * 2


def test_a_misspelled_status_or_output_is_refused(tembory, chat):
    assert "needs_approval" in str(refused("invalid_input", tembory.actions, "unkown"))
    with pytest.raises(AttributeError), chat.turn("Hi", key="m1") as turn:
        turn.ouput = "Hello"
    assert [turn.status for turn in chat.turns()] == ["failed"]
