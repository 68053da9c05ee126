"""A toy that needs memory, and small runs of the cart-pole, for the tests of recurrent actors and teachers."""

import dataclasses

import torch

import twinstep
from helpers import ROOT
from twinstep import Signal
from twinstep.learn.algorithms import ALGORITHMS, find_maker
from twinstep.learn.collector import Collector
from twinstep.learn.memory import forgetting, memory_size
from twinstep.learn.protocol import Spaces, Step
from twinstep.learn.teacher import Teacher
from twinstep.mirror import Mirror
from twinstep.run.folder import RunFolder

CARTPOLE_FILE = str(ROOT / "examples" / "cartpole" / "cartpole.py")
CARTPOLE = dataclasses.replace(
    twinstep.load_task(CARTPOLE_FILE),
    episode_seconds=0.1,
    privileged={"height": lambda env: Signal(env.state.joint("hinge").pos.cos()[:, None])},
)
SMALL = {"actor_hidden_dims": (16,), "memory_size": 8, "horizon": 4, "minibatch_size": 16}
SHORT = {"sim": "cpu", "num_envs": 4, "threads": 1, "video": False, "overlap": False}


class Cue:
    """Each episode shows a side on its first tick only, and pays for acting towards it. The critic always sees it."""

    spaces = Spaces(2, 1, 1, 1.0, (Mirror.flip(-1, -1), Mirror.flip(-1)))
    episode_limit = 6

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device = num_envs, torch.device(device)
        self.worlds = torch.arange(num_envs, device=device)
        self.ticks = self.worlds.clone()  # so that episodes end at every place in a rollout
        self.observation = self.observe()

    def observe(self):
        episode = self.ticks // self.episode_limit
        side = (12.9898 * self.worlds + 78.233 * episode.square() + 1).sin().sign()
        return torch.stack([side * (self.ticks % self.episode_limit == 0), side], 1)

    def step(self, action):
        final = self.observation
        reward = 1 - (action[:, 0].clamp(-1, 1) - 0.5 * final[:, 1]).abs() * 2
        self.ticks = self.ticks + 1
        self.observation = self.observe()
        ended = self.ticks % self.episode_limit == 0
        never = torch.zeros_like(ended)
        return Step(self.observation, reward, ended, never, final, ~never)


def oracle(env):
    """A teacher that reads the side from the critic's column."""
    policy = torch.nn.Linear(2, 1, bias=False).requires_grad_(False)
    policy.weight.copy_(torch.tensor([[0.0, 0.5]]))
    return Teacher(policy, dataclasses.replace(env.spaces, actor_size=2), env.num_envs, env.device)


def learner_for(env, algo, recurrent, taught=False, size="small", **changes):
    settings = dataclasses.replace(ALGORITHMS[algo].sizes[size][1], **changes)
    learner = find_maker(algo, recurrent)(settings, env.spaces, env.num_envs, env.device, 0)
    if taught:
        learner.learn_from(oracle(env))
    return learner


def trained_on_cue(algo, recurrent, iterations, taught=False, **changes):
    env = Cue(32)
    changes = SMALL | {"horizon": 8, "minibatch_size": 128, "steps": iterations * 256} | changes
    learner = learner_for(env, algo, recurrent, taught, **changes)
    for _ in range(iterations):
        learner.iterate(Collector(lambda: env))
    return learner


def score(policy):
    """1 is the best. Without a memory, it is 1/6."""
    env = Cue(60)
    memory = torch.zeros(60, memory_size(policy))
    rewards = []
    for _ in range(18):
        seen = env.observation[:, :1]
        action, memory = policy(seen, memory) if memory_size(policy) else (policy(seen), memory)
        step = env.step(action)
        memory = forgetting(memory, step.terminated)
        rewards.append(step.reward)
    return float(torch.stack(rewards[6:]).mean())


def short_run(out, steps, task=CARTPOLE, **flags):
    settings = {f"learner.{name}": value for name, value in SMALL.items()}
    return twinstep.train(task, steps=steps, out=out, **SHORT | {"settings": settings} | flags)


def saved_learner(result):
    return RunFolder(result.folder).load_checkpoint()["learner"]
