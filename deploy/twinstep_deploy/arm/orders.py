"""What a grounded policy acts on: a job and two places, written as text so that it passes where a sentence does."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.policy import Array

ORDERS = "twinstep:orders"
"""In place of a sentence encoder's name."""
EXAMPLE = "stack 0.2 0.05 0.22 -0.04"
JOBS = ("tray", "stack", "push", "open", "close")


class Order(NamedTuple):
    """Places are on the table, in metres, as they were when the order was given."""

    job: str
    x: float
    y: float
    goal_x: float
    goal_y: float

    def __str__(self) -> str:
        return " ".join([self.job, *(f"{value:.4f}" for value in self[1:])])

    @classmethod
    def read(cls, text: str) -> "Order":
        try:
            job, *words = text.split()
            order = cls(JOBS[JOBS.index(job)], *map(float, words))
            if all(math.isfinite(value) and abs(value) < 10 for value in order[1:]):
                return order
        except (ValueError, TypeError):
            pass
        raise TwinstepError(
            f"This policy acts on orders such as {EXAMPLE!r}, not on {text!r:.80}. "
            "`twinstep vla ground` teaches it to read sentences."
        )


def encode_orders(orders: Sequence[str]) -> Array:
    """One row each: the job, one-hot, and then the places."""
    rows = [[*(order.job == job for job in JOBS), *order[1:]] for order in map(Order.read, orders)]
    return np.array(rows, np.float32)
