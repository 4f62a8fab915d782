"""Finds session keys that don't identify one user's conversation. Expressions are read and never evaluated."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

from tembory_nodes.audit.findings import Finding
from tembory_nodes.contract.values import json_or
from tembory_nodes.n8n.expressions import is_expression
from tembory_nodes.n8n.shapes import object_at, objects_at, text_at
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode


class Source(Enum):
    """Where a part of a session key comes from. A constant part has no source."""

    RANDOM = "a random value"
    EXECUTION = "the execution's id"
    MESSAGE = "the message's id"
    TEXT = "the message's text"
    TIME = "the time"
    DAY = "the date"
    DATA = "anything else, which may well name the user"


_MAX_CHARS = 2000
_MAX_STEPS = 100
_CODE = re.compile(r"\{\{(.*?)\}\}", re.S)
_STRING = r"""'(?>[^'\\]|\\.)*+'|"(?>[^"\\]|\\.)*+"|`[^`$]*+`"""
_TOKEN = re.compile(
    rf"""(?:\$json
        | (?:\$input | \$\(\s*(?P<called>{_STRING})\s*\)) \??\.(?:item|first\(\)|last\(\)) \??\.json
        | \$node\[(?P<indexed>{_STRING})\]\.json
      )(?P<path>(?:\??\.\w++(?!\() | (?:\?\.)?\[(?:\d+|{_STRING})\])*)
      | (?P<inert>{_STRING} | /\*.*?\*/ | \$(?:workflow|vars|env|runIndex|itemIndex)\b
        | \b(?:String|true|false|null)\b | \d\w*)
      | (?P<random>Math\.random | \w*(?:uuid|UUID)\w*\( | \.randomItem\()
      | (?P<execution>\$execution\.id\b | \$executionId\b)
      | (?P<time>\$now\b | \$today\b | (?:Date|DateTime)\.now\b | new\ Date\(\))
      | (?P<choice>\|\| | \?\? | \?(?!\.))
      | (?P<member>\.\w+ | Math\b)
      | (?P<name>[\w$]+)""",
    re.VERBOSE | re.S,
)
_TO_THE_DAY = re.compile(
    r"\$today|\.(?:toISODate|toDateString|toLocaleDateString|day|weekNumber|month|year)\b|startOf\(.(?:day|week|month)"
    r"|[fF]ormat\(.[yYMdDLW\W_]+\)|slice\(0, ?10\)|split\(.T.\)"
)
_FIELDS = {
    Source.MESSAGE: r"(?<!reply_to_message\.)(?:message_?id|(?:sms)?messagesid|update_id|client_msg_id|wamid)"
    r"|messages\.0\.id|message\.(?:id|mid)|data\.key\.id",
    Source.TEXT: r"chatinput|message\.text|text\.body",
    Source.TIME: r"timestamp|submittedat|message\.date|event\.ts|event_ts",
}
# These fields name the bot or its address, so they are the same for all users.
_SAME_FOR_ALL = re.compile(
    r"(?:^|\.)(?:phone_number_id|display_phone_number|accountsid|api_app_id|headers\.host)$"
    r"|^(?:webhookurl|executionmode|action)$"
)
_MAIL_TRIGGERS = ("gmailTrigger", "microsoftOutlookTrigger")
_PASS_ITEMS_ON = ("if", "switch", "filter", "noOp", "wait", "limit", "sort", "splitInBatches")
_ABSENT: Any = object()


def key_findings(workflow: Workflow, agent: WorkflowNode, node: str, key: str) -> Iterator[Finding]:
    """`key` is written in `node`, and is evaluated on the input of `agent`."""
    tracer = _Tracer(workflow)
    sources = tracer.of_value(key, agent)
    if not sources:
        yield Finding("fixed_key", node, _why_fixed(key, tracer.setter))
    # A user's id with the date starts a new conversation each day, on purpose.
    elif sources == {Source.DAY}:
        yield Finding("fixed_key", node, "The session key is only the date, the same for all on that day.")
    elif changing := [each for each in Source if each in sources - {Source.DAY, Source.DATA}]:
        origin = f", by way of '{tracer.setter}'" if tracer.setter else ""
        yield Finding("changing_key", node, f"The session key holds {changing[0].value}{origin}.")


