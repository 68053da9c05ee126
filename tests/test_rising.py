import dataclasses

import numpy as np
import pytest
import torch

import twinstep
from twinstep import Env, load_robot, load_task, rotations
from twinstep.env.terms import rising
from twinstep.evaluation.skills import GetUpEvaluator
from twinstep.export.writer import describe
from twinstep_tasks.rises import find_rise


@pytest.fixture(scope="module")
def task():
    built = load_task("g1-get-up")
    return dataclasses.replace(built, events={"start": rising.Fallen(on_feet=0.0)})


def test_falls_end_on_the_floor_on_the_back_the_front_and_a_side(task):
    env = Env(task, 128)
    forward, leftward, _ = env.state.projected_gravity_b.T
    assert env.state.base_height.median() < 0.15
    assert min((forward > 0.8).sum(), (forward < -0.8).sum(), (leftward.abs() > 0.8).sum()) >= 15


def test_the_first_targets_are_the_angles_at_which_it_lies(task):
    env = Env(task, 8)
    target, _ = env.controller.act(env.sensors, env.policy_state, torch.zeros(8, env.spaces.action_size))
    torch.testing.assert_close(target, env.state.joint_pos, atol=0.05, rtol=0)


def test_the_rise_is_chosen_as_it_lies_once_straight_and_is_then_kept(task):
    env = Env(task, 2)
    face_down = torch.tensor([[1.0, 0, 1, 0], [1.0, 0, -1, 0]]) / 2**0.5
    state = torch.zeros_like(env.policy_state)
    for tick in range(100):
        quat = face_down if 30 < tick < 70 else rotations.conjugate(face_down)
        observation, state = env.controller.observe(env.sensors | {"imu_quat": quat}, state)
    assert [task.motions[int(choice)].name for choice in observation[:, 0]] == ["front", "back"]


def test_an_episode_that_starts_on_its_feet_is_on_its_clip_and_balanced(task):
    env = Env(dataclasses.replace(task, events={"start": rising.Fallen(on_feet=1.0)}), 32)
    assert min(rising.height(env).min(), rising.lean(env).min()) > 0.9
    assert rising.balance(env).median() > 0.7


def test_every_rise_ends_in_the_default_pose_and_the_file_says_when(task):
    for motion in task.motions:
        np.testing.assert_allclose(motion.joint_pos[-1], list(task.robot.default_pose.values()), atol=0.01)
    meta = describe(load_task("g1-get-up"))
    assert rising.STRAIGHTEN_SECONDS + task.motions[0].duration < meta["duration"] <= 8
    assert not meta.keys() & {"clips", "start_pose", "command_ranges"}


def test_standing_counts_only_if_it_lasts():
    standing = torch.ones(200, 2, dtype=torch.bool)
    standing[150, 0] = standing[50, 1] = False
    log = {"standing": standing, "joint_speed": torch.ones(200, 2), "saturated": ~standing}
    assert GetUpEvaluator().figures(log, torch.zeros(2, dtype=torch.bool), 0.02)["success_rate"] == 0.5


def test_a_robot_without_a_humanoids_legs_has_no_rise():
    with pytest.raises(twinstep.TwinstepError, match="needs 2 feet"):
        find_rise(load_robot("go2"), "back")


@pytest.mark.slow
def test_the_search_finds_a_rise_from_lying_to_standing():
    robot = load_robot("g1")
    heights = find_rise(robot, "front", generations=12, seed=1).root_pos[:, 2]
    assert heights[0] < 0.15
    assert heights[-1] == pytest.approx(robot.standing_height, abs=0.01)
    assert np.abs(np.diff(heights)).max() < 0.1
