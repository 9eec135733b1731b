import re
import shlex
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "shipped-jobs.md"


def examples(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))


def test_the_examples_in_the_manual_run(cron, command, host, tmp_path):
    (tmp_path / "team.py").write_text(examples("python"))
    cron.configure(CRON_JOBS=str(tmp_path / "team.py"), EXPORTS_BUCKET=tmp_path.as_uri())
    for line in filter(None, examples("console").splitlines()):
        result = command(*shlex.split(line)[2:])
        assert result.exit_code == 0, result.output
    cron.sql(examples("sql"))
    cron.sql(
        """
        CREATE TABLE accounts AS
        SELECT 1 AS id, 'user@example.com' AS email, 'Sample' AS first_name,
               NULL::timestamptz AS activated_at, %(now)s - interval '30 hours' AS verified_at
        """
    )
    assert cron.run("stalled-signup-nudge").sent == cron.run("monday-users").sent == 1
    assert cron.run("exports-build").done == 1
    assert cron.run("reindex").done == 2
