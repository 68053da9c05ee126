"""The learners by name, each in a small size for CPUs and a full size for GPUs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from twinstep.errors import require, unknown
from twinstep.learn import appo, distill, fastsac, fasttd3, flashsac, ppo, recurrent_ppo, rsl_settings
from twinstep.learn.protocol import Learner, Spaces

Make = Callable[[Any, Spaces, int, torch.device, int], Learner]


class Settings(Protocol):
    def default_steps(self, num_envs: int) -> int:
        """The length of a run that is given no budget."""

    def rows_per_update(self, num_envs: int) -> int: ...

    def memory(self, spaces: Spaces, num_envs: int) -> int:
        """A rough count of the bytes that the learner needs."""


@dataclass(frozen=True)
class Algorithm:
    make: Make
    sizes: dict[str, tuple[int, Settings]]
    """Worlds and settings, under "small" and "full"."""
    overlaps: bool
    """Whether it learns while CPU physics runs, so that the two must share the cores."""
    make_recurrent: Make | None = None
    takes_teacher: bool = False


def _make_rsl_ppo(*arguments: Any) -> Learner:
    from twinstep.learn.rsl import RslPpo

    return RslPpo(*arguments)


ALGORITHMS = {
    "fastsac": Algorithm(
        fastsac.FastSac, {"small": (256, fastsac.FastSacSettings()), "full": (4096, fastsac.FULL)}, True
    ),
    "fasttd3": Algorithm(
        fasttd3.FastTd3, {"small": (256, fasttd3.FastTd3Settings()), "full": (4096, fasttd3.FULL)}, True
    ),
    "flashsac": Algorithm(
        flashsac.FlashSac, {"small": (256, flashsac.FlashSacSettings()), "full": (4096, flashsac.FULL)}, True
    ),
    "appo": Algorithm(appo.Appo, {"small": (256, appo.SMALL), "full": (4096, appo.FULL)}, True),
    "ppo": Algorithm(
        ppo.Ppo,
        {"small": (256, ppo.PpoSettings()), "full": (4096, ppo.FULL)},
        False,
        make_recurrent=recurrent_ppo.RecurrentPpo,
        takes_teacher=True,
    ),
    "rsl-ppo": Algorithm(
        _make_rsl_ppo,
        {"small": (256, rsl_settings.SMALL), "full": (4096, rsl_settings.RslPpoSettings())},
        False,
    ),
    "distill": Algorithm(
        distill.Distillation,
        {"small": (256, distill.DistillSettings()), "full": (4096, distill.FULL)},
        True,
        make_recurrent=distill.RecurrentDistillation,
        takes_teacher=True,
    ),
}


def find_algorithm(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    return ALGORITHMS[name]


def find_maker(name: str, recurrent: bool) -> Make:
    algorithm = find_algorithm(name)
    make = algorithm.make_recurrent if recurrent else algorithm.make
    require(make, f"{name} cannot train a recurrent actor. Use --algo ppo, or leave --algo out.")
    assert make
    return make
