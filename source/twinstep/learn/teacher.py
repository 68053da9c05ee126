"""A frozen policy that says what it would have done in a student's place."""

from typing import Any

import torch
from torch import Tensor, nn

from twinstep.learn.memory import Memory, forgetting, memory_size
from twinstep.learn.protocol import Spaces
from twinstep.learn.rollout import Rollout

_CPU_SLICE = 2048  # rows whose activations stay in the cache


class Teacher:
    """A student's checkpoints hold it whole, so that the student does not need the teacher's run."""

    def __init__(self, policy: nn.Module, spaces: Spaces, num_envs: int, device: torch.device) -> None:
        """`spaces` are the teacher's own."""
        self.policy = policy.to(device)
        self.spaces = spaces
        self.memory = Memory(num_envs, memory_size(policy), device)
        self.is_restored = False
        """Whether a student's checkpoint gave it its weights."""
        self._slice_size = _CPU_SLICE if device.type == "cpu" else 1 << 30

    @torch.no_grad()
    def label(self, rollout: Rollout) -> Tensor:
        """Its mean action for each of the flattened rows. Give it every rollout once, in order."""
        seen = rollout.observation[..., : self.spaces.actor_size]
        if memory_size(self.policy):
            actions = self._follow(seen, rollout.ended)
        else:
            actions = [self.policy(rows) for rows in seen.flatten(0, 1).split(self._slice_size)]
        # The task clips actions, so what lies beyond is not worth learning.
        return torch.cat(actions).clamp(-self.spaces.action_bound, self.spaces.action_bound)

    def _follow(self, seen: Tensor, ended: Tensor) -> list[Tensor]:
        actions = []
        for observation, ends in zip(seen, ended, strict=True):
            action, memory = self.policy(observation, self.memory.values)
            self.memory.values.copy_(forgetting(memory, ends))
            actions.append(action)
        return actions

    def state_dict(self) -> dict[str, Any]:
        return {"policy": self.policy.state_dict(), "memory": self.memory.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.memory.load_state_dict(state["memory"])
        self.is_restored = True
