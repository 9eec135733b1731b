"""The usual tick: load everybody, and check in Python who is due and not yet served."""

import os
from datetime import date, datetime
from functools import cache
from zoneinfo import ZoneInfo

import psycopg

from benchmarks.contenders.orders import answer, read_order


def due_date(now: datetime, zone: str) -> date | None:
    """The local date, from 06:00 until midnight."""
    local = now.astimezone(ZoneInfo(zone))
    return local.date() if local.hour >= 6 else None


def tick(now: datetime) -> dict[str, object]:
    due_on = cache(lambda zone: due_date(now, zone))
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
        query = "SELECT id, timezone, served_on FROM people"
        people = connection.execute(query, binary=True).fetchall()
    due = [key for key, zone, served_on in people if (day := due_on(zone)) and day != served_on]
    return {"loaded": len(people), "claimed": len(due)}


if __name__ == "__main__":
    moment = datetime.fromisoformat(read_order().now)
    answer(lambda: tick(moment))
