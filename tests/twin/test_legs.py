"""The world model of `twinstep twin adapt`, for legs."""

import dataclasses
import json
import subprocess
import sys

import mujoco
import numpy as np
import pytest
import torch
from fit_helpers import ARM, G1, G1_WALK, STORED, weak_legs

from helpers import ROOT, with_events
from twinstep import Env, TwinstepError
from twinstep.env.terms.randomisers import Delay
from twinstep.env.terms.residual import ResidualNetwork, residual_to_record, with_residual
from twinstep.env.terms.world_model import LearnedPhysics
from twinstep.run.folder import RunFolder
from twinstep.sim import Scene
from twinstep.sim_robot.body import Body
from twinstep.sim_robot.flaws import FlawedDynamics
from twinstep.sim_robot.hidden import read_hidden
from twinstep.sim_robot.lockstep import LockstepSession, random_commands
from twinstep_deploy.link import MotorCommand
from twinstep_sim2real.adapt.legs import ModelSettings, adapt_legs

RUN = STORED / "run-format-2"
KNEE = "left_knee_joint"


def test_a_residual_of_format_1_acts_as_the_weak_motors_that_it_describes(g1_walk):
    task = with_events(g1_walk)
    joints = Scene(task.robot, task.physics).joints
    network = ResidualNetwork(len(joints)).requires_grad_(False)
    network.usual_error.fill_(0.01)
    for column, name in enumerate(joints):
        motor = G1.motors[name]
        network.own[:2, column] = torch.tensor([-0.4, 0.4 * 20 * motor.kd / motor.kp]) * (motor.part == "leg")
    weak = dataclasses.replace(
        task, physics=dataclasses.replace(task.physics, dynamics=weak_legs(0, gain=0.6))
    )
    envs = [Env(each, 1) for each in (task, weak, with_residual(task, residual_to_record(joints, network)))]
    for env in envs:
        for _ in range(15):
            env.step_targets(env.controller.default_pose[None])
    nominal, true, modelled = (env.state.joint_pos for env in envs)
    assert (modelled - true).norm() < 0.25 * (nominal - true).norm()
    assert 0.005 < (envs[2].sensors["joint_pos"] - modelled).abs().max() < 0.05  # the model's uncertainty


def modelled(task, learned):
    return with_residual(task, residual_to_record(Scene(task.robot, task.physics).joints, learned))


def pose_after(task, sim, ticks=15):
    env = Env(task, 1, sim=sim)
    assert not env.uncompiled
    for _ in range(ticks):
        env.step_targets(env.controller.default_pose[None] + 0.05)
    return env.sim.qpos


@pytest.mark.parametrize("sim", ["cpu", pytest.param("kernel", marks=pytest.mark.slow)])
def test_a_world_model_acts_as_the_weak_late_motors_that_it_describes(g1_walk, sim):
    task = with_events(g1_walk, delay=Delay((0.0, 0.0)))
    joints = Scene(task.robot, task.physics).joints
    learned = LearnedPhysics(len(joints)).requires_grad_(False)
    learned.corrections.lateness.fill_(0.5)
    for column, name in enumerate(joints):
        motor = G1.motors[name]
        learned.curves.linear[:, column] = torch.tensor([-0.4, 0.4 * motor.kd / motor.kp]) * (
            motor.part == "leg"
        )
    physics = dataclasses.replace(task.physics, dynamics=weak_legs(0.005, gain=0.6))
    weak = dataclasses.replace(task, physics=physics)
    nominal, true = pose_after(task, "cpu"), pose_after(weak, "cpu")
    assert (pose_after(modelled(task, learned), sim) - true).norm() < 0.1 * (nominal - true).norm()
    assert Env(modelled(task, learned), 1).delay == pytest.approx(0.005)


def test_a_world_model_softens_the_ground(g1_walk):
    task = with_events(g1_walk, delay=Delay((0.0, 0.0)))
    learned = LearnedPhysics(len(Scene(task.robot, task.physics).joints)).requires_grad_(False)
    learned.corrections.ground[0] = 1.3
    assert 0.003 < (pose_after(task, "cpu") - pose_after(modelled(task, learned), "cpu"))[0, 2] < 0.04


@pytest.mark.parametrize(
    ("error", "speed", "torque"), [(0.015, 0, 0), (-0.1, 0, -12), (2, 6, 139 * 0.4), (-2, 6, -139)]
)
def test_a_stand_in_has_backlash_and_loses_torque_with_speed(error, speed, torque):
    body = Body(G1, hidden=FlawedDynamics(backlash={KNEE: 0.04}, no_load_speed={KNEE: 10.0}))
    kp, pose = np.array([(motor.kp, motor.default) for motor in G1.motors.values()]).T
    body.data.joint(KNEE).qvel = speed
    body.obey(MotorCommand(pose + error, kp, 0 * kp, 0 * kp))
    body.step()
    assert body.data.actuator(KNEE).force[0] == pytest.approx(torque, abs=1e-6)
    assert body.data.actuator("right_knee_joint").force[0] == pytest.approx(np.clip(150 * error, -139, 139))


