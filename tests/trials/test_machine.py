"""The promises hold in every history, and the machine notices when a safeguard is taken out."""

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from cronlease.engine.executors import dispatch
from cronlease.store import recent_mail, rechecks
from cronlease.store.database import Database, Session
from cronlease.store.items import held_by
from cronlease.store.sql import SQL
from tests.trials.backup import Backup
from tests.trials.capped import CappedLedger
from tests.trials.changes import ChangingLedger
from tests.trials.form import LONG
from tests.trials.machine import COPY, NAMES
from tests.trials.workers import FATES
from tests.trials.world import SCHEMA


@pytest.fixture
def new_machine(cron, monkeypatch):
    def noting(request, answer=cron.mailgun._answer_api):
        requests.append(request.body)
        return answer(request)

    cron.sql(SCHEMA + "; DELETE FROM cronlease.jobs")
    empty, requests = Backup(cron), []
    monkeypatch.setattr(cron.mailgun, "_answer_api", noting)
    return lambda handler, kind=ChangingLedger: kind(cron, handler, empty, requests)


@pytest.mark.parametrize(
    ("handler", "kind"), [*((name, ChangingLedger) for name in NAMES), ("letter", CappedLedger)]
)
@pytest.mark.slow
def test_the_promises_hold_in_any_order_of_events(new_machine, handler, kind):
    if LONG:
        options = {"max_examples": 60, "stateful_step_count": 50, "derandomize": False}
    else:
        options = {"max_examples": 4, "stateful_step_count": 25, "phases": [Phase.generate]}
    chosen = settings(
        suppress_health_check=list(HealthCheck), report_multiple_bugs=False, **options
    )
    run_state_machine_as_test(lambda: new_machine(handler, kind), settings=chosen)


@pytest.mark.slow
@pytest.mark.parametrize("fate", FATES)
@pytest.mark.parametrize("handler", ["letter", "credit", "ping"])
def test_the_promises_hold_whichever_step_of_a_run_fails(new_machine, handler, fate):
    for step in range(3, 30) if LONG else range(3 + FATES.index(fate) % 2, 16, 2):
        machine = new_machine(handler)
        machine.begin(fate, step)
        machine.the_promises_hold()
        machine.teardown()


@pytest.mark.slow
@pytest.mark.parametrize("rival", ["letter-1", COPY])
def test_a_run_that_a_rename_overtakes_mails_nobody_again(new_machine, rival):
    for step in range(1, 12):
        machine = new_machine("letter")
        machine.begin("freezes", step)
        machine.rename(False)
        machine.clone_or_recreate(True, None)
        machine.run_after_a_dry_run(rival == COPY)
        machine.thaw(0, False)
        machine.the_promises_hold()


def without_tying_the_effect_to_its_mark(monkeypatch):
    run, tie = Session.run, "WHERE (_id IN (SELECT id FROM _done)) IS TRUE"

    def untied(session, *statements):
        return run(session, *(SQL(text.replace(tie, "")) for text in statements))

    monkeypatch.setattr(Session, "run", untied)


def without_the_recheck(monkeypatch):
    monkeypatch.setattr(rechecks, "from_cohort", lambda cohort, items: rechecks.from_ledger(items))


def without_the_commit_before_sending(monkeypatch):
    def only_look(lease, items):
        held = held_by(lease, (item.id for item in items))
        return SQL(f"SELECT ARRAY(SELECT id FROM cronlease.queue WHERE {held}) AS ids")

    monkeypatch.setattr(dispatch, "mark_sending", only_look)


def without_the_ledgers_own_zone(monkeypatch):
    monkeypatch.setattr(Database, "_set_time_zone", lambda database: [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mutate", "handler", "fate", "finding"),
    [
        (without_tying_the_effect_to_its_mark, "credit", "freezes", "an effect happened twice"),
        (without_the_recheck, "letter", "is killed", "was served though not eligible"),
        (without_the_commit_before_sending, "letter", "is killed", "was mailed twice"),
        (without_the_ledgers_own_zone, "statement", "is killed", "was mailed twice"),
    ],
)
def test_a_missing_safeguard_is_caught(new_machine, monkeypatch, mutate, handler, fate, finding):
    def cut_a_run_short_at_each_step():
        for step in range(1, 30):
            machine = new_machine(handler)
            machine.change_the_databases_zone("UTC")
            machine.begin(fate, step)
            machine.leave_or_rejoin_the_cohort(5)
            machine.change_the_databases_zone("Asia/Tokyo")
            machine.release(False)
            machine.run_after_a_dry_run(False)
            machine.thaw(0, False)
            machine.the_promises_hold()

    mutate(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        cut_a_run_short_at_each_step()


def test_a_cap_that_overlooks_mail_under_way_is_caught(new_machine, monkeypatch):
    def run_the_rival_at_each_step():
        for step in range(1, 30):
            machine = new_machine("letter", CappedLedger)
            machine.begin("freezes", step)
            machine.run_the_rival(None, 0)
            machine.thaw(0, False)
            machine.the_cap_holds()

    finished_only = recent_mail._RECENT.replace(") pending", ") pending WHERE false")
    monkeypatch.setattr(recent_mail, "_RECENT", finished_only)
    with pytest.raises(AssertionError, match="over the cap"):
        run_the_rival_at_each_step()
