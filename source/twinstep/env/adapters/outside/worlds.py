"""A pool's environments as a chunked policy meets them. It answers as `chunked.Worlds` and its `Env` do."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from twinstep.env.adapters.outside.pool import Pool
from twinstep.env.adapters.outside.task import Interface
from twinstep.env.snapshots import Snapshot
from twinstep.errors import require
from twinstep.learn.protocol import Spaces, Step
from twinstep.randomness import derive_seed
from twinstep_deploy.arm.images import fit_image

ALL = slice(None)
_SEEDS = 2**30  # training draws from the first so many, and evaluation from the next


class Pictures(NamedTuple):
    images: Tensor


class GymWorlds:
    """Those of one `task` of the pool, or of all. With several, the critic is also told which each is."""

    device = torch.device("cpu")

    def __init__(
        self,
        pool: Pool,
        seed: int,
        *,
        task: str | None = None,
        cameras: Sequence[str] | None = None,
        auto_reset: bool = True,
        unseen: bool = False,
    ) -> None:
        self.pool = pool
        self.description = about = pool.description
        self.cameras = tuple(cameras or about.cameras)
        self.auto_reset = auto_reset
        self._worlds = [world for world, name in enumerate(pool.names) if task in (None, name)]
        self.names = [pool.names[world] for world in self._worlds]
        self.tasks = list(dict.fromkeys(self.names))
        self.num_envs = count = len(self._worlds)
        self.dt = 1 / about.rate
        self.which = torch.eye(len(self.tasks))[[self.tasks.index(name) for name in self.names]]
        self.spaces = Spaces(about.privileged_size + len(self.tasks), 0, about.action_size, 1.0)
        self.judged = False
        """Whether any step has said if it was a success."""
        self.joint_pos = torch.zeros(count, about.state_size)
        """The state that the policy is given."""
        self.observation = torch.cat([torch.zeros(count, about.privileged_size), self.which], 1)
        self.returns = torch.zeros(count)
        self.target = torch.zeros(count, about.action_size)
        self._seed = seed
        self._first_seed = _SEEDS * unseen
        self._drawn = 0
        self._seeds = torch.zeros(count, dtype=torch.long)
        self._played: list[list[Tensor]] = [[] for _ in range(count)]
        self._sentences = [""] * count
        self._sums: dict[str, float] = Counter()  # type: ignore[assignment]
        if auto_reset:
            self.begin(self.draw_seeds(count))

    @property
    def env(self) -> "GymWorlds":
        return self

    def require_fit(self, interface: Interface) -> None:
        own = self.description
        require(
            own.interface == interface, f"{self.names[0]} has {own.interface}, and the policy {interface}."
        )
        require(
            set(self.cameras) <= set(own.cameras),
            f"The policy's cameras are {', '.join(self.cameras)}, and {self.names[0]} has {', '.join(own.cameras)}.",
        )

    def draw_seeds(self, count: int) -> Tensor:
        """Each is a start that these worlds have not had."""
        self._drawn += count
        turns = range(self._drawn - count, self._drawn)
        seeds = [derive_seed(self._seed, f"{self.tasks[0]} {turn}") % _SEEDS for turn in turns]
        return torch.tensor(seeds, dtype=torch.long) + self._first_seed

    def begin(self, seeds: Tensor, rows: Tensor | slice = ALL) -> None:
        chosen = self._rows(rows)
        self._take(chosen, self._call("reset", chosen, [(seed,) for seed in seeds.tolist()]))
        self._seeds[chosen] = seeds
        self.returns[chosen] = 0
        self.target[chosen] = 0
        for row in chosen:
            self._played[row] = []

    def set_state(self, starts: Snapshot) -> None:
        self.begin(starts["seed"])

    def views(self, rows: Tensor | slice = ALL) -> Pictures:
        size = self.pool.image_size
        images = [
            [fit_image(seen[name], size, f"The image {name!r}") for name in self.cameras]
            for seen in self._call("look", self._rows(rows))
        ]
        return Pictures(torch.from_numpy(np.array(images)))

    def instructions(self, rows: Tensor | slice = ALL) -> list[str]:
        return [self._sentences[row] for row in self._rows(rows)]

    def expert(self, rows: Tensor | slice = ALL) -> Tensor:
        """What the environment's own would do next."""
        return torch.from_numpy(np.stack(self._call("expert", self._rows(rows))))

    def labels(self) -> tuple[Tensor, Tensor]:
        """And the landmarks: worlds × cameras × points × (right, down)."""
        found = self._call("label", self._rows(ALL))
        return _column(found, "labels"), _column(found, "landmarks")

    def held_targets(self) -> Tensor:
        return self.target

    def advance(self, actions: Tensor, rows: Tensor | slice = ALL) -> dict[str, Tensor]:
        """Play a chunk in each of these worlds, as far as its episode's end."""
        chosen = self._rows(rows)
        chunks = [chunk.clone() for chunk in actions.detach().float().cpu()]
        replies = self._call("play", chosen, [(chunk.numpy(),) for chunk in chunks])
        names = ("reward", "return", "ticks", "success", "terminated", "truncated")
        outcome = {name: torch.tensor([reply[name] for reply in replies]) for name in names}
        valid = self._take(chosen, replies) & outcome["reward"].isfinite()
        self.judged |= any(reply["judged"] for reply in replies)
        self.returns[chosen] = outcome["return"] = outcome["return"].where(valid, self.returns[chosen])
        for row, chunk in zip(chosen, chunks, strict=True):
            self._played[row].append(chunk)
            self.target[row] = chunk[-1]
        self._sums["non_finite_worlds"] += int((~valid).sum())
        return outcome | {
            "valid": valid,
            "reward": outcome["reward"].where(valid, 0),
            "success": outcome["success"] & valid,
            "terminated": outcome["terminated"] | ~valid,
            "truncated": outcome["truncated"] & valid,
        }

    def play(self, actions: Tensor) -> Step:
        """The chunk as one step, in worlds that reset themselves."""
        outcome = self.advance(actions)
        final = self.observation
        ended = (outcome["terminated"] | outcome["truncated"]).nonzero()[:, 0]
        for row in ended.tolist():
            for name in ("", self.names[row]):
                self._sums[f"episodes {name}"] += 1
                self._sums[f"successes {name}"] += float(outcome["success"][row])
            self._sums["seconds"] += float(outcome["ticks"][row]) * self.dt
            self._sums["return"] += float(outcome["return"][row])
        if len(ended):
            self.begin(self.draw_seeds(len(ended)), ended)
        ends = (outcome["terminated"], outcome["truncated"])
        return Step(self.observation, outcome["reward"], *ends, final, outcome["valid"])

    def _rows(self, rows: Tensor | slice) -> list[int]:
        return list(range(self.num_envs))[rows] if isinstance(rows, slice) else rows.tolist()

    def _call(self, method: str, rows: list[int], arguments: Sequence[Any] | None = None) -> list[Any]:
        return self.pool.call(method, [self._worlds[row] for row in rows], arguments)

    def _take(self, rows: list[int], replies: list[dict[str, Any]]) -> Tensor:
        """Returns which are finite. The tensors are replaced, since a learner keeps the ones that it has seen."""
        privileged = _column(replies, "privileged")
        self.joint_pos = self.joint_pos.clone()
        self.joint_pos[rows] = _column(replies, "state").nan_to_num(0, 0, 0)
        self.observation = self.observation.clone()
        self.observation[rows, : privileged.shape[1]] = privileged.nan_to_num(0, 0, 0)
        for row, reply in zip(rows, replies, strict=True):
            self._sentences[row] = reply["instruction"]
        return privileged.isfinite().all(1)

    def take_statistics(self) -> dict[str, float]:
        sums = self._sums
        metrics = {"non_finite_worlds": float(sums["non_finite_worlds"])}
        if episodes := sums["episodes "]:
            metrics |= {"episode_seconds": sums["seconds"] / episodes, "return": sums["return"] / episodes}
        shown = {"": "ended/success"} | {x: f"task/{x} success" for x in self.tasks if len(self.tasks) > 1}
        for name, label in shown.items():
            if self.judged and sums[f"episodes {name}"]:
                metrics[label] = sums[f"successes {name}"] / sums[f"episodes {name}"]
        sums.clear()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        """Gymnasium has no way to save an environment, so this is each episode's seed and its actions so far."""
        played = [torch.cat(chunks) if chunks and self.auto_reset else None for chunks in self._played]
        return {"drawn": self._drawn, "seeds": self._seeds.clone(), "played": played}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drawn = state["drawn"]
        self.begin(state["seeds"])
        for row, actions in enumerate(state["played"]):
            if actions is not None:
                rows = torch.tensor([row])
                outcome = self.advance(actions[None], rows)
                if outcome["terminated"] or outcome["truncated"]:  # its seed does not decide everything
                    self.begin(self.draw_seeds(1), rows)

    def curricula(self) -> list[Tensor]:
        return []

    def set_curricula(self, values: list[Tensor]) -> None:
        pass


def _column(replies: list[dict[str, Any]], name: str) -> Tensor:
    return torch.from_numpy(np.stack([reply[name] for reply in replies]))
