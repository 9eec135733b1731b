"""Enqueueing from a handler."""

from collections.abc import Mapping
from datetime import datetime

from cronlease.store.sql import SQL, bind


def enqueue(
    job: str, key: object, payload: Mapping[str, object], run_at: datetime | None = None
) -> SQL:
    return bind(
        "SELECT cronlease.enqueue(%(job)s, %(key)s, %(payload)s, %(run_at)s)",
        job=job,
        key=str(key),
        payload=payload,
        run_at=run_at,
    )
