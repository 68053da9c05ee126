"""Lays a task file's table at each reset: side by side along the arc that the arm reaches, in any order."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.goals import props
from twinstep.env.goals.agenda import AGENDA, FORBIDDEN, Agenda
from twinstep.env.goals.plan import Cluster, Plan
from twinstep.env.goals.table import Things
from twinstep.env.task import TermEnv
from twinstep.env.terms.arrangement import lit, store, unsettle_arm
from twinstep.errors import require
from twinstep.taskfile.meaning import starts_open
from twinstep.taskfile.schema import COLOURS, PREDICATES, Condition, Thing, Vector

TABLE = (0.5, 0.38, 0.27)
_USUAL_ROW = 0.32
_CLEARED = 0.05  # by the fingertips in any start pose
_INNER = 0.015  # a row is measured this much nearer than the middle of the table, where it is tightest


class Placed(NamedTuple):
    """Worlds × things."""

    pos: Tensor
    yaw: Tensor
    mirror: Tensor


def lay_out(env: TermEnv, things: Things, clusters: list[Cluster], spread: float) -> Placed:
    """Things in no cluster are left at the origin."""
    worlds = env.num_envs
    random = env.random
    middles = in_row(random.uniform(worlds, len(clusters)), env.constant([x.width for x in clusters])[None])
    flips = random.uniform(worlds, len(clusters)) < 0.5 * env.constant([each.mirrors for each in clusters])
    homes = [
        next((n for n, x in enumerate(clusters) if index in x.places), 0) for index in range(len(things.all))
    ]
    home = env.constant(homes, torch.long)
    mirror = 1 - 2 * flips.float()[:, home]
    places = env.constant([clusters[n].places.get(index, 0.0) for index, n in enumerate(homes)])
    return Placed(*on_arc(env, things, middles[:, home] + mirror * places, spread), mirror)


def in_row(keys: Tensor, widths: Tensor) -> Tensor:
    """The middles of lanes in the order of their keys, from 0 to 1, which also share out the slack."""
    total = widths.sum(1, keepdim=True)
    slack = (_USUAL_ROW - total).clamp(min=0)
    before = ((keys[:, :, None] > keys[:, None]) * widths[:, None]).sum(2)
    return before + widths / 2 + slack * keys - (total + slack) / 2


def on_arc(env: TermEnv, things: Things, leftwards: Tensor, spread: float) -> tuple[Tensor, Tensor]:
    """Each thing's position and yaw, from its place in the row."""
    arm = env.scene.arm
    azimuth = leftwards / (arm.reach - _INNER)
    usual, wobble, turn, height = (env.constant(x) for x in zip(*map(_habits, things.all), strict=True))
    reach = arm.reach + usual + spread * wobble * env.random.around_zero(*azimuth.shape)
    yaw = azimuth + turn * env.random.around_zero(*azimuth.shape)
    return arm.point(torch.stack([azimuth, reach, height.expand_as(reach)], 2)), yaw


def _habits(thing: Thing) -> tuple[float, float, float, float]:
    """How far beyond the table's middle it lies, give or take how much, how freely it turns, and its height."""
    if thing.shape == "drawer":
        return 0.017 + props.travel(thing), 0.007, 0.08, 0.0
    return (0.0, 0.028, torch.pi, thing.size[2] / 2) if thing.loose else (0.003, 0.017, 0.15, 0.0)


def put(env: TermEnv, mask: Tensor, things: Things, placed: Placed, drawn_out: Tensor) -> None:
    """Into the start state. `drawn_out` is worlds × things, as a share of each drawer's travel."""
    for index, (thing, prop) in enumerate(zip(things.all, env.task.physics.props, strict=True)):
        columns = env.scene.prop_state(prop.name)
        pos = placed.pos[:, index]
        yaw = placed.yaw[:, index]
        parts = [pos, rotations.from_yaw(yaw)] if thing.loose else [pos[:, :2], yaw[:, None]]
        env.start.qpos[:, columns] = torch.cat(parts, 1)
        if prop.sliding:
            env.start.qpos[:, columns.stop] = drawn_out[:, index] * prop.travel
    store(env, mask, {"start_places": placed.pos})


