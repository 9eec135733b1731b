"""Rows rendered into mail for the outbox."""

import logging
from collections.abc import Callable, Iterable, Iterator

from cronlease.mailer.message import Message, address_problem
from cronlease.store.database import Row

OUTBOX = "notifications-send"

_log = logging.getLogger("cronlease")


def notices(
    template: str, rows: Iterable[Row], render: Callable[..., Message]
) -> Iterator[tuple[str, Row]]:
    """The key and payload of each. A bad address must not undo the work that the notice is of."""
    for row in rows:
        key, address = f"{template} {row['key']}", (row["email"] or "").strip()
        if problem := address_problem(address):
            _log.warning("The notice %r was not queued: %s.", key, problem)
            continue
        mail = render(template, **row)
        yield key, {"to": address, "subject": mail.subject, "text": mail.text, "html": mail.html}
