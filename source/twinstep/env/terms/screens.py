"""Ways of getting an object to its goal that would not work on a real table."""

from dataclasses import dataclass

import mujoco
import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.task import SuccessCheck, TermEnv
from twinstep.env.terms.tabletop import situation


@dataclass(frozen=True)
class Throwing(SuccessCheck):
    """The object travels towards its goal on its own, with no finger on it."""

    distance: float = 0.06
    """In metres, as seen from above."""

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        env.buffer("flight").masked_fill_(mask, 0)

    def before_physics(self, env: TermEnv) -> None:
        now = situation(env)
        env.buffer("before_flight", 2, 3).copy_(torch.stack([now.thing, now.grasp], 1))
        _note_object(env)

    def caught(self, env: TermEnv) -> Tensor:
        now = situation(env)
        (thing, grasp) = env.buffer("before_flight", 2, 3).unbind(1)
        gained = (now.goal - thing)[:, :2].norm(dim=1) - now.remaining
        # A pushed object loses touch for an instant now and then, but keeps pace with the gripper.
        alone = gained.minimum((now.thing - thing - now.grasp + grasp)[:, :2].norm(dim=1)) * (
            (now.remaining > 0) & _same_object(env)
        )
        return env.buffer("flight").add_(alone).mul_(now.released) > self.distance


@dataclass(frozen=True)
class Tunnelling(SuccessCheck):
    """A prop stays deep in something, or the object's centre crosses the table or a wall between two ticks."""

    depth: float = 0.008
    """In metres, on two ticks running. A jaw that snaps shut sinks in that far for an instant."""

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        env.buffer("ticks_sunk").masked_fill_(mask, 0)

    def before_physics(self, env: TermEnv) -> None:
        env.buffer("before_crossing", 3).copy_(situation(env).thing)
        _note_object(env)

    def caught(self, env: TermEnv) -> Tensor:
        start = env.buffer("before_crossing", 3)
        end = situation(env).thing
        sunk = env.buffer("ticks_sunk").add_(1).mul_(env.state.penetration > self.depth)
        return (sunk > 1) | (end[:, 2] < 0) | (_meets_wall(env, start, end) & _same_object(env))


def _note_object(env: TermEnv) -> None:
    env.buffer("watched_prop").copy_(env.buffer("target_prop"))


def _same_object(env: TermEnv) -> Tensor:
    """A task of several steps turns from one to the next."""
    return env.buffer("watched_prop") == env.buffer("target_prop")


def _meets_wall(env: TermEnv, start: Tensor, end: Tensor) -> Tensor:
    """Whether the segment enters a solid box of the furniture."""
    model = env.scene.model
    met = torch.zeros_like(env.terminated)
    for prop in env.task.physics.props:
        body = model.body(prop.name)
        boxes = (model.geom_bodyid == body.id) & (model.geom_type == mujoco.mjtGeom.mjGEOM_BOX)
        if prop.mass or not boxes.any():
            continue
        places, halves = (
            env.constant(field[boxes].ravel().tolist()).view(-1, 3)
            for field in (model.geom_pos, model.geom_size)
        )
        quat = env.sim.body_quat[:, body.id]
        centres = places + rotations.unrotate(quat, env.sim.body_pos[:, body.id] - start)[:, None]
        path = (rotations.unrotate(quat, end - start) + 1e-9)[:, None]
        near = (centres - halves) / path
        far = (centres + halves) / path
        enters = torch.minimum(near, far).amax(2)
        leaves = torch.maximum(near, far).amin(2)
        met = met | (enters.clamp(min=0) < leaves.clamp(max=1)).any(1)
    return met
