"""Getting up. A fallen robot straightens out, and then follows the clip that begins most as it lies.

The clips are left-right symmetric, begin in one pose, and end by standing up from a squat.
List `clock` first among the observations.
"""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.controller import LAST_ACTION, Controller, Readings
from twinstep.env.task import Event, Signal, TermEnv
from twinstep.env.terms.playback import TICKS, Table, frame_of, table
from twinstep.env.terms.rewards import closeness
from twinstep.errors import require
from twinstep.mirror import VECTOR, Mirror
from twinstep.motion.clip import Array
from twinstep.motion.reference import Reference
from twinstep.robot import Robot
from twinstep.robot.legs import offsets_to_move
from twinstep.sim import Scene

STRAIGHTEN_SECONDS = 1.3
STAND_SECONDS = 1.8
"""The last part of a clip, in which only the feet are on the floor."""
_MOVING_SHARE = 0.7  # of the time for straightening. In the rest, a robot on its side rolls over
_CHOICE = "rise"
_FIRST_POSE = "first_pose"
_FALLS = 128
_FALL_TICK = 0.01
_DROP_SECONDS = 1.2
_TOPPLE_SECONDS = 3.0


def _downs(reference: Reference) -> Array:
    return rotations.down(torch.from_numpy(reference.root_quats())).numpy()


def _first_downs(reference: Reference) -> Array:
    return np.asarray(_downs(reference)[reference.bounds()[:, 0].astype(int)].T)


def _heights(reference: Reference) -> Array:
    return reference.poses()[:, 2:3]


def _seconds_left(reference: Reference) -> Array:
    ticks = np.concatenate([np.arange(last - first, -1, -1) for first, last in reference.bounds()])
    return np.asarray(ticks[:, None] * reference.dt)


def _wanted(controller: Controller, which: Table, choice: Tensor, ticks: Tensor) -> Tensor:
    """A row of a table, for these values of the policy's memory."""
    played = (ticks - round(STRAIGHTEN_SECONDS / controller.task.control_dt)).clamp(min=1)
    return table(controller, which).index_select(0, frame_of(controller, choice, played))


def _look_up(readings: Readings, which: Table) -> Tensor:
    return _wanted(readings.controller, which, readings.latest(_CHOICE), readings.latest(TICKS))


def _true(env: TermEnv, which: Table) -> Tensor:
    return _wanted(env.controller, which, env.memory(_CHOICE), env.memory(TICKS))


def clock(readings: Readings) -> Signal:
    """The clip that it follows, how far it has come, and how high the base should be."""
    before = readings.recall(TICKS, 1)
    ticks = readings.keep(TICKS, before + 1)
    joint_pos = readings["joint_pos"]
    readings.keep(
        _FIRST_POSE, torch.where(before == 0, joint_pos, readings.recall(_FIRST_POSE, joint_pos.shape[1]))
    )
    likeness = rotations.down(readings["imu_quat"]) @ table(readings.controller, _first_downs)
    best = likeness[:, :1]
    nearest = torch.zeros_like(best)
    for index, other in enumerate(likeness.split(1, 1)):
        nearest = torch.where(other > best, float(index), nearest)
        best = torch.maximum(best, other)
    straightened = (ticks * (readings.dt / STRAIGHTEN_SECONDS)).clamp(max=1)
    choice = readings.keep(_CHOICE, torch.where(straightened < 1, nearest, readings.recall(_CHOICE, 1)))
    values = [choice, straightened, _look_up(readings, _seconds_left), _look_up(readings, _heights)]
    return Signal(torch.cat(values, 1), Mirror.flip(1, 1, 1, 1))


def lean_error(readings: Readings) -> Signal:
    return Signal(rotations.down(readings["imu_quat"]) - _look_up(readings, _downs), VECTOR)


def joint_errors(readings: Readings) -> Signal:
    controller = readings.controller
    errors = readings["joint_pos"] - rise(readings)
    return Signal(errors.index_select(1, controller.driven_index), controller.action_mirror)


def rise(readings: Readings) -> Tensor:
    """A centre for `Actions`: from the angles at the first tick into the clip."""
    share = (readings.latest(TICKS) * (readings.dt / (_MOVING_SHARE * STRAIGHTEN_SECONDS))).clamp(max=1)
    first = readings.latest(_FIRST_POSE)
    return first + share.square() * (3 - 2 * share) * (_look_up(readings, Reference.smooth_joints) - first)


@dataclass(frozen=True)
class Fallen(Event):
    """Starts where a limp robot comes to rest, after it was dropped or knocked over."""

    on_feet: float = 0.3
    """The share of episodes that start in a clip's last part instead, since balance takes most practice."""
    seed: int = 0
    """Of the falls, which are simulated once."""
    duration: float = 8.0
    """Seconds by which it stands, as the policy file tells the runtime."""

    def __post_init__(self) -> None:
        require(
            0 <= self.on_feet <= 1 and self.seed >= 0, "Use an on_feet between 0 and 1, and a seed from 0 up."
        )

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        controller = env.controller
        scene = env.scene
        falls = controller.table(("falls", self.seed), lambda: fallen_poses(scene, self.seed))
        draws = env.random.uniform(env.num_envs, 4)
        lying = falls.index_select(0, (draws[:, 0] * _FALLS).long())
        bounds = table(controller, Reference.bounds)
        choice = (draws[:, 1:2] * len(bounds)).floor()
        first, last = bounds.index_select(0, choice[:, 0].long()).split(1, 1)
        frame = (last - draws[:, 2:3] * (STAND_SECONDS / env.dt)).floor().clamp(min=0)
        pose = table(controller, Reference.poses).index_select(0, frame[:, 0].long())
        squatting = torch.cat([pose[:, :7], pose[:, 7:] @ env.sim_to_robot.T], 1)
        late = draws[:, 3:] < self.on_feet
        env.start.qpos.copy_(torch.where(late, squatting, lying))
        env.start.memory[TICKS] = late * (frame - first + round(STRAIGHTEN_SECONDS / env.dt))
        env.start.memory[_CHOICE] = late * choice

    def finished(self, env: TermEnv) -> Tensor:
        return env.memory(TICKS)[:, 0] * env.dt > env.task.episode_seconds

    def describe(self) -> dict[str, Any]:
        return {"duration": self.duration}


