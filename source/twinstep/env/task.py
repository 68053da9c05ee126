"""A task and the kinds of term that it is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from twinstep.env.constants import Constants
from twinstep.env.controller import Actions, Controller, Readings, Sensors, Signal
from twinstep.env.grading import Grader
from twinstep.env.start import Start
from twinstep.env.state import State
from twinstep.errors import require, unknown
from twinstep.motion import Motion
from twinstep.motion.reference import Reference
from twinstep.randomness import CounterRandom
from twinstep.robot import Robot
from twinstep.sim import ModelParams, Physics, Scene, Simulator
from twinstep.sim.terrain import Ground

__all__ = [
    "SUCCESS", "Actions", "Event", "Reward", "Screen", "Sensors", "Signal", "StatePolicy", "SuccessCheck",
    "Task", "Term", "TermEnv", "Vision",
]  # fmt: skip
SUCCESS = "success"
Term = Callable[[Any], Tensor]
"""A function of a `TermEnv`, with one value for each world. It may be annotated as taking an `Env`."""
StatePolicy = Term
"""From the true state to this tick's joint targets, in all worlds."""


class TermEnv(Protocol):
    """All that a term may touch. `Env` is one. Tensors have worlds first, and docs/terms.md describes them."""

    task: "Task"
    scene: Scene
    num_envs: int
    device: torch.device
    dt: float
    sim: Simulator
    state: State
    start: Start
    random: CounterRandom
    constant: Constants
    controller: Controller
    ground: Ground
    sensors: Sensors
    sim_to_robot: Tensor
    episode_steps: Tensor
    terminated: Tensor
    penalty_scale: Tensor
    delay: Tensor
    target: Tensor
    target_jerk: Tensor
    action_change: Tensor

    def buffer(self, name: str, *shape: int) -> Tensor: ...

    def common_buffer(self, name: str, *shape: int) -> Tensor: ...

    def memory(self, name: str) -> Tensor: ...

    def push(self, velocity: Tensor) -> None: ...

    def held_targets(self) -> Tensor: ...


class Judge(Protocol):
    """What a task knows of its `twinstep.evaluation.Evaluator`."""

    def limits(self) -> dict[str, float]: ...


@dataclass(frozen=True)
class Reward:
    weight: float
    """Per second: each step pays weight × value × control period."""
    function: Term
    ramped: bool = False
    """Whether the curriculum's penalty scale applies."""


class Event:
    """A term that changes worlds: a command, a start state, a randomiser or a curriculum.

    Override the hooks that you need. Keep state in `env.buffer`, where checkpoints find it, and
    work on all worlds with masks, since on a GPU nothing may wait for the host.
    """

    def vary(self, variation: ModelParams, scene: Scene, random: np.random.Generator) -> None:
        """Change each world's physics, once, starting from nominal values."""

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        """Begin an episode in the masked worlds. Their state is taken from `env.start` afterwards."""

    def across_worlds(self, env: TermEnv) -> None:
        """Before each step. This is the one place for sums over worlds, into `env.common_buffer`."""

    def before_physics(self, env: TermEnv) -> None:
        """Disturb the worlds."""

    def actuate(self, env: TermEnv, targets: Tensor) -> None:
        """Change in place what the motors get: worlds × physics steps × the scene's actuators."""

    def before_substep(self, env: TermEnv) -> None:
        """Before each physics step. A task with such an event steps more slowly."""

    def actuate_substep(self, env: TermEnv, targets: Tensor) -> None:
        """As `actuate`, for the next physics step alone and with the state before it: worlds × actuators."""

    def after_rewards(self, env: TermEnv) -> None:
        """Move on to the next step, before the policy observes it."""

    def finished(self, env: TermEnv) -> Tensor | None:
        """Worlds whose episode has run its course without failing."""
        return None

    def sense(self, env: TermEnv, sensors: Sensors) -> None:
        """Add to the policy's inputs, or replace some with distorted ones."""

    def curricula(self, env: TermEnv) -> list[Tensor]:
        """Buffers that the ranks of a distributed run keep alike, by averaging them."""
        return []

    def statistics(self, env: TermEnv) -> dict[str, float]:
        """Entries for the run's metrics. This may wait for the device."""
        return {}

    def describe(self) -> dict[str, Any]:
        """Entries for the policy file's metadata."""
        return {}


