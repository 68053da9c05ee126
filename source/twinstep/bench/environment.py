"""A whole environment's rate, beside bare MuJoCo's and that of the same task in MuJoCo and torch."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.registry import is_file, load_task
from twinstep.errors import require
from twinstep.evaluation.actors import Driver
from twinstep.learn.acceleration import torch_threads
from twinstep.machine import available_cores
from twinstep.run.policies import load_policy
from twinstep.run.resources import fastest_on_cpu, require_memory, world_memory
from twinstep.sim import Scene
from twinstep_deploy import PolicyFile

_WARM_UP = 50


@dataclass(frozen=True)
class EnvRates:
    task: str
    num_envs: int
    threads: int
    env_steps_per_s: float
    physics_steps_per_s: float
    """Of bare `mujoco.batch`, counted in control steps."""
    ratio: float
    sim: str = "cpu"
    cpu_env_steps_per_s: float = 0.0
    """Of the same task in MuJoCo and torch, as with `--sim cpu`."""
    speedup: float = 1.0


class ShippedActor:
    """Turns a policy file's targets back into actions, so that a step does all that it does in training."""

    def __init__(self, policy: PolicyFile, env: Env) -> None:
        self.env = env
        self._driver = Driver(policy, env)
        actions = env.task.actions
        self._reach = env.constant([scale * (1 - actions.smoothing) for scale in actions.scale.values()])

    def decide(self) -> tuple[Tensor, Tensor]:
        """The action, and the targets that it stands for."""
        env = self.env
        targets = self._driver.targets()
        idle, _ = env.controller.act(env.sensors, env.policy_state, torch.zeros_like(env.action_change))
        return (targets.to(idle.device) - idle)[:, env.controller.driven_index] / self._reach, targets

    def timed_step(self, action: Tensor) -> float:
        action.sum().item()  # waits for the device
        began = time.perf_counter()
        step = self.env.step(action)
        ended = (step.terminated | step.truncated).cpu()
        seconds = time.perf_counter() - began
        self._driver.state[ended.numpy()] = 0
        return seconds


def bench_env(
    task: str = "g1-walk",
    *,
    num_envs: int = 1024,
    steps: int = 200,
    threads: int | None = None,
    sim: str | None = None,
) -> EnvRates:
    """Time whole environment steps under the shipped policy, and bare physics from the same states.

    They take turns, so that other load on the machine slows all alike. The policy is not timed.
    """
    from mujoco.batch import Batch

    threads = available_cores() if threads is None else threads
    require(min(num_envs, steps, threads) >= 1, "--num-envs, --steps and --threads must be at least 1.")
    require(threads <= 4096, "--threads must be at most 4096.")
    built = load_task(task)
    require(not is_file(task), f"This plays a task's shipped policy, and {task} has none.")
    policy = load_policy(task)
    require_memory(
        [(torch.device("cpu"), 2 * num_envs * world_memory(Scene(built.robot, built.physics), "cpu"))]
    )
    env = Env(built, num_envs, threads=threads)
    actor = ShippedActor(policy, env)
    sim = sim or fastest_on_cpu(built)
    chosen = actor if sim == "cpu" else ShippedActor(policy, Env(built, num_envs, sim=sim, threads=threads))
    bare = Batch(env.scene.model, num_envs, threads)
    seconds = np.zeros(3)
    with torch_threads(1):
        for tick in range(_WARM_UP + steps):
            action, targets = actor.decide()
            bare.state[:] = env.sim.state_dict()["integration"].numpy()
            bare.ctrl[:] = (targets @ env.sim_to_robot.T).numpy()
            whole = actor.timed_step(action)
            began = time.perf_counter()
            bare.step(nstep=built.substeps)
            physics = time.perf_counter() - began
            own = whole if chosen is actor else chosen.timed_step(chosen.decide()[0])
            if tick >= _WARM_UP:
                seconds += own, physics, whole
    env_rate, physics_rate, cpu_rate = (float(rate) for rate in num_envs * steps / seconds)
    return EnvRates(
        task,
        num_envs,
        threads,
        env_rate,
        physics_rate,
        env_rate / physics_rate,
        sim,
        cpu_rate,
        env_rate / cpu_rate,
    )
