"""A bicycle shop's support desk on a busy day, for the browser's tests and the manual's screenshots."""

import random
from datetime import UTC, datetime, timedelta

from tembory_nodes import ToolCall, ToolPolicy, Turn

APPROVAL = ToolPolicy(approval=True)
LONG, REFUND, LOST = "wa:12025550100", "wa:12025550143", "web:8f31c2"
NAMES = "ana ben chloe dev elif femi greta hugo ines jonas kai lena".split()  # noqa: SIM905
EXCHANGES = [
    ("Where is my order ORD-{}?", "It left our warehouse yesterday, and should reach you tomorrow."),
    ("Can I still change the address of ORD-{}?", "Yes. Please send me the new address."),
    ("The helmet in ORD-{} is too small.", "Sorry about that. I have mailed you a return label."),
    ("I need an invoice for ORD-{}.", "It is on its way to your inbox."),
    ("Does the lamp from ORD-{} fit a 31 mm handlebar?", "It does, with the longer strap in the box."),
]


def fill(tembory, conversations, long_turns):
    now, chance = datetime.now(UTC), random.Random(14)

    def exchange(order, ago):
        asked, answered = EXCHANGES[order % len(EXCHANGES)]
        used = {
            "model": "gpt-5-mini" if order % 4 else "gpt-5",
            "input": 1800 + order % 900,
            "output": 60 + order % 70,
        }
        return Turn(
            input=asked.format(order), output=answered, at=now - ago, tokens=[used | {"cached": 1024}]
        )

    for number in range(conversations - 1):
        user = f"{chance.choice(NAMES)}{number}@example.com"
        chat = tembory.conversation(f"wa:1303555{number:04}", user=user)
        chat.write(exchange(20_000 + number, timedelta(days=chance.triangular(0.1, 34, 2))))
    regular = tembory.conversation(LONG, user="workshop@example.com")
    for number in range(1, long_turns + 1):
        regular.write(exchange(17_000 + number, timedelta(hours=long_turns + 1 - number)))
    regular.consolidate()
    for number in range(40):
        chat = tembory.conversation(f"wa:1303555{number:04}")
        tool, at = chance.choice(["send_label", "send_invoice", "change_address"]), chance.uniform(0, 29)
        for _ in range(chance.choice([1, 2, 2, 3])):
            chat.guard.run(tool, {"order": number}, lambda claim: "sent", at=now - timedelta(days=at))


def _turn(chat, text, answer, tool=None, arguments=None):
    with chat.turn(text) as turn:
        if tool:
            turn.guard.run(
                tool, arguments, lambda claim: {"status": "ok"}, policy=APPROVAL if tool == "refund" else None
            )
        turn.output = answer


def ask_for_refund(chat, order, amount, text="I want my money back."):
    arguments = {"order": order, "amount": amount, "currency": "EUR"}
    _turn(chat, text, "I have asked a colleague to approve the refund.", "refund", arguments)


def add_open_cases(tembory):
    denied = tembory.conversation("wa:12025550177", user="hugo@example.com")
    ask_for_refund(denied, "ORD-31950", 640, "I want my money back for the frame.")
    tembory.deny(
        tembory.actions(conversation=denied.id)[0].id,
        by="Jonas",
        reason="The frame came back scratched. Offer a repair.",
    )

    mailed = tembory.conversation("tg:5550188", user="elif@example.com")
    claim = mailed.guard.claim("send_voucher", {"to": "elif@example.com", "amount": 10}).claim
    mailed.guard.report(claim, error="The mail server did not answer in time.", unknown=True)
    mailed.write(
        Turn(
            input="You promised me a voucher.",
            tools=[ToolCall(name="send_voucher", arguments={"to": "elif@example.com", "amount": 10})],
            output="I can't tell whether it went out. A colleague will check.",
        )
    )

    lost = tembory.conversation(LOST, user="greta@example.com")
    _turn(
        lost,
        "My parcel says delivered, but it is not here. A person, please.",
        "I have asked a colleague to take over.",
    )
    lost.handover_tool()("The parcel of ORD-31877 is marked as delivered, and the customer does not have it.")

    taken = tembory.conversation("wa:12025550162", user="kai@example.com")
    _turn(taken, "The brakes squeak since your service.", "I am sorry. Shall I book another visit?")
    taken.pause("Jonas")
    taken.append("Could you bring it in on Friday?", author="Jonas")
    taken.append("Friday is fine. Before ten?", role="user")

    chat = tembory.conversation(REFUND, user="lena@example.com")
    _turn(
        chat,
        "The pump in ORD-31902 arrived broken.",
        "Sorry about that. I have mailed you a return label.",
        "send_label",
        {"order": "ORD-31902"},
    )
    _turn(
        chat,
        "Did you send the label?",
        "Yes, it went out a moment ago.",
        "send_label",
        {"order": "ORD-31902"},
    )
    ask_for_refund(chat, "ORD-31902", 49.9, "Got it. I'd rather have my money back than a new one.")
    chat.facts.set("Prefers", "A refund to the card")
    chat.pause("Mara")
    chat.append("Hello Lena, Mara here. I have seen the photo, and will refund it now.", author="Mara")
    chat.append("Thank you! How long will it take?", role="user")
