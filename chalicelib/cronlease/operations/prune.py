"""Applies retention, a batch at a time."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain

from cronlease.engine.catalog import JobCatalog
from cronlease.engine.core import Engine
from cronlease.engine.job import Job
from cronlease.engine.retention import prune_before
from cronlease.errors import InvalidInput
from cronlease.operations.events import OLDEST_SIGNATURE
from cronlease.store.database import BY_INDEX
from cronlease.store.digests import WITH_EVENTS, close_finished_mails
from cronlease.store.earlier_opt_outs import find_keys
from cronlease.store.transitions.prune import prune_in_batches
from cronlease.store.transitions.prune_events import prune_events

BATCH = 2000


def prune(engine: Engine, now: datetime, *, seconds: float) -> bool:
    """Makes at least one batch of progress, and returns whether nothing is left."""
    ends = time.monotonic() + seconds
    # This is left to do if another tool applied the migration, and it reads what pruning erases.
    if not find_keys(engine.database, ends):
        return False
    # Twice the age at which a signature is refused anyway, so that none can be used again.
    signed_before = now - 2 * OLDEST_SIGNATURE
    jobs = JobCatalog(engine).jobs.values()
    before, still_due = prune_before(engine.settings, now), list(_periods_still_due(jobs))
    batches = chain(
        _prune_digests(engine, jobs, now),
        prune_in_batches(engine.database, before, signed_before, still_due, BATCH),
    )
    return all(not pruned or time.monotonic() < ends for pruned in batches)


def _prune_digests(engine: Engine, jobs: Collection[Job], now: datetime) -> Iterator[int]:
    """An enrolment must know that its mail has gone before that mail's item is deleted."""
    for row in engine.database.run(WITH_EVENTS)[0]:
        engine.database.run(BY_INDEX, close_finished_mails(row["names"]))
    for handler in {job.row.handler: job.handler for job in jobs if job.has_handler}.values():
        if handler.waits:
            # The first run after an outage needs the events on record, to tell which it missed.
            own = (
                job for job in jobs if job.row.handler == handler.name and job.state != "trashed"
            )
            last_run = max(filter(None, (job.row.seeded_at for job in own)), default=now)
            before = min(now, last_run) - handler.waits.within
            yield from prune_events(engine.database, handler.names, before)


def _periods_still_due(jobs: Iterable[Job]) -> Iterator[str]:
    """A call by hand offers the mail of a job's latest slot, however long ago that was.

    And during a deploy that lowers KEEP_DAYS, a run with the old value may be about to take a slot.
    """
    for job in jobs:
        with suppress(InvalidInput):  # a job whose schedule cannot be read does not run
            if slot := job.now if job.mail_slots else job.unused_slot:
                yield job.period(slot)
