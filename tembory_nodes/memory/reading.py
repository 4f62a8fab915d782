"""A read: load a window, consolidate if that is due, and project."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from tembory_nodes.background.cache import Cache
from tembory_nodes.contract.context import Consolidation, ConsolidationMode, Context
from tembory_nodes.contract.errors import BudgetExceeded
from tembory_nodes.contract.secrets import safe_message
from tembory_nodes.contract.turns import turn_id
from tembory_nodes.memory.consolidator import REFUSED, Consolidated, Consolidator, Extractive, Job
from tembory_nodes.memory.projection import Wanted, project
from tembory_nodes.memory.shares import Shares
from tembory_nodes.store import Store
from tembory_nodes.store.trigger import is_due
from tembory_nodes.store.types import ProjectSettings, Window
from tembory_nodes.telemetry.memory import traced_consolidation

_LEASE_MARGIN_SECONDS = 5
_SHORTEST_PAUSE_SECONDS = 2
# A reader with a small budget must not shrink the summary that every other reader gets.
_LEAST_SUMMARY_CHARS = Shares(ProjectSettings().budget_chars).summary

logger = logging.getLogger(__name__)


@dataclass
class Reading:
    store: Store
    conversation: str
    window: Window
    load: Callable[[], Window]
    consolidator: Consolidator
    timeout_seconds: float
    cache: Cache

    def __post_init__(self) -> None:
        self.report: Consolidation = {
            "status": "not_due",
            "consolidator": self.window.summary.consolidator,
            "acknowledged": [],
        }

    def context(self, mode: ConsolidationMode, wanted: Wanted) -> Context[Any]:
        new = self.window.unconsolidated
        is_wanted = is_due(new, self.window.budget_chars) or (mode == "always" and new)
        # During a pause, a summary model is asked only if the read could not be made without it.
        if mode != "off" and is_wanted and not (self.window.is_paused and self.consolidator.is_costly):
            if self.window.summary.failure and self.consolidator.is_costly:
                self.report.update({"status": "backing_off", "error": self.window.summary.failure})
            else:
                self.consolidate(wait=False)
        while True:
            try:
                return project(self.window, wanted, self.report, self.cache)
            except BudgetExceeded:
                is_refused = self.report.get("error") == REFUSED and self.consolidator.is_costly
                has_failed = self.report["status"] == "failed" and not is_refused
                if mode == "off" or has_failed or not self.window.unconsolidated:
                    raise
            if is_refused:
                self._fall_back_to_extractive()
            else:
                self.consolidate(wait=True)

    def _fall_back_to_extractive(self) -> None:
        """A model that refuses a message will always refuse it, so one message could block the conversation."""
        logger.warning("%s The extractive consolidator took them, so that the read fits its budget.", REFUSED)
        self.consolidator = Extractive()
        self.consolidate(wait=True)
        self.report["error"] = REFUSED

    def consolidate(self, *, wait: bool) -> None:
        """Consolidate the turns that are new now. A failure goes into `report`, and changes nothing."""
        traced_consolidation(lambda: self._consolidate(wait), self.report)

    def _consolidate(self, wait: bool) -> None:
        goal, pause = self.window.revision, 0.02
        while (turns := self.window.unconsolidated) and turns[0].revision <= goal:
            token = uuid4().hex if self.consolidator.is_costly else None
            if token is None or self._lease(token):
                if not self._step(token):
                    return
            elif wait:
                time.sleep(pause := min(0.5, pause * 2))
                self.window = self.load()
                if failure := self.window.summary.failure:
                    self.report.update({"status": "failed", "error": failure})
                    return
            else:
                self.report["status"] = "elsewhere"
                return

    def _lease(self, token: str) -> bool:
        seconds = self.timeout_seconds + _LEASE_MARGIN_SECONDS
        return self.store.lease_summary(
            self.conversation, self.window.id, self.window.summary.version, token, seconds
        )

    def _step(self, token: str | None) -> bool:
        """Consolidate one batch of turns. Returns False if the summary model failed."""
        window = self.window
        chars = Shares(window.budget_chars).summary
        chars = chars if token else max(chars, _LEAST_SUMMARY_CHARS)
        job = Job(
            window.summary,
            window.facts,
            window.unconsolidated,
            chars,
            self.timeout_seconds,
            window.timezone,
            window.is_group,
        )
        started = time.monotonic()
        try:
            result = self.consolidator.consolidate(job)
        except Exception as error:
            if token is None:
                raise
            message = safe_message(error, "The summary model")
            pause_seconds = max(_SHORTEST_PAUSE_SECONDS, time.monotonic() - started)
            self.store.fail_summary(self.conversation, token, message, pause_seconds)
            self.report.update({"status": "failed", "consolidator": self.consolidator.name, "error": message})
            return False
        self._save(job, result, token)
        return True

    def _save(self, job: Job, result: Consolidated, token: str | None) -> None:
        summary = replace(result.summary, consolidator=self.consolidator.name, failure=None)
        facts = [replace(change, budget_chars=self.window.budget_chars) for change in result.facts]
        saved = self.store.save_summary(self.conversation, self.window.id, summary, facts, token)
        if saved:
            self.report.pop("error", None)
            self.report.update({"status": "done", "consolidator": summary.consolidator})
            self.report["acknowledged"] += [
                turn_id(s.revision) for s in job.turns if s.revision <= summary.through
            ]
        if saved and not result.facts and not self.window.backlog:
            self.window = self.window.after(replace(summary, version=summary.version + 1))
        else:
            self.window = self.load()
