"""Where everything on the table is, at one instant, and what holds of it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from twinstep import rotations
from twinstep.env.goals import props
from twinstep.env.task import TermEnv
from twinstep.robot.gripper import OPEN, SHUT, USUAL_GAP
from twinstep.sim import sensors
from twinstep.taskfile.schema import PREDICATES, SHAPES, Thing

HELD_UP = 0.04
"""The height of an object's underside, for the goal `lifted`."""
OFF_THE_TABLE = 0.0125
"""By which an object rises, where `lifted` is forbidden. Tipping over an edge stays below it."""
BESIDE = 0.03
"""The widest gap between things that are next to each other."""
EMPTY = SHUT + 0.05
"""The jaw below which nothing is between the fingers."""
_RESTING = 0.004
_MOVED = 0.015


class Things:
    """In the order of their props: the loose ones first."""

    def __init__(self, things: Sequence[Thing]) -> None:
        self.all = tuple(sorted(things, key=lambda thing: not thing.loose))
        self.loose = sum(thing.loose for thing in things)

    def index(self, name: str) -> int:
        return [thing.name for thing in self.all].index(name)

    @cached_property
    def constants(self) -> list[float]:
        rows = [
            (
                *(side / 2 for side in x.size),
                props.radius(x),
                props.rim(x),
                props.travel(x),
                SHAPES.index(x.shape),
            )
            for x in self.all
        ]
        return [value for row in rows for value in row]


class Body(NamedTuple):
    """One thing, or several: each field has worlds first."""

    half: Tensor
    radius: Tensor
    rim: Tensor
    travel: Tensor
    shape: Tensor
    pos: Tensor
    """A loose thing's centre, or the middle of furniture's floor, wherever that has slid to."""
    heading: Tensor
    upright: Tensor
    """The cosine of its tilt."""
    below: Tensor
    """From `pos` down to its underside."""
    drawn_out: Tensor
    fingers: Tensor
    """How many touch it."""
    velocity: Tensor
    still: Tensor
    start: Tensor

    @classmethod
    def of(cls, columns: Tensor) -> "Body":
        parts = columns.split([3, 1, 1, 1, 1, 3, 2, 1, 1, 1, 1, 3, 1, 3], -1)
        return cls(*(part[..., 0] if part.shape[-1] == 1 else part for part in parts))

    def is_a(self, shape: str) -> Tensor:
        return self.shape == SHAPES.index(shape)

    @property
    def loose(self) -> Tensor:
        return self.shape < SHAPES.index("tray")

    @property
    def bottom(self) -> Tensor:
        return self.pos[..., 2] - self.below

    @property
    def surface(self) -> Tensor:
        """On which other things rest."""
        return self.pos[..., 2] + self.below

    @property
    def top(self) -> Tensor:
        return self.surface.where(self.loose, self.rim)

    @property
    def width(self) -> Tensor:
        """Its narrower side."""
        return 2 * self.half[..., :2].amin(-1)


def jaw_for(gap: Tensor) -> Tensor:
    return SHUT + (OPEN - SHUT) * gap / USUAL_GAP


