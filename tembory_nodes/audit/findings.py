"""What an audit can find, worst first, each with its remedy."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Severity = Literal["fault", "risk", "note"]
_MOST_NAMES = 3


class Rule(NamedTuple):
    severity: Severity
    title: str
    remedy: str
    harm: str = ""


_KEY_REMEDY = "Use an expression that names the user or the chat, such as {{ $json.sessionId }}."
_RETRY_REMEDY = (
    "Remove the retry, or put the model behind the proxy, which repeats no action of a failed turn."
)
RULES = {
    "fixed_key": Rule(
        "fault",
        "All users share one conversation",
        _KEY_REMEDY,
        "The agent can tell one user what another said.",
    ),
    "changing_key": Rule(
        "fault",
        "The conversation is lost between messages",
        f"{_KEY_REMEDY} If each run should start afresh, remove the memory.",
        "The next message finds an empty memory, or someone else's.",
    ),
    "retry_repeats": Rule(
        "fault",
        "A retry repeats actions",
        _RETRY_REMEDY,
        "If the model fails after an action, that runs twice.",
    ),
    "tool_retry": Rule(
        "fault",
        "A tool may act twice in one call",
        "Turn off Retry On Fail in that node. The proxy can't see these attempts.",
        "An attempt that timed out may have had its effect.",
    ),
    "same_name": Rule(
        "fault",
        "Two tools have one name",
        "Rename one of them, in Latin letters and digits.",
        "Neither the model nor a policy can tell them apart.",
    ),
    "retry_may_repeat": Rule("risk", "A retry repeats tools that may act", _RETRY_REMEDY),
    "forgets_tools": Rule(
        "risk",
        "Memory forgets what tools did",
        "Put the model behind the proxy, whose memory keeps every call.",
        "In the next turn the agent may lack an id, or act again.",
    ),
    "free_text": Rule(
        "risk",
        "Free text can hide a repeat",
        'Set similar = "ask" in the tool\'s policy, as --write-policy does, or name the arguments that count in pick.',
        "The guard takes the same call in other words for a new one.",
    ),
    "acts": Rule(
        "risk",
        "Nothing stops a repeated action",
        "Draft policies with --write-policy tembory.toml, and put the model behind the proxy.",
        "Each time the model asks for it, it runs again.",
    ),
    "damaged": Rule(
        "risk",
        "The export is damaged",
        "Export the workflow from n8n again.",
        "The audit may have missed faults.",
    ),
    "may_act": Rule(
        "note",
        "The export does not show what a tool does",
        'It counts as an action. If it only looks something up, give it kind = "read" in its policy.',
    ),
    "unnamed_tools": Rule(
        "note",
        "An MCP server's tools get no policy",
        "Behind the proxy, a lookup without one is held like an action. "
        "Select the tools in the node and audit again, or draft from recorded runs with `tembory replay`.",
    ),
    "proxy_ready": Rule(
        "note",
        "The proxy can take the model",
        "Run `tembory keys create`, start the gateway as shown, and put that key and address in the model's "
        "credential. End the agent's system message, as an expression, with [conversation:{{ $json.sessionId }}] "
        "or your own session key. Give each sub-agent an id of its own.",
    ),
    "proxy_by_swap": Rule(
        "note",
        "The proxy can take the model through another node",
        "Replace the node with an OpenAI Chat Model, and turn off Use Responses API in it. Run `tembory keys "
        "create`, start the gateway as shown, and give the node that key and the Base URL "
        "http://127.0.0.1:8765/v1. End the agent's system message, as an expression, with "
        "[conversation:{{ $json.sessionId }}] or your own session key.",
    ),
    "no_proxy": Rule(
        "note",
        "The proxy can't take the model",
        "Use the OpenAI, Anthropic, Google Gemini or Azure OpenAI Chat Model instead.",
    ),
    "needs_function": Rule(
        "note",
        "To run here, a tool needs a Python function",
        "Bind one to the node's name when you call n8n_agent.",
    ),
    "cannot_run": Rule("note", "The agent can't run here", ""),
}


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    node: str
    problem: str
    """What is particular to this node. The rule says the rest."""

    @property
    def message(self) -> str:
        rule = RULES[self.code]
        return " ".join(filter(None, [f"{rule.title}.", self.problem, rule.harm, rule.remedy]))


def listed(names: Iterable[str]) -> str:
    """The names as they stand in a sentence, such as `'A', 'B', 'C' and 2 more`."""
    quoted = [f"'{name}'" for name in dict.fromkeys(names)]
    if len(quoted) > _MOST_NAMES + 1:
        quoted[_MOST_NAMES:] = [f"{len(quoted) - _MOST_NAMES:,} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
