"""The formatting that text has, from its own properties and from its styles."""

from collections.abc import Iterable

from tembory_nodes.chat.documents.package import Element

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"

Properties = dict[str, str]

_RUN_PROPERTIES = [
    f"{W}{name}" for name in ("vertAlign", "position", "sz", "strike", "dstrike", "vanish", "rFonts")
]


def value(parent: Element | None, name: str, default: str = "") -> str:
    """The value of a child such as <w:start w:val="3"/>. A child without a value is a switch that is on."""
    child = None if parent is None else next(parent.iterchildren(W + name), None)
    return default if child is None else child.get(f"{W}val", "1")


def is_on(setting: str | None) -> bool:
    return bool(setting) and setting not in ("0", "false", "off")


def run_properties(properties: Element | None) -> Properties:
    found = {}
    for child in () if properties is None else properties.iterchildren(*_RUN_PROPERTIES):
        if child.tag != f"{W}rFonts":
            found[child.tag.removeprefix(W)] = child.get(f"{W}val", "1")
        elif font := child.get(f"{W}ascii"):
            found["font"] = font
    return found


def list_properties(properties: Element | None) -> Properties:
    numbering = None if properties is None else next(properties.iterchildren(f"{W}numPr"), None)
    if numbering is None:
        return {}
    return {name: found for name in ("numId", "ilvl") if (found := value(numbering, name))}


class Styles:
    def __init__(self, roots: Iterable[Element]) -> None:
        self._styles = {style.get(f"{W}styleId"): style for root in roots for style in root.iter(f"{W}style")}
        self._resolved: dict[str, Properties] = {"": {}}

    def __getitem__(self, name: str) -> Properties:
        """A style's properties, with those that it inherits."""
        if name not in self._resolved:
            self._resolved[name] = {}  # A style may be based on itself.
            if (style := self._styles.get(name)) is not None:
                own = run_properties(style.find(f"{W}rPr")) | list_properties(style.find(f"{W}pPr"))
                self._resolved[name] = self[value(style, "basedOn")] | own
        return self._resolved[name]
