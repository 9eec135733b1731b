"""One command, with its output in a file, since holding that would count as its memory."""

from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from benchmarks.contenders.orders import answer, read_order
from benchmarks.contenders.with_cronlease import import_what_a_run_imports_late
from cronlease.cli import main as cronlease


def main() -> None:
    order = read_order()
    import_what_a_run_imports_late()

    def run() -> dict[str, object] | None:
        with Path(order.output).open("w") as file, redirect_stdout(file), redirect_stderr(file):
            try:
                cronlease(order.arguments)
            except SystemExit as ending:
                return {"status": ending.code or 0}

    answer(run)


if __name__ == "__main__":
    main()
