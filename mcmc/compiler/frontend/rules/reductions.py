"""Tracing rules for the NumPy functions that combine elements along axes."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mcmc.compiler.frontend.composites import replace_where
from mcmc.compiler.frontend.control_flow import trace_scan
from mcmc.compiler.frontend.rules.shapes import broadcast_node
from mcmc.compiler.frontend.tracer import TRACING_RULES, Array, Tape, Traced, find_traced, register_rule
from mcmc.compiler.ir.graph import MAX_UNROLLED_PARTS

MAX_SORT_LENGTH = 200
"""Sorting compares every pair."""
_MAX_LOGADDEXP_TERMS = 3
"""Up to this many terms, nested `logaddexp` calls are cheaper than shifting by the maximum."""


def _make_reduction_rule(combine: Callable[[Traced, tuple[int, ...]], Traced]) -> Callable:
    def reduce_axes(tape: Tape, a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
        a = tape.lift(a)
        axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
        total = combine(a, axes)
        return total.reshape([1 if i in axes else n for i, n in enumerate(a.shape)]) if keepdims else total

    return reduce_axes


def _sum_axes(a: Array, axes: tuple[int, ...]) -> Array:
    if a.dtype == np.float16:
        a.tape.raise_unsupported("a sum of dtype float16")
    total = Traced(a.tape, a.tape.graph.sum(a.node, axes, is_exact=a.is_integer or a.is_boolean))
    return total.with_dtype(_get_reduction_dtype(np.add, a.dtype))


@cache
def _get_reduction_dtype(ufunc: np.ufunc, dtype: np.dtype) -> np.dtype:
    return ufunc.accumulate(np.ones(1, dtype)).dtype


def _fold_axes(ufunc: np.ufunc, a: Array, axes: tuple[int, ...]) -> Array:
    """Reduce `a` with `ufunc`. Long axes are halved repeatedly; the slices of short ones fuse with their producer."""
    a = a.astype(_get_reduction_dtype(ufunc, a.dtype), copy=False)
    if not a.size:
        return a.tape.lift(ufunc.reduce(np.empty(a.shape, a.dtype), axes))
    for axis in sorted(axes, reverse=True):
        leading = (slice(None),) * axis
        remainders = []
        while (length := a.shape[axis]) > MAX_UNROLLED_PARTS:
            if length % 2:
                remainders.append(a[*leading, -1])
            a = ufunc(a[*leading, : length // 2], a[*leading, length // 2 : length // 2 * 2])
        a = reduce(ufunc, [*(a[*leading, k] for k in range(length)), *remainders])
    return a.copy()


def _logsumexp_axes(a: Array, axes: tuple[int, ...]) -> Array:
    a = a.astype(float, copy=False)
    if math.prod(a.shape[axis] for axis in axes) <= _MAX_LOGADDEXP_TERMS:
        return _fold_axes(np.logaddexp, a, axes)
    shift = np.floor(_fold_axes(np.maximum, a, axes))  # `floor` stops the gradient, which would cancel
    shift = np.where(np.isfinite(shift), shift, 0.0)
    total = _sum_axes(np.exp(a - np.expand_dims(shift, axes)), axes)
    return np.where(total == 0, -math.inf, np.log(total) + shift)[()]


_trace_sum = _make_reduction_rule(_sum_axes)
trace_logsumexp = _make_reduction_rule(_logsumexp_axes)
_trace_any = _make_reduction_rule(
    lambda a, axes: _sum_axes(a if a.is_boolean else a != 0, axes) > Traced(a.tape, a.tape.graph.add_literal(0))
)
_REDUCTION_RULES: dict[Any, Callable] = {
    np.add: _trace_sum,
    np.logaddexp: trace_logsumexp,
    np.logical_or: _trace_any,
    np.logical_and: lambda tape, a, *args, **kwargs: (
        ~_trace_any(tape, tape.apply_elementwise("logical_not", a), *args, **kwargs)
    ),
    **{ufunc: _make_reduction_rule(partial(_fold_axes, ufunc)) for ufunc in (np.multiply, np.maximum, np.minimum)},
}
TRACING_RULES.update(
    {
        np.sum: _trace_sum,
        np.any: _trace_any,
        np.all: _REDUCTION_RULES[np.logical_and],
        np.prod: _REDUCTION_RULES[np.multiply],
    }
)
TRACING_RULES.update(dict.fromkeys([np.max, np.amax], _REDUCTION_RULES[np.maximum]))
TRACING_RULES.update(dict.fromkeys([np.min, np.amin], _REDUCTION_RULES[np.minimum]))
TRACING_RULES[np.nansum] = _make_reduction_rule(lambda a, axes: _sum_axes(np.where(np.isnan(a), 0, a), axes))
TRACING_RULES[np.nanmean] = _make_reduction_rule(lambda a, axes: np.nansum(a, axes) / _sum_axes(~np.isnan(a), axes))
TRACING_RULES[np.nanmax] = _make_reduction_rule(partial(_fold_axes, np.fmax))
TRACING_RULES[np.nanmin] = _make_reduction_rule(partial(_fold_axes, np.fmin))
TRACING_RULES[np.count_nonzero] = _make_reduction_rule(lambda a, axes: _sum_axes(a != 0, axes))
TRACING_RULES[np.mean] = _make_reduction_rule(
    lambda a, axes: _sum_axes(a, axes) / math.prod(a.shape[axis] for axis in axes)
)
TRACING_RULES[np.ptp] = _make_reduction_rule(lambda a, axes: a.max(axes) - a.min(axes))
TRACING_RULES[np.std] = lambda tape, *args, **kwargs: np.sqrt(_trace_var(tape, *args, **kwargs))
TRACING_RULES[np.trace] = lambda tape, a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2).sum(-1)


@register_rule("reduce")
def _trace_reduce(tape: Tape, ufunc: np.ufunc, a: Any, axis: Any = 0, *, keepdims: bool = False) -> Array:
    if ufunc not in _REDUCTION_RULES:
        tape.raise_unsupported(f"{ufunc.__name__}.reduce")
    if _get_reduction_dtype(ufunc, tape.lift(a).dtype) == np.float16:
        tape.raise_unsupported(f"{ufunc.__name__}.reduce with a result of dtype float16")
    return _REDUCTION_RULES[ufunc](tape, a, axis, keepdims=keepdims)


@register_rule(np.var)
def _trace_var(tape: Tape, a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    squares = ((a - a.mean(axis, keepdims=True)) ** 2).sum(axis, keepdims=keepdims)
    return squares / np.maximum(a.size // max(squares.size, 1) - ddof, 0)


@register_rule(np.average)
def _trace_average(tape: Tape, a: Any, axis: Any = None, weights: Any = None) -> Array:
    a = tape.lift(a)
    if weights is None:
        return a.mean(axis)
    weights = np.asarray(weights) if find_traced(weights) is None else tape.lift(weights)
    if weights.shape != a.shape:
        axis = normalize_axis_index(axis, a.ndim)
        if weights.shape != (a.shape[axis],):
            raise ValueError(f"weights of shape {weights.shape} do not match axis {axis} of shape {a.shape}")
        weights = np.expand_dims(weights, tuple(k for k in range(a.ndim) if k != axis))
    total_weight = np.sum(weights, axis)
    error = ZeroDivisionError("Weights sum to zero, can't be normalized")
    if isinstance(total_weight, Traced):
        tape.defer_error((total_weight == 0).any().term, error)
    else:
        tape.raise_where(total_weight == 0, error)
    if a.is_integer:
        a = a.astype(float)
    return (a * weights).sum(axis) / total_weight


def _trace_arg_extremum(tape: Tape, a: Array, axis: int | None = None, *, sign: int) -> Array:
    rows = float(sign) * (a.ravel() if axis is None else np.moveaxis(a, axis, 0))

    def step(best: tuple, row: tuple) -> tuple:
        is_better = ~(row[0] <= best[0]) & ~np.isnan(best[0])
        return tuple(np.where(is_better, new, old) for new, old in zip(row, best, strict=True)), None

    first = rows[0], np.zeros(rows.shape[1:], int)
    return trace_scan(tape, step, first, (rows, np.arange(len(rows))), len(rows))[0][1]


TRACING_RULES[np.argmax] = partial(_trace_arg_extremum, sign=1)
TRACING_RULES[np.argmin] = partial(_trace_arg_extremum, sign=-1)


@register_rule("accumulate")
def _trace_accumulate(tape: Tape, ufunc: np.ufunc, a: Any, axis: int = 0) -> Array:
    a = tape.lift(a)
    a = a.astype(_get_reduction_dtype(ufunc, a.dtype))
    rows = np.moveaxis(a, axis, 0)
    if len(rows) > 1:
        _, partial_results = trace_scan(
            tape, lambda total, row: (ufunc(total, row),) * 2, rows[0], rows[1:], len(rows) - 1
        )
        rows = np.concatenate([rows[:1], partial_results])
    return np.moveaxis(rows, 0, axis)


def _accumulate_flat(ufunc: np.ufunc, tape: Tape, a: Array, axis: int | None = None) -> Array:
    return _trace_accumulate(tape, ufunc, a.ravel()) if axis is None else _trace_accumulate(tape, ufunc, a, axis)


TRACING_RULES[np.cumsum] = partial(_accumulate_flat, np.add)
TRACING_RULES[np.cumprod] = partial(_accumulate_flat, np.multiply)


@register_rule(np.diff)
def _trace_diff(tape: Tape, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    a = tape.lift(a)
    if n < 0:
        raise ValueError(f"numpy.diff: n must be non-negative, got {n}")
    if n == 0:  # NumPy then ignores prepend and append
        return a
    edge = tuple(1 if k == normalize_axis_index(axis, a.ndim) else length for k, length in enumerate(a.shape))
    parts = [
        part if np.ndim(part) else np.broadcast_to(part, edge) for part in (prepend, a, append) if part is not None
    ]
    a = np.moveaxis(np.concatenate(parts, axis) if len(parts) > 1 else a, axis, -1)
    for _ in range(n):
        a = a[..., 1:] != a[..., :-1] if a.is_boolean else a[..., 1:] - a[..., :-1]
    return np.moveaxis(a, -1, axis)


def compute_trapezoid_areas(tape: Tape, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    """The area of each trapezoid, with `axis` moved to the end."""
    y = tape.lift(y)
    is_last_axis = normalize_axis_index(axis, y.ndim) == y.ndim - 1
    if (x is None and np.ndim(dx) and not is_last_axis) or (x is not None and np.ndim(x) not in (1, y.ndim)):
        tape.raise_unsupported("the trapezoid rule with an x or dx that broadcasts against y")
    y = np.moveaxis(y, axis, -1)
    widths = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return widths * (y[..., 1:] + y[..., :-1]) / 2


TRACING_RULES[np.trapezoid] = lambda *args, **kwargs: compute_trapezoid_areas(*args, **kwargs).sum(-1)


@register_rule(np.sort)
def _trace_sort(tape: Tape, a: Array, axis: int = -1) -> Array:
    a = np.moveaxis(a, axis, -1)
    if (length := a.shape[-1]) > MAX_SORT_LENGTH:
        tape.raise_unsupported(f"sorting more than {MAX_SORT_LENGTH} values")
    column = a[..., :, None]
    row = a[..., None, :]
    indices = np.arange(length)
    is_tie = (row == column) | (np.isnan(row) & np.isnan(column))
    rank = np.where(is_tie, indices < indices[:, None], (row < column) | np.isnan(column)).sum(-1)
    return np.moveaxis(np.where(rank[..., None, :] == indices[:, None], row, 0).sum(-1), -1, axis).astype(a.dtype)


@register_rule(np.median)
def _trace_median(tape: Tape, a: Array, axis: int | None = None) -> Array:
    a = _trace_sort(tape, a.ravel() if axis is None else np.moveaxis(a, axis, -1))
    middle = a[..., (a.shape[-1] - 1) // 2 : a.shape[-1] // 2 + 1].mean(-1)
    return np.where(np.isnan(a[..., -1]), math.nan, middle)[()]


@register_rule(np.gradient)
def _trace_gradient(tape: Tape, f: Any, spacing: Any = 1.0, *, edge_order: Any = 1) -> Array:
    """Each result is a weighted sum of three neighbours. `np.gradient` of three periodic masks gives the weights."""
    if np.ndim(f) != 1 or find_traced(spacing) is not None or len(f) < 3 or f.is_boolean:
        tape.raise_unsupported("this call of numpy.gradient")
    indices = np.arange(len(f))
    first = np.clip(indices - 1, 0, len(f) - 3)
    weights = [np.gradient(1.0 * (indices % 3 == k), spacing, edge_order=edge_order) for k in range(3)]
    # A neighbour with weight 0 is not read, so it may be infinite.
    terms = (weight * replace_where(weight == 0, 0.0, f[first + (k - first) % 3]) for k, weight in enumerate(weights))
    return reduce(operator.add, terms)


def _scatter_add(tape: Tape, shape: tuple[int, ...], key: Any, values: Any) -> Array:
    indices = np.asarray(np.arange(math.prod(shape)).reshape(shape)[key])
    source = broadcast_node(tape.lift(values), indices.shape)
    return Traced(tape, tape.graph.scatter(source, tape.graph.make_index_map(indices), shape))


@register_rule("at")
def _trace_at(tape: Tape, ufunc: np.ufunc, a: Any, key: Any, values: Any) -> None:
    if ufunc is not np.add:
        tape.raise_unsupported(f"{ufunc.__name__}.at")
    values = tape.lift(values)
    increments = _scatter_add(tape, a.shape, key, values).with_dtype(np.promote_types(values.dtype, int))
    operator.iadd(tape.lift_writable(a), increments)


@register_rule(np.bincount)
def _trace_bincount(tape: Tape, x: Any, weights: Any, minlength: int = 0) -> Array:
    return _scatter_add(
        tape, np.bincount(np.asarray(x), np.zeros(np.shape(weights)), minlength).shape, np.asarray(x), weights
    )


def _sum_products(tape: Tape, terms: Array, axis: int) -> Array:
    """The sum in an inner product, which keeps the dtype of `terms`, unlike `np.sum`."""
    if terms.is_boolean:
        return _trace_any(tape, terms, axis)
    return _trace_sum(tape, terms, axis).astype(terms.dtype, copy=False)


@register_rule(np.convolve)
def _trace_convolve(tape: Tape, a: Any, v: Any, mode: Any = "full") -> Array:
    v, a = sorted((tape.lift(a), tape.lift(v)), key=len)
    length = len(np.convolve(np.ones(a.shape), np.ones(v.shape), mode))

    def get_windows(values: Array) -> Array:
        padded: Any = np.pad(values, len(v) - 1)
        windows = padded.rearrange(lambda p: np.lib.stride_tricks.sliding_window_view(p, len(v)))
        return windows[(len(windows) - length) // 2 :][:length]

    is_finite_data = tape.graph.is_data(v.node) and np.isfinite(tape.graph.get_data(v.node)).all()
    if length == len(a) - len(v) + 1 or is_finite_data:
        return get_windows(a) @ v[::-1]
    # The zero padding must not be multiplied by an infinite element of the kernel.
    terms = get_windows(a) * np.where(get_windows(tape.lift(np.ones(len(a), bool))), v[::-1], False)
    return _sum_products(tape, terms, -1)


@register_rule(np.matmul)
def _trace_matmul(tape: Tape, a: Any, b: Any) -> Array:
    if np.ndim(a) == 1 and type(b) is np.ndarray and b.ndim == 2 and b.shape[0] == len(a) < b.shape[1]:
        a, b = b.T, a  # `beta @ X.T`: the observations belong in the outer loop
    a = tape.lift(a)
    b = tape.lift(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if b.ndim == 1:
        return _sum_products(tape, a * b, -1)
    return _sum_products(tape, a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), -2)


@register_rule(np.dot)
def _trace_dot(tape: Tape, a: Any, b: Any) -> Array:
    a = tape.lift(a)
    b = tape.lift(b)
    if a.ndim > 1 and b.ndim > 2:
        tape.raise_unsupported("numpy.dot of a matrix with a stack of matrices")
    return a @ b if a.ndim and b.ndim else a * b


@register_rule("outer")
def _trace_outer(tape: Tape, ufunc: np.ufunc, a: Any, b: Any) -> Array:
    a = tape.lift(a)
    b = tape.lift(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


TRACING_RULES[np.outer] = lambda tape, a, b: _trace_outer(tape, np.multiply, tape.lift(a).ravel(), tape.lift(b).ravel())
TRACING_RULES[np.vdot] = lambda tape, a, b: tape.lift(a).ravel() @ tape.lift(b).ravel()


@register_rule(np.inner)
def _trace_inner(tape: Tape, a: Any, b: Any) -> Array:
    a = tape.lift(a)
    b = tape.lift(b)
    if not a.ndim or b.ndim < 2:
        return _trace_dot(tape, a, b)
    return (a @ b.reshape(math.prod(b.shape[:-1]), b.shape[-1]).T).reshape(a.shape[:-1] + b.shape[:-1])
