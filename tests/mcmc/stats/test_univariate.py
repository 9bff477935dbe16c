"""Univariate distributions, in NumPy and compiled: compared with SciPy at edge cases, and mpmath in the tails."""

import functools
import inspect
import itertools
import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import expit

from mcmc import stats
from mcmc.compiler.ir.nodes import get_op
from tests.support.compiler_checks import assert_matches_reference, compile_density, get_optimized_nodes, make_points
from tests.support.distributions import CONTINUOUS, DISCRETE, INF, NAN, UNIVARIATE, make_argument_grid

SCIPY_EQUIVALENTS = {  # the reparameterised forms, as SciPy's distribution name and shape parameters
    "bernoulli_logit": lambda logit: ("bernoulli", expit(logit)),
    "binom_logit": lambda n, logit: ("binom", n, expit(logit)),
    "poisson_log": lambda log_mu: ("poisson", np.exp(log_mu)),
    "nbinom_mean": lambda mu, phi: ("nbinom", phi, np.where(mu < 0, NAN, phi / (phi + mu))),
    "nbinom_log": lambda log_mu, phi: ("nbinom", phi, phi / (phi + np.exp(log_mu))),
}
METHODS = [
    (name, method)
    for name in UNIVARIATE
    for method in ("logpdf", "logpmf", "logcdf", "logsf")
    if hasattr(getattr(stats, name), method)
]


@np.errstate(all="ignore")
def evaluate_scipy(name, method, x, *parameters):
    count = len(UNIVARIATE[name])
    scipy_name, *shapes = SCIPY_EQUIVALENTS.get(name, lambda *shapes: (name, *shapes))(*parameters[:count])
    frozen = getattr(scipy.stats, scipy_name)(*shapes, *parameters[count:])
    values = getattr(frozen, method)(x)
    if method in ("logpdf", "logpmf") and name != "vonmises":  # at infinity, some of SciPy's formulas give NaN
        values = np.where(np.isinf(x), -INF, values)
    return np.where(np.isnan(frozen.support()[0]), NAN, values)  # SciPy's discrete cdf can be 1 for invalid parameters


@functools.cache
def compile_method(name, method):
    """Compile the method as a function of all its arguments."""
    return compile_density(
        lambda x: getattr(getattr(stats, name), method)(*x), make_argument_grid(name).shape[1], False
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "method"), METHODS)
def test_matches_scipy_at_edge_cases(name, method):
    function = getattr(getattr(stats, name), method)
    grid = make_argument_grid(name)
    expected = evaluate_scipy(name, method, *grid.T)
    tolerances = {"rtol": 1e-11, "atol": 1e-13}
    actual = function(*grid.T)
    has_underflow = np.isinf(expected) & (actual < -30) & (actual > -INF) & (method in ("logcdf", "logsf"))
    expected[has_underflow] = actual[
        has_underflow
    ]  # SciPy took the logarithm of an underflow; such tails are checked below
    assert_allclose(actual, expected, **tolerances)
    assert_allclose([function(*row) for row in grid[::23].tolist()], expected[::23], **tolerances)
    assert_allclose(compile_method(name, method)(grid)[0], expected, **tolerances)


def compute_gamma_tails(a, x):
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)


def compute_beta_tails(a, b, x, y):
    if x > (a + 1) / (a + b + 2):
        return compute_beta_tails(b, a, y, x)[::-1]
    lower = x**a * y**b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x)
    return lower, 1 - lower


def compute_hazard_tails(hazard):
    return -mp.expm1(-hazard), mp.exp(-hazard)


def compute_symmetric_tails(x, smaller_tail):
    return (smaller_tail, 1 - smaller_tail) if x < 0 else (1 - smaller_tail, smaller_tail)


def compute_normal_mass(a, b):
    return mp.ncdf(b) - mp.ncdf(a) if a < 0 else mp.ncdf(-a) - mp.ncdf(-b)


def compute_exact_binomial(k, n, p, q):
    tails = compute_beta_tails(n - k, k + 1, q, p) if k < n else ()
    return mp.binomial(n, k) * p**k * q ** (n - k), *tails


def compute_exact_nbinom(k, n, p, q):
    return mp.binomial(k + n - 1, k) * p**n * q**k, *compute_beta_tails(n, k + 1, p, q)


