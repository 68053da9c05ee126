"""The learners' formulas, against references that share no code with them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch import distributions

from twinstep import rotations
from twinstep.learn.categorical import pessimistic, project
from twinstep.learn.dense import Dense
from twinstep.learn.flashsac import HeldNoise
from twinstep.learn.networks import Normaliser, squash
from twinstep.learn.optimiser import Optimiser
from twinstep.learn.ppo import advantages
from twinstep.learn.protocol import Spaces, Step
from twinstep.learn.replay import Replay
from twinstep.randomness import Random

seeds = st.integers(0, 2**31)


@given(seeds, st.floats(-15, 15), st.sampled_from([0.0, 0.5, 0.97, 1.0]))
def test_projection_is_the_triangular_kernel_of_c51(seed, reward, discount):
    atoms = np.linspace(-2, 8, 11)
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(11))
    returns = reward + discount * atoms
    expected = [np.clip(1 - np.abs(returns.clip(-2, 8) - atom), 0, 1) @ probabilities for atom in atoms]
    found = project(torch.tensor(probabilities), torch.tensor(returns), -2, 8)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_projection_keeps_the_mass_of_exact_hits():
    probabilities = torch.tensor([0.1, 0.2, 0.3, 0.4])
    assert torch.equal(project(probabilities, torch.arange(4.0), 0, 3), probabilities)


@given(seeds)
def test_advantages_are_the_weighted_mean_of_n_step_returns(seed):
    random, gamma, lam, length = np.random.default_rng(seed), 0.9, 0.7, 12
    reward, value, final_value = random.normal(size=(3, length))
    terminated, truncated = random.random((2, length)) < 0.15
    done = terminated | truncated
    next_value = np.where(done, final_value, np.r_[value[1:], final_value[-1]])
    expected = []
    for start in range(length):
        last = next((tick for tick in range(start, length) if done[tick]), length - 1)
        returns = [
            sum(gamma ** (k - start) * reward[k] for k in range(start, end + 1))
            + gamma ** (end + 1 - start) * next_value[end] * (not terminated[end])
            for end in range(start, last + 1)
        ]
        weights = [(1 - lam) * lam**n for n in range(len(returns) - 1)] + [lam ** (len(returns) - 1)]
        expected.append(np.dot(weights, returns) - value[start])
    found = advantages(*map(torch.tensor, (reward, value, next_value, terminated, done)), gamma, lam)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@given(seeds)
def test_weighted_advantages_are_those_of_v_trace(seed):
    random, gamma, length = np.random.default_rng(seed), 0.9, 10
    reward, value = random.normal(size=length), random.normal(size=length + 1)
    rho, done = random.uniform(0.2, 1, length), random.random(length) < 0.2
    onward, traced = gamma * ~done, value.copy()
    for t in reversed(range(length)):
        error = rho[t] * (reward[t] + onward[t] * value[t + 1] - value[t])
        traced[t] += error + onward[t] * rho[t] * (traced[t + 1] - value[t + 1])
    inputs = map(torch.tensor, (reward, value[:-1], value[1:], done, done))
    found = advantages(*inputs, gamma, 1.0, torch.tensor(rho))
    np.testing.assert_allclose(found, rho * (reward + onward * traced[1:] - value[:-1]), atol=1e-6)
    np.testing.assert_allclose(found + torch.tensor(value[:-1]), traced[:-1], atol=1e-6)


def test_the_pessimistic_distribution_is_chosen_row_by_row():
    low, high = [0.9, 0.1], [0.2, 0.8]
    chosen = pessimistic(torch.tensor([[low, high], [high, low]]), torch.tensor([0.0, 1.0]))
    assert torch.equal(chosen, torch.tensor([low, low]))


def test_noise_is_held_for_n_steps_with_a_chance_of_one_over_n_squared():
    held, random = HeldNoise(20_000, 1, 4), Random(0, torch.device("cpu"))
    draws = torch.cat([held(random) for _ in range(6)], 1)
    lengths, chances = (draws == draws[:, :1]).sum(1), 1 / np.arange(1, 5) ** 2
    np.testing.assert_allclose(lengths.bincount()[1:] / len(lengths), chances / chances.sum(), atol=0.01)


@pytest.mark.parametrize("bias", [True, False])
def test_a_dense_layer_has_the_values_and_gradients_of_a_linear_one(bias):
    layer, columns = Dense(100, 90, bias), torch.randn(320, 120, requires_grad=True)
    results = []
    for forward in (Dense.forward, torch.nn.Linear.forward):
        output = forward(layer, columns[:, :100])
        results.append([output, *torch.autograd.grad(output.sin().sum(), [columns, *layer.parameters()])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@given(seeds)
def test_squashed_log_probability_matches_torch_distributions(seed):
    mean, log_std, noise = torch.tensor(np.random.default_rng(seed).uniform(-1.5, 0.5, (3, 8, 4)))
    transforms = [distributions.TanhTransform(), distributions.AffineTransform(0, 2.5)]
    reference = distributions.TransformedDistribution(distributions.Normal(mean, log_std.exp()), transforms)
    action, log_probability = squash(mean, log_std, noise, 2.5)
    torch.testing.assert_close(log_probability, reference.log_prob(action).sum(-1))


def test_squashed_log_probability_is_finite_where_tanh_saturates():
    assert squash(torch.tensor([50.0, -50.0]), torch.zeros(2), torch.zeros(2), 1)[1].isfinite()


def test_normaliser_has_the_statistics_of_all_that_it_saw():
    batches = [np.random.default_rng(n).normal(n, n, (10 * n, 3)).astype(np.float32) for n in (1, 5, 2)]
    normaliser = Normaliser(3)
    for batch in batches:
        normaliser.update(torch.from_numpy(batch))
    np.testing.assert_allclose(normaliser.mean, np.concatenate(batches).mean(0), rtol=1e-5)
    np.testing.assert_allclose(normaliser.variance, np.concatenate(batches).var(0), rtol=1e-5)


@given(seeds, st.integers(1, 4))
def test_replay_rows_are_n_step_returns_that_stop_at_every_kind_of_ending(seed, n_step):
    random, gamma, length, kept = np.random.default_rng(seed), 0.5, 15, 8
    reward, ending = (
        random.random(length),
        random.choice(["", "", "", "fell", "timed out", "blew up"], length),
    )
    replay = Replay(Spaces(1, 1, 1, 1.0), 1, kept, n_step, gamma, torch.device("cpu"))
    for tick, how in enumerate(ending):
        flags = (
            torch.tensor([bool(x)])
            for x in (how in ("fell", "blew up"), how == "timed out", how != "blew up")
        )
        terminated, truncated, valid = flags
        now, earned = torch.tensor([[float(tick)]]), torch.tensor([reward[tick]]).float()
        replay.add(now, now, Step(now, earned, terminated, truncated, now + 0.5, valid))
    for start, _, final, total, discount, weight in replay.state_dict()["rows"][:, 0].tolist():
        start = end = int(start)
        assert start >= length - kept
        assert weight == (ending[start] != "blew up")
        while not ending[end] and end + 1 < min(start + n_step, length) and ending[end + 1] != "blew up":
            end += 1
        if weight:
            assert final == end + 0.5
            assert total == pytest.approx(
                sum(gamma ** (k - start) * reward[k] for k in range(start, end + 1))
            )
            assert discount == (0 if ending[end] == "fell" else gamma ** (end + 1 - start))


def test_optimiser_is_clipped_adam_and_skips_a_non_finite_gradient():
    ours, theirs = (torch.nn.Parameter(torch.tensor([1.0, -2.0])) for _ in range(2))
    optimiser = Optimiser([ours], 0.1, max_norm=3.0)
    reference = torch.optim.Adam([theirs], 0.1, (0.9, 0.95))
    for scale in (10, float("nan"), 0.1, float("inf"), 2):
        optimiser.step(scale * ours.square().sum())
        if np.isfinite(scale):
            theirs.grad = 2 * scale * theirs.detach()
            torch.nn.utils.clip_grad_norm_(theirs, 3.0)
            reference.step()
    torch.testing.assert_close(ours, theirs)
    assert optimiser.skipped == 2


@given(seeds)
def test_rotations_match_scipy(seed):
    random = np.random.default_rng(seed)
    first, second, vector = (
        Rotation.random(4, rng=random),
        Rotation.random(4, rng=random),
        random.normal(size=3),
    )
    a, b = (torch.tensor(each.as_quat(scalar_first=True)) for each in (first, second))
    v = torch.tensor(vector)
    np.testing.assert_allclose(rotations.rotate(rotations.multiply(a, b), v), (first * second).apply(vector))
    np.testing.assert_allclose(rotations.unrotate(a, v), first.inv().apply(vector))
    np.testing.assert_allclose(rotations.down(a), first.inv().apply([0, 0, -1]), atol=1e-12)
