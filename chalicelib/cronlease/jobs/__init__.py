"""The shipped handlers. Import one and call its `replace` to fit it to other tables."""

from cronlease.jobs.notifications import notifications_send
from cronlease.jobs.plans import auto_payment, rollover
from cronlease.jobs.signups import stalled_signup_nudge
from cronlease.jobs.upkeep import UPKEEP

SHIPPED = (
    stalled_signup_nudge,
    rollover,
    auto_payment,
    notifications_send,
    *UPKEEP,
)
