"""What a recurrent network remembers of each world, from one rollout to the next."""

import torch
from torch import Tensor, nn

from twinstep.learn import distributed


class Memory:
    """Change `values` in place, so that a captured graph follows it."""

    def __init__(self, num_envs: int, size: int, device: torch.device) -> None:
        self.values = torch.zeros(num_envs, size, device=device)

    def state_dict(self) -> dict[str, Tensor]:
        return {"values": self.values}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        # A checkpoint holds the memory of rank 0's worlds. Any others begin without one.
        same_worlds = state["values"].shape == self.values.shape and not distributed.rank()
        if same_worlds:
            self.values.copy_(state["values"])
        else:
            self.values.zero_()


def forgetting(memory: Tensor, ended: Tensor) -> Tensor:
    """With zeros for the worlds whose episode has ended."""
    return memory.masked_fill(ended[:, None], 0)


def memory_size(policy: nn.Module) -> int:
    """0 for a feed-forward policy. A recurrent one takes its memory as a last argument, and also returns it."""
    return getattr(policy, "memory_size", 0)
