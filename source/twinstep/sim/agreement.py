"""Compares a backend with MuJoCo's own engine."""

import dataclasses

import numpy as np
import torch

from twinstep.errors import TwinstepError
from twinstep.sim.backends import make_simulator
from twinstep.sim.scene import Scene
from twinstep.sim.variation import Variation

TOLERANCE = 2e-3
"""Metres and radians, after `STEPS` physics steps."""
STEPS = 30


def disagreement(backend: str, scene: Scene, variation: Variation, device: torch.device) -> float:
    """The largest gap in any position coordinate, while the robots land and follow random targets."""
    # Engines choose different contact points on a height field, so the comparison is on the floor.
    scene = Scene(scene.robot, dataclasses.replace(scene.physics, terrain=None))
    worlds, robot = variation.num_worlds, scene.robot
    pose = torch.tensor([robot.motors[name].default for name in scene.joints])
    qpos = torch.cat([torch.tensor([0, 0, robot.standing_height + 0.005, 1, 0, 0, 0]), pose]).repeat(
        worlds, 1
    )
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (worlds, STEPS, len(pose)))
    targets, ends = pose + torch.from_numpy(noise).float(), []
    for name in ("cpu", backend):
        sim = make_simulator(name, scene, variation, device, threads=1)
        everywhere = torch.ones(worlds, dtype=torch.bool, device=sim.device)
        sim.place(everywhere, qpos.to(sim.device), torch.zeros_like(sim.qvel))
        sim.step(targets.to(sim.device))
        ends.append(sim.qpos.cpu())
    return float((ends[0] - ends[1]).abs().max())


def require_agreement(backend: str, scene: Scene, variation: Variation, device: torch.device) -> None:
    way_out = f"Train with --sim cpu --device {device} instead, which keeps the learner on {device}."
    try:
        gap = disagreement(backend, scene, variation, device)
    except Exception as error:  # drivers and compilers fail in many ways, and the remedy is the same
        reason = str(error).strip().partition("\n")[0]
        raise TwinstepError(
            f"The {backend} simulator does not start on {device} ({reason}). {way_out}"
        ) from error
    if not gap <= TOLERANCE:
        raise TwinstepError(f"The {backend} simulator on {device} is {gap:.2g} away from MuJoCo. {way_out}")
