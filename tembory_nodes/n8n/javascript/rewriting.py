"""Turns an expression into plain JavaScript.

n8n's methods can't live on prototypes: `null.isEmpty()` works, and `$json.values` must stay undefined.
So `a.b(c)` becomes `__method(a, "b")(c)`, and the runtime decides whose method that is.
"""

import re
from functools import lru_cache
from itertools import pairwise

from tembory_nodes.n8n.javascript.syntax import KEYWORDS, BadSyntax, Token, tokens_of

_NO_VALUE = KEYWORDS | {"if", "for", "while", "switch", "catch", "function", "super"}


@lru_cache(maxsize=512)
def rewrite(code: str, *, watch_parts: bool = False, like_n8n: bool = False) -> str:
    """The plain JavaScript. With `watch_parts`, each concatenated value passes through `__part`. Raises BadSyntax."""
    tokens = tokens_of(code)
    if like_n8n:
        _add_stray_spaces(tokens)
    # Like n8n, evaluate only the first statement.
    end = next((index for index, token in enumerate(tokens) if token.text == ";"), None)
    if all(token.kind == "space" for token in tokens[:end]):
        raise BadSyntax("The expression is empty")
    return _Rewriter(tokens[:end], watch_parts).run()


def _add_stray_spaces(tokens: list[Token]) -> None:
    """In a template literal, n8n puts a space before a `${` that follows a line break and a word or nothing."""
    for token in tokens:
        _add_stray_spaces(token.inside)
    for token, following in pairwise(tokens):
        if following.text == "${" and token.kind == "text":
            text = token.text.replace("\\\\", "/").replace("\n", "\\n")
            if "\\n" in text and re.fullmatch(r"[\w$]", text[-1], re.ASCII):
                token.text += " "


def _watcher(part: Token) -> str:
    is_conditional = part.text == "$if" or any(token.text == "?" for token in part.inside)
    return "__optionalPart" if is_conditional else "__part"


class _Rewriter:
    """Rewrites the tokens inside one pair of brackets."""

    def __init__(self, tokens: list[Token], watch_parts: bool) -> None:
        self.watch_parts = watch_parts
        self.tokens: list[Token] = []
        self.gaps = [""]
        """The space before each token, and after the last."""
        for token in tokens:
            if token.kind == "space":
                self.gaps[-1] = "\n" if "\n" in token.text + self.gaps[-1] else " "
            else:
                self.tokens.append(token)
                self.gaps.append("")
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        index = self.position + ahead
        return self.tokens[index] if 0 <= index < len(self.tokens) else Token("", "")

    def take(self) -> str:
        token = self.peek()
        self.position += 1
        if token.kind != "group":
            return token.text
        inside = _Rewriter(token.inside, self.watch_parts).run()
        if token.text == "${" and self.watch_parts:
            inside = f"{_watcher(token)}(({inside}))"
        return token.text + inside + token.closer

    def run(self) -> str:
        texts = []
        while self.position < len(self.tokens):
            texts.append(self.gaps[self.position])
            token = self.peek()
            if token.kind in ("symbol", "text") or token.text == "${":
                texts.append(self.take())
            elif self.is_at_typeof_name():
                self.take()
                texts.append(f"__typeOf(() => {self.take()})")
            elif token.text in _NO_VALUE and token.text != "new":
                texts.append(self.take())
                if token.text not in KEYWORDS and self.peek().text == "(":
                    texts.append(self.take())
            else:
                texts.append(self.operand())
        return "".join(texts) + self.gaps[-1]

    def is_at_typeof_name(self) -> bool:
        is_bare = self.peek(1).kind == "name" and self.peek(2).text not in (".", "?.", "(", "[", "`")
        return self.peek().text == "typeof" and is_bare and self.peek(1).text not in _NO_VALUE

    def operand(self) -> str:
        start, after_plus = self.position, self.peek(-1).text == "+"
        chain = self.take() if self.peek(-1).text == "." else self.chain()
        is_literal = self.position == start + 1 and self.tokens[start].kind == "literal"
        is_glued = (after_plus or self.peek().text == "+") and self.peek().text not in ("++", "--")
        if self.watch_parts and is_glued and not is_literal:
            return f"{_watcher(self.tokens[start])}({chain})"
        return chain

    def chain(self) -> str:
        """A value with the members and calls that follow it."""
        text, is_optional = self.primary(), False
        while True:
            token = self.peek()
            is_optional |= token.text == "?."
            if token.text in (".", "?.") and self.peek(1).kind == "name":
                dot, name = self.take(), self.take()
                if self.peek().text != "(" or name.startswith("#"):
                    text += dot + name
                elif is_optional:
                    text = f'__optionalMethod({text}, "{name}")?.'
                else:
                    text = f'__method({text}, "{name}")'
            elif token.text in ("?.", "(", "[", "`"):
                text += self.take()
            else:
                return text

    def primary(self) -> str:
        if self.peek().text == "$if" and self.peek(1).text == "(":
            return self.conditional()
        text = self.take()
        if text == "new" and self.peek().kind == "name":
            text += " " + self.take()
            while self.peek().text == "." and self.peek(1).kind == "name":
                text += self.take() + self.take()
        elif text == "String" and self.watch_parts and self.peek().text == "(":
            text = f"String(__part{self.take()})"
        return text

    def conditional(self) -> str:
        """`$if` evaluates only the branch that it gives."""
        arguments: list[list[Token]] = [[]]
        for token in self.peek(1).inside:
            if token.text == ",":
                arguments.append([])
            else:
                arguments[-1].append(token)
        self.position += 2
        texts = [text for each in arguments if (text := _Rewriter(each, self.watch_parts).run()).strip()]
        if len(texts) < 2:
            raise BadSyntax("$if needs a condition and a value")
        condition, then, otherwise = [*texts, "false"][:3]
        return f"__same(({condition}) ? ({then}) : ({otherwise}))"
