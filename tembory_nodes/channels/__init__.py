"""Finds the messages of a webhook, and their conversations. The forms of the ids are a stored format."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tembory_nodes.channels.delivery import Delivery
from tembory_nodes.channels.fields import ConversationId, usable_id
from tembory_nodes.channels.message import WebhookMessage

__all__ = ["ConversationId", "WebhookMessage", "detect_conversation_id", "usable_id", "webhook_messages"]


def detect_conversation_id(item_json: Mapping[str, Any]) -> ConversationId:
    """The conversation of a trigger's or webhook's item: the same id for each of its messages.

    Raises NotAMessage for a delivery receipt or a notification, and NoConversationId if no field will do.
    """
    return Delivery(item_json if isinstance(item_json, Mapping) else {}).conversation()


def webhook_messages(
    payload: Mapping[str, Any] | list[Any], *, own_ids: Collection[str | int] = ()
) -> list[WebhookMessage]:
    """Each message of a webhook's body or a trigger's item, in order, with its receipts, notices and echoes.

    `own_ids` are the senders that are your own side, where a payload doesn't tell. A payload of no known
    platform is one message, and raises NoConversationId if it names no conversation.
    """
    ours = {usable_id(each) for each in ([own_ids] if isinstance(own_ids, str | int) else own_ids)} - {None}
    return [
        replace(message, kind="echo" if message.kind == "message" else "notice")
        if message.should_answer and message.sender_id in ours
        else message
        for message in Delivery(payload).each_message()
    ]
