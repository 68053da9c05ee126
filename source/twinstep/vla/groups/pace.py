"""Explores how quickly the policy moves, with one draw for each rollout.

Noise on single chunks changes an episode's length too little for a whole episode's advantage to tell.
"""

import math

from torch import Tensor

from twinstep.learn import distributed
from twinstep.randomness import Random
from twinstep.vla.model import Codec

_WIDEST = math.log(2.5)
_OPEN_SHARE = 0.25  # of the noise. With the jaw open the arm is aiming, which a wrong pace spoils.


def draw_paces(codec: Codec, count: int, noise: float, random: Random) -> Tensor:
    """Each rollout's departure from `codec.pace`."""
    draws = noise * random.normal(count, *codec.pace.shape)
    draws[:, 0] *= _OPEN_SHARE
    return draws


def learn_pace(codec: Codec, draws: Tensor, advantage: Tensor, rate: float) -> None:
    """A step along the natural policy gradient of the draws' mean."""
    codec.pace.add_(rate * distributed.average((advantage[:, None, None] * draws).mean(0))).clamp_(
        -_WIDEST, _WIDEST
    )
