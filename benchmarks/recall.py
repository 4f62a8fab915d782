"""Evidence recall, measured on the final payload: the share of a question's gold texts that it holds whole.

    python benchmarks/recall.py locomo PATH/TO/locomo10.json [--embedder fastembed/Xenova/all-MiniLM-L6-v2]
    python benchmarks/recall.py beam PATH/TO/beam.json

The data is not part of this project.

LoCoMo is by Maharana et al., "Evaluating Very Long-Term Conversational Memory of LLM Agents" (ACL 2024), at
github.com/snap-research/LoCoMo, for non-commercial use. A turn is two utterances, and categories 1 to 4 count.

BEAM is by Tavakoli et al., "Beyond a Million Tokens: Benchmarking and Enhancing Long-Term Memory in LLMs" (2025),
at github.com/mohammadtavakoli78/BEAM. The file is a list of conversations, each with a `name`, `turns` (`at`,
`input`, `output`), and `questions` and `lookups` (`question`, and `evidence`: a list of sentences).

The baselines spend their whole budget on text. Plain BM25 ranks this project's own passages, by its own terms.
"""

import argparse
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from scratch import scratch_server, strings_in

from tembory_nodes import Conversation, Tembory, Turn
from tembory_nodes.store.search.passages import passages_of
from tembory_nodes.store.terms import analyzer

Method = Callable[[str, int], str]


class Question(NamedTuple):
    kind: str
    text: str
    gold: Iterable[str]


class Sample(NamedTuple):
    name: str
    turns: list[Turn]
    questions: list[Question]


def beam(sample: dict[str, Any]) -> Sample:
    turns = [Turn(input=turn["input"], output=turn["output"], at=turn["at"]) for turn in sample["turns"]]
    questions = [
        Question(kind, each["question"], each["evidence"])
        for kind in ("questions", "lookups")
        for each in sample[kind]
    ]
    return Sample(str(sample["name"]), turns, questions)


def locomo(sample: dict[str, Any]) -> Sample:
    conversation, turns, utterances = sample["conversation"], [], {}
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
    questions = []
    for each in sample["qa"]:
        gold = {utterances[id] for id in utterance_ids(" ".join(each["evidence"])) if id in utterances}
        if gold and each["category"] <= 4:
            questions.append(Question("questions", each["question"], gold))
    return Sample(sample["sample_id"], turns, questions)


def utterance_ids(text: str) -> Iterator[tuple[int, int]]:
    """Some evidence lists run several ids together, or misplace a colon."""
    return ((int(session), int(line)) for session, line in re.findall(r"D:?(\d+):(\d+)", text))


def packed(texts: list[str], best_first: Iterable[int], budget: int) -> str:
    chosen = []
    for place in best_first:
        if (budget := budget - len(texts[place])) < 0:
            break
        chosen.append(place)
    return " ".join(texts[place] for place in sorted(chosen))


def baselines(turns: list[Turn]) -> dict[str, Method]:
    texts = [passage.text for turn in turns for passage in passages_of(turn)]
    counts = [Counter(analyzer("mixed").terms(text)) for text in texts]
    usual = mean(count.total() for count in counts)
    postings = defaultdict(list)
    for place, count in enumerate(counts):
        damping = 0.3 + 0.9 * count.total() / usual
        for term, frequency in count.items():
            postings[term].append((place, 2.2 * frequency / (frequency + damping)))

    def bm25(question: str, budget: int) -> str:
        scores: Counter[int] = Counter()
        for term in set(analyzer("mixed").terms(question)):
            rarity = math.log((len(texts) + 1) / (len(postings[term]) + 0.5))
            scores.update({place: rarity * weight for place, weight in postings[term]})
        return packed(texts, sorted(range(len(texts)), key=lambda place: (-scores[place], -place)), budget)

    return {
        "most recent turns": lambda _, budget: packed(texts, reversed(range(len(texts))), budget),
        "plain BM25": bm25,
    }


def ours(chat: Conversation, turns: list[Turn], format: Any) -> Method:
    for turn in turns:
        chat.read()
        chat.write(turn)
    return lambda question, budget: strings_in(
        chat.read(question, budget_chars=budget, format=format).payload
    )


def one_line(text: str) -> str:
    return " ".join(text.split())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("set", choices=["beam", "locomo"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--embedder")
    parser.add_argument("--format", default="openai")
    parser.add_argument("--budgets", type=int, nargs="+", default=[8000, 20_000])
    options = parser.parse_args()

    scores: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with scratch_server() as url:
        clients = {"tembory": Tembory(url, "lexical")}
        if options.embedder:
            space = f"{options.embedder}/benchmark"
            clients["tembory with vectors"] = Tembory(
                url, "fused", embedder=options.embedder, embedding_space=space
            )
        for sample in map(
            {"beam": beam, "locomo": locomo}[options.set], json.loads(options.path.read_bytes())
        ):
            methods = baselines(sample.turns)
            for name, client in clients.items():
                methods[name] = ours(client.conversation(sample.name), sample.turns, options.format)
            for name, method in methods.items():
                for budget in options.budgets:
                    for question in sample.questions:
                        text = one_line(method(question.text, budget))
                        found = mean(one_line(gold) in text for gold in question.gold)
                        scores[question.kind, name][budget].append(found)
    for (kind, name), by_budget in sorted(scores.items()):
        figures = "  ".join(
            f"{100 * mean(values):5.1f}% at {budget:,}" for budget, values in by_budget.items()
        )
        print(f"{len(by_budget[options.budgets[0]])} {kind:10} {name:22} {figures}")


if __name__ == "__main__":
    main()
