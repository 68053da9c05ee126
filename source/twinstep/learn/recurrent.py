"""The recurrent actor, and its mirror-symmetric policy."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from twinstep.learn import gru
from twinstep.learn.dense import Dense
from twinstep.learn.networks import Normaliser, Symmetry, feed_forward


class RecurrentActor(nn.Module):
    """A GRU, and a head that reads both its memory and the observation.

    The direct path carries the reflexes, which leaves the memory to what one observation cannot tell.
    """

    def __init__(self, inputs: int, size: int, hidden_dims: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.size = size
        self.input_gates = Dense(inputs, 3 * size)
        self.memory_gates = Dense(size, 3 * size)
        self.head = feed_forward(inputs + size, hidden_dims, outputs)
        with torch.no_grad():  # the units begin by remembering for between 1 and 20 ticks
            self.input_gates.bias[size : 2 * size] = torch.linspace(-1, 3, size)

    def forward(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The action and the next memory, for one tick."""
        memory = gru.step(self.input_gates(observation), self.memory_gates(memory), memory)[0]
        return self.head(torch.cat([observation, memory], 1)), memory

    def unroll(self, observation: Tensor, memory: Tensor, ended: Tensor) -> Tensor:
        """The actions along sequences × ticks, a row each. `memory` is from before the first tick."""
        # Only the memory's own product must go tick by tick. The others are quicker on all rows at once.
        rows = observation.flatten(0, 1)
        drives = self.input_gates(rows).unflatten(0, ended.shape)
        remembered = gru.scan(self.memory_gates, drives, memory, ended).flatten(0, 1)
        action: Tensor = self.head(torch.cat([rows, remembered], 1))
        return action


class RecurrentPolicy(nn.Module):
    """Averages the actor with its mirror image, which has a memory of its own: the second half."""

    def __init__(self, normaliser: Normaliser, actor: RecurrentActor, symmetry: Symmetry | None) -> None:
        super().__init__()
        self.normaliser = normaliser
        self.actor = actor
        self.symmetry = symmetry
        self.memory_size = actor.size * (2 if symmetry else 1)

    def forward(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        size = self.actor.size
        action, own = self.actor(self.normaliser(observation), memory[:, :size])
        if self.symmetry is None:
            return action, own
        image = self.normaliser(self.symmetry.observation(observation))
        reflected, mirrored = self.actor(image, memory[:, size:])
        return (action + self.symmetry.action(reflected)) / 2, torch.cat([own, mirrored], 1)

    def unroll(self, normalised: Tensor, memory: Tensor, ended: Tensor) -> Tensor:
        """As the actor's, and averaged."""
        if self.symmetry is None:
            return self.actor.unroll(normalised, memory, ended)
        image = self.symmetry.observation(normalised.flatten(0, 1)).view_as(normalised)
        both = self.actor.unroll(torch.cat([normalised, image]), self.by_image(memory), ended.repeat(2, 1))
        direct, reflected = both.chunk(2)
        return (direct + self.symmetry.action(reflected)) / 2

    def by_image(self, memory: Tensor) -> Tensor:
        """The actor's memories: a row for each world, and then one for each world's mirror image."""
        return torch.cat(memory.split(self.actor.size, 1))


def as_sequences(rows: Tensor, ticks: int, worlds: int) -> Tensor:
    """From a rollout's flattened rows, then those of any mirror image, to sequences × ticks."""
    images = len(rows) // (ticks * worlds)
    by_tick: Tensor = rows.unflatten(0, (images, ticks, worlds))
    return by_tick.transpose(1, 2).flatten(0, 1).contiguous()
