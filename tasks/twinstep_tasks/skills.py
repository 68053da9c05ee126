"""What the tabletop tasks' demonstrators are made of. Each skill says where the gripper should go."""

import math

import torch
from torch import Tensor

from twinstep import TermEnv, rotations
from twinstep.env.planner import Move, Variant
from twinstep.env.terms.tabletop import situation
from twinstep.robot.gripper import OPEN, SHUT

TRAVEL_HEIGHT = 0.06
GRASP_HEIGHT = 0.017
_HELD_INWARDS = 0.01  # the jaw sweeps an object this far from the grasp site, to the fixed finger
_SHUT_TIP_INWARDS = 0.023


def hover(env: TermEnv, variant: Variant) -> Move:
    pose = _over(env, variant, situation(env).thing, TRAVEL_HEIGHT - 0.01, OPEN)
    return Move(pose, _miss(env, pose) < 0.015)


def descend(env: TermEnv, variant: Variant) -> Move:
    pose = _over(env, variant, situation(env).thing, GRASP_HEIGHT, OPEN)
    return Move(
        pose, _miss(env, pose) < 0.005, (_aside(env, pose) < 0.012) & (situation(env).pose[:, 5] > 0.4)
    )


def close(env: TermEnv, variant: Variant) -> Move:
    now = situation(env)
    pose = _over(env, variant, now.grasp, GRASP_HEIGHT, SHUT, exactly=True)
    over = _over(env, variant, now.thing, GRASP_HEIGHT, OPEN)
    closing = (now.pose[:, 5] > 0) & (now.pose[:, 5] < OPEN - 0.05) & (now.distance < 0.02)
    return Move(
        pose, now.held | (now.pose[:, 5] < 0), closing | ((_miss(env, over) < 0.006) & (now.pose[:, 5] > 0))
    )


def lift(env: TermEnv, variant: Variant) -> Move:
    now = situation(env)
    pose = _over(env, variant, now.grasp, TRAVEL_HEIGHT + 0.015, SHUT, exactly=True)
    return Move(pose, now.grasp[:, 2] > TRAVEL_HEIGHT - 0.015, now.held)


def carry(env: TermEnv, variant: Variant) -> Move:
    pose = _over(
        env, variant, situation(env).goal, TRAVEL_HEIGHT, SHUT, outwards=_inwards(env, _HELD_INWARDS)
    )
    now = situation(env)
    return Move(pose, _miss(env, pose) < 0.015, now.held & (now.grasp[:, 2] > TRAVEL_HEIGHT - 0.02))


def release(env: TermEnv, variant: Variant) -> Move:
    now = situation(env)
    return Move(
        _over(env, variant, now.goal, TRAVEL_HEIGHT - 0.015, OPEN),
        now.released,
        now.remaining < 0.015 + 0.015 * ~now.held,
    )


def get_behind(env: TermEnv, variant: Variant) -> Move:
    pose = _behind(env, variant, 0.04, TRAVEL_HEIGHT - 0.01)
    return Move(pose, _miss(env, pose) < 0.01)


def lower_behind(env: TermEnv, variant: Variant) -> Move:
    pose = _behind(env, variant, 0.04, GRASP_HEIGHT)
    return Move(pose, _miss(env, pose) < 0.005, _aside(env, pose) < 0.012)


def push(env: TermEnv, variant: Variant) -> Move:
    """It backs off to get behind the object again, whenever that slips aside."""
    now = situation(env)
    tips = env.scene.arm.point(now.pose - env.constant([0, _inwards(env, _SHUT_TIP_INWARDS), 0, 0, 0, 0]))
    aside = (now.goal - now.thing).cross(tips - now.thing, 1)[:, 2].abs() / now.remaining.clamp(min=1e-3)
    distance = (0.006 + 2 * aside).clamp(max=0.035)[:, None]
    behind = ((now.goal - now.thing) * (tips - now.thing))[:, :2].sum(1) < 0
    ready = behind & (aside < 0.025) & (now.grasp[:, 2] < GRASP_HEIGHT + 0.006)
    return Move(_behind(env, variant, distance, GRASP_HEIGHT), now.remaining < 0.02, ready)


def withdraw(env: TermEnv, variant: Variant) -> Move:
    now = situation(env)
    return Move(_behind(env, variant, 0.04, TRAVEL_HEIGHT), now.released, now.remaining < 0.02)


def _inwards(env: TermEnv, distance: float) -> float:
    """Two moving fingers keep things in the middle."""
    return distance * env.scene.arm.gripper.one_sided


def _behind(env: TermEnv, variant: Variant, distance: Tensor | float, height: float) -> Tensor:
    """With the shut fingertips on the line from the goal through the object."""
    now = situation(env)
    point = now.thing - distance * (now.goal - now.thing) / now.remaining[:, None].clamp(min=1e-3)
    return _over(env, variant, point, height, SHUT, outwards=_inwards(env, _SHUT_TIP_INWARDS))


def _over(
    env: TermEnv,
    variant: Variant,
    point: Tensor,
    height: float,
    jaw: float,
    *,
    outwards: float = 0.0,
    exactly: bool = False,
) -> Tensor:
    azimuth, reach, _ = env.scene.arm.cylindrical(point).T
    if not exactly:
        azimuth = azimuth + 0.004 * variant.sideways / reach
        reach = reach + 0.004 * variant.outwards
    heights = height + (0.003 * variant.depth if height <= GRASP_HEIGHT else 0.008 * variant.height)
    # An SO-101's wrist cannot point straight down far above the table.
    tilt = 5 * math.isfinite(env.scene.arm.upright_below)
    pitch = math.pi / 2 - tilt * (situation(env).grasp[:, 2] - 0.035).clamp(min=0)
    roll = _squared_roll(env, azimuth) * (2 * variant.roll.abs() - 1).clamp(0, 1)
    return torch.stack([azimuth, reach + outwards, heights, pitch, roll, torch.full_like(reach, jaw)], 1)


def _squared_roll(env: TermEnv, azimuth: Tensor) -> Tensor:
    """The roll that sets the fingers flat against a cube. Mostly the jaw turns the cube instead."""
    cos, sin = rotations.heading(situation(env).thing_quat).T
    return (torch.atan2(sin, cos) - azimuth + math.pi / 4) % (math.pi / 2) - math.pi / 4


def _aside(env: TermEnv, pose: Tensor) -> Tensor:
    """The miss, as seen from above."""
    return torch.hypot(*(env.scene.arm.point(pose) - situation(env).grasp)[:, :2].T)


def _miss(env: TermEnv, pose: Tensor) -> Tensor:
    offset: Tensor = (env.scene.arm.point(pose) - situation(env).grasp).norm(dim=1)
    return offset