def fallen_poses(scene: Scene, seed: int) -> Array:
    """They take seconds to simulate, so a robot's environments share them."""
    key = (fallen_poses, seed, scene.physics.welded)
    if key not in scene.robot.derived:
        random = np.random.default_rng(seed)
        scene.robot.derived[key] = [_fall(scene, random, index % 3) for index in range(_FALLS)]
    return np.array(scene.robot.derived[key])


def _fall(scene: Scene, random: np.random.Generator, kind: int) -> Array:
    """Pushed over where it stood, dropped level from any side, or dropped curled up, so that it stays on its side."""
    model = scene.model
    robot = scene.robot
    data = mujoco.MjData(model)
    data.qpos = scene.start_qpos
    angle = random.uniform(0, 2 * np.pi) if kind < 2 else np.pi * random.integers(2)
    way = np.array([np.cos(angle), np.sin(angle)])
    if kind:
        data.qpos[2:7] = [0.6 * robot.standing_height, *np.r_[1, way, 0] / 2**0.5]
        offsets = random.uniform(-0.4, 0.4, len(robot.motors))
        if kind == 2:
            curl = robot.standing_height * random.uniform([0.1, 0, 0.1], [0.4, 0, 0.4])
            offsets = offsets / 2 + sum(
                offsets_to_move(robot, foot, tuple(curl)) for foot in robot.roles.feet
            )
        for name in set(scene.joints) & set(robot.motors):
            joint = data.joint(name)
            joint.qpos = np.clip(joint.qpos + offsets[robot.joints().index(name)], *robot.joint_range(name))
    else:
        data.qvel[:2] = way * random.uniform(0.5, 2.5)
    driven = model.jnt_qposadr[model.actuator_trnid[:, 0]]
    for _ in range(round((_DROP_SECONDS if kind else _TOPPLE_SECONDS) / _FALL_TICK)):
        data.ctrl = data.qpos[driven]  # which leaves little but the servos' damping
        mujoco.mj_step(model, data, max(1, round(_FALL_TICK / model.opt.timestep)))
    return np.array(data.qpos)


def sole_middle(robot: Robot) -> float:
    """How far it is ahead of the ankles."""
    ankles = [robot.standing_position(foot)[0] for foot in robot.roles.feet]
    return float(robot.standing.geom_xpos[robot.soles(), 0].mean() - np.mean(ankles))


def _errors(env: TermEnv) -> tuple[Tensor, Tensor, Tensor]:
    """Of the base's height; of its lean, squared; and from the middle of the soles to the capture point."""
    state = env.state
    robot = env.task.robot
    height = state.base_height - _true(env, _heights)[:, 0]
    lean = (state.projected_gravity_b - _true(env, _downs)).square().sum(1)
    soles = state.foot_pos + rotations.rotate(state.foot_quat, env.constant([sole_middle(robot), 0.0, 0.0]))
    centre = env.sim.data["subtree_com"][:, env.scene.body_index(robot.roles.base)]
    capture = centre + 0.1 * state.root.lin_vel - soles.mean(1)
    return height, lean, rotations.unturn(rotations.heading(state.base_quat), capture[:, :2])


def true_errors(env: TermEnv) -> Signal:
    """For the critic."""
    height, _, capture = env.state.once(_errors)
    return Signal(torch.cat([height[:, None], capture], 1), Mirror.flip(1, 1, -1))


def height(env: TermEnv, tolerance: float = 0.1) -> Tensor:
    return closeness(env.state.once(_errors)[0].square(), tolerance)


def lean(env: TermEnv, tolerance: float = 0.4) -> Tensor:
    return closeness(env.state.once(_errors)[1], tolerance)


def balance(env: TermEnv, tolerance: float = 0.06) -> Tensor:
    """Once it should be on its feet, its weight is over them and they are flat on the floor."""
    on_feet = _true(env, _seconds_left)[:, 0] < STAND_SECONDS
    off = env.state.once(_errors)[2].square().sum(1) + env.state.foot_height.square().sum(1)
    return on_feet * closeness(off, tolerance)


def posture(env: TermEnv, tolerance: float = 0.6) -> Tensor:
    """Once the clip is over, it stands still in the default pose, from which a walker can take over."""
    over = _true(env, _seconds_left)[:, 0] == 0
    offsets = env.state.joint_pos - env.controller.default_pose
    return over * closeness(offsets.square().sum(1) + 0.05 * env.state.joint_vel.square().sum(1), tolerance)


def haste(env: TermEnv, speed: float = 5.0) -> Tensor:
    """By how much joints turn faster than `speed`, summed."""
    return (env.state.joint_vel.abs() - speed).clamp(0, 10).sum(1)


def departure(env: TermEnv) -> Tensor:
    """Keeps the targets to the clip, unless the robot needs others."""
    return env.memory(LAST_ACTION).square().sum(1)


def strayed(env: TermEnv, height: float = 0.25, lean: float = 1.0) -> Tensor:
    """After a second in the clip."""
    height_error, lean_error, _ = env.state.once(_errors)
    begun = env.memory(TICKS)[:, 0] * env.dt > STRAIGHTEN_SECONDS + 1
    return begun & ((height_error.abs() > height) | (lean_error > lean**2))
