"""The rhythm of walking: a clock, what it needs to know, and a stepping pattern that follows it.

List the observations in this order: `pace`, `odometry`, `clock`.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from twinstep.env.controller import Readings
from twinstep.env.task import Signal
from twinstep.env.terms.observations import COMMAND
from twinstep.errors import require
from twinstep.mirror import Mirror
from twinstep.robot import Robot
from twinstep.robot.legs import beats, foot_jacobian, offsets_to_move
from twinstep.rotations import level_square

GAIT = "gait"
PACE = "pace"
ODOMETRY = "odometry"
SIDESTEP_SPREAD = 0.6  # a sidestep would otherwise bring the feet together
ZERO_COMMAND = 0.02
_HARDER_WHILE_SETTLING = 2.0
_CLOCK = Mirror.flip(-1, -1, 1, 1)  # a mirrored gait is the same gait half a cycle later
_NUDGE = 0.01
_TYPICAL_LIFT = 0.08


def pace(readings: Readings, acceleration: float = 3.0) -> Signal:
    """The command, changing by at most `acceleration` per second."""
    before = readings.recall(PACE, 3)
    most = acceleration * readings.dt
    return Signal(readings.keep(PACE, before + (readings["command"] - before).clamp(-most, most)), COMMAND)


def odometry(readings: Readings, smoothing: float = 0.3, lag: float = 0.0) -> Signal:
    """A rough level velocity of the base, supposing that the feet which should be down are not moving.

    The legs follow the clock by `lag`, as a share of its cycle.
    """
    rates = torch.cat([readings["imu_gyro"], readings["joint_vel"]], 1)
    left, right = (rates @ readings.controller.derived(_foot_jacobians)).chunk(2, 1)
    gait = readings.recall(GAIT, 3)
    on_right = 0.5 + gait[:, 1:2] * (2 * (2 * math.pi * (gait[:, :1] - lag)).sin()).clamp(-0.5, 0.5)
    measured = on_right * (left - right) - left
    before = readings.recall(ODOMETRY, 2)
    return Signal(readings.keep(ODOMETRY, before + smoothing * (measured - before)), Mirror.flip(1, -1))


def clock(
    readings: Readings,
    period: float = 0.64,
    fade_seconds: float = 0.2,
    shove_speed: float = 0.2,
    recovery_seconds: float = 1.0,
    settle_seconds: float = 0.9,
) -> Signal:
    """The gait's phase and strength, and how much longer it will run.

    It stops `recovery_seconds` after the command does. A shove starts it again, since learning to
    catch a fall with a step takes far longer without a rhythm to follow. The last step leaves the body
    swaying as fast as a shove does, so for `settle_seconds` only a much harder one counts.
    """
    require(period > 0, "The gait clock's period and fade_seconds must be above 0.")
    timing = (fade_seconds, shove_speed, recovery_seconds, settle_seconds)
    return advance(readings, readings["command"], period, *timing)


def advance(
    readings: Readings,
    command: Tensor,
    period: float | Tensor,
    fade_seconds: float,
    shove_speed: float,
    recovery_seconds: float,
    settle_seconds: float,
) -> Signal:
    """One tick of `clock`, whose period may differ from world to world."""
    require(fade_seconds > 0, "The gait clock's period and fade_seconds must be above 0.")
    require(settle_seconds >= 0, "The gait clock's settle_seconds cannot be negative.")
    phase, strength, left = readings.recall(GAIT, 3).unbind(1)
    settling = left > -settle_seconds  # `left` goes on counting down after the stop
    threshold = shove_speed * (1 + _HARDER_WHILE_SETTLING * settling)
    shoved = (strength == 0) & (level_square(readings.latest(ODOMETRY)) > threshold.square())
    asked = command.abs() @ readings.constant([1.0] * 3) > ZERO_COMMAND
    left = torch.where(asked | shoved, recovery_seconds, (left - readings.dt).clamp(min=-settle_seconds))
    strength = (strength + (2 * (left > 0).float() - 1) * (readings.dt / fade_seconds)).clamp(0, 1)
    phase = phase + readings.dt / period
    phase = phase - phase.floor()
    readings.keep(GAIT, torch.stack([phase, strength, left], 1))
    angle = 2 * math.pi * phase
    return Signal(torch.stack([strength * angle.sin(), strength * angle.cos(), strength, left], 1), _CLOCK)


def stepping(
    readings: Readings, lift: float = 0.06, stride_seconds: float = 0.14, catch_seconds: float = 0.17
) -> Tensor:
    """A centre for `Actions`: each foot lifts in turn, and swings as far as the pace needs.

    It lands further ahead by `catch_seconds` of any forward speed beyond the pace. That does not
    balance a robot. But it spares the learner the discovery of stepping, which otherwise loses to
    standing still for the first few million steps.
    """
    gait = readings.latest(GAIT)
    controller = readings.controller
    wanted = readings.latest(PACE)
    angle = 2 * math.pi * gait[:, :1]
    strength = gait[:, 1:2]
    sides = readings.constant([1.0, -1.0])
    lifts = (angle.sin() * lift * sides).clamp(min=0)
    ahead = -angle.cos() * sides  # 1 as a foot lands, -1 as it leaves the ground
    forward, leftward, yaw = (stride_seconds * wanted).chunk(3, 1)
    surplus = readings.latest(ODOMETRY)[:, :1] - wanted[:, :1]
    moves = [
        ahead * forward + (1 + ahead) * (catch_seconds / 2) * surplus,
        ahead * leftward + SIDESTEP_SPREAD * sides * leftward.abs(),
        ahead * yaw,
        lifts,
    ]
    return controller.default_ctrl + strength * torch.cat(moves, 1) @ controller.derived(step_shapes)


def _foot_jacobians(robot: Robot) -> NDArray[np.float64]:
    """The mean of the feet that swing first, beside that of the others."""
    jacobians = np.array([foot_jacobian(robot, foot) for foot in robot.role("feet")])
    first = np.array(beats(robot)) > 0
    return np.hstack([jacobians[first].mean(0), jacobians[~first].mean(0)])


def step_shapes(robot: Robot) -> NDArray[np.float64]:
    """Joint offsets per unit of each foot's forward, leftward, yaw and upward move."""
    feet = robot.role("feet", 2)
    level = [
        (offsets_to_move(robot, foot, (x, y, 0), yaw) - offsets_to_move(robot, foot, (-x, -y, 0), -yaw))
        / (2 * _NUDGE)
        for x, y, yaw in np.eye(3) * _NUDGE
        for foot in feet
    ]
    lift = _TYPICAL_LIFT * robot.standing_height
    shapes = np.array(level + [offsets_to_move(robot, foot, (0, 0, lift)) / lift for foot in feet])
    return np.pad(shapes, ((0, 0), (0, len(robot.actuators) - len(robot.motors))))
