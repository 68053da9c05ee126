"""Writes a policy file, and refuses to if it does not act as the trained policy does."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from twinstep.env.environment import Env
from twinstep.env.task import Task
from twinstep.env.terms.tracking import describe_clips
from twinstep.errors import require
from twinstep.export.graph import traces
from twinstep.files import replacing
from twinstep.learn.acceleration import torch_threads
from twinstep.learn.memory import memory_size
from twinstep.motion import Motion
from twinstep.motion.files import motions_to_record
from twinstep.robot import Robot
from twinstep.robot.files import robot_to_record
from twinstep.settings import flatten
from twinstep_deploy import PolicyFile
from twinstep_deploy.contract import FORMAT, METADATA_KEY, Joint, checksums

ROBOT_KEY = "twinstep.robot"
MOTIONS_KEY = "twinstep.motions"
SETTINGS_KEY = "twinstep.settings"
TASKS_KEY = "twinstep.tasks"
TOLERANCE = 1e-4
_WORLDS = 5
_TICKS = 120
_RESET_EVERY = 20


@torch_threads(1)  # on so few worlds, more only wait for each other
def write_policy(task: Task, actor: nn.Module, path: Path, about: dict[str, Any]) -> None:
    """`about` joins the metadata, and must name the task."""
    env = Env(task, _WORLDS, threads=1)
    attached = {SETTINGS_KEY: flatten(task, "task.")}
    with replacing(path) as temporary:
        for model in traces(env.controller, actor, env.sensors, _start_state(env, actor)):
            temporary.write_bytes(sealed(model, describe(task) | about, task.robot, task.motions, attached))
            difference = replay_difference(PolicyFile(temporary), actor, task)
            if difference <= TOLERANCE:
                break
        require(
            difference <= TOLERANCE,
            f"The exported policy differs from the trained one by {difference:.2g}, so {path} was not "
            "written. Observation terms must depend on their readings alone, without branching on values.",
        )


def sealed(
    model: onnx.ModelProto,
    meta: dict[str, Any],
    robot: Robot,
    motions: Sequence[Motion] = (),
    attached: dict[str, Any] | None = None,
) -> bytes:
    """The file's content: the graph with its checksum, its metadata and its attachments."""
    records = {
        METADATA_KEY: meta | checksums(model.SerializeToString(), meta),
        ROBOT_KEY: robot_to_record(robot),
        MOTIONS_KEY: motions_to_record(tuple(motions)),
    } | (attached or {})
    onnx.helper.set_model_props(model, {key: json.dumps(record) for key, record in records.items() if record})
    content: bytes = model.SerializeToString()
    return content


def describe(task: Task) -> dict[str, Any]:
    meta = describe_robot(task.robot, task.kind, task.control_dt)
    for event in task.events.values():
        meta |= event.describe()
    return meta | (describe_clips(task.reference) if task.motions and task.kind != "get-up" else {})


def describe_robot(robot: Robot, kind: str, control_dt: float) -> dict[str, Any]:
    joints = [
        Joint(name, motor.kp, motor.kd, motor.default, robot.joint_range(name), motor.torque_limit)
        for name, motor in robot.motors.items()
    ]
    slots = {name: motor.slot for name, motor in robot.motors.items() if motor.slot is not None}
    # With other actuators than a motor on each joint, `joints` does not give the graph's columns.
    columns = {} if robot.all_servos else {"sensed_joints": robot.joints(), "actuators": robot.actuators}
    return columns | {
        "format": FORMAT,
        "kind": kind,
        "robot": robot.name,
        "control_dt": control_dt,
        "joints": [dataclasses.asdict(joint) for joint in joints],
        "hardware": robot.hardware | {"slots": slots},
    }


@torch.no_grad()
def replay_difference(policy: PolicyFile, actor: nn.Module, task: Task) -> float:
    """The largest gap, in targets or memory, between the file and training over episodes with resets."""
    env = Env(task, _WORLDS, threads=1, seed=1)
    gaps = []
    state = _start_state(env, actor)
    for tick in range(1, _TICKS + 1):
        seen = env.observation[:, : env.spaces.actor_size]
        memory = state[:, env.controller.state_size :]
        action, memory = actor(seen, memory) if memory_size(actor) else (actor(seen), memory)
        target, kept = env.controller.act(env.sensors, env.policy_state, action)
        expected = target, torch.cat([kept, memory], 1)
        found = policy({name: value.numpy() for name, value in env.sensors.items()}, state.numpy())
        gaps += [np.abs(ours - theirs.numpy()).max() for ours, theirs in zip(found, expected, strict=True)]
        step = env.step(action)
        # Training's memory goes on, since rounding would grow through the last action without physics.
        state = _start_state(env, actor).where((step.terminated | step.truncated)[:, None], expected[1])
        restarted = torch.arange(_WORLDS) * _RESET_EVERY == tick
        env.reset(restarted)
        state = _start_state(env, actor).where(restarted[:, None], state)
    return float(np.max(gaps))


def _start_state(env: Env, actor: nn.Module) -> Tensor:
    """The file's: the controller's, then a recurrent actor's empty memory."""
    return nn.functional.pad(env.start_state(), (0, memory_size(actor)))
