"""Cron slots and time zones. Pure: every function is given the time."""
