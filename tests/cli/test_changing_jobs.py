import os
import sys

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronlease.cli.common import print_table
from cronlease.cli.tables import lay_out
from tests.support import NUDGE, add_stalled_users, all_rows, wait_until

OUTBOX = "notifications-send"


def listed(command, *options):
    return {job["name"]: job for job in command.json("list", *options)["jobs"]}


def test_publish_says_how_many_the_first_run_will_claim(cron, command):
    add_stalled_users(cron, 3)
    assert "first run is due now, and will claim 3 items" in command("publish", NUDGE).stdout
    assert NUDGE in listed(command, "--due")
    assert cron.tick()[NUDGE].claimed == 3


def test_publish_counts_at_the_start_of_a_window_that_lies_ahead(cron, command):
    add_stalled_users(cron, 3)
    command("edit", NUDGE, "--starts", "2026-02-01")
    assert "at 2026-02-01 00:00 UTC, and will claim 0 items" in command("publish", NUDGE).stdout


def test_publish_says_when_the_first_run_would_refuse(cron, command):
    add_stalled_users(cron, 3)
    command("edit", NUDGE, "--set", "max_cohort=2")
    result = command("publish", NUDGE)
    assert result.exit_code == 1
    assert "over max_cohort" in result.stderr


@pytest.mark.parametrize("action", ["publish", "unpublish", "pause", "trash", "delete"])
def test_one_typo_among_several_jobs_changes_none(cron, command, action):
    before = all_rows(cron)
    result = command(action, NUDGE, OUTBOX, "stalled-signup-nuge")
    assert (result.exit_code, all_rows(cron)) == (2, before)
    assert f"Did you mean '{NUDGE}'?" in result.stderr


def test_resume_puts_each_job_back_as_it_was(command):
    command("pause", NUDGE, OUTBOX)
    refused = command("run", NUDGE, "--live")
    assert refused.exit_code == 1
    assert f"cronlease resume {NUDGE}" in refused.stderr
    jobs = command.json("resume", NUDGE, OUTBOX)["jobs"]
    assert [job["state"] for job in jobs] == ["unpublished", "published"]


def test_a_job_that_cannot_be_paused_does_not_keep_others_running(command):
    command("trash", NUDGE)
    assert command("pause", NUDGE, OUTBOX).exit_code == 1
    assert listed(command)[OUTBOX]["state"] == "paused"


def test_a_trashed_job_is_hidden_and_a_deleted_one_forgets_nothing(cron, command, inbox):
    add_stalled_users(cron)
    command("run", NUDGE, "--live")
    command("trash", NUDGE)
    assert NUDGE not in listed(command)
    assert NUDGE in listed(command, "--all")
    command("delete", NUDGE)
    assert NUDGE not in listed(command, "--all")
    command("create", "again", "--handler", NUDGE)
    assert (command.json("run", "again", "--live")["status"], len(inbox)) == ("finished", 1)


def test_release_frees_a_job_whose_process_was_killed(cron, command, inbox):
    add_stalled_users(cron, 3)
    cron.mailgun.fail("hang-accepted")
    with command.start("run", NUDGE, "--live") as process:
        wait_until(lambda: inbox)
        process.kill()
    assert command.json("run", NUDGE, "--live")["status"] == "already_running"
    assert "is released" in command("release", NUDGE).stdout
    assert "no run to release" in command("release", NUDGE).stdout
    assert command.json("run", NUDGE, "--live")["sent"] == 2


def test_create_takes_a_schedule_a_window_and_parameters(command):
    job = command.json(
        *("create", "Weekly", "--handler", NUDGE, "--cron", "@weekly", "--title", "On Sundays"),
        *("--timezone", "asia/tokyo", "--starts", "2026-02-01", "--ends", "2026/3/1 09:30"),
        *("--set", "per_hour=1,000", "--set", "e2e_patterns=a=*, b*"),
    )["job"]
    assert job == listed(command)["weekly"]
    assert (job["state"], job["cron"], job["timezone"]) == (
        "unpublished",
        "0 0 * * 0",
        "Asia/Tokyo",
    )
    assert job["params"] == {"per_hour": 1000, "e2e_patterns": ["a=*", "b*"]}
    assert "from 2026-02-01 00:00 until 2026-03-01 09:30" in command("list").stdout


