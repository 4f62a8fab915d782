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
from tembory_nodes.n8n.executions.turns import RecordedCall, RecordedTurn
from tembory_nodes.n8n.frames import without
from tembory_nodes.n8n.kinds import ToolKind
from tembory_nodes.store.likeness import has_prose

Policies = Mapping[str, ToolPolicy]

_DRAFT_HEADER = """\
# Tool policies, drafted from recorded executions. Check each kind:
#   read    never counts as a repeat
#   action  is a repeat once it has succeeded with the same arguments
#   set     is a repeat only while it is the tool's latest success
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


def inferred_kinds(turns: Iterable[RecordedTurn]) -> dict[str, ToolKind]:
    """Where two nodes share a tool name, the more careful kind stands."""
    kinds: dict[str, ToolKind] = {}
    for turn in turns:
        for each in turn.with_delegated():
            for recorded in each.calls:
                if recorded.call.name not in kinds or (recorded.ran and recorded.kind.kind == "action"):
                    kinds[recorded.call.name] = recorded.kind
    return {tool: kinds[tool] for tool in sorted(kinds) if tool.strip()}


def tools_with_free_text(turns: Iterable[RecordedTurn]) -> set[str]:
    calls = (recorded.call for turn in turns for each in turn.with_delegated() for recorded in each.calls)
    return {call.name for call in calls if has_prose(call.arguments)}


def draft_policy_file(
    kinds: Mapping[str, ToolKind], with_free_text: set[str], policies: Policies, *, as_json: bool
) -> str:
    import tomlkit

    drafts = {tool: {"kind": kind.kind, **_declared(policies, tool)} for tool, kind in kinds.items()}
    for tool in with_free_text & drafts.keys():
        if drafts[tool]["kind"] != "read":
            drafts[tool].setdefault("similar", "ask")
    if as_json:
        return json.dumps({"policies": drafts}, indent=2) + "\n"
    parts = [_DRAFT_HEADER]
    for tool, fields in drafts.items():
        because = "as declared" if "kind" in _declared(policies, tool) else kinds[tool].because
        table = tomlkit.dumps(sendable({"policies": {tool: _without_nulls(fields)}}))
        parts.append(f"# {json.dumps(because)[1:-1]}\n{table}")
    return "\n".join(parts)


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null. The longest window that a policy allows stands for an endless one."""
    endless = {"window_seconds": 10**10} if fields.get("window_seconds", 0) is None else {}
    given = {name: value for name, value in (fields | endless).items() if value is not None}
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value for name, value in given.items()
    }
