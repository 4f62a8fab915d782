"""Model-written payloads in each platform's shape."""

ANA, BO, SHOP = "12025550177", "12025550188", "12025550100"
LID = "200000000000051@lid"


def said(id, text="Hi", sender=ANA, **fields):
    return {"from": sender, "id": id, "type": "text", "text": {"body": text}, **fields}


def change(*messages, **value):
    contacts = [{"wa_id": ANA, "profile": {"name": "Ana"}}, {"wa_id": BO, "profile": {"name": "Bo"}}]
    listed = {"contacts": contacts, "messages": list(messages)} if messages else {}
    return {"messaging_product": "whatsapp", **listed, **value}


def cloud(*entries):
    """An entry is one change, or a list of them."""
    lists = (entry if isinstance(entry, list) else [entry] for entry in entries)
    wrapped = [
        {"id": "7", "changes": [{"field": "messages", "value": each} for each in one]} for one in lists
    ]
    return {"object": "whatsapp_business_account", "entry": wrapped}


READ = change(statuses=[{"id": "wamid.out", "status": "read", "recipient_id": ANA}])


def baileys(id="3EB1", content=None, phone=ANA, **key):
    key = {"remoteJid": f"{phone}@s.whatsapp.net", "fromMe": False, "id": id, **key}
    return {"key": key, "pushName": "Ana", "message": content or {"conversation": "Hi"}}


def evolution(data, event="messages.upsert"):
    return {"event": event, "instance": "shop", "sender": f"{SHOP}@s.whatsapp.net", "data": data}


def waha(chat=f"{ANA}@c.us", id="A5C1", text="Hi", event="message", other=None, **fields):
    message = {"id": f"false_{chat}_{id}", "from": chat, "fromMe": False, "body": text, **fields}
    data = {"_data": {"Info": {"SenderAlt": other}}} if other else {}
    return {"event": event, "session": "default", "engine": "GOWS", "payload": message | data}


def bridge(event="message", **fields):
    message = {"id": {"_serialized": "w1"}, "from": f"{ANA}@c.us", "body": "Hi", "type": "chat", **fields}
    return {"sessionId": "shop", "dataType": event, "data": {"message": message}}


def z_api(**fields):
    message = {
        "messageId": "z1",
        "phone": ANA,
        "fromMe": False,
        "status": "RECEIVED",
        "text": {"message": "Hi"},
    }
    return {"type": "ReceivedCallback", "instanceId": "i", **message, **fields}


def telegram(number=9, kind="message", person=7001, **fields):
    sender, chat = {"id": person, "first_name": "Ana"}, {"id": person, "type": "private"}
    return {
        "update_id": number,
        kind: {"message_id": 3, "from": sender, "chat": chat, "text": "Hi", **fields},
    }


def to_channel(number, person, **fields):
    chat = {"id": -2070000000001, "type": "supergroup", "is_direct_messages": True}
    topic = {"topic_id": person, "user": {"id": person}}
    return telegram(number, person=person, chat=chat, direct_messages_topic=topic, **fields)


def slack(channel="C0SHOP1", **fields):
    event = {
        "type": "message",
        "channel": channel,
        "user": "U0ANA",
        "ts": "1.2",
        "event_ts": "1.2",
        "text": "Hi",
    }
    installs = [{"user_id": "U0OURS", "is_bot": True}]
    return {
        "type": "event_callback",
        "api_app_id": "A0OURS",
        "authorizations": installs,
        "event": event | fields,
    }


def slack_change(**now):
    before = {"type": "message", "user": "U0ANA", "ts": "1.1", "text": "Hello"}
    return slack(
        subtype="message_changed", user=None, text=None, message=before | now, previous_message=before
    )


def chatwoot(event="message_created", **fields):
    message = {
        "id": 91,
        "content": "Hi",
        "message_type": "incoming",
        "private": False,
        "sender": {"name": "Ana"},
    }
    return {
        "event": event,
        "account": {"id": 3},
        "conversation": {"id": 48, "inbox_id": 8},
        **message,
        **fields,
    }


def meta(*events, product="page"):
    return {"object": product, "entry": [{"id": "1", "messaging": [event]} for event in events]}


