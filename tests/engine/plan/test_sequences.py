import pytest

from cronlease import InvalidInput, sequence, step
from cronlease.engine.catalog import JobCatalog
from cronlease.engine.plan import Plan
from cronlease.operations.doctor import examine
from cronlease.operations.explain import explain_address, explain_key
from cronlease.operations.sequences import waiting_at_each_step
from tests.engine.plan.members import COHORT, INVITE, TIPS, WELCOME, days, drip, join
from tests.operations.helpers import problems
from tests.support import all_rows


def test_each_step_goes_once_after_its_wait(cron, welcomed, after):
    assert after(hours=47) == []
    assert after(hours=1) == ["tips"]
    assert after(days=3) == ["invite"]
    assert after(days=1) == []
    periods = cron.sql("SELECT period FROM cronlease.history ORDER BY finished_at")
    assert [row["period"] for row in periods] == ["welcome", "tips", "invite"]


def test_an_outage_delays_steps_and_does_not_bunch_them(welcomed, after):
    assert after(days=4, hours=23) == ["tips"]
    assert after(days=2, hours=23) == []
    assert after(hours=1) == ["invite"]


def test_after_a_step_lapses_the_next_counts_from_then(welcomed, after):
    assert after(days=7) == []
    assert after(days=1) == ["invite"]


def test_publishing_mails_only_those_who_entered_lately(cron, after, inbox):
    for days_ago in (2, 4, 9, 400, -1):
        join(cron, days_ago)
    cron.add(drip())
    before = all_rows(cron)
    assert cron.dry_run("drip").would_claim == 1
    assert all_rows(cron) == before
    for _ in range(8):
        after(hours=23)
    assert {mail.to for mail in inbox} == {"1@example.com", "5@example.com"}


def test_a_false_condition_passes_over_its_step_for_good(cron, after):
    cron.add(drip(WELCOME, INVITE, step("thanks", when="has_team"), step("last", after=days(1))))
    join(cron)
    after()
    cron.sql("UPDATE members SET has_team = true")
    assert after(days=3) == ["thanks"]
    cron.sql("UPDATE members SET has_team = false")
    assert (after(hours=1), after(days=1)) == ([], ["last"])
    assert [item["reason"] for item in cron.items("drip")] == [None, "passed over", None, None]


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ("INSERT INTO projects VALUES (1, %(now)s)", []),
        ("INSERT INTO projects VALUES (1, %(now)s - interval '1 day')", ["tips"]),
        ("DELETE FROM members", []),
        ("UPDATE members SET email = 'new@example.com'", ["tips"]),
    ],
)
def test_what_ends_a_sequence(cron, welcomed, after, change, then):
    cron.sql(change)
    assert after(days=2) == then


def test_one_unsubscribe_stops_every_step(welcomed, after, inbox, api):
    api("POST", inbox[0].unsubscribe_url.partition("/api")[2])
    assert [after(days=2) for _ in range(5)] == [[]] * 5


def test_an_unknown_step_counts_as_sent(cron, after):
    cron.add(drip())
    join(cron)
    cron.strict = False
    cron.mailgun.fail("500")
    assert cron.run("drip").unknown == 1
    assert after(days=2) == ["tips"]


@pytest.mark.parametrize(
    ("steps", "rest"),
    [
        ([step("new"), WELCOME, step("more"), TIPS, INVITE], ["invite"]),
        ([WELCOME, TIPS, step("new", after=days(1)), INVITE], ["new", "invite"]),
        ([WELCOME, INVITE], ["invite"]),
        ([TIPS, WELCOME, INVITE], ["invite"]),
        ([WELCOME, INVITE, TIPS], []),
        ([WELCOME, step("hints", formerly="tips"), INVITE], ["invite"]),
    ],
)
def test_editing_the_steps_repeats_nothing_and_goes_only_forward(
    cron, welcomed, after, steps, rest
):
    after(days=2)
    cron.add(drip(*steps))
    assert after(hours=23) == []
    assert [name for _ in range(8) for name in after(days=1)] == rest


def test_a_step_added_at_the_end_spares_those_who_finished_long_ago(cron, welcomed, after):
    cron.clock.advance(days=30)
    cron.add(drip(WELCOME, step("new", after=days(1))))
    assert after() == []


