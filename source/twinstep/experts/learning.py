"""One step of a plan, learned by FastSAC from the states in which the hand has made contact."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.goals import agenda
from twinstep.env.goals.agenda import AGENDA, FORBIDDEN, REWARDS, Agenda, agenda_of, stage
from twinstep.env.goals.expert import HIDDEN_DIMS, SPACES, Expert, Learned, observe, steered
from twinstep.env.goals.skills import pose_of
from twinstep.env.planner import Variant, towards
from twinstep.env.task import SUCCESS, Reward, Task, TermEnv
from twinstep.env.terms import tabletop
from twinstep.env.terms.arrangement import store
from twinstep.experts.trials import demonstrator_of, play
from twinstep.learn.collector import Collector
from twinstep.learn.fastsac import FastSac, FastSacSettings
from twinstep.learn.protocol import Step
from twinstep.randomness import Random

WORLDS = 128
_SECONDS = 4.0
_BUFFERS = (AGENDA, FORBIDDEN, "start_places")
_WIDEST_CONTACT = 1.2  # in units of a variant
_SETTINGS = FastSacSettings(
    actor_hidden_dims=HIDDEN_DIMS,
    critic_hidden_dims=(128, 128),
    support=(-1.5, 2.5),
    batch_size=256,
    updates=12,
    horizon=2,
    n_step=3,
    gamma=0.95,
    action_cost=0.002,
    initial_alpha=0.01,
    entropy_per_action=-0.5,
    mirror=False,
)
Pool = dict[str, Tensor]
"""States, a row each: positions, velocities, and the buffers that say what is to be done."""


def contact_states(env: Env, expert: Expert, step: int, random: Random | None) -> Pool | None:
    """All those along the plan. With `random`, only the first of each episode, at a sampled contact."""
    demonstrator = demonstrator_of(env.task, expert)
    contacts = torch.zeros(env.num_envs, len(Variant._fields))
    if random:
        contacts = random.around_zero(*contacts.shape, reach=_WIDEST_CONTACT)

    def departure(env: Env) -> Tensor:
        return contacts * (stage(env).index == step)[:, None]

    def record(env: Env) -> dict[str, Tensor]:
        touching = demonstrator.aim(env, Variant(*departure(env).unbind(1))).in_contact
        state = {"qpos": env.sim.qpos, "qvel": env.sim.qvel} | {name: env.buffers[name] for name in _BUFFERS}
        return {name: x.clone() for name, x in state.items()} | {
            "kept": touching & (stage(env).index == step)
        }

    log = play(env, expert, departure, record).log
    kept = log.pop("kept") & log.pop("running")
    kept = kept & (kept.cumsum(0) <= (1 if random else round(_SECONDS / env.dt)))
    return {name: series[kept].clone() for name, series in log.items()} if kept.any() else None


@dataclass(frozen=True)
class _FromPool(Agenda):
    pool: Pool

    @property
    def steps(self) -> int:
        return self.pool[AGENDA].shape[1]

    @property
    def prohibitions(self) -> int:
        return self.pool[FORBIDDEN].shape[1]

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        rows = env.random.integers(env.num_envs, len(self.pool["qpos"]))
        env.start.qpos.copy_(self.pool["qpos"][rows])
        env.start.qvel.copy_(self.pool["qvel"][rows])
        store(env, mask, {name: self.pool[name][rows] for name in _BUFFERS})


def _done(step: int, env: TermEnv) -> Tensor:
    now = stage(env)
    return (now.finished if step == agenda_of(env).steps - 1 else now.index > step) & ~now.forbidden


def _spoiled(step: int, env: TermEnv) -> Tensor:
    return stage(env).forbidden | (stage(env).index < step)


class Practice:
    """With reward weights it is ViPR-Eureka's, and stands in for the scripted skill.

    Without, it is ViPR-RL's: it adds to the scripted skill, and only the step's success is rewarded.
    """

    def __init__(
        self,
        task: Task,
        expert: Expert,
        step: int,
        pool: Pool,
        ticks: int,
        seed: int,
        weights: Mapping[str, float] | None,
    ) -> None:
        self._step = step
        self._residual = weights is None
        others = tuple(skill for skill in expert.learned if skill.step != step)
        self._demonstrator = demonstrator_of(task, dataclasses.replace(expert, learned=others))
        done = partial(_done, step)
        rewards = {SUCCESS: Reward(1 / task.control_dt, done)}
        if weights is not None:
            rows = pool[AGENDA].clone()
            rows[:, step, -len(REWARDS) :] = torch.tensor([weights.get(term, 0.0) for term in REWARDS])
            pool = pool | {AGENDA: rows}
            rewards["progress"] = Reward(rows.shape[1], tabletop.progress_gained)
        layout = task.events["arrangement"]
        assert isinstance(layout, Agenda)
        practised = dataclasses.replace(
            task,
            episode_seconds=_SECONDS,
            privileged={"skill": observe},
            rewards=rewards,
            terminations={SUCCESS: done, "spoiled": partial(_spoiled, step)},
            events={
                "arrangement": _FromPool(layout.things, pool),
                "job": tabletop.TaskProgress(agenda.progress, done),
            },
        )
        self._env = Env(practised, WORLDS, sim="cpu", seed=seed)
        self.num_envs = WORLDS
        self.device = self._env.device
        self.spaces = SPACES
        self.episode_steps = self._env.episode_steps
        self.episode_limit = self._env.episode_limit
        settings = dataclasses.replace(_SETTINGS, iterations=ticks, replay_length=max(ticks, 16))
        self._learner = FastSac(settings, SPACES, WORLDS, self.device, seed)

    @property
    def observation(self) -> Tensor:
        return self._env.observation[:, -SPACES.observation_size :]

    def step(self, action: Tensor) -> Step:
        env = self._env
        with torch.inference_mode():
            plain = Variant(*torch.zeros(len(Variant._fields), WORLDS))
            wanted = steered(env, self._demonstrator.aim(env, plain), action, self._residual)
            targets = towards(env, pose_of(env, wanted), plain)
        step = env.step_targets(targets)
        final = step.final_observation[:, -SPACES.observation_size :]
        return step._replace(observation=self.observation, final_observation=final)

    def train(self, ticks: int) -> float:
        """Returns the share of true successes in the last third."""
        collector = Collector(lambda: self)
        iterations = max(3, ticks // _SETTINGS.horizon)
        for iteration in range(iterations):
            if iteration == iterations * 2 // 3:
                self._env.take_statistics()
            self._learner.iterate(collector)
        return self._env.take_statistics().get(f"ended/{SUCCESS}", 0.0)

    def skill(self) -> Learned:
        return Learned.of(self._step, self._residual, self._learner.policy())