def dm(mid="m1", text="Hi", person="61", **fields):
    ends = ("1", person) if fields.get("is_echo") else (person, "1")
    return {
        "sender": {"id": ends[0]},
        "recipient": {"id": ends[1]},
        "message": {"mid": mid, "text": text, **fields},
    }


def line(*events):
    return {"destination": "U" + "0" * 32, "events": list(events)}


def line_event(id="e1", text="Hi", person="U71", kind="message"):
    message = {"message": {"type": "text", "text": text}} if kind == "message" else {}
    return {"type": kind, "webhookEventId": id, "source": {"type": "user", "userId": person}, **message}


def discord(dispatch="MESSAGE_CREATE", bot=False, **fields):
    place = {"guild_id": "1100000000000000001", "channel_id": "1200000000000000031"}
    author = {"id": "1400000000000000177", "username": "ana", "bot": bot}
    return {"t": dispatch, "d": {"id": "13", "type": 0, **place, "author": author, "content": "Hi", **fields}}


def teams(kind="message", sender="29:ana"):
    ends = {"from": {"id": sender}, "recipient": {"id": "28:bot"}}
    return {
        "type": kind,
        "id": "17",
        "channelId": "msteams",
        "conversation": {"id": "a:1"},
        "text": "Hi",
        **ends,
    }


def google_chat(kind="HUMAN"):
    message = {"name": "spaces/A/messages/1", "text": "Hi", "sender": {"name": "users/1", "type": kind}}
    return {
        "type": "MESSAGE",
        "space": {"name": "spaces/A", "spaceType": "DIRECT_MESSAGE"},
        "message": message,
    }


def intercom(topic):
    parts = {"conversation_parts": [{"body": "<p>H&#105;</p>", "author": {"name": "Ana"}}]}
    item = {"type": "conversation", "id": "5", "source": {"body": "Earlier"}, "conversation_parts": parts}
    return {
        "type": "notification_event",
        "id": "n1",
        "topic": f"conversation.{topic}",
        "data": {"item": item},
    }


def twilio(**fields):
    return {
        "EventType": "onMessageAdded",
        "ConversationSid": "CH1",
        "MessageSid": "IM1",
        "Body": "Hi",
        **fields,
    }


def stream(id, text):
    data = {"messageSid": id, "from": f"+{ANA}", "body": text}
    return {"type": "com.twilio.messaging.inbound-message.received", "data": data}


def gmail(*labels):
    return {"id": "g1", "threadId": "t1", "labels": [{"id": label} for label in labels], "snippet": "Hi"}


