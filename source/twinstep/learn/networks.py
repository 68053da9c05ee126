"""Network parts that learners share."""

import copy
import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as functional
from torch import Tensor, nn

from twinstep.learn import distributed
from twinstep.learn.dense import Dense
from twinstep.learn.protocol import Spaces


class Normaliser(nn.Module):
    """Running mean and deviation. With a mirror, the statistics are those of both images."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    def update(self, batch: Tensor) -> None:
        """With the batches of all ranks, which are of one size."""
        count = len(batch) * distributed.size()
        self.count += count
        share = count / self.count
        mean = distributed.average(batch.mean(0))
        shift = mean - self.mean
        variance = distributed.average((batch - mean).square().mean(0))
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)
        self.mean += share * shift

    def forward(self, values: Tensor) -> Tensor:
        """Takes whole observations, or their leading columns."""
        size = values.shape[-1]
        return (values - self.mean[:size]) * self.scale()[:size]

    def scale(self) -> Tensor:
        return (self.variance.sqrt() + 0.01).reciprocal()


class Symmetry(nn.Module):
    """Reflects observations and actions."""

    observation_sources: Tensor
    observation_signs: Tensor
    action_sources: Tensor
    action_signs: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        assert spaces.mirrors
        for name, mirror in zip(("observation", "action"), spaces.mirrors, strict=True):
            self.register_buffer(f"{name}_sources", torch.tensor(mirror.sources), persistent=False)
            self.register_buffer(f"{name}_signs", torch.tensor(mirror.signs).float(), persistent=False)

    def observation(self, values: Tensor) -> Tensor:
        size = values.shape[1]
        return values.index_select(1, self.observation_sources[:size]) * self.observation_signs[:size]

    def action(self, values: Tensor) -> Tensor:
        return values.index_select(1, self.action_sources) * self.action_signs

    def swapped(self, per_action: Tensor) -> Tensor:
        """Left and right exchanged without signs, as suits a magnitude."""
        return per_action.index_select(0, self.action_sources)


class Policy(nn.Module):
    """What gets exported. It averages the actor with its mirror image, so it favours neither side."""

    def __init__(self, normaliser: Normaliser, actor: nn.Module, symmetry: Symmetry | None) -> None:
        super().__init__()
        self.normaliser = normaliser
        self.actor = actor
        self.symmetry = symmetry

    def forward(self, observation: Tensor) -> Tensor:
        action: Tensor = self.actor(self.normaliser(observation))
        if self.symmetry is None:
            return action
        reflected = self.actor(self.normaliser(self.symmetry.observation(observation)))
        return (action + self.symmetry.action(reflected)) / 2


def frozen(policy: nn.Module) -> nn.Module:
    """A copy on the CPU, which training leaves alone."""
    return copy.deepcopy(policy).cpu().eval().requires_grad_(False)


def feed_forward(inputs: int, hidden_dims: Sequence[int], outputs: int) -> nn.Sequential:
    return nn.Sequential(hidden_layers(inputs, hidden_dims, layer_norm=False), Head(hidden_dims[-1], outputs))


def hidden_layers(inputs: int, hidden_dims: Sequence[int], *, layer_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([inputs, *hidden_dims]):
        layers += [Dense(before, after), *([nn.LayerNorm(after)] if layer_norm else []), nn.SiLU()]
    return nn.Sequential(*layers)


def network_memory(spaces: Spaces, hidden_dims: Sequence[int], batch_size: int) -> int:
    """Rough bytes to train these layers: weights with gradients and moments, and activations."""
    sizes = [spaces.observation_size + spaces.action_size, *hidden_dims]
    return 20 * sum(a * b for a, b in itertools.pairwise(sizes)) + 20 * batch_size * sum(sizes)


class Head(nn.Linear):
    """A last layer that starts at zero, and keeps single precision: bfloat16 actions are coarse."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu" if input.is_meta else input.device.type, enabled=False):
            return functional.linear(input.float(), self.weight, self.bias)


def gaussian_log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """Per dimension, at mean + std × noise."""
    return -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)


def squash(mean: Tensor, log_std: Tensor, noise: Tensor, bound: float) -> tuple[Tensor, Tensor]:
    """A sample of bound × tanh(Gaussian), and its log-probability."""
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # log(1 − tanh²), without overflow
    return bound * raw.tanh(), (gaussian_log_density(noise, log_std) - log_slope - math.log(bound)).sum(-1)
