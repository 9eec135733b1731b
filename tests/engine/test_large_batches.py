"""Quick calls and batched mail, where the next items are fetched while the last are marked."""

from collections import Counter

import pytest

from cronlease import Message, call, mail
from cronlease.engine.recheck import Rechecker
from cronlease.errors import Unavailable
from tests.support import add_stalled_users

USERS = 5000
EVERYONE = "SELECT id AS key, email FROM users"
OUR_CONNECTIONS = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
"""


@pytest.fixture
def after_reading_ahead(cron, monkeypatch):
    """Takes a function, which gets the items of the first reading ahead."""
    add_stalled_users(cron, USERS)
    original, waiting = Rechecker.read_ahead, []

    def read_ahead(rechecker, items):
        original(rechecker, items)
        if waiting:
            waiting.pop()(items)

    monkeypatch.setattr(Rechecker, "read_ahead", read_ahead)
    yield waiting.append
    assert not waiting, "nothing was read ahead"


def add_newsletter(cron):
    cron.add(mail("news", cohort=EVERYONE, render=lambda *_: Message("Hi", "Hello"), batch=True))


def test_somebody_who_leaves_in_mid_run_gets_no_mail(cron, after_reading_ahead):
    add_newsletter(cron)
    after_reading_ahead(lambda _: cron.sql("DELETE FROM users WHERE id = %(id)s", id=USERS))
    report = cron.run("news")
    assert (report.sent, report.skipped, report.errors) == (USERS - 1, 1, 0)
    assert cron.mailgun.deliveries == Counter(f"user{n}@example.com" for n in range(1, USERS))


def test_an_error_while_fetching_loses_and_doubles_no_mail(cron, after_reading_ahead):
    def lose_the_connection(items):
        raise Unavailable("The database connection was lost.")

    add_newsletter(cron)
    after_reading_ahead(lose_the_connection)
    first = cron.run("news")
    assert (first.status, first.unknown) == ("error", 0)
    assert first.sent + cron.run("news").sent == USERS
    assert Counter(cron.mailgun.deliveries.values()) == {1: USERS}


def test_quick_calls_that_read_stay_within_two_connections(cron, after_reading_ahead):
    called, connections = Counter(), []

    def look(row, context):
        called[row["key"]] += 1
        if row["key"] % 500 == 0:
            connections.append(context.query(OUR_CONNECTIONS)[0]["count"])

    cron.add(call("look", cohort=EVERYONE, function=look))
    after_reading_ahead(lambda _: None)
    [idle] = cron.sql(OUR_CONNECTIONS)
    assert cron.run("look").done == USERS
    assert Counter(called.values()) == {1: USERS}
    assert max(connections) <= idle["count"] + 2
