"""Knowing that something is wrong: health, alerts, webhooks and the doctor. Also pruning."""
