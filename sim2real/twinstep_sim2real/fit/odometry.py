"""The base's height and velocity, which no sensor gives, from the feet that are on the ground."""

import mujoco
import numpy as np

from twinstep.robot.description import lowest_point
from twinstep_sim2real.fit.recording import Array

SINKING = 0.002  # m, of a loaded sole into MuJoCo's floor
_SHARING = 0.001  # m above the lowest sole at which another counts for 1/e as much


def put_on_ground(model: mujoco.MjModel, qpos: Array, qvel: Array) -> None:
    """In each row, set the height and velocity at which the lowest soles rest on the floor."""
    data, jacobian = mujoco.MjData(model), np.zeros((3, model.nv))
    soles = np.flatnonzero((model.geom_conaffinity > 0) & (model.geom_bodyid > 0))
    qpos[:, :3] = qvel[:, :3] = 0
    for position, velocity in zip(qpos, qvel, strict=True):
        data.qpos[:] = position
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        heights = np.array([lowest_point(model, data, sole) for sole in soles])
        shares = np.exp((heights.min() - heights) / _SHARING)
        slip = np.zeros(3)
        for sole, share in zip(soles, shares / shares.sum(), strict=True):
            mujoco.mj_jacGeom(model, data, jacobian, None, sole)
            slip += share * (jacobian @ velocity)
        position[2], velocity[:3] = -heights.min() - SINKING, -slip
