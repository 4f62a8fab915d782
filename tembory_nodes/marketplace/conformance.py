"""What engines and the store rely on, beyond a plugin that loads."""

import copy
import inspect
import json
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from jsonschema import Draft202012Validator

from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.turns import Attachment, ToolCall, Turn
from tembory_nodes.nodes.runtime.run import run_node
from tembory_nodes.plugins.node import Node
from tembory_nodes.plugins.registry import Registry
from tembory_nodes.plugins.tools import Tool

_TEXT = "I am Ana, ana@example.com, +1 202 555 0143. My card is 4111 1111 1111 1111."
_ITEM = {"text": _TEXT, "chatInput": _TEXT, "sessionId": "check", "user": {"name": "Ana"}, "tags": ["b", "a"]}
_STRICT_JSON = json.JSONEncoder(allow_nan=False)


def find_flaws(nodes: list[Node[Any]], tools: list[Tool], plugins: Registry) -> list[str]:
    flaws = [f"The node {node.name} {flaw}." for node in nodes for flaw in _attempt(_node_flaws, node)]
    flaws += [f"The tool {tool.name} {flaw}." for tool in tools for flaw in _attempt(_tool_flaws, tool)]
    flaws += [
        f"The provider {name} must be callable."
        for name in plugins.provider_names()
        if not callable(plugins.provider(name))
    ]
    return flaws + [f"redact_turn {flaw}." for flaw in dict.fromkeys(_attempt(_redaction_flaws, plugins))]


def _attempt(flaws: Callable[[Any], Iterator[str]], subject: Any) -> Iterator[str]:
    try:
        yield from flaws(subject)
    except Exception as error:
        cause = error.__cause__ if getattr(error, "code", None) == "redaction_failed" else None
        yield f"fails: {_described(cause or error)}"


def _described(error: BaseException) -> str:
    text = str(error) if isinstance(error, TemboryError) else f"{type(error).__name__}: {error}"
    return text.rstrip(".")


def _node_flaws(node: Node[Any]) -> Iterator[str]:
    if not node.describe()["description"]:
        yield "needs a docstring, which is its description"
    if type(node.version) is not int or node.version < 1:
        yield "must have a whole number from 1 as its `version`"
    if inspect.iscoroutinefunction(node.run) or inspect.isasyncgenfunction(node.run):
        yield "must have a plain `run`, not an async one. Async engines give it a thread"
    if not _survives(pickle.dumps, node):
        yield "must pickle, to reach a worker. Define it at the top of its module, and open connections in `run`"
    schema = node.schema()
    Draft202012Validator.check_schema(schema)
    yield from _schema_flaws(node, schema)
    for number, parameters in enumerate(schema.get("examples", ()), 1):
        yield from (f"{flaw} (example {number})" for flaw in _example_flaws(node, parameters))


def _schema_flaws(node: Node[Any], schema: dict[str, Any]) -> Iterator[str]:
    if not _survives(_STRICT_JSON.encode, schema):
        yield "must have only JSON values in its schema"
    for name, declared in schema["properties"].items():
        options = [declared, *declared.get("anyOf", ())] if isinstance(declared, dict) else []
        if any(isinstance(option, dict) and option.get("format") == "password" for option in options):
            yield f"takes the secret `{name}` as a parameter, which workflows store. Use `credentials`"
    for path in node.identifiers:
        if path.partition(".")[0] not in schema["properties"]:
            yield f"lists `{path}` in `identifiers`, and has no such parameter"


def _example_flaws(node: Node[Any], parameters: dict[str, Any]) -> Iterator[str]:
    items = [{"json": copy.deepcopy(_ITEM)} for _ in range(2)]
    state = repr(vars(node))  # Unlike a copy, this shows what changes inside a list.
    try:
        outlets = run_node(node, {**parameters, "onError": "stop"}, items)
    except TemboryError as error:
        yield f"fails: {_described(error)}"
        return
    if any(item["json"] != _ITEM for item in items):
        yield "changes its input item, which other nodes share. Return a changed copy"
    if repr(vars(node)) != state:
        yield "keeps state on itself, and one instance serves all threads. Use `step.shared`"
    if not _survives(_STRICT_JSON.encode, [item["json"] for leaving in outlets.values() for item in leaving]):
        yield "returns a value that is no JSON"


def _tool_flaws(tool: Tool) -> Iterator[str]:
    if not tool.description:
        yield "needs a docstring, which tells the model when to call it"
    Draft202012Validator.check_schema(tool.parameters)


def _redaction_flaws(plugins: Registry) -> Iterator[str]:
    for turn in _sample_turns():
        original = turn.model_copy(deep=True)
        redacted = plugins.redact(turn)
        if turn != original:
            yield "changes the turn that it is given. Return a changed copy"
        elif plugins.redact(turn) != redacted:
            yield "must give the same answer each time, or a retried write is taken for another turn"
        elif plugins.redact(redacted) != redacted:
            yield "must leave a redacted turn as it is"
        if _outline(redacted) != _outline(original):
            yield "must keep each tool call, with its name, and must not give a result to a call that has none"


def _sample_turns() -> list[Turn]:
    """The guard passes turns that hold one call and no text, and arguments need not be an object."""
    calls = [
        ToolCall(name="pay", arguments=copy.deepcopy(_ITEM), result=[{"paid": 9.5, "receipt": None}]),
        ToolCall(name="mail", arguments=_TEXT, error=_TEXT),
        ToolCall(name="wait", arguments=None),
    ]
    whole = Turn(input=_TEXT, output="Olá \0 \ud83d", tools=calls, attachments=[Attachment(name="scan.pdf")])
    return [Turn(), whole, *(Turn(tools=[call.model_copy(deep=True)]) for call in calls)]


def _outline(turn: Turn) -> list[tuple[str, bool]]:
    return [(call.name, call.has_result) for call in turn.tools]


def _survives(serialize: Callable[[Any], object], value: Any) -> bool:
    try:
        serialize(value)
    except (TypeError, ValueError, AttributeError, pickle.PicklingError):
        return False
    return True
