"""The parameters of the memory node."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.context import ConsolidationMode, Format, Recall
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.usage import UNKNOWN_MODEL, Usage
from tembory_nodes.messages.codecs import as_item
from tembory_nodes.nodes.base import PauseFor, StoreParameters
from tembory_nodes.nodes.bursts import MergeWait


class Advanced(CamelModel):
    budget_chars: int | None = Field(default=None, ge=1)
    """The most characters in the context. The default is the project's, which starts at 20,000."""
    format: Format = "contract"
    """The shape of the context: `agent-context/2` as JSON, one text, or a provider's messages."""
    persistence: Literal["mandatory", "best_effort"] = "mandatory"
    """With `best_effort` a failed write is no error, and its cause is in `diagnostics`."""
    diagnostics: bool = True
    """Put `diagnostics` in the result of a read."""
    consolidation: ConsolidationMode = "threshold"
    """When a read folds new turns into the summary."""


class Embedding(CamelModel):
    model: str | dict[str, Any]
    """A preset's name, a preset, or `fastembed/MODEL` for a local model."""
    space: str
    """`provider/model/revision`. Vectors of different spaces never mix."""


class Tokens(CamelModel):
    model: str = UNKNOWN_MODEL
    """The model's name."""
    input: int = Field(default=0, ge=0)
    """The tokens that the model read, including `cached` and `cacheWrites`."""
    output: int = Field(default=0, ge=0)
    """The tokens that the model wrote, including its reasoning."""
    cached: int = Field(default=0, ge=0)
    """The part of the input that came from the provider's cache."""
    cache_writes: int = Field(default=0, ge=0)
    """The part of the input that was put into that cache."""
    total: int | None = None
    """Ignored, so that a chat result's `tokens` can be passed as it is."""

    def usage(self) -> Usage:
        return Usage.parse(self.model_dump(exclude={"total"}), "parameter 'tokens'")


class FrameSelection(CamelModel):
    item_index: int | None = Field(default=None, ge=0)
    """The agent's item. The default is this item's own index."""
    agent: str | None = None
    """The agent node's name, if the frame holds several agents."""
    run: int | None = Field(default=None, ge=0)
    """The agent's run, if the frame holds several."""


class MemoryParameters(StoreParameters, FrameSelection):
    result_fields = (
        *("context", "diagnostics", "conversationId", "conversationField", "key", "output"),
        *("duplicate", "receipt", "turnId", "revision", "warnings"),
        *("input", "pause", "resumed", "setAside"),
    )

    operation: Literal["read", "open", "write", "append", "pause", "resume", "handover", "rewind"] = "read"
    """`read` gives the context. `open` also takes the conversation's turn, until a `write` stores it.
    `append` stores one side's message. `pause` gives the conversation to a person, `handover` asks for one,
    and `resume` gives it back. `rewind` sets turns aside."""
    data_variable: str = Field(default="memory", min_length=1)
    """The field of the item that receives the result."""
    key: str | None = Field(default=None, min_length=1)
    """The message's own id: one key stores one turn. The default is a messaging platform's message id, or
    else derives from the execution, the node and the input."""
    input: Any = None
    """What the user said. The default is the item's `chatInput`, `input` or a webhook's message text."""
    query: str | None = None
    """The text that old turns are recalled by. The default is the input. An empty query recalls nothing."""
    recall: Recall = "conversation"
    """With `user`, also recall from the other conversations of `userId`. A group never gets those."""
    output: Any = None
    """What the agent answered. The default is the item's `output`."""
    tools: list[ToolCall] | None = None
    """The turn's tool calls, in order."""
    tokens: list[Tokens] | Tokens | None = None
    """What the turn's model calls used, for a `write`. A chat node inside an open turn reports its own."""
    frame: Any = None
    """An n8n agent's execution frame, or a list of its passes, to take the tool calls from."""
    messages: list[Annotated[dict[str, Any], BeforeValidator(as_item)]] | None = None
    """One turn as plain messages, in OpenAI's, Anthropic's or LangChain's shape."""
    history_variable: str | None = Field(default=None, min_length=1)
    """A field in the shape of the chat node's `history`. A read fills it, and a write stores its last turn."""
    status: Literal["completed", "failed"] = "completed"
    """A `failed` turn is kept with the tools that ran, and leaves its key free for the retry."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Stored with the turn."""
    expected_revision: int | None = Field(default=None, ge=0)
    """Refuse the write unless the conversation is at this revision."""
    objective: str | None = None
    """What the agent is for. It steers the summary."""
    summary_model: str | dict[str, Any] | None = None
    """A preset's name, or a preset. Without one here or in the settings, summaries are extractive."""
    embedding: Embedding | None = None
    """Turns vector recall on."""
    consolidation_timeout: float = Field(default=60_000, gt=0, le=86_400_000)
    """How long a summary may take, in milliseconds."""
    wait_timeout: float = Field(default=300_000, ge=0, le=86_400_000)
    """How long `open` waits for another turn of the conversation before it leaves by `busy`, in milliseconds.
    `rewind` waits as long, and then fails."""
    merge_wait: MergeWait = 0
    """With `open`, messages that follow each other within this many milliseconds become one turn."""
    text: Any = None
    """The message to `append`. The default is the item's text, such as that of a colleague's echo."""
    role: Literal["staff", "user", "assistant"] | None = None
    """Whose message is appended. The default is `staff`, unless a webhook says that a customer or a bot wrote it."""
    author: str | None = None
    """The colleague who writes, pauses or rewinds. The default is an echo's sender, else the execution's user."""
    pause_for: PauseFor | None = None
    """A `pause` or `handover` ends by itself after this many milliseconds. By default it lasts until a `resume`."""
    reason: str = ""
    """What a `handover` tells the colleague."""
    turn_id: str | int | None = None
    """The first turn that a `rewind` sets aside, such as `t12`."""
    advanced: Advanced = Field(default_factory=Advanced)
    """Budget, format, persistence and diagnostics."""

    @model_validator(mode="after")
    def _fit_the_operation(self) -> Self:
        if self.operation == "rewind" and self.turn_id is None:
            raise ValueError("Parameter 'turnId' is required for a rewind")
        if self.merge_wait and self.operation != "open":
            raise ValueError("Parameter 'mergeWait' needs the operation open")
        return self
