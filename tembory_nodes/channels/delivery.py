"""Reads an item once, and says which messages it holds and to which conversation it belongs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tembory_nodes.channels.common_fields import (
    CHOSEN_FIELDS,
    TEXT_FIELDS,
    common_id,
    common_text,
    nothing_found,
    unprefixed,
)
from tembory_nodes.channels.fields import ConversationId, Field
from tembory_nodes.channels.message import WebhookMessage, message_in
from tembory_nodes.channels.platforms import READERS, desks, whatsapp
from tembory_nodes.contract.errors import InvalidInput, NoConversationId, NotAMessage

PICKED = "temboryMessage"
"""The item's field that says which of the payload's messages the item stands for."""
_ENVELOPES = ("body", "body.payload", "body.data", "payload", "data", "query", "params", "metadata", PICKED)
_SPLIT = "Put the node temboryWebhookMessages first, or loop over webhook_messages(payload)"
_CALLED = {"receipt": "a delivery receipt", "echo": "an echo of your own side's message"}


class Delivery:
    def __init__(self, item_json: object) -> None:
        # A list is a request's body as some platforms send it.
        data = dict(item_json) if isinstance(item_json, Mapping) else {"body": item_json}
        self._item = Field(data)
        self._places = list(_places(self._item))
        self.messages = _messages_in(self._item, self._places)
        """The messages that a platform's reader has found. An ordinary item has none."""
        index = self._item[PICKED]["index"].value
        self.is_picked = type(index) is int and 0 <= index < len(self.messages)
        if self.is_picked:
            self.messages = [self.messages[index]]
        self.said = [message for message in self.messages if message.should_answer]
        self._foremost = self.said or [each for each in self.messages if self._is_usable(each)]

    @property
    def message(self) -> WebhookMessage | None:
        """The message that the item stands for. A person's message wins over a receipt or an echo beside it."""
        return next(iter(self._foremost or self.messages), None)

    def admit_every_echo(self) -> None:
        """Accept even the echoes that `detect_conversation_id` refuses. Only for a step that starts no agent."""
        self._foremost = self._foremost or [each for each in self.messages if each.kind == "echo"]

    def conversation(self) -> ConversationId:
        """Raises NotAMessage for a receipt or a notice, and NoConversationId if no field will do."""
        if chosen := self._chosen():
            return chosen
        if self.message and not self._foremost:
            raise not_a_message(self.message)
        if detected := self._by_platform() or common_id(self._places):
            return detected
        raise nothing_found(self._places)

    def each_message(self) -> list[WebhookMessage]:
        """All messages, under the id that the workflow chose if it did. An ordinary item is one message."""
        if not self.messages:
            return [message_in(self._item, self.conversation(), text=self.text)]
        if not (chosen := self._chosen()):
            return self.messages
        self._by_platform()  # This raises if several conversations would share the chosen id.
        return [replace(each, conversation_id=chosen.id, aliases=()) for each in self.messages]

    @property
    def text(self) -> str:
        """The message's text. A text that the workflow has put on the item wins, such as a transcript."""
        if self.message is None:
            return self.common_text
        if self.message.has_text:
            return self._item.first_text(*TEXT_FIELDS) or self.message.text
        # The node that splits payloads puts a description such as "[voice message]" in chatInput, so look for
        # a transcript in the other fields too.
        given = [self._item[name].text for name in TEXT_FIELDS]
        given += [] if self.is_picked or len(self.messages) > 1 else [self.common_text]
        return next((text for text in given if text not in ("", self.message.text)), self.message.text)

    @property
    def common_text(self) -> str:
        return common_text(self._item)

    @property
    def speaker(self) -> str | None:
        """Who is speaking in a group. None for a private chat, and for a batch of several senders."""
        labels = {message._speaker for message in self._foremost}
        return labels.pop() if len(labels) == 1 else None

    def refuse_unless_said(self) -> None:
        """Raise if the item holds nothing for an agent to answer, unless the workflow has picked it on
        purpose.
        """
        if self.message and not (self.said or self.is_picked):
            for message in self.messages:
                if message.kind != "event":
                    raise not_a_message(message)

    def refuse_to_lose(self, text: str, *, with_echoes: bool = False) -> None:
        """Raises if the item holds several messages, and `text` doesn't have them all."""
        echoes = [message for message in self.messages if message.kind == "echo"]
        spoken = [*self.said, *echoes] if with_echoes else self.said or echoes
        distinct = {(each.conversation_id, each.message_id, each.text) for each in spoken}
        conversations, _, texts = zip(*distinct, strict=True) if distinct else ((), (), ())
        if len(distinct) > 1 and not (len(set(conversations)) == 1 and _holds_all(text, texts)):
            raise InvalidInput(
                f"The item holds {len(distinct)} messages, and all but one would be lost. {_SPLIT}.",
                code="several_messages",
                messages=len(distinct),
            )

    def _is_usable(self, message: WebhookMessage) -> bool:
        is_admitted = self.is_picked or (message.kind in ("echo", "event") and message._is_detected)
        return is_admitted and bool(message.conversation_id)

    def _chosen(self) -> ConversationId | None:
        """The conversation id that the workflow has put on the item, unless that field belongs to a
        platform's payload.
        """
        item = self._item
        field = next((field for name in CHOSEN_FIELDS for field in item.named(name) if field.id), None)
        if field is None:
            return None
        if any(whatsapp.web_bridge(item)) or any(desks.outlook(item)):
            return None
        chosen = unprefixed(field, item)
        return (
            replace(chosen, message_id=self.message.message_id)
            if self.message and self.message.conversation_id
            else chosen
        )

    def _by_platform(self) -> ConversationId | None:
        known = [message for message in self._foremost if message.conversation_id]
        if len(ids := {message.conversation_id for message in known}) > 1:
            raise NoConversationId(
                f"The item holds messages of {len(ids)} conversations. {_SPLIT}, and set any id after that.",
                fields=[message._field for message in known],
            )
        found = (
            ConversationId(each.conversation_id, each._field, each.platform, each.message_id)
            for each in known
        )
        return next(found, None)


