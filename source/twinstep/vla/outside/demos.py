"""Demonstrations from a Gymnasium environment's own expert."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from twinstep.env.adapters.outside.pool import Pool
from twinstep.env.adapters.outside.task import GymTask
from twinstep.env.adapters.outside.worlds import GymWorlds
from twinstep.errors import require
from twinstep.evaluation.rollout import rollout
from twinstep.machine import available_cores
from twinstep.vla.dataset.layout import Episode, Recorded
from twinstep.vla.dataset.writer import write_dataset

_MAX_WORLDS = 4  # of each task. Every frame of theirs is held until the longest episode ends.


@dataclass
class RecordedExpert(Recorded):
    def summary(self) -> str:
        return f"Of {self.tables} episodes by the expert, {self.solved_at_once} were fit to keep."


def record_expert(
    tally: Recorded, name: str, tasks: Mapping[str, GymTask], counts: Mapping[str, int], size: int, seed: int
) -> None:
    require(size in range(16, 513, 4), "--image-size must be a multiple of 4, from 16 to 512.")
    worlds = {task: min(count, _MAX_WORLDS) for task, count in counts.items()}
    with Pool(tasks, worlds, size, available_cores()) as pool:
        require(
            pool.description.has_expert,
            f"{name} has no method `expert_action`. Add one, or give `vla sft` a LeRobot data set with --task.",
        )
        tables = {task: GymWorlds(pool, seed, task=task, auto_reset=False) for task in tasks}
        found = (episode for task in tasks for episode in _demonstrations(tables[task], counts[task], tally))
        write_dataset(tally.folder, found, None, 1 / pool.description.rate, name)


def _demonstrations(worlds: GymWorlds, count: int, tally: Recorded) -> Iterator[Episode]:
    """Successes, or every whole episode where the environment has no test of success."""
    wanted = tally.episodes + count
    tried = 0
    while tally.episodes < wanted:
        hopeless = tried >= 8 + 20 * (count - wanted + tally.episodes)
        require(
            not hopeless, f"The expert of {worlds.tasks[0]} hardly ever succeeds. Raise --task.max-steps."
        )
        worlds.begin(worlds.draw_seeds(worlds.num_envs))
        sentences = worlds.instructions()
        episodes = rollout(worlds, lambda rows: worlds.expert(rows)[:, None], _record)
        kept = episodes.passed if worlds.judged else ~episodes.caught["blow_up"]
        tried += worlds.num_envs
        tally.tables += worlds.num_envs
        tally.solved_at_once += int(kept.sum())
        for world in kept.nonzero()[: wanted - tally.episodes, 0].tolist():
            ticks = int(episodes.log["running"][:, world].sum())
            log = {name: series[:, world].numpy() for name, series in episodes.log.items()}
            images = dict(zip(worlds.cameras, log["images"][:ticks].swapaxes(0, 1), strict=True))
            tally.episodes += 1
            tally.frames += ticks
            # A tick's action is known when the next is recorded.
            yield Episode(
                log["state"][:ticks], log["action"][1 : ticks + 1], images, (sentences[world],) * ticks
            )


def _record(worlds: GymWorlds) -> dict[str, Tensor]:
    return {"state": worlds.joint_pos, "action": torch.clone(worlds.target), "images": worlds.views().images}
