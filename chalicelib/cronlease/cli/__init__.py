"""The `cronlease` command. Each subcommand's module is imported only when it is used."""

from importlib import import_module
from itertools import groupby

import click

from cronlease.errors import CronleaseError, did_you_mean

# Section of the help, module, and its commands.
_COMMANDS = (
    ("Start", "initializing", ("init",)),
    ("Start", "starting", ("demo", "serve", "migrate", "doctor")),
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
_LOCAL_ONLY = ("init", "demo", "serve", "package", "deploy")
_HELP = ("-h", "--help")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not ctx.resilient_parsing:
            if name not in _MODULES:
                ctx.fail(f"There is no command {name[:40]!r}.{did_you_mean(name[:40], _MODULES)}")
            if name in _LOCAL_ONLY and (ctx.params["remote"] is not None or ctx.obj):
                ctx.fail(f"`{name}` works on this machine only. Drop --remote.")
        if ctx.params["remote"] is not None and not _mentions(args, *_HELP):
            return name, _in_stack(ctx.params["remote"], args), []
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["cronlease.json"] = _mentions(args, "--json")
        return super().parse_args(ctx, _with_remote_first(ctx, args))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (CronleaseError, click.ClickException) as error:
            from cronlease.cli.common import Failure, print_json

            failure = Failure(error) if isinstance(error, CronleaseError) else error
            if not ctx.meta["cronlease.json"]:
                raise failure from None
            print_json({"ok": False, "error": failure.format_message()})
            ctx.exit(failure.exit_code)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for section, entries in groupby(_COMMANDS, key=lambda entry: entry[0]):
            names = [name for _, _, names in entries for name in names]
            with formatter.section(section):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(200)) for name in names]
                )


def _load(name: str) -> click.Command:
    members = vars(import_module(f"cronlease.cli.{_MODULES[name]}")).values()
    return next(m for m in members if isinstance(m, click.Command) and m.name == name)


def _options_of(args: list[str]) -> list[str]:
    return args[: args.index("--")] if "--" in args else args


def _mentions(args: list[str], *flags: str) -> bool:
    return any(word in flags for word in _options_of(args))


def _with_remote_first(ctx: click.Context, args: list[str]) -> list[str]:
    """Click takes a group's option only before the command, and people type it anywhere."""
    words = _options_of(args)
    places = [place for place, word in enumerate(words) if word.partition("=")[0] == "--remote"]
    if not places:
        return args
    start = places[0]
    end = start + (2 if words[start] == "--remote" else 1)
    stage = "=".join(words[start:end]).partition("=")[2].strip()
    if not stage or stage.startswith("-") or places[1:] or ctx.obj:
        ctx.fail("Give --remote once, with the name of a stage, as in `--remote prod`.")
    return [f"--remote={stage}", *args[:start], *args[end:]]


def _in_stack(stage: str, arguments: list[str]) -> click.Command:
    """The deployed release reads the arguments, and no setting of this machine is looked at."""

    def forward() -> None:
        from cronlease.aws.remote import run_remote

        click.get_current_context().exit(run_remote(stage, arguments))

    return click.Command(arguments[0], callback=forward)


@click.group(
    "cronlease",
    cls=_Commands,
    context_settings={"help_option_names": list(_HELP)},
    epilog="Exit status: 0 fine, 1 it ran and something failed, 2 bad usage or settings.",
)
@click.option("--remote", metavar="STAGE", help="Run the command inside that deployed stack.")
@click.version_option(package_name="cronlease")
def main(remote: str | None) -> None:
    """Scheduled, per-user work on your own PostgreSQL.

    `run` and `tick` only count unless you add --live. New here? Try `cronlease demo`.
    """
