"""Short rollouts of the training physics from logged states, with the world model's part added."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from twinstep.env.task import Task
from twinstep.env.terms.world_model import Corrections, LearnedPhysics, MotorCurves
from twinstep.sim import ModelParams, Scene, make_simulator
from twinstep_sim2real.fit.odometry import DOUBT, height_and_velocity
from twinstep_sim2real.fit.windows import Window

TICKS = 4
# Probes are large, for single precision and to see past a footfall that moves by a physics step.
_SHIFT_PROBE = 0.004  # rad
_START_PROBE = 0.1
_CORRECTION_PROBE = 0.05


class Slopes(NamedTuple):
    """Windows first. Errors have all ticks' channels in one row, and so have the slopes' second axis."""

    errors: Tensor
    states: Tensor
    """× physics steps × (servo error, speed) × joints, as the curves met them."""
    by_shift: Tensor
    by_correction: Tensor
    by_start: Tensor


class Rollouts:
    """A world for each window. The channels of a tick are joint angles, joint speeds and the base's spin."""

    def __init__(self, task: Task, delay: float, windows: list[Window], threads: int, sim: str) -> None:
        self._scene = scene = Scene(task.robot, task.physics)
        self._substeps = task.substeps
        self._delay = delay
        self._windows = windows
        self.joints = scene.joints
        self._own = own = [task.robot.joints().index(name) for name in scene.joints]

        def logged(name: str) -> np.ndarray:
            return np.stack([getattr(w.recording, name)[w.first : w.last + 1] for w in windows])

        angles = logged("angles")[..., own]
        speeds = logged("speeds")[..., own]
        spin = logged("imu_gyro")
        self._observed = _single(np.concatenate([angles, speeds, spin], 2)[:, 1:])
        base = height_and_velocity(task.robot, windows)
        self._qpos = _single(np.hstack([base[:, :1] * [0, 0, 1], logged("imu_quat")[:, 0], angles[:, 0]]))
        self._qvel = _single(np.hstack([base[:, 1:], spin[:, 0], speeds[:, 0]]))
        self._everywhere = torch.ones(len(windows), dtype=torch.bool)
        self._late: float | None = None
        params = {name: x.numpy() for name, x in self._params(Corrections(len(own))).items()}
        self._sim = make_simulator(scene, len(windows), sim, threads, params=params)

    def errors(self, learned: LearnedPhysics, nudges: Tensor) -> Tensor:
        """Predicted less logged. `nudges` move each start's height and velocity, in units of their doubt."""
        self._correct(learned.corrections)
        return self._from_start(learned.curves, nudges)

    def linearise(self, learned: LearnedPhysics, nudges: Tensor) -> Slopes:
        """The curves stay in the loop while probing, so the slopes are those of the whole model."""
        curves = learned.curves
        visited: list[tuple[Tensor, Tensor]] = []
        self._correct(learned.corrections)
        errors = self._from_start(curves, nudges, visited)
        by_shift = torch.zeros(len(errors), len(visited), len(self.joints), errors.shape[1])
        for step, state in enumerate(visited):
            # From the same cold start of the solver as its probes.
            self._sim.place(self._everywhere, *state)
            unprobed = self._run(curves, step)
            for joint, probe in enumerate(_SHIFT_PROBE * torch.eye(len(self.joints))):
                self._sim.place(self._everywhere, *state)
                change = self._run(curves, step, probe) - unprobed
                by_shift[:, step, joint, -change.shape[1] :] = change / _SHIFT_PROBE
        by_start = self.by_start(learned, nudges)[1]
        seen = [self._servo_state(step, *state) for step, state in enumerate(visited)]
        states = torch.stack([torch.stack(each, 1) for each in seen], 1)
        by_correction = self._by_correction(learned, nudges, errors)
        return Slopes(errors, states, by_shift.flatten(1, 2).mT, by_correction, by_start)

    def by_start(self, learned: LearnedPhysics, nudges: Tensor) -> tuple[Tensor, Tensor]:
        """The errors, and only their slopes in the nudges."""
        errors = self.errors(learned, nudges)
        nudged = [self._from_start(learned.curves, nudges + _START_PROBE * x) for x in torch.eye(len(DOUBT))]
        return errors, (torch.stack(nudged, 2) - errors[..., None]) / _START_PROBE

    def _by_correction(self, learned: LearnedPhysics, nudges: Tensor, errors: Tensor) -> Tensor:
        values = parameters_to_vector(learned.corrections.parameters())
        probed = copy.deepcopy(learned)
        columns = []
        for probe in _CORRECTION_PROBE * torch.eye(len(values)):
            vector_to_parameters(values + probe, probed.corrections.parameters())
            columns.append((self.errors(probed, nudges) - errors) / _CORRECTION_PROBE)
        return torch.stack(columns, 2)

    def _params(self, corrections: Corrections) -> dict[str, Tensor]:
        params = ModelParams.nominal(self._scene, 1)
        corrections.change(params, self._scene, self.joints)
        fields = params.model_fields(self._scene).items()
        return {name: _single(x).expand(len(self._windows), *x.shape[1:]) for name, x in fields}

    def _correct(self, corrections: Corrections) -> None:
        self._sim.set_params(self._everywhere, self._params(corrections))
        if corrections.delay != self._late:
            self._late = corrections.delay
            step = self._scene.model.opt.timestep
            edges = np.arange(TICKS * self._substeps + 1) * step - max(0.0, self._delay + self._late)
            targets = [w.recording.targets_between(w.start + edges)[:, self._own] for w in self._windows]
            self._targets = _single(np.stack(targets, 1))

    def _from_start(
        self, curves: MotorCurves, nudges: Tensor, visited: list[tuple[Tensor, Tensor]] | None = None
    ) -> Tensor:
        moves = nudges * _single(DOUBT)
        qpos = self._qpos.clone()
        qvel = self._qvel.clone()
        qpos[:, 2] += moves[:, 0]
        qvel[:, :3] += moves[:, 1:]
        self._sim.place(self._everywhere, qpos, qvel)
        return self._run(curves, 0, visited=visited)

    def _servo_state(self, step: int, qpos: Tensor, qvel: Tensor) -> tuple[Tensor, Tensor]:
        return self._targets[step] - qpos[:, 7:], qvel[:, 6:]

    def _run(
        self,
        curves: MotorCurves,
        first: int,
        probe: Tensor | float = 0.0,
        visited: list[tuple[Tensor, Tensor]] | None = None,
    ) -> Tensor:
        """As `WorldModel` acts in the environment. It gives the errors of the ticks that end from here on."""
        sim = self._sim
        errors = []
        for step in range(first, len(self._targets)):
            if visited is not None:
                visited.append((sim.qpos.clone(), sim.qvel.clone()))
            targets = self._targets[step] + curves(*self._servo_state(step, sim.qpos, sim.qvel))
            sim.step((targets + probe if step == first else targets)[:, None])
            tick, within = divmod(step, self._substeps)
            if within == self._substeps - 1:
                predicted = torch.cat([sim.qpos[:, 7:], sim.qvel[:, 6:], sim.qvel[:, 3:6]], 1)
                errors.append(predicted - self._observed[:, tick])
        return torch.cat(errors, 1).nan_to_num().clamp(-100, 100)


def _single(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
