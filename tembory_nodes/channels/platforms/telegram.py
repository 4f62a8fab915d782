"""Telegram's updates: from a webhook, or the list that getUpdates returns."""

from collections.abc import Iterator

from tembory_nodes.channels.fields import ConversationId, Field, conversation_at
from tembory_nodes.channels.groups import one_line
from tembory_nodes.channels.message import Kind, Sender, WebhookMessage, message_in, name_in, notice_in

_MESSAGES = (
    *("message", "edited_message", "channel_post", "edited_channel_post"),
    *("business_message", "edited_business_message", "callback_query.message"),
)
_NOTICES = (
    *("message_reaction", "message_reaction_count", "deleted_business_messages", "business_connection"),
    *("my_chat_member", "chat_member", "chat_boost", "removed_chat_boost", "poll", "chosen_inline_result"),
)
# Telegram reports these as messages.
_SERVICE_NOTICES = (
    *("pinned_message", "left_chat_member", "new_chat_title", "new_chat_photo", "delete_chat_photo"),
    *("message_auto_delete_timer_changed", "migrate_to_chat_id", "migrate_from_chat_id"),
    *("forum_topic_edited", "forum_topic_closed", "forum_topic_reopened"),
    *("video_chat_started", "video_chat_ended"),
)
_SERVICE_EVENTS = ("new_chat_members", "group_chat_created", "forum_topic_created")


def updates(payload: Field) -> Iterator[WebhookMessage]:
    if payload.value == {"ok": True, "result": []} and payload.path in ("", "body", "body[0]"):
        yield notice_in(payload, "telegram", "event")  # Nothing has happened since the last getUpdates.
    batch = payload["result"].entries() if payload["ok"].value is True else []
    for update in [update for update in batch if update["update_id"]] or [payload]:
        yield from _update(update)


def _update(update: Field) -> Iterator[WebhookMessage]:
    if not update.has("update_id", "message_id", *(f"{path}.message_id" for path in _MESSAGES)):
        return
    for path in (*_MESSAGES, ""):
        message = update[path] if path else update
        if message["chat.id"] and (update["update_id"] or message["message_id"]):
            yield _message(update, message, is_edit=path.startswith("edited"))
            return
    if not update["update_id"]:
        return
    query = update["callback_query"] or update["inline_query"]
    if chat := conversation_at("telegram", "tg", query["from.id"], message=update["update_id"]):
        yield message_in(update, chat, "message", query.first_text("data", "query"), _sender(query))
    elif not update.has(*_MESSAGES):
        yield notice_in(update, "telegram", "notice" if update.has(*_NOTICES) else "event")


def _message(update: Field, message: Field, *, is_edit: bool) -> WebhookMessage:
    # The message under a pressed button is the bot's own.
    button = update["callback_query"]
    in_group = message["chat.type"].text in ("group", "supergroup") and not _is_to_channel(message)
    return message_in(
        update,
        _chat(update, message),
        "message" if button else _kind(message, is_edit=is_edit),
        button["data"].text if button else message.first_text("text", "caption"),
        _sender(button or message)._replace(in_group=in_group),
        content=update if button else message,
    )


def _is_to_channel(message: Field) -> bool:
    """Whether this is a direct message to a channel. All senders share one chat, each in a private topic."""
    return bool(message["direct_messages_topic"] or message["chat.is_direct_messages"].value)


def _chat(update: Field, message: Field) -> ConversationId | None:
    # Outside a forum, message_thread_id only marks a chain of replies.
    thread = message["message_thread_id"].id if message["is_topic_message"].value else None
    if not thread and _is_to_channel(message):
        person = (update["callback_query"] or message)["from.id"]
        thread = f"dm:{message['direct_messages_topic.topic_id'].id or person.id}"
    # An edit or a pressed button keeps the message's id, but is an update of its own.
    message_id = update.first_id("update_id", "callback_query.id", "message.message_id", "message_id")
    within = message["business_connection_id"].id
    return conversation_at(
        "telegram", "tg", message["chat.id"], message=message_id, within=within, thread=thread
    )


def _kind(message: Field, *, is_edit: bool) -> Kind:
    if message.has(*_SERVICE_NOTICES):
        return "notice"
    if message.has(*_SERVICE_EVENTS):
        return "event"
    if _is_ours(message):
        return "notice" if is_edit else "echo"
    if is_edit:  # A live location is edited with each step that its sender takes.
        return "notice" if message["location"] else "edit"
    return "message"


def _is_ours(message: Field) -> bool:
    sender = message["from.id"].id
    if _is_to_channel(message):
        customer = message["direct_messages_topic.user.id"].id
        return bool(message["sender_chat"] or (sender and customer and sender != customer))
    is_private = message["chat.type"].text == "private"
    may_be_ours = message["business_connection_id"] or (is_private and message["from.is_bot"].value)
    return bool(may_be_ours and sender and sender != message["chat.id"].id)


def _sender(message: Field) -> Sender:
    sender = message["sender_chat"] or message["from"]
    name = one_line(f"{sender['first_name'].text} {sender['last_name'].text}")
    is_bot = bool(
        sender["is_bot"].value or message["sender_business_bot"] or message["is_from_offline"].value
    )
    return Sender(name or name_in(sender, "title", "username"), sender["id"].id, is_bot=is_bot)
