"""`tembory conversations`"""

import sys
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from tembory_nodes.cli import people
from tembory_nodes.cli.operating import clipped, confirm, existing, when
from tembory_nodes.cli.options import AsJson, ConversationId, Limit, Project, Yes, command_group, limit_for
from tembory_nodes.cli.output import note, plain, print_error, print_json, print_list, print_result, say
from tembory_nodes.client import Tembory
from tembory_nodes.contract.context import Format, Recall
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.turns import turn_id
from tembory_nodes.contract.values import check_name, counted
from tembory_nodes.store.listing import PAGE, every_conversation
from tembory_nodes.store.types import ConversationInfo, StoredTurn
from tembory_nodes.transfer.files import FileImport, save_export, write_export

app = command_group("Search, show, pause, rewind, export, import, link and erase conversations.")


@app.command("list")
def list_conversations(
    containing: Annotated[str, typer.Argument(metavar="[TEXT]", help="A part of the id or the user.")] = "",
    user: Annotated[str | None, typer.Option(help="Only those that hold something of this user's.")] = None,
    limit: Limit = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """List conversations, the most recently active first."""
    tembory, limit = Tembory(project=project), limit_for(limit, as_json)
    user = None if user is None else check_name(user, "user")
    if limit < PAGE:
        found = tembory.store.conversations(containing, user, limit + 1)
    else:
        found = every_conversation(tembory.store, containing, user)
    shown = found[:limit]
    rows = (
        [
            info.id,
            info.user,
            info.turns,
            when(info.last_at),
            info.unsettled or "",
            people.described(info.pause),
        ]
        for info in shown
    )
    headers = ["Conversation", "User", "Turns", "Last turn", "Unsettled", "Paused"]
    print_list(shown, as_json, headers, rows, "No conversations.")
    if found[limit:]:
        note("There are more. Raise --limit.")


@app.command()
def search(
    query: Annotated[str, typer.Argument(help="Words, an order number, an address.")],
    user: Annotated[str | None, typer.Option(help="Only this user's turns.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most turns to show.")] = 20,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Find turns in all conversations of the project, the best match first."""
    found = Tembory(project=project).search(query, user, limit)
    if as_json:
        print_json(found)
        return
    for place, result in enumerate(found):
        say("\n" * bool(place) + f"{result['conversation']}  {result['turn']}  {result['at']}", "bold")
        say(indent(result["text"], "  "))
    if not found:
        say("No turn matches.")


@app.command()
def show(
    conversation: ConversationId,
    last: Annotated[int | None, typer.Option(min=1, help="Only the newest turns.")] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Show the stored turns with their tool calls. Only JSON has long arguments and results in full."""
    tembory = Tembory(project=project)
    info = existing(tembory, conversation)
    # Turn ids have gaps where turns were set aside, so this may read more than `last` turns.
    turns = _turns(tembory, info.id, after=max(0, info.turns - last) if last else 0)
    turns = iter(deque(turns, last)) if last else turns
    if as_json:
        print_json(vars(info) | {"turns": [{"id": turn_id(s.revision), **s.turn.to_json()} for s in turns]})
        return
    say(f"{info.id}: {counted(info.turns, 'turn')}", "bold")
    if info.aliases:
        say(f"Also known as {', '.join(info.aliases)}")
    if info.pause:
        say(f"Paused {people.described(info.pause)}")
    for stored in turns:
        _print_turn(stored)


def _turns(tembory: Tembory, conversation: str, after: int) -> Iterator[StoredTurn]:
    while page := tembory.store.turns(conversation, after):
        yield from page
        after = page[-1].revision


def _print_turn(stored: StoredTurn) -> None:
    turn = stored.turn
    heading = [turn_id(stored.revision), when(turn.at), turn.user, "failed" * (turn.status == "failed")]
    heading.append(
        turn.author and f"{'approved' if turn.role == 'tool' else 'written'} by {clipped(turn.author)}"
    )
    say("\n" + "  ".join(filter(None, heading)), "bold")
    lines = [("input", turn.input), *(("file", clipped(attached.name)) for attached in turn.attachments)]
    for call in turn.tools:
        lines.append(("tool", f"{clipped(call.name)} {clipped(call.arguments)}"))
        lines.append(("result", clipped(call.result) if call.has_result else ""))
        lines.append(("error", clipped(call.error or "")))
    for label, text in [*lines, ("staff" if turn.role == "staff" else "output", turn.output)]:
        if text:
            say(f"  {label:8}{indent(text, ' ' * 10).lstrip()}")


@app.command()
def context(
    conversation: ConversationId,
    query: Annotated[str | None, typer.Argument(help="The next message, to recall old turns for.")] = None,
    format: Annotated[Format, typer.Option(help="The payload's format.")] = "text",
    budget: Annotated[int | None, typer.Option(help="The most characters, if not the project's.")] = None,
    user: Annotated[str | None, typer.Option(help="Whose facts to add, if not the latest speaker's.")] = None,
    recall: Annotated[
        Recall, typer.Option(help="With user, from their other conversations too.")
    ] = "conversation",
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Print what the model would be given now. This changes nothing, so it consolidates nothing either."""
    tembory = Tembory(project=project)
    info = existing(tembory, conversation)
    chat = tembory.conversation(info.id, user=user or info.user)
    read = chat.read(query, format=format, budget_chars=budget, recall=recall, consolidation="off")
    if as_json:
        print_json({"payload": read.payload, "diagnostics": read.diagnostics})
        return
    if format == "text":
        print(plain(read.payload).plain)
    else:
        print_json(read.payload)
    note(f"{read.diagnostics['payload_chars']:,} of {read.diagnostics['budget_chars']:,} characters.")


@app.command()
def export(
    conversations: Annotated[
        list[str] | None, typer.Argument(metavar="[CONVERSATION]...", help="Without any, the whole project.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's conversations and turns.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write this file, all or nothing.")
    ] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Export conversations with all that derives from them, as JSON Lines: one conversation per line."""
    tembory = Tembory(project=project)
    if conversations and user is not None:
        raise InvalidInput("Name conversations or a --user, not both.")
    if user is not None:
        _conversations_of(tembory, user)
    named = dict.fromkeys(existing(tembory, name).id for name in conversations or ())
    exported = (tembory.conversation(name).export() for name in named) if named else tembory.export(user=user)
    output = None if str(output) == "-" else output
    count = save_export(exported, output) if output else write_export(exported, sys.stdout)
    if as_json and output:
        print_json({"conversations": count, "output": str(output)})
    elif not as_json:
        note(f"Exported {counted(count, 'conversation')}.")


@app.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="A file, or - for standard input.")],
    strip_suffix: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Take this off n8n's session ids, as in __Postgres_Chat_Memory."),
    ] = "",
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Import an export, or n8n's n8n_chat_histories table as JSON or CSV. What is there already is skipped."""
    tembory = Tembory(project=project)
    results = [FileImport(tembory, file, strip_suffix).run() for file in files]
    imported = [each for result in results for each in result.imported]
    refused = [each for result in results for each in result.refused]
    if as_json:
        print_json({"imported": imported, "refused": refused})
    elif imported or not refused:
        new, known = sum(each.new_turns for each in imported), sum(each.known_turns for each in imported)
        say(
            f"Imported {counted(new, 'new turn')} in {counted(len(imported), 'conversation')}."
            + (f" Already there: {counted(known, 'turn')}." if known else "")
        )
    for text in chain.from_iterable(result.notes for result in results):
        note(text)
    for refusal in refused:
        print_error(refusal, refusal.code)
    if refused:
        raise typer.Exit(1)


