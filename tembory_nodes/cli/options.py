"""The arguments and options that the commands share."""

from typing import Annotated

import typer

Project = Annotated[str | None, typer.Option(help="The project, if not TEMBORY_PROJECT or 'default'.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]
ConversationId = Annotated[str, typer.Argument(metavar="CONVERSATION", help="Its id, or an id linked to it.")]
Limit = Annotated[
    int | None,
    typer.Option(min=1, max=10**9, help="At most so many. Without it, 100 as text and all as JSON."),
]


def command_group(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, no_args_is_help=bool(summary), pretty_exceptions_enable=False
    )


def limit_for(limit: int | None, as_json: bool) -> int:
    return limit or (10**9 if as_json else 100)
