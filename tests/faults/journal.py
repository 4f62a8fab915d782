"""What happened outside the database: side effects, receipts and the operator's decisions, in one order."""

import json
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Journal:
    path: Path

    def add(self, event, **facts):
        # One appending write lands whole or not at all, however the process ends.
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(file, json.dumps({"event": event, **facts}).encode() + b"\n")
        finally:
            os.close(file)

    def entries(self):
        return [json.loads(line) for line in self.path.read_bytes().split(b"\n")[:-1]]

    def effect_of(self, action):
        lines = [line for line in self.path.read_bytes().split(b"\n")[:-1] if action.encode() in line]
        return next((entry for entry in map(json.loads, lines) if entry["event"] == "effect"), None)
