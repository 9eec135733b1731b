"""Calls happen at least once, with one key, and what they store commits with the done mark."""

import threading
import time

from urllib3.connection import HTTPConnection

from cronlease import call
from tests.support import add_stalled_users

EVERYONE = "SELECT id AS key FROM users"


def test_a_failed_call_is_tried_again_with_the_same_key_and_stores_once(cron, clock):
    keys = []

    def flaky(row, context):
        keys.append(context.idempotency_key)
        context.store("INSERT INTO oauth_grants VALUES (%(id)s)", id=row["key"])
        if len(keys) == 1:
            raise ConnectionError("down")

    cron.add(call("ping", cohort=EVERYONE, function=flaky, concurrency=1))
    add_stalled_users(cron, 2)
    first = cron.run("ping")
    assert (first.done, first.failed) == (1, 1)
    clock.advance(minutes=5)
    assert cron.run("ping").done == 1
    assert keys[0] == keys[2] != keys[1]
    assert cron.sql("SELECT user_id FROM oauth_grants ORDER BY 1") == [
        {"user_id": n} for n in (1, 2)
    ]


def test_a_store_that_fails_fails_its_item_and_keeps_nothing(cron):
    def stores(row, context):
        context.store("UPDATE users SET newsletter = true WHERE id = %(id)s", id=row["key"])
        context.store("SELECT 1 / (%(id)s - 1)", id=row["key"])

    cron.add(call("ping", cohort=EVERYONE, function=stores))
    add_stalled_users(cron, 2)
    cron.run("ping")
    assert [item["state"] for item in cron.items("ping")] == ["failed", "done"]
    assert cron.sql("SELECT id FROM users WHERE newsletter") == [{"id": 2}]


def test_a_call_runs_outside_any_transaction_and_cannot_write_by_query(cron):
    seen = []

    def looks(row, context):
        seen.extend(
            context.query(
                """
                SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND state = 'idle in transaction'
                """
            )
        )
        context.query("DELETE FROM users")

    cron.add(call("ping", function=looks))
    assert "read-only" in cron.run("ping").error_messages[0]
    assert seen == [{"count": 0}]


def test_a_call_past_its_timeout_is_abandoned_and_delays_no_other(cron):
    may_return, returned = threading.Event(), threading.Event()

    def hangs(row, context):
        if row["key"] == 1:
            may_return.wait(30)
            context.store("DELETE FROM users")
            returned.set()

    cron.add(call("ping", cohort=EVERYONE, function=hangs, timeout_seconds=0.3, concurrency=1))
    add_stalled_users(cron, 3)
    report = cron.run("ping")
    assert (report.done, report.failed) == (2, 1)
    assert "timeout" in report.error_messages[0]
    may_return.set()
    assert returned.wait(10)
    assert len(cron.sql("SELECT id FROM users")) == 3


def test_a_call_that_left_its_cohort_after_an_attempt_is_reported(cron, clock):
    cron.add(call("ping", cohort=EVERYONE, function=lambda row, context: 1 / 0))
    add_stalled_users(cron)
    cron.run("ping")
    cron.sql("DELETE FROM users")
    clock.advance(minutes=5)
    assert "may have taken effect" in cron.run("ping").warnings[0]
    assert cron.items("ping")[0]["reason"] == "abandoned"


def test_no_more_calls_are_in_flight_than_allowed(cron):
    active, peaks = set(), []

    def slow(row, context):
        active.add(row["key"])
        peaks.append(len(active))
        time.sleep(0.05)
        active.remove(row["key"])

    cron.add(call("ping", cohort=EVERYONE, function=slow, concurrency=3))
    add_stalled_users(cron, 12)
    assert (cron.run("ping").done, max(peaks)) == (12, 3)


def test_a_lease_is_renewed_while_its_worker_lives(cron, clock):
    second_calls = []

    def slow(row, context):
        time.sleep(0.5)
        second_calls.append(cron.run("ping").status)

    limits = {"timeout_seconds": 1.9, "lease_seconds": 2, "concurrency": 1}
    cron.add(call("ping", cohort=EVERYONE, function=slow, **limits))
    add_stalled_users(cron, 6)
    clock.follow_real_time()
    assert cron.run("ping").done == 6
    assert second_calls == ["already_running"] * 6


def test_calls_that_share_a_commit_store_once_each_and_a_bad_one_fails_alone(cron):
    together = threading.Barrier(8)

    def stores(row, context):
        context.store("INSERT INTO oauth_grants VALUES (%(id)s)", id=row["key"])
        context.store("SELECT 1 / (%(id)s % 10)", id=row["key"])
        together.wait(10)

    cron.add(call("ping", cohort=EVERYONE, function=stores, concurrency=8))
    add_stalled_users(cron, 32)
    report = cron.run("ping")
    assert (report.done, report.failed) == (29, 3)
    stored = [row["user_id"] for row in cron.sql("SELECT user_id FROM oauth_grants ORDER BY 1")]
    assert stored == [n for n in range(1, 33) if n % 10]


def test_a_runs_requests_share_their_connections(cron, service, monkeypatch):
    def ping(row, context):
        context.request("POST", "APP_URL", f"/{row['key']}")

    opened, connect = [], HTTPConnection.connect
    monkeypatch.setattr(HTTPConnection, "connect", lambda it: (opened.append(it), connect(it)))
    cron.configure(APP_URL=service.url)
    cron.add(call("ping", cohort=EVERYONE, function=ping, concurrency=2))
    add_stalled_users(cron, 20)
    assert cron.run("ping").done == len(service.requests) == 20
    assert 1 <= len(opened) <= 2
    assert all(connection.sock is None for connection in opened)
