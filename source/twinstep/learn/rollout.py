"""Some steps of all worlds under one exploring policy."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from twinstep.learn.acceleration import torch_threads
from twinstep.learn.collector import Collector
from twinstep.learn.memory import Memory, forgetting
from twinstep.learn.protocol import Environment, Step


class Rollout(NamedTuple):
    """Time first. From `reward` on, the fields are those of `Step`."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final_observation: Tensor
    valid: Tensor

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def step(self, tick: int) -> Step:
        """Without the observation that follows a reset, which the next tick holds."""
        return Step(self.final_observation[tick], *(part[tick] for part in self[2:]))


def start_rollout(
    collector: Collector, explorer: nn.Module, noise: Tensor, memory: Memory | None = None
) -> Callable[[], Rollout]:
    """One step per slice of `noise`, acting by `explorer(observation, noise)`.

    With `memory`, the explorer also takes its values and returns the next. They move on when the rollout is taken.
    The learner keeps them and draws the noise, so its checkpoint holds all the state of exploration.
    """
    pending = collector.submit(_roll_out, explorer, noise, memory.values if memory else None)

    def finish() -> Rollout:
        rollout, remembered = pending()
        if memory and remembered is not None:
            memory.values.copy_(remembered)
        return Rollout(*(part.to(noise.device) for part in rollout))

    return finish


@torch.no_grad()
def _roll_out(
    env: Environment, explorer: nn.Module, noise: Tensor, memory: Tensor | None
) -> tuple[Rollout, Tensor | None]:
    if noise.device != env.device:
        explorer = copy.deepcopy(explorer).to(env.device)
        noise = noise.to(env.device)
        memory = None if memory is None else memory.to(env.device)
    ticks = []
    with torch_threads(1):  # torch's idle threads spin, on the cores that physics needs
        for draws in noise:
            observation = env.observation
            if memory is None:
                action = explorer(observation, draws)
            else:
                action, memory = explorer(observation, draws, memory)
            step = env.step(action)
            ticks.append((observation, action, *step[1:]))
            if memory is not None:
                memory = forgetting(memory, step.terminated | step.truncated)
    return Rollout(*map(torch.stack, zip(*ticks, strict=True))), memory
