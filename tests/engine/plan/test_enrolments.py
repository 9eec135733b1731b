"""Ordinary edits and changes of data lose nobody's step, and start nobody's sequence again."""

import pytest

from cronlease import Message, Policy, mail, sequence, step
from cronlease.engine import dry_run
from cronlease.engine.catalog import JobCatalog
from cronlease.errors import InvalidInput
from cronlease.operations.doctor import examine
from cronlease.operations.edit import create, edit
from cronlease.operations.explain import explain_address, explain_key
from cronlease.operations.forget import forget
from cronlease.operations.publishing import backlog_in_words
from cronlease.operations.retry import retry
from tests.engine.plan.members import COHORT, INVITE, TIPS, WELCOME, days, drip, join
from tests.operations.helpers import problems

BY_ADDRESS = COHORT.replace("id AS", "email AS")


def reasons(cron, job="drip"):
    return {(item["key"], item["period"]): item["reason"] for item in cron.items(job)}


def said(cron, key, job="drip"):
    return explain_key(cron.engine, job, key).answers[0]


def hello(row, context):
    return Message("Hello", "Hello")


@pytest.mark.parametrize(
    ("middle", "rest"), [([], ["last"]), ([step("tips", after=days(2))], ["tips", "last"])]
)
def test_whoever_waits_gets_their_next_step_from_the_edit_on(cron, after, middle, rest):
    last = step("last", after=days(2))
    cron.add(drip(WELCOME, step("tips", after=days(14)), last))
    join(cron)
    after()
    assert after(days=10) == []
    cron.add(drip(WELCOME, *middle, last))
    assert cron.dry_run("drip").would_claim == 1
    assert [after(), after(days=1), after(days=1)] == [rest[:1], [], rest[1:]]


def test_a_step_added_at_the_end_reaches_those_who_finished_lately(cron, after):
    cron.add(drip(WELCOME))
    join(cron)
    after()
    after(days=1)
    assert said(cron, "1").reason == "finished"
    cron.add(drip(WELCOME, TIPS))
    assert (after(), after(days=1)) == ([], ["tips"])


@pytest.fixture
def paused(cron, welcomed):
    cron.publish("drip")
    cron.act("drip", "pause")
    join(cron, days_ago=-0.1)
    cron.clock.advance(days=6)


def test_steps_that_lapse_in_a_pause_are_missed_and_can_be_sent(cron, paused, after):
    cron.act("drip", "resume")
    assert "lapsed while nothing ran: 2" in backlog_in_words(
        cron.engine, JobCatalog(cron.engine)["drip"]
    )
    assert "Nothing ran while tips could go" in said(cron, "1").text
    assert after() == []
    assert (reasons(cron)["1", "tips"], reasons(cron)["2", "welcome"]) == ("missed", "missed")
    assert retry(cron.engine, "drip", missed=True, live=True, origin="test").retried == 2
    assert sorted(after()) == ["tips", "welcome"]
    assert (after(days=2), after(days=1)) == (["tips"], ["invite"])


def test_a_missed_step_is_not_sent_after_a_later_one(cron, paused, after):
    cron.act("drip", "resume")
    after()
    after(days=2)
    result = retry(cron.engine, "drip", missed=True, live=True, origin="test")
    assert result.retried == 0
    assert {r.why for r in result.refused} == {"a later step has gone, so it stays skipped"}


def test_a_pause_before_the_first_run_loses_no_sign_up(cron, after):
    cron.add(drip())
    cron.publish("drip")
    join(cron)
    cron.act("drip", "pause")
    cron.clock.advance(days=4)
    cron.act("drip", "resume")
    after()
    assert reasons(cron) == {("1", "welcome"): "missed"}


