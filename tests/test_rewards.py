"""Each reward at a state for which its value can be worked out by hand."""

import dataclasses
import inspect
import math
from functools import partial

import pytest
import torch

import twinstep
from helpers import roll_out, with_events
from twinstep import Env, Reward, rotations
from twinstep.env.terms import rewards, tabletop, tracking
from twinstep.env.terms.commands import recent_error, velocity_command
from twinstep.settings import override

KNEE = "left_knee_joint"


def posed(task, change=lambda env, qpos, qvel: None):
    """One world, standing in its default pose but for the change, and told to go at (0.5, 0, 0.2)."""
    env = Env(with_events(task), 1)
    qpos, qvel = env.sim.qpos.clone(), env.sim.qvel.clone()
    qpos[0, 2] = task.robot.standing_height
    velocity_command(env).copy_(torch.tensor([0.5, 0.0, 0.2]))
    change(env, qpos[0], qvel[0])
    env.set_state(env.get_state() | {"qpos": qpos, "qvel": qvel})
    env.memory("gait").copy_(env.buffer("wanted_gait", 3))
    return env


def moving(env, qpos, qvel):
    qpos[3:7] = torch.tensor([1, 0, 0, 1]) / 2**0.5  # facing +y
    qvel[:6] = torch.tensor([-0.4, 0.8, 0.0, 0.3, -0.4, 0.7])
    recent_error(env).copy_(torch.tensor([0.3, -0.4, -0.2]))
    env.action_change[0, :2] = torch.tensor([0.3, -0.4])
    env.target_jerk[0, :2] = torch.tensor([0.1, -0.2])


def pitched(env, qpos, qvel):
    qpos[3:7] = torch.tensor([math.cos(0.1), 0, math.sin(0.1), 0])


def raised(phase, strength, command=None):
    def change(env, qpos, qvel):
        qpos[2] += 0.01
        env.buffer("wanted_gait", 3).copy_(torch.tensor([phase, strength, 1.0]))
        if command is not None:
            velocity_command(env).fill_(command)

    return change


def bent(by):
    def change(env, qpos, qvel):
        qpos[env.scene.joint_columns(KNEE)[0]] += by

    return change


def knee_at_its_stop(env, qpos, qvel):
    qpos[env.scene.joint_columns(KNEE)[0]] = env.task.robot.joint_range(KNEE)[1]


def stance_width(robot):
    return 2 * robot.standing_position(robot.roles.feet[0])[1]


def misplaced_foot(robot):
    """The left foot lands 0.14 s of the command ahead, less 0.24 s of the speed that the body lacks."""
    ahead = (0.14 - 0.24) * 0.5
    outwards = max(0, stance_width(robot) / 2 - 0.115 * robot.standing_height)
    return 1 - 0.6 * (1 - math.exp(-(ahead**2 + outwards**2) / 0.1**2))


CASES = {
    "alive": ({}, moving, 1),
    "track_lin_vel": ({}, moving, math.exp(-(0.3**2 + 0.4**2) / 0.5**2)),
    "track_ang_vel": ({"tolerance": 0.25}, moving, math.exp(-4)),
    "steady_speed": ({}, moving, math.exp(-0.5 / 0.4)),
    "forward_speed": ({}, moving, math.exp(-0.3 / 0.25)),
    "steady_yaw_rate": ({}, moving, math.exp(-0.2 / 0.4)),
    "action_rate": ({}, moving, 0.25),
    "jitter": ({}, moving, 0.05),
    "ang_vel_xy": ({}, moving, 0.25),
    "flat_orientation": ({}, pitched, math.sin(0.2) ** 2),
    "foot_tilt": ({}, pitched, 2 * math.sin(0.2 - 0.01) ** 2),  # the default pose tilts them too
    "height_error": ({}, raised(0, 0), 1e-4),
    "foot_swing": ({}, raised(0.25, 1), math.exp(-(0.06**2 + 0.01**2) / 0.045**2)),
    "foot_placement": ({}, raised(0.4, 1), misplaced_foot),
    "standing_lift": ({}, raised(0, 0), 1),
    "standing_steps": ({}, raised(0, 0.7, command=0), 0.7),
    "close_feet": ({"gap": 0.3}, raised(0, 0), lambda robot: 0.3 - stance_width(robot)),
    "pose_error": ({"weights": {KNEE: 3.0}}, bent(0.2), 0.12),
    "joint_limits": (
        {"margin": 0.02},
        knee_at_its_stop,
        lambda robot: 0.02 * math.dist(*zip(robot.joint_range(KNEE))),
    ),
}
IN_MOTION = {"energy", "torque", "self_collision", "foot_slip", "landing_speed", "air_time"}
IN_MOTION |= {"saturation", "overspeed"}  # in test_stride.py


@pytest.mark.parametrize("name", CASES)
def test_a_reward_has_the_value_worked_out_by_hand(g1_walk, name):
    options, change, value = CASES[name]
    expected = value(g1_walk.robot) if callable(value) else value
    assert getattr(rewards, name)(posed(g1_walk, change), **options).item() == pytest.approx(
        expected, rel=2e-3
    )


def test_every_reward_has_a_value_test():
    functions = {
        function.__name__
        for _, function in inspect.getmembers(rewards, inspect.isfunction)
        if function.__module__ == rewards.__name__
    }
    assert {name for name in functions if not name.startswith("_")} - {
        "closeness"
    } == CASES.keys() | IN_MOTION


