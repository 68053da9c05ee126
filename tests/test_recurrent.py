"""Recurrent actors: their arithmetic, PPO with one, and their memory in checkpoints and policy files."""

import dataclasses
import itertools

import numpy as np
import onnxruntime
import pytest
import torch

import twinstep
from helpers import assert_identical
from recording import RecordedGraphs
from remembering import CARTPOLE, SMALL, Cue, learner_for, saved_learner, score, short_run, trained_on_cue
from test_gpu_path import second_device, watched  # noqa: F401
from twinstep import Env, TwinstepError
from twinstep.capture.iterations import Iterations
from twinstep.export.network import write_network
from twinstep.export.writer import replay_difference, write_policy
from twinstep.learn import gru
from twinstep.learn.base import seeded_initialisation
from twinstep.learn.collector import Collector
from twinstep.learn.dense import Dense
from twinstep.learn.networks import Normaliser, Symmetry, frozen
from twinstep.learn.recurrent import RecurrentActor, RecurrentPolicy
from twinstep.learn.teacher import Teacher
from twinstep.run.planning import plan_run
from twinstep_deploy import PolicyFile

LEARNERS = [("ppo", True), ("ppo", False), ("distill", True), ("distill", False)]


def random_policy(spaces):
    with seeded_initialisation(0):
        actor = RecurrentActor(spaces.actor_size, 8, (16,), spaces.action_size)
        torch.nn.init.normal_(actor.head[-1].weight, std=0.3)
    symmetry = Symmetry(spaces) if spaces.mirrors else None
    return frozen(RecurrentPolicy(Normaliser(spaces.observation_size), actor, symmetry))


def test_a_step_is_that_of_torchs_gru():
    with seeded_initialisation(0):
        cell, observation, memory = torch.nn.GRUCell(3, 4), torch.randn(5, 3), torch.randn(5, 4)
    drive = observation @ cell.weight_ih.T + cell.bias_ih
    recall = memory @ cell.weight_hh.T + cell.bias_hh
    torch.testing.assert_close(gru.step(drive, recall, memory)[0], cell(observation, memory))


