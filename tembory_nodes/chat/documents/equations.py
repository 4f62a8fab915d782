"""Office's equations on one line, as in (a+b)/(2) and x^(2)."""

from tembory_nodes.chat.documents.package import Element, local_name

M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"

# A name in braces stands for the text of that child.
_FORMS = {
    "sSup": "{e}{sup}",
    "sSub": "{e}{sub}",
    "sSubSup": "{e}{sub}{sup}",
    "sPre": "{sub}{sup}{e}",
    "sup": "^({})",
    "sub": "_({})",
    "f": "({num})/({den})",
    "func": "{fName}({e})",
    "limLow": "{e}_({lim})",
    "limUpp": "{e}^({lim})",
    "bar": "bar({e})",
}
_SEPARATORS = {"m": "; ", "mr": ", ", "eqArr": "; ", "oMathPara": "\n"}


class _Parts(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return ""


def equation(element: Element) -> str:
    name = local_name(element)
    if name == "t":
        return element.text or ""
    children = [(local_name(child), child) for child in element]
    texts = [(tag, equation(child)) for tag, child in children if not tag.endswith(("Pr", "del", "moveFrom"))]
    parts, pieces = _Parts(texts), [text for _, text in texts]

    def setting(tag: str, default: str) -> str:
        found = element.find(f"{M}{name}Pr/{M}{tag}")
        return default if found is None else found.get(f"{M}val", default)

    match name:
        case "d":
            return setting("begChr", "(") + setting("sepChr", "|").join(pieces) + setting("endChr", ")")
        case "nary":
            return f"{setting('chr', '∫')}{parts['sub']}{parts['sup']}({parts['e']})"
        case "rad":
            return f"root({parts['deg']}, {parts['e']})" if parts["deg"] else f"√({parts['e']})"
        case "acc":
            return parts["e"] + setting("chr", "\u0302")
        case "f" if setting("type", "bar") == "noBar":
            return f"{parts['num']} over {parts['den']}"
        case "sup" | "sub":
            return _FORMS[name].format("".join(pieces)) if any(pieces) else ""
    return _FORMS[name].format_map(parts) if name in _FORMS else _SEPARATORS.get(name, "").join(pieces)
