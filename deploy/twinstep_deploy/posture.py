"""Judges from its sensors whether a robot lies or stands. Nothing tells its height, or what it touches."""

from collections.abc import Sequence

import numpy as np

from twinstep_deploy.link import RobotState, Vector

LYING_TILT = 1.0  # rad. With less, a robot that sits cannot be told from one that hangs.
STILL_SECONDS = 1.0
STILL_SPEED = 0.5  # rad/s of any joint. Damped limbs go on creeping for many seconds.
STILL_TURN = 0.3  # rad/s of the base, about any axis
# Looser than for leaving a clip, since the only other way out of a rise is to drop a robot that stands.
STANDING_TILT = 0.25  # rad
STANDING_DISTANCE = 0.5  # rad that any joint may be from the walking pose


def is_still(reading: RobotState) -> bool:
    joints_still = np.abs(reading.joint_vel).max() < STILL_SPEED
    return bool(joints_still and np.abs(reading.imu_gyro).max() < STILL_TURN)


def why_not_lying(reading: RobotState, still_for: float) -> str | None:
    if reading.tilt <= LYING_TILT:
        return (
            f"the robot stands, sits or hangs, with a tilt of {reading.tilt:.2f} rad: "
            "lay it flat on the floor, or arm it on the gantry"
        )
    if still_for < STILL_SECONDS:
        return f"the robot has not been still for {STILL_SECONDS:g} s: let go of it, and ask again"
    return None


def why_not_standing(reading: RobotState, pose: Vector, joints: Sequence[str]) -> str | None:
    if reading.tilt > STANDING_TILT:
        return f"it leans by {reading.tilt:.2f} rad"
    return why_not_near(reading.joint_pos, pose, joints)


def why_not_near(angles: Vector, pose: Vector, joints: Sequence[str]) -> str | None:
    distance = np.abs(angles - pose)
    joint = int(distance.argmax())
    if distance[joint] > STANDING_DISTANCE:
        return f"{joints[joint]} is {distance[joint]:.2f} rad from the walking pose"
    return None
