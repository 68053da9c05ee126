"""Plays a program of skills in all worlds at once, each with a variant of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from twinstep.env.task import TermEnv

_PATIENCE_SECONDS = 3.0


class Variant(NamedTuple):
    """One number a world for each freedom of a plan. 0 is the plain plan, and ±1 a bold departure."""

    speed: Tensor
    height: Tensor
    depth: Tensor
    outwards: Tensor
    sideways: Tensor
    roll: Tensor


class Move(NamedTuple):
    pose: Tensor
    """Where the arm should go: see `twinstep.robot.arm`."""
    done: Tensor
    ready: Tensor | None = None
    """Whether the state suits this skill, however it came about. Always, if not given."""


Skill = Callable[[TermEnv, Variant], Move]


class Planner:
    """It sees the true state. A world moves to the next skill when one is done, or takes too long."""

    def __init__(self, env: TermEnv, program: Sequence[Skill], variants: Tensor) -> None:
        self._env = env
        self._program = program
        self._variant = Variant(*variants.T)
        self._stage = torch.zeros(env.num_envs, dtype=torch.long, device=env.device)
        self._age = torch.zeros_like(self._stage)
        self._worlds = torch.arange(env.num_envs, device=env.device)

    def targets(self, detour: Tensor | None = None) -> Tensor:
        """Joint targets for this tick. `detour` is added to the pose that the skill wants."""
        env = self._env
        moves = [skill(env, self._variant) for skill in self._program]
        poses = torch.stack([move.pose for move in moves])
        done = torch.stack([move.done for move in moves])
        going = env.episode_steps > 0
        self._stage = self._stage * going
        self._age = self._age * going + 1
        onward = done[self._stage, self._worlds] | (self._age * env.dt > _PATIENCE_SECONDS)
        self._stage = (self._stage + onward).clamp(max=len(self._program) - 1)
        self._age *= ~onward
        wanted = poses[self._stage, self._worlds]
        return towards(env, wanted if detour is None else wanted + detour, self._variant)


@dataclass(frozen=True)
class ScriptedExpert:
    """A planner without memory, which can take over anywhere: it plays the last skill that is ready."""

    program: Sequence[Skill]

    def __call__(self, env: TermEnv) -> Tensor:
        plain = Variant(*torch.zeros(len(Variant._fields), env.num_envs, device=env.device))
        first, *later = (skill(env, plain) for skill in self.program)
        wanted = first.pose
        for move in later:
            wanted = move.pose if move.ready is None else move.pose.where(move.ready[:, None], wanted)
        return towards(env, wanted, plain)


def towards(env: TermEnv, wanted: Tensor, variant: Variant) -> Tensor:
    """The joint targets of one tick's stride."""
    arm = env.scene.arm
    angles = env.state.joint_pos
    controller = env.controller
    pose = arm.pose(angles)
    gap = wanted - pose
    stride = 0.15 * (1 + 0.3 * variant.speed[:, None]) * env.dt
    length = torch.hypot(gap[:, :1] * pose[:, 1:2], gap[:, 1:2])
    level = gap[:, :2] * (stride / length.clamp(min=1e-6)).clamp(max=1)
    rise = gap[:, 2:3].clamp(-0.7 * stride, stride)
    turn = gap[:, 3:5].clamp(-env.dt, env.dt)
    step = torch.cat([level, rise, turn, gap[:, 5:]], 1)
    return arm.joints(pose + step, angles).clamp(controller.lowest, controller.highest)


# Earlier names.
Reflexes = ScriptedExpert
