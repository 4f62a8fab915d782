"""Finds the conversation that an item belongs to. The prefixes of the ids are a stored format."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tembory_nodes.channels import platforms
from tembory_nodes.channels.fields import ConversationId, Field, usable_id
from tembory_nodes.channels.groups import sender_in_group
from tembory_nodes.contract.errors import NoConversationId

__all__ = ["ConversationId", "detect_conversation_id", "group_sender", "usable_id"]

_RULES = (
    platforms.cloud_api,
    platforms.evolution,
    platforms.waha,
    platforms.web_bridge,
    platforms.z_api,
    platforms.telegram,
    platforms.chatwoot,
    platforms.slack,
    platforms.twilio,
    platforms.messenger,
    platforms.discord,
    platforms.bot_framework,
    platforms.google_chat,
    platforms.line,
    platforms.intercom,
    platforms.gmail,
    platforms.outlook,
)
_ENVELOPES = ("body", "body.payload", "body.data", "payload", "data", "query", "params", "metadata")
_CHOSEN_FIELDS = ("sessionId", "conversationId")
_CHAT_FIELDS = (*_CHOSEN_FIELDS, "sessionKey", "threadId", "chatId", "roomId")
_CHAT_OBJECTS = ("conversation.id", "thread.id", "chat.id", "session.id")
_PERSON_FIELDS = {"userId": "user", "contactId": "contact", "senderId": "sender", "customerId": "customer"}
_PHONE_FIELDS = ("phone", "phoneNumber", "telefone", "from")
_PHONE = re.compile(r"\+?[\d ().-]{7,24}")


def detect_conversation_id(item_json: Mapping[str, Any]) -> ConversationId:
    """The conversation of a trigger's or webhook's item: the same id for each of its messages.

    Raises NotAMessage for a delivery receipt or a notification, and NoConversationId if no field will do.
    """
    item = Field(dict(item_json) if isinstance(item_json, Mapping) else None)
    places = list(_places(item))
    chats = (_unprefixed(field, place) for field, place in _chat_fields(places) if field.id)
    if detected := _chosen(item, places) or _by_platform(places) or next(chats, None) or _by_person(places):
        return detected
    raise _nothing_found(places)


def group_sender(item_json: Mapping[str, Any]) -> str | None:
    """Who sent the item's message, if it is one in a group."""
    return next(filter(None, map(sender_in_group, _places(Field(dict(item_json))))), None)


def _places(item: Field) -> Iterator[Field]:
    yield item
    for path in _ENVELOPES:
        place = item
        for name in path.split("."):
            entries = place[name].decoded().entries()
            place = entries[0] if len(entries) == 1 else Field(None)
        if place:
            yield place


def _chosen(item: Field, places: list[Field]) -> ConversationId | None:
    """An id that the workflow put on the item wins, unless that field is a platform's own."""
    field = next((field for name in _CHOSEN_FIELDS for field in item.named(name) if field.id), None)
    if field is None:
        return None
    if own := platforms.web_bridge(item) or platforms.outlook(item):
        return own
    try:
        message = _by_platform(places)
    except NoConversationId:
        message = None
    chosen = _unprefixed(field, item)
    return replace(chosen, message_id=message.message_id) if message else chosen


def _by_platform(places: list[Field]) -> ConversationId | None:
    return next((detected for place in places for rule in _RULES if (detected := rule(place))), None)


def _chat_fields(places: list[Field]) -> Iterator[tuple[Field, Field]]:
    yield from ((field, place) for name in _CHAT_FIELDS for place in places for field in place.named(name))
    yield from ((place[path], place) for path in _CHAT_OBJECTS for place in places if place[path])


def _by_person(places: list[Field]) -> ConversationId | None:
    """With no chat named, a person's messages make one conversation."""
    for place in places:
        for field in (*place.named("remoteJid"), *place.named("waId")):
            if detected := platforms.whatsapp_contact(field, message=_message_id(place)):
                return detected
        for name, prefix in _PERSON_FIELDS.items():
            for field in place.named(name):
                if field.id:
                    return replace(_unprefixed(field, place), id=f"{prefix}:{field.id}")
        for field in (field for name in _PHONE_FIELDS for field in place.named(name)):
            digits = re.sub(r"\D", "", field.id or "")
            # A date fits the pattern of a phone number, but has fewer digits.
            if _PHONE.fullmatch(field.id or "") and len(digits) > 8:
                return replace(_unprefixed(field, place), id=f"phone:{digits}")
    return None


def _message_id(place: Field) -> Field | None:
    return next((field for field in place.named("messageId") if field.id), None)


def _unprefixed(field: Field, place: Field) -> ConversationId:
    message = _message_id(place)
    return ConversationId(field.id or "", field.path, message_id=message.id if message else None)


def _nothing_found(places: list[Field]) -> NoConversationId:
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
