"""The export format: one JSON object per conversation."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tembory_nodes.contract.actions import Action, Scope
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.notices import NoticeType
from tembory_nodes.contract.turns import Pause, Turn
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import JsonObject, Moment, Name, to_json_value
from tembory_nodes.store.packing import content_hash, key_hash
from tembory_nodes.store.types import Count, Fact, SetAside, Summary, Vectors, WaitingMessage

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class ArchivedTurn(Model):
    revision: Annotated[Count, Field(ge=1)]
    key_hash: Digest
    content_hash: Digest
    turn: Turn | None
    """None once it has expired, or is set aside. Its key stays used."""
    vectors: list[Vectors] = Field(default_factory=list)
    more_key_hashes: list[Digest] = Field(default_factory=list)
    """The key hashes of the other messages, if the turn answered a burst."""


class SetAsideTurn(Model):
    revision: Annotated[Count, Field(ge=1)]
    turn: Turn
    set_aside: SetAside


class ArchivedAction(Model):
    action: Action
    scope: Scope
    call_hash: Name
    exact_hash: Name
    approved: bool = False
    values_hash: Name | None = None
    lapses_at: Moment | None = None
    unrecorded: bool = False
    """A worker has run it, and has yet to write its turn."""
    argument_types: list[Name] = Field(default_factory=list)


class StoppedCall(Model):
    id: Name
    tool: Name
    status: Literal["repeat", "similar", "in_progress", "unknown"]
    user: Name | None = None
    at: Moment


class ArchivedModelCall(Usage):
    id: Name
    at: Moment
    user: Name | None = None
    revision: Count | None = None
    is_summary: bool = False


class ArchivedNotice(Model):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    """It is sent as a header."""
    type: NoticeType
    timestamp: Moment
    user: Name | None = None
    data: JsonObject
    delivered_to: list[Name] = Field(default_factory=list)


class ArchivedCall(Model):
    key_hash: Digest
    call_hash: Name
    occurrence: Count
    action: Name


class Archive(Model):
    """A conversation with all that derives from it. Search terms are rebuilt on import."""

    format: Literal["tembory-export/1"] = "tembory-export/1"
    conversation: Name
    aliases: list[Name] = Field(default_factory=list)
    is_group: bool = False
    """This is stored because the turns may not show it, once the other users' turns are erased or have expired."""
    turns: list[ArchivedTurn] = Field(default_factory=list)
    set_aside: list[SetAsideTurn] = Field(default_factory=list)
    inbox: list[WaitingMessage] = Field(default_factory=list)
    pause: Pause | None = None
    summary: Summary | None = None
    facts: list[Fact] = Field(default_factory=list)
    actions: list[ArchivedAction] = Field(default_factory=list)
    calls: list[ArchivedCall] = Field(default_factory=list)
    stopped_calls: list[StoppedCall] = Field(default_factory=list)
    model_calls: list[ArchivedModelCall] = Field(default_factory=list)
    """An import takes the tokens from here. Those in the turns are sums of these."""
    notices: list[ArchivedNotice] = Field(default_factory=list)

    @classmethod
    def of(cls, conversation: str, turns: dict[str, Turn]) -> Self:
        """An archive of turns from elsewhere, by their write keys."""
        archived = [
            ArchivedTurn(
                revision=revision,
                key_hash=key_hash(key).hex(),
                content_hash=content_hash(turn).hex(),
                turn=turn,
            )
            for revision, (key, turn) in enumerate(turns.items(), start=1)
        ]
        return cls(conversation=conversation, turns=archived)

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        revisions = [0, *(archived.revision for archived in self.turns)]
        if revisions != sorted(set(revisions)):
            raise ValueError("the turns' revisions must rise")
        set_aside = [archived.revision for archived in self.set_aside]
        with_text = [archived.revision for archived in self.turns if archived.turn] + set_aside
        if len(with_text) != len(set(with_text)):
            raise ValueError("two turns have the same revision")
        if self.summary and self.summary.through > max(revisions + set_aside):
            raise ValueError("the summary covers turns that are not there")
        return self

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_value(self.model_dump()))
