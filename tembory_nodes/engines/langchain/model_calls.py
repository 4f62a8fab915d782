"""A run's model calls: what they used, and their spans."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.config import get_config

from tembory_nodes.client import OpenTurn
from tembory_nodes.contract.usage import UNKNOWN_MODEL, Usage, reported
from tembory_nodes.telemetry.models import Target, call_under_way
from tembory_nodes.telemetry.spans import is_on
from tembory_nodes.telemetry.turns import inside


def usage_of(message: Any, model: str | None = None) -> Usage | None:
    usage: Any = getattr(message, "usage_metadata", None) or {}
    is_from_cache = usage.get("total_cost") == 0  # LangChain's cache answered, so no model was called.
    if not isinstance(message, AIMessage) or is_from_cache:
        return None
    model = model or message.response_metadata.get("model_name") or UNKNOWN_MODEL
    details = usage.get("input_token_details") or {}
    # Some providers put a service tier or a lifetime into these names.
    cached = sum(count or 0 for name, count in details.items() if name.endswith("cache_read"))
    kept = sum(count or 0 for name, count in details.items() if name.startswith("ephemeral_"))
    counts = (
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        cached,
        details.get("cache_creation") or kept,
    )
    return reported(str(model), *counts)


@contextmanager
def model_call(turn: OpenTurn | None, model: Any) -> Iterator[None]:
    named: dict[str, Any] = {}
    with suppress(Exception):  # LangChain uses this private method for its tracers, and a model may lack it.
        named = model._get_ls_params() if is_on() else {}
    if turn and is_on():
        with suppress(RuntimeError):  # There is no config outside a graph's run.
            turn._trace.answered_by(get_config().get("metadata", {}).get("lc_agent_name"))
    with (
        inside(turn._trace if turn else None),
        Target(named.get("ls_model_name"), named.get("ls_provider")).call(),
    ):
        yield


def note_usage(response: Any) -> Any:
    if call := call_under_way():
        call.used(*filter(None, map(usage_of, response.result)))
        for told in (one.response_metadata for one in response.result if isinstance(one, AIMessage)):
            reason = told.get("finish_reason") or told.get("stop_reason")
            call.replied(told.get("model_name"), told.get("id"), reason)
    return response
