"""The whole-body gait: its rhythm, its pattern, its rewards, and the curriculum of a run."""

import dataclasses
import math

import mujoco
import numpy as np
import pytest
import torch

from helpers import with_events
from twinstep import Env, load_robot, load_task
from twinstep.env.terms import rewards, stride
from twinstep.env.terms.commands import SpeedCurriculum, recent_error, velocity_command
from twinstep.settings import override


@pytest.fixture(scope="module")
def task():
    return load_task("g1-stride")


def pattern(task, command, ticks=200):
    """The targets for a zero action, and the rhythm's lifts, with sensors at rest."""
    env = Env(with_events(task), 1)
    sensors = env.sensors | {"command": torch.tensor([command])}
    state = torch.zeros_like(env.policy_state)
    targets, lifts = [], []
    for _ in range(ticks):
        _, state = env.controller.observe(sensors, state)
        target, state = env.controller.act(sensors, state, torch.zeros(1, env.spaces.action_size))
        env.policy_state.copy_(state)
        targets.append(target[0].numpy())
        lifts.append(stride.wanted_footfall(env).lift[0].numpy())
    return np.array(targets[ticks // 2 :]), np.array(lifts[ticks // 2 :])


def places(robot, targets, bodies):
    """Ticks × bodies × 3, from where each stands, under a base that stays still."""
    data = mujoco.MjData(robot.model)
    data.qpos[:] = robot.standing.qpos
    found = []
    for target in targets:
        for name, angle in zip(robot.actuators, target, strict=True):
            data.joint(name).qpos = angle
        mujoco.mj_kinematics(robot.model, data)
        found.append([data.body(name).xpos - robot.standing_position(name) for name in bodies])
    return np.array(found)


def test_the_stride_drives_legs_waist_and_arms_of_a_whole_robot_with_speed_limits(task):
    assert {task.robot.motors[name].part for name in task.actions.scale} == {"leg", "waist", "arm"}
    assert (task.physics.welded, task.physics.collisions) == ((), "model")
    assert task.robot.motors["left_knee_joint"].speed_limit == 20
    assert task.robot.motors["left_hip_pitch_joint"].speed_limit == 30


@pytest.mark.parametrize("robot", ["g1", "t1"])
def test_each_hand_swings_with_the_foot_on_the_other_side(robot):
    task = load_task("stride", load_robot(robot))
    roles = task.robot.roles
    targets, _ = pattern(task, [1.0, 0.0, 0.0])
    ahead = places(task.robot, targets, [*roles.feet, *roles.hands])[..., 0]
    together = np.corrcoef(ahead.T)
    assert min(together[0, 3], together[1, 2]) > 0.8
    assert np.ptp(ahead[:, 2]) > 0.08


@pytest.mark.parametrize("lift", [0.05, 0.2])
def test_the_pattern_lifts_a_foot_as_high_as_the_rhythm_asks(task, lift):
    task = override(task, {"observations.rhythm.lift": (lift, lift), "actions.centre.lead_seconds": 0})
    targets, lifts = pattern(task, [0.03, 0.0, 0.0])
    assert lifts.max() == pytest.approx(lift, rel=0.02)
    np.testing.assert_allclose(places(task.robot, targets, task.robot.roles.feet)[..., 2], lifts, atol=0.008)


@pytest.mark.parametrize(("speed", "flight"), [(0.5, 0.0), (2.5, 2 * 0.65 - 1)])
def test_only_a_run_has_both_feet_in_the_air(speed, flight):
    _, lifts = pattern(load_task("g1-run"), [speed, 0.0, 0.0], 400)
    assert (lifts > 1e-6).all(1).mean() == pytest.approx(flight, abs=0.04)


def test_a_foot_leaves_and_lands_at_the_speed_of_the_ground():
    clock = torch.stack([torch.linspace(0, 1, 1001), torch.ones(1001)], 1)
    feet = stride.footfall(clock, torch.tensor([[0.8, 0.4, 0.07, 0.0, 0.0]]), torch.zeros(1))
    slopes = feet.ahead[:, 0].diff() * 1000
    down = feet.swing[1:, 0] > 1
    assert slopes[down].numpy() == pytest.approx(-2 / 0.6, abs=0.2)
    assert slopes.diff().abs().max() < 0.3
    assert feet.lift.argmax() == 250


def moved(task, change):
    env = Env(with_events(task), 1)
    qpos, qvel = env.sim.qpos.clone(), env.sim.qvel.clone()
    qpos[0, 2] = task.robot.standing_height
    change(env, qpos[0], qvel[0])
    env.set_state(env.get_state() | {"qpos": qpos, "qvel": qvel})
    return env


@pytest.mark.parametrize(("speed", "cost"), [(-0.5, 2 * 0.25), (0.5, 0.0)])
def test_only_coming_down_is_a_hard_landing(task, speed, cost):
    def falling(env, qpos, qvel):
        qvel[2] = speed

    assert stride.hard_landing(moved(task, falling), at_top_speed=1).item() == pytest.approx(cost, abs=0.01)


def test_a_toe_that_slaps_down_is_a_hard_landing_though_its_ankle_is_still(task):
    def slapping(env, qpos, qvel):
        qvel[env.scene.joint_columns("left_ankle_pitch_joint")[1]] = 4.0

    assert stride.hard_landing(moved(task, slapping)).item() == pytest.approx((4 * 0.125) ** 2, rel=0.1)


def test_a_foot_on_tiptoe_has_not_been_lifted(task):
    def on_tiptoe(env, qpos, qvel):
        qpos[2] += 0.125 * math.sin(0.3)
        for side in ("left", "right"):
            qpos[env.scene.joint_columns(f"{side}_ankle_pitch_joint")[0]] += 0.3

    env = moved(task, on_tiptoe)
    assert env.state.foot_height.min() > 0.03
    assert stride.foot_path(env, tolerance=0.04) > math.exp(-2 * 0.005 / 0.04)  # each sole within 5 mm


def test_saturation_and_overspeed_begin_at_a_share_of_the_limits(task):
    def racing(env, qpos, qvel):
        qvel[env.scene.joint_columns("left_knee_joint")[1]] = -18.0

    env = moved(task, racing)
    assert rewards.overspeed(env).item() == pytest.approx(18 / 20 - 0.75)
    assert rewards.saturation(env) == 0
    env.target[0, env.scene.actuators.index("left_knee_joint")] += 0.4
    assert rewards.saturation(env).item() == pytest.approx((150 * 0.4 + 5 * 18) / 139 - 0.75, abs=1e-4)


def test_commands_get_faster_where_the_robot_keeps_up_and_slower_where_it_falls(task):
    command = SpeedCurriculum(
        (2.0, 2.5), standing=0.0, unused_axis=0.0, smoothing_seconds=1e6, growth=5.0, flat_out=0.0
    )
    env = Env(dataclasses.replace(task, events={"command": command}), 3)
    assert velocity_command(env)[:, 0].tolist() == pytest.approx([1.2] * 3)
    recent_error(env)[2, 0] = -1.0
    for _ in range(3):
        command.after_rewards(env)
    env.terminated = torch.tensor([False, True, False])
    env.reset(torch.ones(3, dtype=torch.bool))
    assert velocity_command(env)[:, 0].tolist() == pytest.approx([1.5, 1.4, 1.2])
