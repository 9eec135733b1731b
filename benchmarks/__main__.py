"""Runs cronlease beside its peers, and prints the results as a Markdown table."""

import os
import time

import click

from benchmarks import table
from benchmarks.arena import open_arena
from benchmarks.processes import PEERS, PEERS_PYTHON, BenchmarkFailed
from benchmarks.racing import race
from benchmarks.rows import ROWS

_NAMES = [*ROWS, "cold"]
_COLD_TRIALS_PER_REPEAT = 11


@click.command(help=__doc__, epilog=f"Rows, all by default: {', '.join(_NAMES)}.")
@click.argument("names", metavar="[ROW]...", nargs=-1, type=click.Choice(_NAMES))
@click.option("--only", type=click.Choice(["cronlease"]), help="Leave the peers out.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1, help="Of each count.")
def main(names: tuple[str, ...], only: str | None, repeats: int, scale: float) -> None:
    chosen = names or _NAMES
    rows = [row for name, row in ROWS.items() if name in chosen]
    if only:
        rows = [row._replace(entries=tuple(e for e in row.entries if e.ours)) for row in rows]
    peers = {entry.program for row in rows for entry in row.entries} & set(PEERS)
    if peers and not PEERS_PYTHON.exists():
        raise click.UsageError("The peers are not installed. Run `make bench`.")

    began, load, lines = time.monotonic(), os.getloadavg()[0], []
    try:
        with open_arena(peers) as arena:
            conditions = table.conditions(arena, with_peers=bool(peers))
            for row in rows:
                lines += table.lines(row, race(arena, row, repeats, scale))
        if "cold" in chosen:
            from benchmarks.cold_start import cold_start_medians

            lines += table.cold_lines(cold_start_medians(repeats * _COLD_TRIALS_PER_REPEAT))
    except BenchmarkFailed as failure:
        raise click.ClickException(str(failure)) from None
    finally:
        print(table.HEAD, *lines, "", sep="\n")  # a late failure keeps the rows before it
    conditions += [
        f"Medians of {repeats}, with the range; {(time.monotonic() - began) / 60:.1f} minutes",
        f"Load average {load:.1f} before, and {os.getloadavg()[0]:.1f} after",
    ]
    print(*(f"- {condition}" for condition in conditions), sep="\n")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
