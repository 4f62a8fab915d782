"""Finds the conversation and the text in an item of no known platform, by the usual names of such fields."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tembory_nodes.channels.addresses import STATUS_FEED, whatsapp_contact
from tembory_nodes.channels.fields import ConversationId, Field
from tembory_nodes.contract.errors import NoConversationId, NotAMessage

CHOSEN_FIELDS = ("sessionId", "conversationId")
_CHAT_FIELDS = (*CHOSEN_FIELDS, "sessionKey", "threadId", "chatId", "roomId")
_CHAT_OBJECTS = ("conversation.id", "thread.id", "chat.id", "session.id")
_PERSON_FIELDS = {"userId": "user", "contactId": "contact", "senderId": "sender", "customerId": "customer"}
_PHONE_FIELDS = ("phone", "phoneNumber", "telefone", "from")
_PHONE = re.compile(r"\+?[\d ().-]{7,24}")
TEXT_FIELDS = ("chatInput", "input", "message", "question", "prompt", "query", "text", "content", "Body")
# Where the text is in a platform's payload that a workflow has trimmed so far that no reader recognises it.
_NESTED_TEXTS = (
    *("message.text", "message.caption", "edited_message.text", "callback_query.data"),
    *("messages.0.text.body", "entry.0.changes.0.value.messages.0.text.body"),
    *("data.message.conversation", "data.message.extendedTextMessage.text", "payload.body", "text.message"),
    *("event.text", "entry.0.messaging.0.message.text", "events.0.message.text"),
)


def common_text(item: Field) -> str:
    """The item's text. Write keys are derived from it, so it must not change for an item that has one."""
    paths = (*TEXT_FIELDS, *_NESTED_TEXTS)
    return item.first_text(*paths) or item["body"].first_text(*paths)


def common_id(places: list[Field]) -> ConversationId | None:
    chats = (unprefixed(field, place) for field, place in _chat_fields(places) if field.id)
    return next(chats, None) or _by_person(places)


def _chat_fields(places: list[Field]) -> Iterator[tuple[Field, Field]]:
    yield from ((field, place) for name in _CHAT_FIELDS for place in places for field in place.named(name))
    yield from ((place[path], place) for path in _CHAT_OBJECTS for place in places if place[path])


def _by_person(places: list[Field]) -> ConversationId | None:
    """With no chat named, a person's messages make one conversation."""
    for place in places:
        for field in (*place.named("remoteJid"), *place.named("waId")):
            if field.id == STATUS_FEED:
                raise NotAMessage(
                    "The item is a status update from whatsapp, not a message.", platform="whatsapp"
                )
            if detected := whatsapp_contact(field, message=_message_id(place)):
                return detected
        for name, prefix in _PERSON_FIELDS.items():
            for field in place.named(name):
                if field.id:
                    return replace(unprefixed(field, place), id=f"{prefix}:{field.id}")
        for field in (field for name in _PHONE_FIELDS for field in place.named(name)):
            digits = re.sub(r"\D", "", field.id or "")
            # A date fits the pattern of a phone number, but has fewer digits.
            if _PHONE.fullmatch(field.id or "") and len(digits) > 8:
                return replace(unprefixed(field, place), id=f"phone:{digits}")
    return None


def _message_id(place: Field) -> Field | None:
    return next((field for field in place.named("messageId") if field.id), None)


def unprefixed(field: Field, place: Field) -> ConversationId:
    message = _message_id(place)
    return ConversationId(field.id or "", field.path, message_id=message.id if message else None)


def nothing_found(places: list[Field]) -> NoConversationId:
    names = [*_CHAT_FIELDS, *_PERSON_FIELDS, "remoteJid", "phone"]
    unusable = [field.path for field, _ in _chat_fields(places)]
    cause = f" {', '.join(unusable)} is empty, undefined or an unevaluated expression." if unusable else ""
    return NoConversationId(
        f"The item has no conversation id.{cause} Looked for {', '.join(names)} and the fields of WhatsApp, "
        "Telegram, Slack and other messaging platforms, in the item and under body, query, params, payload, "
        "data and metadata. Set conversationId to a value that is the same for all of one chat's messages.",
        looked_for=names,
        unusable=unusable,
    )
