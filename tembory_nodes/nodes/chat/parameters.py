"""The parameters of the chat node, and their checks."""

import json
import logging
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from tembory_nodes.chat.json_schemas import check_schema
from tembory_nodes.chat.output_schema import OutputSchema
from tembory_nodes.chat.tools.catalogue import find_tool
from tembory_nodes.chat.tools.tool_list import ToolEntry, ToolOverride
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.context import ConsolidationMode, Recall
from tembory_nodes.n8n.expressions import is_expression
from tembory_nodes.nodes.base import DataParameters, PauseFor, id_from, text_from
from tembory_nodes.nodes.bursts import MergeWait
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.presets import DAY_MS, Preset, find_preset

Text = Annotated[str, BeforeValidator(text_from)]
Id = Annotated[str, BeforeValidator(id_from)]
# An expression that gives nothing must not open the node to everyone.
Allowed = Annotated[list[str] | None, BeforeValidator(lambda names: [] if names is None else names)]
Milliseconds = Annotated[float, Field(ge=0, le=DAY_MS)]

logger = logging.getLogger(__name__)


class MemoryOptions(CamelModel):
    tools: bool = False
    """Give the model the memory tools: search, open a turn, remember and forget."""
    budget_chars: int | None = Field(default=None, ge=1)
    """The most characters of memory in the prompt. By default, the project's budget."""
    consolidation: ConsolidationMode = "threshold"
    """When turns are summarized."""
    consolidation_timeout: Milliseconds = 60_000
    """How long a summary may take, in milliseconds."""
    summary_model: str | Preset | None = None
    """The preset that writes summaries, if not the node's own."""
    objective: str | None = None
    """What summaries should serve, if not the system prompt."""
    user: Id | None = None
    """Whose conversation it is, for facts and actions that span conversations."""
    recall: Recall = "conversation"
    """With `user`, also recall from that user's other conversations. A group never gets those."""
    wait_timeout: Milliseconds = 300_000
    """How long to wait for the conversation's running turn, in milliseconds."""
    merge_wait: MergeWait = 0
    """Messages that follow each other within so many milliseconds get one answer."""
    handover: bool = False
    """Give the model the tool `ask_for_person`, which pauses the conversation and tells your people."""
    pause_for: PauseFor | None = None
    """That pause ends by itself after so many milliseconds. Without it, when someone resumes."""


class ChatParameters(DataParameters):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    preset: str | Preset | None = None
    """A preset's name, `PROVIDER/MODEL`, or a preset itself. By default, the preset named `default`."""
    pre_text: Text = ""
    """The start of the prompt."""
    text: Text = ""
    """The prompt."""
    post_text: Text = ""
    """The end of the prompt."""
    context: Text = ""
    """Follows the preset's context in the system message. Its variables are expanded."""
    context_file: Text = ""
    """A text, PDF or DOCX file to use in place of `context`."""
    use_input_variable: bool = False
    """Attach the documents in `inputVariable`."""
    input_variable: str = ""
    """The item's field, or binary property, that holds one document or a list of them."""
    skip_scanned_pages: bool = False
    """Read a PDF although some of its pages have no text. The model is told which."""
    history_variable: str = ""
    """The item's field that holds earlier entries, such as `answer.history`."""
    result_filter: Literal["", "text", "json", "xml", "code"] = ""
    """Deliver only the text, or the first JSON, XML or code. Any letter case will do."""
    output_schema: dict[str, Any] | SkipJsonSchema[type[BaseModel]] | None = None
    """A JSON Schema for the answer, or a pydantic class. The model gets one chance to repair an invalid answer."""
    deadline: float | None = Field(default=None, gt=0, le=DAY_MS)
    """How long one item may take in all, in milliseconds."""
    in_progress_after: Milliseconds | None = None
    """A call that takes longer, in milliseconds, leaves by `inProgress` with a handle."""

    tools: list[ToolEntry | str | SkipJsonSchema[Tool | Callable[..., Any]]] = Field(default_factory=list)
    """The tools that the model may call."""
    tool_overrides: dict[str, ToolOverride] | None = None
    """Changes to the list by tool name, which only a tool editor may make."""
    max_tool_rounds: int | None = Field(default=None, ge=1)
    """Lowers the host's limit on tool rounds."""

    allowed_users: Allowed = None
    """With this or `allowedGroups` set, everyone else is refused. Null counts as an empty list."""
    allowed_groups: Allowed = None
    """Groups whose members may run the node."""
    tool_editor_users: list[str] = Field(default_factory=list)
    """Users who may run the node with `toolOverrides`."""
    tool_editor_groups: list[str] = Field(default_factory=list)
    """Groups whose members may run the node with `toolOverrides`."""

    memory: bool | MemoryOptions = False
    """Read the conversation's context, and store this turn."""
    guard: bool | None = None
    """Guard each tool call against repeats. By default it is on when memory is."""
    conversation_id: Id | None = None
    """By default it is found in the item."""
    key: Id | None = None
    """Identifies the message, so that a retry or a redelivery gets the first answer."""

    @field_validator("result_filter", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) and not value.startswith("=") else value or ""

    @field_validator("output_schema", mode="before")
    @classmethod
    def _read_schema(cls, value: Any) -> Any:
        value = json.loads(value) if isinstance(value, str) and value.lstrip().startswith("{") else value
        if isinstance(value, Mapping):
            check_schema(dict(value))
        elif isinstance(value, type) and issubclass(value, BaseModel):
            OutputSchema.of(value)
        return value

    @model_validator(mode="after")
    def _pair_the_input_switch(self) -> Self:
        if self.use_input_variable and not self.input_variable:
            raise ValueError("Parameter 'inputVariable' is required with useInputVariable")
        if self.input_variable and "use_input_variable" not in self.model_fields_set:
            logger.warning("inputVariable is set and useInputVariable is not, so no document is attached.")
        return self

    @property
    def prompt(self) -> str:
        return "\n".join(part for part in (self.pre_text, self.text, self.post_text) if part)

    @property
    def memory_options(self) -> MemoryOptions | None:
        return MemoryOptions() if self.memory is True else self.memory or None

    @property
    def guarded(self) -> bool:
        return bool(self.memory) if self.guard is None else self.guard


def merges_bursts(parameters: Mapping[str, Any]) -> bool:
    """Whether `mergeWait` is set, judged before the parameters' expressions are evaluated."""
    memory = parameters.get("memory")
    return isinstance(memory, Mapping) and bool(memory.get("mergeWait") or memory.get("merge_wait"))


def check_names(parameters: Mapping[str, Any]) -> None:
    """Raise if this host lacks a named preset or tool. Expressions and overrides are checked at run time."""
    if _is_name(preset := parameters.get("preset")):
        find_preset(preset)
    tools = parameters.get("tools")
    for entry in tools if isinstance(tools, list) and not parameters.get("toolOverrides") else ():
        is_listed = isinstance(entry, dict) and entry.get("enabled", True) is True and not entry.get("mcp")
        if _is_name(name := entry.get("name") if is_listed else entry):
            find_tool(name)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and not is_expression(value)
