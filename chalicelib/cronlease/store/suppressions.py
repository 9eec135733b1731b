"""Who must not be mailed."""

from collections.abc import Sequence

from cronlease.store.database import Session
from cronlease.store.sql import SQL, bind, literal

ALL_LISTS = "*"


def lists_of(handler_lists: Sequence[str], *, payload_may_name_one: bool = False) -> SQL:
    """The lists that a row `c` is mailed on; null for transactional mail."""
    lists = f"{literal(list(handler_lists) or None)}::text[]"
    if not payload_may_name_one:
        return SQL(lists)
    return SQL(f"coalesce(string_to_array(lower(btrim(c.payload ->> 'list')), ','), {lists})")


def suppression_reason(lists: SQL) -> SQL:
    """Why `c.email` is not to be mailed, or null. Only a bounce stops transactional mail."""
    return bind(
        """(
        SELECT s.reason FROM cronlease.suppressions s
        WHERE s.digest = cronlease.address_digest(c.email::text)
          AND (s.reason = 'bounced' OR s.list = ANY (%(lists)s)
               OR s.list = '*' AND %(lists)s IS NOT NULL)
        LIMIT 1
        )""",
        lists=lists,
    )


def unsubscribe_digest(session: Session, digest: bytes, list_name: str) -> None:
    """Works from the digest alone, so a link outlives the pruning of its address."""
    session.query(
        """
        SET LOCAL enable_seqscan = off;
        INSERT INTO cronlease.suppressions (digest, list, reason, address)
        VALUES (%(digest)s, %(list)s, 'unsubscribed', (
            SELECT lower(email) FROM cronlease.items
            WHERE cronlease.address_digest(email) = %(digest)s AND email IS NOT NULL LIMIT 1))
        ON CONFLICT DO NOTHING
        """,
        digest=digest,
        list=list_name,
    )
