"""Judges whether a tool succeeded, from the way in which n8n wraps its result or error.

| | Agent 1 and 2 | Agent 3 |
|---|---|---|
| A text | The text | `[{"response": text}]` |
| An exception in code | `There was an error: "…"` | `[{"error": "…"}]` |
| An HTTP error or timeout | The empty string | `[{"error": "…"}]`, in a fixed sentence |
"""

import re
from typing import Any

from tembory_nodes.contract.actions import FailedWhen
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.guard.failures import Verdict, judge_error, judge_result

# Some tools catch their own exception, and succeed with a text like this.
CAUGHT = re.compile(r"(?:HTTP \d{3} )?There was an error: |Error during node execution: ")
_NO_SUCH_TOOL = re.compile(r"\S{1,512} is not a valid tool, try another")
# Sentences that hide a 5xx or a broken connection, or that come after the tool's code has run.
_MAY_HAVE_ACTED = re.compile(
    r"service (?:failed|was not able) to process|closed unexpectedly|unknown (?:issue|error) (?:while|during)"
    r"|wrong output type|response property should be|did not return a response",
    re.IGNORECASE,
)


def judge_observation(observed: Any, rule: FailedWhen) -> Verdict:
    """Judge what an agent showed its model as a tool's result. Some agents show a failure only as an empty text."""
    return "unknown" if observed == "" else _judge(observed, rule)


def judge_recorded(call: ToolCall, rule: FailedWhen) -> Verdict:
    """Judge a call from a recording or a frame. These hold the error even where the model saw none."""
    return _judge(call.result, rule) if call.error is None else _judge_error(call.error)


def _judge(result: Any, rule: FailedWhen) -> Verdict:
    match result:
        case [{"response": response}] if (verdict := _judge(response, rule)) != "succeeded":
            return verdict
        case [{"error": str(error), **others}] if error and not others:
            return _judge_error(error)
        case str(text) if CAUGHT.match(text):
            return _judge_error(text)
        case str(text) if _NO_SUCH_TOOL.match(text):
            return "failed"
    return judge_result(result, rule)


def _judge_error(error: str) -> Verdict:
    return "unknown" if _MAY_HAVE_ACTED.search(error) else judge_error(error)
