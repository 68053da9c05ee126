"""Distillation: the student acts, and learns what its teacher would have done (DAgger, arXiv 1011.0686)."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from twinstep.errors import require, require_positive, require_shares
from twinstep.host import each_time
from twinstep.learn.acceleration import Accelerated, Precision, require_precision
from twinstep.learn.base import BaseLearner, move_towards, seeded_initialisation
from twinstep.learn.collector import Collector
from twinstep.learn.memory import Memory, memory_size
from twinstep.learn.networks import Policy, feed_forward, frozen, network_memory
from twinstep.learn.optimiser import Optimiser
from twinstep.learn.protocol import Spaces
from twinstep.learn.recurrent import RecurrentActor, RecurrentPolicy, as_sequences
from twinstep.learn.rollout import Rollout, start_rollout


@dataclass(frozen=True)
class DistillSettings:
    actor_hidden_dims: tuple[int, ...] = (128, 128)
    memory_size: int = 128
    """The units of a recurrent student's GRU."""
    horizon: int = 32
    """Steps of all worlds between updates. A recurrent student's gradient goes no further back."""
    epochs: int = 1
    """Passes over a rollout and its mirror image."""
    minibatch_size: int = 2048
    """In steps. A recurrent student takes them as whole sequences of `horizon`."""
    noise: float = 0.1
    """The deviation of the student's actions, so that it also learns to recover."""
    learning_rate: float = 3e-3
    final_learning_rate: float = 1e-4
    max_gradient_norm: float = 1.0
    averaging: float = 0.2
    """The exported actor follows the trained one by this share per iteration."""
    mirror: bool = True
    precision: Precision = "float32"
    compile_after: int = -1
    """Iterations after which updates are compiled, or -1 for never."""
    steps: int = 4_000_000
    """Over which the rate falls to `final_learning_rate`, and the length of a default run."""

    def __post_init__(self) -> None:
        require_positive(self, "actor_hidden_dims", "memory_size", "horizon", "epochs", "minibatch_size")
        require_positive(self, "learning_rate", "final_learning_rate", "max_gradient_norm", "steps")
        require_shares(self, "averaging")
        require_precision(self.precision)
        require(self.noise >= 0, "noise cannot be negative.")

    def default_steps(self, num_envs: int) -> int:
        return self.steps

    def rows_per_update(self, num_envs: int) -> int:
        return min(self.minibatch_size, num_envs * self.horizon)

    def memory(self, spaces: Spaces, num_envs: int) -> int:
        rollouts = 4 * num_envs * self.horizon * 14 * spaces.observation_size
        widths = (self.memory_size, 3 * self.memory_size, *self.actor_hidden_dims)
        return rollouts + network_memory(spaces, widths, self.rows_per_update(2 * num_envs))


FULL = DistillSettings(
    actor_hidden_dims=(512, 256, 128),
    memory_size=256,
    epochs=2,
    minibatch_size=32_768,
    learning_rate=1e-3,
    final_learning_rate=5e-5,
    steps=100_000_000,
)


