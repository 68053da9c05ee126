"""Plays the policy all over the twin's table, to map where it fails and to keep what succeeded."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.environment import Env
from twinstep.env.goals import layout as described
from twinstep.env.snapshots import Snapshot, pick
from twinstep.env.task import Task
from twinstep.env.terms.arrangement import ObjectPlacement
from twinstep.env.terms.tabletop import situation
from twinstep.evaluation.rollout import rollout, with_success_checks
from twinstep.files import write_whole
from twinstep.randomness import Random, derive_seed
from twinstep.run.config import RunConfig
from twinstep.settings import override
from twinstep.vla import flow
from twinstep.vla.groups.worker import RolloutWorker
from twinstep.vla.model import FlowPolicy
from twinstep.vla.policies import model_of
from twinstep_sim2real.adapt.arm.layouts import Layout, describe

FORMAT = 1
_NEIGHBOURHOOD = 0.025  # metres, over which failures are averaged
_DOUBT = 0.015  # metres and twice as many radians, by which the real cameras may be off
_LEAST_WEIGHT = 0.05  # the twin may be wrong about where the policy is safe


@dataclass(frozen=True)
class FailureMap:
    env: Env
    starts: Snapshot
    places: Tensor
    """Of each start's object and goal: x and y of both."""
    passed: Tensor
    successes: tuple[Tensor, Tensor]
    """The contexts and actions of their chunks."""

    def failure_rates(self) -> Tensor:
        """About each start, among those whose object is near and whose goal is on the same side."""
        near = (-0.5 * (torch.cdist(self.places[:, :2], self.places[:, :2]) / _NEIGHBOURHOOD) ** 2).exp()
        near *= self.places[:, 3, None] * self.places[:, 3] >= 0
        return near @ (~self.passed).float() / near.sum(1)

    def draw(self, random: Random, guided: bool) -> Layout:
        weights = self.failure_rates() + _LEAST_WEIGHT if guided else torch.ones(len(self.passed))
        chosen = torch.searchsorted(weights.cumsum(0), random.uniform(1).cpu() * weights.sum())
        return describe(self.env, pick(self.starts, chosen.clamp(max=len(weights) - 1)))

    def write(self, folder: Path) -> None:
        rates = self.failure_rates()
        columns = {
            "object": self.places[:, :2],
            "goal": self.places[:, 2:],
            "passed": self.passed,
            "failure_rate": rates,
        }
        record = {"format": FORMAT} | {name: values.tolist() for name, values in columns.items()}
        write_whole(folder / "map.json", json.dumps(record).encode())
        figure = Figure(figsize=(7, 2.6), layout="constrained")
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        picture = io.BytesIO()
        for panel, side, sign in zip(panels, ("left", "right"), (1, -1), strict=True):
            shown = self.places[:, 3] * sign >= 0
            ahead, left = 100 * self.places[:, :2].T
            dots = panel.scatter(
                -left[shown],
                ahead[shown],
                c=100 * rates[shown],
                cmap="YlOrRd",
                vmin=0,
                vmax=max(10, 100 * rates.max()),
            )
            panel.plot(-left[shown & ~self.passed], ahead[shown & ~self.passed], "kx", markersize=4)
            panel.set(title=f"Goal on the {side}", xlabel="Object, cm to the right", aspect="equal")
        panels[0].set_ylabel("cm ahead")
        figure.colorbar(dots, ax=panels, label="Failures nearby, %", shrink=0.7)
        figure.savefig(picture, format="png")
        write_whole(folder / "map.png", picture.getvalue())


def doubted_cameras(task: Task) -> dict[str, float]:
    """Settings that move the cameras a little. The policy then misses now and then, and has to recover."""
    return {
        f"task.events.{name}.camera_noise": max(event.camera_noise, _DOUBT)
        for name, event in task.events.items()
        if isinstance(event, ObjectPlacement | described.Layout)
    }


@torch.no_grad()
def map_failures(config: RunConfig, policy: FlowPolicy, task: Task, episodes: int) -> FailureMap:
    task = override(task, doubted_cameras(task), "task.")
    seed = derive_seed(config.seed, "survey")
    env = Env(
        with_success_checks(task), episodes, sim="cpu", seed=seed, threads=config.threads, auto_reset=False
    )
    chunking = model_of(config)[1]
    worlds = Worlds(env, "cpu", chunking.cameras, chunking.image_size)
    worker = RolloutWorker({}, policy, torch.device("cpu"), seed)
    chunks = []

    def act(rows: Tensor) -> Tensor:
        context, _, angles = worker.perceive(worlds, rows)
        noise = worker.random.normal(len(rows), policy.action_size)
        chunks.append(
            (rows, context, flow.euler(policy.field(context), noise, policy.settings.denoising_steps))
        )
        return policy.targets(chunks[-1][2], angles)

    starts = env.get_state()
    now = situation(env)
    places = torch.cat([now.thing[:, :2], now.goal[:, :2]], 1)
    passed = rollout(env, act).passed
    rows, contexts, actions = map(torch.cat, zip(*chunks, strict=True))
    return FailureMap(env, starts, places, passed, (contexts[passed[rows]], actions[passed[rows]]))
