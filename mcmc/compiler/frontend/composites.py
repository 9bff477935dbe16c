"""Elementwise functions that are composed of others, for both NumPy and traced arguments.

Subexpressions of data alone are evaluated at once, and a case that the data exclude is not added to the graph.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which imports scipy.special when it is first used

from mcmc.compiler.frontend.base import is_traced
from mcmc.compiler.special import incomplete

_LOG_2 = math.log(2)
_STIRLING_THRESHOLD = 300
"""Above this, two terms of Stirling's series are accurate to rounding error."""


def as_float64(value: Any) -> Any:
    """Convert a number, list, array or pandas object to float64. The labels of a pandas object are dropped."""
    if isinstance(value, float | int):
        return np.float64(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("the data have masked entries, which a distribution cannot skip; select the others first")
    return value.astype(float, copy=False) if is_traced(value) else np.asarray(value, float)


def is_always_false(condition: Any) -> bool:
    """Whether `condition` is data, and false in every element."""
    if isinstance(condition, np.bool_):
        return not condition
    return not is_traced(condition) and not np.count_nonzero(condition)


def fold_and(first: Any, second: Any) -> Any:
    return np.False_ if is_always_false(first) or is_always_false(second) else first & second


def fold_or(first: Any, second: Any) -> Any:
    if is_always_false(first):
        return second
    return first if is_always_false(second) else first | second


def replace_where(condition: Any, replacement: Any, values: Any) -> Any:
    """`np.where`, or `values` if `condition` is always false. A callable `replacement` is called only if needed."""
    if is_always_false(condition):
        return values
    return np.where(condition, replacement() if callable(replacement) else replacement, values)


def multiply_by_log(x: Any, logarithm: Any) -> Any:
    """`x * logarithm`, but 0 where `x` is 0 and `logarithm` is infinite."""
    return x * replace_where(fold_and(x == 0, np.isinf(logarithm)), 0.0, logarithm)


def compute_log_rising(a: Any, k: Any) -> Any:
    """gammaln(a + k) - gammaln(a). For large `a` the terms would cancel, so it uses Stirling's series."""

    def compute_series() -> Any:
        r = np.reciprocal(a)
        s = np.reciprocal(a + k)
        series = s * (1 / 12 - s * s / 360) - r * (1 / 12 - r * r / 360)
        return (a + k - 0.5) * np.log1p(k * r) + k * (np.log(a) - 1) + series

    is_large = (a if is_always_false(k < 0) else np.minimum(a, a + k)) > _STIRLING_THRESHOLD
    return replace_where(is_large, compute_series, scipy.special.gammaln(a + k) - scipy.special.gammaln(a))


def compute_betaln(a: Any, b: Any) -> Any:
    smaller = np.minimum(a, b)
    return scipy.special.gammaln(smaller) - compute_log_rising(np.where(a <= b, b, a), smaller)


def _compute_betaln_with_poles(a: Any, b: Any) -> Any:
    """At an integer a <= 0 the result is infinite, unless the pole cancels: then |B(a, b)| = B(1 - a - b, b)."""
    a, b = np.minimum(a, b), np.where(a <= b, b, a)
    is_pole = (a <= 0) & (a == np.floor(a))
    cancels = is_pole & (b > 0) & (b == np.floor(b)) & (a + b < 1)
    return np.where(is_pole & ~cancels, np.inf, compute_betaln(np.where(cancels, 1 - a - b, a), b))[()]


def compute_log_gamma_tail(a: Any, x: Any, upper: bool) -> Any:
    """log gammaincc(a, x) if `upper`, or else log gammainc(a, x)."""
    return incomplete.get_ufunc(incomplete.log_gamma_tail)(a, x, float(upper))


def compute_log_beta_tail(a: Any, b: Any, logit: Any) -> Any:
    """log betainc(a, b, expit(logit))."""
    return incomplete.get_ufunc(incomplete.log_beta_tail)(a, b, logit)


def _compute_xlogy(x: Any, y: Any, logarithm: Callable, pole: float) -> Any:
    return x * replace_where(fold_and(x == 0, (y <= pole) | (y == np.inf)), 0.0, logarithm(y))


COMPOSITES: dict[str, Callable] = {
    "psi": lambda tape, x: tape.apply_elementwise("digamma", x),
    "conjugate": lambda tape, x: tape.apply_elementwise("positive", x),
    **dict.fromkeys(["deg2rad", "radians"], lambda tape, x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda tape, x: x * (180 / math.pi)),
    "logaddexp2": lambda tape, a, b: np.logaddexp(as_float64(a) * _LOG_2, as_float64(b) * _LOG_2) / _LOG_2,
    "log_expit": lambda tape, x: -np.logaddexp(0, x * -1.0),
    "xlogy": lambda tape, x, y: _compute_xlogy(as_float64(x), as_float64(y), np.log, 0),
    "xlog1py": lambda tape, x, y: _compute_xlogy(as_float64(x), as_float64(y), np.log1p, -1),
    "betaln": lambda tape, a, b: _compute_betaln_with_poles(as_float64(a), as_float64(b)),
}
"""By ufunc name, a tracing rule that takes the tape and the inputs."""
