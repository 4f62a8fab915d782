"""Fills a parameter in part by part, so that it is known which text came from the model."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.expressions import UNDEFINED, Scope, evaluate, split
from tembory_nodes.n8n.expressions.wording import as_javascript_text, as_n8n_text
from tembory_nodes.n8n.http_nodes import PLACEHOLDER, Placeholder

Arguments = Mapping[str, Any]


class Gap(NamedTuple):
    """An expression or a placeholder."""

    source: str
    value: Callable[[Arguments], Any]
    text: Callable[[Arguments], str]
    opening: Callable[[], str] = str
    """Gives the text that the expression puts before the model's first value, as far as that can be told."""
    is_argument: bool = False
    """Whether the gap is a placeholder, which holds nothing but the model's value."""
    is_string: bool = False
    """Whether the author has declared the placeholder to be a string."""


Template = list[str | Gap]


@dataclass(frozen=True)
class Filler:
    scope: Scope
    arguments: Arguments
    placeholders: Mapping[str, Placeholder]
    """Only the legacy HTTP tool has placeholders."""

    def template(self, parameter: Any) -> Template:
        parts: Template = []
        for text, is_code in split(parameter if isinstance(parameter, str) else ""):
            parts += [self._expression(text)] if is_code else self._with_placeholders(text)
        return parts

    def text(self, parameter: Any) -> str:
        return filled(self.template(parameter), self.arguments)

    def value(self, parameter: Any) -> Any:
        """A lone expression keeps its type, and may be UNDEFINED."""
        return evaluate(parameter, self.scope)

    def _expression(self, code: str) -> Gap:
        source = "={{" + code.replace("}}", "\\}}") + " }}"

        def value(arguments: Arguments) -> Any:
            return evaluate(source, self.scope.called_with(arguments))

        def text(arguments: Arguments) -> str:
            # The added space makes the result a text, so JavaScript formats values such as dates.
            return as_n8n_text(evaluate(f"{source} ", self.scope.called_with(arguments)))[:-1]

        return Gap(code, value, text, partial(self._opening, code))

    def _opening(self, code: str) -> str:
        head = re.split(r"\$fromAI", code, flags=re.IGNORECASE)[0].lstrip()
        for joint in reversed(list(re.finditer(r"\+|\$\{", head))[-5:]):
            operands = head[: joint.start()] + ("" if joint[0] == "+" else "`")
            if operands.count("(") > operands.count(")"):
                operands = operands.partition("(")[2]
            with suppress(InvalidInput):
                return self._expression(operands).text({})
        return ""

    def _with_placeholders(self, text: str) -> Iterator[str | Gap]:
        position = 0
        for found in PLACEHOLDER.finditer(text):
            if placeholder := self.placeholders.get(found[1]):
                yield from filter(None, [text[position : found.start()], _placeholder_gap(placeholder)])
                position = found.end()
        if text[position:]:
            yield text[position:]


def _placeholder_gap(placeholder: Placeholder) -> Gap:
    def value(arguments: Arguments) -> Any:
        return arguments.get(placeholder.name, UNDEFINED)

    def text(arguments: Arguments) -> str:
        return as_javascript_text(value(arguments))

    return Gap("", value, text, is_argument=True, is_string=placeholder.type == "string")


def filled(template: Template, arguments: Arguments) -> str:
    return "".join(part if isinstance(part, str) else part.text(arguments) for part in template)
