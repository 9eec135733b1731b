"""Making a claimed mail wait because of the policy."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from cronlease.store.database import Row
from cronlease.store.items import Lease, held_and_unlocked
from cronlease.store.sql import SQL, bind

# Addresses share a few locks, since a lock for each would fill the table that the host needs too.
_LOCKS = 16
# A process that freezes with an address's lock holds up every job's mail for this long.
SHORT_IDLE_TIMEOUT = SQL("SET LOCAL idle_in_transaction_session_timeout = '5s'")

# Invariant: of two workers that would mail one address, the second sees the first one's mark.
_LOCK_ADDRESSES = f"""
    {SHORT_IDLE_TIMEOUT};
    SELECT FROM unnest(%(locks)s::int[]) lock,
                pg_advisory_xact_lock(hashtext('cronlease caps'), lock)
"""

# Invariant: a mail that waits has not started and uses no attempt. It leaves the head of the
# queue, so that neither a tick nor a claim reads it again before its time.
_DEFER = """
    UPDATE cronlease.queue
    SET token = NULL, state = 'pending', waited = true, (available_at, reason, address_hash) = (
        SELECT (wait ->> 0)::timestamptz, wait ->> 1, (wait ->> 2)::integer
        FROM jsonb_extract_path(%(waits)s, id::text) wait)
    WHERE %(held)s AND state <> 'sending'
"""

SELECT_RULES = SQL("SELECT rules FROM cronlease.policy")
# Invariant: this sends nothing. Each mail is only claimed sooner, and then meets the new policy.
_RECONSIDER = """
    UPDATE cronlease.policy SET rules = %(rules)s;
    UPDATE cronlease.queue SET available_at = cronlease.now() WHERE id = ANY (ARRAY(
        SELECT id FROM cronlease.queue
        WHERE waited AND state = 'pending' AND available_at > cronlease.now()
        FOR UPDATE SKIP LOCKED))
"""


class Deferral(NamedTuple):
    until: datetime
    reason: str
    address_hash: int


def take_turns(digests: Collection[bytes]) -> SQL:
    return bind(_LOCK_ADDRESSES, locks=sorted({digest[0] % _LOCKS for digest in digests}))


def defer(lease: Lease, by_id: Mapping[int, Deferral]) -> SQL:
    return bind(_DEFER, held=held_and_unlocked(lease, by_id), waits=by_id)


def reconsider(rules: str, stored: Sequence[Row]) -> list[SQL]:
    """If the policy's rules are not the `stored` ones, the statement that ends its waits."""
    return [] if stored == [{"rules": rules}] else [bind(_RECONSIDER, rules=rules)]
