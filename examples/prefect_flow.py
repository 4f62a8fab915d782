"""A Prefect flow that crashes after it has booked, is retried, and still books once.

Run it with: TEMBORY_URL=embedded python examples/prefect_flow.py
"""

from uuid import uuid4

from prefect import flow, task
from prefect.runtime import flow_run

from tembory_nodes.engines.prefect import node_task

MEMORY, GUARD = "temboryAgentMemoryV2", "temboryActionGuardV2"

open_turn = node_task(MEMORY, {"operation": "open"}, name="Open turn")
claim = node_task(GUARD, {"tool": "book", "arguments": {"slot": "={{ $json.slot }}"}}, name="Claim")
report = node_task(GUARD, {"operation": "report", "result": "={{ $json.booking }}"}, name="Report", retries=3)
write_turn = node_task(
    MEMORY,
    {"operation": "write", "output": "=Your reference is {{ $json.guard.result.ref }}."},
    name="Write turn",
    retries=3,
)


@task
def book(items):
    for item in items:
        print(f"Booking {item['json']['slot']} under the key {item['json']['guard']['idempotencyKey']}")
    return [{**item["json"], "booking": {"ref": "B-7"}} for item in items]


@flow(retries=1)
def answer(message: dict):
    decided = claim(open_turn([message]))
    booked = report(book(decided["default"]))
    if flow_run.run_count == 1:
        raise RuntimeError("A crash, right after the booking")
    written = write_turn(booked["default"] + decided["repeat"])
    return [item["json"]["memory"]["output"] for item in written["default"]]


if __name__ == "__main__":
    print(answer({"sessionId": uuid4().hex, "chatInput": "Book 09:30", "slot": "09:30"}))
