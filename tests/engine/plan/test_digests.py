"""Each event is in at most one mail to its key, and none is dropped quietly."""

from datetime import timedelta

import pytest

from cronlease import InvalidInput, Message, Policy, digest
from cronlease.operations.doctor import examine
from cronlease.operations.edit import create
from cronlease.operations.explain import explain_address, explain_key
from cronlease.operations.forget import forget
from cronlease.operations.retry import retry
from tests.engine.plan.members import COHORT, days, join
from tests.operations.helpers import problems
from tests.support import all_rows, during_the_first_request

EVENTS = """
    SELECT n.id AS event, n.created_at AS happened_at, m.id AS key, m.email, m.timezone, m.schedule
    FROM notes n JOIN members m ON m.id = n.member_id WHERE NOT n.is_read
"""
MISSED = "SELECT key FROM cronlease.finished WHERE reason = 'missed'"
ADD = "INSERT INTO notes (member_id, created_at) VALUES (%(member)s, %(now)s - %(ago)s)"


def listing(row, context):
    return Message(" ".join(str(event["event"]) for event in row["events"]), f"{row['count']} new")


def comments(**options):
    return digest("drip", **{"events": EVENTS, "render": listing, "published": True} | options)


@pytest.fixture(autouse=True)
def notes(cron, tables):
    cron.sql("""
        ALTER TABLE members ADD schedule text;
        CREATE TABLE notes (
            id serial, member_id bigint, created_at timestamptz, is_read boolean DEFAULT false)
    """)
    join(cron, count=2)
    cron.add(comments())


def note(cron, member=1, count=1, **ago):
    for _ in range(count):
        cron.sql(ADD, member=member, ago=timedelta(**ago))


def test_a_burst_becomes_one_mail_once_it_has_been_quiet(cron, after, inbox):
    note(cron, count=2)
    note(cron, member=2)
    assert after(minutes=9) == []
    note(cron)
    assert (after(minutes=1), after(minutes=8), after(minutes=1)) == (["3"], [], ["1 2 4"])
    assert (inbox[1].text.startswith("3 new"), after(days=1)) == (True, [])


def test_a_steady_stream_is_mailed_after_the_longest_wait(cron, after):
    sent = []
    for _ in range(8):
        note(cron)
        sent.append(after(minutes=9))
    assert sent == [[]] * 6 + [["1 2 3 4 5 6 7"], []]


def test_an_event_that_commits_late_is_in_the_next_mail(cron, after):
    with cron.database.transaction() as late:
        late.query(ADD, member=1, now=cron.clock.now, ago=timedelta(0))
        note(cron)  # it shares the first one's timestamp
        assert after(minutes=10) == ["2"]
    assert (after(), after(hours=2)) == (["1"], [])


def test_an_event_that_comes_during_the_send_is_in_the_next_mail(cron, after):
    note(cron)
    during_the_first_request(cron, lambda: note(cron, minutes=30))
    assert (after(minutes=10), after(), after(hours=2)) == (["1"], ["2"], [])


@pytest.mark.parametrize(("read", "sent"), [("id = 1", ["2"]), ("true", [])])
def test_an_event_that_is_read_first_is_left_out(cron, after, read, sent):
    note(cron, count=2)
    after(minutes=5)
    cron.sql(f"UPDATE notes SET is_read = true WHERE {read}")
    assert after(minutes=5) == sent
    note(cron)
    assert after(minutes=10) == ["3"]


def test_a_mail_that_waits_for_the_cap_collects_and_drops_events_until_it_goes(cron, after):
    cron.use_policy(Policy(per_day=1))
    note(cron)
    assert after(minutes=10) == ["1"]
    note(cron, count=2)
    assert after(minutes=10) == []
    note(cron)
    cron.live_through(days=0.05, every_hours=1)
    cron.sql("UPDATE notes SET is_read = true WHERE id = 2")
    assert [(day["date"].day, day["items"]) for day in cron.forecast().days] == [(16, 1)]
    assert (after(hours=11), after(days=1)) == (["3 4"], [])


def test_the_events_of_an_unknown_mail_count_as_sent(cron, after):
    note(cron, minutes=10)
    cron.strict = False
    cron.mailgun.fail("500")
    assert cron.run("drip").unknown == 1
    note(cron)
    assert after(minutes=10) == ["2"]
    retry(cron.engine, "drip", accept_duplicates=True, live=True, origin="test")
    assert after() == ["1"]


