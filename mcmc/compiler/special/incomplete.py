"""Logarithms of the regularised incomplete gamma and beta functions, and their derivatives in the shapes.

SciPy gives the values until they underflow. Beyond that, and for the derivatives, the *near tail* (the one that
excludes the mean) is a power term over a continued fraction, which is differentiated by the complex-step method.
The functions are scalar, and Numba compiles each when it is first needed. Each public one is named after its operation.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from mcmc.compiler.special.scipy_symbols import SPECIAL_FUNCTIONS, link_symbol
from samplers.simd.jit import compile_cached

_LOWER_GAMMA, _UPPER_GAMMA, _BETA = range(3)
_COMPLEX_STEP = 1e-20
"""The relative step of complex-step differentiation. Its truncation error is far below rounding error."""
_UNDERFLOW = 1e-280
"""Below this, SciPy's result may have lost precision to underflow."""
_MAX_TERMS = 1_000_000
"""A continued fraction that has not converged after this many terms gives NaN."""
_TOLERANCE = 1e-15
"""A continued fraction has converged when a term changes it by a few units in the last place."""
_NEAR_ONE = 0.9
"""Above this, the logarithm of a probability is more accurate if computed from its complement."""
_LARGE_SHAPE = 1e4
"""Beyond this, differences of gamma functions would cancel, and Stirling's series is used."""
_jit_helper = register_jitable(error_model="numpy")


def _declare_scipy_function(name: str, arity: int) -> Any:
    return numba.types.ExternalFunction(f"scipy_{name}", numba.float64(*[numba.float64] * arity, numba.int32))


_gammainc = _declare_scipy_function("gammainc", 2)
_gammaincc = _declare_scipy_function("gammaincc", 2)
_psi = _declare_scipy_function("psi", 1)
_betainc = _declare_scipy_function("betainc", 3)
_betaincc = _declare_scipy_function("betaincc", 3)
_betaln = _declare_scipy_function("betaln", 2)


@_jit_helper
def _compute_log_fraction(fraction_type: int, a: complex, b: complex, x: float, y: float) -> complex:
    """Return the logarithm of a continued fraction, by Lentz's method. `y` is 1 - x for beta, and 1 for gamma.

    The fraction is Legendre's for the upper gamma tail, DiDonato and Morris's for beta, and the latter's limit for
    large `b` for the lower gamma tail.
    """
    if fraction_type == _UPPER_GAMMA:
        difference = x - a + 1
    elif fraction_type == _LOWER_GAMMA:
        difference = a - x + 1
    else:
        difference = a * y - b * x + 1
    value = difference if fraction_type == _UPPER_GAMMA else a / (a + 1) * difference
    c = value
    d = 0j
    step = a.imag / a.real + b.imag / b.real
    for m in range(1, _MAX_TERMS):
        if fraction_type == _UPPER_GAMMA:
            numerator = m * (a - m)
            denominator = difference + 2 * m
        else:
            first = (a + b + (m - 1)) * x if fraction_type == _BETA else x + 0j
            second = (b - m) * x if fraction_type == _BETA else x + 0j
            ratio = m * second / (a + (2 * m - 1))
            numerator = (a + (m - 1)) / (a + (2 * m - 1)) * first * ratio
            denominator = m + ratio + (a + m) / (a + (2 * m + 1)) * (difference + m * (1 + y))
        c = denominator + numerator / c
        d = 1 / (denominator + numerator * d)
        change = c * d
        value *= change
        if not (abs(change.real - 1) > _TOLERANCE or abs(change.imag) > _TOLERANCE * step):
            return complex(np.log(value.real), value.imag / value.real)
    return complex(math.nan, math.nan)


@_jit_helper
def _compute_near_gamma_tail(a: float, x: float) -> tuple[float, float]:
    """Return the logarithm of the lower tail if x < a + 1, or else of the upper, and its derivative in a."""
    fraction = _compute_log_fraction(
        _LOWER_GAMMA if x < a + 1 else _UPPER_GAMMA, complex(a, a * _COMPLEX_STEP), 1 + 0j, x, 1.0
    )
    if a > _LARGE_SHAPE and x > a / 2:
        power = a * np.log1p((x - a) / a) - (x - a) + np.log(a / (2 * math.pi)) / 2 - 1 / (12 * a)
    else:
        power = a * np.log(x) - x - math.lgamma(a)
    return power - fraction.real, np.log(x) - _psi(a, 0) - fraction.imag / (a * _COMPLEX_STEP)


