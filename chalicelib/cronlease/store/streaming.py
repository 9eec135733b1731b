"""Reads a result of any size, one row at a time."""

from collections.abc import Generator, Sequence

from cronlease.store.database import READ_ONLY, Database, host_settings
from cronlease.store.sql import SQL

TextRow = Sequence[str | None]

_IN_UTC = SQL("SET LOCAL TimeZone = 'UTC'")


def stream(database: Database, query: SQL, seconds: float) -> Generator[TextRow, None, None]:
    """The column names, then each row as PostgreSQL writes it, all from one snapshot."""
    with database.transaction() as transaction:
        transaction.run(READ_ONLY, host_settings(seconds), _IN_UTC)
        with transaction.connection() as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM ({query}) c LIMIT 0".encode())
            yield [column.name for column in cursor.description or ()]
            with cursor.copy(f"COPY ({query}) TO STDOUT".encode()) as copy:
                yield from copy.rows()
