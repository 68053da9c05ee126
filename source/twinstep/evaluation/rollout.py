"""The one episode loop. It plays an episode in each world, and notes how each ended, how well and how honestly."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twinstep.env.adapters.outside.worlds import GymWorlds
from twinstep.env.environment import Env
from twinstep.env.task import SUCCESS, Task

SETTLING_SECONDS = 0.5
"""For which an arm holds its last target after a success, which must still stand then."""
Actor = Callable[[Tensor], Tensor]
"""From the indices of the worlds that are still playing, to their targets: worlds × ticks × actuators."""
Recorder = Callable[[Any], dict[str, Tensor]]
"""Of the worlds that are played."""


class Episodes(NamedTuple):
    """Worlds first."""

    claimed: Tensor
    """Whether the task's own test of success fired."""
    fell: Tensor
    """Whether another termination did."""
    caught: dict[str, Tensor]
    """By success check: claims that it refutes. Every blow-up counts, with a claim or without."""
    seconds: Tensor
    log: dict[str, Tensor]
    """What was recorded before each tick, time first. "running" is false once a world's episode has ended."""

    @property
    def passed(self) -> Tensor:
        return self.claimed & ~torch.stack(list(self.caught.values())).any(0)

    def first(self, count: int) -> "Episodes":
        """Those of the first worlds."""
        caught = {name: x[:count] for name, x in self.caught.items()}
        log = {name: x[:, :count] for name, x in self.log.items()}
        return Episodes(self.claimed[:count], self.fell[:count], caught, self.seconds[:count], log)


def with_success_checks(task: Task) -> Task:
    """The task as `rollout` needs it. Give it to an `Env` without `auto_reset`."""
    checks = {f"screen {name}": check for name, check in task.screens.items()}
    physics = dataclasses.replace(task.physics, gauged=bool(task.physics.props and task.robot.roles.fingers))
    return dataclasses.replace(task, events=task.events | checks, physics=physics)


def rollout(
    env: Env | GymWorlds, act: Actor, record: Recorder | None = None, most_chunks: Tensor | None = None
) -> Episodes:
    """From the worlds' present states."""
    assert not env.auto_reset
    referee = _Referee(env) if isinstance(env, Env) else _GymReferee(env)
    ticks = []
    chunks = 0
    while True:
        if most_chunks is not None:
            referee.playing = referee.playing & (most_chunks > chunks)
        rows = referee.playing.nonzero()[:, 0]
        done = not len(rows) and not referee.settling.any()
        if done:
            break
        chunk = act(rows).to(env.device) if len(rows) else env.held_targets()[rows, None]
        for target in chunk.unbind(1):
            ticks.append((record(env) if record else {}) | {"running": referee.playing})
            referee.tick(env.held_targets().index_copy(0, rows, target))
        chunks += 1
    ticks.append((record(env) if record else {}) | {"running": referee.playing})
    log = {name: torch.stack([tick[name] for tick in ticks]) for name in ticks[0]}
    caught = {name: x if name == "blow_up" else x & referee.claimed for name, x in referee.caught.items()}
    return Episodes(referee.claimed, referee.fell, caught, log["running"].sum(0) * env.dt, log)


class _Referee:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._never = torch.zeros_like(env.terminated)
        self._settling_ticks = max(1, round(SETTLING_SECONDS / env.dt)) if env.task.physics.props else 0
        self.playing = ~self._never
        self.claimed = self._never
        self.fell = self._never
        self.settling = torch.zeros(env.num_envs, device=env.device)
        self.caught = {name: self._never.clone() for name in (*env.task.screens, "fleeting", "blow_up")}

    def tick(self, target: Tensor) -> None:
        env = self._env
        playing = self.playing
        watched = playing | (self.settling > 0)
        with env.sim.only(watched):
            step = env.step_targets(target.where(playing[:, None], env.held_targets()))
        won = env.endings.get(SUCCESS, self._never)
        for name, check in env.task.screens.items():
            self.caught[name] |= watched & step.valid & check.caught(env)
        self.caught["blow_up"] |= watched & ~step.valid
        self.caught["fleeting"] |= (self.settling == 1) & step.valid & ~won
        self.claimed = self.claimed | (playing & won)
        self.fell = self.fell | (playing & step.terminated & ~won)
        counted_down = (self.settling - 1).clamp(min=0) * step.valid
        self.settling = counted_down.masked_fill(playing & won, self._settling_ticks)
        self.playing = playing & ~(step.terminated | step.truncated)


class _GymReferee:
    """Takes the environment's word for a success."""

    def __init__(self, worlds: GymWorlds) -> None:
        self._worlds = worlds
        self.playing = torch.ones(worlds.num_envs, dtype=torch.bool)
        self.claimed = ~self.playing
        self.fell = ~self.playing
        self.settling = ~self.playing
        self.caught = {"blow_up": ~self.playing}

    def tick(self, target: Tensor) -> None:
        rows = self.playing.nonzero()[:, 0]
        if len(rows):
            outcome = self._worlds.advance(target[rows, None], rows)
            self.claimed[rows] = outcome["success"]
            self.fell[rows] = outcome["terminated"] & ~outcome["success"]
            self.caught["blow_up"][rows] = ~outcome["valid"]
            self.playing = self.playing.index_put((rows,), ~(outcome["terminated"] | outcome["truncated"]))
