"""Reading ids out of a payload of any shape, and remembering where they stood."""

import re
from dataclasses import dataclass
from typing import Any

from tembory_nodes.contract.values import at_path, json_or

# What a broken expression leaves behind, alone or inside a longer id such as "wa-undefined".
_DEBRIS = re.compile(
    r"\{\{|\}\}|\$\{|\$json\b|\$\(|\[object \w+\]|(?<![A-Za-z0-9])(?:undefined|null)(?![A-Za-z0-9])"
)
_NOTHING = frozenset({"undefined", "null", "none", "nil", "nan", "n/a", "true", "false"})


@dataclass(frozen=True)
class ConversationId:
    id: str
    field: str
    """Where the id stood in the item, such as `body.message.chat.id`."""
    platform: str | None = None
    message_id: str | None = None
    """The same for a redelivered message and new for every other, so it serves as a write key."""


def usable_id(value: object) -> str | None:
    """The value as an id, or None if it is blank or left by a failed expression. Strangers would share such
    an id.
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        return None
    text = str(value).strip()
    if text.lower() in _NOTHING or _DEBRIS.search(text) or not any(map(str.isalnum, text)):
        return None
    return text


@dataclass(frozen=True)
class Field:
    """A value and its path. Stepping into something that isn't there gives an empty field."""

    value: Any
    path: str = ""

    def __getitem__(self, dotted: str) -> "Field":
        value = at_path(self.value, *dotted.split("."))
        return Field(value, f"{self.path}.{dotted}" if self.path else dotted)

    def __bool__(self) -> bool:
        return self.value is not None

    def has(self, *paths: str) -> bool:
        return any(self[path] for path in paths)

    @property
    def id(self) -> str | None:
        return usable_id(self.value)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def entries(self) -> list["Field"]:
        """The elements of a list. A lone object counts as a list of one, as after Split Out."""
        if isinstance(self.value, list):
            return [Field(entry, f"{self.path}[{index}]") for index, entry in enumerate(self.value)]
        return [self] if isinstance(self.value, dict) else []

    def first_id(self, *paths: str) -> "Field":
        return next((field for path in paths if (field := self[path]).id), self[paths[0]])

    def first_text(self, *paths: str) -> str:
        return next((text for path in paths if (text := self[path].text)), "")

    def named(self, name: str) -> list["Field"]:
        """The fields that spell this name in any case, with or without separators."""
        keys = self.value if isinstance(self.value, dict) else ()
        return [self[key] for key in keys if re.sub(r"[-_ ]", "", str(key)).lower() == name.lower()]

    def decoded(self) -> "Field":
        """Form posts and text/plain webhooks carry their JSON as text."""
        is_json = self.text.lstrip().startswith(("{", "["))
        return Field(json_or(self.value, self.text), self.path) if is_json else self


def conversation_at(
    platform: str,
    prefix: str,
    field: Field,
    *,
    message: Field | None = None,
    within: str | None = None,
    thread: str | None = None,
) -> ConversationId | None:
    """`within` scopes an id that is unique only in one account, and `thread` divides a chat."""
    if field.id is None:
        return None
    parts = (prefix, within, field.id, thread)
    return ConversationId(
        ":".join(filter(None, parts)), field.path, platform, message.id if message else None
    )
