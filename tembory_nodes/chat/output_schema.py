"""The shape that an answer must have: a JSON Schema, or a pydantic class."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import BaseModel, PydanticUserError, ValidationError

from tembory_nodes.chat.json_schemas import violations
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.messages.replies import ParsedReply, parse_reply, without_thoughts

_MOST_PROBLEMS = 8


@dataclass(frozen=True)
class OutputSchema:
    json_schema: dict[str, Any]
    model: type[BaseModel] | None = None
    """If set, this validates the answer, since its validators may accept more or less than its JSON Schema."""

    @classmethod
    def of(cls, given: dict[str, Any] | type[BaseModel]) -> Self:
        if isinstance(given, dict):
            return cls(given)
        try:
            return cls(given.model_json_schema(), given)
        except PydanticUserError as error:
            cause = error.message.partition("\n")[0]
            raise InvalidInput(f"expected a class whose fields JSON can hold. {cause}") from None

    def conforming(self, text: str) -> tuple[ParsedReply, list[str]]:
        """The reply with only its valid JSON, and what is wrong if it has none."""
        parsed = parse_reply(text)
        checked = [self._checked(value) for value in parsed.json or _scalar(text)]
        valid = [value for value, problems in checked if not problems]
        problems = [] if valid else checked[-1][1] if checked else ["$: the reply holds no valid JSON"]
        return replace(parsed, json=valid), problems

    def asks_for(self, text: str) -> bool:
        """Whether the reply is valid, and has no field but those that the schema names."""
        values = [value for value in parse_reply(text).json if not self._checked(value)[1]]
        named = self.json_schema.get("properties", {}).keys()
        return bool(values) and all(isinstance(value, dict) and value.keys() <= named for value in values)

    def _checked(self, value: Any) -> tuple[Any, list[str]]:
        """The value as it is delivered, and what is wrong with it."""
        if self.model is None:
            return value, violations(value, self.json_schema)
        try:
            made = self.model.model_validate_json(json.dumps(value))
        except ValidationError as error:
            found = error.errors()[:_MOST_PROBLEMS]
            return value, [f"{'.'.join(['$', *map(str, one['loc'])])}: {one['msg']}" for one in found]
        return json.loads(made.model_dump_json(by_alias=True)), []


def _scalar(text: str) -> list[Any]:
    try:
        value = json.loads(without_thoughts(text), parse_constant=int)
    except (ValueError, RecursionError):
        return []
    return [] if isinstance(value, dict | list) else [value]