def test_standing_costs_nothing_while_the_robot_is_told_to_walk(g1_walk):
    env = posed(g1_walk, raised(0, 1))
    assert rewards.standing_lift(env) == rewards.standing_steps(env) == 0


def test_energy_and_torque_are_those_of_the_servo_law(g1_walk):
    def swinging(env, qpos, qvel):
        qpos[2] += 1
        qvel[env.scene.joint_columns(KNEE)[1]] = 2.0

    env = posed(
        override(
            g1_walk, {"physics.time_step": 0.0001, "control_dt": 0.0001, "observations.turn_lag.seconds": 1}
        ),
        swinging,
    )
    env.step_targets(env.controller.default_ctrl[None])
    braking = 2.0 * g1_walk.robot.motors[KNEE].kd
    assert rewards.torque(env).item() == pytest.approx(braking**2, rel=1e-3)
    assert rewards.energy(env).item() == pytest.approx(2.0 * braking, rel=0.02)


def test_a_drop_is_paid_once_for_its_time_in_the_air_and_its_landing(g1_walk):
    def lifted(env, qpos, qvel):
        qpos[2] += 0.2
        qvel[0] = 0.6

    terms = {
        "air": partial(rewards.air_time, seconds=0.1),
        "landing": rewards.landing_speed,
        "slip": rewards.foot_slip,
    }
    task = dataclasses.replace(g1_walk, rewards={name: Reward(1.0, term) for name, term in terms.items()})
    env = posed(override(task, {"physics.time_step": 0.002}), lifted)
    paid = []
    for _ in range(12):
        env.step_targets(env.controller.default_ctrl[None])
        paid.append([env.dt * value for name, value in env.take_statistics().items() if "reward/" in name])
        if env.state.foot_contact.all():
            break
    air, landing, slip = torch.tensor(paid).T
    assert not torch.tensor(paid[:-1]).any()
    assert air[-1] == pytest.approx(2 * (0.2 - 0.1), abs=0.041)  # a fall of 0.2 m takes 0.2 s
    assert landing[-1] == pytest.approx(2 * 2 * 9.81 * 0.2, rel=0.2)
    assert slip[-1] == pytest.approx(
        env.dt * env.state.foot_lin_vel[0, :, :2].square().sum().item(), rel=1e-3
    )
    assert slip[-1] > 0


def test_self_collision_is_seen_when_the_legs_cross_and_needs_the_models_contacts(g1_walk):
    def crossed(env, qpos, qvel):
        qpos[env.scene.joint_columns("left_hip_roll_joint")[0]] = -0.35

    task = override(g1_walk, {"physics.collisions": "model"})
    apart, touching = posed(task), posed(task, crossed)
    for env in (apart, touching):
        roll_out(env, 1)
    assert (rewards.self_collision(apart), rewards.self_collision(touching)) == (0, 1)
    with pytest.raises(twinstep.TwinstepError, match='collisions="model"'):
        rewards.self_collision(posed(g1_walk))


def turned(qpos, qvel):
    qpos[3:7] = rotations.multiply(rotations.from_yaw(torch.tensor(0.4)), qpos[3:7])


TRACKING = {
    "body_positions": (lambda qpos, qvel: qpos[2].add_(0.1), math.exp(-1)),
    "anchor_position": (lambda qpos, qvel: qpos[0].add_(0.3), math.exp(-1)),
    "anchor_angle": (turned, math.exp(-1)),
    "body_angles": (turned, 1),  # it is blind to the heading
    "root_velocity": (lambda qpos, qvel: qvel[0].add_(0.4), math.exp(-1)),
    "root_spin": (lambda qpos, qvel: qvel[3].add_(1.5), math.exp(-1)),
    "foot_heights": (lambda qpos, qvel: qpos[2].add_(0.05), math.exp(-2)),
    "balance": (lambda qpos, qvel: qvel[0].add_(0.5), math.exp(-1)),
}


@pytest.mark.parametrize("name", TRACKING)
def test_a_tracking_reward_is_one_on_the_clip_and_falls_by_its_tolerance(name):
    task = twinstep.load_task("g1-track")
    env = Env(dataclasses.replace(task, events={"clip": tracking.FollowClip(0.0, 1.0, 0.0)}), 1)
    change, expected = TRACKING[name]
    reward = getattr(tracking, name)
    assert reward(env).item() == pytest.approx(1, abs=0.01)
    moment = env.get_state()
    change(moment["qpos"][0], moment["qvel"][0])
    env.set_state(moment)
    assert reward(env).item() == pytest.approx(expected, abs=0.02)


def test_tabletop_rewards_sum_to_the_progress_made_and_one_for_success():
    env = Env(twinstep.load_task("so101-lift"), 1, auto_reset=False)
    began = tabletop.progress(env).item()
    for _ in range(45):
        env.step_targets(env.task.vision.teachers["planner"](env))
        if env.endings["success"]:
            break
    seconds = env.episode_steps.item() * env.dt
    per_second = env.take_statistics()
    assert per_second["reward/progress"] * seconds == pytest.approx(
        tabletop.progress(env).item() - began, abs=1e-4
    )
    assert per_second["reward/success"] * seconds == pytest.approx(1)