class _Explorer(nn.Module):
    def __init__(self, policy: nn.Module, size: int) -> None:
        super().__init__()
        self.policy = policy
        self.size = size

    def forward(self, observation: Tensor, noise: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        seen = observation[:, : self.size]
        action, memory = (
            self.policy(seen, memory) if memory_size(self.policy) else (self.policy(seen), memory)
        )
        return action + noise, memory


class Distillation(BaseLearner):
    """Give it a teacher by `learn_from`. It learns from one rollout while the next is collected.

    A label is right whoever reached the state, so unlike APPO it has no staleness to correct.
    """

    def __init__(
        self, settings: DistillSettings, spaces: Spaces, num_envs: int, device: torch.device, seed: int
    ) -> None:
        super().__init__(spaces, num_envs, device, seed, settings.mirror)
        self.settings = settings
        with seeded_initialisation(seed):
            self.actor = self.make_actor().to(device)
        self.averaged_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.optimiser = Optimiser(
            self.actor.parameters(), settings.learning_rate, max_norm=settings.max_gradient_norm
        )
        self.acting = self.symmetric(self.actor)
        self.memory = Memory(num_envs, memory_size(self.acting), device)
        self.parts |= {
            name: getattr(self, name) for name in ("actor", "averaged_actor", "optimiser", "memory")
        }
        self._explorer = _Explorer(self.acting, spaces.actor_size)
        self._loss = Accelerated(self.loss, device, settings.precision)
        self._waiting: tuple[Rollout, Tensor] | None = None
        """A rollout, and the memory that it began with."""

    def make_actor(self) -> nn.Module:
        return feed_forward(self.spaces.actor_size, self.settings.actor_hidden_dims, self.spaces.action_size)

    def symmetric(self, actor: Any) -> nn.Module:
        """The policy that acts with this actor, and shares its weights."""
        return Policy(self.normaliser, actor, self.symmetry)

    def policy(self) -> nn.Module:
        return frozen(self.symmetric(self.averaged_actor))

    def iterate(self, collector: Collector) -> None:
        settings = self.settings
        noise = settings.noise * self.random.normal(settings.horizon, self.num_envs, self.spaces.action_size)
        first_memory = self.memory.values.clone()
        pending = start_rollout(collector, self._explorer, noise, self.memory)
        if self._waiting is not None:
            self._learn(self.samples(*self._waiting))
        self._waiting = pending(), first_memory
        self.observe(self._waiting[0])

    @torch.no_grad()
    def samples(self, rollout: Rollout, first_memory: Tensor) -> tuple[Tensor, ...]:
        """The arguments of `loss`. Each mirror image is a sample of its own, which halves the cost of one."""
        assert self.teacher
        seen = rollout.observation.flatten(0, 1)[:, : self.spaces.actor_size]
        observation = self.normaliser(self.with_mirrored_observations(seen))
        label = self.with_mirrored_actions(self.teacher.label(rollout))
        weight = self.repeated_for_mirror(rollout.valid.flatten().float())
        return observation, label, weight

    def loss(self, *minibatch: Tensor) -> tuple[Tensor]:
        observation, label, weight = minibatch
        return (_squared_error(self.actor(observation), label, weight),)

    def _learn(self, samples: tuple[Tensor, ...]) -> None:
        settings = self.settings
        compiled = 0 <= settings.compile_after <= self.ticks // settings.horizon
        weight = samples[2]
        count = len(weight)
        steps_each = weight.numel() // count
        size = min(max(1, settings.minibatch_size // steps_each), count)
        each_time(self._set_rate)
        losses = []
        for _ in range(settings.epochs):
            order = self.random.permutation(count)[: count // size * size]
            for rows in order.split(size):
                (loss,) = self._loss(*(each.index_select(0, rows) for each in samples), compiled=compiled)
                self.optimiser.step(loss)
                losses.append(loss.detach())
        move_towards(self.averaged_actor, self.actor, each_time(self._averaging_share))
        action_error = (torch.stack(losses).mean() / self.spaces.action_size).sqrt()
        self.note(action_error=action_error, rate=self.optimiser.rate)

    def _set_rate(self) -> None:
        settings = self.settings
        progress = min(1.0, self.steps / settings.steps)
        fall = settings.learning_rate - settings.final_learning_rate
        self.optimiser.rate.fill_(settings.learning_rate - progress * fall)

    def _averaging_share(self) -> Tensor:
        share = max(self.settings.averaging, 5 / (5 + self.ticks // self.settings.horizon))
        return torch.full((), share, device=self.device)

    def is_steady(self) -> bool:
        iteration = self.ticks // self.settings.horizon
        return self._waiting is not None and iteration >= self.settings.compile_after

    def experience(self) -> dict[str, Any] | None:
        return self._waiting and {"rollout": tuple(self._waiting[0]), "memory": self._waiting[1]}

    def load_experience(self, state: dict[str, Any]) -> None:
        rollout = Rollout(*(part.to(self.device, copy=True) for part in state["rollout"]))
        self._waiting = rollout, state["memory"].to(self.device, copy=True)


class RecurrentDistillation(Distillation):
    """A sample is one world's part of a rollout, so the gradient stops at the rollout's start."""

    actor: RecurrentActor
    acting: RecurrentPolicy

    def make_actor(self) -> nn.Module:
        settings = self.settings
        spaces = self.spaces
        return RecurrentActor(
            spaces.actor_size, settings.memory_size, settings.actor_hidden_dims, spaces.action_size
        )

    def symmetric(self, actor: Any) -> nn.Module:
        return RecurrentPolicy(self.normaliser, actor, self.symmetry)

    def samples(self, rollout: Rollout, first_memory: Tensor) -> tuple[Tensor, ...]:
        sequences = (
            as_sequences(rows, *rollout.reward.shape) for rows in super().samples(rollout, first_memory)
        )
        return *sequences, self.acting.by_image(first_memory), self.repeated_for_mirror(rollout.ended.T)

    def loss(self, *minibatch: Tensor) -> tuple[Tensor]:
        observation, label, weight, memory, ended = minibatch
        action = self.actor.unroll(observation, memory, ended)
        return (_squared_error(action, label.flatten(0, 1), weight.flatten()),)


def _squared_error(action: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    return (weight * (action - label).square().sum(1)).mean()
