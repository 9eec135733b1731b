"""A live run, from any trigger: start, seed, carry out, leave, and hand on what is left."""

import time
from contextlib import closing
from datetime import datetime

from cronlease.engine.core import Engine, Invocation, Launch, Trigger
from cronlease.engine.handlers import Handler
from cronlease.engine.jobs import Job
from cronlease.engine.report import Report
from cronlease.engine.roster import Roster
from cronlease.engine.running.rechecking import Rechecker
from cronlease.engine.running.shift import Shift
from cronlease.engine.selection import Selection, slot_by_hand
from cronlease.errors import Conflict, CronleaseError, QueryError
from cronlease.settings import MAILGUN
from cronlease.store import recovery, runs, seeding, sqlstates
from cronlease.store.jobs import update_job
from cronlease.store.ledger import Ledger

LONGEST_QUERY_SECONDS = 600
_SQL_ITEMS_PER_WORKER = 1000


def run(engine: Engine, name: str, invocation: Invocation) -> Report:
    """Never raises a CronleaseError: the report's `cause` says why a run could not take place."""
    report, began = Report(name[:80], dry_run=False), time.monotonic()
    try:
        if roster := _roster_to_run(engine, name, invocation):
            _run(engine, roster[name], roster.ledger, invocation, report)
        else:
            report.status = "inactive"
    except CronleaseError as error:
        report.could_not(error, engine.describe(error))
    if engine.on_run:
        engine.on_run(report, time.monotonic() - began)
    return report


def settings_needed(handler: Handler) -> list[str]:
    links = ["PUBLIC_URL"] if handler.lists else []
    return [*handler.needs, *([*MAILGUN, *links] if handler.kind == "mail" else [])]


def _roster_to_run(engine: Engine, name: str, invocation: Invocation) -> Roster | None:
    """A call by hand is told why it cannot run. A schedule's firing quietly does nothing."""
    if name in engine.handlers and not engine.settings.get("DATABASE_URL"):
        engine.check_settings("DATABASE_URL", *settings_needed(engine.handlers[name]))
    roster = Roster(engine)
    if invocation.trigger == "schedule" and name not in roster.jobs:
        return None  # its job was deleted, and its rule lives on
    job = roster[name]
    if invocation.by_hand:
        if job.state in ("paused", "trashed"):
            fix = "resume" if job.state == "paused" else "unpublish"
            raise Conflict(f"{job.name} is {job.state}. Run `cronlease {fix} {job.name}` first.")
        engine.check_settings(*settings_needed(job.handler))
    elif not job.takes_leftovers:
        return None
    return roster.for_live_use()


def _run(engine: Engine, job: Job, ledger: Ledger, invocation: Invocation, report: Report) -> None:
    report.job = job.name
    slot = slot_by_hand(job.now) if invocation.by_hand else job.due_slot
    started = _enter(engine, job, slot, invocation, report)
    if not started:
        return
    report.run_id = started.id
    shift = Shift(engine, job, started, invocation, report)
    batch_limit, handing_over = None, False
    try:
        selection = Selection(engine, job, min(LONGEST_QUERY_SECONDS, max(1, shift.seconds_left)))
        new = _seed(shift, selection, slot) if slot and invocation.trigger != "worker" else 0
        report.warn(*selection.warnings)
        if not shift.ending and (new or job.row.waiting_since or job.row.lease_until):
            batch_limit = _carry_out(shift, selection, ledger)
        shift.continue_if_out_of_time()
        _note_backlog(shift)
    except CronleaseError as error:
        timed_out = isinstance(error, QueryError) and error.sqlstate == sqlstates.TIMED_OUT
        if timed_out and invocation.awaited and engine.detach:
            shift.end("continuing")
            handing_over = True
        else:
            shift.fail(error)
    if shift.leave(batch_limit) == "continuing":
        _launch(shift, "detached" if handing_over else "continuation")


