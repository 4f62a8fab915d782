"""A tool: a Python function that a model may call."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from tembory_nodes.background.bridge import run_to_end
from tembory_nodes.contract.actions import Claim, ToolPolicy
from tembory_nodes.contract.arguments import by_fields
from tembory_nodes.contract.base import invalid
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.execution import Execution

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """A function, plain or async, that a model may call.

    Its signature gives the schema of the arguments, and its docstring the description. Three parameters
    are filled in by the node and hidden from the model: one of type `Claim`, one of type `Execution`, and
    one named `settings` whose type is a pydantic model. A setting of type `SecretStr` is secret.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        policy: ToolPolicy | None = None,
    ) -> None:
        inner = function.func if isinstance(function, partial) else function
        self.function = function
        self.name: str = name or str(getattr(inner, "__name__", ""))
        self.description: str = description or inspect.getdoc(inner) or ""
        self.policy = policy
        if not _NAME.fullmatch(self.name):
            raise InvalidInput(
                f"{self.name!r} can't name a tool. Use Tool(function, name=...) with up to 64 letters, "
                "digits, _ and -."
            )

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("function", "name", "description", "policy")}

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        try:
            schema = self._arguments.model_json_schema()
        except PydanticUserError as error:
            raise InvalidInput(
                f"The tool {self.name} has a parameter whose type is not JSON. Give it a plain or pydantic type. "
                f"({error.message})"
            ) from error
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        return schema

    @cached_property
    def settings_model(self) -> type[BaseModel] | None:
        kind = self._types.get("settings")
        return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, converted to the function's types. Raises InvalidInput."""
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise invalid(f"arguments for {self.name}", error) from None
        fields = self._arguments.model_fields
        named = {fields[key].alias or key: getattr(checked, key) for key in fields}
        return named | (checked.model_extra or {})

    def received(self, checked: Mapping[str, Any], sent: Mapping[str, Any]) -> dict[str, Any]:
        """The checked arguments as the guard compares them."""
        fields = {field.alias or key: field for key, field in self._arguments.model_fields.items()}
        return by_fields(fields, checked, sent)

    def run(
        self, checked: Mapping[str, Any], settings: BaseModel | None, claim: Claim, execution: Execution
    ) -> Any:
        result = self._start(checked, settings, claim, execution)
        return run_to_end(result) if inspect.isawaitable(result) else result

    def _start(
        self, checked: Mapping[str, Any], settings: BaseModel | None, claim: Claim, execution: Execution
    ) -> Any:
        """Call the function, and return its result or an awaitable."""
        offered = {"settings": settings, "claim": claim, "execution": execution}
        result = self.function(**{**checked, **{name: offered[what] for name, what in self._filled.items()}})
        if (inspect.isgenerator(result) or inspect.isasyncgen(result)) and self._is_generator:
            raise ToolFailed(f"The tool {self.name} is a generator, so it did not run. Make it return.")
        return result

    @cached_property
    def _is_generator(self) -> bool:
        body = inspect.unwrap(self._routine)
        return inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)

    @property
    def _routine(self) -> Callable[..., Any]:
        function = self.function.func if isinstance(self.function, partial) else self.function
        return function if inspect.isroutine(function) else type(function).__call__

    @cached_property
    def _types(self) -> dict[str, Any]:
        try:
            return get_type_hints(self._routine, include_extras=True)
        except NameError as error:
            raise InvalidInput(f"The tool {self.name} has a type that can't be resolved: {error}.") from None

    @cached_property
    def _filled(self) -> dict[str, str]:
        filled = {"settings": "settings"} if self.settings_model else {}
        for name, kind in self._types.items():
            for wanted, what in ((Claim, "claim"), (Execution, "execution")):
                if name != "return" and wanted in (kind, *get_args(kind)):
                    filled[name] = what
        return filled

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        bound = self.function.keywords if isinstance(self.function, partial) else {}
        fields: dict[str, Any] = {}
        config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                config["extra"] = "allow"
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                raise InvalidInput(f"The tool {self.name} must take {name} by keyword.")
            elif parameter.kind is not parameter.VAR_POSITIONAL and name not in (*self._filled, *bound):
                default = ... if parameter.default is parameter.empty else parameter.default
                # An alias lets a parameter have a name that pydantic keeps for itself, such as `json`.
                kind = Annotated[self._types.get(name, Any), Field(alias=name)]  # type: ignore[valid-type]
                fields[f"argument_{len(fields)}"] = (kind, default)
        return create_model(self.name, __config__=config, **fields)
