"""Proximal policy optimisation, with a learning rate that follows the KL divergence."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from twinstep.errors import require, require_positive, require_shares
from twinstep.host import each_time
from twinstep.learn import distributed
from twinstep.learn.acceleration import Accelerated, Precision, autocast, require_precision
from twinstep.learn.base import BaseLearner, move_towards, seeded_initialisation
from twinstep.learn.collector import Collector
from twinstep.learn.networks import (
    Normaliser,
    Symmetry,
    feed_forward,
    gaussian_log_density,
    network_memory,
)
from twinstep.learn.optimiser import Optimiser
from twinstep.learn.protocol import Spaces
from twinstep.learn.rollout import Rollout, start_rollout

_CPU_SLICE = 2048  # rows whose activations stay in the cache; a larger minibatch is summed from such slices


@dataclass(frozen=True)
class PpoSettings:
    actor_hidden_dims: tuple[int, ...] = (128, 128)
    critic_hidden_dims: tuple[int, ...] = (128, 128)
    memory_size: int = 128
    """The units of a recurrent actor's GRU."""
    horizon: int = 24
    """Steps of all worlds between updates."""
    epochs: int = 3
    minibatch_size: int = 1024
    """More worlds give more minibatches, not larger ones."""
    gamma: float = 0.97
    gae_lambda: float = 0.9
    clip: float = 0.2
    entropy_weight: float = 0.0
    imitation_weight: float = 1.0
    """With a teacher: of the squared distance between its mean action and the actor's."""
    imitation_kl: float = 0.3
    """Added to the target divergence meanwhile, which would otherwise hold imitation back. It falls faster."""
    imitation_share: float = 0.5
    """Of `steps`, over which both fall to zero."""
    initial_std: float = 0.5
    learning_rate: float = 1e-3
    target_kl: float = 0.02
    final_kl: float = 0.01
    """The target falls to this over `steps`, so that the policy settles."""
    max_gradient_norm: float = 1.0
    averaging: float = 0.02
    """The exported actor follows the trained one by this share per iteration."""
    mirror: bool = True
    precision: Precision = "float32"
    compile_after: int = -1
    """Iterations after which updates are compiled, or -1 for never."""
    steps: int = 6_000_000
    """The length of a default run."""

    def __post_init__(self) -> None:
        require_positive(
            self, "actor_hidden_dims", "critic_hidden_dims", "horizon", "epochs", "minibatch_size", "steps"
        )
        require_positive(self, "initial_std", "learning_rate", "target_kl", "final_kl", "max_gradient_norm")
        require_positive(self, "memory_size", "imitation_share")
        require(
            min(self.imitation_weight, self.imitation_kl) >= 0,
            "imitation_weight and imitation_kl cannot be negative.",
        )
        require_shares(self, "gamma", "gae_lambda", "clip", "averaging")
        require_precision(self.precision)

    def default_steps(self, num_envs: int) -> int:
        return self.steps

    def rows_per_update(self, num_envs: int) -> int:
        return min(self.minibatch_size, num_envs * self.horizon)

    def memory(self, spaces: Spaces, num_envs: int) -> int:
        count = num_envs * self.horizon
        rollout = (
            4
            * count
            * (12 * spaces.observation_size + 6 * max(self.actor_hidden_dims + self.critic_hidden_dims))
        )
        size = min(self.minibatch_size, 2 * count)
        return rollout + network_memory(spaces, self.actor_hidden_dims + self.critic_hidden_dims, size)


FULL = PpoSettings(
    actor_hidden_dims=(512, 256, 128),
    critic_hidden_dims=(512, 256, 128),
    epochs=5,
    minibatch_size=24_576,
    compile_after=5,
    steps=150_000_000,
)


class Samples(NamedTuple):
    observation: Tensor
    action: Tensor
    behaviour: Tensor
    """The action's log-probability under the policy that collected."""
    current: Tensor
    """And under the policy before the update."""
    advantage: Tensor
    value_target: Tensor
    weight: Tensor
    label: Tensor
    """The teacher's action. Without a teacher it has no columns."""


def advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    done: Tensor,
    gamma: float,
    lam: float,
    importance: Tensor | float = 1.0,
) -> Tensor:
    """Generalised advantage estimates (arXiv 1506.02438), time × worlds. `next_value` is of the final observation.

    With truncated importance weights they are V-trace's.
    """
    errors = importance * (reward + gamma * next_value * ~terminated - value)
    carried = importance * (gamma * lam * ~done)
    for tick in reversed(range(len(errors) - 1)):
        errors[tick] += carried[tick] * errors[tick + 1]
    return errors


