"""A node with its parameters, checked as far as that is possible before there is an item."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import DEPTH_CEILING, check_depth
from tembory_nodes.n8n.expressions import Scope, is_expression, parse, resolve, texts_in
from tembory_nodes.nodes.runtime.validation import validator_of
from tembory_nodes.plugins.declarations import as_node
from tembory_nodes.plugins.node import Node
from tembory_nodes.plugins.options import OnError, RunOptions
from tembory_nodes.plugins.registry import registry

NodeLike = str | Node[Any] | type[Node[Any]]

_TEMPLATE = re.compile(r"\{\{ ?\$(json|input|node|vars|execution|now|\()")

logger = logging.getLogger(__name__)


class ConfiguredNode:
    """Raises InvalidInput that names the node, the parameter and what was expected."""

    def __init__(self, node: NodeLike, parameters: Mapping[str, Any] | None, name: str | None = None) -> None:
        self.node = registry().node(node) if isinstance(node, str) else as_node(node)
        self.name = name or self.node.name
        self._arguments = (node, parameters, name)
        self._validator = validator_of(type(self.node))
        with self._naming_node():
            if not isinstance(parameters, Mapping | None):
                raise InvalidInput("The parameters must be an object.", code="invalid_parameter")
            self.parameters = dict(parameters or {})
            check_depth(self.parameters, DEPTH_CEILING // 2)
            self._take_options()
            self._parse_expressions()
            self._fixed, problems = self._validator.check(self.parameters)
            if certain := [problem for problem in problems if not problem.provisional]:
                raise self._validator.error(certain)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments  # A node given by name is looked up again in the other process.

    @property
    def outlets(self) -> tuple[str, ...]:
        declared = tuple(self.node.outlets)
        return (
            (*declared, "error") if self.on_error == "errorOutlet" and "error" not in declared else declared
        )

    def parameters_for(self, scope: Scope) -> Any:
        if not self._has_expressions:
            return self._fixed
        resolved, problems = self._validator.check(resolve(self.parameters, scope, self.node.identifiers))
        if problems:
            raise self._validator.error(problems)
        return resolved

    def _take_options(self) -> None:
        given: dict[str, Any] = {
            name: self.parameters.pop(name) for name in ("onError", "retryOnFail") if name in self.parameters
        }
        options, problems = validator_of(RunOptions).check(given)
        if problems:
            raise validator_of(RunOptions).error(problems)
        if options.on_error == "continue" and self.node.fails_closed:
            raise InvalidInput(
                "Parameter 'onError': `continue` would let an unchecked item through. "
                "Use `errorOutlet` or `stop`.",
                code="invalid_parameter",
                parameter="onError",
            )
        self.retry = options.retry
        self.on_error: OnError = options.on_error or (
            "errorOutlet" if "error" in self.node.outlets else "stop"
        )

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
                self.referenced_nodes |= parse(source).nodes
            except InvalidInput as error:
                raise InvalidInput(
                    f"Parameter '{place}': {error}", code=error.code, parameter=place
                ) from None

    @contextmanager
    def _naming_node(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            facts = {**error.facts, "node": self.name}
            raise type(error)(f"Node '{self.name}': {error}", code=error.code, **facts) from None
