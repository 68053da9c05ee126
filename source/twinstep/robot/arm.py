"""An arm with a gripper, in the terms that tabletop tasks use.

A pose is (azimuth, reach, height, pitch, roll, jaw): where the grasp site is in cylindrical coordinates
about the first joint, how far the gripper points down, how it is turned about that direction, and how open
it is. At no roll, the fingers close along the reach.
"""

import math

import torch
from torch import Tensor

from twinstep.robot.description import Robot
from twinstep.robot.gripper import GRASP_SITE, Gripper, gripper_of
from twinstep.robot.kinematics import Chain, Planar, is_planar

__all__ = ["GRASP_SITE", "USUAL_REACH", "Arm"]
USUAL_REACH = 0.195
"""The middle of an SO-101's table."""


class Arm:
    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self.planar = is_planar(robot)
        self._kinematics = Planar(robot) if self.planar else Chain(robot)
        self.reach = USUAL_REACH
        """Of the middle of its table. Larger arms have theirs under the default pose."""
        if not self.planar:
            self.reach = float(self.pose(torch.tensor(list(robot.default_pose.values())))[1])
        self.arc = USUAL_REACH / self.reach
        """Its azimuth for a radian of the SO-101's, to go as far sideways."""
        self.upright_below = 0.07 if len(robot.chain(robot.roles.fingers[1])) <= 6 else math.inf
        """The height up to which the gripper can point straight down. A wrist of two joints soon meets a stop."""

    @property
    def gripper(self) -> Gripper:
        return gripper_of(self._robot)

    def unrest(self, joints: tuple[str, ...]) -> list[float]:
        """For each joint, a factor on noise in its angle that moves the gripper as far as the SO-101's."""
        if self.planar:
            return [1.0] * len(joints)
        moving = self._robot.chain(self.gripper.palm)
        return [0.7 * self.arc * (name in moving) for name in joints]

    def jaw(self, joints: Tensor) -> Tensor:
        return self._kinematics.jaw(joints)

    def pose(self, joints: Tensor) -> Tensor:
        return self._kinematics.pose(joints)

    def joints(self, pose: Tensor, near: Tensor) -> Tensor:
        """The motors' angles, with the elbow as it is in `near`. A pose out of reach gets the nearest that is not."""
        return self._kinematics.joints(pose, near)

    def swing(self, pose: Tensor) -> Tensor:
        """From a pose's point to the grasp site. The closed form leaves out that a roll carries it round."""
        off_axis = float(self.gripper.frame[0, 3]) * self.planar
        azimuth = pose[..., 0]
        yaw = azimuth + pose[..., 4]
        return off_axis * torch.stack([yaw.cos() - azimuth.cos(), yaw.sin() - azimuth.sin(), 0 * yaw], -1)

    def cylindrical(self, point: Tensor) -> Tensor:
        """Azimuth, reach and height of a point in the world."""
        x = point[..., 0] - self._kinematics.axis[0]
        y = point[..., 1] - self._kinematics.axis[1]
        return torch.stack([torch.atan2(y, x), torch.hypot(x, y), point[..., 2]], -1)

    def point(self, place: Tensor) -> Tensor:
        """The inverse of `cylindrical`. It also takes a whole pose."""
        azimuth = place[..., 0]
        reach = place[..., 1]
        x, y = self._kinematics.axis
        return torch.stack([x + reach * azimuth.cos(), y + reach * azimuth.sin(), place[..., 2]], -1)
