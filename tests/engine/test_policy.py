"""Caps and quiet hours in live runs. The clock starts on 15 January at 12:00 UTC."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from cronlease import Message, Policy, at, mail
from cronlease.engine import runner
from cronlease.engine.core import Invocation
from cronlease.engine.executors.mail import MailExecutor
from cronlease.errors import SettingsError
from cronlease.wiring import build_engine
from tests.operations.helpers import leave_dead_run, problems
from tests.operations.people import OUTBOX, enqueue, states
from tests.support import add_stalled_users, all_rows, wait_until

ONE = "user1@example.com"
USERS = "SELECT id AS key, email FROM users"
ZONED = "SELECT id AS key, email, timezone FROM users"


def job(name, cohort=USERS, **options):
    """Its mails have its name as their subject."""
    options = {"cron": "0 12 15 1 *", "max_cohort": 10_000} | options

    def render(row, context):
        return Message(name, f"Hello, {row.get('key')}.")

    return mail(name, cohort=cohort, render=render, **options)


def subjects(inbox):
    return [sent.subject for sent in inbox]


def utc(day, hour, minute=0):
    return datetime(2026, 1, day, hour, minute, tzinfo=UTC)


@pytest.fixture
def use(cron):
    def use(*handlers, users=1, **policy):
        add_stalled_users(cron, users)
        cron.add(*handlers)
        cron.use_policy(Policy(**policy))

    return use


def test_a_second_mail_waits_for_the_next_day_at_no_cost(cron, use, inbox, clock):
    use(job("a"), job("b"), per_day=1)
    cron.publish("a", "b")
    report = cron.tick()["b"]
    assert (report.ok, report.status, report.claimed, report.deferred) == (True, "finished", 1, 1)
    assert cron.waiting()[0]["reason"] == (
        "It waits until 2026-01-16 00:00 UTC: the policy allows 1 a day,"
        " and a reached them at 2026-01-15 12:00 UTC."
    )
    for _ in range(5):
        clock.advance(hours=2)
        assert "b" not in cron.tick()
        assert not {code for code, name in problems(cron) if name == "b"}
    clock.set(utc(16, 0))
    assert cron.tick()["b"].sent == 1
    assert (cron.items("b")[0]["attempts"], cron.items("b")[0]["reason"]) == (1, None)


def test_a_week_is_the_last_seven_days_of_the_persons_own_calendar(cron, use, clock):
    use(job("a"), job("b"), job("c", ZONED), per_week=2)
    cron.sql("UPDATE users SET timezone = 'Pacific/Auckland'")  # where it is the 16th already
    cron.run("a")
    clock.advance(days=6)
    assert (cron.run("b").sent, cron.run("c").sent) == (1, 0)
    assert cron.waiting()[0]["until"] == utc(22, 11)


def test_quiet_hours_are_each_persons_own(cron, use, inbox, clock):
    use(job("a", ZONED, batch=True), users=3, quiet="21:00-08:00")
    cron.sql("UPDATE users SET timezone = (ARRAY['Asia/Tokyo', 'Europe/Berlin', 'Mars'])[id]")
    assert (cron.run("a").sent, ONE in [sent.to for sent in inbox]) == (2, False)
    assert cron.waiting()[0]["until"] == utc(15, 23)
    clock.set(utc(15, 23))
    assert cron.tick()["a"].sent == 1


@pytest.mark.parametrize(("columns", "sent"), [("", 1), (", timezone", 0)])
def test_a_local_job_without_a_timezone_column_has_chosen_its_hour(cron, use, columns, sent):
    cohort = f"SELECT id AS key, email{columns} FROM users JOIN due_zones z ON z.name = timezone"
    use(job("a", cohort, local=at("0 12 * * *", zones="users.timezone")), quiet="11:00-13:00")
    cron.sql("UPDATE users SET timezone = 'UTC'")
    assert cron.run("a").sent == sent


def test_transactional_mail_is_neither_counted_nor_held(cron, use):
    use(job("a"), job("before", transactional=True), job("after", transactional=True), per_day=1)
    enqueue(cron, "invoice", ONE)
    assert [cron.run(name).sent for name in ("before", OUTBOX, "a", "after")] == [1, 1, 1, 1]


def test_a_notice_on_a_list_is_counted_and_held(cron, use, inbox):
    use(job("a"), per_day=1)
    for key in ("tip-1", "tip-2"):
        enqueue(cron, key, ONE.upper(), list="tips", subject=key)
    enqueue(cron, "invoice", ONE, subject="invoice")
    assert (cron.run(OUTBOX).deferred, cron.run("a").deferred) == (1, 1)
    assert subjects(inbox) == ["tip-1", "invoice"]


def test_uncapped_mail_counts_and_never_waits(cron, use, clock):
    use(job("x", capped=False), job("y", capped=False), job("a"), per_day=2, quiet="11:00-13:00")
    assert (cron.run("x").sent, cron.run("y").sent) == (1, 1)
    clock.advance(hours=2)
    assert cron.run("a").deferred == 1


@pytest.mark.parametrize(("failure", "counts"), [("400-address", 0), ("401", 0), ("500", 1)])
def test_mail_counts_unless_it_provably_did_not_leave(cron, use, failure, counts):
    use(job("a"), job("b"), per_day=1)
    cron.mailgun.fail(failure)
    assert cron.run("a").sent == 0
    assert cron.run("b").deferred == counts


def test_mail_sent_before_the_policy_counts_and_imported_mail_does_not(cron, use):
    use(job("a", f"{USERS} WHERE id = 1"), job("old"), job("b"), users=2)
    cron.run("a")
    cron.import_sent("old", "SELECT id AS key FROM users")
    cron.use_policy(Policy(per_day=1))
    report = cron.run("b")
    assert (report.sent, report.deferred) == (1, 1)


def test_a_mail_under_way_holds_its_place_until_it_fails(cron, use, inbox, clock, monkeypatch):
    use(job("a"), job("b"), per_day=1)
    reports, send = [], MailExecutor.send

    def run_b_first(executor, request):
        monkeypatch.undo()
        reports.append(cron.run("b"))
        cron.mailgun.fail("400-address")
        return send(executor, request)

    monkeypatch.setattr(MailExecutor, "send", run_b_first)
    cron.set("a", max_attempts=1)
    assert (cron.run("a").failed, reports[0].deferred) == (1, 1)
    [item] = cron.sql("SELECT reason, available_at FROM cronlease.queue")
    assert f"at least until {item['available_at'].astimezone(UTC):%Y-%m-%d %H:%M}" in item["reason"]
    clock.advance(minutes=5)
    cron.tick()
    assert subjects(inbox) == ["b"]


def test_a_mail_that_was_under_way_in_a_crash_counts(cron, use, inbox, clock):
    use(job("a"), job("b"), per_day=1, quiet="11:00-13:00")
    cron.run("a")
    clock.advance(hours=1)
    leave_dead_run(cron, "a", "mail")
    assert cron.run("b").deferred == 1
    clock.advance(minutes=10)
    cron.tick()
    assert (states(cron, "a"), inbox) == (["unknown"], [])
    assert cron.waiting()[0]["until"] == utc(16, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"cohort": f"{USERS} WHERE %(now)s < '2026-01-15 18:00Z'"},
        {"each_slot": True, "late_hours": 2},
    ],
)
def test_a_mail_whose_time_ran_out_while_it_waited_is_capped_and_not_missed(
    cron, use, clock, options
):
    use(job("a"), job("b", **options), per_day=1)
    cron.run("a")
    cron.run("b")
    clock.advance(days=1)
    assert cron.tick()["b"].skipped == 1
    assert cron.items("b")[0]["reason"] == "capped"
    assert not {code for code, name in problems(cron) if name == "b"}


def test_a_slot_queues_afresh_what_an_early_call_left_waiting_too_long(cron, use, inbox, clock):
    use(job("a", cron="0 18 * * *", each_slot=True, late_hours=4), quiet="12:00-19:00")
    cron.publish("a")
    assert cron.run("a").sent == 0
    for hour in (18, 19):
        clock.set(utc(15, hour))
        cron.tick()
    assert subjects(inbox) == ["a"]


def test_the_oldest_waiting_mail_goes_first_whichever_job_runs_first(cron, use, inbox, clock):
    use(*map(job, "abcde"), per_day=1)
    for name in "edcb":
        cron.run(name)
    for day in range(4):
        clock.advance(days=1)
        if day == 0:
            cron.run("a")
        cron.tick()
    assert subjects(inbox) == list("edcba")


@pytest.mark.parametrize("stop", ["pause", "end", None])
def test_a_mail_whose_job_does_not_come_for_it_gives_up_its_place(cron, use, inbox, clock, stop):
    use(*map(job, "abc"), per_day=1)
    for name in "abc":
        cron.run(name)
    if stop == "pause":
        cron.act("b", "pause")
    elif stop == "end":
        cron.sql("UPDATE cronlease.jobs SET ends_at = %(end)s WHERE name = 'b'", end=utc(15, 18))
    clock.advance(days=1)
    assert cron.run("c").sent == bool(stop)
    clock.advance(minutes=61)
    cron.run("c")
    assert subjects(inbox) == ["a", "c"]


def test_racing_jobs_and_batches_fill_each_cap_exactly(cron, use, inbox):
    keys = ("id", "-id", "md5(id::text)", "id * 7 % 211")  # each job has an order of its own
    cohorts = [f"SELECT {key} AS key, email FROM users" for key in keys]
    jobs = [job(f"j{n}", cohort, batch=n < 3) for n, cohort in enumerate(cohorts)]
    use(*jobs, users=200, per_day=2)
    together = threading.Barrier(len(jobs))

    def run(handler):
        together.wait()
        return runner.run(cron.engine, handler.name, Invocation("command"))

    with ThreadPoolExecutor(len(jobs)) as pool:
        assert all(report.ok for report in pool.map(run, jobs))
    cron.clock.advance(minutes=5)
    cron.tick()
    assert Counter(Counter(sent.to for sent in inbox).values()) == {2: 200}


def test_two_marks_for_one_address_take_turns(cron, use, inbox):
    use(job("a"), job("b"), per_day=1)
    cron.sql(
        """
        CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
        CREATE TRIGGER linger BEFORE UPDATE ON cronlease.queue
        FOR EACH ROW WHEN (NEW.state = 'sending') EXECUTE FUNCTION linger()
        """
    )
    blocked = """
        SELECT pid FROM pg_stat_activity
        WHERE wait_event = 'advisory' AND datname = current_database()
    """
    with ThreadPoolExecutor(2) as pool, cron.database.transaction() as holder:
        holder.query("SELECT pg_advisory_xact_lock(1)")
        runs = [pool.submit(cron.run, name) for name in "ab"]
        wait_until(lambda: len(cron.sql(blocked)) == 2)
    assert (sorted(run.result().deferred for run in runs), len(inbox)) == ([0, 1], 1)


def test_a_person_whose_mails_must_wait_does_not_hold_up_a_batch(cron, use, inbox):
    use(job("a", f"{USERS} WHERE id = 40"), job("b", batch=True), users=60, per_day=1)
    cron.run("a")
    report = cron.run("b")
    assert (report.claimed, report.sent, report.deferred) == (60, 59, 1)
    assert set(Counter(sent.to for sent in inbox).values()) == {1}


def test_batches_stay_large_where_most_must_wait(cron, use, inbox):
    use(
        job("a", f"{USERS} WHERE id % 4 > 0", batch=True),
        job("b", batch=True),
        users=1200,
        per_day=1,
    )
    cron.run("a")
    before = cron.mailgun.requests
    report = cron.run("b")
    assert (report.sent, report.deferred) == (300, 900)
    assert cron.mailgun.requests - before < 25


def test_a_dry_run_says_how_many_would_wait(cron, use, clock):
    twice = "SELECT id || '-' || n AS key, email, timezone FROM users, generate_series(1, 2) n"
    use(job("a", f"{USERS} WHERE id = 1"), job("b", twice), users=3, per_day=1, quiet="21:00-08:00")
    cron.sql("UPDATE users SET timezone = CASE WHEN id = 2 THEN 'Asia/Tokyo' END")
    cron.run("a")
    enqueue(cron, "tip", ONE, list="tips")
    enqueue(cron, "invoice", ONE)
    for name, count in ((OUTBOX, 1), ("b", 5), ("b", 2)):
        before = all_rows(cron)
        dry = cron.dry_run(name)
        assert (dry.would_wait, f"{count} of these would wait" in str(dry.notes)) == (count, True)
        assert all_rows(cron) == before
        assert cron.run(name).deferred == count
        if count == 5:
            cron.sql("DELETE FROM cronlease.queue WHERE key = 'tip'")
            clock.set(utc(16, 8))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("policy = Policy(per_day=0)", "line 2: per_day: use a whole number"),
        ("policy = Policy(daily=1)", "line 2: .*'daily'"),
        ("one, two = Policy(per_day=1), Policy(per_day=2)", "several policies: one, two"),
        ("Policy(per_day=1)", "line 2: .*then lost"),
    ],
)
def test_a_bad_policy_is_refused_at_load(tmp_path, source, cause):
    (tmp_path / "jobs.py").write_text(f"from cronlease import Policy\n{source}\n")
    with pytest.raises(SettingsError, match=cause):
        build_engine({"CRON_JOBS": str(tmp_path / "jobs.py")})
