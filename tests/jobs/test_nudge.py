from datetime import timedelta

import pytest

from tests.jobs.helpers import add_user, run_once
from tests.support import NUDGE


def stalled(cron, ago=timedelta(hours=30), **values):
    return add_user(cron, email_confirmed_at=cron.clock.now - ago, **values)


def test_the_window_includes_24_hours_and_excludes_72(cron, inbox):
    day, second = timedelta(hours=24), timedelta(seconds=1)
    ages = {"a": day - second, "b": day, "c": 3 * day - second, "d": 3 * day, "e": 90 * day}
    for name, ago in ages.items():
        stalled(cron, ago, email=f"{name}@example.com")
    add_user(cron, email="unconfirmed@example.com")
    run_once(cron, NUDGE)
    assert sorted(mail.to for mail in inbox) == ["b@example.com", "c@example.com"]


@pytest.mark.parametrize(
    ("history", "nudged"),
    [
        ("INSERT INTO workspace_members VALUES (1, 1)", False),
        ("INSERT INTO mcp_calls VALUES (1, true)", False),
        ("INSERT INTO mcp_calls VALUES (1, false)", True),
        ("INSERT INTO oauth_grants VALUES (1)", False),
        ("INSERT INTO invites VALUES ('USER@example.com')", False),
        ("INSERT INTO invites VALUES ('other@example.com')", True),
        ("UPDATE users SET is_superadmin = true", False),
    ],
)
def test_any_sign_of_use_rules_the_nudge_out(cron, history, nudged):
    stalled(cron, email=" User@Example.com ")
    cron.sql(history)
    report = run_once(cron, NUDGE)
    assert (report.claimed, report.sent) == (nudged, nudged)


def test_an_unsubscribed_address_is_not_claimed(cron, api, inbox):
    stalled(cron)
    cron.run(NUDGE)
    api("POST", inbox[0].unsubscribe_url.partition("/api")[2])
    stalled(cron, email="USER@example.com")
    assert run_once(cron, NUDGE).claimed == 0


def test_test_identities_and_users_without_an_address_are_claimed_and_skipped(cron, inbox):
    for email in ("e2e+1@example.com", " E2E-x@example.com", None, " ", "e2ex@example.com"):
        stalled(cron, email=email)
    assert run_once(cron, NUDGE).skipped == 4
    reasons = [item["reason"] for item in cron.items(NUDGE)]
    assert reasons == ["test identity", "test identity", "no address", "no address", None]
    assert [mail.to for mail in inbox] == ["e2ex@example.com"]


def test_only_the_star_is_special_in_a_pattern(cron, inbox):
    cron.set(NUDGE, e2e_patterns="qa_*@*, 100%@*")
    for name in ("qa_1", "qax1", "100%", "1000"):
        stalled(cron, email=f"{name}@example.com")
    cron.run(NUDGE)
    assert sorted(mail.to for mail in inbox) == ["1000@example.com", "qax1@example.com"]


def test_confirming_again_earns_no_second_nudge(cron):
    stalled(cron)
    assert cron.run(NUDGE).sent == 1
    cron.clock.advance(days=200)
    cron.sql("UPDATE users SET email_confirmed_at = %(now)s - interval '30 hours'")
    assert cron.run(NUDGE).claimed == 0


def test_a_name_cannot_change_the_markup_or_the_headers(cron, inbox):
    stalled(cron, name="<i>A</i>, {{ 7*7 }}\r\nBcc: other@example.com")
    cron.run(NUDGE)
    [mail] = inbox
    assert "&lt;i&gt;A&lt;/i&gt;, {{ 7*7 }}" in mail.html
    assert mail.visible_to == ("user@example.com",)
    assert "other@" not in f"{mail.headers} {mail.subject}"


@pytest.mark.parametrize("glue", [", ", "\r\nBcc: ", " <"])
def test_an_address_cannot_add_recipients(cron, inbox, glue):
    stalled(cron, email=f"a@example.com{glue}b@example.com")
    stalled(cron)
    assert cron.run(NUDGE).failed == 1
    assert [mail.visible_to for mail in inbox] == [("user@example.com",)]
