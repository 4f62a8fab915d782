"""Plays a shop's support chat with no model, and prints the context for one more message.

python examples/support_chat.py [TURNS] [BUDGET]
"""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice

from tembory_nodes import Tembory, ToolCall, Turn

TOLD = {
    0: ("Hi, I run a small bakery in Leipzig and order from you every week.", "Welcome! How can I help?"),
    2: ("Please never phone me, I am deaf.", "Understood. We will only write."),
    9: (
        "The mixer from last month rattles at full speed.",
        "Sorry to hear that. It has two years of warranty.",
    ),
    21: ("We have moved to Mühlweg 4.", "Thanks, I have changed the address."),
    26: ("One of my staff is allergic to sesame.", "Noted. I will flag any product with sesame."),
    120: ("From now on, send invoices as PDF.", "Will do."),
}
GOODS = ["rye flour", "baking paper", "vanilla sugar", "cake boxes", "dried yeast"]


def turns() -> Iterator[Turn]:
    for number in count():
        if number in TOLD:
            yield Turn(input=TOLD[number][0], output=TOLD[number][1])
            continue
        order, goods = f"A-{1000 + number}", GOODS[number % len(GOODS)]
        result = {"item": goods, "status": "shipped", "tracking": f"JD{70_000 + 37 * number}"}
        call = ToolCall(name="find_order", arguments={"order": order}, result=result)
        yield Turn(input=f"Where is order {order}?", output=f"Your {goods} went out today.", tools=[call])


def main(length: int = 200, budget: int = 5000) -> None:
    with Tembory().scratch() as tembory:
        tembory.configure(timezone="Europe/Berlin", budget_chars=budget)
        chat = tembory.conversation("bakery")
        for number, turn in enumerate(islice(turns(), length)):
            days_ago, minutes = (length - 1) // 5 - number // 5, 5 - number % 5
            chat.read(turn.input)
            chat.write(turn.model_copy(update={"at": datetime.now(UTC) - timedelta(days_ago, 60 * minutes)}))
        print(chat.read("Is the rattling mixer still covered?", format="text").payload)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
