"""A gait of the whole body that changes with speed: its rhythm, its pattern, and rewards for keeping to them.

It builds on `gait`. List the observations in this order: `gait.pace`, `gait.odometry`, `rhythm`.
A setting that is a pair gives the value at rest, and then at the rhythm's `top_speed`.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from twinstep import rotations
from twinstep.env.controller import LAST_ACTION, Readings
from twinstep.env.task import Signal, TermEnv
from twinstep.env.terms import gait, rewards
from twinstep.env.terms.gait import GAIT, ODOMETRY, PACE
from twinstep.errors import require
from twinstep.robot import Robot
from twinstep.robot.legs import arm_moves, offsets_to_move

RHYTHM = "rhythm"
Pair = tuple[float, float]
# A sidestep spreads the feet, and an ankle has little room to roll, so it quickens the rhythm most.
_HASTE = (1.0, 2.5, 0.3)
# Metres, roughly, by which a standing leg falls short of a straight one. A knee bends as the root of that.
_SLACK = 0.015


class Footfall(NamedTuple):
    """Worlds × feet."""

    lift: Tensor
    """In metres."""
    ahead: Tensor
    """1 as a foot lands, and -1 as it leaves the ground."""
    swing: Tensor
    """From 0 to 1 through the air, and above 1 on the ground."""


def rhythm(
    readings: Readings,
    top_speed: float = 1.2,
    period: Pair = (0.84, 0.7),
    air_share: Pair = (0.4, 0.43),
    lift: Pair = (0.07, 0.08),
    skew: float = 0.0,
    fade_seconds: float = 0.3,
    shove_speed: float = 0.2,
    recovery_seconds: float = 0.9,
    settle_seconds: float = 0.9,
) -> Signal:
    """As `gait.clock`. Each foot is up for `air_share` of a cycle, so above a half the gait is a run.

    With `skew`, up to 1, a foot rises sooner and comes down more slowly.
    """
    require(min(top_speed, *period) > 0, "The rhythm's top_speed and period must be above 0.")
    require(0 < min(air_share) <= max(air_share) < 1, "The rhythm's air_share must lie between 0 and 1.")
    require(0 <= skew <= 1, "The rhythm's skew must lie between 0 and 1.")
    pace = readings.latest(PACE)
    haste = ((pace.abs() @ readings.constant(_HASTE))[:, None] / top_speed).clamp(max=1)
    slow, fast = map(readings.constant, zip(period, air_share, lift, (skew, skew), (0.0, 1.0), strict=True))
    readings.recall(RHYTHM, 5)
    figures = readings.keep(RHYTHM, slow + haste * (fast - slow))
    timing = (fade_seconds, shove_speed, recovery_seconds, settle_seconds)
    return gait.advance(readings, pace, figures[:, 0], *timing)


def footfall(clock: Tensor, figures: Tensor, offsets: Tensor, lead_seconds: float = 0.0) -> Footfall:
    """From the memories of the clock and the rhythm. `offsets` holds each foot's place in the cycle."""
    period, air_share, lift, skew, _ = figures.chunk(5, 1)
    # As under `gait.clock`, the first foot is highest at a quarter of the cycle.
    phase = clock[:, :1] + lead_seconds / period + offsets + (0.75 + air_share / 2)
    swing = (phase - phase.floor()) / air_share
    flown = swing.clamp(max=1)
    # A foot moves back at the ground's speed as it leaves and as it lands, so that it does not scuff.
    backwards = 2 * air_share / (1 - air_share)
    ahead = (2 + backwards) * flown.square() * (3 - 2 * flown) - backwards * swing - 1
    arc = flown + skew * flown * (1 - flown)
    height = clock[:, 1:2] * lift * (math.pi * arc).sin().square()
    return Footfall(height, ahead, swing)


def striding(
    readings: Readings,
    lead_seconds: float = 0.05,
    reach: float = 1.3,
    trail_seconds: float = 0.015,
    catch_seconds: float = 0.17,
    crouch: Pair = (0.0, 0.0),
    arm_swing: float = 0.9,
    elbow_bend: Pair = (0.0, 0.0),
    arms_out: float = 0.05,
) -> Tensor:
    """A centre for `Actions`, as `gait.stepping`. It leads the rhythm, since a damped servo lags its target.

    Servos also fall short of a moving target, so strides are `reach` times as long as the pace needs.
    The feet trail the body by `trail_seconds` of the pace, which drives it on against its losses.
    A shoulder swings by `arm_swing` radians for each metre that the foot on the other side does.
    """
    controller = readings.controller
    clock = readings.latest(GAIT)
    figures = readings.latest(RHYTHM)
    pace = readings.latest(PACE)
    feet = footfall(clock, figures, readings.constant([0.0, 0.5]), lead_seconds)
    strength = clock[:, 1:2]
    period, air_share, _, _, haste = figures.chunk(5, 1)
    forward, leftward, yaw = (pace * period * (1 - air_share) * (reach / 2)).chunk(3, 1)
    surplus = readings.latest(ODOMETRY)[:, :1] - pace[:, :1]
    sides = readings.constant([1.0, -1.0])
    level = [
        feet.ahead * forward + (1 + feet.ahead) * (catch_seconds / 2) * surplus - trail_seconds * pace[:, :1],
        feet.ahead * leftward + gait.SIDESTEP_SPREAD * sides * leftward.abs(),
        feet.ahead * yaw,
    ]
    lift = feet.lift + crouch[0] + haste * (crouch[1] - crouch[0])
    swing = arm_swing * strength * forward * (2 * math.pi * clock[:, :1]).cos() * sides
    bend = (elbow_bend[0] + haste * (elbow_bend[1] - elbow_bend[0])) * sides.abs()
    arms = torch.cat([swing, bend, torch.full_like(bend, arms_out)], 1)
    steps = strength * torch.cat(level, 1) @ controller.derived(gait.step_shapes)[:6]
    lifts = torch.cat([lift, (lift + _SLACK).sqrt() - _SLACK**0.5], 1) @ controller.derived(_lift_shapes)
    return controller.default_ctrl + steps + lifts + arms @ controller.derived(arm_moves)


