"""Turning a cohort's new rows into queued items."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from cronlease.store.candidates import ADDRESS, Candidates, Size, new_rows, shared_mailboxes
from cronlease.store.database import BY_INDEX, Database, host_settings
from cronlease.store.items import Lease, handler_id, run_is_live
from cronlease.store.jobs import IDLE_TIMEOUT
from cronlease.store.sql import SQL, bind
from cronlease.store.suppressions import note_addresses

# A newer release can rename the handler after this run has read its names. Its items would then be
# under a name that this run does not look at.
_MAY_SEED = """
    %(run_is_live)s AND %(condition)s AND NOT EXISTS (
        SELECT FROM cronlease.renamed_handlers
        WHERE (former = ANY (%(names)s::text[])) <> (name = ANY (%(names)s::text[])))
"""
_USE_SLOT = """
    _slot AS (
        UPDATE cronlease.jobs
        SET last_slot = greatest(last_slot, %(slot)s), seeded_at = %(now)s,
            fully_seeded_at = CASE WHEN %(in_full)s THEN %(now)s ELSE fully_seeded_at END,
            missed_slot = coalesce(%(missed_slot)s, missed_slot)
        WHERE id = %(job_id)s AND (SELECT allowed FROM _allowed))
"""
_SEED_NOTHING = f"""
    WITH _allowed AS (SELECT {_MAY_SEED} AS allowed), {_USE_SLOT}
    SELECT allowed FROM _allowed
"""

# Invariant: an identity has one item. A skipped one that the cohort offers again is replaced,
# unless somebody is changing it just then.
# It is all or nothing: a cohort that is refused seeds no item, and leaves the slot unused.
# With the address's hash in place from the start, the `sending` mark touches no index.
_SEED = f"""
    WITH %(new_rows)s, _allowed AS (
        SELECT coalesce(new <= %(max_cohort)s, true) AND NOT reshaped
               AND coalesce(renamed_from, refusal) IS NULL AND {_MAY_SEED} AS allowed
        FROM _size
    ), _revived AS (
        DELETE FROM cronlease.finished
        WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM cronlease.finished
                    WHERE handler_id = known_under AND period = _period AND key = _key)
            FROM _new WHERE known_under IS NOT NULL AND (SELECT allowed FROM _allowed)))
        RETURNING period, key
    ), _added AS (
        INSERT INTO cronlease.queue
            (job_id, handler_id, period, key, email, seeded_at, available_at, disposable, as_of,
             expires_at, address_hash)
        SELECT %(job_id)s, %(handler_id)s, _period, _key, {ADDRESS},
               %(now)s, %(now)s, %(disposable)s, %(as_of)s, _expires_at,
               CASE WHEN %(capped)s THEN cronlease.short_digest(cronlease.mailbox_digest(email)) END
        FROM _new WHERE (SELECT allowed FROM _allowed)
          AND (known_under IS NULL OR (SELECT jsonb_object_agg(period || E'\\n' || key, true)
                                       FROM _revived) ? (_period || E'\\n' || _key))
    ), {_USE_SLOT}
    %(also)s
    SELECT * FROM _size, _allowed
"""
_NOTE_SHARED = """
    , _shared AS (
        INSERT INTO cronlease.shared_mailboxes (job_id, period, key, earlier_keys)
        SELECT %(job_id)s, * FROM (%(shared)s) shared WHERE (SELECT allowed FROM _allowed))
"""
_NOTE_CHECKED = """
    , _checked AS (
        UPDATE cronlease.handlers SET checked_cohort = %(digest)s
        WHERE name = %(name)s AND (SELECT allowed FROM _allowed))
"""


class Seed(NamedTuple):
    """What a seed records on its job and on its items."""

    now: datetime
    slot: datetime
    in_full: bool
    missed_slot: datetime | None
    as_of: datetime | None  # for the items of a backfill
    max_cohort: int | None
    disposable: bool
    capped: bool  # the items count toward a policy's caps
    checked_cohort: str | None


def seed(database: Database, candidates: Candidates, lease: Lease, how: Seed) -> tuple[Size, bool]:
    """Adds the new items and uses up the slot, in one commit. Also says whether it was allowed."""
    names, also = candidates.lookup.names, ""
    if candidates.lookup.mail:
        also += bind(_NOTE_SHARED, job_id=lease.job_id, shared=shared_mailboxes(candidates))
    if candidates.suppression:
        also += f", _followed AS ({note_addresses(names, '_rows')})"
    if how.checked_cohort:
        also += bind(_NOTE_CHECKED, digest=how.checked_cohort, name=names[0])
    is_empty = candidates.is_empty and not candidates.refusal
    statement = bind(
        _SEED_NOTHING if is_empty else _SEED,
        **how._asdict(),
        new_rows=None if is_empty else new_rows(candidates),
        job_id=lease.job_id,
        run_is_live=run_is_live(lease),
        handler_id=handler_id(names[0]),
        names=list(names),
        condition=candidates.condition,
        also=SQL(also),
    )
    # Nothing renews the lease during a long seed, so the run's row stays locked throughout.
    keep_run = SQL(f"SELECT WHERE {run_is_live(lease)}")
    statements = (host_settings(candidates.seconds), keep_run, lock_handler(names), statement)
    if not candidates.writes:
        [[size]] = database.run(*statements)
    else:
        with database.transaction() as transaction:
            transaction.run(IDLE_TIMEOUT, keep_run, lock_handler(names), SQL("SAVEPOINT unwritten"))
            for write in candidates.writes:
                transaction.run(BY_INDEX, write)
            [[size]] = transaction.run(*statements, IDLE_TIMEOUT)
            if not size["allowed"]:
                transaction.run(SQL("ROLLBACK TO unwritten"))
    allowed = size.pop("allowed")
    return Size(**size), allowed


def lock_handler(names: Sequence[str]) -> SQL:
    """Those who add a cohort's items take turns, which is cheaper than ON CONFLICT on each row."""
    return bind(
        """
        SELECT FROM unnest(%(names)s::text[]) name,
                    pg_advisory_xact_lock(hashtext('cronlease seed'), hashtext(name))
        """,
        names=sorted(names),
    )
