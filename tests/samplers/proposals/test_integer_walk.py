"""Integer parameters, alone and beside continuous ones, against posteriors that are summed exactly."""

import itertools

import numpy as np
import pytest
import scipy.stats
from scipy.special import gammaln, softmax

import mcmc
from tests.support.helpers import MAX_Z_SCORE, compute_z_score

TIMES = np.arange(30)
COUNTS = np.random.default_rng(0).poisson(np.where(TIMES < 12, 4.0, 2.0))


def compute_masked_logp(k, rates):
    rate = np.where(k > TIMES, rates[0], rates[1])
    return np.sum(COUNTS * np.log(rate) - rate) - rates.sum()


def compute_sliced_logp(k, rates):
    early = COUNTS[:k]
    late = COUNTS[k:]
    return early.sum() * np.log(rates[0]) + late.sum() * np.log(rates[1]) - rates @ [len(early) + 1, len(late) + 1]


def compute_cdf_z_score(values, support, probabilities):
    """Return the largest z-score of the empirical cdf of `values`, where the exact cdf is between 0.02 and 0.98."""
    cdf = np.cumsum(probabilities)
    return max(compute_z_score(values <= k, p) for k, p in zip(support, cdf, strict=True) if 0.02 < p < 0.98)


@pytest.mark.parametrize(
    "log_density, route",
    [(compute_masked_logp, "traced"), (compute_sliced_logp, "traced"), (compute_sliced_logp, "python")],
)
def test_a_change_point_matches_its_exact_posterior(log_density, route):
    change_points = np.arange(1, 30)
    shapes = 1 + np.array([[COUNTS[:k].sum(), COUNTS[k:].sum()] for k in change_points])
    exposures = 1 + np.column_stack([change_points, 30 - change_points])
    probabilities = softmax(np.sum(gammaln(shapes) - shapes * np.log(exposures), axis=1))

    model = mcmc.Model(log_density, {"k": mcmc.integer(1, 29), "rates": mcmc.positive(2)})
    idata = mcmc.sample(model, seed=1, route=route)
    k, rates = (idata["posterior"][name].to_numpy() for name in ("k", "rates"))
    assert idata["posterior"].attrs["route"] == route
    assert k.dtype.kind == idata["warmup_posterior"]["k"].dtype.kind == "i"
    assert rates.dtype == float
    assert compute_cdf_z_score(k, change_points, probabilities) < MAX_Z_SCORE
    for i in range(2):
        assert compute_z_score(rates[..., i], probabilities @ (shapes / exposures)[:, i]) < MAX_Z_SCORE
        assert (
            compute_z_score(k * rates[..., i], probabilities * change_points @ (shapes / exposures)[:, i]) < MAX_Z_SCORE
        )
    # An off-by-one error is detectable.
    assert compute_z_score(k + 1 == change_points[probabilities.argmax()], probabilities.max()) > MAX_Z_SCORE


@pytest.mark.parametrize("route", ["traced", "python"])
@pytest.mark.parametrize(
    "lower, upper, log_density, distribution",
    [
        (-2, 3, lambda k: 0.0 * k, scipy.stats.randint(-2, 4)),
        (0, np.inf, lambda k: k * np.log(3) - gammaln(k + 1), scipy.stats.poisson(3)),
        (0, np.inf, lambda k: k * np.log(5000) - gammaln(k + 1), scipy.stats.poisson(5000)),
        (-np.inf, np.inf, lambda k: -0.3 * np.abs(k + 40), scipy.stats.dlaplace(0.3, loc=-40)),
    ],
    ids=["both bounds included", "small counts", "large counts", "no bounds"],
)
def test_one_integer(lower, upper, log_density, distribution, route):
    k = mcmc.sample(mcmc.Model(log_density, {"k": mcmc.integer(lower, upper)}), route=route, seed=1)["posterior"]["k"]
    assert k.dtype.kind == "i"
    assert lower <= k.min()
    assert k.max() <= upper
    support = np.unique(distribution.ppf([0.05, 0.25, 0.5, 0.75]))
    assert max(compute_z_score(k <= value, distribution.cdf(value)) for value in support) < MAX_Z_SCORE


