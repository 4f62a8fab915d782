"""Which policy applies to a recorded call, and the file in which a user says otherwise."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tembory_nodes.contract.actions import EVERY_TOOL, ToolPolicy
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.files import decode
from tembory_nodes.contract.values import sendable
from tembory_nodes.messages.parts import without
from tembory_nodes.n8n.executions.turns import RecordedCall, RecordedTurn
from tembory_nodes.n8n.kinds import ToolKind
from tembory_nodes.n8n.sources.documents import ExportedExecution, Found
from tembory_nodes.n8n.toolsets import OfferedTool, tools_of
from tembory_nodes.n8n.workflow import Workflow
from tembory_nodes.store.likeness import has_prose

Policies = Mapping[str, ToolPolicy]

_DRAFT_HEADER = """\
# Tool policies, drafted from n8n workflows. Check each kind:
#   read    never counts as a repeat
#   action  is a repeat once it has succeeded with the same arguments
#   set     is a repeat only until another value may have been set
# Add reset_by = ["Other_Tool"] where another tool undoes an action.
# similar = "ask" holds a call once if it repeats another in different words. It is on for tools with free text.
# Use it with `tembory replay --policy FILE`, or paste it into tembory.toml.
"""


def combined(configured: Policies, from_file: Policies) -> dict[str, ToolPolicy]:
    """The file wins, field by field."""
    return {
        tool: ToolPolicy.parse(_declared(configured, tool) | _declared(from_file, tool))
        for tool in {**configured, **from_file}
    }


def policy_of(recorded: RecordedCall, policies: Policies) -> ToolPolicy:
    """What is declared wins over the inferred kind."""
    fields = {
        "kind": recorded.kind.kind,
        **_declared(policies, EVERY_TOOL),
        **_declared(policies, recorded.call.name),
    }
    # A recorded call has run, whatever would have held it back, and a recording names no user.
    if fields.get("scope") == "user":
        del fields["scope"]
    return ToolPolicy.parse(without(fields, "approval", "shadow", "max_failures"))


def _declared(policies: Policies, tool: str) -> dict[str, Any]:
    return policies[tool].model_dump(exclude_unset=True) if tool in policies else {}


def read_policy_file(path: Path) -> dict[str, ToolPolicy]:
    """TOML or JSON: a table per tool, at the top or under `policies`."""
    try:
        text = decode(path.read_bytes())
        content = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidInput(
            f"Cannot read the policy file {path}: {cause}. It must be TOML or JSON. See --write-policy."
        ) from None
    tools = content.get("policies", content)
    if not isinstance(tools, dict):
        raise InvalidInput(f"In {path}, `policies` must hold one table per tool name.")
    return {
        tool: ToolPolicy.parse(
            {"kind": fields} if isinstance(fields, str) else fields, f"policy for {tool} in {path}"
        )
        for tool, fields in tools.items()
    }


class PolicyDraft:
    """Collects tools from recordings and from exports, and writes a policy for each."""

    def __init__(self) -> None:
        self.kinds: dict[str, ToolKind] = {}
        self._with_free_text: set[str] = set()

    def add_offered(self, tools: Iterable[OfferedTool]) -> None:
        for tool in tools:
            if not tool.is_toolset:
                self._add(tool.name, tool.kind, free_text=bool(tool.free_text))

    def add_workflow_of(self, found: Found) -> None:
        """Tools that have not run yet need a policy too, or the proxy holds their reads back."""
        if isinstance(found, ExportedExecution):
            found = Workflow(found.fields["workflowData"])
        if isinstance(found, Workflow):
            for agent in found.agents:
                self.add_offered(tools_of(found, agent))

    def add_recorded(self, turns: Iterable[RecordedTurn]) -> None:
        for recorded in (call for turn in turns for each in turn.with_delegated() for call in each.calls):
            call = recorded.call
            # A call that did not run has no node, so its kind says nothing.
            kind = recorded.kind if recorded.ran else self.kinds.get(call.name, recorded.kind)
            self._add(call.name, kind, free_text=has_prose(call.arguments))

    def _add(self, tool: str, kind: ToolKind, *, free_text: bool) -> None:
        """Where two nodes share a tool name, the more careful kind stands."""
        if not tool.strip() or tool == EVERY_TOOL:
            return
        if tool not in self.kinds or kind.kind == "action":
            self.kinds[tool] = kind
        if free_text:
            self._with_free_text.add(tool)

    def write(self, path: Path, policies: Policies) -> None:
        """As JSON if the name says so, or else as TOML. What `policies` declare is kept."""
        import tomlkit

        drafts = {
            sendable(tool): self._policy(tool, _declared(policies, tool)) for tool in sorted(self.kinds)
        }
        if path.suffix.lower() == ".json":
            content = {"policies": {tool: fields for tool, (fields, _) in drafts.items()}}
            path.write_text(json.dumps(content, indent=2) + "\n", "utf-8")
            return
        parts = [_DRAFT_HEADER]
        for tool, (fields, because) in drafts.items():
            table = tomlkit.dumps(sendable({"policies": {tool: _without_nulls(fields)}}))
            parts.append(f"# {json.dumps(because)[1:-1]}\n{table}")
        path.write_text("\n".join(parts), "utf-8")

    def _policy(self, tool: str, declared: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """The policy's fields, and the reason for its kind."""
        fields = {"kind": self.kinds[tool].kind, **declared}
        if tool in self._with_free_text and fields["kind"] != "read":
            fields.setdefault("similar", "ask")
        return fields, "as declared" if "kind" in declared else self.kinds[tool].because


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null. The longest window that a policy allows stands for an endless one."""
    endless = {"window_seconds": 10**10} if fields.get("window_seconds", 0) is None else {}
    given = {name: value for name, value in (fields | endless).items() if value is not None}
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value for name, value in given.items()
    }
