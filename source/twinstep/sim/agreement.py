"""Compares a backend with MuJoCo's own engine."""

from collections.abc import Mapping

import mujoco
import numpy as np
import torch
from torch import Tensor

from twinstep.errors import TwinstepError
from twinstep.sim.backends import make_simulator
from twinstep.sim.params import Array, world_models
from twinstep.sim.scene import Scene

TOLERANCE = 2e-3
"""Metres and radians, after `STEPS` physics steps."""
TERRAIN_TOLERANCE = 0.03
"""Of the base's height alone, since engines choose different contact points on a height field."""
STEPS = 30
_TRIES = 3


def near_default(scene: Scene, worlds: int, seed: int = 0) -> Tensor:
    """Random controls around the default ones: worlds × `STEPS` × actuators."""
    default = np.array([scene.robot.default_ctrl[name] for name in scene.actuators])
    noise = np.random.default_rng(seed).uniform(-0.1, 0.1, (worlds, STEPS, len(default)))
    return torch.from_numpy(default + noise).float()


def near_start(scene: Scene, qpos: Tensor, seed: int) -> Tensor:
    """As `near_default`, but motors stay near these starts. A leap from the floor would be chaotic."""
    motors = scene.robot.motors
    ctrl = near_default(scene, len(qpos), seed)
    for index, name in enumerate(scene.actuators):
        if name in motors:
            ctrl[..., index] += qpos[:, scene.joint_columns(name)[0]] - motors[name].default
    return ctrl


def reference(
    model: mujoco.MjModel, params: Mapping[str, Array], qpos: Tensor, qvel: Tensor, ctrl: Tensor
) -> list[mujoco.MjData]:
    """Where each world ends under plain `mj_step`, which every backend's environment has."""
    ends = []
    for world, own in enumerate(world_models(model, params, len(qpos))):
        data = mujoco.MjData(own)
        data.qpos = qpos[world].numpy()
        data.qvel = qvel[world].numpy()
        for control in ctrl[world].numpy():
            data.ctrl = control
            mujoco.mj_step(own, data)
        ends.append(data)
    return ends


def disagreement(
    backend: str, scene: Scene, params: Mapping[str, Array], qpos: Tensor, device: torch.device
) -> float:
    """The largest gap in position, as a share of the tolerance, after random controls from these starts.

    Rounding can move a contact's onset by a step, which parts even MuJoCo from itself. A fault repeats under
    other controls and that does not, so each world counts with the best of a few tries.
    """
    worlds = len(qpos)
    qvel = torch.zeros(worlds, scene.model.nv)
    sim = make_simulator(scene, worlds, backend, threads=1, device=device, params=params)
    shares = np.full(worlds, np.inf)
    for seed in range(_TRIES):
        ctrl = near_start(scene, qpos.cpu(), seed)
        sim.place(torch.ones(worlds, dtype=torch.bool), qpos, qvel)
        sim.step(ctrl)
        expected = np.stack([data.qpos for data in reference(scene.model, params, qpos, qvel, ctrl)])
        gaps = np.abs(sim.qpos.cpu().numpy() - expected)
        if scene.physics.terrain and scene.robot.floats:
            shares = np.minimum(shares, gaps[:, scene.root[0].start + 2] / TERRAIN_TOLERANCE)
        else:
            shares = np.minimum(shares, gaps.max(1) / TOLERANCE)
        if not shares.max() > 1:
            break
    return float(shares.max())


def require_agreement(
    backend: str, scene: Scene, params: Mapping[str, Array], qpos: Tensor, device: torch.device
) -> None:
    way_out = f"Train with --sim cpu --device {device} instead, which keeps the learner on {device}."
    way_out = "Use --sim cpu." if device.type == "cpu" else way_out
    try:
        gap = disagreement(backend, scene, params, qpos, device)
    except TwinstepError:
        raise
    except Exception as error:  # drivers and compilers fail in many ways, and the remedy is the same
        reason = str(error).strip().partition("\n")[0]
        raise TwinstepError(
            f"The {backend} simulator does not start on {device} ({reason}). {way_out}"
        ) from error
    if not gap <= 1:
        raise TwinstepError(
            f"The {backend} simulator on {device} is {gap:.2g} times its tolerance away from MuJoCo. {way_out}"
        )
