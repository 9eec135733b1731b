"""What an answer from Mailgun proves. Whatever proves nothing is UNKNOWN."""

import re
import time
from collections.abc import Sequence

from cronlease.mailer.backends import Outcome, SendStatus, printable, quoted
from cronlease.mailer.transport import Answer, seconds_until

_PROBATION_BATCH = 10
_ACCOUNT_ADVICE = {
    400: "check the sender (MAIL_FROM), and that MAILGUN_DOMAIN is verified and not a sandbox",
    401: "check MAILGUN_API_KEY, and the region in MAILGUN_BASE_URL",
    402: "check the Mailgun account's plan and billing",
    403: "check that MAILGUN_API_KEY may send for MAILGUN_DOMAIN",
    404: "check MAILGUN_DOMAIN, and the region in MAILGUN_BASE_URL",
}
_BATCH_TOO_LARGE = re.compile(r"large batches|too many recipients|recipients per request")
_NAMED_BATCH = re.compile(r"only (\d+) recipients|max allowed is (\d+)")
_BLAMES_ACCOUNT = re.compile(r"not allowed to send|sandbox|authori[sz]ed|\bfrom\W* parameter")
_BLAMES_ADDRESS = re.compile(r"(?<![\w-])(to|b?cc)\W* parameter")
_BLAMES_MESSAGE = re.compile(
    r"\b(subject|text|html|reply-to)\W* (parameter|header)|\battachment"
    r"|\bmessage (is )?too (large|big)|\bmessage size"
)


def read_answer(
    answer: Answer, addresses: Sequence[str], address_setting: str | None = None
) -> Outcome:
    """`address_setting` names the setting that the address came from, when it is not a user's."""
    status, fields = answer.status, answer.json_object()
    message_id = fields.get("id")
    if status == 200 and isinstance(message_id, str) and message_id.strip("<> "):
        # Mailgun's events and logs spell it without its brackets.
        return Outcome(SendStatus.SENT, printable(message_id).strip("<> "))

    text = str(fields.get("message") or answer.body.decode(errors="replace"))
    answered, words = f"Mailgun answered {status}{quoted(text)}", text.lower()
    if status in (400, 403) and len(addresses) > 1 and _BATCH_TOO_LARGE.search(words):
        named = _NAMED_BATCH.search(words)
        limit = int(named[1] or named[2]) if named else _PROBATION_BATCH
        return Outcome(SendStatus.TOO_MANY, answered, largest_batch=_smaller(limit, addresses))
    if status in (420, 429):
        # A quota of recipients never has room for a batch that is larger than the quota itself.
        smaller = _smaller(len(addresses), addresses) if "recipient limit" in words else None
        return Outcome(SendStatus.THROTTLED, answered, _retry_after(answer, text), smaller)
    if status == 413:
        return Outcome(SendStatus.REFUSED, answered)
    if status == 400 and not _BLAMES_ACCOUNT.search(words):
        if _BLAMES_ADDRESS.search(words) or any(each.lower() in words for each in addresses):
            if address_setting:
                return Outcome(SendStatus.BLOCKED, f"{answered}: check {address_setting}")
            return Outcome(SendStatus.REFUSED, answered)
        known = _BLAMES_MESSAGE.search(words)
        return Outcome(SendStatus.REFUSED if known else SendStatus.REJECTED, answered)
    if status in _ACCOUNT_ADVICE:
        return Outcome(SendStatus.BLOCKED, f"{answered}: {_ACCOUNT_ADVICE[status]}")
    if 400 <= status < 500 and status != 408:  # A proxy's 408 may follow a forwarded request.
        return Outcome(SendStatus.REJECTED, answered)
    if status >= 500:  # Mailgun has been seen to send mail that it answered with a 5xx.
        return Outcome(SendStatus.UNKNOWN, answered)
    # A malformed path gets a 200 with a greeting.
    return Outcome(SendStatus.UNKNOWN, f"{answered} with no message id: check MAILGUN_BASE_URL")


def _smaller(limit: int, addresses: Sequence[str]) -> int | None:
    """The size to try after this batch: the limit, or half the batch if it was within that."""
    return (limit if 0 < limit < len(addresses) else len(addresses) // 2) or None


def _retry_after(answer: Answer, text: str) -> float | None:
    """Mailgun says it in one of two headers, or only in its message."""
    if answer.retry_after is not None:
        return answer.retry_after
    if said := re.search(r"try again after (?:(\d+) sec|(.*\d:\d\d:\d\d[\w +-]*))", text):
        return seconds_until(said[1] or said[2])
    # The moment is in milliseconds by Mailgun's manual, and in seconds by its Go client.
    if reset := re.fullmatch(r"(\d{10})(\d{3})?", answer.headers.get("X-RateLimit-Reset", "")):
        return max(float(f"{reset[1]}.{reset[2] or 0}") - time.time(), 0)
    return None
