"""The conversation that an agent's memory node names, and a turn in it."""

from tembory_nodes.channels import ConversationId, usable_id
from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.contract.errors import InvalidInput, NoConversationId
from tembory_nodes.engines.n8n.item import AgentInput
from tembory_nodes.engines.n8n.parts import AgentParts, plugin_for
from tembory_nodes.n8n.expressions import identifier
from tembory_nodes.n8n.memories import FROM_INPUT, TEMBORY, key_template
from tembory_nodes.n8n.owners import stored_owner
from tembory_nodes.n8n.shapes import Object, object_at, text_at
from tembory_nodes.n8n.workflow import WorkflowNode
from tembory_nodes.nodes.chat.agent import Agent, Place
from tembory_nodes.nodes.chat.parameters import ChatParameters, MemoryOptions
from tembory_nodes.nodes.chat.run import ChatRun
from tembory_nodes.nodes.incoming import locate
from tembory_nodes.plugins.node import Step, digest

_OPTIONS = ("budgetChars", "consolidation", "consolidationTimeout", "objective", "recall", "waitTimeout")


def session_key(memory: WorkflowNode, given: AgentInput) -> str:
    template = key_template(memory)
    if plugin := plugin_for(memory):
        key = usable_id(plugin(given.sub_node(memory)))
    else:
        key = usable_id(identifier(template, given.scope))
    if key is None and template == FROM_INPUT:
        key = _from_chat_trigger(given)
    if key is None:
        source = (
            "The item has no sessionId"
            if template == FROM_INPUT
            else "Its session key is empty for this item"
        )
        raise NoConversationId(
            f"The memory '{memory.name}' can't tell whose conversation this is. {source}. "
            "Add that field, or mend the key.",
            looked_for=["sessionId" if template == FROM_INPUT else "sessionKey"],
        )
    return key


def _from_chat_trigger(given: AgentInput) -> str | None:
    triggers = (name for name, node in given.setup.workflow.nodes.items() if node.type == "chatTrigger")
    firsts = (given.scope.nodes.items(name)[:1] for name in triggers if name in given.step._upstream)
    return next((usable_id(item["json"].get("sessionId")) for first in firsts for item in first), None)


def options_of(parts: AgentParts, given: AgentInput, hosts: MemoryOptions | None) -> MemoryOptions | None:
    """The memory's options, where the host's override the node's. Only Tembory's own memory node has any."""
    if (memory := parts.memory) is None:
        if hosts:
            raise InvalidInput(
                "The agent has no memory node. Attach one, or leave the parameter `memory` out."
            )
        return None
    options: Object = {}
    if memory.type == TEMBORY:
        written = memory.parameters | object_at(memory.parameters, "advanced")
        options = given.resolved(memory, **{name: written[name] for name in _OPTIONS if name in written})
        options["user"] = usable_id(identifier(text_at(written, "userId") or "", given.scope))
    if parts.summarizer:
        options["summaryModel"] = parts.summarizer.name
    own = MemoryOptions.parse(options, f"settings of the memory '{memory.name}'")
    return (
        own.model_copy(update={name: getattr(hosts, name) for name in hosts.model_fields_set})
        if hosts
        else own
    )


def guarded_alone(step: Step[ChatParameters]) -> ConversationId:
    """The conversation in which an agent without memory guards its actions.

    That is the item's chat if it names one. Otherwise it is an id that only retries of this item share.
    """
    try:
        return locate(step, None)
    except NoConversationId:
        key = step.parameters.key
        return ConversationId(
            f"key:{digest(key)}" if key else step.key("alone", step.parameters.prompt), "retries"
        )


class OwnedElsewhere(Exception):
    """While this turn waited for its lease, another workflow became the owner of the conversation."""


class OwnedTurn(Agent):
    """The chat node's turn, which also records the n8n memory that owns the conversation."""

    def __init__(
        self, run: ChatRun, tembory: Tembory, place: Place, owner: str | None, is_settled: bool
    ) -> None:
        super().__init__(run, tembory, place)
        self._owner, self._is_settled = owner, is_settled

    def _new_turn(self) -> OpenTurn:
        turn = super()._new_turn()
        if self._owner:
            turn.metadata["n8n"] = {"workflow": self._owner}
        return turn

    def _answer(self, turn: OpenTurn) -> None:
        if not self._is_settled and stored_owner(self._tembory, self._chat.id) not in (None, self._owner):
            turn.leave()
            raise OwnedElsewhere
        if turn.first is not None:
            self._run.transcript.ran = list(turn.first.tools)
        super()._answer(turn)
