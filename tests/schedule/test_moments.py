from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronlease.errors import InvalidInput
from cronlease.schedule.moments import parse_moment
from cronlease.schedule.zones import require


@pytest.mark.parametrize(
    ("typed", "utc"),
    [
        ("2026-01-02", "2026-01-02T05:00"),
        (" 2026/1/2  9:30 ", "2026-01-02T14:30"),
        ("2026-01-02T09", "2026-01-02T14:00"),
        ("2026-01-02T09:30", "2026-01-02T14:30"),
        ("2026-01-02t09:30:15z", "2026-01-02T09:30:15"),
        ("2026-01-02 09:30 UTC", "2026-01-02T09:30"),
        ("2026-01-02 09:30:00.5+02", "2026-01-02T07:30:00.5"),
        ("2026-01-02T09:30:00.123456789Z", "2026-01-02T09:30:00.123456"),
        ("2026-01-02T09:30:00 05:30", "2026-01-02T04:00"),
        ("2026-01-02 09:30 -0300", "2026-01-02T12:30"),
        ("20260102T093000Z", "2026-01-02T09:30"),
        ("2026-03-08T02:30", "2026-03-08T07:00"),
        ("2026-11-01T01:30", "2026-11-01T05:30"),
    ],
)
def test_moments_are_read_in_the_zone_unless_they_state_an_offset(typed, utc):
    moment = parse_moment(typed, "at", require("America/New_York"))
    assert moment == datetime.fromisoformat(utc + "Z")
    assert moment.tzinfo is UTC


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("01/02/2026", "four-digit year"),
        ("26-01-02", "four-digit year"),
        ("", "not a date"),
        ("tomorrow", "not a date"),
        ("1767225600", "not a date"),
        ("2026-01-02 09 10", "not a date"),
        ("2026-01-02 9:30 pm", "not a date"),
        ("1970-12-31", "1971 to 2999"),
        ("3000-01-01", "1971 to 2999"),
        ("2026-02-30", "does not exist"),
        ("2026-01-02T25:00", "does not exist"),
        ("2026-01-02T09:00+25:00", "offset"),
    ],
)
def test_a_refusal_shows_the_form_to_use(typed, problem):
    with pytest.raises(InvalidInput, match=f"^starts: .*{problem}.*Use the form 2026-03-01"):
        parse_moment(typed, "starts")


@given(
    st.datetimes(datetime.fromisoformat("1971-01-01"), datetime.fromisoformat("2999-12-31")),
    st.sampled_from(["UTC", "+05:45", "-12", "+14"]),
)
def test_any_iso_moment_survives_a_url(wall, offset):
    moment = wall.replace(tzinfo=require(offset))
    assert parse_moment(moment.isoformat().replace("+", " "), "at") == moment
