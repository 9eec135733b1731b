import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from cronlease.engine.report import FIELDS
from tests.cli.team import publish_only, use_jobs
from tests.support import CRONLEASE, NUDGE, add_stalled_users, all_rows, wait_until


def test_run_counts_unless_it_is_live(cron, command, inbox):
    add_stalled_users(cron, 3)
    before = all_rows(cron)
    assert "would claim 3 items" in command("run", NUDGE).stdout
    assert all_rows(cron) == before
    report = command.json("run", NUDGE, "--live")
    assert (tuple(report), report["sent"], len(inbox)) == (FIELDS, 3, 3)
    assert "Nothing was due" in command("run", NUDGE, "--live").stdout


def test_as_of_is_read_in_the_display_zone(cron, command):
    add_stalled_users(cron)  # eligible from 06:00Z on the 15th
    assert command.json("run", NUDGE, "--as-of", "2026-01-15 07:00")["would_claim"] == 1
    cron.configure(DISPLAY_TIMEZONE="Asia/Tokyo")
    assert command.json("run", NUDGE, "--as-of", "2026-01-15 07:00")["would_claim"] == 0


@pytest.mark.parametrize("target", [["run", NUDGE], ["tick"]])
@pytest.mark.parametrize("rest", [["--as-of", "soon"], ["--as-of", "2026-01-15", "--live"]])
def test_a_bad_or_live_as_of_is_refused(cron, command, inbox, target, rest):
    add_stalled_users(cron)
    result = command(*target, *rest)
    assert (result.exit_code, inbox) == (2, [])
    assert "--as-of" in result.stderr


def test_a_failed_send_exits_1_and_says_where_to_look(cron, command):
    add_stalled_users(cron, 2)
    cron.mailgun.refuse("user2@example.com")
    result = command("run", NUDGE, "--live")
    assert result.exit_code == 1
    assert "1 sent, 1 failed" in result.stdout
    assert f"cronlease items {NUDGE} --state failed" in result.stdout


def test_what_a_handler_prints_stays_out_of_the_json(cron, command, tmp_path):
    source = """
        print("loading")
        chatty = call("chatty", cron="@hourly", function=lambda row, context: print("working"))
    """
    use_jobs(cron, tmp_path, source)
    assert command.json("run", "chatty", "--live")["done"] == 1
    publish_only(cron, "chatty")
    cron.clock.advance(hours=1)
    assert command.json("tick", "--live")["done"] == 1


def test_run_waits_for_its_workers_and_counts_their_work(cron, command, inbox):
    add_stalled_users(cron, 1200)
    cron.set(NUDGE, workers=2, concurrency=16)
    cron.mailgun.latency = 0.02
    report = command.json("run", NUDGE, "--live")
    assert (report["status"], report["sent"], len(inbox)) == ("finished", 1200, 1200)


def test_tick_lists_the_due_jobs_and_runs_them_only_when_live(cron, command, inbox):
    add_stalled_users(cron, 2)
    publish_only(cron, NUDGE)
    assert (command.json("tick")["due"], inbox) == ([NUDGE], [])
    report = command.json("tick", "--live")
    assert (report["started"], report["sent"], report["runs"][0]["job"]) == ([NUDGE], 2, NUDGE)
    assert command("tick", "--live").stdout == "No job is due.\n"
    assert command.json("tick", "--as-of", "2026-01-15T12:15Z")["due"] == [NUDGE]


def test_a_crashing_or_slow_job_delays_no_other(cron, command, inbox, tmp_path):
    source = f"""
        import os, pathlib, time
        def dawdle(row, context):
            while not pathlib.Path({str(tmp_path / "go")!r}).exists():
                time.sleep(0.01)
        crash = call("a-crash", cron="@hourly", function=lambda row, context: os._exit(9))
        slow = call("b-slow", cron="@hourly", function=dawdle, timeout_seconds=60)
    """
    use_jobs(cron, tmp_path, source)
    add_stalled_users(cron)
    publish_only(cron, "a-crash", "b-slow", NUDGE)
    with command.start("tick", "--live", "--json") as process:
        wait_until(lambda: inbox)
        assert process.poll() is None
        (tmp_path / "go").touch()
        report = json.loads(process.communicate()[0])
    statuses = {run["job"]: run["status"] for run in report["runs"]}
    assert statuses == {"a-crash": "died", "b-slow": "finished", NUDGE: "finished"}
    assert (process.returncode, report["ok"]) == (1, False)
    assert "a-crash: Its process ended with status 9" in report["error_messages"][0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("target", [["run", NUDGE], ["tick"]])
def test_a_signal_finishes_what_is_in_flight_and_hands_back_the_rest(
    cron, command, inbox, target, number
):
    add_stalled_users(cron, 100)
    publish_only(cron, NUDGE)
    cron.set(NUDGE, concurrency=2)
    cron.mailgun.latency = 0.2
    with command.start(*target, "--live", "--json") as process:
        wait_until(lambda: inbox)
        process.send_signal(number)
        output, errors = process.communicate()
    report = json.loads(output)
    assert (process.returncode, errors, report["unknown"]) == (0, "", 0)
    assert 0 < report["sent"] == len(inbox) < 100
    cron.mailgun.latency = 0
    cron.run(NUDGE)
    assert len({mail.to for mail in inbox}) == len(inbox) == 100


def test_a_terminal_shows_progress(cron):
    add_stalled_users(cron, 8)
    cron.set(NUDGE, concurrency=1)
    cron.mailgun.latency = 0.15
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [CRONLEASE, "run", NUDGE, "--live", "--json"],
        env=cron.environment | {"TERM": "xterm", "LANG": "C.UTF-8"},
        stdout=subprocess.PIPE,
        stderr=terminal,
    ) as process:
        os.close(terminal)
        with suppress(OSError):
            while piece := os.read(screen, 4096):
                shown += piece
        os.close(screen)
        assert json.load(process.stdout)["sent"] == 8
    assert any(f"{NUDGE}: {count} sent".encode() in shown for count in range(1, 8))


def test_preview_shows_the_mail_and_changes_nothing(cron, command, inbox):
    add_stalled_users(cron, 2)
    cron.sql("UPDATE users SET name = E'<b>Two</b>\\033[2J' WHERE id = 2")
    before = all_rows(cron)
    assert "To: user1@example.com" in command("preview", NUDGE).stdout
    assert "Hi <b>Two</b> [2J," in command("preview", NUDGE, 2).stdout
    assert "&lt;b&gt;Two" in command("preview", NUDGE, 2, "--html").stdout
    assert command.json("preview", NUDGE, 2)["to"] == "user2@example.com"
    assert (all_rows(cron), inbox) == (before, [])


def test_preview_of_nobody_points_to_as_of(cron, command, clock):
    add_stalled_users(cron)
    clock.advance(days=10)
    assert "--as-of" in command("preview", NUDGE).stderr
    assert command.json("preview", NUDGE, "--as-of", "2026-01-15T12:00Z")["key"] == "1"