def test_a_renamed_sequence_goes_on_where_it_was(cron, welcomed, after):
    cron.engine.handlers = {
        **cron.engine.handlers,
        "welcoming": drip(name="welcoming", formerly="drip"),
    }
    del cron.engine.handlers["drip"]
    assert (after("welcoming"), after("welcoming", days=2)) == ([], ["tips"])


def test_a_wait_may_be_longer_than_the_retention(cron, after):
    cron.add(drip(WELCOME, step("anniversary", after=days(365))))
    join(cron)
    after()
    cron.clock.advance(days=100)
    cron.run("ledger-prune")
    assert after(days=265) == ["anniversary"]


@pytest.mark.parametrize("key", ["id", "token", "email"])
def test_an_import_starts_people_at_the_step_that_they_had_reached(cron, after, key):
    cron.add(drip(cohort=COHORT.replace("id AS", f"{key} AS")))
    join(cron, days_ago=200)
    cron.import_sent(
        "drip",
        f"""SELECT {key} AS key, 'tips' AS period, %(now)s - interval '1 day' AS sent_at
            FROM members""",
    )
    assert (after(days=1), after(days=1)) == ([], ["invite"])


@pytest.mark.parametrize(
    ("zone", "utc"),
    [
        ("Asia/Tokyo", "2026-01-18T00:00Z"),
        ("+05:30", "2026-01-18T03:30Z"),
        ("Eastern Standard Time", "2026-01-17T14:00Z"),
        (None, "2026-01-18T08:00Z"),
    ],
)
def test_at_waits_for_the_persons_own_time(cron, after, zone, utc):
    cron.add(drip(WELCOME, step("tips", after=days(2), at="09:00"), timezone="Europe/Paris"))
    join(cron, timezone=zone)
    after()
    cron.clock.set(utc)
    assert (after(minutes=-1), after(minutes=1)) == ([], ["tips"])


def test_daily_steps_keep_their_day_despite_a_late_run_and_a_change_of_clocks(cron, after):
    cron.add(drip(step("one", at="09:00"), step("two", after=days(1), at="09:00")))
    cron.clock.set("2026-03-07T12:00Z")
    join(cron, timezone="America/New_York")
    assert after(hours=2, minutes=4) == ["one"]
    cron.clock.set("2026-03-08T12:59Z")
    assert (after(), after(minutes=1)) == ([], ["two"])


def test_an_idle_run_reads_only_recent_entrants(cron):
    cron.sql("CREATE INDEX ON projects (member_id)")
    join(cron, days_ago=100, count=5000)
    join(cron, count=3)
    cron.sql("ANALYZE")
    cron.add(drip(WELCOME, step("tips", after=days(2), at="09:00")))
    cron.run("drip")
    job = JobCatalog(cron.engine)["drip"]
    steps = Plan(cron.engine, job, 10).recurrence
    assert steps.keys_to_look_at(job.now, job.now) == []
    entrants = steps.entrants(job.now, job.now)
    [[plan]] = cron.database.run(f"EXPLAIN (ANALYZE, FORMAT JSON) {entrants}")

    def read(node):
        own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
        return own * ("Relation Name" in node) + sum(map(read, node.get("Plans", ())))

    assert 3 <= read(plan["QUERY PLAN"][0]["Plan"]) < 500


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: drip(WELCOME, WELCOME), "two steps are named 'welcome'"),
        (lambda: sequence("drip", cohort=COHORT, steps=[]), "1 to 100 steps"),
        (lambda: sequence("drip", steps=[WELCOME]), "needs cohort="),
        (lambda: drip(each_slot=True), "no local= or each_slot="),
        (lambda: drip(cronn="@hourly"), "Did you mean 'cron'"),
        (lambda: step("tips", after=days(-1)), "negative"),
        (lambda: step("tips", after=2), "timedelta"),
        (lambda: step("tips", at="25:00"), "not a time of day"),
        (lambda: step("tips", when=lambda row: True), "one SQL condition"),
        (lambda: step("Day 1"), "lower-case"),
    ],
)
def test_bad_steps_are_refused_at_load(make, cause):
    with pytest.raises(InvalidInput, match=cause):
        make()


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (drip(step("tips", when="has no team")), "the when= of the step 'tips'"),
        (drip(step("tips", when="email")), "the when= of the step 'tips'"),
        (drip(cohort="SELECT id AS key, email FROM members"), "a timestamp as `entered_at`"),
        (drip(cohort=COHORT.replace("has_team", "1 AS period")), "drop the `period` column"),
        (drip(goal="SELECT member_id AS key FROM projects"), "its goal must return"),
    ],
)
def test_a_dry_run_names_what_is_wrong_with_the_sql(cron, handler, cause):
    cron.add(handler)
    cron.strict = False
    assert cause in cron.dry_run("drip").error_messages[0]


