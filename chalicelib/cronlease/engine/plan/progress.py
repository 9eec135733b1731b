"""How a person moves through a sequence. `Rules.advance` is the whole rule, and reads nothing.

A run stores what it returns. A dry run counts it, `explain` puts it into words, and the forecast
calls it again and again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from cronlease.engine.plan.place import passes, place_of, settles
from cronlease.engine.plan.step_times import Previous, StepTimes
from cronlease.handlers.handler import Handler
from cronlease.handlers.steps import Step, period_of
from cronlease.schedule.zones import resolve
from cronlease.store import reasons
from cronlease.store.enrolments import Ending, Enrolment, Record
from cronlease.store.sequences import CohortRow

_TOO_LATE = (reasons.MISSED, reasons.CAPPED, reasons.LAPSED, reasons.ABANDONED)
_REOPENED_BY_A_NEW_STEP = (Ending.FINISHED, Ending.LAPSED)


@dataclass(slots=True, eq=False)
class Person:
    """All that is known about one key."""

    person: str  # the key in its one spelling
    key: str  # as the cohort spells it
    enrolment: Enrolment | None
    elsewhere: bool = False  # another job on the same handler looks after them
    row: CohortRow | None = None  # None if they are not in the cohort
    records: dict[str, Record] = field(default_factory=dict)  # by period
    is_respelled: bool = False  # the cohort no longer spells the key as their enrolment does
    reached: Sequence[datetime] = ()  # the goal's latest `reached_at` so far, and any to come
    opted_out: bool = False  # after a step that was recorded before they had an enrolment


class Skip(NamedTuple):
    period: str
    reason: str
    moment: datetime


class Progress(NamedTuple):
    enrolment: Enrolment | None  # None if they have not entered
    skips: Sequence[Skip] = ()  # to be recorded
    lapses_at: datetime | None = None  # of the next step
    is_due: bool = False  # the next step is to be queued now
    skip: str | None = None  # why it would then be skipped


class Rules(NamedTuple):
    handler: Handler
    times: StepTimes
    zone: tzinfo  # for people who have none
    goal_span: timedelta
    # A step that had lapsed by then was never this sequence's to send. It is the last seed, or
    # else when the job was first published.
    watched_from: datetime
    has_run: bool  # `watched_from` is the last seed
    edited: bool  # the steps are not those that the enrolments were planned with

    def advance(self, person: Person, now: datetime) -> Progress:
        """Moves the person on as far as they get without anything being sent."""
        stored, enrolment = person.enrolment, self.round_of(person, now)
        if not enrolment or (stored and person.elsewhere and not person.row):
            return Progress(stored)
        if enrolment.ending and not (self.edited and enrolment.ending in _REOPENED_BY_A_NEW_STEP):
            return Progress(enrolment)
        progress = _Walk(self, person, enrolment, now).run()
        has_ended = not (progress.enrolment and progress.enrolment.step)
        return Progress(enrolment) if enrolment.ending and has_ended else progress

    def round_of(self, person: Person, now: datetime) -> Enrolment | None:
        """The person's enrolment, which is a new one if they are entering."""
        stored, row = person.enrolment, person.row
        entered_at = row.entered_at if row and row.in_sample and row.entered_at <= now else None
        if not stored and (begun := self.begun_at(person)):
            return Enrolment(1, min(begun, row.entered_at) if row else begun)
        if not (entered_at and self.may_begin(person, entered_at)):
            return stored
        if not stored:
            return Enrolment(1, entered_at)
        if stored.ending == Ending.NEVER_BEGAN and entered_at > stored.entered_at:
            return Enrolment(stored.round, entered_at)
        again = self.handler.reenter_after
        if stored.ending and again and entered_at >= stored.entered_at + again:
            return Enrolment(stored.round + 1, entered_at)
        return stored

    def may_begin(self, person: Person, entered_at: datetime) -> bool:
        """False if the first step had lapsed unseen, so publishing mails nobody from long ago."""
        first = self.handler.steps[0]
        due_at = self.times.due_at(first, Previous(entered_at), self.zone_of(person))
        return due_at + first.within > self.watched_from

    def begun_at(self, person: Person) -> datetime | None:
        """When they had their first step on record, as from an import or an earlier release."""
        had = (
            min(record.seeded_at, record.moment)
            for record in person.records.values()
            if record.reason == reasons.PASSED_OVER
            or record.state not in ("skipped", "failed")
            or record.is_open
        )
        return min(had, default=None)

    def zone_of(self, person: Person) -> tzinfo:
        return (person.row and resolve(person.row.zone or "")) or self.zone

    def obstacle(self, step: Step, row: CohortRow | None) -> str | None:
        """What keeps this step from the person as things stand, whatever the time."""
        if not row:
            return reasons.ABSENT
        if not row.in_sample:
            return reasons.UNSAMPLED
        if not row.wanted[self.handler.steps.index(step)]:
            return reasons.PASSED_OVER
        if not step.reaches:
            return row.skip
        return (row.stops and row.stops.get(step.reaches)) or row.mail_skip


