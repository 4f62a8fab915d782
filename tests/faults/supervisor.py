"""Plays the message broker, which delivers at least once, the operator, and the cause of every fault."""

import heapq
import signal
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import wait
from random import Random

from tembory_nodes import Tembory, TemboryError
from tembory_nodes.gateway.app import listen, url_of
from tembory_nodes.store.postgres.keys import Keys
from tembory_nodes.testing import ScriptedModel
from tests.faults.eraser import ERASED
from tests.faults.model import reply_to
from tests.faults.plan import BUDGET_CHARS, FREEZE_SECONDS, LEASE_SECONDS, Setup
from tests.faults.processes import Eraser, Gateway, Worker
from tests.faults.relay import Relay
from tests.faults.script import MOMENTS, REGULAR, SHARED
from tests.faults.worker import PAUSED, TO_BE_ERASED, Mishap

_REDELIVERED_SHARE = 0.15
_RETRY_SECONDS = 0.2
_STALL_SECONDS = 90
_LONGEST_PAUSE_SECONDS = 4
# How each routine refuses a holder that has lost its lease, and what takes its place to show that it matters.
_FENCES = {"renew_turn": ("IF NOT FOUND THEN", "IF false THEN"), "write_turn": ("held := FOUND;", "")}
# Likewise for work that was under way during an erasure.
_ERASURE_FENCES = {"put_fence": ("VALUES (_hash,", "VALUES (sha256(_hash),")}


def run(plan, postgres, journal):
    """Returns once every delivery is acknowledged, with the database's URL and the counts of the faults."""
    database = postgres.new_database("postgres")
    operator = Tembory(url := postgres.url_of("postgres", database), plan.project)
    key = Keys(operator.settings).create(plan.project)
    operator.configure(budget_chars=BUDGET_CHARS)
    for shared in SHARED:  # Erasing a guest takes the whole conversation if nobody else has a part in it.
        operator.conversation(shared, user=REGULAR).facts.set("host", REGULAR)
    removed = ({} if plan.fencing else _FENCES) | ({} if plan.erasure_fences else _ERASURE_FENCES)
    for routine, (fence, gap) in removed.items():
        [[source]] = postgres.sql(f"SELECT pg_get_functiondef('tembory.{routine}'::regproc)", database)
        assert fence in source
        postgres.sql(source.replace(fence, gap), database)
    with (
        Relay(postgres.port, plan.cut_rate, plan.seed) as relay,
        listen("127.0.0.1", 0) as listener,
        ScriptedModel(lambda request: model.requests.clear() or reply_to(request, journal)) as model,
    ):
        relayed = postgres.url_of("postgres", database, relay.port)
        setup = Setup(plan, journal, relayed, url_of(listener), key, model.url)
        counts = _Supervisor(setup, postgres, operator, listener, url).run()
    return url, counts | {"connections cut after a commit": relay.cuts.total()}


@dataclass
class _Pause:
    since: float
    is_overtaken: bool = False
    """Another message of the conversation has been answered meanwhile."""


