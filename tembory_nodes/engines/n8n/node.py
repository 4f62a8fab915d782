"""An AI Agent from an n8n export, as a node."""

import io
import json
import os
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, NotFound, TemboryError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import check_timezone
from tembory_nodes.engines.n8n.bound import Binding
from tembory_nodes.engines.n8n.item import AgentInput, AgentSetup
from tembory_nodes.engines.n8n.memory import session_key
from tembory_nodes.engines.n8n.parts import MCP_CLIENT
from tembory_nodes.engines.n8n.requirements import check_credentials, check_inputs
from tembory_nodes.engines.n8n.run import AgentRun
from tembory_nodes.engines.n8n.support import lacks_of
from tembory_nodes.n8n.offers import offer_of
from tembory_nodes.n8n.sources.cursor import Cursor
from tembory_nodes.n8n.sources.exports import WorkflowScanner, read_exports
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode
from tembory_nodes.nodes.base import CREDENTIAL
from tembory_nodes.nodes.chat.parameters import Id, MemoryOptions, merges_bursts
from tembory_nodes.nodes.chat.run import feed_of
from tembory_nodes.plugins.node import Node, Output, Step
from tembory_nodes.plugins.tools import Tool

Export = str | os.PathLike[str] | Mapping[str, Any] | list[Any]


def n8n_agent(
    export: Export,
    name: str | None = None,
    *,
    tools: Mapping[str, Tool | Callable[..., Any]] | None = None,
    guard: bool = True,
    allowed_hosts: Collection[str] | None = None,
    timezone: str = "UTC",
) -> Node[Any]:
    """The agent of this name, with its sub-nodes, for `run_node` and `node_task`.

    `tools` binds functions to tool nodes by their names. `allowed_hosts` limits where the export's addresses
    may lead. `timezone` is that of the n8n, for a workflow that sets none. Raises InvalidInput that names
    all that is missing, apart from credentials, which the run checks.
    """
    workflow, agent = _find_agent(_workflows_in(export), name)
    hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
    setup = AgentSetup(
        workflow, agent, dict(tools or {}), guard, hosts, check_timezone(workflow.timezone or timezone)
    )
    _check_bindings(setup)
    if lacks := lacks_of(workflow, agent, setup.bound):
        lines = "".join(f"\n  '{lack.node}': {lack.message}" for lack in lacks)
        only_extras = all(lack.extra for lack in lacks)
        code = (
            "missing_extra"
            if only_extras
            else "missing_binding"
            if any(lack.can_bind for lack in lacks)
            else "unsupported_node"
        )
        missing = list(dict.fromkeys(lack.node for lack in lacks))
        raise InvalidInput(f"The agent '{agent.name}' can't run here yet.{lines}", code=code, missing=missing)
    return N8nAgent(setup)


class AgentParameters(CamelModel):
    key: Id | None = None
    """Identifies the message, so that a redelivery gets the first answer. The default is a platform's message id."""
    memory: MemoryOptions | None = None
    """Options for the agent's memory, as in the chat node."""


