"""Dry runs. Every statement here reads, and a team's SQL runs in a read-only transaction."""

from collections.abc import Sequence
from datetime import datetime

from cronlease.engine.catalog import JobCatalog
from cronlease.engine.core import Engine
from cronlease.engine.guards.duplicates import duplicates_among, message_of, with_duplicates_marked
from cronlease.engine.job import Job
from cronlease.engine.obstacles import obstacles_to_a_live_call, waiting_in_words
from cronlease.engine.plan import LONGEST_QUERY_SECONDS, Plan, refusals
from cronlease.engine.policy import JobPolicy
from cronlease.engine.recheck import for_handler
from cronlease.engine.report import Report
from cronlease.engine.timetable import next_scheduled_run
from cronlease.errors import CronleaseError, QueryError
from cronlease.handlers.handler import Handler
from cronlease.mailer.content import content_warnings
from cronlease.store import queue, rates
from cronlease.store.candidates import Candidates, Survey, count_new, planned_rows, survey, together
from cronlease.store.database import BY_INDEX, Row
from cronlease.store.jobs import waiting_for_later
from cronlease.store.runs import RunStatus
from cronlease.store.sql import SQL

_LISTED = ("key", "period", "email", "bad_address")


class DryRunReport(Report):
    def __init__(self, job: str) -> None:
        super().__init__(job, dry_run=True)
        self.would_skip = 0  # of `would_claim`
        self.would_fail = 0  # of `would_claim`, because the address is none
        self.would_wait = 0  # of `would_claim`, because of the policy
        self.waiting = 0  # items that no run may take yet
        self.waiting_until: datetime | None = None  # when a run may take the first of them
        self.notes: list[str] = []  # true of a sound job too, unlike warnings

    def as_dict(self) -> dict[str, object]:
        own = ("would_skip", "would_fail", "would_wait", "waiting", "waiting_until", "notes")
        return super().as_dict() | {name: getattr(self, name) for name in own}

    def refuse(self, reason: str) -> None:
        self.status, self.would_claim = RunStatus.REFUSED, 0
        self.add_error(reason)


def dry_run(
    engine: Engine,
    name: str,
    *,
    as_of: datetime | None = None,
    seconds: float = LONGEST_QUERY_SECONDS,
) -> DryRunReport:
    """Never raises a CronleaseError: the report's `cause` says why there is no count."""
    report = DryRunReport(name[:80])
    try:
        catalog = JobCatalog(engine, as_of=as_of)
        job = catalog[name]
        report.job = job.name
        report.warn(*obstacles_to_a_live_call(catalog, job))
        if hold := catalog.hold(job):
            report.refuse(hold)
        else:
            plan = Plan(engine, job, seconds)
            with plan.blaming_the_cohort():
                _count(engine, plan, report)
            _add_notes(engine, plan, report)
    except CronleaseError as error:
        report.could_not(error, engine.describe(error))
    return report


def dry_run_of_next(
    engine: Engine, job: Job, *, seconds: float = LONGEST_QUERY_SECONDS
) -> DryRunReport:
    """A dry run at the moment when the schedule next fires, or now if it is due."""
    moment = next_scheduled_run(job)
    later = moment if moment and moment > job.now else None
    return dry_run(engine, job.name, as_of=later, seconds=seconds)


def sample(
    engine: Engine,
    name: str,
    *,
    as_of: datetime | None = None,
    limit: int = 20,
    offset: int = 0,
    seconds: float = 20,
) -> list[Row]:
    """Some items that a live run would claim.

    Each has its `key`, `period`, `email`, `skip` and `bad_address`, and the other `columns`.
    """
    job = JobCatalog(engine, as_of=as_of)[name]
    plan = Plan(engine, job, seconds)
    items = next_in_line(engine, plan, limit, offset)
    rows = _rows_of(plan, [(item["period"], item["key"]) for item in items])
    for item in items:
        row = for_handler(rows.get((item["period"], item["key"]), {}))
        item["email"] = item["email"] or row.get("email")  # a SQL or call job may name people too
        item["columns"] = {name: value for name, value in row.items() if name not in item}
    return items


def counted_twice(engine: Engine, jobs: Sequence[Job], *, seconds: float) -> int:
    """By how many the dry runs of these jobs overstate their total, as some share a handler."""
    surplus = 0
    for handler in {job.row.handler for job in jobs if not job.handler.enqueued}:
        sharing = [job for job in jobs if job.row.handler == handler]
        if len(sharing) > 1:
            each = [Plan(engine, job, seconds).candidates() for job in sharing]
            surplus += sum(count_new(engine.database, candidates).new for candidates in each)
            surplus -= count_new(engine.database, together(each)).new
    return surplus


def may_notify(handler: Handler) -> bool:
    """Whether work that is no mail itself may queue notices."""
    return bool(handler.function) or "enqueue" in (handler.statement or "").lower()


