"""How a table is to be laid, in words that an operator can follow."""

from dataclasses import dataclass

import torch

from twinstep.env.adapters.chunked import vision
from twinstep.env.environment import Env
from twinstep.env.goals.props import PREFIX
from twinstep.env.snapshots import Snapshot
from twinstep.taskfile.schema import COLOURS


@dataclass(frozen=True)
class Layout:
    start: Snapshot
    """Of one world of the twin."""
    instruction: str
    places: tuple[str, ...]


def describe(env: Env, start: Snapshot) -> Layout:
    places = []
    palette = torch.tensor(list(COLOURS.values()))
    for prop, colour in zip(env.task.physics.props, start["buffer colours"][0, 1:].cpu(), strict=False):
        name = list(COLOURS)[int((palette - colour).norm(dim=1).argmin())]
        ahead, left = (100 * start["qpos"][0, env.scene.prop_state(prop.name)][:2]).tolist()
        side = "left" if left > 0 else "right"
        thing = prop.name.removeprefix(PREFIX).removeprefix(f"{name} ").split("_")[0]
        places.append(f"{name} {thing}: {ahead:.0f} cm ahead, {abs(left):.0f} cm to the {side}")
    return Layout(start, vision(env.task).instructions[int(start["buffer instruction"])], tuple(places))