def test_unset_restores_defaults_and_cron_none_drops_the_schedule(command):
    job = command.json("edit", NUDGE, "--cron", "none", "--set", "workers=2")["job"]
    assert (job["cron"], job["params"]) == (None, {"workers": 2})
    job = command.json("edit", NUDGE, "--unset", "cron", "--unset", "workers")["job"]
    assert (job["cron"], job["params"]) == ("*/15 * * * *", {})
    assert "e2e+*@*, e2e-*@*  (default)" in command("edit", NUDGE).stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--cron", "61 * * * *"], "cron: "),
        (["--cron", "0 0 30 2 *"], "never fires"),
        (["--timezone", "Europe/Londn"], "Europe/London"),
        (["--starts", "2026-03-01", "--ends", "2026-02-01"], "ends: "),
        (["--set", "per_huor=5"], "per_hour"),
        (["--set", "per_hour"], "NAME=VALUE"),
        (["--set", "per_hour=1", "--set", "per_hour=2"], "set twice"),
        (["--set", "per_hour=1", "--unset", "per_hour"], "both set and unset"),
        (["--unset", "workrs"], "workers"),
    ],
)
def test_a_bad_edit_names_its_cause_and_changes_nothing(cron, command, options, said):
    before = all_rows(cron)
    result = command("edit", NUDGE, "--title", "New", *options)
    assert (result.exit_code, all_rows(cron)) == (2, before)
    assert said in result.stderr


def test_an_unknown_handler_is_refused_with_the_closest(command):
    result = command("create", "mine", "--handler", "stalled-nudge")
    assert (result.exit_code, "mine" in listed(command)) == (2, False)
    assert NUDGE in result.stderr


def test_adopt_lets_a_copy_run_with_every_job_unpublished(cron, command):
    command("run", NUDGE, "--live")
    cron.configure(CRON_STAGE="staging")
    assert "cronlease adopt" in command("run", NUDGE, "--live").stderr
    assert command.json("adopt") == {"ok": True, "stage": "staging", "former_stage": "local"}
    assert {job["state"] for job in listed(command).values()} == {"unpublished"}
    assert command("run", NUDGE, "--live").exit_code == 0


def test_list_and_runs_show_times_in_the_display_zone(cron, command):
    add_stalled_users(cron, 2)
    cron.configure(DISPLAY_TIMEZONE="Asia/Tokyo")
    for words in (["publish", NUDGE], ["run", NUDGE, "--live"], ["run", OUTBOX, "--live"]):
        command(*words)
    [row] = [line for line in command("list").stdout.splitlines() if line.startswith(NUDGE)]
    assert "2026-01-15 21:00  2026-01-15 21:15" in row
    assert "2 sent" in command("runs", NUDGE).stdout
    assert [run["job"] for run in command.json("runs", "--limit", 1)["runs"]] == [OUTBOX]


def test_a_table_wraps_on_a_terminal_and_not_in_a_pipe(capsys, monkeypatch):
    rows = [("job", "word " * 30 + "\x1b[2Jend")]
    print_table(("Name", "Text"), rows)
    assert len(capsys.readouterr().out.splitlines()) == 2
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setitem(os.environ, "COLUMNS", "40")
    print_table(("Name", "Text"), rows)
    _, *lines = capsys.readouterr().out.splitlines()
    assert max(len(click.unstyle(line)) for line in lines) <= 40
    assert "".join(lines).count("word") == 30
    assert "\x1b[2J" not in "".join(lines)


_CELLS = st.lists(st.text("ab-", min_size=1, max_size=12), max_size=20).map(" ".join)


@given(st.lists(st.tuples(_CELLS, _CELLS, _CELLS), max_size=4), st.integers(40, 200))
def test_a_table_fits_the_screen_and_keeps_every_word_whole(rows, screen):
    _, *body = map(click.unstyle, lay_out([("One", "Two", "Three"), *rows], screen))
    for cells, text in zip(rows, body, strict=True):
        assert all(len(line) <= screen for line in text.splitlines())
        assert sorted(text.split()) == sorted(" ".join(cells).split())
