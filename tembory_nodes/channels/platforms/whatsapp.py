"""WhatsApp, through Meta's Cloud API and through the gateways."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tembory_nodes.channels.addresses import (
    STATUS_FEED,
    message_id_spellings,
    phone_and_lid,
    whatsapp_contact,
)
from tembory_nodes.channels.fields import Field
from tembory_nodes.channels.groups import WHATSAPP_GROUP
from tembory_nodes.channels.message import Kind, Sender, WebhookMessage, message_in, name_in, notice_in

_CLOUD_TEXTS = (
    *("text.body", "image.caption", "video.caption", "document.caption", "button.text"),
    *("interactive.button_reply.title", "interactive.list_reply.title", "order.text"),
)
# Other fields carry no live messages. `history`, for example, carries those of past months.
_CLOUD_LIVE_FIELDS = ("", "messages", "smb_message_echoes", "message_echoes")
_CLOUD_KINDS: dict[str, Kind] = {
    "edit": "edit",
    "reaction": "notice",
    "revoke": "notice",
    "system": "notice",
    "request_welcome": "event",
}
_EVOLUTION_KINDS: dict[str, Kind] = {
    "messages.upsert": "message",
    "messages.edited": "edit",
    "send.message": "echo",
    "messages.update": "receipt",
}
_EVOLUTION_NOTICE = re.compile(
    r"(messages|send|presence|chats|contacts|groups?|connection|qrcode|labels|typebot|application)\..+|call"
)
_BAILEYS_TEXTS = (
    *("conversation", "extendedTextMessage.text", "imageMessage.caption", "videoMessage.caption"),
    *("documentMessage.caption", "buttonsResponseMessage.selectedDisplayText", "listResponseMessage.title"),
    "templateButtonReplyMessage.selectedDisplayText",
)
_BAILEYS_WRAPPERS = (
    *("ephemeralMessage", "viewOnceMessage", "viewOnceMessageV2", "documentWithCaptionMessage"),
    "editedMessage",
)
_BRIDGE_NOTICES = frozenset(
    {"revoked", "reaction", "ciphertext", "e2e_notification", "notification_template", "gp2", "call_log"}
)
_Z_API_TEXTS = (
    *("text.message", "image.caption", "video.caption", "document.caption"),
    *("buttonsResponseMessage.message", "listResponseMessage.title"),
)
_MEMBER_IDS = (
    *("key.participant", "key.participantPn", "key.participantAlt"),  # Baileys
    *("participant", "_data.key.participantPn", "_data.key.participantAlt", "_data.Info.SenderAlt"),  # WAHA
    *("author", "sender.id"),  # Web bridges
    *("participantPhone", "participantLid"),  # Z-API
)
_NAMES = (
    *("pushName", "senderName", "notifyName", "sender.pushname"),
    *("_data.notifyName", "_data.pushName", "_data.Info.PushName"),
)


def cloud_api(payload: Field) -> Iterator[WebhookMessage]:
    if payload["object"].text == "whatsapp_business_account":
        changes = [change for entry in payload["entry"].entries() for change in entry["changes"].entries()]
        values = [(change["field"], change["value"]) for change in changes] or [(Field(None), payload)]
    else:  # A trigger node gives the value, with the field's name in it.
        values = [(payload["field"], payload)] if payload["messaging_product"].text == "whatsapp" else []
    for field, value in values:
        if field.text not in _CLOUD_LIVE_FIELDS:
            yield notice_in(value, "whatsapp")
            continue
        yield from [
            *(
                _cloud_message(message, value["contacts"].entries())
                for message in value["messages"].entries()
            ),
            *map(_cloud_echo, value["message_echoes"].entries()),
            *(notice_in(status, "whatsapp", "receipt") for status in value["statuses"].entries()),
        ] or [notice_in(value, "whatsapp")]


def _cloud_message(message: Field, contacts: list[Field]) -> WebhookMessage:
    person = message.first_id("from", "from_user_id")
    if not person.id and len(contacts) == 1:
        person = contacts[0].first_id("wa_id", "user_id")
    theirs = (each for each in contacts if person.id and person.id in (each["wa_id"].id, each["user_id"].id))
    contact, group = next(theirs, Field(None)), message["group_id"]
    user_id = message["from_user_id"].id or contact["user_id"].id
    return message_in(
        message,
        whatsapp_contact(group if group.id else person, message=message["id"]),
        _CLOUD_KINDS.get(message["type"].text, "message"),
        (message["edit.message"] or message).first_text(*_CLOUD_TEXTS),
        Sender(name_in(contact, "profile.name", "profile.username"), person.id, bool(group.id)),
        (f"wa:{user_id}",) if user_id and not group.id else (),
    )


def _cloud_echo(echo: Field) -> WebhookMessage:
    """What a colleague sent from the WhatsApp Business app."""
    chat = whatsapp_contact(echo.first_id("group_id", "to", "to_user_id"), message=echo["id"])
    kind: Kind = "notice" if echo["type"].text in _CLOUD_KINDS else "echo"
    message = message_in(echo, chat, kind, echo.first_text(*_CLOUD_TEXTS), Sender(id=echo["from"].id))
    return replace(message, _is_detected=False)


def evolution(payload: Field) -> Iterator[WebhookMessage]:
    """Evolution API, and whatever else passes on a Baileys message."""
    event = payload["event"].text.lower().replace("_", ".")
    kind = _EVOLUTION_KINDS.get(event)
    marked = payload.has("sender", "server_url", "date_time") or kind == "receipt"
    if marked and event and payload["instance"].text and kind in (None, "receipt"):
        yield notice_in(
            payload, "whatsapp", kind or ("notice" if _EVOLUTION_NOTICE.fullmatch(event) else "event")
        )
        return
    batches = (payload[path].entries() for path in ("data", "data.messages"))
    for message in (payload, *(message for batch in batches for message in batch)):
        if message["key.remoteJid"]:
            yield _baileys_message(message, kind or "message")


def _baileys_message(message: Field, kind: Kind) -> WebhookMessage:
    key, content = message["key"], message["message"]
    # On an outgoing message, senderPn is the business's own number.
    sender = [] if key["fromMe"].value else [key["senderPn"], message["senderPn"]]
    addresses = [key["remoteJid"], key["remoteJidAlt"], *sender]
    addresses += [
        lid for path in ("senderLid", "previousRemoteJid") if (lid := key[path]).text.endswith("@lid")
    ]
    for wrapper in _BAILEYS_WRAPPERS:
        content = content[f"{wrapper}.message"] or content
    is_sent = kind == "echo"
    if edited := message["editedMessage"] or content["protocolMessage.editedMessage"]:
        kind, content = "edit", edited
    elif content.has("reactionMessage", "protocolMessage") or (
        not content and message.has("messageStubType", "update", "receipt")
    ):
        kind = "notice"
    text, is_ours = content.first_text(*_BAILEYS_TEXTS), is_sent or bool(key["fromMe"].value)
    return _gateway_message(
        message, addresses, key["id"], kind, text, is_ours=is_ours, is_bot=is_sent, content=content
    )


def waha(payload: Field) -> Iterator[WebhookMessage]:
    event, message = payload["event"].text, payload["payload"]
    if not (event and payload["session"].text and message):
        return
    if event not in ("message", "message.any", "message.edited"):
        if payload.has("engine", "me") or event.startswith(("message.", "session.")):
            is_certain = (
                payload.has("engine", "me") or "@" in message["from"].text or event == "session.status"
            )
            kind: Kind = "receipt" if event.startswith("message.ack") else "notice" if is_certain else "event"
            yield notice_in(message, "whatsapp", kind)
        return
    if "@" not in message["from"].text:
        return
    if is_ours := bool(message["fromMe"].value):
        chat = message.first_id("_data.key.remoteJid", "_data.Info.Chat", "to", "from")
        others = ["_data.Info.RecipientAlt"]
    else:
        chat, others = message["from"], ["_data.Info.SenderAlt", "_data.key.senderPn", "_data.key.senderLid"]
    addresses = [chat, *(message[path] for path in ("_data.key.remoteJidAlt", *others))]
    if not is_ours:  # WAHA may have put the phone number in `from`, in place of the `@lid`.
        addresses += [
            lid
            for path in ("_data.key.remoteJid", "_data.Info.Chat")
            if (lid := message[path]).text.endswith("@lid")
        ]
    kind = "edit" if event == "message.edited" else "message"
    kind = "notice" if message["_data.type"].text in _BRIDGE_NOTICES else kind
    text, is_bot = message["body"].text, is_ours and message["source"].text == "api"
    yield _gateway_message(message, addresses, message["id"], kind, text, is_ours=is_ours, is_bot=is_bot)


def web_bridge(payload: Field) -> Iterator[WebhookMessage]:
    """Bridges to WhatsApp Web, whose `sessionId` names the business's own login."""
    event = payload["dataType"].text or payload["event"].text
    message = payload["data.message"] if payload["data.message.from"] else payload["data"]
    if not (event and message["from"].text.endswith(("@c.us", "@g.us", "@lid", "@s.whatsapp.net"))):
        return
    if event.endswith("ack"):
        yield notice_in(message, "whatsapp", "receipt")
        return
    is_ours = bool(message["fromMe"].value)
    chat = message.first_id("chatId", "to" if is_ours else "from")
    is_notice = message["type"].text in _BRIDGE_NOTICES or "revoke" in event or "ciphertext" in event
    kind: Kind = "notice" if is_notice else "edit" if "edit" in event else "message"
    text = payload["data.newBody"].text or message.first_text("caption", "body")
    message_id = message.first_id("id._serialized", "id")
    yield _gateway_message(message, [chat], message_id, kind, text, is_ours=is_ours)


