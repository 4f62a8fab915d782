"""Does replay grow in step with its input? Run: python benchmarks/replay.py

Replays 1,000 and 10,000 executions, as a folder of files, one JSON Lines file and one array. They are copies of
the double booking, with ids, conversations and times of their own. Fails if the larger run takes more than 11
times as long as the smaller, or 300 MB. The memory is the command's own, without PostgreSQL's.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from scratch import scratch_server

RECORDINGS = sorted((Path(__file__).parents[1] / "fixtures/n8n/double-booking").glob("*.json"))
TEMBORY = Path(sys.executable).with_name("tembory")
LAYOUTS = ("files", "lines", "array")
MAX_RATIO = 11
MAX_MEGABYTES = 300


def executions(count: int, turns: int) -> Iterator[str]:
    """Newest first, as n8n lists them."""
    templates = [path.read_text("utf-8") for path in RECORDINGS]
    for number in reversed(range(count)):
        text = templates[number % len(templates)].replace("sess-h", f"chat-{number // turns}")
        delay = timedelta(minutes=number)
        milliseconds = delay // timedelta(milliseconds=1)
        text = re.sub(r'(?<="startTime":)\d+', lambda found, by=milliseconds: str(int(found[0]) + by), text)
        execution = json.loads(text) | {"id": str(number)}
        for field in ("startedAt", "stoppedAt"):
            execution[field] = (datetime.fromisoformat(execution[field]) + delay).isoformat()
        yield json.dumps(execution)


def export(folder: Path, layout: str, texts: Iterator[str]) -> None:
    if layout == "files":
        for number, text in enumerate(texts):
            (folder / f"{number}.json").write_text(text)
        return
    opening, separator, closing = ("[", ",", "]") if layout == "array" else ("", "\n", "\n")
    with (folder / "executions.json").open("w") as file:
        for number, text in enumerate(texts):
            file.write((separator if number else opening) + text)
        file.write(closing)


def measure(layout: str, count: int, turns: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as report:
        export(Path(folder), layout, executions(count, turns))
        started = time.perf_counter()
        process = subprocess.Popen([TEMBORY, "replay", folder, "--json"], stdout=report)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        report.seek(0)
        replayed = sum(line.startswith(b'{"execution"') for line in report)
    if status or replayed != count:
        sys.exit(f"Only {replayed} of {count} executions replayed.")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def grows_in_step(options: argparse.Namespace) -> bool:
    measure("files", 1, 1)  # Creates the schema.
    print(f"{'layout':8}{'executions':>12}{'seconds':>10}{'MB':>7}{'ratio':>8}")
    passed = True
    for layout in options.layout or LAYOUTS:
        baseline = None
        for count in (options.executions, 10 * options.executions):
            seconds, megabytes = measure(layout, count, options.turns)
            baseline = baseline or seconds
            print(
                f"{layout:8}{count:12,}{seconds:10.1f}{megabytes:7.0f}{seconds / baseline:8.1f}", flush=True
            )
            passed &= seconds / baseline <= MAX_RATIO and megabytes < MAX_MEGABYTES
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=1000, help="the size of the smaller run")
    parser.add_argument("--turns", type=int, default=len(RECORDINGS), help="turns per conversation")
    parser.add_argument("--layout", choices=LAYOUTS, action="append")
    options = parser.parse_args()

    with scratch_server() as url:
        os.environ["TEMBORY_URL"] = url
        if not grows_in_step(options):
            sys.exit("Replay grew faster than its input, or past its memory.")


if __name__ == "__main__":
    main()
