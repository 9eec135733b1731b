"""What an answer from SES proves. Whatever proves nothing is UNKNOWN."""

import re

from cronlease.mailer.backends import Outcome, SendStatus, printable, quoted
from cronlease.mailer.transport import Answer

_ACCOUNT_ADVICE = {
    "AccountSuspendedException": "see the account's status in the SES console",
    "SendingPausedException": "see the account's status in the SES console",
    "LimitExceededException": "see the account's quotas in the SES console",
    "MailFromDomainNotVerifiedException": "check the MAIL FROM domain's DNS records",
    "NotFoundException": "check SES_CONFIGURATION_SET and the AWS region",
}
_CHECK_ROLE = "check the AWS credentials, and that they allow ses:SendEmail and ses:SendRawEmail"
_CHECK_IDENTITY = "verify the sender in this region; in the SES sandbox, the recipient too"
_BLAMES_MAIL = (
    r"illegal (address|filename|header)|invalid domain name|missing final|local address|domain "
    r"(contains|ends|starts)|message length|virus|too (long|large)"
)


def error_code(answer: Answer) -> str:
    """The name of the error, which AWS may wrap as `prefix#Name:suffix`."""
    fields = answer.json_object()
    given = answer.headers.get("x-amzn-ErrorType") or fields.get("code") or fields.get("__type")
    return re.sub(r"\W", "", str(given or "").partition(":")[0].rpartition("#")[2])[:80]


def read_answer(answer: Answer, mail_from: str = "") -> Outcome:
    status, fields = answer.status, answer.json_object()
    message_id = fields.get("MessageId")
    if status == 200 and isinstance(message_id, str) and message_id.strip():
        return Outcome(SendStatus.SENT, printable(message_id))

    code, text = error_code(answer), str(fields.get("message") or fields.get("Message") or "")
    # After this sentence AWS quotes the whole request, with its session token.
    text = text.partition("The Canonical String")[0]
    answered, words = f"SES answered {code or status}{quoted(text)}", text.lower()
    if not 400 <= status < 500 or status == 408:
        return Outcome(SendStatus.UNKNOWN, answered)
    if "daily" in words and "quota" in words:
        return Outcome(SendStatus.BLOCKED, f"{answered}: wait, or ask AWS for a higher quota")
    if status == 429 or code.startswith(("Throttling", "TooManyRequests")):
        return Outcome(SendStatus.THROTTLED, answered, answer.retry_after)
    if code in _ACCOUNT_ADVICE:
        return Outcome(SendStatus.BLOCKED, f"{answered}: {_ACCOUNT_ADVICE[code]}")
    if status in (401, 403):
        return Outcome(SendStatus.BLOCKED, f"{answered}: {_CHECK_ROLE}")
    if "not verified" in words:
        # SES lists the identities that failed, and without MAIL_FROM no mail can leave.
        if mail_from.lower() in re.findall(r"[^\s<>,]+", words):
            return Outcome(SendStatus.BLOCKED, f"{answered}: verify MAIL_FROM in this region")
        return Outcome(SendStatus.REJECTED, f"{answered}: {_CHECK_IDENTITY}")
    if status == 413 or re.search(_BLAMES_MAIL, words):
        return Outcome(SendStatus.REFUSED, answered)
    return Outcome(SendStatus.REJECTED, answered)
