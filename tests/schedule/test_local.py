from datetime import UTC, date, datetime, timedelta
from importlib.resources import files

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cronlease.schedule.cron import Cron
from cronlease.schedule.local import DueZone, due_zones, next_slots, unknown_zones
from cronlease.schedule.zones import require, resolve

at = datetime.fromisoformat
EVERY_ZONE = [*files("tzdata").joinpath("zones").read_text().split(), "", "Mars/Base", "+10:30"]
CHANGES = [
    "2026-03-08T07:00Z",  # North America
    "2026-11-01T06:00Z",
    "2026-03-29T01:00Z",  # Europe, Nuuk at midnight, Troll by two hours
    "2026-10-25T01:00Z",
    "2026-04-04T15:00Z",  # Lord Howe, by half an hour
    "2026-10-03T15:30Z",
    "2011-12-30T10:00Z",  # Samoa crosses the date line
]


def due(expression, spellings, now, hours=4, fallback=UTC):
    return due_zones(Cron.parse(expression), spellings, at(now), timedelta(hours=hours), fallback)


def periods(expression, spelling, now):
    return [zone.period for zone in due(expression, [spelling], now)]


def test_a_zone_is_due_from_its_slot_until_the_late_limit():
    times = ["05:59:59", "06:00", "07:10", "09:59:59", "10:00"]
    found = [periods("0 6 * * *", "UTC", f"2026-05-05T{time}Z") for time in times]
    assert found == [[], ["2026-05-05"], ["2026-05-05"], ["2026-05-05"], []]


def test_the_name_is_as_stored_and_the_date_is_the_slots():
    assert due("0 23 * * *", [" asia/tokyo"] * 2, "2026-05-05T16:00Z") == [
        DueZone(" asia/tokyo", date(2026, 5, 5), "2026-05-05")
    ]


def test_either_side_of_the_date_line_has_its_own_date():
    found = due("0 9 * * *", ["Pacific/Kiritimati", "Pacific/Honolulu"], "2026-05-05T19:00Z")
    assert [zone.period for zone in found] == ["2026-05-06", "2026-05-05"]


def test_blank_and_unknown_spellings_use_the_fallback_and_only_the_unknown_are_named():
    spellings = ["Mars/Base", "", " ", "UTC", "Mars/Base"]
    found = due("0 9 * * *", spellings, "2026-05-05T00:00Z", fallback=require("Asia/Tokyo"))
    assert [zone.name for zone in found] == ["Mars/Base", "", " "]
    assert unknown_zones(spellings) == ["Mars/Base"]


def test_both_passes_of_the_repeated_hour_are_one_period():
    for now in ("2026-11-01T05:10Z", "2026-11-01T06:10Z"):
        assert periods("0 * * * *", "America/New_York", now) == ["2026-11-01T01:00"]


def test_a_slot_skipped_into_tomorrow_does_not_use_up_tomorrows_period():
    assert periods("30 23 * * *", "America/Nuuk", "2026-03-29T01:00Z") == ["2026-03-28"]
    assert periods("30 23 * * *", "America/Nuuk", "2026-03-30T00:30Z") == ["2026-03-29"]


@settings(max_examples=100)
@example("30 1 * * *", "2026-11-01T06:00Z", 40, 20)
@example("45 1 * * *", "2026-04-04T15:00Z", 20, 10)
@example("0 9 * * *", "2011-12-30T10:00Z", 0, 240)
@given(
    expression=st.builds(
        "{} {} * * {}".format,
        st.sampled_from(["0", "30", "45", "*/20"]),
        st.sampled_from(["0", "1", "2", "9", "23", "1-3", "*", "*/2"]),
        st.sampled_from(["*", "*", "SUN"]),
    ),
    change=st.sampled_from(CHANGES),
    minutes_after=st.integers(-180, 300) | st.integers(-1500, 5000),
    minutes_late=st.sampled_from([1, 20, 240, 1080, 1440, 4320, 60_000]),
)
def test_sharing_gives_what_each_zone_gives_alone(expression, change, minutes_after, minutes_late):
    cron, fallback = Cron.parse(expression), require("Australia/Lord_Howe")
    now, late = at(change) + timedelta(minutes=minutes_after), timedelta(minutes=minutes_late)
    form = "%Y-%m-%d" if cron.at_most_daily else "%Y-%m-%dT%H:%M"
    alone = {name: cron.latest_slot(now, resolve(name) or fallback) for name in EVERY_ZONE}

    assert due_zones(cron, EVERY_ZONE, now, late, fallback) == [
        DueZone(name, wall.date(), wall.strftime(form))
        for name, (moment, wall) in alone.items()
        if timedelta(0) <= now - moment < late
    ]


@pytest.mark.parametrize("expression", ["0 8 * * *", "30 2 * * 0", "30 1 * * *", "0 9 1 * *"])
@pytest.mark.parametrize("day", ["2026-03-02", "2026-03-07", "2026-03-28", "2026-10-31"])
def test_zones_that_share_the_search_for_a_next_slot_get_their_own_answer(expression, day):
    cron, now = Cron.parse(expression), datetime.fromisoformat(f"{day}T12:00Z")
    names = ["America/New_York", "America/Bogota", "America/Havana", "America/Toronto"]
    names += ["UTC", "Europe/London", "Africa/Lagos", "Europe/Berlin", "Australia/Lord_Howe"]
    slots = next_slots(cron, names, now, UTC)
    found = {name: moment for moment, group in slots.items() for name in group}
    assert found == {name: cron.next(now, resolve(name)) for name in names}
