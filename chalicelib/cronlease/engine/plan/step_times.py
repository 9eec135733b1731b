"""When a step of a sequence is due, and when it lapses. Nothing here reads the database."""

from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from cronlease.handlers.policy import Policy
from cronlease.handlers.steps import Step
from cronlease.schedule.clock import moment_reaching
from cronlease.schedule.cron import Cron, Slot

_DAY = timedelta(days=1)
_INSTANT = timedelta(microseconds=1)
_RUN_DELAY = timedelta(hours=1)  # from a slot until its run has surely queued what is due
_TIME_TO_START = timedelta(minutes=5)


class Previous(NamedTuple):
    """The step that a wait counts from."""

    moment: datetime  # when it was sent, done or skipped
    queued_at: datetime | None = None  # None if it was never queued
    at: time | None = None


class _Daily(NamedTuple):
    """A time of day in a person's zone. One that the clocks skip comes at the change."""

    at: time
    zone: tzinfo

    def latest(self, moment: datetime) -> Slot:
        slot = self._on_day_of(moment)
        return slot if slot.moment <= moment else self._slot(slot.wall - _DAY)

    def first_from(self, moment: datetime) -> datetime:
        slot = self._on_day_of(moment)
        return (slot if slot.moment >= moment else self._slot(slot.wall + _DAY)).moment

    def _on_day_of(self, moment: datetime) -> Slot:
        return self._slot(datetime.combine(moment.astimezone(self.zone).date(), self.at))

    def _slot(self, wall: datetime) -> Slot:
        return Slot(_moment_reaching(wall, self.zone), wall)


class _Schedule(NamedTuple):
    """The job's own slots."""

    cron: Cron
    zone: tzinfo

    def latest(self, moment: datetime) -> Slot:
        return _latest_slot(self.cron, _minute_of(moment), self.zone)

    def first_from(self, moment: datetime) -> datetime:
        return _next_slot(self.cron, _minute_of(moment - _INSTANT), self.zone)


class StepTimes:
    def __init__(self, cron: Cron | None, zone: tzinfo, policy: Policy, *, published: bool) -> None:
        self._schedule = _Schedule(cron, zone) if cron else None
        self._policy, self._published = policy, published

    def due_at(self, step: Step, previous: Previous, zone: tzinfo) -> datetime:
        """With an `at`, the wait is on the person's clock, so a change of clocks loses no day."""
        ready = previous.moment + step.after
        if step.at and step.after:
            wall = previous.moment.astimezone(zone).replace(tzinfo=None) + step.after
            ready = max(previous.moment, wall.replace(tzinfo=zone).astimezone(UTC))
        chances = self._chances(step.at, zone)
        if chances and (meant := self._without_delay(step, previous, zone)):
            # Sent at 09:00:03 with a wait of a day, a step has still not missed 09:00 tomorrow.
            chance = chances.latest(ready).moment
            if meant <= chance and previous.moment < chance:
                return chance
        return self.aligned(step, ready, zone)

    def aligned(self, step: Step, moment: datetime, zone: tzinfo) -> datetime:
        """The step's next `at` from this moment on."""
        return _Daily(step.at, zone).first_from(moment) if step.at else moment

    def lapses_at(self, step: Step, due_at: datetime, watched_from: datetime) -> datetime:
        """On a weekly schedule, a step that comes due on Tuesday still waits for Monday's run."""
        lapses_at = due_at + step.within
        if self._published and self._schedule and lapses_at > watched_from:
            slot = self._schedule.first_from(due_at)
            if slot + _TIME_TO_START > lapses_at:
                return slot + min(step.within, _RUN_DELAY)
        return lapses_at

    def _without_delay(self, step: Step, previous: Previous, zone: tzinfo) -> datetime | None:
        """When the wait would end, had only a run's own delay or quiet hours not held up the last.

        None if something else held it up, such as an outage or a cap. Those do move the next step.
        """
        chances, queued_at = self._chances(previous.at, zone), previous.queued_at
        if not (chances and queued_at):
            return None
        chance = chances.latest(queued_at)
        run = self._schedule.first_from(chance.moment) if self._schedule else chance.moment
        quiet = self._policy.wait(zone, (), queued_at)
        free_at = quiet.until if quiet else queued_at
        if queued_at > run + _RUN_DELAY or previous.moment > free_at + max(
            _RUN_DELAY, step.after / 4
        ):
            return None
        return _moment_reaching(chance.wall + step.after, chances.zone)

    def _chances(self, at: time | None, zone: tzinfo) -> _Daily | _Schedule | None:
        """The moments at which a step can come due or be taken."""
        return _Daily(at, zone) if at else self._schedule


def _minute_of(moment: datetime) -> datetime:
    return moment.replace(second=0, microsecond=0)


# Many people share a minute and a zone.
_latest_slot = lru_cache(maxsize=8192)(Cron.latest_slot)
_next_slot = lru_cache(maxsize=8192)(Cron.next)
_moment_reaching = lru_cache(maxsize=8192)(moment_reaching)