def test_a_binary_vector_matches_the_sum_over_its_states():
    field = np.array([0.5, -1.0, 0.0, 1.5, -0.5])

    def log_density(z):
        return field @ z + 0.8 * np.sum(z[1:] * z[:-1])

    states = np.array(list(itertools.product([0, 1], repeat=5)))
    probabilities = softmax([log_density(z) for z in states])
    model = mcmc.Model(log_density, {"z": mcmc.integer(0, 1, 5)})
    idata = mcmc.sample(model, seed=1)
    z = idata["posterior"]["z"].to_numpy()
    for i, j in itertools.combinations_with_replacement(range(5), 2):
        assert compute_z_score(z[..., i] * z[..., j], probabilities @ (states[:, i] * states[:, j])) < MAX_Z_SCORE
    assert mcmc.convergence(idata, model, seed=1).burn_in is not None


def test_an_integer_whose_posterior_is_one_point():
    model = mcmc.Model(
        lambda k, x: -100.0 * (k - 3) ** 2 - 0.5 * (x - k) ** 2, {"k": mcmc.integer(0, 9), "x": mcmc.real()}
    )
    posterior = mcmc.sample(model, seed=1)["posterior"]
    assert np.all(posterior["k"] == 3)
    assert compute_z_score(posterior["x"], 3) < MAX_Z_SCORE


def test_the_density_receives_integers_and_only_within_their_bounds():
    weights = [1.0, 2.0, 5.0]

    def log_density(k):
        assert 0 <= k <= 2
        return np.log(weights[k])

    k = mcmc.sample(mcmc.Model(log_density, {"k": mcmc.integer(0, 2)}), route="python", seed=1)["posterior"]["k"]
    assert compute_cdf_z_score(k, range(3), np.divide(weights, 8)) < MAX_Z_SCORE


@pytest.mark.parametrize("bounds", [(3, 1), (0.5, 4), (0, np.nan)])
def test_invalid_bounds_are_rejected(bounds):
    with pytest.raises(ValueError, match=r"integers|lower < upper"):
        mcmc.integer(*bounds)


@pytest.mark.parametrize("start", [1.5, 10])
def test_invalid_initial_values_are_rejected(start):
    with pytest.raises(ValueError, match="init gives k"):
        mcmc.sample(mcmc.Model(lambda k: -1.0 * k, {"k": mcmc.integer(0, 9)}), init={"k": start})


def test_integers_that_cannot_move_one_at_a_time_warn():
    model = mcmc.Model(lambda k: np.where(k.sum() == 10, 0.0, -np.inf), {"k": mcmc.integer(0, 10, 2)})
    with pytest.warns(mcmc.ConvergenceWarning, match="tied together"):
        mcmc.sample(model, init={"k": [5, 5]}, seed=1)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda k: np.where(k.sum() == 10, 0.0, -1e6),
        lambda k: np.where(k.sum() == 10, 0.0, -1e30) - 0.1 * k[0],
        lambda k: -1e4 * (k.sum() - 10) ** 2,
        lambda k: -1e4 * (2 * k[0] + 3 * k[1] != 25) - 0.1 * k.sum(),
    ],
    ids=["constant", "huge", "quadratic", "additive"],
)
def test_integers_constrained_by_a_finite_penalty_warn(log_density):
    with pytest.warns(mcmc.ConvergenceWarning, match="tied together"):
        mcmc.sample(mcmc.Model(log_density, {"k": mcmc.integer(0, 10, 2)}), init={"k": [5, 5]}, seed=1)


@pytest.mark.parametrize("upper, mode", [(9, [3]), (9, [0, 4, 9]), (1, [0, 1])])
def test_point_mass_integers_pass_when_the_acceptance_rate_underflows(upper, mode):
    model = mcmc.Model(
        lambda k, x: -5000.0 * np.sum((k - np.array(mode)) ** 2) - 0.5 * x**2,
        {"k": mcmc.integer(0, upper, len(mode)), "x": mcmc.real()},
    )
    idata = mcmc.sample(model, seed=1)
    assert idata.attrs["verdict"] == "passed"
    assert np.all(idata.posterior["k"].to_numpy() == mode)


def test_an_integer_whose_proposals_are_all_outside_its_support_warns():
    model = mcmc.Model(lambda k: 0.0 * k, {"k": mcmc.integer(0, 9)})
    proposal = mcmc.Proposal(lambda x, rng: x + rng.choice([-20, 20]), symmetric=True, compile=False)
    with pytest.warns(mcmc.ConvergenceWarning, match="zero density"):
        mcmc.sample(model, init={"k": 5}, sampler=mcmc.Metropolis(proposal), tune=0, draws=50, seed=1)
