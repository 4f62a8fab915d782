"""The result of an audit. It holds names and sentences only, so that thousands of workflows fit in memory."""

from dataclasses import dataclass, field

from tembory_nodes.audit.findings import RULES, Finding
from tembory_nodes.n8n.shapes import Object
from tembory_nodes.n8n.toolsets import OfferedTool
from tembory_nodes.replay.timeline import Skipped


@dataclass(frozen=True)
class AuditedAgent:
    name: str
    missing: list[str]
    """The names of the nodes that keep the agent from running here."""
    tools: list[OfferedTool]

    def to_json(self) -> Object:
        tools = [
            {
                "node": tool.node,
                "name": tool.name,
                "kind": tool.kind.kind,
                "because": tool.kind.because,
                "in_doubt": tool.kind.in_doubt,
                "free_text": list(tool.free_text),
                "sub_agent": None if tool.caller == self.name else tool.caller,
            }
            for tool in self.tools
        ]
        return {"name": self.name, "runs_here": not self.missing, "missing": self.missing, "tools": tools}


@dataclass(frozen=True)
class AuditedWorkflow:
    path: str
    id: str | None
    name: str
    agents: list[AuditedAgent]
    findings: list[Finding]

    @property
    def tools(self) -> list[OfferedTool]:
        """The tools of all agents. A tool that agents share is listed once."""
        return list({(tool.node, tool.name): tool for agent in self.agents for tool in agent.tools}.values())

    def to_json(self) -> Object:
        findings = [
            {
                "code": each.code,
                "node": each.node,
                "message": each.message,
                "severity": RULES[each.code].severity,
            }
            for each in self.findings
        ]
        agents = [agent.to_json() for agent in self.agents]
        return {"path": self.path, "id": self.id, "name": self.name, "agents": agents, "findings": findings}


@dataclass
class AuditReport:
    workflows: list[AuditedWorkflow] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