class SuccessCheck(Event):
    """Watches for a way of succeeding that does not count. Its hooks run only where episodes are judged."""

    def caught(self, env: TermEnv) -> Tensor:
        """The worlds that cheated in the step just taken."""
        raise NotImplementedError


@dataclass(frozen=True)
class Vision:
    """What a task adds for policies that see through the robot's cameras and read an instruction."""

    instructions: tuple[str, ...]
    """The buffer "instruction" holds each world's index into these."""
    demonstrator: tuple[Callable[..., Any], ...]
    landmarks: Term
    """Worlds × points × 3: what a pretrained image encoder learns to find."""
    labels: Term
    """Worlds × size, each about ±1: what it learns to report."""
    teachers: dict[str, StatePolicy] = field(default_factory=dict)
    """By the names that `twinstep vla distill` takes. They must cope with any state, and keep no memory."""


@dataclass(frozen=True)
class Task:
    robot: Robot
    actions: Actions
    observations: dict[str, Callable[[Readings], Signal]]
    """What the policy sees. These terms read sensors only, and are traced into the policy file."""
    rewards: dict[str, Reward]
    privileged: dict[str, Callable[[Any], Signal]] = field(default_factory=dict)
    """What the critic sees as well."""
    terminations: dict[str, Term] = field(default_factory=dict)
    events: dict[str, Event] = field(default_factory=dict)
    physics: Physics = field(default_factory=Physics)
    control_dt: float = 0.02
    episode_seconds: float = 20.0
    kind: str = "walk"
    """The kind of policy file that the task produces."""
    motions: tuple[Motion, ...] = ()
    """The clips of a tracking task. They travel with its runs and policy files."""
    exam: Judge | None = None
    """How `twinstep eval` judges a policy. Without one it counts falls."""
    tuning: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Learner settings that suit this task, under "fastsac", or "fastsac/small" for one size alone."""
    vision: Vision | None = None
    screens: dict[str, SuccessCheck] = field(default_factory=dict)
    rubric: Grader | None = None
    """How graded GRPO ranks successes. `Rubric()` if not given."""
    success: Term | None = None
    """Ends an episode as a success. Other terminations count as falls."""
    algo: str = "fastsac"
    """The learner of a run that names none."""
    definition: dict[str, Any] | None = None
    """Of a task from a JSON file: the data that builds it again. It travels with runs and policy files."""

    def __post_init__(self) -> None:
        require(self.control_dt > 0, "control_dt must be above 0.")
        object.__setattr__(self, "physics", self.physics.settled(self.robot, self.control_dt))
        steps = self.control_dt / self.physics.time_step
        whole = 1 <= round(steps) <= 2000 and abs(steps - round(steps)) < 1e-6
        require(whole, "control_dt must be a whole number of physics time steps, at most 2,000.")
        require(self.episode_seconds >= self.control_dt, "episode_seconds must be at least control_dt.")
        require(self.observations and self.rewards, "A task needs at least one observation and one reward.")
        require(
            not (self.physics.props and self.robot.floats),
            f"{self.robot.name} has legs, and this task is for an arm.",
        )
        for name in self.actions.scale:
            if name not in self.robot.actuators:
                raise unknown("joint" if self.robot.all_servos else "actuator", name, self.robot.actuators)
        for name in self.physics.welded:
            if name not in self.robot.joints():
                raise unknown("joint", name, self.robot.joints())
        require(not (self.success and SUCCESS in self.terminations), "Give one test of success, not two.")
        both = sorted(self.actions.scale.keys() & set(self.physics.welded))
        require(not both, f"A joint cannot be both driven and welded: {', '.join(both)}.")

    @cached_property
    def endings(self) -> dict[str, Term]:
        """The terminations, and the test of success under the name "success"."""
        return self.terminations | ({SUCCESS: self.success} if self.success else {})

    @cached_property
    def reference(self) -> Reference:
        require(self.motions, "A tracking term needs the task's motions. Give some with --motion.")
        return Reference(self.robot, self.motions, self.control_dt)

    @property
    def substeps(self) -> int:
        return round(self.control_dt / self.physics.time_step)


# Earlier names.
Screen = SuccessCheck
