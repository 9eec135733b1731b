"""`cronlease health`."""

from datetime import datetime
from typing import Any

import click

from cronlease.cli import common
from cronlease.engine.core import Engine
from cronlease.operations.health import Health, acknowledge, check_health
from cronlease.operations.health.problems import capped
from cronlease.operations.health.queries import LOST
from cronlease.operations.wording import counted

_ITEM_COUNTS = ("failed", "held", *LOST)


@click.command("health")
@click.argument("job", required=False)
@click.option(
    "--acknowledge",
    "acknowledging",
    is_flag=True,
    help="Stop counting the failed runs and the exhausted, missed, abandoned and unknown items"
    " so far, of JOB or of every job. The items stay as they are.",
)
@common.json_option
def health_command(job: str | None, acknowledging: bool, as_json: bool) -> None:
    """Say what is wrong, and how to clear it.

    Exits with 1 while something is wrong, and with 2 if that is a setting.
    """
    if job is not None and not acknowledging:
        raise click.UsageError("Health covers every job. JOB goes only with --acknowledge.")
    engine = common.open_engine()
    names = acknowledge(engine, job, origin=common.ORIGIN) if acknowledging else []
    health = check_health(engine)
    if as_json:
        common.print_json(health.as_dict() | ({"acknowledged": names} if acknowledging else {}))
    else:
        if acknowledging:
            click.echo(f"Acknowledged: {', '.join(names)}." if names else "Nothing to acknowledge.")
        _print(engine, health)
    if not health.healthy:
        raise SystemExit(2 if any(p.code == "settings" for p in health.problems) else 1)


def _print(engine: Engine, health: Health) -> None:
    count = len(health.problems)
    verdict = f"Unhealthy: {count} problem{'s' * (count > 1)}." if count else "Healthy."
    if health.warnings and not count:
        verdict = f"Healthy, with {counted(len(health.warnings), 'warning')}."
    click.secho(verdict, fg="red" if count else "yellow" if health.warnings else "green", bold=True)
    for problem in health.problems:
        click.echo(f"\n[{problem.code}] {common.plain(problem.message)}\n  {problem.fix}")
    for warning in health.warnings:
        click.echo(f"\nWarning: {common.plain(warning)}")
    if health.checked_at:
        click.echo(f"\nLast tick: {_time(engine, health.last_tick_at)}\n")
        common.print_table(
            ("Job", "State", "Standing", "Last success", "Last failure", "Items", "Last error"),
            (_row(engine, job) for job in health.jobs),
        )


def _row(engine: Engine, job: dict[str, Any]) -> tuple[object, ...]:
    return (
        job["name"],
        job["state"],
        job["standing"],
        _time(engine, job["last_success_at"]),
        common.local_time(engine, job["last_failure_at"]),
        ", ".join(f"{capped(job[name])} {name}" for name in _ITEM_COUNTS if job[name]),
        job["last_error"],
    )


def _time(engine: Engine, moment: datetime | None) -> str:
    return common.local_time(engine, moment) or "never"
