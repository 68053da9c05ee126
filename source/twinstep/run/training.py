"""Training, resuming and fine-tuning. Each builds a configuration, and launches it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twinstep.env.adapters.outside.task import is_gym
from twinstep.env.registry import is_file, load_task
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require
from twinstep.learn import distributed
from twinstep.motion import load_motions
from twinstep.robot import Robot, load_robot
from twinstep.run.config import UNREGISTERED, RunConfig, Source, Trainable
from twinstep.run.folder import RunFolder
from twinstep.run.isaaclab import IsaacLabTask, is_isaaclab
from twinstep.run.launch import OnProgress, TrainResult, launch
from twinstep.run.pipeline import open_pipeline
from twinstep.run.planning import fine_tuning, moved, plan_run, with_settings
from twinstep.run.teaching import read_teacher, require_suitable
from twinstep.settings import flatten
from twinstep.twin.sysid import Fit, read_fit, with_twin

RESOURCES = ("sim", "device", "sim_device", "overlap", "checkpoint_seconds", "kept_checkpoints")
"""What a stored run may change when it moves to another computer."""


@distributed.joined()
def train(
    task: str | Task,
    *,
    algo: str | None = None,
    privileged: bool = False,
    recurrent: bool = False,
    teacher: str | Path | None = None,
    sim: str | None = None,
    device: str | None = None,
    sim_device: str | None = None,
    size: str | None = None,
    num_envs: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    robot: str | Path | Robot | None = None,
    motion: str | Path | None = None,
    twin: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    out: str | Path | None = None,
    overlap: bool = True,
    checkpoint_seconds: float = 30.0,
    kept_checkpoints: int = 3,
    video: bool = True,
    on_progress: OnProgress | None = None,
) -> TrainResult:
    """Train a task into a new run folder. The arguments are the flags of `twinstep train`."""
    name, built = named_task(task, robot, motion)
    sees = isinstance(built, Task) and built.kind == "vla"
    require(not sees, f"{name} is seen through cameras. Begin with: twinstep vla demos {name} --out DIR")
    fit = None if twin is None else read_fit(twin)
    record, taught_by = distributed.from_leader(lambda: read_teacher(teacher)) if teacher else (None, None)
    config = plan_run(
        name,
        with_twin(_own_physics(built), fit) if fit else built,
        algo=algo,
        changes=settings,
        privileged=bool(privileged),
        recurrent=bool(recurrent),
        teacher=record,
        size=size,
        sim=sim,
        device=device,
        sim_device=sim_device,
        num_envs=num_envs,
        seed=seed,
        threads=threads,
        steps=steps,
        minutes=minutes,
        overlap=overlap,
        checkpoint_seconds=float(checkpoint_seconds),
        kept_checkpoints=kept_checkpoints,
        twin=dataclasses.asdict(fit) if fit else None,
    )
    pipeline = open_pipeline(config, task)
    if teacher and taught_by:
        require_suitable(taught_by, pipeline.stored_config(), teacher)
    return launch(pipeline, out, video=video, on_progress=on_progress)


def named_task(
    task: str | Task, robot: str | Path | Robot | None = None, motion: str | Path | None = None
) -> tuple[str, Trainable]:
    """The name that a run stores, and the task."""
    if isinstance(task, Task):
        require(robot is motion is None, "A Task already has its robot and motions. Leave them out.")
        return UNREGISTERED, task
    require(
        not is_gym(task), f"A gym: task is for a flow policy. Begin with: twinstep vla demos {task} --out DIR"
    )
    if is_isaaclab(task):
        require(
            robot is motion is None, "An Isaac Lab task has its own robot. Leave --robot and --motion out."
        )
        return task, IsaacLabTask()
    robot = load_robot(robot) if isinstance(robot, str | Path) else robot
    return Path(task).name if is_file(task) else task, load_task(
        task, robot, load_motions(motion) if motion else ()
    )


@distributed.joined()
def resume(
    run: str | Path,
    *,
    task: Source = None,
    minutes: float | None = None,
    steps: int | None = None,
    threads: int | None = None,
    settings: Mapping[str, object] | None = None,
    video: bool = True,
    on_progress: OnProgress | None = None,
    **resources: Any,
) -> TrainResult:
    """Continue a run of any kind from its last whole checkpoint. A new budget counts from its very start.

    `settings` may change rewards, events and the schedule. `resources` are those of `RESOURCES`.
    """
    config = distributed.from_leader(RunFolder(Path(run)).read_config)
    config = moved(config, threads=threads, **_only(resources, RESOURCES))
    open_pipeline(config, task).require_unchanged()
    config = moved(with_settings(config, task, settings), steps=steps, minutes=minutes)
    return launch(open_pipeline(config, task), run, resuming=True, video=video, on_progress=on_progress)


@distributed.joined()
def fine_tune(
    run: str | Path,
    *,
    out: str | Path | None = None,
    twin: str | Path | Fit | None = None,
    residual: dict[str, Any] | None = None,
    task: Source = None,
    minutes: float | None = None,
    steps: int | None = None,
    threads: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    video: bool = True,
    on_progress: OnProgress | None = None,
    num_envs: int | None = None,
    **resources: Any,
) -> TrainResult:
    """Train a run's networks on in a new folder, with a fresh replay. The run itself is left as it is.

    The budget is on top of the run's, and by default half as many steps again. The task may have other
    rewards, terminations and events now.
    """
    source = RunFolder(Path(run))
    stored = distributed.from_leader(source.read_config)
    require(not stored.model, f"{run} is a vla run. Train it on with `twinstep vla rl`.")
    config = moved(stored, threads=threads, seed=seed, num_envs=num_envs, **_only(resources, RESOURCES))
    open_pipeline(config, task).require_unchanged(interface_only=True)
    state = distributed.from_leader(source.load_checkpoint)
    learner = state["learner"]
    ticks = learner["steps"] // (config.num_envs * distributed.size())
    same_worlds = config.num_envs == stored.num_envs
    start = state if same_worlds else {"learner": learner | {"ticks": ticks}}
    config = moved(config if twin is None else in_twin(config, twin, task), residual=residual)
    config = fine_tuning(config, task, learner["steps"], settings, steps, minutes)
    return launch(open_pipeline(config, task), out, start=start, video=video, on_progress=on_progress)


def _only(given: dict[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
    for name in given:
        flag = name.replace("_", "-")
        require(name in allowed, f"A resumed run keeps its own --{flag}. Leave it out, or start a new run.")
    return given


def in_twin(config: RunConfig, twin: str | Path | Fit, task: Source = None) -> RunConfig:
    """The configuration of the same run, had it been started with this twin."""
    require(
        not (config.twin or config.residual),
        "This run was trained in a twin already. Start from the run that was trained without one.",
    )
    fit = twin if isinstance(twin, Fit) else read_fit(twin)
    centred = flatten(with_twin(_own_physics(config.rebuild_task(task)), fit), "task.")
    return dataclasses.replace(config, twin=dataclasses.asdict(fit), settings=config.settings | centred)


def _own_physics(task: Trainable) -> Task:
    if not isinstance(task, Task):
        raise TwinstepError("An Isaac Lab task has its own physics. Leave --twin out.")
    return task
