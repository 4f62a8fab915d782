"""What a confused model may ask for."""

import json
from contextlib import suppress

from tembory_nodes.testing import Call, Reply

ABSURD = [
    Call("book", '{"slot": NaN}'),
    Call("book", '{"slot": 1e999}'),
    Call("book", '{"slot": "9'),
    Call("book", "[1]"),
    Call("book", '{"slot": "\\u0000\\ud800"}'),
    Call("book", '{"slot": ' + "9" * 5000 + "}"),
    Call("book", '{"slot": ' + "[" * 190 + "]" * 190 + "}"),
    Call("book", '{"slot": ' + "[" * 3000 + "]" * 3000 + "}"),
    Call("book", {"slot": "word " * 20_000}),
    Call("", {}),
    Call("b\0 ☃" * 500, {}),
    Reply(calls=[Call("book", {"slot": slot}, id="same") for slot in "aab"]),
]


class AbsurdModel:
    """A script. It also writes the summaries that memory asks for."""

    def __init__(self):
        self.replies = []

    def __call__(self, request):
        if "tools" in request.body:
            return self.replies.pop() if self.replies else "Done."
        events = json.loads(request.messages[-1]["content"])["events"]
        return json.dumps({"summary": "Bookings.", "acknowledged": [event["id"] for event in events]})

    def unanswered(self, say, chat):
        """After each absurd turn, which may fail, a plain message comes. Returns those that got no answer."""
        scripts = [*([reply] for reply in ABSURD), [Call("book", {})] * 40]
        for number, script in enumerate(scripts):
            self.replies[:] = script
            with suppress(Exception):
                say(f"Try {number}")
            assert len(self.replies) < len(script)
            self.replies.clear()
            say(f"Hello {number}")
        answered = {turn.input for turn in chat.turns() if turn.status == "completed"}
        return {f"Hello {number}" for number in range(len(scripts))} - answered
