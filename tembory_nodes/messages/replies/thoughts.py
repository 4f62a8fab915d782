"""Takes a model's reasoning out of its text, for servers that leave it there.

The marks are those of vLLM's reasoning parsers and the models' chat templates, in December 2026.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tembory_nodes.messages.replies.fences import INLINE_CODE, split_at_fences

_PAIRS = [
    *((f"<{tag}>", f"</{tag}>") for tag in ("think", "thinking", "thought", "seed:think", "mm:think")),
    ("[THINK]", "[/THINK]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<|channel>thought", "<channel|>"),  # Gemma
    ("<unused94>thought", "<unused95>"),  # MedGemma
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|>"),  # gpt-oss
    ("<|channel|>commentary<|message|>", "<|end|>"),
]
_CLOSER_OF = {opener.lower(): closer for opener, closer in _PAIRS}
# gpt-oss names the channel of its answer. A server that drops special tokens leaves only their words.
# Each choice starts with a fixed character, which lets a search skip most of a text.
_FINAL = (
    r"<\|(?:start\|>assistant<\|)?channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>|assistantfinal"
)


def _any_of(*marks: str) -> str:
    """A pattern for any of the marks. Only XML tags match in any letter case, since `[Think]` may be a link."""
    patterns = (_any_case(mark) if re.fullmatch(r"</?\w+>", mark) else re.escape(mark) for mark in marks)
    return "|".join(dict.fromkeys(patterns))


def _any_case(tag: str) -> str:
    return "".join(f"[{char}{char.upper()}]" if char.isalpha() else char for char in tag)


_OPENER = _any_of(*(opener for opener, _ in _PAIRS))
CLOSER = f"{_any_of(*(closer for _, closer in _PAIRS))}|{_FINAL}"
_FRAME = rf"{_FINAL}|<\|start\|>assistant|<\|START_RESPONSE\|>|<\|begin_of_solution\|>"
_LAST_MARK = r"<\|(?:return|end|END_RESPONSE|end_of_solution)\|>"
START = rf"[\s\ufeff]*+(?:(?P<opener>{_OPENER})|{_FRAME})"
"""Matches what may stand before the answer."""
MARK = rf"{_OPENER}|{CLOSER}|{_LAST_MARK}"
"""Matches any mark. The text before the first one can be shown as it is."""

_START, _CLOSER = re.compile(START), re.compile(CLOSER)
_TRAILER = re.compile(rf"(?:{_LAST_MARK})\s*+\Z")
_STRING = r'(?<![\w\\])"(?>[^"\\\n]++|\\.)*+"'
_TOKEN = re.compile(
    rf"{INLINE_CODE}|{_STRING}|(?P<opener>{_OPENER}|<(?:think|thinking|thought) )|(?P<closer>{CLOSER})"
)
_NOT_BLANK = re.compile(r"\S")
_CLOSING = r"[.,;:?!)\]，。、；：？！）」』”»]|</"
_CLOSES = re.compile(_CLOSING)
_OPENS = re.compile(r"[(\[（「『„‚“‘«]\Z")
# Matches what follows a mark that is only mentioned: a link's address, or the closing mark in the same
# phrase.
_NAMED = re.compile(rf"(?<=\])\(https?:|(?: (?:and|or|und|et|y|/) |…|\.\.\.)(?:{CLOSER}) [a-z]")
_WORD_OR_STOP = re.compile(r"[\w.!?}]\Z")
_SENTENCE_GOES_ON = re.compile(rf" [a-z]|{_CLOSING}")
_SENTENCE_SO_FAR = re.compile(r"[\w:,] \Z|[('*]\Z")


class Said(NamedTuple):
    answer: str
    reasoning: str


def without_thoughts(text: str) -> str:
    return split_thoughts(text).answer


def split_thoughts(text: str) -> Said:
    """Separate the answer from the reasoning. A mark in code, in quotes or inside a sentence is only mentioned."""
    thoughts: list[str] = []
    answer = _after_leading(text, thoughts)
    if _CLOSER.search(answer):
        answer = _after_leading(_without_inner(answer, thoughts), thoughts)
    if answer != text:
        answer = _TRAILER.sub("", answer)
    return Said(answer, "\n\n".join(filter(None, map(str.strip, thoughts))))


def _after_leading(text: str, thoughts: list[str]) -> str:
    """Move the leading thoughts into `thoughts`, and return the rest. One that never ends leaves no answer."""
    position = 0
    while (start := _START.match(text, position)) and not _NAMED.match(text, start.end()):
        position = start.end()
        if start["opener"]:
            end = _end_of_thought(start["opener"].lower()).search(text, position)
            thoughts.append(text[position : end.start() if end else None])
            position = end.end() if end else len(text)
    return text[position:].lstrip() if position else text


@cache
def _end_of_thought(opener: str) -> re.Pattern[str]:
    """A pattern for the thought's closing mark. It skips one in quotes, since a thought may mention its own mark."""
    closer = _any_of(_CLOSER_OF[opener])
    return re.compile(rf"(?!(?<=[\s(>]([`\"'])){closer}\1(?!`)){closer}|{_FINAL}")


def _without_inner(text: str, thoughts: list[str]) -> str:
    """Drops thoughts between sentences, and all before a closing mark whose opening one was in the prompt."""
    kept: list[str] = []
    position = 0
    opened: re.Match[str] | None = None
    is_document = text.lstrip().startswith("<")  # Its elements may have any name.
    has_named_opener = False
    for mark in _marks_in_prose(text):
        if opened and mark[0].lower() == _CLOSER_OF[opened[0].lower()].lower():
            if not _SENTENCE_GOES_ON.match(text, mark.end()):
                kept.append(text[position : opened.start()])
                thoughts.append(text[opened.end() : mark.start()])
                position = _after_blanks(text, mark.end())
            opened = None
        elif opened:
            continue
        elif mark["opener"] and not is_document and _opens_a_thought(text, mark, position):
            opened = mark
        elif mark["opener"]:
            has_named_opener = True
        elif not has_named_opener and _ends_a_thought(text, mark):
            thoughts += [*kept, text[position : mark.start()]]
            kept, position = [], _after_blanks(text, mark.end())
    return "".join([*kept, text[position:]])


def _after_blanks(text: str, position: int) -> int:
    word = _NOT_BLANK.search(text, position)
    return word.start() if word else len(text)


def _marks_in_prose(text: str) -> Iterator[re.Match[str]]:
    for part in split_at_fences(text):
        for mark in _TOKEN.finditer(text, part.start, part.end):
            # A thought may end on the very line that closes its fence.
            if mark.lastgroup and (part.language is None or text.endswith("```", 0, mark.start())):
                yield mark


def _opens_a_thought(text: str, mark: re.Match[str], position: int) -> bool:
    """Whether the mark starts a line or a sentence, and no colon has announced it as an example."""
    before = text[max(position, mark.start() - 20) : mark.start()]
    is_at_start = before.endswith("\n") or before.rstrip()[-1:] in ".!?"
    return mark[0].lower() in _CLOSER_OF and is_at_start and not before.rstrip().endswith(":")


def _ends_a_thought(text: str, mark: re.Match[str]) -> bool:
    before = text[max(0, mark.start() - 2) : mark.start()]
    if _OPENS.search(before) or _CLOSES.match(text, mark.end()):
        return False
    if text.startswith(("\n", "\r", "{"), mark.end()) or _WORD_OR_STOP.search(before):
        return True
    return not (_SENTENCE_GOES_ON.match(text, mark.end()) or _SENTENCE_SO_FAR.search(before))
