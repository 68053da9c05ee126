"""What our learners have in common: normalisation, symmetry, statistics and saving."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from twinstep.host import each_time
from twinstep.learn import distributed
from twinstep.learn.networks import Normaliser, Policy, Symmetry, frozen
from twinstep.learn.optimiser import Optimiser
from twinstep.learn.protocol import Spaces
from twinstep.learn.rollout import Rollout
from twinstep.learn.teacher import Teacher
from twinstep.randomness import Random, derive_seed


class Resumable:
    """A learner's counts, random stream and metrics, and the parts that its checkpoints hold."""

    def __init__(self, device: torch.device, seed: int) -> None:
        self.device = device
        self.steps = 0
        self.ticks = 0
        """Steps that each world has taken."""
        self._seed = seed
        self.random = Random(derive_seed(distributed.own_seed(seed), "learner"), device)
        self.parts: dict[str, Any] = {"random": self.random}
        """All that has a state_dict, by its name in checkpoints."""
        self._latest: dict[str, Tensor] = {}

    def note(self, **metrics: Tensor) -> None:
        self._latest |= {name: value.detach() for name, value in metrics.items()}

    def take_statistics(self) -> dict[str, float]:
        metrics = {f"learner/{name}": float(value) for name, value in self._latest.items()}
        skipped = sum(float(part.skipped) for part in self.parts.values() if isinstance(part, Optimiser))
        return metrics | {"skipped_updates": skipped}

    def state_dict(self) -> dict[str, Any]:
        counts = {"steps": self.steps, "ticks": self.ticks}
        return counts | {name: part.state_dict() for name, part in self.parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.ticks = state["ticks"]
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        if distributed.rank():  # a checkpoint holds the stream of rank 0
            self.random.generator.manual_seed(
                derive_seed(distributed.own_seed(self._seed), f"learner at {self.steps}")
            )

    def experience(self) -> dict[str, Any] | None:
        return None

    def load_experience(self, state: dict[str, Any]) -> None:
        """Only off-policy learners keep any."""


class BaseLearner(Resumable):
    averaged_actor: torch.nn.Module
    teacher: Teacher | None = None

    def __init__(self, spaces: Spaces, num_envs: int, device: torch.device, seed: int, mirror: bool) -> None:
        super().__init__(device, seed)
        self.spaces = spaces
        self.num_envs = num_envs
        self.normaliser = self.parts["normaliser"] = Normaliser(spaces.observation_size).to(device)
        self.symmetry = Symmetry(spaces).to(device) if mirror and spaces.mirrors else None

    def learn_from(self, teacher: Teacher) -> None:
        """Before any checkpoint is loaded. Only a learner whose `Algorithm.takes_teacher` heeds it."""
        self.teacher = teacher
        self.parts["teacher"] = teacher

    def observe(self, rollout: Rollout) -> None:
        """Count its steps, and take it into the normaliser."""
        seen = rollout.observation.flatten(0, 1)
        self.normaliser.update(self.with_mirrored_observations(seen))
        each_time(partial(self._count, len(rollout.observation), len(seen)))

    def _count(self, ticks: int, steps: int) -> None:
        self.ticks += ticks
        self.steps += steps * distributed.size()

    def with_mirrored_observations(self, observation: Tensor) -> Tensor:
        return (
            torch.cat([observation, self.symmetry.observation(observation)]) if self.symmetry else observation
        )

    def with_mirrored_actions(self, action: Tensor) -> Tensor:
        return torch.cat([action, self.symmetry.action(action)]) if self.symmetry else action

    def repeated_for_mirror(self, values: Tensor) -> Tensor:
        return torch.cat([values, values]) if self.symmetry else values

    def policy(self) -> torch.nn.Module:
        return frozen(Policy(self.normaliser, self.averaged_actor, self.symmetry))

    def load_policy_state(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name in ("normaliser", "averaged_actor"):
            self.parts[name].load_state_dict(state[name])


@contextlib.contextmanager
def seeded_initialisation(seed: int) -> Iterator[None]:
    """Layers draw their first weights from torch's global stream. Leave that as the caller had it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "weights"))
        yield


@torch.no_grad()
def move_towards(follower: torch.nn.Module, leader: torch.nn.Module, share: float | Tensor) -> None:
    weights = _weights(follower)
    shares: Any = [share] * len(weights) if isinstance(share, Tensor) else share
    torch._foreach_lerp_(weights, _weights(leader), shares)


def _weights(network: torch.nn.Module) -> list[Tensor]:
    """With the running statistics of batch normalisation."""
    return [*network.parameters(), *(buffer for buffer in network.buffers() if buffer.is_floating_point())]
