"""Proximal policy optimisation, with a rate that follows the KL divergence."""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from twinstep.errors import require_positive, require_shares
from twinstep.learn.acceleration import Accelerated, Precision, require_precision, torch_threads
from twinstep.learn.base import BaseLearner, move_towards, seeded_initialisation
from twinstep.learn.networks import Head, gaussian_log_density, hidden_layers, network_memory
from twinstep.learn.optimiser import Optimiser
from twinstep.learn.protocol import Environment, Spaces


@dataclass(frozen=True)
class PpoSettings:
    actor_widths: tuple[int, ...] = (128, 128)
    critic_widths: tuple[int, ...] = (128, 128)
    horizon: int = 24
    """Steps of all worlds between updates."""
    epochs: int = 3
    minibatch_size: int = 1024
    """More worlds give more minibatches, not larger ones."""
    gamma: float = 0.985
    gae_lambda: float = 0.92
    clip: float = 0.2
    entropy_weight: float = 0.001
    initial_std: float = 0.35
    rate: float = 1e-3
    target_kl: float = 0.02
    max_gradient_norm: float = 1.0
    averaging: float = 0.02
    """The exported actor follows the trained one by this share per iteration."""
    mirror: bool = True
    precision: Precision = "float32"
    compile_after: int = 3000
    """Iterations after which updates are compiled, or -1. On a CPU only a long run earns the minute back."""
    steps: int = 6_000_000
    """The length of a default run."""

    def __post_init__(self) -> None:
        require_positive(
            self, "actor_widths", "critic_widths", "horizon", "epochs", "minibatch_size", "steps"
        )
        require_positive(self, "initial_std", "rate", "target_kl", "max_gradient_norm")
        require_shares(self, "gamma", "gae_lambda", "clip", "averaging")
        require_precision(self.precision)

    def default_steps(self, num_envs: int) -> int:
        return self.steps

    def memory(self, spaces: Spaces, num_envs: int) -> int:
        count = num_envs * self.horizon
        rollout = 4 * count * (12 * spaces.observation_size + 6 * max(self.actor_widths + self.critic_widths))
        size = min(self.minibatch_size, 2 * count)
        return rollout + network_memory(spaces, self.actor_widths + self.critic_widths, size)


FULL = PpoSettings(
    actor_widths=(512, 256, 128),
    critic_widths=(512, 256, 128),
    epochs=5,
    minibatch_size=24_576,
    compile_after=5,
    steps=150_000_000,
)


class Samples(NamedTuple):
    observation: Tensor
    action: Tensor
    log_probability: Tensor
    advantage: Tensor
    value_target: Tensor
    weight: Tensor


def advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    done: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Generalised advantage estimates, time first. `next_value` is of the final observation."""
    errors = reward + gamma * next_value * ~terminated - value
    carried = gamma * lam * ~done
    for tick in reversed(range(len(errors) - 1)):
        errors[tick] += carried[tick] * errors[tick + 1]
    return errors


class Ppo(BaseLearner):
    def __init__(
        self, settings: PpoSettings, spaces: Spaces, num_envs: int, device: torch.device, seed: int
    ) -> None:
        super().__init__(spaces, device, seed, settings.mirror)
        self.settings, self.num_envs = settings, num_envs
        with seeded_initialisation(seed):
            self.actor = _network(spaces.actor_size, settings.actor_widths, spaces.action_size).to(device)
            self.critic = _network(spaces.observation_size, settings.critic_widths, 1).to(device)
        self.averaged_actor = copy.deepcopy(self.actor).requires_grad_(False)
        log_std = torch.full((spaces.action_size,), math.log(settings.initial_std))
        self.spread = nn.ParameterList([log_std]).to(device)
        parameters = [*self.actor.parameters(), *self.critic.parameters(), *self.spread]
        self.optimiser = Optimiser(
            parameters, settings.rate, betas=(0.9, 0.999), max_norm=settings.max_gradient_norm
        )
        saved = ("actor", "averaged_actor", "critic", "spread", "optimiser")
        self.parts |= {name: getattr(self, name) for name in saved}
        self._loss = Accelerated(self.loss, device, settings.precision)

    def log_std(self) -> Tensor:
        log_std: Tensor = self.spread[0].clamp(-5, 1)
        return (log_std + self.symmetry.swapped(log_std)) / 2 if self.symmetry else log_std

    def mean_action(self, observation: Tensor) -> Tensor:
        """Symmetric by construction, so that a sample's mirror image is as much on-policy as it is."""
        means: Tensor = self.actor(self.with_mirrored_observations(observation[:, : self.spaces.actor_size]))
        if not self.symmetry:
            return means
        direct, reflected = means.chunk(2)
        return (direct + self.symmetry.action(reflected)) / 2

    def iterate(self, env: Environment) -> None:
        settings, iteration = self.settings, self.steps // (self.num_envs * self.settings.horizon)
        if not iteration:
            self.normaliser.update(self.with_mirrored_observations(env.observation.to(self.device)))
        samples, seen = self.collect(env)
        count = len(samples.weight)
        size = min(settings.minibatch_size, count)
        for _ in range(settings.epochs):
            # Each pass takes a fresh choice among the samples and their mirror images.
            order = self.random.permutation(count)[: max(1, len(seen) // size) * size]
            divergences = []
            for rows in order.split(size):
                minibatch = (part.index_select(0, rows) for part in samples)
                loss, divergence = self._loss(*minibatch, compiled=0 <= settings.compile_after <= iteration)
                self.optimiser.step(loss)
                divergences.append(divergence)
        self._adapt_rate(torch.stack(divergences).mean())
        self.normaliser.update(self.with_mirrored_observations(seen))
        move_towards(self.averaged_actor, self.actor, max(settings.averaging, 5 / (5 + iteration)))
        self.note(loss=loss, std=self.log_std().exp().mean(), rate=self.optimiser.rate)
        self.steps += len(seen)

    @torch.no_grad()
    def collect(self, env: Environment) -> tuple[Samples, Tensor]:
        """One rollout with its mirror image, and its raw observations."""
        settings, std, ticks = self.settings, self.log_std().exp(), []
        with torch_threads(1):  # torch's idle threads spin, on the cores that physics needs
            for _ in range(settings.horizon):
                observation = env.observation.to(self.device)
                mean = self.mean_action(self.normaliser(observation))
                action = mean + std * self.random.normal(*mean.shape)
                ticks.append((observation, action, *self.step_env(env, action)[1:]))
        seen, action, reward, terminated, truncated, final, valid = map(torch.stack, zip(*ticks, strict=True))
        value, next_value = (self.critic(self.normaliser(each))[..., 0] for each in (seen, final))
        # A step that blew up has no error of its own, so the steps before it bootstrap as from a time-out.
        reward, done = reward.where(valid, value), terminated | truncated
        advantage = advantages(
            reward, value, next_value, terminated, done, settings.gamma, settings.gae_lambda
        )
        seen, advantage, weight = seen.flatten(0, 1), advantage.flatten(), valid.flatten().float()
        scalars = (_standardised(advantage, weight), advantage + value.flatten(), weight)
        observation = self.normaliser(self.with_mirrored_observations(seen))
        action = self.with_mirrored_actions(action.flatten(0, 1))
        log_probability = self.log_probability(observation, action)
        return Samples(observation, action, log_probability, *map(self.repeated_for_mirror, scalars)), seen

    def log_probability(self, observation: Tensor, action: Tensor) -> Tensor:
        log_std, mean = self.log_std(), self.mean_action(observation)
        return gaussian_log_density((action - mean) * (-log_std).exp(), log_std).sum(1)

    def loss(self, *minibatch: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and an estimate of the divergence from the policy that collected."""
        samples, settings = Samples(*minibatch), self.settings
        log_ratio = self.log_probability(samples.observation, samples.action) - samples.log_probability
        ratio = log_ratio.clamp(max=10).exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        gain = torch.minimum(ratio * samples.advantage, clipped * samples.advantage)
        value_error = (self.critic(samples.observation)[:, 0] - samples.value_target).square()
        loss = (samples.weight * (value_error - gain)).mean() - settings.entropy_weight * self.log_std().sum()
        return loss, (samples.weight * (ratio - 1 - log_ratio)).mean().detach()

    def _adapt_rate(self, divergence: Tensor) -> None:
        factor = (self.settings.target_kl / divergence).sqrt().nan_to_num(1.0).clamp(1 / 1.5, 1.5)
        self.optimiser.rate.mul_(factor).clamp_(1e-5, 1e-2)
        self.note(divergence=divergence)


def _network(inputs: int, widths: tuple[int, ...], outputs: int) -> nn.Sequential:
    return nn.Sequential(hidden_layers(inputs, widths, layer_norm=False), Head(widths[-1], outputs))


def _standardised(values: Tensor, weight: Tensor) -> Tensor:
    count = weight.sum().clamp(min=1)
    centred = (values - (values * weight).sum() / count) * weight
    return centred / ((centred.square().sum() / count).sqrt() + 1e-8)
