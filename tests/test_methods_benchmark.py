"""How `benchmarks/methods.py` turns two learning curves into a ratio."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))  # benchmarks are not installed

from benchmarks.difficulty import rollout_ratio


@pytest.mark.parametrize("ratio", [0.4, 1.0, 1.5])
def test_the_ratio_is_that_of_the_rollouts_to_any_success(ratio):
    random = np.random.default_rng(0)

    def curve(last, squeeze):
        rollouts = np.linspace(100, last, 40)
        return np.c_[rollouts, 0.7 - 0.3 * np.exp(-rollouts / squeeze / 5000) + random.normal(0, 0.005, 40)]

    assert rollout_ratio(curve(9000, 1), curve(4500, ratio)) == pytest.approx(ratio, rel=0.08)
