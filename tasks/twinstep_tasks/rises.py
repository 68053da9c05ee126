"""Finds slow ways for a humanoid to get up from its back and from its front, as clips for `get-up`.

Run as `python -m twinstep_tasks.rises ROBOT FOLDER`. The cross-entropy method moves a few keyframes until
the servos alone bring the robot into a balanced squat. From there the clip rises with its weight over its feet.
A clip's joint angles are the servos' targets, and its root goes where they took the robot.
"""

import copy
import sys
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
import torch
import tyro
from torch import Tensor
from tyro.conf import Positional

from twinstep import Actions, Env, Motion, Physics, Reward, Robot, Task, load_robot, save_motion
from twinstep.env.task import Event, TermEnv
from twinstep.env.terms import observations, randomisers, rewards
from twinstep.env.terms.rising import STAND_SECONDS, sole_middle
from twinstep.errors import TwinstepError, require
from twinstep.motion.clip import Array
from twinstep.robot.description import AXES, lowest_point
from twinstep.robot.legs import arm_joints, arm_moves
from twinstep.run.resources import fastest_on_cpu

FPS = 50
KEY_SECONDS = 0.7
_SETTLE_TICKS = 25
_HOLD_TICKS = 30
# Radians from the default pose. Columns: hips, knees and ankles fold; the waist bows; the legs spread at the
# hip, turn out, and roll at the ankle; the arms swing forward, bend, and go outwards.
LYING = (-0.2, -0.3, -0.2, 0.0, 0.2, 0.0, 0.0, 0.0, -0.4, 0.15)
GUESSES = {
    "back": (
        (0.2, -0.3, -0.2, 0.5, 0.3, 0.0, 0.0, -0.8, 1.2, 0.3),
        (1.45, -0.3, -0.4, 0.3, 0.4, 0.3, 0.0, -0.9, -0.4, 0.1),
        (2.0, 0.7, -0.6, 0.5, 0.6, 0.1, -0.2, 1.6, -0.3, 0.7),
        (2.6, 2.6, -0.4, 0.6, 0.65, 0.3, -0.3, 1.9, -0.7, 0.15),
        (2.5, 2.5, 0.7, 0.6, 0.65, 0.0, -0.3, 1.5, -0.7, 0.05),
        (2.3, 2.0, 0.4, 0.5, 0.4, -0.1, -0.3, 1.3, -0.4, -0.1),
    ),
    "front": (
        (-0.3, -0.1, 0.3, -0.4, 0.2, 0.0, 0.2, -0.6, 1.9, 0.1),
        (0.6, 0.7, 0.5, -0.5, 0.6, 0.0, 0.2, 1.0, 0.3, 0.3),
        (1.5, 2.0, 0.7, 0.0, 0.5, 0.3, 0.2, 1.7, -0.2, 0.4),
        (2.1, 2.5, 0.7, 0.6, 0.7, 0.2, -0.2, 1.6, -0.1, 0.4),
        (2.4, 2.0, 0.7, 0.5, 0.7, 0.0, 0.0, 1.9, -0.2, 0.1),
        (2.3, 2.0, 0.4, 0.5, 0.4, -0.1, -0.3, 1.3, -0.4, -0.1),
    ),
}


