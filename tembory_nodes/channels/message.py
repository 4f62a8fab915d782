"""One message of a webhook, in the same terms for every platform."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tembory_nodes.channels.fields import ConversationId, Field
from tembory_nodes.channels.groups import one_line, speaker_label
from tembory_nodes.channels.phones import other_spellings
from tembory_nodes.channels.textless import describe

Kind = Literal["message", "edit", "echo", "receipt", "notice", "event"]


@dataclass(frozen=True)
class WebhookMessage:
    kind: Kind
    """`message`: a person wrote. `edit`: they changed what they wrote. `echo`: your own side wrote.
    `receipt`: a message was delivered or read. `notice`: a preview, a reaction, a deletion, typing and so on.
    `event`: a chat began or ended, or somebody joined it."""
    platform: str | None
    conversation_id: str
    """Empty for a receipt, notice or event that names no conversation."""
    message_id: str | None
    """The same for a redelivered message and new for every other, so it serves as a turn's key."""
    text: str = ""
    """Also a caption or a pressed button. A message with none says what it is, such as `[voice message]`."""
    sender: str | None = None
    """The sender's display name."""
    sender_id: str | None = None
    in_group: bool = False
    by_bot: bool = False
    """The payload says that a program wrote it. Such an echo is no colleague's reply."""
    aliases: tuple[str, ...] = ()
    """Other ids of the same contact, for `Conversation.link`."""
    raw: Any = field(default=None, repr=False)
    """This message's own part of the payload."""
    has_text: bool = False
    """False where `text` is empty, or only says what the message is."""
    _field: str = field(default="", repr=False)
    """Where the conversation id stood in the item."""
    _other_message_ids: tuple[str, ...] = field(default=(), repr=False)
    """The message's id under the contact's other address. Its turn may be stored under that id."""
    _is_detected: bool = field(default=True, repr=False)
    """False for echoes that `detect_conversation_id` refuses. Programs rely on that, so as not to answer
    them.
    """

    @property
    def should_answer(self) -> bool:
        return self.kind in ("message", "edit")

    @property
    def _speaker(self) -> str | None:
        return speaker_label(self.sender or "", self.sender_id) if self.in_group else None


class Sender(NamedTuple):
    name: str = ""
    id: str | None = None
    in_group: bool = False
    is_bot: bool = False


_NOBODY = Sender()


def message_in(
    part: Field,
    chat: ConversationId | None,
    kind: Kind = "message",
    text: str = "",
    sender: Sender = _NOBODY,
    aliases: tuple[str, ...] = (),
    content: Field | None = None,
) -> WebhookMessage:
    """Build a message from its `part` of the payload. `content` holds its media, if `part` itself does not."""
    has_text = bool(text.strip())
    if not has_text and chat and chat.platform and kind in ("message", "edit", "echo"):
        text = describe(content or part)
    chat = chat or ConversationId("", "")
    others = dict.fromkeys((*aliases, *other_spellings(chat.id)))
    return WebhookMessage(
        kind,
        chat.platform,
        chat.id,
        chat.message_id,
        text,
        sender=one_line(sender.name) or None,
        sender_id=sender.id,
        in_group=sender.in_group,
        by_bot=sender.is_bot,
        aliases=tuple(alias for alias in others if alias != chat.id),
        raw=part.value,
        has_text=has_text,
        _field=chat.field,
    )


def notice_in(part: Field, platform: str, kind: Kind = "notice") -> WebhookMessage:
    return WebhookMessage(kind, platform, "", None, raw=part.value)


def name_in(person: Field, *paths: str) -> str:
    return next((name for path in paths if (name := one_line(person[path].text))), "")
