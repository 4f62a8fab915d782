"""A run's model calls, from the list that the SDK keeps of them."""

from dataclasses import dataclass
from typing import Any, Self

from agents.models import get_default_model

from tembory_nodes.contract.usage import UNKNOWN_MODEL, Usage, reported
from tembory_nodes.engines.openai_agents.runner import runner_arguments
from tembory_nodes.telemetry.models import Target

# The attribute that marks a usage entry as counted. It is on the entry, because agents in tools share the list.
_COUNTED = "_tembory_counted"


@dataclass
class ModelCalls:
    usage: Any
    start: int
    """The index of this run's first usage entry. Earlier entries belong to an outer run, or predate a pause.
    """
    chosen: Any
    """The model of the run's configuration, which overrides the agents' own."""
    only_model: str
    """The model to name for calls that no hook has seen. It is unknown if other agents may have made them."""

    @classmethod
    def of(cls, wrapper: Any) -> Self:
        arguments = runner_arguments()
        chosen, agent = getattr(arguments.get("run_config"), "model", None), arguments.get("starting_agent")
        is_alone = agent and not (
            agent.handoffs or any(getattr(one, "_is_agent_tool", 0) for one in agent.tools)
        )
        only_model = _name(chosen or agent.model) if agent and is_alone else UNKNOWN_MODEL
        return cls(wrapper.usage, len(wrapper.usage.request_usage_entries), chosen, only_model)

    def target(self, agent: Any) -> Target:
        model = self.chosen or agent.model
        is_openai = isinstance(model, str | None) or type(model).__name__.startswith("OpenAI")
        return Target(_name(model), "openai" if is_openai else None)

    def of_reply(self, agent: Any, usage: Any) -> list[Usage]:
        model = _name(self.chosen or agent.model)
        tries = [one for one in usage.request_usage_entries or [usage] if any(_counts(one))]
        return (
            [reported(model, *_counts(one)) for one in tries if self._take(_counts(one))]
            if tries
            else [reported(model)]
        )

    def unseen(self) -> list[Usage]:
        """The usage of calls that no hook has reported, because their agents are not guarded."""
        counts = filter(any, map(_counts, self._uncounted()))
        return [reported(self.only_model, *one) for one in counts if self._take(one)]

    def _uncounted(self) -> list[Any]:
        return [one for one in self.usage.request_usage_entries[self.start :] if not hasattr(one, _COUNTED)]

    def _take(self, counts: tuple[int, ...]) -> bool:
        if entry := next((one for one in self._uncounted() if _counts(one) == counts), None):
            setattr(entry, _COUNTED, True)
        return entry is not None


def _counts(usage: Any) -> tuple[int, ...]:
    cache = (
        getattr(usage.input_tokens_details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens")
    )
    return usage.input_tokens, usage.output_tokens, *cache


def _name(model: Any) -> str:
    name = get_default_model() if model is None else getattr(model, "model", model)
    return name if isinstance(name, str) else UNKNOWN_MODEL
