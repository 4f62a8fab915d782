"""The spans of reads, writes and consolidations."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tembory_nodes.contract.context import Consolidation, Context
from tembory_nodes.telemetry.metrics import CONSOLIDATIONS, READS, WRITES
from tembory_nodes.telemetry.spans import timed


def traced_read(read: Callable[[], Context[Any]]) -> Context[Any]:
    with timed(READS) as work:
        context = read()
        if work:
            figures = context.diagnostics
            work.attributes |= {
                "tembory.read.chars": figures["payload_chars"],
                "tembory.read.budget_chars": figures["budget_chars"],
                "tembory.read.turns": len(figures["turns"]),
                "tembory.read.recalled": len(figures["evidence"]),
            }
        return context


def traced_consolidation(consolidate: Callable[[], None], report: Consolidation) -> None:
    """`consolidate` tells of a failure in the report, and does not raise."""
    with timed(CONSOLIDATIONS) as work:
        consolidate()
        if work:
            work.attributes["tembory.consolidation.status"] = report["status"]
            work.attributes["tembory.consolidation.turns"] = len(report["acknowledged"])
            if report["status"] == "failed":
                work.fail("consolidation_failed")


def writing() -> AbstractContextManager[object]:
    return timed(WRITES)