def _lift_shapes(robot: Robot) -> NDArray[np.float64]:
    """Joint offsets per unit of each foot's lift, and then of its root."""
    lifts = np.linspace(0.02, 0.3, 8) * robot.standing_height
    features = np.c_[lifts, np.sqrt(lifts + _SLACK) - _SLACK**0.5]
    fits = [
        np.linalg.lstsq(features, [offsets_to_move(robot, foot, (0, 0, lift)) for lift in lifts])[0]
        for foot in robot.role("feet", 2)
    ]
    shapes = np.stack(fits, 1).reshape(4, -1)
    return np.pad(shapes, ((0, 0), (0, len(robot.actuators) - len(robot.motors))))


def wanted_footfall(env: TermEnv) -> Footfall:
    """Give this to `env.state.once`."""
    return footfall(env.memory(GAIT), env.memory(RHYTHM), env.constant([0.0, 0.5]))


def _soles(env: TermEnv) -> tuple[Tensor, Tensor]:
    """Worlds × feet × corners: how high each is, and how fast it rises. An ankle's height hides a foot's tilt."""
    state = env.state
    ends = env.controller.derived(_sole_corners)
    arms = rotations.rotate(state.foot_quat[:, :, None], ends)
    spins = torch.stack([state.body(foot).ang_vel for foot in env.task.robot.roles.feet], 1)[:, :, None]
    rates = state.foot_lin_vel[..., 2:] + spins[..., 0] * arms[..., 1] - spins[..., 1] * arms[..., 0]
    return state.foot_height[..., None] + arms[..., 2] - ends[..., 2], rates


def _sole_corners(robot: Robot) -> NDArray[np.float64]:
    """Of the rectangle around the first foot's shapes, from its ankle."""
    model = robot.model
    data = robot.standing
    foot = robot.roles.feet[0]
    ankle = robot.standing_position(foot)
    soles = [sole for sole in robot.soles() if model.geom_bodyid[sole] == model.body(foot).id]
    reaches = np.einsum(
        "gij,gj->gi", np.abs(data.geom_xmat[soles]).reshape(-1, 3, 3), model.geom_aabb[soles, 3:]
    )
    middles = data.geom_xpos[soles] - ankle
    low = (middles - reaches).min(0)
    high = (middles + reaches).max(0)
    half_width = (high[1] - low[1]) / 2
    return np.array([[x, y, -ankle[2]] for x in (low[0], high[0]) for y in (half_width, -half_width)])


def foot_path(env: TermEnv, tolerance: float = 0.04) -> Tensor:
    """The lowest point of each sole is as high as the rhythm has it. Unlike a bell curve, this minds a centimetre."""
    heights, _ = env.state.once(_soles)
    errors = heights.amin(2) - env.state.once(wanted_footfall).lift
    return (errors.abs().sum(1) / -max(tolerance, 1e-6)).exp()


def late_contact(env: TermEnv, margin: float = 0.1) -> Tensor:
    """How many feet are down that should be up, but for the first and last `margin` of their swing."""
    swing = env.state.once(wanted_footfall).swing
    up = (swing > margin) & (swing < 1 - margin)
    return (env.memory(GAIT)[:, 1] == 1) * (up & env.state.foot_contact).sum(1)


def _eased(env: TermEnv, at_top_speed: float) -> Tensor:
    """The share of a cost that counts. At full weight, the cheapest way to avoid it would be to go too slowly."""
    return 1 + (at_top_speed - 1) * env.memory(RHYTHM)[:, -1]


def hard_landing(env: TermEnv, height: float = 0.02, at_top_speed: float = 0.2) -> Tensor:
    """The squared speed at which soles come down their last `height`: a smoother `landing_speed`."""
    heights, rates = env.state.once(_soles)
    nearness = (1 - heights / max(height, 1e-6)).clamp(0, 1)
    return _eased(env, at_top_speed) * (nearness * rates.clamp(max=0).square()).amax(2).sum(1)


def energy(env: TermEnv, at_top_speed: float = 0.2) -> Tensor:
    return _eased(env, at_top_speed) * rewards.energy(env)


def upper_body_actions(env: TermEnv) -> Tensor:
    """Keeps waist and arms to the pattern, unless they are needed."""
    legs = env.task.robot.joints("leg")
    return env.memory(LAST_ACTION).square() @ env.constant(
        [name not in legs for name in env.controller.driven]
    )
