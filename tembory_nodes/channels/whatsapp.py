"""WhatsApp, through Meta's Cloud API and the gateways. A phone number gives one id through all of them."""

import re
from dataclasses import replace

from tembory_nodes.channels.fields import ConversationId, Field, found, not_a_message, only

_PHONE = re.compile(r"(?:whatsapp:)?\+?(\d+)(?::\d+)?(?:@s\.whatsapp\.net|@c\.us)?")
_DEVICE = re.compile(r":\d+(?=@)")
_EVOLUTION_MESSAGES = frozenset({"messages.upsert", "send.message", "messages.edited"})


def contact(*fields: Field, message: Field | None = None) -> ConversationId | None:
    """The first field names the chat. The others may hold the phone number behind its `@lid`."""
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
    return contact(sender, message=message["id"])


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
    return contact(key["remoteJid"], key["remoteJidAlt"], *sender, message=key["id"])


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
    return contact(chat, message["_data.key.remoteJidAlt"], *aliases, message=message["id"])


def web_bridge(payload: Field) -> ConversationId | None:
    """Bridges to WhatsApp Web, whose `sessionId` names the business's own login."""
    event = payload["dataType"].text or payload["event"].text
    message = payload["data.message"] if payload["data.message.from"] else payload["data"]
    if not (event and message["from"].text.endswith(("@c.us", "@g.us", "@lid", "@s.whatsapp.net"))):
        return None
    if event.endswith("ack"):
        raise not_a_message("whatsapp", "a delivery receipt")
    chat = message.first_id("chatId", "to" if message["fromMe"].value else "from")
    return contact(chat, message=message.first_id("id._serialized", "id"))


def z_api(payload: Field) -> ConversationId | None:
    kind = payload["type"].text.lower()
    if not (payload["instanceId"] and kind.endswith("callback")):
        return None
    if kind != "receivedcallback":
        raise not_a_message("whatsapp", "a receipt or notification")
    return contact(payload.first_id("phone", "chatLid"), message=payload["messageId"])
