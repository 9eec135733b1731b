"""Rows rendered into mail for the outbox."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from cronlease.errors import InvalidInput
from cronlease.mailer.message import Message, address_problem
from cronlease.store.database import Row

OUTBOX = "notifications-send"

_log = logging.getLogger("cronlease")


def check_addresses(addresses: Sequence[str]) -> None:
    """A `check` for a list of recipients."""
    for position, address in enumerate(addresses or [""], 1):
        if problem := address_problem(address.strip()):
            which = f"in entry {position}, " if len(addresses) > 1 else ""
            raise InvalidInput(f"{which}{problem}. Write it like ana@example.com.", "to")


def notices(
    template: str, rows: Iterable[Row], key_format: str, render: Callable[..., Message]
) -> Iterator[tuple[str, Row]]:
    """The key and payload of each. A bad address must not undo the work that the notice is of."""
    for row in rows:
        key, address = f"{template} {key_format.format_map(row)}", (row["email"] or "").strip()
        if problem := address_problem(address):
            _log.warning("The notice %r was not queued: %s.", key, problem)
            continue
        mail = render(template, **row)
        yield key, {"to": address, "subject": mail.subject, "text": mail.text, "html": mail.html}
