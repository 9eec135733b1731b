"""SQL effects happen exactly once, and one bad row fails alone."""

import time

import pytest

from cronlease import sql
from tests.support import add_stalled_users

EVERYONE = "SELECT id AS key FROM users"
RECORD = "INSERT INTO effects SELECT key FROM batch"


@pytest.fixture(autouse=True)
def _effects(cron):
    cron.sql("CREATE TABLE effects (key bigint)")


def effects(cron):
    return [row["key"] for row in cron.sql("SELECT key FROM effects ORDER BY key")]


def record(rows, transaction):
    keys = [row["key"] for row in rows]
    transaction.execute("INSERT INTO effects SELECT unnest(%(keys)s::bigint[])", keys=keys)
    return keys


@pytest.mark.parametrize(
    "how",
    [
        {"statement": RECORD + "; -- done"},
        {"statement": f"-- first\nwith added AS ({RECORD} RETURNING key) SELECT * FROM added"},
        {"statement": f"WITH RECURSIVE unused AS (SELECT 1) {RECORD}"},
        {"function": record},
    ],
)
def test_each_effect_happens_once(cron, how):
    cohort = "SELECT id AS key, CASE WHEN id = 2 THEN 'exempt' END AS skip FROM users"
    cron.add(sql("effect", cohort=cohort, **how))
    add_stalled_users(cron, 300)
    report = cron.run("effect")
    assert (report.claimed, report.done, report.skipped) == (300, 299, 1)
    assert cron.run("effect").claimed == 0
    assert effects(cron) == [1, *range(3, 301)]


def raises_after_writing(rows, transaction):
    if 613 in record(rows, transaction):
        raise ValueError("poison")


def swallows_an_sql_error(rows, transaction):
    try:
        if 613 in record(rows, transaction):
            transaction.execute("SELECT 1 / 0")
    except Exception:
        return


def ends_its_connection(rows, transaction):
    if 613 in record(rows, transaction):
        transaction.execute("SELECT pg_terminate_backend(pg_backend_pid())")


@pytest.mark.parametrize(
    "how",
    [
        {"statement": f"{RECORD} WHERE 1 / (key - 613) IS NOT NULL"},
        {"function": raises_after_writing},
        {"function": swallows_an_sql_error},
        {"function": ends_its_connection},
    ],
)
def test_one_poison_row_in_a_thousand_fails_alone(cron, how):
    cron.add(sql("effect", cohort=EVERYONE, **how))
    add_stalled_users(cron, 1000)
    report = cron.run("effect")
    assert (report.done, report.failed, report.errors) == (999, 1, 1)
    assert effects(cron) == [key for key in range(1, 1001) if key != 613]
    others = [(i["key"], i["state"], i["attempts"]) for i in cron.items("effect")]
    assert [item for item in others if item[1:] != ("done", 1)] == [("613", "failed", 1)]


def test_a_broken_statement_stops_the_run_and_costs_no_attempt(cron):
    cron.add(sql("effect", cohort=EVERYONE, statement="INSERT INTO efects SELECT key FROM batch"))
    add_stalled_users(cron, 5)
    report = cron.run("effect")
    assert (report.status, report.deferred) == ("error", 5)
    assert 'relation "efects" does not exist' in report.error_messages[0]
    cron.add(sql("effect", cohort=EVERYONE, statement=RECORD))
    assert cron.run("effect").done == 5


def sleeps_in_python(rows, transaction):
    if 2 in record(rows, transaction):
        time.sleep(3)


@pytest.mark.parametrize(
    "how",
    [
        {"statement": f"{RECORD} WHERE pg_sleep(CASE key WHEN 2 THEN 30 ELSE 0 END) IS NOT NULL"},
        {"function": sleeps_in_python},
    ],
)
def test_an_item_past_its_timeout_is_stopped_and_rolled_back(cron, how):
    cron.add(sql("effect", cohort=EVERYONE, timeout_seconds=0.5, **how))
    add_stalled_users(cron, 2)
    report = cron.run("effect")
    assert (report.done, report.failed, effects(cron)) == (1, 1, [1])
    assert "timeout" in cron.items("effect")[1]["reason"]


def test_an_effect_skips_rows_that_left_the_cohort(cron):
    def removes_the_last(rows, transaction):
        record(rows, transaction)
        transaction.execute("DELETE FROM users WHERE id = 100")

    cron.add(sql("effect", cohort=EVERYONE, function=removes_the_last))
    add_stalled_users(cron, 100)
    report = cron.run("effect")
    assert (report.done, report.skipped, effects(cron)) == (99, 1, list(range(1, 100)))


def test_enqueued_items_bring_their_payload(cron):
    statement = "INSERT INTO effects SELECT (payload ->> 'n')::int FROM batch"
    cron.add(sql("effect", enqueued=True, statement=statement))
    cron.sql("""SELECT cronlease.enqueue('effect', 'a', '{"n": 7}')""")
    assert [cron.run("effect").done, cron.run("effect").claimed, effects(cron)] == [1, 0, [7]]


def test_a_slot_is_one_item_for_each_set_of_parameters(cron, clock):
    cron.add(sql("effect", statement="INSERT INTO effects VALUES (%(n)s)", params={"n": 1}))
    assert [cron.run("effect").done, cron.run("effect").done] == [1, 0]
    cron.set("effect", n="2")
    cron.run("effect")
    clock.advance(minutes=1)
    cron.run("effect")
    assert effects(cron) == [1, 2, 2]