def compute_exact_poisson(k, mu):
    return mu**k * mp.exp(-mu) / mp.factorial(k), *compute_gamma_tails(k + 1, mu)[::-1]


def convert_odds(ratio):
    return ratio / (1 + ratio), 1 / (1 + ratio)


def compute_exact_t(x, df):
    smaller_tail = compute_beta_tails(df / 2, mp.mpf(0.5), *convert_odds(df / x**2))[0] / 2
    return (1 + x * x / df) ** (-(df + 1) / 2) / mp.sqrt(df) / mp.beta(df / 2, 0.5), *compute_symmetric_tails(
        x, smaller_tail
    )


def compute_exact_gamma(x, a):
    return x ** (a - 1) * mp.exp(-x) / mp.gamma(a), *compute_gamma_tails(a, x)


REALS = [-1e4, -30, -0.5, 1e-9, 2, 30, 1e4]
POSITIVES = [1e-100, 1e-9, 0.5, 2, 30, 1e4]
COUNTS = [0, 1, 40, 700]
EXACT = {  # the density and the two tails, then values of each argument
    "norm": (lambda x: (mp.npdf(x), mp.ncdf(x), mp.ncdf(-x)), REALS),
    "halfnorm": (lambda x: (2 * mp.npdf(x), mp.erf(x / mp.sqrt(2)), 2 * mp.ncdf(-x)), POSITIVES),
    "lognorm": (
        lambda x, s: (mp.npdf(mp.log(x), 0, s) / x, mp.ncdf(mp.log(x) / s), mp.ncdf(-mp.log(x) / s)),
        *(POSITIVES, [0.01, 30]),
    ),
    "truncnorm": (
        lambda x, a, b: [
            v / compute_normal_mass(a, b) for v in (mp.npdf(x), compute_normal_mass(a, x), compute_normal_mass(x, b))
        ],
        *([50.5, 58], [-70, 1, 50], [60, 1e3]),
    ),
    "skewnorm": (lambda x, a: [2 * mp.npdf(x) * mp.ncdf(a * x)], REALS, [-3, 40]),
    "cauchy": (
        lambda x: (1 / mp.pi / (1 + x * x), *compute_symmetric_tails(x, mp.acot(abs(x)) / mp.pi)),
        [*REALS, -1e140, 1e299],
    ),
    "halfcauchy": (lambda x: [2 / mp.pi * v for v in (1 / (1 + x * x), mp.atan(x), mp.acot(x))], [*POSITIVES, 1e300]),
    "t": (compute_exact_t, [-1e100, -50, -0.5, 1e-9, 3], [0.01, 4.5, 599, 601, 1e5]),
    "laplace": (lambda x: (mp.exp(-abs(x)) / 2, *compute_symmetric_tails(x, mp.exp(-abs(x)) / 2)), REALS),
    "logistic": (lambda x: (mp.sech(x / 2) ** 2 / 4, *convert_odds(mp.exp(x))), REALS),
    "uniform": (lambda x: (mp.mpf(1), x, 1 - x), [1e-100, 0.5, 1 - 1e-12]),
    "loguniform": (
        lambda x, a, b: [v / mp.log(b / a) for v in (1 / x, mp.log(x / a), mp.log(b / x))],
        *([0.2, 5], [1e-200, 0.1], [7, 1e200]),
    ),
    "expon": (lambda x: (mp.exp(-x), *compute_hazard_tails(x)), POSITIVES),
    "gamma": (compute_exact_gamma, POSITIVES, [0.01, 2.5, 200]),
    "invgamma": (
        lambda x, a: (compute_exact_gamma(1 / x, a)[0] / x**2, *compute_exact_gamma(1 / x, a)[:0:-1]),
        [1e-4, 0.5, 1e100],
        [0.01, 20],
    ),
    "chi2": (
        lambda x, df: (compute_exact_gamma(x / 2, df / 2)[0] / 2, *compute_exact_gamma(x / 2, df / 2)[1:]),
        POSITIVES,
        [3],
    ),
    "beta": (
        lambda x, a, b: (x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b), *compute_beta_tails(a, b, x, 1 - x)),
        *([1e-100, 1e-4, 0.4, 1 - 1e-12], [0.1, 30], [0.5, 2000]),
    ),
    "weibull_min": (
        lambda x, c: (c * x ** (c - 1) * mp.exp(-(x**c)), *compute_hazard_tails(x**c)),
        POSITIVES,
        [0.3, 8],
    ),
    "pareto": (lambda x, b: (b / x ** (b + 1), *compute_hazard_tails(b * mp.log(x))), [1 + 1e-12, 3, 1e200], [0.1, 9]),
    "gumbel_r": (lambda x: (mp.exp(-x - mp.exp(-x)), *compute_hazard_tails(mp.exp(-x))[::-1]), REALS[1:]),
    "vonmises": (lambda x, k: [mp.exp(k * mp.cos(x)) / (2 * mp.pi * mp.besseli(0, k))], REALS, [1e-3, 2, 1e4]),
    "bernoulli": (lambda k, p: compute_exact_binomial(k, 1, p, 1 - p), [0, 1], [1e-200, 0.3, 1 - 1e-14]),
    "bernoulli_logit": (
        lambda k, x: compute_exact_binomial(k, 1, *convert_odds(mp.exp(x))),
        [0, 1],
        [-800, -40, 0.3, 40, 800],
    ),
    "binom": (lambda k, n, p: compute_exact_binomial(k, n, p, 1 - p), COUNTS, [700, 900], [1e-30, 0.3, 1 - 1e-9]),
    "binom_logit": (
        lambda k, n, x: compute_exact_binomial(k, n, *convert_odds(mp.exp(x))),
        COUNTS,
        [700],
        [-800, -4, 40],
    ),
    "poisson": (compute_exact_poisson, COUNTS, [1e-30, 2, 690]),
    "poisson_log": (lambda k, x: compute_exact_poisson(k, mp.exp(x)), COUNTS, [-300, 1, 30]),
    "nbinom": (lambda k, n, p: compute_exact_nbinom(k, n, p, 1 - p), COUNTS, [0.01, 400], [1e-9, 0.4, 1 - 1e-9]),
    "nbinom_mean": (
        lambda k, mu, n: compute_exact_nbinom(k, n, *convert_odds(n / mu)),
        COUNTS[:3],
        [1e-9, 30],
        [0.1, 5, 1e12],
    ),
    "nbinom_log": (
        lambda k, x, n: compute_exact_nbinom(k, n, *convert_odds(n / mp.exp(x))),
        COUNTS,
        [-800, 3, 30],
        [0.1, 5],
    ),
    "geom": (
        lambda k, p: (p * (1 - p) ** (k - 1), *compute_hazard_tails(-k * mp.log1p(-p))),
        COUNTS[1:],
        [1e-30, 0.3, 0.999],
    ),
    "betabinom": (
        lambda k, n, a, b: [mp.binomial(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b)],
        *(COUNTS[:3], [40, 100], [0.1, 1e12], [2, 1e12]),
    ),
}


