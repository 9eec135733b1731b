"""The mail that counts toward a person's caps."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cronlease.store.candidates import Candidates, new_rows
from cronlease.store.database import READ_ONLY, Row, Session, host_settings
from cronlease.store.items import claimable, finished_since, of_handler
from cronlease.store.sql import SQL, bind

# A mail waits this long where its turn depends on one that is under way or about to be.
LOOK_AGAIN = timedelta(minutes=5)

# Of the calls, only those on a list have an address. Imported items have no run, and their time
# may be that of the import.
_SENT = f"""
    SELECT finished_at AS sent_at, job_id FROM cronlease.finished
    WHERE cronlease.short_digest(cronlease.mailbox_digest(email)) = person.hash
      AND email IS NOT NULL AND {finished_since(SQL("%(first_day)s"))}
      AND CASE WHEN state IN ('sent', 'done', 'unknown') AND run_id IS NOT NULL
                    AND finished_at >= %(since)s
                    AND (job_id <> ALL (ARRAY(SELECT id FROM cronlease.jobs
                                              WHERE handler = ANY (%(transactional)s::text[])))
                         OR payload ->> 'list' IS NOT NULL)
               THEN cronlease.mailbox_digest(email) = person.digest END
"""

# Mail that is under way, and older mail that has waited and is now due, which goes first. So that
# a dead job blocks nobody, its mail loses that right once this job has let it go first for an hour.
# The mail of a job that no tick serves loses that right at once. `timetable.takes_leftovers` owns
# that rule, which is repeated here so that a pause counts in the middle of a run.
_PENDING = """
    SELECT id, state = 'sending' AS under_way, job_id FROM cronlease.queue q
    WHERE address_hash = person.hash AND (state = 'sending' OR waited)
      AND cronlease.mailbox_digest(email) = person.digest
      AND (state = 'sending' OR waited AND available_at <= %(now)s + %(look_again)s AND EXISTS (
          SELECT FROM cronlease.jobs WHERE id = q.job_id
             AND (coalesce(state, 'published') = 'published'
                  OR state = 'unpublished' AND asked_by_hand)
             AND (ends_at > %(now)s OR one_off) IS NOT FALSE
      ) AND (
          SELECT true FROM cronlease.runs
          WHERE job_id = %(job_id)s AND started_at >= q.available_at
            AND started_at < %(now)s - interval '1 hour' LIMIT 1
      ) IS NULL)
"""

_PEOPLE = """(
    SELECT digest, cronlease.short_digest(digest) AS hash FROM unnest(%(digests)s::bytea[]) digest
    OFFSET 0
) person"""

# One statement, so that a mail which is just finishing is seen in exactly one of the two tables.
_RECENT = f"""
    SELECT digest, mail.* FROM {_PEOPLE}, LATERAL (
        SELECT sent_at, job_id, NULL::bigint AS id, false AS under_way FROM ({_SENT}) sent
        UNION ALL
        SELECT NULL, job_id, id, under_way FROM ({_PENDING}) pending
        OFFSET 0
    ) mail
"""

# The rows of the cohort that a run would take, and what waits in the queue without such a row.
_DUE = """
    WITH %(new_rows)s
    SELECT email, _zone AS timezone FROM _rows c
    WHERE _skip IS NULL AND usable AND cronlease.is_address(cronlease.trimmed(email))
      AND (standing = 'new' OR standing = 'queued' AND (
          SELECT true FROM cronlease.queue
          WHERE %(its)s AND period = c._period AND key = c._key AND (%(waiting)s) IS TRUE LIMIT 1))
    UNION ALL
    SELECT email, payload ->> 'timezone' FROM cronlease.queue
    WHERE %(without_row)s AND %(waiting)s AND email IS NOT NULL
      AND (%(has_list)s OR payload ->> 'list' IS NOT NULL)
"""
# No zone's midnight falls inside a quarter of an hour, so rounding makes few groups at no loss.
_ALIKE = f"""
    SELECT timezone, mails, count(*) AS people, ARRAY(
        SELECT date_bin('15 minutes', sent_at, '2000-01-01Z') FROM ({_SENT}) sent
        UNION ALL
        SELECT %(now)s FROM ({_PENDING}) pending WHERE under_way OR job_id <> %(job_id)s
    ) AS sent FROM (
        SELECT digest, cronlease.short_digest(digest) AS hash, timezone, count(*) AS mails
        FROM (SELECT cronlease.mailbox_digest(email) AS digest, timezone FROM (%(due)s) due) due
        GROUP BY digest, timezone
    ) person GROUP BY timezone, mails, sent
"""


class Counted(NamedTuple):
    """Which mail counts at `now`, as seen by one job."""

    job_id: int
    now: datetime
    since: datetime
    transactional: Sequence[str]  # handlers whose mail counts only where it names a list

    def bind(self, statement: str, **values: object) -> SQL:
        first_day = self.since.astimezone(UTC).date()
        return bind(
            statement, **self._asdict(), first_day=first_day, look_again=LOOK_AGAIN, **values
        )


def short_digest(digest: bytes) -> int:
    """As the SQL function of this name gives it."""
    return int.from_bytes(digest[:4], signed=True)


def select_recent(counted: Counted, digests: Collection[bytes]) -> SQL:
    """Each mail's `digest`, `job_id` and `sent_at`, or if open its `id` and `under_way`."""
    # One literal is several times faster to write and to parse than a list of values.
    array = "{" + ",".join(rf'"\\x{digest.hex()}"' for digest in digests) + "}"
    return counted.bind(_RECENT, digests=array)


def due_mail(counted: Counted, candidates: Candidates, *, has_list: bool) -> SQL:
    """The `email` and `timezone` of each mail that a run would try to start."""
    return bind(
        _DUE,
        new_rows=new_rows(candidates, with_zone=True),
        its=of_handler(candidates.lookup.names),
        waiting=claimable(counted.job_id, counted.now),
        without_row=candidates.is_empty or candidates.narrowed_days is not None,
        has_list=has_list,
    )


def group_alike(session: Session, counted: Counted, due: SQL, seconds: float) -> list[Row]:
    """Counts the `people` who share a `timezone`, a number of due `mails` and `sent` times."""
    return session.run(READ_ONLY, host_settings(seconds), counted.bind(_ALIKE, due=due))[0]