class _Supervisor:
    def __init__(self, setup, postgres, operator, listener, direct_url):
        self.plan, self.setup, self.postgres, self.operator = setup.plan, setup, postgres, operator
        self.new_gateway = partial(Gateway, setup, listener)
        self.new_eraser = partial(Eraser, setup, direct_url)
        self.random = Random(self.plan.seed)
        self.queue = self._deliveries()
        self.mishaps = []  # They strike the next workers to get to their moments.
        self.counts = Counter({"redeliveries": len(self.queue) - self.plan.turns})
        self.faults = self._faults()
        self.retries = []
        self.blocked = set()  # The conversations in which a retry has run into an unknown action.
        self.paused = {}
        self.unanswered = defaultdict(set)  # By the erasure that is to take them.
        for message in self.queue:
            self.unanswered[message.erased_by].add(message.id)
        self.erasures = {}  # Those that have been asked for and are not done, each with the worker that waits.
        self.erasing, self.erased = None, set()
        self.gateways_calm_at = 0
        self.workers, self.gateways = [], []
        self.progressed = time.monotonic()

    def run(self):
        self.eraser = self.new_eraser()
        try:
            self.workers += [Worker(self.setup) for _ in range(self.plan.workers)]
            self.gateways += [
                self.new_gateway() for _ in range(2) if {"gateway", "proxy"} & {*self.plan.entries}
            ]
            while self.queue or self.retries or self._busy() or self.erasures:
                if time.monotonic() > self.progressed + _STALL_SECONDS:
                    raise TimeoutError(f"No delivery was acknowledged for {_STALL_SECONDS} s: {self.counts}")
                self._resume()
                self._settle()
                self._deliver()
                self._strike()
                self._erase()
                self._collect()
        finally:
            for process in [*self.workers, *self.gateways, self.eraser]:
                process.end()
        return dict(self.counts)

    def _deliveries(self):
        placed = []
        for place, message in enumerate(self.plan.messages()):
            placed.append((place, message))
            if self.random.random() < _REDELIVERED_SHARE:  # At the same moment, or long after.
                placed.append((place + self.random.choice([0, 40]), message))
        return deque(message for _, message in sorted(placed, key=lambda entry: entry[0]))

    def _faults(self):
        """Each strikes when so many deliveries are left. Most kills and pauses aim at the narrow moments."""

        def aimed(kind, count, moments):
            return [
                partial(self.mishaps.append, Mishap(kind, moment)) for moment in islice(cycle(moments), count)
            ]

        plan = self.plan
        faults = aimed("kill", plan.kills - plan.kills // 2, MOMENTS) + [self._kill] * (plan.kills // 2)
        faults += aimed("pause", plan.pauses - plan.pauses // 5, MOMENTS[:-1]) + [self._pause] * (
            plan.pauses // 5
        )
        faults += aimed("cancel", plan.cancellations, MOMENTS[:-1])
        faults += [self._crash] * plan.crashes + [self._freeze] * plan.freezes
        marks = [(self.random.randrange(len(self.queue) // 3, len(self.queue)), fault) for fault in faults]
        return sorted(marks, key=lambda mark: mark[0])

    def _busy(self):
        return [worker for worker in self.workers if worker.message]

    def _deliver(self):
        for worker in self.workers:
            if not worker.message and (message := self._next_message()):
                worker.message, worker.mishap = message, self._mishap_for(message)
                times = len(message.calls) if worker.mishap and worker.mishap.moment in MOMENTS[1:-1] else 0
                passes = self.random.randrange(times or 1)
                worker.pipe.send((message, worker.mishap and worker.mishap._replace(passes=passes)))

    def _mishap_for(self, message):
        if message.is_last:
            return message.erased_by.moment and Mishap("erase", message.erased_by.moment)
        for place, mishap in enumerate(self.mishaps):
            if mishap.kind != "cancel" or message.entry == "aturn":
                return self.mishaps.pop(place)
        return None

    def _next_message(self):
        """Two at a time race for a conversation. With more, one that is held up would soon have every worker."""
        running = Counter(worker.message.conversation for worker in self._busy() if worker not in self.paused)
        while (is_due := self.retries and self.retries[0][0] < time.monotonic()) or self.queue:
            message = heapq.heappop(self.retries)[-1] if is_due else self.queue.popleft()
            if message.erased_by in self.erasures or message.erased_by in self.erased:
                continue  # Delivered now, it would count as a new message.
            is_free = message.conversation not in self.blocked and running[message.conversation] < 2
            if is_free and self._is_in_order(message):
                return message
            self._retry(message)
        return None

    def _is_in_order(self, message):
        """A turn that has yet to open when an erasure comes is a new one. So an erasure's last message runs alone."""
        if message.follows and message.follows not in self.erased:
            return False
        rivals = [one.message for one in self._busy() if one.message.erased_by == message.erased_by]
        if message.is_last:
            return not rivals and self.unanswered[message.erased_by] == {message.id}
        return not any(rival.is_last for rival in rivals)

    def _retry(self, message):
        heapq.heappush(self.retries, (time.monotonic() + _RETRY_SECONDS, id(message), message))

    def _strike(self):
        while self.faults and self.faults[-1][0] >= len(self.queue) and self._busy():
            time.sleep(self.random.uniform(0, 0.01))
            self.faults.pop()[1]()

    def _spare(self, worker):
        """Its mishap has not struck, so it is another's."""
        if worker.mishap and worker.mishap.kind != "erase":
            self.mishaps.append(worker.mishap)

    def _kill(self):
        victim = self.random.choice(self._busy() + self.gateways)
        if victim in self.workers:
            self._spare(victim)
        self._replace(victim)

    def _replace(self, process):
        process.end()
        self.paused.pop(process, None)
        self.counts["kills"] += 1
        if process in self.gateways:
            self.counts["kills of a gateway"] += 1
            self.gateways[self.gateways.index(process)] = self.new_gateway()
        else:
            self._retry(process.message)
            self.workers[self.workers.index(process)] = Worker(self.setup)

    def _pause(self, process=None):
        process = process or self.random.choice(self._busy() + self.gateways)
        process.pause()
        self.paused[process] = _Pause(time.monotonic())
        self.counts["pauses"] += 1
        if process.message and self.random.random() < 0.5:  # The broker gives up on it.
            self._retry(process.message)

    def _resume(self):
        for process, pause in list(self.paused.items()):
            seconds = 2 * LEASE_SECONDS if pause.is_overtaken else _LONGEST_PAUSE_SECONDS
            if time.monotonic() > pause.since + seconds:
                del self.paused[process]
                process.resume()
                if process in self.gateways:
                    self.gateways_calm_at = time.monotonic() + 2 * LEASE_SECONDS

    def _erase(self):
        """Not while a gateway may be sitting on an old request, which would count as a new message."""
        is_calm = self.paused.keys().isdisjoint(self.gateways) and time.monotonic() > self.gateways_calm_at
        if self.erasures and is_calm and not self.erasing:
            self.erasing = next(iter(self.erasures))
            self.eraser.pipe.send(self.erasing)

    def _hear_eraser(self):
        is_done, erasure = self.eraser.pipe.recv() == ERASED, self.erasing
        if (worker := self.erasures[erasure]) and is_done == erasure.holds_the_turn:
            with suppress(OSError):  # It may have been killed.
                worker.pipe.send("go on")
        if is_done:
            self.counts["erasures"] += 1
            self.counts["  of a user"] += bool(erasure.user)
            self.counts["  during a turn"] += bool(self.erasures.pop(erasure))
            self.erased.add(erasure)
            self.erasing = None

    def _crash(self):
        self.postgres.crash_and_restart()
        self.counts["crashes"] += 1

    def _freeze(self):
        with self.postgres.frozen():
            time.sleep(FREEZE_SECONDS)
        self.counts["freezes"] += 1

    def _collect(self):
        busy = {worker.pipe: worker for worker in self._busy()}
        for pipe in wait([*busy, self.eraser.pipe], timeout=0.05):
            if pipe is self.eraser.pipe:
                self._hear_eraser()
                continue
            worker = busy[pipe]
            try:
                said = pipe.recv()
            except (EOFError, ConnectionResetError):
                worker.process.join()
                if worker.process.exitcode != -signal.SIGKILL:
                    raise RuntimeError(f"A worker crashed by itself on {worker.message}") from None
                self._replace(worker)
                continue
            if said == PAUSED:
                worker.mishap = None
                self._pause(worker)
                pipe.send("go on")
            elif said == TO_BE_ERASED:
                self.erasures[worker.message.erased_by] = worker
                self.setup.journal.add("cut off", message=worker.message.id)
            else:
                self._take_answer(worker, said)

    def _take_answer(self, worker, failure):
        message, worker.message = worker.message, None
        if failure and failure["code"] == "cancelled":
            self.counts["cancellations"] += 1
        else:
            self._spare(worker)
        if failure:
            self.setup.journal.add("error", code=failure["code"], text=failure["message"], message=message.id)
            if failure.get("status") == "unknown":
                self.blocked.add(message.conversation)
            self._retry(message)
            return
        self.progressed = time.monotonic()
        self.unanswered[message.erased_by].discard(message.id)
        if message.is_last and message.erased_by not in self.erased:
            self.erasures.setdefault(message.erased_by, None)
        for process, pause in self.paused.items():
            pause.is_overtaken |= (
                bool(process.message) and process.message.conversation == message.conversation
            )

    def _settle(self):
        """Only once nobody can still be running a tool of the conversation."""
        in_use = [*(worker.message for worker in self._busy()), *self.erasures]
        for conversation in self.blocked - {one.conversation for one in in_use}:
            self.blocked.remove(conversation)
            for action in self.operator.store.actions(conversation, ["unknown"]):
                effect = self.setup.journal.effect_of(action.id)
                self.setup.journal.add("settled", action=action.id)
                try:
                    self.operator.settle(
                        action.id, succeeded=bool(effect), result=effect and effect["result"]
                    )
                except TemboryError as error:  # Its own report may have come just now.
                    self.setup.journal.add("error", code=error.code, text=str(error))
