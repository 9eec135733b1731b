import pytest

from tests.operations.helpers import NOTICES, enqueue_notices


@pytest.fixture
def exhausted(cron):
    cron.mailgun.refuse("user1@example.com")
    cron.set(NOTICES, max_attempts=1)
    enqueue_notices(cron)
    cron.tick()


def test_health_names_the_problem_its_fix_and_the_last_error(command, exhausted):
    result = command("health")
    assert result.exit_code == 1
    for words in ("[exhausted] 1 item", f"cronlease retry {NOTICES}", "Mailgun answered 400"):
        assert words in result.stdout
    assert command.json("health")["last_tick_at"] == "2026-01-15T12:00:00Z"


@pytest.mark.parametrize("job", [[], [NOTICES], [NOTICES.upper()]])
def test_acknowledging_clears_it_and_is_recorded(cron, command, exhausted, job):
    result = command("health", "--acknowledge", *job)
    assert result.exit_code == 0
    assert result.stdout.startswith(f"Acknowledged: {NOTICES}.\nHealthy.")
    assert cron.items(NOTICES)[0]["state"] == "failed"
    assert "acknowledged" in cron.sql("SELECT what FROM cronlease.changes ORDER BY id")[-1]["what"]


def test_bad_usage_and_bad_settings_exit_with_2(cron, command):
    assert command("health", NOTICES).exit_code == 2
    typo = command("health", "--acknowledge", "notification-send")
    assert (typo.exit_code, "Did you mean" in typo.output) == (2, True)
    cron.configure(DISPLAY_TIMEZONE="Mars/Base")
    result = command("health")
    assert (result.exit_code, "DISPLAY_TIMEZONE" in result.stdout) == (2, True)
