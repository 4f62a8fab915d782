"""Runs the memory and guard nodes on recorded data, as a workflow would have."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tembory_nodes.client import Tembory
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.context import Diagnostics
from tembory_nodes.contract.errors import LimitExceeded, NodeError, TemboryError
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.values import DEPTH_CEILING, at_path, check_depth, json_or
from tembory_nodes.guard.failures import reports_error
from tembory_nodes.n8n.executions.model import RecordedCall, RecordedTurn
from tembory_nodes.n8n.frames.shapes import Object, object_at
from tembory_nodes.nodes.access import CREDENTIAL
from tembory_nodes.nodes.guard import CALLS, CLAIM, ActionGuard
from tembory_nodes.nodes.memory.node import AgentMemory
from tembory_nodes.nodes.runtime.configured import ConfiguredNode, NodeLike
from tembory_nodes.nodes.runtime.run import NodeRun
from tembory_nodes.replay.policies import Policies


def conversation_of(turn: RecordedTurn) -> str:
    return turn.conversation or f"n8n:{turn.key}"


def bare_result(result: Any) -> Any:
    """A result without n8n's wrapping: a Code Tool's text arrives as `[{"response": text}]`."""
    if isinstance(result, list) and len(result) == 1 and object_at(result, 0).keys() == {"response"}:
        result = at_path(result, 0, "response")
    if isinstance(result, str) and result.startswith(("{", "[")):
        with suppress(LimitExceeded):
            check_depth(parsed := json_or(result, result), DEPTH_CEILING // 2)
            return parsed
    return result


class Driver:
    def __init__(
        self,
        tembory: Tembory,
        policies: Policies,
        budget_chars: int | None = None,
        summary_model: str | None = None,
    ) -> None:
        self._credentials = {CREDENTIAL: tembory}
        self._policies = policies
        self._nodes: dict[tuple[str, ...], ConfiguredNode] = {}
        self._read_options = {
            "advanced": {"format": "text", "budgetChars": budget_chars},
            "summaryModel": summary_model,
        }

    def read(self, turn: RecordedTurn) -> tuple[str, Diagnostics]:
        values = {"conversationId": conversation_of(turn), "query": turn.input or "", **self._read_options}
        memory = self._run(AgentMemory, "read", values)["memory"]
        return memory["context"], memory["diagnostics"]

    def write(self, turn: RecordedTurn) -> bool:
        """Returns whether the turn is new."""
        source = {"execution": turn.execution, "agent": turn.agent, "run": turn.run, "item": turn.item}
        values = {
            "conversationId": conversation_of(turn),
            "key": f"n8n:{turn.key}",
            "at": turn.at.isoformat(),
            "input": turn.input,
            "output": turn.output,
            "tools": Turn(tools=[each.call for each in turn.calls]).to_json()["tools"],
            "status": "completed" if turn.error is None else "failed",
            "metadata": {"n8n": source, **({} if turn.error is None else {"error": turn.error})},
        }
        return not self._run(AgentMemory, "write", values)["memory"]["duplicate"]

    def policy_of(self, recorded: RecordedCall) -> ToolPolicy:
        return self._policies.of(recorded.call.name, recorded.kind)

    def guard(self, recorded: RecordedCall, conversation: str) -> tuple[str | None, Object | None]:
        """Ask the guard about the call. It enters the ledger either way, because it did run.

        Returns its action's id, which a read lacks, and the guard's answer if the call is a repeat.
        """
        claimed = self._claim(recorded, {"conversationId": conversation})
        repeat = claimed["guard"] if claimed["guard"]["status"] == "repeat" else None
        if repeat:
            claimed = self._claim(recorded, {"conversationId": conversation, "force": True})
        return self._report(recorded, claimed), repeat

    def record(
        self, recorded: RecordedCall, conversation: str, key: str, *, repeat: bool, carried: Object
    ) -> None:
        """Enter the call in the ledger, unless an interrupted import has. `carried` lasts for one turn."""
        values = {"conversationId": conversation, "key": f"n8n:{key}", "force": repeat}
        claimed = self._claim(recorded, values, carried)
        carried[CALLS] = claimed[CALLS]
        self._report(recorded, claimed)

    def _claim(self, recorded: RecordedCall, values: Object, carried: Object | None = None) -> Object:
        call = recorded.call
        policy = self.policy_of(recorded).model_dump(by_alias=True, exclude_unset=True)
        described = {"tool": call.name, "arguments": call.arguments, "callId": call.id, "policy": policy}
        return self._run(
            ActionGuard, "claim", {**values, **described, "at": recorded.at.isoformat()}, carried
        )

    def _report(self, recorded: RecordedCall, claimed: Object) -> str | None:
        action: str | None = at_path(claimed, CLAIM, "action")
        if action:
            error = _failure(recorded.call, self.policy_of(recorded))
            values = {"result": recorded.call.result, "error": error, "at": recorded.at.isoformat()}
            self._run(ActionGuard, "report", values, {CLAIM: claimed[CLAIM]})
        return action

    def _run(
        self, node: NodeLike, operation: str, values: Mapping[str, Any], fields: Object | None = None
    ) -> Object:
        """The values travel in the item, since a user's text that starts with `=` must not be evaluated."""
        shape = (operation, *values)
        if shape not in self._nodes:
            parameters = {name: f"={{{{ $json.recorded.{name} }}}}" for name in values}
            self._nodes[shape] = ConfiguredNode(
                node, {**parameters, "operation": operation, "onError": "stop"}
            )
        item = {"json": {"recorded": values, **(fields or {})}}
        try:
            outlets = NodeRun(self._nodes[shape], self._credentials, Execution()).over([item], {})
        except NodeError as error:
            # The user has named no node, so the cause says it better.
            raise error.__cause__ if isinstance(error.__cause__, TemboryError) else error from None
        left: Object = next(items[0]["json"] for items in outlets.values() if items)
        return left


def _failure(call: ToolCall, policy: ToolPolicy) -> str | None:
    if call.error is None and reports_error(bare_result(call.result), policy.failed_when):
        return "The result reports an error."
    return call.error
