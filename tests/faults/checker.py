"""Compares what was asked for, what the journal saw, and what the store holds. It trusts no worker's word."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tembory_nodes import Tembory
from tests.faults.model import result_of
from tests.faults.script import answer, intended_effects

# What a correct worker may be told while processes and the database die around it.
_EXPECTED_ERRORS = {
    "action_blocked", "cancelled", "conversation_busy", "gateway_gone", "lease_lost", "store_unavailable",
}  # fmt: skip


@dataclass
class Evidence:
    script: list
    journal: list
    exported: list

    @classmethod
    def gather(cls, plan, url, journal):
        return cls(plan.messages(), journal.entries(), list(Tembory(url, plan.project).export()))

    def events(self, name):
        return [entry for entry in self.journal if entry["event"] == name]

    def turns(self, status=None):
        """(conversation, archived turn) pairs."""
        return [
            (archive["conversation"], archived)
            for archive in self.exported
            for archived in archive["turns"]
            if archived["turn"] and status in (None, archived["turn"]["status"])
        ]

    def actions(self):
        return {entry["action"]["id"]: entry["action"] for each in self.exported for entry in each["actions"]}

    def effects(self):
        by_subject = defaultdict(list)
        for effect in self.events("effect"):
            by_subject[effect["subject"]].append(effect)
        return by_subject

    def interrupted(self):
        """The actions whose tool began and never returned."""
        began, returned = ({entry["action"] for entry in self.events(name)} for name in ("began", "returned"))
        return began - returned


def _message_of(archived):
    return archived["turn"]["input"].partition(":")[0]


def lost_turns(evidence):
    stored = {
        (conversation, archived["revision"], f"sha256:{archived['content_hash']}", _message_of(archived))
        for conversation, archived in evidence.turns("completed")
    }
    answers = {
        (_message_of(archived), archived["turn"]["output"]) for _, archived in evidence.turns("completed")
    }
    receipts = evidence.events("receipt")
    for receipt in receipts:
        if "output" in receipt:  # The proxy's client gets only the answer.
            if (receipt["message"], receipt["output"]) not in answers:
                yield f"{receipt['message']} was answered with {receipt['output']!r}, which is not stored"
        elif (
            tuple(receipt[name] for name in ("conversation", "revision", "content_hash", "message"))
            not in stored
        ):
            yield f"{receipt['message']} was acknowledged as revision {receipt['revision']}, which is not it"
    for missing in {message.id for message in evidence.script} - {receipt["message"] for receipt in receipts}:
        yield f"{missing} was never acknowledged"


def doubled_turns(evidence):
    counts = Counter(_message_of(archived) for _, archived in evidence.turns("completed"))
    return (f"{message} is stored {count} times" for message, count in counts.items() if count > 1)


def half_turns(evidence):
    for archive in evidence.exported:
        revisions = [archived["revision"] for archived in archive["turns"] if archived["turn"]]
        if revisions != list(range(1, len(archive["turns"]) + 1)):
            yield f"{archive['conversation']} has a revision without its turn"
    script, effects = {message.id: message for message in evidence.script}, evidence.effects()
    given_up = {_message_of(archived) for _, archived in evidence.turns("failed")}
    for conversation, archived in evidence.turns("completed"):
        message, turn = script[_message_of(archived)], archived["turn"]
        real = {subject: iter(effects[subject]) for _, subject in message.calls}
        results = [
            next(real[subject], {"result": {"reference": "none"}})["result"] for _, subject in message.calls
        ]
        calls = [
            (call["name"], call["arguments"]["subject"], result_of(call.get("result")))
            for call in turn["tools"]
        ]
        expected = [(*call, result) for call, result in zip(message.calls, results, strict=True)]
        if message.entry == "proxy" and message.id in given_up:
            expected = expected[
                max(0, len(expected) - len(calls)) :
            ]  # Its earlier rounds are in the failed turn.
        found = (conversation, turn["input"], calls, turn["output"])
        if found != (message.conversation, message.text, expected, answer(results)):
            yield f"{message.id} is stored without all that happened in it"


def overlapping_turns(evidence):
    latest = Counter()
    for conversation, archived in evidence.turns():
        if (saw := archived["turn"]["metadata"].get("saw_revision")) is not None:
            if saw < latest[conversation]:
                yield f"{_message_of(archived)} did not see revision {latest[conversation]} of {conversation}"
            latest[conversation] = archived["revision"]


def acts_after_a_takeover(evidence):
    """A turn that began to open after another had opened comes later. Once it is open, the other may start nothing."""
    opened, earlier, overtaken, asked_too_late = defaultdict(list), {}, set(), set()
    for entry in evidence.journal:
        delivery, conversation = entry.get("delivery"), entry.get("conversation")
        if entry["event"] == "opening":
            earlier[delivery] = list(opened[conversation])
        elif entry["event"] == "opened":
            overtaken.update(earlier.pop(delivery))
            opened[conversation] = [one for one in opened[conversation] if one not in overtaken] + [delivery]
        elif entry["event"] == "asking" and delivery in overtaken:
            asked_too_late.add(delivery)
        elif entry["event"] == "began" and delivery in asked_too_late:
            yield f"{entry['tool']} {entry['subject']} began in a turn that had lost {conversation}"


def _differences(evidence):
    effects = evidence.effects()
    for subject, intended in intended_effects(evidence.script).items():
        if (happened := [effect["tool"] for effect in effects[subject]]) != intended:
            yield bool(Counter(happened) - Counter(intended)), f"{subject} got {happened}, not {intended}"


def repeated_side_effects(evidence):
    return (text for is_repeat, text in _differences(evidence) if is_repeat)


def missing_side_effects(evidence):
    return (text for is_repeat, text in _differences(evidence) if not is_repeat)


def interrupted_but_not_unknown(evidence):
    """The operator settles nothing but unknown actions, and until then the call must not begin again."""
    interrupted, actions, waiting = evidence.interrupted(), evidence.actions(), {}
    for entry in evidence.journal:
        if entry["event"] == "settled":
            waiting = {call: action for call, action in waiting.items() if action != entry["action"]}
        elif entry["event"] == "began":
            if (call := (entry["tool"], entry["subject"])) in waiting:
                yield f"{call} began again before {waiting[call]} was settled"
            if entry["action"] in interrupted:
                waiting[call] = entry["action"]
    for action in interrupted:
        if action in waiting.values() or actions.get(action, {}).get("settled_by") != "operator":
            yield f"{action} was interrupted, and no operator found it unknown"


def wrong_ledger_entries(evidence):
    real = {effect["action"]: ("succeeded", effect["result"]) for effect in evidence.events("effect")}
    recorded = {
        id: (
            action["status"].replace("superseded", "failed"),
            result_of(action["result"]),
        )  # Taken back unstarted.
        for id, action in evidence.actions().items()
    }
    for action in real.keys() | recorded.keys():
        if recorded.get(action) != real.get(action, ("failed", None)):
            yield f"{action} is recorded as {recorded.get(action)}, and in truth is {real.get(action)}"


def unexpected_errors(evidence):
    return (error["text"] for error in evidence.events("error") if error["code"] not in _EXPECTED_ERRORS)


_CHECKS = [
    lost_turns,
    doubled_turns,
    half_turns,
    overlapping_turns,
    acts_after_a_takeover,
    repeated_side_effects,
    missing_side_effects,
    interrupted_but_not_unknown,
    wrong_ledger_entries,
    unexpected_errors,
]


def check(evidence):
    """Every violation, by the name of its check."""
    return {each.__name__.replace("_", " "): list(each(evidence)) for each in _CHECKS}


def tally(evidence):
    entries = {message.id: message.entry for message in evidence.script}
    completed = Counter(entries[_message_of(archived)] for _, archived in evidence.turns("completed"))
    return {
        "completed turns": completed.total(),
        **{f"  by {entry}": count for entry, count in sorted(completed.items())},
        "attempts stored as failed": len(evidence.turns("failed")),
        "side effects": len(evidence.events("effect")),
        "tools interrupted": len(evidence.interrupted()),
        "unknown actions settled": len(evidence.events("settled")),
        "leases found lost": sum(error["code"] == "lease_lost" for error in evidence.events("error")),
    }
