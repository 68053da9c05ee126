"""What each world has to do, and how far it has come. The step at hand follows from the state alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.goals import props
from twinstep.env.goals.table import HELD_UP, Body, Table, Things, level
from twinstep.env.task import Event, TermEnv
from twinstep.env.terms.tabletop import ManipulationState, nearness
from twinstep.taskfile.schema import PREDICATES, RewardName, SkillName

SKILLS: tuple[str, ...] = get_args(SkillName)
REWARDS: tuple[str, ...] = get_args(RewardName)
AGENDA = "agenda"
FORBIDDEN = "forbidden"
_FINGER = 0.011  # half the thickness of shut fingers


class Entry(NamedTuple):
    """A step as numbers: a row of the buffer "agenda"."""

    skill: Tensor
    predicate: Tensor
    thing: Tensor
    target: Tensor
    leftwards: Tensor
    """From the target to where the thing should go."""
    clearance: Tensor
    until: Tensor
    """The step that makes this one needless. Mostly itself."""
    cramped: Tensor
    """1 for a thing that starts in a tray, and 2 in a drawer."""
    reach: Tensor
    grasp: Tensor
    carry: Tensor
    release: Tensor

    def uses(self, *skills: str) -> Tensor:
        return torch.stack([self.skill == SKILLS.index(skill) for skill in skills]).any(0)

    def wants(self, *predicates: str) -> Tensor:
        return torch.stack([self.predicate == PREDICATES.index(name) for name in predicates]).any(0)


@dataclass(frozen=True)
class Agenda(Event):
    """A subclass lays the table at each reset, and fills the buffers "agenda", "forbidden" and "start_places"."""

    things: Things

    @property
    def steps(self) -> int:
        raise NotImplementedError

    @property
    def prohibitions(self) -> int:
        """Rows of "forbidden": a predicate, a thing, a target, and whether the row counts."""
        raise NotImplementedError

    def after_rewards(self, env: TermEnv) -> None:
        env.buffer("target_prop").copy_(stage(env).entry.thing)


def agenda_of(env: TermEnv) -> Agenda:
    return next(event for event in env.task.events.values() if isinstance(event, Agenda))


def stage(env: TermEnv) -> "Stage":
    return env.state.once(Stage)


class Stage:
    """The first step that is not done, or else the last. Each attribute has one row a world."""

    def __init__(self, env: TermEnv) -> None:
        self._env = env
        self._agenda = agenda = agenda_of(env)
        self.table = table = Table(env, agenda.things)
        rows = env.buffer(AGENDA, agenda.steps, len(Entry._fields))
        entries = Entry(*rows.unbind(2))
        things = table.bodies(entries.thing)
        holding = table.holds(entries.predicate, things, table.bodies(entries.target))
        done = holding & ((things.fingers == 0) | entries.wants("lifted"))
        done = done | done.gather(1, entries.until.long())
        self.finished = (done & (things.still > 0)).all(1)
        self.done_before = done.cumprod(1).sum(1)
        self.index = self.done_before.clamp(max=agenda.steps - 1)
        worlds = torch.arange(env.num_envs, device=env.device)
        self.entry = Entry(*rows[worlds, self.index].unbind(1))
        self.holds = holding[worlds, self.index]
        self.thing = table.bodies(self.entry.thing)
        self.target = table.bodies(self.entry.target)
        self.held = table.held(self.thing) & self.thing.loose
        self.grasps = self.entry.uses("place", "lift")
        self.slides = self.entry.uses("open", "close")

    @cached_property
    def forbidden(self) -> Tensor:
        table = self.table
        predicate, thing, target, counts = self._env.buffer(FORBIDDEN, self._agenda.prohibitions, 4).unbind(2)
        return (table.holds(predicate, table.bodies(thing), table.bodies(target), True) & (counts > 0)).any(1)

    @cached_property
    def point(self) -> Tensor:
        """What is to move: the thing's centre, or the middle of a drawer's handle."""
        thing = self.thing
        before = thing.half[:, :1] + props.WALL + props.HANDLE_DEPTH / 2
        height = (thing.rim[:, None] - 0.03).clamp(min=0.01)
        handle = torch.cat([thing.pos[:, :2] - before * thing.heading, height], 1)
        return handle.where(self.slides[:, None], thing.pos)

    @cached_property
    def goal(self) -> Tensor:
        """Where `point` should come to rest."""
        entry = self.entry
        thing = self.thing
        target = self.target
        onto = entry.wants("in", "on")
        facing = target.heading.where((onto & ~target.loose)[:, None], self.table.outwards(target.pos))
        # Of a drawer, only what is drawn out can be reached.
        hidden = target.is_a("drawer") * (target.drawn_out / 2 - target.half[:, 0]).clamp(max=0)
        spot = target.pos[:, :2] + rotations.turn(facing, torch.stack([hidden * onto, entry.leftwards], 1))
        placed = torch.cat([spot, (target.surface * onto + thing.below)[:, None]], 1)
        raised = torch.cat([thing.pos[:, :2], thing.below[:, None] + HELD_UP + 0.012], 1)
        fallen = thing.start + level(2 * thing.half[:, 2:] * self.table.outwards(thing.start))
        slid = self.point + level(
            thing.heading * (thing.drawn_out - thing.travel * entry.wants("open"))[:, None]
        )
        goal = placed
        for mask, point in (
            (entry.wants("lifted"), raised),
            (entry.wants("toppled"), fallen),
            (self.slides, slid),
        ):
            goal = point.where(mask[:, None], goal)
        return goal

    @cached_property
    def remaining(self) -> Tensor:
        """As seen from above."""
        return torch.linalg.vector_norm((self.goal - self.point)[:, :2], dim=1)  # type: ignore[no-any-return]

    @cached_property
    def direction(self) -> Tensor:
        """To the goal, on the table. Outwards, where there is no way left to go."""
        way = (self.goal - self.point)[:, :2] + 1e-4 * self.table.outwards(self.point)
        return torch.nn.functional.normalize(way, dim=1)

    @cached_property
    def closing(self) -> Tensor:
        """The direction on the table along which the fingers close."""
        yaw = self.table.pose[:, 0] + self.table.pose[:, 4]
        return torch.stack([yaw.cos(), yaw.sin()], 1)

    @cached_property
    def hand(self) -> Tensor:
        """What is to meet the thing: the grasp site, or the shut fingertips."""
        tips = self._env.scene.arm.gripper.tips
        return self.table.grasp + level(tips * self.closing * ~self.grasps[:, None])

    @cached_property
    def touching_distance(self) -> Tensor:
        """From the thing's centre to shut fingertips that push it."""
        return (self.thing.width / 2 + self.thing.radius) / 2 + _FINGER

    @cached_property
    def fraction(self) -> Tensor:
        """Of this step, from 0 to 1: the weighted reward terms."""
        entry = self.entry
        pushes = entry.uses("push", "topple")
        contact = self.point - level(self.direction * (self.touching_distance * pushes)[:, None])
        there = self.holds | self.held
        reach = nearness((contact - self.hand).norm(dim=1)).masked_fill(there, 1)
        # The way to a goal leads over whatever stands around it.
        over = (2 * self.remaining - 0.01).clamp(0, 0.025) * entry.uses("place")
        way = self.remaining + (self.goal[:, 2] + over - self.point[:, 2]).abs()
        carry = (1 - self.thing.upright.abs()).where(entry.wants("toppled"), nearness(way))
        touch = there | ((self.thing.fingers > 0) & ~self.grasps)
        release = self.holds & ((self.thing.fingers == 0) | entry.wants("lifted"))
        return entry.reach * reach + entry.grasp * touch + entry.carry * carry + entry.release * release


def progress(env: TermEnv) -> Tensor:
    now = stage(env)
    return (now.index + now.fraction) / agenda_of(env).steps


def finished(env: TermEnv) -> Tensor:
    return stage(env).finished & ~stage(env).forbidden


def forbidden(env: TermEnv) -> Tensor:
    return stage(env).forbidden


def focus(env: TermEnv) -> ManipulationState:
    """The step at hand, as the terms of a task with one object and one goal see theirs."""
    now = stage(env)
    quat = rotations.from_yaw(torch.atan2(now.thing.heading[:, 1], now.thing.heading[:, 0]))
    touching = now.thing.fingers[:, None] > env.constant([0, 1])
    table = now.table
    return ManipulationState(
        table.pose, table.grasp, now.point, quat, now.goal, touching, now.thing.still > 0
    )


def elongation(thing: Body) -> Tensor:
    """Whether the fingers have to close across its narrow side."""
    return thing.half[:, :2].amax(1) > 0.6 * thing.width
