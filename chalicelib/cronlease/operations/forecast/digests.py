"""What a digest would queue for the events that wait now."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import chain

from cronlease.engine.plan import Plan
from cronlease.engine.plan.digest import Digest
from cronlease.engine.plan.digest_mail import Mail
from cronlease.operations.forecast.sources import Planned, Scope, Source


class DigestSource(Source):
    def __init__(self, scope: Scope, plan: Plan) -> None:
        super().__init__(scope, plan)
        assert isinstance(plan.recurrence, Digest)
        self._digest = digest = plan.recurrence
        self._due: dict[datetime | None, list[Planned]] = defaultdict(list)
        self._unrecorded: dict[str, Mail] = {}  # queued, with events that no run has seen yet
        newcomers, keys = [], scope.who and digest.keys_of(scope.who)
        with plan.blaming_the_cohort():
            for mail in chain.from_iterable(digest.mails(self.job.now, keys, everybody=True)):
                waiting, enrolment = mail.waiting, mail.enrolment
                newcomers += [waiting.key] * mail.begins
                stopped = waiting.suppression or waiting.skip or waiting.bad_address
                if stopped or not (enrolment and mail.due_at):
                    continue
                if not mail.is_queued:
                    self._plan(mail, enrolment.round, mail.due_at)
                elif waiting.new:
                    self._unrecorded[waiting.person] = mail
            self._held = self.held(newcomers, self.job.now)

    def recheck(self, items: Sequence[Planned], moment: datetime) -> None:
        """After the next slot, a queued mail also has the events that no run has seen yet."""
        for item in items if self._next else ():
            item.queued = None
        super().recheck(items, moment)

    def finished(self, item: Planned, moment: datetime) -> None:
        """A mail that leaves before the next slot lacks the newest events, so another follows."""
        mail = self._unrecorded.get(item.key) or self._unrecorded.get(item.key.strip().lower())
        if mail and mail.waiting.latest and not self._next:
            latest = datetime.fromisoformat(mail.waiting.latest)
            due_at = self._digest.due_at(mail.waiting, latest, latest, moment)
            self._plan(mail, mail.number + 1, due_at)

    def _plan(self, mail: Mail, number: int, due_at: datetime) -> None:
        waiting = mail.waiting
        item = Planned(waiting.key, str(number), waiting.email, waiting.digest, waiting.zone)
        self._due[self.slot_from(due_at)].append(item)

    def _new_items(self, moment: datetime, *, in_full: bool) -> list[Planned]:
        items = (item for item in self._due.pop(moment, ()) if item.key not in self._held)
        return sorted(items, key=lambda item: (item.period, item.key))