def not_a_message(message: WebhookMessage) -> NotAMessage:
    return NotAMessage(
        f"The item is {_CALLED.get(message.kind, 'a notification')} from {message.platform}, not a message "
        f"to answer. {_SPLIT}, to leave such items out. To have a model read one on purpose, connect "
        "that node's outlet notice or echo.",
        platform=message.platform,
        kind=message.kind,
    )


def _places(item: Field) -> Iterator[Field]:
    yield item
    for path in _ENVELOPES:
        place = item
        for name in path.split("."):
            entries = place[name].decoded().entries()
            place = entries[0] if len(entries) == 1 else Field(None)
        if place:
            yield place


def _messages_in(item: Field, places: list[Field]) -> list[WebhookMessage]:
    for place in places:
        if (messages := _read(place)) and not _is_asked_about(item, place, messages):
            return messages
    payloads = item["body"].decoded().entries()
    return [message for payload in payloads for message in _read(payload)] if len(payloads) > 1 else []


def _is_asked_about(item: Field, place: Field, messages: list[WebhookMessage]) -> bool:
    """Whether the payload is only data attached to a question, such as a receipt that the user asks about.

    A webhook's own payload is the item itself or its body.
    """
    is_attached = place.path and not place.path.startswith("body")
    is_wordless = not any(message.text for message in messages)
    return bool(is_attached and is_wordless and item["chatInput"].text and not item[PICKED])


def _read(payload: Field) -> list[WebhookMessage]:
    for reader in READERS if payload.value else ():
        messages = list(reader(payload))
        # A payload that merely resembles this platform's yields neither a conversation nor a platform.
        if any(message.conversation_id or message.platform for message in messages):
            return messages
    return []


def _holds_all(text: str, parts: tuple[str, ...]) -> bool:
    """Whether `text` holds every part without overlap, so that "ok" is not found inside another part's
    "book".
    """
    for part in sorted(parts, key=len, reverse=True):
        spellings = (part, json.dumps(part, ensure_ascii=False)[1:-1])
        if not (spelling := next((each for each in spellings if each in text), None)):
            return False
        text = text.replace(spelling, "\0", 1)
    return True
