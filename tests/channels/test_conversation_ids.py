import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import detect_conversation_id
from tembory_nodes.contract.errors import NoConversationId, NotAMessage

CASES = json.loads((Path(__file__).parents[2] / "fixtures/conversation_ids.json").read_text("utf-8"))
ITEMS = {case["name"]: case["item"] for case in CASES}
PHONE = "12025550177"
JID = f"{PHONE}@s.whatsapp.net"


def webhook(body):
    return {"headers": {"x-request-id": "r-1"}, "params": {}, "query": {}, "body": body}


def telegram(kind="message", **fields):
    return {"update_id": 9, kind: {"message_id": 3, "from": {"id": 1}, "chat": {"id": -5}, **fields}}


def cloud(*messages):
    return {"messaging_product": "whatsapp", "messages": list(messages)}


def evolution(event="messages.upsert", **key):
    return {"event": event, "instance": "shop", "sender": "1@s.whatsapp.net", "data": {"key": key}}


def waha(event="message", **payload):
    return {"event": event, "session": "default", "engine": "GOWS", "payload": payload}


def meta(product, **event):
    return {"object": product, "entry": [{"id": "page", "messaging": [event]}]}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_trigger_payload_gives_its_conversation(case):
    if case.get("error"):
        with pytest.raises(NoConversationId):
            detect_conversation_id(case["item"])
        return
    detected = detect_conversation_id(case["item"]).id
    assert case["contains"] in detected
    assert detected == detect_conversation_id(ITEMS[case.get("same_as", case["name"])]).id


def test_strangers_never_share_an_id():
    firsts = [case["item"] for case in CASES if not case.get("error") and "same_as" not in case]
    firsts += [{"chatId": 7100000011}, {"userId": 7100000011}, {"phone": "7100000011"}]
    assert len({detect_conversation_id(item).id for item in firsts}) == len(firsts)


PAYLOADS = [
    (telegram("channel_post"), "tg:-5"),
    (telegram(message_thread_id=8), "tg:-5"),
    (telegram(message_thread_id=8, is_topic_message=True), "tg:-5:8"),
    (telegram("business_message", business_connection_id="b1"), "tg:b1:-5"),
    ({"update_id": 9, "callback_query": {"id": "7", "from": {"id": 44}}}, "tg:44"),
    (cloud({"from": "", "from_user_id": "US.1041", "id": "w"}), "wa:US.1041"),
    (cloud({"from": PHONE, "from_user_id": "US.1041"}), f"wa:{PHONE}"),
    (cloud({"from": PHONE, "group_id": "G1"}), "wa:G1"),
    (evolution(remoteJid="51@lid", senderPn=JID), f"wa:{PHONE}"),
    (evolution(remoteJid="51@lid", senderPn=JID, fromMe=True), "wa:51@lid"),
    (evolution(remoteJid=JID, remoteJidAlt="51@lid"), f"wa:{PHONE}"),
    (evolution("MESSAGES_UPSERT", remoteJid=f"{PHONE}:12@s.whatsapp.net"), f"wa:{PHONE}"),
    (evolution(remoteJid="120@g.us", participant=JID, senderPn=JID), "wa:120@g.us"),
    (waha(**{"from": f"{PHONE}@c.us"}), f"wa:{PHONE}"),
    (waha(**{"from": "51@lid", "_data": {"Info": {"SenderAlt": JID}}}), f"wa:{PHONE}"),
    (waha("message.any", **{"from": "1@c.us", "to": f"{PHONE}@c.us", "fromMe": True}), f"wa:{PHONE}"),
    ({"sessionId": "bot", "dataType": "message", "data": {"message": {"from": JID}}}, f"wa:{PHONE}"),
    ({"instanceId": "i", "type": "ReceivedCallback", "phone": PHONE}, f"wa:{PHONE}"),
    ({"MessageSid": "SM1", "SmsStatus": "received", "From": f"whatsapp:+{PHONE}"}, f"wa:{PHONE}"),
    ({"type": "com.twilio.messaging.inbound-message.received", "data": {"from": "+15"}}, "sms:+15"),
    ({"EventType": "onMessageAdded", "ConversationSid": "CH1", "MessageSid": "IM1"}, "twilio:CH1"),
    ({"CallSid": "CA1", "From": "anonymous"}, "call:CA1"),
    (meta("page", sender={"id": "6"}, recipient={"id": "1"}, message={"mid": "m"}), "fb:6"),
    (meta("instagram", sender={"id": "1"}, recipient={"id": "6"}, message={"is_echo": True}), "ig:6"),
    ({"type": "app_mention", "channel": "C0AB12", "ts": "1.2"}, "slack:C0AB12"),
    ({"command": "/ask", "team_id": "T1", "channel_id": "C0AB12", "user_id": "U1"}, "slack:C0AB12"),
    ({"payload": '{"type":"block_actions","team":{},"channel":{"id":"C0AB12"}}'}, "slack:C0AB12"),
    ({"message_type": 0, "account": {"id": 2}, "conversation": {"id": 7}}, "chatwoot:2:7"),
    ({"space": {"name": "spaces/A"}, "message": {"thread": {"name": "spaces/A/t"}}}, "gchat:spaces/A"),
    ({"destination": "U0", "events": [{"message": {}, "source": {"userId": "U7"}}]}, "line:U7"),
    ({"type": "notification_event", "data": {"item": {"type": "conversation", "id": 5}}}, "intercom:5"),
    ({"id": "m", "conversationId": "AAQk", "bodyPreview": "hi"}, "outlook:AAQk"),
    ({"Session-ID": " s1 "}, "s1"),
    ({"chat_id": 66.0}, "66"),
    ({"conversation": {"id": "c9"}, "user_id": 4}, "c9"),
    ({"user_id": 4}, "user:4"),
    ({"phone": "+1 (202) 555-0177"}, f"phone:{PHONE}"),
]


