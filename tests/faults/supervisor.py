"""Plays the message broker, which delivers at least once, the operator, and the cause of every fault."""

import heapq
import multiprocessing
import signal
import time
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import wait
from random import Random

from tembory_nodes import Tembory
from tests.faults.relay import Relay
from tests.faults.script import messages
from tests.faults.worker import MOMENTS, Setup, work

_REDELIVERED_SHARE = 0.15
_RETRY_SECONDS = 0.2
_STALL_SECONDS = 90

# A worker starts in milliseconds, from a process that has imported everything and has no threads.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tembory_nodes.client", "tests.faults.worker"])


@dataclass(frozen=True)
class Plan:
    seed: int
    turns: int
    kills: int
    restarts: int
    cut_rate: float = 0.01
    workers: int = 4
    guard: bool = True
    write_key: bool = True

    @property
    def project(self):
        return f"faults-{self.seed}"


def run(plan, postgres, journal):
    """Returns once every delivery is acknowledged, with the counts of what was done to the workers."""
    with Relay(postgres.port, plan.cut_rate, plan.seed) as relay:
        url = postgres.url_of("postgres", "postgres", relay.port)
        counts = _Supervisor(
            plan, postgres, Setup(url, plan.project, journal, plan.guard, plan.write_key)
        ).run()
    return counts | {"connections cut after a commit": relay.cuts.total()}


class _Worker:
    def __init__(self, setup):
        self.pipe, theirs = _processes.Pipe()
        self.process = _processes.Process(target=work, args=[setup, theirs], daemon=True)
        self.process.start()
        theirs.close()
        self.message = self.moment = None

    def end(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


class _Supervisor:
    def __init__(self, plan, postgres, setup):
        self.plan, self.postgres, self.setup = plan, postgres, setup
        self.operator = Tembory(postgres.url, plan.project)
        self.random = Random(plan.seed)
        self.queue = self._deliveries()
        self.moments = deque()  # At which the next workers to get there will die.
        self.counts = Counter({"redeliveries": len(self.queue) - plan.turns, "kills": 0, "restarts": 0})
        self.faults = self._faults()
        self.retries = []
        self.unknown = {}
        self.workers = []
        self.progressed = time.monotonic()

    def run(self):
        try:
            self.workers += [_Worker(self.setup) for _ in range(self.plan.workers)]
            while self.queue or self.retries or self._busy():
                if time.monotonic() > self.progressed + _STALL_SECONDS:
                    raise TimeoutError(f"No delivery was acknowledged for {_STALL_SECONDS} s: {self.counts}")
                self._settle()
                self._deliver()
                self._strike()
                self._collect()
        finally:
            for worker in self.workers:
                worker.end()
        return dict(self.counts)

    def _deliveries(self):
        placed = []
        for place, message in enumerate(messages(self.plan.seed, self.plan.turns)):
            placed.append((place, message))
            if self.random.random() < _REDELIVERED_SHARE:  # At the same moment, or long after.
                placed.append((place + self.random.choice([0, 40]), message))
        return deque(message for _, message in sorted(placed, key=lambda entry: entry[0]))

    def _faults(self):
        """Each strikes when so many deliveries are left. Half of the kills aim at the narrow moments."""
        aimed = self.plan.kills // 2
        faults = [partial(self.moments.append, moment) for moment in islice(cycle(MOMENTS), aimed)]
        faults += [self._kill] * (self.plan.kills - aimed) + [self._restart] * self.plan.restarts
        marks = [(self.random.randrange(len(self.queue) // 5, len(self.queue)), fault) for fault in faults]
        return sorted(marks, key=lambda mark: mark[0])

    def _busy(self):
        return [worker for worker in self.workers if worker.message]

    def _deliver(self):
        for worker in self.workers:
            if not worker.message and (message := self._next_message()):
                worker.message, worker.moment = message, self.moments.popleft() if self.moments else None
                times = 1 if worker.moment == "after the write" else len(message.calls) or 1
                worker.pipe.send((message, (worker.moment, self.random.randrange(times))))

    def _next_message(self):
        while (is_due := self.retries and self.retries[0][0] < time.monotonic()) or self.queue:
            message = heapq.heappop(self.retries)[-1] if is_due else self.queue.popleft()
            if message.conversation not in self.unknown.values():
                return message
            self._retry(message)
        return None

    def _retry(self, message):
        heapq.heappush(self.retries, (time.monotonic() + _RETRY_SECONDS, id(message), message))

    def _strike(self):
        while self.faults and self.faults[-1][0] >= len(self.queue) and self._busy():
            self.faults.pop()[1]()

    def _spare(self, worker):
        """It did not die at its moment, so another will."""
        if worker.moment:
            self.moments.append(worker.moment)

    def _kill(self):
        time.sleep(self.random.uniform(0, 0.01))
        worker = self.random.choice(self._busy())
        self._spare(worker)
        self._replace(worker)

    def _restart(self):
        time.sleep(self.random.uniform(0, 0.01))
        self.postgres.crash_and_restart()
        self.counts["restarts"] += 1

    def _replace(self, worker):
        worker.end()
        self.counts["kills"] += 1
        self._retry(worker.message)
        self.workers[self.workers.index(worker)] = _Worker(self.setup)

    def _collect(self):
        busy = {worker.pipe: worker for worker in self._busy()}
        for pipe in wait(list(busy), timeout=0.05):
            worker = busy[pipe]
            try:
                failure = pipe.recv()
            except (EOFError, ConnectionResetError):
                worker.process.join()
                if worker.process.exitcode != -signal.SIGKILL:
                    raise RuntimeError(f"A worker crashed by itself on {worker.message}") from None
                self._replace(worker)
                continue
            self._spare(worker)
            message, worker.message = worker.message, None
            if failure:
                self._note_failure(message, failure)
            else:
                self.progressed = time.monotonic()

    def _note_failure(self, message, failure):
        self.setup.journal.add("error", code=failure["code"], text=failure["message"])
        if failure.get("status") == "unknown":
            self.unknown[failure["action"]] = message.conversation
        self._retry(message)

    def _settle(self):
        """Only after a retry has run into the action, and once no worker can still be running its tool."""
        running = {worker.message.conversation for worker in self._busy()}
        for action in [action for action, where in self.unknown.items() if where not in running]:
            del self.unknown[action]
            if self.operator.store.actions(action=action)[0].status == "unknown":  # Or its report came late.
                effect = self.setup.journal.effect_of(action)
                self.setup.journal.add("settled", action=action)
                self.operator.settle(action, succeeded=bool(effect), result=effect and effect["result"])
