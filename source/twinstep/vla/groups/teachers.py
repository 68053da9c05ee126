"""What a student learns from: a policy that sees what it sees, or one that knows the true state."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.adapters.mixture import quotas
from twinstep.env.environment import Env
from twinstep.env.task import StatePolicy
from twinstep.errors import require
from twinstep.run.config import RunConfig
from twinstep.vla.policies import load_policy, model_of


class Teacher(Protocol):
    def __call__(self, worlds: Worlds, rows: Tensor, images: Tensor, noise: Tensor) -> Tensor:
        """The chunk of targets that it would play in these worlds."""


class FlowTeacher:
    def __init__(self, source: str, student: RunConfig) -> None:
        self._policy = policy = load_policy(source)
        theirs = {"control_dt": policy.meta["control_dt"], "joints": [joint.name for joint in policy.joints]}
        ours = {"control_dt": student.control_dt, "joints": list(student.robot["motors"])}
        for name in ("cameras", "image_size", "length"):
            theirs[name] = getattr(policy.chunking, name)
            ours[name] = getattr(model_of(student)[1], name)
        for name, value in theirs.items():
            require(
                value == ours[name], f"The teacher {source} has {name} {value}, and the student {ours[name]}."
            )

    def __call__(self, worlds: Worlds, rows: Tensor, images: Tensor, noise: Tensor) -> Tensor:
        seen = (images.numpy(force=True), worlds.joint_pos[rows].numpy(force=True), worlds.instructions(rows))
        noise = torch.nn.functional.pad(noise, (0, seen[1].shape[1] - noise.shape[2]))
        return torch.from_numpy(self._policy(*seen, noise.numpy(force=True)))


class StateTeacher:
    """A state policy answers for one tick, so its chunk is played out in a copy of the worlds."""

    def __init__(self, policy: StatePolicy, spare: Env) -> None:
        self._policy = policy
        self._spare = spare

    def __call__(self, worlds: Worlds, rows: Tensor, images: Tensor, noise: Tensor) -> Tensor:
        spare = self._spare
        spare.set_state(worlds.env.get_state())
        chunk = [self._policy(spare)]
        with spare.sim.only(torch.zeros_like(spare.terminated).index_fill(0, rows, True)):
            while len(chunk) < noise.shape[1]:
                spare.step_targets(chunk[-1])
                chunk.append(self._policy(spare))
        return torch.stack(chunk, 1)[rows]


def assign_teachers(given: Sequence[str], tasks: str | None) -> dict[str, str]:
    """By task, from entries such as `so101-lift=runs/lift`. A policy alone teaches its own task."""
    assigned: dict[str, str] = {}
    for entry in given:
        task, _, source = (
            ("", "", entry) if Path(entry).exists() or "=" not in entry else entry.partition("=")
        )
        for name in quotas(task or load_policy(source).meta["task"]):
            require(name not in assigned, f"{name} has two teachers. Name each one's task, as TASK=TEACHER.")
            assigned[name] = str(Path(source).resolve()) if Path(source).exists() else source
    require(assigned, "Name at least one teacher, as in --teachers runs/lift so101-push=planner.")
    require(
        tasks is None
        or {Path(name).name for name in quotas(tasks)} == {Path(name).name for name in assigned},
        f"Each task needs one teacher. The teachers are for: {', '.join(assigned)}.",
    )
    return assigned
