"""Answers one message in a process of its own, for a test to kill: DRIVER DESK_AS_JSON TEXT ID."""

import json
import sys

from tests.guarantees import drivers
from tests.guarantees.desk import Desk

if __name__ == "__main__":
    name, desk, text, message_id = sys.argv[1:]
    getattr(drivers, name)(Desk(**json.loads(desk))).answer(text, message_id)
