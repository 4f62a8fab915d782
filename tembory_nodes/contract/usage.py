"""What model calls used, as their provider reported it."""

from collections.abc import Iterable
from typing import Annotated, Self
from uuid import uuid4

from pydantic import AfterValidator, Field, model_validator

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.values import Name, sendable

_MOST_TOKENS = 10**12
UNKNOWN_MODEL = "unknown"
COUNTS = ("calls", "input", "output", "cached", "cache_writes")
_Count = Annotated[int, Field(ge=0, le=_MOST_TOKENS)]


def _storable(model: str) -> str:
    """The call has been paid for by now, so an odd name is mended and not refused."""
    return str(sendable(model[:200])).replace("\0", "").strip() or UNKNOWN_MODEL


class Usage(Model):
    """The tokens of one call of a model, or the sum of several."""

    model: Annotated[str, AfterValidator(_storable)]
    input: _Count = 0
    """All that the model read, with `cached` and `cache_writes`, on every provider."""
    output: _Count = 0
    """All that it wrote, with its reasoning."""
    cached: _Count = 0
    """The part of the input that came from the provider's cache."""
    cache_writes: _Count = 0
    """The part of the input that was put into that cache."""
    calls: _Count = 1
    id: Name | None = None
    """A call counts once under its id, however often it is reported. A sum has none."""

    @property
    def figures(self) -> tuple[str, int, int, int, int]:
        """The model and the counts, in the order in which `count_tokens` takes them."""
        return self.model, self.input, self.output, self.cached, self.cache_writes

    def with_id(self) -> Self:
        return self if self.id else self.model_copy(update={"id": uuid4().hex})

    @model_validator(mode="after")
    def _input_is_whole(self) -> Self:
        if self.cached + self.cache_writes > self.input:
            raise ValueError("input must include cached and cache_writes. Add them to it")
        return self


def reported(
    model: str, input: object = 0, output: object = 0, cached: object = 0, cache_writes: object = 0
) -> Usage:
    """A usage from a provider's figures. Missing or wrong ones are corrected, so that they never fail a reply."""
    read, written, hit, kept = (as_count(one) for one in (input, output, cached, cache_writes))
    read = min(max(read, hit + kept), _MOST_TOKENS)
    return Usage(model=model, input=read, output=written, cached=hit, cache_writes=min(kept, read - hit))


def as_count(figure: object) -> int:
    if isinstance(figure, bool) or not isinstance(figure, int | float):
        return 0
    return int(figure) if 0 <= figure <= _MOST_TOKENS else 0


def by_model(calls: Iterable[Usage]) -> list[Usage]:
    sums: dict[str, dict[str, int]] = {}
    for call in calls:
        total = sums.setdefault(call.model, dict.fromkeys(COUNTS, 0))
        for name in COUNTS:
            total[name] += getattr(call, name)
    return [Usage.trusted({"model": model, **total}) for model, total in sums.items()]
