import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from twinstep.learn.protocol import Spaces, Step
from twinstep.mirror import Mirror

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
TWINSTEP = Path(sys.executable).with_name("twinstep")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the makers' models in ../shared are absent")
TASKS = ["g1-walk", "t1-walk", "g1-walk-rough", "t1-walk-rough", "g1-track"]
SMALL_NETWORKS = {"learner.actor_hidden_dims": "32,32", "learner.critic_hidden_dims": "32,32"}
# On `cpu`, since a kernel takes longer to build than so short a run.
TINY = {"sim": "cpu", "num_envs": 16, "video": False, "settings": SMALL_NETWORKS | {"learner.batch_size": 32}}


def with_events(task, *names, **extra):
    """The task with only these of its events, and the command."""
    return dataclasses.replace(task, events={name: task.events[name] for name in ("command", *names)} | extra)


def wiggle(env, tick):
    """Actions that move every joint, the same on every backend."""
    phases = torch.arange(env.num_envs * env.spaces.action_size).view(env.num_envs, -1)
    return 0.3 * torch.sin(0.3 * tick + phases)


def roll_out(env, ticks):
    return [env.step(wiggle(env, tick)) for tick in range(ticks)]


def shared_report(script, *arguments):
    command = [sys.executable, "-B", SHARED / script, *arguments]
    return json.loads(subprocess.run(command, capture_output=True, text=True).stdout)


def walk_trial(policy):
    return shared_report("walk_trial.py", policy, "--json")


def assert_identical(first, second):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_identical(first[key], second[key])
    elif isinstance(first, torch.Tensor):
        assert torch.equal(first, second)
    else:
        assert first == second


class Slider:
    """A point to be brought to zero. The critic also sees the distance."""

    spaces = Spaces(2, 1, 1, 1.0, (Mirror.flip(-1, 1), Mirror.flip(-1)))

    def __init__(self, num_envs, device="cpu", limit=20):
        self.num_envs, self.device, self.limit, self.age = num_envs, torch.device(device), limit, 0
        self.episode_limit = limit
        self.position = self.starts()
        self.observation = self.observe()

    def starts(self):
        return torch.linspace(-1, 1, self.num_envs, device=self.device)[:, None]

    def observe(self):
        return torch.cat([self.position, self.position.abs()], 1)

    def reward(self):
        return (1 - self.position[:, 0].abs()).clamp(min=0)

    def step(self, action):
        self.position = (self.position + 0.2 * action.clamp(-1, 1)).clamp(-2, 2)
        self.age += 1
        final, reward, never = (
            self.observe(),
            self.reward(),
            torch.zeros_like(self.reward(), dtype=torch.bool),
        )
        timed_out = self.age % self.limit == 0
        if timed_out:
            self.position = self.starts()
        self.observation = self.observe()
        return Step(self.observation, reward, never, ~never if timed_out else never, final, ~never)
