"""A person's next digest, and what `explain` says of it."""

from datetime import datetime, tzinfo
from typing import NamedTuple

from cronlease.engine.job import Job
from cronlease.engine.plan.recurrence import BAD_ADDRESS, Outlook
from cronlease.engine.plan.step_words import day_and_time
from cronlease.store.digests import Waiting
from cronlease.store.enrolments import Enrolment


class Mail(NamedTuple):
    waiting: Waiting
    stored: Enrolment | None
    enrolment: Enrolment | None  # as it is to be stored
    number: int  # of the mail that new events join; 0 if they join none
    is_queued: bool
    skip: str | None  # set when the mail is due, and cannot go

    @property
    def begins(self) -> bool:
        """Whether new events begin a mail for somebody who was waiting for none."""
        return bool(self.number and self.waiting.new and not (self.stored and self.stored.step))

    @property
    def due_at(self) -> datetime | None:
        """None if no event waits for a mail."""
        return self.enrolment.due_at if self.enrolment and self.waiting.events else None

    def is_due(self, now: datetime) -> bool:
        return self.due_at is not None and self.due_at <= now

    def outlook(self, job: Job, zone: tzinfo) -> Outlook | None:
        """None if no event of theirs waits or was missed."""
        waiting = self.waiting
        key, email, events = waiting.key, waiting.email, f"Events that wait: {waiting.events:,}."
        if why := waiting.events and (waiting.suppression or waiting.skip):
            words = f"{events} They are left out ({why.strip()})."
            status = "suppressed" if waiting.suppression else "would_skip"
            return Outlook(key, email, status, words, reason=why.strip())
        if waiting.missed and not waiting.events:
            return Outlook(key, email, "missed", "Their events grew too old while nothing ran.")
        if not (self.enrolment and self.due_at):
            return None
        period = str(self.enrolment.round)
        if not self.is_due(job.now):
            words = f"{events} The mail is due {day_and_time(self.due_at, job, zone)}."
            return Outlook(key, email, "not_yet", words, period, self.due_at)
        if waiting.bad_address:
            return Outlook(key, email, "would_fail", f"{events} {BAD_ADDRESS}", period)
        return Outlook(key, email, "due", f"{events} The mail is due now.", period)
