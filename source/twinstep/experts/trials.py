"""Plays a demonstrator in many worlds, and says where it fails."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.goals import agenda
from twinstep.env.goals.build import plan_of
from twinstep.env.goals.expert import Demonstrator, Expert
from twinstep.env.planner import Variant, towards
from twinstep.env.task import Task
from twinstep.evaluation.rollout import Recorder, rollout, with_success_checks

Departure = Callable[[Env], Tensor]
"""Each world's variant at this tick."""


class Trial(NamedTuple):
    """Worlds first."""

    passed: Tensor
    progress: Tensor
    step: Tensor
    """At which the episode ended."""
    miss: Tensor
    """From that step's thing to its goal, in metres."""
    causes: dict[str, Tensor]
    log: dict[str, Tensor]

    @property
    def success(self) -> float:
        return float(self.passed.double().mean())

    @property
    def weakest(self) -> int:
        """The step at which most episodes fail."""
        failed = self.step[~self.passed]
        return int(failed.mode().values) if len(failed) else int(self.step.max())

    def failure(self, task: Task) -> str:
        there = ~self.passed & (self.step == self.weakest)
        cause, worlds = max(self.causes.items(), key=lambda item: int((item[1] & there).sum()))
        common = 2 * (worlds & there).sum() > there.sum()
        why = cause if common else f"it misses by {1000 * float(self.miss[there].median()):.0f} mm"
        step = plan_of(task).steps[self.weakest]
        return f"The demonstrator succeeds in {self.success:.0%} of the worlds. It mostly fails to {step}: {why}."


def trial_worlds(task: Task, count: int, seed: int) -> Env:
    return Env(with_success_checks(task), count, sim="cpu", seed=seed, auto_reset=False)


def demonstrator_of(task: Task, expert: Expert) -> Demonstrator:
    return Demonstrator(frozenset(step.skill for step in plan_of(task).steps), expert)


@torch.inference_mode()
def play(
    env: Env, expert: Expert, departure: Departure | None = None, record: Recorder | None = None
) -> Trial:
    """One episode in each world, on new tables."""
    demonstrator = demonstrator_of(env.task, expert)
    plain = torch.zeros(env.num_envs, len(Variant._fields))

    def act(rows: Tensor) -> Tensor:
        variant = Variant(*(departure(env) if departure else plain).unbind(1))
        return towards(env, demonstrator(env, variant).pose, variant)[rows, None]

    env.reset(torch.ones_like(env.terminated))
    episodes = rollout(env, act, record)
    now = agenda.stage(env)
    causes = {f"the check `{name}` catches it": caught for name, caught in episodes.caught.items()}
    causes["something forbidden happens"] = episodes.fell
    miss = (now.goal - now.point).norm(dim=1)
    return Trial(episodes.passed, agenda.progress(env), now.index, miss, causes, episodes.log)
