"""The soak's workers, and the faults that befall them. A fault counts once it has struck."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from functools import partial

from tests.support import wait_until
from tests.trials import soak_worker

WORKERS = 4
TABLES = {"letter": "readers", "credit": "accounts"}
_PATIENCE_SECONDS = 90
# A mail's statements commit by themselves, and an effect's transaction has a COMMIT.
_COMMITS = {
    "an effect's COMMIT": "COMMIT",
    "a claim": "claimed AS (",
    "the sending mark": "SET state = 'sending'",
    "a mail's result": "'sent'",
}
_NEWCOMERS = "INSERT INTO newcomers (entered_at) SELECT now() FROM generate_series(1, 5)"
# Retries back off, and capped mail waits, for longer than a test can.
_LOOK_AGAIN = """
    UPDATE cronlease.queue SET available_at = now(), deferred_until = NULL
    WHERE id IN (SELECT id FROM cronlease.queue
                 WHERE token IS NULL AND greatest(available_at, deferred_until) > now()
                   AND job_id IN (SELECT id FROM cronlease.jobs WHERE name = ANY (%(jobs)s))
                 FOR UPDATE SKIP LOCKED)
"""
_RUNS = """
    SELECT DISTINCT ON (job_id, status) job_id, status, claimed, error FROM cronlease.runs
    ORDER BY job_id, status, id DESC
"""
_TRANSACTIONS = """
    SELECT pid, state, wait_event, pg_blocking_pids(pid), (now() - xact_start)::text AS age,
           left(query, 400) AS query
    FROM pg_stat_activity WHERE xact_start < now() - interval '10 seconds'
"""
_UNSERVED = """
    SELECT (SELECT count(*) FROM cronlease.history
            WHERE handler IN ('letter', 'credit') AND finished_at IS NOT NULL) AS finished,
           (SELECT count(*) FROM (
                SELECT id::text FROM newcomers EXCEPT SELECT key FROM cronlease.history
                WHERE handler IN ('welcome', 'offer') AND state IN ('sent', 'unknown')) rest
           ) AS newcomers,
           (SELECT count(*) FROM newcomers WHERE id NOT IN (SELECT key FROM downgrades)) AS debtors,
           (SELECT count(*) FROM newcomers)
               - (SELECT coalesce(sum(length(hashes)), 0) / 8 FROM cronlease.events) AS unseen,
           (SELECT count(*) FROM cronlease.enrolments WHERE due_at IS NOT NULL AND handler_id = (
                SELECT id FROM cronlease.handlers WHERE name = 'arrivals')) AS followers
"""


class Havoc:
    def __init__(self, cron, server, proxy, random):
        self._cron, self._server, self._proxy, self._random = cron, server, proxy, random
        self._frozen = {}  # by process: the runs that were live when it stopped
        self.users = Counter()
        self.struck = Counter()
        self._processes = [self._spawn() for _ in range(WORKERS)]

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()

    def faults(self):
        """Those of processes and the database, and those of the mail provider, each by its name."""
        ours = {
            "kill -9": self._kill,
            "SIGSTOP past the lease": self._freeze,
            "PostgreSQL restart": self._server.restart,
            "PostgreSQL crash": partial(self._server.restart, crash=True),
        }
        failures = self._cron.mailgun.failures
        for name, text in _COMMITS.items():
            ours[f"cut before {name}"] = partial(self._cut, text, arrives=False)
            ours[f"cut after {name}"] = partial(self._cut, text, arrives=True)
        return ours, {f"provider {how}": partial(self._fail_provider, how) for how in failures}

    def add_users(self, job, count):
        first, self.users[job] = self.users[job] + 1, self.users[job] + count
        self._cron.sql(
            f"INSERT INTO {TABLES[job]} SELECT generate_series({first}, {self.users[job]})"
        )

    def strike(self, name, fault, after_mails):
        """Waits until mail is flowing, so that the fault meets work under way."""
        mailgun = self._cron.mailgun
        target = max(after_mails, len(mailgun.deliveries) + 1)
        self._wait(lambda: len(mailgun.deliveries) >= target)
        self._cron.sql(_NEWCOMERS)
        fault()
        self.struck[name] += 1

    def wait_for_the_end(self):
        """It may take long on a busy machine, as long as it gets somewhere."""

        def has_moved_on():
            self._cron.sql(_LOOK_AGAIN, jobs=["welcome", "offer", "dunning", "arrivals"])
            seen.extend(self._cron.sql(_UNSERVED))
            return seen[-1] != seen[0] or (seen[-1] == goal and not self._frozen)

        goal = dict.fromkeys(("newcomers", "debtors", "unseen", "followers"), 0)
        goal["finished"], seen = self.users.total(), []
        while self._frozen or seen[-1:] != [goal]:
            del seen[:-1]
            self._wait(has_moved_on, keep_busy=False)

    def _wait(self, condition, keep_busy=True):
        def tend_and_ask():
            self._tend(keep_busy)
            return condition() or time.sleep(0.1 if keep_busy else 0.5)

        try:
            wait_until(tend_and_ask, _PATIENCE_SECONDS)
        except AssertionError as error:
            error.add_note(f"After {dict(self.struck)}, the last runs were {self._cron.sql(_RUNS)}")
            error.add_note(f"The open transactions were {self._cron.sql(_TRANSACTIONS)}")
            raise

    def _tend(self, keep_busy):
        statuses = [process.poll() for process in self._processes]
        assert statuses == [None] * WORKERS, f"a worker crashed: {statuses}"
        self._cron.sql("UPDATE cronlease.rates SET paused_until = NULL")  # it would be minutes
        self._cron.sql(_LOOK_AGAIN, jobs=list(TABLES))
        for process, runs in list(self._frozen.items()):
            if not runs & self._live_runs():
                process.send_signal(signal.SIGCONT)
                del self._frozen[process]
        for job in TABLES if keep_busy else ():
            if self._has_run_dry(job):
                self.add_users(job, 500)

    def _has_run_dry(self, job):
        return self._cron.sql(
            """
            SELECT 1 FROM cronlease.history
            WHERE handler = %(job)s AND key = %(last)s AND period = '' AND finished_at IS NOT NULL
            """,
            job=job,
            last=str(self.users[job]),
        )

    def _live_runs(self):
        runs = self._cron.sql("SELECT id FROM cronlease.runs WHERE finished_at IS NULL")
        return {run["id"] for run in runs}

    def _spawn(self):
        environment = os.environ | self._cron.environment
        environment["DATABASE_URL"] = self._proxy.url_for("postgres")
        command = [sys.executable, "-P", "-X", "faulthandler", soak_worker.__file__]
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE)

    def _victim(self):
        return self._random.choice([p for p in self._processes if p not in self._frozen])

    def _kill(self):
        victim = self._victim()
        victim.kill()
        victim.communicate()
        self._processes[self._processes.index(victim)] = self._spawn()

    def _freeze(self):
        """It wakes only once its runs have been ended without it."""
        self._wait(lambda: len(self._frozen) < WORKERS / 2)
        victim = self._victim()
        victim.send_signal(signal.SIGSTOP)
        self._frozen[victim] = self._live_runs()

    def _cut(self, text, *, arrives):
        cuts = self._proxy.cuts
        self._proxy.cut_at(text, arrives=arrives)
        self._wait(lambda: self._proxy.cuts > cuts)

    def _fail_provider(self, how):
        mailgun = self._cron.mailgun
        mailgun.fail(how)
        requests = mailgun.requests
        self._wait(lambda: mailgun.requests > requests)
