"""Finds the JSON, XML and code in a model's reply.

The usual Markdown and JSON scanners take quadratic time on unbalanced input, so these modules use
possessive patterns, and look at each character a bounded number of times.
"""

import re
from dataclasses import dataclass
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.messages.replies.fences import split_at_fences
from tembory_nodes.messages.replies.json_values import find_json, is_whole_value
from tembory_nodes.messages.replies.xml_fragments import find_xml

_THOUGHTS = re.compile(r"(?:\s*+<(think|thinking)>.*?(?:</\1>|\Z))++", re.DOTALL | re.IGNORECASE)
_LONE_END_OF_THOUGHT = re.compile(r"^</think>$", re.MULTILINE)
_DATA_LANGUAGE = re.compile(r"|\w{0,4}json\w?|te?xt|plain(text)?|markdown|md|xml", re.IGNORECASE)


@dataclass(frozen=True)
class ParsedReply:
    json: list[Any]
    """Each valid top-level object, and each array that holds objects or is a whole reply or fence."""
    xml: list[str]
    """Each well-formed top-level element."""
    code: list[str]
    """The body of each fenced block."""


def parse_reply(text: str) -> ParsedReply:
    """Nothing is repaired: a value that is invalid or cut off yields nothing, and nor do its parts."""
    if not isinstance(text, str):
        raise InvalidInput(f"parse_reply takes the reply's text, not a {type(text).__name__}.")
    answer = without_thoughts(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    values: list[Any] = []
    code: list[str] = []
    strings: list[tuple[int, int]] = []
    borders: list[int] = []
    for part in split_at_fences(answer):
        if part.closed:
            code.append(part.body)
        borders.append(part.end)
        if not part.body.strip():
            continue
        # An object in a program is a literal of that language, not the answer.
        if _DATA_LANGUAGE.fullmatch(part.language or "") or is_whole_value(part.body):
            stands_alone = part.language is not None or part.end - part.start == len(answer)
            found, spans = find_json(part.body, stands_alone)
            values += found
            if spans and part.end - part.start != len(part.body):  # The body has lost its margin.
                spans = find_json(answer[part.start : part.end], stands_alone)[1]
            strings += [(part.start + start, part.start + end) for start, end in spans]
    return ParsedReply(values, find_xml(answer, strings, borders), code)


def without_thoughts(text: str) -> str:
    if thoughts := _THOUGHTS.match(text):
        return text[thoughts.end() :]
    # Some chat templates put the opening tag into the prompt.
    end = _LONE_END_OF_THOUGHT.search(text)
    return text[end.end() :] if end and not re.search("<think>|```", text[: end.start()]) else text
