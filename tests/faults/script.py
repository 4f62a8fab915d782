"""What the customers ask for. It follows from the seed alone, so the checker can make it again."""

from dataclasses import dataclass
from random import Random

CONVERSATIONS = 12
ENTRIES = ("turn", "aturn", "gateway", "proxy")


@dataclass(frozen=True)
class Message:
    id: str
    conversation: str
    calls: tuple[tuple[str, str], ...]
    """Each is a tool and its subject. A message without calls is written with no turn lease, if its entry can."""
    entry: str

    @property
    def text(self):
        return f"{self.id}: " + (", ".join(" ".join(call) for call in self.calls) or "just saying hello")


def messages(seed, count, entries):
    random = Random(seed)
    return [_message(random, number, entries) for number in range(count)]


def _message(random, number, entries):
    conversation = f"chat-{random.randrange(CONVERSATIONS)}"
    mail = [("send_mail", f"mail-{number}")]
    # Neighbouring messages of a conversation ask for the same refund.
    refund = [("refund", f"order-{conversation}-{number // (8 * CONVERSATIONS)}")]
    book, cancel = [("book", f"slot-{number}")], [("cancel", f"slot-{number}")]
    plans = [
        [],
        mail,
        refund + mail,
        book + mail,
        book + cancel,
        book + cancel + book,
        book + cancel + refund,
    ]
    return Message(f"m{number}", conversation, tuple(random.choice(plans)), random.choice(entries))


def calls_in(text):
    return [call.split() for call in text.partition(": ")[2].split(", ") if len(call.split()) == 2]


def intended_effects(script):
    """For each subject, the tools that must have taken effect on it, in order."""
    effects = {}
    for message in script:
        for subject in {subject for _, subject in message.calls}:
            effects[subject] = [tool for tool, other in message.calls if other == subject]
    return effects


def answer(results):
    return "Done: " + " ".join(result["reference"] for result in results)
