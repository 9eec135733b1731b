from pathlib import Path

import pytest

pytest_plugins = ["cronlease.testing"]

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def cronlease_schema():
    return (HERE / "schema.sql").read_text(encoding="utf-8")


@pytest.fixture
def cronlease_settings():
    return {"CRON_JOBS": str(HERE / "jobs.py")}
