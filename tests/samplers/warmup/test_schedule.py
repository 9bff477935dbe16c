"""Warm-up on targets that each have one difficult property."""

import numpy as np
import pytest
import scipy.stats

import mcmc
from mcmc import stats
from tests.support.example_models import RANDOM_WALK, make_bimodal_logp
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_quantile_z_score, compute_z_score

parametrize_samplers = pytest.mark.parametrize("sampler", [None, RANDOM_WALK], ids=["hmc", "walk"])


@parametrize_samplers
def test_scales_that_span_sixteen_orders_of_magnitude(sampler):
    scales = np.logspace(-8, 8, 5)
    idata = mcmc.sample(lambda x: compute_normal_logp(x / scales - 3), init=np.zeros(5), sampler=sampler, seed=1)
    x = idata.posterior["x"]
    for index, scale in enumerate(scales):
        assert compute_quantile_z_score(x[..., index], scipy.stats.norm(3 * scale, scale)) < MAX_Z_SCORE


@parametrize_samplers
@pytest.mark.parametrize("seed", range(4))
def test_regression_on_an_uncentred_predictor(sampler, seed):
    # The coefficients' correlation is -0.99999, and chains that inflate sigma mix slowly along a long ridge.
    year = np.arange(1980.0, 2020)
    y = 5000 + 0.3 * year + np.random.default_rng(0).normal(size=40)
    model = mcmc.Model(
        lambda a, b, sigma: stats.norm.logpdf(y, a + b * year, sigma).sum() - np.log(sigma),
        {"a": mcmc.real(), "b": mcmc.real(), "sigma": mcmc.positive()},
    )
    fit = scipy.stats.linregress(year, y)
    posterior = mcmc.sample(model, sampler=sampler, seed=seed).posterior
    assert compute_quantile_z_score(posterior["b"], scipy.stats.t(38, fit.slope, fit.stderr)) < MAX_Z_SCORE


@pytest.mark.parametrize("seed", range(3))
def test_poisson_regression_from_extremely_low_initial_densities(seed):
    x = np.array([0.0, 50.0])
    model = mcmc.Model(lambda b: np.sum(40 * (b[0] + b[1] * x) - np.exp(b[0] + b[1] * x)), {"b": mcmc.real(2)})
    b = mcmc.sample(model, seed=seed).posterior["b"].to_numpy()
    assert compute_quantile_z_score(b[..., 0] + 50 * b[..., 1], scipy.stats.loggamma(40)) < MAX_Z_SCORE


def test_a_small_support_is_found():
    model = mcmc.Model(lambda x: np.where(np.all(np.abs(x - 1) < 0.2), 0.0, -np.inf), {"x": mcmc.real(2)})
    x = mcmc.sample(model, seed=1).posterior["x"]
    assert compute_quantile_z_score(x[..., 0], scipy.stats.uniform(0.8, 0.4)) < MAX_Z_SCORE


@parametrize_samplers
@pytest.mark.parametrize("distant_chain_count", [1, 8, 15])
@pytest.mark.parametrize("weight, centre, scale", [(1, 30, 1), (1e-3, 30, 1), (1, 1e5, 1e3), (1, 30, 1e-3)], ids=str)
def test_a_mode_with_mass_keeps_its_chains_and_the_run_warns(weight, centre, scale, distant_chain_count, sampler):
    init = np.zeros((16, 4))
    init[:distant_chain_count] = centre
    with pytest.warns(mcmc.ConvergenceWarning):
        idata = mcmc.sample(make_bimodal_logp(weight, centre, scale), init=init, sampler=sampler, draws=300, seed=1)
    assert "discarded" not in idata
    assert np.sum(idata.posterior["x"].mean(("draw", "x_dim_0")) > centre / 2) == distant_chain_count


@parametrize_samplers
@pytest.mark.parametrize("distant_chain_count", [1, 15])
def test_a_mode_without_mass_is_discarded_and_recorded(distant_chain_count, sampler):
    init = np.zeros((16, 4))
    init[:distant_chain_count] = 30
    idata = mcmc.sample(make_bimodal_logp(1e-15, 30, 1), init=init, sampler=sampler, seed=1)
    assert compute_z_score(idata.posterior["x"][..., 0], 0) < MAX_Z_SCORE
    assert idata["discarded"]["x"].shape == (distant_chain_count, 4)
    assert np.all(np.abs(idata["discarded"]["x"] - 30) < 6)


@pytest.mark.parametrize("start", [1e-10, 1e-15, 1e-20])
@pytest.mark.parametrize("seed", range(3))
def test_warm_up_from_a_linear_tail_takes_less_than_twice_as_long(start, seed):
    # At a very negative log scale, the gradient varies only in its last digits.
    model = mcmc.Model(
        lambda s, z: compute_normal_logp(z) - s - s * s * z @ z, {"s": mcmc.positive(), "z": mcmc.real(30)}
    )
    baseline, tail = (mcmc.sample(model, init={"s": s, "z": np.zeros(30)}, seed=seed) for s in (0.1, start))
    assert tail.attrs["tuning_steps"] < 2 * baseline.attrs["tuning_steps"]
    grid = np.linspace(0, 2, 20_001)
    expected_mean = np.average(grid, weights=np.exp(-grid) * (1 + 2 * grid**2) ** -15.0)
    assert compute_z_score(tail.posterior["s"], expected_mean) < MAX_Z_SCORE


@pytest.mark.parametrize("sampler", [None, mcmc.MetropolisHastings(mcmc.Barker())], ids=["hmc", "barker"])
@pytest.mark.parametrize(
    "mean, sd, offset",
    [
        ([3e-17, 2459000.1, 0], [1e-18, 1e-4, 1], 0),
        ([3e-17, 2459000.1, 0], [1e-18, 1e-4, 1], [0, 0.5, 3]),
        ([1e30, 1, 5e-40], [1e20, 1e-9, 1e-42], 0),
        ([0, 0, 0], [1e-30, 1, 1e30], 1e-9),
    ],
)
def test_mixed_scales_from_a_start_with_an_uninformative_gradient(mean, sd, offset, sampler):
    mean = np.array(mean, float)
    sd = np.array(sd)
    idata = mcmc.sample(
        lambda x: compute_normal_logp((x - mean) / sd), init=mean + sd * offset, sampler=sampler, seed=1
    )
    z = (idata.posterior["x"].to_numpy() - mean) / sd
    assert idata.attrs["verdict"] == "passed"
    assert max(compute_quantile_z_score(z[..., i], scipy.stats.norm()) for i in range(3)) < MAX_Z_SCORE


@parametrize_samplers
def test_a_constant_penalty_above_the_start_does_not_trap_chains(sampler):
    idata = mcmc.sample(
        lambda x: np.where(x[0] < 0, -1e3, compute_normal_logp(x)), init=[100.0, 100.0], sampler=sampler, seed=1
    )
    assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.halfnorm()) < MAX_Z_SCORE


def test_a_constant_penalty_above_the_posterior_is_not_zero_density():
    with pytest.warns(mcmc.ConvergenceWarning):
        idata = mcmc.sample(lambda x: np.where(x[0] < 0, -1e6, compute_normal_logp(x) - 2e6), init=[1.0, 1.0], seed=1)
    assert np.all(idata.sample_stats["lp"] == -1e6)