@pytest.mark.parametrize(
    "spellings", [("Ana@Example.com", "ana@example.com"), ("a@x.com", "A@X.com")]
)
def test_an_address_that_is_the_key_may_change_its_case(cron, after, spellings):
    cron.add(drip(cohort=BY_ADDRESS), mail("once", cohort=BY_ADDRESS, render=hello))
    join(cron)
    cron.sql("UPDATE members SET email = %(email)s", email=spellings[0])
    assert (after(), after("once")) == (["welcome"], ["Hello"])
    cron.sql("UPDATE members SET email = %(email)s", email=spellings[1])
    answers = explain_address(cron.engine, spellings[1]).answers
    told = [(a.job, a.status, a.period) for a in answers if a.job in ("drip", "once")]
    assert told == [("drip", "not_yet", "tips"), ("drip", "sent", "welcome"), ("once", "sent", "")]
    assert (after(days=2), after("once"), after(days=3)) == (["tips"], [], ["invite"])


def test_a_duplicate_counts_as_had(cron, after):
    cron.add(drip())
    join(cron, count=2)
    cron.sql("UPDATE members SET email = 'ana@example.com'")
    assert said(cron, "2").reason == "duplicate"
    assert after() == ["welcome"]
    cron.sql("INSERT INTO projects VALUES (1, %(now)s)")
    assert after(days=2) == ["tips"]
    assert reasons(cron) == {
        ("1", "welcome"): None,
        ("2", "welcome"): "duplicate",
        ("2", "tips"): None,
    }


def test_a_goal_that_is_a_date_covers_its_whole_day(cron, after):
    cron.add(drip(goal="SELECT member_id AS key, created_at::date AS reached_at FROM projects"))
    join(cron, count=2)
    after()
    cron.sql("INSERT INTO projects VALUES (1, %(now)s), (2, %(now)s - interval '1 day')")
    assert after(days=2) == ["tips"]
    assert (said(cron, "1").reason, cron.stats("drip").total["converted"]) == (
        "reached the goal",
        1,
    )


@pytest.mark.parametrize(
    "change", ["DELETE FROM projects", "UPDATE members SET entered_at = %(now)s"]
)
def test_a_goal_that_a_run_has_seen_ends_the_round_for_good(cron, welcomed, after, change):
    cron.sql("INSERT INTO projects VALUES (1, %(now)s)")
    after(hours=1)
    cron.clock.advance(days=1)
    cron.sql(change)
    assert [after(days=1) for _ in range(6)] == [[]] * 6
    assert said(cron, "1").text == "They reached the goal, which ended it."


def test_a_goal_is_seen_among_many_who_wait(cron, after, monkeypatch):
    monkeypatch.setattr("cronlease.engine.plan.people._FEW_KEYS", 2)
    cron.add(drip())
    join(cron, count=4)
    after()
    cron.sql("INSERT INTO projects VALUES (4, %(now)s)")
    after(hours=1)
    cron.sql("DELETE FROM projects")
    assert after(days=2) == ["tips"] * 3


def test_undoing_an_unsubscribe_brings_the_later_steps(cron, welcomed, after, inbox):
    cron.unsubscribe("1@example.com", "drip")
    assert after(days=2) == []
    cron.resubscribe("1@example.com", "drip")
    assert (after(days=1), after(days=2)) == ([], ["invite"])
    assert reasons(cron)["1", "tips"] == "unsubscribed"


def test_each_step_after_a_bounce_is_recorded_on_time(cron, welcomed, after, inbox):
    cron.report(inbox[0], "permanent_fail")
    began = cron.clock.now
    assert [after(days=1) for _ in range(6)] == [[]] * 6
    later = [(i["reason"], i["finished_at"] - began) for i in cron.items("drip")[1:]]
    assert later == [("bounced", days(2)), ("bounced", days(5))]


def test_a_first_step_that_the_cap_outlasts_is_counted_and_the_next_goes(cron, after, inbox):
    cron.add(drip(WELCOME, step("tips", after=days(4))), mail("other", cohort=COHORT, render=hello))
    cron.use_policy(Policy(per_week=1))
    join(cron)
    assert after("other") == ["Hello"]
    cron.publish("drip")
    cron.tick()
    cron.live_through(days=7, every_hours=24)
    assert [mail.subject for mail in inbox] == ["Hello", "tips"]
    assert reasons(cron)["1", "welcome"] == "capped"
    assert cron.stats("drip").steps["welcome"]["capped"] == 1


