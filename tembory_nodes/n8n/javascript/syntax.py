"""Reads as much of JavaScript's syntax as can be told from its tokens and brackets."""

import re
from dataclasses import dataclass, field

_MAX_NESTING = 200
KEYWORDS = {
    *("await", "case", "const", "delete", "do", "else", "in", "instanceof"),
    *("let", "new", "of", "return", "throw", "typeof", "var", "void", "yield"),
}
_STRING = r""" "(?>[^"\\]|\\.)*+" | '(?>[^'\\]|\\.)*+' """
_TOKEN = re.compile(
    rf"""(?P<space>\s+|//[^\n]*|/\*.*?(?:\*/|\Z))
       | (?P<literal>{_STRING}|0[box]\w+|(?:\d[\d_]*\.?[\d_]*|\.\d+)(?:e[-+]?\d+)?n?)
       | (?P<name>[\w$#]+)
       | (?P<symbol>\.\.\.|\?\?|\?\.(?!\d)|\+[+=]|--|=>|["'].*|.)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_REGEX = re.compile(r"/(?![*/])(?>[^/\\\[\n]|\\.|\[(?>[^\]\\\n]|\\.)*+\])++/\w*")
_TEMPLATE_TEXT = re.compile(r"(?>[^`\\$]|\\.|\$(?!\{))++", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "`": "`", "${": "}"}
NAME_LITERAL = rf"(?:{_STRING} | `(?>[^`\\$]|\\.)*+`)"
_NODE = re.compile(
    rf"(?<![\w$]) (?: (?: \$(?:items)?\s*\( | \$node\s*\[ ) \s*({NAME_LITERAL})\s*[,)\]] | \$node\.([\w$]+) )",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}


class BadSyntax(Exception):
    pass


@dataclass
class Token:
    kind: str
    """`space`, `literal`, `name`, `symbol`, a template's `text`, or a `group` in brackets."""
    text: str
    """For a group, this is its opening bracket."""
    inside: list["Token"] = field(default_factory=list)

    @property
    def closer(self) -> str:
        return _CLOSERS[self.text] if self.kind == "group" else ""


def tokens_of(code: str) -> list[Token]:
    """Raises BadSyntax if the brackets don't match."""
    groups, position, may_be_regex, after_dot = [Token("", "")], 0, True, False
    while position < len(code):
        token = _next_token(code, position, groups[-1].text == "`", may_be_regex)
        position += len(token.text)
        if token.kind == "symbol" and token.text == groups[-1].closer:
            groups.pop()
            may_be_regex = False
            continue
        if token.kind == "symbol" and token.text in (")", "]", "}"):
            raise BadSyntax(f"Unexpected token '{token.text}'")
        groups[-1].inside.append(token)
        if token.kind != "space":
            is_keyword = token.text in KEYWORDS and not after_dot
            may_be_regex = is_keyword or (token.kind == "symbol" and token.text not in ("++", "--"))
            after_dot = token.text in (".", "?.")
        if token.kind == "symbol" and token.text in _CLOSERS:
            token.kind = "group"
            groups.append(token)
        if len(groups) > _MAX_NESTING:
            raise BadSyntax(f"Nesting more than {_MAX_NESTING} deep")
    if len(groups) > 1:
        raise BadSyntax(f"A '{groups[-1].text}' is not closed before the first `}}}}`")
    return groups[0].inside


def _next_token(code: str, position: int, in_template: bool, may_be_regex: bool) -> Token:
    if in_template:
        if found := _TEMPLATE_TEXT.match(code, position):
            return Token("text", found[0])
        return Token("symbol", "${" if code[position] == "$" else code[position])
    if may_be_regex and (found := _REGEX.match(code, position)):
        return Token("literal", found[0])
    found = _TOKEN.match(code, position)
    assert found and found.lastgroup  # noqa: PT018  Any character is a symbol.
    return Token(found.lastgroup, found[0])


def has_variable(tokens: list[Token], name: str) -> bool:
    before = ["", *(token.text for token in tokens)]
    return any(
        (token.kind == "name" and token.text == name and previous not in (".", "?."))
        or has_variable(token.inside, name)
        for previous, token in zip(before, tokens, strict=False)
    )


def node_names(code: str) -> set[str]:
    """The nodes that the code names, but not in a comment or a string."""
    if not _NODE.search(code):
        return set()
    try:
        code = _without_prose(tokens_of(code))
    except BadSyntax:
        code = code[:100_000]
    return {found[2] or unquote(found[1]) for found in _NODE.finditer(code)}


def _without_prose(tokens: list[Token]) -> str:
    texts = []
    for token in tokens:
        is_prose = token.kind in ("literal", "text") and _NODE.search(token.text)
        if token.kind != "space" and not is_prose:
            texts.append(token.text + _without_prose(token.inside) + token.closer)
        else:
            texts.append(" ")
    return "".join(texts)


def unquote(literal: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        return _ESCAPES.get(found[3], found[3]) if found[3] else chr(int(found[1] or found[2], 16))

    text = _ESCAPE.sub(unescape, literal[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # Joins escaped pairs.
