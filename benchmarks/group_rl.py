"""From five demonstrations of so101-pick-place: GRPO, graded GRPO and PPO, at equally many rollouts."""

import argparse
import contextlib
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from twinstep import vla
from twinstep.run.metrics import read_metrics
from twinstep.vla.groups.grpo import GrpoSettings

TASK, DEMONSTRATIONS = "so101-pick-place", 5
METHODS: dict[str, dict[str, Any]] = {
    "grpo": {"algo": "grpo"},
    "graded": {"algo": "grpo", "settings": {"learner.graded": True}},
    "ppo": {"settings": {"learner.counts_rollouts": True}},
    "sized": {"algo": "grpo", "settings": {"learner.by_difficulty": True}},
}
FIXED_SUCCESS, WINDOW = 0.6, 1500


def trained(folder: Path, train: Callable[..., object]) -> Path:
    """A run that has finished is reused."""
    if not (folder / "report.html").exists():
        train(out=folder, video=False)
    return folder


def judged(run: Path, seed: int, episodes: int, task: str | None = None) -> dict[str, dict[str, Any]]:
    note = run / f"judged-{seed}-{episodes}.json"
    if not note.exists():
        found = vla.evaluate(run, task=task, seed=seed, episodes=episodes, settings={"exam.splits": "seen"})
        note.write_text(json.dumps({name: vars(score) for name, score in found.splits.items()}))
    return json.loads(note.read_text())


def rollouts_to_reach(run: Path) -> int | None:
    """Until the success on new starts, while exploring and over a window of rollouts, first reaches the mark."""
    steps, success = np.array(
        [[row["steps"], row["success"]] for row in read_metrics(run) if "success" in row]
    ).T
    means = np.array([success[np.abs(steps - middle) <= WINDOW / 2].mean() for middle in steps])
    return int(steps[means >= FIXED_SUCCESS][0]) if (means >= FIXED_SUCCESS).any() else None


def compare(flags: argparse.Namespace, out: Path) -> dict[str, Any]:
    common = {"seed": flags.seed, "threads": flags.threads}
    backbone = flags.backbone or trained(out / "backbone", partial(vla.pretrain, TASK, **common))
    if not (out / "data").exists():
        vla.record_demonstrations(TASK, out / "data", episodes=DEMONSTRATIONS, seed=flags.seed)
    runs = {
        "imitation": trained(out / "imitation", partial(vla.imitate, out / "data", start=backbone, **common))
    }
    for name in flags.methods:
        train = partial(vla.reinforce, runs["imitation"], steps=flags.rollouts, **METHODS[name], **common)
        runs[name] = trained(out / name, train)
    figures: dict[str, Any] = {"seed": flags.seed, "rollouts": flags.rollouts, "episodes": flags.episodes}
    for name, run in runs.items():
        score = judged(run, flags.seed, flags.episodes)["seen"]
        figures[f"{name}_success"] = score["success_rate"]
        figures |= {
            f"{name}_{key}": score[key] for key in ("interval", "duration", "duration_margin", "screened")
        }
        if name in ("grpo", "sized"):
            figures[f"{name}_rollouts_to_reach"] = rollouts_to_reach(run)
    return figures


def measure(seed: int, out: Path, threads: int | None) -> dict[str, object]:
    """Graded against plain GRPO. The seeds share a backbone."""
    backbone = trained(out.parent / "backbone", partial(vla.pretrain, TASK, threads=threads))
    flags = _parser().parse_args(["--seed", str(seed), "--methods", "grpo", "graded", "--episodes", "600"])
    figures = compare(argparse.Namespace(**vars(flags) | {"backbone": backbone, "threads": threads}), out)
    graded, plain = figures["graded_duration"], figures["grpo_duration"]
    return {
        "graded_duration_ratio": graded / plain if graded and plain else None,
        "graded_success_change": figures["graded_success"] - figures["grpo_success"],
        "graded_trials": figures,
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--out", type=Path, help="keep the runs here, and reuse those that have finished")
    parser.add_argument("--backbone", type=Path, help="a run of `twinstep vla pretrain`, to save making one")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["grpo", "graded", "ppo"])
    parser.add_argument("--rollouts", type=int, default=GrpoSettings().steps)
    parser.add_argument("--episodes", type=int, default=400, help="of each evaluation")
    parser.add_argument("--threads", type=int)
    return parser


def main() -> None:
    flags = _parser().parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        figures = compare(flags, flags.out or Path(scratch))
    print(json.dumps(figures) if flags.json else "\n".join(f"{name:<28} {x}" for name, x in figures.items()))


if __name__ == "__main__":
    main()
