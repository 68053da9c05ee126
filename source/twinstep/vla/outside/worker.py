"""The collector's side of GRPO in `gym:ID` tasks. A start is a seed."""

from typing import Any

import torch
from torch import Tensor

from twinstep.env.snapshots import Snapshot
from twinstep.errors import require
from twinstep.evaluation.rollout import Episodes
from twinstep.vla.groups.worker import RolloutWorker


class GymRolloutWorker(RolloutWorker):
    def fresh_starts(self) -> dict[str, Snapshot]:
        return {name: {"seed": worlds.draw_seeds(worlds.num_envs)} for name, worlds in self.tables.items()}

    @staticmethod
    def record(env: Any) -> dict[str, Tensor]:
        """A grader gets the policy's states. Forces and jerks are unknown, so the rubric goes by duration."""
        unknown = torch.zeros(env.num_envs)
        return {"qpos": env.joint_pos, "force": unknown, "jerk": unknown}

    def score(self, task: str, episodes: Episodes, counted: Tensor) -> None:
        remedy = "Give --task.success-return, or use --algo ppo."
        require(self.tables[task].judged, f"{task} has not said whether any episode succeeded. {remedy}")
        super().score(task, episodes, counted)

    def take_statistics(self) -> dict[str, float]:
        metrics = super().take_statistics()
        return {name: x for name, x in metrics.items() if not name.endswith(("_force", "_roughness"))}
