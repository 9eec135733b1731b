"""pgqueuer: enqueues a job for each row of the order's query, and drains the queue."""

from datetime import timedelta
from types import SimpleNamespace

import uvloop
from pgqueuer import Job, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from benchmarks.contenders.orders import answer, read_order
from benchmarks.contenders.peer_tasks import import_what_it_needs, open_pool, open_task

# Faster than Queries.enqueue, since no row travels through Python and none is logged as queued.
_ENQUEUE = """
    INSERT INTO pgqueuer (priority, entrypoint, payload, dedupe_key, status)
    SELECT 0, 'work', convert_to(payload, 'UTF8'), key::text, 'queued' FROM ({}) jobs
    ON CONFLICT DO NOTHING
"""


async def install() -> None:
    async with open_pool(2) as pool:
        await Queries.from_asyncpg_pool(pool).install()


async def work(order: SimpleNamespace) -> None:
    async with open_pool(order.pool) as pool, open_task(order) as task:
        manager = QueueManager(Queries.from_asyncpg_pool(pool))

        @manager.entrypoint("work")
        async def carry_out(job: Job) -> None:
            await task(job.payload.decode())

        if order.recovering:
            await pool.execute("UPDATE pgqueuer SET heartbeat = heartbeat - interval '1 hour'")
        else:
            await pool.execute(_ENQUEUE.format(order.jobs))
        await pool.execute("ANALYZE pgqueuer")  # a long queue drains faster with statistics
        await manager.run(
            mode=QueueExecutionMode.drain,
            batch_size=order.batch_size,
            max_concurrent_tasks=order.tasks,
            # At the default, it may sleep for 30 s after its last job has ended.
            dequeue_timeout=timedelta(milliseconds=10),
            log_aggregation_interval=timedelta(0),
        )


if __name__ == "__main__":
    order = read_order()
    import_what_it_needs(order)
    answer(lambda: uvloop.run(install() if order.task == "install" else work(order)))
