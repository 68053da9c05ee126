"""The scripted skills. They keep no memory, so they can take over in any state, and they try again by themselves."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.goals import props
from twinstep.env.goals.agenda import Stage, elongation, stage
from twinstep.env.goals.table import EMPTY, jaw_for, level
from twinstep.env.planner import Variant
from twinstep.env.task import TermEnv
from twinstep.robot.gripper import SHUT

_ABOVE_TABLE = 0.004  # of the fingertips
_HEADROOM = 0.012
_BITE = 0.3  # of the jaw in a tick. Snapping it shut shoots small things out.
_FUNNEL = 4.0  # metres of height for each that the hand is aside


class Aim(NamedTuple):
    """Where a skill wants the hand."""

    point: Tensor
    """Of the grasp site."""
    roll: Tensor
    jaw: Tensor
    in_contact: Tensor
    """Whether the hand has taken hold, or is where it begins to push. From there on a skill can be learned."""
    arrived: Tensor
    """Whether the thing is there, so that the hand withdraws."""

    def where(self, mask: Tensor, other: "Aim") -> "Aim":
        return Aim(
            *(x.where(mask.view(-1, *[1] * (x.dim() - 1)), y) for x, y in zip(self, other, strict=True))
        )


def aim(env: TermEnv, variant: Variant, skills: frozenset[str]) -> Aim:
    """Of the step at hand. Only `skills` are computed."""
    now = stage(env)
    library = ((("place", "lift"), _carry), (("push", "topple"), _push), (("open", "close"), _slide))
    chosen = None
    for names, skill in library:
        if skills.intersection(names):
            own = skill(env, now, variant)
            chosen = own if chosen is None else own.where(now.entry.uses(*names), chosen)
    assert chosen
    return chosen


def pose_of(env: TermEnv, wanted: Aim) -> Tensor:
    arm = env.scene.arm
    above = (stage(env).table.grasp[:, 2:] - min(arm.upright_below, 1e3)).clamp(min=0)
    return torch.cat(
        [
            arm.cylindrical(wanted.point - stage(env).table.swing),
            math.pi / 2 - 6 * above,
            wanted.roll[:, None],
            wanted.jaw[:, None],
        ],
        1,
    )


def _travel_height(now: Stage, hanging: Tensor, variant: Variant) -> Tensor:
    """Of the grasp site, with so much below it, to pass over all that is not in the hand."""
    tops = now.table.all.top.scatter(1, now.entry.thing.long()[:, None], (now.thing.top * ~now.held)[:, None])
    return tops.amax(1).clamp(min=0.02) + hanging + _HEADROOM + 0.008 * variant.height


def _funnel(now: Stage, point: Tensor, ceiling: Tensor, unready: Tensor | float = 0.0) -> Tensor:
    """The way to `point` for the grasp site: up first, then across, and down only when nearly above it."""
    grasp = now.table.grasp
    across = (point - grasp)[:, :2]
    aside = across.norm(dim=1) + unready
    height = point[:, 2] + (_FUNNEL * (aside - 0.004)).clamp(min=0)
    height = height.minimum(ceiling).maximum(point[:, 2])
    freedom = ((grasp[:, 2] - height + 0.018) / 0.01).clamp(0, 1)
    stride = across * (0.03 / aside.clamp(min=0.03))[:, None]
    return torch.cat([grasp[:, :2] + freedom[:, None] * stride, height[:, None]], 1)


def _at_height(point: Tensor, height: Tensor) -> Tensor:
    return torch.cat([point[:, :2], height[:, None]], 1)


def _contact_height(env: TermEnv, now: Stage, variant: Variant) -> Tensor:
    """Of the grasp site: at the thing's middle, or near the top of a tall one, with the fingertips off the floor."""
    thing = now.thing
    lowest = thing.bottom + env.scene.arm.gripper.depth + _ABOVE_TABLE
    return (thing.top - 0.015).maximum(lowest) + 0.003 * variant.depth


