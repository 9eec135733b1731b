import random
from datetime import UTC, datetime, timedelta

import pytest
from aws_croniter import AwsCroniter

from cronlease.errors import InvalidInput
from cronlease.schedule.cron import Cron
from cronlease.schedule.eventbridge import rule_for

START = datetime(2026, 1, 1, tzinfo=UTC)


def firings(rule, after, count):
    return AwsCroniter(rule.removeprefix("cron(").removesuffix(")")).get_next(after, count)


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("5 17 * * 0", {"Sun"}),
        ("5 17 * * 7", {"Sun"}),
        ("0 7 * * 1-5", {"Mon", "Tue", "Wed", "Thu", "Fri"}),
    ],
)
def test_weekday_numbers_keep_their_meaning(expression, days):
    fired = firings(rule_for(Cron.parse(expression)), START, 10)
    assert {f"{moment:%a}" for moment in fired} == days


@pytest.mark.parametrize(
    ("expression", "rule"),
    [
        ("* * * * *", "cron(* * * * ? *)"),
        ("*/15 9-17 * * 1-5", "cron(0/15 9-17 ? * MON-FRI *)"),
        ("0 */24 L * *", "cron(0 0 L * ? *)"),
        ("0 0 * * 5L", "cron(0 0 ? * 6L *)"),
        ("0 0 * * 7#2", "cron(0 0 ? * 1#2 *)"),
        ("0 0 13 * 0-6", "cron(0 0 * * ? *)"),
        ("0 0 13 * 5", None),
        ("0 0 */2 * 5", None),
        ("0 0 1,L * *", None),
        ("0 0 LW * *", None),
        ("0 0 * * 1#1,1#3", None),
    ],
)
def test_rules(expression, rule):
    assert rule_for(Cron.parse(expression)) == rule


def test_the_least_compressible_schedule_fits_eventbridges_limit():
    fields = [
        ",".join(str(value) for value in range(low, high + 1) if (high - value) % 3 != 2)
        for low, high in [(0, 59), (0, 23), (1, 31), (1, 12)]
    ]
    assert 230 < len(rule_for(Cron.parse(" ".join([*fields, "*"])))) <= 256


def random_field(choose, low, high, *special):
    one, two, step = choose.randint(low, high), choose.randint(low, high), choose.randint(1, high)
    listed = ",".join(str(choose.randint(low, high)) for _ in range(choose.randint(2, 6)))
    forms = [f"{one}", f"{one}-{two}", f"*/{step}", f"{one}/{step}", f"{one}-{two}/{step}", listed]
    return choose.choice(["*", "*", "*", f"{low}-{high}", *forms, *special])


def test_a_rule_fires_exactly_when_its_schedule_does():
    choose, compared = random.Random(1), 0
    for _ in range(600):
        minute, hour = random_field(choose, 0, 59), random_field(choose, 0, 23)
        nth = f"{choose.randint(0, 7)}{choose.choice(['L', '#1', '#2', '#4', '#5'])}"
        date = [
            random_field(choose, 1, 31, "L"),
            random_field(choose, 1, 12),
            random_field(choose, 0, 7, nth),
        ]
        # The second form spends its firings on dates, which a busy clock would never get to.
        for fields in ([minute, hour, *date], ["0", "0", *date]):
            try:
                cron = Cron.parse(" ".join(fields))
            except InvalidInput:
                continue
            if rule := rule_for(cron):
                after = START + timedelta(minutes=choose.randrange(1_000_000))
                assert firings(rule, after, 15) == cron.upcoming(after, UTC, 15), (cron, rule)
                compared += 1
    assert compared > 600
