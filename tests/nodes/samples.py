"""Small nodes for tests of the runtime and the engines."""

import os
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from tembory_nodes import Node, Output, hookimpl


class Style(BaseModel):
    case: Literal["upper", "lower"] = "upper"
    width: int = 0


class Shout(Node):
    """Repeats a text, loudly."""

    name = "shout"

    class parameters(BaseModel):
        text: str
        times: int = Field(default=1, ge=1)
        style: Style | str = "upper"

    def run(self, step):
        return {**step.json, "loud": step.parameters.text.upper() * step.parameters.times}


class Set(Node):
    """Replaces the item with the given fields."""

    name = "set"
    parameters: ClassVar[dict[str, Any]] = {
        "type": "object",
        "properties": {"fields": {"type": "object"}, "copies": {"type": "integer", "default": 1}},
        "required": ["fields"],
    }

    def run(self, step):
        return [step.parameters["fields"]] * step.parameters["copies"]


class Route(Node):
    """Sends the item to the outlet that it names, after it has been fed back `polls` times."""

    name = "route"
    outlets = ("default", "other", "inProgress", "error")

    def run(self, step):
        if step.json.get("polls"):
            return Output({**step.json, "polls": step.json["polls"] - 1}, "inProgress")
        if step.json.get("to") == "error":
            raise RuntimeError("It broke.")
        return Output(step.json, step.json.get("to", "default"))


class Effect(Node):
    """Appends a line to a file. If `crashOnce` names a file that is not there, makes it and raises."""

    name = "effect"

    class parameters(BaseModel):
        log: str
        line: str = "done"
        crashOnce: str | None = None

    def run(self, step):
        given = step.parameters
        with open(given.log, "a") as log:  # noqa: PTH123
            log.write(given.line + "\n")
        if given.crashOnce and not os.path.exists(given.crashOnce):  # noqa: PTH110
            os.close(os.open(given.crashOnce, os.O_CREAT))
            raise RuntimeError("The power went out.")
        return {**step.json, "result": {"ref": "B-7"}}


@hookimpl
def register_nodes():
    return [Shout, Set, Route, Effect]


def data(items):
    return [item["json"] for item in items]


def only(outlets, outlet="default"):
    """The data of the one item that left a node, which must have left by this outlet."""
    used = {name: data(items) for name, items in outlets.items() if items}
    assert {name: len(items) for name, items in used.items()} == {outlet: 1}, used
    return used[outlet][0]
