"""What turns images and an instruction into features, and the small network that does so on a CPU."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from twinstep.learn.networks import hidden_layers
from twinstep_deploy.arm.orders import EXAMPLE, ORDERS
from twinstep_deploy.arm.sentences import open_encoder

CHANNELS = 32
KEYPOINTS = 6
_STRIDE = 4


class Backbone(nn.Module):
    """Calling it takes images (N × cameras × size × size × RGB bytes), what `read` gave, and the arm's state."""

    size: int
    """Of the features."""

    def read(self, instructions: Sequence[str]) -> Tensor:
        """One row each, on the CPU."""
        raise NotImplementedError


class Sight(NamedTuple):
    features: Tensor
    attention: Tensor
    """N × cameras × keypoints × (cells + 1) log-probabilities. The last stands for "not in the picture"."""


class SmallBackbone(Backbone):
    """In each image the instruction picks out a few keypoints. A small network reads their places."""

    grid: Tensor
    usual_instruction: Tensor

    def __init__(self, encoder: str, cameras: int, image_size: int, features: int, state_size: int) -> None:
        super().__init__()
        self.size = features
        self._sentences = open_encoder(encoder)
        words = self.read([EXAMPLE if encoder == ORDERS else "a"]).shape[1]
        self.register_buffer("usual_instruction", torch.zeros(words))
        side = image_size // _STRIDE
        centres = (torch.arange(side) + 0.5) * 2 / side - 1
        self.register_buffer("grid", torch.cartesian_prod(centres, centres).flip(1), persistent=False)
        self.eyes = nn.ModuleList(_Eye() for _ in range(cameras))
        self.queries = nn.Sequential(
            nn.Linear(words, 64), nn.SiLU(), nn.Linear(64, cameras * KEYPOINTS * CHANNELS)
        )
        layers = hidden_layers(cameras * KEYPOINTS * 3 + state_size, (128, 128), layer_norm=False)
        self.head = nn.Sequential(layers, nn.Linear(128, features))

    def read(self, instructions: Sequence[str]) -> Tensor:
        return torch.from_numpy(self._sentences(instructions))

    def look(self, images: Tensor, instruction: Tensor, state: Tensor) -> Sight:
        keypoints, attention = self.find(images, instruction)
        return Sight(self.head(torch.cat([keypoints, state], 1)), attention)

    def find(self, images: Tensor, instruction: Tensor) -> tuple[Tensor, Tensor]:
        """The keypoints, and the attention behind them."""
        # A task's sentences are all alike, and their small differences are what matters.
        meaning = (instruction - self.usual_instruction) * instruction.shape[1] ** 0.5
        queries = self.queries(meaning).unflatten(1, (len(self.eyes), KEYPOINTS, CHANNELS))
        scores = torch.stack([queries[:, n] @ eye(images[:, n]) for n, eye in enumerate(self.eyes)], 1)
        return self.keypoints(scores)

    def keypoints(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        attention = nn.functional.pad(scores, (0, 1)).log_softmax(3)
        found = attention[..., :-1].exp()
        keypoints = torch.cat([4 * found @ self.grid, found.sum(3, keepdim=True)], 3)
        return keypoints.flatten(1), attention

    def forward(self, images: Tensor, instruction: Tensor, state: Tensor) -> Tensor:
        return self.look(images, instruction, state).features


class _Eye(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, CHANNELS, 2, 2), nn.ReLU()
        )
        self.around = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        local = self.local(image.permute(0, 3, 1, 2).float() / 48 - 2.5)
        keys: Tensor = (local + self.around(local)).relu().flatten(2)
        return keys
