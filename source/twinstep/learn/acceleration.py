"""Compilation and mixed precision, where they pay, with a way on where they do not work."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Literal

import torch
from torch import Tensor

from twinstep.errors import require

Precision = Literal["float32", "bfloat16"]
Loss = Callable[..., tuple[Tensor, ...]]
log = logging.getLogger(__name__)


def require_precision(name: str) -> None:
    require(name in ("float32", "bfloat16"), f"precision must be float32 or bfloat16, not {name!r:.60}.")


def best_precision(device: torch.device) -> Precision:
    """bfloat16 only with instructions for it: emulated, it is dozens of times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "xpu":
        native = torch.xpu.is_bf16_supported(including_emulation=False)
    else:
        wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
        native = wide and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: Precision) -> contextlib.AbstractContextManager[object]:
    return (
        torch.autocast(device.type, torch.bfloat16) if precision == "bfloat16" else contextlib.nullcontext()
    )


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Accelerated:
    """A loss function under autocast, compiled once it has been called often enough to be worth it.

    The function must be free of side effects, and return the loss first. The switch goes by a count
    that checkpoints hold, so a resumed run does the same arithmetic as an unbroken one.
    """

    def __init__(self, function: Loss, device: torch.device, precision: Precision) -> None:
        def cast(*inputs: Tensor) -> tuple[Tensor, ...]:
            with autocast(device, precision):
                return function(*inputs)

        self._eager: Loss = cast if precision == "bfloat16" else function
        self._compiled: Loss | None = None

    def __call__(self, *inputs: Tensor, compiled: bool) -> tuple[Tensor, ...]:
        if not compiled:
            return self._eager(*inputs)
        if self._compiled is None:
            self._compiled = self._compile(inputs)
        return self._compiled(*inputs)

    def _compile(self, inputs: tuple[Tensor, ...]) -> Loss:
        # One process: a pool of compile workers would hold a copy of torch each.
        function = torch.compile(self._eager, fullgraph=True, dynamic=False, options={"compile_threads": 1})
        try:
            function(*inputs)[0].backward()  # the backward pass compiles on first use, and may fail too
        except Exception as error:
            reason = str(error).strip().splitlines()[0]
            log.warning(
                "Going on without compilation, which is slower. It needs a C++ compiler. (%s)", reason
            )
            return self._eager
        return function
