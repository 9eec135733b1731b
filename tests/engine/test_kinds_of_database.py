"""Databases that publish their changes, hold only LATIN1, or keep a transaction open."""

from contextlib import closing

import psycopg
import pytest

from cronlease import Policy, call
from cronlease.dev.sandbox import SAMPLE_SCHEMA, Sandbox
from cronlease.operations.doctor import examine
from cronlease.operations.migrate import migrate
from cronlease.store.sql import SQL
from tests.operations.people import hello
from tests.support import add_stalled_users, wait_until

CURLY = "\N{RIGHT SINGLE QUOTATION MARK}"


def test_every_table_of_the_ledger_has_a_replica_identity(cron):
    tables = cron.sql(
        """
        SELECT relname, relreplident = 'f' OR EXISTS (
            SELECT FROM pg_index WHERE indrelid = pg_class.oid
              AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        ) AS has_one
        FROM pg_class WHERE relnamespace = 'cronlease'::regnamespace AND relkind IN ('r', 'p')
        """
    )
    assert len(tables) > 10
    assert [table["relname"] for table in tables if not table["has_one"]] == []


@pytest.fixture
def western(cron, cronlease_server):
    cron.sql("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    with closing(Sandbox(cronlease_server.url_for("latin"), cron.mailgun)) as western:
        migrate(western.engine)
        western.sql(SAMPLE_SCHEMA.read_text())
        yield western
    cron.sql("DROP DATABASE latin WITH (FORCE)")


def test_text_that_the_database_cannot_hold_is_named_and_stops_no_other_job(western):
    odd = hello(f"SELECT id AS key, email FROM users WHERE name = 'O{CURLY}Neil'", name="odd")
    western.add(hello(list="news"), odd)
    western.use_policy(Policy(lists={"news": f"What{CURLY}s new", "tips": "Café"}))
    western.publish("hello", "odd")
    add_stalled_users(western)
    reports = western.tick()
    assert (reports["hello"].sent, reports["health-check"].ok) == (1, True)
    assert "replace '\\u2019'" in reports["odd"].error_messages[0]
    titles = western.sql("SELECT title FROM cronlease.lists WHERE name IN ('news', 'tips')")
    assert {row["title"] for row in titles} == {"news", "Café"}

    [finding] = [each for each in examine(western.engine, ()) if each.subject == "policy"]
    assert (finding.level, f'"What{CURLY}s new"' in finding.message) == ("error", True)


def test_claims_stay_linear_while_the_host_holds_a_transaction_open(cron, monkeypatch):
    monkeypatch.setattr("cronlease.engine.executors.call._LARGEST_WINDOW", 20)
    cohort = "SELECT key FROM generate_series(1, 1000) key"
    cron.add(call("job", cohort=cohort, function=lambda *_: None, concurrency=10))
    reads = "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'queue_in_order'"
    with psycopg.connect(cron.environment["DATABASE_URL"]) as host:
        host.execute("SELECT pg_current_xact_id()")
        assert cron.run("job").done == 1000
    cron.engine.close()
    wait_until(lambda: cron.sql(reads)[0]["idx_tup_read"] >= 1000)
    assert cron.sql(reads)[0]["idx_tup_read"] < 10_000  # from the head each time, over 25,000


@pytest.mark.parametrize("key", ["n", "n || '@example.com'"])
def test_a_seed_or_a_count_does_not_scan_a_tiny_table_for_each_row(cron, monkeypatch, key):
    """Another job may fill that table meanwhile, which would make it quadratic."""
    totals = """
        SELECT sum(seq_scan) AS scans, sum(n_tup_ins) AS rows FROM pg_stat_user_tables
        WHERE relname IN ('queue', 'finished')
    """
    monkeypatch.setattr("cronlease.engine.runner._execute", lambda *arguments: None)
    cron.add(
        hello(f"SELECT {key} AS key, n || '@example.com' AS email FROM generate_series(1, 1000) n")
    )
    cron.database.run_alone(SQL("VACUUM ANALYZE"))
    assert cron.dry_run("hello").would_claim == 1000
    cron.run("hello")
    cron.engine.close()  # a connection reports what it has read when it ends
    wait_until(lambda: cron.sql(totals)[0]["rows"] == 1000)
    assert cron.sql(totals)[0]["scans"] < 100
