"""A data set's numbers taken as they are, for a task without a twinstep robot."""

import math
from typing import Any

import numpy as np

from twinstep.env.adapters.outside.task import Interface
from twinstep.errors import require
from twinstep.vla.dataset.angles import Values
from twinstep.vla.dataset.layout import ACTION, NO_UNITS, STATE
from twinstep_deploy.policy import Array


class PlainNumbers:
    """In the place of `Angles`."""

    units = NO_UNITS

    def __init__(self, features: dict[str, dict[str, Any]]) -> None:
        self._sizes = {key: math.prod(features[key]["shape"]) for key in (STATE, ACTION)}
        self.interface = Interface(*self._sizes.values())

    def in_order(self, feature: str, values: Any) -> Values:
        return np.array(values, np.float64).reshape(len(values), self._sizes[feature])

    def to_radians(self, values: Values) -> Array:
        return np.asarray(values, np.float32)

    def settle(self, extremes: object, units: object, calibration: object, offsets: object) -> None:
        plain = units in (None, NO_UNITS, NO_UNITS.name) and not calibration
        require(plain, "A gym: task takes numbers as they are, and this data set is given an arm's units.")