def find_rise(robot: Robot, side: str, generations: int = 30, worlds: int = 128, seed: int = 0) -> Motion:
    """From the robot's "back" or its "front". Each try is in a world of its own, so the result is not brittle."""
    random = np.random.default_rng(seed)
    mean = np.array(GUESSES[side])
    spread = np.full_like(mean, 0.2)
    task = _trial(robot, side)
    env = Env(task, worlds, sim=fastest_on_cpu(task), seed=seed, auto_reset=False)
    for _ in range(generations):
        tries = mean + spread * random.normal(size=(worlds, *mean.shape))
        scores, _ = _play(env, tries)
        best = tries[np.argsort(-scores)[: worlds // 8]]
        spread += 0.4 * (np.sqrt(np.square(best - mean).mean(0)).clip(0.04) - spread)
        mean = best.mean(0)
    scores, roots = _play(env, np.repeat(mean[None], worlds, 0))
    typical = np.argsort(scores)[worlds // 2]
    require(
        _weight_on_feet(env).median() > 0.7,
        f"No way was found for {robot.name} to get from its {side} into a squat. Try another --seed.",
    )
    targets = _targets(robot, mean[None])[_SETTLE_TICKS:-_HOLD_TICKS, 0]
    squatting = np.hstack([roots[_SETTLE_TICKS:-_HOLD_TICKS, typical], targets])
    frames = np.vstack([squatting, _stand_up(robot, squatting[-1])])
    return Motion(side, FPS, frames[:, :3], frames[:, 3:7], robot.joints(), frames[:, 7:])


def _moves(robot: Robot) -> Array:
    """What each column of a keyframe does to the joints."""
    joints = robot.joints()
    moves = np.zeros((7, len(joints)))

    def turn(row: int, names: list[str], direction: tuple[float, float, float]) -> None:
        for name in names:
            moves[row, joints.index(name)] = np.sign(robot.standing.joint(name).xaxis @ direction)

    for foot, left in zip(robot.role("feet", 2), (1, -1), strict=True):
        leg = [name for name in robot.chain(foot) if name in robot.joints("leg")]
        rolling, pitching, yawing = ([name for name in leg if robot.axis(name) == axis] for axis in AXES)
        require(
            len(pitching) == 3, f"Getting up needs hips, knees and ankles that pitch, unlike {robot.name}'s."
        )
        for row, way in enumerate((-1, 1, -1)):
            turn(row, pitching[row : row + 1], (0, way, 0))
        turn(4, rolling[:1], (left, 0, 0))
        turn(5, yawing, (0, 0, left))
        turn(6, rolling[1:], (-left, 0, 0))
    turn(3, [name for name in robot.joints("waist") if robot.axis(name) == "pitch"], (0, 1, 0))
    return np.vstack([moves, arm_moves(robot).reshape(3, 2, -1).sum(1)])


def _folded_hands(robot: Robot) -> Array:
    """A wrist cannot bear the robot's weight, so the hands turn outwards and the forearms take it."""
    offsets = np.zeros(len(robot.motors))
    for side, (hand, arm) in enumerate(zip(robot.roles.hands, arm_joints(robot), strict=False)):
        last = robot.chain(hand)[-1]
        if last not in arm:
            joint = robot.standing.joint(last)
            outwards = np.cross(joint.xaxis, robot.standing.body(hand).xipos - joint.xanchor)[1] * (
                1 - 2 * side
            )
            offsets[robot.joints().index(last)] = 1.25 * np.sign(outwards)
    return offsets


def _limits(robot: Robot) -> Array:
    """The lowest and highest targets, which leave the stops a little room."""
    ranges = np.transpose([robot.joint_range(name) for name in robot.motors])
    return np.array([ranges[0] + 0.04, ranges[1] - 0.04])


def _targets(robot: Robot, keyframes: Array) -> Array:
    """Ticks × tries × joints, from tries × keyframes × moves."""
    lying = np.broadcast_to(LYING, keyframes[:, :1].shape)
    usual = np.array(list(robot.default_pose.values())) + _folded_hands(robot)
    poses = usual + np.concatenate([lying, keyframes], 1) @ _moves(robot)
    poses = poses.clip(*_limits(robot))
    moving = round(keyframes.shape[1] * KEY_SECONDS * FPS)
    place = np.arange(-_SETTLE_TICKS, moving + _HOLD_TICKS).clip(0, moving) / (KEY_SECONDS * FPS)
    weights = (1 - np.abs(place[:, None] - np.arange(poses.shape[1]))).clip(0)
    for _ in range(30):  # rounds the corners, where a motor would jerk
        weights[1:-1] = (weights[:-2] + weights[1:-1] + weights[2:]) / 3
    return np.asarray(np.tensordot(weights, poses, (1, 1)))


def _play(env: Env, keyframes: Array) -> tuple[Array, Array]:
    """Each try's score, and its root's pose at each tick."""
    env.reset(torch.ones_like(env.terminated))
    scores = torch.zeros(env.num_envs)
    roots = []
    for target in torch.from_numpy(_targets(env.task.robot, keyframes)).float():
        step = env.step_targets(target)
        scores += step.reward - 100.0 * ~step.valid
        roots.append(env.sim.qpos[:, env.scene.root[0]].clone())
    return scores.double().numpy(), torch.stack(roots).double().numpy()


def _trial(robot: Robot, side: str) -> Task:
    return Task(
        robot=robot,
        physics=Physics(time_step=0.01),
        actions=Actions(dict.fromkeys(robot.motors, 1.0)),
        observations={"gravity": observations.gravity},
        rewards={
            "unbalanced": Reward(-20.0, _unbalanced),
            "haste": Reward(-0.3, _haste),
            "saturation": Reward(-1.0, rewards.saturation),
            "self_collision": Reward(-0.3, rewards.self_collision),
        },
        events={
            "start": _Lying(1.0 if side == "front" else -1.0),
            "friction": randomisers.Friction((0.5, 1.2)),
            "mass": randomisers.Mass((-1.0, 2.0)),
            "centre_of_mass": randomisers.CentreOfMass(0.015),
            "shapes": randomisers.ModelField("geom_size", (0.75, 1.0), columns=(0,)),
        },
    )


@dataclass(frozen=True)
class _Lying(Event):
    face_down: float

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        robot = env.task.robot
        root = [0, 0, 0.15 * robot.standing_height, 0.5**0.5, 0, self.face_down * 0.5**0.5, 0]
        pose = _targets(robot, np.zeros((1, 1, len(LYING))))[0, 0]
        angles = [pose[robot.joints().index(name)] for name in env.scene.joints]
        env.start.qpos[:, env.scene.root[0]] = env.constant(root)
        env.start.qpos[:, env.scene.angles] = env.constant(angles)


def _unbalanced(env: TermEnv) -> Tensor:
    """While the last keyframe is held: how far it is from resting on two flat feet, as far apart as usual."""
    state = env.state
    robot = env.task.robot
    holding = env.episode_steps > _SETTLE_TICKS + len(GUESSES["back"]) * KEY_SECONDS * FPS
    centre = env.sim.data["subtree_com"][:, env.scene.body_index(robot.roles.base)]
    off_centre = (centre[:, 0] - state.foot_pos[..., 0].mean(1) - sole_middle(robot)).abs()
    unloaded = (1 - _weight_on_feet(env)).clamp(0, 1)
    tilt = (rewards.foot_tilt(env) + 1e-6).sqrt()
    speed = state.base_lin_vel_b.norm(dim=1)
    low = (0.35 - centre[:, 2] / robot.standing_height).clamp(min=0)
    usual_gap = 2 * float(robot.standing_position(robot.roles.feet[0])[1])
    straddle = (state.foot_pos[:, 0, 1] - state.foot_pos[:, 1, 1] - usual_gap).abs()
    cost: Tensor = 5 * off_centre + straddle + unloaded + 0.5 * (tilt + speed) + 4 * low
    return holding * cost


def _weight_on_feet(env: TermEnv) -> Tensor:
    weight = 9.81 * float(env.task.robot.model.body_mass.sum())
    return env.state.foot_force[..., 2].sum(1) / weight


def _haste(env: TermEnv) -> Tensor:
    state = env.state
    joints = (state.joint_vel.abs() - 3).clamp(min=0).square().sum(1)
    spin = state.base_ang_vel_b.square().sum(1)
    return 0.2 * joints + 0.3 * spin + 5 * state.base_lin_vel_b.square().sum(1)


def _stand_up(robot: Robot, squat: Array) -> Array:
    """Frames from the squat to the default pose. The hips lean the body so that its weight stays over the feet."""
    model = robot.model
    data = copy.copy(robot.standing)
    rows = [model.joint(name).qposadr[0] for name in robot.motors]
    usual = np.array(list(robot.default_pose.values()))
    limits = _limits(robot)
    foot = data.body(robot.roles.feet[0])

    def place(angles: Array) -> float:
        """With level feet on the floor. Returns how far the weight is ahead of the ankles."""
        data.qpos[:7] = [0, 0, 0, 1, 0, 0, 0]
        data.qpos[rows] = angles
        mujoco.mj_kinematics(model, data)
        pitch = np.arctan2(foot.xmat[2], foot.xmat[8])
        data.qpos[3:7] = [np.cos(pitch / 2), 0, -np.sin(pitch / 2), 0]
        mujoco.mj_kinematics(model, data)
        data.qpos[0] = -foot.xpos[0]
        data.qpos[2] = -min(lowest_point(model, data, sole) for sole in robot.soles())
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        return float(data.subtree_com[1, 0] - foot.xpos[0])

    first = place(squat[7:])
    shift = np.r_[squat[:2] - data.qpos[:2], np.zeros(len(squat) - 2)]
    last = place(usual)
    hips, _, ankles = _moves(robot)[:3]
    frames = []
    for time in np.linspace(0, 1, round(STAND_SECONDS * FPS) + 1)[1:]:
        share = time**2 * (3 - 2 * time)
        angles = squat[7:] + share * (usual - squat[7:])
        for _ in range(10):
            behind = first + min(1, 4 * time) * (last - first) - place(angles)
            angles = (angles + behind * (hips + ankles)).clip(*limits)
        frames.append(np.r_[data.qpos[:7], data.qpos[rows]] + shift)
    return np.array(frames)


def main(robot: Positional[str], folder: Positional[Path], seed: int = 0) -> None:
    """Write a robot's rises into a folder, for `twinstep train get-up --robot ROBOT --motion FOLDER`."""
    try:
        for side in GUESSES:
            save_motion(find_rise(load_robot(robot), side, seed=seed), folder / f"{side}.npz")
    except TwinstepError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    tyro.cli(main)
