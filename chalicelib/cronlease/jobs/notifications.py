"""The outbox."""

from cronlease import mail

notifications_send = mail(
    "notifications-send",
    title="Notifications",
    about="Sends what your application or other jobs enqueued, oldest first.",
    cron="* * * * *",
    published=True,
    enqueued=True,
    transactional=True,
)