def _squared_roll(now: Stage, variant: Variant) -> Tensor:
    """The roll that sets the fingers flat on the thing. A cube needs none, since the jaw turns it."""
    thing = now.thing
    long = elongation(thing)
    quarter = math.pi / 2
    yaw = torch.atan2(thing.heading[:, 1], thing.heading[:, 0]) + quarter * (
        thing.half[:, 0] > thing.half[:, 1]
    )
    period = quarter * (1 + long)
    # In a drawer, there is room for the fingers only at the sides.
    usual = quarter * (now.entry.cramped == 2)
    facing = now.table.outwards(thing.pos)
    squared = (yaw - torch.atan2(facing[:, 1], facing[:, 0]) - usual + period / 2) % period - period / 2
    share = (2 * variant.roll.abs() - 1).clamp(0, 1).masked_fill(long | (now.entry.cramped > 0), 1)
    return usual + squared * share * ~(thing.is_a("ball") | thing.is_a("cylinder"))


def _carry(env: TermEnv, now: Stage, variant: Variant) -> Aim:
    gripper = env.scene.arm.gripper
    table = now.table
    thing = now.thing
    entry = now.entry
    grasp = table.grasp
    roll, jaw = table.pose[:, 4:].unbind(1)
    gap = torch.where(entry.cramped > 0, 0.018, 0.031)
    opened = jaw_for(thing.width + gap)
    # A fixed finger passes the thing at a third of the gap, and the jaw sweeps the thing to it.
    aside = (gripper.tips + thing.width / 2 + gap / 3) * gripper.one_sided
    shift = torch.stack([0.004 * variant.outwards - aside, 0.004 * variant.sideways], 1)
    around = _at_height(
        thing.pos + level(rotations.turn(now.closing, shift)), _contact_height(env, now, variant)
    )
    squared = _squared_roll(now, variant)
    unready = 0.1 * ((squared - roll).abs() - 0.1).clamp(min=0) + 0.03 * (opened - jaw - 0.15).clamp(min=0)
    ceiling = _travel_height(now, torch.full_like(jaw, gripper.depth), variant)
    along, across = rotations.unturn(now.closing, (around - grasp)[:, :2]).abs().unbind(1)
    rise = (grasp - around)[:, 2]
    low = rise < 0.004
    at = low & (along < 0.005) & (across < 0.005) & (jaw > jaw_for(thing.width))
    between = (rise < 0.008) & (along < 0.014) & (across < 0.008)
    closing = at | (between & (jaw < opened - 0.1) & (jaw > EMPTY))
    never = torch.zeros_like(at)
    approach = _funnel(now, around, ceiling, unready)
    # Shut fingers may still be in a drawer's handle.
    hemmed_in = (approach[:, 2] - grasp[:, 2] > 0.01) & (jaw < 0) & (along + across > 0.03)
    reaching = Aim(approach, squared, opened.masked_fill(hemmed_in, SHUT), never, never)
    gripping = Aim(_at_height(grasp, around[:, 2]), roll, (jaw - _BITE).clamp(min=SHUT), never, never)

    lifts = entry.wants("lifted")
    over_rim = entry.wants("in") * (now.target.rim - now.target.surface)
    drop = now.goal + (over_rim + entry.clearance)[:, None] * env.constant([0, 0, 1])
    hanging = grasp[:, 2] - thing.bottom
    way = _funnel(now, grasp + drop - thing.pos, _travel_height(now, hanging, variant))
    tolerance = torch.where(now.target.loose & entry.wants("on"), 0.004, 0.007)
    above = thing.pos[:, 2] - drop[:, 2]
    # Once the jaw has begun to open, it goes on.
    loosening = 0.005 * ~now.held
    arrived = (now.remaining < tolerance + loosening) & (above < 0.003 + loosening) & ~lifts
    arrived = arrived | (now.holds & ~now.held & ~lifts)
    carrying = Aim(way, roll, torch.full_like(jaw, SHUT), ~never, never)
    let_go = jaw > jaw_for(thing.width + gap / 3)
    free = (thing.fingers == 0) | (jaw > opened - 0.1)
    away = _at_height(around.where((now.holds & let_go)[:, None], grasp), ceiling.where(free, grasp[:, 2]))
    leaving = Aim(away, roll, opened, never, ~never)
    return leaving.where(arrived, carrying.where(now.held, gripping.where(closing, reaching)))


def _tips_at(env: TermEnv, now: Stage, point: Tensor) -> Tensor:
    """Where the grasp site is, with the shut fingertips at this point."""
    return point + now.table.grasp - now.hand


