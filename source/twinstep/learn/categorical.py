"""Critics that predict a distribution of returns over fixed atoms."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from twinstep.learn.networks import hidden_layers

_ACTION_GAIN = 3.0  # brings typical actions to the scale of normalised observations


class TwinCritics(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int], atoms: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            nn.Sequential(hidden_layers(inputs, widths, layer_norm=True), nn.Linear(widths[-1], atoms))
            for _ in range(2)
        )

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Logits: critics × batch × atoms."""
        joined = torch.cat([observation, action * _ACTION_GAIN], 1)
        return torch.stack([member(joined) for member in self.members]).float()


def project(probabilities: Tensor, returns: Tensor, low: float, high: float) -> Tensor:
    """Share the mass at each of `returns` between the two nearest of evenly spaced atoms."""
    last = probabilities.shape[-1] - 1
    position = (returns.clamp(low, high) - low) * (last / (high - low))
    # The top atom counts as the far end of the last interval, so an exact hit keeps all its mass.
    below = position.floor().clamp(0, last - 1).nan_to_num()
    upper_mass = probabilities * (position - below)
    index = below.long()
    projected = torch.zeros_like(probabilities).scatter_add(-1, index, probabilities - upper_mass)
    return projected.scatter_add(-1, index + 1, upper_mass)
