"""Flow matching, and the ways of exploring with a flow. Time runs from 1, noise, to 0, an action."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from twinstep.learn.networks import Head, gaussian_log_density
from twinstep.randomness import Random

Field = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From points and a column of times, to velocities and the hidden features behind them."""


class Chain(NamedTuple):
    points: Tensor
    """Samples × (steps + 1) × size, from the noise to the action."""
    stochastic_step: Tensor
    """Flow-SDE's one random step."""


def matching_errors(field: Field, action: Tensor, random: Random) -> Tensor:
    """Squared, samples × size: the loss of Lipman et al., 2022 (flow matching, arXiv 2210.02747)."""
    noise = random.normal(*action.shape)
    time = 0.001 + 0.999 * random.uniform(len(action), 1) ** (1 / 1.5)  # Beta(1.5, 1)
    return (field(torch.lerp(action, noise, time), time)[0] - (noise - action)).square()


def euler(field: Field, point: Tensor, steps: int) -> Tensor:
    for step in range(steps):
        point = point - field(point, _time(point, step, steps))[0] / steps
    return point


def sde_step(
    point: Tensor, velocity: Tensor, time: Tensor, steps: int, level: float
) -> tuple[Tensor, Tensor]:
    """The mean and deviation of a step that keeps the flow's marginals."""
    variance = level**2 * time / (1 - time).clamp(min=1 / steps)
    drift = velocity + variance / (2 * time) * (point + (1 - time) * velocity)
    return point - drift / steps, (variance / steps).sqrt()


class FlowSde(nn.Module):
    """One step of each chain is random and the rest are Euler's, so an update needs one pass."""

    def __init__(self, steps: int, level: float, scored: Tensor | None = None) -> None:
        """`scored` is 1 for the numbers that reach the world, and 0 for padding. Only the first have a probability."""
        super().__init__()
        self.steps = steps
        self.level = level
        self.scored = scored

    def sample(self, field: Field, noise: Tensor, random: Random) -> Chain:
        chosen = random.integers(len(noise), self.steps)
        points = [noise]
        for step in range(self.steps):
            point = points[-1]
            time = _time(noise, step, self.steps)
            velocity = field(point, time)[0]
            mean, deviation = sde_step(point, velocity, time, self.steps, self.level)
            drawn = mean + deviation * random.normal(*noise.shape)
            points.append(drawn.where((chosen == step)[:, None], point - velocity / self.steps))
        return Chain(torch.stack(points, 1), chosen)

    def log_probability(self, field: Field, chain: Chain) -> tuple[Tensor, Tensor]:
        """And the mean log-deviation, which is the entropy but for a constant."""
        step = chain.stochastic_step
        rows = torch.arange(len(step), device=step.device)
        point = chain.points[rows, step]
        time = 1 - step[:, None] / self.steps
        mean, deviation = sde_step(point, field(point, time)[0], time, self.steps, self.level)
        return _log_density(
            chain.points[rows, step + 1], mean, deviation, self.scored
        ), deviation.log().mean()


class FlowNoise(nn.Module):
    """Every step is Euler's plus noise, whose deviation is learned within bounds."""

    def __init__(
        self, steps: int, bounds: tuple[float, float], features: int, size: int, scored: Tensor | None = None
    ) -> None:
        super().__init__()
        self.scored = scored
        self.steps = steps
        self.bounds = bounds
        self.spread = nn.Sequential(nn.Linear(features, 64), nn.Tanh(), Head(64, size))

    def _step(self, field: Field, point: Tensor, step: int) -> tuple[Tensor, Tensor]:
        velocity, features = field(point, _time(point, step, self.steps))
        low, high = self.bounds
        return point - velocity / self.steps, low * (high / low) ** (
            (self.spread(features.detach()).tanh() + 1) / 2
        )

    def sample(self, field: Field, noise: Tensor, random: Random) -> Chain:
        points = [noise]
        for step in range(self.steps):
            mean, deviation = self._step(field, points[-1], step)
            points.append(mean + deviation * random.normal(*noise.shape))
        return Chain(torch.stack(points, 1), torch.zeros_like(noise[:, 0], dtype=torch.long))

    def log_probability(self, field: Field, chain: Chain) -> tuple[Tensor, Tensor]:
        """The mean over the chain's points, as in πRL. The first is the same under every policy, and left out."""
        steps = [self._step(field, chain.points[:, step], step) for step in range(self.steps)]
        mean, deviation = (torch.stack(parts, 1) for parts in zip(*steps, strict=True))
        total = _log_density(chain.points[:, 1:], mean, deviation, self.scored).sum(1)
        return total / (self.steps + 1), deviation.log().mean()


class FlowShift(nn.Module):
    """Euler's steps, and then one random shift of each coordinate that lasts for the whole chunk.

    Noise that differs from tick to tick mostly cancels in where the arm ends up, yet all of it enters the
    gradient. With one advantage for a whole episode, that drowns the signal.
    """

    deviation: Tensor

    def __init__(self, steps: int, deviation: Tensor, scored: Tensor | None = None) -> None:
        super().__init__()
        self.scored = scored
        self.steps = steps
        self.register_buffer("deviation", deviation)

    def sample(self, field: Field, noise: Tensor, random: Random) -> Chain:
        points = [noise]
        coordinates = len(self.deviation)
        for step in range(self.steps):
            points.append(points[-1] - field(points[-1], _time(noise, step, self.steps))[0] / self.steps)
        shift = self.deviation * random.normal(len(noise), coordinates)
        points[-1] = points[-1] + shift.repeat(1, noise.shape[1] // coordinates)
        return Chain(torch.stack(points, 1), torch.zeros_like(noise[:, 0], dtype=torch.long))

    def log_probability(self, field: Field, chain: Chain) -> tuple[Tensor, Tensor]:
        """Of the shift that takes this field's last step to the chunk's mean over its ticks."""
        point = chain.points[:, -2]
        mean = point - field(point, _time(point, self.steps - 1, self.steps))[0] / self.steps
        shifts = (chain.points[:, -1] - mean).unflatten(1, (-1, len(self.deviation)))
        scored = None
        if self.scored is not None:
            by_tick = self.scored.view(shifts.shape[1:])
            shifts = shifts[:, by_tick.any(1)]
            scored = by_tick[0]
        shift = shifts.mean(1)
        return _log_density(
            shift, torch.zeros_like(shift), self.deviation, scored
        ), self.deviation.log().mean()


Sampler = FlowSde | FlowNoise | FlowShift


def _time(like: Tensor, step: int, steps: int) -> Tensor:
    return torch.full_like(like[:, :1], 1 - step / steps)


def _log_density(value: Tensor, mean: Tensor, deviation: Tensor, scored: Tensor | None = None) -> Tensor:
    each = gaussian_log_density((value - mean) / deviation, deviation.log())
    return (each if scored is None else each * scored).sum(-1)
