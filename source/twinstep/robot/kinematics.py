"""Between an arm's joints and its pose. Both kinds are plain tensor operations, which a policy file can hold."""

import math

import mujoco
import numpy as np
import torch
from torch import Tensor

from twinstep.errors import require
from twinstep.robot.description import Robot
from twinstep.robot.gripper import GRASP_SITE, OPEN, SHUT, Array, gripper_of

_PLANAR_AXES = ((0, 0, -1), (0, 1, 0), (0, 1, 0), (0, 1, 0))
_ITERATIONS = 3
_LEVER = 0.1  # metres that count as much as a radian
_DAMPING = 0.01  # metres
_HOMING = 0.05  # of the way to the default pose, in each iteration, for joints that are to spare


def is_planar(robot: Robot) -> bool:
    """Whether it is built like the SO-101: a pan, three pitches, a roll and a jaw, with a grasp site."""
    data = _at_zero(robot)
    names = robot.joints()
    return bool(
        not robot.floats
        and len(names) == 6
        and len(robot.roles.fingers) == 2
        and list(names) == robot.chain(robot.roles.fingers[1])
        and np.allclose(data.xaxis[:4], _PLANAR_AXES, atol=1e-3)
        and mujoco.mj_name2id(robot.model, mujoco.mjtObj.mjOBJ_SITE, GRASP_SITE) >= 0
    )


def _at_zero(robot: Robot) -> mujoco.MjData:
    data = mujoco.MjData(robot.model)
    mujoco.mj_kinematics(robot.model, data)
    return data


class Planar:
    """In closed form."""

    def __init__(self, robot: Robot) -> None:
        data = _at_zero(robot)
        self.axis = (float(data.xanchor[0, 0]), 0.0)
        points = np.vstack([data.xanchor[1:4], data.site(GRASP_SITE).xpos])[:, [0, 2]] - [self.axis[0], 0]
        links = np.diff(points, axis=0)
        self._shoulder: list[float] = points[0].tolist()
        self._lengths: list[float] = np.hypot(*links.T).tolist()
        self._slopes: list[float] = np.arctan2(links[:, 1], links[:, 0]).tolist()

    def jaw(self, joints: Tensor) -> Tensor:
        return joints[..., 5]

    def pose(self, joints: Tensor) -> Tensor:
        pan, lift, elbow, wrist, roll, jaw = joints.unbind(-1)
        pitches = (lift, lift + elbow, lift + elbow + wrist)
        reach, height = (torch.full_like(pan, start) for start in self._shoulder)
        for length, slope, pitch in zip(self._lengths, self._slopes, pitches, strict=True):
            reach = reach + length * (slope - pitch).cos()
            height = height + length * (slope - pitch).sin()
        return torch.stack([-pan, reach, height, pitches[2], roll, jaw], -1)

    def joints(self, pose: Tensor, near: Tensor) -> Tensor:
        azimuth, reach, height, pitch, roll, jaw = pose.unbind(-1)
        (upper, lower, hand) = self._lengths
        slopes = self._slopes
        out = reach - self._shoulder[0] - hand * (slopes[2] - pitch).cos()
        up = height - self._shoulder[1] - hand * (slopes[2] - pitch).sin()
        cosine = ((out * out + up * up - upper**2 - lower**2) / (2 * upper * lower)).clamp(-1, 1)
        straight = slopes[1] - slopes[0]
        bend = cosine.acos() * torch.where(near[..., 2] < straight, 1.0, -1.0)
        lift = slopes[0] - torch.atan2(up, out) + torch.atan2(lower * bend.sin(), upper + lower * cosine)
        lift = lift - 2 * math.pi * (lift / (2 * math.pi)).round()
        elbow = straight - bend
        return torch.stack([-azimuth, lift, elbow, pitch - lift - elbow, roll, jaw], -1)


