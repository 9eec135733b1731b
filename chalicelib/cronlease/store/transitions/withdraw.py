"""Withdrawing mail that must not go, and mail that only seemed to."""

from collections.abc import Sequence
from datetime import datetime

from cronlease.store.database import BY_INDEX, Row, Session
from cronlease.store.digests import person_hash
from cronlease.store.items import Lease, of_handler
from cronlease.store.jobs import IDLE_TIMEOUT
from cronlease.store.lookup import Lookup, rehearsed
from cronlease.store.reasons import CAPPED, DUPLICATE, MISSED
from cronlease.store.sql import SQL, bind, id_array, untyped_array
from cronlease.store.transitions.moves import close, reopen

# Invariant: an item that a worker holds is left to that worker.
_CLOSE = close(
    "skipped",
    "%(items)s AND token IS NULL AND state <> 'sending'",
    state="'skipped'",
    reason="%(reason)s",
    run_id="%(run_id)s",
)
_SKIP = f"WITH {_CLOSE} SELECT count(*) FROM skipped"
_WHY_STALE = SQL(f"CASE WHEN waited THEN '{CAPPED}' ELSE '{MISSED}' END")
_NAMED = """
    id = ANY (ARRAY(
        SELECT (SELECT id FROM cronlease.queue
                WHERE %(of_handler)s AND period = named.period AND key = named.key LIMIT 1)
        FROM unnest(%(periods)s::text[], %(keys)s::text[]) named (period, key)))
"""

# Invariant: mail that went to MAIL_REDIRECT_TO stands in the way of nobody's real mail. A cohort
# offers its rows again, and what was enqueued goes back into the queue. Its results go, and
# everybody's place in a sequence is worked out again from what is left on record.
_REOPEN = reopen(
    "notices",
    "%(rehearsed)s AND payload IS NOT NULL",
    state="'pending'",
    attempts="0",
    reason="NULL",
    run_id="NULL",
)
_PERSON = person_hash(Lookup((), text_keys=True, mail=True).person("key"))
_END_REHEARSAL = f"""
    WITH {_REOPEN},
    mails AS (
        DELETE FROM cronlease.finished WHERE %(rehearsed)s AND payload IS NULL RETURNING *),
    events AS (
        DELETE FROM cronlease.events WHERE (handler_id, mail::text, person) IN (
            SELECT handler_id, period, {_PERSON} FROM mails))
    UPDATE cronlease.jobs
    SET last_slot = NULL, fully_seeded_at = NULL, scheduled_since = cronlease.now()
    WHERE id IN (SELECT job_id FROM mails);
    DELETE FROM cronlease.enrolments
    WHERE job_id IN (SELECT id FROM cronlease.jobs WHERE planned_steps IS NOT NULL);
    UPDATE cronlease.enrolments SET since = NULL;
    UPDATE cronlease.jobs SET planned_at = NULL, seeded_at = cronlease.now()
    WHERE planned_steps IS NOT NULL;
    DELETE FROM cronlease.new_results;
    DELETE FROM cronlease.daily_results WHERE day >= coalesce(
        (SELECT started_at::date - 1 FROM cronlease.runs WHERE id = %(first_run)s), '-infinity');
    UPDATE cronlease.ledger SET rehearsal_from = NULL
"""


def skip_stale(session: Session, lease: Lease, seeded_before: datetime) -> int:
    items = bind(
        "job_id = %(job_id)s AND available_at IS NOT NULL AND seeded_at < %(before)s",
        job_id=lease.job_id,
        before=seeded_before,
    )
    return _skip(session, lease, items, _WHY_STALE)


def shared_mailboxes(session: Session, job_id: int, limit: int) -> list[Row]:
    statement = bind(
        """
        SELECT id, period, key, earlier_keys FROM cronlease.shared_mailboxes
        WHERE job_id = %(job_id)s ORDER BY id LIMIT %(limit)s
        """,
        job_id=job_id,
        limit=limit,
    )
    return session.run(BY_INDEX, statement)[0]


def skip_duplicates(
    session: Session,
    lease: Lease,
    handler_names: Sequence[str],
    compared: Sequence[Row],
    duplicates: Sequence[Row],
) -> int:
    """Both are rows of `shared_mailboxes`, which are done with in the same commit."""
    items = bind(
        _NAMED,
        of_handler=of_handler(handler_names),
        periods=untyped_array(row["period"] for row in duplicates),
        keys=untyped_array(row["key"] for row in duplicates),
    )
    done = bind(
        "DELETE FROM cronlease.shared_mailboxes WHERE job_id = %(job_id)s AND id = ANY (%(ids)s)",
        job_id=lease.job_id,
        ids=id_array(row["id"] for row in compared),
    )
    return _skip(session, lease, items, DUPLICATE, done)


def drop_comparisons(job_id: int) -> SQL:
    return SQL(f"DELETE FROM cronlease.shared_mailboxes WHERE job_id = {job_id:d}")


def end_rehearsal(transaction: Session) -> None:
    transaction.run(IDLE_TIMEOUT)
    [ledger] = transaction.query("SELECT rehearsal_from FROM cronlease.ledger FOR UPDATE")
    if first_run := ledger["rehearsal_from"]:
        transaction.query(_END_REHEARSAL, first_run=first_run, rehearsed=rehearsed(first_run))


def _skip(session: Session, lease: Lease, items: SQL, reason: str, *also: SQL) -> int:
    statement = bind(_SKIP, items=items, reason=reason, run_id=lease.run_id)
    return int(session.run(BY_INDEX, statement, *also)[0][0]["count"])
