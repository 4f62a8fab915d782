"""The Code tool, in JavaScript."""

import re

from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.values import as_text
from tembory_nodes.engines.n8n.lack import Lack
from tembory_nodes.engines.n8n.tools.base import NodeCall, ToolType
from tembory_nodes.n8n.expressions.wording import as_javascript_text
from tembory_nodes.n8n.javascript import run_code
from tembory_nodes.n8n.offers import takes_text
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_UNTOUCHED_CODE = "return query.toUpperCase()"
"""The code of a new node in n8n's editor. An export omits it, like any other default."""
_PROSE = re.compile(r"""//.*|/\*[\s\S]*?\*/|(['"])(?>\\.|(?!\1)[^\\\n])*+\1""")
_OUTSIDE = re.compile(
    r"(?<![\w$.])(?:(?:require|import|fetch|\$getWorkflowStaticData)(?=\s*\()"
    r"|(?:this\.helpers|\$helpers|helpers(?=\.(?:httpRequest|request)))\b|\$env\b|\$secrets\b)"
)


class Code(ToolType):
    def lack(self, node: WorkflowNode) -> Lack | None:
        if node.parameters.get("language", "javaScript") != "javaScript":
            problem = "is written in Python, which is not run from an export"
        elif found := _OUTSIDE.search(_PROSE.sub("''", _code(node))):
            problem = f"uses `{found[0]}`, but the sandbox has no modules, network, environment or storage"
        else:
            return None
        return Lack(node.name, f"'{node.name}' {problem}.", needs_function=True)

    def needs_javascript(self, node: WorkflowNode) -> bool:
        return True

    def run(self, call: NodeCall) -> str:
        query = call.arguments.get("input") if takes_text(call.node) else dict(call.arguments)
        code = _code(call.node) if query is not None else f"query = undefined; {_code(call.node)}"
        try:
            result = run_code(code, query, call.scope)
        except InvalidInput as error:
            # Sandboxed code can't have had an effect.
            raise ToolFailed(str(error), cause=error.code) from None
        if result is None:
            raise ToolFailed("The tool's code returned nothing. Its author must make it return a text.")
        return as_javascript_text(result) if isinstance(result, float) else as_text(result)


def _code(node: WorkflowNode) -> str:
    code = text_at(node.parameters, "jsCode")
    return _UNTOUCHED_CODE if code is None else code.removeprefix("=")
