"""Finite penalties for "outside the prior", under the default gradient sampler."""

import numpy as np
import pytest
import scipy.stats

import mcmc
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.proposals import hamiltonian
from tests.support.compiler_checks import compile_density
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_quantile_z_score, compute_z_score
from tests.support.kernels import prepare_engine

PENALTIES = np.array([-1e4, -1e5])


def is_outside(x):
    return (x[0] < 0) | (x[0] > x[1])


def compute_penalized_logp(x, penalty):
    if x[0] < 0 or x[0] > x[1]:
        return penalty
    return compute_normal_logp(x)


def assert_is_ordered_half_normal(x):
    """The larger of two half-normal values has the square of their distribution function."""
    assert np.all(x[..., 0] >= 0)
    assert np.all(x[..., 0] <= x[..., 1])
    assert compute_quantile_z_score(scipy.stats.halfnorm.cdf(x[..., 1]) ** 2, scipy.stats.uniform()) < MAX_Z_SCORE
    assert compute_quantile_z_score(scipy.stats.halfnorm.sf(x[..., 0]) ** 2, scipy.stats.uniform()) < MAX_Z_SCORE


@pytest.mark.parametrize("penalty", [-1e3, -9999, -1e6, -1e30, -(10**15), np.array(-1e30)])
def test_returned_penalty(penalty):
    idata = mcmc.sample(compute_penalized_logp, init=[0.3, 1.0], args=(penalty,), draws=4000, seed=1)
    assert idata.attrs["verdict"] == "passed"
    assert idata.sample_stats["n_steps"].mean() < 100
    assert_is_ordered_half_normal(idata.posterior["x"].to_numpy())


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: compute_normal_logp(x) - 2e6 + np.where(is_outside(x), -1e6, 0),
        lambda x: compute_penalized_logp(x, -1e3),
    ],
    ids=["added to a low likelihood", "returned"],
)
def test_penalty_with_random_initial_values(log_density):
    idata = mcmc.sample(mcmc.Model(log_density, {"x": mcmc.real(2)}), seed=1)
    assert idata.attrs["verdict"] == "passed"
    assert_is_ordered_half_normal(idata.posterior["x"].to_numpy())


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: compute_normal_logp(x) - 1e6 * is_outside(x),
        lambda x: compute_normal_logp(x) - 1e6 if is_outside(x) else compute_normal_logp(x),
        lambda x: -1e3 if is_outside(x) else compute_normal_logp(x) + 5000 - 1e5,
        lambda x: -1e6 * (1 + x[0] ** 2) if is_outside(x) else compute_normal_logp(x),
        lambda x: -0.5 * (1e6 if is_outside(x) else np.sum(x**2)),
        lambda x: compute_normal_logp(x) + np.where(x < 0, PENALTIES, 0).sum(),
        lambda x: compute_normal_logp(x) - 1e4 * np.sum(x < 0),
        lambda x: compute_normal_logp(x) if np.isfinite(-np.inf if is_outside(x) else 0.0) else -1e6,
    ],
)
def test_penalty_depth_gives_the_boundary_normal(log_density):
    depth, gradient = compile_density(log_density, 2).penalty_depth(np.array([[0.3, 1.0], [-0.2, 1.0]]))
    assert depth[0] == 0
    assert depth[1] > 0
    assert gradient[1, 0] < 0
    assert gradient[1, 1] == 0


def test_small_constants_are_not_penalties():
    assert compile_density(lambda x: np.where(x[0] < 0, -5.0, compute_normal_logp(x) - 3), 2).penalty_depth is None


def test_a_low_plateau_keeps_its_posterior_mass():
    def log_density(x):
        return np.where(abs(x[0]) > 3, -np.inf, np.where(x[0] < 0, -2e6 - 1, -2e6 - x[0]))

    x = mcmc.sample(log_density, init=[0.3], seed=1).posterior["x"][..., 0]
    assert compute_z_score(x < 0, 3 / (3 + np.e - np.exp(-2))) < MAX_Z_SCORE


@pytest.mark.parametrize("step_size", [0.5, 3.0], ids=["stable", "with retries"])
def test_reflection_leaves_the_target_invariant(step_size):
    x = np.sort(np.abs(np.random.default_rng(0).normal(size=(20_000, 2))))
    engine, chains, kernel = prepare_engine(lambda x: compute_penalized_logp(x, -1e3), x, mcmc.Hamiltonian())
    builder = kernel.source.builder
    ladder = kernel.source.ladder
    ladder[0].moves[0].settings[hamiltonian.RETRY] = True
    chains["step"] = step_size
    with engine:
        buffer = engine.advance(DrawBuffer.allocate(len(x), 1, 2), chains, builder.build_kernel(ladder), thin=60)
    final_x = buffer.values[:, 0]
    assert np.mean(final_x != x) > 0.9
    assert scipy.stats.kstest(scipy.stats.halfnorm.cdf(final_x[:, 1]) ** 2, "uniform").pvalue > 1e-4
    assert scipy.stats.kstest(scipy.stats.halfnorm.sf(final_x[:, 0]) ** 2, "uniform").pvalue > 1e-4
