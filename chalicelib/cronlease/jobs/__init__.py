"""The shipped handlers. Import one and call its `replace` to fit it to other tables."""

from cronlease.jobs.notifications import notifications_send
from cronlease.jobs.signups import stalled_signup_nudge
from cronlease.jobs.upkeep import UPKEEP

SHIPPED = (
    stalled_signup_nudge,
    notifications_send,
    *UPKEEP,
)
