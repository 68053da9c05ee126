"""GRPO on a flow policy's denoising chain: no critic, and rollouts from one start judged against each other."""

import logging
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twinstep.env.grading import Grader, Passes
from twinstep.env.snapshots import Snapshot, pick
from twinstep.errors import require, require_positive, require_shares
from twinstep.evaluation.rollout import Episodes, rollout
from twinstep.learn import distributed
from twinstep.learn.base import seeded_initialisation
from twinstep.learn.collector import Collector
from twinstep.learn.optimiser import Optimiser
from twinstep.randomness import Range
from twinstep.vla.flow import Chain, Sampler
from twinstep.vla.groups import advantages
from twinstep.vla.groups.difficulty import DifficultySettings, Groups, Profile, Tally, even_groups, thinned
from twinstep.vla.groups.pace import draw_paces, learn_pace
from twinstep.vla.groups.worker import RolloutWorker, measures
from twinstep.vla.learner import FlowLearner
from twinstep.vla.model import FlowPolicy
from twinstep.vla.reinforcement import SamplerSettings

_MOST_CORRECTION = 5.0  # a chunk that has become this much likelier since it was drawn is left out
_LEAST_WEIGHT = 1e-3
_WARM_UP_UPDATES = 5  # Adam's first steps are its largest, and would undo the imitation
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GrpoSettings(SamplerSettings):
    sampler: str = "flow-shift"
    group_size: int = 8
    graded: bool = False
    grade_weight: float = 1.0
    """Of quality, beside passing."""
    grade_between: Range = (0.3, 0.55)
    """A task's recent success at which its grades begin to count, and at which they count in full.

    With 0 and 0, success has no say."""
    by_difficulty: bool = False
    difficulty: DifficultySettings = field(default_factory=DifficultySettings)
    max_staleness: int = 1
    """Updates that may lie between drawing a chunk and learning from it. 0 collects and learns by turns."""
    epochs: int = 4
    minibatches: int = 2
    clip: float = 0.2
    learning_rate: float = 4e-4
    gamma: float = 0.75
    """Each chunk weighs this much of the one before. After a miss, what a policy does next seldom matters."""
    pace_noise: float = 0.25
    """The deviation of each rollout's log-factors on its moves. 0 keeps the pace as it is."""
    pace_rate: float = 2.0
    steps: int = 8192
    """Rollouts in a default run, for each 128 worlds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "epochs", "minibatches", "learning_rate", "steps")
        require_shares(self, "gamma", "clip", "grade_weight")
        require(
            0 <= self.pace_noise <= 1 and 0 <= self.pace_rate <= 100,
            "pace_noise may be 0 to 1, and pace_rate 0 to 100.",
        )
        require(
            0 <= self.grade_between[0] <= self.grade_between[1] <= 1, "grade_between takes two rising shares."
        )
        require(2 <= self.group_size <= 1024, "group_size must lie between 2 and 1,024.")
        require(0 <= self.max_staleness <= 16, "max_staleness must lie between 0 and 16.")

    @property
    def smallest_group(self) -> int:
        return self.difficulty.profile_size if self.by_difficulty else self.group_size

    def grade_weight_at(self, success: float) -> float:
        """A novice's rare successes on hard starts are slow ones, and grading would teach it to give those up."""
        begin, full = self.grade_between
        share = 1.0 if success >= full else max(0.0, success - begin) / max(full - begin, 1e-9)
        return self.grade_weight * share


class Drawn(NamedTuple):
    """Chunks, as the collector drew them."""

    world: Tensor
    age: Tensor
    """Its place in the rollout, from 0."""
    context: Tensor
    points: Tensor
    stochastic_step: Tensor
    behaviour: Tensor
    """The chain's log-probability under the policy that drew it."""