def next_in_line(engine: Engine, plan: Plan, limit: int, offset: int = 0) -> list[Row]:
    """What waits in the queue, and then what a run would seed."""
    job, database = plan.job, engine.database
    waiting = queue.first_waiting(database, job.row.id, job.now, offset + limit)
    rows, offset = waiting[offset:], max(0, offset - len(waiting))
    if len(rows) < limit:
        with plan.blaming_the_cohort():
            new = planned_rows(database, plan.candidates(), limit=limit - len(rows), offset=offset)
        for row in with_duplicates_marked(engine, plan, new):
            skip = row.skip and row.skip.rstrip()
            rows.append({name: getattr(row, name) for name in _LISTED} | {"skip": skip})
    return rows


def _count(engine: Engine, plan: Plan, report: DryRunReport) -> None:
    database, job, candidates = engine.database, plan.job, plan.due()
    if candidates.lookup.mail:
        found = survey(database, candidates)
    else:
        found = Survey(count_new(database, candidates))
    report.warn(*plan.warnings, *refusals.warnings(job, found.size))
    if refusal := refusals.refusal(job, found.size):
        report.refuse(refusal)
        return
    if candidates.hold:
        report.add_error(candidates.hold)
    count, recorded = found.size.new + _count_waiting(engine, job, candidates), candidates.skips
    count = _within_per_hour(engine, job, count, report)
    skipped = min(count, found.size.skipped + len(duplicates_among(engine, plan, found.shared)))
    report.would_claim = count + sum(recorded.values())
    report.would_skip = skipped + sum(recorded.values())
    report.would_fail = min(count - skipped, found.bad_addresses) * (job.handler.kind == "mail")
    if report.would_fail:
        report.warn(f"{report.would_fail:,} of these would fail, as their `email` is no address.")
    report.notes += plan.recurrence.notes(found.by_period, recorded)
    if count:
        _count_held(engine, plan, candidates, report)
    for row in _rows_of(plan, [found.example] if found.example else []).values():
        if message := message_of(engine, job, row):
            report.warn(*content_warnings(message, engine.settings.url("APP_URL")))


def _count_waiting(engine: Engine, job: Job, candidates: Candidates) -> int:
    if not (job.row.waiting_since or job.has_dead_run):
        return 0
    return queue.count_waiting(
        engine.database,
        job.row.id,
        job.now,
        run_died=job.has_dead_run,
        mail=job.handler.never_repeats,
        withdrawn=candidates.withdrawn,
    )


def _within_per_hour(engine: Engine, job: Job, count: int, report: DryRunReport) -> int:
    """How many of `count` items `per_hour` lets a run claim."""
    if per_hour := job.limits.per_hour:
        left = SQL(f"SELECT {queue.hourly_allowance(job.row.id, per_hour, job.now)} AS left")
        allowance: int = engine.database.run(BY_INDEX, left)[0][0]["left"]
        if allowance < count:
            report.warn(f"{count - allowance:,} more items would wait because of per_hour.")
        count = min(count, allowance)
    return count


def _rows_of(plan: Plan, identities: Sequence[tuple[str, str]]) -> dict[tuple[str, str], Row]:
    """A value that cannot be read fails one item of a live run, so it does not fail a dry run."""
    try:
        return plan.rows_of(identities) if plan.job.handler.cohort else {}
    except QueryError:
        return {}


def _count_held(engine: Engine, plan: Plan, candidates: Candidates, report: DryRunReport) -> None:
    policy = JobPolicy(engine, plan.job)
    count, first = policy.count_waiting(candidates)
    if first:
        report.would_wait = min(count, (report.would_claim or 0) - report.would_skip)
        report.notes.append(
            f"{report.would_wait:,} of these would wait because of the policy, the first until"
            f" {first.until.astimezone(engine.display_zone):%Y-%m-%d %H:%M %Z}."
            f" For that one, {policy.rule_in_words(first)}."
        )


def _add_notes(engine: Engine, plan: Plan, report: DryRunReport) -> None:
    job, handler = plan.job, plan.job.handler
    if handler.reaches_people:
        report.notes.append(f"Each person gets it {plan.recurrence.how_often}.")
    elif may_notify(handler):
        report.notes.append("It may queue notices, which the outbox mails. They are not counted.")
    report.waiting, report.waiting_until = waiting_for_later(engine.database, job.row.id, job.now)
    if report.waiting_until:
        report.notes.append(waiting_in_words(engine, report.waiting, report.waiting_until))
    rate = rates.name_of(None if handler.kind == "mail" else job.row.id)
    if until := rates.paused_until(engine.database, rate):
        report.warn(f"The other side has asked for a pause, until {until:%Y-%m-%d %H:%M %Z}.")
