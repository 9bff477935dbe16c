"""Densities that are zero where a condition fails, under the default gradient sampler."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import mcmc
from samplers.proposals import integrators, reflection
from tests.support.compiler_checks import compile_density
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score, compute_z_score
from tests.support.kernels import load_hamiltonian_mutant

UPPER = np.linspace(0.5, 3, 50)


def compute_prior_by_return(x):
    for value, upper in zip(x, UPPER, strict=True):
        if value < 0 or value > upper:
            return -np.inf
    return 0.0


def compute_prior_by_flag(x):
    is_inside = True
    for i in range(len(x)):
        if not 0 < x[i] < UPPER[i]:
            is_inside = False
    return 0.0 if is_inside else -np.inf


def compute_prior_by_sum(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0:
            total += -np.inf
        elif x[i] > UPPER[i]:
            total = -np.inf
    return total


def compute_prior_by_list(x):
    return 0.0 if all([0 < value < upper for value, upper in zip(x, UPPER, strict=True)]) else -np.inf


def compute_prior_by_where(x):
    return np.where((x > 0) & (x < UPPER), 0.0, -np.inf).sum()


def compute_prior_by_reduction(x):
    return -1e30 if np.any(x < 0) or not np.all(x <= UPPER) else 0.0


def make_sourceless_prior():
    namespace = {"np": np, "UPPER": UPPER}
    source = "def compute_term(x, upper):\n return 0.0 if 0 < x < upper else -np.inf\n"
    exec(source + "def compute_prior(x):\n return sum(compute_term(x[i], UPPER[i]) for i in range(50))", namespace)
    return namespace["compute_prior"]


@pytest.mark.parametrize(
    "compute_prior",
    [
        compute_prior_by_return,
        compute_prior_by_flag,
        compute_prior_by_sum,
        compute_prior_by_list,
        compute_prior_by_where,
        compute_prior_by_reduction,
        make_sourceless_prior(),
    ],
)
def test_fifty_bounds(compute_prior):
    def log_density(x):
        log_prior = compute_prior(x)
        if not np.isfinite(log_prior):
            return -np.inf
        return log_prior - 0.5 * np.sum(x**2)

    target = compile_density(log_density, 50)
    assert_array_equal(target.bounds, [np.zeros(50), UPPER])
    x = np.tile(UPPER / 2, (100, 1)) + np.vstack([np.diag(UPPER), -np.diag(UPPER)]) * 0.51
    assert (target(x)[0] == -np.inf).all()
    idata = mcmc.sample(log_density, init=UPPER / 2, seed=1)
    assert idata.attrs["route"] == "traced"
    assert not idata.sample_stats["diverging"].any()
    assert idata.sample_stats["n_steps"].mean() < 30
    x = idata.posterior["x"].to_numpy()
    distribution = scipy.stats.truncnorm(0, UPPER)
    assert max(compute_z_score(x[..., i], mean) for i, mean in enumerate(distribution.mean())) < MAX_Z_SCORE


@pytest.mark.parametrize(
    "is_inside",
    [
        lambda x: x[0] > 0 or x[1] > 0,
        lambda x: not (x[0] < 0 and x[1] < 0),
        lambda x: np.any(x > 0),
        lambda x: (x > 0)[0] or True,
        lambda x: x[0] > 0 if x[1] > 0 else x[0] < 0,
        lambda x: np.sum(x < 0) < 2,
    ],
)
def test_a_condition_that_is_not_necessary_gives_no_bound(is_inside):
    assert np.isinf(compile_density(lambda x: 0.0 if is_inside(x) else -np.inf, 2).bounds).all()


@pytest.mark.parametrize("log_zero", [-np.inf, -1e30])
def test_a_boundary_in_one_component_of_a_mixture_gives_no_bound(log_zero):
    def log_density(x):
        first_component = log_zero if x[0] < 0 else -x[0]
        return (
            np.logaddexp(first_component, -(x[0] ** 2))
            if np.isinf(log_zero) or np.isfinite(first_component)
            else -np.inf
        )

    target = compile_density(log_density, 1)
    assert np.isinf(target.bounds).all()
    assert_allclose(np.ravel(target(np.array([[-2.0]]))[1]), 4)


def compute_ball_logp(x):
    return 0.0 if np.sum(x**2) < 1 else -np.inf


def compute_ordered_logp(x):
    return -0.5 * np.sum(x**2) if np.all(np.diff(x) > 0) else -np.inf


def compute_half_plane_logp(x):
    """Its first coordinate is skew normal."""
    if x[1] < 0:
        return -np.inf
    return -0.5 * x[0] ** 2 - 0.5 * (x[1] - 3 * x[0]) ** 2


@pytest.mark.parametrize(
    ("log_density", "start", "statistic", "distribution"),
    [
        (compute_ball_logp, np.zeros(10), lambda x: np.sum(x**2, -1) ** 5, scipy.stats.uniform()),
        (compute_ordered_logp, np.arange(6.0) / 6, lambda x: scipy.stats.norm.cdf(x[..., 1]), scipy.stats.beta(2, 5)),
        (compute_half_plane_logp, [1.0, 1.0], lambda x: x[..., 0], scipy.stats.skewnorm(3)),
        (lambda x: -np.inf if x.min() < 0 else -x.sum(), np.ones(4), lambda x: x[..., 0], scipy.stats.expon()),
    ],
)
def test_other_boundaries(log_density, start, statistic, distribution):
    idata = mcmc.sample(log_density, init=start, seed=1)
    assert idata.sample_stats["bounces"].mean() > 0.1
    assert idata.sample_stats["n_steps"].mean() < 200
    assert compute_quantile_z_score(statistic(idata.posterior["x"].to_numpy()), distribution) < MAX_Z_SCORE


def test_an_incorrect_reflection_is_detected(tmp_path):
    mutant = load_hamiltonian_mutant([reflection, integrators], "-2 * projection", "-1.5 * projection", tmp_path)
    idata = mcmc.sample(
        compute_half_plane_logp,
        init=[1.0, 1.0],
        sampler=mcmc.MetropolisHastings(mutant.Hamiltonian()),
        draws=2000,
        seed=1,
    )
    assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.skewnorm(3)) > MAX_Z_SCORE


def test_pairs_meet_near_a_boundary():
    idata = mcmc.sample(compute_half_plane_logp, init=[1.0, 1.0], seed=1)
    assert mcmc.convergence(idata, compute_half_plane_logp, seed=1).burn_in < 100
