"""Tracing rules for NumPy's arithmetic and selection functions that are not single elementwise operations."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from mcmc.compiler.frontend.dtypes import has_narrow_dtype, promote_operands
from mcmc.compiler.frontend.tracer import TRACING_RULES, Array, Tape, Traced, find_traced, is_boolean, register_rule

_MAX_UNROLLED_EXPONENT = 8
"""Up to this integer exponent, repeated multiplication is faster than `pow` and accurate to a few ulps."""
_MAX_INVERTIBLE_EXPONENT = 1022
"""The reciprocal of a number with a larger binary exponent, in magnitude, may be subnormal or infinite."""


@register_rule(np.divide)
def _trace_divide(tape: Tape, a: Any, b: Any) -> Array:
    """Division is slow, so a divisor that is data, or is used many times, is inverted once.

    Counts are divided exactly, because they get compared exactly, and 49 * (1 / 49) is not 1.
    """
    is_data = not isinstance(a, Traced)
    a = tape.lift(a)
    divisor = tape.lift(b)
    if not tape.is_differentiable(a) and not (is_data and tape.is_differentiable(divisor)):
        return tape.apply_elementwise("divide", a, divisor)
    if find_traced(b) is not None:
        if divisor.size < a.size:
            return a * tape.apply_elementwise("reciprocal", divisor)
        return tape.apply_elementwise("divide", a, divisor)
    data = np.asarray(b, float)
    is_invertible = np.abs(np.frexp(data)[1]) < _MAX_INVERTIBLE_EXPONENT  # the exponent of 0, infinity and NaN is 0
    return a * (1 / data) if is_invertible.all() else tape.apply_elementwise("divide", a, b)


@register_rule(np.power, np.float_power)
def _trace_power(tape: Tape, base: Any, exponent: Any) -> Array:
    if find_traced(exponent) is None and np.ndim(exponent) == 0:
        if exponent == 0.5:
            return tape.apply_elementwise("sqrt", base)
        if exponent == 2:
            return tape.apply_elementwise("square", base)
        if 0 < abs(exponent) <= _MAX_UNROLLED_EXPONENT and exponent == int(exponent):
            factor = tape.apply_elementwise("positive" if exponent > 0 else "reciprocal", base)
            return reduce(operator.mul, [factor] * int(abs(exponent)))
    return tape.apply_elementwise("power", base, exponent)


@register_rule(np.where)
def _trace_where(tape: Tape, condition: Any, a: Any = None, b: Any = None) -> Any:
    if a is None and b is None:
        return np.nonzero(condition)
    if_true = tape.lift(a)
    if_false = tape.lift(b)
    dtype = np.promote_types(if_true.dtype, if_false.dtype)
    if has_narrow_dtype(if_true) or has_narrow_dtype(if_false):
        operands = (value if np.isscalar(value) else lifted for value, lifted in ((a, if_true), (b, if_false)))
        dtype = promote_operands(tape, "numpy.where", *operands)
    return tape.apply_elementwise("where", condition, if_true, if_false).with_dtype(dtype).as_array()


@register_rule(np.clip)
def _trace_clip(tape: Tape, a: Any, a_min: Any = None, a_max: Any = None) -> Array:
    a = tape.lift(a).copy() if a_min is None else np.maximum(tape.lift(a), a_min)
    return a if a_max is None else np.minimum(a, a_max)


@register_rule(np.round, np.around)
def _trace_round(tape: Tape, a: Array, decimals: int = 0) -> Array:
    factor = 10.0 ** abs(operator.index(decimals))
    if a.is_boolean:
        tape.raise_unsupported("rounding booleans")
    if decimals < 0:
        return (np.rint(tape.apply_elementwise("divide", a, factor)) * factor).astype(a.dtype, copy=False)
    if a.is_integer:
        return a.copy()
    return tape.apply_elementwise("divide", np.rint(a * factor), factor) if decimals else np.rint(a)


TRACING_RULES[np.real] = lambda tape, a: a
TRACING_RULES[np.isneginf] = lambda tape, a: a == -np.inf
TRACING_RULES[np.isposinf] = lambda tape, a: a == np.inf
TRACING_RULES[np.sinc] = lambda tape, a: np.where(a == 0, 1.0, np.sin(np.pi * a) / (np.pi * a))


@register_rule(np.polyval)
def _trace_polyval(tape: Tape, p: Any, x: Any) -> Array:
    x = np.asarray(x) if find_traced(x) is None else tape.lift(x)
    return reduce(lambda total, term: total * x + term, p, np.zeros(x.shape, x.dtype))


@register_rule(np.select)
def _trace_select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    pairs = list(zip(condlist, choicelist, strict=True))
    if not all(is_boolean(condition) for condition, _ in pairs):
        tape.raise_unsupported("numpy.select with a condition that is not boolean")
    return reduce(lambda rest, pair: _trace_where(tape, *pair, rest), reversed(pairs), default)


@register_rule(np.nan_to_num)
def _trace_nan_to_num(tape: Tape, x: Array, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    values = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _trace_select(tape, [np.isnan(x), x == np.inf, x == -np.inf], values, x)


@register_rule(np.isclose)
def _trace_isclose(tape: Tape, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    a = tape.lift(a)
    b = tape.lift(b).astype(float, copy=False)
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


TRACING_RULES[np.allclose] = lambda tape, *args, **kwargs: _trace_isclose(tape, *args, **kwargs).all()


@register_rule(np.linspace)
def _trace_linspace(tape: Tape, start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Array:
    width = tape.lift(stop).astype(float, copy=False) - start
    fractions = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * width.ndim)
    return np.where(fractions == 1, stop, start + width * fractions)  # start + width may round past stop
