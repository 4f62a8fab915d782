"""What the customers ask for, and what is erased. It follows from the seed alone, so the checker can make it again."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import cycle
from random import Random

CONVERSATIONS = 12
ENTRIES = ("turn", "aturn", "gateway", "proxy")
MOMENTS = ("after the read", "before the effect", "after the effect", "after the report", "after the write")
# Conversations come in fours. The first is never erased, and recalls from the second, which has the same user and is
# erased by its id. The third goes when its only user is erased. In the fourth a guest is erased, and a regular stays.
_KINDS = _KEPT, _ERASED_BY_ID, _ERASED_BY_USER, _SHARED = range(4)
SHARED = [f"chat-{place}" for place in range(_SHARED, CONVERSATIONS, len(_KINDS))]
REGULAR = "regular"
_ID = r"msg\d{6}"


@dataclass(frozen=True)
class Erasure:
    id: str
    """That of the last message which it takes."""
    conversation: str
    life: str
    user: str | None
    """Without one, the conversation is erased by its id."""
    moment: str | None
    """Of that message's turn. None is after its receipt."""
    holds_the_turn: bool
    """Or the turn goes on at once, and races the erasure."""


@dataclass(frozen=True)
class Message:
    id: str
    """It is in all that comes of the message: its text, the arguments of its calls, their results and its answer."""
    conversation: str
    life: str
    """The conversation between two erasures of all of it."""
    user: str
    recall: str
    calls: tuple[tuple[str, str], ...]
    """Each is a tool and its subject. A message without calls is written with no turn lease, if its entry can."""
    entry: str
    follows: Erasure | None = None
    erased_by: Erasure | None = None

    @property
    def text(self):
        return f"{self.id}: " + (", ".join(" ".join(call) for call in self.calls) or "just saying hello")

    @property
    def is_last(self):
        return self.erased_by is not None and self.erased_by.id == self.id


def messages(seed, count, entries, erasures=0):
    random = Random(seed)
    senders = [(random.randrange(CONVERSATIONS), random.random() < 0.5) for _ in range(count)]
    last = _last_before_erasures(random, senders, erasures)
    moments = cycle([MOMENTS[0], None, *MOMENTS[1:-1], None])
    script, latest, unerased, refunds = [], {}, defaultdict(list), {}
    for number, (place, is_guest) in enumerate(senders):
        id, conversation, kind = f"msg{number:06}", f"chat-{place}", place % len(_KINDS)
        user = _user(place, is_guest)
        follows = latest.get(sender := (conversation, user))
        life = f"{conversation} after {follows.id}" if follows and kind != _SHARED else conversation
        # A user's neighbouring messages ask for the same refund.
        order = refunds.setdefault((sender, follows, number // (8 * CONVERSATIONS)), f"order-{id}")
        plans = _plans(id, order)
        # An erasure may cut off the last message, so that one has calls, and shares none with another.
        calls = tuple(random.choice(plans[1:-2] if number in last else plans))
        recall = "user" if kind == _KEPT else "conversation"
        script.append(Message(id, conversation, life, user, recall, calls, random.choice(entries), follows))
        unerased[sender].append(number)
        if number in last:
            whom = None if kind == _ERASED_BY_ID else user
            latest[sender] = Erasure(id, conversation, life, whom, next(moments), random.random() < 0.5)
            for taken in unerased.pop(sender):
                script[taken] = replace(script[taken], erased_by=latest[sender])
    return script


def _user(place, is_guest):
    kind = place % len(_KINDS)
    return REGULAR if kind == _SHARED and not is_guest else f"user-{place - (kind == _ERASED_BY_ID)}"


def _last_before_erasures(random, senders, count):
    """The numbers of those messages. None is near the end, so that each conversation goes on afterwards."""
    erasable = [
        number
        for number, (place, is_guest) in enumerate(senders[: len(senders) * 4 // 5])
        if place % len(_KINDS) != _KEPT and _user(place, is_guest) != REGULAR
    ]
    return set(random.sample(erasable, min(count, len(erasable))))


def _plans(id, order):
    mail, refund = [("send_mail", f"mail-{id}")], [("refund", order)]
    book, cancel = [("book", f"slot-{id}")], [("cancel", f"slot-{id}")]
    return [[], mail, book + mail, book + cancel, book + cancel + book, refund + mail, book + cancel + refund]


def calls_in(text):
    return [call.split() for call in text.partition(": ")[2].split(", ") if len(call.split()) == 2]


def ids_in(text):
    """The messages of which the text holds anything."""
    return sorted(set(re.findall(_ID, text)))


def quoted_in(text):
    """The messages whose own words the text holds."""
    return sorted(set(re.findall(f"{_ID}(?=: )", text)))


def intended_effects(script):
    """For each subject, the tools that must have taken effect on it, in order."""
    effects = {}
    for message in script:
        for subject in {subject for _, subject in message.calls}:
            effects[subject] = [tool for tool, other in message.calls if other == subject]
    return effects


def answer(results):
    return "Done: " + " ".join(result["reference"] for result in results)