def z_api(payload: Field) -> Iterator[WebhookMessage]:
    event = payload["type"].text.lower()
    if not (payload["instanceId"] and event.endswith("callback")):
        return
    if event != "receivedcallback":
        is_receipt = event in ("messagestatuscallback", "deliverycallback")
        yield notice_in(payload, "whatsapp", "receipt" if is_receipt else "notice")
        return
    is_notice = payload["notification"].text or payload["reaction"] or payload["waitingMessage"].value
    yield _gateway_message(
        payload,
        [payload.first_id("phone", "chatLid"), payload["chatLid"]],
        payload["messageId"],
        "notice" if is_notice else "edit" if payload["isEdit"].value else "message",
        payload.first_text(*_Z_API_TEXTS),
        is_ours=bool(payload["fromMe"].value),
        is_bot=bool(payload["fromApi"].value),
    )


def _gateway_message(
    part: Field,
    addresses: Sequence[Field],
    message_id: Field,
    kind: Kind,
    text: str,
    *,
    is_ours: bool,
    is_bot: bool = False,
    content: Field | None = None,
) -> WebhookMessage:
    """A message from an unofficial gateway. The first address names the chat, and the others may be its
    aliases.
    """
    if addresses[0].id == STATUS_FEED:
        return notice_in(part, "whatsapp")
    in_group = bool(re.fullmatch(WHATSAPP_GROUP, addresses[0].text)) or part["isGroup"].value is True
    person = [part[path] for path in _MEMBER_IDS] if in_group else [] if is_ours else addresses
    person = [address for address in person if address.id]
    # A phone number wins over a `@lid`, so that a member keeps one label.
    address = min((each.id or "" for each in person), key=lambda each: each.endswith("@lid"), default="")
    # Keep only the user part of the address: the domain is the same for everyone, and the device part
    # changes.
    sender = Sender(name_in(part, *_NAMES), re.split("[:@]", address)[0] or None, in_group, is_bot)
    if is_ours:
        kind = "notice" if kind in ("edit", "notice") else "echo"
    # Linking conversations can't be undone, so take no alias from an echo, whose addresses may be the
    # business's.
    pair = phone_and_lid(*person) if person and not is_ours else None
    aliases = (f"wa:{pair[1]}",) if pair and not in_group else ()
    chat = whatsapp_contact(*addresses, message=message_id)
    message = message_in(part, chat, kind, text, sender, aliases, content)
    if not (pair and message.message_id):
        return message
    first, *others = message_id_spellings(message.message_id, *pair)
    return replace(message, message_id=first, _other_message_ids=tuple(others))
