import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import detect_conversation_id
from tembory_nodes.channels.delivery import Delivery
from tembory_nodes.channels.groups import is_group_id

CASES = json.loads((Path(__file__).parents[2] / "fixtures/conversation_ids.json").read_text("utf-8"))
ANA = "Ana (…0177)"
PHONE = "12025550177"
GROUP = "120363000000000001@g.us"
LID = "200000000000051@lid"
SLACK = {"type": "message", "ts": "1.2", "channel": "C0TEST012", "user": "U0TEST0177"}
DISCORD = {"guild_id": "1100000000000000001", "channel_id": "1200000000000000031"}
AUTHOR = {"id": "1400000000000000177", "username": "ana7"}
CHAT_USER = {"name": "users/10177", "displayName": "Ana"}
SPACE = {"name": "spaces/A", "spaceType": "SPACE"}


def cloud(*senders):
    return {
        "messaging_product": "whatsapp",
        "contacts": [{"wa_id": "1", "profile": {"name": "Bo"}}, {"wa_id": PHONE, "profile": {"name": "Ana"}}],
        "messages": [{"from": sender, "group_id": "Y2FwaV9ncm91cDoxMjM"} for sender in senders],
    }


def baileys(name="Ana", **key):
    return {"event": "messages.upsert", "data": {"key": {"remoteJid": GROUP, **key}, "pushName": name}}


def waha(**data):
    message = {"from": GROUP, "participant": f"{PHONE}@c.us", "_data": data}
    return {"event": "message", "session": "default", "payload": message}


def z_api(phone, **fields):
    return {"type": "ReceivedCallback", "instanceId": "i", "phone": phone, "senderName": "Ana", **fields}


def telegram(sender, **fields):
    return {"message_id": 3, "from": sender, "chat": {"id": -1005, "type": "supergroup"}, **fields}


def teams(chat_id, kind):
    chat, sender = {"id": chat_id, "conversationType": kind}, {"id": "29:0177", "name": "Ana"}
    return {"type": "message", "channelId": "msteams", "conversation": chat, "from": sender}


def line(**source):
    return {"destination": "U1", "events": [{"message": {}, "source": {"userId": "U0177", **source}}]}


GROUPS = [
    (cloud(PHONE, PHONE), ANA),
    ({"object": "whatsapp_business_account", "entry": [{"changes": [{"value": cloud(PHONE)}]}]}, ANA),
    (baileys(participant=f"{PHONE}:12@s.whatsapp.net"), ANA),
    (baileys(participant=LID, participantAlt=f"{PHONE}@s.whatsapp.net"), ANA),
    (baileys(None, participant=LID), "200000000000051"),
    (baileys(), "Ana"),
    (waha(notifyName="Ana"), ANA),
    (waha(Info={"PushName": "Ana"}), ANA),
    ({"dataType": "message", "data": {"message": {"from": GROUP, "author": f"{PHONE}@c.us"}}}, PHONE),
    (z_api("120363000000000001-group", isGroup=True, participantPhone=PHONE), ANA),
    (z_api("12025550100-1623281429", isGroup=True, participantPhone=PHONE), ANA),
    (
        {"update_id": 1, "message": telegram({"id": 70177, "first_name": "Ana", "last_name": "Sá"})},
        "Ana Sá (…0177)",
    ),
    (telegram({"id": 70177, "username": "ana7"}), "ana7 (…0177)"),
    (telegram({"id": 1, "first_name": "Group"}, sender_chat={"id": -1005, "title": "Club"}), "Club (…1005)"),
    (
        {
            "update_id": 1,
            "callback_query": {"from": {"id": 70177, "first_name": "Ana"}, "message": telegram({"id": 2})},
        },
        ANA,
    ),
    ({"event": {**SLACK, "channel_type": "mpim", "thread_ts": "1.1"}}, "U0TEST0177"),
    ({**SLACK, "user_profile": {"display_name": "", "real_name": "Ana"}}, ANA),
    (
        {
            **SLACK,
            "user": None,
            "subtype": "message_changed",
            "message": {"user": "U2", "edited": {"ts": "1.3"}},
        },
        "U2",
    ),
    (teams("19:abc@thread.v2", "groupChat"), ANA),
    (teams("19:abc@thread.tacv2;messageid=17", "channel"), ANA),
    (line(groupId="C" + "a" * 32), "U0177"),
    (line(roomId="R" + "a" * 32), "U0177"),
]
GROUPS_WITH_OPAQUE_IDS = [
    ({"t": "MESSAGE_CREATE", "d": {**DISCORD, "author": AUTHOR, "member": {"nick": "Ana"}}}, ANA),
    ({**DISCORD, "member": {"user": AUTHOR}}, "ana7 (…0177)"),
    ({"space": {"name": "spaces/A", "type": "ROOM"}, "message": {"sender": CHAT_USER}}, ANA),
    ({"chat": {"user": CHAT_USER, "messagePayload": {"space": SPACE, "message": {}}}}, ANA),
]
PRIVATE = [
    z_api(PHONE, isGroup=False),
    baileys(remoteJid=LID),
    teams("a:1abc", "personal"),
    line(),
    {**SLACK, "channel": "D0TEST011"},
    {"channel_id": DISCORD["channel_id"], "author": AUTHOR},
    {"space": {**SPACE, "spaceType": "DIRECT_MESSAGE", "type": "ROOM"}, "message": {"sender": CHAT_USER}},
    *(
        case["item"].get("body", case["item"])
        for case in CASES
        if not case.get("error")
        and not case["name"].startswith(("telegram_group", "slack_thread", "discord", "query"))
    ),
]


@pytest.mark.parametrize(("payload", "sender"), GROUPS + GROUPS_WITH_OPAQUE_IDS)
def test_a_group_message_names_its_sender(payload, sender):
    assert Delivery(payload).speaker == sender


@pytest.mark.parametrize(("payload", "sender"), GROUPS)
def test_the_id_of_a_group_is_recognised(payload, sender):
    assert is_group_id(detect_conversation_id(payload).id)


@pytest.mark.parametrize("payload", PRIVATE)
def test_a_private_chat_is_no_group(payload):
    assert Delivery(payload).speaker is None
    assert not is_group_id(detect_conversation_id(payload).id)


def test_only_whatsapp_addresses_need_no_prefix():
    assert is_group_id(GROUP)
    assert not any(map(is_group_id, ["", "-1005", "C0TEST012", "CUSTOMER1", "team@g.us"]))


def test_a_batch_of_several_senders_is_credited_to_nobody():
    assert Delivery(cloud(PHONE, "1")).speaker is None


def test_a_name_stays_on_one_short_line_and_keeps_its_id():
    sender = Delivery(baileys("Ana\n\0\u202eBo:\u2028" + "x" * 99, participant=PHONE)).speaker
    assert sender == f"Ana Bo: {'x' * 44} (…0177)"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.text(), values, max_size=2),
    max_leaves=3,
)


def damaged(value, data):
    if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 4)) == 4:
        return data.draw(JSON)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = damaged(value[key], data)
    return copy


@given(st.sampled_from(GROUPS + GROUPS_WITH_OPAQUE_IDS), st.data())
def test_no_shape_raises(case, data):
    sender = Delivery(damaged(case[0], data)).speaker
    assert sender is None or (len(sender) <= 60 and sender.splitlines() == [sender])