def _enter(
    engine: Engine, job: Job, slot: datetime | None, invocation: Invocation, report: Report
) -> runs.Run | None:
    """Starts or joins a run. Without one, the report's status says why."""
    database, limits = engine.database, job.limits
    if invocation.run_id is not None:
        report.status = "not_due"
        return runs.join_run(database, job.row.id, invocation.run_id, limits.workers)
    if job.running or not (invocation.by_hand or job.due):
        report.status = "already_running" if job.running else "not_due"
        return None
    if job.has_dead_run:
        with database.transaction() as transaction:
            if recovery.end_dead_runs(transaction, job.row.id):
                report.warn("The previous run died; its claims were taken back.")
    if slot and not invocation.by_hand and job.row.last_slot:
        report.seconds_late = (job.now - slot).total_seconds()
    report.status = "already_running"
    return runs.start_run(
        database,
        job.row,
        trigger=invocation.trigger,
        slot=slot,
        by_hand=invocation.by_hand,
        kind=job.handler.kind,
        max_attempts=limits.max_attempts,
        lease_seconds=limits.lease_seconds,
    )


def _seed(shift: Shift, selection: Selection, slot: datetime) -> int:
    job, database = shift.job, shift.engine.database
    if job.handler.enqueued:
        database.run(update_job(job.name, last_slot=slot))
        return 0
    since = None if shift.invocation.by_hand else selection.partial_since()
    with selection.blaming_the_cohort():
        size = seeding.seed(
            database,
            selection.offer(shift.started_at, slot, since=since),
            holder=shift.holder,
            now=shift.started_at,
            slot=slot,
            max_cohort=job.limits.max_cohort,
            disposable=selection.is_disposable,
            in_full=since is None,
        )
    if refusal := selection.judge(size):
        shift.report.add_error(refusal)
        shift.end("refused")
    return size.new


def _carry_out(shift: Shift, selection: Selection, ledger: Ledger) -> int | None:
    """Each kind is imported here, so that an idle run never loads an HTTP client."""
    from cronlease.engine.running.dispatch import dispatch

    handler = shift.job.handler
    shift.engine.check_settings(*settings_needed(handler))
    rechecker = Rechecker(shift, selection)
    if handler.kind == "sql":
        from cronlease.engine.running.effects import Effects

        _spread(shift, _SQL_ITEMS_PER_WORKER)
        effects = Effects(shift, rechecker)
        effects.work()
        return effects.narrowed_to
    if handler.kind == "call":
        from cronlease.engine.running.calling import Calling

        calling = Calling(shift)
        _spread(shift, calling.claim_size)
        dispatch(shift, rechecker, calling)
        return None

    from cronlease.engine.running.mailing import Mailing

    with closing(Mailing(shift, ledger)) as mailing:
        if ledger.probe_needed and shift.may_start(shift.timeout):
            mailing.probe()
        _spread(shift, mailing.claim_size)
        dispatch(shift, rechecker, mailing)
    return None


def _spread(shift: Shift, items_per_worker: int) -> None:
    if shift.limits.workers > 1 and shift.invocation.trigger != "worker" and not shift.ending:
        wanted = -(-shift.count_waiting(shift.started_at) // items_per_worker)
        for _ in range(min(wanted, shift.limits.workers) - 1):
            _launch(shift, "worker")


def _note_backlog(shift: Shift) -> None:
    report = shift.report
    cut_short = shift.ending or shift.limits.per_hour
    report.backlog = len(shift.held) + (shift.count_waiting(shift.started_at) if cut_short else 0)
    if report.backlog and shift.limits.per_hour:
        shift.end("throttled")
    if report.backlog and shift.ending in ("deadline", "throttled"):
        limit = "the deadline" if shift.ending == "deadline" else "per_hour"
        report.warn(f"{report.backlog:,} items wait because of {limit}; a later run takes them.")


def _launch(shift: Shift, trigger: Trigger) -> None:
    job, engine = shift.job, shift.engine
    run_id = shift.holder.run_id if trigger == "worker" else None
    try:
        if engine.detach:
            engine.detach(
                Launch(job.name, job.handler.name, trigger, shift.invocation.hops + 1, run_id)
            )
    except CronleaseError as error:
        shift.report.add_error(engine.describe(error))