class Table:
    def __init__(self, env: TermEnv, things: Things) -> None:
        self._env = env
        self.pose = env.scene.arm.pose(env.state.joint_pos)
        self.swing = env.scene.arm.swing(self.pose)
        self.grasp = env.scene.arm.point(self.pose) + self.swing
        count = len(things.all)
        fixed = env.constant(things.constants).view(1, count, -1).expand(env.num_envs, -1, -1)
        moving = [self._loose(things, fixed)] * bool(things.loose)
        moving += [self._furniture(things, index) for index in range(things.loose, count)]
        self._columns = torch.cat([fixed, torch.cat(moving, 1), env.buffer("start_places", count, 3)], 2)
        self.all = Body.of(self._columns)

    def bodies(self, index: Tensor) -> Body:
        """`index` is worlds, or worlds × anything."""
        rows = torch.arange(len(index), device=index.device).view(-1, *[1] * (index.dim() - 1))
        return Body.of(self._columns[rows, index.long()])

    def held(self, thing: Body) -> Tensor:
        """Between the fingers, which is more than touched by both when they are shut."""
        jaw = self.pose[:, 5].view(-1, *[1] * (thing.radius.dim() - 1))
        return (thing.fingers == 2) & (jaw > EMPTY)

    def holds(self, predicate: Tensor, thing: Body, target: Body, forbidden: bool = False) -> Tensor:
        offset = thing.pos[..., :2] - target.pos[..., :2]
        local = rotations.unturn(target.heading, offset).abs()
        gap = offset.norm(dim=-1) - thing.radius - target.radius
        # Left is as the arm sees it when it faces the target.
        outwards = self.outwards(target.pos)
        ahead, leftwards = rotations.unturn(outwards, offset).unbind(-1)
        beside = (gap < BESIDE) & (thing.bottom < _RESTING)
        clear = (ahead.abs() < 0.7 * leftwards.abs()) & (leftwards.abs() > target.radius)
        inset = (0.5 * thing.width[..., None]).clamp(max=0.01) * target.is_a("mat")[..., None]
        over = (local < target.half[..., :2] - inset).all(-1)
        rise = thing.pos[..., 2] - thing.start[..., 2]
        cases = {
            "in": over & (thing.bottom < target.surface + 0.5 * target.half[..., 2]),
            "on": over & ((thing.bottom - target.surface).abs() < _RESTING),
            "near": beside & ~over,
            "left_of": beside & clear & (leftwards > 0),
            "right_of": beside & clear & (leftwards < 0),
            "lifted": rise > OFF_THE_TABLE if forbidden else (thing.bottom > HELD_UP) & self.held(thing),
            "toppled": thing.upright.abs() < 0.5,
            "open": thing.drawn_out > 0.85 * thing.travel,
            "closed": thing.drawn_out < 0.1 * thing.travel,
            "moved": (thing.pos - thing.start).norm(dim=-1) > _MOVED,
            "touched": thing.fingers > 0,
        }
        truths = torch.stack([cases[name] for name in PREDICATES], -1)
        return torch.gather(truths, -1, predicate.long()[..., None]).squeeze(-1)

    def outwards(self, point: Tensor) -> Tensor:
        azimuth = self._env.scene.arm.cylindrical(point)[..., 0]
        return torch.stack([azimuth.cos(), azimuth.sin()], -1)

    def _touches(self, things: Things, first: int, count: int) -> Tensor:
        env = self._env
        before = sum(prop.felt for prop in env.task.physics.props[:first])
        grips = env.sim.data["sensordata"][:, sensors.sensor_columns(env.scene.model, sensors.GRIP)]
        touching: Tensor = (grips[:, 2 * before : 2 * (before + count)] > 0).unflatten(1, (count, 2))
        return touching.sum(2, keepdim=True)

    def _loose(self, things: Things, fixed: Tensor) -> Tensor:
        env = self._env
        count = things.loose
        first = len(env.scene.joints)
        poses = env.sim.qpos[:, first : first + 7 * count].unflatten(1, (count, 7))
        motion = env.sim.qvel[:, first : first + 6 * count].unflatten(1, (count, 6))
        up = -rotations.down(poses[..., 3:])
        half = fixed[:, :count, :3]
        shape = fixed[:, :count, 6]
        below = (up.abs() * half).sum(2)
        rolled = up[..., :2].norm(dim=2) * half[..., 0] + up[..., 2].abs() * half[..., 2]
        below = rolled.where(shape == SHAPES.index("cylinder"), below)
        below = half[..., 0].where(shape == SHAPES.index("ball"), below)
        still = (motion[..., :3].norm(dim=2) < 0.02) & (motion[..., 3:].norm(dim=2) < 1.5)
        scalars = torch.stack([up[..., 2], below, torch.zeros_like(below)], 2)
        heading = rotations.heading(poses[..., 3:])
        touches = self._touches(things, 0, count)
        return torch.cat([poses[..., :3], heading, scalars, touches, motion[..., :3], still[..., None]], 2)

    def _furniture(self, things: Things, index: int) -> Tensor:
        env = self._env
        prop = env.task.physics.props[index]
        columns = env.scene.prop_state(prop.name)
        x, y, yaw = env.sim.qpos[:, columns].unbind(1)
        zero = torch.zeros_like(x)
        drawn, speed, touches, floor = [zero] * 4
        if prop.sliding:
            drawn = env.sim.qpos[:, columns.stop]
            speed = env.sim.qvel[:, columns.stop - things.loose]
            touches = self._touches(things, index, 1)[:, 0, 0]
            floor = zero + props.DRAWER_FLOOR
        cos = yaw.cos()
        sin = yaw.sin()
        place = [x - drawn * cos, y - drawn * sin, floor, cos, sin]
        motion = [-speed * cos, -speed * sin, zero, speed.abs() < 0.02]
        return torch.stack([*place, zero + 1, zero, drawn, touches, *motion], 1)[:, None]


def level(vector: Tensor) -> Tensor:
    """A vector on the table, in three dimensions."""
    return functional.pad(vector, (0, 1))
