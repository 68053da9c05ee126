"""Replays the logged targets of many windows at once, under a guess at the dynamics."""

import copy
import itertools
import logging
from functools import lru_cache
from typing import Literal

import mujoco
import numpy as np
from mujoco.batch import Batch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from twinstep.errors import TwinstepError, require
from twinstep.evaluation.conditions import FINE_TIME_STEP, JOINT_FRICTION
from twinstep.robot import Robot
from twinstep.sim import Physics, Scene
from twinstep.sim.cpu import keep_log_off_disk
from twinstep.sim.dynamics import Dynamics, JointDynamics, carrier
from twinstep_sim2real.fit.kernel import IMMOVABLE, Kernel, gimbal_path
from twinstep_sim2real.fit.odometry import DOUBT, height_and_velocity, rise_per_offset
from twinstep_sim2real.fit.recording import Array, Mask, resample
from twinstep_sim2real.fit.windows import Window

Sim = Literal["kernel", "cpu"]
Indices = NDArray[np.intp]
ARM_TIME_STEP = 0.005
_AGREEMENT = 1e-4  # rad, between the kernel and MuJoCo in most windows
_INPUTS = int(mujoco.mjtState.mjSTATE_CTRL) | int(mujoco.mjtState.mjSTATE_QFRC_APPLIED)
log = logging.getLogger("twinstep.twin")


def make_replays(
    robot: Robot, windows: list[Window], threads: int, sim: Sim | None = "cpu"
) -> list["Replay"]:
    """Without a `sim`, they run on the kernel where it serves, and otherwise say why not."""

    def kind(window: Window) -> tuple[object, ...]:
        each = window.recording
        rate = round(np.log2(each.interval))
        return each.base, each.speeds is None, rate, each.kp[0].tobytes(), each.kd[0].tobytes()

    groups = itertools.groupby(sorted(windows, key=kind), kind)
    replays = [Replay(robot, list(group), threads) for _, group in groups]
    reasons = set()
    for replay in replays if sim != "cpu" else ():
        try:
            replay.use_kernel()
        except TwinstepError as error:
            reasons.add(str(error).partition(" Use --sim")[0])
    for reason in sorted(reasons):
        require(sim is None, f"{reason} Use --sim cpu.")
        log.info("Using the slower cpu simulator. %s", reason)
    return replays


