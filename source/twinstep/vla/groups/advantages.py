"""One advantage for each rollout of a group, from whether it passed and, if graded, how well."""

import torch
from torch import Tensor

from twinstep.env.grading import Grader, Passes


def plain(passed: Tensor) -> Tensor:
    """Zero throughout if all pass or all fail."""
    return _standardised(passed.float(), 1e-6)


def graded(passed: Tensor, quality: Tensor, all_pass_weight: float) -> Tensor:
    """The passes share their total advantage in proportion to `quality`, which has one entry for each.

    So each stays above zero, and each failure keeps its own advantage, which is below.
    """
    if passed.all():
        # Where all are nearly as good, the floor keeps chance from being magnified.
        return all_pass_weight * _standardised(quality / quality.max(), 0.05)
    advantage = plain(passed)
    advantage[passed] *= quality / quality.mean()
    return advantage


def checked_quality(grader: Grader, passes: Passes) -> Tensor:
    quality = torch.as_tensor(grader(passes), dtype=torch.float32, device=passes.seconds.device).detach()
    if quality.shape != passes.seconds.shape or not ((quality > 0) & (quality <= 1)).all():
        raise ValueError("a grader must give each rollout one number, above 0 and at most 1")
    return quality


def _standardised(values: Tensor, floor: float) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + floor)