def test_the_written_out_gradient_is_autograds_with_and_without_onednn(monkeypatch):
    sequences, size = 64, 128
    with seeded_initialisation(0):
        layer, drives = Dense(size, 3 * size), torch.randn(sequences, 7, 3 * size, requires_grad=True)
        memory, pull = torch.randn(sequences, size), torch.randn(sequences, 7, size)
        ended = torch.rand(sequences, 7) < 0.2
    results = []
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    for scan, onednn in itertools.product((gru.scan_by_autograd, gru.scan), (False, on_x86)):
        monkeypatch.setattr("twinstep.learn.dense._HAS_ONEDNN", onednn)
        memories = scan(layer, drives, memory, ended)
        results.append([memories, *torch.autograd.grad(memories, [drives, *layer.parameters()], pull)])
    torch.testing.assert_close(results[1:], results[:1] * 3, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("recurrent", [True, False])
def test_ppo_recalls_a_cue_only_with_a_memory(recurrent):
    found = score(trained_on_cue("ppo", recurrent, 50, gamma=0.5).policy())
    assert found > 0.7 if recurrent else found < 0.25


@pytest.mark.parametrize("mirror", [True, False])
def test_an_update_replays_the_memory_that_acted(mirror):
    """Across rollouts, the ends of episodes and the mirror. Otherwise it would start with a divergence."""
    env = Cue(8)
    learner = learner_for(env, "ppo", True, **SMALL, mirror=mirror)
    learner.actor.head[-1].weight.data.fill_(3)
    for _ in range(3):
        pending, log_probability = learner.start_rollout(Collector(lambda: env))
        batch = learner.batch(pending(), log_probability)
        assert learner.loss(*batch)[1] < 1e-6
    *samples, memory, ended = batch
    assert learner.loss(*samples, 0 * memory, ended)[1] > 1e-3
    assert learner.loss(*samples, memory, ended & False)[1] > 1e-3


def test_a_mirrored_history_gives_mirrored_actions(g1_walk):
    spaces = Env(g1_walk, 1, threads=1).spaces
    policy = random_policy(spaces)
    memory = torch.zeros(2, policy.memory_size)
    for seen in torch.randn(5, 1, spaces.actor_size, generator=torch.Generator().manual_seed(0)):
        action, memory = policy(torch.cat([seen, policy.symmetry.observation(seen)]), memory)
        torch.testing.assert_close(action[1:], policy.symmetry.action(action[:1]))


@pytest.mark.slow
def test_the_file_holds_the_memory_in_its_state_and_equals_torch(g1_walk, tmp_path):
    env = Env(g1_walk, 3, threads=1)
    policy = random_policy(env.spaces)
    write_policy(g1_walk, policy, tmp_path / "policy.onnx", {"task": "g1-walk"})
    file = PolicyFile(tmp_path / "policy.onnx")
    assert file.state_size == env.controller.state_size + 16
    state, memory = file.start(3), torch.zeros(3, 16)
    for _ in range(10):
        target, state = file({name: value.numpy() for name, value in env.sensors.items()}, state)
        action, memory = policy(env.observation[:, : env.spaces.actor_size], memory)
        expected = env.controller.act(env.sensors, env.policy_state, action)[0]
        np.testing.assert_allclose(target, expected, atol=1e-4)
        np.testing.assert_allclose(state[:, -16:], memory, atol=1e-4)
        env.step(action)


def test_the_replay_check_sees_a_wrong_memory_that_no_action_reads(tmp_path):
    policy = random_policy(Env(CARTPOLE, 1, threads=1).spaces)
    policy.actor.head[-1].weight.zero_()
    write_policy(CARTPOLE, policy, tmp_path / "policy.onnx", {"task": "custom"})
    policy.actor.memory_gates.weight.neg_()
    assert replay_difference(PolicyFile(tmp_path / "policy.onnx"), policy, CARTPOLE) > 1e-3


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    whole = short_run(tmp_path / "whole", 96, recurrent=True)
    half = short_run(tmp_path / "half", 48, recurrent=True)
    assert saved_learner(half)["memory"]["values"].any()
    resumed = twinstep.resume(half.folder, task=CARTPOLE, steps=96, video=False)
    assert_identical(saved_learner(whole), saved_learner(resumed))
    assert whole.policy.read_bytes() == resumed.policy.read_bytes()
    assert twinstep.fine_tune(
        whole.folder, task=CARTPOLE, out=tmp_path / "on", num_envs=3, video=False
    ).finished


def test_recurrent_picks_ppo_and_refuses_the_other_learners():
    assert plan_run("custom", CARTPOLE, algo=None, sim="cpu", recurrent=True).algo == "ppo"
    for algo in ("fastsac", "appo", "rsl-ppo"):
        with pytest.raises(TwinstepError, match=f"{algo} cannot train a recurrent actor. Use --algo ppo"):
            twinstep.train(CARTPOLE, algo=algo, recurrent=True)


@pytest.mark.parametrize(("algo", "recurrent"), LEARNERS)
def test_an_update_never_waits_and_stays_on_its_device(algo, recurrent, second_device):  # noqa: F811
    env = Cue(8, second_device)
    learner = learner_for(env, algo, recurrent, True, "full", horizon=2, epochs=1, compile_after=-1)
    collector = Collector(lambda: env)
    for _ in range(2):
        learner.iterate(collector)
    assert watched(lambda: learner.iterate(collector), second_device) > 100


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "recurrent"), LEARNERS)
def test_iterations_replay_exactly_as_a_graph(algo, recurrent, monkeypatch):
    states = []
    for captured in (False, True):
        env = Env(CARTPOLE, 8, sim="kernel", threads=1)
        env.sim.on_host = False
        learner = learner_for(env, algo, recurrent, **SMALL, steps=600)
        learner.learn_from(Teacher(random_policy(env.spaces), env.spaces, 8, env.device))
        graphs = RecordedGraphs(monkeypatch, env.sim, False) if captured else None
        iterate = Iterations(learner, Collector(lambda env=env: env), graphs)
        for _ in range(10):
            iterate()
        assert iterate.is_captured == captured
        states.append(learner.state_dict())
    assert_identical(*states)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "distill"])
def test_it_also_learns_in_bfloat16(algo):
    assert score(trained_on_cue(algo, True, 60, taught=True, precision="bfloat16").policy()) > 0.7


@pytest.mark.slow
def test_a_bare_network_takes_and_returns_its_state(tmp_path):
    spaces = dataclasses.replace(Cue.spaces, mirrors=None)
    write_network(random_policy(spaces), spaces, tmp_path / "network.onnx", {})
    session = onnxruntime.InferenceSession(tmp_path / "network.onnx")
    names = [each.name for each in (*session.get_inputs(), *session.get_outputs())]
    assert names == ["observation", "state", "action", "next_state"]
