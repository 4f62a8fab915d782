"""Evidence recall on LoCoMo, measured on the final payload.

    python benchmarks/locomo.py PATH/TO/locomo10.json [--embedder fastembed/Xenova/all-MiniLM-L6-v2]

The data is not part of this project. It is by Maharana et al., "Evaluating Very Long-Term Conversational
Memory of LLM Agents" (ACL 2024), at github.com/snap-research/LoCoMo, for non-commercial use.

A turn is two utterances. A question's score is the share of its gold utterances that the payload holds whole.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from statistics import mean
from typing import Any

import psycopg
from scratch import scratch_server, strings_in

from tembory_nodes import Conversation, Tembory, Turn

Method = Callable[[str, int], str]


def read_dialogue(conversation: dict[str, Any]) -> tuple[list[Turn], dict[tuple[int, int], str]]:
    turns, utterances = [], {}
    for name, session in conversation.items():
        if not re.fullmatch(r"session_\d+", name):
            continue
        at = datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
        lines = []
        for said in session:
            photo = f" [photo: {said['blip_caption']}]" if said.get("blip_caption") else ""
            lines.append(f"{said['speaker']}: {said['text']}{photo}")
            utterances.update(dict.fromkeys(utterance_ids(said["dia_id"]), lines[-1]))
        for first, second in zip(lines[::2], [*lines[1::2], ""], strict=False):
            turns.append(Turn(input=first, output=second, at=at))
    return turns, utterances


def utterance_ids(text: str) -> Iterator[tuple[int, int]]:
    """Some evidence lists run several ids together, or misplace a colon."""
    return ((int(session), int(line)) for session, line in re.findall(r"D:?(\d+):(\d+)", text))


def packed(turns: Iterable[Turn], budget: int) -> str:
    """A baseline's whole budget goes to turns, with nothing around them."""
    text = ""
    for turn in turns:
        if len(text) + len(entry := f"{turn.input}\n{turn.output}\n") > budget:
            break
        text += entry
    return text


def full_text_search(connection: psycopg.Connection[Any], turns: list[Turn]) -> Method:
    connection.execute(
        "DROP TABLE IF EXISTS baseline; CREATE TEMP TABLE baseline (place int, terms tsvector)"
    )
    rows = [(place, f"{turn.at:%d %B %Y} {turn.input} {turn.output}") for place, turn in enumerate(turns)]
    connection.cursor().executemany("INSERT INTO baseline VALUES (%s, to_tsvector('english', %s))", rows)
    ranking = """SELECT place FROM baseline, CAST(replace(plainto_tsquery('english', %s)::text, '&', '|') AS tsquery) q
                 ORDER BY ts_rank_cd(terms, q) DESC, place DESC"""
    return lambda question, budget: packed(
        (turns[n] for (n,) in connection.execute(ranking, [question])), budget
    )


def ours(chat: Conversation, turns: list[Turn], format: Any) -> Method:
    for turn in turns:
        chat.read()
        chat.write(turn)
    return lambda question, budget: strings_in(
        chat.read(question, budget_chars=budget, format=format).payload
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("--embedder")
    parser.add_argument("--format", default="openai")
    parser.add_argument("--budgets", type=int, nargs="+", default=[8000, 20_000])
    options = parser.parse_args()

    scores = defaultdict(list)
    with scratch_server() as url, psycopg.connect(url, autocommit=True) as connection:
        clients = {"tembory": Tembory(url, "lexical")}
        if options.embedder:
            space = f"{options.embedder}/benchmark"
            clients["tembory with vectors"] = Tembory(
                url, "fused", embedder=options.embedder, embedding_space=space
            )
        for sample in json.loads(options.path.read_bytes()):
            turns, utterances = read_dialogue(sample["conversation"])
            methods: dict[str, Method] = {
                "most recent turns": lambda _, budget, turns=turns: packed(reversed(turns), budget),
                "PostgreSQL ts_rank_cd": full_text_search(connection, turns),
            }
            for name, client in clients.items():
                methods[name] = ours(client.conversation(sample["sample_id"]), turns, options.format)
            for question in sample["qa"]:
                gold = {
                    utterances[i] for i in utterance_ids(" ".join(question["evidence"])) if i in utterances
                }
                for name, method in methods.items() if gold and question["category"] <= 4 else ():
                    for budget in options.budgets:
                        text = method(question["question"], budget)
                        scores[name, budget].append(mean(line in text for line in gold))
    for (name, budget), values in scores.items():
        print(f"{name:24} budget {budget:>6,}  {100 * mean(values):5.1f}%  of {len(values)} questions")


if __name__ == "__main__":
    main()
