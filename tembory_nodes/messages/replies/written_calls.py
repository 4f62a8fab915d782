"""Finds a tool call that a model wrote into its text, because its server did not take it for one.

The marks are those of vLLM's tool parsers, in December 2026. Such a call is never run: the text may as well be
quoted from a document or a stranger.
"""

import re
from collections.abc import Iterator, Sequence

from tembory_nodes.messages.replies.fences import INLINE_CODE, Part, split_at_fences

_MARKS = (
    r"<(?:\w{1,12}:)?(?:tool_calls?|function_calls?|tool_use|tool_code|tools|TOOLCALL)>",  # Hermes, Qwen, GLM
    r"<function(?==)|<(?:function|invoke) name(?==)",  # Qwen's XML, Llama, MiniMax
    r"\[TOOL_(?:CALLS|REQUEST)\]",  # Mistral, LM Studio
    r"<\|(?:python_tag|python_start|action_start|START_ACTION|tool_call\w{0,20})\|?>",  # Llama, Kimi, Gemma
    r"<start_function_call>|functools(?=\[)",  # FunctionGemma, Phi
    r"<[｜|](?:tool[▁_]calls?[▁_]begin[｜|]>|DSML[｜|])",  # DeepSeek
    r"(?:<\|channel\|>\w{1,12} |assistant\w{0,12} |commentary )?to=functions\.",  # gpt-oss
)
_MARK = "|".join(_MARKS)
_NAME_KEYS = "name|tool|tool_name|function|function_name|action|recipient_name"
_ARGUMENT_KEYS = "arguments|parameters|args|params|input|tool_input|tool_args|action_input"
_OTHER_KEYS = "type|id|tool_calls?|tool_uses|function_call|functionCall|thoughts?"
_OBJECT = rf"""\{{\s{{0,40}}["'](?:{_NAME_KEYS}|{_ARGUMENT_KEYS}|{_OTHER_KEYS})["']\s?:"""
_LEAD = r"(?:```\w{0,12}\s{0,40})?(?:\[\s{0,40})?"
_CALL_LANGUAGE = re.compile(r"tool_\w+")
_NEAR_CHARS = 200


class WrittenCalls:
    """Finds written calls of the tools that were offered."""

    def __init__(self, tools: Sequence[str]) -> None:
        name = rf"(?:functions\.|default_api\.)?(?:{'|'.join(map(re.escape, tools))})"
        arguments = r"""\(\s{0,40}(?:\w{1,64} ?=|[{"')])|(?:\[ARGS\]|:\d{1,4}| ?)\{\s{0,40}["}]"""
        call = (
            rf"\[?(?:print\()?{name}(?:{arguments})|call:{name}[({{]|Action: ?{name}\s{{1,40}}Action Input:"
        )
        expression = rf"(?<![^\n])(?:```\w{{0,12}}\s{{1,40}})?(?:{call})"
        self.sign = rf"{_LEAD}(?:{_MARK}|{_OBJECT})|{expression}"
        """A pattern with which every written call starts. Some harmless text matches it too."""
        self._sign = re.compile(self.sign)
        self._token = re.compile(
            rf"{INLINE_CODE}|(?P<mark>{_MARK})|(?P<object>{_OBJECT})|(?P<expression>{expression})"
        )
        self._name = re.compile(rf"(?<![A-Za-z0-9_-]){name}(?![A-Za-z0-9_-])")
        self._payload = re.compile(rf"\s*+(?:[{{\[]|<(?!/)|{name}\b|\Z)|[\w=\r\n]")
        self._named = re.compile(rf"""["'](?:{_NAME_KEYS})["']\s*+:\s*+["']{name}["']""")
        self._has_arguments = re.compile(rf"""["'](?:{_ARGUMENT_KEYS})["']\s*+:\s*+(?:[{{\["']|null)""")
        self._name_alone = re.compile(rf'\s*+\{{\s*+"name"\s*+:\s*+"{name}"\s*+\}}\s*+')

    def start_in(self, text: str) -> int | None:
        """Where the first written call starts. A call that is only mentioned, or is of another tool, does not count."""
        if not self._sign.search(text):
            return None
        parts = [part for part in split_at_fences(text) if part.body.strip()]
        for part in parts:
            for start in self._starts(text, part, is_alone=len(parts) == 1):
                if part.language is not None:
                    return max(text.rfind("```", 0, part.start), text.rfind("~~~", 0, part.start))
                before = text[:start].rstrip()
                return len(before) - 1 if before.endswith("[") else start
        return None

    def _starts(self, text: str, part: Part, is_alone: bool) -> Iterator[int]:
        is_prose, has_object = part.language is None, False
        for token in self._token.finditer(text, part.start, part.end):
            start, end = token.span()
            if token["mark"]:
                is_ours = is_prose or self._name.search(text, end, min(part.end, end + _NEAR_CHARS))
                is_call = bool(is_ours and self._payload.match(text, end, part.end))
            elif token["object"] and not has_object:
                has_object = True
                is_call = bool(self._name_alone.fullmatch(part.body)) or all(
                    key.search(text, start, part.end) for key in (self._named, self._has_arguments)
                )
            else:  # In a program, a function may well have a tool's name.
                is_bare = is_prose or is_alone or _CALL_LANGUAGE.fullmatch(part.language or "")
                is_call = bool(token["expression"] and is_bare)
            if is_call:
                yield start