def compute_logarithms(density, lower=1, upper=0):
    tails = (
        mp.log(tail) if tail < 0.5 else mp.log1p(-complement) for tail, complement in [(lower, upper), (upper, lower)]
    )
    return [mp.log(density), *tails]


@pytest.mark.parametrize("name", UNIVARIATE)
def test_tails_match_mpmath(name):
    compute_exact, *axes = EXACT[name]
    methods = [method for family, method in METHODS if family == name]
    grid = np.array(list(itertools.product(*axes)), float)
    loc_and_scale = np.tile([0, 1] if name in CONTINUOUS else [0], (len(grid), 1))
    with mp.workdps(50):
        table = np.array([compute_logarithms(*compute_exact(*map(mp.mpf, row))) for row in grid.tolist()], float).T
    for method, expected in zip(methods, table, strict=False):
        function = getattr(getattr(stats, name), method)
        actual = function(*grid.T), compile_method(name, method)(np.hstack([grid, loc_and_scale]))[0]
        atol = 1e-12 if method in ("logpdf", "logpmf") else 1e-300
        assert_allclose(actual, [expected] * 2, rtol=1e-11, atol=atol, err_msg=method)


def make_typical_arguments(name):
    """Return observations, the integer shape parameters, and points for the remaining parameters."""
    if name in DISCRETE:
        integer_shapes = (6,) if name in ("binom", "binom_logit", "betabinom") else ()
        y = {"bernoulli": [0, 1, 1], "bernoulli_logit": [0, 1, 1], "geom": [1, 2, 5]}.get(name, [0, 2, 6])
        return y, integer_shapes, make_points(len(DISCRETE[name]) - len(integer_shapes), 0.2, 0.8)
    shapes = {"truncnorm": [-1, 1], "loguniform": [0, 1]}.get(name, [1] * len(CONTINUOUS[name]))
    return [2, 3, 4], (), make_points(len(shapes) + 2, 0.1, 0.3) + np.array([*shapes, 0, 1 if name == "pareto" else 5])


