"""Demonstrations from a task's planner."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from twinstep.env.adapters.chunked import vision
from twinstep.env.adapters.mixture import require_alike, share_out, stored_name
from twinstep.env.adapters.outside.task import is_gym, load_gym_task
from twinstep.env.environment import Env
from twinstep.env.planner import Planner, Variant
from twinstep.env.registry import definitions
from twinstep.env.task import Task
from twinstep.env.terms.arrangement import instructions, look
from twinstep.errors import require
from twinstep.evaluation.rollout import rollout, with_success_checks
from twinstep.experts.search import with_demonstrator
from twinstep.learn.acceleration import torch_threads
from twinstep.randomness import Random, derive_seed
from twinstep.robot import load_robot
from twinstep.run.outside import require_own_simulator
from twinstep.settings import override
from twinstep.sim.cameras import Look, camera_names, make_cameras
from twinstep.twin.config import TwinConfig
from twinstep.vla.dataset.layout import Episode, Recorded
from twinstep.vla.dataset.writer import write_dataset
from twinstep.vla.outside.demos import RecordedExpert, record_expert

__all__ = ["Recorded", "demonstrations", "record_demonstrations"]
MAX_EPISODES = 100_000
_MAX_WORLDS = 256
_TRIES = 4


def record_demonstrations(
    task: str,
    out: str | Path,
    *,
    robot: str | Path | None = None,
    episodes: int = 50,
    image_size: int = 64,
    seed: int = 0,
    scene: str | Path | None = None,
    twin: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
) -> Recorded:
    """Write the planner's successes as a LeRobotDataset, in a new folder. Several tasks share the episodes."""
    require(1 <= episodes <= MAX_EPISODES, f"--episodes must lie between 1 and {MAX_EPISODES:,}.")
    require(0 <= seed < 2**63, "--seed must be a whole number from 0 up.")
    counts = share_out(task, episodes, 1, "--episodes")
    result = (RecordedExpert if is_gym(task) else Recorded)(Path(out))
    if is_gym(task):
        require_own_simulator(robot, scene, twin)
        outside = {name: override(load_gym_task(name), settings or {}, "task.") for name in counts}
        record_expert(
            result, stored_name(task), outside, counts, image_size, derive_seed(seed, "demonstrations")
        )
        return result
    around = TwinConfig().changed(scene, twin).around
    arm = load_robot(robot) if robot else None
    tasks = {name: around(override(with_demonstrator(name, arm), settings or {}, "task.")) for name in counts}
    first = require_alike(tasks)
    seed = derive_seed(seed, "demonstrations")
    found = (
        episode
        for index, (name, built) in enumerate(tasks.items())
        for episode in demonstrations(built, counts[name], image_size, seed + index, result)
    )
    with torch_threads(1):
        write_dataset(
            result.folder, found, first.robot, first.control_dt, stored_name(task), definitions(tasks)
        )
    return result


def demonstrations(task: Task, count: int, size: int, seed: int, tally: Recorded) -> Iterator[Episode]:
    env = Env(with_success_checks(task), min(count, _MAX_WORLDS), sim="cpu", seed=seed, auto_reset=False)
    names = camera_names(task.robot)
    random = Random(seed, env.device)
    cameras = make_cameras("cpu", env.scene, names, size, env.num_envs, env.device)
    motors = [env.scene.joint_columns(name)[0].start for name in task.robot.motors]
    count += tally.episodes
    while tally.episodes < count:
        env.reset(torch.ones(env.num_envs, dtype=torch.bool))
        looks = [part.clone() for part in look(env)]
        sentences = instructions(env)
        solved = _solve(env, random, tally)
        require(
            solved or tally.tables < 8 + 20 * tally.episodes, "The task's demonstrator hardly ever succeeds."
        )
        for world, (states, targets) in sorted(solved.items())[: count - tally.episodes]:
            same = Look(*(part[world].expand(len(states), *part.shape[1:]) for part in looks))
            images = dict(zip(names, cameras.render(states, same).images.numpy().swapaxes(0, 1), strict=True))
            tally.episodes = tally.episodes + 1
            tally.frames = tally.frames + len(states)
            sentence = sentences[world]
            yield Episode(states[:, motors].numpy(), targets.numpy(), images, (sentence,) * len(states))


def _solve(env: Env, random: Random, tally: Recorded) -> dict[int, tuple[Tensor, Tensor]]:
    """States and targets by world. A plan that fails is tried again on its table, with a bolder variant."""
    start = env.state_dict()
    solved = dict[int, tuple[Tensor, Tensor]]()
    unsolved = torch.ones(env.num_envs, dtype=torch.bool)
    for attempt in range(_TRIES):
        env.load_state_dict(start)
        variants = random.around_zero(env.num_envs, len(Variant._fields), reach=0.5 + 0.25 * attempt)
        planner = Planner(env, vision(env.task).demonstrator, variants)
        episodes = rollout(env, partial(_plan, planner), _record, torch.where(unsolved, torch.inf, 0))
        before = len(solved)
        for world in episodes.claimed.nonzero()[:, 0].tolist():
            ticks = int(episodes.log["running"][:, world].sum())
            # A tick's target is in force when the next is recorded.
            solved[world] = episodes.log["qpos"][:ticks, world], episodes.log["target"][1 : ticks + 1, world]
        unsolved = unsolved & ~episodes.claimed
        tally.solved_at_once += 0 if attempt else len(solved)
        tally.solved_by_refining += len(solved) - before if attempt else 0
    tally.tables += env.num_envs
    return solved


def _plan(planner: Planner, rows: Tensor) -> Tensor:
    return planner.targets()[rows, None]


def _record(env: Env) -> dict[str, Tensor]:
    return {"qpos": env.sim.qpos.clone(), "target": env.target.clone()}