def test_a_schedule_decides_in_the_persons_zone_and_may_change(cron, after):
    cron.sql("UPDATE members SET schedule = '0 8 1 * *', timezone = 'Asia/Tokyo'")
    note(cron)
    note(cron, member=2)
    assert after(days=1) == []
    answer = explain_key(cron.engine, "drip", "1").answers[0]
    assert answer.text == "Events that wait: 1. The mail is due on 2026-02-01 at 08:00 their time."
    cron.sql("UPDATE members SET schedule = '0 8 * * MON', timezone = 'UTC' WHERE id = 2")
    assert [(day["date"].day, day["items"]) for day in cron.forecast(days=31).days] == [
        (19, 1),
        (31, 1),
    ]
    assert (after(days=2, hours=19), after(hours=1)) == ([], ["2"])
    cron.clock.set("2026-01-31T22:59Z")  # the first event is older than `within` by now
    cron.run("ledger-prune")
    assert (after(), after(minutes=1)) == ([], ["1"])


def test_a_late_event_waits_for_the_slot_after_the_last_digest(cron, after):
    cron.sql("UPDATE members SET schedule = '0 13 * * *'")
    note(cron)
    assert after(hours=1) == ["1"]
    note(cron, minutes=30)
    assert (after(hours=23), after(hours=1)) == ([], ["2"])


def test_a_malformed_schedule_warns_and_falls_back(cron):
    cron.sql("UPDATE members SET schedule = 'mondays-ish'")
    note(cron, minutes=10)
    report = cron.run("drip")
    assert (report.sent, "'mondays-ish' is no cron expression" in report.warnings[0]) == (1, True)


@pytest.mark.parametrize(("outage", "sent", "missed"), [(3, ["1"], False), (15, [], True)])
def test_an_outage_delays_events_or_shows_as_missed(cron, after, outage, sent, missed):
    after()
    cron.clock.advance(minutes=1)
    note(cron)
    assert (after(days=outage), after(hours=1)) == (sent, [])
    assert (("missed", "drip") in problems(cron)) is missed


def test_an_event_that_commits_late_just_before_an_outage_shows_as_missed(cron, after):
    note(cron)
    assert after(minutes=10) == ["1"]
    note(cron, member=2, minutes=30)
    cron.clock.advance(days=15)
    cron.run("ledger-prune")
    assert (after(), ("missed", "drip") in problems(cron)) == ([], True)
    assert [row["key"] for row in cron.sql(MISSED)] == ["2"]


def test_a_long_pause_keeps_the_events_that_a_run_had_seen(cron, after):
    note(cron)
    assert after() == []
    cron.act("drip", "pause")
    cron.clock.advance(hours=1)
    note(cron, member=2)
    cron.clock.advance(days=20)
    cron.run("ledger-prune")
    cron.act("drip", "resume")
    assert after() == ["1"]
    assert [row["key"] for row in cron.sql(MISSED)] == ["2"]


def test_the_first_mail_goes_after_an_outage_in_which_all_events_grew_old(cron, after):
    note(cron)
    assert (after(), after(days=15)) == ([], ["1"])


def test_events_that_wait_at_publishing_are_missed_if_nothing_runs(cron, after):
    note(cron, days=15)
    note(cron, member=2, days=1)
    cron.act("drip", "publish")
    assert after(days=20) == []
    assert [row["key"] for row in cron.sql(MISSED)] == ["2"]


def test_old_events_are_not_mailed_when_it_is_published(cron, after):
    note(cron, days=15)
    note(cron, days=13)
    assert after() == ["2"]
    assert ("missed", "drip") not in problems(cron)


def test_raising_within_never_looks_behind_what_was_pruned(cron, after):
    note(cron)
    after(minutes=10)
    after(days=15)
    cron.run("ledger-prune")
    assert cron.sql("SELECT FROM cronlease.events") == []
    cron.add(comments(within=days(60)))
    assert after() == []


def test_events_are_not_saved_up_for_somebody_who_has_opted_out(cron, after):
    cron.unsubscribe("1@example.com")
    note(cron)
    answers = explain_address(cron.engine, "1@example.com").answers
    assert [answer.status for answer in answers if answer.job == "drip"] == ["suppressed"]
    after()
    cron.resubscribe("1@example.com")
    note(cron)
    assert after(minutes=10) == ["2"]


def test_very_many_events_make_one_mail_with_the_latest_hundred(cron, after, inbox):
    cron.sql(
        "INSERT INTO notes (member_id, created_at) SELECT 1, %(now)s FROM generate_series(1, 900)"
    )
    assert after(minutes=10) == [" ".join(map(str, range(801, 901)))]
    assert (inbox[0].text.startswith("900 new"), after(hours=2)) == (True, [])


