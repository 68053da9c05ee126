"""All that a learner knows of an environment, and all that a run knows of a learner."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from twinstep.learn.collector import Collector
from twinstep.mirror import Mirror


@dataclass(frozen=True)
class Spaces:
    observation_size: int
    actor_size: int
    """The actor sees this many leading columns of the observation. The critic sees all."""
    action_size: int
    action_bound: float
    mirrors: tuple[Mirror, Mirror] | None = None
    """Of the observation and of the action, if the task is symmetric."""


class Step(NamedTuple):
    observation: Tensor
    """What to act on next. Where an episode ended, it is the new episode's first."""
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final_observation: Tensor
    """What the action led to, before any reset. Time-outs bootstrap from it."""
    valid: Tensor
    """False where the world blew up. It counts as terminated, and nothing may be learned from it."""


class Environment(Protocol):
    num_envs: int
    device: torch.device
    spaces: Spaces
    observation: Tensor
    episode_steps: Tensor
    episode_limit: int

    def step(self, action: Tensor) -> Step: ...


class Iterating(Protocol):
    """What the training loop drives."""

    steps: int
    """Transitions collected so far, over all worlds and ranks."""

    def iterate(self, collector: Collector) -> None:
        """Collect and learn a little. Between calls the learner is whole, and can be saved."""

    def take_statistics(self) -> dict[str, float]:
        """Metrics since the last call. This waits for the device."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def experience(self) -> dict[str, Any] | None:
        """Stored transitions, if any. They are too large for every checkpoint."""

    def load_experience(self, state: dict[str, Any]) -> None: ...


class Learner(Iterating, Protocol):
    def policy(self) -> nn.Module:
        """A copy of the deterministic actor on the CPU: from its observation to an action.

        A recurrent one also takes its memory and returns the next: see `memory.memory_size`.
        """

    def load_policy_state(self, state: dict[str, Any]) -> None:
        """Load only what `policy` needs, which works whatever device the state was saved on."""
