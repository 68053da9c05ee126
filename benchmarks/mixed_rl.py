"""On the three tabletop tasks: one mixed GRPO run, a specialist for each task, and a student of the three."""

import argparse
import contextlib
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.group_rl import judged, trained

from twinstep import vla

TASKS = ("so101-lift", "so101-push", "so101-pick-place")
MIXTURE, DEMONSTRATIONS = ",".join(TASKS), 5
PRETRAINING = {"steps": 90_000, "num_envs": 192, "settings": {"learner.updates": 12}}


def compare(flags: argparse.Namespace, out: Path) -> dict[str, Any]:
    common = {"seed": flags.seed, "threads": flags.threads}
    pretrain = partial(vla.pretrain, f"{MIXTURE}=2", **PRETRAINING, **common)
    backbone = flags.backbone or trained(out / "backbone", pretrain)
    if not (out / "data").exists():
        vla.record_demonstrations(
            MIXTURE, out / "data", episodes=DEMONSTRATIONS * len(TASKS), seed=flags.seed
        )
    start = trained(out / "imitation", partial(vla.imitate, out / "data", start=backbone, **common))
    grpo = partial(vla.reinforce, start, algo="grpo", **common)
    runs = {"imitation": start}
    runs["mixed"] = trained(out / "mixed", partial(grpo, steps=flags.rollouts * len(TASKS), num_envs=192))
    specialists = {
        task: trained(out / task, partial(grpo, task=task, steps=flags.rollouts)) for task in TASKS
    }
    runs["student"] = trained(
        out / "student", partial(vla.distill, start, list(specialists.values()), **common)
    )
    figures: dict[str, Any] = {"seed": flags.seed, "rollouts": flags.rollouts, "episodes": flags.episodes}
    for task, specialist in specialists.items():
        scores = {name: judged(run, flags.seed, flags.episodes)[f"{task}/seen"] for name, run in runs.items()}
        scores["specialist"] = judged(specialist, flags.seed, flags.episodes)["seen"]
        figures[task] = {name: [each["success_rate"], *each["interval"]] for name, each in scores.items()}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mixed_rl", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="keep the runs here, and reuse those that have finished")
    parser.add_argument("--backbone", type=Path, help="one pretrained on all three, to save making it")
    parser.add_argument("--rollouts", type=int, default=2048, help="for each task")
    parser.add_argument("--episodes", type=int, default=300, help="of each evaluation")
    parser.add_argument("--threads", type=int)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        figures = compare(flags, flags.out or Path(scratch))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