def raise_arm(env: TermEnv, qpos: Tensor, top: float) -> None:
    """From its default pose, if that would not clear something so high."""
    if top > _CLEARED:
        arm = env.scene.arm
        default = env.controller.default_pose
        rise = top - _CLEARED
        tilt = 6 * rise * math.isfinite(arm.upright_below)
        angles = arm.joints(arm.pose(default) + env.constant([0, 0, rise, -tilt, 0, 0]), default)
        qpos[:, [env.scene.joint_columns(name)[0].start for name in env.task.robot.motors]] = angles


@dataclass(frozen=True)
class Layout(Agenda):
    plan: Plan
    table: Vector = TABLE
    """Its colour."""
    spread: float = 1.0
    """A factor on how far things lie from the middle of the arc."""
    start_noise: float = 0.05
    light_noise: float = 0.0
    camera_noise: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.light_noise < 1, "light_noise must be at least 0 and below 1.")
        require(0 <= self.spread <= 3, "spread must lie between 0 and 3.")

    @property
    def steps(self) -> int:
        return len(self.plan.steps)

    @property
    def prohibitions(self) -> int:
        return len(self.plan.file.never)

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        plan = self.plan
        task = plan.file
        things = self.things
        worlds = env.num_envs
        raise_arm(env, env.start.qpos, plan.highest_start)
        unsettle_arm(env, self.start_noise)
        placed = lay_out(env, things, plan.clusters, self.spread)
        opened = [x.shape == "drawer" and starts_open(task, x.name) for x in things.all]
        drawn_out = env.constant(opened) * env.random.uniform(worlds, len(opened), within=(0.93, 1.0))
        for start in plan.stacked:
            index = things.index(start.object)
            under = things.index(str(start.target))
            leftwards = plan.leftwards(start, task.starts) + env.random.around_zero(worlds, reach=0.002)
            placed.pos[:, index] = _rest_on(plan, placed, start, leftwards, drawn_out)
            placed.yaw[:, index] = placed.yaw[:, under] + env.random.around_zero(worlds, reach=0.2)
            placed.mirror[:, index] = placed.mirror[:, under]
        put(env, mask, things, placed, drawn_out)
        rows = env.constant(plan.rows).view(1, self.steps, -1).repeat(worlds, 1, 1)
        for number, step in enumerate(plan.steps):
            if step.goal.target:  # a thing goes where its target's cluster has room for it
                under = things.index(step.goal.target)
                rows[:, number, 4] *= placed.mirror[:, under]
                placed.mirror[:, things.index(step.goal.object)] = placed.mirror[:, under]
        never = [
            value
            for x in task.never
            for value in (
                PREDICATES.index(x.predicate),
                things.index(x.object),
                things.index(x.target or x.object),
                1,
            )
        ]
        colours = [*self.table, *(part for thing in things.all for part in COLOURS[thing.colour])]
        look = lit(
            env,
            env.constant(colours).view(1, -1, 3).expand(worlds, -1, -1),
            self.light_noise,
            self.camera_noise,
        )
        drawn = {
            AGENDA: rows,
            FORBIDDEN: env.constant(never).view(1, len(task.never), 4).expand(worlds, -1, -1),
            "instruction": torch.zeros_like(rows[:, 0, 0]),
            "target_prop": rows[:, 0, 2],
        }
        store(env, mask, drawn | look._asdict())


def _rest_on(
    plan: Plan, placed: Placed, condition: Condition, leftwards: Tensor, drawn_out: Tensor
) -> Tensor:
    """Where a thing lies when it is in, on or beside its target."""
    task = plan.file
    target = task.thing(str(condition.target))
    index = plan.things.index(target.name)
    pos = placed.pos[:, index]
    yaw = placed.yaw[:, index]
    local = torch.stack([-drawn_out[:, index] * props.travel(target), leftwards], 1)
    spot = pos[:, :2] + rotations.turn(torch.stack([yaw.cos(), yaw.sin()], 1), local)
    floor = props.DRAWER_FLOOR * (target.shape == "drawer")
    surface = pos[:, 2:] + (target.size[2] / 2 if target.loose else floor)
    return torch.cat([spot, surface + task.thing(condition.object).size[2] / 2], 1)
