"""The last look at claimed items, fused with the mark that lets work on them begin.

A *source* is SQL giving, for each item that is still wanted, its `_id`, a `_skip` reason or null,
and the columns for the handler.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cronlease.errors import QueryError
from cronlease.store.claims import Holder, Item, while_run_is_live
from cronlease.store.cohorts import Cohort
from cronlease.store.database import BY_INDEX, READ_ONLY, Row, Session, host_settings
from cronlease.store.outcomes import Ending
from cronlease.store.sql import SQL, bind, id_array, identifier
from cronlease.store.suppressions import suppression_reason

# Looking up a batch of keys is nearly always cheaper than the planner's default believes.
_FAVOUR_LOOKUPS = SQL("SET LOCAL random_page_cost = 1.1")
_NOT_OF_THE_KEYS_TYPE = ("22P02", "22003")
_LEADING_WITH = re.compile(r"WITH\b(\s+RECURSIVE\b)?", re.IGNORECASE)

# Items meet rows through arrays and JSON maps. A join here would leave the planner free to
# choose a quadratic loop whenever it misjudges the size of the cohort.
_MARKS = f"""
    _fresh AS MATERIALIZED (SELECT c.*, %(verdict)s AS _verdict FROM (%(source)s) c),
    _skipped AS (
        UPDATE cronlease.items SET {Ending.SKIPPED.value}
        WHERE id = ANY (ARRAY(SELECT _id FROM _fresh WHERE _verdict IS NOT NULL))
          AND token = %(token)s AND state IN ('pending', 'failed') AND %(may_skip_quietly)s
        RETURNING id
    ), _taken AS (
        UPDATE cronlease.items SET %(mark)s
        WHERE id = ANY (ARRAY(SELECT _id FROM _fresh WHERE _verdict IS NULL))
          AND token = %(token)s AND state IN ('pending', 'failed')
        RETURNING id
    )
"""
_SKIP_REASON = SQL(
    "(SELECT jsonb_object_agg(_id, _verdict) FROM _fresh WHERE _verdict IS NOT NULL) ->> id::text"
)
_SENDING_MAIL = SQL("""
    state = 'sending',
    email = (SELECT jsonb_object_agg(_id, btrim(email::text)) FROM _fresh) ->> id::text
""")


class Source(NamedTuple):
    sql: SQL
    columns: Sequence[str]


class Tally(NamedTuple):
    applied: int  # marked done by this very transaction
    done: int
    skipped: int
    still_held: list[int]


def from_cohort(cohort: Cohort, items: Sequence[Item]) -> Source:
    """Matches on key and period, and asks for the keys in the cohort's own type."""
    statement = bind(
        """
        SELECT DISTINCT ON (_id) * FROM (
            SELECT c.*, (%(ids)s ->> (_period || E'\\n' || _key))::bigint AS _id
            FROM (%(rows)s) c OFFSET 0
        ) c WHERE _id IS NOT NULL ORDER BY _id, _skip
        """,
        ids={f"{item.period}\n{item.key}": item.id for item in items},
        rows=cohort.rows([item.key for item in items]),
    )
    return Source(statement, cohort.shape.columns)


def from_ledger(ids: Iterable[int]) -> Source:
    """Enqueued and slot items, which carry all that there is to know about them."""
    statement = bind(
        """
        SELECT id AS _id, NULL::text AS _skip, key, period, payload, email
        FROM cronlease.items WHERE id = ANY (%(ids)s)
        """,
        ids=id_array(ids),
    )
    return Source(statement, ("key", "period", "payload", "email"))


def from_rows(rows: Sequence[Row]) -> Source:
    """Rows that `read` gave a moment ago."""
    statement = bind(
        """
        SELECT * FROM unnest(%(ids)s, %(skips)s::text[], %(emails)s::text[])
            AS c (_id, _skip, email)
        """,
        ids=id_array(row["_id"] for row in rows),
        skips=[row["_skip"] for row in rows],
        emails=[row.get("email") for row in rows],
    )
    return Source(statement, ("email",))


def read(session: Session, source: Source, seconds: float) -> list[Row]:
    statement = SQL(f"SELECT _id, _skip, {_columns(source)} FROM ({source.sql}) c")
    return session.run(READ_ONLY, host_settings(seconds), _FAVOUR_LOOKUPS, statement)[0]


