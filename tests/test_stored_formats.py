"""Files that each format wrote must open for good. Never regenerate them: migrate the reader instead."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import twinstep
from twinstep.run.policies import policy_task

STORED = Path(__file__).parent / "stored" / "run-format-1"
every_format = pytest.mark.parametrize(
    "run", sorted(STORED.parent.glob("run-format-*")), ids=lambda run: run.name
)


def first_targets(path):
    policy = twinstep.load_policy(path)
    sensors, state = {name: np.eye(1, size) / 2 for name, size in policy.inputs.items()}, policy.start()
    for _ in range(20):
        target, state = policy(sensors, state)
    return target


@every_format
def test_a_stored_run_exports_the_policy_that_it_did_then(run, tmp_path):
    exported = twinstep.export_policy(run, tmp_path / "policy.onnx")
    np.testing.assert_allclose(first_targets(exported), first_targets(run), atol=1e-5)


@every_format
def test_a_stored_run_resumes(run, tmp_path):
    assert twinstep.resume(shutil.copytree(run, tmp_path / "run"), steps=96, video=False).steps == 96


def test_a_stored_policy_brings_its_robot():
    robot = policy_task(twinstep.load_policy(STORED), None).robot
    assert (len(robot.motors), robot.standing_height) == (29, pytest.approx(0.778, abs=1e-3))
