"""The metrics, and the bound on their labels."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ERROR = "error.type"
OTHER = "_OTHER"
MOST_VALUES = 200

# The GenAI conventions define the first two sets of buckets. Most reads and waits need finer ones.
_SECONDS = tuple(0.01 * 2**power for power in range(14))
_TOKENS = tuple(4**power for power in range(14))
_FINE_SECONDS = (0.001, 0.0025, 0.005, *_SECONDS)

_MODEL = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "server.address",
    "server.port",
)


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    unit: str
    description: str
    labels: tuple[str, ...]
    """The attributes of a span that become labels. No others do."""
    buckets: tuple[float, ...] = ()
    """The buckets of a histogram. A counter has none."""

    def labels_from(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        has_failed = ERROR in attributes
        return {
            name: _bounded(name, attributes[name], has_failed) for name in self.labels if name in attributes
        }


def _duration(name: str, description: str, *labels: str) -> Metric:
    return Metric(f"{name}.duration", "s", description, (*labels, ERROR), _FINE_SECONDS)


MODEL_CALLS = Metric(
    "gen_ai.client.operation.duration", "s", "GenAI operation duration.", (*_MODEL, ERROR), _SECONDS
)
MODEL_TOKENS = Metric(
    "gen_ai.client.token.usage",
    "{token}",
    "Number of input and output tokens used.",
    (*_MODEL, "gen_ai.token.type"),
    _TOKENS,
)
TURNS = _duration("tembory.turn", "Turns, from their first part to their end.", "tembory.turn.outcome")
WAITS = _duration("tembory.wait", "Waits for a conversation.")
READS = _duration("tembory.read", "Reads of a context.")
WRITES = _duration("tembory.write", "Writes of a turn.")
CONSOLIDATIONS = _duration("tembory.consolidate", "Consolidations.", "tembory.consolidation.status")
TOOLS = _duration("tembory.tool", "Tool calls in this process.", "gen_ai.tool.name", "tembory.guard.decision")
REQUESTS = _duration(
    "http.server.request",
    "Duration of HTTP server requests.",
    "http.request.method",
    "http.route",
    "http.response.status_code",
    "url.scheme",
)
DECISIONS = Metric(
    "tembory.guard.decisions",
    "{decision}",
    "The guard's decisions.",
    ("gen_ai.tool.name", "tembory.guard.decision"),
)
OUTCOMES = Metric(
    "tembory.tool.outcomes",
    "{report}",
    "The outcomes that were reported to the guard.",
    ("gen_ai.tool.name", "tembory.tool.outcome"),
)
TURN_TOKENS = Metric(
    "tembory.turn.tokens",
    "{token}",
    "The tokens that were reported to turns.",
    ("gen_ai.request.model", "tembory.token.type"),
)

_seen: defaultdict[str, set[Any]] = defaultdict(set)


def _bounded(label: str, value: Any, has_failed: bool) -> Any:
    """The value, or OTHER once a label has too many. Clients choose names freely, and each makes a time series."""
    seen = _seen[label]
    # Mistyped models must not use up the room of those that work.
    room = MOST_VALUES // 2 if has_failed and label == "gen_ai.request.model" else MOST_VALUES
    if value not in seen and len(seen) >= room:
        return OTHER
    seen.add(value)
    return value
