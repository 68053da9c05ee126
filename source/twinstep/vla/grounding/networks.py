"""The two small networks of a grounder."""

import torch
from torch import Tensor, nn

from twinstep_deploy.arm.grounding import KINDS, TAGS, VERBS

_CHANNELS = 24
_WIDTH = 64


class Finder(nn.Module):
    """For each cell of a picture: whether a thing of each kind has its mark there, and where in the cell."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, _CHANNELS, 4, 2, 1), nn.ReLU()
        )
        self.around = nn.ModuleList(nn.Conv2d(_CHANNELS, _CHANNELS, 3, 1, gap, gap) for gap in (1, 2, 4, 1))
        self.head = nn.Conv2d(_CHANNELS, len(KINDS) + 2, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias[: len(KINDS)], -5)  # nearly every cell is empty

    def logits(self, image: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.stem(image.permute(0, 3, 1, 2).float() / 48 - 2.5)
        for layer in self.around:
            hidden = hidden + layer(hidden).relu()
        answer = self.head(hidden)
        return answer[:, : len(KINDS)], answer[:, len(KINDS) :]

    def forward(self, *image: Tensor) -> tuple[Tensor, Tensor]:
        logits, shifts = self.logits(*image)
        return logits.sigmoid(), shifts


class Tagger(nn.Module):
    """From a frozen encoder's token states, with zeros after the last: the verb, and each token's role."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.entry = nn.Linear(size, _WIDTH)
        self.local = nn.ModuleList(nn.Conv1d(_WIDTH, _WIDTH, 5, 1, 2 * gap, gap) for gap in (1, 2, 1))
        self.whole = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in self.local)
        self.verb = nn.Linear(_WIDTH, len(VERBS))
        self.tag = nn.Linear(_WIDTH, len(TAGS))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of the verbs, and log-probabilities of the tags."""
        (tokens,) = inputs
        there = (tokens.abs().sum(2, keepdim=True) > 0).float()
        hidden = self.entry(tokens) * there
        for local, whole in zip(self.local, self.whole, strict=True):
            mixed = local(hidden.transpose(1, 2)).transpose(1, 2) + whole(_strongest(hidden, there))[:, None]
            hidden = (hidden + nn.functional.silu(mixed)) * there
        return self.verb(_strongest(hidden, there)), torch.log_softmax(self.tag(hidden), 2)


def _strongest(hidden: Tensor, there: Tensor) -> Tensor:
    return (hidden - 100 * (1 - there)).amax(1)
