"""Learns a world model from logs, by the likelihood of short rollouts.

The gradient goes through the integrator and the contacts by their finite differences, which are taken
again a few times as the model changes.
"""

import copy
import logging
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from twinstep.env.terms.world_model import LearnedPhysics
from twinstep_sim2real.adapt.legs.rollouts import TICKS, Rollouts, Slopes

_BATCH = 128
_TAILS = 4.0  # Student's degrees of freedom: a foot that lands a tick early is far from Gaussian
_SOFTENINGS = (0.0, 0.5, 1.0, 1.5)  # logs of factors on the ground's time constant
_SINKING = 0.5  # of a start's doubt, for each time that the ground's depth is the usual one
_FURTHEST_CORRECTION = 0.4  # in one round, beyond which the slopes no longer hold
_FURTHEST_NUDGE = 2.0  # in one step
log = logging.getLogger("twinstep.twin")


@dataclass(frozen=True)
class ModelSettings:
    rounds: int = 4
    """How often the physics is linearised."""
    updates: int = 300
    """In each round."""
    rate: float = 2e-2
    restraint: float = 0.01
    """The cost of bends in the motors' curves. It keeps them for what needs them."""
    least_gain: float = 0.3
    """The share of the held-out error that the model must remove to be used. Even where the fit is right it
    removes a fifth to a third, by bending true parameters to the training's coarse time step."""


@dataclass
class _Estimate:
    learned: LearnedPhysics
    nudges: Tensor
    """To each window's start."""
    errors: Tensor

    @property
    def scale(self) -> Tensor:
        """The usual error in each channel."""
        return 1.5 * self.errors.abs().median(0).values + 1e-5

    def misfit(self, rows: Tensor) -> float:
        """The negative log-likelihood, but for a constant."""
        return float(_costs(self.errors[rows] / self.scale).mean() + self.scale.log().mean())


@torch.no_grad()
def learn_physics(
    rollouts: Rollouts, held_out: Tensor, settings: ModelSettings, seed: int
) -> tuple[LearnedPhysics, dict[str, float]]:
    """The model, and the joint angles' error in the held-out windows without and with it."""
    joints = len(rollouts.joints)
    random = torch.Generator().manual_seed(seed)
    grounds = [_on_ground(rollouts, softening, len(held_out)) for softening in _SOFTENINGS]
    before = _angle_error(grounds[0].errors[held_out], joints)
    now = min(grounds, key=lambda each: each.misfit(~held_out))
    best = grounds[0]
    for count in range(1, settings.rounds + 1):
        slopes = rollouts.linearise(now.learned, now.nudges)
        if count == 1:
            now.learned.curves.spread.copy_(slopes.states.square().mean((0, 1)).sqrt() + 1e-3)
        learned = _descend(now, slopes, (~held_out).nonzero()[:, 0], settings, random)
        del slopes  # it is large
        now = _settled(rollouts, learned, now.nudges)
        best = min(best, now, key=lambda each: each.misfit(held_out))
        after = _angle_error(now.errors[held_out], joints)
        log.info("  round %d: held-out error %.4f rad, from %.4f", count, after, before)
    return best.learned, {"error_before": before, "error_after": _angle_error(best.errors[held_out], joints)}


def _on_ground(rollouts: Rollouts, softening: float, windows: int) -> _Estimate:
    """The fit alone, on a ground that is so much softer. Its depth grows with the square of its time constant."""
    learned = LearnedPhysics(len(rollouts.joints))
    learned.corrections.ground[0] = softening
    nudges = torch.zeros(windows, 4)
    nudges[:, 0] = -_SINKING * torch.tensor(2 * softening).expm1()
    return _settled(rollouts, learned, nudges)


def _settled(rollouts: Rollouts, learned: LearnedPhysics, nudges: Tensor) -> _Estimate:
    """With each window's likeliest start. No sensor gives the base's height or its velocity."""
    estimate = _Estimate(learned, nudges, rollouts.errors(learned, nudges))
    for share in (1.0, 0.6, 0.3):
        scale = estimate.scale
        errors, slopes = rollouts.by_start(learned, nudges)
        usual = _usual_start(nudges)
        step = _towards_start(errors / scale, slopes / scale[:, None], nudges - usual)
        moved = nudges + share * step.clamp(-_FURTHEST_NUDGE, _FURTHEST_NUDGE)
        tried = rollouts.errors(learned, moved)
        gain = (_costs(errors / scale) - _costs(tried / scale)).sum(1, keepdim=True)
        nudges = moved.where(gain > 0, nudges)
        estimate = _Estimate(learned, nudges, tried.where(gain > 0, errors))
    return estimate


def _usual_start(nudges: Tensor) -> Tensor:
    """On soft ground all the starts lie lower."""
    return nudges.median(0).values * torch.tensor([1.0, 0, 0, 0])


def _towards_start(errors: Tensor, slopes: Tensor, nudges: Tensor) -> Tensor:
    """A robust Gauss-Newton step in each window's nudges, which have a unit Gaussian prior."""
    weighted = slopes * ((_TAILS + 1) / (_TAILS + errors.square()))[..., None]
    pull = (weighted * errors[..., None]).sum(1) + nudges
    step: Tensor = -torch.linalg.solve(weighted.mT @ slopes + torch.eye(4), pull)
    return step


def _descend(
    now: _Estimate, slopes: Slopes, fitted: Tensor, settings: ModelSettings, random: torch.Generator
) -> LearnedPhysics:
    learned = copy.deepcopy(now.learned)
    curves = learned.curves
    scale = now.scale
    shifts = curves(*slopes.states.unbind(2))
    corrections = parameters_to_vector(learned.corrections.parameters())
    unusual = now.nudges - _usual_start(now.nudges)

    def loss(rows: Tensor) -> Tensor:
        shifted = (curves(*slopes.states[rows].unbind(2)) - shifts[rows]).flatten(1)
        corrected = parameters_to_vector(learned.corrections.parameters()) - corrections
        change = (shifted[:, None] @ slopes.by_shift.mT[rows])[:, 0] + slopes.by_correction[rows] @ corrected
        errors = (slopes.errors[rows] + change) / scale
        by_start = slopes.by_start[rows] / scale[:, None]
        step = _towards_start(errors.detach(), by_start, unusual[rows])
        costs = _costs(errors + (by_start * step[:, None]).sum(2))
        return costs.mean() + settings.restraint * curves.outputs.abs().mean()

    optimiser = torch.optim.Adam(learned.parameters(), settings.rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.updates)
    for _ in range(settings.updates):
        optimiser.zero_grad()
        with torch.enable_grad():
            loss(fitted[torch.randint(len(fitted), (_BATCH,), generator=random)]).backward()
        optimiser.step()
        schedule.step()
        for new, old in zip(
            learned.corrections.parameters(), now.learned.corrections.parameters(), strict=True
        ):
            new.clamp_(old - _FURTHEST_CORRECTION, old + _FURTHEST_CORRECTION)
    return learned


def _costs(errors: Tensor) -> Tensor:
    return (_TAILS + 1) / 2 * (errors.square() / _TAILS).log1p()


def _angle_error(errors: Tensor, joints: int) -> float:
    return float(errors.unflatten(1, (TICKS, -1))[..., :joints].square().mean().sqrt())
