"""Reads a provider's error: what it says, what to do about it, and whether and when to try again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from tembory_nodes.contract.values import as_text, at_path
from tembory_nodes.messages.types import Item

_SPENT = ("insufficient_quota", "credit_balance", "credit balance", "spend_limit", "billing_hard_limit")
_TOO_LONG = ("context_length_exceeded", "exceed_context_size", "prompt is too long", "maximum context length")
# The status of an error inside a 200 reply, by the words in its type or code. Any other counts as a 500.
_STATUSES = {
    429: re.compile("rate_limit|resource_exhausted|too_many"),
    401: re.compile("authentication|permission|api_key"),
    400: re.compile("invalid|bad_?request|not_found|too_large|unsupported|content_filter|policy"),
}
# Gemini names its delay in the error's body, which OpenRouter passes on as text.
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")


def error_in(body: Item) -> Any:
    """The error inside a reply or a stream's event that came with a successful HTTP status, or None."""
    if found := body.get("error") or at_path(body, "choices.0.error") or at_path(body, "response.error"):
        return found
    is_error = body.get("type") in ("error", "response.failed") or body.get("object") == "error"
    return body if is_error else None


@dataclass(frozen=True)
class Failure:
    http_status: int
    headers: Mapping[str, str]
    details: Any
    """The provider's error object, or the text of an error page."""

    @property
    def status(self) -> int:
        """The HTTP status or, for an error inside a 200 reply, the status that would have fitted it."""
        if not 200 <= self.http_status < 300:
            return self.http_status
        code = str(at_path(self.details, "code"))
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        kind = f"{code} {at_path(self.details, 'type')} {at_path(self.details, 'status')}".lower()
        return next((status for status, words in _STATUSES.items() if words.search(kind)), 500)

    @property
    def said(self) -> str:
        message = at_path(self.details, "message")
        raw = at_path(self.details, "metadata.raw")  # What the provider behind OpenRouter said.
        return ": ".join(as_text(part) for part in (message, raw) if part) if message else str(self.details)

    @property
    def diagnosis(self) -> tuple[str, str]:
        """The error's code, and what to do about it."""
        status, details = self.status, str(self.details).lower()
        if status == 402 or any(sign in details for sign in _SPENT):
            return "quota_exhausted", "Add credit or raise the spending limit."
        if status in (401, 403):
            return "provider_unauthorized", "Check the API key."
        if "content_filter" in details:
            return "content_filter", "The provider's content filter refused the input."
        if any(sign in details for sign in _TOO_LONG):
            return "context_too_long", "Send less text, or choose a model with a larger context."
        if status == 429:
            return "rate_limited", "Try again later, or make fewer calls at once."
        if status >= 500 or status in (408, 409):
            return "provider_unavailable", "Try again later."
        return "provider_rejected", "Check the base URL, the model and its options."

    @property
    def is_transient(self) -> bool:
        advice, status = self.headers.get("x-should-retry"), self.status
        transient = advice == "true" or (advice != "false" and (status in (408, 409, 429) or status >= 500))
        return transient and self.diagnosis[0] not in ("quota_exhausted", "context_too_long")

    @property
    def wait_seconds(self) -> float | None:
        with suppress(KeyError, ValueError):
            return max(0.0, float(self.headers["retry-after-ms"]) / 1000)
        with suppress(KeyError, ValueError):
            return max(0.0, float(self.headers["retry-after"]))
        with suppress(KeyError, ValueError, OverflowError):
            return max(0.0, parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time())
        delay = _RETRY_DELAY.search(str(self.details))
        return float(delay[1]) if delay else None
