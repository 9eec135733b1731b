"""Mail, SQL effects, sequences and a digest on four real processes, through every kind of fault."""

import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from random import Random

import pytest

from cronlease import sql
from cronlease.dev.postgres import embedded_postgres
from cronlease.dev.sandbox import Sandbox
from cronlease.store.migrate import apply_migrations
from cronlease.store.reasons import OVERTAKEN
from tests.trials.application import Application
from tests.trials.form import LONG, only_when_long
from tests.trials.havoc import TABLES, Havoc
from tests.trials.providers import Mailgun, Ses, Smtp
from tests.trials.proxy import CuttingProxy
from tests.trials.soak_worker import HANDLERS

pytestmark = pytest.mark.slow

USERS = (
    {Mailgun: 100_000, Ses: 20_000, Smtp: 20_000} if LONG else {Mailgun: 2000, Ses: 200, Smtp: 200}
)
SCHEMA = """
    CREATE TABLE readers (id int PRIMARY KEY);
    CREATE TABLE accounts (id int PRIMARY KEY);
    CREATE TABLE newcomers (id serial PRIMARY KEY, entered_at timestamptz);
    CREATE TABLE plans ();
    CREATE TABLE effects (key int);
    CREATE TABLE downgrades (key int)
"""
SLOW = sql(
    "slow",
    cohort="SELECT id AS key FROM readers WHERE (SELECT pg_sleep(6)) IS NOT NULL",
    statement="SELECT FROM batch",
)


@contextmanager
def counting_a_slow_cohort(cron):
    """Here and not in a worker, as a frozen process cannot cancel its query. Gives the outcomes."""

    def count():
        while not stop.wait(0.3):
            outcomes["gave way" in str(cron.dry_run(SLOW.name).error_messages)] += 1

    outcomes, stop, thread = Counter(), threading.Event(), threading.Thread(target=count)
    thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        thread.join()


def plan(havoc, random, provider):
    ours, providers = (list(faults.items()) for faults in havoc.faults())
    kill_and_stop = ours[:2]
    if LONG:
        faults = 8 * ours + 16 * kill_and_stop + 4 * providers
    else:
        faults = providers + (ours if provider is Mailgun else kill_and_stop)
    return random.sample(faults, len(faults))


@pytest.mark.parametrize("provider", [Mailgun, *only_when_long(Ses, Smtp)])
def test_no_mail_is_doubled_or_lost_and_each_effect_happens_once(provider, capsys):
    random, began, users = Random(1), time.monotonic(), USERS[provider]
    with (
        embedded_postgres(durable=False) as server,
        closing(CuttingProxy(server)) as proxy,
        provider(latency=0.05, keep=0) as mailgun,
        closing(Sandbox(server.url, mailgun, {"MAX_CONNECTIONS": "60"})) as cron,
    ):
        apply_migrations(cron.database)
        cron.sql(SCHEMA)
        cron.add(*HANDLERS, SLOW)
        cron.publish(*(handler.name for handler in HANDLERS))
        with (
            closing(Havoc(cron, server, proxy, random)) as havoc,
            closing(Application(server.url, Random(2))) as application,
            counting_a_slow_cohort(cron) as gave_way,
        ):
            for job in TABLES:
                havoc.add_users(job, users)
            faults = plan(havoc, random, provider)
            for position, (name, fault) in enumerate(faults):
                havoc.strike(name, fault, after_mails=0.95 * users * position / len(faults))
            havoc.wait_for_the_end()
        letters, credits = cron.items("letter"), cron.items("credit")
        capped = [*cron.items("welcome"), *cron.items("offer")]
        effects = Counter(row["key"] for row in cron.sql("SELECT key FROM effects"))
        newcomers = Counter(row["id"] for row in cron.sql("SELECT id FROM newcomers"))
        downgrades = Counter(row["key"] for row in cron.sql("SELECT key FROM downgrades"))
        dunning, digests = cron.items("dunning"), cron.items("arrivals")
        endings = Counter(row["status"] for row in cron.sql("SELECT status FROM cronlease.runs"))

    arrivals = [mailgun.deliveries[f"user{item['key']}@example.com"] for item in letters]
    fates = Counter(zip((item["state"] for item in letters), arrivals, strict=True))
    events = Counter(int(word) for mail in mailgun.digests for word in mail.subject.split()[1:])
    figures = {
        "seconds": round(time.monotonic() - began),
        f"faults ({havoc.struck.total()})": dict(sorted(havoc.struck.items())),
        "runs by status": dict(endings),
        "mails by state and times delivered": dict(fates),
        "effects by times applied": dict(Counter(effects.values())),
        "newcomers' items by state": dict(Counter(item["state"] for item in capped)),
        "dunning's steps by state": dict(Counter(item["state"] for item in dunning)),
        "of those, overtaken": sum(item["reason"] == OVERTAKEN for item in dunning),
        "digests by state": dict(Counter(item["state"] for item in digests)),
        "events by times delivered": dict(Counter(events[event] for event in newcomers)),
        "the application's transactions": dict(application.outcomes),
        "its longest read, in seconds": round(application.longest_read, 2),
        "slow cohorts that gave way": gave_way[True],
    }
    with capsys.disabled():
        print(
            "",
            *(f"soak, {provider.__name__}: {name}: {value}" for name, value in figures.items()),
            sep="\n",
        )

    assert len(letters) == havoc.users["letter"]
    assert fates.keys() <= {("sent", 1), ("unknown", 1), ("unknown", 0)}
    for item in letters:
        if item["state"] == "unknown" and f"user{item['key']}@example.com" not in mailgun.began:
            assert "process died" in item["reason"]
    repeats = {to for to, count in mailgun.deliveries.items() if count > 1}
    assert repeats <= {mail.to for mail in mailgun.digests}, "a newcomer got a mail too many"
    assert downgrades == newcomers
    for item in dunning:
        is_delivered = mailgun.deliveries[f"debtor{item['key']}@example.com"]
        # A worker that was taken for dead can hand back a notice after the downgrade has happened.
        if item["reason"] == OVERTAKEN:
            assert (item["period"], is_delivered) == ("notice", 0), item
        elif item["state"] not in ("done", "unknown"):
            assert (item["state"], is_delivered) == ("sent", 1), item
    assert len(dunning) == 2 * len(newcomers)
    assert max(events.values()) == 1, "an event was in two mails"
    unsure = {int(item["key"]) for item in digests if item["state"] == "unknown"}
    assert {event % 3 for event in newcomers - events} <= unsure, "an event was dropped quietly"
    assert application.outcomes.keys() == {"committed", "migrated", "read"}
    assert (application.longest_read < 3, gave_way[True] > 0) == (True, True)
    # No fault may cost more than the requests that all workers had in flight.
    assert len(letters) - fates["sent", 1] <= 64 * len(faults)
    assert effects == Counter(range(1, havoc.users["credit"] + 1))
    assert {item["state"] for item in credits} == {"done"}
    assert endings["died"] > 0 or provider is not Mailgun
