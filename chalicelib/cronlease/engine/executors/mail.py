"""Sends mail, and turns each answer of the provider into a transition."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from cronlease.engine.executors.dispatch import Dispatcher, Prepared
from cronlease.engine.executors.mail_requests import Built, RequestBuilder
from cronlease.engine.executors.pool import NoThread, ThreadPool
from cronlease.engine.halving import half
from cronlease.engine.pacing import Pacer
from cronlease.engine.plan import Plan
from cronlease.engine.recheck import Rows
from cronlease.engine.worker import Worker
from cronlease.errors import CronleaseError, TimedOut
from cronlease.mailer.backends import Outcome, SendStatus
from cronlease.mailer.backends.factory import open_backend
from cronlease.mailer.message import Message
from cronlease.store.breaker import close_breaker, open_breaker
from cronlease.store.ledger import Ledger
from cronlease.store.runs import RunStatus
from cronlease.store.transitions.finish import Transition

_GRACE_SECONDS = 5  # beyond the backend's own timeout, before a sender's thread is abandoned
_MOST_RECIPIENTS_IN_FLIGHT = 4000  # all of whom a crash would leave unknown
_RENDERED_PER_TURN = 16
_BATCHES_AHEAD = 4
_MOST_REJECTED_IN_A_ROW = 10
_PROOF_LASTS_SECONDS = 2
_GROWTH_ONCE_CROWDED = 0.01  # one more connection is tried after each hundred mails


@dataclass(slots=True)
class _Batch:
    """Messages that become requests together, once all have been made."""

    checked_at: float
    unmade: int
    made: list[tuple[Rows, Message]] = field(default_factory=list)


class _Step(NamedTuple):
    """A part of preparing, and what the main thread does with its result or its error."""

    work: Callable[[], object]
    then: Callable[[Any], None]


class MailExecutor(Dispatcher):
    def __init__(self, worker: Worker, plan: Plan, ledger: Ledger) -> None:
        settings, handler = worker.engine.settings, worker.job.handler
        self._backend = backend = open_backend(settings, worker.timeout)
        pacer = Pacer(worker, account_rate=settings.mail_per_second or backend.per_second())
        super().__init__(worker, plan, pacer, worker.timeout + _GRACE_SECONDS)
        self._builder = RequestBuilder(worker, backend, ledger.secret)
        # A `render=` function may wait for a query or the network, so it gets threads of its own.
        self._renderers = ThreadPool(
            worker.limits.concurrency, self._senders.answers, take_turns=True
        )
        self._ledger, self._breaker_open = ledger, ledger.breaker_since is not None
        # Both grow with each accepted request, so an outage costs one user and not many.
        self._window, self._batch_size = 1.0, 1
        self._growth = 1.0
        self._largest_batch = pacer.soon(backend.largest_batch, seconds=1) if handler.batch else 1
        self._rejected_in_a_row = 0
        self._account_worked_at = -math.inf

    def close(self) -> None:
        self._renderers.close()
        self._backend.close()

    def probe_if_needed(self) -> None:
        """After an unknown, risks nobody's mail until the provider has accepted a test message."""
        worker = self._worker
        if self._ledger.probe_needed and worker.may_start(worker.timeout):
            outcome = self._backend.probe()
            if outcome.status is not SendStatus.SENT:
                detail = outcome.detail.rstrip(".")
                problem = f"{self._backend.name} still fails a test message: {detail}."
                worker.report.add_error(reason := worker.engine.describe(problem))
                self._trip(reason, probe_needed=True)

    @property
    def items_per_worker(self) -> int:
        return max(4 * self._worker.limits.concurrency, 4 * self._largest_batch)

    @property
    def window(self) -> int:
        batches = _MOST_RECIPIENTS_IN_FLIGHT // self._batch_size
        return min(int(self._window), self._senders.size, batches)

    def prepare(self) -> bool:
        """Keeps about one round of requests ready, so that a free sender never waits for one."""
        batching = self._batch_size > 1
        free = self.window - self._in_flight
        ahead = _BATCHES_AHEAD if batching else self._pacer.soon(self.window)
        wanted = min(ahead, free + self.window - 1) - len(self._ready) - self._preparing
        if wanted <= 0:
            return False
        size = min(self._batch_size, self._claimed[0].batch_limit or self._batch_size)
        rows = self._take(size if batching else min(wanted, _RENDERED_PER_TURN))
        for groups in [self._builder.alike(rows)] if batching else [[{i: rows[i]}] for i in rows]:
            batch = _Batch(self._rechecker.checked_at, len(groups))
            for group in groups:
                render = partial(self._builder.render, group)
                self._begin(_Step(render, partial(self._rendered, batch, group)))
        return True

    def send(self, request: Prepared) -> Outcome | None:
        return None if self._worker.stop_reason else self._backend.send(request.content)

    def finish(self, answers: list[tuple[Any, Any]]) -> None:
        self._renderers.abandon_overdue()
        for task, answer in answers:
            if isinstance(task, _Step):
                self._preparing -= 1
                task.then(answer)
                continue
            self._in_flight -= 1
            if answer is None or isinstance(answer, NoThread):
                self._record(task.rows, Transition.UNTRIED)
            elif isinstance(answer, Outcome):
                self._answered(task, answer)
            else:  # The sender hung or crashed at an unknown point, so the mail may have left.
                why = (
                    "The sender did not come back in time." if type(answer) is TimedOut else answer
                )
                self._answered(task, Outcome(SendStatus.UNKNOWN, self._worker.engine.describe(why)))

    def _mark(self, rows: Rows) -> list[int]:
        marked = super()._mark(rows)
        self._builder.queue_copies(marked)
        return marked

    def _begin(self, step: _Step) -> None:
        if not self._worker.job.handler.function:
            step.then(step.work())
            return
        self._renderers.grow(self._preparing + 1)
        self._renderers.start(lambda each: each.work(), step, self._timeout)
        self._preparing += 1

    def _rendered(self, batch: _Batch, rows: Rows, message: Message | BaseException) -> None:
        if isinstance(message, BaseException):
            self._fail(rows, message)
        else:
            batch.made.append((rows, message))
        batch.unmade -= 1
        if batch.made and not batch.unmade:
            encode = partial(self._builder.requests, batch.made)
            self._begin(_Step(encode, partial(self._encoded, batch)))

    def _encoded(self, batch: _Batch, built: Built | BaseException) -> None:
        if isinstance(built, BaseException):
            self._fail({i: row for rows, _ in batch.made for i, row in rows.items()}, built)
            return
        for rows, request in built:
            if isinstance(request, Exception):
                self._fail(rows, request)
            else:
                self._ready.append(Prepared(rows, request, batch.checked_at))

    def _fail(self, rows: Rows, error: BaseException) -> None:
        self._worker.record([self._worker.failure(item, error) for item in rows])

    def _answered(self, request: Prepared, outcome: Outcome) -> None:
        items, status = list(request.rows), outcome.status
        if status is SendStatus.SENT:
            self._sent(request, outcome.detail)
            return
        reason = self._worker.engine.describe(outcome.detail)
        if outcome.largest_batch or status is SendStatus.TOO_MANY:
            self._largest_batch = min(
                self._largest_batch, outcome.largest_batch or half(len(items))
            )
            self._batch_size = min(self._batch_size, self._largest_batch)
        if status is SendStatus.UNKNOWN:
            reason = f"{reason.rstrip('.')}. The mail may have been sent."
            self._record(items, Transition.UNKNOWN, reason)
            self._trip(reason, probe_needed=True)
        elif status is SendStatus.THROTTLED and self._slow_down(request, outcome, reason):
            self._record(items, Transition.UNTRIED)
        elif len(items) > 1 and status not in (SendStatus.BLOCKED, SendStatus.THROTTLED):
            # The answer does not say which address was refused, so halve until it stands alone.
            for item in items if status is not SendStatus.TOO_MANY else ():
                item.batch_limit = half(len(items))
            self._record(items, Transition.UNTRIED)
        elif status is SendStatus.REFUSED or (
            status is SendStatus.REJECTED and self._others_pass()
        ):
            self._record(items, Transition.FAILED, reason)
        else:
            self._record(items, Transition.BLOCKED, reason)
            self._trip(reason)

    def _sent(self, request: Prepared, message_id: str) -> None:
        worker, size = self._worker, len(request.rows)
        if not (message_id.isascii() and message_id.isprintable()):
            message_id = worker.engine.describe(message_id)
        self._record(request.rows, Transition.SENT, message_id)
        self._pacer.accepted(request.started_at, size)
        self._window += self._growth
        self._batch_size = min(max(self._batch_size, 4 * size), self._largest_batch)
        self._rejected_in_a_row, self._account_worked_at = 0, time.monotonic()
        if self._breaker_open and not worker.stop_reason:
            self._set_breaker(None)

    def _slow_down(self, request: Prepared, outcome: Outcome, reason: str) -> bool:
        """Returns False if slowing down has not helped. A long wait shows in health."""
        if outcome.fewer_at_once and self.window > 1:
            self._window, self._growth = self.window - 1, _GROWTH_ONCE_CROWDED
            return True
        helps = self._pacer.refused(request.started_at, outcome.retry_after, reason)
        if self._worker.stop_reason is RunStatus.THROTTLED:
            self._set_breaker(reason)
        return helps

    def _others_pass(self) -> bool:
        """Whether the provider takes other mail, in which case a rejection is the item's fault."""
        self._rejected_in_a_row += 1
        if self._rejected_in_a_row > _MOST_REJECTED_IN_A_ROW or self._worker.stop_reason:
            return False
        if time.monotonic() - self._account_worked_at > _PROOF_LASTS_SECONDS:
            if self._backend.probe().status is not SendStatus.SENT:
                return False
            self._account_worked_at = time.monotonic()
        return True

    def _trip(self, reason: str, *, probe_needed: bool = False) -> None:
        self._worker.stop(RunStatus.BREAKER)
        self._set_breaker(reason, probe_needed=probe_needed)

    def _set_breaker(self, reason: str | None, *, probe_needed: bool = False) -> None:
        self._breaker_open, database = reason is not None, self._worker.engine.database
        try:
            if reason is None:
                close_breaker(database)
            else:
                open_breaker(database, reason, probe_needed=probe_needed)
        except CronleaseError as error:
            self._worker.fail(error)
