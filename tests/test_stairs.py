import dataclasses

import mujoco
import pytest
import torch

from helpers import with_events
from twinstep import Env, Physics, Stairs, Terrain, TwinstepError, load_task, rotations
from twinstep.env.terms import stairs
from twinstep.env.terms.commands import VelocityCommand, velocity_command
from twinstep.env.terms.randomisers import Friction
from twinstep.evaluation.skills import StairsEvaluator
from twinstep.sim.params import world_models


@pytest.fixture(scope="module")
def task():
    return load_task("g1-stairs")


def test_each_worlds_ground_is_where_a_ray_meets_its_own_steps(task):
    env = Env(with_events(task, stairs=stairs.StairsCurriculum(first_rise=0.18)), 3)
    along = torch.linspace(0.03, 6.03, 41)
    heights = env.ground.height(torch.stack([along, along * 0 + 3], 1).expand(3, -1, -1))
    assert len(set(heights.amax(1).tolist())) == 3
    for model, expected in zip(world_models(env.scene.model, env.sim.params, 3), heights, strict=True):
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        drops = [mujoco.mj_ray(model, data, [x, 3, 2], [0, 0, -1], None, 1, -1, None) for x in along]
        assert [2 - drop for drop in drops] == pytest.approx(expected.tolist(), abs=1e-5)


def test_robots_start_just_above_the_floor_or_their_landing(task):
    env = Env(with_events(task, stairs=stairs.StairsCurriculum(first_rise=0.18, on_top=0.5)), 16)
    assert env.state.foot_height.numpy() == pytest.approx(0.005, abs=1e-3)
    assert 0 < (env.state.base_pos[:, 2] > 0.85).sum() < 16


@pytest.mark.parametrize("sim", ["cpu", pytest.param("kernel", marks=pytest.mark.slow)])
def test_a_riser_is_upright_and_stops_a_sliding_foot(task, sim):
    env = Env(
        with_events(StairsEvaluator().course(task), ice=Friction((0.2, 0.2))), 1, sim=sim, compile_terms=False
    )
    velocity_command(env).zero_()
    qpos, qvel = env.sim.qpos.clone(), env.sim.qvel.clone()
    qpos[0, [0, 2]] += torch.tensor([1 - 0.135 - env.state.foot_pos[0, 0, 0], 0.04])
    qvel[0, 0] = 1.0
    env.sim.place(torch.tensor([True]), qpos, qvel)
    env.step(torch.zeros(1, env.spaces.action_size))
    env.step(torch.zeros(1, env.spaces.action_size))
    assert (env.state.foot_force[0, :, 0] < -20).all()
    assert stairs.stumble(env) == 2


def test_steps_grow_after_a_crossing_and_shrink_after_a_fall(task):
    env = Env(with_events(task, "stairs"), 3)
    env.buffer("rise_gain").fill_(0.05)
    qpos = env.sim.qpos.clone()
    qpos[0, 0] = 7.0
    env.set_state(env.get_state() | {"qpos": qpos})
    env.terminated = torch.tensor([False, True, False])
    env.reset(torch.ones(3, dtype=torch.bool))
    assert env.buffer("rise_gain").tolist() == pytest.approx([0.075, 0.025, 0.05])


def test_steering_turns_a_robot_back_to_its_heading(task):
    steering = stairs.Steering(share=1.0, heading=(0.0, 0.0))
    command = VelocityCommand((-0.5, -0.5), standing=0.0, unused_axis=0.0)
    env = Env(dataclasses.replace(task, events={"command": command, "steering": steering}), 2)
    qpos = env.sim.qpos.clone()
    qpos[:, 3:7] = rotations.from_yaw(torch.tensor([0.2, -1.0]))
    env.set_state(env.get_state() | {"qpos": qpos})
    steering.after_rewards(env)
    assert velocity_command(env).flatten().tolist() == pytest.approx([0.5, 0, -0.2, 0.5, 0, 0.5], abs=0.01)


def test_a_crossing_counts_only_without_a_fall():
    log = {"beyond": torch.tensor([[0.6, 0.6, 0.2]]), "running": torch.ones(1, 3, dtype=torch.bool)}
    figures = StairsEvaluator().figures(log, torch.tensor([False, True, False]), 0.02)
    assert figures == pytest.approx({"success_rate": 1 / 3, "fall_rate": 1 / 3})


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Stairs(rise=17), "in metres"),
        (lambda: Stairs(steps=0), "steps"),
        (lambda: Physics(stairs=Stairs(), terrain=Terrain()), "flat floor"),
        (lambda: Env(with_events(load_task("g1-walk"), up=stairs.StairsCurriculum()), 1), "needs stairs"),
    ],
)
def test_bad_stairs_are_refused(build, words):
    with pytest.raises(TwinstepError, match=words):
        build()