class Chain:
    """Any chain of hinges and slides, by damped least squares from the present angles."""

    def __init__(self, robot: Robot) -> None:
        gripper = gripper_of(robot)
        names = robot.chain(gripper.palm)
        require(
            not robot.floats and len(names) >= 5 and list(robot.motors) == [*names, *gripper.motors],
            f"{robot.name} is not an arm with a gripper: a fixed base, five joints or more from there out to "
            "the palm, and then the gripper's, with the motors listed in that order.",
        )
        model = robot.model
        data = _at_zero(robot)
        self._count = len(names)
        self.axis = (float(data.joint(names[0]).xanchor[0]), float(data.joint(names[0]).xanchor[1]))
        twists = np.stack([_twist(model, data, name) for name in names])
        palm = np.eye(4)
        palm[:3] = np.column_stack([data.body(gripper.palm).xmat.reshape(3, 3), data.body(gripper.palm).xpos])
        shut = np.array(gripper.shut)
        constants = {
            "twists": twists,
            "squares": twists @ twists,
            "slides": [float(not twist[:3, :3].any()) for twist in twists],
            "screws": np.stack([twists[:, [2, 0, 1], [1, 2, 0]], twists[:, :3, 3]], 2),
            "zero": [model.qpos0[model.joint(name).qposadr[0]] for name in names],
            "grasp": palm @ gripper.frame,
            "home": [robot.default_pose[name] for name in names],
            "limits": np.array([robot.joint_range(name) for name in names]).T,
            "shut": shut,
            "travel": (np.array(gripper.opened) - shut) / (OPEN - SHUT),
            "identity": np.eye(6),
        }
        on_host = {name: torch.tensor(np.array(x), dtype=torch.float32) for name, x in constants.items()}
        self._constants = {torch.device("cpu"): on_host}

    def _on(self, like: Tensor) -> dict[str, Tensor]:
        if like.device not in self._constants:
            on_host = self._constants[torch.device("cpu")]
            self._constants[like.device] = {name: x.to(like.device) for name, x in on_host.items()}
        return self._constants[like.device]

    def jaw(self, joints: Tensor) -> Tensor:
        own = self._on(joints)
        return SHUT + (joints[..., self._count] - own["shut"][0]) / own["travel"][0]

    def pose(self, joints: Tensor) -> Tensor:
        grasp = self._motions(joints[..., : self._count])[-1] @ self._on(joints)["grasp"]
        closing, _, pointing, place = grasp[..., :3, :].unbind(-1)
        x = place[..., 0] - self.axis[0]
        y = place[..., 1] - self.axis[1]
        azimuth = torch.atan2(y, x)
        outwards, sideways, up = _directions(azimuth)
        pitch = torch.atan2(-pointing[..., 2], (pointing * outwards).sum(-1))
        level = pitch.sin()[..., None] * outwards + pitch.cos()[..., None] * up
        roll = torch.atan2((closing * sideways).sum(-1), (closing * level).sum(-1))
        return torch.stack(
            [azimuth, (x * x + y * y).sqrt(), place[..., 2], pitch, roll, self.jaw(joints)], -1
        )

    def joints(self, pose: Tensor, near: Tensor) -> Tensor:
        own = self._on(pose)
        wanted = self._frame(pose)
        angles = near[..., : self._count] + torch.zeros_like(pose[..., :1])
        for _ in range(_ITERATIONS):
            angles = (angles + self._towards(wanted, angles)).clamp(*own["limits"])
        return torch.cat([angles, own["shut"] + (pose[..., 5:] - SHUT) * own["travel"]], -1)

    def _motions(self, angles: Tensor) -> list[Tensor]:
        """Of each link from where it is at zero, as a product of exponentials."""
        own = self._on(angles)
        turned = angles - own["zero"]
        first = torch.lerp(turned.sin(), turned, own["slides"])[..., None, None]
        second = (1 - turned.cos())[..., None, None]
        motions = list((own["identity"][:4, :4] + first * own["twists"] + second * own["squares"]).unbind(-3))
        for index in range(1, self._count):
            motions[index] = motions[index - 1] @ motions[index]
        return motions

    def _frame(self, pose: Tensor) -> Tensor:
        """The grasp's three axes and its place, as columns."""
        outwards, sideways, up = _directions(pose[..., 0])
        _, reach, height, pitch, roll, _ = pose[..., None].unbind(-2)
        pointing = pitch.cos() * outwards - pitch.sin() * up
        closing = roll.cos() * (pitch.sin() * outwards + pitch.cos() * up) + roll.sin() * sideways
        place = reach * outwards + height * up
        place = torch.stack([place[..., 0] + self.axis[0], place[..., 1] + self.axis[1], place[..., 2]], -1)
        return torch.stack([closing, _cross(pointing, closing), pointing, place], -2)

    def _towards(self, wanted: Tensor, angles: Tensor) -> Tensor:
        own = self._on(angles)
        motions = torch.stack(self._motions(angles), -3)
        grasp = (motions[..., -1, :3, :] @ own["grasp"]).transpose(-1, -2)
        spin, drift = (motions[..., :3, :3] @ own["screws"]).unbind(-1)
        velocity = drift + _cross(spin, grasp[..., 3:, :] - motions[..., :3, 3])
        jacobian = torch.cat([velocity, _LEVER * spin], -1)
        turn = _cross(grasp[..., :3, :], wanted[..., :3, :]).sum(-2) / 2
        error = torch.cat([wanted[..., 3, :] - grasp[..., 3, :], _LEVER * turn], -1)
        homing = _HOMING * (own["home"] - angles)
        error = error - (homing[..., None] * jacobian).sum(-2)
        normal = jacobian.transpose(-1, -2) @ jacobian + _DAMPING**2 * own["identity"]
        step = homing + (jacobian * _solve(normal, error, own["identity"])[..., None, :]).sum(-1)
        return step / (2 * step.abs().amax(-1, keepdim=True)).clamp(min=1)


def _twist(model: mujoco.MjModel, data: mujoco.MjData, name: str) -> Array:
    """A joint's motion as a 4 × 4 matrix, in the world frame with the arm at zero."""
    joint = data.joint(name)
    twist = np.zeros((4, 4))
    if model.joint(name).type[0] == mujoco.mjtJoint.mjJNT_SLIDE:
        twist[:3, 3] = joint.xaxis
    else:
        twist[:3, :3] = np.cross(np.eye(3), joint.xaxis)
        twist[:3, 3] = np.cross(joint.xanchor, joint.xaxis)
    return twist


def _directions(azimuth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Outwards, to the left and up."""
    cos = azimuth.cos()
    sin = azimuth.sin()
    zero = torch.zeros_like(cos)
    return (
        torch.stack([cos, sin, zero], -1),
        torch.stack([-sin, cos, zero], -1),
        torch.stack([zero, zero, zero + 1], -1),
    )


def _cross(first: Tensor, second: Tensor) -> Tensor:
    left, right = torch.broadcast_tensors(first, second)
    return torch.cross(left, right, dim=-1)


def _solve(matrix: Tensor, vector: Tensor, identity: Tensor) -> Tensor:
    """By Gauss-Jordan elimination, since ONNX has no solver. The matrix is positive definite."""
    rows = torch.cat([matrix, vector[..., None]], -1)
    for index in range(len(identity)):
        pivot = rows[..., index, :] / rows[..., index, index, None]
        rows = rows - (rows[..., index] - identity[index])[..., None] * pivot[..., None, :]
    return rows[..., -1]
