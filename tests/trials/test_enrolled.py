"""The state machine on a sequence and on a digest, and its noticing a safeguard taken out."""

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from cronlease.engine.plan import enrolling
from cronlease.store import digests
from cronlease.store.sql import SQL
from tests.trials.enrolled import DigestLedger, SequenceLedger
from tests.trials.form import LONG
from tests.trials.test_machine import new_machine  # noqa: F401
from tests.trials.workers import FATES

KINDS = {"dunning": SequenceLedger, "comments": DigestLedger}
_STEPS_OF_A_RUN = 32


@pytest.fixture
def machine_for(new_machine):  # noqa: F811
    return lambda handler: new_machine(handler, KINDS[handler])


@pytest.mark.parametrize("handler", KINDS)
@pytest.mark.slow
def test_the_promises_hold_in_any_order_of_events(machine_for, handler):
    if LONG:
        options = {"max_examples": 60, "stateful_step_count": 40, "derandomize": False}
    else:
        options = {"max_examples": 3, "stateful_step_count": 20, "phases": [Phase.generate]}
    chosen = settings(
        suppress_health_check=list(HealthCheck), report_multiple_bugs=False, **options
    )
    run_state_machine_as_test(lambda: machine_for(handler), settings=chosen)


def steps_for(fate):
    """In the quick form, the fates share every second step among them."""
    first, stride = (0, 1) if LONG else (2 * FATES.index(fate), 2 * len(FATES))
    return range(3 + first, _STEPS_OF_A_RUN, stride)


def dun_through_trouble(machine, fate, step):
    """The run that meets its fate has a mail step and a SQL step due."""
    machine.begin(None, 0)
    machine.fail_an_invoice(5)
    machine.let_time_pass(6)
    machine.run_into_trouble(False, fate, step)
    machine.nobody_is_lost_on_the_way()
    machine.teardown()


def race_a_digest(machine, fate, step):
    """A second job on the handler records more events while the first has met its fate."""
    machine.begin(fate, step)
    machine.clone_or_recreate(True, None)
    machine.comment(2, 6)
    machine.comment_and_run(1, True)
    machine.thaw(0, False)
    machine.no_event_is_in_two_mails()
    machine.teardown()


@pytest.mark.slow
@pytest.mark.parametrize("fate", FATES)
@pytest.mark.parametrize(
    ("handler", "history"), [("dunning", dun_through_trouble), ("comments", race_a_digest)]
)
def test_the_promises_hold_whichever_step_of_a_run_fails(machine_for, handler, history, fate):
    for step in steps_for(fate):
        machine = machine_for(handler)
        history(machine, fate, step)
        if not any(worker.met_its_fate for worker in machine.workers):
            return
    assert not LONG, "a run has more steps than were tried"


@pytest.mark.parametrize(
    ("statement", "finding"),
    [("store_enrolments", "has no next step and no end"), ("skip_steps", "lost offer quietly")],
)
def test_a_sequence_that_records_too_little_is_caught(machine_for, monkeypatch, statement, finding):
    def live_on(machine):
        machine.begin(None, 0)
        for days in (0, 4, 4):
            machine.run_later(False, 6 + days * 24 * 60)
            machine.nobody_is_lost_on_the_way()

    monkeypatch.setattr(enrolling, statement, lambda *_: SQL("SELECT"))
    with pytest.raises(AssertionError, match=finding):
        live_on(machine_for("dunning"))


@pytest.mark.parametrize(
    ("statement", "safeguard", "without", "finding"),
    [
        ("_RECORD", "WHERE item.state IS NULL OR", "WHERE true OR", "dropped quietly"),
        ("_ROWS", "_mail::text = _period", "_mail IS NOT NULL", "was in two mails"),
    ],
)
def test_a_digest_without_a_safeguard_is_caught(
    machine_for, monkeypatch, statement, safeguard, without, finding
):
    def race_at_each_step():
        for step in range(12, _STEPS_OF_A_RUN):
            race_a_digest(machine_for("comments"), "freezes", step)

    monkeypatch.setattr(digests, statement, getattr(digests, statement).replace(safeguard, without))
    with pytest.raises(AssertionError, match=finding):
        race_at_each_step()
