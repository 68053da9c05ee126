"""Judges a policy in `gym:ID` tasks, as their environments define success."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinstep import settings
from twinstep.env.adapters.mixture import quotas
from twinstep.env.adapters.outside.pool import Pool
from twinstep.env.adapters.outside.task import GymTask, Interface, is_gym, load_gym_task
from twinstep.env.adapters.outside.worlds import GymWorlds
from twinstep.errors import require, require_shares
from twinstep.evaluation.result import Evaluation, Figures, score_of
from twinstep.evaluation.rollout import Episodes, rollout
from twinstep.export.writer import SETTINGS_KEY
from twinstep.machine import available_cores
from twinstep.randomness import derive_seed
from twinstep.run.config import is_registered, task_prefix
from twinstep.view import video as videos

_WORLDS = 16
_FILMED = 4
_FILMED_SIZE = 192


@dataclass(frozen=True)
class GymEvaluator:
    min_success_rate: float = 0.8
    """On each task."""
    blank: bool = False
    """Show the policy black images."""

    def __post_init__(self) -> None:
        require_shares(self, "min_success_rate")


def require_own_simulator(sim: object, scene: object, twin: object) -> None:
    plain = sim in (None, "cpu") and not (scene or twin)
    require(
        plain, "A gym: task brings its own simulator and robot. Leave --sim, --robot, --scene and --twin out."
    )


def evaluate_outside(
    policy: Any, task: object, seed: int, episodes: int, changes: Mapping[str, object], video: Path | None
) -> Evaluation:
    """`changes` are under `exam.` and `task.`. The weakest task decides the verdict."""
    require(0 <= seed < 2**63, "--seed must be a whole number from 0 up.")
    of_tasks = settings.within(changes, "task.")
    exam = settings.override(GymEvaluator(), {k: x for k, x in changes.items() if k not in of_tasks}, "exam.")
    splits = {}
    returns: list[float] = []
    tasks = _tasks(policy, task)
    for name, stored in tasks.items():
        changed = {name: settings.override(stored, of_tasks, "task.")}
        with Pool(
            changed, {name: min(episodes, _WORLDS)}, policy.chunking.image_size, available_cores()
        ) as pool:
            worlds = GymWorlds(pool, seed, cameras=policy.chunking.cameras, auto_reset=False, unseen=True)
            worlds.require_fit(policy.body)
            random = np.random.default_rng(derive_seed(seed, name))
            counts = [min(_WORLDS, left) for left in range(episodes, 0, -_WORLDS)]
            films = [None if returns else video, *[None] * (len(counts) - 1)]
            rounds = [
                _play(policy, worlds, *each, exam.blank, random) for each in zip(counts, films, strict=True)
            ]
        played = _joined(rounds)
        returns.append(float(played.log["return"].mean()))
        if worlds.judged:
            splits[name if len(tasks) > 1 else "all"] = score_of(played)
    figures: Figures = {"mean_return": float(np.mean(returns))}
    if len(splits) < len(tasks):
        reason = "the environment reports no success. Give the return that counts as one, in --task.success-return."
        return Evaluation(episodes, figures, {}, splits=splits, untested=reason)
    rates = [score.success_rate for score in splits.values()]
    figures |= {"success_rate": min(rates)} | (
        {"mean_success_rate": float(np.mean(rates))} if rates[1:] else {}
    )
    return Evaluation(episodes, figures, {}, {"success_rate": exam.min_success_rate}, splits)


def _tasks(policy: Any, given: object) -> dict[str, GymTask]:
    """With the settings that the policy trained with."""
    own = quotas(policy.meta["task"])
    named = str(given or policy.meta["task"])
    suits = isinstance(getattr(policy, "body", None), Interface) and is_gym(named)
    require(suits, f"{policy.path} is for {policy.meta['task']}, and cannot act in {named:.200}.")
    # A file may not name code to run.
    require(
        given or all(map(is_registered, own)),
        f"This policy's task, {named}, imports a module. If you trust it, name it again with --task.",
    )
    stored = json.loads(policy.attachments[SETTINGS_KEY])
    return {
        name: settings.restore(
            load_gym_task(name), stored if name in own else {}, task_prefix(name, len(own))
        )
        for name in quotas(named)
    }


def _play(
    policy: Any, worlds: GymWorlds, count: int, video: Path | None, blank: bool, random: np.random.Generator
) -> Episodes:
    """In the first `count` worlds. The log has only each one's return."""

    def act(rows: Tensor) -> Tensor:
        images = worlds.views(rows).images.numpy() * (not blank)
        noise = random.standard_normal(
            (len(rows), policy.chunking.length, policy.body.action_size), np.float32
        )
        return torch.from_numpy(
            policy(images, worlds.joint_pos[rows].numpy(), worlds.instructions(rows), noise)
        )

    def film(_: object) -> dict[str, Tensor]:
        return {"images": worlds.views(slice(min(count, _FILMED))).images}

    worlds.begin(worlds.draw_seeds(worlds.num_envs))
    chosen = torch.arange(worlds.num_envs) < count
    played = rollout(worlds, act, film if video else None, torch.where(chosen, math.inf, 0))
    if video:
        videos.write_video(_sheets(played.log["images"]), min(1 / worlds.dt, 60), video)
    caught = {name: each[chosen] for name, each in played.caught.items()}
    log = {"return": worlds.returns[chosen]}
    return Episodes(played.claimed[chosen], played.fell[chosen], caught, played.seconds[chosen], log)


def _joined(rounds: list[Episodes]) -> Episodes:
    def join(parts: tuple[Any, ...]) -> Any:
        if isinstance(parts[0], dict):
            return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return torch.cat(parts)

    return Episodes(*map(join, zip(*rounds, strict=True)))


def _sheets(images: Tensor) -> Iterator[videos.Frame]:
    """What the policy was shown: a column for each episode, and a row for each camera."""
    zoom = 4 * math.ceil(_FILMED_SIZE / 4 / images.shape[3]) if images.shape[3] < _FILMED_SIZE else 1
    for tick in images:
        yield tick.permute(1, 2, 0, 3, 4).flatten(2, 3).flatten(0, 1).numpy().repeat(zoom, 0).repeat(zoom, 1)
