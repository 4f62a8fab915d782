"""The commands of `tembory conversations` with which a person steps in."""

from typing import Annotated, Literal

import typer

from tembory_nodes.cli.operating import clipped, existing, login, when
from tembory_nodes.cli.options import AsJson, ConversationId, Project
from tembory_nodes.cli.output import print_result
from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.contract.turns import Pause
from tembory_nodes.contract.values import counted

By = Annotated[str | None, typer.Option(help="Your name, for the record. The default is your login.")]


def pause(
    conversation: ConversationId,
    by: By = None,
    seconds: Annotated[float | None, typer.Option(help="End the pause by itself after so long.")] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Take a conversation over. Its messages are then stored and not answered."""
    chat = _chat(project, conversation)
    paused = chat.pause(by or login(), seconds)
    print_result(paused, f"{chat.id} is paused {described(paused)}.", as_json)


def resume(conversation: ConversationId, project: Project = None, as_json: AsJson = False) -> None:
    """Give a conversation back to the agent."""
    chat = _chat(project, conversation)
    resumed = chat.resume()
    said = f"The agent answers in {chat.id} again." if resumed else f"{chat.id} was not paused."
    print_result({"resumed": resumed}, said, as_json)


def append(
    conversation: ConversationId,
    text: Annotated[str, typer.Argument(help="The message.")],
    role: Annotated[Literal["staff", "user", "assistant"], typer.Option(help="Whose it is.")] = "staff",
    author: Annotated[str | None, typer.Option(help="The colleague's name.")] = None,
    key: Annotated[str | None, typer.Option(help="The message's id. One key stores one message.")] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Store a message that was sent elsewhere, so that the model knows of it. This sends nothing."""
    receipt = _chat(project, conversation).append(text, role, author, key)
    print_result(receipt, f"Stored as {receipt.turn_id}{' before' * receipt.duplicate}.", as_json)


def rewind(
    conversation: ConversationId,
    turn: Annotated[str, typer.Argument(help="The first turn to set aside, such as t12.")],
    by: By = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Set a turn and the later ones aside. They stay in the inspector and the export, and their actions stay done."""
    count = _chat(project, conversation).rewind(turn, by=by or login())
    said = f"Set {counted(count, 'turn')} aside." if count else f"{turn} was set aside before."
    print_result({"set_aside": count}, said, as_json)


def described(paused: Pause | None) -> str:
    if paused is None:
        return ""
    who = f"by {clipped(paused.by)}" if paused.by else "for a person to take over"
    return f"{who}, until {when(paused.until)}" if paused.until else who


def _chat(project: str | None, conversation: str) -> Conversation:
    tembory = Tembory(project=project)
    return tembory.conversation(existing(tembory, conversation).id)
