"""What happened outside the database: contexts, side effects, receipts, erasures and decisions, in one order."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tests.faults.script import ids_in, quoted_in

_HEADINGS = {"a summary": "Summary of earlier turns", "recalled turns": "Recalled turns"}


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

    def add_context(self, delivery, context):
        text = json.dumps(context)
        parts = [part for part, heading in _HEADINGS.items() if heading in text]
        self.add("context", delivery=delivery, mentioned=ids_in(text), quoted=quoted_in(text), parts=parts)

    def entries(self):
        return [json.loads(line) for line in self.path.read_bytes().split(b"\n")[:-1]]

    def effect_of(self, action):
        line = re.search(rf'\{{"event": "effect".*"{action}".*\n'.encode(), self.path.read_bytes())
        return line and json.loads(line[0])
