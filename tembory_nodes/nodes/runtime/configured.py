"""Checks a node's parameters against its model or JSON Schema, and explains what is wrong."""

import copy
import difflib
import logging
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import DEPTH_CEILING, at_path, check_depth
from tembory_nodes.n8n.expressions import (
    Scope,
    check,
    expressions_in,
    in_parameter,
    is_expression,
    resolve,
    texts_in,
)
from tembory_nodes.plugins.node import Node, OnError, RunOptions, as_node
from tembory_nodes.plugins.registry import registry

NodeLike = str | Node[Any] | type[Node[Any]]

_TEMPLATE = re.compile(r"\{\{ ?\$(json|input|node|vars|execution|now|\()")
_ABSENT = object()
_SECRET = re.compile("apikey|password|secret|accesstoken")
_RUN_OPTIONS = ("onError", "retryOnFail")

logger = logging.getLogger(__name__)


class ConfiguredNode:
    """A node with its parameters, checked as far as that is possible before there is an item.

    Raises InvalidInput that names the node, the parameter and what was expected.
    """

    def __init__(self, node: NodeLike, parameters: Mapping[str, Any] | None, name: str | None = None) -> None:
        self.node = registry().node(node) if isinstance(node, str) else as_node(node)
        self.name = name or self.node.name
        self._arguments = (node, parameters, name)
        self._validator = _validator_of(type(self.node))
        try:
            if not isinstance(parameters, Mapping | None):
                raise InvalidInput("The parameters must be an object.", code="invalid_parameter")
            self.parameters = dict(parameters or {})
            check_depth(self.parameters, DEPTH_CEILING // 2)
            self._take_options()
            self._parse_expressions()
            self._fixed = self._validator.validate(self.parameters, is_resolved=False)
        except InvalidInput as error:
            facts = {**error.facts, "node": self.name}
            raise type(error)(f"Node '{self.name}': {error}", code=error.code, **facts) from None

    def __reduce__(self) -> tuple[Any, ...]:
        # A node that was given by name is looked up again in the other process.
        return type(self), self._arguments

    def parameters_for(self, scope: Scope) -> Any:
        if not self._has_expressions:
            return self._fixed
        return self._validator.validate(resolve(self.parameters, scope, self.node.identifiers))

    def _take_options(self) -> None:
        given = {name: self.parameters.pop(name) for name in _RUN_OPTIONS if name in self.parameters}
        options = _validator_of(RunOptions).validate(self.node._run_options() | given)
        if options.on_error == "continue" and self.node.fails_closed:
            raise InvalidInput(
                "Parameter 'onError': `continue` would let an unchecked item through. "
                "Use `errorOutlet` or `stop`.",
                code="invalid_parameter",
                parameter="onError",
            )
        self.retry = options.retry
        self.expects_errors = options.on_error == "errorOutlet"
        """The author has chosen the error outlet, so an item that takes it is no failure of the run."""
        self.outlets = tuple(self.node.outlets)
        self.on_error: OnError = options.on_error or ("errorOutlet" if "error" in self.outlets else "stop")
        if self.on_error == "errorOutlet" and "error" not in self.outlets:
            self.outlets += ("error",)

    def _parse_expressions(self) -> None:
        self._has_expressions = False
        self.referenced_nodes: set[str] = set()
        for path, source in texts_in(self.parameters):
            place = ".".join(map(str, path))
            if not is_expression(source):
                if _TEMPLATE.search(source):
                    logger.warning(
                        "Node '%s': '%s' is plain text. Start it with = to evaluate it.", self.name, place
                    )
                continue
            self._has_expressions = True
            try:
                self.referenced_nodes |= check(source)
            except InvalidInput as error:
                raise in_parameter(error, place) from None


class Problem(NamedTuple):
    path: tuple[str | int, ...]
    expected: str
    """What the value must be, or else `unknown` or `missing`."""
    provisional: bool = False
    """True if the problem may go away once the expressions are resolved."""

    @property
    def place(self) -> str:
        return ".".join(map(str, self.path))


class Validator:
    """Checks parameters against a pydantic model."""

    def __init__(self, declared: Any) -> None:
        self.declared = declared

    @cached_property
    def _extra(self) -> Literal["forbid"] | None:
        """pydantic ignores unknown fields unless told otherwise, which would hide a misspelled parameter."""
        if self.declared.model_config.get("extra"):
            return None
        nested = self.schema().get("$defs", {}).values()
        return None if any(model.get("additionalProperties") for model in nested) else "forbid"

    def schema(self) -> Any:
        return self.declared if isinstance(self.declared, dict) else self.declared.model_json_schema()

    def check(self, parameters: dict[str, Any]) -> tuple[Any, list[Problem]]:
        try:
            return self.declared.model_validate(parameters, extra=self._extra), []
        except ValidationError as error:
            return None, [_model_problem(details, parameters) for details in error.errors(include_url=False)]

    def validate(self, parameters: dict[str, Any], is_resolved: bool = True) -> Any:
        """Return the checked parameters, or raise. The error quotes no value, since any may be a secret."""
        checked, problems = self.check(parameters)
        if not (problems := [problem for problem in problems if is_resolved or not problem.provisional]):
            return checked
        # A value that fits no branch of a union fails in each. The branch that got furthest is the one meant.
        inner = {problem.path[:length] for problem in problems for length in range(1, len(problem.path))}
        by_path: dict[Any, Problem] = {}
        for problem in sorted(problems, key=lambda problem: problem.expected != "unknown"):
            if problem.path not in inner:
                by_path.setdefault(problem.path, problem)
        shown = list(by_path.values())[:5]
        message = " ".join(self._sentence(problem) for problem in shown)
        raise InvalidInput(message, code="invalid_parameter", parameter=shown[0].place)

    def _sentence(self, problem: Problem) -> str:
        if problem.expected == "missing":
            return f"Parameter '{problem.place}' is required."
        if problem.expected == "unknown":
            return f"Unknown parameter '{problem.place}'. {self._suggestion(problem)}"
        expected = problem.expected.rstrip(".")
        return f"Parameter '{problem.place}': {expected}." if problem.path else f"{expected}."

    def _suggestion(self, problem: Problem) -> str:
        schema = self.schema()
        known = [*_parameter_paths(schema, schema), *((name,) for name in _RUN_OPTIONS)]
        *parent, typed = (str(part) for part in problem.path if not isinstance(part, int))
        if _SECRET.search(_folded(typed)):
            return "A secret is never a parameter. Have the host pass it as a credential."
        siblings = [path for path in known if list(path[:-1]) == parent]
        for candidates, cutoff in ((known, 1.0), (siblings, 0.6), (known, 0.6)):
            by_name = {_folded(path[-1]): path for path in [*reversed(candidates), *siblings]}
            if close := difflib.get_close_matches(_folded(typed), by_name, n=1, cutoff=cutoff):
                return f"Did you mean '{'.'.join(by_name[close[0]])}'?"
        return f"Use one of: {', '.join(dict.fromkeys(path[-1] for path in siblings))}."


class SchemaValidator(Validator):
    """Checks parameters against a JSON Schema, and fills in its top-level defaults."""

    def __init__(self, declared: dict[str, Any]) -> None:
        # This import is slow, and most nodes use a model instead.
        from tembory_nodes.contract.schema_rules import validator_of

        says_nothing = declared.keys().isdisjoint({"additionalProperties", "unevaluatedProperties"})
        closed = {"unevaluatedProperties": False} if says_nothing and "properties" in declared else {}
        super().__init__({**declared, **closed})
        self._compiled = validator_of(self.declared)
        rules = {
            name: rule for name, rule in declared.get("properties", {}).items() if isinstance(rule, dict)
        }
        self._defaults = {name: rule["default"] for name, rule in rules.items() if "default" in rule}

    def check(self, parameters: dict[str, Any]) -> tuple[Any, list[Problem]]:
        errors = self._compiled.iter_errors(parameters)
        problems = [problem for error in errors for problem in self._problems(error)]
        return {**copy.deepcopy(self._defaults), **parameters}, problems

    def _problems(self, error: Any) -> list[Problem]:
        path, keyword, rule = tuple(error.absolute_path), error.validator, error.validator_value
        if keyword == "required":
            return [Problem((*path, name), "missing") for name in rule if name not in error.instance]
        if keyword in ("additionalProperties", "unevaluatedProperties"):
            known = {found[0] for found in _parameter_paths(error.schema, self.declared)}
            unknown = [name for name in error.instance if name not in known and repr(name) in error.message]
            if unknown:
                return [Problem((*path, name), "unknown") for name in unknown]
        on_shape = keyword == "type" and not is_expression(error.instance)
        provisional = not on_shape and any(expressions_in(error.instance))
        return [Problem(path, f"expected {keyword} {rule!r}", provisional)]


@lru_cache(maxsize=256)
def _validator_of(kind: type[Node[Any]] | type[BaseModel]) -> Validator:
    declared = kind.parameters if issubclass(kind, Node) else kind
    return SchemaValidator(declared) if isinstance(declared, dict) else Validator(declared)


def _model_problem(details: ErrorDetails, parameters: dict[str, Any]) -> Problem:
    kind = {"missing": "missing", "extra_forbidden": "unknown"}.get(details["type"])
    path: list[str | int] = []
    value: Any = parameters
    provisional = False
    for position, part in enumerate(details["loc"], start=1):
        child = at_path(value, part, default=_ABSENT)
        if child is _ABSENT and not (kind == "missing" and position == len(details["loc"])):
            provisional |= any(expressions_in(value))  # The part names a branch of a union.
        else:
            path.append(part)
            value = child
    if kind:
        return Problem(tuple(path), kind, provisional)
    by_code = details["type"] in ("value_error", "assertion_error", "union_tag_invalid")
    provisional |= is_expression(value) or (by_code and any(expressions_in(value)))
    expected = details["msg"].removeprefix("Value error, ").replace("Input should be", "expected", 1)
    if details["type"] == "model_type":
        expected = "expected an object"
    if value is None and path:
        expected += ", but it is null or its expression gave nothing"
    return Problem(tuple(path), expected, provisional)


def _parameter_paths(rule: Any, root: dict[str, Any], depth: int = 0) -> Iterator[tuple[str, ...]]:
    if depth > 8 or not isinstance(rule, dict):
        return
    for name, child in rule.get("properties", {}).items():
        yield (name,)
        yield from ((name, *path) for path in _parameter_paths(child, root, depth + 1))
    referenced = root.get("$defs", {}).get(rule.get("$ref", "").removeprefix("#/$defs/"))
    branches = [branch for keyword in ("anyOf", "oneOf", "allOf") for branch in rule.get(keyword, ())]
    for branch in (referenced, rule.get("items"), *branches):
        yield from _parameter_paths(branch, root, depth + 1)


def _folded(name: str) -> str:
    return name.lower().replace("_", "")
