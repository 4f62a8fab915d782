"""Keeps the model's arguments from sending a request to a host or path that the tool's author did not write.

The URL is filled in twice: once with the real arguments, and once with a mark in place of each. The text
around the marks is then the author's, however the expressions have assembled it.
"""

import re
from urllib.parse import unquote

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import with_leaves
from tembory_nodes.engines.n8n.tools.http.templates import Arguments, Gap, Template, filled

# The mark is chosen to survive trimming, escaping and a change of case.
_MARK = "zqxj" * 4
_NOTHING = "\0"
_TRACE_OF_MARK = re.compile("zqx|qxj|xjz|jzq")
_ORIGIN = re.compile(r"(https?://)[/\\]*([^/\\?#]*)", re.IGNORECASE)
_OPENING_ARGUMENT = re.compile(r"[\s(]*(?:/\*.*?\*/\s*)?\$fromAI", re.IGNORECASE)


def address(template: Template, arguments: Arguments) -> str:
    """Raises InvalidInput if the arguments lead out of the author's host or path."""
    url = _tidy(filled(template, arguments))
    if not _ORIGIN.match(url):
        raise InvalidInput("The URL is missing or not valid. It must start with http:// or https://.")
    if not arguments or all(isinstance(part, str) for part in template):
        return url
    marked = _marked(template, arguments, set(arguments))
    if not _fits(url, marked):
        # An argument that only selects among texts that the author wrote may select the host too.
        shown = {name for name in arguments if not _only_chooses(template, arguments, name)}
        if not _fits(url, marked := _marked(template, arguments, shown)):
            raise InvalidInput(
                "The arguments would send the request to another host than the tool's own. "
                "Give plain values, without a host or a port.",
                code="host_not_allowed",
            )
    if not marked.startswith(_MARK) and _steps_up(url) > _steps_up(marked):
        raise InvalidInput("The arguments would lead out of the tool's path. Give values without `..`.")
    return url


def after_origin(url: str) -> tuple[str, str]:
    """Split the URL into its scheme and host, and the rest."""
    origin = _ORIGIN.match(url)
    end = origin.end() if origin else 0
    return url[:end], re.sub(r"^\\", "/", url[end:])


def _tidy(url: str) -> str:
    """Remove the white space that a browser would ignore."""
    return re.sub(r"[\t\r\n]", "", url).strip()


def _marked(template: Template, arguments: Arguments, names: set[str]) -> str:
    marks = {
        name: with_leaves(value, lambda leaf: leaf if leaf is None or isinstance(leaf, bool) else _MARK)
        if name in names
        else value
        for name, value in arguments.items()
    }
    text = ""
    for part in template:
        if isinstance(part, str):
            text += part
            continue
        try:
            piece = part.text(marks)
        except InvalidInput:
            piece = ""
        if not piece and part.text(arguments):
            # The expression gives nothing for a mark, though it does for the real arguments.
            piece = _MARK if text.strip(f" {_NOTHING}") else _opening(part)
        # If the item lacks the URL's start, keep that place filled, so that the model can't supply the host.
        text += piece if piece or text else _NOTHING
    return re.sub(f"^{_NOTHING}(?=http)", "", _tidy(text).lower())


def _opening(gap: Gap) -> str:
    if _OPENING_ARGUMENT.match(gap.source):
        return _MARK
    opening = gap.opening()
    return f"{opening}?{_MARK}" if opening else ""  # The `?` ends the host, because what follows is unknown.


def _only_chooses(template: Template, arguments: Arguments, name: str) -> bool:
    is_word = re.fullmatch(r"[\w -]*", str(arguments[name]))
    return bool(is_word) and not _TRACE_OF_MARK.search(_marked(template, arguments, {name}))


def _fits(url: str, marked: str) -> bool:
    if marked.startswith(f"{_MARK}://"):  # Only the scheme is left to the model.
        marked = url.lower().partition("://")[0] + marked.removeprefix(_MARK)
    if marked.startswith(_MARK):
        return True
    given, written = _ORIGIN.match(url.lower()), _ORIGIN.match(marked)
    if not given or not written or given[1] != written[1]:
        return False
    before, mark, after = written[2].partition(_MARK)
    if not mark:
        return given[2] == before
    if re.search(r"[\w\]]$", before) and after.count(".") < 2:
        return given[2] == before  # The author wrote a whole host, so the argument belongs in the path.
    if not before and not after.replace(_MARK, ""):
        return True
    # Runs of marks are joined, so that matching takes no time on a long host.
    pattern = r"[\w.-]*".join(map(re.escape, re.split(f"(?:{_MARK})+", written[2])))
    return len(given[2]) < 300 and re.fullmatch(pattern, given[2], re.ASCII) is not None


def _steps_up(url: str) -> int:
    """Count the `..` segments, including those that only some servers would see: encoded, or before a
    semicolon.
    """
    path = unquote(re.split(r"[?#]", url)[0])
    return sum(segment.partition(";")[0] == ".." for segment in re.split(r"[/\\]", path))
