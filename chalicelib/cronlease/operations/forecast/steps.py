"""What a sequence would queue. Its people are read once, and moved on by the run's own rule."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from cronlease.engine.guards.duplicates import duplicates_among
from cronlease.engine.plan import Plan
from cronlease.engine.plan.progress import Person, Progress
from cronlease.engine.plan.steps import Steps
from cronlease.handlers.steps import period_of
from cronlease.operations.forecast.sources import INSTANT, WILL_FAIL, Planned, Scope, Source
from cronlease.store.enrolments import Record
from cronlease.store.reasons import DUPLICATE
from cronlease.store.shared_mailboxes import shared_among


class SequenceSource(Source):
    def __init__(self, scope: Scope, plan: Plan) -> None:
        super().__init__(scope, plan)
        assert isinstance(plan.recurrence, Steps)
        self._steps, now = plan.recurrence, self.job.now
        self._people: dict[str, Person] = {}  # by key, and by its one spelling
        self._waking: dict[datetime, dict[Person, None]] = defaultdict(dict)  # by slot
        self._blocked: dict[Person, None] = {}  # time alone may change what their row says
        self._queued: dict[tuple[str, str], Planned] = {}  # by period and key
        self._by_mailbox: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
        self._reads_the_time = self.reads("now") or self.reads("today")
        with plan.blaming_the_cohort():
            steps, who = self._steps, scope.who
            self._add(steps.keys_of(who) if who else steps.keys_to_look_at(now, scope.end), now)

    def queued(self) -> Iterable[tuple[datetime, Planned]]:
        for moment, item in super().queued():
            self._note_queued(item)
            yield moment, item

    def deferred(self, item: Planned) -> None:
        if (person := self._people.get(item.key)) and (record := person.records.get(item.period)):
            person.records[item.period] = record._replace(waited=True)

    def finished(self, item: Planned, moment: datetime) -> None:
        self._forget_queued(item.period, item.key)
        person = self._people.get(item.key)
        if person and (record := person.records.get(item.period)) and not record.finished_at:
            state = "failed" if item.skip == WILL_FAIL else "skipped" if item.skip else "sent"
            finished = record._replace(state=state, reason=item.skip, finished_at=moment)
            person.records[item.period] = finished
            # The next step is never due in the run that sent this one.
            self._wake(person, moment + INSTANT)

    def _new_items(self, moment: datetime, *, in_full: bool) -> list[Planned]:
        steps = self._steps
        if in_full and self._reads_the_time:
            who, entrants = self._scope.who, steps.entrants(moment, moment)
            self._add(steps.keys_of(who) if who else steps.keys_from([entrants], moment), moment)
            self._waking[moment] |= self._blocked
            self._blocked = {}
        people = list(self._waking.pop(moment, ()))
        if self._reads_the_time:
            rounds = {p.person: p.enrolment.round for p in people if p.enrolment}
            steps.people.look_at(people, rounds, moment)
        moves = [(person, steps.rules.advance(person, moment)) for person in people]
        held = self.held((move[0].key for move in moves if steps.is_entering(*move)), moment)
        moved = (self._apply(p, progress, moment) for p, progress in moves if p.key not in held)
        items = sorted(filter(None, moved), key=lambda item: (item.period, item.key))
        steps.rules = steps.rules._replace(watched_from=moment, has_run=True, edited=False)
        self._mark_duplicates(items, moment)
        for item in items:
            if item.skip:
                self.finished(item, moment)
        return [item for item in items if not item.skip]

    def _add(self, keys: Sequence[str], moment: datetime) -> None:
        """Reads those who are new here. Anybody who is not on their way may be entering again."""
        unknown = [key for key in keys if key not in self._people]
        self._rows_read = len(keys)
        for people in self._steps.people.read(unknown, self._steps.rules, moment):
            for person in people:
                spellings = (person.person, person.key, *(r.key for r in person.records.values()))
                self._people |= dict.fromkeys(spellings, person)
                self._wake(person, moment)
        for key in keys if len(unknown) < len(keys) else ():
            known = self._people.get(key)
            if known and not (known.enrolment and known.enrolment.step):
                self._wake(known, moment)

    def _apply(self, person: Person, progress: Progress, now: datetime) -> Planned | None:
        """Does to the person what a run would store. Returns the item that it would queue."""
        enrolment, row, had = progress.enrolment, person.row, person.enrolment
        person.enrolment = enrolment
        for period, reason, moment in progress.skips:
            if item := self._forget_queued(period, person.key):
                item.skip = reason
                self._wake(person, now + INSTANT)  # it stood in the way of their next step
            person.records[period] = Record("skipped", reason, moment, now, key=person.key)
        if not (enrolment and enrolment.step and enrolment.due_at and progress.lapses_at):
            if row and (
                row.entered_at > now or (had != enrolment and self.job.handler.reenter_after)
            ):
                self._wake(person, max(row.entered_at, now + INSTANT))
            return None
        self._wake(person, enrolment.due_at if enrolment.due_at > now else progress.lapses_at, now)
        if not (progress.is_due and row):
            if enrolment.due_at <= now and self._reads_the_time:
                self._blocked[person] = None
            return None
        period = period_of(enrolment.step, enrolment.round)
        step = self.job.handler.steps[self.job.handler.places[enrolment.step]]
        item = Planned(
            person.key, period, row.email, row.digest if step.reaches else None, row.zone
        )
        if step.kind == "mail":
            item.expires, item.skip = progress.lapses_at, WILL_FAIL if row.bad_address else None
        item.skip = progress.skip or item.skip
        person.records[period] = Record("pending", None, now, key=person.key)
        return item

    def _wake(self, person: Person, moment: datetime, after: datetime | None = None) -> None:
        if (not after or moment > after) and (slot := self.slot_from(moment)):
            self._waking[slot][person] = None

    def _mark_duplicates(self, items: Sequence[Planned], moment: datetime) -> None:
        """A run compares a new step with the others that are new or queued for the same mailbox."""
        for item in items:
            self._note_queued(item)
        new = {(item.period, item.key) for item in items}
        mailboxes = {(item.period, item.digest) for item in items if item.digest}
        rows = [
            (period, key, digest, (period, key) in new)
            for period, digest in mailboxes
            if len(keys := self._by_mailbox[period, digest]) > 1
            for key in keys
        ]
        shared = shared_among(self._database, rows) if rows else []
        for row in duplicates_among(self._scope.engine, self.plan, shared, moment):
            self._queued[row["period"], row["key"]].skip = DUPLICATE

    def _note_queued(self, item: Planned) -> None:
        self._queued[item.period, item.key] = item
        self._by_mailbox[item.period, item.digest][item.key] = None

    def _forget_queued(self, period: str, key: str) -> Planned | None:
        if item := self._queued.pop((period, key), None):
            keys = self._by_mailbox[period, item.digest]
            keys.pop(key, None)
            if not keys:
                del self._by_mailbox[period, item.digest]
        return item
