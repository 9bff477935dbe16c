"""The vector elementary functions against arbitrary precision, in units in the last place."""

import mpmath
import numpy as np
import pytest
from scipy.special import expit

from tests.support.compiler_checks import compile_density

_LOG_2 = np.log(2)
MIN_EXP_ARGUMENT = -745.1332191019411
MAX_EXP_ARGUMENT = 709.782712893384
"""The extreme arguments for which exp is positive and finite."""


def draw_positive_doubles(rng, count):
    """Positive doubles with every exponent, subnormal ones included."""
    bits = [rng.integers(1, 0x7FF << 52, count), rng.integers(1, 2 ** rng.integers(1, 53, count // 4))]
    return np.concatenate(bits).view(float)


def draw_near(rng, count, centres):
    return rng.choice(centres, count) * (1 + rng.normal(size=count) * 10 ** rng.uniform(-16, -1, count))


def draw_exp_arguments(rng, count):
    small = draw_positive_doubles(rng, count)
    uniform_values = [rng.uniform(*bounds, count) for bounds in [(-746, 709.78), (-746, -707), (-40, 40), (-2, 2)]]
    breakpoints = (
        draw_near(rng, count, (np.arange(-1075, 1024) + 0.5) * _LOG_2),
        draw_near(rng, count, [-_LOG_2 / 2, _LOG_2 / 2]),
    )
    x = np.concatenate(
        [*uniform_values, *breakpoints, small[small < 1], -small[small < 1], [MAX_EXP_ARGUMENT, MIN_EXP_ARGUMENT]]
    )
    return x[x <= MAX_EXP_ARGUMENT]


def draw_log_arguments(rng, count):
    return np.concatenate(
        [draw_positive_doubles(rng, count), rng.uniform(0, 4, count), draw_near(rng, count, [0.5**0.5, 1, 2**0.5])]
    )


def draw_log1p_arguments(rng, count):
    x = draw_log_arguments(rng, count)
    return np.concatenate([x, -x[x < 1], x[x > 1e-15] - 1])


FUNCTIONS = {  # the function, its mpmath reference, a generator of arguments, and the maximum error in ulp
    "exp": (np.exp, mpmath.exp, draw_exp_arguments, 2),
    "log": (np.log, mpmath.log, draw_log_arguments, 2),
    "log2": (np.log2, lambda x: mpmath.log(x) / mpmath.log(2), draw_log_arguments, 3),
    "log10": (np.log10, mpmath.log10, draw_log_arguments, 3),
    "log1p": (np.log1p, mpmath.log1p, draw_log1p_arguments, 2),
    "expm1": (np.expm1, mpmath.expm1, draw_exp_arguments, 3),
    "tanh": (np.tanh, mpmath.tanh, draw_exp_arguments, 3),
    "expit": (expit, lambda x: 1 / (1 + mpmath.exp(-x)), draw_exp_arguments, 3),
    "softplus": (lambda x: np.logaddexp(0, x), lambda x: mpmath.log1p(mpmath.exp(x)), draw_exp_arguments, 3),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulp(name):
    function, compute_exact, draw_arguments, max_ulp_error = FUNCTIONS[name]
    x = draw_arguments(np.random.default_rng(0), 1500)
    actual = compile_density(lambda x: function(x[0]), 1, with_gradient=False)(x[:, None])[0]
    with mpmath.workprec(100):
        expected = [compute_exact(mpmath.mpf(value)) for value in x.tolist()]
        errors = [
            float(abs(y - reference) / np.spacing(abs(float(reference))))
            for y, reference in zip(actual.tolist(), expected, strict=True)
        ]
    assert np.max(errors) <= max_ulp_error, x[np.argmax(errors)]


def test_exp_overflows_and_underflows_at_the_exact_limits():
    limits = np.array([MAX_EXP_ARGUMENT, MIN_EXP_ARGUMENT])
    x = np.concatenate([limits, np.nextafter(limits, limits * 2)])
    actual = compile_density(lambda x: np.exp(x[0]), 1)(x[:, None])[0]
    assert np.isfinite(actual[0])
    assert actual[1:].tolist() == [5e-324, np.inf, 0]


def test_error_of_power_in_ulp():
    rng = np.random.default_rng(0)
    x = np.column_stack(
        [np.r_[np.exp(rng.uniform(-165, 165, 2000)), rng.uniform(0, 3, 2000)], rng.uniform(-4.2, 4.2, 4000)]
    )
    power = compile_density(lambda x: x[0] ** x[1], 2, with_gradient=False)
    with mpmath.workprec(100):
        errors = [abs(y / mpmath.power(*row) - 1) for y, row in zip(power(x)[0].tolist(), x.tolist(), strict=True)]
    assert max(errors) < 3 * 2.0**-52
    assert power(np.array([[10.0, 3], [3, 2], [7, 1], [-2, 3]]))[0].tolist() == [1000, 9, 7, -8]
