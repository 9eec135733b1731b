"""Marks mail as `sending` only where the policy lets it go, and makes the rest wait."""

from collections import defaultdict
from datetime import datetime

from cronlease.engine.policy import JobPolicy, OtherMail, Turn
from cronlease.engine.recheck import Rows
from cronlease.engine.worker import Worker
from cronlease.store.database import BY_INDEX, Row, Session
from cronlease.store.items import Item
from cronlease.store.recent_mail import select_recent, short_digest
from cronlease.store.sql import SQL
from cronlease.store.transitions.defer import SHORT_IDLE_TIMEOUT, Deferral, defer, take_turns
from cronlease.store.transitions.start import mark_sending

_NOW = SQL("SELECT cronlease.now(), (SELECT json_object_agg(id, name) FROM cronlease.jobs) AS jobs")


class PolicyGate:
    def __init__(self, worker: Worker, policy: JobPolicy) -> None:
        self._worker, self._policy = worker, policy
        self._reads_history = policy.policy.has_caps and worker.job.handler.capped
        self.has_deferred = False  # since the last screening; more are then likely to wait

    def mark(self, rows: Rows) -> list[int]:
        """Returns the ids of those that may go. This is the check that keeps a cap exact."""
        worker, counted = self._worker, self._counted(rows)
        worker.settle()  # so that mail which has just failed no longer counts
        with worker.engine.database.transaction() as transaction:
            waits = self._decide(transaction, counted, locking=True)
            going = {item: row for item, row in rows.items() if item.id not in waits}
            findable = counted.keys() & going.keys() if self._policy.policy.has_caps else ()
            mark = mark_sending(worker.lease, going, counted=findable)
            [[marked]] = transaction.run(
                BY_INDEX, SHORT_IDLE_TIMEOUT, *self._deferring(waits), mark
            )
        self.has_deferred |= bool(waits)
        return list(marked["ids"])

    def screen(self, rows: Rows) -> list[Item]:
        """Defers what must wait before any request is made for it. Returns the rest."""
        worker = self._worker
        worker.settle()
        waits = self._decide(worker.engine.database, self._counted(rows), locking=False)
        worker.settle(*self._deferring(waits))
        worker.stop_tracking(waits)
        self.has_deferred = bool(waits)
        return [item for item in rows if item.id not in waits]

    def _counted(self, rows: Rows) -> Rows:
        if self._worker.job.handler.lists:
            return rows
        return {item: row for item, row in rows.items() if self._policy.counts(row)}

    def _deferring(self, waits: dict[int, Deferral]) -> list[SQL]:
        return [defer(self._worker.lease, waits)] if waits else []

    def _decide(self, session: Session, rows: Rows, *, locking: bool) -> dict[int, Deferral]:
        now, recent = self._read(session, rows, locking=locking)
        going, waits = OtherMail(self._worker.job.name), {}
        for item in sorted(rows, key=lambda each: each.id):  # the oldest first
            row = rows[item]
            theirs = recent[row["_digest"]]
            if turn := self._policy.turn(row, item.id, theirs, now):
                reason = self._reason(row, turn)
                waits[item.id] = Deferral(turn.until, reason, short_digest(row["_digest"]))
            else:
                theirs.append(going)
        return waits

    def _read(
        self, session: Session, rows: Rows, *, locking: bool
    ) -> tuple[datetime, dict[bytes, list[OtherMail]]]:
        """The time, and by digest the other mail that counts for each of these people."""
        statements = [BY_INDEX, _NOW]
        if self._reads_history and (digests := {row["_digest"] for row in rows.values()}):
            statements += [take_turns(digests)] if locking else []
            statements.append(select_recent(self._policy.counted(self._worker.now), digests))
        [clock], *found = session.run(*statements)
        names, own = {int(id_): name for id_, name in clock["jobs"].items()}, {i.id for i in rows}
        recent: dict[bytes, list[OtherMail]] = defaultdict(list)
        for mail in found[0] if found else ():
            if mail["id"] not in own:
                waiting_id = 0 if mail["under_way"] else mail["id"] or 0
                recent[mail["digest"]].append(
                    OtherMail(names.get(mail["job_id"], "another job"), mail["sent_at"], waiting_id)
                )
        return clock["now"], recent

    def _reason(self, row: Row, turn: Turn) -> str:
        due, wait, behind = turn
        rule, zone = self._policy.rule_in_words(wait), self._policy.zone(row)
        at_least = "at least " * (due < wait.until)
        until = f"It waits {at_least}until {due.astimezone(zone):%Y-%m-%d %H:%M} {zone}"
        if not behind:
            return f"{until}: {rule}."
        job, at, _ = behind
        did = (
            f"reached them at {at.astimezone(zone):%Y-%m-%d %H:%M} {zone}"
            if at
            else "has a mail ahead"
        )
        return f"{until}: {rule}, and {job} {did}."
