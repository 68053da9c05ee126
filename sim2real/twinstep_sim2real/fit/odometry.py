"""A walking robot's state, with the height and velocity that no sensor gives, from the feet on the ground."""

import mujoco
import numpy as np

from twinstep.robot import Robot
from twinstep.robot.description import lowest_point
from twinstep_sim2real.fit.recording import Array
from twinstep_sim2real.fit.windows import Window

DOUBT = np.array([0.003, 0.1, 0.1, 0.1])
"""Of that height and velocity."""
_SINKING = 0.002  # m, of a loaded sole into MuJoCo's floor
_SHARING = 0.001  # m above the lowest sole at which another counts for 1/e as much
_AROUND = np.array(
    [0, -0.04, -0.02, 0.02, 0.04]
)  # s; the median over these ignores a foot that is just landing


def height_and_velocity(robot: Robot, windows: list[Window]) -> Array:
    """Of the base at each window's start, if the lowest soles rest on a level floor."""
    model = robot.model
    data = mujoco.MjData(robot.model)
    soles = robot.soles()
    order = [robot.joints().index(model.joint(index).name) for index in range(1, model.njnt)]
    found = np.zeros((len(windows), len(_AROUND), 4))
    jacobian = np.zeros((3, model.nv))
    for window, rows in zip(windows, found, strict=True):
        each = window.recording
        assert each.imu_quat is not None
        assert each.imu_gyro is not None
        samples = (window.first + _AROUND / each.interval).round().astype(int).clip(0, len(each.time) - 1)
        for sample, row in zip(samples, rows, strict=True):
            data.qpos[:3] = 0
            data.qpos[3:7] = each.imu_quat[sample]
            data.qpos[7:] = each.angles[sample, order]
            data.qvel[3:6] = each.imu_gyro[sample]
            data.qvel[6:] = each.velocities[sample, order]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            heights = np.array([lowest_point(model, data, sole) for sole in soles])
            shares = np.exp((heights.min() - heights) / _SHARING)
            row[0] = -heights.min() - _SINKING
            for sole, share in zip(soles, shares / shares.sum(), strict=True):
                if share > 0.01:
                    mujoco.mj_jacGeom(model, data, jacobian, None, sole)
                    row[1:] -= share * (jacobian @ data.qvel)
    return np.column_stack([found[:, 0, 0], np.median(found[..., 1:], 1)])


def rise_per_offset(robot: Robot, windows: list[Window]) -> Array:
    """Windows × joints: how much higher the base starts, on the same soles, if an encoder reads 1 rad high."""
    model = robot.model
    data = mujoco.MjData(model)
    soles = robot.soles()
    joints = [model.joint(name) for name in robot.motors]
    dofs = [joint.dofadr[0] for joint in joints]
    rises = np.zeros((len(windows), len(joints)))
    jacobian = np.zeros((3, model.nv))
    for window, rise in zip(windows, rises, strict=True):
        assert window.recording.imu_quat is not None
        data.qpos[3:7] = window.recording.imu_quat[window.first]
        data.qpos[[joint.qposadr[0] for joint in joints]] = window.recording.angles[window.first]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        heights = np.array([lowest_point(model, data, sole) for sole in soles])
        shares = np.exp((heights.min() - heights) / _SHARING)
        for sole, share in zip(soles, shares / shares.sum(), strict=True):
            mujoco.mj_jacGeom(model, data, jacobian, None, sole)
            rise += share * jacobian[2, dofs]
    return rises
