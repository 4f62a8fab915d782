"""One rule per platform. A rule returns None for a payload that is not its platform's."""

import re
from dataclasses import replace

from tembory_nodes.channels.fields import ConversationId, Field, found, not_a_message, only

_PHONE = re.compile(r"(?:whatsapp:)?\+?(\d+)(?::\d+)?(?:@s\.whatsapp\.net|@c\.us)?")
_DEVICE = re.compile(r":\d+(?=@)")
_EVOLUTION_MESSAGES = frozenset({"messages.upsert", "send.message", "messages.edited"})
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


def whatsapp_contact(*fields: Field, message: Field | None = None) -> ConversationId | None:
    """A phone number gives one id through Meta's Cloud API and all the gateways.

    The first field names the chat. The others may hold the phone number behind its `@lid`.
    """
    chat, *aliases = fields
    if not chat.id:
        return None
    if chat.id == "status@broadcast":
        raise not_a_message("whatsapp", "a status update")
    if chat.id.endswith("@lid"):
        chat = next((alias for alias in aliases if _PHONE.fullmatch(alias.id or "")), chat)
    address = chat.id or ""
    phone = _PHONE.fullmatch(address)
    normal = phone[1] if phone else _DEVICE.sub("", address.removeprefix("whatsapp:"))
    return found("whatsapp", "wa", replace(chat, value=normal), message=message)


def cloud_api(payload: Field) -> ConversationId | None:
    if payload["object"].text == "whatsapp_business_account":
        changes = [change for entry in payload["entry"].entries() for change in entry["changes"].entries()]
        values = [change["value"] for change in changes]
    elif payload["messaging_product"].text == "whatsapp":
        values = [payload]
    else:
        return None
    messages = [(value, message) for value in values for message in value["messages"].entries()]
    if not messages:
        receipt = any(value["statuses"] for value in values)
        raise not_a_message("whatsapp", "a delivery receipt" if receipt else "a notification")
    return only([_cloud_message(value, message) for value, message in messages])


def _cloud_message(value: Field, message: Field) -> ConversationId | None:
    sender = message.first_id("group_id", "from", "from_user_id")
    if not sender.id and len(contacts := value["contacts"].entries()) == 1:
        sender = contacts[0].first_id("wa_id", "user_id")
    return whatsapp_contact(sender, message=message["id"])


def evolution(payload: Field) -> ConversationId | None:
    """Evolution API, and whatever else passes on a Baileys message."""
    event = payload["event"].text.lower().replace("_", ".")
    marked = payload.has("sender", "server_url", "date_time") or event == "messages.update"
    if marked and event and payload["instance"].text and event not in _EVOLUTION_MESSAGES:
        raise not_a_message("whatsapp", "a receipt or notification")
    messages = [payload, *payload["data"].entries(), *payload["data.messages"].entries()]
    return only([_baileys_message(message) for message in messages if message["key.remoteJid"]])


def _baileys_message(message: Field) -> ConversationId | None:
    key = message["key"]
    # On an outgoing message, senderPn is the business's own number.
    sender = [] if key["fromMe"].value else [key["senderPn"], message["senderPn"]]
    return whatsapp_contact(key["remoteJid"], key["remoteJidAlt"], *sender, message=key["id"])


def waha(payload: Field) -> ConversationId | None:
    event, message = payload["event"].text, payload["payload"]
    if not (event and payload["session"].text and message):
        return None
    if event not in ("message", "message.any", "message.edited"):
        if payload.has("engine", "me") or event.startswith(("message.", "session.")):
            raise not_a_message("whatsapp", "a receipt or notification")
        return None
    if "@" not in message["from"].text:
        return None
    if message["fromMe"].value:
        chat = message.first_id("_data.key.remoteJid", "_data.Info.Chat", "to", "from")
        aliases = [message["_data.Info.RecipientAlt"]]
    else:
        chat, aliases = message["from"], [message["_data.Info.SenderAlt"], message["_data.key.senderPn"]]
    return whatsapp_contact(chat, message["_data.key.remoteJidAlt"], *aliases, message=message["id"])


def web_bridge(payload: Field) -> ConversationId | None:
    """Bridges to WhatsApp Web, whose `sessionId` names the business's own login."""
    event = payload["dataType"].text or payload["event"].text
    message = payload["data.message"] if payload["data.message.from"] else payload["data"]
    if not (event and message["from"].text.endswith(("@c.us", "@g.us", "@lid", "@s.whatsapp.net"))):
        return None
    if event.endswith("ack"):
        raise not_a_message("whatsapp", "a delivery receipt")
    chat = message.first_id("chatId", "to" if message["fromMe"].value else "from")
    return whatsapp_contact(chat, message=message.first_id("id._serialized", "id"))


def z_api(payload: Field) -> ConversationId | None:
    kind = payload["type"].text.lower()
    if not (payload["instanceId"] and kind.endswith("callback")):
        return None
    if kind != "receivedcallback":
        raise not_a_message("whatsapp", "a receipt or notification")
    return whatsapp_contact(payload.first_id("phone", "chatLid"), message=payload["messageId"])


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
        return whatsapp_contact(sender, message=message)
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
    return only([_messenger_message(platform, prefix, event) for event in messages])


def _messenger_message(platform: str, prefix: str, event: Field) -> ConversationId | None:
    person = event["recipient.id" if event["message.is_echo"].value else "sender.id"]
    return found(platform, prefix, person, message=event.first_id("message.mid", "postback.mid"))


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
