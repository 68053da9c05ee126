"""What a policy can see. Each term reads sensors and memory only, so it runs on the robot too."""

import math

import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.controller import LAST_ACTION, Readings
from twinstep.env.task import Signal
from twinstep.errors import require
from twinstep.mirror import SPIN, VECTOR, Mirror

GAIT, PACE = "gait", "pace"
COMMAND = Mirror.flip(1, -1, -1)
_CLOCK = Mirror.flip(-1, -1, 1)  # a mirrored gait is the same gait half a cycle later


def gyro(readings: Readings) -> Signal:
    return Signal(readings["imu_gyro"], SPIN)


def gravity(readings: Readings) -> Signal:
    return Signal(rotations.down(readings["imu_quat"]), VECTOR)


def command(readings: Readings) -> Signal:
    return Signal(readings["command"], COMMAND)


def pace(readings: Readings, acceleration: float = 3.0) -> Signal:
    """The command, changing by at most `acceleration` per second."""
    before, most = readings.recall(PACE, 3), acceleration * readings.dt
    return Signal(readings.keep(PACE, before + (readings["command"] - before).clamp(-most, most)), COMMAND)


def joint_offsets(readings: Readings) -> Signal:
    """Angles of the driven joints, from the default pose."""
    return _of_driven(readings, readings["joint_pos"] - readings.controller.default_pose)


def joint_speeds(readings: Readings) -> Signal:
    return _of_driven(readings, readings["joint_vel"])


def last_action(readings: Readings) -> Signal:
    return Signal(readings.latest(LAST_ACTION), readings.controller.action_mirror)


def gait_clock(readings: Readings, period: float = 0.8, fade_seconds: float = 0.4) -> Signal:
    """The phase of the gait, and its strength, which fades to zero when the command is to stand."""
    require(min(period, fade_seconds) > 0, "The gait clock's period and fade_seconds must be above 0.")
    phase, strength = readings.recall(GAIT, 2).unbind(1)
    moving = (readings["command"].abs().sum(1) > 0.02).float()
    strength = (strength + (2 * moving - 1) * (readings.dt / fade_seconds)).clamp(0, 1)
    phase = phase + readings.dt / period
    phase = phase - phase.floor()
    readings.keep(GAIT, torch.stack([phase, strength], 1))
    angle = 2 * math.pi * phase
    return Signal(torch.stack([strength * angle.sin(), strength * angle.cos(), strength], 1), _CLOCK)


def turn_lag(readings: Readings, seconds: float = 0.5) -> Signal:
    """How far the yaw rate has lately fallen short of the command: a gait's own wobble averages out."""
    require(seconds >= readings.dt, "turn_lag's seconds must be at least one control period.")
    shortfall = readings["command"][:, 2:] - readings["imu_gyro"][:, 2:]
    lag = readings.recall("turn_lag", 1)
    return Signal(readings.keep("turn_lag", lag + (shortfall - lag) * (readings.dt / seconds)), Mirror.flip(-1))


def _of_driven(readings: Readings, values: Tensor) -> Signal:
    controller = readings.controller
    return Signal(values.index_select(1, controller.driven_index), controller.action_mirror)
