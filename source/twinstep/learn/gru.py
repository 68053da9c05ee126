"""A GRU (arXiv 1406.1078) along sequences, with its gradient written out for a CPU.

Autograd would form the weights' gradient anew at each tick, from a product too small to be quick.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from twinstep.learn.dense import Dense, is_plain_on_cpu, product
from twinstep.learn.memory import forgetting

_aten = torch.ops.aten


def step(drive: Tensor, recall: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
    """The next memory, then the reset gate, the keep gate and the candidate.

    `drive` and `recall` are the observation's and the memory's shares in those three.
    """
    # In single precision, since bfloat16 would round a slow unit's changes away.
    reset_drive, keep_drive, new_drive = drive.float().chunk(3, 1)
    reset_recall, keep_recall, new_recall = recall.float().chunk(3, 1)
    reset = (reset_drive + reset_recall).sigmoid()
    keep = (keep_drive + keep_recall).sigmoid()
    candidate = torch.addcmul(new_drive, reset, new_recall).tanh()
    return torch.addcmul(candidate, keep, memory - candidate), reset, keep, candidate


def scan(layer: Dense, drives: Tensor, memory: Tensor, ended: Tensor) -> Tensor:
    """The memory after each of sequences × ticks. `layer` gives the recall, and `memory` gets no gradient."""
    run: Callable[..., Tensor] = _Scan.apply
    if is_plain_on_cpu(drives):
        return run(drives, layer.weight, layer.bias, memory, ended)
    return scan_by_autograd(layer, drives, memory, ended)


def scan_by_autograd(layer: Dense, drives: Tensor, memory: Tensor, ended: Tensor) -> Tensor:
    memories = []
    for drive, ends in zip(drives.unbind(1), ended.unbind(1), strict=True):
        memories.append(step(drive, layer(memory), memory)[0])
        memory = forgetting(memories[-1], ends)
    return torch.stack(memories, 1)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, drives: Tensor, weight: Tensor, bias: Tensor, memory: Tensor, ended: Tensor
    ) -> Tensor:
        size = memory.shape[1]
        lasting = (~ended).float()[..., None]
        memories = []
        context.ticks = []
        for drive, lasts in zip(drives.unbind(1), lasting.unbind(1), strict=True):
            recall = product(memory, weight, bias)
            following, *gates = step(drive, recall, memory)
            context.ticks.append((memory, lasts, recall[:, 2 * size :], *gates))
            memories.append(following)
            memory = following * lasts
        context.save_for_backward(weight)
        return torch.stack(memories, 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = context.saved_tensors
        sequences, ticks, size = gradient.shape
        to_recalls = gradient.new_empty(ticks, sequences, 3 * size)
        to_drives = gradient.new_empty(sequences, ticks, 3 * size)
        carried = gradient.new_zeros(sequences, size)
        for tick in reversed(range(ticks)):
            memory, lasts, new_recall, reset, keep, candidate = context.ticks[tick]
            to_memory = torch.addcmul(gradient[:, tick], carried, lasts)
            kept = to_memory * keep
            to_candidate = _aten.tanh_backward(to_memory - kept, candidate)
            to_reset = _aten.sigmoid_backward(to_candidate * new_recall, reset)
            to_keep = _aten.sigmoid_backward(to_memory * (memory - candidate), keep)
            to_recall = torch.cat([to_reset, to_keep, to_candidate * reset], 1, out=to_recalls[tick])
            to_drives[:, tick, : 2 * size] = to_recall[:, : 2 * size]
            to_drives[:, tick, 2 * size :] = to_candidate
            carried = product(to_recall, weight.T).add_(kept)
        rows = to_recalls.flatten(0, 1)
        memories = torch.cat([saved[0] for saved in context.ticks])
        return to_drives, product(rows.T, memories.T), rows.sum(0), None, None
