"""The demo's inbox: what the Mailgun stand-in has delivered."""

from datetime import datetime
from typing import Protocol

from chalice.app import Response

from cronlease.errors import NotFound
from cronlease.web.admin import local_inboxes, responses
from cronlease.web.admin.visit import Visit

_SHOWN = 100


class Delivered(Protocol):
    """What the views read; the template also shows the sender, subject, text and attachments."""

    to: str
    message_id: str
    received_at: datetime

    @property
    def html(self) -> str | None: ...


def listing(visit: Visit) -> Response:
    mails = _newest_first(visit)
    opened = _named(visit, mails) if visit.value("id") else next(iter(mails), None)
    return visit.page("inbox", mails=mails[:_SHOWN], total=len(mails), opened=opened)


def mail_body(visit: Visit) -> Response:
    return responses.sandboxed_mail(_named(visit, _newest_first(visit)).html or "")


def _newest_first(visit: Visit) -> list[Delivered]:
    if visit.engine not in local_inboxes:
        raise NotFound("Only `cronlease serve --demo` has an inbox.")
    return list(local_inboxes[visit.engine])[::-1]


def _named(visit: Visit, mails: list[Delivered]) -> Delivered:
    """The copies of a batch share one id."""
    for mail in mails:
        if (mail.message_id, mail.to) == (visit.value("id"), visit.value("to")):
            return mail
    raise NotFound("That mail is no longer in the inbox.")