def read_cohort(session: Session, cohort: Cohort, key: str | None, seconds: float) -> list[Row]:
    """The rows of one key, as typed by a person, or any one row. Skipped rows come last."""
    columns = ", ".join(map(identifier, cohort.shape.columns))
    rows = cohort.rows(None if key is None else [key.strip()])
    statement = f"SELECT _skip, {columns} FROM ({rows}) c"
    statement += (
        " LIMIT 1" if key is None else " ORDER BY _skip IS NOT NULL, _period DESC LIMIT 100"
    )
    try:
        return session.run(READ_ONLY, host_settings(seconds), SQL(statement))[0]
    except QueryError as error:
        if key is not None and error.sqlstate in _NOT_OF_THE_KEYS_TYPE:
            return []
        raise


def read_enqueued(session: Session, handler_names: Sequence[str], key: str) -> list[Row]:
    statement = bind(
        """
        SELECT NULL AS _skip, key, period, payload, email FROM cronlease.items
        WHERE handler = ANY (%(names)s) AND key = %(key)s AND period = '' AND payload IS NOT NULL
        """,
        names=handler_names,
        key=key,
    )
    return session.run(BY_INDEX, statement)[0]


def admit(holder: Holder, source: Source, lists: SQL | None, seconds: float) -> list[SQL]:
    """Marks what is still wanted as `sending`, to be committed before any request starts.

    `lists` is None for a call. Returns the rows that were taken, and those that were skipped.
    """
    mail = lists is not None
    marks = _marks(
        holder,
        source,
        mark=_SENDING_MAIL if mail else SQL("state = 'sending'"),
        verdict=f"coalesce(_skip, {suppression_reason(lists)})" if lists else "_skip",
        # A call that was attempted may have had its effect, so its leaving is reported.
        may_skip_quietly="true" if mail else "state = 'pending'",
    )
    digest = "cronlease.address_digest(email::text)" if mail else "NULL"
    statement = f"""
        WITH {marks}
        SELECT _id, _verdict, {digest} AS _digest, {_columns(source)} FROM _fresh
        WHERE (_id IN (SELECT id FROM _taken UNION ALL SELECT id FROM _skipped)) IS TRUE
    """
    return [host_settings(seconds), _FAVOUR_LOOKUPS, SQL(statement)]


def apply(
    transaction: Session,
    holder: Holder,
    source: Source,
    items: Sequence[Item],
    effect: SQL,
    seconds: float,
) -> tuple[list[Row], Tally]:
    """Runs `effect` over `batch`: the rows whose items this same statement marks done."""
    marks = _marks(holder, source, mark=SQL(Ending.DONE.value))
    batch = f"""batch AS (
        SELECT {_columns(source)} FROM _fresh WHERE (_id IN (SELECT id FROM _taken)) IS TRUE)"""
    # The effect's own WITH joins ours, since one that writes must stand at the top level.
    if own := _LEADING_WITH.match(effect):
        statement = f"{own[0]} {marks}, {batch}, {effect[own.end() :]}"
    else:
        statement = f"WITH {marks}, {batch} {effect}"
    tally = bind(
        """
        SELECT count(*) FILTER (WHERE state = 'done' AND xmin = (SELECT pg_current_xact_id()::xid))
                   AS applied,
               count(*) FILTER (WHERE state = 'done' AND run_id = %(run_id)s) AS done,
               count(*) FILTER (WHERE state = 'skipped' AND run_id = %(run_id)s) AS skipped,
               coalesce(array_agg(id) FILTER (WHERE token = %(token)s), '{}') AS still_held
        FROM cronlease.items WHERE id = ANY (%(ids)s)
        """,
        ids=id_array(item.id for item in items),
        run_id=holder.run_id,
        token=holder.token,
    )
    *returned, [counts] = transaction.run(
        host_settings(seconds),
        _FAVOUR_LOOKUPS,
        SQL(f"SELECT WHERE {while_run_is_live(holder.run_id)}"),
        SQL(statement),
        tally,
    )
    return (returned[0] if returned else []), Tally(**counts)


def still_held(session: Session, holder: Holder, items: Sequence[Item]) -> list[Row]:
    statement = bind(
        """
        SELECT id, state, seeded_at FROM cronlease.items
        WHERE id = ANY (%(ids)s) AND token = %(token)s AND state IN ('pending', 'failed')
        """,
        ids=id_array(item.id for item in items),
        token=holder.token,
    )
    return session.run(BY_INDEX, statement)[0]


def _marks(
    holder: Holder,
    source: Source,
    *,
    mark: SQL,
    verdict: str = "_skip",
    may_skip_quietly: str = "true",
) -> SQL:
    return bind(
        _MARKS,
        source=source.sql,
        token=holder.token,
        mark=mark,
        verdict=SQL(verdict),
        detail=_SKIP_REASON,
        may_skip_quietly=SQL(may_skip_quietly),
    )


def _columns(source: Source) -> str:
    return ", ".join(map(identifier, source.columns))
