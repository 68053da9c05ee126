"""The parts of a flow policy that differ when its states and actions are plain numbers, and no arm's angles."""

import torch
from torch import Tensor, nn

from twinstep.env.adapters.outside.task import Interface
from twinstep.learn import distributed
from twinstep.vla.backbone import Sight, SmallBackbone

_LEAST_SPREAD = 0.05
_NUDGE = 0.25  # of a deviation of the demonstrations' actions


class PlainActions(nn.Module):
    """In the place of an `ActionTransform`: actions are only standardised."""

    centre: Tensor
    scale: Tensor
    pace: Tensor
    """Empty. Plain numbers have no moves to quicken."""

    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self.size = interface.action_size
        self.least_spread = (_LEAST_SPREAD,) * interface.state_size
        self.register_buffer("centre", torch.zeros(self.size))
        self.register_buffer("scale", torch.ones(self.size))
        self.register_buffer("pace", torch.zeros(2, 0), persistent=False)

    def coordinates(self, state: Tensor) -> Tensor:
        return state

    def moves(self, actions: Tensor, state: Tensor) -> Tensor:
        return actions

    def fit(self, mean: Tensor, mean_square: Tensor) -> None:
        """An action that the demonstrations never vary is still left some room for RL."""
        deviation = (mean_square - mean.square()).clamp(min=0).sqrt()
        self.centre.copy_(mean)
        self.scale.copy_(deviation.maximum(0.1 * deviation.max()).clamp(min=1e-3))

    def nudge(self, ticks: int) -> Tensor:
        return torch.full_like(self.scale, _NUDGE)

    def encode(self, actions: Tensor, state: Tensor) -> Tensor:
        return (actions - self.centre) / self.scale

    def decode(self, chunk: Tensor, state: Tensor, quicker: Tensor | float = 0.0) -> Tensor:
        return chunk * self.scale + self.centre


class ScaledBackbone(SmallBackbone):
    """Standardises the state, which may be in metres or in pixels."""

    state_centre: Tensor
    state_spread: Tensor

    def __init__(self, encoder: str, cameras: int, image_size: int, features: int, state_size: int) -> None:
        super().__init__(encoder, cameras, image_size, features, state_size)
        self.register_buffer("state_centre", torch.zeros(state_size))
        self.register_buffer("state_spread", torch.ones(state_size))

    def calibrate(self, states: Tensor) -> None:
        """Only once, since what is learned afterwards rests on it."""
        if (self.state_spread == 1).all():
            states = states.to(self.state_centre.device)
            self.state_centre.copy_(distributed.average(states.mean(0)))
            self.state_spread.copy_(distributed.average(states.std(0, correction=0).clamp(min=_LEAST_SPREAD)))

    def look(self, images: Tensor, instruction: Tensor, state: Tensor) -> Sight:
        return super().look(images, instruction, (state - self.state_centre) / self.state_spread)
