"""Judges or films a policy of any kind, on the whole robot at a fine time step."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twinstep.env.adapters.outside.task import is_gym
from twinstep.env.environment import Env
from twinstep.env.task import SUCCESS, Task
from twinstep.errors import require
from twinstep.evaluation import hardware
from twinstep.evaluation.actors import ChunkDriver, Driver
from twinstep.evaluation.conditions import realistic, unseen_worlds
from twinstep.evaluation.evaluators import Evaluator, evaluator_of
from twinstep.evaluation.language import LanguageEvaluator
from twinstep.evaluation.result import Evaluation, Figures, score_of
from twinstep.evaluation.rollout import Actor, Episodes, rollout
from twinstep.learn.acceleration import torch_threads
from twinstep.run.config import Source
from twinstep.run.outside import evaluate_outside, require_own_simulator
from twinstep.run.policies import open_policy, policy_task, policy_tasks
from twinstep.settings import override
from twinstep.sim.backends import why_missing
from twinstep.view import video as videos
from twinstep_deploy import PolicyFile
from twinstep_deploy.arm.orders import ORDERS

MAX_EPISODES = 10_000
_FILMED = 12  # tabletop episodes side by side


@torch_threads(1)
def evaluate(
    policy: Any,
    *,
    task: Source = None,
    scene: str | Path | None = None,
    twin: str | Path | None = None,
    sim: str | None = None,
    seed: int = 0,
    episodes: int = 64,
    settings: Mapping[str, object] | None = None,
    video: str | Path | None = None,
) -> Evaluation:
    """Judge a policy file, run or shipped policy by its task's evaluator, in worlds that training has not seen.

    `video` gets the first episodes of the first case.
    """
    require(1 <= episodes <= MAX_EPISODES, f"--episodes must lie between 1 and {MAX_EPISODES:,}.")
    path = videos.video_path(video) if video else None
    loaded = open_policy(policy, task, settings)
    settings = {name: value for name, value in (settings or {}).items() if not name.startswith("model.")}
    if is_gym(task) or is_gym(loaded.meta["task"]):
        require_own_simulator(sim, scene, twin)
        return evaluate_outside(loaded, task, seed, episodes, settings, path)
    tasks = policy_tasks(loaded, task, scene, twin)
    results: list[Evaluation] = []
    splits = {}
    for name, built in tasks.items():
        whole = realistic(built, loaded.meta["control_dt"], sim)
        evaluator = override(evaluator_of(whole), settings or {}, "exam.")
        for index, (case, judged) in enumerate(evaluator.cases(whole, loaded.meta).items()):
            env = unseen_worlds(judged, episodes, sim, seed)
            played = _play(env, _actor(loaded, env, evaluator, seed), evaluator, None if results else path)
            if SUCCESS in whole.endings:
                splits[f"{name}/{case}" if len(tasks) > 1 else case] = score_of(played)
            if not index:
                results.append(_judged(evaluator, env, played))
    # Of several tasks, the weakest decides.
    result = min(results, key=lambda each: (each.passed, each.figures.get("success_rate") or 0))
    if result.passed and not evaluator.idling_fails:
        idle = unseen_worlds(evaluator.prepare(whole, loaded.meta), episodes, sim, seed)
        held = idle.held_targets()
        if _judged(evaluator, idle, _play(idle, lambda rows: held[rows, None], evaluator, None)).passed:
            reason = "a policy that does nothing passes too. Give the task a `success` test, or an `exam`."
            result = dataclasses.replace(result, untested=reason)
    measurable = isinstance(loaded, PolicyFile) and not why_missing("cpu")
    in_mujoco = realistic(built, loaded.meta["control_dt"], "cpu")
    demands = (
        hardware.measure(loaded, *evaluator.hardware_case(in_mujoco, loaded.meta), seed) if measurable else {}
    )
    return dataclasses.replace(result, splits=splits, hardware=demands)


@torch_threads(1)
def film(
    policy: Any,
    video: str | Path,
    *,
    task: Source = None,
    seed: int = 0,
    scene: str | Path | None = None,
    skin: str | Path | None = None,
) -> Path:
    """Write a short MP4 of the policy at work. `skin` is a maker's model, or its folder, whose meshes to draw."""
    path = videos.video_path(video)
    loaded = open_policy(policy, task)
    whole = realistic(policy_task(loaded, task, scene), loaded.meta["control_dt"])
    require(not (skin and whole.vision), "This video shows what the cameras see. Leave --skin out.")
    evaluator = evaluator_of(whole)
    if isinstance(evaluator, LanguageEvaluator) and not isinstance(loaded, PolicyFile):
        unread = loaded.chunking.encoder == ORDERS and not loaded.grounder
        evaluator = dataclasses.replace(evaluator, oracle=unread)  # a run from before `vla ground`
    env = unseen_worlds(evaluator.showcase(whole, loaded.meta), _FILMED if whole.vision else 1, None, seed)
    _play(env, _actor(loaded, env, evaluator, seed), Evaluator(), path, Path(skin) if skin else None)
    return path


def _actor(policy: Any, env: Env, evaluator: Evaluator, seed: int) -> Actor:
    if isinstance(policy, PolicyFile):
        return Driver(policy, env)
    return ChunkDriver(
        policy, env, seed, getattr(evaluator, "blank", False), getattr(evaluator, "oracle", False)
    )


def _play(
    env: Env, act: Actor, evaluator: Evaluator, video: Path | None, skin: Path | None = None
) -> Episodes:
    episodes = rollout(env, act, lambda env: evaluator.record(env) | {"qpos": env.sim.qpos[:_FILMED].clone()})
    poses = episodes.log["qpos"]
    running = episodes.log["running"]
    if video and env.task.vision:
        from twinstep.view.grid import side_by_side  # it needs the vla extra

        videos.write_video(side_by_side(env, poses, running, episodes.passed), 1 / env.dt, video)
    elif video:
        first = poses[running[:, 0], 0].cpu().numpy()
        videos.write_video(videos.follow(env.scene, first, env.dt, skin), videos.FRAME_RATE, video)
    return episodes


def _judged(evaluator: Evaluator, env: Env, episodes: Episodes) -> Evaluation:
    task: Task = env.task
    log = {name: series[:-1].cpu() for name, series in episodes.log.items()}
    metrics: Figures = evaluator.figures(log, episodes.fell.cpu(), env.dt)
    if SUCCESS in task.endings:
        metrics = metrics | {"success_rate": float(episodes.passed.double().mean())}
    return Evaluation(env.num_envs, metrics, evaluator.limits(), evaluator.minima(task))
