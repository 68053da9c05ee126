import dataclasses

import pytest
import torch

import twinstep
import twinstep_assets
from helpers import needs_shared, shared_report, walk_trial
from twinstep.env.terms.commands import VelocityCommand
from twinstep.evaluation.actors import Driver
from twinstep.evaluation.conditions import realistic, unseen_worlds
from twinstep.evaluation.rollout import rollout
from twinstep.run.policies import open_policy

SHIPPED = twinstep_assets.shipped_policies()


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_policy_is_for_the_task_of_its_name_and_acts_on_that_robot(name):
    policy = open_policy(name)
    assert policy.meta["task"] == name
    assert {joint.name for joint in policy.joints} == set(twinstep.load_task(name).robot.motors)


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "g1-walk",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("g1-stride", "g1-walk-rough", "t1-walk", "t1-walk-rough")
        ),
    ],
)
def test_a_shipped_walking_policy_passes_the_trial(name):
    result = walk_trial(SHIPPED[name])
    assert result["passed"], result


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "trial"),
    [("g1-stride", "gait"), ("g1-run", "run"), ("g1-stairs", "stairs"), ("g1-get-up", "get-up")],
)
def test_a_shipped_skill_passes_its_trial(name, trial):
    result = shared_report("skill_trial.py", trial, SHIPPED[name], "--json")
    assert result["passed"], result


@pytest.mark.slow
@pytest.mark.parametrize("name", ["g1-stride", "g1-run", "g1-stairs", "g1-get-up"])
def test_a_shipped_skill_passes_its_own_exam(name):
    result = twinstep.evaluate(name)
    assert result.passed, result


@needs_shared
@pytest.mark.slow
def test_the_shipped_stride_is_gentle():
    ahead, sideways = (
        shared_report("gait_report.py", SHIPPED["g1-stride"], "--command", *command.split())
        for command in ("0.5 0 0", "0 0.4 0")
    )
    assert ahead["cost_of_transport"] < 0.38
    assert ahead["touchdown_m_s"] < 0.4
    assert ahead["clearance_cm"] >= 5
    assert all(float(report["least_room_rad"].split()[0]) > 0.005 for report in (ahead, sideways))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t1-walk", "t1-walk-rough"])
def test_a_shipped_t1_walker_keeps_within_its_motors_at_full_speed(name):
    policy = open_policy(name)
    task = realistic(twinstep.load_task(name), policy.control_dt)
    command = VelocityCommand((1.0, 1.0), (0.0, 0.0), (0.0, 0.0), standing=0.0, unused_axis=0.0)
    physics = dataclasses.replace(task.physics, terrain=None, collisions="feet")
    env = unseen_worlds(dataclasses.replace(task, physics=physics, events={"command": command}), 1, None, 0)
    played = rollout(
        env, Driver(policy, env), lambda env: {"torque": env.state.joint_torque, "speed": env.state.joint_vel}
    )
    robot = task.robot
    torque_limits = torch.tensor([motor.torque_limit for motor in robot.motors.values()])
    assert not played.fell
    assert (played.log["torque"][150:].abs() > 0.95 * torque_limits).any(2).float().mean() < 0.05
    assert (
        played.log["speed"].abs() < torch.tensor([robot.rated_speed(name) for name in robot.motors])
    ).all()


def test_export_copies_a_shipped_policy(tmp_path):
    assert (
        twinstep.export_policy("g1-walk", tmp_path / "g1.onnx").read_bytes()
        == SHIPPED["g1-walk"].read_bytes()
    )
