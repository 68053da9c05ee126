"""A replay's rollouts on the compiled kernel.

It runs the kernel's step itself, since a simulator has a fixed number of worlds and works out MuJoCo's
constants for each. Here all the worlds share one model, and a probe needs only some of them.
"""

from functools import lru_cache

import mujoco
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from twinstep.compile.build import Library
from twinstep.compile.physics.step import step_program
from twinstep.errors import require
from twinstep.sim.backends import require_support
from twinstep.sim.base import FIELDS
from twinstep_sim2real.fit.recording import Array, Base

IMMOVABLE = 1e6  # inertia of a base that is to follow its IMU, whatever the limbs do
_VARIED = (
    *("actuator_biasprm", "actuator_gainprm", "body_invweight0", "body_ipos", "body_mass"),
    *("dof_armature", "dof_damping", "dof_frictionloss", "dof_invweight0", "jnt_range", "qpos0"),
)
_GIMBAL = (
    *((mujoco.mjtJoint.mjJNT_SLIDE, axis) for axis in np.eye(3)),
    *((mujoco.mjtJoint.mjJNT_HINGE, axis) for axis in np.eye(3)[::-1]),
)
_GRAIN = 8  # worlds, to a multiple of which a batch is filled up


class Kernel:
    """For a scene with this kind of base. It raises `TwinstepError` if the kernel lacks something."""

    def __init__(self, spec: mujoco.MjSpec, base: Base, threads: int) -> None:
        self._model = _kernel_model(spec, base)
        require_support("kernel", self._model)
        require(not (self._model.neq or self._model.ntendon), "The kernel cannot offset coupled joints.")
        self._program = step_program(self._model, _VARIED)
        self._threads = threads
        self._worlds = lru_cache(32)(self._make_worlds)

    def _make_worlds(self, count: int) -> tuple[Library, dict[str, torch.Tensor]]:
        blank = mujoco.MjData(self._model)
        shapes = {name: getattr(blank, name).shape for name in (*FIELDS, "qacc_warmstart")}
        shapes |= {name: getattr(self._model, name).shape for name in _VARIED}
        tensors = {name: torch.zeros(count, *shape, dtype=torch.float32) for name, shape in shapes.items()}
        tensors["diverged"] = torch.zeros(count, dtype=torch.bool)
        return Library([self._program], count, self._threads), tensors

    def rollout(
        self, model: mujoco.MjModel, qpos: Array, qvel: Array, control: Array, stops: NDArray[np.intp]
    ) -> Array:
        """Worlds × stops × the state, after these rising numbers of steps under this model's parameters.

        A hanging base's state and controls are those of `gimbal_path`.
        """
        count = len(qpos)
        library, tensors = self._worlds(-(-count // _GRAIN) * _GRAIN)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        for name in _VARIED:
            own = getattr(self._model, name).copy()
            theirs = getattr(model, name)
            shared = min(len(own), len(theirs))
            # A gimbal's joints come first, and its motors last.
            part = slice(shared) if name.startswith("actuator") else slice(-shared, None)
            own[part] = theirs[part]
            if name == "qpos0" and len(own) < len(theirs):
                own[:6] = 0
            arrays[name][:] = own
        rows = np.arange(len(arrays["qpos"])).clip(max=count - 1)
        arrays["qpos"][:] = qpos[rows]
        arrays["qvel"][:] = qvel[rows]
        arrays["qacc_warmstart"][:] = 0
        states = np.empty((count, len(stops), qpos.shape[1] + qvel.shape[1]), np.float32)
        for index, (begin, end) in enumerate(zip([0, *stops[:-1].tolist()], stops.tolist(), strict=True)):
            if end > begin:
                ctrl = np.ascontiguousarray(control[rows, begin:end], np.float32)
                library.run("step", tensors | {"ctrl": torch.from_numpy(ctrl)}, end - begin)
            states[:, index, : qpos.shape[1]] = arrays["qpos"][:count]
            states[:, index, qpos.shape[1] :] = arrays["qvel"][:count]
        return states


def _kernel_model(spec: mujoco.MjSpec, base: Base) -> mujoco.MjModel:
    """The kernel takes no applied forces, so a hanging base gets a gimbal with motors for its free joint."""
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    if base != "walking":
        spec.option.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL  # without contacts, any will do
        for pair in list(spec.pairs):
            spec.delete(pair)
        for geom in spec.geoms:
            geom.contype = 0
            geom.conaffinity = 0
    if base == "hanging":
        free = next(joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE)
        body = free.parent
        body.quat = [1, 0, 0, 0]
        spec.delete(free)
        for index, (kind, axis) in enumerate(_GIMBAL):
            name = f"twinstep_gimbal_{index}"
            joint = body.add_joint(name=name, type=kind, axis=axis, limited=mujoco.mjtLimited.mjLIMITED_FALSE)
            motor = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            motor.gear[0] = IMMOVABLE
    model = spec.compile()
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    return model


def gimbal_path(quat: Array, gyro: Array, accelerations: Array, dt: float) -> tuple[Array, Array, Array]:
    """A gimbal's first positions and speeds, and its accelerations, that follow a free base in each world."""
    spins = gyro[:, None] + dt * accelerations[..., 3:].cumsum(1)
    start = Rotation.from_quat(quat, scalar_first=True)
    turns = [start * Rotation.from_rotvec(-dt * gyro), start]
    for spin in np.moveaxis(spins, 1, 0):
        turns.append(turns[-1] * Rotation.from_rotvec(dt * spin))
    angles = np.unwrap(np.stack([each.as_euler("ZYX", suppress_warnings=True) for each in turns], 1), axis=1)
    rates = np.diff(angles, axis=1) / dt
    still = np.zeros((len(quat), 3))
    control = np.concatenate([accelerations[..., :3], np.diff(rates, axis=1) / dt], 2)
    return np.c_[still, angles[:, 1]], np.c_[still, rates[:, 0]], control
