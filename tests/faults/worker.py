"""An agent's process, written as a user would write it, but for the moments at which a mishap can strike."""

import asyncio
import json
import logging
import os
import signal
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import uuid4

import httpx

from tembory_nodes import Tembory, TemboryError, ToolCall, Turn
from tests.faults.plan import POLICIES, SETTINGS
from tests.faults.script import answer

PAUSED, TO_BE_ERASED = "paused", "to be erased"
_first_contexts = {}
_TOOLS = [
    {"type": "function", "function": {"name": name}} for name in ("book", "cancel", "refund", "send_mail")
]


class Mishap(NamedTuple):
    kind: str
    """kill, pause, cancel or erase"""
    moment: str
    passes: int = 0
    """How often the moment goes by first."""


def work(setup, pipe):
    """Answers each delivery with None once it is acknowledged, or with the error that calls for a retry."""
    logging.disable(logging.WARNING)
    direct = Tembory(setup.database_url, setup.plan.project, POLICIES, pool_size=3, **SETTINGS)
    remote = Tembory(setup.gateway_url, policies=POLICIES, api_key=setup.gateway_key, **SETTINGS)
    authorized = {"authorization": f"Bearer {setup.gateway_key}"}
    http = httpx.Client(
        base_url=setup.gateway_url, headers=authorized, timeout=30, trust_env=False, verify=False
    )
    deliveries = {
        "turn": partial(_Turn, direct),
        "aturn": partial(_AsyncTurn, direct),
        "gateway": partial(_Turn, remote),
        "proxy": partial(_Proxied, http, direct),
    }
    with suppress(EOFError):
        while True:
            message, mishap = pipe.recv()
            pipe.send(deliveries[message.entry](setup, pipe, message, mishap).handle())


class _Delivery:
    def __init__(self, tembory, setup, pipe, message, mishap):
        self.chat, self.message = tembory.conversation(message.conversation, user=message.user), message
        self.plan, self.pipe, self.mishap = setup.plan, pipe, mishap
        self.key = message.id if setup.plan.write_key else None
        self.id = uuid4().hex
        self.note = partial(
            setup.journal.add, delivery=self.id, conversation=message.life, message=message.id
        )
        self.note_context = partial(setup.journal.add_context, self.id)
        self.options = {"key": self.key, "wait_seconds": 0.1, "recall": message.recall}

    def handle(self):
        self.note("opening")
        try:
            receipt = self.answer()
        except TemboryError as error:
            return error.to_json()
        self.reach("after the write")
        self.note("receipt", **receipt | {"conversation": self.message.life})
        return None

    def begin(self, tool, subject, action):
        """A tool ignores the idempotency key, so only the guard stands between a retry and a second effect."""
        self.note_call = partial(self.note, tool=tool, subject=subject, action=action)
        self.note_call("began")
        self.reach("before the effect")

    def take_effect(self, subject):
        self.note_call("effect", result=(result := {"reference": f"{subject}-{uuid4().hex[:8]}"}))
        self.reach("after the effect")
        return result

    def run_tool(self, tool, subject, action):
        self.begin(tool, subject, action)
        time.sleep(0.002)
        result = self.take_effect(subject)
        self.note_call("returned")
        return result

    def reach(self, moment):
        if self.mishap and self.mishap.moment == moment:
            self.mishap = self.mishap._replace(passes=self.mishap.passes - 1)
            if self.mishap.passes == -1:
                getattr(self, self.mishap.kind)()

    def kill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def pause(self):
        self.pipe.send(PAUSED)
        self.pipe.recv()  # The supervisor stops the whole process, and so its heartbeat too.

    def erase(self):
        self.pipe.send(TO_BE_ERASED)
        self.pipe.recv()


