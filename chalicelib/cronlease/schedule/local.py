"""Which of the users' time zones a `local=` schedule is due in."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple

from cronlease.schedule.cron import Cron
from cronlease.schedule.zones import resolve

# No zone changes its clocks by more than this, nor twice within it.
_DAY = timedelta(days=1)
# Checking a longer window day by day costs more than sharing saves.
_LONGEST_SHARED_WINDOW = timedelta(days=14)


class DueZone(NamedTuple):
    name: str
    local_date: date
    period: str


def due_zones(
    cron: Cron, spellings: Iterable[str], now: datetime, late: timedelta, fallback: tzinfo
) -> list[DueZone]:
    """The spellings, each once, whose latest local slot was less than `late` ago.

    Date and period are those the schedule named, so a 23:30 that the clocks skip does not take the
    next day's period. Both passes of a repeated hour share their periods, so users get each once.
    """
    earlier = _checkpoints(now, late)
    answers: dict[timedelta | tzinfo, tuple[date, str] | None] = {}
    due = []
    for spelling in dict.fromkeys(spellings):
        zone = resolve(spelling) or fallback
        offset = _steady_offset(zone, now, earlier)
        shared_by = zone if offset is None else offset
        if shared_by not in answers:
            answers[shared_by] = _date_and_period(cron, zone, now, late)
        if answer := answers[shared_by]:
            due.append(DueZone(spelling, *answer))
    return due


def unknown_zones(spellings: Iterable[str]) -> list[str]:
    """The spellings, each once, that say something other than a time zone."""
    return [name for name in dict.fromkeys(spellings) if name.strip() and resolve(name) is None]


def _checkpoints(now: datetime, late: timedelta) -> list[datetime]:
    """Daily moments back to a day before the window: a change that early can still move a slot."""
    if late > _LONGEST_SHARED_WINDOW:
        return []
    days = -(-late // _DAY) + 1
    return [now.astimezone(UTC) - _DAY * back for back in range(1, days + 1)]


def _steady_offset(zone: tzinfo, now: datetime, earlier: list[datetime]) -> timedelta | None:
    """The zone's offset, if it is known not to have changed."""
    offset = now.astimezone(zone).utcoffset()
    for moment in earlier:
        if moment.astimezone(zone).utcoffset() != offset:
            return None
    return offset if earlier else None


def _date_and_period(
    cron: Cron, zone: tzinfo, now: datetime, late: timedelta
) -> tuple[date, str] | None:
    moment, wall = cron.latest_slot(now, zone)
    if now - moment >= late:
        return None
    period = wall.date().isoformat() if cron.at_most_daily else wall.isoformat(timespec="minutes")
    return wall.date(), period
