"""The special functions and their derivatives against arbitrary precision."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from mcmc.compiler.frontend import composites
from mcmc.compiler.special import incomplete
from tests.support.compiler_checks import assert_matches_reference, compile_density, make_points

SAMPLE_SIZE = 120
_rng = np.random.default_rng(0)


def sample_uniform(low, high):
    return _rng.uniform(low, high, SAMPLE_SIZE)


def sample_log_uniform(low_exponent, high_exponent):
    return 10 ** sample_uniform(low_exponent, high_exponent)


def sample_near(*centers):
    return _rng.choice(centers, SAMPLE_SIZE) * (1 + _rng.choice([-1, 1], SAMPLE_SIZE) * sample_log_uniform(-16, -1))


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


ANGLES = [
    sample_uniform(-7, 7),
    sample_uniform(-1e6, 1e6),
    sample_log_uniform(-300, 20),
    np.arange(1, 600_000, 4999) * np.pi / 2,
]
SHAPES = [
    sample_uniform(0, 12),
    sample_log_uniform(-100, 100),
    sample_near(1, 2),
    sample_near(*np.arange(0.5, 9)),
    np.arange(3, 10, 0.5),
]
HYPERBOLIC = [sample_uniform(-3, 3), sample_uniform(-710, 710), sample_log_uniform(-300, 0)]

CASES = {  # the function, its mpmath reference and derivative, the arguments, and the value's tolerance in ulps
    "sin": (np.sin, mp.sin, mp.cos, ANGLES, 3),
    "cos": (np.cos, mp.cos, lambda x: -mp.sin(x), ANGLES, 3),
    "tan": (np.tan, mp.tan, lambda x: mp.sec(x) ** 2, ANGLES, 5),
    "sinh": (np.sinh, mp.sinh, mp.cosh, HYPERBOLIC, 5),
    "cosh": (np.cosh, mp.cosh, mp.sinh, HYPERBOLIC, 5),
    "arcsinh": (
        np.arcsinh,
        mp.asinh,
        lambda x: 1 / mp.hypot(1, x),
        [sample_uniform(-3, 3), sample_log_uniform(-30, 300)],
        4,
    ),
    "arccosh": (
        np.arccosh,
        mp.acosh,
        lambda x: (x * x - 1) ** -0.5,
        [1 + sample_log_uniform(-15, 1), sample_log_uniform(1, 300)],
        4,
    ),
    "arctanh": (
        np.arctanh,
        mp.atanh,
        lambda x: 1 / (1 - x * x),
        [sample_log_uniform(-30, 0), sample_log_uniform(-15, 0) - 1],
        4,
    ),
    "logit": (
        special.logit,
        lambda p: mp.log(p / (1 - p)),
        lambda p: 1 / (p - p * p),
        [sample_uniform(0, 1), sample_near(0.5)],
        4,
    ),
    "gammaln": (special.gammaln, mp.loggamma, mp.digamma, SHAPES, 8),
    "digamma": (special.digamma, mp.digamma, lambda x: mp.psi(1, x), SHAPES, 8),
    "erf": (
        special.erf,
        mp.erf,
        lambda x: mp.npdf(x, 0, mp.sqrt(0.5)) * 2,
        [sample_uniform(-6, 6), sample_log_uniform(-300, 1)],
        4,
    ),
    "erfc": (
        special.erfc,
        mp.erfc,
        lambda x: mp.npdf(x, 0, mp.sqrt(0.5)) * -2,
        [sample_uniform(-3, 3), sample_uniform(0, 26)],
        10,
    ),
    "erfcx": (
        special.erfcx,
        erfcx,
        lambda x: mp.diff(erfcx, x),
        [sample_uniform(-26, 5), sample_log_uniform(-3, 8)],
        10,
    ),
    "ndtr": (special.ndtr, mp.ncdf, mp.npdf, [sample_uniform(-3, 3), sample_uniform(-37, 9)], 10),
    "log_ndtr": (
        special.log_ndtr,
        log_ndtr,
        lambda x: mp.npdf(x) / mp.ncdf(x),
        [sample_uniform(-5, 37), -sample_log_uniform(-3, 8)],
        10,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_vector_code_is_near_machine_precision(name):
    function, reference, derivative, arguments, max_ulps = CASES[name]
    x = np.concatenate(arguments)
    actual, gradient = compile_density(lambda x: function(x[0]), 1)(x[:, None])
    with mp.workdps(45):
        values, derivatives = (np.array([float(f(mp.mpf(value))) for value in x]) for f in (reference, derivative))
    min_magnitude = 1.0 if name == "digamma" else 0.0  # near a zero of digamma, the error is absolute
    errors = np.abs(actual - values) / np.spacing(np.maximum(np.abs(values), min_magnitude))
    assert errors.max() <= max_ulps, x[errors.argmax()]
    rtol = 1e-10 if name == "erfcx" else 1e-13
    atol = 1e-15 if name == "gammaln" else 0
    assert_allclose(gradient[:, 0], derivatives, rtol=rtol, atol=atol)


def test_gammaln_and_digamma_of_negative_numbers():
    for function in special.gammaln, special.digamma:
        assert_matches_reference(lambda x, f=function: f(x[0]), np.array([[-7.5], [-2.2], [0.7], [-0.9], [20]]))


def test_betaln_is_accurate_when_an_argument_is_large():
    x = np.array(list(itertools.product([1e-9, 0.5, 3, 299, 301, 1e4, 1e9, 1e15], repeat=2)))
    with mp.workdps(50):
        expected = [float(mp.log(mp.beta(*row))) for row in x.tolist()]
    assert_allclose(compile_density(lambda x: special.betaln(*x), 2)(x)[0], expected, rtol=1e-13, atol=1e-12)
    assert_matches_reference(
        lambda x: special.betaln(*x), np.array([[0.3, 2], [2, 0.3], [1, 1], [-0.4, 2.2], [400, 3], [-1.3, -0.2]])
    )


def test_xlogy_has_both_derivatives_where_x_is_zero():
    gradient = compile_density(lambda x: special.xlogy(*x), 2)(np.array([[0.0, 2], [0, 0]]))[1]
    assert_allclose(gradient, [[np.log(2), 0], [0, 0]])
    assert_matches_reference(
        lambda x: (special.xlogy([0, 2], x) + special.xlog1py(x, [0, 3])).sum(), make_points(2, 0.1)
    )


def log_gamma_tail(a, x, upper):
    tails = mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)
    return mp.log(tails[int(upper)]) if tails[int(upper)] < 0.5 else mp.log1p(-tails[1 - int(upper)])


def log_beta_tail(a, b, logit):
    if logit < mp.log((a + 1) / (b + 1)):
        x = 1 / (1 + mp.exp(-logit))
        y = 1 / (1 + mp.exp(logit))
        return mp.log(x**a * y**b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x))
    return mp.log1p(-mp.exp(log_beta_tail(b, a, -logit)))


TAIL_GRIDS = {
    log_gamma_tail: [[0.01, 1, 2.5, 300], [1e-200, 0.02, 1.5, 3.5, 310, 2000], [0, 1]],
    log_beta_tail: [[0.01, 1, 7.5, 300], [0.5, 2, 200], [-800, -9, -0.3, 0.4, 3, 800]],
}


@pytest.mark.parametrize("reference", TAIL_GRIDS, ids=lambda function: function.__name__)
def test_incomplete_functions_and_their_derivatives(reference):
    x = np.array(list(itertools.product(*TAIL_GRIDS[reference])))
    function = incomplete.get_ufunc(getattr(incomplete, reference.__name__))
    actual, gradient = compile_density(lambda x: function(*x), 3)(x)
    with mp.workdps(40), np.errstate(all="ignore"):
        rows = [mp.matrix(row) for row in x.tolist()]
        values = [reference(*row) for row in rows]
        assert_allclose([actual, function(*x.T)], [np.array(values, float)] * 2, rtol=1e-12, atol=1e-300)
        for axis in range(3 if reference is log_beta_tail else 2):
            step = mp.eye(3)[:, axis] * 1e-18
            derivatives = [
                (reference(*(r + step * r[axis])) - v) / (1e-18 * r[axis]) for r, v in zip(rows, values, strict=True)
            ]
            assert_allclose(gradient[:, axis], np.array(derivatives, float), rtol=1e-10, atol=1e-300)


def test_incomplete_functions_of_large_shapes():
    a = 10**8
    x = a - 50_000
    lower = special.gammainc(a, x + 10_000)  # nearer the mean, where SciPy is accurate
    with mp.workdps(30):
        lower -= mp.quad(lambda t: mp.exp((a - 1) * mp.log(t) - t - mp.loggamma(a)), [x, x + 10_000])
    assert_allclose(composites.compute_log_gamma_tail(np.float64(a), x, False), float(mp.log(lower)), rtol=1e-9)
    # As b grows, b times a beta variable becomes a gamma variable.
    derivative_wrt_b = compile_density(lambda x: composites.compute_log_beta_tail(2.5, x[0], np.log(3e-15)), 1)(
        np.array([[1e15]])
    )[1]
    derivative_wrt_x = compile_density(lambda x: composites.compute_log_gamma_tail(2.5, 3 * x[0], False), 1)(
        np.ones((1, 1))
    )[1]
    assert_allclose(derivative_wrt_b * 1e15, derivative_wrt_x, rtol=1e-10)
