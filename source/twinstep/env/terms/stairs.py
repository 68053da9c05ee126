"""Climbing stairs: steps that grow with success, steering across them, and what to see and reward there."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.task import Event, Signal, TermEnv
from twinstep.env.terms.commands import velocity_command
from twinstep.env.terms.rewards import closeness
from twinstep.env.terms.stride import wanted_footfall
from twinstep.errors import require
from twinstep.mirror import Mirror
from twinstep.randomness import Range
from twinstep.sim import ModelParams, Scene, Stairs

_ALONG_FOOT = (-0.06, 0.04, 0.13, 0.22)  # metres ahead of the ankle
_LOWEST = 0.015  # a sole that sank past the middle of a thinner box would be pushed out below
_CLEAR = 0.6  # metres from the base to a riser, at which no foot is on it


def _stairs(env: TermEnv) -> Stairs:
    stairs = env.task.physics.stairs
    require(stairs, "This needs stairs in the task's Physics.")
    assert stairs
    return stairs


@dataclass(frozen=True)
class StairsCurriculum(Event):
    """Each episode has stairs of its own, up to those of the task's physics. It starts before them or on top.

    A world's steps grow after an episode that takes it off them, and shrink after a fall. List it after `RandomStart`.
    """

    first_rise: float = 0.05
    growth: float = 0.025
    shortest_tread: float = 0.26
    on_top: float = 0.25
    """The share of episodes that start on the landing."""

    def vary(self, variation: ModelParams, scene: Scene, random: np.random.Generator) -> None:
        variation["geom_size"]

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        stairs = _stairs(env)
        require(self.shortest_tread <= stairs.tread, "shortest_tread cannot exceed the stairs' tread.")
        outcome = self.finished(env).float() - env.terminated.float()
        gain = env.buffer("rise_gain").add_(self.growth * mask * outcome)
        gain.clamp_(0, max(0.0, stairs.rise - self.first_rise))
        draws = env.random.uniform(env.num_envs, 4)
        # Mostly near the world's highest, but low steps must not be forgotten.
        highest = (self.first_rise + gain[:, None]).clamp(max=stairs.rise)
        rise = (highest * (1 - draws[:, :1] ** 3)).clamp(min=_LOWEST)
        tread = self.shortest_tread + draws[:, 1:2] * (stairs.tread - self.shortest_tread)
        counts = env.constant(range(1, stairs.steps + 1))
        lengths = stairs.landing / 2 + (stairs.steps - counts) * tread
        sizes = env.start.param("geom_size")[:, env.scene.steps]
        sizes[..., 0] = lengths
        sizes[..., 2] = counts * rise
        reach = env.buffer("stairs_reach")
        torch.where(mask, lengths[:, 0], reach, out=reach)
        on_top = draws[:, 2] < self.on_top
        before = -lengths[:, 0] - 0.3 - 0.5 * draws[:, 3]
        qpos = env.start.qpos[:, env.scene.root[0]]
        qpos[:, 0] = stairs.centre + torch.where(on_top, (draws[:, 3] - 0.5) * stairs.landing / 2, before)
        qpos[:, 2] += on_top * rise[:, 0] * stairs.steps

    def finished(self, env: TermEnv) -> Tensor:
        beyond = env.state.base_pos[:, 0] - _stairs(env).centre - env.buffer("stairs_reach")
        return beyond > _CLEAR

    def curricula(self, env: TermEnv) -> list[Tensor]:
        return [env.buffer("rise_gain")]

    def statistics(self, env: TermEnv) -> dict[str, float]:
        return {"rise": self.first_rise + float(env.buffer("rise_gain").mean())}


@dataclass(frozen=True)
class Steering(Event):
    """In some episodes the command only goes forward, and turns the robot to a heading near that of x.

    List it after the command and `RandomStart`.
    """

    share: float = 0.8
    heading: Range = (-0.4, 0.4)
    least_speed: float = 0.3
    most_yaw: float = 0.5

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        draws = env.random.uniform(env.num_envs, 2)
        heading = self.heading[0] + draws[:, 1] * (self.heading[1] - self.heading[0])
        steering = env.buffer("steering", 2)
        steered = draws[:, 0] < self.share
        torch.where(mask[:, None], torch.stack([steered.float(), heading], 1), steering, out=steering)
        quat = env.start.qpos[:, env.scene.root[0]][:, 3:]
        quat.copy_(rotations.from_yaw(heading).where(steered[:, None], quat))
        self._steer(env, mask, torch.zeros_like(heading))

    def after_rewards(self, env: TermEnv) -> None:
        wanted = env.buffer("steering", 2)[:, 1]
        cos, sin = rotations.heading(env.state.base_quat).unbind(1)
        self._steer(env, torch.ones_like(env.terminated), wanted.sin() * cos - wanted.cos() * sin)

    def _steer(self, env: TermEnv, mask: Tensor, turn: Tensor) -> None:
        command = velocity_command(env)
        going = command[:, :1] != 0
        forward = command[:, 0].abs().clamp(min=self.least_speed)
        steered = going * torch.stack([forward, 0 * turn, turn.clamp(-self.most_yaw, self.most_yaw)], 1)
        chosen = mask[:, None] & (env.buffer("steering", 2)[:, :1] > 0)
        torch.where(chosen, steered, command, out=command)


@dataclass(frozen=True)
class Misjudgement(Event):
    """Shifts what `ground_near_feet` sees, so that a teacher trips at times, and learns to recover."""

    forward: Range = (-0.12, 0.02)

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        shift = env.buffer("sight_shift")
        torch.where(mask, env.random.uniform(env.num_envs, within=self.forward), shift, out=shift)


def ground_near_feet(env: TermEnv) -> Signal:
    """Each ankle's height over the ground at its heel, its middle, its toe and just ahead.

    It reaches no further, since a blind student can only imitate what it might feel.
    """
    feet = env.state.foot_pos
    distances = env.constant(_ALONG_FOOT) + env.buffer("sight_shift")[:, None]
    ahead = rotations.heading(env.state.base_quat)[:, None] * distances[..., None]
    ground = env.ground.height((feet[:, :, None, :2] + ahead[:, None]).flatten(1, 2))
    heights = feet[..., 2:] - ground.unflatten(1, (2, -1))
    return Signal(heights.flatten(1), Mirror.swap(*[1] * len(_ALONG_FOOT)))


def high_steps(env: TermEnv, tolerance: float = 0.06) -> Tensor:
    """In the middle of its swing, a foot is at least the rhythm's lift above the other, whatever the ground."""
    feet = env.state.once(wanted_footfall)
    above_other = env.state.foot_pos[..., 2].diff(dim=1) * env.constant([-1.0, 1.0])
    middle = (math.pi * feet.swing.clamp(max=1)).sin() ** 4 * (feet.lift > 0)
    return closeness((middle * (feet.lift - above_other).clamp(min=0).square()).sum(1), tolerance)


def stumble(env: TermEnv) -> Tensor:
    """How many feet push harder against something upright than they do down."""
    force = env.state.foot_force
    return (rotations.level_square(force) > 4 * force[..., 2].square() + 25).sum(1).float()


def sag(env: TermEnv, share_of_height: float = 0.92) -> Tensor:
    """How far the base is too low over the lower foot, squared."""
    robot = env.task.robot
    usual = robot.standing_height - float(robot.standing_position(robot.roles.feet[0])[2])
    height = env.state.base_pos[:, 2] - env.state.foot_pos[..., 2].amin(1)
    return (share_of_height * usual - height).clamp(min=0).square()