class _Walk:
    """One person's way through the steps, from their place on record up to `now`."""

    def __init__(self, rules: Rules, person: Person, enrolment: Enrolment, now: datetime) -> None:
        self._rules, self._person, self._enrolment, self._now = rules, person, enrolment, now
        self._zone, self._skips = rules.zone_of(person), list[Skip]()
        place = place_of(rules.handler, enrolment, person.key, person.records)
        self._index, self._previous, self._entries = place
        imports = (r.seeded_at for _, _, r in self._entries if r.reason == reasons.IMPORTED)
        self._watched_from = now if enrolment.ending else max([rules.watched_from, *imports])

    def run(self) -> Progress:
        if ending := self._ending():
            return self._ended(ending, self._now)
        steps, due_at, ending = self._rules.handler.steps, self._planned(), Ending.FINISHED
        for index in range(self._index, len(steps)):
            outcome = self._at_step(index, due_at or self._due_at(steps[index]))
            if isinstance(outcome, Progress):
                return outcome
            due_at, ending = None, outcome
        return self._ended(ending, self._previous.moment if self._previous else self._now)

    def _at_step(self, index: int, due_at: datetime) -> Progress | Ending:
        """Either the person stays at this step, or it is over: then how it would end the round."""
        rules, now, row = self._rules, self._now, self._person.row
        step = rules.handler.steps[index]
        own = ((period, record) for period, place, record in self._entries if place == index)
        period, record = next(own, (period_of(step.name, self._enrolment.round), None))
        lapses_at = rules.times.lapses_at(step, due_at, self._watched_from)
        if record and record.finished_at and record.reason in _TOO_LATE:
            lapses_at = min(lapses_at, record.finished_at)
        obstacle, has_item = rules.obstacle(step, row), record and record.state != "skipped"

        if self._waits_for_another(index) or (record and _keeps_its_place(step, record, lapses_at)):
            return self._waiting(step, due_at, lapses_at)
        if lapses_at <= now:
            return self._lapse(step, period, record, obstacle, lapses_at)
        if self._has_just_missed_the_start():
            self._previous = Previous(now)
            return self._at_step(index, self._due_at(step))
        if due_at > now and record and record.can_be_withdrawn and rules.edited:
            self._skips.append(Skip(period, reasons.NOT_DUE, now))
        if due_at > now or has_item:
            return self._waiting(step, due_at, lapses_at)
        if obstacle and passes(rules.handler, obstacle, index == 0):
            self._skips.append(Skip(period, obstacle, now))
            self._previous = Previous(now, now, step.at)
            return Ending.FINISHED
        # As for any mail, a row that says to skip it is queued once, which records its reason.
        is_due = not obstacle or bool(row and row.in_sample and not record)
        return self._waiting(step, due_at, lapses_at)._replace(is_due=is_due, skip=obstacle)

    def _ending(self) -> Ending | None:
        """What has ended this round, whichever step is next.

        `store/step_rechecks.py` asks about the goal once more, just before a step goes.
        """
        person, entered_at, span = self._person, self._enrolment.entered_at, self._rules.goal_span
        if any(entered_at - span <= reached <= self._now for reached in person.reached):
            return Ending.GOAL
        if any(record.reason == reasons.LEFT_THE_COHORT for _, _, record in self._entries):
            return Ending.LEFT if len(self._entries) > 1 else Ending.NEVER_BEGAN
        if not person.enrolment and any(r.key.startswith("forgotten:") for *_, r in self._entries):
            return Ending.FORGOTTEN
        return Ending.OPTED_OUT if person.opted_out and not person.enrolment else None

    def _planned(self) -> datetime | None:
        """The next step's time, where the stored enrolment has a say in it."""
        rules, stored, row = self._rules, self._enrolment, self._person.row
        if not stored.due_at or self._index == len(rules.handler.steps):
            return None
        step, previous = rules.handler.steps[self._index], self._previous
        # The first wait counts from the present `entered_at`, such as when a user was last seen.
        has_moved = row and row.entered_at != stored.entered_at and not (previous or self._entries)
        if row and has_moved and rules.may_begin(self._person, row.entered_at):
            self._enrolment = stored._replace(entered_at=row.entered_at)
            return None
        if rules.edited:
            # A wait that was cut short ends at the edit, and not so long ago that its step lapsed.
            due_at = max(self._due_at(step), min(self._now, stored.due_at))
            return rules.times.aligned(step, due_at, self._zone)
        if (stored.step, stored.since) != (step.name, previous and previous.moment):
            return None
        # Somebody who has moved to another zone since then waits for the `at` there.
        return rules.times.aligned(step, stored.due_at, self._zone) if row else stored.due_at

    def _due_at(self, step: Step) -> datetime:
        previous = self._previous or Previous(self._enrolment.entered_at)
        return self._rules.times.due_at(step, previous, self._zone)

    def _waits_for_another(self, index: int) -> bool:
        """An earlier step is queued again, or under way. One that was removed is withdrawn."""
        others = [each for each in self._entries if each.record.is_open and each.place != index]
        for entry in [e for e in others if e.place is None and e.record.can_be_withdrawn]:
            self._skips.append(Skip(entry.period, reasons.NOT_DUE, self._now))
            self._entries.remove(entry)
            others.remove(entry)
        return bool(others)

    def _has_just_missed_the_start(self) -> bool:
        """Their next wait begins now, so that `retry --missed` can still send the first step."""
        has_missed = self._skips and self._skips[-1].reason == reasons.MISSED
        is_past = self._previous and self._previous.moment < self._now
        return bool(has_missed and is_past and not self._has_begun)

    @property
    def _has_begun(self) -> bool:
        return any(
            settles(self._rules.handler, record, place) for _, place, record in self._entries
        )

    def _lapse(
        self, step: Step, period: str, record: Record | None, obstacle: str | None, moment: datetime
    ) -> Progress | Ending:
        """Records why a step never went. The next wait counts from the moment that it lapsed.

        A step that the last run left waiting, as for a weekly slot or for an earlier step that was
        retried, had not lapsed by then. Otherwise the steps behind it would lapse with no chance.
        """
        is_barred = obstacle and not passes(self._rules.handler, obstacle)
        if is_barred and not self._previous and (not record or record.state == "skipped"):
            return self._ended(Ending.NEVER_BEGAN, self._now)
        is_unseen = moment <= self._watched_from
        if self._rules.has_run and step.name == self._enrolment.step:
            is_unseen, moment = False, max(moment, self._rules.watched_from)
        self._previous = Previous(moment)
        too_late = reasons.LAPSED if is_unseen else reasons.MISSED
        if record and record.is_open:
            self._skips.append(Skip(period, reasons.CAPPED if record.waited else too_late, moment))
        elif not record or (
            record.state == "skipped" and record.reason not in (*_TOO_LATE, obstacle)
        ):
            self._skips.append(Skip(period, obstacle or too_late, moment))
        return Ending.LAPSED if is_unseen else Ending.FINISHED if self._person.row else Ending.LEFT

    def _waiting(self, step: Step, due_at: datetime, lapses_at: datetime) -> Progress:
        at, since = self._enrolment, self._previous.moment if self._previous else None
        enrolment = Enrolment(at.round, at.entered_at, since, step.name, due_at)
        return Progress(enrolment, self._skips, lapses_at)

    def _ended(self, ending: Ending, at: datetime) -> Progress:
        queued = [period for period, _, record in self._entries if record.can_be_withdrawn]
        if ending is Ending.LAPSED:  # the ending says it all, so no step needs a record
            self._skips = [skip for skip in self._skips if skip.period in queued]
        elif ending is Ending.GOAL:
            self._skips += [Skip(period, reasons.LEFT_THE_COHORT, at) for period in queued]
        ended = self._enrolment._replace(step=None, due_at=None, ending=ending, ended_at=at)
        return Progress(ended, self._skips)


def _keeps_its_place(step: Step, record: Record, lapses_at: datetime) -> bool:
    """A step does not lapse while it is under way, or after an operator has sent it late.

    Nor does a SQL or call step once it is queued. If it runs out of attempts, it waits for `retry`.
    """
    if step.kind != "mail":
        return record.state != "skipped" and not record.pruned
    return record.state == "sending" or (record.is_open and record.seeded_at >= lapses_at)
