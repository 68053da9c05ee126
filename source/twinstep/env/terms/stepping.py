"""An open-loop stepping pattern for the actions to correct.

It cannot balance. But it spares the learner the discovery of stepping, which otherwise loses to
standing still for the first few million steps.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from twinstep.env.controller import Readings
from twinstep.env.terms.observations import GAIT, PACE
from twinstep.robot import Robot
from twinstep.robot.legs import offsets_to_move

_NUDGE = 0.01
_TYPICAL_LIFT = 0.06


@dataclass(frozen=True)
class Stepping:
    """A centre for `Actions`. It follows the `gait_clock` and `pace` observations."""

    pattern: list[float]
    """Joint offsets per metre of each foot's lift, then per unit of forward, leftward and yaw stride."""
    lift: float = 0.06
    stride_seconds: float = 0.2
    """A foot swings this far ahead of the hip and behind it, in seconds of travel."""

    @classmethod
    def of(cls, robot: Robot) -> "Stepping":
        feet = robot.roles.feet
        lifts = [offsets_to_move(robot, foot, (0, 0, _TYPICAL_LIFT)) / _TYPICAL_LIFT for foot in feet]
        strides = []
        for x, y, yaw in np.eye(3) * _NUDGE:
            left, right = (
                offsets_to_move(robot, foot, (x, y, 0), yaw) - offsets_to_move(robot, foot, (-x, -y, 0), -yaw)
                for foot in feet
            )
            strides.append((left - right) / (2 * _NUDGE))
        return cls(np.ravel(lifts + strides).round(4).tolist())

    def __call__(self, readings: Readings) -> Tensor:
        gait = readings.latest(GAIT)
        angle, strength = 2 * math.pi * gait[:, :1], gait[:, 1:]
        lifts = (angle.sin() * strength * readings.constant([self.lift, -self.lift])).clamp(min=0)
        strides = angle.cos() * strength * -self.stride_seconds * readings.latest(PACE)
        pattern = readings.constant(self.pattern).view(5, -1)
        return readings.controller.default_pose + torch.cat([lifts, strides], 1) @ pattern
