"""Whether a script only computes. It is not run, so any name that could reach outside counts against it."""

import re

from tembory_nodes.n8n.kinds.verdict import ToolKind, may_act, reads
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_COMMENT_LINE = re.compile(r"^[ \t]*(?://|#).*", re.M)
_PURE_IMPORT = re.compile(
    r"^[ \t]*(?:import (?:{0})[ \t\r]*$|from (?:{0}) import\b)".format(
        "json|math|re|random|datetime|time|statistics|decimal|collections|itertools|string|zoneinfo"
    ),
    re.M,
)
_REACHES_OUT = re.compile(
    r"\b(?:helpers|axios|XMLHttpRequest|WebSocket|globalThis|constructor|customData|__import__|import)\b"
    r"|\b(?:fetch|require|eval|Function|open|getattr)\s*\(|(?<!\.)\bexec\s*\(|\b(?:this|process)\s*[.\[]\S|=\s*this\b"
    r"|[sS]taticData|\$https?\b|\$request\b|httpRequest"
)


def kind_of_code(node: WorkflowNode) -> ToolKind:
    python = "python" in (text_at(node.parameters, "language") or "")
    source = text_at(node.parameters, "pythonCode" if python else "jsCode")
    if not source or source.startswith("="):
        return may_act("code that the export does not show")
    if _REACHES_OUT.search(_PURE_IMPORT.sub("", _COMMENT_LINE.sub("", source))):
        return may_act("code that may reach outside")
    return reads("code that only computes")
