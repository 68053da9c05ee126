"""The small backbone for orders: it is told where two things were, and keeps track of them. It is told no colour."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from twinstep.env.environment import Env
from twinstep.env.goals.tidying import Tidying
from twinstep.env.task import Task
from twinstep.env.terms.arrangement import look
from twinstep.learn.networks import hidden_layers
from twinstep.randomness import Draws
from twinstep.robot.arm import Arm
from twinstep.vla.backbone import CHANNELS, KEYPOINTS, Sight, SmallBackbone
from twinstep_deploy.arm.orders import JOBS, ORDERS
from twinstep_deploy.arm.sentences import DEFAULT_ENCODER

_CUES = len(JOBS) + 6 + 12
_WIDTH = 128


class PointedBackbone(SmallBackbone):
    """Each keypoint looks about the place in the image where it expects its thing to be by now."""

    def __init__(self, arm: Arm, cameras: int, image_size: int, features: int) -> None:
        super().__init__(ORDERS, cameras, image_size, features, _CUES)
        self._arm = arm
        self.queries = nn.Sequential(
            hidden_layers(_CUES, (_WIDTH, _WIDTH), layer_norm=False),
            nn.Linear(_WIDTH, cameras * KEYPOINTS * (CHANNELS + 4)),
        )

    def _cues(self, order: Tensor, joint_pos: Tensor) -> Tensor:
        """The job, the pose, and both places as seen from the gripper, on a coarse and a fine scale."""
        arm = self._arm
        pose = arm.pose(joint_pos)
        x, y = (order[:, len(JOBS) :].unflatten(1, (2, 2)) - arm.point(0 * pose)[:, None, :2]).unbind(2)
        cos = pose[:, :1].cos()
        sin = pose[:, :1].sin()
        offsets = torch.cat([cos * x + sin * y - pose[:, 1:2], cos * y - sin * x], 1)
        azimuth, reach, height, pitch, roll, jaw = pose.unbind(1)
        own = [
            azimuth / arm.arc * 2,
            (reach - arm.reach) * 30,
            height * 40 - 2,
            (pitch - 1.57) * 5,
            roll * 2,
            jaw * 3,
        ]
        scales = [offsets / 0.08, (offsets / 0.04).tanh(), (offsets / 0.015).tanh()]
        return torch.cat([order[:, : len(JOBS)], torch.stack(own, 1), *scales], 1)

    def look(self, images: Tensor, instruction: Tensor, state: Tensor) -> Sight:
        cues = self._cues(instruction, state)
        asked = self.queries(cues).unflatten(1, (len(self.eyes), KEYPOINTS, CHANNELS + 4))
        queries, expected, sharpness, presence = asked.split([CHANNELS, 2, 1, 1], 3)
        scores = torch.stack([queries[:, n] @ eye(images[:, n]) for n, eye in enumerate(self.eyes)], 1)
        distance = (self.grid - expected[..., None, :]).square().sum(4)
        keypoints, attention = self.keypoints(
            scores + 3 * presence - (1 + 2 * sharpness).clamp(max=5).exp() * distance
        )
        return Sight(self.head(torch.cat([keypoints, cues], 1)), attention)


def usual_encoder(tasks: Iterable[object]) -> str:
    events = [event for task in tasks if isinstance(task, Task) for event in task.events.values()]
    return ORDERS if any(isinstance(event, Tidying) and event.orders for event in events) else DEFAULT_ENCODER


def tint_tables(env: Env, rows: slice = slice(None)) -> None:
    """Shuffles the tables' colour channels, so that a thing's contrast with its table may be of any hue."""
    table = look(env).colours[:, 0]
    table[rows] = table.gather(1, env.random.uniform(env.num_envs, 3).argsort(1))[rows]


def recoloured(images: Tensor, random: Draws) -> Tensor:
    """Each row with its colour channels shuffled and scaled."""
    shape = (len(images), *[1] * (images.dim() - 2), 3)
    channels = random.uniform(*shape).argsort(-1).expand_as(images)
    return images.gather(-1, channels) * random.uniform(*shape, within=(0.7, 1.1))
