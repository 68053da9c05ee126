"""FastSAC (arXiv 2512.01996): soft actor-critic with categorical critics, on many worlds."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from twinstep.errors import require, require_positive, require_shares
from twinstep.learn.acceleration import Accelerated, Precision, require_precision
from twinstep.learn.base import BaseLearner, move_towards, seeded_initialisation
from twinstep.learn.categorical import TwinCritics, project
from twinstep.learn.networks import Head, hidden_layers, network_memory, squash
from twinstep.learn.optimiser import Optimiser
from twinstep.learn.protocol import Environment, Spaces
from twinstep.learn.replay import Replay, row_size
from twinstep.randomness import Range


@dataclass(frozen=True)
class FastSacSettings:
    actor_widths: tuple[int, ...] = (128, 128)
    critic_widths: tuple[int, ...] = (256, 128)
    atoms: int = 51
    support: Range = (-1.0, 12.0)
    batch_size: int = 512
    """Mirror images included."""
    updates: int = 2
    """Critic updates per step of all worlds."""
    actor_every: int = 2
    replay_length: int = 1024
    """Steps kept per world."""
    warm_up: int = 10
    n_step: int = 3
    gamma: float = 0.97
    tau: float = 0.1
    rate: float = 1e-3
    final_rate: float = 2e-4
    iterations: int = 9000
    """Steps of all worlds over which the rate falls to `final_rate`, and the length of a default run."""
    weight_decay: float = 0.001
    initial_alpha: float = 0.005
    entropy_per_action: float = -0.25
    action_cost: float = 0.005
    """Pulls actions towards zero, against the noise in a young critic's gradients. It falls with the rate."""
    averaging: float = 0.01
    """The exported actor follows the trained one by this share per update."""
    mirror: bool = True
    precision: Precision = "float32"
    compile_after: int = 15_000
    """Iterations after which updates are compiled, or -1. On a CPU only a long run earns the minute back."""

    def __post_init__(self) -> None:
        require_positive(self, "actor_widths", "critic_widths", "updates", "actor_every", "warm_up", "n_step")
        require_positive(self, "iterations", "rate", "final_rate", "initial_alpha")
        require_shares(self, "gamma", "tau", "averaging")
        require_precision(self.precision)
        require(self.gamma < 1, "gamma must be below 1.")
        require(self.weight_decay >= 0, "weight_decay cannot be negative.")
        require(self.atoms >= 2 and self.support[0] < self.support[1], "atoms and support must span a range.")
        require(self.batch_size >= 2 and self.batch_size % 2 == 0, "batch_size must be even, and at least 2.")
        require(self.replay_length >= self.n_step, "replay_length must be at least n_step.")

    def default_steps(self, num_envs: int) -> int:
        return self.iterations * num_envs

    def memory(self, spaces: Spaces, num_envs: int) -> int:
        critic = network_memory(spaces, (*self.critic_widths, self.atoms), self.batch_size)
        actor = network_memory(spaces, self.actor_widths, self.batch_size + num_envs)
        return 4 * row_size(spaces) * num_envs * self.replay_length + 3 * critic + actor


FULL = FastSacSettings(
    actor_widths=(512, 256, 128),
    critic_widths=(768, 384, 192),
    atoms=101,
    batch_size=8192,
    updates=8,
    actor_every=4,
    tau=0.125,
    rate=3e-4,
    final_rate=1e-4,
    iterations=10_000,
    compile_after=100,
)


