"""`tembory facts`"""

from difflib import get_close_matches
from typing import Annotated

import typer

from tembory_nodes.cli.operating import existing, when
from tembory_nodes.cli.options import AsJson, ConversationId, Project, command_group
from tembory_nodes.cli.output import print_list, print_result
from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.values import check_name
from tembory_nodes.memory.facts import FactScope
from tembory_nodes.store.types import Fact

app = command_group("List, set, correct and forget facts and pending items.")

Key = Annotated[str, typer.Argument(help="Its name, such as phone.")]
Value = Annotated[str, typer.Argument(help="Any text.")]
Pending = Annotated[bool, typer.Option("--pending", help="Pending items, not facts.")]
User = Annotated[str | None, typer.Option(help="It is this user's, in all of their conversations.")]
_CORRECT_HELP = (
    "Replace a value, which stays in the history. Unlike `set`, this refuses a key that isn't there."
)


class _Facts:
    """The facts or the pending items of one conversation, or of one user."""

    def __init__(self, project: str | None, conversation: str, user: str | None, pending: bool) -> None:
        self.tembory = Tembory(project=project)
        self.chat = self.tembory.conversation(conversation, user=user)
        self.facts = self.chat.pending if pending else self.chat.facts
        self.name: FactScope = "conversation" if user is None else "user"
        self._noun = "pending item" if pending else "fact"

    def values(self, key: str) -> list[Fact]:
        """Every value that the key has had, oldest first. Raises NotFound if it has had none."""
        if values := [fact for fact in self.facts.history(key.strip()) if fact.user == self.chat.user]:
            return values
        if self.chat.user is None:
            existing(self.tembory, self.chat.id)
        owner = self.chat.id if self.chat.user is None else f"The user {self.chat.user}"
        similar = [other for other in get_close_matches(key, self.facts.current()) if other != key]
        hint = f"Did you mean {similar[0]}?" if similar else "See `tembory facts list`, and check --user."
        raise NotFound(f"{owner} has no {self._noun} named {key}. {hint}")


@app.command("list")
def list_facts(
    conversation: Annotated[str | None, typer.Argument(help="Leave it out for a user's alone.")] = None,
    user: Annotated[str | None, typer.Option(help="Whose facts to add, if not the latest speaker's.")] = None,
    pending: Pending = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """List the current facts of a conversation and its user."""
    tembory = Tembory(project=project)
    user = None if user is None else check_name(user, "user")
    if conversation is not None:
        info = existing(tembory, conversation)
        facts = tembory.store.facts(info.id, user or info.user)
    elif user is not None:
        theirs = tembory.store.conversations(user=user, limit=1)
        facts = [fact for info in theirs for fact in tembory.store.facts(info.id, user) if fact.user]
    else:
        raise InvalidInput("Name a conversation, a --user, or both.")
    facts = [fact for fact in facts if (fact.kind == "pending") == pending]
    rows = ([fact.key, fact.value, fact.previous, fact.source, fact.user] for fact in facts)
    empty = "No pending items." if pending else "No facts."
    print_list(facts, as_json, ["Key", "Value", "Was", "Source", "User"], rows, empty)


@app.command("correct", help=_CORRECT_HELP)
@app.command("set")
def set_fact(
    command: typer.Context,
    conversation: ConversationId,
    key: Key,
    value: Value,
    user: User = None,
    pending: Pending = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Set a fact, even before the conversation's first turn. No summary of earlier turns overwrites it."""
    scope = _Facts(project, conversation, user, pending)
    if command.info_name == "correct":
        scope.values(key)
    scope.facts.set(key, value, scope=scope.name)
    fact = scope.values(key)[-1]
    was = f" (was {fact.previous})" if fact.previous else ""
    print_result(fact, f"{fact.key}: {fact.value}{was}", as_json)


@app.command()
def forget(
    conversation: ConversationId,
    key: Key,
    user: User = None,
    pending: Pending = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Remove a fact with its history. The turns that mention it stay."""
    scope = _Facts(project, conversation, user, pending)
    scope.values(key)
    scope.facts.forget(key, scope=scope.name)
    print_result({"forgotten": key}, f"Forgot {key}.", as_json)


@app.command()
def history(
    conversation: ConversationId,
    key: Key,
    user: User = None,
    pending: Pending = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """List every value that a fact has had, oldest first."""
    values = _Facts(project, conversation, user, pending).values(key)
    rows = ([when(fact.at), fact.value, fact.source, "yes" if fact.current else ""] for fact in values)
    print_list(values, as_json, ["Since", "Value", "Source", "Current"], rows)
