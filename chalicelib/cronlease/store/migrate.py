"""Creates and upgrades the `cronlease` schema."""

from functools import cache
from pathlib import Path

from cronlease.errors import Unavailable
from cronlease.store import privileges
from cronlease.store.database import Database
from cronlease.store.sql import SQL

_FOLDER = Path(__file__).with_name("migrations")
_OLDEST_SERVER = 140000

_BEGIN = """
    SELECT pg_advisory_xact_lock(hashtext('cronlease migrate'));
    SET LOCAL lock_timeout = '3s';
    SELECT current_setting('server_version_num')::int AS server,
           EXISTS (SELECT FROM pg_namespace WHERE nspname = 'cronlease') AS has_schema
"""
_APPLIED = """
    CREATE TABLE IF NOT EXISTS cronlease.migrations (
        name       text PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    );
    SELECT name FROM cronlease.migrations
"""


@cache
def migration_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.iterdir() if path.suffix == ".sql"))


def apply_migrations(database: Database) -> list[str]:
    """Applies what is missing, all or nothing, and returns the names."""
    with database.transaction() as transaction:
        [found] = transaction.query(_BEGIN)
        if found["server"] < _OLDEST_SERVER:
            raise Unavailable("cronlease needs PostgreSQL 14 or later. Upgrade the server.")
        granted = privileges.grants(transaction)
        if not found["has_schema"]:
            # IF NOT EXISTS would need the CREATE privilege even where the schema was made for us.
            transaction.query("CREATE SCHEMA cronlease")
        applied = {row["name"] for row in transaction.query(_APPLIED)}
        missing = [name for name in migration_names() if name not in applied]
        for name in missing:
            transaction.run(SQL((_FOLDER / f"{name}.sql").read_text(encoding="utf-8")))
            transaction.query("INSERT INTO cronlease.migrations VALUES (%(name)s)", name=name)
        privileges.revoke_all_but(transaction, granted)
    return missing
