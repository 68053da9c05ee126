"""Groups by difficulty against even groups, in a mixture of task files that runs from trivial to out of reach.

At first two tasks succeed nearly always, three sometimes, and one, which has two shares of the worlds, never.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from twinstep import vla
from twinstep.run.metrics import read_metrics

from .group_rl import judged, trained

# By name: demonstrations, the sentence, and goals. A clumsy grasp topples, so that needs no demonstration.
TASKS = {
    "shut": (16, "push the blue drawer shut", [("closed", "blue drawer")]),
    "lift": (16, "pick up the pink cube and hold it in the air", [("lifted", "pink cube")]),
    "tray": (2, "put the red cube in the tray", [("in", "red cube", "tray")]),
    "stack": (2, "stack the blue cube on the green one", [("on", "blue cube", "green cube")]),
    "open": (0, "open the drawer", [("open", "drawer")]),
    "topple": (0, "knock over the tall green cylinder", [("toppled", "tall green cylinder")]),
    "tower": (0, "build a tower", [("on", "green cube", "red cube"), ("on", "blue cube", "green cube")]),
}
UNSEEN = "tower"
"""The backbone never meets it, which puts it out of reach. Without demonstrations alone, `open` is still learned."""
QUOTAS = {"shut": 1, "topple": 1, "lift": 1, "tray": 1, "stack": 1, UNSEEN: 2}
WORLDS = 224
ROLLOUTS = {"start": 1, "even": 8960, "sized": 4480}
SETTINGS = {"start": {"learner.pace_rate": 0}, "even": {}, "sized": {"learner.by_difficulty": True}}
"""One batch makes no update, so `start` is the imitating policy, judged as the others are."""
EPISODES = 100
SHORT = {"task.episode_seconds": 6.0}


def write_tasks(folder: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {name: folder / f"{name}.json" for name in TASKS}
    for name, (_, sentence, wanted) in TASKS.items():
        goals = [dict(zip(("predicate", "object", "target"), each, strict=False)) for each in wanted]
        objects = [{"name": x} for x in dict.fromkeys(x for _, *names in wanted for x in names)]
        record = {"format": 1, "instruction": sentence, "objects": objects, "goals": goals}
        files[name].write_text(json.dumps(record))
    return files


def imitation(seed: int, out: Path, files: dict[str, Path], threads: int | None) -> Path:
    """The seeds share a backbone."""
    settings = {"learner.updates": 12} | SHORT
    mixture = ",".join(str(file) for name, file in files.items() if name != UNSEEN)
    pretrain = partial(vla.pretrain, mixture, num_envs=192, steps=48_000, threads=threads, settings=settings)
    backbone = trained(out.parent / "mixed-backbone", pretrain)
    counts = {files[name]: task[0] for name, task in TASKS.items() if task[0]}
    if not (out / "data").exists():
        shown = ",".join(f"{file}={count}" for file, count in counts.items())
        vla.record_demonstrations(shown, out / "data", episodes=sum(counts.values()), seed=seed)
    imitate = partial(vla.imitate, out / "data", start=backbone, seed=seed, threads=threads)
    return trained(out / "imitation", imitate)


def rollout_ratio(even: np.ndarray, sized: np.ndarray) -> float:
    """Each has rows of rollouts and success. One saturating curve is fitted to both, squeezed for the second.

    Where two noisy curves cross a mark would say much less.
    """
    rollouts, success = np.vstack([even, sized]).T
    is_sized = np.arange(len(success)) >= len(even)

    def misfit(values: np.ndarray) -> np.ndarray:
        first, gain, log_rate, log_ratio = values
        progress = rollouts / even[-1, 0] * np.exp(log_rate - log_ratio * is_sized)
        return first - gain * np.expm1(-progress) - success

    bounds = ([0, 0, -2, -2.3], [1, 1, 3, 2.3])
    return float(np.exp(least_squares(misfit, [0.5, 0.2, 0, 0], bounds=bounds).x[3]))


def curve(run: Path) -> np.ndarray:
    """The success on new starts while exploring, by the quotas."""
    return np.array([[row["steps"], row["success"]] for row in read_metrics(run) if "success" in row])


def successes(scores: dict[str, dict[str, Any]]) -> dict[str, float]:
    by_task = {task: scores[f"{task}.json/seen"]["success_rate"] for task in QUOTAS}
    return {"success": float(np.average(list(by_task.values()), weights=list(QUOTAS.values())))} | by_task


def measure(seed: int, out: Path, threads: int | None) -> dict[str, object]:
    files = write_tasks(out.parent / "tasks")
    start = imitation(seed, out, files, threads)
    mixture = ",".join(f"{files[name]}={quota}" for name, quota in QUOTAS.items())
    common = {"task": mixture, "algo": "grpo", "num_envs": WORLDS, "seed": seed, "threads": threads}
    trials: dict[str, Any] = {}
    for name, rollouts in ROLLOUTS.items():
        settings = SHORT | SETTINGS[name]
        run = trained(out / name, partial(vla.reinforce, start, steps=rollouts, settings=settings, **common))
        spent = read_metrics(run)[-1]
        trials[name] = {"rollouts": spent["steps"], "seconds": spent["seconds"]}
        trials[name] |= successes(judged(run, seed, EPISODES))
    ratio = rollout_ratio(curve(out / "even"), curve(out / "sized"))
    return {"rollout_ratio": ratio, "difficulty_trials": trials}
