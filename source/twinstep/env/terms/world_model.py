"""A world model's learned part: each motor's own curve, the ground's softness, and corrections to the fit."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from twinstep.env.task import Event, TermEnv
from twinstep.sim import ModelParams, Scene
from twinstep.sim.dynamics import carrier

UNITS = 8
_LARGEST_SHIFT = 0.6  # rad


class MotorCurves(nn.Module):
    """A shift of each servo's target, which is a torque, from that joint's own error and speed.

    It is odd and piecewise linear, so it treats both directions alike and goes straight on beyond the logs.
    """

    spread: Tensor
    """Of the errors and of the speeds in the logs."""

    def __init__(self, joints: int) -> None:
        super().__init__()
        self.register_buffer("spread", torch.ones(2, joints))
        self.linear = nn.Parameter(torch.zeros(2, joints))
        self.outputs = nn.Parameter(torch.zeros(UNITS, joints))
        # Units that level off close to zero, for play and friction, and far from it, for limits.
        slopes = [(4, 0), (1, 0), (0, 4), (0, 1), (0.5, 0), (0, 0.5), (0.4, 0.4), (0.4, -0.4)]
        self.inputs = nn.Parameter(torch.tensor(slopes).T[..., None].repeat(1, 1, joints))

    def forward(self, errors: Tensor, speeds: Tensor) -> Tensor:
        error = errors / self.spread[0]
        speed = speeds / self.spread[1]
        units = error[..., None, :] * self.inputs[0] + speed[..., None, :] * self.inputs[1]
        bent = (units.clamp(-1, 1) * self.outputs).sum(-2)
        shift = self.spread[0] * (error * self.linear[0] + speed * self.linear[1] + bent)
        return shift.clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT)


class Corrections(nn.Module):
    """To the fit, which has bent its parameters to explain what it lacked. Each is in its own natural unit."""

    def __init__(self, joints: int) -> None:
        super().__init__()
        self.ground = nn.Parameter(torch.zeros(2))
        """The logs of factors on the contacts' time constant and damping ratio."""
        self.armature = nn.Parameter(torch.zeros(joints))
        self.friction = nn.Parameter(torch.zeros(joints))
        self.load = nn.Parameter(torch.zeros(4))
        """The log of a factor on the torso's mass, and a shift of its centre in decimetres."""
        self.lateness = nn.Parameter(torch.zeros(()))

    @property
    def delay(self) -> float:
        return 0.01 * self.lateness.detach().clamp(-2, 0.5).item()

    def change(self, params: ModelParams, scene: Scene, joints: tuple[str, ...]) -> None:
        model = scene.model
        own = {name: value.numpy() for name, value in self.state_dict().items()}
        dofs = [scene.joint_columns(name)[1].start for name in joints]
        params["dof_armature"][:, dofs] *= np.exp(own["armature"])
        params["dof_frictionloss"][:, dofs] *= np.exp(own["friction"])
        torso = scene.body_index(carrier(scene.robot))
        params["body_mass"][:, torso] *= np.exp(own["load"][0])
        params["body_ipos"][:, torso] += own["load"][1:] / 10
        # Both sides of the contact, since either may have priority.
        touching = np.isin(model.geom_bodyid, [0, *map(scene.body_index, scene.robot.roles.feet)])
        params["geom_solref"][:, touching] *= np.exp(own["ground"])


class LearnedPhysics(nn.Module):
    def __init__(self, joints: int) -> None:
        super().__init__()
        self.curves = MotorCurves(joints)
        self.corrections = Corrections(joints)


class WorldModel(Event):
    def __init__(self, joints: tuple[str, ...], learned: LearnedPhysics) -> None:
        self.joints = joints
        self._corrections = learned.requires_grad_(False).corrections
        self._delay = learned.corrections.delay
        self._curves = {torch.device("cpu"): learned.curves}

    def vary(self, variation: ModelParams, scene: Scene, random: np.random.Generator) -> None:
        self._corrections.change(variation, scene, self.joints)

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        """It comes after the `Delay` that every task in a twin has."""
        if env.device not in self._curves:
            self._curves[env.device] = copy.deepcopy(self._curves[torch.device("cpu")]).to(env.device)
        env.delay.add_(self._delay * mask)

    def actuate_substep(self, env: TermEnv, targets: Tensor) -> None:
        scene = env.scene
        servos = env.constant([scene.actuators.index(name) for name in self.joints], torch.long)
        own = env.constant([scene.joints.index(name) for name in self.joints], torch.long)
        angles = env.sim.qpos[:, scene.angles].index_select(1, own)
        speeds = env.sim.qvel[:, scene.speeds].index_select(1, own)
        sent = targets.index_select(1, servos)
        shifted = sent + self._curves[env.device](sent - angles, speeds)
        targets.copy_(targets.index_copy(1, servos, shifted))
