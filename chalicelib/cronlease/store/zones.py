"""Reads the distinct time zone spellings that a host table holds."""

from cronlease.store.database import READ_ONLY, Session, host_settings
from cronlease.store.sql import SQL, bind

MOST_SPELLINGS = 20_000

# With an index, hop from one spelling to the next. Without one, each hop would scan the table.
_SPELLINGS = """
    SELECT CASE WHEN EXISTS (
        SELECT FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        JOIN pg_class ON pg_class.oid = indexrelid
        JOIN pg_am ON pg_am.oid = relam AND amname = 'btree'
        WHERE indrelid = %(table_name)s::regclass AND indisvalid AND indpred IS NULL
          AND attname = (parse_ident(%(column_name)s))[1]
    ) THEN ARRAY(
        WITH RECURSIVE hop (spelling) AS (
            (SELECT t.%(column)s FROM %(table)s t ORDER BY 1 LIMIT 1)
            UNION ALL
            SELECT (SELECT t.%(column)s FROM %(table)s t WHERE t.%(column)s > hop.spelling
                    ORDER BY 1 LIMIT 1)
            FROM hop WHERE spelling IS NOT NULL
        )
        SELECT spelling::text FROM hop LIMIT %(limit)s
    ) ELSE ARRAY(SELECT DISTINCT t.%(column)s::text FROM %(table)s t LIMIT %(limit)s)
    END AS spellings
"""


def zone_spellings(session: Session, source: str, seconds: float) -> list[str]:
    """`source` is `table.column` from a handler's code. A null spelling is given as ''."""
    table, _, column = source.rpartition(".")
    statement = bind(
        _SPELLINGS,
        table=SQL(table),
        column=SQL(column),
        table_name=table,
        column_name=column,
        limit=MOST_SPELLINGS + 1,
    )
    [[row]] = session.run(READ_ONLY, host_settings(seconds), statement)
    return sorted({"", *filter(None, row["spellings"])})
