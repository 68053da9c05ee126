"""Left-right symmetry of a vector, as a signed permutation."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Mirror:
    """In the mirror, entry i is `signs[i]` times entry `sources[i]`."""

    sources: tuple[int, ...]
    signs: tuple[float, ...]

    @classmethod
    def flip(cls, *signs: float) -> "Mirror":
        """Entries stay in place and take these signs."""
        return cls(tuple(range(len(signs))), signs)

    @classmethod
    def swap(cls, *signs: float) -> "Mirror":
        """A left block and a right block change places, and each takes these signs."""
        size = len(signs)
        return cls((*range(size, 2 * size), *range(size)), signs * 2)

    @classmethod
    def join(cls, parts: Iterable["Mirror"]) -> "Mirror":
        sources: list[int] = []
        signs: list[float] = []
        for part in parts:
            sources += [source + len(signs) for source in part.sources]
            signs += part.signs
        return cls(tuple(sources), tuple(signs))

    def matrix(self) -> Tensor:
        """M such that `x @ M` is the reflection of x."""
        return torch.eye(len(self.signs))[:, list(self.sources)] * torch.tensor(self.signs)


SCALAR = Mirror.flip(1)
VECTOR = Mirror.flip(1, -1, 1)
SPIN = Mirror.flip(-1, 1, -1)
