"""Each built-in task steps as it did when it was recorded. Never record these again to make a test pass."""

import numpy as np
import pytest

import pinned
from helpers import ROOT
from twinstep import plugins
from twinstep.randomness import CounterRandom

RECORDED = np.load(ROOT / "tests" / "stored" / "trajectories.npz")
GENERAL = {"walk", "walk-rough", "track", "stride", "run", "stairs", "get-up"}


@pytest.mark.parametrize("name", pinned.TASKS)
def test_a_task_follows_its_recorded_trajectory(name, monkeypatch):
    monkeypatch.setattr(CounterRandom, "uniform", pinned.draws_by_shape)
    monkeypatch.setattr(CounterRandom, "integers", pinned.integers_by_shape)
    np.testing.assert_allclose(pinned.trajectory(name), RECORDED[name], atol=2e-3)


def test_every_task_with_a_robot_of_its_own_is_recorded():
    assert set(plugins.names("task")) - set(RECORDED) == GENERAL
