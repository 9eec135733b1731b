"""A team's own CRON_JOBS file, for tests that go through the command."""

from textwrap import dedent


def use_jobs(cron, folder, source):
    file = folder / "team_jobs.py"
    file.write_text("from cronlease import *\n" + dedent(source))
    cron.configure(CRON_JOBS=str(file))
    return file


def publish_only(cron, *jobs):
    """Keeps the shipped jobs from each starting a process."""
    cron.sql("UPDATE cronlease.jobs SET state = 'unpublished'")
    cron.publish(*jobs)