def _shut_when_clear(now: Stage, way: Tensor) -> Tensor:
    """The fingers may still be around the last step's thing."""
    jaw = now.table.pose[:, 5]
    return jaw.where((way[:, 2] - now.table.grasp[:, 2] > 0.01) & (jaw > 0), SHUT)


def _push(env: TermEnv, now: Stage, variant: Variant) -> Aim:
    """It backs off to get behind the thing again, whenever that slips aside. To topple, it only gets behind it."""
    thing = now.thing
    grasp = now.table.grasp
    depth = env.scene.arm.gripper.depth
    topples = now.entry.uses("topple")
    lowest = torch.full_like(now.remaining, depth + _ABOVE_TABLE) + 0.003 * variant.depth
    height = _contact_height(env, now, variant).where(topples, lowest)
    standoff = thing.radius + 0.02 + 0.005 * variant.outwards
    angle = 0.3 * variant.sideways
    backwards = -rotations.turn(now.direction, torch.stack([angle.cos(), angle.sin()], 1))
    behind, aside = rotations.unturn(-now.direction, (now.hand - now.point)[:, :2]).unbind(1)
    ceiling = _travel_height(now, torch.full_like(height, depth), variant)
    unready = 0.05 * now.table.pose[:, 5].clamp(min=0)
    start = _tips_at(env, now, _at_height(now.point + level(standoff[:, None] * backwards), height))
    lead = (0.017 * (1 + 0.4 * variant.speed)).minimum(now.remaining + 0.004)
    distance = (now.touching_distance - lead + 2 * aside.abs()).minimum(standoff).where(~topples, standoff)
    stroke = _tips_at(env, now, _at_height(now.point - level(distance[:, None] * now.direction), height))
    near = (now.hand - now.point)[:, :2].norm(dim=1) < standoff + 0.012
    ready = (behind > 0) & near & (aside.abs() < standoff * 0.7) & (grasp[:, 2] < height + 0.007)
    arrived = now.holds & ((now.remaining < 0.01) | (thing.fingers == 0) | topples)
    way = stroke.where(ready[:, None], _funnel(now, start, ceiling, unready))
    back = torch.nn.functional.normalize((now.hand - now.point)[:, :2], dim=1)
    away = _at_height(
        grasp + level(0.008 * back * near[:, None]), ceiling.where(thing.fingers == 0, grasp[:, 2])
    )
    way = away.where(arrived[:, None], way)
    return Aim(way, torch.zeros_like(height), _shut_when_clear(now, way), ready & ~arrived, arrived)


def _slide(env: TermEnv, now: Stage, variant: Variant) -> Aim:
    """The shut fingers go down into the handle's loop, and move the drawer from there."""
    thing = now.thing
    grasp = now.table.grasp
    depth = env.scene.arm.gripper.depth
    height = (now.point[:, 2] - 0.008).clamp(min=_ABOVE_TABLE) + depth + 0.002 * variant.depth
    shift = torch.stack([0.003 * variant.outwards - 0.002, 0.004 * variant.sideways], 1)
    loop = _tips_at(env, now, _at_height(now.point + level(rotations.turn(thing.heading, shift)), height))
    along, across = rotations.unturn(thing.heading, (now.hand - now.point)[:, :2]).abs().unbind(1)
    inside = (
        (along < props.HANDLE_DEPTH / 2) & (across < props.HANDLE_WIDTH / 2) & (grasp[:, 2] < height + 0.006)
    )
    ceiling = _travel_height(now, torch.full_like(height, depth), variant)
    unready = 0.05 * now.table.pose[:, 5].clamp(min=0)
    stroke = loop + level(now.direction * (0.012 + now.remaining.clamp(max=0.02))[:, None])
    way = stroke.where(inside[:, None], _funnel(now, loop, ceiling, unready))
    arrived = now.holds & ((now.remaining < 0.003) | (thing.fingers == 0))
    easing = 0.006 * (thing.fingers > 0) * torch.where(now.entry.wants("open"), 1, -1)
    away = _at_height(grasp + level(easing[:, None] * thing.heading), ceiling)
    way = away.where(arrived[:, None], way)
    return Aim(way, torch.zeros_like(height), _shut_when_clear(now, way), inside & ~arrived, arrived)
