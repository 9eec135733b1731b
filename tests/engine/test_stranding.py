"""Ways in which an item could be stranded, blamed unjustly, or hold up the others."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cronlease import Message, call, mail, sql
from cronlease.engine.catalog import JobCatalog
from cronlease.engine.executors.call import CallExecutor
from cronlease.errors import Unavailable
from cronlease.store import jobs, runs
from cronlease.store.database import Database
from cronlease.store.items import Lease
from cronlease.store.sql import SQL
from cronlease.store.transitions import claim, recover
from tests.operations.helpers import NOTICES, enqueue_notices, leave_dead_run
from tests.support import NUDGE, add_stalled_users, wait_until

EVERYONE = "SELECT id AS key, email FROM users"


def hello(row, context):
    return Message("Hi", "Hello")


def unfinished(cron, job):
    items = [item for item in cron.items(job) if item["state"] not in ("sent", "done")]
    return [(item["key"], item["state"], item["attempts"]) for item in items]


@pytest.mark.parametrize("kind", ["mail", "call"])
@pytest.mark.parametrize(
    "column",
    [
        "1 / (id - 7)",
        "CASE id WHEN 7 THEN 'infinity'::date END",
        "(SELECT 1 FROM generate_series(1, 1 + (id = 7)::int))",
    ],
)
def test_a_row_with_a_value_that_cannot_be_read_fails_alone(cron, kind, column):
    cohort = f"SELECT id AS key, email, {column} AS extra FROM users"
    by_mail = mail("job", cohort=cohort, render=hello)
    cron.add(by_mail if kind == "mail" else call("job", cohort=cohort, function=hello))
    add_stalled_users(cron, 50)
    report = cron.run("job")
    assert (report.sent + report.done, report.failed) == (49, 1)
    assert unfinished(cron, "job") == [("7", "failed", 1)]
    assert "The cohort of job failed" in report.error_messages[0]


@pytest.mark.parametrize("misfit", [1, 20, 100])
def test_a_table_that_only_one_item_lacks_holds_up_no_other(cron, misfit):
    def by_tenant(rows, transaction):
        if misfit in [row["key"] for row in rows]:
            transaction.execute(f"DELETE FROM tenant_{misfit}.trials")

    cron.add(sql("job", cohort=EVERYONE, function=by_tenant))
    add_stalled_users(cron, 100)
    assert cron.run("job").done == 99
    assert unfinished(cron, "job") == [(str(misfit), "failed", 1)]


def test_a_table_that_every_item_lacks_is_given_up_on_early(cron):
    tries = []

    def broken(rows, transaction):
        tries.append(rows)
        transaction.execute("DELETE FROM trials")

    cron.add(sql("job", cohort=EVERYONE, function=broken))
    add_stalled_users(cron, 500)
    assert cron.run("job").status == "error"
    assert len(tries) < 64
    assert {item[1:] for item in unfinished(cron, "job")} == {("pending", 0)}


def test_a_database_outage_costs_no_effect_an_attempt(cron, monkeypatch):
    refusals = []
    connect = Database._connect

    def connect_unless_away(database):
        if refusals:
            raise refusals.pop()
        return connect(database)

    def outage_begins(rows, transaction):
        cron.engine.database.close()
        refusals.extend([Unavailable("The database is away.")] * 2)
        transaction.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    cron.add(sql("job", cohort=EVERYONE, function=outage_begins, max_attempts=1))
    add_stalled_users(cron)
    monkeypatch.setattr(Database, "_connect", connect_unless_away)
    assert cron.run("job").status == "error"
    assert unfinished(cron, "job") == [("1", "pending", 0)]


def test_a_row_that_leaves_while_its_mail_waits_its_turn_is_skipped(cron, monkeypatch):
    def leaves_once_rendered(row, context):
        if row["name"] == "User 3":
            cron.sql("DELETE FROM users WHERE id = 3")
        return Message("Hi", "Hello")

    cohort = "SELECT id AS key, email, name FROM users"
    monkeypatch.setattr("cronlease.engine.recheck._FRESH_SECONDS", 0)
    monkeypatch.setattr("cronlease.engine.executors.dispatch._STALE_SECONDS", 0)
    cron.add(mail("job", cohort=cohort, render=leaves_once_rendered, batch=True, concurrency=1))
    add_stalled_users(cron, 3)
    assert cron.run("job").skipped == 1
    assert unfinished(cron, "job") == [("3", "skipped", 0)]


def test_an_attempted_call_is_abandoned_even_after_it_was_handed_back(cron, clock, monkeypatch):
    send = CallExecutor.send

    def stop_once_marked(executor, request):
        executor._worker.invocation.stop.set()
        return send(executor, request)

    cron.add(call("job", cohort=EVERYONE, function=lambda row, context: 1 / 0))
    add_stalled_users(cron)
    cron.run("job")
    clock.advance(minutes=5)
    with monkeypatch.context() as patch:
        patch.setattr(CallExecutor, "send", stop_once_marked)
        assert cron.run("job").deferred == 1
    cron.sql("DELETE FROM users")
    cron.run("job")
    assert cron.items("job")[0]["reason"] == "abandoned"


def test_a_claim_that_arrives_after_its_worker_has_left_takes_nothing(cron, clock):
    enqueue_notices(cron)
    database, row = cron.database, JobCatalog(cron.engine)[NOTICES].row
    share = runs.Share(1, True, 12, 8)
    limits = {"max_attempts": 5, "lease_seconds": 300}
    run = runs.start_run(
        database, row, share, trigger="http", slot=None, by_hand=True, kind="mail", **limits
    )
    runs.join_run(database, row.id, run.id, share, 2)
    gone, present = (Lease(row.id, run.id, token, 300, 5) for token in (1, 2))
    database.run(runs.leave_run(gone, "error", dict.fromkeys(runs.COUNTS, 0), None, []))
    wanted = {"due_by": clock.now, "size": 10, "per_hour": None}
    assert claim.claim(database, gone, [NOTICES], **wanted) == []
    assert len(claim.claim(database, present, [NOTICES], **wanted)) == 1


def test_a_rescuer_that_freezes_loses_its_locks(cron, inbox, clock, monkeypatch):
    brief = SQL(jobs.IDLE_TIMEOUT.replace("20s", "300ms"))
    monkeypatch.setattr(recover, "IDLE_TIMEOUT", brief)
    leave_dead_run(cron, NOTICES, "mail")
    enqueue_notices(cron)
    clock.advance(minutes=5)

    def freeze(database):
        with database.transaction() as transaction:
            assert recover.end_dead_runs(transaction) == 1
            wait_until(lambda: cron.run(NOTICES).sent, seconds=10)

    with closing(Database(cron.environment["DATABASE_URL"])) as other, pytest.raises(Unavailable):
        freeze(other)
    assert len(inbox) == 1


def test_a_skipped_item_that_is_pruned_during_its_revival_is_mailed_once(cron, inbox):
    cohort = "SELECT id AS key, email, name AS skip FROM users"
    cron.add(mail("job", cohort=cohort, render=hello))
    add_stalled_users(cron)
    cron.run("job")
    cron.sql("UPDATE users SET name = NULL")
    with ThreadPoolExecutor() as pool, cron.database.transaction() as pruning:
        pruning.query("UPDATE cronlease.finished SET pruned = true")
        pool.submit(cron.run, "job")
        wait_until(lambda: cron.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    for _ in range(2):
        cron.run("job")
    assert len(inbox) == 1


def test_a_token_left_by_a_run_that_has_ended_does_not_use_up_per_hour(cron):
    add_stalled_users(cron, 2)
    cron.set(NUDGE, per_hour=1)
    assert cron.run(NUDGE).sent == 1
    cron.sql("UPDATE cronlease.queue SET token = 1, run_id = (SELECT max(id) FROM cronlease.runs)")
    cron.clock.advance(minutes=61)
    assert cron.run(NUDGE).sent == 1
