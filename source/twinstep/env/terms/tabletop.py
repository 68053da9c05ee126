"""Terms for an arm at a table: what is where, how far the job has come, and when it is done."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from twinstep.env.controller import Readings
from twinstep.env.task import Event, Signal, TermEnv

Measure = Callable[[TermEnv], Tensor]


class ManipulationState(NamedTuple):
    """Of the object and the goal that the instruction names. Positions are in the world frame."""

    pose: Tensor
    """The arm's: see `twinstep.robot.arm`."""
    grasp: Tensor
    thing: Tensor
    thing_quat: Tensor
    goal: Tensor
    """The object itself, on a table without furniture."""
    touching: Tensor
    """Whether each finger touches anything."""
    still: Tensor

    @property
    def distance(self) -> Tensor:
        """From the gripper to the object."""
        return torch.linalg.vector_norm(self.thing - self.grasp, dim=1)  # type: ignore[no-any-return]

    @property
    def remaining(self) -> Tensor:
        """From the object to the goal, as seen from above."""
        return torch.hypot(*(self.goal - self.thing)[:, :2].T)

    @property
    def held(self) -> Tensor:
        return self.touching.all(1) & (self.distance < 0.025) & (self.pose[:, 5] > 0)

    @property
    def released(self) -> Tensor:
        return ~self.touching.any(1)


def situation(env: TermEnv) -> ManipulationState:
    return env.state.once(_situation)


def _situation(env: TermEnv) -> ManipulationState:
    for event in env.task.events.values():
        if isinstance(event, TaskProgress) and event.focus:
            return event.focus(env)
    scene = env.scene
    sim = env.sim
    worlds = env.num_envs
    count = sum(bool(prop.mass) for prop in scene.physics.props)
    first = len(scene.joints)
    rows = torch.arange(worlds, device=env.device)
    target = env.buffer("target_prop").long()
    thing = sim.qpos[:, first : first + 7 * count].reshape(worlds, count, 7)[rows, target]
    motion = sim.qvel[:, first : first + 6 * count].reshape(worlds, count, 6)[rows, target]
    goal = thing[:, :3]
    if count < len(scene.physics.props):
        places = sim.qpos[:, first + 7 * count :].reshape(worlds, -1, 2)
        goal = torch.nn.functional.pad(places[rows, env.buffer("goal_prop").long()], (0, 1))
    pose = scene.arm.pose(env.state.joint_pos)
    still = (motion[:, :3].norm(dim=1) < 0.02) & (motion[:, 3:].norm(dim=1) < 1.0)
    touching = sim.contacts[:, :2] > 0
    return ManipulationState(pose, scene.arm.point(pose), thing[:, :3], thing[:, 3:], goal, touching, still)


def current_angles(readings: Readings) -> Tensor:
    return readings["joint_pos"][:, : len(readings.controller.task.robot.motors)]


def offsets(env: TermEnv) -> Tensor:
    """Where the object and the goal are from the gripper, each on a coarse and a fine scale."""
    now = situation(env)
    thing, goal = (_seen_from_gripper(env, point) for point in (now.thing, now.goal))
    parts = [thing / 0.08, (thing / 0.015).tanh(), goal[:, :2] / 0.12, (goal[:, :2] / 0.03).tanh()]
    return torch.cat([*parts, now.thing[:, 2:] / 0.04], 1)


def _seen_from_gripper(env: TermEnv, point: Tensor) -> Tensor:
    """Sideways along the arc, outwards and upwards, in metres."""
    place = env.scene.arm.cylindrical(point)
    offset = place - situation(env).pose[:, :3]
    return torch.cat([offset[:, :1] * place[:, 1:2], offset[:, 1:]], 1)


def landmarks(env: TermEnv) -> Tensor:
    now = situation(env)
    return torch.stack([now.thing, now.goal], 1)


def true_state(env: TermEnv) -> Signal:
    now = situation(env)
    flags = torch.stack([now.held, now.released, now.still, now.remaining, progress(env)], 1)
    return Signal(torch.cat([now.pose, offsets(env), flags], 1))


@dataclass(frozen=True)
class TaskProgress(Event):
    """Keeps the score that `progress_gained` and `succeeded` read."""

    progress: Measure
    """From 0 to about 1."""
    done: Measure
    lasting_seconds: float = 0.3
    """How long `done` must hold without a break."""
    focus: Callable[[TermEnv], ManipulationState] | None = None
    """For a task of several steps: the object and the goal of the one at hand."""

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        env.buffer("done_ticks").masked_fill_(mask, 0)

    def before_physics(self, env: TermEnv) -> None:
        env.buffer("progress").copy_(self.progress(env))

    def after_rewards(self, env: TermEnv) -> None:
        env.buffer("done_ticks").add_(1).mul_(self.done(env))


def _job(env: TermEnv) -> TaskProgress:
    return next(event for event in env.task.events.values() if isinstance(event, TaskProgress))


def progress(env: TermEnv) -> Tensor:
    return _job(env).progress(env)


def progress_gained(env: TermEnv) -> Tensor:
    """Per second, so that an episode's sum is the progress made and nothing is earned by waiting."""
    return (progress(env) - env.buffer("progress")) / env.dt


def succeeded(env: TermEnv) -> Tensor:
    job = _job(env)
    return job.done(env) & (env.buffer("done_ticks") + 1 >= round(job.lasting_seconds / env.dt))


def success_bonus(env: TermEnv) -> Tensor:
    return succeeded(env) / env.dt


def lifted_off(env: TermEnv, height: float = 0.025) -> Tensor:
    return situation(env).thing[:, 2] > height


def nearness(distance: Tensor) -> Tensor:
    """From 0 to 1, with a slope both across the table and over the last centimetres."""
    return 1 - ((distance / 0.2).tanh() + (distance / 0.025).tanh()) / 2


# Earlier names.
Job = TaskProgress
Situation = ManipulationState