class Actor(nn.Module):
    def __init__(self, spaces: Spaces, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.size, self.bound = spaces.actor_size, spaces.action_bound
        self.body = hidden_layers(spaces.actor_size, widths, layer_norm=True)
        self.head = Head(widths[-1], 2 * spaces.action_size)

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.head(self.body(observation[:, : self.size])).chunk(2, 1)
        return squash(mean, -2.5 + 2.5 * spread.tanh(), noise, self.bound)

    def forward(self, observation: Tensor) -> Tensor:
        mean: Tensor = self.head(self.body(observation))[:, : self.head.out_features // 2]
        return self.bound * mean.tanh()


class FastSac(BaseLearner):
    def __init__(
        self, settings: FastSacSettings, spaces: Spaces, num_envs: int, device: torch.device, seed: int
    ) -> None:
        super().__init__(spaces, device, seed, settings.mirror)
        self.settings, self.num_envs = settings, num_envs
        with seeded_initialisation(seed):
            self.actor = Actor(spaces, settings.actor_widths).to(device)
            inputs = spaces.observation_size + spaces.action_size
            self.critics = TwinCritics(inputs, settings.critic_widths, settings.atoms).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.averaged_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.temperature = nn.ParameterList([torch.tensor(math.log(settings.initial_alpha))]).to(device)
        self.atoms = torch.linspace(*settings.support, settings.atoms, device=device)
        self.replay = Replay(
            spaces, num_envs, settings.replay_length, settings.n_step, settings.gamma, device
        )
        rate, decay = settings.rate, settings.weight_decay
        self.critic_optimiser = Optimiser(self.critics.parameters(), rate, weight_decay=decay)
        self.actor_optimiser = Optimiser(
            [*self.actor.parameters(), *self.temperature], rate, weight_decay=decay
        )
        saved = ["actor", "averaged_actor", "critics", "targets", "temperature"]
        self.parts |= {name: getattr(self, name) for name in [*saved, "critic_optimiser", "actor_optimiser"]}
        self._critic_loss = Accelerated(self.critic_loss, device, settings.precision)
        self._actor_loss = Accelerated(self.actor_loss, device, settings.precision)
        self._collector = ThreadPoolExecutor(1, "collector")

    def iterate(self, env: Environment) -> None:
        observation = env.observation.to(self.device)
        with torch.no_grad():
            self.normaliser.update(self.with_mirrored_observations(observation))
            noise = self.random.normal(self.num_envs, self.spaces.action_size)
            action, _ = self.actor.sample(self.normaliser(observation), noise)
        if env.device.type == "cpu":
            # Physics runs while we learn. The two share nothing, so timing cannot change the result.
            pending = self._collector.submit(self.step_env, env, action)
            try:
                self.learn()
            finally:
                step = pending.result()
        else:
            self.learn()
            step = self.step_env(env, action)
        self.replay.add(observation, action, step)
        self.steps += self.num_envs

    def learn(self) -> None:
        settings, iteration = self.settings, self.steps // self.num_envs
        # After a crash the replay starts empty, and a trained critic would overfit a few steps.
        lost = iteration - self.replay.added
        if self.replay.added < max(settings.warm_up, min(lost, settings.replay_length // 4)):
            return
        progress = min(1.0, iteration / settings.iterations)
        rate = settings.rate + progress * (settings.final_rate - settings.rate)
        for optimiser in (self.critic_optimiser, self.actor_optimiser):
            optimiser.rate.fill_(rate)
        compiled = 0 <= settings.compile_after <= iteration
        for update in range(iteration * settings.updates, (iteration + 1) * settings.updates):
            batch = self.replay.sample(settings.batch_size // (2 if self.symmetry else 1), self.random)
            noise = self.random.normal(settings.batch_size, self.spaces.action_size)
            loss, observation, weight = self._critic_loss(*batch, noise, compiled=compiled)
            self.critic_optimiser.step(loss)
            move_towards(self.targets, self.critics, settings.tau)
            self.note(critic_loss=loss)
            if update % settings.actor_every == 0:
                loss, value, entropy = self._actor_loss(observation, weight, noise, compiled=compiled)
                self.actor_optimiser.step(loss)
                # Early on the average keeps close, so that a short run exports what it has learned.
                move_towards(self.averaged_actor, self.actor, max(settings.averaging, 5 / (5 + update)))
                self.note(value=value, entropy=entropy, alpha=self.temperature[0].exp())

    def take_statistics(self) -> dict[str, float]:
        figures, (low, high) = super().take_statistics(), self.settings.support
        place = (figures.get("learner/value", (low + high) / 2) - low) / (high - low)
        return figures | {"saturated_values": float(not 0.02 < place < 0.98)}

    def critic_loss(
        self,
        observation: Tensor,
        action: Tensor,
        next_observation: Tensor,
        reward: Tensor,
        discount: Tensor,
        weight: Tensor,
        noise: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, and the prepared observations and weights for the actor to reuse."""
        with torch.no_grad():
            observation = self.normaliser(self.with_mirrored_observations(observation))
            next_observation = self.normaliser(self.with_mirrored_observations(next_observation))
            reward, discount, weight = map(self.repeated_for_mirror, (reward, discount, weight))
            next_action, log_probability = self.actor.sample(next_observation, noise)
            soft_atoms = self.atoms - self.temperature[0].exp() * log_probability[:, None]
            returns = reward[:, None] + discount[:, None] * soft_atoms
            probabilities = self.targets(next_observation, next_action).softmax(-1).mean(0)
            target = project(probabilities, returns, *self.settings.support) * weight[:, None]
        logits = self.critics(observation, self.with_mirrored_actions(action))
        return -(target * logits.log_softmax(-1)).sum((0, 2)).mean(), observation, weight

    def actor_loss(self, observation: Tensor, weight: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The actor's loss plus the temperature's, the mean value and the entropy."""
        action, log_probability = self.actor.sample(observation, noise)
        # Detached weights spare the backward pass the critics' own gradients.
        frozen = {name: parameter.detach() for name, parameter in self.critics.named_parameters()}
        logits = torch.func.functional_call(self.critics, frozen, (observation, action))
        value = (logits.softmax(-1) * self.atoms).sum(-1).mean(0)
        log_alpha, entropy = self.temperature[0], -log_probability.detach().mean()
        pull = self.critic_optimiser.rate * (self.settings.action_cost / self.settings.rate)
        cost = log_alpha.detach().exp() * log_probability + pull * action.square().sum(1)
        loss = (weight * (cost - value)).mean()
        surplus = entropy - self.settings.entropy_per_action * self.spaces.action_size
        return loss + log_alpha * surplus, value.detach().mean(), entropy

    def experience(self) -> dict[str, Any]:
        return self.replay.state_dict()

    def load_experience(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state)