class Replay:
    """Windows with the same base, sensors and gains.

    Its channels are the joints' angles, their speeds if those were logged, and a walking robot's gyro.
    Few of a hanging robot's joints move at once, so each window keeps only the channels in its `slots`.
    Each window's start is uncertain, by `doubt` along each of the state's `loose` coordinates.
    """

    def __init__(self, robot: Robot, windows: list[Window], threads: int) -> None:
        keep_log_off_disk()
        self.robot = robot
        self.windows = windows
        like = windows[0].recording
        assert like.base
        self.base = like.base
        self._kp = like.kp[0]
        self._kd = like.kd[0]
        self._dt = FINE_TIME_STEP if robot.floats else ARM_TIME_STEP
        self._scene = Scene(robot, Physics(self._dt, joint_friction=JOINT_FRICTION, collisions="feet"))
        self._nominal = self._scene.spec().compile()
        joints = [self._nominal.joint(name) for name in robot.motors]
        self._angles = np.array([joint.qposadr[0] for joint in joints])
        self._dofs = np.array([joint.dofadr[0] for joint in joints])
        self._servos = np.array([self._nominal.actuator(name).id for name in robot.motors])
        self._prepare_model([joint.id for joint in joints])
        self._model = copy.copy(self._nominal)
        self._batch = Batch(self._nominal, len(windows), threads)
        self._scratch = mujoco.MjData(self._model)
        steps = int(max(window.times[-1] for window in windows) / self._dt - 1e-6) + 1
        self._edges = np.arange(steps + 1) * self._dt
        self._read_samples()
        self._read_starts()
        self._base_accelerations = np.stack([self._base_acceleration(window) for window in windows])
        self._targets = lru_cache(2)(self._delayed_targets)
        self._threads = threads
        self._dynamics: Dynamics | None = None
        self.kernel: Kernel | None = None

    def use_kernel(self) -> None:
        """If it has all that the robot needs, builds here and agrees with MuJoCo. Otherwise this raises."""
        some = np.zeros(len(self.windows), bool)
        some[:: -(-len(some) // 8)] = True
        # No parameter is nominal, so that each is compared.
        unusual = JointDynamics(0.8, 0.03, 0.3, 0.1, 0.01)
        dynamics = Dynamics(0.005, 0.1, (0.005, 0.0, 0.0), dict.fromkeys(self.robot.motors, unusual))
        self.kernel = None
        expected = self.errors(dynamics, only=some)
        if self.base == "hanging":
            turning = self._starts[:, self._nominal.nq + 3 : self._nominal.nq + 6]
            self._gimbal = gimbal_path(self._starts[:, 3:7], turning, self._base_accelerations, self._dt)
        self.kernel = Kernel(self._scene.spec(), self.base, self._threads)
        of_angles = self.slots[some, None] < len(self._angles)
        gaps = (np.abs(self.errors(dynamics, only=some) - expected) * of_angles).max((1, 2))
        # Rounding can move a footfall by a step, so some walking windows may part.
        gap = np.median(gaps) if self.base == "walking" else gaps.max()
        if not gap <= _AGREEMENT:
            self.kernel = None
            raise TwinstepError(f"The kernel is {gap:.2g} rad away from MuJoCo.")

    def _prepare_model(self, joints: list[int]) -> None:
        model = self._nominal
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        model.opt.tolerance = 1e-12  # a solver that stops early would drown the finite differences
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        if self.base != "walking":
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        if self.base == "fixed":  # a calibration may put the real stops beyond the model's
            seen = np.vstack([window.recording.angles[window.samples] for window in self.windows])
            low, high = model.jnt_range[joints].T
            model.jnt_range[joints] = np.c_[np.minimum(low, seen.min(0)), np.maximum(high, seen.max(0))]
        self._joints = joints

    def _read_samples(self) -> None:
        like = self.windows[0].recording
        count = len(self._dofs)
        sensed = [like.speeds is not None] * count + [self.base == "walking"] * 3
        speeds = self._nominal.nq + np.r_[self._dofs, 3:6]
        self._channels = np.r_[self._angles, speeds[sensed]]
        shape = len(self.windows), max(len(window.times) for window in self.windows)
        self.times = np.zeros(shape)
        self.observed = np.zeros((*shape, len(self._channels)))
        self.counted = np.zeros(self.observed.shape, bool)
        for row, window in enumerate(self.windows):
            each = window.recording
            end = len(window.times)
            parts = [each.angles, each.speeds, each.imu_gyro if self.base == "walking" else None]
            self.times[row, :end] = window.times
            self.observed[row, :end] = np.hstack([x[window.samples] for x in parts if x is not None])
            telling = np.r_[window.telling, [True] * 3]
            self.counted[row, :end] = np.r_[window.telling, telling[sensed]]
        self.telling = np.array([window.telling for window in self.windows])
        used = self.counted.any(1)
        self.slots = np.argsort(~used, axis=1, kind="stable")[:, : used.sum(1).max(initial=1)]
        self.observed = np.take_along_axis(self.observed, self.slots[:, None], 2)
        self.counted = np.take_along_axis(self.counted, self.slots[:, None], 2)

    def by_channel(self, values: Array | Mask) -> Array:
        """Each channel's sum over all windows and samples, as windows × 1 × slots."""
        sums = np.bincount(self.slots.ravel(), values.sum(1).ravel())
        return np.asarray(sums[self.slots][:, None], float)

    def angles(self, errors: Array) -> list[Array]:
        """Those that these errors stand for. A joint that is not compared has its logged ones."""
        found = list[Array]()
        for window, slots, own in zip(self.windows, self.slots, errors, strict=True):
            every = np.zeros((len(window.times), len(self._channels)))
            every[:, slots] = own[: len(every)]
            found.append(window.recording.angles[window.samples] + every[:, : len(self._angles)])
        return found

    def _read_starts(self) -> None:
        model = self._nominal
        self._starts = np.tile(np.r_[model.qpos0, np.zeros(model.nv)], (len(self.windows), 1))
        qpos = self._starts[:, : model.nq]
        qvel = self._starts[:, model.nq :]
        for row, window in enumerate(self.windows):
            each = window.recording
            first = window.first
            qpos[row, self._angles] = each.angles[first]
            qvel[row, self._dofs] = each.velocities[first]
            if each.imu_quat is not None and each.imu_gyro is not None:
                qpos[row, 3:7] = each.imu_quat[first]
                gyro = each.quiet_gyro if self.base == "hanging" else each.imu_gyro
                qvel[row, 3:6] = gyro[first] * (self.base != "fixed")
        if self.base == "walking":
            self.loose = np.r_[2, model.nq + np.arange(3)]
            self._starts[:, self.loose] = height_and_velocity(self.robot, self.windows)
            self._rises = rise_per_offset(self.robot, self.windows)
            self.doubt = np.tile(DOUBT, (len(qpos), 1))
        else:
            speed = 0.3 if self.windows[0].recording.speeds is None else 0.03
            self.loose = np.r_[self._angles, model.nq + self._dofs]
            self.doubt = np.hstack([0.001 * self.telling, speed * self.telling])

    def _base_acceleration(self, window: Window) -> Array:
        """A hanging base moves as its IMU says, so that the gantry needs no model.

        Differences of the raw gyro would shake the nearest joints loose, and so overstate their friction.
        """
        each = window.recording
        rates = np.zeros((len(self._edges) - 1, 6))
        if self.base == "hanging" and each.imu_quat is not None and each.imu_gyro is not None:
            rows = slice(window.first, window.last + 1)
            times = window.start + self._edges
            rates[:, 3:] = np.diff(resample(times, each.time[rows], each.quiet_gyro[rows]), axis=0) / self._dt
            if each.imu_acc is not None:
                felt = Rotation.from_quat(each.imu_quat[rows], scalar_first=True).apply(each.imu_acc[rows])
                rates[:, :3] = resample(times[1:], each.time[rows], felt) + self._nominal.opt.gravity
        return rates

    def _delayed_targets(self, delay: float) -> Array:
        control = np.zeros((len(self.windows), len(self._edges) - 1, self._model.nu))
        for row, window in zip(control, self.windows, strict=True):
            row[:, self._servos] = window.recording.targets_between(window.start + self._edges - delay)
        return control

    def errors(self, dynamics: Dynamics, nudges: Array | None = None, only: Mask | None = None) -> Array:
        """Windows × samples × slots, zero where not counted. `nudges` move the starts, in units of doubt."""
        rows = np.arange(len(self.windows)) if only is None else np.flatnonzero(only)
        if dynamics is not self._dynamics:
            self._set(dynamics)
        starts = self._starts[rows]
        if self.base == "walking":  # or an offset would seem to be known from how it sinks the feet
            starts[:, 2] += self._rises[rows] @ [dynamics.joint(name).offset for name in self.robot.motors]
        if nudges is not None:
            starts[:, self.loose] += (nudges * self.doubt)[rows]
        control = self._targets(dynamics.delay)[rows]
        place = self.times[rows] / self._dt
        on_step = np.abs(place - place.round()) < 1e-4
        place = np.where(on_step, place.round(), place)
        around = np.stack([np.floor(place), np.ceil(place)]).astype(int).clip(max=control.shape[1])
        stops, index = np.unique(around, return_inverse=True)
        channels = self._channels[self.slots[rows]]
        rollout = self._on_kernel if self.kernel else self._on_mujoco
        states = rollout(rows, starts, control, stops)
        channels += states.shape[2] - starts.shape[1]  # a gimbal has three angles for the quaternion
        states = np.take_along_axis(states, channels[:, None], 2)
        before, after = states[np.arange(len(rows))[:, None], index.reshape(around.shape)].astype(float)
        predicted = before + (after - before) * (place - around[0])[..., None]
        errors: Array = np.nan_to_num(predicted - self.observed[rows], nan=100).clip(-100, 100)
        return errors * self.counted[rows]

    def _on_mujoco(self, rows: Indices, starts: Array, control: Array, stops: Indices) -> Array:
        """Windows × stops × the state, after those numbers of steps."""
        model = self._model
        batch = self._batch
        forces = np.zeros((*control.shape[:2], model.nv))
        if self.base == "hanging":
            forces[..., :6] = IMMOVABLE * self._base_accelerations[rows]
        batch.set_models(model)
        batch.state[:] = 0
        batch.warning[:] = 0
        batch.qpos[rows] = starts[:, : model.nq]
        batch.qvel[rows] = starts[:, model.nq :]
        inputs = np.concatenate([control, forces], 2)
        steps = batch.rollout(control.shape[1], inputs, _INPUTS, ("qpos", "qvel"), rows)
        states: Array = np.concatenate([starts[:, None], np.concatenate(list(steps.values()), 2)], 1)
        return states[:, stops]

    def _on_kernel(self, rows: Indices, starts: Array, control: Array, stops: Indices) -> Array:
        assert self.kernel
        qpos, qvel = np.hsplit(starts, [self._model.nq])
        if self.base == "hanging":
            pose, speeds, accelerations = (each[rows] for each in self._gimbal)
            qpos = np.c_[pose, qpos[:, 7:]]
            qvel = np.c_[speeds, qvel[:, 6:]]
            control = np.concatenate([control, accelerations], 2)
        return self.kernel.rollout(self._model, qpos, qvel, control, stops)

    def _set(self, dynamics: Dynamics) -> None:
        """As `Scene` would build it, without compiling again."""
        self._dynamics = dynamics
        model = self._model
        nominal = self._nominal
        joints = zip(self.robot.motors, self._joints, self._angles, self._dofs, self._servos, strict=True)
        for index, (name, joint, angle, dof, servo) in enumerate(joints):
            own = dynamics.joint(name)
            kp, kd = own.servo(self._kp[index], self._kd[index])
            model.actuator_gainprm[servo, 0] = kp
            model.actuator_biasprm[servo, 1:3] = (-kp, -kd)
            model.dof_armature[dof] = nominal.dof_armature[dof] if own.armature is None else own.armature
            model.dof_frictionloss[dof] = JOINT_FRICTION if own.friction is None else own.friction
            model.dof_damping[dof] = nominal.dof_damping[dof] + max(own.damping, 0)
            model.qpos0[angle] = nominal.qpos0[angle] + own.offset
            model.jnt_range[joint] = nominal.jnt_range[joint] + own.offset * (self.base != "fixed")
        body = model.body(carrier(self.robot)).id
        model.body_mass[body] = nominal.body_mass[body] + dynamics.payload
        model.body_ipos[body] = nominal.body_ipos[body] + dynamics.com_shift
        base = slice(0, 6 * self.robot.floats)
        model.dof_armature[base] = 0
        mujoco.mj_setConst(model, self._scratch)
        model.dof_armature[base] = 0 if self.base == "walking" else IMMOVABLE
