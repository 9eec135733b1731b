"""One worker of the soak. Like a warm Lambda it joins each job's live run, or else starts one."""

import os
import sys
import threading
import time
import traceback
from contextlib import suppress

from cronlease import Message, mail, sql
from cronlease.engine import runner
from cronlease.engine.core import Invocation
from cronlease.errors import Unavailable
from cronlease.wiring import build_engine

_SECONDS_PER_EFFECT = 0.003  # so that the effects last about as long as the mail
_LIMITS = {"timeout_seconds": 1, "lease_seconds": 1.5, "deadline_seconds": 3, "workers": 8}


def _credit(rows, transaction):
    keys = [row["key"] for row in rows]
    transaction.execute("INSERT INTO effects SELECT unnest(%(keys)s::int[])", keys=keys)
    time.sleep(_SECONDS_PER_EFFECT * len(rows))


HANDLERS = (
    mail(
        "letter",
        cohort="SELECT id AS key, 'user' || id || '@example.com' AS email FROM readers",
        render=lambda row, context: Message("Hi", "Hello"),
        max_cohort=1_000_000,
        concurrency=16,
        **_LIMITS,
    ),
    sql("credit", cohort="SELECT id AS key FROM accounts", function=_credit, **_LIMITS),
)


def _serve(engine, job):
    while True:
        with suppress(Unavailable):
            live = engine.database.query(
                """
                SELECT runs.id FROM cronlease.runs JOIN cronlease.jobs ON jobs.id = job_id
                WHERE name = %(job)s AND finished_at IS NULL AND lease_until > cronlease.now()
                """,
                job=job,
            )
            joining = Invocation("worker", run_id=live[0]["id"]) if live else None
            runner.run(engine, job, joining or Invocation("command"))
        time.sleep(0.1)


def _crash(arguments):
    traceback.print_exception(arguments.exc_value)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = _crash
    engine = build_engine(os.environ, handlers=HANDLERS)
    for handler in HANDLERS:
        threading.Thread(target=_serve, args=(engine, handler.name), daemon=True).start()
    sys.stdin.read()  # ends with the test, however that ends
    os._exit(0)
