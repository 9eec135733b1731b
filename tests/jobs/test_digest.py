from datetime import datetime, timedelta

import pytest

from tests.jobs.helpers import add_user, insert, run_at, run_once

JOB = "activity-digest"


def listed(mail):
    return [line[2:] for line in mail.text.splitlines() if line.startswith("- ")]


@pytest.mark.parametrize(
    ("digest", "zone", "eight", "start", "end"),
    [
        ("daily", "asia/tokyo ", "2026-01-20T23:00", "2026-01-19T15:00", "2026-01-20T15:00"),
        ("daily", "America/New_York", "2026-03-09T12:00", "2026-03-08T05:00", "2026-03-09T04:00"),
        ("daily", "America/Santiago", "2026-09-07T11:00", "2026-09-06T04:00", "2026-09-07T03:00"),
        ("daily", "UTC+2", "2026-01-20T06:00", "2026-01-18T22:00", "2026-01-19T22:00"),
        ("daily", "Mars/Base", "2026-01-20T08:00", "2026-01-19T00:00", "2026-01-20T00:00"),
        ("weekly", "Europe/London", "2026-03-30T07:00", "2026-03-23T00:00", "2026-03-29T23:00"),
        ("monthly", "Asia/Kolkata", "2026-03-01T02:30", "2026-01-31T18:30", "2026-02-28T18:30"),
    ],
)
def test_a_digest_covers_exactly_the_users_own_days(cron, inbox, digest, zone, eight, start, end):
    eight, start, end = (datetime.fromisoformat(f"{each}Z") for each in (eight, start, end))
    user, second = add_user(cron, digest=digest, timezone=zone), timedelta(seconds=1)
    moments = {"before": start - second, "first": start, "last": end - second, "after": end}
    for summary, moment in moments.items():
        insert(cron, "activity", user_id=user, summary=summary, happened_at=moment)
    assert run_at(cron, eight - second, JOB).claimed == 0
    cron.clock.set(eight)
    run_once(cron, JOB)
    assert [listed(mail) for mail in inbox] == [["last", "first"]]


def busy(cron, **values):
    user = add_user(cron, **values)
    cron.sql(
        """
        INSERT INTO activity SELECT %(user)s, to_char(noon AT TIME ZONE 'UTC', 'Mon DD'), noon
        FROM generate_series(timestamptz '2026-01-01 12:00Z', '2026-02-10', '24 hours') noon
        """,
        user=user,
    )


def test_weekly_goes_on_mondays_monthly_on_the_first_and_none_when_nothing_happened(cron, inbox):
    for digest in ("daily", "weekly", "monthly", None):
        busy(cron, digest=digest, email=f"{digest}@example.com")
    add_user(cron, digest="daily", email="idle@example.com")
    for day, also in {"01-31": set(), "02-01": {"monthly"}, "02-02": {"weekly"}}.items():
        inbox.clear()
        run_at(cron, f"2026-{day}T08:00", JOB)
        assert {mail.to.partition("@")[0] for mail in inbox} == {"daily", *also}


def test_a_digest_is_under_twelve_hours_late(cron):
    busy(cron, digest="daily")
    assert run_at(cron, "2026-01-16T19:59", JOB).sent == 1
    assert run_at(cron, "2026-01-17T20:00", JOB).claimed == 0


def test_two_weeks_without_a_tick_bring_one_run_and_no_back_issues(cron, inbox):
    busy(cron, digest="daily")
    cron.publish(JOB)
    cron.tick()
    cron.clock.advance(days=14)
    assert cron.tick()[JOB].sent == 1
    assert JOB not in cron.tick()
    assert [listed(mail) for mail in inbox] == [["Jan 14"], ["Jan 28"]]


def test_a_long_digest_lists_the_latest_and_counts_the_rest(cron, inbox):
    busy(cron, digest="monthly")
    cron.sql("UPDATE activity SET summary = '<b>' || summary")
    run_at(cron, "2026-02-01T08:00", JOB)
    [mail] = inbox
    assert mail.subject == "Last month in Example: 31 updates"
    assert "and 11 more" in mail.text
    assert "&lt;b&gt;Jan 31" in mail.html


def test_choosing_a_digest_after_eight_is_noticed_by_the_next_tick(cron):
    busy(cron)
    cron.publish(JOB)
    cron.tick()
    cron.sql("UPDATE users SET digest = 'daily', updated_at = %(now)s")
    cron.clock.advance(minutes=15)
    assert cron.tick()[JOB].sent == 1


def test_the_digest_can_be_previewed_and_explained(cron, command):
    busy(cron, digest="daily")
    assert "Jan 14" in command("preview", JOB, 1).output
    explained = command("explain", JOB, 1)
    assert explained.exit_code == 0, explained.output
