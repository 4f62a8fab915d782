"""Which part of a reply that is still coming in can already be shown as the answer."""

import re
from collections.abc import Sequence
from functools import lru_cache

import regex  # Unlike `re`, it can tell that the end of a text may yet grow into a match.

from tembory_nodes.messages.replies.thoughts import CLOSER, MARK, START, without_thoughts
from tembory_nodes.messages.replies.written_calls import WrittenCalls

# These models' chat templates put the opening mark into the prompt, so a reply starts inside its reasoning.
_STARTS_IN_REASONING = re.compile(
    r"(?i)deepseek.*r1|qwq|thinking|-think\b|qwen-?3\.[5-9]|glm-?(?:4\.7|[5-9])|minimax-m[2-9]|nemotron|exaone-deep"
)
# When a server drops special tokens, gpt-oss's reasoning starts with "analysis" glued to its first word.
_START = regex.compile(rf"{START}|analysis\p{{Lu}}")
_CLOSER = re.compile(CLOSER)
_MARK_CHARS = 100
_MOST_READINGS = 64
_MOST_HELD_CHARS = 1000


def starts_in_reasoning(model: str) -> bool:
    return bool(_STARTS_IN_REASONING.search(model))


@lru_cache(maxsize=64)
def _signs(tools: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile(f"{MARK}|{WrittenCalls(tools).sign}" if tools else MARK)


class LiveAnswer:
    """Filters a streamed reply. It skips leading reasoning, and passes the answer on piece by piece.

    At any later sign of reasoning or of a written call, it holds the rest back. The caller then reads the
    whole reply to learn what the sign meant.
    """

    def __init__(self, tools: Sequence[str] = (), may_start_in_reasoning: bool = False) -> None:
        self.may_start_in_reasoning = may_start_in_reasoning
        self._signs = _signs(tuple(tools))
        self._has_tools = bool(tools)
        self._step = self._begin
        self._pieces: list[str] = []
        self._held = ""
        self._last_shown = "\n"
        self._readings = 0

    def add(self, piece: str) -> str:
        """The text that may be shown now."""
        return self._step(piece)

    def _begin(self, piece: str) -> str:
        text = self._held = self._held + piece
        start = _START.match(text, partial=True)
        if start and start.partial and len(text) < _MOST_HELD_CHARS:
            return ""
        self._held = ""
        self._step = self._reason if start or self.may_start_in_reasoning else self._begin_answer
        return self._step(text)

    def _reason(self, piece: str) -> str:
        self._pieces.append(piece)
        self._held = self._held[-_MARK_CHARS:] + piece
        if not _CLOSER.search(self._held) or not piece.strip():
            return ""
        self._readings += 1
        if self._readings > _MOST_READINGS:  # Each reading scans the whole text, so their number is limited.
            self._step = self._hold
            return ""
        text = "".join(self._pieces)
        answer = without_thoughts(text)
        # The answer so far may be the first half of a further mark, or of the quotes around this one.
        if answer == text or answer in "`\"'" or _START.match(answer, partial=True):
            return ""
        self._held = ""
        return self._begin_answer(answer)

    def _begin_answer(self, piece: str) -> str:
        is_object = self._has_tools and piece.lstrip().startswith("{")  # Any of its keys may name a tool.
        self._step = self._hold if is_object else self._answer
        return self._step(piece)

    def _answer(self, piece: str) -> str:
        text = self._last_shown + self._held + piece
        sign = self._signs.search(text, 1, partial=True)
        end = sign.start() if sign else len(text)
        self._last_shown, self._held = text[end - 1], text[end:]
        if sign and not sign.partial:
            self._step = self._hold
        return text[1:end]

    def _hold(self, piece: str) -> str:
        return ""
