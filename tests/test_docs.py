"""The examples of docs/writing-a-job.md, each of which begins with a comment naming its file."""

import re
import shlex
from pathlib import Path

import pytest

from tests.test_examples import run_pytest

PAGE = Path(__file__).parents[1] / "docs" / "writing-a-job.md"
BLOCKS = re.findall(r"```(\w*)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def folder(tmp_path):
    for language, block in BLOCKS:
        if language != "sh":
            comment, _, content = block.partition("\n")
            file = tmp_path / re.fullmatch(r"\{?# (\S+)(?: #\})?", comment)[1]
            file.parent.mkdir(exist_ok=True)
            with file.open("a", encoding="utf-8") as appending:
                appending.write(content)
    return tmp_path


@pytest.fixture
def team(cron, folder):
    cron.configure(CRON_JOBS=str(folder / "jobs.py"))
    cron.strict = True


def test_the_pages_own_test_passes(folder):
    assert "1 passed" in run_pytest(folder)


@pytest.mark.usefixtures("team")
def test_the_commands_work(cron, command):
    cron.sql("""
        INSERT INTO users (id, email, timezone) VALUES (1, 'a@example.com', 'Asia/Tokyo');
        INSERT INTO plans (user_id, name, frequency, anchor_on, due_on, amount_cents)
        VALUES (1, 'Pro', 'monthly', '2026-03-04', '2026-03-04', 900)
    """)
    script = "".join(block for language, block in BLOCKS if language == "sh")
    lines = [line for line in script.splitlines() if line.startswith("cronlease ")]
    results = [command(*shlex.split(line, comments=True)[1:]) for line in lines]
    assert [result.output for result in results if result.exit_code] == []
    output = "".join(result.stdout for result in results)
    assert "0 errors, 0 warnings" in output
    assert "Pro renews on March 04" in output


@pytest.mark.usefixtures("team")
def test_the_effect_the_call_and_the_fitted_handler_do_what_they_say(cron, inbox, service):
    cron.configure(APP_URL=service.url)
    cron.sql("""
        INSERT INTO users (id, email, digest, updated_at, email_confirmed_at)
        VALUES (1, NULL, 'daily', '2025-01-01', NULL),
               (2, 'b@example.com', 'daily', %(now)s, %(now)s - interval '2 days');
        INSERT INTO oauth_grants VALUES (1), (2)
    """)
    for job in ("stop-idle-digests", "revoke-grants", "stalled-signup-nudge"):
        assert cron.run(job).claimed == 1
    assert cron.sql("SELECT id FROM users WHERE digest IS NULL") == [{"id": 1}]
    assert [request[:2] for request in service.requests] == [("DELETE", "/grants/1")]
    assert cron.sql("SELECT user_id FROM oauth_grants") == [{"user_id": 2}]
    assert [mail.to for mail in inbox] == ["b@example.com"]
