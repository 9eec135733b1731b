"""Times each admin page, warm, on a ledger that big_ledger.py has filled.

python -m benchmarks.admin_pages DATABASE_URL
"""

import os
import secrets
import sys
import threading
import time
from statistics import median

import requests

from benchmarks.big_ledger import HANDLERS
from cronlease.local.gateway import Gateway
from cronlease.local.sandbox import SAMPLE_SCHEMA
from cronlease.local.server import serving
from cronlease.store.sql import SQL

_DUE_USERS = """
    INSERT INTO users (id, email, name, email_confirmed_at) OVERRIDING SYSTEM VALUE
    SELECT n, 'user' || n || '@example.com', 'User ' || n, now() - interval '30 hours'
    FROM generate_series(300001, 301000) n;
    ANALYZE users
"""
_PAGES = (
    "sign-in",
    "jobs",
    "health",
    "job?job=notifications-send",
    "items?job=bulk-digest",
    "items?job=bulk-digest&state=failed",
    "items?job=bulk-digest&state=unknown",
    "run?job=stalled-signup-nudge",
    "mail?job=stalled-signup-nudge&key=300001",
    "person?email=user777@example.com",
    "person?job=bulk-digest&key=777",
    "retry?job=stalled-signup-nudge",
    "retry?job=bulk-digest",
    "retry?job=notifications-send&key=notice-4959",
    "new",
    "edit?job=bulk-digest",
    "delete?job=bulk-digest",
)
_REPEATS = 5


def main(database_url: str) -> None:
    password = secrets.token_hex()
    settings = {"DATABASE_URL": database_url, "ADMIN_PASSWORD": password, "APP_NAME": "Example"}
    settings["APP_URL"] = "https://app.example.com"
    with Gateway(0) as gateway, serving(gateway, settings, threading.Event()) as engine:
        engine.handlers = {**engine.handlers, **{handler.name: handler for handler in HANDLERS}}
        if not engine.database.query("SELECT to_regclass('users') AS found")[0]["found"]:
            engine.database.run(SQL(SAMPLE_SCHEMA.read_text(encoding="utf-8")), SQL(_DUE_USERS))
        browser = requests.Session()
        browser.post(f"{gateway.url}/admin/sign-in", {"password": password}).raise_for_status()
        for page in _PAGES:
            seconds = []
            for _ in range(1 + _REPEATS):
                began = time.perf_counter()
                browser.get(f"{gateway.url}/admin/{page}").raise_for_status()
                seconds.append(time.perf_counter() - began)
            print(f"{median(seconds[1:]) * 1000:5.0f} ms  {page}")
    print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
