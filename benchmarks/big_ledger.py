"""Fills a database with a large, lifelike ledger.

    python benchmarks/big_ledger.py DATABASE_URL [ITEMS]

User N has the key N and the address userN@example.com, for N from 1 to ITEMS / 50. Each has a
notice `notice-N` too. The jobs are the shipped ones, plus `bulk-digest` and `bulk-renewal`, whose
handlers are in HANDLERS.
"""

import sys
from contextlib import closing

from cronlease import mail, sql
from cronlease.operations.migrate import migrate
from cronlease.store.sql import SQL
from cronlease.wiring import build_engine

_NOBODY = "SELECT 1 AS key, 'user1@example.com' AS email WHERE false"
HANDLERS = (
    mail("bulk-digest", cron="0 8 * * *", cohort=_NOBODY, each_slot=True, template="unused"),
    sql("bulk-renewal", cron="0 6 * * *", cohort=_NOBODY, statement="SELECT 1"),
)

# Of 50 rounds over the users: one nudge, 9 notices, 10 renewals and 30 digests, spread over the
# days. 97% went well, 2% were skipped, and a few failed or are unknown.
_ITEMS = """
    INSERT INTO cronlease.finished (id, job_id, handler_id, key, period, seeded_at, finished_at,
        run_id, attempts, disposable, state, reason, email, payload, message_id, delivery)
    SELECT nextval('cronlease.queue_id_seq'), id,
           (SELECT id FROM cronlease.handlers WHERE name = handler COLLATE "C"),
           CASE WHEN NOT notice THEN person::text WHEN round = 1 THEN 'notice-' || person
                ELSE 'notice-' || person || '-' || round END,
           CASE WHEN notice OR round = 0 THEN '' ELSE day END,
           at, at, 1, 1, handler = 'bulk-digest', state,
           CASE state WHEN 'skipped' THEN 'no longer eligible'
                      WHEN 'failed' THEN 'Mailgun answered 400 (to parameter is not valid)'
                      WHEN 'unknown' THEN 'Mailgun answered 500. The mail may have been sent.' END,
           CASE WHEN is_mail THEN email END,
           CASE WHEN notice
                THEN jsonb_build_object('to', email, 'subject', 'Invoice', 'text', 'Hello') END,
           CASE WHEN state = 'sent' THEN n || '@mg.example.com' END,
           CASE WHEN state = 'sent' THEN 'delivered' END
    FROM (SELECT id, name, handler FROM cronlease.jobs) jobs, (
        SELECT *, to_char(at, 'YYYY-MM-DD') AS day FROM (
            SELECT cronlease.now() - make_interval(secs => %(seconds_ago)s) AS at) moment OFFSET 0
    ) moment, generate_series(1, %(people)s) person, LATERAL (
        SELECT %(round)s AS round, %(round)s * %(people)s + person AS n,
               'user' || person || '@example.com' AS email,
               handler = 'notifications-send' AS notice, handler <> 'bulk-renewal' AS is_mail
    ) item, LATERAL (
        SELECT CASE WHEN n %% 47 = 0 THEN 'skipped' WHEN NOT is_mail THEN 'done'
                    WHEN n %% 499 = 0 THEN 'failed' WHEN n %% 4999 = 0 THEN 'unknown'
                    ELSE 'sent' END AS state
    ) outcome
    WHERE name = %(job)s
"""
_RUNS = """
    INSERT INTO cronlease.runs (job_id, trigger, slot, status, started_at, finished_at,
                                lease_until, workers, kind, max_attempts)
    SELECT id, 'tick', at, 'finished', at, at, at, 0,
           CASE WHEN intake = 'notice' THEN 'mail' ELSE 'sql' END, 5
    FROM cronlease.jobs, generate_series(
        cronlease.now() - make_interval(days => %(days)s), cronlease.now(),
        CASE WHEN intake = 'notice' THEN interval '1 minute' ELSE interval '15 minutes' END) at
    ORDER BY at
"""
_INDEXES = """
    SELECT coalesce(
               'ALTER TABLE ' || indrelid::regclass || ' DROP CONSTRAINT ' || conname,
               'DROP INDEX ' || indexrelid::regclass) AS drop,
           coalesce(
               'ALTER TABLE ' || indrelid::regclass || ' ADD CONSTRAINT ' || conname || ' '
                   || pg_get_constraintdef(pg_constraint.oid),
               pg_get_indexdef(indexrelid)) AS create
    FROM pg_index LEFT JOIN pg_constraint ON conindid = indexrelid
    WHERE indrelid IN ('cronlease.finished'::regclass, 'cronlease.runs'::regclass)
"""
_ROUNDS = 50


def fill_ledger(database_url: str, items: int = 10_000_000, days: int = 365) -> None:
    """Migrates the database, and adds about this many finished items and `days` of runs."""
    with closing(build_engine({"DATABASE_URL": database_url}, handlers=HANDLERS)) as engine:
        migrate(engine)
        with engine.database.transaction() as session:
            if session.query("SELECT 1 FROM cronlease.all_items LIMIT 1"):
                raise SystemExit("This ledger already has items. Use an empty database.")
            indexes = session.query(_INDEXES)
            session.run(SQL("SET LOCAL maintenance_work_mem = '512MB'"))
            session.run(*(SQL(index["drop"]) for index in indexes))
            for number in range(_ROUNDS):
                session.query(
                    _ITEMS,
                    job=_job_of(number),
                    round=number,
                    people=max(1, items // _ROUNDS),
                    seconds_ago=86_400 * max(days, _ROUNDS) * (_ROUNDS - number) / _ROUNDS,
                )
            session.query(_RUNS, days=days)
            session.run(*(SQL(index["create"]) for index in indexes))
        engine.database.query("ANALYZE cronlease.finished, cronlease.runs, cronlease.jobs")


def _job_of(number: int) -> str:
    if number == 0:
        return "stalled-signup-nudge"
    if number % 5 == 1 and number < 45:
        return "notifications-send"
    return "bulk-renewal" if number % 5 == 2 else "bulk-digest"


if __name__ == "__main__":
    fill_ledger(sys.argv[1], *map(int, sys.argv[2:3]))