class N8nAgent(Node[AgentParameters]):
    """An AI Agent from an n8n workflow, with memory and the guard."""

    name = "n8nAgent"
    display_name = "n8n AI Agent"
    credentials = (CREDENTIAL,)
    outlets = ("default", "error", "paused", "merged")
    parameters = AgentParameters
    identifiers = ("key", "memory.user")

    def __init__(self, setup: AgentSetup) -> None:
        self._setup = setup
        vars(self)["name"] = setup.agent.name  # Runs and errors go by the name in the workflow.

    def run(self, step: Step[AgentParameters]) -> Output | None:
        if step.index and self._setup.agent.execute_once:
            return None
        if feed := feed_of(step):
            feed.settle("")  # Takes back the text of an attempt that failed.
        given = AgentInput.of(self._setup, step)
        check_credentials(given)
        check_inputs(given)
        run = AgentRun(self._setup.agent, given, feed)
        try:
            run.answer()
        except TemboryError as error:
            return Output({**step.json, **run.steps}, error=error)
        if outlet := run.transcript.unanswered:
            return Output(step.json, outlet)
        if feed:
            feed.settle(run.transcript.text)
        return Output(run.output, binary={})

    def _handles_retries(self, parameters: Mapping[str, Any]) -> bool:
        return self._setup.memory is not None

    def _conversation_named(self, step: Step[AgentParameters]) -> str | None:
        memory = self._setup.memory
        return session_key(memory, AgentInput.of(self._setup, step)) if memory else None

    def _looks_ahead(self, parameters: Mapping[str, Any]) -> bool:
        return merges_bursts(parameters) and not self._setup.agent.execute_once

    def _look_ahead(self, step: Step[AgentParameters]) -> None:
        given = AgentInput.of(self._setup, step)
        check_credentials(given)
        check_inputs(given)
        AgentRun(self._setup.agent, given).join_burst()

    def _run_options(self) -> dict[str, Any]:
        fields = self._setup.agent.fields
        if fields.get("retryOnFail") is not True:
            return {}
        tries, wait = (fields.get(name) for name in ("maxTries", "waitBetweenTries"))
        # n8n keeps both within these bounds.
        retry = {
            "tries": min(5, max(2, tries)) if isinstance(tries, int) else 3,
            "wait": min(5000, max(0, wait)) if isinstance(wait, int) else 1000,
        }
        return {"retryOnFail": retry}


def _workflows_in(export: Export) -> list[Workflow]:
    if isinstance(export, str | os.PathLike):
        found: list[object] = list(read_exports(Path(export)))
    else:
        text = io.StringIO(json.dumps(export, default=dict))
        found = [*WorkflowScanner(Cursor(text.read), Settings.load()).scan(), "It has no `nodes`."]
    if workflows := [each for each in found if isinstance(each, Workflow)]:
        return workflows
    source = export if isinstance(export, str | os.PathLike) else "The export"
    raise InvalidInput(f"{str(source)[:200]} holds no workflow. {found[0]}", code="invalid_workflow")


def _find_agent(workflows: list[Workflow], name: str | None) -> tuple[Workflow, WorkflowNode]:
    agents = [(workflow, agent) for workflow in workflows for agent in workflow.agents]
    named = [(workflow, agent) for workflow, agent in agents if name in (None, agent.name)]
    if len(named) == 1:
        return named[0]
    listed = ", ".join(dict.fromkeys(repr(agent.name) for _, agent in agents[:20]))
    if not agents:
        problem = "The export has no AI Agent that is switched on. `tembory audit` lists a folder's agents."
    elif not named:
        problem = f"The export has no AI Agent named {name!r}. Use one of: {listed}."
    elif len({agent.name for _, agent in named}) > 1:
        problem = f"The export has several agents. Name one of: {listed}."
    else:
        problem = (
            f"Several workflows in the export have an agent named {named[0][1].name!r}. Export one alone."
        )
    raise NotFound(problem, code="unknown_agent")


def _check_bindings(setup: AgentSetup) -> None:
    tools = {tool.name: tool for tool in setup.every_tool}
    for name, function in setup.bound.items():
        if name not in tools:
            close = get_close_matches(str(name), tools, n=1, cutoff=0.5)
            hint = (
                f"Did you mean {close[0]!r}?"
                if close
                else f"Its tools are: {', '.join(map(repr, tools)) or 'none'}."
            )
            raise InvalidInput(f"The agent has no tool node named {name!r}. {hint}", code="unknown_tool")
        if not (callable(function) or isinstance(function, Tool)):
            raise InvalidInput(
                f"Bind a function to {name!r}, not a {type(function).__name__}.", code="invalid_binding"
            )
        offered = offer_of(tools[name]).parameters.get("properties", {})
        if tools[name].type != MCP_CLIENT and (why := Binding(function).mismatch(offered)):
            raise InvalidInput(f"The tool {name!r} can't be called. {why}", code="invalid_binding")
