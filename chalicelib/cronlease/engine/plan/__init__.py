"""Who is due? One answer, for a run, a dry run, `explain`, `preview`, `doctor` and the forecast.

A job's recurrence gives its rows at a moment. `Plan.candidates` adds what decides the standing of
each: the ledger, the opt-outs, the sample and the guard `widened`. `Plan.due` adds the guards that
may refuse all.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from cronlease.engine.caching import cached_property
from cronlease.engine.core import Engine
from cronlease.engine.job import Job
from cronlease.engine.plan import refusals
from cronlease.engine.plan.recurrence import Outlook
from cronlease.engine.plan.recurrences import recurrence_of
from cronlease.engine.plan.widening import HELD, Widening
from cronlease.engine.slots import slot_by_hand
from cronlease.engine.versions import trial_of
from cronlease.errors import QueryError
from cronlease.mailer.address import ascii_domain
from cronlease.store import narrowing, rechecks, sqlstates
from cronlease.store.candidates import Candidates, PlannedRow, count_new, new_keys, planned_rows
from cronlease.store.cohorts import Cohort, Part, Who, read_identities
from cronlease.store.database import Row
from cronlease.store.items import Item
from cronlease.store.lifts import lifted_since
from cronlease.store.repeats import Guards
from cronlease.store.shared_mailboxes import DAYS_COMPARED

LONGEST_QUERY_SECONDS = 600

_CHANGE_OVERLAP = timedelta(minutes=15)  # longer than a host's transaction should ever be
_A_MOMENT = timedelta(seconds=1, microseconds=1001)


def with_address(address: str) -> Who:
    return Who(spellings=sorted({address, ascii_domain(address)}))


class Plan:
    def __init__(self, engine: Engine, job: Job, seconds: float) -> None:
        """Raises QueryError if the job's SQL does not suit its recurrence."""
        self.job, self.seconds = job, seconds
        self._database, self._handler = engine.database, job.handler
        self.recurrence = recurrence_of(engine, job, seconds)
        self.widening = Widening(job, seconds)
        with self.blaming_the_cohort():
            self.shape = self.recurrence.shape
            self.warnings = self.recurrence.check()

    def candidates(
        self, at: datetime | None = None, slot: datetime | None = None, who: Who | None = None
    ) -> Candidates:
        """The job's rows at a moment. By default that is now, as for a call by hand."""
        at = at or self.job.now
        slot = slot or slot_by_hand(at)
        return self._holding(lambda: self.recurrence.rows(at, slot, who), at, slot, who)

    def due(
        self, at: datetime | None = None, slot: datetime | None = None, *, scheduled: bool = False
    ) -> Candidates:
        """What a run seeds. With `changed_at`, a scheduled run reads less to find the same."""
        at = at or self.job.now
        slot = slot or slot_by_hand(at)
        return self._holding(lambda: self._guarded(at, slot, scheduled=scheduled), at, slot)

    def held(
        self, keys: Collection[str], at: datetime, slot: datetime, who: Who | None
    ) -> Collection[str]:
        """Of the keys that a run would take in, those that it leaves. That depends on everybody."""
        widening = self.widening
        is_open = who and widening.is_watching and not widening.trial.hold
        if is_open and widening.comparison.added(keys, at, slot):
            self.candidates(at, slot)
        return widening.held(keys, at, slot)

    def refusal(self) -> str | None:
        """Why a run would now refuse the cohort, since it would serve people again."""
        memory = self.job.memory
        is_settled = self.fingerprint == memory.checked_cohort and not memory.vanished
        if not self._handler.cohort or (is_settled and not any(memory.step_origins.values())):
            return None
        with self.blaming_the_cohort():
            rows = self._guarded(self.job.now, slot_by_hand(self.job.now))
            return refusals.repeat_refusal(self.job, count_new(self._database, rows))

    def rows(self, who: Who, at: datetime | None = None) -> list[PlannedRow]:
        """One person's rows, whatever their standing."""
        with self.blaming_the_cohort():
            return planned_rows(self._database, self.candidates(at, who=who), only_new=False)

    def outlook(self, who: Who, keys: Sequence[str]) -> list[Outlook] | None:
        """As `Recurrence.outlook`, for a person who may be held."""
        with self.blaming_the_cohort():
            found = self.recurrence.outlook(who, keys)
        held = self.candidates(who=who).held if found and self.widening.is_watching else ()
        return found and [
            Outlook(each.key, each.email, "held", HELD) if each.key in held else each
            for each in found
        ]

    def recheck(self, items: Sequence[Item], now: datetime, seconds: float) -> list[Row]:
        """The row of each item that is still in the cohort, with its `_id` and `_skip` reason."""
        with self.blaming_the_cohort():
            source = self.recurrence.source(items, now)
            rows = rechecks.read(self._database, source, self.recurrence.suppression, seconds)
        return self.recurrence.folded(rows)

    def rows_of(
        self, identities: Collection[tuple[str, str]], at: datetime | None = None
    ) -> dict[tuple[str, str], Row]:
        """Like `recheck`, by period and key, for rows that may have no item yet."""
        wanted = list(identities)
        items = [Item(-1 - place, 0, *identity) for place, identity in enumerate(wanted)]
        rows = self.recheck(items, at or self.job.now, self.seconds) if items else []
        return {wanted[-1 - row["_id"]]: row for row in rows}

    @cached_property
    def partial_since(self) -> datetime | None:
        """When the last seed was, if this one may skip what that saw; None for a full pass.

        It is decided once, so that a partial seed is never recorded as a full one.
        """
        row = self.job.row
        if not (self._narrows and row.seeded_at and row.fully_seeded_at):
            return None
        is_recent = self.job.now - row.fully_seeded_at < self.recurrence.full_pass_every
        is_complete = is_recent and not lifted_since(self._database, row.fully_seeded_at)
        return row.seeded_at if is_complete else None

    @property
    def fingerprint(self) -> str:
        """Changes with any edit that could give the rows other keys or periods."""
        parts = (self.recurrence.text, self.shape.types, *self.recurrence.identifying_options)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @contextmanager
    def blaming_the_cohort(self) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            name, fix = self._handler.name, ""
            blame = f"The cohort of {name} failed: "
            if not self._handler.cohort or str(error).startswith(blame):
                raise
            if error.sqlstate in sqlstates.MISSING_TABLE_OR_COLUMN:
                fix = (
                    " Correct it, or fit a shipped handler to your tables in your CRON_JOBS file:"
                    f' `mine = {name.replace("-", "_")}.replace(cohort="SELECT …")`.'
                )
            elif "operator does not" in str(error) and "cronlease.history" in self.recurrence.text:
                fix = " The history's key and period are text: write `h.key = u.id::text`."
            elif "row-level security" in str(error):
                fix = " Connect as the table's owner, or as a role with BYPASSRLS."
            raise QueryError(f"{blame}{str(error).rstrip('.')}.{fix}", error.sqlstate) from None

    def _holding(
        self, ask: Callable[[], Candidates], at: datetime, slot: datetime, who: Who | None = None
    ) -> Candidates:
        """Asks again without those who are held. Rows that repeat old work are refused whole."""
        with self.blaming_the_cohort():
            found = ask()
            if self.widening.is_watching:
                size, keys = new_keys(self._database, found)
                if not (size.reshaped or size.renamed_from) and (
                    held := self.held(keys, at, slot, who)
                ):
                    self.recurrence.held = held
                    found = ask()._replace(held=held, hold=self.widening.trial.hold)
                    self.recurrence.held = ()
        return found._replace(writes=[*found.writes, *self.widening.writes()], is_small=bool(who))

    def _guarded(self, at: datetime, slot: datetime, *, scheduled: bool = False) -> Candidates:
        job, candidates = self.job, self.recurrence.rows(at, slot, None)
        if not self._handler.cohort:
            return candidates
        if scheduled and self._narrows:
            cohort = Cohort(self.shape, self._unseen_parts(at, candidates.cohort))
            candidates = candidates._replace(cohort=cohort, narrowed_days=DAYS_COMPARED)
        edited = self.fingerprint != job.memory.checked_cohort
        if edited and self._handler.reaches_people:
            candidates = self._unless_unsteady(candidates, at, slot)
        guards = Guards(
            own_period=self.shape.period is not None,
            edited=edited,
            vanished=job.memory.vanished_names,
            has_list=bool(job.handler.lists and candidates.lookup.mail),
            is_mail=job.handler.kind == "mail",
        )
        return candidates._replace(guards=guards)

    def _unless_unsteady(self, found: Candidates, at: datetime, slot: datetime) -> Candidates:
        """Refuses a cohort that has rows a moment from `at`, and none of those that it had then.

        That moment is in the same minute, so a date or a truncated time stays as it is.
        """
        database, seconds = self._database, self.seconds
        sample = read_identities(database, self.recurrence.everybody(at, slot), seconds)
        keys = [row["_key"] for row in sample if row["_key"] is not None]
        if not keys:
            return found._replace(is_empty=found.is_empty or not sample)
        other = self.recurrence.everybody(at + _A_MOMENT * (1 if at.second < 30 else -1), slot)
        if any(row in sample for row in read_identities(database, other, seconds, keys)):
            return found
        is_unsteady = bool(read_identities(database, other, seconds))
        return found._replace(refusal=refusals.UNSTEADY) if is_unsteady else found

    @property
    def _narrows(self) -> bool:
        """An edit, a hold, or the end of a rehearsal, may make any row new."""
        memory = self.job.memory
        steady = self.fingerprint == memory.checked_cohort and not memory.rehearsal_from
        steady = steady and not trial_of(self.job).hold
        return steady and self._handler.change_column in self.shape.columns

    def _unseen_parts(self, at: datetime, whole: Cohort) -> list[Part]:
        """The rows that time has brought since the last seed, and the others if they changed."""
        if not (since := self.partial_since):
            return [narrowing.not_served(p, self.shape, self._handler.names) for p in whole.parts]
        new, old = self.recurrence.new_and_old(at, since)
        column, moment = self._handler.change_column or "", since - _CHANGE_OVERLAP
        return new + [narrowing.changed_after(part, column, moment) for part in old]
