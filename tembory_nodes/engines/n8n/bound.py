"""A Python function that stands in for a tool node."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from tembory_nodes.contract.actions import Claim
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.execution import Execution
from tembory_nodes.plugins.subnode import SubNode
from tembory_nodes.plugins.tools import Tool


class Binding:
    """Calls a bound function with the model's arguments by name. A parameter of type `SubNode` gets the node."""

    def __init__(self, given: Tool | Callable[..., Any]) -> None:
        self.tool = Tool(given.function if isinstance(given, Tool) else given, name="function")
        self.node_parameter = next((name for name, kind in self.tool._types.items() if kind is SubNode), None)

    def mismatch(self, offered: Collection[str]) -> str | None:
        """Why the function can't take these arguments, or None. A function that takes the node may ignore any
        of them.
        """
        schema = self._with(None).parameters
        listed = ", ".join(offered) or "nothing"
        if unfilled := [name for name in schema.get("required", ()) if name not in offered]:
            return f"Its function needs `{unfilled[0]}`, and the model sends {listed}. Rename that parameter."
        takes_any = self.node_parameter or schema.get("additionalProperties")
        if not takes_any and (unknown := [name for name in offered if name not in schema["properties"]]):
            return f"The model sends {listed}, and its function has no parameter `{unknown[0]}`. Add that."
        return None

    def run(
        self, arguments: Mapping[str, Any], node: Callable[[], SubNode], claim: Claim, execution: Execution
    ) -> Any:
        tool = self._with(node() if self.node_parameter else None)
        schema = tool.parameters
        if not schema.get("additionalProperties"):
            arguments = {name: value for name, value in arguments.items() if name in schema["properties"]}
        try:
            checked = tool.check(arguments)
        except InvalidInput as error:
            raise ToolFailed(str(error)) from None
        return tool.run(checked, None, claim, execution)

    def _with(self, node: SubNode | None) -> Tool:
        if self.node_parameter is None:
            return self.tool
        return Tool(partial(self.tool.function, **{self.node_parameter: node}), name=self.tool.name)
