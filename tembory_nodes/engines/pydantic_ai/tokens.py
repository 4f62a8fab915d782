"""A run's model calls: those that hooks see, and the rest of what the framework has added to its usage."""

from dataclasses import dataclass, field

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.usage import RequestUsage, RunUsage

from tembory_nodes.client import OpenTurn
from tembory_nodes.contract.usage import UNKNOWN_MODEL, Usage, reported


@dataclass(eq=False)
class UsageMeter:
    turn: OpenTurn
    usage: RunUsage
    """The framework's usage object for the run. An agent that the run delegates to may add to it too."""
    _known: list[int] = field(init=False)
    _requests: int = field(init=False)
    _is_shared: bool = False
    """Whether another turn adds to the same object, so that usage which no hook saw can't be attributed."""
    _responses: list[RequestUsage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._known, self._requests = _counts(self.usage), self.usage.requests
        for other in _meters.setdefault(id(self.usage), []):
            self._is_shared = other._is_shared = True
        _meters[id(self.usage)].append(self)

    def close(self) -> None:
        _meters[id(self.usage)].remove(self)
        if not _meters[id(self.usage)]:
            del _meters[id(self.usage)]

    def count(self, model: Model | str, response: ModelResponse, usage: RunUsage) -> None:
        """Count a response and the attempts that were rejected before it. `usage` belongs to the run that
        made the call.
        """
        tries = [(one.model_name, one.usage) for one in response.failed_attempts or () if one.usage]
        for name, used in (*tries, (name_of(model, response), response.usage)):
            if any(used is seen for seen in self._responses):  # A capability rejected it after our hook.
                continue
            self._responses.append(used)
            self.turn.count_tokens(*reported(name, *_counts(used)).figures)
            if usage is self.usage:
                self._known = [sum(pair) for pair in zip(self._known, _counts(used), strict=True)]

    def note_request(self, usage: RunUsage) -> None:
        self._requests += usage is self.usage

    def count_rest(self) -> None:
        """Count the usage that no hook has seen, such as that of a delegate agent without the capability.

        Call this only while no model call of this run is under way.
        """
        rest = [max(0, now - known) for now, known in zip(_counts(self.usage), self._known, strict=True)]
        if any(rest) and not self._is_shared:
            calls = max(1, self.usage.requests - self._requests)
            self._known = [sum(pair) for pair in zip(self._known, rest, strict=True)]
            self._requests = self.usage.requests
            self.turn.count_tokens(*reported(UNKNOWN_MODEL, *rest).figures)
            for _ in range(calls - 1):
                self.turn.count_tokens(UNKNOWN_MODEL)


_meters: dict[int, list[UsageMeter]] = {}


def name_of(model: Model | str, response: ModelResponse) -> str:
    if isinstance(model, FallbackModel):
        return response.model_name or UNKNOWN_MODEL
    return model if isinstance(model, str) else model.model_name


def usage_of(model: Model, response: ModelResponse) -> Usage:
    return reported(name_of(model, response), *_counts(response.usage))


def _counts(used: RequestUsage | RunUsage) -> list[int]:
    return [used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens]
