"""A digest: one mail collects the events of a key that have been in none.

The ledger records each event that it has seen, and keeps no watermark. So an event whose
transaction commits late is found like any other. `store/digests.py` has the SQL.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Any

from cronlease.engine.caching import cached_property
from cronlease.engine.core import Engine
from cronlease.engine.job import Job
from cronlease.engine.plan.digest_mail import Mail
from cronlease.engine.plan.enrolling import Changes, Due, Enrolling
from cronlease.engine.plan.recurrence import Outlook
from cronlease.errors import InvalidInput, QueryError
from cronlease.schedule.cron import Cron
from cronlease.schedule.zones import resolve
from cronlease.store import digests, reasons, rechecks, sqlstates
from cronlease.store.candidates import Candidates, in_sample
from cronlease.store.cohorts import Cohort, Part, Shape, Who, column_types, shape_of
from cronlease.store.database import BY_INDEX, Row
from cronlease.store.digests import Events, Waiting
from cronlease.store.enrolments import Ending, Enrolment, read_enrolments
from cronlease.store.goals import MOMENT_TYPES
from cronlease.store.items import Item
from cronlease.store.lookup import Lookup
from cronlease.store.sql import SQL, literal
from cronlease.store.transitions.skip_steps import SkippedStep

_HEX_IN_A_ROW = 200 * 16  # 200 events, so that PostgreSQL keeps the row in one piece
_MOST_WARNINGS = 3
_OURS = ("period", "events", "count")


class Digest(Enrolling):
    how_often = "for each batch of their events"
    is_disposable = True  # the enrolment keeps the count of a person's mails

    def __init__(self, engine: Engine, job: Job, seconds: float) -> None:
        super().__init__(engine, job, seconds)
        assert job.handler.waits
        self._waits = job.handler.waits
        self.stays_due = self._waits.within
        self._warnings: list[str] = []  # filled in as people's rows are read

    @cached_property
    def shape(self) -> Shape:
        own = self._own_shape
        return own._replace(columns=(*own.columns, "count"), period=SQL("c.period"))

    @cached_property
    def lookup(self) -> Lookup:
        """The end of a rehearsal deletes its events, before a run looks at any."""
        return Lookup(self.handler.names, self.shape.key_is_text, mail=True)

    def check(self) -> list[str]:
        return self._warnings

    def rows(self, at: datetime, slot: datetime, who: Who | None) -> Candidates:
        chunks = self.mails(at, who and self.keys_of(who))
        candidates = self.candidates_of(self._changes(chunk, at) for chunk in chunks)
        if not candidates.writes:
            return candidates
        # Two jobs on one handler must not both record an event.
        revise, is_first = digests.revise_events(self.handler.names, self._state["revision"])
        return candidates._replace(writes=[revise, *candidates.writes], condition=is_first)

    def mails(
        self, at: datetime, keys: Sequence[str] | None, *, everybody: bool = False
    ) -> Iterator[list[Mail]]:
        """By default, only for those about whom a run has something to store or to queue."""
        events, state = self._events(at), self._state
        watched_from = self._watched_from(at)
        statement = events.people(
            keys,
            since=min(filter(None, (events.first_seen, watched_from, state["oldest"]))),
            watched_from=watched_from,
            waits=str(self._waits[:2]) + self.job.timezone,
            suppression=self.suppression,
            in_sample=in_sample("c._key", self.job.limits.sample_percent),
            job_id=self.job.row.id,
            everybody=everybody or keys is not None,
        )
        for chunk in digests.read_people(self.read(statement)):
            self.heartbeat()
            keyed = [fields for fields in chunk if fields[1] is not None]
            if len(keyed) < len(chunk):
                self._warn("Rows with a null `event` or `key` were left out.")
            mails = (self._mail(fields, at) for fields in keyed)
            yield [mail for mail in mails if mail.waiting.key not in self.held]

    def takes_in(self, keys: Sequence[str] | None, at: datetime, slot: datetime) -> list[str]:
        people = (mail.waiting for chunk in self.mails(at, keys, everybody=True) for mail in chunk)
        return [waiting.key for waiting in people if waiting.events and not waiting.skip]

    def everybody(self, at: datetime, slot: datetime) -> Cohort:
        """An event that already waits for a mail counts however old it has grown."""
        events, oldest = self._events(at), self._state["oldest"]
        since = min(events.first_seen, oldest - datetime.resolution if oldest else at)
        query = f"""
            SELECT *, '1'::text AS period, 1::bigint AS count FROM ({events.query}) c
            WHERE happened_at > {literal(since)}
        """
        return Cohort(self.shape, [Part(SQL(query))])

    def source(self, items: Sequence[Item], now: datetime) -> rechecks.Source:
        keys = [item.key for item in items]
        if any("@" in key for key in keys):  # an address may have changed its letter case since
            stored = read_enrolments(self.engine.database, self.lookup, self.job.row.id, keys)
            keys = [row["key"] for row in stored]
        statement = self._events(now).rows_of(list(zip(items, keys, strict=True)))
        return rechecks.Source(statement, (*self.shape.columns, "_events", "_rank"))

    def folded(self, rows: list[Row]) -> list[Row]:
        """The row of a mail is that of its latest event, with all of them as `events`."""
        by_item = defaultdict(list)
        own = [name for name in self._own_shape.columns if name != "period"]
        for row in sorted(rows, key=lambda row: -row.pop("_rank")):
            by_item[row["_id"]].append(row)
        return [
            rows[-1] | {"events": [{name: row[name] for name in own} for row in rows]}
            for rows in by_item.values()
        ]

    def after_run(self, now: datetime) -> None:
        self.engine.database.run(BY_INDEX, digests.close_finished_mails(self.handler.names))

    def outlook(self, who: Who, keys: Sequence[str]) -> list[Outlook]:
        theirs = sorted({*self.keys_of(who), *keys})
        mails = {
            mail.waiting.key: mail for chunk in self.mails(self.job.now, theirs) for mail in chunk
        }
        if mails:
            return [
                mail.outlook(self.job, self._zone_of(mail.waiting)) or self._idle(key)
                for key, mail in mails.items()
                if not mail.is_queued
            ]
        return [self._idle(key) for key in theirs[:1]]

    def _idle(self, key: str) -> Outlook:
        is_in = in_sample(literal(key), self.job.limits.sample_percent)
        if self.read(SQL(f"SELECT {is_in} AS is_in"))[0]["is_in"]:
            return Outlook(key, None, "ended", "No event of theirs waits for a mail.")
        return Outlook(key, None, "would_skip", "They are outside the job's sample_percent.")

    def _mail(self, fields: list[Any], now: datetime) -> Mail:
        """Times one person's mail, which `_changes` then queues. The query has applied the sample.

        While a mail is open, the enrolment's `step` holds the signature of its events.
        """
        *own, number, entered_at, since, step, due_at, ending, ended_at, state, done, elsewhere = (
            fields
        )
        waiting, stored = Waiting(*own), None
        if number:
            times = [moment and _parsed(moment) for moment in (entered_at, since, due_at, ended_at)]
            stored = Enrolment(number, times[0], times[1], step, times[2], ending, times[3])
        enrolment = stored
        if stored and step and done:
            last = _parsed(done) if state in ("sent", "unknown") else stored.since
            enrolment = _closed(stored._replace(since=last), _parsed(done))
        is_open, is_queued = bool(enrolment and enrolment.step), bool(step and state and not done)
        if not is_open and (waiting.suppression or not waiting.oldest):
            return Mail(waiting, stored, enrolment, 0, False, None)
        if not (waiting.oldest and waiting.latest):  # all their events have left the query
            skip = None if is_queued or elsewhere else reasons.LEFT_THE_COHORT
        else:
            oldest, last = _parsed(waiting.oldest), enrolment.since if enrolment else None
            due_at = self.due_at(waiting, oldest, _parsed(waiting.latest), last)
            number = (number or 0) + (not is_open)
            enrolment = Enrolment(number, oldest, last, waiting.signature, due_at)
            skip = None if is_queued or due_at > now else waiting.suppression or waiting.skip
        if skip and enrolment:
            enrolment = _closed(enrolment, now)
        return Mail(
            waiting, stored, enrolment, 0 if waiting.suppression else number, is_queued, skip
        )

    def due_at(
        self, waiting: Waiting, oldest: datetime, latest: datetime, last_digest: datetime | None
    ) -> datetime:
        if waiting.schedule and (cron := _cron(waiting.schedule)):
            after = max(oldest, last_digest or oldest).replace(second=0, microsecond=0)
            return _next_slot(cron, after, self._zone_of(waiting))
        if waiting.schedule:
            self._warn(
                f"{waiting.schedule[:60]!r} is no cron expression, so the waits decide instead."
            )
        return min(latest + self._waits.wait, oldest + self._waits.longest_wait)

    def _changes(self, mails: Sequence[Mail], now: datetime) -> Changes:
        changes, recorded = Changes(), []
        changes.newcomers = [mail.waiting.key for mail in mails if mail.begins]
        for mail in mails:
            waiting, stored, enrolment, number, is_queued, skip = mail
            key, email, new = waiting.key, waiting.email, waiting.new or ""
            for start in range(0, len(new), _HEX_IN_A_ROW):
                hashes = new[start : start + _HEX_IN_A_ROW]
                recorded.append((waiting.person, key, number, waiting.latest, hashes))
            if waiting.suppression:
                changes.opted_out.append((key, email))
            elif waiting.missed:
                period = f"before {now - self._waits.within:%Y-%m-%dT%H:%MZ}"
                changes.skipped.append(SkippedStep(period, key, email, reasons.MISSED, now, False))
            if enrolment and enrolment != stored:
                changes.enrolments.append((waiting.person, key, enrolment))
            if enrolment and skip:
                changes.skipped.append(
                    SkippedStep(str(enrolment.round), key, email, skip, now, False)
                )
            elif enrolment and mail.is_due(now) and not is_queued:
                changes.due.append(Due(key, str(enrolment.round), email, waiting.zone))
        changes.first = [digests.record_events(self.lookup, recorded)] if recorded else []
        return changes

    def _warn(self, warning: str) -> None:
        if len(self._warnings) < _MOST_WARNINGS and warning not in self._warnings:
            self._warnings.append(warning)

    def _zone_of(self, waiting: Waiting) -> tzinfo:
        return resolve(waiting.zone or "") or self.job.zone

    def _watched_from(self, at: datetime) -> datetime:
        """An event after this moment is `missed` if it grows too old without being recorded.

        The last run did not see an event that was still to commit. So this lies as far before that
        run as the gap since then is long. Between two regular runs, no such event grows too old.
        """
        last = self.last_seen_everybody()
        moment = last - min(at - last, self._waits.within)
        return max(moment, self._state["pruned_to"] or moment)

    def _events(self, at: datetime) -> Events:
        first_seen = max(filter(None, (at - self._waits.within, self._state["pruned_to"])))
        return Events(at, self.bound(self.text, at), self._own_shape, self.lookup, first_seen)

    @cached_property
    def _state(self) -> Row:
        return self.engine.database.run(BY_INDEX, digests.state_of_events(self.handler.names))[0][0]

    @cached_property
    def _own_shape(self) -> Shape:
        types = column_types(self.engine.database, self.bound(self.text, self.job.now))
        if "event" not in types or types.get("happened_at") not in MOMENT_TYPES:
            problem = "it must return an id as `event`, and a timestamp as `happened_at`"
            raise QueryError(problem, sqlstates.WRONG_TYPE)
        if taken := [name for name in _OURS if name in types]:
            raise QueryError(f"a digest makes `{taken[0]}` itself; rename or drop that column")
        return shape_of(types, mail=True)


def _closed(enrolment: Enrolment, at: datetime) -> Enrolment:
    return enrolment._replace(step=None, due_at=None, ending=Ending.FINISHED, ended_at=at)


@lru_cache(maxsize=1024)
def _cron(schedule: str) -> Cron | None:
    try:
        return Cron.parse(schedule)
    except InvalidInput:
        return None


_parsed = datetime.fromisoformat
_next_slot = lru_cache(maxsize=8192)(Cron.next)  # many people share a schedule and a minute