@pytest.mark.parametrize("name", UNIVARIATE)
def test_gradient_with_observations_as_data(name):
    y, integer_shapes, x = make_typical_arguments(name)
    interior_values = y[: 1 if "bernoulli" in name else 2]
    data = {
        "logcdf": [*interior_values, INF],
        "logsf": [*interior_values, -INF],
    }  # censoring at infinity must not make the gradient NaN
    calls = [(method, data.get(method, y)) for family, method in METHODS if family == name]
    for method, values in calls:
        expected = evaluate_scipy(name, method, np.array(values), *integer_shapes, *x[0])
        assert_allclose(getattr(getattr(stats, name), method)(values, *integer_shapes, *x[0]), expected, rtol=1e-11)

    def function(x):
        frozen = getattr(stats, name)(*integer_shapes, *x)
        return sum(weight * getattr(frozen, method)(values).sum() for weight, (method, values) in enumerate(calls, 1))

    assert_matches_reference(function, x[:3])


def test_gradient_in_the_value():
    frozen = [getattr(stats, name)(*make_typical_arguments(name)[2][0]) for name in CONTINUOUS]
    assert_matches_reference(
        lambda x: sum(distribution.logpdf(x[i]) for i, distribution in enumerate(frozen)),
        make_points(len(frozen), 2, 4, count=2),
    )


def test_repeated_small_counts_use_a_lookup_table():
    k = np.random.default_rng(0).poisson(3, 300)

    def function(x):
        return (stats.nbinom_log.logpmf(k, x[0], x[1]) + stats.nbinom.logpmf(k, x[1], x[0])).sum()

    assert_matches_reference(function, make_points(2, 0.2, 0.8))
    assert {node.shape for node in get_optimized_nodes(function, 2) if get_op(node) == "gammaln"} == {(), (32,)}


@pytest.mark.parametrize(
    "function",
    [
        *(
            lambda x, family=family: family.logcdf(0, x[0], 2 + x[1])
            for family in (stats.cauchy, stats.laplace, stats.logistic, stats.norm)
        ),
        lambda x: stats.t.logsf(0, 3 + x[1], x[0]),
        lambda x: stats.binom_logit.logpmf(1, 5, x[0]) + stats.nbinom_log.logpmf(3, x[0], 1 + x[1]),
        lambda x: stats.gamma.logpdf(2, 1 + x[0]) + stats.beta.logpdf(0.2, 1 + x[0], 1 + x[1]),
        lambda x: stats.skewnorm.logpdf(0.5, *x),
        lambda x: stats.truncnorm.logpdf(2, (1 - x[0]) / (2 + x[1]), (INF - x[0]) / (2 + x[1]), x[0], 2 + x[1]),
        lambda x: np.log(stats.norm.cdf(INF, x[0], 1 + x[1]) - stats.norm.cdf(1, x[0], 1 + x[1])),
    ],
)
def test_gradient_at_branch_points(function):
    actual = compile_density(function, 2)(np.zeros((1, 2)))[1][0]
    assert_allclose(actual, [(function(h) - function(-h)) / 2e-8 for h in 1e-8 * np.eye(2)], atol=1e-6)


@pytest.mark.parametrize("df", [300, 599, 601, 1e5, 1e9, 1e15])
def test_t_with_many_degrees_of_freedom(df):
    def compute_exact(df):
        constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2
        return constant - (df + 1) / 2 * mp.log1p(4 / df)

    with mp.workdps(60):
        value = float(compute_exact(mp.mpf(df)))
        derivative = float(mp.diff(compute_exact, df))
    actual, gradient = compile_density(lambda x: stats.t.logpdf(2, x[0]), 1)(np.array([[df]], float))
    assert_allclose([stats.t.logpdf(2, df), actual[0]], value, rtol=1e-12)
    assert_allclose(gradient[0, 0] * df, derivative * df, rtol=0, atol=1e-11)


