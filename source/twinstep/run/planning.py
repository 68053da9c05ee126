"""Fills in what the user left open in a new run, and makes the changes that a stored one allows."""

import dataclasses
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import torch

from twinstep import settings
from twinstep.env.task import Task
from twinstep.errors import require
from twinstep.learn import distributed
from twinstep.learn.acceleration import best_precision
from twinstep.learn.algorithms import Settings, find_algorithm, find_maker
from twinstep.learn.fastsac import FastSacSettings
from twinstep.learn.flashsac import FlashSacSettings
from twinstep.machine import available_cores
from twinstep.motion.files import motions_to_record
from twinstep.robot.files import robot_to_record
from twinstep.run.config import RunConfig, Source, Trainable
from twinstep.run.isaaclab import IsaacLabTask
from twinstep.run.pipeline import RlPipeline, default_settings
from twinstep.run.resources import choose_devices, fastest_on_cpu
from twinstep.settings import flatten, override, within
from twinstep.sim.backends import ON_HOST

Changes = Mapping[str, object]
# What a stored run may change: none of it alters what the networks' inputs and outputs mean.
_TUNABLE = (
    *("task.rewards.", "task.events.", "learner.iterations", "learner.steps", "learner.final_"),
    *("learner.batch_size", "learner.precision", "learner.compile_after", "learner.fused"),
)


