"""Overrides of NumPy's constructors, array methods and polynomials."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from mcmc.compiler.frontend.rules.indexing import Selection
from mcmc.compiler.frontend.rules.overrides.registry import OVERRIDES, register_finder, register_override
from mcmc.compiler.frontend.tracer import (
    TRACING_RULES,
    Array,
    Tape,
    Traced,
    find_traced,
)


@register_override("numpy.array")
def _trace_array(tape: Tape, a: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Array:
    copy = copy and isinstance(a, Traced)
    a = tape.lift(a)
    a = a if dtype is None or np.dtype(dtype) == a.dtype else a.astype(dtype)
    if isinstance(a, Selection):
        return Selection(a.values.copy(), a.mask) if copy else a
    a = a.copy().as_array() if copy or not a.is_array else a
    return a.reshape((1,) * (ndmin - a.ndim) + a.shape) if ndmin > a.ndim else a


@register_override("numpy.asarray", "numpy.asanyarray")
def _trace_asarray(tape: Tape, a: Any, dtype: Any = None, *, copy: bool | None = None) -> Array:
    return _trace_array(tape, a, dtype, copy=copy)


@register_override("numpy.ascontiguousarray")
def _trace_ascontiguousarray(tape: Tape, a: Any, dtype: Any = None) -> Array:
    view = vars(tape.lift(a)).get("view")
    return _trace_array(tape, a, dtype, copy=view is not None and not view.flags.c_contiguous, ndmin=1)


@register_override("numpy.full")
def _trace_full(tape: Tape, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    return np.full_like(tape.lift(np.empty(shape)), fill_value, dtype or tape.lift(fill_value).dtype)


OVERRIDES["numpy.piecewise"] = TRACING_RULES[np.piecewise]  # so that funclist is not stacked into one array
OVERRIDES["numpy.float64"] = lambda tape, x: tape.lift(x).astype(float)
OVERRIDES["numpy.isscalar"] = lambda tape, x: isinstance(x, Traced) and not x.is_array


def _evaluate_series(tape: Tape, x: Any, c: Any, *, recurrence: Callable[[int, Any, Any, Any], Any]) -> Array:
    """The sum of `c[n] * p[n](x)`, where `p[n + 1](x)` is `recurrence(n, x, p[n](x), p[n - 1](x))`."""
    x = np.asarray(x, float) if find_traced(x) is None else tape.lift(x).astype(float)
    c = tape.lift(c)
    if c.ndim != 1 or not c.size:
        tape.raise_unsupported("a series with several sets of coefficients")
    basis = [np.ones(x.shape), x]
    for n in range(1, len(c) - 1):
        basis.append(recurrence(n, x, basis[n], basis[n - 1]))
    return reduce(operator.add, map(operator.mul, c, basis, strict=False))


OVERRIDES["numpy.chebval"] = partial(
    _evaluate_series, recurrence=lambda n, x, current, previous: 2 * x * current - previous
)
OVERRIDES["numpy.legval"] = partial(
    _evaluate_series, recurrence=lambda n, x, current, previous: ((2 * n + 1) * x * current - n * previous) / (n + 1)
)


@register_override("numpy.poly1d")
def _trace_poly1d(tape: Tape, c_or_r: Any) -> Callable:
    coefficients: Array = np.atleast_1d(tape.lift(c_or_r))
    if coefficients.ndim != 1:
        raise ValueError(f"poly1d needs 1-D coefficients, got shape {coefficients.shape}")
    return partial(np.polyval, coefficients.copy())


@register_finder
def _find_polynomial_override(function: Any) -> Callable | None:
    if type(function) is np.poly1d:
        return lambda tape, x: np.polyval(function.coeffs, tape.lift(x))
    if function is np.polynomial.polynomial.polyval:  # its qualified name is that of `np.polyval`
        return partial(_evaluate_series, recurrence=lambda n, x, current, previous: x * current)
    return None


@register_finder
def _find_array_method_override(method: Any) -> Callable | None:
    array = getattr(method, "__self__", None)
    if not isinstance(array, np.ndarray):
        return None
    is_in_place = method.__name__.startswith(("fill", "__setitem__", "__i"))
    lift = Tape.lift_writable if is_in_place else Tape.lift
    return lambda tape, *args, **kwargs: getattr(lift(tape, array), method.__name__)(*args, **kwargs)
