"""The `cronlease` command. Each subcommand's module is imported only when it is used."""

import gc
from importlib import import_module

import click

from cronlease.errors import CronleaseError, did_you_mean

_STATE_COMMANDS = ("publish", "unpublish", "pause", "resume", "trash", "delete", "release")
# The sections of the help. To add a command, name it here and define it in a module of that name.
_SECTIONS = {
    "Start": ("init", "demo", "serve", "migrate", "doctor"),
    "Run": ("run", "tick", "preview", "forecast", "diff", "backfill"),
    "Watch": ("list", "runs", "health", "items", "explain", "stats"),
    "Change jobs": ("create", "edit", "adopt", *_STATE_COMMANDS),
    "Put things right": ("retry", "import-sent", "forget", "suppress"),
    "Ship": ("package", "deploy"),
}
_NAMES = [name for names in _SECTIONS.values() for name in names]
_SHARED_MODULES = dict.fromkeys(_STATE_COMMANDS, "states")
_LOCAL_ONLY = ("init", "demo", "serve", "diff", "package", "deploy")
_HELP = ("-h", "--help")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _NAMES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not ctx.resilient_parsing:
            if name not in _NAMES:
                ctx.fail(f"There is no command {name[:40]!r}.{did_you_mean(name[:40], _NAMES)}")
            if name in _LOCAL_ONLY and (ctx.params["remote"] is not None or ctx.obj):
                ctx.fail(f"`{name}` works on this machine only. Drop --remote.")
        if ctx.params["remote"] is not None and not _mentions(args, *_HELP):
            from cronlease.cli.remote import in_stack

            return name, in_stack(ctx.params["remote"], _load(name), args), []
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
        width = max(map(len, _NAMES))
        for section, names in _SECTIONS.items():
            with formatter.section(section):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(200)) for name in names]
                )


def _load(name: str) -> click.Command:
    module = _SHARED_MODULES.get(name, name.replace("-", "_"))
    members = vars(import_module(f"cronlease.cli.{module}")).values()
    return next(m for m in members if isinstance(m, click.Command) and m.name == name)


def _options_of(args: list[str]) -> list[str]:
    return args[: args.index("--")] if "--" in args else args


def _mentions(args: list[str], *flags: str) -> bool:
    return any(word in flags for word in _options_of(args))


def _with_remote_first(ctx: click.Context, args: list[str]) -> list[str]:
    """Moves `--remote` to the front, the only place where Click takes a group's option."""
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
    # At Python's default, a forecast spends a fifth of its time searching items for cycles.
    gc.set_threshold(50_000)
