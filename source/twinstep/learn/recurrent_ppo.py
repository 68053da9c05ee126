"""PPO with a recurrent actor. The critic needs no memory, since it has the privileged observation."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from twinstep.learn.collector import Collector
from twinstep.learn.memory import Memory
from twinstep.learn.networks import frozen
from twinstep.learn.ppo import Ppo, PpoSettings, Samples
from twinstep.learn.protocol import Spaces
from twinstep.learn.recurrent import RecurrentActor, RecurrentPolicy, as_sequences
from twinstep.learn.rollout import Rollout, start_rollout


class _Explorer(nn.Module):
    def __init__(self, policy: RecurrentPolicy, size: int) -> None:
        super().__init__()
        self.policy = policy
        self.size = size

    def forward(self, observation: Tensor, noise: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        mean, memory = self.policy(observation[:, : self.size], memory)
        return mean + noise, memory


class RecurrentPpo(Ppo):
    """A sample is one world's part of a rollout, so the gradient stops at the rollout's start."""

    actor: RecurrentActor
    averaged_actor: RecurrentActor

    def __init__(
        self, settings: PpoSettings, spaces: Spaces, num_envs: int, device: torch.device, seed: int
    ) -> None:
        super().__init__(settings, spaces, num_envs, device, seed)
        self.steps_per_sample = settings.horizon
        self.acting = RecurrentPolicy(self.normaliser, self.actor, self.symmetry)
        self.memory = Memory(num_envs, self.acting.memory_size, device)
        self.parts["memory"] = self.memory
        self._first_memory = self.memory.values.clone()
        self._explorer = _Explorer(self.acting, spaces.actor_size)

    def make_actor(self) -> nn.Module:
        settings = self.settings
        spaces = self.spaces
        return RecurrentActor(
            spaces.actor_size, settings.memory_size, settings.actor_hidden_dims, spaces.action_size
        )

    def policy(self) -> nn.Module:
        return frozen(RecurrentPolicy(self.normaliser, self.averaged_actor, self.symmetry))

    def explore(self, collector: Collector, noise: Tensor) -> Callable[[], Rollout]:
        self._first_memory.copy_(self.memory.values)
        return start_rollout(collector, self._explorer, self.gaussian.log_std().exp() * noise, self.memory)

    def batch(self, rollout: Rollout, log_probability: Tensor) -> tuple[Tensor, ...]:
        samples = self.samples(rollout, log_probability)
        sequences = (as_sequences(rows, *rollout.reward.shape) for rows in samples)
        memory = self._first_memory
        if self.symmetry:  # in the mirror, the two memories change places
            memory = torch.cat([memory, memory.roll(self.actor.size, 1)])
        return *sequences, memory, self.repeated_for_mirror(rollout.ended.T)

    def loss(self, *minibatch: Tensor) -> tuple[Tensor, Tensor]:
        *sequences, memory, ended = minibatch
        seen = Samples(*sequences).observation[..., : self.spaces.actor_size]
        samples = Samples(*(each.flatten(0, 1) for each in sequences))
        return self.objective(samples, self.acting.unroll(seen, memory, ended))
