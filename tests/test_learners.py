import dataclasses
import logging

import pytest
import torch

from helpers import Slider
from twinstep.learn.acceleration import Accelerated
from twinstep.learn.fastsac import FastSac, FastSacSettings
from twinstep.learn.ppo import Ppo, PpoSettings

CPU, WORLDS = torch.device("cpu"), 32
SHARED = {"actor_widths": (32,), "critic_widths": (32, 32), "gamma": 0.8, "rate": 3e-3}
SAC = FastSacSettings(**SHARED, batch_size=64, support=(-1.0, 7.0), iterations=300)
PPO = PpoSettings(**SHARED, horizon=10, minibatch_size=80)
both = pytest.mark.parametrize(("kind", "settings"), [(FastSac, SAC), (Ppo, PPO)], ids=["fastsac", "ppo"])


def trained(kind, settings, env, steps):
    learner = kind(settings, env.spaces, env.num_envs, CPU, 0)
    while learner.steps < steps:
        learner.iterate(env)
    return learner


@both
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_learner_solves_a_small_task(kind, settings, precision):
    settings = dataclasses.replace(settings, precision=precision)
    policy, unseen = trained(kind, settings, Slider(WORLDS), 10_000).policy(), Slider(7)
    for _ in range(15):
        unseen.step(policy(unseen.observation[:, :1]))
    assert unseen.position.abs().max() < 0.1


class Pension(Slider):
    """Pays 1 at every step. Time-outs come every third step, so ignoring them would halve the value."""

    def reward(self):
        return torch.ones(self.num_envs)


@both
def test_time_outs_bootstrap_to_the_known_value(kind, settings):
    if kind is FastSac:
        settings = dataclasses.replace(settings, initial_alpha=1e-6)
    env = Pension(WORLDS, limit=3)
    learner = trained(kind, settings, env, 10_000)
    if kind is FastSac:
        value = learner.take_statistics()["learner/value"]
    else:
        value = learner.critic(learner.normaliser(env.observation)).mean().item()
    assert value == pytest.approx(1 / (1 - settings.gamma), rel=0.05)


class Faulty(Slider):
    """World 3 blows up every fourth step, and reports `garbage`."""

    def __init__(self, garbage):
        super().__init__(WORLDS)
        self.garbage = garbage

    def step(self, action):
        step = super().step(action)
        broken = (torch.arange(self.num_envs) == 3) & (self.age % 4 == 0)
        return step._replace(
            reward=step.reward.masked_fill(broken, self.garbage),
            final_observation=step.final_observation.masked_fill(broken[:, None], self.garbage),
            terminated=broken,
            valid=~broken,
        )


@both
def test_an_invalid_transition_has_no_effect_on_the_learner(kind, settings):
    first, second = (trained(kind, settings, Faulty(garbage), 1000).policy() for garbage in (0.0, 1e3))
    assert all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@both
def test_the_exported_policy_is_symmetric(kind, settings):
    policy, positions = trained(kind, settings, Slider(WORLDS), 1000).policy(), torch.tensor([[0.3], [0.8]])
    assert policy(positions).abs().min() > 0
    torch.testing.assert_close(policy(-positions), -policy(positions))


def cubed(values):
    return (values.pow(3).sum(),)


def test_without_a_compiler_updates_go_on_uncompiled(caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(logging.getLogger("twinstep"), "propagate", True)
    values = torch.ones(3, requires_grad=True)
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)}):
        (loss,) = Accelerated(cubed, CPU, "float32")(values, compiled=True)
    assert torch.autograd.grad(loss, values)[0].tolist() == [3, 3, 3]
    assert "without compilation" in caplog.text


@both
def test_losses_trace_as_one_graph(kind, settings, monkeypatch):
    graphs, real_compile = [], torch.compile

    def record(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda f, options, **flags: real_compile(f, backend=record, **flags)
    )
    trained(kind, dataclasses.replace(settings, compile_after=0), Slider(WORLDS), 1000)
    assert len(graphs) == (2 if kind is FastSac else 1)


@both
@pytest.mark.slow
def test_compiled_updates_equal_eager_ones(kind, settings, caplog):
    positions = torch.linspace(-1, 1, 9)[:, None]
    eager, compiled = (
        trained(kind, dataclasses.replace(settings, compile_after=after), Slider(WORLDS), 640).policy()(
            positions
        )
        for after in (-1, 0)
    )
    assert "without compilation" not in caplog.text
    torch.testing.assert_close(compiled, eager, atol=2e-3, rtol=0)
