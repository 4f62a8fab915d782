"""Twilio, Messenger, Instagram and LINE."""

from collections.abc import Iterator

from tembory_nodes.channels.addresses import whatsapp_contact
from tembory_nodes.channels.fields import Field, conversation_at
from tembory_nodes.channels.message import Kind, Sender, WebhookMessage, message_in, notice_in

_LINE_NOTICES = ("unsend", "unfollow", "leave", "memberLeft", "videoPlayComplete", "delivery")
# The app ids of Meta's inboxes, in which staff write: two for a Page, and one for Instagram.
_META_INBOXES = ("263902037430900", "26390203743090", "1217981644879628")


def twilio(payload: Field) -> Iterator[WebhookMessage]:
    if payload["ConversationSid"].id and payload["EventType"]:
        yield _twilio_conversation(payload)
        return
    if (event := payload["type"].text).startswith("com.twilio.messaging."):
        sender, message, inbound = payload["data.from"], payload["data.messageSid"], "inbound" in event
    elif (message := payload.first_id("MessageSid", "SmsMessageSid", "SmsSid")).id:
        status = payload.first_id("MessageStatus", "SmsStatus").text
        sender, inbound = payload["From"], status in ("", "received", "receiving")
    else:
        if call := conversation_at("twilio", "call", payload["CallSid"]):
            said = payload.first_text("SpeechResult", "Digits")
            yield message_in(
                payload, call, "message" if said else "event", said, Sender(id=payload["From"].id)
            )
        return
    if not inbound:
        yield notice_in(payload, "twilio", "receipt")
        return
    is_whatsapp = sender.text.startswith("whatsapp:")
    chat = (
        whatsapp_contact(sender, message=message)
        if is_whatsapp
        else conversation_at("twilio", "sms", sender, message=message)
    )
    text = payload.first_text("Body", "data.body")
    yield message_in(payload, chat, text=text, sender=Sender(payload["ProfileName"].text, sender.id))


def _twilio_conversation(payload: Field) -> WebhookMessage:
    event = payload["EventType"].text
    if not event.startswith("onMessageAdd"):
        kind: Kind = "event" if event.endswith("Added") else "notice"
        return notice_in(payload, "twilio", "receipt" if event == "onDeliveryUpdated" else kind)
    chat = conversation_at("twilio", "twilio", payload["ConversationSid"], message=payload["MessageSid"])
    # A program may post a customer's message through the API too, but then under their name.
    is_ours = payload["Source"].text == "API" and payload["Author"].text == "system"
    sender = Sender(id=payload["Author"].id, is_bot=is_ours)
    return message_in(payload, chat, "echo" if is_ours else "message", payload["Body"].text, sender)


def messenger(payload: Field) -> Iterator[WebhookMessage]:
    """Facebook Messenger and Instagram."""
    platform, prefix = ("instagram", "ig") if payload["object"].text == "instagram" else ("messenger", "fb")
    for entry in payload["entry"].entries() if payload["object"].text in ("page", "instagram") else ():
        for event in entry["messaging"].entries():
            is_edit = event["message_edit.text"].text and event["sender.id"].id != entry["id"].id
            yield (_messenger_edit if is_edit else _messenger_event)(platform, prefix, event)
        # Another app has taken these chats over.
        yield from (notice_in(event, platform) for event in entry["standby"].entries())


def _messenger_edit(platform: str, prefix: str, event: Field) -> WebhookMessage:
    edit, person = event["message_edit"], event["sender.id"]
    if edit["num_edit"].id == "0":  # It has not been changed.
        return notice_in(event, platform)
    # An edit keeps the id of its message.
    own_id = Field(edit["mid"].id and f"{edit['mid'].id}:{edit['num_edit'].id}")
    chat = conversation_at(platform, prefix, person, message=own_id)
    return message_in(event, chat, "edit", edit["text"].text, Sender(id=person.id))


def _messenger_event(platform: str, prefix: str, event: Field) -> WebhookMessage:
    if not event.has("message", "postback"):
        kind: Kind = "event" if event.has("optin", "referral") else "notice"
        return notice_in(event, platform, "receipt" if event.has("delivery", "read") else kind)
    is_echo = event["message.is_echo"].value
    person = event["recipient.id" if is_echo else "sender.id"]
    chat = conversation_at(platform, prefix, person, message=event.first_id("message.mid", "postback.mid"))
    kind = "notice" if event["message.is_deleted"].value else "echo" if is_echo else "message"
    text = event.first_text("message.text", "postback.title", "postback.payload")
    is_bot = bool(is_echo) and event["message.app_id"].id not in (None, *_META_INBOXES)
    sender = Sender(id=event["sender.id"].id, is_bot=is_bot)
    return message_in(event, chat, kind, text, sender, content=event["message"])


def line(payload: Field) -> Iterator[WebhookMessage]:
    """LINE's webhooks carry no names, and no echoes."""
    if not (payload["destination"] and payload["events"]):
        return
    if not (events := payload["events"].entries()):  # LINE verifies a webhook with an empty list.
        is_line = payload["events"].value == [] and len(payload["destination"].text) == 33
        yield notice_in(payload, "line", "notice" if is_line else "event")
    for event in events:
        if event["mode"].text == "standby":  # Another channel has taken this chat over.
            yield notice_in(event, "line")
            continue
        if not event.has("message", "postback"):
            is_notice = event["type"].text in _LINE_NOTICES and event.has("source", "webhookEventId")
            yield notice_in(event, "line", "notice" if is_notice else "event")
            continue
        source = event["source"]
        chat = conversation_at(
            "line", "line", source.first_id("groupId", "roomId", "userId"), message=event["webhookEventId"]
        )
        sender = Sender(id=source["userId"].id, in_group=source.has("groupId", "roomId"))
        text = event.first_text("message.text", "postback.data")
        yield message_in(event, chat, text=text, sender=sender, content=event["message"])
