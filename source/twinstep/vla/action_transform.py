"""Between chunks of joint targets and the numbers that the flow works on.

Those are each tick's displacement, and the jaw's angle. Displacements of the gripper are learned from
far fewer demonstrations than joint angles are.
"""

from typing import Any

import torch
from torch import Tensor, nn

from twinstep.robot import Robot
from twinstep.robot.arm import Arm

# Of the gripper's five coordinates, and of each of an arm's joints.
_LEAST_SPEED = (0.1, 0.02, 0.02, 0.05, 0.05), 0.1
_LEAST_SPREAD = (0.3, 0.03, 0.03, 0.3, 0.5), 0.3
_NUDGE = (0.025, 0.005, 0.005, 0.05, 0.05), 0.025
_JAW_NUDGE = 0.1
ACTION_SPACES = ("gripper", "joints")
_SHUT = 0.3  # the jaw of a pose, below which it may hold something


class ActionTransform(nn.Module):
    centre: Tensor
    scale: Tensor
    limits: Tensor
    pace: Tensor
    """The log of a factor on each coordinate's moves, with the jaw open and with it shut. GRPO learns it."""

    def __init__(self, robot: Robot, space: str, control_dt: float) -> None:
        super().__init__()
        self._arm = Arm(robot)
        self._cylindrical = space == "gripper"
        self._motors = len(robot.motors)
        self.size = 6 if self._cylindrical else self._motors
        """Of a tick's numbers. The last is the jaw."""
        # The jaw's own unit, where it is left as its motor has it, may be metres.
        ends = self._arm.jaw(torch.eye(self._motors))
        self._jaw_unit = 1.0 if self._cylindrical else abs(1 / float(ends[-1] - ends[0]))
        self._nudge = self._by_coordinate(*_NUDGE, _JAW_NUDGE)
        self.least_spread = self._by_coordinate(*_LEAST_SPREAD, 0.2 if self._cylindrical else 0.3)
        """Of each coordinate. One that demonstrations hardly vary must not be magnified into noise."""
        *speeds, jaw = self._by_coordinate(*_LEAST_SPEED, 0.1)
        self.register_buffer("centre", torch.zeros(self.size))
        self.register_buffer("scale", torch.tensor([*(control_dt * x for x in speeds), jaw]))
        self.register_buffer("pace", torch.zeros(2, self.size - 1))
        self.register_load_state_dict_pre_hook(_assume_even_pace)  # type: ignore[no-untyped-call]
        ranges = [robot.joint_range(name) for name in robot.motors]
        self.register_buffer("limits", torch.tensor(ranges).T, persistent=False)

    def _by_coordinate(self, gripper: tuple[float, ...], joint: float, jaw: float) -> tuple[float, ...]:
        arc = self._arm.arc
        arm = (gripper[0] * arc, *gripper[1:]) if self._cylindrical else (joint * arc,) * (self.size - 1)
        return (*arm, jaw * self._jaw_unit)

    def coordinates(self, joints: Tensor) -> Tensor:
        return self._arm.pose(joints) if self._cylindrical else joints

    def moves(self, targets: Tensor, joint_pos: Tensor) -> Tensor:
        """Unscaled. The first starts from where the arm is, and each other from the target before."""
        path = self.coordinates(torch.cat([joint_pos[:, None], targets], 1))
        return torch.cat([path[..., :-1].diff(dim=1), path[:, 1:, -1:]], 2)

    def fit(self, mean: Tensor, mean_square: Tensor) -> None:
        """To the moments of the demonstrations' moves. Standing still stays at zero."""
        self.centre[-1] = mean[-1]
        self.scale.copy_((mean_square - self.centre.square()).clamp(min=0).sqrt().maximum(self.scale))

    def nudge(self, ticks: int) -> Tensor:
        """The change in each tick's numbers that moves a chunk's end by about 5 mm, which decides a grasp."""
        *moves, jaw = self._nudge
        return self.scale.new_tensor([*(each / ticks for each in moves), jaw]) / self.scale

    def encode(self, targets: Tensor, joint_pos: Tensor) -> Tensor:
        return (self.moves(targets, joint_pos) - self.centre) / self._paced_scale(joint_pos, self.pace[None])

    def _paced_scale(self, joint_pos: Tensor, pace: Tensor) -> Tensor:
        chosen = pace[:, 1].where(self._arm.jaw(joint_pos)[:, None] < _SHUT, pace[:, 0])
        return (self.scale * nn.functional.pad(chosen, (0, 1)).exp())[:, None]

    def decode(self, chunk: Tensor, joint_pos: Tensor, quicker: Tensor | float = 0.0) -> Tensor:
        """`quicker` is added to the pace."""
        scale = self._paced_scale(joint_pos, self.pace[None] + quicker)
        moves = chunk * scale + self.centre
        now = joint_pos[:, None]
        path = torch.cat([self.coordinates(now)[..., :-1] + moves[..., :-1].cumsum(1), moves[..., -1:]], 2)
        targets = self._arm.joints(path, now) if self._cylindrical else path
        return targets.clamp(*self.limits)


def _assume_even_pace(codec: ActionTransform, state: dict[str, Any], prefix: str, *_: object) -> None:
    """For a checkpoint that has none."""
    state.setdefault(f"{prefix}pace", torch.zeros_like(codec.pace))
