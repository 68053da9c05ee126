"""Writes a bare actor as ONNX, for a task whose observations and actions are computed outside twinstep."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from twinstep.errors import require
from twinstep.export.graph import to_onnx
from twinstep.export.writer import TOLERANCE
from twinstep.files import write_whole
from twinstep.learn.memory import memory_size
from twinstep.learn.protocol import Spaces

NETWORK_KEY = "twinstep.network"
FORMAT = 1
"""Not the policy file's key, so that no robot's runtime takes this for a controller."""


class _Bounded(nn.Module):
    def __init__(self, actor: nn.Module, bound: float) -> None:
        super().__init__()
        self.actor = actor
        self.bound = bound

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        action, *memory = self.actor(*inputs) if memory_size(self.actor) else [self.actor(*inputs)]
        return torch.clamp(action, -self.bound, self.bound), *memory


def write_network(actor: nn.Module, spaces: Spaces, path: Path, about: dict[str, Any]) -> None:
    bounded = _Bounded(actor, spaces.action_bound)
    generator = torch.Generator().manual_seed(0)
    examples = {"observation": torch.randn(64, spaces.actor_size, generator=generator)}
    outputs = ["action"]
    if size := memory_size(actor):
        examples["state"] = torch.randn(64, size, generator=generator).tanh()
        outputs.append("next_state")
    model = to_onnx(bounded, tuple(each[:2] for each in examples.values()), list(examples), outputs)
    onnx.helper.set_model_props(model, {NETWORK_KEY: json.dumps({"format": FORMAT} | about)})
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    found = session.run(None, {name: each.numpy() for name, each in examples.items()})
    expected = torch.cat(bounded(*examples.values()), 1)
    difference = np.abs(np.concatenate(found, 1) - expected.numpy(force=True)).max()
    require(
        difference <= TOLERANCE,
        f"The exported network differs from the trained one by {difference:.2g}, so {path} was not written.",
    )
    write_whole(path, content)
