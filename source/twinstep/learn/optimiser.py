"""Gradient steps that never wait for the host, and that skip a non-finite gradient."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Optimiser:
    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        rate: float,
        *,
        betas: tuple[float, float] = (0.9, 0.95),
        weight_decay: float = 0.0,
        max_norm: float | None = None,
    ) -> None:
        self._parameters, self._max_norm = list(parameters), max_norm
        device = self._parameters[0].device
        self.rate = torch.tensor(rate, device=device)
        self.skipped = torch.zeros((), device=device)
        self._adam = torch.optim.AdamW(self._parameters, rate, betas, weight_decay=weight_decay, fused=True)
        self._adam.param_groups[0]["lr"] = self.rate

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        norm = torch.cat([gradient.flatten() for gradient in gradients]).square().sum().sqrt()
        bad = (~norm.isfinite()).float()
        self.skipped += bad
        # The fused kernel reads these two on the device; torch's own GradScaler talks to it the same way.
        scale = (norm / self._max_norm).clamp(min=1) if self._max_norm else None
        vars(self._adam).update(found_inf=bad, grad_scale=scale)
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self._adam.state_dict()["state"], "rate": self.rate, "skipped": self.skipped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["moments"]})
        self._adam.param_groups[0]["lr"] = self.rate.copy_(state["rate"])
        self.skipped.copy_(state["skipped"])
