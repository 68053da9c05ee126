"""A task's demonstrator: the scripted skills, the numbers that suit them here, and any that were learned."""

import base64
import dataclasses
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from twinstep import rotations
from twinstep.env.goals.agenda import stage
from twinstep.env.goals.skills import Aim, aim, pose_of
from twinstep.env.planner import Move, Variant
from twinstep.env.task import Signal, TermEnv
from twinstep.errors import TwinstepError
from twinstep.learn.fastsac import GaussianActor
from twinstep.learn.networks import Normaliser, Policy, hidden_layers
from twinstep.learn.protocol import Spaces

Way = Literal["vipr", "vipr-rl", "vipr-eureka"]
Numbers = tuple[float, float, float, float, float, float]
SPACES = Spaces(observation_size=21, actor_size=21, action_size=3, action_bound=1.0)
HIDDEN_DIMS = (64, 64)
_STRIDE = (0.015, 0.015, 0.01)  # metres a tick: to the goal, to its left, and up


@dataclass(frozen=True)
class Learned:
    """A skill's network, which steers from the moment of contact until the thing has arrived."""

    step: int
    residual: bool
    """Whether it adds to the scripted skill, or stands in for it."""
    weights: str
    """Its float32 tensors, one after the other, in base 64."""

    @classmethod
    def of(cls, step: int, residual: bool, policy: nn.Module) -> "Learned":
        values = torch.cat([tensor.float().flatten() for tensor in policy.state_dict().values()])
        return cls(step, residual, base64.b64encode(values.numpy().astype("<f4").tobytes()).decode())

    def policy(self) -> nn.Module:
        body = hidden_layers(SPACES.actor_size, HIDDEN_DIMS, layer_norm=True)
        policy = Policy(Normaliser(SPACES.actor_size), GaussianActor(SPACES, body, HIDDEN_DIMS[-1]), None)
        blank = policy.state_dict()
        try:
            values = torch.tensor(np.frombuffer(base64.b64decode(self.weights), "<f4"))
            parts = values.split([tensor.numel() for tensor in blank.values()])
        except (ValueError, RuntimeError) as error:
            raise TwinstepError("The weights of a learned skill are damaged.") from error
        policy.load_state_dict(
            {name: part.view_as(blank[name]) for name, part in zip(blank, parts, strict=True)}
        )
        return policy.eval().requires_grad_(False)


@dataclass(frozen=True)
class Expert:
    way: Way = "vipr"
    variants: tuple[Numbers, ...] = ()
    """For each step, the `Variant` that it departs from. Plain if not given."""
    learned: tuple[Learned, ...] = ()
    success: float | None = field(default=None, compare=False)
    """As it was last measured."""

    def with_skill(self, way: Way, skill: Learned) -> "Expert":
        others = tuple(each for each in self.learned if each.step != skill.step)
        return dataclasses.replace(self, way=way, learned=(*others, skill))


class Demonstrator:
    """The one skill of such a task's planner. It finds the step at hand by itself."""

    def __init__(self, skills: frozenset[str], expert: Expert) -> None:
        self.skills = skills
        self.expert = expert
        self._policies = [skill.policy() for skill in expert.learned]

    def __call__(self, env: TermEnv, variant: Variant) -> Move:
        wanted = self.aim(env, variant)
        return Move(pose_of(env, wanted), torch.zeros_like(wanted.arrived))

    def aim(self, env: TermEnv, variant: Variant) -> Aim:
        index = stage(env).index
        if self.expert.variants:
            own = env.constant([x for numbers in self.expert.variants for x in numbers]).view(
                -1, len(variant)
            )
            variant = Variant(*(torch.stack(variant, 1) + own[index]).unbind(1))
        wanted = aim(env, variant, self.skills)
        for skill, policy in zip(self.expert.learned, self._policies, strict=True):
            action = policy.to(env.device)(observe(env).value)
            wanted = steered(env, wanted, action, skill.residual).where(index == skill.step, wanted)
        return wanted


def steered(env: TermEnv, scripted: Aim, action: Tensor, residual: bool) -> Aim:
    now = stage(env)
    stride = env.constant(_STRIDE)
    move = action * stride
    move = torch.cat([rotations.turn(now.direction, move[:, :2]), move[:, 2:]], 1)
    base = now.table.grasp + (scripted.point - now.table.grasp).clamp(-stride, stride) * residual
    return scripted._replace(point=(base + move).where(scripted.in_contact[:, None], scripted.point))


def observe(env: TermEnv) -> Signal:
    """What a learned skill sees. Directions are as seen along the way to the goal, so that one way serves all."""
    now = stage(env)
    thing = now.thing

    def along(vector: Tensor) -> Tensor:
        return torch.cat([rotations.unturn(now.direction, vector[:, :2]), vector[:, 2:]], 1)

    facing = along(thing.heading)
    doubled = rotations.turn(facing, facing)
    rise = (now.goal - now.point)[:, 2]
    scalars = [now.remaining / 0.1, (now.remaining / 0.015).tanh(), rise / 0.02, now.hand[:, 2] / 0.05]
    flags = [thing.upright, thing.fingers / 2, now.held, now.holds]
    parts = [
        along(now.hand - now.point) / 0.03,
        along(thing.velocity) / 0.1,
        torch.cat([doubled, rotations.turn(doubled, doubled)], 1)
        * ~(thing.is_a("ball") | thing.is_a("cylinder"))[:, None],
        along(now.closing),
        now.table.pose[:, 5:],
    ]
    return Signal(torch.cat([*parts, torch.stack([*scalars, *flags], 1)], 1))
