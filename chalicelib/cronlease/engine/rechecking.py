"""Asks the cohort again just before acting, and explains the items that have left it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from cronlease.engine.selection import Selection
from cronlease.engine.shift import Shift
from cronlease.store import rechecks
from cronlease.store.claims import Item
from cronlease.store.cohorts import finds_keys_quickly
from cronlease.store.database import Row
from cronlease.store.outcomes import Ending, Result
from cronlease.store.rechecks import Source
from cronlease.store.suppressions import lists_of

SLOW_RECHECK = (
    "The cohort cannot be narrowed to a few keys, so it is rechecked per chunk and not per item."
    " Select `key` straight from an indexed column, with no cast and no LIMIT."
)
_ABANDONED = (
    "Some calls left the cohort after an attempt, so they may have taken effect."
    " They are skipped with the reason 'abandoned'."
)
_CHUNK_STAYS_FRESH_SECONDS = 10


class Rechecker:
    def __init__(self, shift: Shift, selection: Selection) -> None:
        self._shift = shift
        self._selection = selection
        self._handler = handler = shift.job.handler
        self._lists = None
        if handler.kind == "mail":
            self._lists = lists_of(handler.lists, payload_may_name_one=handler.enqueued)
        self._per_chunk: bool | None = None if handler.cohort else False
        self._chunk: dict[int, Row | None] = {}
        self._chunk_read_at = 0.0

    def source(self, items: Sequence[Item], now: datetime | None = None) -> Source:
        if not self._handler.cohort:
            return rechecks.from_ledger(item.id for item in items)
        cohort = self._selection.cohort(now or self._shift.now, {item.period for item in items})
        return rechecks.from_cohort(cohort, items)

    def admit(self, items: Sequence[Item]) -> tuple[list[tuple[Item, Row]], list[Item]]:
        """Commits `sending` on items that are still wanted. Gives them, and those that are gone.

        An item whose commit is in doubt stays held, so that it is handed back and not lost.
        """
        shift = self._shift
        with self._selection.blaming_the_cohort():
            known = self._rows_of_chunk(items)
            source = self.source(items) if known is None else rechecks.from_rows(known)
            seconds = min(self._selection.seconds, max(1, shift.seconds_left))
            rows = shift.settle(*rechecks.admit(shift.holder, source, self._lists, seconds))
        unanswered = {item.id: item for item in items}
        admitted = []
        for row in rows:
            item = unanswered.pop(row["_id"])
            del shift.held[item.id]
            if row["_verdict"]:
                shift.report.skipped += 1
            else:
                admitted.append(
                    (item, row if known is None else row | (self._chunk[item.id] or {}))
                )
        return admitted, list(unanswered.values())

    def dismiss(self, items: Sequence[Item]) -> None:
        """Skips items that left the cohort. One that only ran out of time was `missed`."""
        shift = self._shift
        by_id = {item.id: item for item in items}
        by_seeding: dict[datetime, list[Item]] = defaultdict(list)
        reasons = {}
        for row in rechecks.still_held(shift.engine.database, shift.holder, items):
            if self._handler.kind == "call" and row["state"] == "failed":
                reasons[row["id"]] = "abandoned"
                shift.report.warn(_ABANDONED)
            else:
                reasons[row["id"]] = "no longer eligible"
                by_seeding[row["seeded_at"]].append(by_id[row["id"]])
        for seeded_at, seeded in by_seeding.items():
            for row in self._read(seeded, seeded_at):
                reasons[row["_id"]] = row["_skip"] or "missed"
        shift.record([Result(by_id[id_], Ending.SKIPPED, why) for id_, why in reasons.items()])
        shift.release(by_id)

    def _read(self, items: Sequence[Item], now: datetime | None = None) -> list[Row]:
        with self._selection.blaming_the_cohort():
            source = self.source(items, now)
            return rechecks.read(self._shift.engine.database, source, self._selection.seconds)

    def _rows_of_chunk(self, items: Sequence[Item]) -> list[Row] | None:
        """For a cohort too slow to ask per item: these items' rows from one look at all we hold."""
        shift = self._shift
        if self._per_chunk is None:
            cohort = self._selection.cohort(shift.now, {items[0].period})
            self._per_chunk = not finds_keys_quickly(shift.engine.database, cohort, items[0].key)
        if not self._per_chunk:
            return None
        stale = time.monotonic() - self._chunk_read_at > _CHUNK_STAYS_FRESH_SECONDS
        if stale or any(item.id not in self._chunk for item in items):
            shift.report.warn(SLOW_RECHECK)
            rows = {row["_id"]: row for row in self._read(list(shift.held.values()))}
            self._chunk = {item_id: rows.get(item_id) for item_id in shift.held}
            self._chunk_read_at = time.monotonic()
        return [row for item in items if (row := self._chunk[item.id])]


def for_handler(row: Row) -> Row:
    """A rechecked row without the engine's own columns."""
    return {name: value for name, value in row.items() if name not in _ENGINE_COLUMNS}


_ENGINE_COLUMNS = frozenset(("_id", "_skip", "_verdict", "_digest"))