@pytest.mark.parametrize("huge", [1e18, 1e100, INF])
def test_limits_are_normal_and_poisson(huge):
    x = np.array([0, 1, 9, 60])
    for method in "logcdf", "logsf":
        assert_allclose(getattr(stats.t, method)(x / 3, huge), getattr(scipy.stats.norm, method)(x / 3), rtol=1e-10)
    for method in "logpmf", "logcdf", "logsf":
        expected = getattr(scipy.stats.poisson, method)(x, 4)
        assert_allclose(getattr(stats.nbinom_mean, method)(x, 4, huge), expected, rtol=1e-10, atol=1e-14)


def test_observation_on_a_truncation_bound_is_in_the_support():
    def function(x):
        return stats.truncnorm.logpdf([0.0, 7.0], (0 - x[0]) / x[1], (7 - x[0]) / x[1], x[0], x[1]).sum()

    x = make_points(2, 0.1, 9, count=500)
    assert np.isfinite([compile_density(function, 2)(x)[0], [function(row) for row in x]]).all()


@pytest.mark.parametrize("name", sorted(UNIVARIATE.keys() - SCIPY_EQUIVALENTS.keys()))
def test_arguments_are_those_of_scipy(name):
    family = getattr(stats, name)
    scipy_family = getattr(scipy.stats, name)
    y, integer_shapes, x = make_typical_arguments(name)
    shapes = scipy_family.shapes.split(", ") if scipy_family.shapes else []
    loc_and_scale = ["loc", "scale"] if name in CONTINUOUS else ["loc"]
    keywords = dict(zip(shapes + loc_and_scale, [*integer_shapes, *x[0]], strict=False))
    for method in {"pdf", "pmf", "cdf", "sf"}.intersection(dir(family)):
        value = next(iter(inspect.signature(getattr(scipy_family, method)).parameters))
        assert list(inspect.signature(getattr(family, method)).parameters) == [value, *shapes, *loc_and_scale]
        actual = getattr(family, method)(**{value: y}, **keywords), getattr(family(**keywords), method)(y)
        assert_allclose(actual, [getattr(scipy_family, method)(y, **keywords)] * 2, rtol=1e-11)


def test_invalid_arguments_raise():
    for call in lambda: stats.gamma.logpdf(1), lambda: stats.norm.logpdf(1, sd=2), lambda: stats.norm().logpdf(1, 2):
        with pytest.raises(TypeError, match="argument"):
            call()


def test_narrow_dtypes_series_and_masked_arrays():
    assert stats.norm.logpdf(np.uint8(1), np.uint8(3), np.float32(3)) == stats.norm.logpdf(1.0, 3.0, 3.0)
    k = pd.Series([True, False], index=[5, 3])
    n = pd.Series([2, 7], index=[3, 5])
    assert_allclose(stats.binom.logpmf(k, n, 0.2), scipy.stats.binom.logpmf([1, 0], [2, 7], 0.2))
    assert isinstance(stats.expon.logpdf(-1), float)
    with pytest.raises(ValueError, match="masked"):
        stats.norm.logpdf(np.ma.masked_invalid([1, NAN]))


def test_methods_and_frozen_distributions_pickle():
    assert pickle.loads(pickle.dumps(stats.norm.logpdf)) is stats.norm.logpdf
    assert pickle.loads(pickle.dumps(stats.gamma(2).logsf))(1) == stats.gamma.logsf(1, 2)


@pytest.mark.parametrize(
    ("likelihood", "excluded_operations"),
    [
        (lambda y, x: stats.norm.logpdf(y, x[0], x[1]), {"log", "where", "divide"}),
        (lambda y, x: stats.gamma.logpdf(y, x[0], scale=x[1]), {"log", "where", "gammaln", "divide"}),
        (lambda y, x: stats.bernoulli_logit.logpmf(y > 2, x[0] * y), {"where", "floor"}),
        (lambda y, x: stats.poisson_log.logpmf(y, x[0] * y), {"where", "log", "gammaln"}),
    ],
)
def test_work_on_data_and_scalars_is_not_repeated_for_each_observation(likelihood, excluded_operations):
    nodes = get_optimized_nodes(lambda x: likelihood(np.arange(1.0, 8), x).sum(), 2)
    elementwise_operations = {get_op(node) for node in nodes if get_op(node) and node.shape == (7,)}
    assert elementwise_operations
    assert not elementwise_operations & excluded_operations
