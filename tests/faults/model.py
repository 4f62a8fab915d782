"""The model behind the proxy. It makes the calls that the message names, one after the other."""

import json

from tembory_nodes.testing import Call, Reply
from tests.faults.script import answer, calls_in, ids_in


def reply_to(request, journal):
    messages = request.messages
    if "tools" not in request.body:
        events = [event["id"] for event in json.loads(messages[-1]["content"])["events"]]
        summary = f"Errands were run for {' '.join(ids_in(messages[-1]['content'])[-20:])}."
        return json.dumps({"summary": summary, "acknowledged": events})
    journal.add_context(request.body["metadata"]["delivery"], messages)
    start = max(place for place, message in enumerate(messages) if message["role"] == "user")
    results = []
    for said in (json.loads(message["content"]) for message in messages[start:] if message["role"] == "tool"):
        if said.get("status", "repeat") != "repeat":
            return Reply(f"blocked: {said['status']}", status=409)  # The broker delivers the message again.
        results.append(result_of(said.get("result", said)))
    for tool, subject in calls_in(messages[start]["content"])[len(results) :]:
        return Call(tool, {"subject": subject})
    return answer(results)


def result_of(recorded):
    """A client of the proxy sends its results as text."""
    return json.loads(recorded) if isinstance(recorded, str) else recorded
