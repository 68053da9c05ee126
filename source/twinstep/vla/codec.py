"""Between chunks of joint targets and the numbers that the flow works on.

Those are each tick's displacement, and the jaw's angle. Displacements of the gripper are learned from
far fewer demonstrations than joint angles are.
"""

import torch
from torch import Tensor, nn

from twinstep.robot import Robot
from twinstep.robot.arm import Arm

_LEAST_SPEED = {"gripper": (0.1, 0.02, 0.02, 0.05, 0.05), "joints": (0.1,) * 5}
_LEAST_SPREAD = {"gripper": (0.3, 0.03, 0.03, 0.3, 0.5, 0.2), "joints": (0.3,) * 6}
ACTION_SPACES = tuple(_LEAST_SPEED)


class Codec(nn.Module):
    centre: Tensor
    scale: Tensor
    limits: Tensor

    def __init__(self, robot: Robot, space: str, control_dt: float) -> None:
        super().__init__()
        self._arm, self._cylindrical = Arm(robot), space == "gripper"
        self.least_spread = _LEAST_SPREAD[space]
        """Of each coordinate. One that demonstrations hardly vary must not be magnified into noise."""
        self.register_buffer("centre", torch.zeros(6))
        self.register_buffer("scale", torch.tensor([*(control_dt * x for x in _LEAST_SPEED[space]), 0.1]))
        ranges = [robot.joint_range(name) for name in robot.joints()]
        self.register_buffer("limits", torch.tensor(ranges).T, persistent=False)

    def coordinates(self, joints: Tensor) -> Tensor:
        return self._arm.pose(joints) if self._cylindrical else joints

    def moves(self, targets: Tensor, joint_pos: Tensor) -> Tensor:
        """Unscaled. The first starts from where the arm is, and each other from the target before."""
        path = self.coordinates(torch.cat([joint_pos[:, None], targets], 1))
        return torch.cat([path[..., :5].diff(dim=1), path[:, 1:, 5:]], 2)

    def fit(self, mean: Tensor, mean_square: Tensor) -> None:
        """To the moments of the demonstrations' moves. Standing still stays at zero."""
        self.centre[5] = mean[5]
        self.scale.copy_((mean_square - self.centre.square()).clamp(min=0).sqrt().maximum(self.scale))

    def encode(self, targets: Tensor, joint_pos: Tensor) -> Tensor:
        return (self.moves(targets, joint_pos) - self.centre) / self.scale

    def decode(self, chunk: Tensor, joint_pos: Tensor) -> Tensor:
        moves, now = chunk * self.scale + self.centre, joint_pos[:, None]
        path = torch.cat([self.coordinates(now)[..., :5] + moves[..., :5].cumsum(1), moves[..., 5:]], 2)
        targets = self._arm.joints(path, now) if self._cylindrical else path
        return targets.clamp(*self.limits)
