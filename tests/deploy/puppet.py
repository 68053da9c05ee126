"""A G1 without physics, whose readings are scripted and agree with each other."""

import dataclasses
import math

import numpy as np
from rig import PERIOD, described

from twinstep_deploy.controls.intent import CENTRED
from twinstep_deploy.controls.pad import Pad
from twinstep_deploy.link import RobotState

KNEE = 3
POSE = np.array([motor.default for motor in described("g1").motors.values()])


class Puppet:
    """A transport whose robot pitches towards `tilt` and bends a knee by `bend`, whatever it is sent."""

    address = None
    model = 0
    corrupt = 0
    speed = 3.0

    def __init__(self):
        self.remote = Pad(0.1, frozenset())
        self.tilt, self.bend = 1.8, 1.0
        self.sticks, self.buttons = CENTRED, set()
        self.overrides, self.other, self.silent = {}, None, False
        self.sent = []
        self._time = 0.0
        self._angles = np.array([self.tilt, self.bend])
        self._random = np.random.default_rng(0)

    def now(self):
        return self._time

    def receive(self, timeout):
        self._time += PERIOD
        if self.silent:
            return None
        self.remote.update(self._time, frozenset(self.buttons), self.sticks)
        self.buttons = set()
        rates = (([self.tilt, self.bend] - self._angles) / PERIOD).clip(-self.speed, self.speed)
        self._angles += rates * PERIOD
        tilt, bend = self._angles + self._random.normal(0, 1e-4, 2)
        knee = np.arange(29) == KNEE
        reading = RobotState(
            joint_pos=self._random.normal(POSE + bend * knee, 1e-4),
            joint_vel=self._random.normal(rates[1] * knee, 1e-3),
            joint_torque=np.zeros(29),
            temperature=np.full(29, 35.0),
            imu_quat=np.array([math.cos(tilt / 2), 0, math.sin(tilt / 2), 0]),
            imu_gyro=self._random.normal([0, rates[0], 0], 1e-3),
            imu_acc=9.81 * np.array([-math.sin(tilt), 0, math.cos(tilt)]),
            battery=90,
        )
        return dataclasses.replace(reading, **self.overrides)

    def rival(self):
        return self.other

    def send(self, order):
        self.sent.append(order)

    engage = send

    def mismatch(self):
        return None

    release = close = mismatch

    def stand(self):
        self.tilt = self.bend = 0.0

    @property
    def damps(self):
        return not self.sent[-1].kp.any() and self.sent[-1].kd.all()
