"""The recipe of the trajectories in stored/trajectories.npz: from 09ad2a6, or from when a task was added."""

import dataclasses
import math

import torch

from twinstep import Env, load_task
from twinstep.settings import override

TASKS = [
    *("g1-walk", "t1-walk", "g1-walk-rough", "t1-walk-rough", "g1-track"),
    *("so101-lift", "so101-push", "so101-pick-place", "so101-pick-place-varied"),
    *("go2-walk", "faive-roll", "g1-stride", "g1-run", "g1-stairs", "g1-get-up", "so101-tidy"),
]


def draws_by_shape(random, *shape, within=(0.0, 1.0)):
    """In place of `uniform`, so that the trajectories do not depend on how random numbers are made."""
    shares = ((torch.arange(math.prod(shape), dtype=torch.float64) + sum(shape)) * 0.6180339887).frac()
    return (within[0] + (within[1] - within[0]) * shares).float().view(shape)


def integers_by_shape(random, count, below):
    return (draws_by_shape(random, count) * below).long()


def with_recorded_limits(robot):
    """The makers have lowered these torque limits since."""
    then = {"ankle": 50, "waist_roll": 50, "waist_pitch": 50, "Hip_Roll": 30}
    motors = dict(robot.motors)
    for name, motor in robot.motors.items():
        for part in (part for part in then if part in name):
            motors[name] = dataclasses.replace(motor, torque_limit=float(then[part]))
    return dataclasses.replace(robot, motors=motors)


def trajectory(name):
    """Two short episodes of three worlds, with every event of the task at work."""
    task = load_task(name)
    task = dataclasses.replace(task, robot=with_recorded_limits(task.robot))
    changes = {"episode_seconds": 12 * task.control_dt}
    if "pushes" in task.events:
        changes |= {"events.pushes.seconds": (0.05, 0.15)}
    if "command" in task.events:
        changes |= {"events.command.seconds": (0.1, 0.2)}
    if "gait_clock" in task.observations:
        changes |= {"observations.gait_clock.settle_seconds": 0, "rewards.standing_steps.weight": 0}
    if name == "g1-walk":
        changes |= {"actions.centre.lift": 0.065, "rewards.foot_swing.height": 0.07}
        changes |= {"actions.centre.stride_seconds": 0.145, "rewards.foot_placement.stride_seconds": 0.13}
        changes |= {"events.penalty_ramp.full_at_seconds": 5, "events.penalty_ramp.rate": 0.002}
        changes |= {"rewards.planar_speed.weight": 2, "events.command.forward": (-1, 1)}
    if name.startswith("t1"):
        changes |= {"rewards.saturation.weight": 0, "rewards.overspeed.weight": 0}
        changes |= {"rewards.steady_yaw_rate.weight": 2.2, "rewards.forward_speed.weight": 0}
    if name == "t1-walk":
        changes |= {"events.pushes.speed": (0.2, 0.8), "rewards.alive.weight": 2.5}
    env = Env(override(task, changes), 3, sim="cpu", seed=5, threads=1)
    phases = torch.arange(3 * env.spaces.action_size).view(3, -1)
    rows = []
    for tick in range(20):
        step = env.step(0.3 * torch.sin(0.3 * tick + phases))

        ended = step.terminated + 2.0 * step.truncated
        rows.append(torch.cat([step.observation, env.sim.qpos, torch.stack([step.reward, ended], 1)], 1))
    return torch.stack(rows).numpy()