def log_gamma_tail(a: float, x: float, upper: float) -> float:
    """log gammaincc(a, x) if `upper`, or else log gammainc(a, x)."""
    if _LARGE_SHAPE < a < math.inf and 0 < x < a - 4 * np.sqrt(a):  # SciPy truncates its series too early here
        lower = _compute_near_gamma_tail(a, x)[0]
        return np.log1p(-np.exp(lower)) if upper else lower
    tail = _gammaincc(a, x, 0) if upper else _gammainc(a, x, 0)
    if tail > _NEAR_ONE:
        return np.log1p(-(_gammainc(a, x, 0) if upper else _gammaincc(a, x, 0)))
    if tail < _UNDERFLOW and 0 < x < math.inf and 0 < a < math.inf and (x >= a + 1) == bool(upper):
        return _compute_near_gamma_tail(a, x)[0]
    return np.log(tail)


def log_gamma_tail_derivative(a: float, x: float, upper: float, value: float) -> float:
    """Return the derivative in `a` of `value`, which is `log_gamma_tail(a, x, upper)`."""
    if x == 0 or x == math.inf:
        return 0.0
    if not (a > 0 and x > 0):
        return math.nan
    log_near_tail, derivative = _compute_near_gamma_tail(a, x)
    return derivative if (x >= a + 1) == bool(upper) else -derivative * np.exp(log_near_tail - value)


@_jit_helper
def _compute_lower_beta_tail(a: float, b: float, logit: float, wrt_b: bool) -> tuple[float, float]:
    """Return the logarithm of the lower tail, if that is the near one, and its derivative in a or in b."""
    log_x = -np.logaddexp(0.0, -logit)
    log_y = -np.logaddexp(0.0, logit)
    shape, other, logarithm = (b, a, log_y) if wrt_b else (a, b, log_x)
    step = 1j * shape * _COMPLEX_STEP
    fraction = _compute_log_fraction(
        _BETA, a + (0j if wrt_b else step), b + (step if wrt_b else 0j), np.exp(log_x), np.exp(log_y)
    )
    value = a * log_x + b * log_y - _betaln(a, b, 0) - fraction.real
    if shape > _LARGE_SHAPE:
        digamma_difference = np.log1p(other / shape) + other / (a + b) / shape * (0.5 + (1 / shape + 1 / (a + b)) / 12)
    else:
        digamma_difference = _psi(a + b, 0) - _psi(shape, 0)
    return value, logarithm + digamma_difference - fraction.imag / step.imag


def log_beta_tail(a: float, b: float, logit: float) -> float:
    """log betainc(a, b, expit(logit)). A logit preserves the precision of both x and 1 - x."""
    upper = logit > 0
    if upper:
        a, b, logit = b, a, -logit
    x = np.exp(logit) / (1 + np.exp(logit))
    lower = _betainc(a, b, x, 0)
    is_regular = math.isfinite(a + b + logit) and a > 0 and b > 0
    if is_regular and (x < _UNDERFLOW or (lower < _UNDERFLOW and not upper)):
        log_near_tail = _compute_lower_beta_tail(a, b, logit, False)[0]
        if not upper:
            return log_near_tail
        return np.log1p(-np.exp(log_near_tail)) if log_near_tail < -1 else np.log(-np.expm1(log_near_tail))
    if not lower > _NEAR_ONE:
        return np.log1p(-lower) if upper else np.log(lower)
    upper_tail = _betaincc(a, b, x, 0)
    if is_regular and upper and upper_tail < _UNDERFLOW:
        return _compute_lower_beta_tail(b, a, -logit, False)[0]
    return np.log(upper_tail) if upper else np.log1p(-upper_tail)


def log_beta_tail_derivative(a: float, b: float, logit: float, wrt_b: float, value: float) -> float:
    """Return the derivative in `a`, or in `b` if `wrt_b`, of `value`, which is `log_beta_tail(a, b, logit)`."""
    if math.isinf(logit):
        return 0.0
    if not (a > 0 and b > 0):
        return math.nan
    if logit < np.log((a + 1) / (b + 1)):
        return _compute_lower_beta_tail(a, b, logit, bool(wrt_b))[1]
    log_near_tail, derivative = _compute_lower_beta_tail(b, a, -logit, not wrt_b)
    return -derivative * np.exp(log_near_tail - value)


@functools.cache
def compile_scalar_function(function: Callable, as_ufunc: bool) -> Any:
    for symbol in SPECIAL_FUNCTIONS:
        link_symbol(symbol)
    signature = numba.float64(*[numba.float64] * len(inspect.signature(function).parameters))
    if as_ufunc:
        return compile_cached(functools.partial(numba.vectorize, [signature]), function).ufunc
    return compile_cached(functools.partial(numba.cfunc, signature, error_model="numpy"), function)


UFUNCS: set[np.ufunc] = set()
"""The ufuncs that `get_ufunc` has returned, by which the tracer distinguishes them from others of the same name."""


def get_ufunc(function: Callable) -> np.ufunc:
    """Return `function`, from this module, as a ufunc. It traces to the operation of the same name."""
    compiled = compile_scalar_function(function, as_ufunc=True)
    UFUNCS.add(compiled)
    return compiled
