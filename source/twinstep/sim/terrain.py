"""Generated ground: a height field of square tiles, harder along x, with one kind per column, or stairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from twinstep.errors import require, require_positive, unknown

CELL = 0.1
"""Metres between height samples."""
KINDS = ("flat", "noise", "slope", "steps", "pits")
_MAX_SAMPLES = 16_000_000


@dataclass(frozen=True)
class Terrain:
    """Heights and grades are those of the hardest level. Level n of L has (n + 1) / L of them."""

    columns: tuple[str, ...] = ("noise", "flat", "noise", "slope", "noise", "steps", "noise", "pits")
    levels: int = 4
    tile: float = 6.0
    margin: float = 24.0
    """The tiles are reflected this far outwards, so that no episode reaches the edge."""
    bump_height: float = 0.06
    """From the lowest point of the noise to the highest."""
    grade: float = 0.15
    step_height: float = 0.05
    pit_depth: float = 0.04
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "levels")
        require(self.tile >= 1 and min(self.margin, self.seed) >= 0, "Use tile >= 1, margin >= 0, seed >= 0.")
        for kind in self.columns:
            if kind not in KINDS:
                raise unknown("kind of terrain", kind, KINDS)
        sides = [(count * self.tile + 2 * self.margin) / CELL for count in (self.levels, len(self.columns))]
        require(sides[0] * sides[1] <= _MAX_SAMPLES, "The terrain is over 400 m square. Make it smaller.")

    @cached_property
    def heights(self) -> NDArray[np.float32]:
        """Rows run along y and columns along x, centred on the origin."""
        random = np.random.default_rng(self.seed)
        shares = np.arange(1, self.levels + 1) / self.levels
        tiles = np.block([[self._tile(kind, share, random) for share in shares] for kind in self.columns])
        return np.pad(tiles, round(self.margin / CELL), mode="symmetric").astype(np.float32)

    @property
    def half_size(self) -> tuple[float, float]:
        rows, columns = self.heights.shape
        return (columns - 1) * CELL / 2, (rows - 1) * CELL / 2

    def _tile(self, kind: str, share: float, random: np.random.Generator) -> NDArray[np.float64]:
        count = round(self.tile / CELL)
        from_edge = np.minimum(np.arange(count), np.arange(count)[::-1]) * CELL
        inwards = np.minimum.outer(from_edge, from_edge) * random.choice([-1, 1])  # a hill or a hollow
        heights = np.zeros((count, count))
        if kind == "noise":
            heights += self.bump_height * random.uniform(-0.5, 0.5, heights.shape)
        elif kind == "slope":
            heights += self.grade * inwards
        elif kind == "steps":
            heights += self.step_height * np.trunc(inwards / 0.55)
        elif kind == "pits":
            for row, column, size in random.integers([0, 0, 3], [count, count, 8], (count**2 // 80, 3)):
                heights[row : row + size, column : column + size] = -self.pit_depth * random.uniform(0.5, 1)
        return share * heights


@dataclass(frozen=True)
class Stairs:
    """On a flat floor, from a metre along x: a flight up, a landing, and a flight down.

    Unlike a height field's, its risers are upright. Each step is a box that reaches as far below the floor as
    above it, and all share one centre. So their sizes alone give a world its own, smaller stairs.
    """

    steps: int = 5
    rise: float = 0.18
    tread: float = 0.36
    landing: float = 1.2
    width: float = 40.0

    def __post_init__(self) -> None:
        require_positive(self, "steps", "rise", "tread", "landing", "width")
        require(self.steps <= 20, "Stairs may have 20 steps at most.")
        require(self.rise <= 1 and self.tread <= 5, "A step's rise and tread are in metres: at most 1 and 5.")

    @property
    def half_sizes(self) -> NDArray[np.float64]:
        """Steps × 3, from the lowest."""
        counts = np.arange(1, self.steps + 1)
        lengths = self.landing / 2 + (self.steps - counts) * self.tread
        return np.stack([lengths, np.full(self.steps, self.width / 2), counts * self.rise], 1)

    @property
    def centre(self) -> float:
        return 1 + float(self.half_sizes[0, 0])


class Ground:
    """The ground's height under any level position, on the simulator's device."""

    def __init__(self, terrain: Terrain | None, device: torch.device, floor_height: float = 0.0) -> None:
        self._terrain = terrain
        self._floor_height = floor_height
        if terrain:
            self._heights = torch.from_numpy(terrain.heights).to(device)[None, None]
            self._half_size = torch.tensor(terrain.half_size, device=device)

    def clearance(self, points: Tensor) -> Tensor:
        """Of points (worlds × points × 3) above the ground."""
        return (
            points[..., 2] - self.height(points[..., :2])
            if self._terrain
            else points[..., 2] - self._floor_height
        )

    def height(self, places: Tensor) -> Tensor:
        """At places (worlds × places × 2)."""
        if not self._terrain:
            return torch.full_like(places[..., 0], self._floor_height)
        grid = (places / self._half_size).nan_to_num()[None]
        return torch.nn.functional.grid_sample(self._heights, grid, "bilinear", "border", True)[0, 0]


class StairsGround(Ground):
    def __init__(self, stairs: Stairs, geom_size: Tensor, steps: slice) -> None:
        """`geom_size` has a row for each world, or one for all."""
        self._centre = stairs.centre
        self._geom_size = geom_size
        self._steps = steps

    def clearance(self, points: Tensor) -> Tensor:
        return points[..., 2] - self.height(points[..., :2])

    def height(self, places: Tensor) -> Tensor:
        length, width, top = self._geom_size[:, None, self._steps].unbind(3)
        above = ((places[..., :1] - self._centre).abs() < length) & (places[..., 1:].abs() < width)
        return (above * top).amax(2)