def _why_fixed(key: str, setter: str | None) -> str:
    """The key is not quoted: it may be a phone number or a secret."""
    if setter:
        return f"The session key is a field to which '{setter}' gives a fixed value."
    if "{{" in key and not is_expression(key):
        return "The session key has {{ }}, but is never evaluated: switch its field from Fixed to Expression."
    if "{{" in key:
        return "The session key is an expression that always gives the same value."
    return "The session key is a fixed text."


class _Tracer:
    """Follows a key's fields back to the Set nodes that gave them their values."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._steps = 0
        self.setter: str | None = None

    def of_value(self, value: Any, at: WorkflowNode) -> set[Source]:
        if not is_expression(value):
            return set()
        if len(value) > _MAX_CHARS:
            return {Source.DATA}
        return {source for code in _CODE.findall(value) for source in self._of_code(code, at)}

    def _of_code(self, code: str, at: WorkflowNode) -> set[Source]:
        sources: set[Source] = set()
        for token in _TOKEN.finditer(code):
            if token["path"] is not None:
                sources |= self._of_reference(token, at)
            elif token["choice"]:
                # What follows `||` is a fallback, and which side of a condition counts is unknown.
                return sources | {Source.DATA} if token[0] != "?" and sources else {Source.DATA}
            elif token["time"]:
                sources.add(Source.DAY if _TO_THE_DAY.search(code) else Source.TIME)
            elif token["random"] or token["execution"]:
                sources.add(Source.RANDOM if token["random"] else Source.EXECUTION)
            elif token["name"]:
                sources.add(Source.DATA)
        return sources

    def _of_reference(self, token: re.Match[str], at: WorkflowNode) -> set[Source]:
        path = ".".join(re.findall(r"""[^.?\[\]'"`]+""", token["path"]))
        named = token["called"] or token["indexed"]
        if named is None:
            return self._of_input(at, path)
        node = self._workflow.nodes.get(named[1:-1])
        return self._of_output(node, path) if node else _by_name(path)

    def _of_input(self, node: WorkflowNode, path: str) -> set[Source]:
        """The sources of a field of the node's input. It is DATA if any incoming branch may name the user."""
        branches = [self._of_output(each, path) for each in self._workflow.before(node.name)]
        return {Source.DATA} if {Source.DATA} in branches else set().union(*branches or [_by_name(path)])

    def _of_output(self, node: WorkflowNode, path: str) -> set[Source]:
        self._steps += 1
        if self._steps > _MAX_STEPS:  # Connections may form a circle.
            return {Source.DATA}
        if node.disabled or node.type in _PASS_ITEMS_ON:
            return self._of_input(node, path)
        if node.type in _MAIL_TRIGGERS and path == "id":
            return {Source.MESSAGE}
        if node.type != "set":
            return _by_name(path)
        value = _assigned(node).get(path, _ABSENT)
        if value is _ABSENT:
            return self._of_input(node, path) if node.parameters.get("includeOtherFields") else _by_name(path)
        sources = self.of_value(value, node)
        if sources != {Source.DATA}:
            self.setter = self.setter or node.name
        return sources


def _by_name(path: str) -> set[Source]:
    # `To` is Twilio's name for the number that was written to.
    if _SAME_FOR_ALL.search(path.lower()) or path == "body.To":
        return set()
    named = (source for source, field in _FIELDS.items() if re.search(rf"(?:^|\.)(?:{field})$", path.lower()))
    return {next(named, Source.DATA)}


def _assigned(node: WorkflowNode) -> dict[str, Any]:
    """The fields of a Set node, in the forms of all its versions."""
    parameters = node.parameters
    if parameters.get("mode") == "raw":
        return object_at(json_or(None, text_at(parameters, "jsonOutput") or ""))
    lists = [("assignments", "assignments"), ("fields", "values"), ("values", "string"), ("values", "number")]
    return {
        str(field.get("name")): field.get("value", field.get("stringValue", field.get("numberValue")))
        for path in lists
        for field in objects_at(parameters, *path)
    }
