import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tembory_nodes import detect_conversation_id, webhook_messages
from tembory_nodes.channels.groups import is_group_id
from tembory_nodes.channels.phones import other_spellings
from tembory_nodes.contract.errors import NoConversationId, NotAMessage
from tests.channels import payloads as p
from tests.channels.test_groups import damaged

KINDS = {
    "message": p.MESSAGES,
    "edit": p.EDITS,
    "echo": p.COLLEAGUES | {f"{name} bot": payload for name, payload in p.OUR_BOT.items()},
    "receipt": p.RECEIPTS,
    "notice": p.NOTICES,
    "event": p.EVENTS,
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, named in KINDS.items() for name in named])
def test_each_payload_is_told_for_what_it_is_however_it_is_wrapped(kind, name):
    payload = KINDS[kind][name]
    for item in (payload, {"body": payload}, [payload], {"body": json.dumps(payload)}):
        message = webhook_messages(item)[-1]
        assert (message.kind, message.should_answer) == (kind, kind in ("message", "edit"))
        if kind in ("message", "edit", "echo"):
            assert (message.text, bool(message.conversation_id and message.message_id)) == ("Hi", True)
            assert message.has_text
        if kind == "echo":
            assert message.by_bot == name.endswith(" bot")


@pytest.mark.parametrize("batch", **p.each(batch=p.BATCHES))
def test_a_batch_gives_every_message_in_order(batch):
    one, two, three = (message for message in webhook_messages(batch) if message.should_answer)
    assert (one.text, two.text, three.text) == ("One", "Two", "Three")
    assert one.conversation_id == two.conversation_id != three.conversation_id
    assert one.message_id != two.message_id
    with pytest.raises(NoConversationId, match=r"2 conversations.*temboryWebhookMessages"):
        detect_conversation_id({"body": batch})


def test_each_message_has_its_own_sender_and_part_of_the_payload():
    first, _, receipt, last = webhook_messages(p.BATCHES["cloud"])
    assert (first.sender, first.sender_id, last.sender, last.sender_id) == ("Ana", p.ANA, "Bo", p.BO)
    assert (last.raw["id"], receipt.raw["status"]) == ("w3", "read")


@pytest.mark.parametrize("name", [name for name in p.COLLEAGUES if name != "cloud"])
def test_an_echo_belongs_to_the_customers_conversation(name):
    customers = p.MESSAGES | {"instagram": p.meta(p.dm(), product="instagram")}
    assert detect_conversation_id(p.COLLEAGUES[name]).id == detect_conversation_id(customers[name]).id


def test_a_program_that_counts_on_the_cloud_apis_echo_being_refused_does_not_start_to_answer_it():
    with pytest.raises(NotAMessage):
        detect_conversation_id(p.COLLEAGUES["cloud"])
    assert webhook_messages(p.COLLEAGUES["cloud"])[0].conversation_id == f"wa:{p.ANA}"


HOME = {"latitude": 52.5, "longitude": 0}
FLOW = {"response_json": '{"flow_token": "T1", "size": "M"}'}
TEXTLESS = [
    (p.change(p.media("audio", id="w1")), "[voice message]"),
    (p.change(p.media("document", filename="bill.pdf")), "[file: bill.pdf]"),
    (p.change(p.media("location", name="My\nhome", **HOME)), "[location: My home, 52.5, 0]"),
    (p.change(p.media("interactive", nfm_reply=FLOW)), '[form reply: {"size":"M"}]'),
    (p.change(p.media("unsupported")), "[message without text]"),
    (p.evolution(p.baileys(content={"viewOnceMessage": {"message": {"imageMessage": {}}}})), "[image]"),
    (
        p.evolution(p.baileys(content={"pollUpdateMessage": {"vote": {"selectedOptions": ["Yes"]}}})),
        "[poll vote: Yes]",
    ),
    (p.z_api(text=None, pollVote={"options": [{"name": "Yes"}]}), "[poll vote: Yes]"),
    (p.waha(text="", media={"mimetype": "audio/ogg"}), "[voice message]"),
    (p.telegram(text=None, voice={"file_id": "f"}), "[voice message]"),
    (p.telegram(text=None, venue={"title": "Shop", "location": HOME}), "[location: Shop, 52.5, 0]"),
    (p.meta(p.dm(text=None, attachments=[{"type": "video"}])), "[video]"),
    (p.line(p.line_event() | {"message": {"type": "sticker"}}), "[sticker]"),
    (p.slack(text="", files=[{"mimetype": "image/png"}]), "[image]"),
    (p.chatwoot(content=None, attachments=[{"file_type": "audio"}]), "[voice message]"),
]


@pytest.mark.parametrize(("payload", "text"), TEXTLESS)
def test_a_message_with_no_text_says_what_it_is(payload, text):
    [message] = webhook_messages(payload)
    assert (message.text, message.has_text, message.should_answer) == (text, False, True)


