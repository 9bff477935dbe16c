"""The distributions and SciPy's special functions inside `numba.njit` code."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.special import gammaln

from mcmc import stats
from mcmc.stats import poisson
from tests.support.distributions import CONTINUOUS, UNIVARIATE, make_argument_grid

PRIOR = stats.gamma(2, scale=3)
PRIORS = stats.norm([0, 1, 2], 2)
LOGSF = stats.t.logsf


def assert_jitted_matches_python(function, *args):
    actual_results = numba.njit(function)(*args)
    expected_results = function(*args)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert np.shape(actual) == np.shape(expected)
        assert isinstance(actual, float) == isinstance(expected, float)
        assert_allclose(actual, expected, rtol=1e-12, atol=1e-13)


def test_every_univariate_density_compiles():
    namespace = {"stats": stats}
    calls = [
        f"stats.{name}.{'logpdf' if name in CONTINUOUS else 'logpmf'}(*x[{i}][:{make_argument_grid(name).shape[1]}])"
        for i, name in enumerate(UNIVARIATE)
    ]
    exec(f"def evaluate_all(x): return {', '.join(calls)}", namespace)
    jitted = numba.njit(namespace["evaluate_all"])
    rng = np.random.default_rng(0)
    grids = [np.pad(grid, [(0, 0), (0, 5 - grid.shape[1])]) for grid in map(make_argument_grid, UNIVARIATE)]
    for _ in range(60):
        x = tuple(tuple(rng.choice(grid).tolist()) for grid in grids)
        assert_allclose(jitted(x), namespace["evaluate_all"](x), rtol=1e-12, atol=1e-13)


def test_keywords_broadcasting_and_types():
    def function(y, mu, counts, flags):
        return (
            stats.norm.logpdf(y, mu, 2),
            stats.norm.logcdf(scale=mu[1, 0], x=y[::-2]),
            stats.weibull_min.sf(y[0], c=1.5),
            poisson.logpmf(counts, mu.T[:, :1]),
            stats.bernoulli_logit.logpmf(flags, mu),
            stats.gamma.logsf([1.0, 800.0], (2, 3), scale=np.asarray(0.5)),
            stats.expon.logpdf(y[:0]),
            PRIOR.logpdf(y),
            PRIORS.logpdf(y[:3]),
            LOGSF(y, 4),
        )

    y = np.linspace(-1, 9, 19, dtype=np.float32)
    assert_jitted_matches_python(function, y, np.array([[0.5], [1.0], [7.0]]), np.arange(8, dtype=np.uint8), y > 2)


def test_freezing_inside_compiled_code():
    def function(y, scale):
        lifetime = stats.gamma(2, scale=scale * y)
        return lifetime.logpdf(y[0]), lifetime.logsf(y), stats.norm().cdf(scale), stats.dirichlet(y).pdf(y / y.sum())

    assert_jitted_matches_python(function, np.array([1.0, 4.0]), 0.5)


def test_multivariate_densities_compile():
    def function(x, cov, p):
        return (
            stats.multivariate_normal.logpdf(x, cov=cov),
            stats.multivariate_normal.logpdf(x[0], x[1], 2.0),
            stats.multivariate_normal_cholesky.logpdf(x[:1], None, np.eye(2)).sum(),
            stats.dirichlet.logpdf(p, [1.0, 2.0, 3.0]),
            stats.multinomial.logpmf((1, 0, 2), 3, p),
            stats.categorical.logpmf(np.arange(3), p),
            stats.categorical_logit.logpmf(1, x),
            stats.lkj_cholesky.logpdf(np.eye(3), eta=2),
        )

    assert_jitted_matches_python(
        function, np.arange(8.0).reshape(4, 2), np.array([[2, 0.5], [0.5, 1]]), np.array([0.2, 0.3, 0.5])
    )


def test_special_functions_compile():
    def function(x):
        return gammaln(x), special.expit(x[1]), special.xlogy(0, x), special.log_ndtr(-x), special.betainc(x, 2, 0.3)

    assert_jitted_matches_python(function, np.array([0.0, 0.7, 50.0]))


@pytest.mark.parametrize("method", [stats.norm.logpdf, stats.multivariate_normal.logpdf])
def test_incompatible_shapes_raise(method):
    with pytest.raises(ValueError, match="together"):
        numba.njit(lambda x, mean: method(x, mean))(np.ones(3), np.ones(2))


def test_process_specific_calls_are_excluded_from_the_disk_cache():
    with pytest.warns(numba.NumbaWarning, match="Cannot cache"):
        assert numba.njit(cache=True)(lambda a: stats.gamma.logpdf(1.0, a))(1.0) == -1
