"""Whole trainings and installations. `make test-slow` runs them."""

import subprocess
import sys

import pytest

import twinstep
from helpers import ROOT, needs_shared, walk_trial

pytestmark = pytest.mark.slow


@needs_shared
@pytest.mark.parametrize(
    ("algo", "seed"),
    [
        ("fastsac", 1),
        ("fastsac", 2),
        *((algo, 0) for algo in ("fastsac", "fasttd3", "flashsac", "ppo", "appo")),
    ],
)
def test_a_default_run_passes_the_trial(algo, seed, tmp_path):
    result = walk_trial(twinstep.train("g1-walk", algo=algo, seed=seed, out=tmp_path / "run").policy)
    assert result["passed"], result


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_when_installed_outside_the_checkout(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    package, programs = f"git+{ROOT.as_uri()}", tmp_path / "venv" / "bin"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run(programs / "pip", "install", "--constraint", ROOT / "constraints.txt", package)
    run(programs / "twinstep", "train", "g1-walk", "--steps", "10000", "--out", "run")
    assert {"policy.onnx", "report.html"} <= {path.name for path in (tmp_path / "run").iterdir()}
    assert "PASS" in run(programs / "twinstep", "eval", "g1-walk", "--episodes", "8")
