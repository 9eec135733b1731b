"""The state machine for a sequence that acts (promise 9), and for a digest."""

from collections import Counter, defaultdict
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from cronlease import Message, digest, sequence, step
from cronlease.engine.catalog import JobCatalog
from cronlease.engine.core import Invocation
from tests.trials.changes import ChangingLedger
from tests.trials.machine import on_copy, users
from tests.trials.world import POISON, USERS, Witness

_TABLES = """
    CREATE TABLE IF NOT EXISTS invoices (id int PRIMARY KEY, failed_at timestamptz,
                                         paid_at timestamptz);
    CREATE TABLE IF NOT EXISTS notes (id int, member int, written_at timestamptz, is_read boolean);
    DELETE FROM invoices; DELETE FROM notes
"""
_OPTIONS = {"published": True, "max_attempts": 2, "concurrency": 1, "workers": 3}
_DAY = timedelta(days=1)
_RIGHTLY, _WRONGLY = -1, -2  # a statement cannot name its worker, so it says if it was wanted


def _render(name):
    def render(row, context):
        events = " ".join(str(event["event"]) for event in row.get("events", ()))
        with context.engine.step():
            assert name == "dunning" or row["key"] != POISON, "poison"
            return Message(f"{name}|{row['period']}|{context.engine.number}", f"[{events}]")

    return render


DUNNING = sequence(
    "dunning",
    cohort="""
        SELECT id AS key, email, failed_at AS entered_at FROM members JOIN invoices USING (id)
        WHERE eligible
    """,
    goal="SELECT id AS key, paid_at AS reached_at FROM invoices",
    steps=[
        step("notice", render=_render("dunning")),
        step(
            "downgrade",
            after=timedelta(minutes=5),
            statement=f"""
                INSERT INTO effects
                SELECT 'dunning', id + 0 / (id - {POISON}),
                       CASE WHEN eligible AND paid_at IS NULL THEN {_RIGHTLY} ELSE {_WRONGLY} END
                FROM batch JOIN members ON id = batch.key JOIN invoices USING (id)
            """,
        ),
        step("offer", after=timedelta(minutes=5), when="key <> 2", render=_render("dunning")),
        step("farewell", after=_DAY, within=_DAY, render=_render("dunning")),
    ],
    **_OPTIONS,
)
COMMENTS = digest(
    "comments",
    events="""
        SELECT notes.id AS event, written_at AS happened_at, members.id AS key, email
        FROM notes JOIN members ON members.id = member WHERE eligible AND NOT is_read
    """,
    wait=timedelta(minutes=5),
    render=_render("comments"),
    **_OPTIONS,
)


class _Witness(Witness):
    def _each_effect_happens_once(self, effects, items):
        super()._each_effect_happens_once([(*each[:2], "downgrade") for each in effects], items)


class _Enrolling(ChangingLedger):
    # A restore rightly loses whatever the ledger had learned since the backup.
    back_up_or_restore = move_the_schedule_within_the_day = None
    run_while_the_application_holds_a_row = None

    def __init__(self, cron, handler, empty, requests):
        cron.sql(_TABLES)
        super().__init__(cron, handler, empty, requests)
        self.witness = _Witness(cron, requests)
        self.witness.allowed[_RIGHTLY] = set(USERS)
        self.code[handler] = {"dunning": DUNNING, "comments": COMMENTS}[handler]
        self.deploy()
        # A job answers for what lapses once it is published, and not for the time before that.
        self.has_new_job = False

    def _create(self, job, handler):
        self.has_new_job |= job not in JobCatalog(self.engine).jobs
        super()._create(job, self.handler)  # these models can read no other handler's mail

    def _delivered(self):
        return [(self.witness.read(mail)[0], mail) for mail in list(self.cron.mailgun.inbox)]


