"""Who runs a node, and in which run of which workflow."""

from typing import Any
from uuid import uuid4

from pydantic import Field, PrivateAttr

from tembory_nodes.contract.base import CamelModel


class User(CamelModel):
    name: str = ""
    full_name: str = ""
    language: str = "en"
    groups: list[str] = Field(default_factory=list)


class Execution(CamelModel):
    """One run of a workflow. Keep its id across retries, so that a retry is recognized as one."""

    id: str = Field(default_factory=lambda: uuid4().hex, min_length=1)
    user: User | None = None
    variables: dict[str, Any] = Field(default_factory=dict)

    _snapshots: dict[Any, Any] = PrivateAttr(default_factory=dict)

    def __getstate__(self) -> dict[Any, Any]:
        # A snapshot is valid only in the process that saw every write since it was taken.
        return {**super().__getstate__(), "__pydantic_private__": {"_snapshots": {}}}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Execution) and vars(self) == vars(other)
