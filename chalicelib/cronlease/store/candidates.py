"""A cohort's rows, each with its standing in the ledger. Whatever asks who is due reads these."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from cronlease.store.cohorts import EMAIL, Cohort
from cronlease.store.database import READ_ONLY, Row, Session, host_settings
from cronlease.store.lookup import Lookup
from cronlease.store.reasons import SEVERAL_ADDRESSES
from cronlease.store.rechecks import FAVOUR_LOOKUPS
from cronlease.store.repeats import Guards, renamed_from, reshaped
from cronlease.store.shared_mailboxes import shared_in_cohort
from cronlease.store.sql import SQL, bind

LONGEST_KEY = 500
ADDRESS = "nullif(cronlease.trimmed(email), '')"  # as it is stored

# Only a `new` row becomes an item. A `known` one has been served, or is still to be skipped.
Standing = Literal["new", "known", "queued", "unsampled", "suppressed", "held"]

_MOST_SHARED = 200
_BAD_ADDRESS = "_skip IS NULL AND NOT cronlease.is_address(cronlease.trimmed(email))"

# Of rows with one key and period, one counts, and one with a skip reason wins.
_NEW_ROWS = f"""
    %(few_keys)s _rows AS MATERIALIZED (
        SELECT c.*, own.handler_id AS known_under, own.state, own.finished_at, CASE
            WHEN item.state IS NOT NULL AND item.finished_at IS NULL THEN 'queued'
            WHEN item.is_final OR item.state IS NOT NULL AND c._skip IS NOT NULL THEN 'known'
            WHEN NOT %(in_sample)s THEN 'unsampled'
            WHEN %(suppression)s IS NOT NULL THEN 'suppressed'
            WHEN %(held)s ? c._key THEN 'held'
            ELSE 'new'
        END AS standing
        FROM (
            SELECT DISTINCT ON (_period, %(person)s) _key, _period, _skip, %(email)s AS email,
                   %(zone)s AS _zone, %(expires_at)s AS _expires_at,
                   coalesce(octet_length(_key) + octet_length(_period) <= 4 * {LONGEST_KEY}
                            AND length(_key) <= {LONGEST_KEY}, false) AS usable
            FROM (%(rows)s) c
            ORDER BY _period, %(person)s, _skip
        ) c %(item_of)s
    ), _new AS NOT MATERIALIZED (
        SELECT * FROM _rows WHERE standing = 'new' AND usable
    ), _size AS (
        SELECT count(*) FILTER (WHERE usable) AS new,
               count(_skip) FILTER (WHERE usable) AS skipped,
               coalesce(bool_or(NOT usable), false) AS keyless,
               count(*) FILTER (WHERE _skip = '{SEVERAL_ADDRESSES}') AS ambiguous,
               %(reshaped)s AS reshaped, %(renamed_from)s::text AS renamed_from,
               %(refusal)s::text AS refusal
        FROM _rows WHERE standing = 'new'
    )
"""
_LISTED = f"""
    SELECT json_agg(json_build_array(
        _key, _period, standing, _skip, {ADDRESS}, encode(cronlease.mailbox_digest(email), 'hex'),
        _zone, CASE WHEN standing = 'suppressed' THEN %(suppression)s END, {_BAD_ADDRESS},
        (SELECT jsonb_object_agg(period || E'\\n' || key, earlier_keys) FROM (%(shared)s) shared)
            -> (_period || E'\\n' || _key)
    )) AS rows FROM (
        SELECT * FROM _rows WHERE usable AND %(wanted)s AND _skip IS NULL
        UNION ALL
        SELECT * FROM _rows WHERE usable AND %(wanted)s AND _skip IS NOT NULL
        LIMIT %(limit)s OFFSET %(offset)s
    ) c
