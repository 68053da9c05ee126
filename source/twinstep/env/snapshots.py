"""Instants of worlds, by which episodes begin alike or carry on from a saved state. See `Env.get_state`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from twinstep.sim import Simulator
from twinstep.sim.base import STATE, overwrite

Snapshot = dict[str, Tensor]
"""Worlds first."""
_BUFFER = "buffer "
_TAKEN_AT = "qpos when taken"


def take(sim: Simulator, buffers: Mapping[str, Tensor], **others: Tensor) -> Snapshot:
    parts = {**sim.data, _TAKEN_AT: sim.qpos, **others}
    parts |= {_BUFFER + name: buffer for name, buffer in buffers.items()}
    return {name: value.clone() for name, value in parts.items()}


def buffers_of(moment: Snapshot) -> dict[str, Tensor]:
    return {name.removeprefix(_BUFFER): value for name, value in moment.items() if name.startswith(_BUFFER)}


def restore(sim: Simulator, moment: Snapshot) -> None:
    """Poses and forces come back as they were, except in worlds whose positions have been edited since."""
    everywhere = torch.ones(sim.num_envs, dtype=torch.bool, device=sim.device)
    sim.set_state(everywhere, {name: moment[name] for name in STATE if name in moment})
    if _TAKEN_AT in moment:
        unedited = (moment["qpos"] == moment[_TAKEN_AT]).all(1)
        for name, tensor in sim.data.items():
            if name in moment and moment[name].shape == tensor.shape:
                overwrite(tensor, unedited, moment[name])


def count(moment: Snapshot) -> int:
    """Of its worlds."""
    return len(next(iter(moment.values())))


def pick(moment: Snapshot, rows: Tensor) -> Snapshot:
    return {name: value[rows.to(value.device)] for name, value in moment.items()}


def join(moments: Sequence[Snapshot]) -> Snapshot:
    """A buffer that had not been made yet at one of them was zero."""
    shapes = {name: value for moment in moments for name, value in moment.items()}
    return {
        name: torch.cat([each.get(name, like.new_zeros(count(each), *like.shape[1:])) for each in moments])
        for name, like in shapes.items()
    }
