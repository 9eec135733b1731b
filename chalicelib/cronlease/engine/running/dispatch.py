"""The loop that keeps requests in flight, for mail and for calls.

This thread alone talks to the ledger. Each turn stores what has finished and admits as many items
as there is room for, in one commit.
"""

from collections import deque
from itertools import islice
from typing import Protocol

from cronlease.engine.running.crew import Crew, Task
from cronlease.engine.running.rechecking import Rechecker
from cronlease.engine.running.shift import Shift
from cronlease.errors import CronleaseError
from cronlease.store.claims import Item
from cronlease.store.database import Row
from cronlease.store.outcomes import Ending, Result

_WAIT_SECONDS = 0.05


class Carrier(Protocol):
    """How one kind of handler carries out admitted items."""

    @property
    def claim_size(self) -> int: ...

    @property
    def timeout(self) -> float: ...

    def take(self, waiting: deque[Item], in_flight: int) -> list[Item]:
        """Removes from the head of the queue the items that can start at once."""

    def tasks(self, admitted: list[tuple[Item, Row]]) -> list[Task[list[Result]]]: ...

    def record(self, results: list[Result]) -> None: ...


def dispatch(shift: Shift, rechecker: Rechecker, carrier: Carrier) -> None:
    crew: Crew[list[Result]] = Crew(shift.limits.concurrency)
    waiting: deque[Item] = deque()
    try:
        while True:
            try:
                took_some = _start_more(shift, rechecker, carrier, crew, waiting)
            except CronleaseError as error:
                shift.fail(error)
                took_some = False
            if not crew.in_flight and not took_some:
                return
            answers = crew.collect(0 if took_some else _WAIT_SECONDS)
            results = [result for answer in answers for result in answer]
            carrier.record(results)
            waiting.extendleft(r.item for r in reversed(results) if r.ending is Ending.UNTRIED)
    finally:
        crew.dismiss()


def _start_more(
    shift: Shift,
    rechecker: Rechecker,
    carrier: Carrier,
    crew: Crew[list[Result]],
    waiting: deque[Item],
) -> bool:
    shift.pulse()
    if not waiting:
        waiting += shift.claim(carrier.claim_size)
    may_start = bool(waiting) and shift.may_start(shift.timeout)
    items = carrier.take(waiting, crew.in_flight) if may_start else []
    if not items:
        shift.settle()
        return False
    admitted = rechecker.admit(items, islice(waiting, crew.in_flight))
    for task in carrier.tasks(admitted):
        crew.start(task, carrier.timeout)
    return True
