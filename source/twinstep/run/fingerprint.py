"""What a run keeps of its task's structure, to notice when the task's code has changed under it."""

import inspect
import logging
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.registry import own_code
from twinstep.env.task import Task
from twinstep.errors import TwinstepError

INTERFACE = ("observation", "privileged", "actions")
"""What the networks' inputs and outputs mean."""
_TICKS = 40
log = logging.getLogger(__name__)


def fingerprint(task: Task) -> dict[str, Any]:
    """By part: numbers that must stay the same, or a checksum of the user's code, which may change."""
    env = Env(task, 2, threads=1)
    physics = task.physics
    structure = (
        physics.welded,
        physics.fragile,
        bool(physics.terrain),
        [prop.name for prop in physics.props],
    )
    parts: dict[str, Any] = {"physics": list(zlib.crc32(repr(structure).encode()).to_bytes(4))}
    parts |= {f"reward {name}": _checksum(reward.function) for name, reward in task.rewards.items()}
    parts |= {f"termination {name}": _checksum(term) for name, term in task.endings.items()}
    parts |= {f"event {name}": _checksum(type(event)) for name, event in task.events.items()}
    for index, (name, term) in enumerate(task.privileged.items()):
        parts[f"privileged {name}"] = [index, term(env).value.shape[1]]
    observations, targets = (torch.stack(series) for series in zip(*_responses(env), strict=True))
    sizes = [signal.value.shape[1] for signal in env.controller.signals.values()]
    for index, (name, values) in enumerate(zip(task.observations, observations.split(sizes, 2), strict=True)):
        parts[f"observation {name}"] = [index, *_digest(values)]
    return parts | {"actions": _digest(targets)}


def require_same(
    stored: dict[str, Any], current: dict[str, Any], kinds: tuple[str, ...], remedy: str
) -> None:
    if changes := differences(stored, current, kinds):
        raise TwinstepError(f"The task has changed since this run began: {', '.join(changes[:5])}. {remedy}")


def differences(stored: dict[str, Any], current: dict[str, Any], kinds: tuple[str, ...]) -> list[str]:
    """In the parts whose names begin with one of `kinds`, after any task's name."""
    changes = []
    for name in (name for name in stored | current if name.rpartition(": ")[2].startswith(kinds)):
        then = stored.get(name)
        now = current.get(name)
        if then is None or now is None:
            changes.append(f"the {name} is {'gone' if now is None else 'new'}")
        elif isinstance(then, str):
            if then != now:
                log.warning("The code of the %s has changed since this run began.", name)
        elif len(then) != len(now) or not np.allclose(then, now, rtol=1e-3, atol=1e-3):
            changes.append(f"the {name} {'differ' if name.endswith(('actions', 'physics')) else 'differs'}")
    return changes


def _responses(env: Env) -> Iterator[tuple[Tensor, Tensor]]:
    """The controller's observations and targets, for made-up readings and actions."""
    state = torch.zeros_like(env.policy_state)
    for tick in range(_TICKS):
        sensors = {name: _wave(value.shape, tick + len(name)) for name, value in env.sensors.items()}
        sensors |= {
            name: x / x.norm(dim=1, keepdim=True) for name, x in sensors.items() if name.endswith("quat")
        }
        observation, state = env.controller.observe(sensors, state)
        target, state = env.controller.act(sensors, state, _wave((2, env.spaces.action_size), tick))
        yield observation, target


def _wave(shape: tuple[int, ...], phase: float) -> Tensor:
    return 0.5 * (torch.arange(int(np.prod(shape))).view(shape) * 1.7 + 0.3 * phase).sin()


def _digest(values: Tensor) -> list[float]:
    """Their size, and two sums with weights that differ from place to place."""
    finite = values.nan_to_num(0, 0, 0).double()
    weights = np.random.default_rng(0).normal(size=(2, finite.numel())) / finite.numel() ** 0.5
    return [values.shape[2], *(weights @ finite.flatten().numpy()).round(5).tolist()]


def _checksum(term: object) -> str:
    try:
        return "".join(f"{zlib.crc32(inspect.getsource(code).encode()):08x}" for code in own_code(term))
    except (OSError, TypeError):  # typed at a prompt
        return ""
