"""A sequence: each person has an enrolment, and their next step's name is the period.

A run looks only at those whose enrolment may change: new entrants, those with a step due, and those
who reached the goal. `progress.py` says what becomes of each.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from cronlease.engine.caching import cached_property
from cronlease.engine.core import Engine
from cronlease.engine.job import Job
from cronlease.engine.plan import refusals, step_words
from cronlease.engine.plan.enrolling import Changes, Due, Enrolling
from cronlease.engine.plan.people import People
from cronlease.engine.plan.place import settles
from cronlease.engine.plan.progress import Person, Progress, Rules
from cronlease.engine.plan.recurrence import Outlook
from cronlease.engine.plan.step_times import StepTimes
from cronlease.errors import QueryError
from cronlease.handlers.steps import Step, period_of, step_and_round
from cronlease.schedule.local import zone_warnings
from cronlease.store import enrolments, rechecks, sqlstates, step_rechecks
from cronlease.store.candidates import Candidates
from cronlease.store.cohorts import Cohort, Part, Shape, Who, column_types, shape_of
from cronlease.store.database import BY_INDEX
from cronlease.store.goals import MOMENT_TYPES, Goal
from cronlease.store.items import Item
from cronlease.store.sql import SQL, bind, literal
from cronlease.store.transitions.skip_steps import SkippedStep

_DAY = timedelta(days=1)

Moves = list[tuple[Person, Progress]]


class Steps(Enrolling):
    has_late_items = True
    how_often = "once for each step"

    def __init__(self, engine: Engine, job: Job, seconds: float) -> None:
        super().__init__(engine, job, seconds)
        self.stays_due = min(step.within for step in job.handler.steps)
        self._warnings: list[str] = []  # filled in as people's zones are read

    @cached_property
    def shape(self) -> Shape:
        own = self._own_shape
        columns = tuple(dict.fromkeys((*own.columns, "round")))
        return own._replace(columns=columns, period=SQL("c.period"))

    @cached_property
    def people(self) -> People:
        goal = self.handler.goal and self.bound(self.handler.goal, self.job.now)
        described = Goal.describe(self.engine.database, SQL(goal)) if goal else None
        return People(self, self._own_shape, described)

    @cached_property
    def rules(self) -> Rules:
        job, row, goal = self.job, self.job.row, self.people.goal
        is_published, watched_from = job.state == "published", self.last_seen_everybody()
        return Rules(
            self.handler,
            StepTimes(job.cron, job.zone, self.engine.policy, published=is_published),
            job.zone,
            goal.span if goal else timedelta(0),
            watched_from,
            has_run=watched_from == row.seeded_at,
            edited=row.planned_steps not in (None, self._fingerprint),
        )

    def check(self) -> list[str]:
        queries = self.people.queries(self.job.now)
        for step, when in zip(self.handler.steps, queries.conditions, strict=True):
            try:
                if step.when:
                    column_types(self.engine.database, queries.where(when))
            except QueryError as error:
                if error.sqlstate in sqlstates.LOCK_CONFLICT:
                    raise
                problem = f"the when= of the step {step.name!r} is no condition on its columns"
                raise QueryError(f"{problem}: {error}") from None
        return self._warnings

    def schedule_problem(self) -> str | None:
        return step_words.unmet_time(self.job)

    def rows(self, at: datetime, slot: datetime, who: Who | None) -> Candidates:
        """The steps that are due, with the statements that bring the enrolments up to date."""
        row = self.job.row
        candidates = self.candidates_of(map(self._changes, self.moves(at, who)))
        planned = enrolments.mark_planned(row.id, self._fingerprint, at, row.planned_at)
        return candidates._replace(writes=[*candidates.writes, planned])

    def moves(self, at: datetime, who: Who | None = None) -> Iterator[Moves]:
        """What becomes of each person whose enrolment may change at this moment, or of `who`."""
        keys = self.keys_of(who) if who else self.keys_to_look_at(at, at)
        for people in self.people.read(keys, self.rules, at):
            yield [(p, self.rules.advance(p, at)) for p in people if p.key not in self.held]

    def takes_in(self, keys: Sequence[str] | None, at: datetime, slot: datetime) -> list[str]:
        return self.keys_from([self.entrants(at, at, Who(keys) if keys else None)], at)

    def is_entering(self, person: Person, progress: Progress) -> bool:
        """Somebody with a step on record has entered, even if they have no enrolment yet."""
        stored, coming = person.enrolment, progress.enrolment
        if stored and coming:
            return bool(stored.ending) and coming.entered_at != stored.entered_at
        return bool(coming) and not self.rules.begun_at(person)

    def keys_to_look_at(self, at: datetime, until: datetime) -> list[str]:
        """Those whose enrolment may change between the two moments, if the tables stay the same."""
        people, row, steps = self.people, self.job.row, self.handler.steps
        queries, rules = people.queries(at), self.rules
        wanted = [self.entrants(at, until)]
        # An import, or a release from before enrolments, may have recorded steps for anybody.
        recount = row.planned_at != row.seeded_at or not row.planned_at
        if recount or self.job.memory.rehearsal_from:
            wanted.append(queries.on_record())
        if rules.edited:
            wanted.append(queries.finished_since(at - sum(map(_span, steps), _DAY)))
        if recount or rules.edited or until > at:
            wanted.append(queries.open())
        else:
            wanted += [queries.due(), *people.at_the_goal(queries)]
        return self.keys_from(wanted, at)

    def keys_from(self, queries: Sequence[SQL], at: datetime) -> list[str]:
        return list(self.read(self.people.queries(at).keys_of_any(queries))[0]["keys"])

    def entrants(self, at: datetime, until: datetime, who: Who | None = None) -> SQL:
        """The query for those who enter by `until`, and whose first step has not lapsed unseen."""
        earliest = self.rules.watched_from - _span(self.handler.steps[0])
        queries, again = self.people.queries(at), self.handler.reenter_after
        queries = queries._replace(cohort=who.rows(queries.cohort)) if who else queries
        return queries.entrants(earliest, until, self.people.in_sample, again)

    def everybody(self, at: datetime, slot: datetime) -> Cohort:
        """Each step for each person, whether it is due or not."""
        queries, names = self.people.queries(at), [step.name for step in self.handler.steps]
        query = bind(
            "SELECT %(own)s, _step AS period%(round)s FROM (%(cohort)s) c, unnest(%(names)s) _step",
            own=queries.own_columns,
            round=SQL("" if "round" in queries.shape.columns else ", 1 AS round"),
            cohort=queries.cohort,
            names=SQL(f"{literal(names)}::text[]"),
        )
        return Cohort(self.shape, [Part(query)])

    def source(self, items: Sequence[Item], now: datetime) -> rechecks.Source:
        people, handler, asked = self.people, self.handler, []
        for item in items:
            name, its_round = step_and_round(item.period)
            step, place = handler.step_of(name), handler.places.get(name)
            reach = step.reaches if step else None
            asked.append(
                step_rechecks.Asked(item, step.name if step else name, its_round, place, reach)
            )
        keys, goal = [item.key for item in items], people.goal
        reached = goal and (people.reached(now, None, keys), goal.span)
        statement = step_rechecks.rows_of(people.queries(now), asked, handler.places, reached)
        return rechecks.Source(statement, self.shape.columns)

    @cached_property
    def suppression(self) -> SQL:
        cases = (f"WHEN {literal(way)} THEN {why}" for way, why in self.people.stops.items())
        return SQL(f"CASE c._reach {' '.join(cases)} END")

    def notes(self, due: Mapping[str, int], skips: Mapping[str, int]) -> list[str]:
        return step_words.notes(self.job, due, skips)

    def after_run(self, now: datetime) -> None:
        """Moves on those who have just had a step, which leaves the next run nothing to read."""
        queries, rules = self.people.queries(now), self.rules._replace(edited=False)
        for people in self.people.read(self.keys_from([queries.due()], now), rules, now):
            moves = [(person, rules.advance(person, now)) for person in people]
            changes = self._changes([move for move in moves if not move[1].skips])
            if writes := changes.statements(self.handler.names, self.job.row.id):
                self.engine.database.run(BY_INDEX, *writes)

    def outlook(self, who: Who, keys: Sequence[str]) -> list[Outlook]:
        theirs = Who(sorted({*self.keys_of(who), *keys}))
        moves = (move for chunk in self.moves(self.job.now, theirs) for move in chunk)
        return [
            found for move in moves if (found := step_words.outlook(self.rules, self.job, *move))
        ]

    def waiting_at_each_step(self) -> dict[str, int]:
        """How many people have each step as their next, as the next run will store it."""
        counts = Counter[str | None]()
        if not self.job.memory.rehearsal_from:
            counts.update(enrolments.count_by_step(self.engine.database, self.handler.names))
        for moves in self.moves(self.job.now):
            counts.subtract(person.enrolment.step for person, _ in moves if person.enrolment)
            counts.update(progress.enrolment.step for _, progress in moves if progress.enrolment)
        return {step.name: counts[step.name] for step in self.handler.steps}

    @cached_property
    def _own_shape(self) -> Shape:
        types = column_types(self.engine.database, self.bound(self.text, self.job.now))
        if "key" not in types or types.get("entered_at") not in MOMENT_TYPES:
            problem = "it must return `key`, and a timestamp as `entered_at`"
            raise QueryError(problem, sqlstates.WRONG_TYPE)
        if "period" in types:
            raise QueryError("in a sequence the step is the period; drop the `period` column")
        return shape_of(types, mail=True)

    @cached_property
    def _fingerprint(self) -> str:
        steps = [(step.names, step.after, step.at) for step in self.handler.steps]
        return hashlib.sha256(repr((sorted(self.handler.names), steps)).encode()).hexdigest()[:16]

    def _changes(self, moves: Moves) -> Changes:
        changes, steps = Changes(), self.handler.steps
        changes.newcomers = [move[0].key for move in moves if self.is_entering(*move)]
        for person, (enrolment, skips, lapses_at, is_due, skip) in moves:
            row, email = person.row, person.row and person.row.email
            if enrolment and (enrolment != person.enrolment or person.is_respelled):
                changes.enrolments.append((person.person, person.key, enrolment))
            for period, reason, moment in skips:
                record = person.records.get(period)
                key = record.key if record else person.key
                changes.skipped.append(
                    SkippedStep(period, key, email, reason, moment, bool(record))
                )
            if row and row.stops:
                changes.opted_out.append((person.key, email))
            if row and enrolment and is_due:
                step = steps[self.handler.places[enrolment.step or ""]]
                due = Due(person.key, period_of(step.name, enrolment.round), None, row.zone, skip)
                due = due._replace(email=email) if step.reaches else due
                changes.due.append(
                    due._replace(expires_at=lapses_at) if step.kind == "mail" else due
                )
        changes.refusal = self._repeated_step(
            [move for move in moves if move[1].is_due and not move[1].skip]
        )
        if any(step.at for step in steps):
            zones = sorted({person.row.zone or "" for person, _ in moves if person.row})
            self._warnings[:] = self._warnings or zone_warnings(zones, self.job.timezone)
        return changes

    def _repeated_step(self, going: Moves) -> str | None:
        """The refusal, if a step is due for somebody whose last mail may be that step, renamed."""
        origins = self.job.memory.step_origins
        for person, progress in going if any(origins.values()) else ():
            had = {
                period: record
                for period, record in person.records.items()
                if settles(self.handler, record, None)
            }
            last = max(had, key=lambda p: (had[p].moment, had[p].state != "skipped"), default=None)
            if last and had[last].state != "skipped" and progress.enrolment:
                name = step_and_round(last)[0]
                if name in origins[progress.enrolment.step or ""] and not self.handler.step_of(
                    name
                ):
                    return refusals.renamed_step(self.job, name)
        return None


def _span(step: Step) -> timedelta:
    """The longest time from the step before until this one lapses, with a change of the clocks."""
    return step.after + step.within + (_DAY + timedelta(hours=2)) * bool(step.at)
