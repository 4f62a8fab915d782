"""Keeps card numbers and e-mail addresses out of stored turns, and redacts items in workflows."""

import os
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tembory_nodes import Node, Step, Turn, hookimpl
from tembory_redact.scanning import Redactor

TEMBORY_PLUGIN_API = 1

Kind = Literal["cards", "emails"]
KINDS: list[Kind] = ["cards", "emails"]


class Parameters(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True,
        json_schema_extra={"examples": [{}, {"fields": ["chatInput"], "kinds": ["cards"]}]},
    )

    fields: list[str] | None = None
    """The item's top-level fields to redact, at any depth. All of them, if left out."""
    kinds: list[Kind] = Field(default=KINDS, min_length=1)
    """What to look for."""


class Redact(Node[Parameters]):
    """Replaces card numbers and e-mail addresses in an item, and counts them in `redacted`."""

    name = "redact"
    display_name = "Redact"
    parameters = Parameters
    fails_closed = True

    def run(self, step: Step[Parameters]) -> dict[str, Any]:
        # An address may be the conversation's id, and one placeholder for all would give strangers one memory.
        redactor, fields = Redactor(step.parameters.kinds, tells_apart=True), step.parameters.fields
        if fields is None:
            # These carry an open turn and a claim, which would be lost if their conversation id changed.
            fields = [name for name in step.json if name not in ("temboryTurn", "temboryClaim")]
        changed = {name: redactor.value(step.json[name]) for name in fields if name in step.json}
        return {**step.json, **changed, "redacted": {kind: redactor.counts[kind] for kind in redactor.kinds}}


@hookimpl
def register_nodes() -> list[type[Node[Any]]]:
    return [Redact]


@hookimpl
def redact_turn(turn: Turn) -> Turn:
    chosen = os.environ.get("TEMBORY_REDACT", "").strip().lower()
    redactor = Redactor([chosen] if chosen in KINDS else KINDS)  # A typo redacts more, not less.

    def changes(part: Any, *names: str) -> dict[str, Any]:
        # Only what differs is set: a call that has no result must not get one.
        values = {name: redactor.value(getattr(part, name)) for name in names}
        return {name: value for name, value in values.items() if value != getattr(part, name)}

    tools = [
        call.model_copy(update=changes(call, "arguments", "result", "error", "metadata"))
        for call in turn.tools
    ]
    attachments = [file.model_copy(update=changes(file, "name", "text")) for file in turn.attachments]
    return turn.model_copy(
        update=changes(turn, "input", "output", "metadata") | {"tools": tools, "attachments": attachments}
    )
