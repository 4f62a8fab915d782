"""Compares what was asked for, what the journal saw, and what the store holds. It trusts no worker's word."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from tembory_nodes import Tembory
from tests.faults.model import result_of
from tests.faults.script import answer, ids_in, intended_effects
from tests.support import sql

# What a correct worker may be told while processes and the database die around it.
_EXPECTED_ERRORS = {
    "action_blocked", "cancelled", "conversation_busy", "gateway_gone", "lease_lost", "store_unavailable",
}  # fmt: skip
# And one whose turn is erased. It gets `no_action` if it had lost its lease before then.
_ERASED_ERRORS = {"erased", "no_action"}


@dataclass
class Evidence:
    script: list
    journal: list
    exported: list
    """One archive for each life of a conversation, with what was erased from it put back."""
    held: dict
    """By table, the messages of which it holds anything at the end."""

    @classmethod
    def gather(cls, plan, url, journal):
        script, entries = plan.messages(), journal.entries()
        lives = {message.conversation: message.life for message in script}
        with Tembory(url, plan.project) as tembory:
            archives = [(lives.get(one["conversation"]), one) for one in tembory.export()]
        archives += [(entry["life"], one) for entry in entries for one in entry.get("archives", ())]
        tables = sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'tembory'")
        held = {name: ids_in(str(sql(url, f"SELECT t::text FROM tembory.{name} t"))) for (name,) in tables}
        return cls(script, entries, _joined(archives), held)

    def cut_off(self):
        """The messages that were erased during their turn. They need not be stored, nor do all that they ask for."""
        return {entry["message"] for entry in self.events("cut off")}

    def erasures(self):
        """The id of the erasure that is to take each message, if there is one."""
        return {message.id: message.erased_by and message.erased_by.id for message in self.script}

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


def _joined(archives):
    turns, actions = defaultdict(dict), defaultdict(list)
    for life, archive in archives:
        actions[life] += archive["actions"]
        for archived in archive["turns"]:
            if not turns[life].setdefault(archived["revision"], archived)["turn"]:
                turns[life][archived["revision"]] = archived
    return [
        {
            "conversation": life,
            "turns": [one for _, one in sorted(turns[life].items())],
            "actions": actions[life],
        }
        for life in actions
    ]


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
    cut_off = evidence.cut_off()
    receipts = [receipt for receipt in evidence.events("receipt") if receipt["message"] not in cut_off]
    for receipt in receipts:
        if "output" in receipt:  # The proxy's client gets only the answer.
            if (receipt["message"], receipt["output"]) not in answers:
                yield f"{receipt['message']} was answered with {receipt['output']!r}, which is not stored"
        elif (
            tuple(receipt[name] for name in ("conversation", "revision", "content_hash", "message"))
            not in stored
        ):
            yield f"{receipt['message']} was acknowledged as revision {receipt['revision']}, which is not it"
    acknowledged = {receipt["message"] for receipt in receipts}
    for missing in {message.id for message in evidence.script} - acknowledged - cut_off:
        yield f"{missing} was never acknowledged"


def doubled_turns(evidence):
    counts = Counter(_message_of(archived) for _, archived in evidence.turns("completed"))
    return (f"{message} is stored {count} times" for message, count in counts.items() if count > 1)


def half_turns(evidence):
    cut_off = evidence.cut_off()
    # A turn that races its erasure can be stored after the eraser's export, and then only its receipt stays.
    racers = Counter(
        one.life for one in evidence.script if one.id in cut_off and not one.erased_by.holds_the_turn
    )
    for archive in evidence.exported:
        revisions = [archived["revision"] for archived in archive["turns"]]
        emptied = sum(not archived["turn"] for archived in archive["turns"])
        if revisions != list(range(1, len(revisions) + 1)) or emptied > racers[archive["conversation"]]:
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
        if found != (message.life, message.text, expected, answer(results)):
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


def _contexts(evidence):
    """Each with the entry by which its delivery began, and the places of both in the journal."""
    openings = {}
    for place, entry in enumerate(evidence.journal):
        if entry["event"] == "opening":
            openings[entry["delivery"]] = place, entry
        elif entry["event"] == "context":
            yield *openings[entry["delivery"]], place, entry


def _places(evidence, event, key):
    """Where in the journal the event first happened for each value of that key. For any other, that is never."""
    places = defaultdict(lambda: math.inf)
    for place, entry in enumerate(evidence.journal):
        if entry["event"] == event:
            places.setdefault(entry[key], place)
    return places


def erased_text_in_contexts(evidence):
    erasures, erased_at = evidence.erasures(), _places(evidence, "erased", "erasure")
    for opened_at, opening, _, context in _contexts(evidence):
        if found := [id for id in context["mentioned"] if erased_at[erasures[id]] < opened_at]:
            yield f"{opening['message']} was shown {', '.join(found)}"


def erased_text_in_the_store(evidence):
    """A later erasure would hide what was written back, so the export that precedes it counts too."""
    erasures, erased = evidence.erasures(), set()
    for entry in evidence.journal:
        if entry["event"] == "erased":
            erased.add(entry["erasure"])
        elif entry["event"] == "erasing":
            for id in ids_in(json.dumps(entry["archives"])):
                if erasures[id] in erased:
                    yield f"{id} was back in {entry['life']}"
    for table, ids in evidence.held.items():
        yield from (f"{id} is in the table {table}" for id in ids if erasures[id])


def stale_contexts(evidence):
    """A context quotes the newest turn that was acknowledged when its delivery began, or a still newer one."""
    erasures, erasing_at = evidence.erasures(), _places(evidence, "erasing", "erasure")
    acknowledged_at, newest_first = _places(evidence, "receipt", "message"), defaultdict(list)
    for life, archived in reversed(evidence.turns()):
        newest_first[life].append((_message_of(archived), archived["turn"]["status"] == "completed"))
    for opened_at, opening, read_at, context in _contexts(evidence):
        quoted = set(context["quoted"]) - {
            opening["message"]
        }  # The proxy's request also has the live message.
        for id, is_completed in newest_first[opening["conversation"]]:
            if id in quoted:
                break
            is_due = is_completed and acknowledged_at[id] < opened_at and erasing_at[erasures[id]] > read_at
            if is_due and id != opening["message"]:
                yield f"{opening['message']} was not shown {id}"
                break


def acts_after_an_erasure(evidence):
    erasures, erased_at = evidence.erasures(), _places(evidence, "erased", "erasure")
    asked_at = {}
    for place, entry in enumerate(evidence.journal):
        if entry["event"] == "asking":
            asked_at[entry["delivery"]] = place
        elif (
            entry["event"] == "began" and erased_at[erasures[entry["message"]]] < asked_at[entry["delivery"]]
        ):
            yield f"{entry['tool']} {entry['subject']} began in a turn that had been erased"


def _is_cut_off(subject, cut_off):
    return not cut_off.isdisjoint(ids_in(subject))


def _differences(evidence):
    effects, cut_off = evidence.effects(), evidence.cut_off()
    for subject, intended in intended_effects(evidence.script).items():
        happened = [effect["tool"] for effect in effects[subject]]
        if happened != (intended[: len(happened)] if _is_cut_off(subject, cut_off) else intended):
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
    cut_off = evidence.cut_off()
    for action in interrupted - {
        one["action"] for one in evidence.events("began") if one["message"] in cut_off
    }:
        if action in waiting.values() or actions.get(action, {}).get("settled_by") != "operator":
            yield f"{action} was interrupted, and no operator found it unknown"


def wrong_ledger_entries(evidence):
    cut_off = evidence.cut_off()
    effects = [effect for effect in evidence.events("effect") if effect["message"] not in cut_off]
    real = {effect["action"]: ("succeeded", effect["result"]) for effect in effects}
    recorded = {
        id: (
            action["status"].replace("superseded", "failed"),
            result_of(action["result"]),
        )  # Taken back unstarted.
        for id, action in evidence.actions().items()
        if not _is_cut_off(action["arguments"]["subject"], cut_off)
    }
    for action in real.keys() | recorded.keys():
        if recorded.get(action) != real.get(action, ("failed", None)):
            yield f"{action} is recorded as {recorded.get(action)}, and in truth is {real.get(action)}"


def unexpected_errors(evidence):
    cut_off = evidence.cut_off()
    for error in evidence.events("error"):
        is_erased = error["code"] in _ERASED_ERRORS and error.get("message") in cut_off
        if not (is_erased or error["code"] in _EXPECTED_ERRORS):
            yield f"{error.get('message', 'The operator')} got {error['code']}: {error['text']}"


_CHECKS = [
    lost_turns,
    doubled_turns,
    half_turns,
    overlapping_turns,
    stale_contexts,
    acts_after_a_takeover,
    acts_after_an_erasure,
    erased_text_in_contexts,
    erased_text_in_the_store,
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
    contexts = evidence.events("context")
    parts = Counter(part for context in contexts for part in context["parts"])
    return {
        "completed turns": completed.total(),
        **{f"  by {entry}": count for entry, count in sorted(completed.items())},
        "turns cut off by an erasure": len(evidence.cut_off()),
        "turns erased": sum(map(bool, evidence.erasures().values())),
        "contexts": len(contexts),
        **{f"  with {part}": count for part, count in sorted(parts.items())},
        "attempts stored as failed": len(evidence.turns("failed")),
        "side effects": len(evidence.events("effect")),
        "tools interrupted": len(evidence.interrupted()),
        "unknown actions settled": len(evidence.events("settled")),
        "leases found lost": sum(error["code"] == "lease_lost" for error in evidence.events("error")),
    }
