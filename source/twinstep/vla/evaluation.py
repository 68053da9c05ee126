"""Counts a policy's successes on tables that training has not seen, and films some."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from twinstep.env.exams import TabletopExam
from twinstep.env.task import Task
from twinstep.errors import require
from twinstep.learn.acceleration import torch_threads
from twinstep.run.evaluation import MAX_EPISODES, realistic, unseen_worlds
from twinstep.run.policies import policy_task
from twinstep.settings import override
from twinstep.vla.grid import VideoGrid
from twinstep.vla.policies import TorchPolicy, load_policy
from twinstep.vla.worlds import Worlds
from twinstep_deploy.arm.policy import ChunkPolicyFile


@dataclass(frozen=True)
class Score:
    episodes: int
    successes: int
    success_rate: float
    interval: tuple[float, float]
    """Wilson's, at 95%."""


@dataclass(frozen=True)
class Evaluation:
    splits: dict[str, Score]
    passed: bool
    """Whether the first split reaches the exam's least success rate."""


def score(successes: int, episodes: int) -> Score:
    z, rate = 1.96, successes / episodes
    centre, weight = rate + z * z / (2 * episodes), 1 + z * z / episodes
    reach = z * math.sqrt(rate * (1 - rate) / episodes + (z / (2 * episodes)) ** 2)
    return Score(
        episodes, successes, rate, (max(0.0, (centre - reach) / weight), min(1.0, (centre + reach) / weight))
    )


def evaluate(
    policy: str | Path | TorchPolicy,
    *,
    task: str | None = None,
    sim: str = "cpu",
    seed: int = 0,
    episodes: int = 64,
    settings: Mapping[str, object] | None = None,
    video: str | Path | None = None,
) -> Evaluation:
    """With the deterministic sampler, at a fine time step. `video` gets the first split's first episodes."""
    require(1 <= episodes <= MAX_EPISODES, f"--episodes must lie between 1 and {MAX_EPISODES:,}.")
    loaded = policy if isinstance(policy, TorchPolicy) else load_policy(policy)
    built = loaded.config.rebuild_task(task) if isinstance(loaded, TorchPolicy) else policy_task(loaded, task)
    built = realistic(built, loaded.meta["control_dt"])
    exam = override(
        built.exam if isinstance(built.exam, TabletopExam) else TabletopExam(), settings or {}, "exam."
    )
    splits = {name: exam.on_split(built, name) for name in exam.splits.split(",")}
    scores: dict[str, Score] = {}
    with torch_threads(1):
        for name, examined in splits.items():
            film = Path(video) if video and not scores else None
            scores[name] = score(_successes(loaded, examined, exam, sim, seed, episodes, film), episodes)
    return Evaluation(scores, next(iter(scores.values())).success_rate >= exam.min_success_rate)


def _successes(
    policy: TorchPolicy | ChunkPolicyFile,
    task: Task,
    exam: TabletopExam,
    sim: str,
    seed: int,
    episodes: int,
    video: Path | None,
) -> int:
    chunking, random = policy.chunking, np.random.default_rng(seed)
    worlds = Worlds(unseen_worlds(task, episodes, sim, seed), sim, chunking.cameras, chunking.image_size)
    env, grid = worlds.env, VideoGrid(worlds, video) if video else None
    running, succeeded = np.ones(episodes, bool), np.zeros(episodes, bool)
    while running.any():
        images = worlds.views().images.cpu().numpy() * (not exam.blank)
        angles = worlds.joint_pos.cpu().numpy()
        sentences = [text for text, going in zip(worlds.instructions(), running, strict=True) if going]
        noise = random.standard_normal((episodes, chunking.length, angles.shape[1]), np.float32)
        targets = angles[:, None].repeat(chunking.length, 1)
        targets[running] = policy(images[running], angles[running], sentences, noise[running])
        for target in torch.from_numpy(targets).to(env.device).unbind(1):
            if grid:
                grid.note(running)
            step = env.step_targets(target)
            succeeded |= running & env.endings["success"].cpu().numpy()
            running &= ~(step.terminated | step.truncated).cpu().numpy()
    if grid:
        grid.write(succeeded)
    return int(succeeded.sum())
