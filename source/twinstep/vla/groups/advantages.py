"""One advantage for each rollout of a group, from whether it passed and, if graded, how well."""

import torch
from torch import Tensor

from twinstep.env.grading import Grader, Passes

_LEAST_FLOOR = 0.05  # where all are nearly as good, it keeps chance from being magnified
_NOVICE_FLOOR = 0.45


def plain(passed: Tensor) -> Tensor:
    """Zero throughout if all pass or all fail."""
    return _standardised(passed.float(), 1e-6)


def graded(passed: Tensor, quality: Tensor, weight: float, success: float = 1.0) -> Tensor:
    """Moves advantage from the worse passes to the better. `quality` has one entry for each pass.

    Fully standardised, a tick's difference counts as much as passing, and the policy gives up grasps for haste.
    So the lower the task's `success`, the larger a difference must be to count.
    """
    advantage = plain(passed)
    floor = _LEAST_FLOOR + _NOVICE_FLOOR * (1 - success)
    shift = weight * _standardised(quality / quality.max(), floor)
    if not passed.all():  # the worst pass must stay clear of the failures
        room = 0.75 * (advantage.max() - advantage.min())
        shift *= (room / shift.min().abs().clamp(min=1e-6)).clamp(max=1)
    advantage[passed] += shift
    return advantage


def checked_quality(grader: Grader, passes: Passes) -> Tensor:
    quality = torch.as_tensor(grader(passes), dtype=torch.float32, device=passes.seconds.device).detach()
    if quality.shape != passes.seconds.shape or not ((quality > 0) & (quality <= 1)).all():
        raise ValueError("a grader must give each rollout one number, above 0 and at most 1")
    return quality


def _standardised(values: Tensor, floor: float) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + floor)
