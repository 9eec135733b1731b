"""A schedule as an EventBridge rule, which has its own dialect of cron and knows only UTC."""

from collections.abc import Callable, Set

from cronlease.schedule.cron import Cron

# Names, because EventBridge counts weekdays from Sunday as 1.
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


def rule_for(cron: Cron) -> str | None:
    """The one `cron(...)` that fires exactly when `cron` does in UTC, if there is one."""
    days = _day_fields(cron)
    if days is None:
        return None
    day, weekday = days
    minute = _field(cron.values.minutes, 0, 59)
    hour = _field(cron.values.hours, 0, 23)
    month = _field(cron.values.months, 1, 12)
    return f"cron({minute} {hour} {day} {month} {weekday} *)"


def _day_fields(cron: Cron) -> tuple[str, str] | None:
    """Day of month and day of week. A rule may use only one; the other must be `?`."""
    values = cron.values
    days = values.days
    weekdays = {day % 7 for day in values.weekdays if isinstance(day, int)}
    numbered = {
        (day[0] % 7, day[1])
        for day in values.weekdays
        if isinstance(day, tuple) and day[0] % 7 not in weekdays
    }
    any_day, any_weekday = days.issuperset(range(1, 32)), len(weekdays) == 7

    if (any_day and any_weekday) or (not values.day_and and (any_day or any_weekday)):
        return "*", "?"
    if any_weekday:
        if days == {values.LAST}:
            return "L", "?"
        # L cannot be part of a list, and AWS does not document LW.
        return (_field(days, 1, 31), "?") if min(days) > 0 else None
    if any_day and not numbered:
        return "?", _ranges(weekdays, _WEEKDAYS.__getitem__)
    if any_day and not weekdays and len(numbered) == 1:
        [(weekday, week)] = numbered
        return "?", f"{weekday + 1}L" if week == values.LAST else f"{weekday + 1}#{week}"
    return None


def _field(values: Set[int], low: int, high: int) -> str:
    if len(values) == high - low + 1:
        return "*"
    ordered = sorted(values)
    if len(ordered) > 2:
        first, step = ordered[0], ordered[1] - ordered[0]
        if step > 1 and ordered == list(range(first, high + 1, step)):
            return f"{first}/{step}"
    return _ranges(values, str)


def _ranges(values: Set[int], spell: Callable[[int], str]) -> str:
    """Runs become ranges, which keeps the longest rule within EventBridge's 256 characters."""
    starts = sorted(value for value in values if value - 1 not in values)
    ends = sorted(value for value in values if value + 1 not in values)
    return ",".join(
        spell(start) if start == end else f"{spell(start)}-{spell(end)}"
        for start, end in zip(starts, ends, strict=True)
    )