class _Turn(_Delivery):
    def answer(self):
        if not self.message.calls:
            return self.chat.write(
                Turn(input=self.message.text, output=answer([])), key=self.key
            ).model_dump()
        with self.chat.turn(self.message.text, **self.options) as turn:
            if self.has_work(turn):
                turn.output = answer([self.call(turn, *call) for call in self.message.calls])
        return turn.receipt.model_dump()

    def has_work(self, turn):
        if not turn.duplicate:
            self.note("opened")
            turn.metadata["saw_revision"] = turn.context.diagnostics["revision"]
            self.note_context(self.context_of(turn))
            self.reach("after the read")
        return not turn.duplicate

    def context_of(self, turn):
        if self.plan.fresh_contexts:
            return turn.context.payload
        if not _first_contexts.get(self.chat.id):  # A cache that is never checked.
            _first_contexts[self.chat.id] = turn.context.payload
        return _first_contexts[self.chat.id]

    def call(self, turn, tool, subject):
        self.note("asking")
        if self.plan.guard:
            outcome = turn.guard.run(
                tool, {"subject": subject}, lambda claim: self.run_tool(tool, subject, claim.action)
            )
            result = outcome.result
        else:
            result = self.run_tool(tool, subject, None)
            turn.tools.append(ToolCall(name=tool, arguments={"subject": subject}, result=result))
        self.reach("after the report")
        return result


class _AsyncTurn(_Turn):
    def answer(self):
        try:
            return asyncio.run(self.aanswer())
        except asyncio.CancelledError:
            raise TemboryError("The task was cancelled.", code="cancelled") from None

    async def aanswer(self):
        async with self.chat.aturn(self.message.text, **self.options) as turn:
            if self.has_work(turn):
                turn.output = answer([await self.acall(turn, *call) for call in self.message.calls])
        return turn.receipt.model_dump()

    async def acall(self, turn, tool, subject):
        async def run_tool(claim):
            self.begin(tool, subject, claim.action)
            await asyncio.sleep(0.002)
            result = self.take_effect(subject)
            await asyncio.sleep(0)
            self.note_call("returned")
            return result

        self.note("asking")
        outcome = await turn.guard.arun(tool, {"subject": subject}, run_tool)
        self.reach("after the report")
        return outcome.result

    def cancel(self):
        """It strikes at the next await, which outside a tool is one of the product's."""
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)


class _Proxied(_Delivery):
    """A client that runs the tools itself. It reads the ledger only to name the action for the checker."""

    def __init__(self, http, tembory, *others):
        super().__init__(tembory, *others)
        self.http, self.store = http, tembory.store

    def answer(self):
        messages = [
            {"role": "system", "content": f"Run errands. [tembory-run:{self.id}]"},
            {"role": "user", "content": self.message.text},
        ]
        while calls := (said := self.ask(messages)).get("tool_calls"):
            self.reach("after the report" if messages[-1]["role"] == "tool" else "after the read")
            [call] = calls
            tool, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            result = self.run_tool(tool, arguments["subject"], self.claimed(tool, arguments))
            messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}]
        return {"output": said["content"]}

    def claimed(self, tool, arguments):
        unsettled = self.store.actions(self.message.conversation, ["running", "unknown"])
        return next((each.id for each in unsettled if (each.tool, each.arguments) == (tool, arguments)), None)

    def ask(self, messages):
        headers = {
            "x-tembory-conversation": self.message.conversation,
            "x-tembory-message": self.key or self.id,
            "x-tembory-user": self.message.user,
            "x-tembory-recall": self.message.recall,
        }
        self.note("asking")
        body = {"model": "m", "messages": messages, "tools": _TOOLS, "metadata": {"delivery": self.id}}
        try:
            reply = self.http.post("/v1/chat/completions", json=body, headers=headers)
        except httpx.TransportError as error:
            raise TemboryError(repr(error), code="gateway_gone") from None
        if reply.is_success:
            return reply.json()["choices"][0]["message"]
        error = reply.json()["error"]
        if (status := error["message"].removeprefix("blocked: ")) != error["message"]:
            raise TemboryError(error["message"], code="action_blocked", status=status)
        raise TemboryError(error["message"], code=error.get("code"))
