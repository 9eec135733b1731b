"""The benchmark harness still runs, and still refuses work that was not done. Nothing is timed."""

import pytest

from benchmarks import table, trials
from benchmarks.arena import open_arena
from benchmarks.processes import BenchmarkFailed
from benchmarks.racing import Result, race
from benchmarks.rows import ROWS


@pytest.fixture(scope="module")
def arena():
    with open_arena(peers=set()) as arena:
        yield arena


@pytest.mark.slow
def test_every_row_runs_without_the_peers_at_a_tiny_scale(arena):
    for name, row in ROWS.items():
        if not name.endswith("-large"):
            entries = tuple(entry for entry in row.entries if entry.program not in trials.PEERS)
            results = race(arena, row._replace(entries=entries), repeats=1, scale=0.0005)
            lines = list(table.lines(row, results))
            assert len(lines) == sum(entry.ours for entry in entries) > 0


def test_a_contender_that_leaves_out_the_effect_gets_no_figure(arena):
    idler = trials.Entry("idler", "cronlease", {"task": "noop-sql"})
    with pytest.raises(BenchmarkFailed, match="idler: the number of effects is 0, not 10"):
        race(arena, ROWS["effect"]._replace(entries=(idler,)), repeats=1, scale=0.0005)


@pytest.mark.parametrize(
    ("name", "figures", "verdict"),
    [
        ("effect", [600, 100, 10], "| met |"),
        ("effect", [600, 10, 101], "| **missed** |"),
        ("mail", [1160, 1100], "| met |"),
        ("mail", [1150, 1100], "| **missed** |"),
        ("mail", [1160, 1170], "| **missed** |"),
        ("newsletter", [15_000, 1000, 50_000], "| met |"),
        ("idle", [10, 1000], "| met |"),
        ("idle", [11, 1000], "| **missed** |"),
        ("kill", [1, 50, 50], "| **missed** |"),
    ],
)
def test_a_goal_is_judged_against_the_best_rival(name, figures, verdict):
    row = ROWS[name]
    results = [
        Result(entry, row.count, [trials.Sample(figure, megabytes=50)])
        for entry, figure in zip(row.entries, figures, strict=False)
    ]
    [line] = table.lines(row, results)
    assert line.endswith(verdict)