def test_it_tells_where_people_stand(cron, after):
    cron.add(drip(WELCOME, step("tips", after=days(1), at="09:00"), INVITE))
    join(cron, timezone="America/New_York", count=4)
    after()
    join(cron)
    join(cron, days_ago=50)
    cron.sql("INSERT INTO projects VALUES (2, %(now)s)")
    cron.unsubscribe("3@example.com")
    assert waiting_at_each_step(cron.engine, "drip") == {"welcome": 1, "tips": 3, "invite": 0}
    assert [explain_key(cron.engine, "drip", key).answers[0].text for key in "12356"] == [
        "Step 2 of 3, tips, is next on Friday at 09:00 their time.",
        "They reached the goal, which ended it.",
        "Step 2 of 3, tips, is next on Friday at 09:00 their time."
        " As things stand it will be passed over (unsubscribed).",
        "Step 1 of 3, welcome, is due now.",
        "They never entered it: its first step, welcome, had lapsed before it had them.",
    ]
    answers = explain_address(cron.engine, "4@Example.com").answers
    assert [a.period for a in answers if a.job == "drip"] == ["tips", "welcome"]


def findings(cron):
    return [(f.level, f.message) for f in examine(cron.engine, ()) if f.subject == "drip"]


def test_no_guard_cries_wolf_as_a_sequence_runs_and_is_edited(cron, after):
    cron.add(drip())
    cron.publish("drip")
    for _ in range(4):
        join(cron, count=2)
        after(days=2)
    cron.sql("UPDATE members SET has_team = true WHERE id > 2")
    cron.add(drip(step("new"), TIPS, WELCOME, INVITE, cohort=COHORT + " WHERE id > 0"))
    join(cron)
    assert "new" in after(days=1)
    assert [level for level, _ in findings(cron)] == ["ok"]
    assert not [code for code, job in problems(cron) if job == "drip"]


def test_a_goal_that_is_reached_while_a_step_is_queued_is_not_a_missed_mail(cron, after):
    cron.add(drip(per_hour=1))
    join(cron, count=2)
    cron.run("drip")
    cron.clock.advance(minutes=30)
    cron.sql("INSERT INTO projects SELECT id, %(now)s FROM members")
    assert after(hours=1) == []
    assert {item["reason"] for item in cron.items("drip")} == {None, "no longer eligible"}


def test_a_dry_run_counts_a_queued_step_once_if_the_goal_withdraws_it(cron):
    cron.add(drip(per_hour=1))
    join(cron, count=2)
    cron.run("drip")
    cron.sql("INSERT INTO projects SELECT id, %(now)s FROM members")
    cron.clock.advance(hours=2)
    dry, live = cron.dry_run("drip"), cron.run("drip")
    assert (dry.would_claim, dry.would_skip) == (live.claimed, live.skipped) == (1, 1)


@pytest.mark.parametrize(
    ("handler", "level", "cause"),
    [
        (sequence("drip", cohort=COHORT, steps=[step("absent")]), "error", "absent"),
        (drip(WELCOME, step("tips", when="nonsense")), "error", "the when= of the step 'tips'"),
        (drip(step("welcome", at="09:00"), cron="@daily"), "warning", "over an hour later"),
        (drip(TIPS), "note", "no longer has: welcome"),
    ],
)
def test_doctor_names_what_is_wrong_with_a_step(cron, welcomed, handler, level, cause):
    cron.add(handler)
    assert [found for found, message in findings(cron) if cause in message] == [level]


def test_an_import_takes_addresses_and_refuses_what_is_no_step(cron):
    cron.add(drip())
    join(cron, days_ago=200)
    rows = "SELECT email, unnest('{Tips,tip}'::text[]) AS period FROM members"
    result = cron.import_sent("drip", rows.replace("email", "email AS key"))
    assert (result.added, result.in_cohort) == (1, 1)
    assert "Did you mean 'tips'" in result.unusable[0][1]
    assert "`sent_at`" in result.warnings[0]


