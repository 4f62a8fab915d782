"""One rule per platform. A rule returns None for a payload that is not its platform's."""

import re

from tembory_nodes.channels.fields import ConversationId, Field, found, not_a_message, only
from tembory_nodes.channels.whatsapp import contact

_TELEGRAM_MESSAGES = (
    "message",
    "edited_message",
    "channel_post",
    "edited_channel_post",
    "business_message",
    "edited_business_message",
    "callback_query.message",
)
_SLACK_CHANNEL = re.compile(r"[CDG][A-Z0-9]{4,}")
_SLACK_MESSAGES = ("message", "app_mention", "block_actions", "message_action", "interactive_message", "")
_SNOWFLAKE = re.compile(r"\d{16,20}")


def telegram(payload: Field) -> ConversationId | None:
    for message in (*(payload[path] for path in _TELEGRAM_MESSAGES), payload):
        if message["chat.id"] and (payload["update_id"] or message["message_id"]):
            return found(
                "telegram",
                "tg",
                message["chat.id"],
                # An edit or a pressed button keeps the message's id, but is an update of its own.
                message=payload.first_id(
                    "update_id", "callback_query.id", "message.message_id", "message_id"
                ),
                within=message["business_connection_id"].id,
                # Outside a forum, message_thread_id only marks a chain of replies.
                thread=message["message_thread_id"].id if message["is_topic_message"].value else None,
            )
    if not payload["update_id"]:
        return None
    if (sender := payload.first_id("callback_query.from.id", "inline_query.from.id")).id:
        return found("telegram", "tg", sender, message=payload["update_id"])
    if payload.has(*_TELEGRAM_MESSAGES):
        return None
    raise not_a_message("telegram", "a notification")


def chatwoot(payload: Field) -> ConversationId | None:
    event = payload["event"].text
    if event.startswith(("conversation_", "contact_", "webwidget_")) and payload.has(
        "account", "inbox_id", "conversation.inbox_id"
    ):
        raise not_a_message("chatwoot", "a notification")
    if event.startswith("automation_event.") and payload["inbox_id"]:
        message = next(iter(payload["messages"].entries()), payload["messages"])
        account = message.first_id("account_id").id or payload["account.id"].id
        return found("chatwoot", "chatwoot", payload["id"], message=message["id"], within=account)
    if not (payload["message_type"] and payload.has("account", "inbox", "conversation.inbox_id")):
        return None
    return found(
        "chatwoot",
        "chatwoot",
        payload.first_id("conversation.display_id", "conversation.id"),
        message=payload["id"],
        within=payload.first_id("account.id", "conversation.account_id").id,
    )


def slack(payload: Field) -> ConversationId | None:
    if payload["type"].text == "url_verification":
        raise not_a_message("slack", "a URL verification")
    event = payload["event"] if isinstance(payload["event"].value, dict) else payload
    channel = event.first_id("channel", "channel.id", "channel_id", "item.channel")
    marked = event.has("ts", "event_ts", "trigger_id", "team_id", "team")
    if not (marked and _SLACK_CHANNEL.fullmatch(channel.text)):
        return None
    if event["type"].text not in _SLACK_MESSAGES or event["subtype"].text == "message_deleted":
        raise not_a_message("slack", "a notification")
    thread = event.first_id("thread_ts", "message.thread_ts", "container.thread_ts")
    return found("slack", "slack", channel, message=event.first_id("ts", "trigger_id"), thread=thread.id)


def twilio(payload: Field) -> ConversationId | None:
    if payload["ConversationSid"].id and payload["EventType"]:
        if not payload["EventType"].text.startswith("onMessageAdd"):
            raise not_a_message("twilio", "a receipt or notification")
        return found("twilio", "twilio", payload["ConversationSid"], message=payload["MessageSid"])
    if (kind := payload["type"].text).startswith("com.twilio.messaging."):
        sender, message, inbound = payload["data.from"], payload["data.messageSid"], "inbound" in kind
    elif (message := payload.first_id("MessageSid", "SmsMessageSid", "SmsSid")).id:
        status = payload.first_id("MessageStatus", "SmsStatus").text
        sender, inbound = payload["From"], status in ("", "received", "receiving")
    else:
        return found("twilio", "call", payload["CallSid"])
    if not inbound:
        raise not_a_message("twilio", "a delivery receipt")
    if sender.text.startswith("whatsapp:"):
        return contact(sender, message=message)
    return found("twilio", "sms", sender, message=message)


def messenger(payload: Field) -> ConversationId | None:
    """Facebook Messenger and Instagram."""
    entries = payload["entry"].entries() if payload["object"].text in ("page", "instagram") else []
    events = [event for entry in entries for event in entry["messaging"].entries()]
    if not events:
        return None
    messages = [event for event in events if event.has("message", "postback")]
    platform, prefix = ("instagram", "ig") if payload["object"].text == "instagram" else ("messenger", "fb")
    if not messages:
        raise not_a_message(platform, "a receipt or notification")
    return only(
        [
            found(
                platform,
                prefix,
                event["recipient.id" if event["message.is_echo"].value else "sender.id"],
                message=event.first_id("message.mid", "postback.mid"),
            )
            for event in messages
        ]
    )


def discord(payload: Field) -> ConversationId | None:
    event = payload["d"] if payload["t"].text == "MESSAGE_CREATE" else payload
    channel = event.first_id("channel_id", "channelId")
    marked = event.has("author", "authorId", "guild_id", "guildId", "application_id")
    if not (marked and _SNOWFLAKE.fullmatch(channel.id or "")):
        return None
    return found("discord", "discord", channel, message=event["id"])


def bot_framework(payload: Field) -> ConversationId | None:
    """Microsoft Teams, and the other channels of the Bot Framework."""
    if not (payload["channelId"].text and payload["conversation.id"] and payload["type"]):
        return None
    platform = "teams" if payload["channelId"].text == "msteams" else "botframework"
    if payload["type"].text not in ("message", "messageUpdate", "invoke"):
        raise not_a_message(platform, "a notification")
    return found(platform, platform, payload["conversation.id"], message=payload["id"])


def google_chat(payload: Field) -> ConversationId | None:
    event = payload["chat.messagePayload"] or payload
    space = event.first_id("space.name", "message.space.name")
    if not space.text.startswith("spaces/"):
        return None
    if not event["message"]:
        raise not_a_message("google-chat", "a notification")
    # Every message that is no reply starts a thread of its own.
    chat = event["message.thread.name"] if event["message.threadReply"].value else space
    return found("google-chat", "gchat", chat, message=event["message.name"])


def line(payload: Field) -> ConversationId | None:
    if not (payload["destination"] and payload["events"]):
        return None
    events = [event for event in payload["events"].entries() if event.has("message", "postback")]
    if not events:
        raise not_a_message("line", "a notification")
    chats = [(event["source"].first_id("groupId", "roomId", "userId"), event) for event in events]
    return only([found("line", "line", chat, message=event["webhookEventId"]) for chat, event in chats])


def intercom(payload: Field) -> ConversationId | None:
    if payload["type"].text != "notification_event" or payload["data.item.type"].text != "conversation":
        return None
    return found("intercom", "intercom", payload["data.item.id"], message=payload["id"])


def gmail(payload: Field) -> ConversationId | None:
    if not payload.has("labelIds", "labels", "historyId", "snippet"):
        return None
    return found("gmail", "gmail", payload["threadId"], message=payload["id"])


def outlook(payload: Field) -> ConversationId | None:
    if not payload.has("bodyPreview", "internetMessageId", "conversationIndex"):
        return None
    return found("outlook", "outlook", payload["conversationId"], message=payload["id"])
