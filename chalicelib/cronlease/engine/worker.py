"""One process's part in a run: its claims, its lease, its results, and when it has to stop."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from cronlease.engine.core import Engine, Invocation
from cronlease.engine.halving import within_batch_limits
from cronlease.engine.job import Job
from cronlease.engine.report import Report
from cronlease.engine.spare_connection import SpareConnection
from cronlease.engine.timetable import has_ended
from cronlease.engine.tracebacks import Tracebacks
from cronlease.errors import CronleaseError, TimedOut
from cronlease.handlers.handler import Handler
from cronlease.handlers.skip import Skip
from cronlease.store import queue, runs, watchdog
from cronlease.store.database import Row
from cronlease.store.items import Item, Lease
from cronlease.store.reasons import own_reason
from cronlease.store.runs import RunStatus
from cronlease.store.sql import SQL
from cronlease.store.sqlstates import gave_way
from cronlease.store.transitions.claim import Cursor, claim, hand_back
from cronlease.store.transitions.finish import Result, Transition, settle
from cronlease.store.transitions.recover import reclaim_unknown

HEARTBEAT_SECONDS = 0.5
_WRAP_UP_SECONDS = 2  # kept back from an invocation's time for recording the results
_TOLD_TO_STOP = (RunStatus.PAUSED, RunStatus.RELEASED, RunStatus.STOPPED)
_GAVE_WAY = "It gave way to your application's locks. The rest waits for the job's next run."


def kind_after_a_crash(handler: Handler) -> str:
    """What `store/transitions/recover.py` goes by."""
    return "mail" if handler.never_repeats else handler.kind


class Worker:
    def __init__(
        self, engine: Engine, job: Job, run: runs.Run, invocation: Invocation, report: Report
    ) -> None:
        self.engine, self.job, self.invocation, self.report = engine, job, invocation, report
        self.limits = limits = job.limits
        self.lease = Lease(
            job.row.id,
            run.id,
            secrets.randbits(63),
            limits.lease_seconds,
            limits.max_attempts,
            cancellable=not job.handler.cohort,
            shared=limits.workers > 1,
        )
        self.started_at = run.started_at
        self.now = max(job.now, run.started_at)
        self.stop_reason: RunStatus | None = None
        self.held: dict[int, Item] = {}  # claimed, and not yet started
        self.batch_limit: int | None = None  # for the items that are handed back
        self.gave_way = False
        self.spare_connection = SpareConnection(engine, job, run.id)
        self._last_heartbeat = time.monotonic()
        elapsed = (self.now - run.started_at) / timedelta(seconds=1)
        self._deadline = self._last_heartbeat + (limits.deadline_seconds or math.inf) - elapsed
        self._job_ends = math.inf
        self._watch_end(None if job.row.one_off else job.row.ends_at)
        self._unsettled: list[Result] = []
        self._stored_counts = dict.fromkeys(runs.COUNTS, 0)
        self._claim_limit: int | None = None
        self._cursor = Cursor()
        self._drained = False
        self._tracebacks = Tracebacks(engine.settings, job.name)

    @property
    def seconds_left(self) -> float:
        return self.invocation.seconds_left - _WRAP_UP_SECONDS

    @cached_property
    def timeout(self) -> float:
        """Where nobody has more time than this invocation, an item must fit in it."""
        if self.invocation.awaited and self.engine.detach:
            return self.limits.timeout_seconds
        return min(self.limits.timeout_seconds, max(0.1, self.seconds_left * 0.75))

    def turn_to(self, job: Job, wanted: SQL) -> None:
        """From now on it claims only these items, to be carried out as this job's handler says."""
        self.settle()
        self.job, self.limits = job, job.limits
        self.lease = replace(self.lease, wanted=wanted, kind=kind_after_a_crash(job.handler))
        self._cursor, self._drained, self._claim_limit = Cursor(), False, None
        vars(self).pop("timeout", None)

    def stop(self, reason: RunStatus) -> None:
        """No new item starts. The first reason stands."""
        self.stop_reason = self.stop_reason or reason

    def fail(self, error: CronleaseError) -> None:
        """Stops for an error that is no single item's fault."""
        if gave_way(error):
            self.give_way()
            return
        if self.stop_reason is not RunStatus.ERROR:
            self.report.add_error(self.engine.describe(error), error)
        if not self.report.claimed:
            self.report.cause = error
        self.stop_reason = RunStatus.ERROR

    def give_way(self, *, stop: bool = True) -> None:
        """Some work met the host's locks, which is no failure."""
        if not self.stop_reason:
            with suppress(CronleaseError):
                self._was_stopped()  # the session that waited for our lock may be a release
        if self.stop_reason not in _TOLD_TO_STOP:
            self.gave_way = True
            self.report.warn(_GAVE_WAY)
            if stop:
                self.stop(RunStatus.THROTTLED)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """In the block, a pause, a release or a signal also cancels the run's slow queries."""

        def was_stopped() -> bool:
            self.spare_connection.used = True
            return self._was_stopped() or (self.gave_way and self.stop_reason is not None)

        before = watchdog.run_was_stopped.set(was_stopped)
        try:
            yield
        finally:
            watchdog.run_was_stopped.reset(before)

    @contextmanager
    def failing_on_error(self) -> Iterator[None]:
        """An error in the block stops the worker, which still sees to what is in flight."""
        try:
            yield
        except CronleaseError as error:
            self.fail(error)

    def may_start(self, seconds: float) -> bool:
        """Whether work that can take this long may begin. Any thread may ask."""
        if self.invocation.stop.is_set():
            self.stop(RunStatus.STOPPED)
        elif time.monotonic() >= self._job_ends:
            self.stop(RunStatus.ENDED)
        elif time.monotonic() >= self._deadline or self.seconds_left < seconds:
            self.stop(RunStatus.DEADLINE)
        return self.stop_reason is None

    def heartbeat(self) -> None:
        """Renews the lease now and then, and learns the time and whether the job was stopped."""
        lease = self.lease
        if time.monotonic() - self._last_heartbeat < min(HEARTBEAT_SECONDS, lease.seconds / 4):
            return
        self._last_heartbeat = time.monotonic()
        counts = self.new_counts()
        seen = runs.renew_run(self.engine.database, lease.run_id, lease.seconds, counts)
        self._stored_counts = {name: self._stored_counts[name] + counts[name] for name in counts}
        self._stops_for(seen)
        if seen:
            self.now = seen["now"]
            self._watch_end(seen["ends_at"])
        self.spare_connection.count_if_used()
        if self.invocation.progress:
            self.invocation.progress(self.report)

    def claim(self, size: int) -> list[Item]:
        """The next items, or none once all that waited at the run's start has been claimed."""
        if self._drained or self.stop_reason:
            return []
        size = min(size, self._claim_limit or size)
        database, per_hour = self.engine.database, self.limits.per_hour
        names, due_by, cursor = self.job.handler.names, self.started_at, self._cursor
        items = claim(
            database, self.lease, names, due_by=due_by, size=size, per_hour=per_hour, cursor=cursor
        )
        kept = within_batch_limits(items)
        if surplus := items[len(kept) :]:
            database.run(hand_back(self.lease, (item.id for item in surplus)))
            self._cursor = Cursor()
        else:
            self._drained = not items or (len(items) < size and per_hour is None)
        self._claim_limit = (surplus[0] if surplus else kept[-1]).batch_limit if kept else None
        self.held.update({item.id: item for item in kept})
        self.report.claimed += len(kept)
        return kept

    def stop_tracking(self, ids: Iterable[int]) -> None:
        """These items have started or finished, so they are no longer ours to hand back."""
        for item_id in ids:
            self.held.pop(item_id, None)

    def postpone(self, items: Sequence[Item]) -> None:
        """Hands these back untried, to be claimed again after the lease."""
        ids = [item.id for item in items]
        self.settle(hand_back(self.lease, ids, after_lease=True))
        self.stop_tracking(ids)

    def record(self, results: Sequence[Result]) -> None:
        """Counts results now. They are stored by the next `settle`."""
        report = self.report
        for item, transition, detail in results:
            if transition is Transition.SENT:
                report.sent += 1
            elif transition is Transition.DONE:
                report.done += 1
            elif transition in (Transition.SKIPPED, Transition.DECLINED):
                report.skipped += 1
            elif transition is Transition.UNTRIED:
                self.held[item.id] = item
            elif transition is not Transition.DEFERRED:
                report.unknown += transition is Transition.UNKNOWN
                report.failed += transition is not Transition.UNKNOWN
                report.add_error(detail)
        self._unsettled += results

    @property
    def unsettled(self) -> int:
        """How many results the next `settle` stores."""
        return len(self._unsettled)

    def settle(self, *then: SQL) -> list[Row]:
        """Stores the recorded results, and runs `then` in the same commit. Gives its last rows."""
        database, results = self.engine.database, self._unsettled
        statements = settle(self.lease, results)
        answers = database.run(*statements, *then) if statements or then else []
        settled = {item_id for [row] in answers[: len(statements)] for item_id in row["ids"]}
        # If this run was taken for dead, its mail in flight is `unknown`. Store the real result.
        if self.job.handler.never_repeats and len(settled) < len(results):
            late = [r for r in results if r.item.id not in settled and r.item.id not in self.held]
            reclaim = reclaim_unknown(self.lease, (result.item.id for result in late))
            database.run(reclaim, *settle(self.lease, late))
        self._unsettled = []
        return answers[-1] if len(answers) > len(statements) else []

    def failure(self, item: Item, error: BaseException) -> Result:
        """The item has failed, and is no longer held. Each distinct traceback is logged once."""
        self.held.pop(item.id, None)
        if isinstance(error, Skip):
            return Result(
                item, Transition.DECLINED, own_reason(self.engine.describe(str(error) or "skip"))
            )
        if gave_way(error):  # in the handler's own query, so it uses no attempt
            self.give_way()
            return Result(item, Transition.DEFERRED, _GAVE_WAY)
        if not isinstance(error, CronleaseError | TimedOut):
            self._tracebacks.log(error)
        timed_out = f"It was stopped at its timeout ({self.timeout:g} s)."
        reason = self.engine.describe(timed_out if isinstance(error, TimedOut) else error)
        if not isinstance(error, TimedOut):
            self.report.note_exception(reason, error)
        return Result(item, Transition.FAILED, reason)

    def count_waiting(self) -> int:
        return queue.count_waiting(self.engine.database, self.lease.job_id, self.started_at)

    def _was_stopped(self) -> bool:
        """By a signal, a pause or a release. Any thread may ask."""
        if self.invocation.stop.is_set():
            self.stop(RunStatus.STOPPED)
            return True
        return self._stops_for(runs.state_of_job(self.engine.database, self.lease.run_id))

    def _stops_for(self, job: Row | None) -> bool:
        if job and job["state"] in (None, "published", "unpublished"):
            return False
        self.stop(RunStatus.PAUSED if job else RunStatus.RELEASED)
        return True

    def _watch_end(self, ends_at: datetime | None) -> None:
        """Nothing starts after the job's end, unless somebody ran it live once that had passed."""
        self._job_ends = math.inf
        if ends_at and not (self.invocation.by_hand and has_ended(self.job)):
            self._job_ends = time.monotonic() + (ends_at - self.now).total_seconds()

    def new_counts(self) -> dict[str, int]:
        """What the report has gained since the last heartbeat stored it."""
        stored = self._stored_counts
        return {name: getattr(self.report, name) - stored[name] for name in runs.COUNTS}
