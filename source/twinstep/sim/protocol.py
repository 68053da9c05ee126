"""What the step loop needs from a physics backend."""

from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor

from twinstep.sim.scene import Scene


class Simulator(Protocol):
    """Many worlds of one scene. Tensors are float32, worlds first, and for reading only."""

    scene: Scene
    device: torch.device
    on_host: bool
    """Whether reading a tensor from Python is free, so that callers may skip empty work."""
    qpos: Tensor
    """Base position, base quaternion, then the angles of `scene.joints`. An arm has angles, then props."""
    qvel: Tensor
    """Base velocity in the world frame, base spin in the body frame, then joint speeds."""
    body_pos: Tensor
    """By body of `scene.model`. As in MuJoCo, body poses date from before the last physics step."""
    body_quat: Tensor
    contacts: Tensor
    """Above zero for each of the scene's fragile bodies that touched the ground in the last physics step.

    An arm's two fingers come first, and feel props too. Its gauges, if it has any, come last.
    """

    def step(self, targets: Tensor) -> Tensor:
        """Take one physics step per slice of `targets` (worlds × steps × joints).

        Returns a mask of the worlds that blew up. They hold garbage until they are placed again.
        """

    def only(self, mask: Tensor) -> AbstractContextManager[None]:
        """Meanwhile only the masked worlds matter, and `step` may leave the others as they are."""

    def place(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        """Restart the masked worlds from these states, and leave the others exactly as they are."""

    def push(self, velocity: Tensor) -> None:
        """Add to the base's six velocities. `qvel` shows it after the next step."""

    def take_overflows(self) -> dict[str, int]:
        """Worlds that lost contacts since the last call, by buffer. This waits for the device."""

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: dict[str, Tensor]) -> None: ...
