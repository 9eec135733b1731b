"""Two hundred slow jobs are due in the same minute, and a notice is enqueued meanwhile."""

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import processes, table
from benchmarks.arena import Arena
from benchmarks.processes import CRONLEASE, require
from benchmarks.site import Site
from benchmarks.workloads import Workload

_JOBS = 200
_MAX_CONNECTIONS = 12
_NOTICE_SECONDS = 2
_PATIENCE_SECONDS = 600
_WAYS = {
    "`tick --live`": [CRONLEASE, "tick", "--live"],
    "their own Lambdas": [sys.executable, "-m", "benchmarks.contenders.with_lambdas"],
    "`serve`": [CRONLEASE, "serve", "--port", "0"],
}
_NO_DATA = Workload(lambda site, count: None, ())
_STATE = """
    SELECT (SELECT coalesce(sum(connections), 0) FROM cronlease.runs WHERE finished_at IS NULL)
               AS of_runs,
           (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND backend_type = 'client backend' AND application_name <> 'watcher') AS in_all,
           (SELECT count(*) FROM cronlease.history WHERE handler ^@ 'crowd-' AND state = 'done')
               AS done
"""
_ENQUEUE = """
    SELECT cronlease.enqueue('notifications-send', 'urgent',
                             '{"to": "ana@example.com", "subject": "Hi", "text": "Hi"}')
"""


def lines(arena: Arena, scale: float) -> Iterator[str]:
    count = max(10, round(_JOBS * scale))
    for way, command in _WAYS.items():
        with arena.fresh(_NO_DATA, 0) as site:
            site.settings |= {
                "CRON_JOBS": str(processes.ROOT / "benchmarks" / "contenders" / "crowd.py"),
                "CROWD": str(count),
                "CRON_SECRET": "a-secret-for-benchmarks-only",
            }
            site.command("migrate")
            site.clock.advance(minutes=5)
            began = time.perf_counter()
            of_runs, in_all, notice = _watch(arena, site, command, count)
        yield table.line(
            f"{count} jobs due at once through {way}, done in {time.perf_counter() - began:.0f} s",
            f"{of_runs} connections reserved and {in_all} open; a notice left in {notice:.1f} s",
            goal=f"at most {_MAX_CONNECTIONS}; {_NOTICE_SECONDS} s",
            met=of_runs <= _MAX_CONNECTIONS and notice <= _NOTICE_SECONDS,
        )


def _watch(arena: Arena, site: Site, command: list[str], count: int) -> tuple[int, int, float]:
    serves, samples, notice = "serve" in command, [], None
    give_up = time.monotonic() + _PATIENCE_SECONDS
    with (
        subprocess.Popen(
            command, cwd=processes.ROOT, env=site.settings, stdout=subprocess.DEVNULL
        ) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            while not samples or samples[-1]["done"] < count:
                ended = process.poll() is not None or time.monotonic() > give_up
                samples += site.database.query(_STATE)
                if ended:
                    require("The number of jobs done", samples[-1]["done"], count)
                if not notice and samples[-1]["done"] >= count // 4:
                    notice = pool.submit(_time_a_notice, arena, site, serves)
                time.sleep(0.05)
            seconds = notice.result()
        finally:
            process.terminate()
    return max(s["of_runs"] for s in samples), max(s["in_all"] for s in samples), seconds


def _time_a_notice(arena: Arena, site: Site, serves: bool) -> float:
    """Without `serve`, the application asks for a run after its commit."""
    began = time.perf_counter()
    site.execute(_ENQUEUE)
    if not serves:
        site.run("notifications-send")
    while not arena.mailgun.deliveries and time.perf_counter() - began < _PATIENCE_SECONDS:
        time.sleep(0.01)
    return time.perf_counter() - began
