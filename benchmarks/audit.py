"""Does the audit grow in step with its input? Run: python benchmarks/audit.py [FOLDER]

Audits 250 and 2,500 exports, as a folder of files and as one array, for the terminal and with --json. They are
the exports in FOLDER, taken in turn, or else the example shop agent grown to three agents, 12 tools and about 30 kB.
Each time is the best of three, with Python's start. Fails if the larger run takes more than 11 times as long as the
smaller, or 300 MB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

SHOP = Path(__file__).parents[1] / "examples/n8n/shop-agent.json"
TEMBORY = Path(sys.executable).with_name("tembory")
COUNTS = (250, 2500)
MAX_RATIO = 11
MAX_MEGABYTES = 300


def generated(number: int) -> dict:
    """Names differ from one export to the next, so that no cache is of use."""
    shop, nodes, connections = SHOP.read_text("utf-8"), [], {}
    for agent in range(3):
        for half in range(2):
            text = shop.replace("Order", f"Order {number}.{agent}.{half}")
            text = text.replace("The order number", f"The number, as in shop {number}")
            for name in ("Chat", "AI Agent", "OpenAI Chat Model", "Simple Memory"):
                text = text.replace(f'"{name}"', f'"{name} {agent}"')
            part = json.loads(text.replace("with their orders.", "with their orders. " + "Be brief. " * 300))
            nodes += [node for node in part["nodes"] if half == 0 or "Order" in node["name"]]
            connections |= part["connections"]
    note = {"type": "n8n-nodes-base.stickyNote", "parameters": {"content": "How to set this up. " * 60}}
    nodes += [{"name": f"Note {position}", **note} for position in range(10)]
    return {"name": f"Shop {number}", "nodes": nodes, "connections": connections}


def exports(count: int, given: list[Path]) -> Iterator[str]:
    for number in range(count):
        yield given[number % len(given)].read_text("utf-8") if given else json.dumps(generated(number))


def save(folder: Path, layout: str, texts: Iterator[str]) -> None:
    if layout == "files":
        for number, text in enumerate(texts):
            (folder / f"{number}.json").write_text(text, "utf-8")
        return
    with (folder / "all.json").open("w", encoding="utf-8") as file:
        file.writelines(("," if number else "[") + text for number, text in enumerate(texts))
        file.write("]")


def measure(folder: str, count: int, options: list[str]) -> tuple[float, float]:
    """Seconds and megabytes."""
    with tempfile.TemporaryFile() as report:
        started = time.perf_counter()
        process = subprocess.Popen([TEMBORY, "audit", folder, *options], stdout=report)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        report.seek(0)
        if options:
            whole = sum(line.startswith(b'{"path"') and b'"agents"' in line for line in report) == count
        else:
            whole = report.readline().startswith(f"Audited {count:,} workflows".encode())
    if status or not whole:
        sys.exit(f"Not all of the {count:,} exports were audited.")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="exports of one workflow each")
    folder = parser.parse_args().folder
    given = sorted(folder.glob("*.json")) if folder else []
    print(f"{'layout':8}{'report':8}{'exports':>8}{'seconds':>10}{'MB':>7}{'ratio':>8}")
    passed = True
    for layout in ("files", "array"):
        baselines: dict[str, float] = {}
        for count in COUNTS:
            with tempfile.TemporaryDirectory() as scratch:
                save(Path(scratch), layout, exports(count, given))
                for report, options in (("text", []), ("json", ["--json"])):
                    seconds, megabytes = min(measure(scratch, count, options) for _ in range(3))
                    ratio = seconds / baselines.setdefault(report, seconds)
                    print(
                        f"{layout:8}{report:8}{count:8,}{seconds:10.1f}{megabytes:7.0f}{ratio:8.1f}",
                        flush=True,
                    )
                    passed &= ratio <= MAX_RATIO and megabytes < MAX_MEGABYTES
    if not passed:
        sys.exit("The audit grew faster than its input, or past its memory.")


if __name__ == "__main__":
    main()
