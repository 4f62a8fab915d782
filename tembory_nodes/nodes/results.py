"""How the built-in nodes hand over a result: in one variable of the item, whole or filtered."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.plugins.node import Output, Step

UNDEFINED: Any = object()


class DataParameters(CamelModel):
    data_variable: str = Field(min_length=1)
    """The field of the item that receives the result."""
    api_timeout: float | None = Field(default=None, gt=0, le=86_400_000)
    """The connect timeout, in milliseconds."""

    @property
    def connect_timeout_seconds(self) -> float | None:
        return self.api_timeout / 1000 if self.api_timeout else None


def deliver(step: Step[Any], result: Any, outlet: str = "default", **fields: Any) -> Output:
    """The item with the result in its data variable. UNDEFINED, there or as a field, removes that field."""
    data = {**step.json, **fields, step.parameters.data_variable: result}
    return Output({name: value for name, value in data.items() if value is not UNDEFINED}, outlet)


def deliver_error(step: Step[Any], error: TemboryError, partial: Mapping[str, Any] | None = None) -> Output:
    """The whole structure with its `error`, unfiltered."""
    result = {**(partial or {}), "error": error.to_json()}
    return Output({**step.json, step.parameters.data_variable: result}, "error", error=error)
