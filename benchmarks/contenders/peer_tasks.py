"""What a peer does for each job. Both peers share this code, and asyncpg, the faster driver."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import date
from types import SimpleNamespace

import asyncpg

Task = Callable[[str], Awaitable[None]]

_CREDIT = "UPDATE accounts SET credits = credits + 1 WHERE id = $1"
# One cycle, in one round trip. The shipped job also catches up on missed ones and keeps the 31st.
_ROLL_OVER = """
    WITH moved AS (
        UPDATE plans SET due_on = due_on + CASE frequency
            WHEN 'weekly' THEN interval '1 week' WHEN 'biweekly' THEN interval '2 weeks'
            WHEN 'monthly' THEN interval '1 month' ELSE interval '1 year' END
        WHERE id = $1 AND due_on = $2 RETURNING id
    )
    INSERT INTO plan_cycles (plan_id, due_on) SELECT id, $2 FROM moved
"""


def open_pool(size: int) -> asyncpg.Pool:
    async def skip_reset(connection: asyncpg.Connection) -> None:
        """The default costs a round trip at each release."""

    url = os.environ["DATABASE_URL"]
    return asyncpg.create_pool(url, min_size=size, max_size=size, reset=skip_reset)


@asynccontextmanager
async def open_task(order: SimpleNamespace) -> AsyncIterator[Task]:
    if order.task == "noop":

        async def nothing(payload: str) -> None:
            pass

        yield nothing
    elif order.task in ("credit-bigint", "credit-uuid", "rollover"):
        async with open_pool(order.effect_pool) as pool:
            key_type = str if order.task == "credit-uuid" else int

            async def credit(payload: str) -> None:
                await pool.execute(_CREDIT, key_type(payload))

            async def roll_over(payload: str) -> None:
                plan, due_on = payload.split()
                await pool.execute(_ROLL_OVER, int(plan), date.fromisoformat(due_on))

            yield roll_over if order.task == "rollover" else credit
    else:
        from benchmarks.contenders.peer_mail import Mailer

        if order.task == "nudge":
            mailer = Mailer("stalled_signup_nudge")
        else:
            async with open_pool(1) as pool:
                issue = await pool.fetchrow("SELECT subject, text, html FROM newsletters")
            mailer = Mailer("newsletter", **issue)
        async with mailer.session:
            yield mailer.send_batch if order.task == "newsletter-batches" else mailer.send_one


def import_what_it_needs(order: SimpleNamespace) -> None:
    """Before the clock starts. Where the whole process is timed, it pays for no HTTP client."""
    if order.task.startswith(("nudge", "newsletter")):
        import benchmarks.contenders.peer_mail  # noqa: F401
