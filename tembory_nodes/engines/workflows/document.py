"""The JSON of a workflow file. What only n8n's editor needs, such as positions, is ignored."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, field_validator, model_validator

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.files import decode
from tembory_nodes.contract.settings import MIB

MAX_FILE_BYTES = 64 * MIB


class Entry(CamelModel):
    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _refuse_near_misses(cls, given: Any) -> Any:
        """n8n's other keys are ignored, but a misspelled one of ours would drop what it holds."""
        known = [field.alias or name for name, field in cls.model_fields.items()]
        absent = [name for name in known if name not in given] if isinstance(given, dict) else []
        for key in given if absent else ():
            if key not in (*known, *cls.model_fields):
                for close in get_close_matches(str(key).lower(), absent, n=1, cutoff=0.75):
                    raise ValueError(f"there is no key {key!r}; did you mean {close!r}?")
        return given


class CredentialName(CamelModel):
    name: str
    id: str | None = None


class NodeEntry(Entry):
    name: str = Field(min_length=1)
    type: str
    parameters: dict[str, Any] = Field(default_factory=dict)
    credentials: dict[str, CredentialName] = Field(default_factory=dict)
    disabled: bool = False
    on_error: Any = None
    continue_on_fail: bool = False
    retry_on_fail: Any = False
    max_tries: int = 3
    wait_between_tries: float = 1000

    @field_validator("credentials", mode="before")
    @classmethod
    def _names_only(cls, credentials: Any) -> Any:
        if not isinstance(credentials, dict):
            return credentials
        named = {
            kind: {"name": given} if isinstance(given, str) else given for kind, given in credentials.items()
        }
        if any(isinstance(given, dict) and given.keys() - {"name", "id"} for given in named.values()):
            raise ValueError(
                'a workflow file only names a credential, as {"name": "…"}; the host passes its value'
            )
        return named

    @property
    def all_parameters(self) -> dict[str, Any]:
        """With the error settings that n8n keeps beside the parameters."""
        options: dict[str, Any] = {}
        if self.on_error or self.continue_on_fail:
            options["onError"] = self.on_error or "continue"
        if self.retry_on_fail is True:
            options["retryOnFail"] = {"tries": self.max_tries, "wait": self.wait_between_tries}
        elif self.retry_on_fail:
            options["retryOnFail"] = self.retry_on_fail
        return {**options, **self.parameters}


class Target(Entry):
    node: str


class Document(Entry):
    name: str | None = None
    nodes: list[NodeEntry] = Field(min_length=1)
    connections: dict[str, dict[str, list[list[Target] | Target | None]]] = Field(default_factory=dict)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return as_text(data, str(path))


def as_text(data: bytes, source: str) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise LimitExceeded(f"{source} is larger than {MAX_FILE_BYTES // MIB} MiB. Split it.")
    try:
        return decode(data)
    except UnicodeDecodeError:
        raise InvalidInput(f"{source} is not Unicode text. Save it as UTF-8.") from None


def parse_json(text: str, source: str) -> list[Any]:
    """Each JSON value in the text: one for a JSON file, and several for JSON Lines."""
    values, position, decoder = [], 0, json.JSONDecoder()
    try:
        while (position := _after_space(text, position)) < len(text):
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except RecursionError:
        raise LimitExceeded(f"{source} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise InvalidInput(f"{source} is not valid JSON: {error}. Check that it is complete.") from None
    if not values:
        raise InvalidInput(f"{source} is empty. It must hold JSON.")
    return values


def _after_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def read_document(path: Path) -> Document:
    values = parse_json(read_text(path), str(path))
    if len(values) == 1 and isinstance(values[0], list):  # `n8n export:workflow` writes an array.
        values = values[0]
    if len(values) != 1 or not isinstance(values[0], dict) or "nodes" not in values[0]:
        raise InvalidInput(
            f"{path} must hold one workflow: an object with `nodes` and `connections`.",
            code="invalid_workflow",
        )
    return Document.parse(values[0], f"workflow {path}")
