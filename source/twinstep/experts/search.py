"""The three ways to a demonstrator, and the choice of the cheapest that works."""

import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import get_args

import torch

from twinstep.env.goals.build import described, plan_of, store_expert
from twinstep.env.goals.expert import Expert, Way
from twinstep.env.registry import load_task
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require
from twinstep.experts.learning import Practice, contact_states
from twinstep.experts.refining import refine
from twinstep.experts.trials import Trial, play, trial_worlds
from twinstep.files import WriteError
from twinstep.learn.acceleration import torch_threads
from twinstep.randomness import Random, derive_seed
from twinstep.robot import Robot
from twinstep.taskfile.schema import RewardEntry
from twinstep.taskfile.steps import steps_of

WAYS: tuple[Way, ...] = get_args(Way)
"""From the cheapest."""
ENOUGH = 0.8
_GOOD = 0.9  # what a search aims for, so that fresh worlds still give enough
_OTHER_REWARDS = ({"reach": 0.5, "carry": 0.5}, {"carry": 0.8, "release": 0.2})
Weights = dict[str, float]
RewardProposer = Callable[[str], Sequence[tuple[RewardEntry, ...]]]
"""From a sentence on how earlier candidates did, to new candidates."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    way: Way
    success: float
    """In worlds that the search has not seen."""
    seconds: float
    failure: str | None
    expert: Expert = field(repr=False)


class Search:
    def __init__(
        self,
        task: Task,
        worlds: int = 64,
        ticks: int = 600,
        seed: int = 0,
        propose: RewardProposer | None = None,
    ) -> None:
        """A skill is learned for `ticks` steps of 128 worlds."""
        self._task = task
        self._steps = plan_of(task).steps
        self._ticks = ticks
        self._seed = derive_seed(seed, "search")
        self._propose = propose
        self._env = trial_worlds(task, worlds, self._seed)
        self._judge = trial_worlds(task, worlds, derive_seed(seed, "verdict"))
        self._random = Random(self._seed, torch.device("cpu"))
        self._plan: tuple[Expert, Trial] | None = None

    @torch_threads(1)
    def cheapest(self, ways: Sequence[Way] = WAYS) -> list[Attempt]:
        """Each way in turn, until one succeeds often enough."""
        attempts: list[Attempt] = []
        for way in ways:
            attempts.append(self.attempt(way))
            if attempts[-1].success >= ENOUGH:
                break
        return attempts

    @torch_threads(1)
    def attempt(self, way: Way) -> Attempt:
        began = time.monotonic()
        self._plan = self._plan or self._refined(Expert(), play(self._env, Expert()))
        expert, trial = self._plan
        if way != "vipr":
            expert = self._learned(way, expert, trial)
        verdict = play(self._judge, expert)
        failure = verdict.failure(self._task) if verdict.success < ENOUGH else None
        log.info("With %s, the demonstrator succeeds in %.0f%% of the worlds.", way, 100 * verdict.success)
        found = dataclasses.replace(expert, way=way, success=verdict.success)
        return Attempt(way, verdict.success, time.monotonic() - began, failure, found)

    def _refined(self, expert: Expert, trial: Trial) -> tuple[Expert, Trial]:
        tried = set()
        while trial.success < _GOOD and trial.weakest not in tried:
            tried.add(trial.weakest)
            candidate = refine(self._env, expert, trial.weakest, self._random)
            outcome = play(self._env, candidate)
            if outcome.success > trial.success:
                expert = candidate
                trial = outcome
        return expert, trial

    def _learned(self, way: Way, expert: Expert, trial: Trial) -> Expert:
        """The weakest step is learned, and then each that has become the weakest, until the whole is good."""
        tried: set[int] = set()
        while trial.weakest not in tried and (trial.success < _GOOD or not tried):
            step = trial.weakest
            tried.add(step)
            pool = contact_states(self._env, expert, step, self._random if way == "vipr-eureka" else None)
            if pool is None:
                break
            log.info("Learning to %s.", self._steps[step])
            practice = partial(Practice, self._task, expert, step, pool, self._ticks, self._seed)
            if way == "vipr-rl":
                chosen = practice(None)
                chosen.train(self._ticks)
            else:
                chosen = self._best_rewarded(step, practice)
            expert = expert.with_skill(way, chosen.skill())
            trial = play(self._env, expert)
        return expert

    def _best_rewarded(self, step: int, practice: Callable[[Weights], Practice]) -> Practice:
        """Each candidate trains for a third of the time. The one with the most true successes goes on."""
        first = self._ticks // 3
        ranked: list[tuple[float, Weights, Practice]] = []

        def try_out(candidates: Sequence[Weights]) -> None:
            for weights in candidates:
                if all(weights != each[1] for each in ranked):
                    learner = practice(weights)
                    ranked.append((learner.train(first), weights, learner))

        try_out([self._steps[step].rewards])
        report = f"With the weights {ranked[0][1]}, learning to {self._steps[step]} succeeds in {ranked[0][0]:.0%}."
        try_out(self._proposed(step, report) or _OTHER_REWARDS)
        best = max(ranked, key=lambda each: each[0])[2]
        best.train(self._ticks - first)
        return best

    def _proposed(self, step: int, report: str) -> list[Weights]:
        try:
            proposals = self._propose(report) if self._propose else ()
        except TwinstepError as error:
            log.warning("%s The usual rewards are tried instead.", error)
            return []
        file = plan_of(self._task).file
        widest = self._env.scene.arm.gripper.widest
        return [steps_of(dataclasses.replace(file, rewards=each), widest)[step].rewards for each in proposals]


def best_of(attempts: Sequence[Attempt]) -> Attempt:
    return max(attempts, key=lambda attempt: attempt.success)


def keep_expert(path: Path, task: Task, expert: Expert) -> None:
    try:
        store_expert(path, plan_of(task).file, task.robot, expert)
    except WriteError as error:
        log.warning("%s The demonstrator will be searched for again.", error)


def with_demonstrator(name: str, robot: Robot | None = None) -> Task:
    """Any task. For one from a JSON file that has not been checked, the demonstrator is searched for first."""
    task = load_task(name, robot)
    if not task.definition or task.definition["expert"]:
        return task
    best = best_of(Search(task).cheapest())
    require(best.success > 0, f"{name}: {best.failure} See: twinstep task check")
    if best.failure:
        log.warning("%s", best.failure)
    keep_expert(Path(name), task, best.expert)
    return described(plan_of(task).file, task.robot, best.expert)