class SequenceLedger(_Enrolling):
    """Everybody who entered has a next step or an end, and a reason for each step not had."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._paid, self._entered = set(), set()
        for user in USERS[:-1]:
            self.fail_an_invoice(user)

    @rule(user=users)
    def fail_an_invoice(self, user):
        statement = "INSERT INTO invoices VALUES (%(id)s, %(now)s) ON CONFLICT DO NOTHING"
        self.cron.sql(statement, id=user)

    @rule(user=users)
    def pay(self, user):
        statement = "UPDATE invoices SET paid_at = %(now)s WHERE id = %(id)s RETURNING id"
        self._paid.update(row["id"] for row in self.cron.sql(statement, id=user))

    @rule(copy=on_copy, minutes=st.sampled_from([6, 6, 24 * 60, 4 * 24 * 60]))
    def run_later(self, copy, minutes):
        self.let_time_pass(minutes)
        self.run_after_a_dry_run(copy)

    @invariant()
    def nobody_is_lost_on_the_way(self):
        items, enrolments = self.witness.items(), self._enrolments()
        had = {identity for identity, _ in self._delivered()}
        had |= {("dunning", r["key"], "downgrade") for r in self.cron.sql("SELECT * FROM effects")}
        self._entered |= enrolments.keys() | {user for _, user, _ in (*had, *items)}
        names = [each.name for each in DUNNING.steps]
        for user in self._entered:
            assert user in enrolments, f"user {user} has no next step and no end"
            next_step, ending = enrolments[user]["step"], enrolments[user]["ending"]
            reasons = {item["reason"] for (_, whose, _), item in items.items() if whose == user}
            if ending and ending != "finished":
                is_true = {
                    "reached the goal": user in self._paid,
                    "lapsed": self.has_new_job,
                    "left the cohort": reasons & {"no longer eligible", "not in the cohort", None},
                    "never began": not any(whose == user for _, whose, _ in had),
                }
                assert is_true.get(ending), f"user {user} did not end as `{ending}`"
                continue
            for name in names[: names.index(next_step)] if next_step else names:
                item = items.get(("dunning", user, name), {})
                is_retried = item and not item["finished_at"]
                is_told = item.get("reason") or item.get("pruned") or is_retried
                assert ("dunning", user, name) in had or is_told, f"{user} lost {name} quietly"

    def _enrolments(self):
        return {int(row["key"]): row for row in self.cron.sql("SELECT * FROM cronlease.enrolments")}

    def _on_their_way(self):
        """A SQL step that is out of attempts holds its person, and shows in health."""
        items = self.witness.items()
        return [
            (user, enrolment["step"])
            for user, enrolment in self._enrolments().items()
            if enrolment["step"]
            and items.get(("dunning", user, "downgrade"), {}).get("outcome") != "failed"
        ]

    def _nobody_was_passed_over(self, items):
        for _ in range(2 * len(DUNNING.steps)):
            if not self._on_their_way():
                break
            self.cron.clock.advance(days=2)
            for job in JobCatalog(self.engine).jobs.values():
                if job.handler.name == self.handler:
                    self._act(job.name, "publish")
                    self._start(job.name, Invocation("command"))
        self.witness.check()
        self.nobody_is_lost_on_the_way()
        assert not self._on_their_way(), "somebody waits for ever"
        failed = {row["id"] for row in self.cron.sql("SELECT id FROM invoices")}
        assert self.has_new_job or failed & self.eligible <= self._entered, "somebody never began"


class DigestLedger(_Enrolling):
    """Each event is in at most one mail to its key, and none is dropped quietly."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._events, self._excused, self._seen_ending = {}, set(), set()
        for user in (1, 1, 2, 3, POISON):
            self.comment(user, 0)
        self.let_time_pass(6)

    @rule(user=users, minutes_late=st.sampled_from([0, 0, 6, 24 * 60]))
    def comment(self, user, minutes_late):
        """One whose transaction commits late is older than events that have been mailed."""
        at, number = self.cron.clock.now - timedelta(minutes=minutes_late), len(self._events)
        self._events[number] = user, at
        statement = "INSERT INTO notes VALUES (%(id)s, %(user)s, %(at)s, false)"
        self.cron.sql(statement, id=number, user=user, at=at)

    @rule(user=users, copy=on_copy)
    def comment_and_run(self, user, copy):
        self.comment(user, 6)
        self.run_after_a_dry_run(copy)

    @rule(which=st.integers(1, 5))
    def read_a_comment(self, which):
        number = -which % len(self._events)
        self.cron.sql("UPDATE notes SET is_read = true WHERE id = %(id)s", id=number)
        self._excused.add(number)

    @invariant()
    def no_event_is_in_two_mails(self):
        mails = defaultdict(set)
        for (_, user, period), mail in self._delivered():
            for number, times in Counter(_events_in(mail.text)).items():
                assert (self._events[number][0], times) == (user, 1), f"{number} is misplaced"
                mails[number].add(period)
        for number, periods in mails.items():
            assert len(periods) == 1, f"the event {number} was in two mails"
        self._excuse(mails.keys())

    def _excuse(self, mailed):
        """An event has its reason if it waited as its person left, or their mail ended unsent."""
        ended = {
            (user, item["id"])
            for (_, user, _), item in self.witness.items().items()
            if item["finished_at"] and item["state"] != "sent"
        }
        told = {user for user, _ in ended - self._seen_ending}
        self._seen_ending |= ended
        gone = (set(USERS) - self.eligible) | {user for _, user in self.opted_out}
        too_old = self.cron.clock.now - COMMENTS.waits.within
        for number, (user, at) in self._events.items():
            if number in mailed or user in told | gone or (self.has_new_job and at <= too_old):
                self._excused.add(number)

    def _nobody_was_passed_over(self, items):
        self._finish_all_work()  # for events that came while their person's mail was under way
        self.no_event_is_in_two_mails()
        lost = {n: self._events[n] for n in self._events.keys() - self._excused}
        assert not lost, f"events were dropped quietly: {lost}"


def _events_in(text):
    return [int(word) for word in text[text.index("[") + 1 : text.index("]")].split()]
