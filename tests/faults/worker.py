"""An agent's process, written as a user would write it, but for the points at which it can be told to die."""

import logging
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

from tembory_nodes import Tembory, TemboryError, ToolCall, ToolPolicy, Turn
from tests.faults.journal import Journal
from tests.faults.script import answer

LEASE_SECONDS = 0.75
MOMENTS = ("before the effect", "after the effect", "after the report", "after the write")
POLICIES = {"book": ToolPolicy(reset_by=["cancel"]), "cancel": ToolPolicy(reset_by=["book"])}


@dataclass(frozen=True)
class Setup:
    url: str
    project: str
    journal: Journal
    guard: bool
    write_key: bool


def work(setup, pipe):
    """Answers each delivery with None once it is acknowledged, or with the error that calls for a retry."""
    logging.disable(logging.WARNING)
    tembory = Tembory(setup.url, setup.project, POLICIES, lease_seconds=LEASE_SECONDS, pool_size=3)
    with suppress(EOFError):
        while True:
            message, doom = pipe.recv()
            delivery = _Delivery(setup, tembory.conversation(message.conversation), message, doom)
            pipe.send(delivery.handle())


class _Delivery:
    def __init__(self, setup, chat, message, doom):
        self.setup, self.chat, self.message = setup, chat, message
        self.key = message.id if setup.write_key else None
        self.last_moment, self.passes = doom

    def handle(self):
        try:
            receipt = self._run_turn() if self.message.calls else self._write()
        except TemboryError as error:
            return error.to_json()
        self._reach("after the write")
        self.setup.journal.add("receipt", message=self.message.id, **receipt.model_dump())
        return None

    def _write(self):
        return self.chat.write(Turn(input=self.message.text, output=answer([])), key=self.key)

    def _run_turn(self):
        with self.chat.turn(self.message.text, key=self.key, wait_seconds=0.1) as turn:
            if not turn.duplicate:
                turn.metadata["saw_revision"] = turn.context.diagnostics["revision"]
                turn.output = answer([self._call(turn, *call) for call in self.message.calls])
        return turn.receipt

    def _call(self, turn, tool, subject):
        arguments, function = {"subject": subject}, partial(self._tool, tool, subject)
        if self.setup.guard:
            result = turn.guard.run(tool, arguments, function).result
        else:
            result = function(None)
            turn.tools.append(ToolCall(name=tool, arguments=arguments, result=result))
        self._reach("after the report")
        return result

    def _tool(self, tool, subject, claim):
        """It ignores the idempotency key, so only the guard stands between a retry and a second effect."""
        note = partial(self.setup.journal.add, tool=tool, subject=subject, action=claim and claim.action)
        result = {"reference": uuid4().hex[:12]}
        note("began")
        self._reach("before the effect")
        time.sleep(0.002)
        note("effect", result=result)
        self._reach("after the effect")
        note("returned")
        return result

    def _reach(self, moment):
        if moment == self.last_moment:
            if not self.passes:
                os.kill(os.getpid(), signal.SIGKILL)
            self.passes -= 1