def test_a_stand_in_sinks_as_far_as_it_is_told():
    body = Body(G1, hidden=FlawedDynamics(ground_sink=0.02))
    misread = Body(G1, hidden=FlawedDynamics(joints=weak_legs(0, offset=0.03).joints, ground_sink=0.02))
    assert misread.model.geom("ground").solref == pytest.approx(body.model.geom("ground").solref)
    body.release()
    body.data.qpos[:] = G1.standing.qpos
    pose = np.array([motor.default for motor in G1.motors.values()])
    body.obey(MotorCommand(pose, 0 * pose + 2000, 0 * pose + 20, 0 * pose))
    mujoco.mj_step(body.model, body.data, 250)
    assert G1.standing.qpos[2] - body.data.qpos[2] == pytest.approx(0.02, abs=0.001)


def test_flaws_are_read_with_the_other_hidden_parameters(tmp_path):
    file = tmp_path / "hidden.toml"
    file.write_text(
        'ground_sink = 0.01\n[joints."left_knee*"]\ngain = 0.8\nbacklash = 0.03\nno_load_speed = 9\n'
    )
    hidden = read_hidden(file, G1)
    assert (hidden.ground_sink, hidden.backlash, hidden.no_load_speed) == (0.01, {KNEE: 0.03}, {KNEE: 9})
    assert hidden.joint(KNEE).gain == 0.8
    for text, robot, message in [
        ("backlash = 0.03", G1, "belongs to joints"),
        ('[joints."*"]\nbacklash = 2', G1, "0 to 0.5 rad"),
        ("ground_sink = 15", G1, "0.05 m"),
        ('[joints."*"]\nbacklash = 0.03', ARM, "with legs"),
    ]:
        file.write_text(text)
        with pytest.raises(TwinstepError, match=message):
            read_hidden(file, robot)


@pytest.mark.slow
def test_a_model_that_gains_too_little_is_left_out(tmp_path):
    log = tmp_path / "walk.mcap"
    LockstepSession(G1, weak_legs(0.01, gain=0.8), steps=10).walk(G1_WALK, random_commands(4, 0), 3, log)
    result = adapt_legs(
        RUN, [log], out=tmp_path / "run", steps=64, model=ModelSettings(rounds=2, least_gain=0.5), video=False
    )
    assert result.fit_is_enough
    assert "residual" not in RunFolder(tmp_path / "run").read_config().rebuild_task().events


@pytest.mark.slow
def test_a_model_is_learned_from_logs_and_stays_with_the_new_run(tmp_path):
    log = tmp_path / "walk.mcap"
    hidden = FlawedDynamics(0.01, backlash=dict.fromkeys(G1.joints("leg"), 0.04), ground_sink=0.01)
    LockstepSession(G1, hidden, steps=10).walk(G1_WALK, random_commands(6, 0), 3, log)
    model, stored = ModelSettings(rounds=2), RunFolder(RUN).load_checkpoint()["learner"]
    result = adapt_legs(RUN, [log], out=tmp_path / "run", steps=64, model=model, video=False)
    assert result.error_after < 0.7 * result.error_before
    assert stored["steps"] + 64 <= result.run.steps
    folder = RunFolder(tmp_path / "run")
    assert "residual" in folder.read_config().rebuild_task().events
    first = next(iter(stored["actor"]))
    torch.testing.assert_close(
        folder.load_checkpoint()["learner"]["actor"][first], stored["actor"][first], atol=0.05, rtol=0
    )
    with pytest.raises(TwinstepError, match="already exists"):
        adapt_legs(RUN, [log], out=tmp_path / "run")


def test_too_short_a_log_is_refused(tmp_path):
    LockstepSession(G1, steps=10).walk(G1_WALK, [(0.4, 0.0, 0.0)], 2, tmp_path / "walk.mcap")
    with pytest.raises(TwinstepError, match="2 s of walking"):
        adapt_legs(RUN, [tmp_path / "walk.mcap"], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_world_model_beats_the_fit_only_where_that_lacks_something():
    command = [sys.executable, "benchmarks/methods.py", "--only", "world_model_error_ratio", "--json"]
    figures = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    flawed = figures["world_model_trials"]["flawed"]
    assert figures["world_model_error_ratio"] <= 0.7
    assert flawed["world-model"]["falls"] <= flawed["fit"]["falls"]
    assert figures["world_model_error_ratio_where_fit_suffices"] <= 1
