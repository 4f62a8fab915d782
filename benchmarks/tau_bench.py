"""Memory and the guard on recorded τ-bench airline conversations.

    python benchmarks/tau_bench.py PATH/TO/gpt-4o-airline.json

The data is not part of this project. It is by Yao et al., "τ-bench: A Benchmark for Tool-Agent-User
Interaction in Real-World Domains" (2024), at github.com/sierra-research/tau-bench.

Memory: of the ids that a call takes from an earlier turn's tool result, how many does the context hold?
Guard: is any recorded call blocked, and is every successful write blocked when it is sent again? With
probable repeats held too, how many recorded calls are held, and does each run when it is asked for again?
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from scratch import scratch_server, strings_in

from tembory_nodes import Conversation, Tembory, ToolPolicy, Turn
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.turns import turns_from

READS = re.compile("(get|search|list)_|calculate|think")


def policy_of(tool: str) -> ToolPolicy:
    if READS.match(tool):
        return ToolPolicy(kind="read")
    return ToolPolicy(reset_by=["cancel_reservation"] if tool == "book_reservation" else [])


def ids_in(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ids_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from ids_in(item, field)
    elif isinstance(value, str) and field.endswith(("_id", "_number")):
        yield value


def needed_ids(turn: Turn, earlier: list[Turn]) -> Iterator[str]:
    """Ids that an earlier result holds, and that neither this turn's message nor its own results supply."""
    results = " ".join(str(call.result) for past in earlier for call in past.tools)
    known = turn.input
    for call in turn.tools:
        yield from (one for one in set(ids_in(call.arguments)) if one in results and one not in known)
        known += str(call.result)


def score_memory(chat: Conversation, turns: list[Turn], budget: int, tally: Counter[str]) -> None:
    for place, turn in enumerate(turns):
        earlier = turns[:place]
        contexts = {
            "text only, last turns": " ".join(f"{past.input} {past.output}" for past in earlier)[-budget:],
            "with tools, last turns": " ".join(text for past in earlier for text in past.texts())[-budget:],
            "tembory": strings_in(chat.read(turn.input, budget_chars=budget).payload),
            "tembory, no query": strings_in(chat.read(budget_chars=budget).payload),
        }
        for one in needed_ids(turn, earlier):
            tally["needed"] += 1
            tally.update({name: one in context for name, context in contexts.items()})
        chat.write(turn)


def score_guard(chat: Conversation, turns: list[Turn], tally: Counter[str]) -> None:
    for call in (call for turn in turns for call in turn.tools):
        policy = policy_of(call.name)
        outcome = chat.guard.run(call.name, call.arguments, lambda _, call=call: call.result, policy=policy)
        tally["recorded calls"] += 1
        tally["recorded calls blocked"] += outcome.status != "ran"
        if policy.kind != "read" and not str(call.result).startswith("Error"):
            again = chat.guard.run(call.name, call.arguments, lambda _: "twice", policy=policy)
            tally["writes sent again"] += 1
            tally["writes sent again and blocked"] += again.status == "repeat" and again.result == call.result


def score_holds(chat: Conversation, turns: list[Turn], tally: Counter[str]) -> None:
    for call in (call for turn in turns for call in turn.tools):
        policy = policy_of(call.name).model_copy(update={"similar": "ask"})
        run = partial(
            chat.guard.run, call.name, call.arguments, lambda _, call=call: call.result, policy=policy
        )
        is_held = run().status == "similar"
        tally["recorded writes"] += policy.kind != "read"
        tally["held as probable repeats"] += is_held
        tally["held, then ran"] += is_held and run().status == "ran"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("--budget", type=int, default=8000)
    options = parser.parse_args()

    memory, guard = Counter[str](), Counter[str]()
    with scratch_server() as url, Tembory(url) as tembory:
        for number, record in enumerate(json.loads(options.path.read_bytes())):
            turns = turns_from(read_messages(record.get("messages") or record["traj"]))
            score_memory(tembory.conversation(f"memory-{number}"), turns, options.budget, memory)
            score_guard(tembory.conversation(f"guard-{number}"), turns, guard)
            score_holds(tembory.conversation(f"holds-{number}"), turns, guard)
    needed = memory.pop("needed")
    for name, held in memory.items():
        print(f"{name:32} {held} of {needed} ids  {100 * held / needed:5.1f}%")
    for name, count in guard.items():
        print(f"{name:32} {count}")


if __name__ == "__main__":
    main()