def test_a_dry_run_names_the_steps_that_are_due(cron, welcomed):
    cron.clock.advance(days=2)
    join(cron, count=2)
    assert "Newly due: welcome 2, tips 1." in cron.dry_run("drip").notes


@pytest.mark.parametrize(
    ("decision", "rest"), [({"formerly": "tips"}, ["invite"]), ({"new": True}, ["hints", "invite"])]
)
def test_a_step_renamed_without_formerly_is_refused(cron, welcomed, after, decision, rest):
    cron.strict = False
    after(days=2)
    cron.add(drip(WELCOME, step("hints", after=days(2)), INVITE))
    assert after(days=1) == []
    cron.clock.advance(days=1)
    for report in (cron.dry_run("drip"), cron.run("drip")):
        assert report.status == "refused"
        assert "give hints formerly='tips'" in report.error_messages[0]
    assert ("renamed", "drip") in problems(cron)
    cron.add(drip(WELCOME, step("hints", after=days(2), **decision), INVITE))
    assert [name for _ in range(5) for name in after(days=1)] == rest


def test_a_rename_is_seen_after_others_have_had_the_new_step(cron, welcomed, after):
    cron.strict = False
    join(cron, days_ago=-1)
    after(days=1)
    after(days=1)
    cron.add(drip(WELCOME, step("hints", after=days(2))))
    assert (after(days=1), after(days=1)) == (["hints"], [])
    assert ("renamed", "drip") in problems(cron)


def test_removing_a_step_and_adding_one_at_the_end_is_no_rename(cron, welcomed, after):
    after(days=2)
    cron.sql("UPDATE members SET has_team = true")
    after(days=3)
    cron.add(drip(WELCOME, INVITE, step("new", after=days(1))))
    assert after(days=1) == ["new"]


def test_a_step_that_comes_after_another_has_left_is_no_rename(cron, welcomed, after):
    after(days=2)
    cron.add(drip(WELCOME))
    after()
    cron.add(drip(WELCOME, step("new", after=days(1))))
    assert after(days=1) == ["new"]


@pytest.mark.parametrize("left", ["drip", "*", "other"])
def test_whoever_comes_back_gets_the_steps_that_are_ahead(cron, welcomed, after, left):
    cron.unsubscribe("1@example.com", left)
    assert after(days=1) == []
    cron.resubscribe("1@example.com", left)
    assert after(days=1) == ["tips"]


def test_an_opt_out_that_ended_before_they_entered_does_not_count(cron, after):
    cron.add(drip())
    cron.unsubscribe("1@example.com")
    cron.resubscribe("1@example.com")
    cron.clock.advance(days=1)
    join(cron)
    assert after() == ["welcome"]


@pytest.fixture
def one_queued(cron, after):
    cron.add(drip(per_hour=1, cohort=COHORT + " WHERE NOT has_team"))
    join(cron, count=2)
    assert cron.run("drip").sent == 1


def test_coming_back_into_the_cohort_does_not_resume_it(cron, one_queued, after):
    cron.sql("UPDATE members SET has_team = true")
    assert after(hours=2) == []
    cron.sql("UPDATE members SET has_team = false")
    assert after(hours=2) == []


def test_editing_a_step_that_is_queued_ends_nobodys_sequence(cron, one_queued, after):
    cron.add(drip(step("welcome", after=days(1))))
    assert (after(hours=2), after(days=1)) == ([], ["welcome"])


@pytest.mark.parametrize("paused", [False, True])
def test_a_step_that_lapses_between_runs_is_missed(cron, welcomed, after, paused):
    cron.publish("drip")
    join(cron, days_ago=-1)
    join(cron, days_ago=50)
    cron.act("drip", "pause" if paused else "publish")
    cron.clock.advance(days=6)
    cron.act("drip", "resume")
    assert after() == []
    missed = [(i["key"], i["period"]) for i in cron.items("drip") if i["reason"] == "missed"]
    assert sorted(missed) == [("1", "tips"), ("2", "welcome")]
    assert ("missed", "drip") in problems(cron)
    assert sorted(after(days=2)) == ["invite", "tips"]