@pytest.mark.parametrize(("payload", "expected"), PAYLOADS)
def test_a_payload_gives_one_id_from_a_trigger_and_from_a_webhook(payload, expected):
    for item in (payload, webhook(payload), webhook([payload]), webhook(json.dumps(payload))):
        assert detect_conversation_id(item).id == expected


@pytest.mark.parametrize(
    "payload",
    [
        ITEMS["whatsapp_status_callback_trigger"],
        evolution("messages.update", remoteJid=JID),
        evolution(remoteJid="status@broadcast"),
        waha("message.ack", **{"from": JID}),
        {"instanceId": "i", "type": "MessageStatusCallback", "phone": PHONE},
        {"MessageSid": "SM1", "MessageStatus": "delivered", "From": "+12025550100"},
        meta("page", sender={"id": "6"}, read={"watermark": 1}),
        {"update_id": 1, "my_chat_member": {"chat": {"id": 4}}},
        {"type": "url_verification", "challenge": "c"},
        {"type": "reaction_added", "item": {"channel": "C0AB12"}, "event_ts": "1.2"},
        {"type": "typing", "channelId": "msteams", "conversation": {"id": "a"}},
        {"event": "conversation_typing_on", "conversation": {"id": 7, "inbox_id": 1}},
    ],
)
def test_receipts_and_notifications_are_not_messages(payload):
    with pytest.raises(NotAMessage, match="not a message"):
        detect_conversation_id(webhook(payload))


@pytest.mark.parametrize(
    "value", [" ", "NULL", "wa-undefined", "={{ $json.id }}", "${id}", True, {}, [1], "-"]
)
def test_the_trace_of_a_failed_expression_is_no_id(value):
    with pytest.raises(NoConversationId, match=r"body\.chatId is empty.*Looked for sessionId"):
        detect_conversation_id(webhook({"chatId": value}))


def test_a_batch_from_two_senders_is_refused():
    with pytest.raises(NoConversationId, match="2 conversations"):
        detect_conversation_id(cloud({"from": "1"}, {"from": "2"}))


def test_the_result_names_its_field_platform_and_message():
    detected = detect_conversation_id(ITEMS["whatsapp_raw_webhook"])
    assert detected.field == "body.entry[0].changes[0].value.messages[0].from"
    assert (detected.platform, detected.message_id) == ("whatsapp", "wamid.TESTA2")


def test_an_id_that_the_workflow_set_wins_and_keeps_the_message_id():
    detected = detect_conversation_id({"sessionId": "mine", **telegram()})
    assert (detected.id, detected.platform, detected.message_id) == ("mine", None, "9")


def _keys(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return {*(value if isinstance(value, dict) else ()), *(key for child in children for key in _keys(child))}


KEYS = st.sampled_from(sorted(_keys([*ITEMS.values(), *(payload for payload, _ in PAYLOADS)])))
LEAVES = st.none() | st.booleans() | st.floats() | st.sampled_from(["whatsapp", "message", "page", "", "{"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)))
def test_any_json_gives_an_id_or_a_named_error(item):
    try:
        detected = detect_conversation_id(item)
    except NoConversationId:
        return
    assert detected.id.strip()