class Gaussian(nn.Module):
    """The exploring policy. It is symmetric, so a sample's mirror image is as much on-policy as it is."""

    def __init__(
        self,
        size: int,
        normaliser: Normaliser,
        actor: nn.Module,
        spread: nn.Module,
        symmetry: Symmetry | None,
    ) -> None:
        super().__init__()
        self.size = size
        self.normaliser = normaliser
        self.actor = actor
        self.spread = spread
        self.symmetry = symmetry

    def log_std(self) -> Tensor:
        log_std = next(self.spread.parameters()).clamp(-5, 1)
        return (log_std + self.symmetry.swapped(log_std)) / 2 if self.symmetry else log_std

    def mean(self, normalised: Tensor) -> Tensor:
        seen = normalised[:, : self.size]
        means: Tensor = self.actor(
            torch.cat([seen, self.symmetry.observation(seen)]) if self.symmetry else seen
        )
        if not self.symmetry:
            return means
        direct, reflected = means.chunk(2)
        return (direct + self.symmetry.action(reflected)) / 2

    def forward(self, observation: Tensor, noise: Tensor) -> Tensor:
        return self.mean(self.normaliser(observation[:, : self.size])) + self.log_std().exp() * noise


class Ppo(BaseLearner):
    steps_per_sample = 1

    def __init__(
        self, settings: PpoSettings, spaces: Spaces, num_envs: int, device: torch.device, seed: int
    ) -> None:
        super().__init__(spaces, num_envs, device, seed, settings.mirror)
        self.settings = settings
        self._slice_size = _CPU_SLICE if device.type == "cpu" else 1 << 30
        with seeded_initialisation(seed):
            self.actor = self.make_actor().to(device)
            self.critic = feed_forward(spaces.observation_size, settings.critic_hidden_dims, 1).to(device)
        self.averaged_actor = copy.deepcopy(self.actor).requires_grad_(False)
        log_std = torch.full((spaces.action_size,), math.log(settings.initial_std))
        self.spread = nn.ParameterList([log_std]).to(device)
        parameters = [*self.actor.parameters(), *self.critic.parameters(), *self.spread]
        self.optimiser = Optimiser(
            parameters, settings.learning_rate, betas=(0.9, 0.999), max_norm=settings.max_gradient_norm
        )
        saved = ("actor", "averaged_actor", "critic", "spread", "optimiser")
        self.parts |= {name: getattr(self, name) for name in saved}
        self.gaussian = Gaussian(spaces.actor_size, self.normaliser, self.actor, self.spread, self.symmetry)
        self._loss = Accelerated(self.loss, device, settings.precision)
        self._imitation_weight = torch.zeros((), device=device)

    def make_actor(self) -> nn.Module:
        return feed_forward(self.spaces.actor_size, self.settings.actor_hidden_dims, self.spaces.action_size)

    def iterate(self, collector: Collector) -> None:
        pending, log_probability = self.start_rollout(collector)
        rollout = pending()
        first = not self.ticks
        # Samples keep the normaliser that they were drawn under. The first actor ignores its input.
        if first:
            self.observe(rollout)
        self.learn(self.batch(rollout, log_probability))
        if not first:
            self.observe(rollout)

    @torch.no_grad()
    def start_rollout(self, collector: Collector) -> tuple[Callable[[], Rollout], Tensor]:
        """The rollout to come, and the log-probabilities of its actions."""
        noise = self.random.normal(self.settings.horizon, self.num_envs, self.spaces.action_size)
        log_probability = gaussian_log_density(noise, self.gaussian.log_std()).sum(2)
        return self.explore(collector, noise), log_probability

    def explore(self, collector: Collector, noise: Tensor) -> Callable[[], Rollout]:
        return start_rollout(collector, self.gaussian, noise)

    def batch(self, rollout: Rollout, log_probability: Tensor) -> tuple[Tensor, ...]:
        """The arguments of `loss`, each with a row a sample."""
        return self.samples(rollout, log_probability)

    @torch.no_grad()
    def samples(self, rollout: Rollout, log_probability: Tensor) -> Samples:
        """With their mirror images, which are exactly as likely."""
        settings = self.settings
        shape = rollout.reward.shape
        seen = rollout.observation.flatten(0, 1)
        action = rollout.action.flatten(0, 1)
        observation = self.normaliser(self.with_mirrored_observations(seen))
        unmirrored = observation[: len(seen)]
        final = self.normaliser(rollout.final_observation.flatten(0, 1))
        behaviour = log_probability.flatten()
        current = self.current_log_probability(unmirrored, action, behaviour)
        importance = (current - behaviour).clamp(max=0).exp()
        value, next_value = (self._values(each).view(shape) for each in (unmirrored, final))
        # A step that blew up has no error of its own, so the steps before it bootstrap as from a time-out.
        reward = rollout.reward.where(rollout.valid, value)
        ended = rollout.terminated
        trace = (settings.gamma, settings.gae_lambda, importance.view(shape))
        advantage = advantages(reward, value, next_value, ended, ended | rollout.truncated, *trace).flatten()
        weight = rollout.valid.flatten().float()
        scalars = (behaviour, current, standardised(advantage, weight), advantage + value.flatten(), weight)
        actions = self.with_mirrored_actions(action)
        label = self.with_mirrored_actions(self.teacher.label(rollout)) if self.teacher else actions[:, :0]
        return Samples._make([observation, actions, *map(self.repeated_for_mirror, scalars), label])

    def _values(self, observation: Tensor) -> Tensor:
        with autocast(self.device, self.settings.precision):
            return torch.cat([self.critic(rows) for rows in observation.split(self._slice_size)])

    def current_log_probability(self, observation: Tensor, action: Tensor, behaviour: Tensor) -> Tensor:
        """Under the policy as it is before the update, which here is the one that collected."""
        return behaviour

    def learn(self, samples: tuple[Tensor, ...]) -> None:
        settings = self.settings
        iteration = self.ticks // self.settings.horizon
        count = len(samples[0])
        compiled = 0 <= settings.compile_after <= iteration
        size = min(max(1, settings.minibatch_size // self.steps_per_sample), count)
        collected = self.num_envs * settings.horizon // self.steps_per_sample
        if self.teacher:
            each_time(self._set_imitation_weight)
        for _ in range(settings.epochs):
            # Each pass takes a fresh choice among the samples and their mirror images.
            order = self.random.permutation(count)[: max(1, collected // size) * size]
            metrics = [self._descend(samples, rows, compiled) for rows in order.split(size)]
        loss, divergence = torch.stack(metrics).mean(0)
        self._adapt_rate(distributed.average(divergence))
        move_towards(self.averaged_actor, self.actor, each_time(self._averaging_share))
        self.note(loss=loss, std=self.gaussian.log_std().exp().mean(), rate=self.optimiser.rate)

    def _descend(self, samples: tuple[Tensor, ...], rows: Tensor, compiled: bool) -> Tensor:
        """One step on these rows. Returns their loss and divergence."""
        gradient = samples[0].new_zeros(())
        metrics = samples[0].new_zeros(2)
        for part in rows.split(max(1, self._slice_size // self.steps_per_sample)):
            loss, divergence = self._loss(
                *(each.index_select(0, part) for each in samples), compiled=compiled
            )
            share = len(part) / len(rows)
            gradient = gradient + self.optimiser.gradient(loss * share)
            metrics += share * torch.stack([loss.detach(), divergence])
        self.optimiser.apply(gradient)
        return metrics

    def log_probability(self, observation: Tensor, action: Tensor) -> Tensor:
        return self._log_density(self.gaussian.mean(observation), action)

    def _log_density(self, mean: Tensor, action: Tensor) -> Tensor:
        log_std = self.gaussian.log_std()
        return gaussian_log_density((action - mean) * (-log_std).exp(), log_std).sum(1)

    def loss(self, *minibatch: Tensor) -> tuple[Tensor, Tensor]:
        samples = Samples(*minibatch)
        return self.objective(samples, self.gaussian.mean(samples.observation))

    def objective(self, samples: Samples, mean: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and an estimate of the divergence from the policy before the update.

        The clipped objective of Schulman et al., 2017 (arXiv 1707.06347). Each input has a row a sample.
        """
        settings = self.settings
        new = self._log_density(mean, samples.action)
        # APPO's min(1, behaviour / current) × new / behaviour, which is PPO's ratio where the two are equal.
        ratio = (new - torch.maximum(samples.behaviour, samples.current)).clamp(max=10).exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        gain = torch.minimum(ratio * samples.advantage, clipped * samples.advantage)
        value_error = (self.critic(samples.observation)[:, 0] - samples.value_target).square()
        bonus = settings.entropy_weight * self.gaussian.log_std().sum()
        loss = (samples.weight * (value_error - gain)).mean() - bonus
        if self.teacher:
            distance = (mean - samples.label).square().sum(1)
            loss = loss + self._imitation_weight * (samples.weight * distance).mean()
        change = (new.detach() - samples.current).clamp(max=10)
        return loss, (samples.weight * (change.exp() - 1 - change)).mean()

    def is_steady(self) -> bool:
        return self.ticks // self.settings.horizon >= max(1, self.settings.compile_after)

    def _averaging_share(self) -> Tensor:
        share = max(self.settings.averaging, 5 / (5 + self.ticks // self.settings.horizon))
        return torch.full((), share, device=self.device)

    def _imitation_left(self) -> float:
        """From 1 to 0, and always 0 without a teacher."""
        length = self.settings.imitation_share * self.settings.steps
        return max(0.0, 1 - self.steps / length) if self.teacher else 0.0

    def _set_imitation_weight(self) -> None:
        self._imitation_weight.fill_(self.settings.imitation_weight * self._imitation_left())

    def _wanted_divergence(self) -> Tensor:
        settings = self.settings
        progress = min(1.0, self.steps / self.settings.steps)
        target = settings.target_kl + progress * (settings.final_kl - settings.target_kl)
        target += settings.imitation_kl * self._imitation_left() ** 2
        return torch.full((), target, device=self.device)

    def _adapt_rate(self, divergence: Tensor) -> None:
        ratio = divergence.reciprocal() * each_time(self._wanted_divergence)
        factor = ratio.sqrt().nan_to_num(1.0).clamp(1 / 1.5, 1.5)
        self.optimiser.rate.mul_(factor).clamp_(1e-5, 1e-2)
        self.note(divergence=divergence)


def standardised(values: Tensor, weight: Tensor) -> Tensor:
    count = weight.sum().clamp(min=1)
    centred = (values - (values * weight).sum() / count) * weight
    return centred / ((centred.square().sum() / count).sqrt() + 1e-8)
