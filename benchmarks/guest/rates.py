"""Mail and calls against a provider's rate limit, which cronlease is told or has to find."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple

from benchmarks import table, workloads
from benchmarks.arena import MAIL_SECONDS, Arena
from benchmarks.guest.limiters import LIMITERS
from benchmarks.processes import require
from benchmarks.site import Site
from cronlease.dev.providers.http_server import Reply, Request
from cronlease.dev.providers.mailgun import MailgunStandIn

LIMITS = (1, 14, 60, 500)
_SECONDS = 40
_LEAST_SHARE = 0.85
_MOST_REFUSED = 0.01
_MOST_PER_SECOND_TOGETHER = 300  # light cases run side by side
_JOBS = {"mail": ("daily-mail", "stalled-signup-nudge"), "calls": ("limited-call",)}


class Case(NamedTuple):
    kind: str
    limiter: str
    told: str  # "Retry-After", "nothing" or "the rate"


class Provider(MailgunStandIn):
    """Takes both mail and calls, under one limit."""

    def __init__(self, case: Case, limit: int) -> None:
        super().__init__(latency=MAIL_SECONDS, keep=0)
        self._case, self._limiter = case, LIMITERS[case.limiter](limit)
        self.passed_at: list[float] = []
        self.calls: Counter[str] = Counter()

    def _answer_api(self, request: Request) -> Reply:
        if wait := self._limiter.take():
            self.throttled += 1
            says_when = self._case.told == "Retry-After"
            headers = {"Retry-After": str(math.ceil(wait))} if says_when else {}
            return Reply(429, {"message": "request limit exceeded"}, headers=headers)
        self.passed_at.append(time.monotonic())
        if self._case.kind == "mail":
            return super()._answer_api(request)
        self.calls[request.path] += 1
        return Reply(200, {})


def lines(arena: Arena, scale: float, limit: int) -> Iterator[str]:
    cases = [Case(*case) for case in product(_JOBS, LIMITERS, ("Retry-After", "nothing"))]
    cases += [Case(kind, "sliding window", "the rate") for kind in _JOBS]
    count = limit * max(2, round(_SECONDS * scale))
    together = max(1, min(len(cases) // 2, _MOST_PER_SECOND_TOGETHER // limit))
    for first in range(0, len(cases), together):
        with ExitStack() as stack, ThreadPoolExecutor(together) as pool:
            measured = []
            for number, case in enumerate(cases[first : first + together]):
                users = count // len(_jobs_of(case))
                fresh = arena.fresh(workloads.NUDGE, users, name=f"trial_{number}")
                measured.append((stack.enter_context(fresh), case, limit, users))
            yield from pool.map(lambda arguments: _measure(*arguments), measured)


def _jobs_of(case: Case) -> tuple[str, ...]:
    return _JOBS[case.kind] if case.told == "the rate" else _JOBS[case.kind][:1]


def _measure(site: Site, case: Case, limit: int, users: int) -> str:
    jobs, configured = _jobs_of(case), case.told == "the rate"
    with Provider(case, limit) as provider, ThreadPoolExecutor(len(jobs)) as pool:
        site.settings |= provider.settings | {"SERVICE_URL": provider.url}
        if configured:
            site.settings["MAIL_PER_SECOND"] = str(limit)
            own_rate = {"per_second": limit} if case.kind == "calls" else {}
            for job in jobs:
                site.set_params(job, workers=3, **own_rate)
        list(pool.map(lambda job: site.command("run", job, "--live"), jobs))
    served = Counter((provider.deliveries + provider.calls).values())
    require(f"{case}: people by times served", served, {len(jobs): users})
    ended_well = site.count(
        "SELECT count(*) FROM cronlease.history WHERE state IN ('sent', 'done')"
    )
    require(f"{case}: the number recorded", ended_well, users * len(jobs))

    # The first second's worth may pass at once, so it does not count unless we keep to a rate.
    times = provider.passed_at
    share = (len(times) - (1 if configured else limit)) / (times[-1] - times[0]) / limit
    refused = provider.throttled / (provider.throttled + len(times))
    goal = f"{_LEAST_SHARE:.0%}" + (f"; under {_MOST_REFUSED:.0%} refused" if configured else "")
    return table.line(
        f"{len(times):,} {case.kind} at {limit}/s, {case.limiter}, told {case.told}",
        f"{share:.0%} of the limit; {refused:.1%} refused",
        goal=goal,
        met=share >= _LEAST_SHARE and (refused < _MOST_REFUSED or not configured),
    )
