"""procrastinate: defers a job for each row of the order's query, and works until none is left."""

import logging
import os
from types import SimpleNamespace

import procrastinate
import uvloop

from benchmarks.contenders.orders import answer, read_order
from benchmarks.contenders.peer_tasks import import_what_it_needs, open_task

# The function behind batch_defer, called so that no row travels through Python.
_DEFER = """
    SELECT cardinality(procrastinate_defer_jobs_v1(ARRAY(
        SELECT ('default', 'work', 0, NULL, key::text, jsonb_build_object('payload', payload),
                NULL)::procrastinate_job_to_defer_v1
        FROM ({}) jobs
    )))
"""
_AN_HOUR_LATER = """
    UPDATE procrastinate_workers SET last_heartbeat = last_heartbeat - interval '1 hour'
"""


def new_app(pool: int) -> procrastinate.App:
    url = os.environ["DATABASE_URL"]
    connector = procrastinate.PsycopgConnector(conninfo=url, min_size=pool, max_size=pool)
    return procrastinate.App(connector=connector)


async def install() -> None:
    async with new_app(1).open_async() as app:
        await app.schema_manager.apply_schema_async()


async def work(order: SimpleNamespace) -> None:
    async with new_app(order.pool).open_async() as app, open_task(order) as task:
        app.task(name="work")(task)
        if order.recovering:
            await app.connector.execute_query_async(_AN_HOUR_LATER)
            for job in await app.job_manager.get_stalled_jobs():
                await app.job_manager.retry_job(job)
        else:
            await app.connector.execute_query_async(_DEFER.format(order.jobs).replace("%", "%%"))
        # Without statistics, a long queue drains several times slower.
        await app.connector.execute_query_async("ANALYZE procrastinate_jobs")
        await app.run_worker_async(concurrency=order.tasks, wait=False, listen_notify=False)


if __name__ == "__main__":
    logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)  # it dislikes __main__
    order = read_order()
    import_what_it_needs(order)
    answer(lambda: uvloop.run(install() if order.task == "install" else work(order)))
