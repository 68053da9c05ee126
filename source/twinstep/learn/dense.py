"""A linear layer with faster single-precision products on x86 with AVX-512.

torch sends those to MKL, which leaves half of an AMD core idle. oneDNN, also in torch, does not.
Without AVX-512, MKL is the quicker.
"""

from typing import Any

import torch
from torch import Tensor, nn

_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
_LEAST_WORK = 1 << 21  # multiplications, below which the call costs more than it saves
_ROW_STEP = 32  # oneDNN keeps a kernel for each shape, so batches of every size would pile them up


def is_plain_on_cpu(values: Tensor) -> bool:
    """In single precision, and neither compiled nor traced."""
    recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    single = values.dtype == torch.float32
    return not recorded and values.is_cpu and single and not torch.is_autocast_enabled("cpu")


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left × rightᵀ + bias, by the quicker way, for plain matrices on a CPU that need no gradient."""
    return (
        _product(left, right, bias) if _suits_onednn(left, right) else nn.functional.linear(left, right, bias)
    )


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return _HAS_ONEDNN and len(left) * right.numel() >= _LEAST_WORK and len(left) % _ROW_STEP == 0


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if is_plain_on_cpu(input) and input.dim() == 2 and _suits_onednn(input, self.weight):
            return _OneDnnLinear.apply(input, self.weight, self.bias)  # type: ignore[no-any-return, no-untyped-call]
        return super().forward(input)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(input, weight)
        return _product(input, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight) = context.saved_tensors
        wanted = context.needs_input_grad
        return (
            _product(gradient, weight.T) if wanted[0] else None,
            _product(gradient.T, input.T) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left × rightᵀ + bias."""
    # oneDNN has quick kernels for a dense matrix and for its transpose, and a very slow one for the rest.
    right = right if right.T.is_contiguous() else right.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")  # type: ignore[no-any-return]