def new_config(
    sim: str | None = None, device: str | None = None, threads: int | None = None, **fields: Any
) -> RunConfig:
    """With this computer's resources, where none are named."""
    sim, learner_device = choose_devices(sim, device)
    threads = max(1, available_cores() // distributed.local_size()) if threads is None else threads
    versions = {package: metadata.version(package) for package in ("twinstep", "torch", "mujoco")}
    return RunConfig(sim=sim, device=str(learner_device), threads=threads, versions=versions, **fields)


def plan_run(
    name: str, task: Trainable, *, algo: str | None, changes: Changes | None = None, **given: Any
) -> RunConfig:
    """For one task and an `RlPipeline`. `given` holds fields of `RunConfig`, with None for those left open."""
    changes = require_groups(changes, "task.", "learner.")
    fields: dict[str, Any] = {"robot": {}, "seed": 0, "steps": None, "minutes": None} | {
        key: x for key, x in given.items() if x is not None
    }
    if isinstance(task, IsaacLabTask):
        require(
            fields.setdefault("sim", "isaaclab") == "isaaclab",
            f"{name} brings its own simulator. Leave --sim out.",
        )
    algo = _choose_algo(algo, task, fields.get("recurrent", False), "teacher" in fields)
    sim, device = choose_devices(fields.get("sim"), fields.get("device"))
    size = fields.setdefault("size", "small" if device.type == "cpu" else "full")
    task = override(task, within(changes, "task."), "task.")
    worlds, learner = default_settings(algo, size)
    tuning = task.tuning.get(algo, {}) | task.tuning.get(f"{algo}/{size}", {})
    worlds = fields.setdefault("num_envs", tuning.pop("num_envs", worlds))
    # The machine's choices, then the task's, then the user's.
    machine = {"precision": _precision(learner, device)} if "precision" in flatten(learner) else {}
    learner = override(override(learner, machine | tuning), within(changes, "learner."), "learner.")
    chosen = "support" in tuning or "learner.support" in changes or isinstance(learner, FlashSacSettings)
    if "support" in flatten(learner) and not chosen:  # FlashSAC fits the rewards to its range instead
        gamma = float(str(flatten(learner)["gamma"]))
        support = _return_range(task, gamma) if isinstance(task, Task) else task.return_range(name, gamma)
        learner = override(learner, {"support": support})
    if fields["steps"] is fields["minutes"] is None:
        fields["steps"] = learner.default_steps(worlds * distributed.size())
    if isinstance(task, Task):
        fields |= {"robot": robot_to_record(task.robot), "motions": motions_to_record(task.motions)}
        if "sim" not in fields and sim == "cpu":
            fields["sim"] = fastest_on_cpu(task)
    values = flatten(task, "task.") | flatten(learner, "learner.")
    return new_config(task=name, algo=algo, settings=values, **fields)


def _choose_algo(named: str | None, task: Trainable, recurrent: bool, taught: bool) -> str:
    own = task.algo if isinstance(task, Task) else Task.algo
    algo = named or ("distill" if taught else "ppo" if recurrent else own)
    require(
        not taught or find_algorithm(algo).takes_teacher,
        f"{algo} cannot learn from a teacher. Leave --algo out to distil, or use --algo ppo.",
    )
    find_maker(algo, recurrent)
    return algo


def _precision(learner: Settings, device: torch.device) -> str:
    fuses = isinstance(learner, FastSacSettings) and learner.fuses_on(device)
    return "float32" if fuses else best_precision(device)


def _return_range(task: Task, gamma: float) -> tuple[float, float]:
    """Where returns lie if reward terms stay within 0 to 1, and a policy soon avoids most costs."""
    weights = [reward.weight * task.control_dt / (1 - gamma) for reward in task.rewards.values()]
    best = sum(weight for weight in weights if weight > 0)
    worst = sum(weight for weight in weights if weight < 0)
    require(best or worst, "Every reward has weight 0, so there is nothing to learn.")
    return (round(-0.15 * best, 6), round(1.15 * best, 6)) if best else (1.15 * worst, -0.15 * worst)


def require_groups(changes: Changes | None, *prefixes: str) -> Changes:
    for key in changes or {}:
        require(key.startswith(prefixes), f"The setting {key!r} must start with {' or '.join(prefixes)}")
    return changes or {}


def moved(config: RunConfig, **given: Any) -> RunConfig:
    """The same run with other resources, or another budget. `given` has None for what is to stay."""
    fields = {key: value for key, value in given.items() if value is not None}
    if fields.keys() & {"steps", "minutes"}:
        fields = {"steps": None, "minutes": None} | fields
    if fields.keys() & {"sim", "device"}:
        # A run that was on its device's usual simulator takes the new device's.
        usual = config.sim in (("warp",) if config.device.startswith("cuda") else ON_HOST)
        stays = config.device == fields.get("device") == "cpu"
        sim = fields.get("sim", None if usual and not stays else config.sim)
        sim, device = choose_devices(
            sim, fields.get("device", config.device if "cuda" not in config.device else None)
        )
        fields = {"sim_device": None} | fields | {"sim": sim, "device": str(device)}
        if str(device) != config.device and "learner.precision" in config.settings:
            fields["settings"] = config.settings | {"learner.precision": best_precision(device)}
    return dataclasses.replace(config, **fields)


def with_settings(
    config: RunConfig, source: Source, changes: Changes | None, also: tuple[str, ...] = ()
) -> RunConfig:
    """For a stored run. A new length of schedule is also its new budget."""
    if not changes:
        return config
    require(
        not config.model,
        f"A resumed run keeps its own --{next(iter(changes))}. Leave it out, or start a new run.",
    )
    changes = require_groups(changes, "task.", "learner.")
    pipeline = RlPipeline(config, source)
    before = pipeline.task_settings() | flatten(pipeline.settings, "learner.")
    learner = override(pipeline.settings, within(changes, "learner."), "learner.")
    after = flatten(override(pipeline.task, within(changes, "task."), "task."), "task.") | flatten(
        learner, "learner."
    )
    changed = {name: value for name, value in after.items() if value != before[name]}
    for name in changed:
        allowed = name.startswith((*_TUNABLE, *also))
        require(allowed, f"A resumed run keeps its own --{name}. Leave it out, or start a new run.")
    kept = {settings.current_name(name, before): value for name, value in config.settings.items()}
    config = dataclasses.replace(config, settings=kept | changed)
    if changed.keys() & {"learner.iterations", "learner.steps"}:
        return moved(config, steps=learner.default_steps(config.num_envs * distributed.size()))
    return config


def fine_tuning(
    config: RunConfig,
    source: Source,
    done: int,
    changes: Changes | None,
    steps: int | None,
    minutes: float | None,
) -> RunConfig:
    """For a run that goes on from `done` steps. Its schedule grows, so the learning rate picks up again."""
    require(steps is None or minutes is None, "Give --minutes or --steps, not both.")
    require(steps is None or steps >= 1, "--steps must be at least 1.")
    total = done + (steps or max(1, done // 2))
    worlds = config.num_envs * distributed.size()
    lengths = {"learner.iterations": -(-total // worlds), "learner.steps": total}
    schedule = {name: value for name, value in lengths.items() if name in config.settings}
    config = with_settings(
        moved(config, steps=total), source, {**schedule, **(changes or {})}, ("learner.replay_length",)
    )
    return moved(config, minutes=minutes)
