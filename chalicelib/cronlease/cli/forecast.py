"""`cronlease forecast`."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, time
from typing import Any

import click

from cronlease.cli.common import (
    json_option,
    open_engine,
    print_json,
    print_problem,
    print_table,
    remote_call,
)
from cronlease.cli.results import fail_if, print_errors
from cronlease.engine.core import Engine
from cronlease.operations.forecast import MOST_DAYS, Forecast, forecast
from cronlease.operations.wording import work_in_words

_BAR = 20
_WAITED_FOR = {
    "per_day": "the daily cap",
    "per_week": "the weekly cap",
    "quiet": "quiet hours",
    "policy": "the policy",
}


@click.command("forecast")
@click.argument("jobs", nargs=-1, metavar="[JOB]...")
@click.option("--days", type=click.IntRange(1, MOST_DAYS), default=7, help="Today included (7).")
@click.option("--email", metavar="ADDRESS", help="List the mail that this person would get.")
@json_option
def show_forecast(jobs: tuple[str, ...], days: int, email: str | None, as_json: bool) -> None:
    """Show what the coming days would bring, and change nothing.

    It takes the tables as they are now, with steps, caps and quiet hours. Jobs that you name
    count as published.
    """
    engine, call = open_engine(), remote_call()
    seconds = call.seconds * 0.8 if call else math.inf
    with looking_ahead() as progress:
        result = forecast(engine, jobs, days=days, email=email, seconds=seconds, progress=progress)
    if as_json:
        print_json({"ok": not result.errors, **result._asdict()})
    else:
        if not result.days:
            hint = "" if jobs else " Name a job to see it as if it were published."
            last = (result.end - datetime.resolution).astimezone(engine.display_zone)
            until = "the end of" if last.time() == time.max else f"{last:%H:%M} on"
            click.echo(f"Nothing would go by {until} {last:%a %d %b}.{hint}")
        elif result.mails:
            _print_mails(engine, result.mails)
        else:
            click.echo("\n".join([*day_lines(result), _in_all(result.days)]))
        zone = engine.display_zone
        click.secho(f"If the tables stay as they are. Days are in {zone}.", dim=True, err=True)
        for note in result.notes:
            print_problem("Note", note)
        print_errors(result.errors)
    fail_if(result.errors)


@contextmanager
def looking_ahead() -> Iterator[Callable[[float], None]]:
    """A progress bar, for a terminal only. Gives the function that takes the share done."""
    hidden = not sys.stderr.isatty()
    with click.progressbar(
        length=100, label="Looking ahead", file=sys.stderr, hidden=hidden
    ) as bar:

        def progress(share: float) -> None:
            if steps := int(share * 100) - bar.pos:
                bar.update(steps)

        yield progress
        progress(1)


def day_lines(result: Forecast) -> Iterator[str]:
    """One line for each job on each day, with a bar of its size."""
    entries: list[dict[str, Any]] = result.days
    largest, width = max(e["items"] for e in entries), max(len(e["job"]) for e in entries)
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    for day in result.dates:
        label = f"{day:%a %d %b}"
        if not (of_the_day := [entry for entry in entries if entry["date"] == day]):
            yield f"{label}  {click.style('nothing', dim=True)}"
        for entry in of_the_day:
            count = f"{entry['items']:,}".rjust(len(f"{largest:,}"))
            bar = click.style(block * math.ceil(_BAR * entry["items"] / largest), fg="cyan")
            yield f"{label}  {entry['job']:<{width}}  {count} {bar} {_details(entry)}".rstrip()
            label = " " * len(label)


def _in_all(entries: list[dict[str, Any]]) -> str:
    totals: Counter[str] = Counter()
    for entry in entries:
        totals[entry["job"]] += entry["items"]
    each = ", ".join(f"{job} {count:,}" for job, count in totals.most_common())
    mails = sum(entry["mails"] for entry in entries)
    work = work_in_words(mails=mails or None, others=totals.total() - mails or None)
    return f"In all: {work}" + (f" ({each})." if len(totals) > 1 else ".")


def _details(entry: dict[str, Any]) -> str:
    parts = [f"{step} {count:,}" for step, count in entry["steps"].items()]
    if entry["deferred"]:
        parts.append(f"{entry['deferred']:,} after waiting")
    return click.style(", ".join(parts), dim=True) if parts else ""


def _print_mails(engine: Engine, mails: list[dict[str, Any]]) -> None:
    print_table(
        ("When", "Job", "Step or period", "Key", "Waits for"),
        (
            (
                f"{mail['at'].astimezone(engine.display_zone):%a %d %b %H:%M}",
                mail["job"],
                mail["period"],
                mail["key"],
                _WAITED_FOR.get(mail["waited"]),
            )
            for mail in mails
        ),
    )