# Each says "Hi".
MESSAGES = {
    "cloud": cloud(change(said("w1"))),
    "cloud caption": change({"from": ANA, "id": "w1", "type": "image", "image": {"caption": "Hi"}}),
    "cloud after a receipt": cloud(READ, change(said("w1"))),
    "evolution": evolution(baileys()),
    "evolution vanishing": evolution(
        baileys(content={"ephemeralMessage": {"message": {"conversation": "Hi"}}})
    ),
    "waha": waha(),
    "bridge": bridge(),
    "z-api": z_api(),
    "telegram": telegram(),
    "telegram business": telegram(kind="business_message", business_connection_id="b1"),
    "telegram channel": to_channel(1, 7001),
    "slack": slack(),
    "slack other bot": slack(user="U0ALERT", bot_id="B0ALERT", app_id="A0ALERT"),
    "slack trigger, some bot": slack(subtype="bot_message", bot_id="B0ALERT")["event"],
    "chatwoot": chatwoot(status="sent"),
    "chatwoot choice": chatwoot(
        "message_updated",
        content="Pick one",
        message_type="outgoing",
        content_attributes={"submitted_values": [{"title": "Hi", "value": "1"}]},
    ),
    "messenger": meta(dm()),
    "messenger after an echo": meta(dm("m0", "Welcome", is_echo=True), dm()),
    "line": line(line_event()),
    "discord": discord(),
    "discord other bot": discord(bot=True),
    "teams": teams(),
    "google chat": google_chat(),
    "intercom": intercom("user.replied"),
    "twilio": twilio(Source="SMS", Author=f"+{ANA}"),
    "gmail": gmail("INBOX"),
}
EDITS = {
    "messenger": meta({"sender": {"id": "61"}, "message_edit": {"mid": "m1", "text": "Hi", "num_edit": 1}}),
    "cloud": change({"from": ANA, "id": "w2", "type": "edit", "edit": {"message": {"text": {"body": "Hi"}}}}),
    "evolution": evolution(baileys(content={"protocolMessage": {"editedMessage": {"conversation": "Hi"}}})),
    "waha": waha(event="message.edited"),
    "z-api": z_api(isEdit=True),
    "telegram": telegram(kind="edited_message", edit_date=5),
    "slack": slack_change(text="Hi", edited={"ts": "1.2"}),
    "discord": discord("MESSAGE_UPDATE", edited_timestamp="2026-01-01T00:00:00Z"),
    "teams": teams("messageUpdate"),
}
COLLEAGUES = {
    "messenger": meta(dm(is_echo=True, app_id=263902037430900)),
    "cloud": change(message_echoes=[said("w1", sender=SHOP, to=ANA)]),
    "evolution": evolution(baileys(fromMe=True)),
    "waha": waha(f"{SHOP}@c.us", event="message.any", fromMe=True, to=f"{ANA}@c.us", source="app"),
    "bridge": bridge("message_create", fromMe=True, to=f"{ANA}@c.us"),
    "z-api": z_api(fromMe=True),
    "telegram business": telegram(
        kind="business_message", business_connection_id="b1", **{"from": {"id": 1}}
    ),
    "telegram channel": to_channel(1, 7001, sender_chat={"id": -1001, "title": "Shop"}),
    "chatwoot": chatwoot(message_type="outgoing", sender={"name": "Mara", "type": "user"}),
    "instagram": meta(dm(is_echo=True), product="instagram"),
    "intercom": intercom("admin.replied"),
    "gmail": gmail("SENT"),
}
OUR_BOT = {
    "messenger": meta(dm(is_echo=True, app_id=15177)),
    "evolution": evolution(baileys(fromMe=True), "send.message"),
    "waha": waha(f"{SHOP}@c.us", event="message.any", fromMe=True, to=f"{ANA}@c.us", source="api"),
    "z-api": z_api(fromMe=True, fromApi=True),
    "slack by app": slack(user=None, subtype="bot_message", bot_id="B0OURS", app_id="A0OURS"),
    "slack by user": slack(user="U0OURS", bot_id="B0OURS"),
    "slack trigger, direct": slack("D0ANA01", bot_id="B0OURS")["event"],
    "chatwoot": chatwoot(message_type="outgoing", sender={"type": "agent_bot"}),
    "discord direct": discord(bot=True, guild_id=None),
    "google chat": google_chat("BOT"),
    "intercom": intercom("operator.replied"),
    "twilio": twilio(Source="API", Author="system"),
}
RECEIPTS = {
    "cloud": cloud(READ),
    "evolution": evolution({"keyId": "3EB1", "status": "READ"}, "messages.update"),
    "waha": waha(event="message.ack"),
    "bridge": bridge("message_ack"),
    "z-api": z_api(type="MessageStatusCallback"),
    "twilio": {"MessageSid": "SM1", "MessageStatus": "delivered", "From": f"+{SHOP}"},
    "twilio conversations": twilio(EventType="onDeliveryUpdated"),
    "messenger": meta({"sender": {"id": "61"}, "read": {"watermark": 1}}),
}
NOTICES = {
    "cloud history": {
        "object": "whatsapp_business_account",
        "entry": [{"changes": [{"field": "history", "value": change(said("w1"))}]}],
    },
    "cloud history from a trigger": change(said("w1"), field="history"),
    "line standby": line(line_event() | {"mode": "standby"}),
    "messenger edit of ours": meta({"sender": {"id": "1"}, "message_edit": {"mid": "m1", "text": "Hi"}}),
    "cloud reaction": change({"from": ANA, "id": "w1", "type": "reaction", "reaction": {"emoji": "x"}}),
    "evolution presence": evolution({"id": f"{ANA}@s.whatsapp.net"}, "presence.update"),
    "evolution deletion": evolution(baileys(content={"protocolMessage": {"type": "REVOKE"}})),
    "waha status feed": waha("status@broadcast"),
    "z-api undecrypted": z_api(waitingMessage=True),
    "telegram reaction": {"update_id": 9, "message_reaction": {"chat": {"id": 7001}}},
    "telegram live location": telegram(kind="edited_message", location={"live_period": 900}),
    "telegram pin": telegram(pinned_message={"message_id": 1}),
    "slack preview": slack_change(attachments=[{"title": "Page"}]),
    "slack streamed reply": slack_change(text="Hello, Ana", user="U0OURS", bot_id="B0OURS"),
    "slack reply count": slack(subtype="message_replied"),
    "slack link": slack(type="link_shared"),
    "chatwoot update": chatwoot("message_updated"),
    "chatwoot private note": chatwoot(message_type="outgoing", private=True),
    "chatwoot typing": chatwoot("conversation_typing_on"),
    "messenger deletion": meta(dm(is_deleted=True), product="instagram"),
    "line unsend": line(line_event(kind="unsend")),
    "line verification": line(),
    "discord preview": discord("MESSAGE_UPDATE", embeds=[{"title": "Page"}], edited_timestamp=None),
    "discord typing": discord("TYPING_START"),
    "teams typing": teams("typing"),
    "intercom note": intercom("admin.noted"),
}
EVENTS = {
    "telegram, no updates": {"ok": True, "result": []},
    "twilio call": {"CallSid": "CA1", "From": f"+{ANA}", "CallStatus": "ringing"},
    "line follow": line(line_event(kind="follow")),
    "chatwoot resolved": chatwoot("conversation_resolved"),
    "telegram join": telegram(new_chat_members=[{"id": 7002}]),
    "teams install": teams("conversationUpdate"),
}
# Each has "One" and "Two" from one person, and then "Three" from another.
BATCHES = {
    "cloud": cloud(
        [change(said("w1", "One"), said("w2", "Two")), READ],
        change(said("w3", "Three", BO)),
    ),
    "evolution": evolution(
        [
            baileys("1", {"conversation": "One"}),
            baileys("0", fromMe=True),
            baileys("2", {"conversation": "Two"}),
            baileys("3", {"conversation": "Three"}, BO),
        ]
    ),
    "messenger": meta(dm("1", "One"), {"delivery": {}}, dm("2", "Two"), dm("3", "Three", "62")),
    "line": line(
        line_event("0", kind="follow"),
        line_event("1", "One"),
        line_event("2", "Two"),
        line_event("3", "Three", "U72"),
    ),
    "telegram": {
        "ok": True,
        "result": [telegram(1, text="One"), telegram(2, text="Two"), telegram(3, person=7002, text="Three")],
    },
    "a list": [stream("SM1", "One"), stream("SM2", "Two"), waha(text="Three")],
}
ORDINARY = [
    {"chatInput": "Why did this fail?", "data": {"MessageSid": "SM1", "MessageStatus": "failed"}},
    {
        "status": "delivered",
        "statuses": [{"status": "read"}],
        "fromMe": True,
        "bot_id": "B1",
        "is_echo": True,
    },
    {"destination": "Porto", "events": [{"type": "leave", "at": "09:00"}]},
    {"update_id": 41, "note": "Firmware"},
    {"event": "order.paid", "instance": "eu-1", "sender": "billing"},
    {"event": "session.started", "session": "s1", "payload": {"plan": "pro"}},
    {"type": "ticket", "channel": "CHAT1", "ts": 1790000000},
    {"type": "ticket", "channelId": "web", "conversation": {"id": "c1"}},
    {"data": [gmail("SENT"), gmail("INBOX") | {"id": "g2"}]},
]


def media(kind, id="w1", **fields):
    return {"from": ANA, "id": id, "type": kind, kind: fields}


def each(**groups):
    """For `parametrize`: the payloads, with their names as ids."""
    named = {
        f"{group}: {name}": payload
        for group, payloads in groups.items()
        for name, payload in payloads.items()
    }
    return {"argvalues": list(named.values()), "ids": list(named)}
