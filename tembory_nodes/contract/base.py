"""The base of every contract type."""

from functools import cache
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded

_set = object.__setattr__


def invalid(subject: str, error: ValidationError | list[Any]) -> InvalidInput:
    """Name each wrong field. The values are left out, as they may be secrets or a user's text."""
    problems = []
    for problem in error if isinstance(error, list) else error.errors(include_input=False, include_url=False):
        if isinstance(cause := problem.get("ctx", {}).get("error"), LimitExceeded):
            return cause
        place = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        problems.append(f"{place}: {message}" if place else message)
    return InvalidInput(f"Invalid {subject}: {'; '.join(problems[:5])}.")


class Model(BaseModel):
    """Immutable and closed to unknown fields. Wrong input raises InvalidInput."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    if not TYPE_CHECKING:

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise invalid(type(self).__name__, error) from None

        # Lets pydantic build nested models directly, so that an error keeps its full path.
        __init__.__pydantic_base_init__ = True

    @classmethod
    def parse(cls, value: Any, subject: str | None = None) -> Self:
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise invalid(subject or cls.__name__, error) from None

    @classmethod
    def trusted(cls, fields: dict[str, Any]) -> Self:
        """Build one without validation, from values that were checked when stored. Every read builds dozens."""
        defaults, factories = _defaults(cls)
        values = defaults | fields
        for name, factory in factories:
            if name not in fields:
                values[name] = factory()
        model = object.__new__(cls)
        _set(model, "__dict__", values)
        _set(model, "__pydantic_fields_set__", set(fields))
        _set(model, "__pydantic_extra__", None)
        _set(model, "__pydantic_private__", None)
        return model


@cache
def _defaults(model: type[Model]) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
    fields = model.model_fields.items()
    factories = [(name, field.default_factory) for name, field in fields if field.default_factory]
    return {name: field.default for name, field in fields}, factories


class CamelModel(Model):
    """A type that also appears in node parameters, where its fields are spelled in camelCase."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)