class Grpo(FlowLearner):
    """An iteration plays one rollout batch, an episode in every world, and meanwhile learns from the batches before."""

    def __init__(
        self,
        settings: GrpoSettings,
        policy: FlowPolicy,
        graders: dict[str, Grader],
        device: torch.device,
        seed: int,
    ) -> None:
        super().__init__(policy, device, seed)
        self.settings = settings
        self._graders = graders
        self.grader_failures = 0
        with seeded_initialisation(seed):
            self.sampler = settings.new_sampler(policy).to(device)
        actor = [*policy.expert.parameters(), *self.sampler.parameters()]
        self.optimiser = Optimiser(actor, settings.learning_rate, max_norm=1.0)
        self._profiles = {task: Profile(settings.difficulty, self.random) for task in graders}
        self._tallies = dict.fromkeys(graders, Tally())
        self.parts |= {"sampler": self.sampler, "optimiser": self.optimiser}
        self.parts |= {f"profile {task}": profile for task, profile in self._profiles.items()}
        self.batches: list[dict[str, Tensor]] = []
        """Those still within the bound. `ticks` counts the policy's versions, and each chunk has its own."""

    def iterate(self, collector: Collector) -> None:
        settings = self.settings
        plans = self._plan(collector.run(methodcaller("fresh_starts")))
        version = self.ticks
        codec = self.policy.codec
        paces = {
            task: draw_paces(codec, int(groups.sizes.sum()), settings.pace_noise, self.random)
            for task, groups in plans.items()
        }
        played = collector.submit(explore, self.policy.state_dict(), self.sampler, plans, paces)
        if settings.max_staleness:
            self._update()
        advantage = self._take_in(plans, played(), version).to(self.device)
        rate = settings.pace_rate * (1 - min(1.0, self.share_done()))
        if codec.pace.numel():
            learn_pace(codec, torch.cat(list(paces.values())), advantage, rate)
            self.note(pace=codec.pace[1, :3].mean().exp())
        if not settings.max_staleness:
            self._update()
            self.batches = []  # no later update reads it, and a large backbone's would swell the checkpoints

    def _plan(self, starts: dict[str, Snapshot]) -> dict[str, Groups]:
        settings = self.settings
        self._tallies = {task: tally.faded() for task, tally in self._tallies.items()}
        if not settings.by_difficulty:
            return {task: even_groups(fresh, settings.group_size) for task, fresh in starts.items()}
        played = thinned(starts, self._tallies, settings.smallest_group, self.random)
        return {
            task: self._profiles[task].plan(fresh, self._tallies[task].likeness)
            for task, fresh in played.items()
        }

    def _take_in(
        self, plans: dict[str, Groups], played: dict[str, tuple[Drawn, Episodes]], version: int
    ) -> Tensor:
        """Returns each rollout's advantage for the pace."""
        parts = []
        by_task = []
        teaching = []
        for task, (drawn, episodes) in played.items():
            groups = plans[task]
            self._tallies[task] = self._tallies[task].after(groups, episodes.passed.cpu())
            advantage, for_pace = self._advantages(task, groups, episodes)
            if self.settings.by_difficulty:
                self._profiles[task].note(groups, episodes.passed.cpu())
            # Each rollout weighs the same, however long it is.
            world = drawn.world.cpu()
            weight = self.settings.gamma ** drawn.age.cpu()
            weight = weight / torch.zeros_like(advantage).index_add(0, world, weight)[world]
            part = drawn._asdict() | {"advantage": advantage[world], "weight": weight}
            parts.append(pick(part, (part["advantage"] != 0) & (weight > _LEAST_WEIGHT)))
            by_task.append(for_pace)
            teaching += [each.any() for each in advantage.split(groups.sizes.tolist())]
        self.note(teaching_groups=torch.stack(teaching).float().mean())
        batch = {name: torch.cat([part[name].to(self.device) for part in parts]) for name in parts[0]}
        self.batches.append(batch | {"version": torch.full_like(batch["world"], version)})
        self.batches = self.batches[-max(1, self.settings.max_staleness) :]
        self.steps += sum(distributed.gather(sum(map(len, by_task))))
        return torch.cat(by_task)

    def _advantages(self, task: str, groups: Groups, episodes: Episodes) -> tuple[Tensor, Tensor]:
        """For the flow, and for the pace. Haste in that costs few grasps, so small differences count there."""
        measured = measures(episodes)
        passed = episodes.passed.cpu()
        success = self._tallies[task].success if any(self.settings.grade_between) else 1.0
        weight = self.settings.grade_weight_at(success)
        for_flow = []
        for_pace = []
        for rows in torch.arange(len(passed)).split(groups.sizes.tolist()):
            own = passed[rows]
            quality = None
            if self.settings.graded and own.sum() > 1:
                quality = self._quality(task, Passes(*(measure.cpu()[rows[own]] for measure in measured)))
            if quality is None:
                for_flow.append(advantages.plain(own))
                for_pace.append(for_flow[-1])
            else:
                for_flow.append(advantages.graded(own, quality, weight, success))
                for_pace.append(advantages.graded(own, quality, weight))
        return torch.cat(for_flow), torch.cat(for_pace)

    def _quality(self, task: str, passes: Passes) -> Tensor | None:
        try:
            return advantages.checked_quality(self._graders[task], passes)
        except Exception as error:  # a grader is the user's code, and must not cost the run
            self._report_failure(task, error)
            return None

    def _report_failure(self, task: str, error: Exception) -> None:
        if not self.grader_failures:
            log.warning(
                "The grader of %s failed (%.200r). Such groups keep their plain advantages.", task, error
            )
        self.grader_failures += 1

    def _update(self) -> None:
        if not self.batches:
            return
        settings = self.settings
        chunks = {
            name: torch.cat([batch[name].to(self.device) for batch in self.batches])
            for name in self.batches[0]
        }
        with torch.no_grad():
            chunks["anchor"] = self._log_probability(chunks)[0]
        correction = (chunks["anchor"] - chunks["behaviour"]).exp()
        chunks["weight"] = chunks["weight"] * correction.where(correction <= _MOST_CORRECTION, 0)
        if len(correction):
            self.note(staleness=self.ticks - chunks["version"].min())
        self.lower_rate(
            self.optimiser, settings.learning_rate * min(1, (self.ticks + 1) / _WARM_UP_UPDATES), 0.1
        )
        # Ranks must take equally many steps, so the count is fixed and a step may be empty.
        if distributed.average(torch.tensor(float(len(correction)))) > 0:
            for _ in range(settings.epochs):
                for rows in self.random.permutation(len(correction)).tensor_split(settings.minibatches):
                    self.optimiser.step(self._loss(pick(chunks, rows)))
        self.ticks += 1

    def _log_probability(self, chunks: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        chain = Chain(chunks["points"], chunks["stochastic_step"])
        return self.sampler.log_probability(self.policy.field(chunks["context"]), chain)

    def _loss(self, chunks: dict[str, Tensor]) -> Tensor:
        """Clipped about the policy at the update's start, and weighted from the one that drew each chunk.

        The objective is GRPO's, from Shao et al., 2024 (arXiv 2402.03300). Each part has a row a chunk.
        """
        new, entropy = self._log_probability(chunks)
        log_ratio = (new - chunks["anchor"]).clamp(max=10)
        advantage = chunks["advantage"]
        clip = self.settings.clip
        ratio = log_ratio.exp()
        weight = chunks["weight"] / chunks["weight"].sum().clamp(min=1e-6)
        gain = torch.minimum(ratio.clamp(max=3) * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
        self.note(divergence=(weight * (ratio - 1 - log_ratio)).sum(), rate=self.optimiser.rate)
        return -(weight * (gain + self.settings.entropy_weight * entropy)).sum()

    def take_statistics(self) -> dict[str, float]:
        failures = {"grader_failures": float(self.grader_failures)} if self.settings.graded else {}
        return super().take_statistics() | failures

    def state_dict(self) -> dict[str, Any]:
        tallies = {task: list(tally) for task, tally in self._tallies.items()}
        own = {"waves": self.batches, "grader_failures": self.grader_failures, "tallies": tallies}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.grader_failures = state["grader_failures"]
        self.batches = state["waves"]
        self._tallies |= {task: Tally(*sums) for task, sums in state.get("tallies", {}).items()}


@torch.no_grad()
def explore(
    worker: RolloutWorker,
    weights: dict[str, Tensor],
    sampler: Sampler,
    plans: dict[str, Groups],
    paces: dict[str, Tensor],
) -> dict[str, tuple[Drawn, Episodes]]:
    """The collector's job."""
    worker.policy.load_state_dict(weights)
    return {task: _explore_task(worker, sampler, task, groups, paces[task]) for task, groups in plans.items()}


def _explore_task(
    worker: RolloutWorker, sampler: Sampler, task: str, groups: Groups, paces: Tensor
) -> tuple[Drawn, Episodes]:
    worlds = worker.tables[task]
    policy = worker.policy
    group = groups.by_world()
    drawn: list[Drawn] = []

    def act(rows: Tensor) -> Tensor:
        context, _, angles = worker.perceive(worlds, rows)
        velocity = policy.field(context)
        chain = sampler.sample(velocity, worker.random.normal(len(rows), policy.action_size), worker.random)
        rows = rows.to(worker.device)
        behaviour = sampler.log_probability(velocity, chain)[0]
        drawn.append(Drawn(rows, torch.full_like(rows, len(drawn)), context, *chain, behaviour))
        return policy.targets(chain.points[:, -1], angles, paces[rows])

    places = torch.arange(worlds.num_envs)
    worlds.env.set_state(pick(groups.starts, group[places % len(group)]))
    most_chunks = torch.where(places < len(group), torch.inf, 0).to(worlds.env.device)
    episodes = rollout(worlds.env, act, worker.record, most_chunks).first(len(group))
    worker.score(task, episodes, groups.fresh[group].to(worlds.env.device))
    return Drawn(*map(torch.cat, zip(*drawn, strict=True))), episodes
