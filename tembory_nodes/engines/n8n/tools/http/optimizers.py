"""The option Optimize Response, which cuts an answer down to what the model needs."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import at_path, json_or
from tembory_nodes.n8n.expressions import UNDEFINED
from tembory_nodes.n8n.scope import defined
from tembory_nodes.n8n.shapes import Object, text_at

if TYPE_CHECKING:
    from bs4 import BeautifulSoup, Tag

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = (
    *_HEADINGS, "article", "aside", "blockquote", "br", "div", "footer", "form", "header", "hr", "li", "main",
    "nav", "ol", "p", "pre", "section", "table", "td", "th", "ul",
)  # fmt: skip
_UNSEEN = "script, style, noscript, template"


def pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def optimized(body: Any, settings: Object) -> Any:
    """Raises InvalidInput if the body is not of the kind that the author expects."""
    kind = settings.get("responseType", "json")
    if not settings.get("optimizeResponse"):
        return body
    if kind == "json":
        return _fields(json_or(None, body) if isinstance(body, str) else body, settings)
    text = body if isinstance(body, str) else "" if body is UNDEFINED else pretty(body)
    text = _elements(text, settings) if kind == "html" else _article(text)
    limit = settings.get("maxLength", 1000) if settings.get("truncateResponse") else 0
    return text[: int(limit)] if isinstance(limit, int | float) and limit > 0 else text


def _steps_of(path: str) -> list[str | int]:
    """Split a path such as `a.b[0].c` as lodash does."""
    steps = [step.strip("'\"") for step in re.findall(r"[^.\[\]]+", path)] or [path]
    return [int(step) if re.fullmatch(r"0|[1-9][0-9]{0,3}", step) else step for step in steps]


def put(target: Object, path: str, value: Any) -> None:
    """Set the value at the path, creating the objects and lists that lead to it."""
    steps = _steps_of(path)
    holder: Any = target
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        key: Any = step if isinstance(holder, list) else str(step)
        if isinstance(holder, dict):
            holder.setdefault(key, UNDEFINED)
        elif isinstance(step, int):
            holder += [UNDEFINED] * (step + 1 - len(holder))
        else:
            return
        if following is None:
            holder[key] = value
        elif not isinstance(holder[key], dict | list):
            holder[key] = [] if isinstance(following, int) else {}
        holder = holder[key]


def _fields(body: Any, settings: Object) -> list[Any]:
    if not isinstance(body, dict | list):
        raise InvalidInput("The tool expects a JSON object or a list of them")
    if (name := text_at(settings, "dataField")) and isinstance(body, list):
        body = [entry.get(name) if isinstance(entry, dict) else None for entry in body]
    elif name and isinstance(body, dict):
        if name not in body:
            raise InvalidInput(f"The tool expects a field '{name}'")
        body = body[name]
    entries = body if isinstance(body, list) else [body]
    given = settings.get("fields", "")
    paths = [str(path).strip() for path in (given if isinstance(given, list) else str(given).split(","))]
    if settings.get("fieldsToInclude") == "selected":
        return [_selected(entry, paths) for entry in entries]
    if settings.get("fieldsToInclude") == "except":
        for entry in entries:
            for *way, last in map(_steps_of, paths):
                if isinstance(holder := at_path(entry, *way), dict):
                    holder.pop(str(last), None)
    return entries


def _selected(entry: Any, paths: Sequence[str]) -> Any:
    chosen: Object = {}
    for path in paths:
        put(chosen, path, at_path(entry, *map(str, _steps_of(path)), default=UNDEFINED))
    return defined(chosen)


def _page(html: str) -> "BeautifulSoup":
    from bs4 import BeautifulSoup

    # Without a body tag, Beautiful Soup warns about text that resembles a URL or XML.
    return BeautifulSoup(html if re.search("<body", html, re.IGNORECASE) else f"<body>{html}", "lxml")


def _select(within: "Tag", selector: str) -> "Sequence[Tag]":
    with suppress(Exception):  # The exception classes belong to soupsieve, which is no direct dependency.
        return within.select(selector)
    raise InvalidInput(f"The tool's CSS selector {selector!r} is not valid")


def _elements(html: str, settings: Object) -> str:
    texts = []
    for element in _select(_page(html), text_at(settings, "cssSelector") or "body"):
        if settings.get("onlyContent"):
            text = _content(copy(element), (text_at(settings, "elementsToOmit") or "").strip(", "))
        else:
            text = re.sub(r"[\r\n]", "", _inner_html(element))
        texts.append(" ".join(text.split()))
    return pretty(texts)


def _inner_html(element: "Tag") -> str:
    from bs4.dammit import EntitySubstitution
    from bs4.formatter import HTMLFormatter

    class AsWritten(HTMLFormatter):
        def attributes(self, tag: "Tag") -> Any:
            return tag.attrs.items()

    formatter = AsWritten(EntitySubstitution.substitute_xml, void_element_close_prefix="")
    return element.decode_contents(formatter=formatter)


def _content(element: "Tag", omitted: str) -> str:
    for unwanted in _select(element, f"{_UNSEEN}, {omitted}" if omitted else _UNSEEN):
        unwanted.extract()
    for link in element.select("a[href]:not([href^='#'])"):
        link.append(f" [{str(link['href']).removeprefix('mailto:')}]")
    for image in element.select("img[src]"):
        image.replace_with(f"{image.get('alt', '')} [{image['src']}]")
    for entry in element.select("ul > li"):
        entry.insert(0, "* ")
    for block in element.find_all(_BLOCKS):
        block.insert(0, " ")
        block.append(" ")
    return element.get_text()


def _article(html: str) -> str:
    page = _page(html)
    for unwanted in page.select(f"{_UNSEEN}, head, nav, aside, footer, [hidden]"):
        unwanted.extract()
    articles = page.select("article")
    return (articles[0] if len(articles) == 1 else page.select_one("main") or page).get_text()
