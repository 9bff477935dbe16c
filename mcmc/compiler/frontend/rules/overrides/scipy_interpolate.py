"""Overrides of the one-dimensional interpolants of `scipy.interpolate`."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mcmc.compiler.frontend.rules.indexing import gather_elements, trace_searchsorted
from mcmc.compiler.frontend.rules.overrides.registry import register_finder, register_override
from mcmc.compiler.frontend.tracer import (
    Array,
    Tape,
    find_traced,
)
from mcmc.utils.introspection import is_defined_in


@register_finder
def _find_curve_override(curve: Any) -> Callable | None:
    return partial(_evaluate_curve, curve) if is_defined_in(type(curve), "scipy.interpolate") else None


def _evaluate_curve(curve: Any, tape: Tape, x: Any) -> Array:
    """Evaluate `curve`, an interpolant of constant data, at the traced points `x`."""
    interpolate = sys.modules["scipy.interpolate"]
    x = tape.lift(x)
    if isinstance(curve, interpolate.PPoly) and curve.c.ndim == 2 and curve.extrapolate != "periodic":
        knots = curve.x
        coefficients = curve.c
        extrapolates = curve.extrapolate
    elif isinstance(curve, interpolate.interp1d) and curve.y.ndim == 1 and getattr(curve, "_kind", None) == "linear":
        knots = curve.x
        coefficients = [np.diff(curve.y) / np.diff(curve.x), curve.y[:-1]]
        extrapolates = isinstance(curve.fill_value, str)
        if curve.bounds_error:
            _check_range(tape, knots, x)
        if not extrapolates:
            return np.interp(x, knots, curve.y, *_get_fill_values(tape, curve.fill_value))
        if not np.isfinite(coefficients).all():
            tape.raise_unsupported("interp1d that extrapolates a table with a slope that is not finite")
    else:
        tape.raise_unsupported(f"this kind of {type(curve).__name__}")
    if knots[0] > knots[-1]:
        tape.raise_unsupported("a curve whose knots decrease")
    interval = trace_searchsorted(tape, knots[1:-1], x, side="right")
    y = np.polyval(
        [gather_elements(tape, row, interval) for row in coefficients], x - gather_elements(tape, knots, interval)
    )
    return y if extrapolates else np.where((x < knots[0]) | (x > knots[-1]), math.nan, y)


def _check_range(tape: Tape, knots: np.ndarray, x: Any) -> None:
    tape.raise_where((x < knots[0]) | (x > knots[-1]), ValueError("a value is outside the interpolation range"))


def _get_fill_values(tape: Tape, fill_value: Any) -> list[Array]:
    """The values of an `interp1d` below and above its range."""
    pair = fill_value if isinstance(fill_value, tuple) else (fill_value, fill_value)
    return [tape.lift(value).reshape(()) for value in pair]


@register_override("scipy.interp1d")
def _trace_interp1d(
    tape: Tape, x: Any, y: Any, kind: str = "linear", *, bounds_error: Any = None, fill_value: Any = math.nan
) -> Callable:
    """A linear interpolant of the traced values `y` at the constant knots `x`."""
    y = tape.lift(y)
    if find_traced(x) is not None or kind != "linear" or isinstance(fill_value, str) or np.ndim(y) != 1:
        tape.raise_unsupported("this call of interp1d")
    if np.shape(x) != y.shape:
        raise ValueError(f"interp1d: x of shape {np.shape(x)} does not match y of shape {y.shape}")
    order = np.argsort(x, kind="stable")
    knots = np.asarray(x, float)[order]
    values = y[order]

    def interpolate(points: Any) -> Any:
        points = np.asarray(points) if find_traced(points) is None else tape.lift(points)
        if bounds_error or bounds_error is None:
            _check_range(tape, knots, points)
        return np.interp(points, knots, values, *_get_fill_values(tape, fill_value))

    return interpolate
