"""Overrides of the quadrature rules of `scipy.integrate` for sampled values."""

import sys
from typing import Any

import numpy as np

from mcmc.compiler.frontend.rules.overrides.registry import OVERRIDES, register_override
from mcmc.compiler.frontend.rules.reductions import compute_trapezoid_areas
from mcmc.compiler.frontend.tracer import TRACING_RULES, Array, Tape, find_traced

_MAX_SIMPSON_POINTS = 10_000
"""Computing the weights takes quadratic time."""
_SIMPSON_BLOCK_ROWS = 256
"""The number of rows of the identity that are held in memory at once."""

OVERRIDES["scipy.trapezoid"] = TRACING_RULES[np.trapezoid]


@register_override("scipy.simpson")
def _trace_simpson(tape: Tape, y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    """The rule is linear, so SciPy gives its weights when it is applied to the identity."""
    y = tape.lift(y)
    y = np.moveaxis(y, axis, -1)
    count = y.shape[-1]
    has_data_grid = x is None or (find_traced(x) is None and np.ndim(x) == 1)
    if not has_data_grid or np.ndim(dx) or y.is_boolean or count > _MAX_SIMPSON_POINTS:
        tape.raise_unsupported("this call of simpson")
    starts = range(0, count, _SIMPSON_BLOCK_ROWS)
    blocks = (np.eye(min(_SIMPSON_BLOCK_ROWS, count - start), count, start) for start in starts)
    weights = np.concatenate([sys.modules["scipy.integrate"].simpson(block, x=x) for block in blocks])
    return y @ weights * (dx if x is None else 1.0)


@register_override("scipy.cumulative_trapezoid")
def _trace_cumulative_trapezoid(
    tape: Tape, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    if initial is not None and (find_traced(initial) is not None or initial != 0):
        tape.raise_unsupported("cumulative_trapezoid with an initial other than None or 0")
    if not tape.lift(y).shape[axis]:
        raise ValueError(f"cumulative_trapezoid needs at least one point along axis {axis}")
    areas = compute_trapezoid_areas(tape, y, x, dx, axis)
    areas = areas if initial is None else np.pad(areas, [(0, 0)] * (areas.ndim - 1) + [(1, 0)])
    return np.moveaxis(areas.cumsum(-1), -1, axis)
