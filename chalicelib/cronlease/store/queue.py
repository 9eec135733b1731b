"""What waits in the queue, and how much of it a job may still take this hour."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from cronlease.store.database import BY_INDEX, Row, Session
from cronlease.store.items import claimable, is_due
from cronlease.store.sql import SQL, bind

HOUR = timedelta(hours=1)


def count_waiting(
    session: Session,
    job_id: int,
    now: datetime,
    *,
    run_died: bool = False,
    mail: bool = False,
    withdrawn: Sequence[tuple[str, str]] = (),
) -> int:
    """What a run could claim, once it has taken back a dead run's claims and seeded.

    `withdrawn` has the period and key of each item that the seed takes out of the queue.
    """
    statement = bind(
        """
        SELECT count(*) FROM cronlease.queue
        WHERE job_id = %(job_id)s AND %(is_due)s
          AND (%(claimable)s OR %(run_died)s AND NOT (
              coalesce(kind = 'mail', %(mail)s) AND state = 'sending'))
          AND NOT %(withdrawn)s ? (period || E'\\n' || key)
        """,
        withdrawn={f"{period}\n{key}": 0 for period, key in withdrawn},
        job_id=job_id,
        is_due=is_due(now),
        claimable=claimable(job_id, now),
        run_died=run_died,
        mail=mail,
    )
    return int(session.run(BY_INDEX, statement)[0][0]["count"])


def first_waiting(session: Session, job_id: int, now: datetime, limit: int) -> list[Row]:
    statement = bind(
        """
        SELECT key, period, email, NULL AS skip, NOT cronlease.is_address(email) AS bad_address
        FROM cronlease.queue
        WHERE %(claimable)s
        ORDER BY available_at, id LIMIT %(limit)s
        """,
        claimable=claimable(job_id, now),
        limit=limit,
    )
    return session.run(BY_INDEX, statement)[0]


def spent_this_hour(job_id: int, now: datetime | SQL) -> SQL:
    """When each item that counts toward `per_hour` finished.

    An item counts from its claim until an hour after it finished, which covers any hour.
    """
    return bind(
        """
        SELECT finished_at FROM cronlease.finished
        WHERE job_id = %(job_id)s AND state IN ('sent', 'done', 'unknown') AND NOT pruned
          AND finished_at > %(now)s - %(span)s AND run_id IS NOT NULL
        UNION ALL
        SELECT %(now)s FROM cronlease.queue
        WHERE job_id = %(job_id)s AND available_at <= %(now)s AND token IS NOT NULL
          AND NOT (%(claimable)s)
        """,
        job_id=job_id,
        span=HOUR,
        claimable=claimable(job_id, now),
        now=now,
    )


def hourly_allowance(job_id: int, per_hour: int, now: datetime | SQL) -> SQL:
    spent = f"SELECT count(*) FROM ({spent_this_hour(job_id, now)}) spent"
    return SQL(f"greatest(0, {per_hour:d} - ({spent}))")


def has_waiting(session: Session, job_name: str) -> bool:
    job_id = bind("(SELECT id FROM cronlease.jobs WHERE name = %(name)s)", name=job_name)
    return any_waiting(session, job_id, SQL("true"))


def any_waiting(session: Session, job_id: int | SQL, wanted: SQL) -> bool:
    waiting = f"{claimable(job_id, SQL('cronlease.now()'))} AND {wanted}"
    statement = SQL(f"SELECT id FROM cronlease.queue WHERE {waiting} ORDER BY available_at LIMIT 1")
    return bool(session.run(BY_INDEX, statement)[0])
