"""The collector's side of a run: each task's worlds, a copy of the policy, and the score."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.adapters.mixture import Mixture
from twinstep.env.environment import Env
from twinstep.env.grading import Passes
from twinstep.env.snapshots import Snapshot
from twinstep.evaluation.rollout import Episodes
from twinstep.randomness import Random, derive_seed
from twinstep.vla.model import FlowPolicy


class RolloutWorker(Mixture):
    """Its worlds are for `rollout`. Between two batches they hold nothing but their random counters."""

    def __init__(
        self, tables: dict[str, Worlds], policy: FlowPolicy, device: torch.device, seed: int
    ) -> None:
        super().__init__(tables)
        self.policy = policy.to(device)
        self.device = device
        self.random = Random(derive_seed(seed, "arena"), device)
        self._sums: dict[str, Counter[str]] = {}
        self._success: dict[str, float] = {}

    def fresh_starts(self) -> dict[str, Snapshot]:
        """As many for each task as it has worlds."""
        starts = {}
        for name, worlds in self.tables.items():
            env = worlds.env
            env.reset(torch.ones_like(env.terminated))
            starts[name] = env.get_state() | {"physics": env.random.permutation(env.num_envs)}
        return starts

    @staticmethod
    def record(env: Any) -> dict[str, Tensor]:
        return record_arm(env)

    def perceive(self, worlds: Worlds, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The policy's context in these worlds, and the images and angles behind it."""
        seen = (
            worlds.views(rows).images,
            worlds.joint_pos[rows],
            self.policy.backbone.read(worlds.instructions(rows)),
        )
        images, angles, instruction = (part.to(self.device) for part in seen)
        return self.policy.context(self.policy.perceive(images, angles, instruction)), images, angles

    def score(self, task: str, episodes: Episodes, counted: Tensor) -> None:
        """`counted` marks the worlds that tell how good the policy is: those with a fresh start."""
        passed = episodes.passed & counted
        sums = {"rollouts": counted, "passes": passed}
        sums |= {
            name: getattr(measures(episodes), name) * passed for name in ("seconds", "roughness", "force")
        }
        sums |= {f"screened/{name}": caught for name, caught in episodes.caught.items()}
        self._sums.setdefault(task, Counter()).update({name: x.sum().item() for name, x in sums.items()})

    def take_statistics(self) -> dict[str, float]:
        metrics = super().take_statistics()
        total = Counter[str]()
        for task, sums in self._sums.items():
            total.update(sums)
            if sums["rollouts"]:
                self._success[task] = sums["passes"] / sums["rollouts"]
            if len(self.tables) > 1:
                metrics |= {f"task/{task} {name}": value for name, value in _means(sums).items()}
        self._sums = {}
        metrics |= _means(total)
        if total["rollouts"]:  # by the quotas, however many rollouts each task got
            worlds = {task: self.tables[task].num_envs for task in self._success}
            metrics["success"] = sum(worlds[task] * x for task, x in self._success.items()) / sum(
                worlds.values()
            )
        return metrics | {name: float(x) for name, x in total.items() if name.startswith("screened/")}

    def state_dict(self) -> dict[str, Any]:
        return {
            "tables": super().state_dict(),
            "random": self.random.state_dict(),
            "success": dict(self._success),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["tables"])
        self.random.load_state_dict(state["random"])
        self._success = dict(state.get("success", {}))


def record_arm(env: Env) -> dict[str, Tensor]:
    """What `measures` needs of each tick."""
    # Both fingers together, so that a grip cancels out.
    force = torch.stack([env.state.contact_force(finger) for finger in env.task.robot.role("fingers")]).sum(0)
    jerk = env.target_jerk[:, :-1].square().mean(1)  # the jaw is meant to snap
    return {"qpos": env.sim.qpos.clone(), "force": force.norm(dim=1), "jerk": jerk}


def measures(episodes: Episodes) -> Passes:
    log = episodes.log
    played = log["running"][:-1]  # what a tick did shows in the next entry
    roughness = ((log["jerk"][1:] * played).sum(0) / played.sum(0).clamp(min=1)).sqrt()
    return Passes(
        episodes.seconds, roughness, (log["force"][1:] * played).amax(0), log["qpos"].transpose(0, 1)
    )


def _means(sums: Counter[str]) -> dict[str, float]:
    metrics = {"success": sums["passes"] / sums["rollouts"]} if sums["rollouts"] else {}
    if sums["passes"]:
        metrics |= {
            f"success_{name}": sums[name] / sums["passes"] for name in ("seconds", "roughness", "force")
        }
    return metrics
