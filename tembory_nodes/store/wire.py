"""The store as it crosses HTTP. Both ends derive that from the signatures of its methods."""

import dataclasses
import inspect
import json
from datetime import datetime
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, create_model

from tembory_nodes.contract import errors
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import InvalidInput, StoreError, TemboryError
from tembory_nodes.contract.turns import Turn

PREFIX = "/api/store"
VERSION = 2
"""Raised with each change to the protocol. Both ends must have the same."""
_ERRORS = {
    name: kind for name, kind in inspect.getmembers(errors, inspect.isclass) if issubclass(kind, TemboryError)
}


class Arguments(Model):
    """A request's body. FastAPI warns of a model that is built on first use."""

    model_config = ConfigDict(defer_build=False)


class Operation:
    """One method of the store. Its arguments travel as a JSON object, and its result as any JSON value."""

    def __init__(self, method: Any) -> None:
        self.name: str = method.__name__
        self.description: str = method.__doc__
        self.path = f"{PREFIX}/{VERSION}/{self.name}"
        self.signature = inspect.signature(method)
        self.hints = get_type_hints(method, include_extras=True)

    @cached_property
    def arguments(self) -> type[Model]:
        _self, *parameters = self.signature.parameters.values()
        fields: dict[str, Any] = {
            each.name: (self.hints[each.name], ... if each.default is each.empty else each.default)
            for each in parameters
        }
        return create_model(f"Store{self.name.title().replace('_', '')}", __base__=Arguments, **fields)

    @cached_property
    def result(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.hints["return"])


def as_fields(value: Any) -> Any:
    """The JSON form of one of our own types, one level deep."""
    if isinstance(value, Turn):
        return value.to_json()
    if isinstance(value, Model) or dataclasses.is_dataclass(value):
        return vars(value)
    if isinstance(value, datetime):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__} is not a JSON value")


_to_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=as_fields).encode


def encode(value: Any) -> bytes:
    """JSON as `json.loads` reads it back exactly: with NaN, and with lone surrogates, which escapes would fuse."""
    try:
        return _to_text(value).encode(errors="surrogatepass")
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"A value can't be written as JSON: {error}. Pass it as text.") from None


def version_mismatch(older: str) -> StoreError:
    return StoreError(
        f"This client and its gateway are different versions of tembory-nodes. Upgrade the {older}.",
        code="version_mismatch",
        upgrade=older,
    )


def error_body(error: TemboryError) -> dict[str, Any]:
    """In the shape that OpenAI's clients read, so that the proxy can use it too."""
    kind = next(kind.__name__ for kind in type(error).__mro__ if kind in _ERRORS.values())
    return {"error": {"message": str(error), "type": kind, "code": error.code, "facts": error.facts}}


def read_error(content: bytes) -> TemboryError | None:
    """None if something other than a gateway wrote it."""
    try:
        error = json.loads(content)["error"]
        return _ERRORS[error["type"]](error["message"], code=error["code"], **error["facts"])
    except (ValueError, LookupError, TypeError):
        return None
