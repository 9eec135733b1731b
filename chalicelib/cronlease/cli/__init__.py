"""The `cronlease` command. Each subcommand's module is imported only when it is used."""

from importlib import import_module

import click

from cronlease.cli.common import Failure
from cronlease.errors import CronleaseError

# Section of the help, module, and its commands.
_COMMANDS = (
    ("Start", "starting", ("demo", "init", "serve", "migrate", "doctor")),
    ("Run", "running", ("run", "tick", "preview")),
    ("Watch", "listing", ("list", "runs")),
    ("Watch", "health", ("health",)),
    ("Watch", "items", ("items", "explain")),
    ("Change jobs", "editing", ("create", "edit", "adopt")),
    ("Change jobs", "states", ("publish", "unpublish", "pause", "resume")),
    ("Change jobs", "states", ("trash", "delete", "release")),
    ("Put things right", "repairs", ("retry", "import-sent", "forget")),
    ("Put things right", "suppress", ("suppress",)),
    ("Ship", "shipping", ("package", "deploy")),
)
_MODULES = {name: module for _, module, names in _COMMANDS for name in names}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        members = vars(import_module(f"cronlease.cli.{_MODULES[cmd_name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CronleaseError as error:
            raise Failure(error) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cronlease")
def main() -> None:
    """Scheduled, per-user work on your own PostgreSQL. Nothing runs live without --live."""
