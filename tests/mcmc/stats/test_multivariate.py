"""The distributions of vectors and matrices, in NumPy and compiled."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate
from scipy.special import log_softmax

import mcmc
from mcmc import stats
from tests.support.compiler_checks import assert_matches_reference, compile_density, compute_weighted_sum, make_points
from tests.support.distributions import UNIVARIATE

INF = np.inf
NAN = np.nan
_rng = np.random.default_rng(0)
Y = _rng.normal(size=(4, 3))
MEAN = _rng.normal(size=3)
P = np.array([0.2, 0.3, 0.5])
COV = np.cov(_rng.normal(size=(3, 9)))
SIMPLEXES = _rng.dirichlet([1, 2, 3], 5)
CHOL = np.linalg.cholesky(COV)


def evaluate_with_compiled_check(method, *args):
    """Return `method(*args)`, after checking it against a compiled call in which every argument is traced."""
    expected = method(*args)
    arrays = [np.asarray(argument, float) for argument in args]
    ends = np.cumsum([a.size for a in arrays])
    indices = np.arange(np.size(expected)).reshape(np.shape(expected))

    def compute_element(x):
        result = method(*(x[end - a.size : end].reshape(a.shape) for a, end in zip(arrays, ends, strict=True)))
        assert np.shape(result) == np.shape(expected)
        return np.where(x[-1] == indices, result, 0.0).sum()

    x = np.array([np.concatenate([*map(np.ravel, arrays), [index]]) for index in indices.flat])
    assert_allclose(
        compile_density(compute_element, x.shape[1], False)(x)[0], np.ravel(expected), rtol=1e-12, atol=1e-13
    )
    return expected


def make_simplex(x):
    return np.exp(x) / np.sum(np.exp(x), axis=-1, keepdims=True)


def make_cholesky_factor(off_diagonal):
    """Return the 3 by 3 Cholesky factor of a correlation matrix, from its elements below the diagonal."""
    a, b, c = off_diagonal
    return np.stack([1.0, 0.0, 0.0, a, np.sqrt(1 - a * a), 0.0, b, c, np.sqrt(1 - b * b - c * c)]).reshape(3, 3)


GRADIENT_CASES = {
    "multivariate_normal": lambda x: stats.multivariate_normal.logpdf(Y * x[0], x[:3], COV + np.outer(x[3:], x[3:])),
    "multivariate_normal_cholesky": lambda x: stats.multivariate_normal_cholesky.logpdf(
        Y, x[3:], make_cholesky_factor(x[:3])
    ),
    "dirichlet": lambda x: stats.dirichlet.logpdf(make_simplex(x.reshape(2, 3)).T, 1 + x[:3]),
    "lkj_cholesky": lambda x: stats.lkj_cholesky.logpdf(make_cholesky_factor(x[:3]), 2 + x[3]),
    "multinomial": lambda x: stats.multinomial.logpmf([[0, 2, 1], [4, 0, 0]], [3, 4], make_simplex(x.reshape(2, 3))),
    "categorical": lambda x: stats.categorical.logpmf([0, 5, 5, 2], make_simplex(x)),
    "categorical_logit": lambda x: stats.categorical_logit.logpmf([2, 0], x.reshape(2, 3)),
}


def test_every_distribution_is_tested():
    assert sorted([*UNIVARIATE, *GRADIENT_CASES]) == sorted(stats.__all__)


@pytest.mark.parametrize("name", GRADIENT_CASES)
def test_gradient_matches_finite_differences(name):
    assert_matches_reference(lambda x: compute_weighted_sum(GRADIENT_CASES[name](x)), make_points(6, -0.6, 0.6))


@pytest.mark.parametrize(
    "args",
    [
        (Y, MEAN, COV),
        (Y[0] * 1e4, MEAN, COV),
        (Y[:1], MEAN, COV),
        (Y.reshape(2, 2, 3), MEAN, [1, 2, 3]),
        (Y, MEAN, 2),
        (Y[0], 1, 2),
        (Y[:, :1], [1], [[2]]),
        (0.5,),
    ],
)
def test_multivariate_normal(args):
    actual = evaluate_with_compiled_check(stats.multivariate_normal.logpdf, *args)
    expected = scipy.stats.multivariate_normal.logpdf(*args)
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-12)


def test_frozen_and_cholesky_multivariate_normal():
    expected = scipy.stats.multivariate_normal.logpdf(Y - Y[::-1], cov=COV)
    assert_allclose(stats.multivariate_normal(cov=COV).logpdf(Y - Y[::-1]), expected, rtol=1e-12)
    assert_allclose(
        evaluate_with_compiled_check(stats.multivariate_normal_cholesky.logpdf, Y, Y[::-1], CHOL), expected, rtol=1e-12
    )


def test_arguments_may_be_lists_of_parameters():
    def function(x):
        return stats.multivariate_normal.logpdf([1, x[0]], (x[1], 0), [[3, x[2]], [x[2], 2 + x[0]]])

    assert_matches_reference(function, make_points(3, -1, 1))
    assert_matches_reference(lambda x: stats.multivariate_normal.logpdf(Y, x, COV).sum(), make_points(3))


@pytest.mark.parametrize("x", [P, P[:2], SIMPLEXES.T, SIMPLEXES.T[:2], [0, 1e-200, 1]])
def test_dirichlet(x):
    alpha = [1, 0.1, 30]
    assert_allclose(
        evaluate_with_compiled_check(stats.dirichlet.logpdf, x, alpha),
        scipy.stats.dirichlet.logpdf(x, alpha),
        rtol=1e-12,
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
@pytest.mark.parametrize("p", [P, [0, 0.5, 0.5], [1e-300, 0, 1], [-0.1, 0.6, 0.5]])
def test_multinomial(p):
    x = [[0, 2, 1], [1, 0, 2], [1, 1, 2], [-1, 2, 2], [0.5, 0.5, 2], [0, 0, 0], [0, 0, 0]]
    n = [3, 3, 3, 3, 3, 0, -1]
    assert_allclose(
        evaluate_with_compiled_check(stats.multinomial.logpmf, x, n, p),
        scipy.stats.multinomial.logpmf(x, n, p),
        rtol=1e-12,
    )


def test_categorical():
    k = [0, 2, -1, 3, 0.5, INF, NAN]
    expected = [np.log(0.2), np.log(0.5), -INF, -INF, -INF, -INF, NAN]
    assert_allclose(evaluate_with_compiled_check(stats.categorical.logpmf, k, P), expected)
    assert_allclose(
        evaluate_with_compiled_check(stats.categorical_logit.logpmf, k, np.log(P) + 900), expected, rtol=1e-12
    )
    logits = np.array([[0, -900, -INF], [3, 2, 1]])
    assert_allclose(
        evaluate_with_compiled_check(stats.categorical_logit.logpmf, [[1], [2]], logits), log_softmax(logits, 1).T[1:]
    )
    assert_array_equal(stats.categorical.pmf([2, 0, 1, 1, 0], np.eye(3)[[2, 1, 1, 0, 0]]), [1, 0, 1, 0, 1])


@pytest.mark.parametrize("eta", [0.7, 1, 4])
def test_lkj_is_a_density_for_the_elements_below_the_diagonal(eta):
    """The expected value is the normalised density of R, times the numerical Jacobian of R with respect to L."""

    def compute_correlations(off_diagonal):
        return (make_cholesky_factor(off_diagonal) @ make_cholesky_factor(off_diagonal).T)[np.tril_indices(3, -1)]

    # Integrating det(R)^(eta - 1) over partial correlations gives a product of one-dimensional integrals.
    exponents = (eta - 0.5, eta - 0.5, eta - 1)
    normalizing_constant = np.prod([integrate.quad(lambda r, p=p: (1 - r * r) ** p, -1, 1)[0] for p in exponents])
    assert eta != 1 or np.isclose(normalizing_constant, np.pi**2 / 2)  # the volume of the 3 by 3 correlation matrices
    off_diagonal = np.array([0.5, -0.3, 0.6])
    jacobian = np.linalg.det(
        [
            (compute_correlations(off_diagonal + h) - compute_correlations(off_diagonal - h)) / 2e-6
            for h in 1e-6 * np.eye(3)
        ]
    )
    expected = np.linalg.det(make_cholesky_factor(off_diagonal)) ** (2 * eta - 2) * jacobian / normalizing_constant
    assert_allclose(
        evaluate_with_compiled_check(stats.lkj_cholesky.pdf, make_cholesky_factor(off_diagonal), eta),
        expected,
        rtol=1e-7,
    )


def test_lkj_of_other_sizes():
    r = np.array([-0.9, 0.2])
    eta = np.array([0.5, 1e6])
    x = [[[1, 0], [c, np.sqrt(1 - c * c)]] for c in r]
    assert_allclose(
        evaluate_with_compiled_check(stats.lkj_cholesky.logpdf, x, eta),
        scipy.stats.beta.logpdf(r, eta, eta, -1, 2),
        rtol=1e-10,
    )
    assert_allclose(stats.lkj_cholesky.pdf(np.eye(4), 1), 27 / (32 * np.pi**2))  # the reciprocal of the volume
    assert stats.lkj_cholesky.logpdf([[1]], 3) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("expected", "method", "args"),
    [
        (NAN, stats.multivariate_normal.logpdf, (Y[0], MEAN, COV - 5 * np.eye(3))),
        (NAN, stats.multivariate_normal.logpdf, (Y[0], MEAN, [1, 0, 1])),
        (NAN, stats.multivariate_normal.logpdf, (Y[0], MEAN, -1)),
        (NAN, stats.multivariate_normal_cholesky.logpdf, (Y[0], MEAN, CHOL.T)),
        (NAN, stats.multivariate_normal_cholesky.logpdf, (Y[0], MEAN, CHOL * [1, 0, 1])),
        (NAN, stats.dirichlet.logpdf, (P, [1, -0.5, 1])),
        (-INF, stats.dirichlet.logpdf, (P * 0.99, [1, 2, 1])),
        (-INF, stats.dirichlet.logpdf, ([0.7, 0.6], [1, 2, 1])),
        (NAN, stats.lkj_cholesky.logpdf, (np.eye(2), 0)),
        (-INF, stats.lkj_cholesky.logpdf, ([[1, 0.5], [0.5, 1]], 2)),
        (-INF, stats.lkj_cholesky.logpdf, ([[1, 0], [0.6, -0.8]], 2)),
        (NAN, stats.multinomial.logpmf, ([1, 1, 1], 3, P * 2)),
        (NAN, stats.categorical.logpmf, (0, P * 2)),
        (NAN, stats.categorical.logpmf, (0, [0.5, NAN])),
    ],
)
def test_outside_the_support_and_invalid_parameters(expected, method, args):
    assert_array_equal(evaluate_with_compiled_check(method, *args), expected)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("x.T", lambda: stats.dirichlet.logpdf(SIMPLEXES, P)),
        ("x.T", lambda: stats.dirichlet.logpdf(SIMPLEXES[:2], P)),
        ("3 components", lambda: stats.multivariate_normal.logpdf(Y.T, MEAN, COV)),
        ("mean has shape", lambda: stats.multivariate_normal.logpdf(Y, [0], COV)),
        ("square", lambda: stats.multivariate_normal.logpdf(Y, MEAN, Y)),
        ("allow_singular", lambda: stats.multivariate_normal.logpdf(Y, MEAN, COV, True)),
        ("3 components", lambda: stats.multinomial.logpmf([1], 1, P)),
        ("must be an array", lambda: stats.categorical.logpmf(0, 0.5)),
    ],
)
def test_incompatible_shapes_raise(message, call):
    with pytest.raises(ValueError, match=message):
        call()


def test_correlations_follow_the_lkj_marginal_with_eta_sampled():
    """With a normalised density the prior of eta is unchanged, and E[r^2 | eta] = 1 / (2 eta + n - 1)."""

    def log_density(chol, eta):
        return stats.lkj_cholesky.logpdf(chol, eta)

    model = mcmc.Model(log_density, {"chol": mcmc.cholesky_corr(3), "eta": mcmc.interval(1, 5)})
    posterior = mcmc.sample(model, seed=1, progress=False).posterior
    chol = posterior["chol"].values
    eta = posterior["eta"].values
    r = (chol[..., 2, :] * chol[..., 1, :]).sum(-1)
    for draws, expected in (eta, 3), (r**2 * (2 * eta + 2), 1):
        average = mcmc.ergodic_average(draws)
        assert abs(average.mean - expected) < 4 * average.mcse < 0.2
