"""The first step of a run: queueing the cohort's new rows, unless a guard refuses them."""

from datetime import datetime

from cronlease.engine.obstacles import waiting_in_words
from cronlease.engine.plan import Plan, refusals
from cronlease.engine.worker import Worker
from cronlease.store.jobs import update_job, waiting_for_later
from cronlease.store.runs import RunStatus
from cronlease.store.transitions import withdraw
from cronlease.store.transitions.seed import Seed, seed

_COMPARED_AT_ONCE = 100
_OVERTAKEN = "This run queued nothing, as a rename or another run came first. The next one does."


def seed_run(worker: Worker, plan: Plan, slot: datetime | None) -> int:
    """Returns how many items are new. Without a slot, it only looks over those that wait."""
    job, engine, new = worker.job, worker.engine, 0
    mail, plan.recurrence.heartbeat = job.handler.reaches_people, worker.heartbeat
    if job.memory.rehearsal_from:
        with engine.database.transaction() as transaction:
            withdraw.end_rehearsal(transaction)
        new = worker.count_waiting()
    waiting = job.row.waiting_since or job.row.lease_until
    if job.row.has_queue and job.mail_slots:
        before = worker.started_at - job.mail_slots.late(job.row.last_slot or job.now)
        _count_skipped(worker, withdraw.skip_stale(engine.database, worker.lease, before))
    if slot and job.handler.enqueued:
        engine.database.run(update_job(job.name, last_slot=slot))
    elif slot:
        with plan.blaming_the_cohort():
            new += _seed(worker, plan, slot)
    if mail and job.handler.cohort and (new or waiting):
        _skip_duplicates(worker, plan)
    if worker.invocation.by_hand and job.row.has_queue and not (new or waiting):
        # Somebody who has just mended a fault would otherwise read only that nothing is due.
        count, until = waiting_for_later(engine.database, job.row.id, worker.started_at)
        if until:
            worker.report.warn(waiting_in_words(engine, count, until))
    return new


def _seed(worker: Worker, plan: Plan, slot: datetime) -> int:
    job, engine, now = worker.job, worker.engine, worker.started_at
    scheduled, as_of = not worker.invocation.by_hand, worker.invocation.slot
    candidates = plan.due(as_of or now, slot, scheduled=scheduled)
    # A cohort without rows has shown nothing about its keys, so it is checked again next time.
    # Nor have the rows that are held.
    is_checked = candidates.guards and candidates.guards.edited and not candidates.is_empty
    how = Seed(
        now,
        slot,
        in_full=not (scheduled and plan.partial_since),
        missed_slot=job.missed_slot(before=slot),
        as_of=as_of,
        max_cohort=job.limits.max_cohort,
        disposable=plan.recurrence.is_disposable,
        capped=engine.policy.has_caps and candidates.lookup.mail and bool(job.handler.lists),
        checked_cohort=plan.fingerprint if is_checked and not candidates.held else None,
    )
    size, is_allowed = seed(engine.database, candidates, worker.lease, how)
    worker.report.warn(*refusals.warnings(job, size))
    if is_allowed:
        if candidates.hold:
            worker.report.add_error(candidates.hold)
        _count_skipped(worker, sum(candidates.skips.values()))
        return size.new
    if refusal := refusals.refusal(job, size):
        worker.report.add_error(refusal)
        worker.stop(RunStatus.REFUSED)
    else:
        worker.report.warn(_OVERTAKEN)
    return 0


def _skip_duplicates(worker: Worker, plan: Plan) -> None:
    """A run that stops here has sent nothing, and the next one goes on comparing."""
    from cronlease.engine.guards.duplicates import duplicates_among

    engine, lease, names = worker.engine, worker.lease, worker.job.handler.names
    while shared := withdraw.shared_mailboxes(engine.database, lease.job_id, _COMPARED_AT_ONCE):
        if not worker.may_start(0):
            return
        duplicates = duplicates_among(engine, plan, shared)
        skipped = withdraw.skip_duplicates(engine.database, lease, names, shared, duplicates)
        _count_skipped(worker, skipped)


def _count_skipped(worker: Worker, count: int) -> None:
    worker.report.claimed += count
    worker.report.skipped += count
