"""Request headers and resume tokens are never read, but a workflow can copy them into a prompt or a tool."""

import re
from typing import Any

from tembory_nodes.n8n.executions.recording import Recording
from tembory_nodes.n8n.frames.shapes import object_at, text_at

_SECRET_HEADER = re.compile(r"auth|cookie|token|secret|signature|key|password|jwt", re.IGNORECASE)
_MIN_CHARS = 8


class Scrubber:
    def __init__(self, recording: Recording) -> None:
        secrets = {text_at(recording.fields, "data", "resumeToken") or ""}
        for run in recording.runs:
            headers = object_at(run.fields, "data", "main", 0, 0, "json", "headers")
            for name, value in headers.items():
                if isinstance(value, str) and _SECRET_HEADER.search(name):
                    secrets |= {value, value.removeprefix("Bearer ").removeprefix("Basic ")}
        self._secrets = sorted((each for each in secrets if len(each) >= _MIN_CHARS), key=len, reverse=True)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, "[redacted]")
        elif isinstance(value, list):
            return [self(entry) for entry in value]
        elif isinstance(value, dict):
            is_request = "webhookUrl" in value and "headers" in value
            return {
                key: "[redacted]" if is_request and key == "headers" else self(entry)
                for key, entry in value.items()
            }
        return value
