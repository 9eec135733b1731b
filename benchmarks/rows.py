"""The rows of the table: the work, the contenders with their best settings, and the goal."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from benchmarks import trials, workloads
from benchmarks.arena import IN_FLIGHT, MAIL_SECONDS
from benchmarks.trials import Entry, Sample, Trial
from benchmarks.workloads import Workload


class Row(NamedTuple):
    title: str
    workload: Workload
    count: int
    entries: tuple[Entry, ...]
    goal: float  # times as fast as the best of the others; for duplicates, the most allowed
    measure: Callable[[Trial], Sample] = trials.rate
    unit: Literal["/s", " ms", " twice"] = "/s"
    far: bool = False
    ceiling: float | None = None  # the goal is also to reach 90% of this
    fewest: int = 10  # however small the scale


def _cronlease(job: str, label: str = "cronlease", **order: object) -> Entry:
    return Entry(label, "cronlease", {"task": job, **order})


def _pgqueuer(task: str, count: int | None = None, **settings: object) -> Entry:
    best = {"task": task, "pool": 4, "batch_size": 1000, "tasks": None, "effect_pool": 8}
    return Entry("pgqueuer", "pgqueuer", best | settings, count)


def _procrastinate(task: str, count: int | None = None, **settings: object) -> Entry:
    best = {"task": task, "pool": 4, "tasks": 16, "effect_pool": 4}
    return Entry("procrastinate", "procrastinate", best | settings, count)


def _noop(count: int, procrastinate_count: int, *, far: bool = False) -> Row:
    entries = (
        _cronlease("noop-sql", "`sql` function"),
        _pgqueuer("noop", batch_size=4000 if far else 1000),
        _cronlease("noop-call", "`call` per item"),
        _procrastinate("noop", procrastinate_count, **({"pool": 16, "tasks": 64} if far else {})),
    )
    title = "No-op, database 1 ms away" if far else "No-op"
    return Row(title, workloads.NOTHING, count, entries, goal=2, far=far)


def _effect(keys: str, workload: Workload) -> Row:
    task = f"credit-{keys.lower()}"
    entries = (_cronlease("credit"), _pgqueuer(task, **_WRITING), _procrastinate(task, 3000))
    return Row(f"One SQL effect each, {keys} keys", workload, 20_000, entries, goal=6)


# Unbounded, pgqueuer picks the whole queue at once, and sends heartbeats for all that wait.
_WRITING = {"tasks": 4000}
_POSTING = {"batch_size": 100, "tasks": 500}
_NUDGES = (_cronlease("stalled-signup-nudge"), _pgqueuer("nudge", **_POSTING))
_BATCHES = _pgqueuer("newsletter-batches", jobs=workloads.NEWSLETTER_BATCHES, **_POSTING)

ROWS = {
    "noop": _noop(20_000, 20_000),
    "noop-large": _noop(200_000, 5000),
    "far": _noop(20_000, 1000, far=True),
    "far-large": _noop(200_000, 1000, far=True),
    "effect": _effect("bigint", workloads.CREDITS),
    "effect-uuid": _effect("UUID", workloads.UUID_CREDITS),
    "rollover": Row(
        "`rollover`, through the command",
        workloads.ROLLOVER,
        100_000,
        (Entry("cronlease", "command", {"task": "rollover"}), _pgqueuer("rollover", **_WRITING)),
        goal=5,
        measure=trials.rate_of_whole_process,
    ),
    "mail": Row(
        "One personal mail each",
        workloads.NUDGE,
        20_000,
        _NUDGES,
        goal=1,
        ceiling=IN_FLIGHT / MAIL_SECONDS,
    ),
    "newsletter": Row(
        "Newsletter",
        workloads.NEWSLETTER,
        200_000,
        (
            _cronlease("newsletter"),
            _pgqueuer("newsletter", 10_000, **_POSTING)._replace(label="pgqueuer, one by one"),
            _BATCHES._replace(label="pgqueuer, a job per 1,000", judged=False),
        ),
        goal=15,
    ),
    "idle": Row(
        f"Idle tick, {len(workloads.ZONES)} zones",
        workloads.SERVED,
        1_000_000,
        (
            _cronlease("morning", "new process", trigger="schedule"),
            Entry("loading everyone", "python", {}),
            _cronlease("morning", "warm process", trigger="schedule", warm=True),
            _cronlease("morning", "hourly full pass", trigger="schedule", full_pass=True)._replace(
                judged=False
            ),
        ),
        goal=100,
        measure=trials.idle_milliseconds,
        unit=" ms",
    ),
    "kill": Row(
        "Mailed twice after `kill -9`",
        workloads.NUDGE,
        3000,
        (*_NUDGES, _procrastinate("nudge", tasks=IN_FLIGHT)),
        goal=0,
        measure=trials.duplicates_after_kill,
        unit=" twice",
        fewest=300,
    ),
}
