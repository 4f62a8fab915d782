"""Twilio, Messenger, Instagram and LINE."""

from collections.abc import Iterator

from tembory_nodes.channels.addresses import whatsapp_contact
from tembory_nodes.channels.fields import Field, found
from tembory_nodes.channels.message import Kind, Sender, WebhookMessage, message_in, notice_in

_LINE_NOTICES = ("unsend", "unfollow", "leave", "memberLeft", "videoPlayComplete", "delivery")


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
        if call := found("twilio", "call", payload["CallSid"]):
            yield message_in(
                payload, call, text=payload["SpeechResult"].text, sender=Sender(id=payload["From"].id)
            )
        return
    if not inbound:
        yield notice_in(payload, "twilio", "receipt")
        return
    is_whatsapp = sender.text.startswith("whatsapp:")
    chat = (
        whatsapp_contact(sender, message=message)
        if is_whatsapp
        else found("twilio", "sms", sender, message=message)
    )
    text = payload.first_text("Body", "data.body")
    yield message_in(payload, chat, text=text, sender=Sender(payload["ProfileName"].text, sender.id))


def _twilio_conversation(payload: Field) -> WebhookMessage:
    event = payload["EventType"].text
    if not event.startswith("onMessageAdd"):
        kind: Kind = "event" if event.endswith("Added") else "notice"
        return notice_in(payload, "twilio", "receipt" if event == "onDeliveryUpdated" else kind)
    chat = found("twilio", "twilio", payload["ConversationSid"], message=payload["MessageSid"])
    # A program may post a customer's message through the API too, but then under their name.
    is_ours = payload["Source"].text == "API" and payload["Author"].text == "system"
    sender = Sender(id=payload["Author"].id, is_bot=is_ours)
    return message_in(payload, chat, "echo" if is_ours else "message", payload["Body"].text, sender)


def messenger(payload: Field) -> Iterator[WebhookMessage]:
    """Facebook Messenger and Instagram."""
    platform, prefix = ("instagram", "ig") if payload["object"].text == "instagram" else ("messenger", "fb")
    for entry in payload["entry"].entries() if payload["object"].text in ("page", "instagram") else ():
        yield from (_messenger_event(platform, prefix, event) for event in entry["messaging"].entries())
        # Another app has taken these chats over.
        yield from (notice_in(event, platform) for event in entry["standby"].entries())


def _messenger_event(platform: str, prefix: str, event: Field) -> WebhookMessage:
    if not event.has("message", "postback"):
        kind: Kind = "event" if event.has("optin", "referral") else "notice"
        return notice_in(event, platform, "receipt" if event.has("delivery", "read") else kind)
    is_echo = event["message.is_echo"].value
    person = event["recipient.id" if is_echo else "sender.id"]
    chat = found(platform, prefix, person, message=event.first_id("message.mid", "postback.mid"))
    kind = "notice" if event["message.is_deleted"].value else "echo" if is_echo else "message"
    text = event.first_text("message.text", "postback.title", "postback.payload")
    return message_in(event, chat, kind, text, Sender(id=event["sender.id"].id))


def line(payload: Field) -> Iterator[WebhookMessage]:
    """LINE's webhooks carry no names, and no echoes."""
    if not (payload["destination"] and payload["events"]):
        return
    if not (events := payload["events"].entries()):  # LINE verifies a webhook with an empty list.
        is_line = payload["events"].value == [] and len(payload["destination"].text) == 33
        yield notice_in(payload, "line", "notice" if is_line else "event")
    for event in events:
        if not event.has("message", "postback"):
            is_notice = event["type"].text in _LINE_NOTICES and event.has("source", "webhookEventId")
            yield notice_in(event, "line", "notice" if is_notice else "event")
            continue
        source = event["source"]
        chat = found(
            "line", "line", source.first_id("groupId", "roomId", "userId"), message=event["webhookEventId"]
        )
        sender = Sender(id=source["userId"].id, in_group=source.has("groupId", "roomId"))
        yield message_in(event, chat, text=event.first_text("message.text", "postback.data"), sender=sender)
