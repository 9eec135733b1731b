"""The loop that keeps requests in flight, for mail and for calls.

An item is claimed, rechecked, prepared, marked as `sending`, sent, and recorded. Everything that
can fail without the network happens before the mark. Each turn stores what has finished in the same
commit that marks what starts. During a large commit, another thread claims and rechecks the next.
"""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from cronlease.engine.budget import least_connections
from cronlease.engine.context import second_connection
from cronlease.engine.executors.policy_gate import PolicyGate
from cronlease.engine.executors.pool import NoThread, ThreadPool
from cronlease.engine.pacing import Pacer
from cronlease.engine.plan import Plan
from cronlease.engine.policy import JobPolicy
from cronlease.engine.recheck import Rechecker, Rows
from cronlease.engine.worker import Worker
from cronlease.errors import CronleaseError
from cronlease.store.database import Row
from cronlease.store.items import Item
from cronlease.store.transitions.finish import Result, Transition
from cronlease.store.transitions.start import mark_sending

_WAIT_SECONDS = 0.05
_LARGE_COMMIT = 200  # items, as with batched mail or quick calls
_STALE_SECONDS = 0.25  # a request that has waited this long since its recheck gets another


@dataclass(slots=True, eq=False)
class Prepared:
    """One request that is ready to leave."""

    rows: Rows
    content: Any = None
    checked_at: float = 0
    started_at: float = 0


