"""Train g1-walk once with each learner's defaults, and compare them in one table and one plot."""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from twinstep.run.metrics import read_metrics

LEARNERS = ("fastsac", "fasttd3", "flashsac", "ppo", "appo")
TWINSTEP = (sys.executable, "-m", "twinstep")
FIGURES = ("falls", "fall_rate", "speed_error", "turn_error", "jitter", "passed")


def compare(out: Path, judge: str | None, learners: tuple[str, ...] = LEARNERS) -> str:
    """Finished runs in `out` are reused. `judge` prints the figures of a policy file as JSON."""
    rows = {}
    for algo in learners:
        policy = out / algo / "policy.onnx"
        if not policy.exists():
            train = ["train", "g1-walk", "--algo", algo, "--no-video", "--out", str(policy.parent)]
            subprocess.run([*TWINSTEP, *train], check=True)
        command = shlex.split(judge) if judge else [*TWINSTEP, "eval", "--json"]
        figures = json.loads(subprocess.run([*command, policy], stdout=subprocess.PIPE, text=True).stdout)
        last = read_metrics(policy.parent)[-1]
        rows[algo] = {"steps": int(last["steps"]), "seconds": round(last["seconds"])} | figures
    table = _table(rows)
    (out / "learners.json").write_text(json.dumps(rows, indent=1))
    (out / "learners.md").write_text(table)
    _plot(out, learners)
    return table


def _table(rows: dict[str, dict[str, Any]]) -> str:
    columns = [name for name in ("steps", "seconds", *FIGURES) if name in next(iter(rows.values()))]
    lines = [["learner", *columns], ["---"] * (len(columns) + 1)]
    for algo, row in rows.items():
        values = (row.get(name) for name in columns)
        lines.append([algo, *(f"{x:.3f}" if isinstance(x, float) else str(x) for x in values)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _plot(out: Path, learners: tuple[str, ...]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    by_time, by_steps = figure.subplots(1, 2, sharey=True)
    for algo in learners:
        rows = [row for row in read_metrics(out / algo) if "reward" in row]
        seconds, steps, reward = np.array([[row["seconds"], row["steps"], row["reward"]] for row in rows]).T
        by_time.plot(seconds / 60, reward, label=algo)
        by_steps.plot(steps / 1e6, reward)
    by_time.set(xlabel="Minutes of training", ylabel="Reward per second, while exploring")
    by_steps.set(xlabel="Million steps")
    by_time.legend(frameon=False)
    for panel in (by_time, by_steps):
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(out / "learners.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learners", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/learners"), help="default runs/learners")
    parser.add_argument("--judge", help="a command that prints a policy file's figures as JSON")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS)
    options = parser.parse_args()
    print(compare(options.out, options.judge, tuple(options.learners)))
