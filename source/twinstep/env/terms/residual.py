"""How a run stores its world model, and the model of format 1, in which such runs go on training.

That one is a network over the whole body, which adds forces once a tick.
"""

import base64
import copy
import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from twinstep import rotations
from twinstep.env.task import Event, Sensors, Task, TermEnv
from twinstep.env.terms.world_model import LearnedPhysics, WorldModel
from twinstep.errors import TwinstepError, require
from twinstep.records import read_record

FORMAT = 2
WIDTH = 64
_LINEAR = 5  # features of each joint that come first; its angle and the base's six follow
_LARGEST_SHIFT = 0.4  # rad
_LARGEST_KICK = 0.15  # m/s and rad/s in a control period
_FAMILIAR = 4.0  # deviations from the logs' mean, beyond which the network is not asked to extrapolate


def features(angles: Tensor, speeds: Tensor, targets: Tensor, quat: Tensor, spin: Tensor) -> Tensor:
    """`targets` is rows × 3 × joints: the new target, its change, and the change before that."""
    target, change, earlier = targets.unbind(1)
    own = [target - angles, speeds / 20, (5 * speeds).tanh() / 50, change, earlier]
    return torch.cat([*own, angles, rotations.down(quat), spin], 1)


class ResidualNetwork(nn.Module):
    """Gives a shift of each servo's target, which is a torque, and a kick to the base in its own frame.

    Also the log of the error to expect in the joints' angles, their speeds and the base's spin.
    """

    mean: Tensor
    deviation: Tensor
    usual_error: Tensor

    def __init__(self, joints: int) -> None:
        super().__init__()
        inputs = (_LINEAR + 1) * joints + 6
        self.sizes = [joints, 6, 2 * joints + 3]
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.register_buffer("usual_error", torch.ones(self.sizes[2]))
        # A weak or late motor is linear in its own features, and stays so where exploration leaves the logs.
        self.own = nn.Parameter(torch.zeros(_LINEAR, joints))
        self.body = nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU())
        self.head = nn.Linear(WIDTH, sum(self.sizes))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def parts(self, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each joint's linear shift, the network's shifts and kicks before their bounds, and the log errors."""
        output = self.head(self.body(((seen - self.mean) / self.deviation).clamp(-_FAMILIAR, _FAMILIAR)))
        linear = (seen[..., : self.own.numel()].unflatten(-1, self.own.shape) * self.own).sum(-2)
        free, unsure = output.split([self.sizes[0] + 6, self.sizes[2]], -1)
        return linear, free / 20, self.usual_error.log() + 3 * (unsure / 3).tanh()

    def forward(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        linear, free, log_error = self.parts(seen)
        shift = (linear + free[..., :-6]).clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT)
        return torch.cat([shift, free[..., -6:].clamp(-_LARGEST_KICK, _LARGEST_KICK)], -1), log_error


def kick_in_world(quat: Tensor, kick: Tensor) -> Tensor:
    """As the simulator lays out the base's velocities."""
    return torch.cat([rotations.rotate(quat, kick[:, :3]), kick[:, 3:]], 1)


class Residual(Event):
    """As in LIFT, the model's uncertainty disturbs what the actor senses, and not the physics."""

    def __init__(self, joints: tuple[str, ...], network: ResidualNetwork) -> None:
        self.joints = joints
        self._networks = {torch.device("cpu"): network.requires_grad_(False)}

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        if env.device not in self._networks:
            self._networks[env.device] = copy.deepcopy(self._networks[torch.device("cpu")]).to(env.device)
        self._errors(env).masked_fill_(mask[:, None], 0)

    def actuate(self, env: TermEnv, targets: Tensor) -> None:
        own = self._columns(env, env.scene.joints)
        state = env.state
        angles = env.sim.qpos[:, env.scene.angles]
        speeds = env.sim.qvel[:, env.scene.speeds]
        change = env.buffer("target_change", len(env.scene.joints))
        recent = torch.stack([env.target, change, change - env.target_jerk], 1)
        seen = features(
            angles.index_select(1, own),
            speeds.index_select(1, own),
            recent.index_select(2, own),
            state.base_quat,
            state.base_ang_vel_b,
        )
        forces, log_error = self._networks[env.device](seen)
        targets.index_add_(2, own, forces[:, None, :-6].expand(-1, targets.shape[1], -1))
        env.push(kick_in_world(state.base_quat, forces[:, -6:]))
        self._errors(env).copy_(log_error.exp())

    def sense(self, env: TermEnv, sensors: Sensors) -> None:
        errors = self._errors(env)
        own = self._columns(env, env.task.robot.joints())
        angles, speeds, spin = (errors * env.random.normal(*errors.shape)).split([len(own), len(own), 3], 1)
        for name, noise in (("joint_pos", angles), ("joint_vel", speeds)):
            if name in sensors:
                sensors[name].index_add_(1, own, noise)
        if "imu_gyro" in sensors:
            sensors["imu_gyro"].add_(spin)

    def _errors(self, env: TermEnv) -> Tensor:
        return env.buffer("model_errors", 2 * len(self.joints) + 3)

    def _columns(self, env: TermEnv, among: tuple[str, ...]) -> Tensor:
        return env.constant([among.index(name) for name in self.joints], torch.long)


@dataclass(frozen=True)
class _Stored:
    format: int
    joints: tuple[str, ...]
    weights: dict[str, str]
    """Little-endian float32, in base 64."""


def residual_to_record(joints: tuple[str, ...], network: LearnedPhysics | ResidualNetwork) -> dict[str, Any]:
    state = network.state_dict().items()
    weights = {name: base64.b64encode(x.numpy().astype("<f4").tobytes()).decode() for name, x in state}
    return dataclasses.asdict(_Stored(1 if isinstance(network, ResidualNetwork) else FORMAT, joints, weights))


def with_residual(task: Task, record: dict[str, Any]) -> Task:
    require(record.get("format") in (1, FORMAT), "This run's world model is from a later twinstep. Upgrade.")
    stored = read_record(_Stored, record, "residual")
    moving = task.robot.motors.keys() - set(task.physics.welded)
    require(set(stored.joints) <= moving, "This run's world model has joints that its task does not move.")
    network_kind, event_kind = (
        (ResidualNetwork, Residual) if stored.format == 1 else (LearnedPhysics, WorldModel)
    )
    with torch.random.fork_rng(devices=[]):
        network: Any = network_kind(len(stored.joints))
    try:
        for name, tensor in network.state_dict().items():
            values = np.frombuffer(base64.b64decode(stored.weights[name]), "<f4").reshape(tensor.shape)
            tensor.copy_(torch.tensor(values))
    except (KeyError, ValueError) as error:
        raise TwinstepError("This run's world model is damaged. Adapt the original run again.") from error
    return dataclasses.replace(task, events=task.events | {"residual": event_kind(stored.joints, network)})