class Dispatcher(ABC):
    def __init__(self, worker: Worker, plan: Plan, pacer: Pacer, timeout: float) -> None:
        self._worker, self._pacer, self._timeout = worker, pacer, timeout
        self._rechecker = Rechecker(worker, plan)
        self._senders = ThreadPool(worker.limits.concurrency)
        self._helper = ThreadPool(1)
        self._has_second_connection = least_connections(worker.job) > 1
        self._claimed: deque[Item] = deque()
        self._preparing = 0  # in other threads
        self._ready: deque[Prepared] = deque()
        self._in_flight = 0
        # Items from a crashed run are tried with nothing else in flight, to isolate the cause.
        self._has_suspects = self._must_drain = False
        policy = JobPolicy(worker.engine, worker.job)
        self._gate = PolicyGate(worker, policy) if policy.applies else None
        self._screened: set[Item] = set()

    @property
    @abstractmethod
    def items_per_worker(self) -> int:
        """Also the most items that are claimed at a time."""

    @property
    @abstractmethod
    def window(self) -> int:
        """How many requests may be in flight."""

    @abstractmethod
    def prepare(self) -> bool:
        """Turns some claimed items into ready requests. Returns False if there are enough."""

    @abstractmethod
    def send(self, request: Prepared) -> object:
        """Runs in a sender's thread. None means that the request did not start."""

    @abstractmethod
    def finish(self, answers: list[tuple[Any, Any]]) -> None:
        """Records what `send` returned or raised for each request."""

    def run(self) -> None:
        worker = self._worker
        try:
            while True:
                try:
                    worker.heartbeat()
                    # Preparing first lets what ended and what starts share one commit.
                    busy = self._prepare_more() | self._start_ready()
                except CronleaseError as error:
                    worker.fail(error)
                    busy = False
                waiting = self._claimed or self._preparing or self._ready
                if not (busy or self._in_flight or (waiting and not worker.stop_reason)):
                    return
                wait = 0 if busy else min(_WAIT_SECONDS, self._pacer.wait or _WAIT_SECONDS)
                self.finish(self._senders.collect(wait))
        finally:
            self._senders.close()
            self._helper.close()

    def _take(self, count: int) -> Rows:
        """Takes the oldest claimed items, and gives the rows of those that are still wanted."""
        items = [self._claimed.popleft() for _ in range(min(count, len(self._claimed)))]
        return self._rechecker.check(items, self._claimed, self._pacer.soon(self._in_flight))

    def _record(self, items: Iterable[Item], transition: Transition, detail: str = "") -> None:
        """Items that were not tried go back to the head of the line."""
        results = [Result(item, transition, detail) for item in items]
        self._worker.record(results)
        if transition is Transition.UNTRIED:
            self._claimed.extendleft(result.item for result in reversed(results))

    def _prepare_more(self) -> bool:
        worker = self._worker
        idle = not (self._preparing or self._ready or self._in_flight)
        if idle or not self._has_suspects:
            self._claim_if_none_left()
        self._must_drain &= not idle
        may_start = bool(self._claimed) and worker.may_start(worker.timeout)
        return may_start and not self._must_drain and (self._screen() or self.prepare())

    def _screen(self) -> bool:
        """Where some must wait for the policy, many often do. Finding them one by one is slow."""
        if not (self._gate and self._gate.has_deferred) or self._claimed[-1] in self._screened:
            return False
        self._claimed = deque(self._gate.screen(self._take(len(self._claimed))))
        self._screened = set(self._claimed)
        return True

    def _claim_if_none_left(self) -> None:
        if not self._claimed:
            self._claimed += self._worker.claim(self._pacer.soon(self.items_per_worker, seconds=5))
            self._has_suspects = self._must_drain = any(i.batch_limit for i in self._claimed)

    def _start_ready(self) -> bool:
        worker, ready, requests = self._worker, self._ready, list[Prepared]()
        if ready and worker.may_start(worker.timeout):
            self._senders.grow(min(self.window, self._in_flight + len(ready)))
            for _ in range(min(len(ready), self.window - self._in_flight)):
                if not self._pacer.allows(len(ready[0].rows)):
                    break
                requests.append(ready.popleft())
        if not requests:
            with self._fetching_next(worker.unsettled):
                worker.settle()
            return False
        requests = self._still_wanted(requests)
        rows = {item: row for request in requests for item, row in request.rows.items()}
        unstarted = []
        with self._fetching_next(len(rows)):
            # If this commit is in doubt the items stay held, so they are handed back and not lost.
            ours, now = set(self._mark(rows)), time.monotonic()
            worker.stop_tracking(item.id for item in rows)
            for request in requests:
                if len(ours) == len(rows) or all(item.id in ours for item in request.rows):
                    request.started_at = now
                    self._in_flight += 1
                    self._senders.start(self.send, request, self._timeout)
                else:  # one was withdrawn or must wait, so the request is made again without it
                    unstarted += [item for item in request.rows if item.id in ours]
        self._record(unstarted, Transition.UNTRIED)
        return True

    def _fetching_next(self, stored: int) -> AbstractContextManager[None]:
        """During the block, claims and rechecks about as many items as its commit stores."""
        lock, count = second_connection(self._worker.job), max(stored, self.window)

        def fetch() -> None:
            if lock.acquire(blocking=False):  # the handler may keep it for long
                try:
                    self._claim_if_none_left()
                    if upcoming := list(islice(self._claimed, count)):
                        self._rechecker.read_ahead(upcoming)
                except CronleaseError as error:
                    self._worker.fail(error)
                finally:
                    lock.release()

        if stored >= _LARGE_COMMIT and self._has_second_connection and not self._has_suspects:
            with suppress(NoThread):
                self._helper.grow(1)
                return self._helper.meanwhile(fetch)
        return nullcontext()

    def _mark(self, rows: Rows) -> list[int]:
        """Commits `sending`, and returns the ids of the items that may now start."""
        if self._gate:
            return self._gate.mark(rows)
        [marked] = self._worker.settle(mark_sending(self._worker.lease, rows))
        return list(marked["ids"])

    def _still_wanted(self, requests: list[Prepared]) -> list[Prepared]:
        """Rechecks requests that have waited. One whose address or events changed is made again."""
        checked_by = time.monotonic() - _STALE_SECONDS
        if all(request.checked_at > checked_by for request in requests):
            return requests
        items = [item for request in requests for item in request.rows]
        upcoming = chain.from_iterable(request.rows for request in self._ready)
        fresh, wanted = self._rechecker.check(items, upcoming, self._in_flight), []
        for request in requests:
            rows = request.rows.items()
            if all(i in fresh and _essence(fresh[i]) == _essence(r) for i, r in rows):
                wanted.append(request)
            else:
                self._record([i for i in request.rows if i in fresh], Transition.UNTRIED)
        return wanted


def _essence(row: Row) -> tuple[object, object]:
    return row.get("_digest"), row.get("_events")