@pytest.mark.parametrize(("wait", "retried"), [(1, 1), (2, 0)])
def test_an_unknown_step_can_be_resent_until_the_next_has_gone(cron, after, wait, retried):
    cron.add(drip())
    join(cron)
    cron.strict = False
    cron.mailgun.fail("500")
    cron.run("drip")
    after(days=wait)
    result = retry(cron.engine, "drip", accept_duplicates=True, live=True, origin="test")
    assert (result.retried, after()) == (retried, ["welcome"] * retried)
    refusals = ["a later step has gone, so it stays unknown"] * (not retried)
    assert [refusal.why for refusal in result.refused] == refusals


@pytest.mark.parametrize(
    ("schedule", "at", "quiet", "ticks"),
    [
        ("0 9 * * *", None, None, ["09:00:07", "09:00:01"]),
        ("*/5 * * * *", "07:00", "21:00-08:00", ["07:00:03", "08:00:09"]),
        ("0 7 * * *", None, "21:00-08:00", ["07:00:03", "08:00:09"]),
        ("*/5 * * * *", "22:00", "21:00-08:00", ["08:00:09", "22:00:03"]),
    ],
)
def test_daily_steps_go_on_consecutive_days(cron, inbox, schedule, at, quiet, ticks):
    steps = [step(f"day{n}", after=days(n > 0), at=at) for n in range(4)]
    cron.add(drip(*steps, cron=schedule))
    cron.use_policy(Policy(quiet=quiet))
    cron.clock.set("2026-01-16T06:00Z")
    cron.publish("drip")
    cron.tick()
    join(cron)
    foreseen = [day["date"].day for day in cron.forecast("drip").days]
    for day in range(16, 21):
        for moment in [ticks[day % 2]] if not quiet else ticks:
            cron.clock.set(f"2026-01-{day}T{moment}Z")
            cron.tick()
    lived = [item["finished_at"].day for item in cron.items("drip")]
    assert lived == foreseen == list(range(lived[0], lived[0] + 4))


def test_an_outage_still_moves_a_daily_step(cron, after):
    cron.add(drip(WELCOME, step("tips", after=days(1)), cron="0 9 * * *"))
    cron.clock.set("2026-01-16T08:00Z")
    join(cron)
    assert (after(), after(hours=1), after(hours=23)) == (["welcome"], [], ["tips"])


@pytest.mark.parametrize(("published", "sent"), [(True, ["welcome"]), (False, [])])
def test_no_step_lapses_before_the_first_slot_of_a_published_job(cron, after, published, sent):
    cron.add(drip(WELCOME, cron="0 12 * * THU", published=published))
    after()
    join(cron, days_ago=-1)
    assert after(days=7) == sent


def test_on_a_weekly_schedule_being_away_for_one_step_loses_no_other(cron, after):
    """`tips` is due on a Friday, and would lapse on Monday if it did not wait for Thursday."""
    steps = (WELCOME, step("tips", after=days(1)), step("last", after=days(1), within=days(1)))
    cohort = COHORT + " WHERE NOT has_team"
    cron.add(drip(*steps, cohort=cohort, cron="0 12 * * THU", published=True))
    join(cron)
    assert after() == ["welcome"]
    cron.sql("UPDATE members SET has_team = true")
    assert after(days=7) == []
    cron.sql("UPDATE members SET has_team = false")
    assert after(days=7) == ["last"]
    assert reasons(cron)["1", "tips"] == "missed"


def test_a_step_behind_one_that_failed_through_an_outage_is_reported(cron, after):
    steps = (WELCOME, step("tips", within=days(1)), step("last", within=days(1)))
    cron.add(drip(*steps))
    join(cron)
    after()
    cron.mailgun.fail("400-address")
    cron.strict = False
    assert cron.run("drip").failed == 1
    assert (after(days=3), after(minutes=5)) == ([], [])
    assert [reasons(cron)["1", name] for name in ("tips", "last")] == ["missed", "missed"]


