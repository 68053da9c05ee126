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
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    panel = figure.subplots()
    for algo in learners:
        rows = np.array(
            [[row["steps"], row["reward"]] for row in read_metrics(out / algo) if "reward" in row]
        )
        steps, reward = np.array([part.mean(0) for part in np.array_split(rows, min(len(rows), 60))]).T
        panel.plot(steps / 1e6, reward, label=algo)
    panel.set(xlabel="Million steps", ylabel="Reward per second, while exploring")
    panel.legend(frameon=False)
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(out / "learners.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learners", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/learners"), help="default runs/learners")
    parser.add_argument("--judge", help="a command that prints a policy file's figures as JSON")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS)
    options = parser.parse_args()
    print(compare(options.out, options.judge, tuple(options.learners)))
