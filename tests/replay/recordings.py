"""The recorded executions, and ways to vary them."""

import json
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.readers import find_files
from tembory_nodes.replay.timeline import Timeline

N8N = Path(__file__).parents[2] / "fixtures" / "n8n"
BOOKING = N8N / "double-booking"
SCENARIOS = sorted(path.parent for path in N8N.glob("*/*/expected.json"))


def scenario_id(folder):
    return f"{folder.parent.name}/{folder.name}"


def load(path):
    return json.loads(Path(path).read_text("utf-8"))


def execution(name, version="2.41.1"):
    return load(N8N / version / name / "execution.json")


def booking(turn):
    return load(BOOKING / f"turn-{turn}.json")


def runs(recorded, node):
    return recorded["data"]["resultData"]["runData"][node]


def node(recorded, name):
    return next(each for each in recorded["workflowData"]["nodes"] if each["name"] == name)


def replaced(recorded, old, new):
    """The execution as it would have been with another text, wherever n8n wrote that down."""
    text = json.dumps(recorded, ensure_ascii=False)
    assert old in text
    return json.loads(text.replace(old, json.dumps(new)[1:-1]))


def later(recorded, identity, **delay):
    """The same events, as another execution at another time."""
    shift = timedelta(**delay)
    copy = json.loads(json.dumps(recorded)) | {"id": identity}
    for field in ("startedAt", "stoppedAt"):
        copy[field] = (datetime.fromisoformat(copy[field]) + shift).isoformat()
    for name in copy["data"]["resultData"]["runData"]:
        for run in runs(copy, name):
            run["startTime"] += shift // timedelta(milliseconds=1)
    return copy


def save(folder, *executions, name="executions.json"):
    path = folder / name
    path.write_text(json.dumps(executions[0] if len(executions) == 1 else executions), "utf-8")
    return path


def read(*paths, **settings):
    """The turns in these files, sub-agents' too, and the reasons for what was skipped."""
    settings = Settings.load(**settings)
    with closing(Timeline(settings)) as timeline:
        for file in find_files(paths):
            for found in file.read(settings):
                timeline.add(file.name, found)
        timeline.finish()
        turns = [each for turn in timeline for each in turn.with_delegated()]
        return turns, [entry.reason for entry in timeline.skipped()]


def described(calls):
    return [(call.round, call.id, call.name, call.arguments) for call in calls]


def expected_calls(invocation):
    return [(call["round"], call["id"], call["name"], call["arguments"]) for call in invocation["tool_calls"]]
