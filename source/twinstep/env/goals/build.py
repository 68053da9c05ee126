"""From a task file to a `Task`."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.goals import agenda
from twinstep.env.goals.agenda import Agenda, agenda_of, elongation, stage
from twinstep.env.goals.expert import Demonstrator, Expert
from twinstep.env.goals.layout import Layout
from twinstep.env.goals.plan import Plan
from twinstep.env.goals.props import prop_of
from twinstep.env.grading import Rubric
from twinstep.env.planner import ScriptedExpert
from twinstep.env.task import SUCCESS, Actions, Reward, Signal, Task, TermEnv, Vision
from twinstep.env.terms import observations, screens, tabletop
from twinstep.errors import TwinstepError, require
from twinstep.files import write_whole
from twinstep.records import read_record
from twinstep.robot import Robot, load_robot
from twinstep.robot.arm import Arm
from twinstep.robot.arm_setup import at_table, table_time_step
from twinstep.sim import Physics
from twinstep.taskfile.files import read_json, read_task_file, task_from_record, task_to_record
from twinstep.taskfile.schema import TaskFile
from twinstep.taskfile.steps import steps_of
from twinstep.taskfile.words import instruction

EXPERT_FORMAT = 1
_MAX_EXPERT_BYTES = 16 << 20


def load_described(path: Path, robot: Robot | None = None) -> Task:
    """With the demonstrator that was found for it, if that lies beside the file and still fits."""
    file = read_task_file(path)
    try:
        robot = at_table(robot or load_robot(file.robot))
        return described(file, robot, _stored_experts(path).get(_key(file, robot)))
    except TwinstepError as error:
        raise TwinstepError(f"{path}: {error}") from error


def restore_described(record: dict[str, Any], robot: Robot) -> Task:
    """From the `definition` that a run, a data set or a policy file has kept."""
    expert = read_record(Expert, record["expert"], "expert") if record.get("expert") else None
    return described(task_from_record(record.get("task")), robot, expert)


def described(file: TaskFile, robot: Robot | None = None, expert: Expert | None = None) -> Task:
    robot = at_table(robot or load_robot(file.robot))
    plan = Plan(file, steps_of(file, Arm(robot).gripper.widest))
    require(not expert or len(expert.variants) in (0, len(plan.steps)), "The demonstrator is another task's.")
    skills = frozenset(step.skill for step in plan.steps)
    task = goal_task(
        robot,
        Layout(plan.things, plan),
        Demonstrator(skills, expert or Expert()),
        (instruction(file),),
        seconds=2.0 + sum(10.0 if step.skill == "push" else 7.0 for step in plan.steps),
    )
    record = task_to_record(dataclasses.replace(file, robot=robot.name))
    definition = {"task": record, "expert": expert and dataclasses.asdict(expert)}
    return dataclasses.replace(task, definition=json.loads(json.dumps(definition)))


def goal_task(
    robot: Robot, layout: Agenda, demonstrator: Demonstrator, instructions: tuple[str, ...], seconds: float
) -> Task:
    props = tuple(map(prop_of, layout.things.all))
    program = (demonstrator,)
    return Task(
        robot=robot,
        kind="vla",
        control_dt=0.1,
        episode_seconds=seconds,
        physics=Physics(
            time_step=table_time_step(robot), joint_friction=0.05, props=props, collisions="feet"
        ),
        actions=Actions(dict.fromkeys(robot.motors, 0.2), bound=1.0, centre=tabletop.current_angles),
        observations={"joint_offsets": observations.joint_pos_rel},
        privileged={"true_state": true_state},
        vision=Vision(instructions, program, landmarks, labels, {"planner": ScriptedExpert(program)}),
        screens={"throwing": screens.Throwing(), "tunnelling": screens.Tunnelling()},
        rubric=Rubric(),
        rewards={
            "progress": Reward(1.0, tabletop.progress_gained),
            "success": Reward(1.0, tabletop.success_bonus),
        },
        terminations={SUCCESS: tabletop.succeeded, "forbidden": agenda.forbidden},
        events={
            "arrangement": layout,
            "job": tabletop.TaskProgress(agenda.progress, agenda.finished, focus=agenda.focus),
        },
    )


def plan_of(task: Task) -> Plan:
    layout = task.events["arrangement"]
    assert isinstance(layout, Layout)
    return layout.plan


def labels(env: TermEnv) -> Tensor:
    """What a camera has to tell of the step at hand."""
    now = stage(env)
    thing = now.thing
    outwards = now.table.outwards(now.point)
    way = now.goal - now.point
    facing = rotations.unturn(outwards, thing.heading)
    flags = [
        (way[:, 2] / 0.02).tanh(),
        now.held,
        now.holds,
        now.index / agenda_of(env).steps,
        now.grasps,
        now.slides,
        now.table.grasp[:, 2] > now.table.all.top.amax(1) + 0.025,
    ]
    parts = [
        tabletop.offsets(env),
        (rotations.unturn(outwards, way[:, :2]) / 0.015).tanh(),
        rotations.turn(facing, facing) * (elongation(thing) & thing.loose)[:, None],
    ]
    return torch.cat([*parts, torch.stack(flags, 1)], 1)


def landmarks(env: TermEnv) -> Tensor:
    """The step's thing and its goal, and then the things of the first and the last step."""
    now = stage(env)
    things = env.buffer(agenda.AGENDA, agenda_of(env).steps, len(agenda.Entry._fields))[:, [0, -1], 2]
    return torch.cat([torch.stack([now.point, now.goal], 1), now.table.bodies(things).pos], 1)


def true_state(env: TermEnv) -> Signal:
    now = stage(env)
    flags = torch.stack([now.thing.fingers / 2, now.thing.still, now.remaining, agenda.progress(env)], 1)
    return Signal(torch.cat([now.table.pose, labels(env), flags], 1))


def expert_path(path: Path) -> Path:
    return path.with_suffix(".expert.json")


def store_expert(path: Path, file: TaskFile, robot: Robot, expert: Expert) -> None:
    """Beside the task file. Those of other robots stay."""
    key = _key(file, robot)
    kept = {name: x for name, x in _stored_experts(path).items() if name.split()[-1] == key.split()[-1]}
    experts = {name: dataclasses.asdict(each) for name, each in (kept | {key: expert}).items()}
    write_whole(
        expert_path(path), json.dumps({"format": EXPERT_FORMAT, "experts": experts}, indent=1).encode()
    )


def _key(file: TaskFile, robot: Robot) -> str:
    """Another wording leaves a demonstrator as it is."""
    record = task_to_record(dataclasses.replace(file, instruction="", robot=""))
    return f"{robot.name} {hashlib.sha256(json.dumps(record).encode()).hexdigest()[:16]}"


def _stored_experts(path: Path) -> dict[str, Expert]:
    stored = expert_path(path)
    if not stored.is_file():
        return {}
    try:
        record = read_record(dict[str, Any], read_json(stored, _MAX_EXPERT_BYTES))
        require(record.get("format") == EXPERT_FORMAT, "It is from a later twinstep.")
        return read_record(dict[str, Expert], record.get("experts"), "experts")
    except TwinstepError as error:
        raise TwinstepError(
            f"Cannot use {stored.name}: {error} Delete it, and check the task again."
        ) from error
