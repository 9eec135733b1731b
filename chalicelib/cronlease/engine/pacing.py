"""When the next request may start, for mail and for calls.

A rate that is configured is shared through the ledger by every job and worker. A rate that nobody
told us is found from the other side's refusals.
"""

import math
import time

from cronlease.engine.found_rate import FoundRate
from cronlease.engine.worker import Worker
from cronlease.store import rates
from cronlease.store.runs import RunStatus

_MARGIN = 0.9  # of a configured rate, since requests do not arrive as evenly as they start
_CHANCE_SECONDS = 3  # under a configured rate, refusals that are further apart are chance
_CHUNK_SECONDS = 0.04  # of a shared rate, reserved at a time
_SHORTEST_PAUSE = 1.0  # after a refusal; most limits are counted by the second
_LONGEST_PAUSE = 30  # for a longer one the run ends, and a later one goes on
_PATIENCE_SECONDS = 8


class Pacer:
    def __init__(self, worker: Worker, account_rate: float | None = None) -> None:
        self._worker = worker
        job, account = rates.name_of(worker.lease.job_id), rates.name_of()
        self._name = account if worker.job.handler.kind == "mail" else job
        configured = {job: worker.limits.per_second, account: account_rate}
        self._rates = {name: rate * _MARGIN for name, rate in configured.items() if rate}
        self._credit = dict.fromkeys(self._rates, 0)
        self._next_start = self._paused_until = 0.0
        self._found = FoundRate()
        self._refused_at: float | None = None  # until requests start again
        self._refusals = 0
        self._stalled_since: float | None = None
        if until := rates.paused_until(worker.engine.database, self._name):
            self._stop(f"The other side asked us to wait until {until:%Y-%m-%d %H:%M %Z}.")

    @property
    def wait(self) -> float:
        """The seconds until a request may start, as far as is known."""
        return max(0, self._next_start - time.monotonic())

    @property
    def paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def soon(self, most: int, seconds: float = 0.2) -> int:
        """How many items the rate lets through in this time, up to `most`."""
        rate = min([self._found.at(time.monotonic()), *self._rates.values()])
        return math.ceil(min(most, seconds * rate))

    def allows(self, cost: int) -> bool:
        """Whether a request for this many items may start now. If so, it counts as started."""
        if not (self._rates or self._refusals):
            return True
        now = time.monotonic()
        if now < self._next_start:
            return False
        if self._refused_at is not None:
            # A first refusal costs only its pause. A configured rate is trusted for one more.
            by_chance = self._refusals <= (2 if self._rates else 1)
            self._found.resume(self._refused_at, now, by_chance=by_chance)
            self._refused_at = None
        for name, rate in self._rates.items():
            if self._credit[name] < cost:
                chunk = max(cost, self.soon(1000, _CHUNK_SECONDS))
                wait = rates.reserve(self._worker.engine.database, name, chunk / rate)
                self._credit[name] += chunk
                if wait > 0:
                    self._next_start = time.monotonic() + wait
                    return False
        for name in self._credit:
            self._credit[name] -= cost
        earliest = max(self._next_start, now - _CHUNK_SECONDS)
        self._next_start = earliest + cost / self._found.at(now)
        return True

    def accepted(self, started_at: float, cost: int) -> None:
        self._stalled_since = None
        self._found.accepted(started_at, cost)

    def refused(self, started_at: float, retry_after: float | None, reason: str) -> bool:
        """Pauses, as the other side asks. Returns False once it has taken nothing for too long."""
        now, pause = time.monotonic(), max(retry_after or 0, _SHORTEST_PAUSE)
        if pause > _LONGEST_PAUSE:
            with self._worker.failing_on_error():
                until = rates.pause(self._worker.engine.database, self._name, pause)
                self._stop(f"{reason.rstrip('.')}. The rest waits until {until:%Y-%m-%d %H:%M %Z}.")
            return True
        if started_at >= self._paused_until:  # the others were already on their way
            if self._rates and started_at - self._paused_until > _CHANCE_SECONDS:
                self._refusals = 0
            self._refused_at = started_at
            self._refusals += 1
            self._credit = dict.fromkeys(self._rates, 0)  # its stretch ends during the pause
        self._next_start = self._paused_until = max(self._paused_until, now + pause)
        self._stalled_since = self._stalled_since or now
        return now - self._stalled_since < _PATIENCE_SECONDS

    def _stop(self, reason: str) -> None:
        self._worker.report.warn(self._worker.engine.describe(reason))
        self._worker.stop(RunStatus.THROTTLED)