def test_a_schedule_that_cannot_meet_an_at_is_named(cron):
    cron.add(drip(step("welcome", at="09:00")))
    with pytest.raises(InvalidInput, match="'welcome' is due at 09:00"):
        edit(cron.engine, "drip", fields={"cron": "0 0 * * *"}, origin="test")
    edit(cron.engine, "drip", fields={"cron": "@hourly"}, origin="test")
    assert [f.level for f in examine(cron.engine, ()) if f.subject == "drip"] == ["ok"]


def test_a_time_that_the_clocks_skip_comes_at_the_change(cron, after):
    cron.add(drip(step("one", at="02:30"), step("two", after=days(1), at="02:30")))
    cron.clock.set("2026-03-08T05:00Z")
    join(cron, timezone="America/New_York")
    assert (after(minutes=119), after(minutes=1)) == ([], ["one"])
    assert (after(hours=23, minutes=29), after(minutes=1)) == ([], ["two"])


def test_somebody_who_moves_gets_the_step_at_its_time_there(cron, after):
    cron.add(drip(WELCOME, step("tips", after=days(1), at="09:00")))
    join(cron, timezone="America/New_York")
    after()
    cron.sql("UPDATE members SET timezone = 'Asia/Tokyo'")
    assert said(cron, "1").at.isoformat() == "2026-01-17T00:00:00+00:00"
    assert (after(hours=26), after(hours=10)) == ([], ["tips"])


@pytest.mark.parametrize(
    "text", ["duplicate", "missed", "cancelled", "passed over", "bounced", "no"]
)
@pytest.mark.parametrize("make", [drip, lambda **o: mail("drip", render=hello, **o)])
def test_any_skip_text_behaves_like_any_other(cron, after, inbox, make, text):
    skip = f"CASE WHEN has_team THEN '{text}' END AS skip"
    cron.add(make(cohort=COHORT.replace("has_team", f"has_team, {skip}"), published=True))
    join(cron)
    cron.sql("UPDATE members SET has_team = true")
    assert after() == []
    assert cron.sql("SELECT reason FROM cronlease.history") == [{"reason": text}]
    assert not [code for code, job in problems(cron) if job == "drip"]
    cron.sql("UPDATE members SET has_team = false")
    assert said(cron, "1").status == "due"
    assert len(after(hours=1)) == 1


def test_the_forecast_counts_what_per_hour_has_spent(cron):
    cron.clock.set("2026-01-15T23:10Z")
    cron.add(mail("slow", cohort=COHORT, render=hello, cron="@hourly", per_hour=10, published=True))
    join(cron, count=20)
    assert cron.run("slow").sent == 10
    assert [(day["date"].day, day["items"]) for day in cron.forecast("slow").days] == [(16, 10)]


@pytest.mark.parametrize(
    "make", [drip, lambda: mail("drip", cohort=COHORT, render=hello, cron="@daily")]
)
def test_a_dry_run_counts_a_bad_address_apart_and_marks_it_and_duplicates(cron, make):
    cron.add(make())
    join(cron, count=3)
    cron.sql("UPDATE members SET email = (ARRAY['a@x.com', 'A@x.com', 'bad address'])[id]")
    report, listed = cron.dry_run("drip"), dry_run.sample(cron.engine, "drip")
    assert (report.would_claim, report.would_skip, report.would_fail) == (3, 1, 1)
    marks = {row["key"]: (row["skip"], row["bad_address"]) for row in listed}
    assert marks == {"1": (None, False), "2": ("duplicate", False), "3": (None, True)}
    assert [said(cron, key).status for key in "123"] == ["due", "would_skip", "would_fail"]
    assert cron.forecast("drip", days=1).days[0]["items"] == 1


