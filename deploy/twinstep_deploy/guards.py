"""The faults that come at once. Each refuses arming, and drops an armed robot into damping."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from twinstep_deploy.link import MotorCommand, RobotState
from twinstep_deploy.posture import is_still
from twinstep_deploy.sensors import Sensors
from twinstep_deploy.skills import Skill

STALE_AFTER = 0.1  # s without a state message, or without a change in it
# This many control periods skipped within this many seconds.
MISSED_TICKS = 5
MISSED_WITHIN = 1.0
RANGE_MARGIN = 0.5  # rad beyond a joint's range, which no stop yields
# A joint may pass these multiples of its rated speed for these seconds. A landing or a catching step drives it
# past its rating for a moment, and damping then would turn a stumble into a fall.
OVERSPEED_FACTORS = np.array([[1.0], [1.5]])
OVERSPEED_SECONDS = np.array([[0.1], [0.02]])


class Guards:
    def __init__(self, joints: Sequence[str], noisy: bool = True) -> None:
        """Sensors that are not `noisy` are a simulator's, and may all repeat at rest."""
        self.reading: RobotState | None = None
        self.sensors = Sensors(joints)
        self.heard_at = -math.inf
        self.still_for = 0.0
        """Seconds for which the robot has been seen not to move."""
        self._noisy = noisy
        self._imu = b""
        self._joints = b""
        self._imu_changed_at = -math.inf
        self._joints_changed_at = -math.inf
        self._sound = False
        self._too_fast_at = np.full((len(OVERSPEED_FACTORS), len(joints)), math.inf)
        self._misses: deque[float] = deque(maxlen=MISSED_TICKS)

    def hear(self, reading: RobotState, skill: Skill, now: float) -> None:
        # Live sensors are noisy, so values that all repeat to the last bit are a driver repeating itself.
        imu = reading.imu_quat.tobytes() + reading.imu_gyro.tobytes()
        joints = reading.joint_pos.tobytes() + reading.joint_vel.tobytes()
        finite = np.isfinite(np.frombuffer(imu + joints)).all()
        self._sound = bool(finite and abs(reading.imu_quat @ reading.imu_quat - 1) <= 0.1)
        if imu != self._imu or not self._noisy:
            self._imu = imu
            self._imu_changed_at = now
            if self._sound:
                self.sensors.hear_imu(reading, now)
        if joints != self._joints or not self._noisy:
            self._joints = joints
            self._joints_changed_at = now
            if self._sound:
                self.sensors.hear_joints(reading, now)
        fast = np.abs(reading.joint_vel) > OVERSPEED_FACTORS * skill.speed_limit
        self._too_fast_at = np.where(fast, np.minimum(self._too_fast_at, now + OVERSPEED_SECONDS), math.inf)
        gap = now - self.heard_at
        self.still_for = self.still_for + gap if gap <= STALE_AFTER and is_still(reading) else 0.0
        self.reading = reading
        self.heard_at = now

    def compare(self, sent: MotorCommand | None, skill: Skill, now: float) -> None:
        """The slower checks, once a control period."""
        if self.reading and self._sound:
            self.sensors.compare(self.reading, sent, skill, now)

    def miss(self, ticks: int, now: float) -> None:
        self._misses.extend([now] * min(ticks, MISSED_TICKS))

    def restart(self, now: float) -> None:
        """Forget the wait for the robot to hand over its motors."""
        self.heard_at = now
        self._imu_changed_at = now
        self._joints_changed_at = now
        self._misses.clear()
        self.sensors.forget()

    def fault(self, skill: Skill, now: float, armed: bool, may_lie: bool = False) -> str | None:
        """A robot that `may_lie` has no limit on its tilt."""
        reading = self.reading
        if reading is None:
            return "no state has come from the robot: check the cable, the interface and the domain"
        if now - self.heard_at > STALE_AFTER:
            return f"the state is stale: none for {now - self.heard_at:.2f} s"
        if now - self._imu_changed_at > STALE_AFTER:
            return "the state is stale: the IMU is frozen"
        if armed and now - self._joints_changed_at > STALE_AFTER:  # limp joints may well be still
            return "the state is stale: the joint sensors are frozen"
        if armed and len(self._misses) == MISSED_TICKS and now - self._misses[0] <= MISSED_WITHIN:
            return f"missed deadlines: {MISSED_TICKS} control periods within {MISSED_WITHIN:g} s"
        if not self._sound:
            return "the state is not finite, or its orientation is not a rotation"
        if not may_lie and reading.tilt > skill.hardware.max_tilt:
            return f"tilt of {reading.tilt:.2f} rad, over {skill.hardware.max_tilt:g}"
        disagreement = self.sensors.disagreement if armed else None
        return self._joint_fault(reading, skill, now) or self.sensors.frozen or disagreement

    def _joint_fault(self, reading: RobotState, skill: Skill, now: float) -> str | None:
        names = skill.joints
        if reading.motor_error is not None and reading.motor_error.any():
            joint = reading.motor_error.argmax()
            return f"the motor of {names[joint]} reports error {reading.motor_error[joint]:#x}"
        beyond = np.maximum(skill.low - reading.joint_pos, reading.joint_pos - skill.high)
        joint = beyond.argmax()
        if beyond[joint] > RANGE_MARGIN:
            return f"{names[joint]} reads {reading.joint_pos[joint]:.2f} rad, far beyond its range"
        speed = np.abs(reading.joint_vel)
        joint = speed.argmax()
        most = skill.hardware.max_joint_speed
        if speed[joint] > most:
            return f"speed of {speed[joint]:.1f} rad/s in {names[joint]}, over {most:g}"
        if now > self._too_fast_at.min() - 1e-6:
            joint = self._too_fast_at.min(axis=0).argmin()
            rating = skill.speed_limit[joint]
            return f"speed of {speed[joint]:.1f} rad/s in {names[joint]}, over its rated {rating:g}"
        return None