def test_an_edit_on_messenger_has_an_id_of_its_own():
    payloads = [p.MESSAGES["messenger"], p.EDITS["messenger"]]
    assert [message.message_id for message in webhook_messages(payloads)] == ["m1", "m1:1"]


def test_a_sender_can_be_declared_ones_own():
    payload = p.MESSAGES["discord other bot"]
    assert webhook_messages(payload, own_ids=[1400000000000000177])[0].kind == "echo"
    assert webhook_messages(payload, own_ids=["7"])[0].kind == "message"


def test_a_payload_of_no_platform_is_one_message_or_an_error():
    [message] = webhook_messages({"body": {"session_id": "web-1", "message": "Hi", "messageId": "m1"}})
    assert (message.conversation_id, message.message_id, message.text) == ("web-1", "m1", "Hi")
    with pytest.raises(NoConversationId, match="Looked for"):
        webhook_messages({"message": "Hi"})


def test_one_chosen_id_never_covers_two_customers():
    assert webhook_messages({"sessionId": "mine", "body": p.waha()})[0].conversation_id == "mine"
    with pytest.raises(NoConversationId, match="2 conversations"):
        webhook_messages({"sessionId": "mine", "body": p.BATCHES["cloud"]})


def test_each_who_writes_to_a_telegram_channel_has_a_private_conversation():
    ana, again, bo = (webhook_messages(p.to_channel(*ids))[0] for ids in ((1, 7001), (2, 7001), (3, 7002)))
    assert ana.conversation_id == again.conversation_id != bo.conversation_id
    assert (ana.in_group, is_group_id(ana.conversation_id), ana.aliases) == (False, False, ())


@pytest.mark.parametrize(
    ("payload", "alias"),
    [
        (p.waha(p.LID, other=f"{p.ANA}:4@s.whatsapp.net"), p.LID),
        (p.waha(other=p.LID), p.LID),
        (p.evolution(p.baileys(remoteJidAlt=p.LID)), p.LID),
        (p.z_api(chatLid=p.LID), p.LID),
        (p.change(p.said("w1", from_user_id="US.1041")), "US.1041"),
    ],
)
def test_a_contacts_hidden_id_is_an_alias_of_the_phone_number(payload, alias):
    [message] = webhook_messages(payload)
    assert (message.conversation_id, message.aliases) == (f"wa:{p.ANA}", (f"wa:{alias}",))


@pytest.mark.parametrize(
    "payload",
    [
        p.waha("1203@g.us", participant=p.LID, other=f"{p.ANA}@s.whatsapp.net"),
        p.change(p.said("w1", from_user_id="US.1041", group_id="G1")),
        p.evolution(p.baileys(remoteJid=p.LID, remoteJidAlt=f"{p.SHOP}@s.whatsapp.net", fromMe=True)),
    ],
)
def test_neither_a_group_nor_an_echo_joins_anybody(payload):
    assert webhook_messages(payload)[0].aliases == ()


def test_a_group_members_message_has_one_id_under_both_of_their_addresses():
    ids = {
        webhook_messages(p.waha("1203@g.us", f"A5_{member}", participant=member, other=other))[0].message_id
        for member, other in ((p.LID, f"{p.ANA}@s.whatsapp.net"), (f"{p.ANA}@c.us", None))
    }
    assert ids == {f"false_1203@g.us_A5_{p.ANA}@c.us"}


@pytest.mark.parametrize(
    ("long", "short"),
    [
        ("wa:5541988887777", "wa:554188887777"),
        ("sms:+5215512345678", "sms:+525512345678"),
        ("phone:5491123456789", "phone:541123456789"),
        ("wa:2250748123456", "wa:22548123456"),
        ("wa:2290197123456", "wa:22997123456"),
    ],
)
def test_a_mobile_has_its_other_spelling(long, short):
    assert (other_spellings(long), other_spellings(short)) == ([short], [long])


@pytest.mark.parametrize(
    "id", ["wa:551133334444", "wa:5511933334444", "wa:2250148123456", f"wa:{p.ANA}", "tg:554188887777"]
)
def test_a_landline_and_a_number_that_never_changed_have_no_other_spelling(id):
    assert other_spellings(id) == []


@settings(max_examples=200)
@given(st.from_regex(r"wa:(55|52|521|54|549|225|2250[157]|229|22901)[0-9]{8,11}", fullmatch=True))
def test_spellings_come_in_pairs_so_that_no_chain_joins_a_third_number(id):
    assert all(other_spellings(other) == [id] for other in other_spellings(id))


@settings(max_examples=300)
@given(
    st.sampled_from(
        [each for named in (*KINDS.values(), p.BATCHES) for each in named.values()]
        + [payload for payload, _ in TEXTLESS]
    ),
    st.data(),
)
def test_a_damaged_payload_gives_messages_or_a_named_error(payload, data):
    with suppress(NoConversationId):
        assert all(isinstance(message.text, str) for message in webhook_messages(damaged(payload, data)))