"""


class Candidates(NamedTuple):
    """A cohort at one moment, and whose items its rows would be."""

    cohort: Cohort
    lookup: Lookup
    seconds: float
    suppression: SQL | None = None  # why a row `c` is not to be mailed
    in_sample: SQL = SQL("true")
    guards: Guards | None = None
    refusal: str | None = None  # one that was known before the rows were counted
    is_empty: bool = False  # the cohort is known to have no row, and need not be asked
    is_small: bool = False  # the cohort has the rows of only a few people
    # Set if rows that have an item are left out. Mail of so many days back may then be repeated.
    narrowed_days: int | None = None
    writes: Sequence[SQL] = ()  # commit with the seed, unless that is refused
    condition: SQL = SQL("true")  # false if the ledger has changed since `writes` were made
    skips: Mapping[str, int] = {}  # the items that `writes` record as skipped, by reason
    withdrawn: Sequence[tuple[str, str]] = ()  # the period and key of each item a skip replaces
    newcomers: Sequence[str] | None = None  # the keys taken in, if not those of the new rows
    held: Collection[str] = ()  # the keys that the guard `widened` leaves for now
    hold: str | None = None  # its message, if it holds any


class Size(NamedTuple):
    new: int = 0
    skipped: int = 0  # of the new, those with a skip reason
    keyless: bool = False  # some rows had no usable key
    ambiguous: int = 0  # keys with several addresses
    reshaped: bool = False  # the keys or periods are unlike all those on record
    renamed_from: str | None = None  # a vanished handler that mailed some of these people
    refusal: str | None = None


class Survey(NamedTuple):
    size: Size
    by_period: Mapping[str, int] = {}  # the first few periods, with the rows that would be served
    bad_addresses: int = 0
    example: tuple[str, str] | None = None  # the period and key of a row that would be served
    shared: Sequence[Row] = ()  # the first of those that share a mailbox


class PlannedRow(NamedTuple):
    key: str
    period: str
    standing: Standing
    skip: str | None = None
    email: str | None = None
    digest: str | None = None  # of the address, in hex
    zone: str | None = None
    suppression: str | None = None
    bad_address: bool | None = None
    earlier_keys: Sequence[str] | None = None  # of the rows before it with the same mailbox


def count_new(session: Session, candidates: Candidates) -> Size:
    return Size(**_read(session, candidates, SQL("SELECT * FROM _size"))[0])


def new_keys(session: Session, candidates: Candidates) -> tuple[Size, list[str]]:
    """With the keys that a run would take in."""
    keys = "ARRAY(SELECT DISTINCT _key FROM _new WHERE _skip IS NULL) AS keys"
    [row] = _read(session, candidates, SQL(f"SELECT *, {keys} FROM _size"))
    found = row.pop("keys")
    return Size(**row), found if candidates.newcomers is None else [*candidates.newcomers]


def own_keys(session: Session, candidates: Candidates) -> list[str]:
    """The keys that it serves now, or has served in a period. It may do so again in the next."""
    selection = """
        SELECT ARRAY(SELECT _key FROM _rows WHERE usable AND _skip IS NULL
                     AND standing <> 'unsampled' AND (standing <> 'known' OR _period <> '')) AS keys
    """
    return list(_read(session, candidates._replace(suppression=None), SQL(selection))[0]["keys"])


def count_people(session: Session, candidates: Candidates) -> int:
    selection = "SELECT count(DISTINCT cronlease.mailbox(email)) FROM _new WHERE _skip IS NULL"
    return int(_read(session, candidates, SQL(selection))[0]["count"])


def planned_rows(
    session: Session,
    candidates: Candidates,
    *,
    only_new: bool = True,
    limit: int | None = None,
    offset: int = 0,
) -> list[PlannedRow]:
    """Skipped rows come last."""
    selection = bind(
        _LISTED,
        suppression=candidates.suppression,
        wanted=SQL("standing = 'new'" if only_new else "true"),
        shared=shared_mailboxes(candidates),
        limit=limit,
        offset=offset,
    )
    return [PlannedRow(*row) for row in _read(session, candidates, selection)[0]["rows"] or ()]


def survey(session: Session, candidates: Candidates) -> Survey:
    """What a dry run of mail needs, from one pass over the cohort."""
    selection = f"""
        SELECT *, (SELECT coalesce(json_object_agg(_period, count), '{{}}') FROM (
                       SELECT _period, count(*) FROM _new WHERE _skip IS NULL GROUP BY 1 LIMIT 1000
                   ) periods) AS by_period,
               (SELECT count(*) FROM _new WHERE {_BAD_ADDRESS}) AS bad_addresses,
               (SELECT ARRAY[_period, _key] FROM _new WHERE _skip IS NULL LIMIT 1) AS example,
               ARRAY(SELECT to_jsonb(s) FROM ({shared_mailboxes(candidates)}) s
                     LIMIT {_MOST_SHARED}) AS shared
        FROM _size
    """
    [row] = _read(session, candidates, SQL(selection))
    row["example"] = row["example"] and tuple(row["example"])
    rest = [row.pop(name) for name in Survey._fields[1:]]
    return Survey(Size(**row), *rest)


def together(several: Sequence[Candidates]) -> Candidates:
    """One handler's cohorts, of several jobs or moments, in which each item counts once."""
    parts = dict.fromkeys(part for each in several for part in each.cohort.parts)
    return several[0]._replace(cohort=several[0].cohort._replace(parts=list(parts)))


def new_rows(candidates: Candidates, *, with_zone: bool = False) -> SQL:
    """WITH queries: `_rows` is the whole cohort, `_new` the new rows, and `_size` has a `Size`."""
    lookup, shape, guards = candidates.lookup, candidates.cohort.shape, candidates.guards
    return bind(
        _NEW_ROWS,
        rows=candidates.cohort.rows(),
        few_keys=SQL("") if candidates.is_small else lookup.few_keys(),
        item_of=lookup.item_of(after_few_keys=not candidates.is_small),
        person=lookup.person("_key") if lookup.text_keys and lookup.mail else SQL("key"),
        email=SQL(EMAIL if lookup.mail else "NULL::text"),
        zone=shape.zone if with_zone else SQL("NULL::text"),
        expires_at=SQL("_expires_at" if "_expires_at" in shape.columns else "NULL::timestamptz"),
        in_sample=candidates.in_sample,
        suppression=candidates.suppression,
        held=dict.fromkeys(candidates.held, 0),
        reshaped=reshaped(lookup.names, guards) if guards else False,
        renamed_from=renamed_from(guards) if guards else None,
        refusal=candidates.refusal,
    )


def shared_mailboxes(candidates: Candidates) -> SQL:
    return shared_in_cohort(candidates.lookup.names, candidates.narrowed_days)


def in_sample(key: str, percent: float | None) -> SQL:
    """Each key has a fixed rank, so a larger sample holds everybody who is in a smaller one."""
    if percent is None:
        return SQL("true")
    rank = f"cronlease.short_digest(cronlease.mailbox_digest({key}))"
    return SQL(f"({rank} < {round(2**32 * percent / 100) - 2**31})")


def _read(session: Session, candidates: Candidates, selection: SQL) -> list[Row]:
    statement = SQL(f"WITH {new_rows(candidates, with_zone=True)} {selection}")
    return session.run(READ_ONLY, host_settings(candidates.seconds), FAVOUR_LOOKUPS, statement)[0]
