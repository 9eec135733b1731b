"""What sequences and digests share: each person has an enrolment, which a run brings up to date.

Who is due is decided here in Python. The seed then gets those rows, and stores the rest with them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from cronlease.engine.plan import refusals
from cronlease.engine.plan.recurrence import Recurrence
from cronlease.engine.versions import released_since
from cronlease.store.candidates import Candidates, Size
from cronlease.store.cohorts import Cohort, Part, Shape, Who
from cronlease.store.enrolments import Enrolment, merge_enrolments, store_enrolments
from cronlease.store.sql import SQL, columns_of
from cronlease.store.suppressions import note_addresses
from cronlease.store.transitions.skip_steps import SkippedStep, skip_steps

_DUE = dict.fromkeys(("key", "period", "email", "timezone", "_why"), "text") | {
    "_expires_at": "timestamptz"
}


class Due(NamedTuple):
    key: str
    period: str
    email: str | None
    zone: str | None
    skip: str | None = None
    expires_at: datetime | None = None


class Changes:
    """What becomes of one chunk of people."""

    def __init__(self) -> None:
        self.enrolments: list[tuple[str, str, Enrolment]] = []  # each with its person and key
        self.skipped: list[SkippedStep] = []
        self.due: list[Due] = []
        self.newcomers: list[str] = []  # the keys that are being enrolled
        self.opted_out: list[tuple[str, str | None]] = []  # keys, with their present address
        self.first: list[SQL] = []  # the recurrence's own statements
        self.refusal: str | None = None

    def statements(self, names: Sequence[str], job_id: int) -> list[SQL]:
        found = [*self.first]
        if self.enrolments:
            found.append(store_enrolments(names, job_id, self.enrolments))
        if self.skipped:
            found.append(skip_steps(job_id, names, self.skipped))
        if self.opted_out:
            given = columns_of(self.opted_out, _key="text", email="text")
            found.append(note_addresses(names, f"(SELECT * FROM {given})"))
        return found


class Enrolling(Recurrence):
    @property
    def identifying_options(self) -> tuple[object, ...]:
        return (self.handler.recurrence,)

    def candidates_of(self, chunks: Iterable[Changes]) -> Candidates:
        """Each chunk becomes SQL text at once, which takes far less memory."""
        names, job = self.handler.names, self.job
        writes = [merge_enrolments(names)] if names[1:] else []
        due, count, skips, refusal = list[Part](), 0, Counter[str](), None
        newcomers, withdrawn = list[str](), list[tuple[str, str]]()
        for changes in chunks:
            newcomers += changes.newcomers
            writes += changes.statements(names, job.row.id)
            due += [_as_part(changes.due)] if changes.due else []
            skips.update(step.reason for step in changes.skipped)
            withdrawn += [(step.period, step.key) for step in changes.skipped if step.replaces]
            count, refusal = count + len(changes.due), refusal or changes.refusal
        refusal = refusals.refusal(job, Size(count, refusal=refusal))
        columns = [name for name in _DUE if name in (*self.shape.columns, "_expires_at")]
        shape = Shape(tuple(columns), SQL("c.key"), SQL("c.period"), SQL("c._why"))
        # Opt-outs and the sample have had their say. Queued items are not among the rows.
        return Candidates(
            Cohort(shape, due or [_as_part([])]),
            self.lookup,
            self.seconds,
            refusal=refusal,
            is_empty=not due,
            narrowed_days=0,
            writes=[] if refusal else writes,
            skips=skips,
            withdrawn=withdrawn,
            newcomers=newcomers,
        )

    def keys_of(self, who: Who) -> list[str]:
        if who.keys is not None:
            return list(who.keys)
        rows = who.rows(self.bound(self.text, self.job.now))
        found = self.read(SQL(f"SELECT DISTINCT {self.shape.key} AS key FROM ({rows}) c"))
        return sorted(row["key"] for row in found)

    def last_seen_everybody(self) -> datetime:
        """The last seed, or else when the job was first published. For any other job it is now."""
        job, row = self.job, self.job.row
        since = (
            row.seeded_at or row.published_at or (job.since() if job.state == "published" else None)
        )
        since = released_since(job) or since
        if job.memory.rehearsal_from or not since:
            return job.now
        return min(job.now, max(since, row.starts_at or since))


def _as_part(due: Sequence[Due]) -> Part:
    return Part(SQL(f"SELECT * FROM {columns_of(due, **_DUE)}"))
