"""Everything that decides a run of any kind, settled once and stored as its config.json."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from twinstep import settings
from twinstep.env.adapters.mixture import quotas, short_name
from twinstep.env.adapters.outside.task import GymTask, is_gym, load_gym_task, names_module
from twinstep.env.registry import is_file, kept_task
from twinstep.env.task import Task
from twinstep.env.terms.residual import with_residual
from twinstep.errors import TwinstepError, require
from twinstep.evaluation.conditions import at_rate
from twinstep.motion.files import motions_from_record
from twinstep.robot.files import robot_from_record
from twinstep.run.isaaclab import IsaacLabTask, is_isaaclab
from twinstep.run.migration import FORMAT, earlier_values
from twinstep.run.resources import choose_devices, own_device, parse_device
from twinstep.sim.backends import MAX_WORLDS, simulator_device
from twinstep.twin.config import TwinConfig
from twinstep.twin.sysid import fit_from_record

T = TypeVar("T")
UNREGISTERED = "custom"
Trainable = Task | IsaacLabTask
AnyTask = Trainable | GymTask
"""Only a flow policy acts in a GymTask."""
Source = str | Task | None
"""A run's task as its user gives it again, or None for a registered one."""


@dataclass(frozen=True, kw_only=True)
class TeacherConfig:
    """Enough of a teacher's run to rebuild its network. The student's checkpoints have the weights."""

    run: str  # an absolute path, which is read only when the student begins
    algo: str
    size: str
    settings: dict[str, Any]  # of its learner
    privileged: bool
    recurrent: bool


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    task: str
    algo: str
    size: str = "small"
    sim: str
    device: str
    num_envs: int  # of each rank, as are the threads
    seed: int
    threads: int
    steps: int | None
    minutes: float | None
    settings: dict[
        str, Any
    ]  # all of task and learner, so that a later change of defaults leaves the run alone
    robot: dict[str, Any]
    versions: dict[str, str]
    motions: tuple[tuple[str, str], ...] = ()
    sim_device: str | None = None  # the backend's own choice if not given
    overlap: bool = True
    privileged: bool = False  # the actor sees all that the critic does
    recurrent: bool = False
    teacher: TeacherConfig | None = None
    checkpoint_seconds: float = 30.0
    kept_checkpoints: int = 3
    twin: dict[str, Any] | None = None  # a copy of the fit, so that the run does not need its folder
    scene: str | None = None  # an absolute path, since a scene is too large to keep in every run
    residual: dict[str, Any] | None = None  # the learned part of a world model
    model: dict[str, Any] | None = None  # of a policy that outlives its run, which may then mix tasks
    control_dt: float | None = None  # such a policy's own, in place of the tasks'
    data: str | None = None  # the data set that is imitated
    data_cameras: tuple[str, ...] = ()  # its name for each of the policy's cameras
    teachers: dict[str, str] = field(default_factory=dict)  # of a vla run, by task
    task_files: dict[str, Any] = field(default_factory=dict)  # copies of the JSON tasks, by name
    fingerprint: dict[str, Any] = field(default_factory=dict)  # see twinstep.run.fingerprint
    format: int = FORMAT

    def __post_init__(self) -> None:
        require(self.num_envs >= 1, "--num-envs must be at least 1.")
        require(
            self.num_envs <= MAX_WORLDS, f"{self.num_envs:,} worlds cannot fit in memory. Lower --num-envs."
        )
        require(0 <= self.seed < 2**63, "--seed must be a whole number from 0 up.")
        require(1 <= self.threads <= 4096, "--threads must lie between 1 and 4096.")
        require((self.steps is None) != (self.minutes is None), "Give --minutes or --steps, not both.")
        require(self.steps is None or self.steps >= 1, "--steps must be at least 1.")
        require(self.minutes is None or 0 < self.minutes < 1e9, "--minutes must be a number above 0.")
        require(0 <= self.checkpoint_seconds < 1e9, "--checkpoint-seconds must be a number from 0 up.")
        require(self.kept_checkpoints >= 2, "--kept-checkpoints must be at least 2, in case one is damaged.")

    def devices(self) -> tuple[torch.device, torch.device]:
        """This rank's, for the learner and for the simulator."""
        learner = own_device(choose_devices(self.sim, self.device)[1])
        wanted = own_device(parse_device(self.sim_device)) if self.sim_device else learner
        actual = simulator_device(self.sim, wanted)
        require(not self.sim_device or actual == wanted, f"The {self.sim} simulator cannot run on {wanted}.")
        return learner, actual

    def learner_settings(self, defaults: T) -> T:
        return restore_learner(defaults, self.settings)

    def twin_config(self) -> TwinConfig:
        return TwinConfig(self.scene, fit_from_record(self.twin) if self.twin else None)

    def knows_its_tasks(self) -> bool:
        """Whether they can be built without running any code that this configuration names."""
        own = task_names(self.task, bool(self.model))
        return all(is_registered(name) or (name in self.task_files and not is_gym(name)) for name in own)

    def rebuild_tasks(self, given: Source = None) -> dict[str, AnyTask]:
        """By name. One from a Python file has to be given again: opening a run never runs code."""
        if is_isaaclab(self.task):
            require(given in (None, self.task), f"This run trains {self.task}. Leave the task out.")
            return {self.task: settings.restore(IsaacLabTask(), self.settings, "task.")}
        own = task_names(self.task, bool(self.model))
        if isinstance(given, Task):
            return {own[0]: self._as_stored(given, "task.")}
        sources = task_names(given, bool(self.model)) if given else own
        registered = given or self.knows_its_tasks()
        require(registered, f"This run's task, {self.task}, is not registered. {how_to_name(self.task)}")
        same = len(sources) == len(own) and all(
            is_file(x) or x == y for x, y in zip(sources, own, strict=True)
        )
        require(same, f"This run trains {self.task}, not {given}.")
        if is_gym(self.task):
            return {
                x: settings.restore(load_gym_task(x), self.settings, task_prefix(x, len(own))) for x in own
            }
        robot = robot_from_record(self.robot)
        motions = motions_from_record(self.motions)
        kept = {} if given else self.task_files
        tasks = {name: kept_task(x, kept, robot, motions) for name, x in zip(own, sources, strict=True)}
        return {name: self._as_stored(task, task_prefix(name, len(own))) for name, task in tasks.items()}

    def rebuild_task(self, given: Source = None) -> Trainable:
        return trainable(next(iter(self.rebuild_tasks(given).values())))

    def _as_stored(self, task: Task, prefix: str) -> Task:
        stored = self.settings if self.fingerprint else earlier_values(task, prefix) | self.settings
        if (
            self.control_dt
        ):  # its later stages may take another twin, so its settings are from outside this one
            task = settings.restore(task, stored, prefix)
            return self.twin_config().around(at_rate(task, self.control_dt, task.physics.time_step))
        task = settings.restore(self.twin_config().around(task), stored, prefix)
        return with_residual(task, self.residual) if self.residual else task


def trainable(task: AnyTask) -> Trainable:
    if isinstance(task, GymTask):
        raise TwinstepError("A gym: task is for a flow policy. Use `twinstep vla` with it.")
    return task


def restore_learner(defaults: T, stored: dict[str, Any]) -> T:
    known = settings.flatten(defaults, "learner.")
    renamed = {settings.current_name(name, known): value for name, value in stored.items()}
    return settings.restore(defaults, renamed, "learner.")


def task_names(tasks: str, may_mix: bool) -> list[str]:
    return list(quotas(tasks)) if may_mix else [tasks]


def task_prefix(name: str, count: int) -> str:
    """Of a task's settings, in a run of so many tasks."""
    return "task." if count == 1 else f"task.{short_name(name)}."


def is_registered(name: str) -> bool:
    return name != UNREGISTERED and not is_file(name) and not names_module(name)


def how_to_name(task: str) -> str:
    """The remedy for a stored task that is not registered."""
    if is_gym(task):
        return "It imports a module. If you trust that, name the task again with --task."
    return "Name its file as the task."
