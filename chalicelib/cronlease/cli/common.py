"""What the commands share: the engine, exit statuses, and output for people or for programs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from datetime import datetime

import click

from cronlease.aws.secrets import environment
from cronlease.engine.core import Engine, Launch
from cronlease.engine.report import as_json
from cronlease.errors import CronleaseError, InvalidInput, NotFound, SettingsError
from cronlease.wiring import build_engine

ORIGIN = "command line"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
live_option = click.option("--live", is_flag=True, help="Do it. Without this, only count.")


def exit_status(error: CronleaseError) -> int:
    return 2 if isinstance(error, InvalidInput | NotFound | SettingsError) else 1


class Failure(click.ClickException):
    def __init__(self, error: CronleaseError) -> None:
        super().__init__(str(error))
        self.exit_code = exit_status(error)  # type: ignore[misc]


def open_engine(detach: Callable[[Launch], None] | None = None) -> Engine:
    """The engine for this command, closed when the command ends."""
    engine = build_engine(environment(), detach=detach)
    return click.get_current_context().with_resource(closing(engine))


def print_json(value: object) -> None:
    click.echo(as_json(value, indent=2))


def plain(value: object) -> str:
    """Stored text cannot move the cursor or recolour the terminal."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def local_time(engine: Engine, moment: datetime | None) -> str:
    return f"{moment.astimezone(engine.display_zone):%Y-%m-%d %H:%M %Z}" if moment else ""


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Fits a terminal by wrapping cells; in a pipe each row stays on one line."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)
