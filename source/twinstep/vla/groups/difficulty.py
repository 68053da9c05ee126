"""Which starts a rollout batch plays, and how many rollouts each gets."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twinstep.env.snapshots import Snapshot, count, join, pick
from twinstep.errors import require, require_shares
from twinstep.randomness import Random

_FADING = 0.85  # with each rollout batch
_PRIOR_GROUPS = 0.3
_AMPLE_DOUBT = (
    0.6  # of the greatest among the tasks. Thinning those that teach would make the updates noisier.
)
_AMPLE_LIKENESS = 0.25


class Groups(NamedTuple):
    starts: Snapshot
    sizes: Tensor
    fresh: Tensor
    """Whether each start was drawn without regard to its difficulty."""

    def by_world(self) -> Tensor:
        """Each world's group."""
        return torch.arange(len(self.sizes)).repeat_interleave(self.sizes)

    def wins(self, passed: Tensor) -> Tensor:
        return torch.zeros(len(self.sizes)).index_add(0, self.by_world(), passed.float())


class Tally(NamedTuple):
    """How a task has lately gone on fresh starts. Each entry is a sum over groups, which fades."""

    groups: float = 0.0
    passes: float = 0.0
    doubts: float = 0.0

    @property
    def success(self) -> float:
        return self.passes / self.groups if self.groups else 0.0

    @property
    def doubt(self) -> float:
        """Twice the chance that two rollouts from one start end differently. It grows while nothing is seen."""
        return (self.doubts + _PRIOR_GROUPS / 2) / (self.groups + _PRIOR_GROUPS)

    @property
    def likeness(self) -> float:
        """The correlation between two outcomes from one start. Without any, no start is harder than another."""
        by_chance = 4 * self.success * (1 - self.success)
        return max(0.0, 1 - self.doubts / self.groups / by_chance) if by_chance > 1e-6 else 0.0

    def faded(self) -> "Tally":
        return Tally(*(_FADING * each for each in self))

    def after(self, groups: Groups, passed: Tensor) -> "Tally":
        sizes = groups.sizes[groups.fresh]
        wins = groups.wins(passed)[groups.fresh]
        doubts = 4 * wins * (sizes - wins) / (sizes * (sizes - 1))
        passes = wins / sizes
        return Tally(
            self.groups + len(sizes), self.passes + float(passes.sum()), self.doubts + float(doubts.sum())
        )


def thinned(
    starts: dict[str, Snapshot], tallies: dict[str, Tally], unit: int, random: Random
) -> dict[str, Snapshot]:
    """A task with little doubt plays only a share of its worlds, and may sit a batch out."""
    ample = _AMPLE_DOUBT * max(tally.doubt for tally in tallies.values())
    kept = {}
    for task, chance in zip(starts, random.uniform(len(starts)).tolist(), strict=True):
        whole = count(starts[task]) // unit
        if groups := min(whole, int(whole * tallies[task].doubt / ample + chance)):
            kept[task] = pick(starts[task], torch.arange(groups * unit))
    return kept


def even_groups(fresh: Snapshot, size: int) -> Groups:
    groups = count(fresh) // size
    return Groups(
        pick(fresh, torch.arange(groups)), torch.full((groups,), size), torch.ones(groups, dtype=torch.bool)
    )


@dataclass(frozen=True)
class DifficultySettings:
    profile_size: int = 4
    """Rollouts that a new start gets. They train too."""
    largest_size: int = 16
    known_share: float = 0.75
    """Of a rollout batch, at most, that goes to starts which have been profiled."""
    unsolved_share: float = 0.25
    """Of the starts where every rollout failed, that are tried again."""
    visits: int = 4
    """After which a start retires, so that it is not learned by heart."""

    def __post_init__(self) -> None:
        require(
            2 <= self.profile_size <= self.largest_size, "profile_size must lie between 2 and largest_size."
        )
        require_shares(self, "known_share", "unsolved_share")


class Profile:
    """One task's starts that are worth playing again, each with its recent wins and tries."""

    def __init__(self, settings: DifficultySettings, random: Random) -> None:
        self._settings = settings
        self._random = random
        self._known: Snapshot = {}

    def plan(self, fresh: Snapshot, likeness: float = 1.0) -> Groups:
        """Where chance decides the outcomes, known starts are no better than new ones, and less varied."""
        settings = self._settings
        worlds = count(fresh)
        unit = self._settings.profile_size
        if not self._known:
            return even_groups(fresh, unit)
        # A checkpoint gives them back on the CPU.
        self._known = {name: x.to(fresh.get(name, x).device) for name, x in self._known.items()}
        wins, tries, _ = self._known["record"].T
        rate = (wins + 0.5) / (tries + 1)
        # About 1 / p rollouts show the rarer outcome once.
        sizes = ((1 / torch.minimum(rate, 1 - rate) / unit).ceil().long() * unit).clamp(
            max=settings.largest_size // unit * unit
        )
        order = (rate - 0.5).abs().argsort(stable=True)
        known_share = settings.known_share * min(1.0, likeness / _AMPLE_LIKENESS)
        fitting = sizes[order].cumsum(0) <= known_share * worlds
        chosen = order[fitting]
        waiting = order[~fitting][:worlds]
        new = even_groups(pick(fresh, torch.arange(worlds - int(sizes[chosen].sum()))), unit)
        starts = join([pick(self._known, chosen), new.starts])
        if "counter" in fresh:  # with its old one, a world would go on to draw the same starts over again
            starts["counter"] = fresh["counter"][: count(starts)]
        self._known = pick(self._known, waiting)
        return Groups(
            starts, torch.cat([sizes[chosen], new.sizes]), torch.cat([~fitting[fitting], new.fresh])
        )

    def note(self, groups: Groups, passed: Tensor) -> None:
        wins = groups.wins(passed)
        before = groups.starts.get("record", torch.zeros(len(wins), 3))
        # Earlier rollouts count for half, since the policy has moved on.
        record = before * torch.tensor([0.5, 0.5, 1]) + torch.stack(
            [wins, groups.sizes, torch.ones_like(wins)], 1
        )
        lucky = self._random.uniform(len(wins)).cpu() < self._settings.unsolved_share
        worthwhile = (wins < groups.sizes) & ((wins > 0) | lucky) & (record[:, 2] < self._settings.visits)
        kept = pick(groups.starts | {"record": record}, worthwhile)
        self._known = join([kept, self._known]) if self._known else kept

    def state_dict(self) -> dict[str, Any]:
        return self._known

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._known = state
