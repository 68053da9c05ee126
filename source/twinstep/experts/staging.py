"""The start and the goal of a task, set up in simulation to see that they can be."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from twinstep import rotations
from twinstep.env.environment import Env
from twinstep.env.goals import agenda
from twinstep.env.goals.build import plan_of
from twinstep.env.goals.layout import raise_arm
from twinstep.env.goals.props import rim
from twinstep.env.goals.table import level
from twinstep.env.terms.arrangement import look
from twinstep.files import replacing
from twinstep.sim.cameras import Look, camera_names, make_cameras
from twinstep.taskfile.steps import Step
from twinstep.taskfile.words import state

_SECONDS = 1.0
_DRIFT = 0.004
_RARE = 0.05  # of the worlds, in which a fault is let pass
_PICTURE = 400


def start_failure(env: Env) -> str | None:
    """Things lie still without overlap, within reach, and nothing comes of doing nothing."""
    plan = plan_of(env.task)
    env.reset(torch.ones_like(env.terminated))
    first = agenda.stage(env).table.all.pos.clone()
    solved = _wait(env, _SECONDS)
    now = agenda.stage(env)
    drifted = ((now.table.all.pos - first).norm(dim=2) > _DRIFT).float().mean(0)
    if drifted.max() > _RARE:
        return f"The {plan.things.all[int(drifted.argmax())].name} does not stay where it is set down."
    if solved.any():
        return "The goals hold from the start in some worlds, so doing nothing succeeds."
    if now.forbidden.any():
        return "Something that is forbidden holds from the start in some worlds."
    return None


def goal_failure(env: Env) -> tuple[str | None, Tensor]:
    """Each step's thing is set down at its goal, where it has to stay. Also returns the last positions."""
    plan = plan_of(env.task)
    env.reset(torch.ones_like(env.terminated))
    moment = env.get_state()
    stacked = [step.goal.object for step in plan.steps if step.goal.predicate == "on"]
    heights = [plan.file.thing(name).size[2] for name in stacked]
    raise_arm(env, moment["qpos"], max(plan.highest_start, sum(heights) + max(map(rim, plan.things.all))))
    env.set_state(moment)
    held = moment["qpos"][:, [env.scene.joint_columns(name)[0].start for name in env.task.robot.motors]]
    for number, step in enumerate(plan.steps):
        if not (agenda.stage(env).index == number).any():
            continue
        if (miss := _out_of_reach(env)) > 0.01:
            return (
                f"The arm cannot reach far enough to {step}: it is {1000 * miss:.0f} mm short.",
                env.sim.qpos,
            )
        _set_down(env, step, number)
        if step.skill == "lift":  # only the fingers could keep it there
            return None, env.sim.qpos
        _wait(env, _SECONDS, held)
        now = agenda.stage(env)
        if (now.done_before <= number).float().mean() > _RARE:
            fallen = plan.steps[min(number, int(now.done_before.min()))]
            return (
                f"When things are set down so that {state(fallen.goal)}, it does not stay so.",
                env.sim.qpos,
            )
    if agenda.stage(env).forbidden.float().mean() > _RARE:
        return "Once the goals hold, so does something that is forbidden.", env.sim.qpos
    return None, env.sim.qpos


def draw(env: Env, path: Path) -> None:
    """The first world's start, beside its goal."""
    goal = goal_failure(env)[1][:1].clone()
    start = env.start.qpos[:1]
    cameras = make_cameras("cpu", env.scene, camera_names(env.task.robot)[:1], _PICTURE, 2, env.device)
    views = cameras.render(torch.cat([start, goal]), Look(*(part[[0, 0]] for part in look(env))))
    picture = Image.fromarray(np.hstack(list(views.images[:, 0].numpy())))
    for column, caption in enumerate(("start", "goal")):
        ImageDraw.Draw(picture).text((column * _PICTURE + 10, _PICTURE - 28), caption, "white", font_size=18)
    with replacing(path) as temporary:
        picture.save(temporary, "PNG")


def _wait(env: Env, seconds: float, targets: Tensor | None = None) -> Tensor:
    """Returns the worlds in which the task was done at some time."""
    targets = env.held_targets() if targets is None else targets
    solved = torch.zeros_like(env.terminated)
    for _ in range(round(seconds / env.dt)):
        env.step_targets(targets)
        solved = solved | agenda.stage(env).finished
    return solved


def _out_of_reach(env: Env) -> float:
    """By how much the gripper, pointing down, misses the step's thing or its goal in all but a few worlds."""
    now = agenda.stage(env)
    arm = env.scene.arm
    misses = []
    for point in (now.point, now.goal.where(~now.entry.wants("toppled")[:, None], now.point)):
        down = math.pi / 2 - 6 * (point[:, 2:] - min(arm.upright_below, 1e3)).clamp(min=0)
        pose = torch.cat([arm.cylindrical(point), down, torch.zeros_like(now.closing)], 1)
        angles = env.controller.default_pose.expand(env.num_envs, -1)
        for _ in range(4):
            angles = arm.joints(pose, angles).clamp(env.controller.lowest, env.controller.highest)
        misses.append((arm.point(arm.pose(angles)) - point).norm(dim=1))
    return float(torch.stack(misses).amax(0).quantile(1 - _RARE))


def _set_down(env: Env, step: Step, number: int) -> None:
    plan = plan_of(env.task)
    now = agenda.stage(env)
    moment = env.get_state()
    qpos = moment["qpos"].clone()
    props = env.task.physics.props
    columns = env.scene.prop_state(props[plan.things.index(step.goal.object)].name)
    if step.skill in ("open", "close"):
        qpos[:, columns.stop] = now.thing.travel * (step.skill == "open")
        for index in range(plan.things.loose):  # what lies in a drawer goes with it
            other = now.table.bodies(torch.full_like(now.index, index))
            inside = now.table.holds(torch.zeros_like(now.index), other, now.thing)
            start = env.scene.prop_state(props[index].name).start
            qpos[:, start : start + 3] += (now.goal - now.point) * inside[:, None]
    elif step.skill == "topple":
        axis = level(rotations.turn(now.direction, env.constant([0, 1])))
        lying = torch.cat([torch.ones_like(axis[:, :1]), axis], 1) / math.sqrt(2)
        place = torch.cat([now.goal[:, :2], now.thing.radius[:, None]], 1)
        qpos[:, columns] = torch.cat([place, rotations.multiply(lying, qpos[:, columns][:, 3:])], 1)
    else:
        facing = now.target.heading
        qpos[:, columns] = torch.cat(
            [now.goal, rotations.from_yaw(torch.atan2(facing[:, 1], facing[:, 0]))], 1
        )
    moment["qpos"] = qpos.where((now.index == number)[:, None], moment["qpos"])
    env.set_state(moment)
