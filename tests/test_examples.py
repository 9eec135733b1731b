"""The folders in examples/, each tested as its owner would: on its own, with pytest."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_pytest(folder):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["django", "supabase"])
def test_an_example_passes_its_own_tests(name, tmp_path):
    assert " passed" in run_pytest(shutil.copytree(EXAMPLES / name, tmp_path / name))


@pytest.mark.parametrize("name", ["django", "supabase"])
def test_doctor_finds_no_fault_in_an_example(name, cron, command):
    schema = (EXAMPLES / name / "schema.sql").read_text("utf-8")
    cron.sql(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {schema}")
    cron.configure(CRON_JOBS=str(EXAMPLES / name / "jobs.py"))
    assert command("doctor").stdout.endswith("0 errors, 0 warnings.\n")