def test_two_jobs_on_one_digest_mail_each_event_once(cron, after):
    create(cron.engine, "copy", "drip", origin="test")
    note(cron)
    assert after() + after("copy") + after("copy", minutes=10) + after() == ["1"]


def test_looking_at_it_writes_nothing_and_agrees_with_the_run(cron, after):
    note(cron, count=2, minutes=10)
    before = all_rows(cron)
    assert cron.dry_run("drip").would_claim == 1
    assert cron.preview("drip").subject == cron.preview("drip", 1).subject == "1 2"
    assert explain_key(cron.engine, "drip", "1").answers[0].status == "due"
    assert [f.level for f in examine(cron.engine, ()) if f.subject == "drip"] == ["ok"]
    assert all_rows(cron) == before
    assert (after(), cron.stats("drip").total["sent"]) == (["1 2"], 1)


def test_an_address_as_the_key_survives_its_case_and_being_forgotten(cron, after):
    cron.add(comments(events=EVENTS.replace("m.id AS key", "m.email AS key")))
    note(cron)
    after()
    cron.sql("UPDATE members SET email = upper(email)")
    assert after(minutes=10) == ["1"]
    forget(cron.engine, "1@example.com", live=True, origin="test")
    assert (
        "1@example"
        not in str({k: v for k, v in all_rows(cron).items() if "cronlease" in k}).lower()
    )
    assert after(hours=1) == []
    note(cron)
    assert (after(minutes=10), after(hours=1)) == (["2"], [])


def test_the_events_of_a_rehearsal_are_mailed_for_real_afterwards(cron, after):
    cron.configure(MAIL_REDIRECT_TO="me@example.com")
    note(cron)
    assert len(after(minutes=10)) == 1
    cron.configure(MAIL_REDIRECT_TO="")
    assert (after(), after(hours=1)) == (["1"], [])


def test_a_renamed_digest_repeats_no_event(cron, after):
    note(cron)
    after(minutes=10)
    note(cron)
    after()
    renamed = digest("news", events=EVENTS, render=listing, formerly="drip")
    cron.engine.handlers = {n: h for n, h in cron.engine.handlers.items() if n != "drip"} | {
        "news": renamed
    }
    assert (after("news", minutes=10), after("news", hours=1)) == (["2"], [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"wait": 10}, "take a timedelta"),
        ({"wait": days(1)}, "over longest_wait="),
        ({"within": timedelta(minutes=1)}, "10 minutes or more"),
        ({"each_slot": True}, "`schedule` column"),
        ({"cohort": COHORT}, "takes the place of cohort="),
        ({"render": None}, "exactly one of template= or render="),
    ],
)
def test_a_bad_declaration_is_refused_at_load(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        comments(**options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("AS event", "AS id"), "an id as `event`"),
        (("n.created_at AS", "n.id AS"), "a timestamp as `happened_at`"),
        (("m.schedule", "1 AS count"), "makes `count` itself"),
    ],
)
def test_doctor_names_what_is_wrong_with_the_events(cron, change, cause):
    cron.add(comments(events=EVENTS.replace(*change)))
    [finding] = [f for f in examine(cron.engine, ()) if f.subject == "drip"]
    assert (finding.level, cause in finding.message) == ("error", True)


@pytest.mark.parametrize("column", ["n.id", "m.id"])
def test_a_row_without_an_event_or_a_key_is_reported(cron, clock, inbox, column):
    cron.add(comments(events=EVENTS.replace(f"{column} AS", f"nullif({column}, 1) AS")))
    note(cron)
    note(cron, member=2)
    clock.advance(hours=1)
    for report in (cron.dry_run("drip"), cron.run("drip")):
        assert "Rows with a null `event` or `key` were left out." in report.warnings
    assert [mail.subject for mail in inbox] == ["2"]


def test_replace_checks_the_waits_too():
    with pytest.raises(InvalidInput, match="10 minutes or more"):
        comments().replace(within=timedelta(0))


def test_explain_names_the_sample_and_events_that_were_missed(cron, clock):
    def status():
        return [answer.status for answer in explain_key(cron.engine, "drip", "1").answers]

    cron.run("drip")
    note(cron, minutes=-1)
    clock.advance(days=15)
    assert status() == ["missed"]
    cron.set("drip", sample_percent=0)
    assert status() == ["would_skip"]
