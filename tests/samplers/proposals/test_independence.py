"""The default sampler for densities with no gradient, and its estimators."""

import os

import numpy as np
import pytest

import mcmc
from benchmarks.accuracy import compute_error_limit, compute_errors, count_comparisons
from benchmarks.posteriors import POSTERIORS
from benchmarks.summaries import compute_min_ess, split_scalars
from samplers.estimation import student_mixture
from samplers.estimation.window import Window
from tests.support.helpers import MAX_Z_SCORE, compute_z_score

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
needs_posteriordb = pytest.mark.skipif("POSTERIORDB" not in os.environ, reason="POSTERIORDB is not set")

POSTERIOR_NAMES = ["schools", "kidiq", "wells", "earnings", "diamonds"]
DEFAULT_SAMPLER = mcmc.MetropolisHastings(mcmc.Independence(with_walk=True))
MEAN = np.array([1.0, -200.0, 0.03])
SCALES = np.array([1.0, 30.0, 0.1])
COVARIANCE = np.array([[1, 0.9, -0.3], [0.9, 1, 0], [-0.3, 0, 1]]) * np.outer(SCALES, SCALES)
PRECISION = np.linalg.inv(COVARIANCE)


def compute_correlated_logp(x):
    return -0.5 * np.sum((x - MEAN) @ PRECISION * (x - MEAN), axis=-1)


def make_window(x, log_density):
    """`x` has the axes (chain, draw, coordinate)."""
    return Window.from_draws(x, log_density(x), x.shape[2], x.shape[0] * x.shape[1])


def simulate_short_walks(centre):
    return centre + 1e-3 * np.random.default_rng(0).normal(size=(16, 50, len(centre))).cumsum(axis=1)


@needs_posteriordb
@pytest.mark.parametrize(("name", "route"), [*((name, "traced") for name in POSTERIOR_NAMES), ("earnings", "python")])
def test_accurate_from_default_starts(name, route):
    idata = mcmc.sample(POSTERIORS[name](), sampler=DEFAULT_SAMPLER if route == "traced" else None, route=route, seed=0)
    assert idata.attrs["sampler"] == repr(DEFAULT_SAMPLER)
    comparison_count = sum(map(count_comparisons, [*POSTERIOR_NAMES, "earnings"]))
    assert max(compute_errors(name, idata).values()) <= compute_error_limit(comparison_count)


def test_few_evaluations_from_a_small_ball():
    """A perfectly tuned random walk needs about 10 evaluations for each effective draw."""
    calls = []

    def compute_recorded_logp(x):
        calls.append(x)
        return compute_correlated_logp(x)

    init = MEAN + 1e-4 * np.random.default_rng(0).normal(size=(16, 3))
    idata = mcmc.sample(compute_recorded_logp, init=init, draws=500, route="python", seed=0)
    assert idata.attrs["sampler"] == repr(DEFAULT_SAMPLER)
    assert compute_min_ess(split_scalars(idata.posterior, ["x"])) > 4000
    assert len(calls) < 15_000


def test_a_parameter_that_only_its_bounds_determine():
    def log_density(x):
        return np.where(abs(x[0]) < 1, -0.5 * ((x[0] / 1000) ** 2 + x[1] ** 2), -np.inf)

    idata = mcmc.sample(log_density, init=[0.0, 0.0], sampler=DEFAULT_SAMPLER, draws=1000, seed=0)
    x = idata.posterior["x"].to_numpy()
    assert compute_min_ess(split_scalars(idata.posterior, ["x"])) > 2000
    assert max(compute_z_score(x[..., 0] ** 2, 1 / 3), compute_z_score(x[..., 1] ** 2, 1)) < MAX_Z_SCORE


def test_quadratic_recovers_a_normal_from_a_tiny_ball():
    fit = make_window(simulate_short_walks(MEAN + SCALES), compute_correlated_logp).quadratic
    np.testing.assert_allclose((fit.mean - MEAN) / SCALES, 0, atol=1e-6)
    np.testing.assert_allclose((fit.covariance - COVARIANCE) / np.outer(SCALES, SCALES), 0, atol=1e-6)


def test_quadratic_limits_the_width_of_a_flat_direction():
    x = simulate_short_walks(np.zeros(2))
    widths = np.sqrt(np.diag(make_window(x, lambda x: -0.5 * x[..., 0] ** 2).quadratic.covariance))
    assert widths[0] == pytest.approx(1)
    assert widths[1] < 1


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: -np.sum((x**2 - 1) ** 2, axis=-1),
        lambda x: x[..., 0] ** 2 - x[..., 1] ** 2,
        lambda x: np.sum(np.cos(5 * x), axis=-1),
        lambda x: -1e-4 * np.sum(x**2, axis=-1),
    ],
    ids=["multimodal", "saddle", "oscillating", "bounded"],
)
def test_quadratic_rejects_non_normal_densities(log_density):
    x = np.random.default_rng(0).uniform(-1.5, 1.5, size=(16, 50, 2))
    assert make_window(x, log_density).quadratic is None


def test_mixture_finds_two_components():
    rng = np.random.default_rng(0)
    centres = np.array([[-4.0, 0.0], [4.0, 3.0]])
    x = centres[(rng.random((16, 90)) < 0.7).astype(int)] + rng.normal(size=(16, 90, 2))

    def log_density(x):
        return np.logaddexp.reduce(np.log([0.3, 0.7]) - 0.5 * np.sum((x[..., None, :] - centres) ** 2, axis=-1), -1)

    components = student_mixture.fit_mixture(make_window(x, log_density))
    # A component and its wide copy share a mean.
    means, mean_indices = np.unique([component.mean for component in components], axis=0, return_inverse=True)
    np.testing.assert_allclose(means, centres, atol=0.2)
    np.testing.assert_allclose(
        np.bincount(mean_indices.ravel(), [component.weight for component in components]), [0.3, 0.7], atol=0.05
    )


def test_mixture_fits_one_component_to_a_normal():
    x = np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, size=(16, 90))
    means = np.unique(
        [component.mean for component in student_mixture.fit_mixture(make_window(x, compute_correlated_logp))], axis=0
    )
    np.testing.assert_allclose(means, [MEAN])


DEGENERATE_CASES = {
    "constant": lambda x: 0 * x,
    "constant but distinct": lambda x: 0 * x + x[:, :1],
    "one constant coordinate": lambda x: x * [1, 0, 1],
    "on a line": lambda x: x[..., :1] * [1, 2, 3],
    "one outlier": lambda x: x * (x == x.max()),
    "one draw": lambda x: x[:1, :1],
    "one chain": lambda x: x[:1],
    "huge": lambda x: 1e200 * x,
    "tiny": lambda x: 1e-200 * x,
}
FITTABLE_CASES = {"constant but distinct", "on a line", "one chain"}
"""Every coordinate has a positive, finite variance."""


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("case", DEGENERATE_CASES)
def test_degenerate_windows_give_a_fit_only_if_every_coordinate_varies(case, is_flat):
    x = np.random.default_rng(0).normal(size=(16, 50, 3))
    logp = np.zeros(x.shape[:2]) if is_flat else -np.sum(x**2, axis=-1)
    window = make_window(DEGENERATE_CASES[case](x), lambda y: logp[: len(y), : y.shape[1]])
    components = student_mixture.fit_mixture(window)
    assert (components is not None) == (case in FITTABLE_CASES)
    for component in components or []:
        assert np.isfinite([component.log_peak, *component.mean, *np.linalg.inv(component.cholesky).ravel()]).all()
    assert window.quadratic is None or np.isfinite(window.quadratic.covariance).all()