@app.command()
def link(
    conversation: ConversationId,
    alias: Annotated[str, typer.Argument(help="The other id. A history that it has is appended.")],
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Make two ids one conversation, for a contact who arrives under both. This can't be undone."""
    tembory = Tembory(project=project)
    if not tembory.store.conversation(tembory.conversation(alias).id):
        existing(tembory, conversation)
    tembory.conversation(conversation).link(alias)
    info = existing(tembory, conversation)
    print_result(info, f"{alias} now leads to {info.id}, which has {counted(info.turns, 'turn')}.", as_json)


@app.command()
def consolidate(
    conversation: ConversationId,
    summary_model: Annotated[
        str | None, typer.Option(metavar="PRESET", help="Use this model, not the extractive consolidator.")
    ] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Consolidate now. By default no model is called, which frees a conversation whose model keeps failing."""
    tembory = Tembory(project=project)
    chat = tembory.conversation(existing(tembory, conversation).id)
    report = chat.consolidate(extractive=not summary_model, summary_model=summary_model)
    turns = len(report["acknowledged"])
    done = f"Consolidated {counted(turns, 'turn')} ({report['consolidator']})."
    print_result(report, done if turns else "Every turn is consolidated already.", as_json)


@app.command()
def erase(
    conversation: Annotated[str | None, typer.Argument(help="Its id, or an id linked to it.")] = None,
    user: Annotated[
        str | None, typer.Option(help="Erase this user's conversations, and their part of shared ones.")
    ] = None,
    yes: Yes = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Erase turns with their facts, summaries, actions, search terms and vectors. It asks first."""
    tembory = Tembory(project=project)
    if conversation is not None and user is None:
        info = existing(tembory, conversation)
        confirm(f"This erases {info.id} with its {counted(info.turns, 'turn')}, for good.", yes)
        count = int(tembory.conversation(info.id).erase())
    elif user is not None and conversation is None:
        theirs = counted(len(_conversations_of(tembory, user)), "conversation")
        confirm(f"This erases what the user {user} has in {theirs}, for good.", yes)
        count = tembory.erase_user(user)
    else:
        raise InvalidInput("Name either a conversation or a --user.")
    whose = "" if user is None else f"the user {user} from "
    print_result({"erased": count}, f"Erased {whose}{counted(count, 'conversation')}.", as_json)


for command in (people.pause, people.resume, people.append, people.rewind):
    app.command()(command)


def _conversations_of(tembory: Tembory, user: str) -> list[ConversationInfo]:
    """The user's conversations. Raises NotFound if there are none, so that a mistyped name is noticed."""
    if found := tembory.conversations(user=check_name(user, "user")):
        return found
    raise NotFound(f"The project '{tembory.project}' holds nothing of the user {user}. Check the spelling.")
