"""Limb kinematics around the default pose."""

import copy

import mujoco
import numpy as np
from numpy.typing import NDArray

from twinstep.errors import require
from twinstep.robot.description import Robot

_DAMPING = 1e-4
_ITERATIONS = 50


def offsets_to_move(robot: Robot, foot: str, shift: tuple[float, ...], yaw: float = 0) -> NDArray[np.float64]:
    """Offsets of all joints from the default pose that shift and turn a level foot, or come nearest."""
    model = robot.model
    data = copy.copy(robot.standing)
    joints = [name for name in robot.chain(foot) if name in robot.joints("leg")]
    body = data.body(foot)
    columns = [model.joint(name).dofadr[0] for name in joints]
    rows = [model.joint(name).qposadr[0] for name in joints]
    goal_pos = body.xpos + shift
    goal_quat = np.zeros(4)
    mujoco.mju_mulQuat(goal_quat, np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]), body.xquat)
    # Position comes first, for legs that lack a joint to keep the foot level.
    weights = np.repeat([1, 0.1], 3)
    jacobian = np.zeros((6, model.nv))
    turn = np.zeros(3)
    for _ in range(_ITERATIONS):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacBody(model, data, jacobian[:3], jacobian[3:], body.id)
        mujoco.mju_subQuat(turn, goal_quat, body.xquat)
        error = weights * np.r_[goal_pos - body.xpos, body.xmat.reshape(3, 3) @ turn]
        slope = weights[:, None] * jacobian[:, columns]
        change = np.linalg.solve(slope.T @ slope + _DAMPING * np.eye(len(joints)), slope.T @ error)
        data.qpos[rows] += change.clip(-0.2, 0.2)
    return np.array([data.joint(name).qpos[0] - motor.default for name, motor in robot.motors.items()])


def beats(robot: Robot) -> list[float]:
    """1 for a foot that swings in the first half of a gait's cycle, and -1 in the second. Diagonals share one."""
    feet = robot.role("feet")
    require(len(feet) % 2 == 0, f"This needs feet in pairs, and {robot.name} has {len(feet)}.")
    return [(-1.0) ** (index + index // 2) for index in range(len(feet))]


def foot_jacobian(robot: Robot, foot: str, axes: int = 2) -> NDArray[np.float64]:
    """The foot's velocity along the base's first `axes`, per unit of base spin and of each joint's speed."""
    model = robot.model
    data = copy.copy(robot.standing)
    mujoco.mj_comPos(model, data)
    jacobian = np.zeros((3, model.nv))
    mujoco.mj_jacBody(model, data, jacobian, None, model.body(foot).id)
    spin = model.body(robot.roles.base).dofadr[0] + np.arange(3, 6)
    return jacobian[:axes, [*spin, *(model.joint(name).dofadr[0] for name in robot.joints())]].T


def arm_joints(robot: Robot) -> list[list[str]]:
    """Of the shoulder and the elbow, for each hand, from the torso outwards. Any further out are the wrist's."""
    chains = [
        [name for name in robot.chain(hand) if name in robot.joints("arm")] for hand in robot.roles.hands
    ]
    return [chain[:4] for chain in chains if chain]


def arm_moves(robot: Robot) -> NDArray[np.float64]:
    """A row of ±1 by actuator for each move of each arm: swinging forward, bending, and going outwards."""
    moves = np.zeros((3, 2, len(robot.actuators)))
    for side, chain in enumerate(arm_joints(robot)[:2]):
        hand = robot.standing_position(robot.roles.hands[side])
        ways = ((chain[:3], (1, 0, 0)), (chain[3:], (1, 0, 1)), (chain[:3], (0, 1 - 2 * side, 0)))
        for move, (names, direction) in enumerate(ways):
            joints = map(robot.standing.joint, names)
            effects = [np.cross(joint.xaxis, hand - joint.xanchor) @ direction for joint in joints]
            if effects:
                best = int(np.abs(effects).argmax())
                moves[move, side, robot.actuators.index(names[best])] = np.sign(effects[best])
    return moves.reshape(6, -1)
