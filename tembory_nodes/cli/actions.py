"""`tembory actions`"""

import signal
import threading
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import typer

from tembory_nodes.cli.operating import clipped, existing, login, when
from tembory_nodes.cli.options import AsJson, Limit, Project, command_group, limit_for
from tembory_nodes.cli.output import json_text, note, print_json, say
from tembory_nodes.client import Tembory
from tembory_nodes.client.settling import parse_typed_result
from tembory_nodes.contract.actions import Action, ActionStatus, Decision
from tembory_nodes.contract.errors import InvalidInput, NotFound, StoreUnavailable
from tembory_nodes.contract.values import check_name, compact, to_json_value
from tembory_nodes.store.postgres import PostgresStore

app = command_group("List, approve, run and settle guarded actions.")

Status = StrEnum("Status", get_args(ActionStatus))  # type: ignore[misc]
ActionId = Annotated[str, typer.Argument(metavar="ACTION", help="Its id, from `tembory actions list`.")]
By = Annotated[str | None, typer.Option(help="The name for the ledger, if not your login's.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the ledger.")]
Expected = Annotated[Status | None, typer.Option(help="Refuse if the action has another status by now.")]

_STYLES = {"unknown": "bold red", "needs_approval": "bold yellow"}


@app.command("list")
def list_actions(
    conversation: Annotated[str | None, typer.Argument(help="Only this conversation's.")] = None,
    status: Annotated[list[Status] | None, typer.Option(help="Only these. Repeat it for several.")] = None,
    limit: Limit = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """List the newest actions. Undeclared tools, and what shadow mode let through, are flagged."""
    tembory, limit = Tembory(project=project), limit_for(limit, as_json)
    statuses = [cast(ActionStatus, each.value) for each in status or ()]
    where = None if conversation is None else existing(tembory, conversation).id
    actions = tembory.actions(*statuses, conversation=where, limit=limit + 1)
    if as_json:
        print_json(actions[:limit])
    else:
        _print_actions(actions[:limit])
    if actions[limit:]:
        note("There are more. Raise --limit.")


def _print_actions(actions: list[Action]) -> None:
    if not actions:
        say("No actions.")
    for action in actions:
        heading = f"{action.id}  {action.status:14}  {when(action.at)}  {clipped(action.conversation, 512)}"
        say(heading, _STYLES.get(action.status, "bold"))
        say(f"  {clipped(action.tool)} {'' if action.expired else clipped(action.arguments)}")
        if flags := _flags(action):
            say(f"  [{'; '.join(flags)}]", "yellow")
    if undeclared := sorted({action.tool for action in actions if action.undeclared}):
        note(
            f"No policy names {', '.join(undeclared)}, so a repeat is blocked for 15 minutes only. "
            "Declare each as a read, an action or a set under [policies] in tembory.toml."
        )


def _flags(action: Action) -> list[str]:
    flags = {
        "undeclared tool": action.undeclared,
        f"shadow mode: would have been blocked as {action.would_block}": action.would_block,
        "nobody approved it in time": action.status == "lapsed",
        "forced repeat": action.forced,
        "arguments and result expired": action.expired,
    }
    return [flag for flag, applies in flags.items() if applies]


@app.command()
def show(action: ActionId, project: Project = None, as_json: AsJson = False) -> None:
    """Show an action in full, with the idempotency key to look for in the other system."""
    tembory = Tembory(project=project)
    found = tembory.store.actions(action=check_name(action, "action's id"))
    if not found:
        raise NotFound(
            f"There is no action {action} in the project '{tembory.project}'. See `tembory actions list`."
        )
    _print_action(found[0], as_json)


def _print_action(action: Action, as_json: bool) -> None:
    if as_json:
        print_json(action)
        return
    fields = {
        "Action": action.id,
        "Status": action.status,
        "Conversation": action.conversation,
        "User": action.user,
        "Tool": action.tool,
        "Arguments": None if action.expired else compact(action.arguments),
        "Result": None if action.result is None else compact(action.result),
        "Error": action.error,
        "Claimed": f"{when(action.at)}, attempt {action.attempt}",
        "Settled": when(action.settled_at),
        "Idempotency key": action.idempotency_key,
        "Flags": "; ".join(_flags(action)),
    }
    for label, text in [*fields.items(), *(("Decided by", _decision(each)) for each in action.decisions)]:
        if text:  # The text is never cut, because whoever approves an action must see all of its arguments.
            say(f"{label:17}{clipped(text, len(text))}")


def _decision(decision: Decision) -> str:
    return ", ".join(filter(None, [f"{decision.by}: {decision.status}", when(decision.at), decision.reason]))


@app.command()
def approve(
    action: ActionId,
    by: By = None,
    reason: Reason = None,
    expected_status: Expected = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Let a waiting action run, with exactly its arguments, when the agent or a worker takes it."""
    _print_action(
        Tembory(project=project).approve(action, **_decision_options(by, reason, expected_status)), as_json
    )


@app.command()
def deny(
    action: ActionId,
    by: By = None,
    reason: Reason = None,
    expected_status: Expected = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a waiting action. The model is told the reason."""
    _print_action(
        Tembory(project=project).deny(action, **_decision_options(by, reason, expected_status)), as_json
    )


@app.command()
def settle(
    action: ActionId,
    succeeded: Annotated[
        bool, typer.Option("--succeeded", help="It took effect. Repeats are blocked.")
    ] = False,
    failed: Annotated[bool, typer.Option("--failed", help="It had no effect, and may run again.")] = False,
    result: Annotated[str | None, typer.Option(help="What a repeat is answered with: JSON or text.")] = None,
    by: By = None,
    reason: Reason = None,
    expected_status: Expected = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Say what came of an action whose outcome is unknown, once you have looked in the other system."""
    if succeeded == failed:
        raise InvalidInput("Pass either --succeeded or --failed.")
    tembory = Tembory(project=project)
    value = parse_typed_result(result, tembory.settings.max_json_depth)
    settled = tembory.settle(
        action, succeeded=succeeded, result=value, **_decision_options(by, reason, expected_status)
    )
    _print_action(settled, as_json)


@app.command()
def work(
    tools: Annotated[
        list[str] | None,
        typer.Option(
            "--tool", help="A tool's name, or file.py:function. Repeatable. Else the whole catalogue."
        ),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Do what is due now, then end.")] = False,
    interval: Annotated[float, typer.Option(min=0.01, max=3600, help="Seconds between two looks.")] = 1,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Run approved calls and deliver notices until stopped. Any number of workers may run at once."""
    from tembory_nodes.chat.tools.catalogue import catalogue, find_tool, import_tool  # Slow to import.

    named = [import_tool(tool, Path()) if ":" in tool else find_tool(tool) for tool in tools or ()]
    tembory, given = Tembory(project=project), named or catalogue()
    if not given:
        note("There are no tools, so no call will run. Pass --tool, or set tool_functions in tembory.toml.")
    stopped = threading.Event()
    # SIGTERM lets the running call finish, since cutting it off would leave its outcome unknown.
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    if once:
        ran = tembory.run_approved(given)
        if as_json:
            print_json(ran)
        else:
            _print_actions(ran)
        if isinstance(tembory.store, PostgresStore):
            tembory.store.deliver(tembory.settings.notice_timeout_seconds + 1)
        return
    tembory.store.settings()  # A wrong address fails here and ends the command. The loop waits out later outages.
    while not stopped.is_set():
        try:
            for action in tembory.run_approved(given):
                if as_json:
                    say(json_text(to_json_value(action)))
                else:
                    _print_actions([action])
        except StoreUnavailable as error:
            note(f"{error} Trying again.", "yellow")
        stopped.wait(interval)


def _decision_options(by: str | None, reason: str | None, expected: Status | None) -> dict[str, Any]:
    return {"by": by or login(), "reason": reason, "expected_status": expected and expected.value}
