import pytest

from tembory_nodes import ToolPolicy
from tests.cli.operating import as_json, attempt, printed, refusal


def refund(chat, arguments=None):
    policy = ToolPolicy(approval=True)
    return chat.guard.run("refund", arguments or {"order": 1}, lambda claim: "refunded", policy=policy)


def book(chat):
    return chat.guard.run("book", {"slot": "09:30"}, lambda claim: "booked anew")


def only(status):
    [action] = as_json("actions", "list", "--status", status)
    return action["id"]


@pytest.fixture
def unknown(chat):
    with pytest.raises(ZeroDivisionError):
        chat.guard.run("book", {"slot": "09:30"}, lambda claim: 1 / 0)
    return only("unknown")


def test_an_approval_shows_all_arguments_and_holds_for_exactly_those(chat):
    arguments = {"note": "x" * 500 + "\n\x1b[2J", "amount": 9000}
    refund(chat, arguments)
    assert '\\n\\u001b[2J","amount":9000}' in printed("actions", "show", only("needs_approval"))
    approved = as_json("actions", "approve", only("needs_approval"), "--by", "ana")
    assert (approved["status"], approved["settled_by"]) == ("approved", "ana")
    assert refund(chat, arguments | {"amount": 9001}).status == "needs_approval"
    assert refund(chat, arguments).result == "refunded"


def test_a_denied_action_does_not_run(chat):
    refund(chat)
    assert "Status           denied\n" in printed("actions", "deny", only("needs_approval"))
    assert refund(chat).status == "denied"


@pytest.mark.parametrize(
    ("typed", "result"), [('{"ref": "B-7"}', {"ref": "B-7"}), ("1.10", "1.10"), ("[B-7] done", "[B-7] done")]
)
def test_an_action_settled_as_succeeded_answers_its_repeats(chat, unknown, typed, result):
    assert as_json("actions", "show", unknown)["idempotency_key"] in printed("actions", "show", unknown)
    printed("actions", "settle", unknown, "--succeeded", "--result", typed)
    assert (book(chat).status, book(chat).result) == ("repeat", result)
    assert "is succeeded" in refusal("actions", "settle", unknown, "--failed")


def test_an_action_settled_as_failed_runs_again(chat, unknown):
    assert as_json("actions", "settle", unknown, "--failed")["status"] == "failed"
    assert book(chat).result == "booked anew"


@pytest.mark.parametrize(
    ("command", "options", "said"),
    [
        ("settle", [], "either --succeeded or --failed"),
        ("settle", ["--succeeded", "--failed"], "either --succeeded or --failed"),
        ("settle", ["--succeeded", "--result", "{ref: 1}"], "starts like JSON"),
        ("settle", ["--failed", "--project", "someone-elses"], "There is no action"),
        ("show", ["--project", "someone-elses"], "There is no action"),
        ("approve", [], "is unknown"),
    ],
)
def test_a_mistake_leaves_the_action_unknown(chat, unknown, command, options, said):
    assert said in refusal("actions", command, unknown, *options)
    assert book(chat).status == "unknown"


def test_list_filters_and_flags_what_shadow_mode_let_through(tembory, chat):
    assert printed("actions", "list") == "No actions.\n"
    refund(tembory.conversation("other"))
    for _ in range(2):
        chat.guard.run("mail", {}, lambda claim: "sent", policy=ToolPolicy(shadow=True))
    assert [action["tool"] for action in as_json("actions", "list", "other")] == ["refund"]
    assert len(as_json("actions", "list", "--status", "succeeded", "--status", "needs_approval")) == 3
    done = attempt("actions", "list", "--limit", 1)
    assert "[shadow mode: would have been blocked as repeat]" in done.output
    assert "Raise --limit" in done.error
