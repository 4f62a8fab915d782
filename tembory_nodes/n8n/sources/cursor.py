"""Reads JSON from a text stream in pieces, so that a file of many executions is never in memory whole.

The values go through Python's own decoder, which keeps NaN, lone surrogates and long integers. Streaming
parsers don't, and can't go on after a log line or a damaged document.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from tembory_nodes.contract.errors import LimitExceeded
from tembory_nodes.contract.settings import Settings

_CHUNK_CHARS = 2**20
_LOOKAHEAD_CHARS = 256
_NOT_SPACE = re.compile(r"[^ \t\r\n\ufeff\x1e]")
_LINE_END = re.compile(r"[\r\n]")
_PARTIAL_TOKEN = re.compile(r"[\w\\.+-]{0,12}[\s\0]*")
_CUT_OFF = "is cut off before its end"
_decode = json.JSONDecoder().raw_decode


class BadJson(ValueError):
    """Its text completes a sentence that starts with "The JSON"."""


def too_deep(settings: Settings) -> LimitExceeded:
    return LimitExceeded(
        f"The JSON is nested more than {settings.max_json_depth} levels deep (max_json_depth).",
        limit="max_json_depth",
    )


class Cursor:
    def __init__(self, read: Callable[[int], str]) -> None:
        self._read = read
        self._text = ""
        self._at = 0
        self._lines = 1
        self._counted = 0

    def peek(self) -> str:
        """The next character that is no white space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._fill():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, character: str) -> bool:
        taken = self.peek() == character
        self._at += taken
        return taken

    def expect(self, character: str) -> None:
        if not self.take(character):
            raise self._damaged(f"Expecting '{character}'", self._at) if self.peek() else BadJson(_CUT_OFF)

    def entries(self, closing: str) -> Iterator[None]:
        """Stops at each entry of the list or object that was just opened, and takes the commas."""
        while not self.take(closing):
            yield
            if self.peek() != closing:
                self.expect(",")

    def key(self) -> str:
        if self.peek() != '"':
            self.expect('"')
        key: str = self.value()
        self.expect(":")
        return key

    def sees(self, pattern: re.Pattern[str]) -> bool:
        if len(self._text) - self._at < _LOOKAHEAD_CHARS:
            self._fill()
        return pattern.match(self._text, self._at) is not None

    def skip(self, pattern: re.Pattern[str]) -> bool:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found is not None

    def line(self) -> int:
        self._lines += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._lines

    def at_margin(self) -> bool:
        return self._at == 0 or self._text[self._at - 1] in "\r\n"

    def skip_line(self) -> None:
        while not (found := _LINE_END.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._fill():
                return
        self._at = found.end()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or _PARTIAL_TOKEN.fullmatch(
                    self._text, error.pos
                )
                if ran_out and self._fill():
                    continue
                raise BadJson(_CUT_OFF) if ran_out else self._damaged(error.msg, error.pos) from None
            except ValueError:
                raise self._damaged("A number is too long", self._at) from None
            # A number at the end of the buffer may go on in the next piece.
            if len(self._text) - end > 2 or not self._fill():
                self._at = end
                return value

    def _damaged(self, problem: str, position: int) -> BadJson:
        line = self.line() + self._text.count("\n", self._at, position)
        return BadJson(f"is damaged or cut off in line {line:,} ({problem.removesuffix(' at')})")

    def _fill(self) -> bool:
        # Doubling keeps the repeated attempts at one large value linear.
        more = self._read(max(_CHUNK_CHARS, len(self._text) - self._at))
        if not more:
            return False
        self.line()
        kept = min(self._at, 1)
        self._text = self._text[self._at - kept :] + more
        self._at = self._counted = kept
        return True