def test_the_first_wait_counts_from_the_present_entered_at(cron, after):
    cron.add(drip(step("miss-you", after=days(30))))
    join(cron)
    after()
    cron.clock.advance(days=20)
    cron.sql("UPDATE members SET entered_at = %(now)s")
    assert (after(days=10), after(days=20)) == ([], ["miss-you"])


def test_somebody_who_is_away_for_a_step_gets_a_record_and_goes_on(cron, after):
    cron.add(
        drip(WELCOME, TIPS, step("last", after=days(1)), cohort=f"{COHORT} WHERE NOT has_team")
    )
    join(cron)
    after()
    cron.sql("UPDATE members SET has_team = true")
    assert after(days=5) == []
    cron.sql("UPDATE members SET has_team = false")
    assert after(days=1) == ["last"]
    assert reasons(cron)["1", "tips"] == "not in the cohort"


def test_a_refused_cohort_enrols_nobody(cron):
    cron.strict = False
    cron.add(drip(max_cohort=1))
    join(cron, count=2)
    assert cron.run("drip").status == "refused"
    assert cron.sql("SELECT FROM cronlease.enrolments") == []


def test_forgetting_ends_an_enrolment_whose_key_is_the_address(cron, after):
    cron.add(drip(cohort=BY_ADDRESS))
    join(cron)
    after()
    forget(cron.engine, "1@Example.com", live=True, origin="test")
    assert [after(days=1) for _ in range(3)] == [[]] * 3
    [row] = cron.sql("SELECT e::text, ending FROM cronlease.enrolments e")
    assert (row["ending"], "example" in row["e"]) == ("forgotten", False)


def test_after_a_rehearsal_everybody_begins_at_the_first_step(cron, after):
    cron.configure(MAIL_REDIRECT_TO="me@example.com")
    cron.add(drip(WELCOME, step("skipped", when="false"), step("tips", after=days(1)), INVITE))
    join(cron)
    assert len(after() + after() + after(days=1)) == 2
    cron.configure(MAIL_REDIRECT_TO="")
    assert said(cron, "1").period == "welcome"
    assert (after(), after(), after(days=1)) == (["welcome"], [], ["tips"])


def test_two_jobs_on_one_sequence_leave_each_others_people_alone(cron, after):
    cohort = f"{COHORT} WHERE has_team = %(team)s"
    cron.add(
        sequence("drip", cohort=cohort, steps=[WELCOME, TIPS], render=hello, params={"team": False})
    )
    create(cron.engine, "teams", "drip", params={"team": True}, origin="test")
    join(cron)
    after()
    after("teams", days=6)
    assert (after(), reasons(cron)["1", "tips"]) == ([], "missed")


def test_an_import_whose_steps_have_all_lapsed_ends_without_mail_or_alarm(cron, after):
    cron.add(drip(published=True))
    join(cron, days_ago=200)
    after()
    long_ago = "SELECT 1 AS key, 'welcome' AS period, %(now)s - interval '199 days' AS sent_at"
    cron.import_sent("drip", long_ago)
    assert after(hours=1) == []
    assert (said(cron, "1").reason, len(cron.items("drip"))) == ("lapsed", 1)
    assert not [code for code, job in problems(cron) if job == "drip"]


def test_a_process_that_freezes_in_a_seed_cannot_keep_its_locks(cron, after):
    """The first trigger notes the server's limit during the writes, and the second at COMMIT."""
    cron.sql("""
        CREATE TABLE limits (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.limits SELECT current_setting('idle_in_transaction_session_timeout');
            RETURN NULL;
        END $$;
        CREATE TRIGGER at_once AFTER INSERT ON cronlease.enrolments
            FOR EACH ROW EXECUTE FUNCTION note();
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON cronlease.enrolments INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note()
    """)
    cron.add(drip())
    join(cron)
    assert after() == ["welcome"]
    assert cron.sql("SELECT setting FROM limits") == [{"setting": "20s"}] * 2
