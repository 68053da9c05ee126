"""Files that format 1 wrote must open for good. Never regenerate them: migrate the reader instead."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import twinstep
from twinstep.run.policies import policy_task

STORED = Path(__file__).parent / "stored" / "run-format-1"


def first_targets(path):
    policy = twinstep.load_policy(path)
    sensors, state = {name: np.eye(1, size) / 2 for name, size in policy.inputs.items()}, policy.start()
    for _ in range(20):
        target, state = policy(sensors, state)
    return target


def test_a_stored_run_exports_the_policy_that_it_did_then(tmp_path):
    exported = twinstep.export_policy(STORED, tmp_path / "policy.onnx")
    np.testing.assert_allclose(first_targets(exported), first_targets(STORED), atol=1e-5)


def test_a_stored_run_resumes(tmp_path):
    assert twinstep.resume(shutil.copytree(STORED, tmp_path / "run"), steps=100, video=False).steps == 100


def test_a_stored_policy_brings_its_robot():
    robot = policy_task(twinstep.load_policy(STORED), None).robot
    assert (len(robot.motors), robot.standing_height) == (29, pytest.approx(0.778, abs=1e-3))
