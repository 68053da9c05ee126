"""How much the environment adds to bare physics."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from twinstep.env.environment import Env
from twinstep.env.registry import load_task
from twinstep.errors import require
from twinstep.learn.acceleration import torch_threads
from twinstep.machine import available_cores
from twinstep.run.evaluation import Driver
from twinstep.run.policies import load_policy
from twinstep.run.resources import require_memory, world_memory
from twinstep.sim import Scene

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


def bench_env(
    task: str = "g1-walk", *, num_envs: int = 1024, steps: int = 200, threads: int | None = None
) -> EnvRates:
    """Time whole environment steps under the shipped policy, and bare physics from the same states.

    The two take turns, so that other load on the machine slows both alike. The policy is not timed.
    """
    from mujoco.batch import Batch

    threads = available_cores() if threads is None else threads
    require(min(num_envs, steps, threads) >= 1, "--num-envs, --steps and --threads must be at least 1.")
    require(threads <= 4096, "--threads must be at most 4096.")
    built, policy = load_task(task), load_policy(task)
    require_memory(
        [(torch.device("cpu"), 2 * num_envs * world_memory(Scene(built.robot, built.physics), "cpu"))]
    )
    env = Env(built, num_envs, threads=threads)
    driver, bare = Driver(policy, env), Batch(env.scene.model, num_envs, threads)
    driven, scale = env.controller.driven_index, torch.tensor(list(built.actions.scale.values()))
    seconds = np.zeros(2)
    with torch_threads(1):
        for tick in range(_WARM_UP + steps):
            targets = driver.targets()
            centre, _ = env.controller.act(env.sensors, env.state, torch.zeros(num_envs, len(scale)))
            action = (targets - centre)[:, driven] / scale
            bare.state[:] = env.sim.state_dict()["integration"].numpy()
            bare.ctrl[:] = (targets @ env.sim_to_robot.T).numpy()
            began = time.perf_counter()
            step = env.step(action)
            between = time.perf_counter()
            bare.step(nstep=built.substeps)
            if tick >= _WARM_UP:
                seconds += between - began, time.perf_counter() - between
            driver.state[(step.terminated | step.truncated).numpy()] = 0
    env_rate, physics_rate = (float(rate) for rate in num_envs * steps / seconds)
    return EnvRates(task, num_envs, threads, env_rate, physics_rate, env_rate / physics_rate)
