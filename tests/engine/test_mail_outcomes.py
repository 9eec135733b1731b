"""What each answer from Mailgun does to an item, to its attempts and to the run."""

import pytest

from cronlease import Message, mail
from tests.support import NUDGE, add_stalled_users

REFUSED = ["400-address", "413"]
BLOCKED = ["400-sender", "400-unverified", "401", "403", "404"]
AMBIGUOUS = [
    "500", "500-accepted", "503", "504-accepted", "hang", "hang-accepted", "reset",
    "reset-accepted", "drip", "redirect", "odd-200",
]  # fmt: skip


def states(cron, job=NUDGE):
    return [(item["state"], item["attempts"]) for item in cron.items(job)]


def test_an_accepted_mail_is_sent_once_ever(cron, inbox, clock):
    add_stalled_users(cron, 3)
    first = cron.run(NUDGE)
    clock.advance(hours=1)
    assert (first.ok, first.claimed, first.sent) == (True, 3, 3)
    assert cron.run(NUDGE).claimed == 0
    assert states(cron) == [("sent", 1)] * 3
    stored = cron.sql("SELECT email, message_id FROM cronlease.all_items")
    assert {(row["email"], row["message_id"]) for row in stored} == {
        (sent.to, sent.message_id.strip("<>")) for sent in inbox
    }


@pytest.mark.parametrize("how", REFUSED)
def test_a_refused_mail_uses_an_attempt_and_the_run_goes_on(cron, how):
    add_stalled_users(cron, 3)
    cron.mailgun.fail(how)
    report = cron.run(NUDGE)
    assert (report.ok, report.status, report.failed, report.sent) == (False, "finished", 1, 2)
    assert states(cron) == [("failed", 1), ("sent", 1), ("sent", 1)]


@pytest.mark.parametrize("how", BLOCKED)
def test_a_blocked_account_stops_the_run_and_costs_no_attempt(cron, inbox, clock, how):
    add_stalled_users(cron, 3)
    cron.set(NUDGE, concurrency=1)
    cron.mailgun.fail(how)
    report = cron.run(NUDGE)
    assert (report.status, report.claimed, report.failed, report.deferred) == ("breaker", 3, 1, 2)
    assert states(cron) == [("failed", 0), ("pending", 0), ("pending", 0)]

    clock.advance(seconds=299)
    assert cron.run(NUDGE).claimed == 0
    clock.advance(seconds=1)
    assert cron.run(NUDGE).sent == 3
    assert [sent.to for sent in inbox] == [f"user{n}@example.com" for n in (2, 3, 1)]


def test_no_connection_is_provably_unsent(cron, clock):
    add_stalled_users(cron, 2)
    cron.mailgun.__exit__()
    report = cron.run(NUDGE)
    cron.mailgun.__enter__()
    assert (report.status, report.failed, report.unknown) == ("breaker", 1, 0)
    clock.advance(minutes=5)
    assert cron.run(NUDGE).sent == 2


@pytest.mark.parametrize("how", AMBIGUOUS)
def test_an_ambiguous_answer_is_unknown_and_never_sent_again(cron, clock, how):
    add_stalled_users(cron, 3)
    cron.set(NUDGE, timeout_seconds=0.2)
    cron.mailgun.fail(how)
    report = cron.run(NUDGE)
    assert (report.status, report.unknown, report.deferred) == ("breaker", 1, 2)
    assert cron.mailgun.requests == 1

    cron.set(NUDGE, timeout_seconds=None)
    clock.advance(hours=1)
    assert cron.run(NUDGE).sent == 2
    assert states(cron) == [("unknown", 1), ("sent", 1), ("sent", 1)]
    assert set(cron.mailgun.deliveries.values()) == {1}


def test_a_long_outage_costs_one_user_and_the_others_are_counted(cron, clock):
    add_stalled_users(cron, 100)
    cron.mailgun.fail("503", times=None)
    for _ in range(4):
        assert cron.run(NUDGE).status == "breaker"
        add_stalled_users(cron, 1)
        clock.advance(minutes=15)
    assert [state for state, _ in states(cron)].count("unknown") == 1
    assert len(states(cron)) == 103
    [problem] = cron.run(NUDGE).error_messages
    assert ("fails a test message" in problem, "may have been sent" in problem) == (True, False)

    cron.mailgun.recover()
    assert cron.run(NUDGE).sent == 103
    assert cron.sql("SELECT breaker_since, probe_needed FROM cronlease.ledger") == [
        {"breaker_since": None, "probe_needed": False}
    ]


def test_a_template_that_raises_fails_its_own_item_until_it_is_exhausted(cron, clock):
    def render(row, context):
        return Message(f"Share: {100 // (row['key'] - 2)}", "text")

    cron.add(mail("odd", cohort="SELECT id AS key, email FROM users", render=render))
    add_stalled_users(cron, 3)
    claimed = []
    for _ in range(6):
        claimed.append(cron.run("odd").claimed)
        clock.advance(hours=6)
    assert claimed == [3, 1, 1, 1, 1, 0]
    assert states(cron, "odd") == [("sent", 1), ("failed", 5), ("sent", 1)]
    assert cron.items("odd")[1]["reason"].startswith("ZeroDivisionError")


def test_senders_open_up_to_64_and_no_further(cron):
    add_stalled_users(cron, 400)
    cron.mailgun.latency = 0.25
    assert cron.run(NUDGE).sent == 400
    assert 32 < cron.mailgun.most_in_flight <= 64


def test_no_new_send_starts_after_the_deadline(cron, clock):
    add_stalled_users(cron, 50)
    cron.set(NUDGE, deadline_seconds=1, concurrency=1)
    cron.mailgun.latency = 0.2
    first = cron.run(NUDGE)
    assert (first.ok, first.status) == (True, "deadline")
    assert first.sent <= 5
    assert "wait because of the deadline" in first.warnings[0]

    cron.mailgun.latency = 0
    cron.set(NUDGE, deadline_seconds=None)
    clock.advance(minutes=5)
    assert cron.run(NUDGE).sent == 50 - first.sent


def test_per_hour_holds_over_any_hour(cron, clock):
    add_stalled_users(cron, 25)
    cron.set(NUDGE, per_hour=10)
    assert cron.dry_run(NUDGE).would_claim == 10
    sent = []
    for _ in range(5):
        sent.append(cron.run(NUDGE).sent)
        clock.advance(minutes=30)
    assert sent == [10, 0, 10, 0, 5]


def test_redirected_mail_reaches_only_the_staging_address(cron, inbox):
    cron.configure(MAIL_REDIRECT_TO="staging@example.com")
    add_stalled_users(cron, 2)
    assert cron.run(NUDGE).sent == 2
    assert [sent.to for sent in inbox] == ["staging@example.com"] * 2


def test_a_secret_in_an_error_is_hidden(cron):
    def render(row, context):
        raise RuntimeError(f"rejected {context.secret('TEAM_TOKEN')}")

    cron.configure(TEAM_TOKEN="very-private-token")
    cron.add(mail("leaky", cohort="SELECT 1 AS key, 'a@example.com' AS email", render=render))
    report = cron.run("leaky")
    assert "rejected [secret]" in report.error_messages[0]
    assert "very-private" not in str([report.as_dict(), cron.items("leaky")])
