"""Rows for the sample tables, and checks that every job must pass."""

from tests.support import all_rows


def insert(cron, table, **values):
    columns, places = ", ".join(values), ", ".join(f"%({name})s" for name in values)
    [row] = cron.sql(f"INSERT INTO {table} ({columns}) VALUES ({places}) RETURNING *", **values)
    return row.get("id")


def add_user(cron, **values):
    return insert(cron, "users", **{"email": "user@example.com", "name": "Sample"} | values)


def add_plan(cron, user=None, *, due_on, **values):
    defaults = {"name": "Rent", "frequency": "monthly", "anchor_on": due_on, "amount_cents": 1000}
    return insert(cron, "plans", user_id=user or add_user(cron), due_on=due_on, **defaults | values)


def column(cron, query):
    return [str(*row.values()) for row in cron.sql(query)]


def run_at(cron, moment, job):
    cron.clock.set(moment)
    report = cron.run(job)
    assert report.ok, report.error_messages
    return report


def run_once(cron, job):
    """A dry run that writes nothing and predicts the live one, and a repeat that claims nothing."""
    before = all_rows(cron)
    predicted = cron.dry_run(job)
    assert predicted.ok, predicted.error_messages
    assert all_rows(cron) == before
    report = cron.run(job)
    assert report.ok, report.error_messages
    assert report.claimed == predicted.would_claim
    assert cron.run(job).claimed == 0
    return report


def notices(cron):
    """Sends the outbox, and gives all the mail so far."""
    report = cron.run("notifications-send")
    assert report.ok, report.error_messages
    return cron.mailgun.inbox
