"""The peer benchmark's arithmetic, reports and failures, with no peer installed."""

import dataclasses
import json
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1]))  # benchmarks are not installed

from benchmarks.peers.catalogue import MJLAB
from benchmarks.peers.processes import StepError, require_match, run_logged
from benchmarks.peers.records import Comparison, Job, Run, Timing
from benchmarks.peers.report import as_json, as_markdown

WORKLOAD = MJLAB.workload
JOB = Job(WORKLOAD, iterations=2, threads=2)


def timing(rate: float, shapes: str = "8 sphere") -> Timing:
    """Two iterations at this rate, after a slow first one."""
    steps = WORKLOAD.steps_per_iteration
    marks = [(steps, 100.0), (3 * steps, 100 + 2 * steps / rate)]
    return Timing(WORKLOAD, marks, "float32", {"contact shapes": shapes, "actor inputs": "99"})


def test_the_rate_leaves_out_the_first_iteration() -> None:
    assert timing(500).steps_per_second == pytest.approx(500)


def test_jobs_and_timings_survive_their_files(tmp_path: Path) -> None:
    JOB.write(tmp_path)
    timing(500).write(tmp_path)
    assert (Job.read(tmp_path), Timing.read(tmp_path)) == (JOB, timing(500))


def test_a_figure_from_another_workload_is_refused() -> None:
    require_match(timing(500), JOB)
    lighter = dataclasses.replace(timing(500), workload=dataclasses.replace(WORKLOAD, epochs=3))
    with pytest.raises(StepError, match="epochs is 3, not 5"):
        require_match(lighter, JOB)


def test_the_report_gives_ratios_and_only_what_differs() -> None:
    comparison = Comparison(WORKLOAD, Run("peer", timing(500, "31 capsule")), [Run("ours", timing(3250))])
    text = as_markdown([comparison], {})
    assert "| ours, float32 | 3,250 | 6.50 | 2 |" in text
    assert "| contact shapes | 31 capsule | 8 sphere |" in text
    assert "actor inputs" not in text
    assert json.loads(as_json([comparison], {}))["comparisons"][0]["runs"][1]["ratio"] == pytest.approx(6.5)


def test_a_failed_peer_leaves_our_figure() -> None:
    comparison = Comparison(WORKLOAD, Run("peer", error="a | b"), [Run("ours", timing(3250))])
    text = as_markdown([comparison], {})
    assert r"| peer | no figure: a \| b | – | – |" in text
    assert "| ours, float32 | 3,250 | – | 2 |" in text


@pytest.mark.parametrize(
    ("program", "timeout", "message"),
    [
        ("raise ValueError('no mesh')", 30, "ValueError: no mesh"),
        ("import time; time.sleep(9)", 0.1, "0.1 s"),
    ],
)
def test_a_failed_process_says_why(tmp_path: Path, program: str, timeout: float, message: str) -> None:
    with pytest.raises(StepError, match=message):
        run_logged([sys.executable, "-c", program], tmp_path / "log", variables={}, timeout=timeout)
