"""Finding a provider's rate from its refusals, on a simulated clock."""

import random
from types import SimpleNamespace

import pytest

from benchmarks.guest.limiters import LIMITERS
from cronlease.engine.found_rate import FoundRate

FASTEST = 1100  # requests a second, with no limit


def send(found, limiter, clock, seconds, refusals=0):
    """Returns how many requests passed. Each refusal costs a second."""
    passed, end = 0, clock.now + seconds
    while clock.now < end:
        if limiter.take():
            refusals, refused_at = refusals + 1, clock.now
            clock.now += 1.05
            found.resume(refused_at, clock.now, by_chance=refusals == 1)
        else:
            passed += 1
            found.accepted(clock.now, 1)
            clock.now += 1 / min(FASTEST, found.at(clock.now))
    return passed


@pytest.fixture
def fake(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("benchmarks.guest.limiters.time", clock)
    monkeypatch.setattr("cronlease.dev.providers.rate_limit.time", clock)
    return clock


@pytest.mark.parametrize("kind", LIMITERS)
@pytest.mark.parametrize("limit", [1, 14, 60, 500, 800])
def test_most_of_any_limit_is_used(fake, kind, limit):
    for seed in range(3):
        fake.now += random.Random(seed).random()
        assert send(FoundRate(), LIMITERS[kind](limit), fake, 40) >= 0.85 * 40 * limit


def test_the_rate_rises_when_the_limit_does(fake):
    found, sliding = FoundRate(), LIMITERS["sliding window"]
    send(found, sliding(10), fake, 10)
    send(found, sliding(40), fake, 300, refusals=2)
    assert send(found, sliding(40), fake, 20, refusals=2) >= 0.85 * 20 * 40


def test_one_refusal_changes_no_rate():
    found = FoundRate()
    found.accepted(0, 3)
    found.resume(0.1, 1.1, by_chance=True)
    assert found.at(2) > FASTEST


def test_a_first_count_that_another_sender_kept_low_is_not_believed():
    found = FoundRate()
    found.accepted(0, 2)
    found.resume(0.1, 1.1, by_chance=True)
    found.accepted(1.2, 100)
    found.resume(1.3, 2.3, by_chance=False)
    assert found.at(2.3) == pytest.approx(47.5)
