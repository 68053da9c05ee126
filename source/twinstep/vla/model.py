"""The flow policy: a backbone, an action expert, and the codec that turns its answer into joint targets."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from twinstep.env.adapters.outside.task import Interface
from twinstep.errors import require, require_positive, unknown
from twinstep.learn.networks import Head, hidden_layers
from twinstep.robot import Robot
from twinstep.robot.arm import Arm
from twinstep.vla import flow, smolvlm
from twinstep.vla.action_transform import ACTION_SPACES, ActionTransform
from twinstep.vla.backbone import Backbone, SmallBackbone
from twinstep.vla.plain import PlainActions, ScaledBackbone
from twinstep.vla.pointed import PointedBackbone
from twinstep_deploy.arm.orders import ORDERS
from twinstep_deploy.arm.policy import Chunking
from twinstep_deploy.arm.sentences import DEFAULT_ENCODER

Body = Robot | Interface
"""What a policy's states and actions belong to."""
Codec = ActionTransform | PlainActions
LEROBOT = "lerobot"
"""The backbone of a policy that is LeRobot's throughout. Its `encoder` is the checkpoint."""
_FREQUENCIES = (1.0, 2.0, 4.0)


@dataclass(frozen=True)
class ModelSettings:
    backbone: str = "small"
    encoder: str = DEFAULT_ENCODER
    """The pretrained part, by its name on the Hugging Face hub or its folder."""
    image_size: int = 64
    features: int = 32
    """That `small` gives."""
    hidden_dims: tuple[int, ...] = (256, 256, 256)
    chunk_seconds: float = 0.4
    denoising_steps: int = 4
    action_space: str = "gripper"

    def __post_init__(self) -> None:
        require_positive(self, "features", "hidden_dims", "chunk_seconds", "denoising_steps")
        require(
            max(self.features, *self.hidden_dims) <= 8192, "features and hidden_dims may be at most 8,192."
        )
        require(
            max(self.chunk_seconds, self.denoising_steps / 10) <= 5, "A chunk may take 5 s, and 50 steps."
        )
        require(self.image_size in range(16, 513, 4), "image_size must be a multiple of 4, from 16 to 512.")
        for kind, known in (("backbone", ("small", "smolvlm", LEROBOT)), ("action_space", ACTION_SPACES)):
            if getattr(self, kind) not in known:
                raise unknown(kind, getattr(self, kind), known)

    @classmethod
    def usual(cls, backbone: str) -> "ModelSettings":
        require(backbone != LEROBOT, "Name the LeRobot policy with --start, and leave --backbone out.")
        settings = cls(backbone)
        if backbone == "smolvlm":
            return dataclasses.replace(settings, encoder=smolvlm.DEFAULT_MODEL, image_size=128)
        return settings


class FlowPolicy(nn.Module):
    context_centre: Tensor
    context_spread: Tensor
    frequencies: Tensor
    scored: Tensor | None
    """Which of the flow's numbers are played, if not all are."""

    def __init__(self, settings: ModelSettings, chunking: Chunking, robot: Body, control_dt: float) -> None:
        super().__init__()
        self.settings = settings
        self.scored = None
        self.codec: Codec
        if isinstance(robot, Robot):
            self.codec = ActionTransform(robot, settings.action_space, control_dt)
            joints = len(robot.motors)
            small = SmallBackbone
        else:
            self.codec = PlainActions(robot)
            joints = robot.state_size
            small = ScaledBackbone
        cameras = len(chunking.cameras)
        self.chunk_shape = (chunking.length, self.codec.size)
        self.action_size = chunking.length * self.codec.size
        self.backbone: Backbone = (
            small(settings.encoder, cameras, settings.image_size, settings.features, joints)
            if settings.backbone == "small"
            else smolvlm.SmolVlmBackbone(settings.encoder, cameras, settings.image_size)
        )
        if settings.encoder == ORDERS and isinstance(robot, Robot):
            self.backbone = PointedBackbone(Arm(robot), cameras, settings.image_size, settings.features)
        self.context_size = self.backbone.size + len(self.codec.least_spread)
        self.register_buffer("context_centre", torch.zeros(self.context_size))
        self.register_buffer("context_spread", torch.ones(self.context_size))
        self.register_buffer("frequencies", math.pi * torch.tensor(_FREQUENCIES), persistent=False)
        inputs = self.context_size + self.action_size + 2 * len(_FREQUENCIES)
        self.expert = nn.Sequential(
            hidden_layers(inputs, settings.hidden_dims, layer_norm=False),
            Head(settings.hidden_dims[-1], self.action_size),
        )

    def perceive(self, images: Tensor, joint_pos: Tensor, instruction: Tensor) -> Tensor:
        """The backbone's features and the arm's coordinates. This is what a frozen backbone lets us keep."""
        return torch.cat(
            [self.backbone(images, instruction, joint_pos), self.codec.coordinates(joint_pos)], 1
        )

    def context(self, perceived: Tensor) -> Tensor:
        return (perceived - self.context_centre) / self.context_spread

    def field(self, context: Tensor) -> flow.Field:
        return partial(self._velocity, context)

    def _velocity(self, context: Tensor, point: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        phases = time * self.frequencies
        hidden = self.expert[0](torch.cat([context, point, phases.sin(), phases.cos()], 1))
        return self.expert[1](hidden), hidden

    def targets(self, action: Tensor, joint_pos: Tensor, quicker: Tensor | float = 0.0) -> Tensor:
        return self.codec.decode(action.unflatten(1, self.chunk_shape), joint_pos, quicker)

    def forward(self, images: Tensor, joint_pos: Tensor, instruction: Tensor, noise: Tensor) -> Tensor:
        """With the deterministic sampler. The noise has a column a joint, which may be more than it needs."""
        noise = noise[..., : self.codec.size]
        field = self.field(self.context(self.perceive(images, joint_pos, instruction)))
        return self.targets(flow.euler(field, noise.flatten(1), self.settings.denoising_steps), joint_pos)
