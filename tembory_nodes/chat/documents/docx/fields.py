"""Fields and content controls: links, tick boxes and drop-down lists."""

import re
from dataclasses import dataclass

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.docx.styles import W, is_on, value
from tembory_nodes.chat.documents.package import Element

_W14 = "{http://schemas.microsoft.com/office/word/2010/wordml}"
_LINK = re.compile(r'\s*HYPERLINK\s+(?:"([^"]+)"|([^\s\\"]+))', re.IGNORECASE)


@dataclass
class _Field:
    form_value: str
    code: str = ""
    in_result: bool = False


class Fields:
    """The fields that are open. Each runs from a begin mark over its code and its result to an end mark."""

    def __init__(self) -> None:
        self._open: list[_Field] = []
        self.hide_text = False
        self.address = ""

    def add_code(self, code: str) -> None:
        if self._open:
            self._open[-1].code += code

    def step(self, mark: Element) -> str:
        """Handle a field's begin, separate or end mark. At the end of a form field, return the value that it
        shows.
        """
        shown = ""
        match mark.get(f"{W}fldCharType"):
            case "begin":
                self._open.append(_Field(_form_value(mark)))
            case "separate" if self._open:
                self._open[-1].in_result = True
            case "end" if self._open:
                shown = self._open.pop().form_value
        self.hide_text = any(field.form_value or not field.in_result for field in self._open)
        self.address = next(filter(None, (link_address(field.code) for field in self._open)), "")
        return shown


def link_address(code: str) -> str:
    return (found[1] or found[2]) if (found := _LINK.match(code)) else ""


def _form_value(begin: Element) -> str:
    if (box := begin.find(f"{W}ffData/{W}checkBox")) is not None:
        return marks.tick(is_on(value(box, "checked", value(box, "default"))))
    if (menu := begin.find(f"{W}ffData/{W}ddList")) is not None:
        entries = [entry.get(f"{W}val", "") for entry in menu.iter(f"{W}listEntry")]
        chosen = int(value(menu, "result", value(menu, "default", "0")))
        return entries[chosen] if 0 <= chosen < len(entries) else marks.NOT_FILLED_IN
    return ""


def control_value(control: Element) -> str:
    """The text for a tick box or an unfilled content control, whose own content would mislead. Otherwise
    empty.
    """
    properties = control.find(f"{W}sdtPr")
    if properties is None:
        return ""
    if (box := properties.find(f"{_W14}checkbox")) is not None:
        state = box.find(f"{_W14}checked")
        return marks.tick(state is not None and is_on(state.get(f"{_W14}val", "1")))
    if is_on(value(properties, "showingPlcHdr")):
        prompt = "".join(text.text or "" for text in control.iter(f"{W}t")).strip()
        return f"[not filled in: {prompt}]" if prompt else marks.NOT_FILLED_IN
    return ""
