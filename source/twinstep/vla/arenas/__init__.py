"""The kinds of place in which a flow policy acts."""

from twinstep.env.adapters.outside.task import PREFIX
from twinstep.vla.arenas.arm import ArmArena
from twinstep.vla.arenas.base import Arena
from twinstep.vla.arenas.gym import GymArena

_BY_PREFIX: dict[str, Arena] = {PREFIX: GymArena(), "": ArmArena()}


def arena_of(tasks: str) -> Arena:
    return next(arena for prefix, arena in _BY_PREFIX.items() if tasks.startswith(prefix))
