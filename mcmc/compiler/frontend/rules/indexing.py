"""Tracing rules for indices, masks and slices that depend on the parameters, and for table lookups."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from mcmc.compiler.frontend.composites import fold_and, replace_where
from mcmc.compiler.frontend.tracer import TRACING_RULES, Array, Tape, Traced, find_traced, register_rule
from mcmc.compiler.ir.graph import MAX_UNROLLED_PARTS
from mcmc.compiler.ir.nodes import Data
from mcmc.compiler.ir.primitives import DataLookup, DynamicGather

_MAX_LINEAR_SEARCH_LENGTH = 4 * MAX_UNROLLED_PARTS
"""Up to this table length, comparing with every element is faster than the gathers of a binary search."""


class Selection(Traced):
    """The elements of an array where a mask holds. As their number is not known, all of them are computed."""

    def __init__(self, values: Array, mask: Array) -> None:
        self.tape = values.tape
        self.values = values
        self.mask = mask
        self.is_array = True
        self.with_dtype(values.dtype)

    def _raise_unsupported(self) -> NoReturn:
        self.tape.raise_unsupported("this use of an array whose length depends on the parameters")

    node = shape = property(_raise_unsupported)
    ndim = 1
    size = property(lambda self: self.mask.sum())

    def __repr__(self) -> str:
        return "<traced selection>"

    def unmask_operand(self, value: Any) -> Any:
        """The equivalent of the operand `value` for the unmasked array. A selection must have the same mask."""
        if isinstance(value, Selection):
            if not self.tape.graph.are_equal(value.mask.node, self.mask.node):
                self._raise_unsupported()
            return value.values
        if np.shape(value) == (1,):  # it broadcasts to any length
            return self.tape.lift(value)[0]
        return self._raise_unsupported() if np.ndim(value) else value

    def astype(self, dtype: Any, *, copy: bool = True) -> Traced:
        return Selection(self.values.astype(dtype, copy=copy), self.mask)

    def _reduce_extreme(self, function: Callable, identity: float) -> Array:
        result = function(np.where(self.mask, self.values, identity))
        if self.tape.suppression_depth:  # a rolled loop cannot raise
            result = np.where(self.mask.any(), result, math.nan)[()]
        elif not self.mask.any():
            self.tape.raise_where(np.True_, ValueError(f"{function.__name__} of a zero-size array has no identity"))
        return result.copy().with_dtype(self.dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple = (), **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or (out and out[0] is not self):
            self._raise_unsupported()
        if ufunc is np.matmul:
            if out or not all(isinstance(operand, Selection) for operand in inputs):
                self._raise_unsupported()
            terms = inputs[0] * inputs[1]
            return terms.any() if terms.is_boolean else terms.sum()
        operands = [self.unmask_operand(operand) for operand in inputs]
        if ufunc is np.power and isinstance(operands[1], Traced) and operands[1].is_integer:
            operands[1] = np.where(self.mask, operands[1], 0)  # a negative exponent outside the mask must not raise
        result = Selection(ufunc(*operands), self.mask)
        if out and not np.can_cast(result.dtype, self.dtype):
            self._raise_unsupported()
        if out:
            self.values[...] = np.where(self.mask, result.values, self.values)
        return self if out else result

    def __array_function__(self, function: Callable, types: Any, args: tuple, kwargs: dict) -> Any:
        identities = {np.sum: 0, np.prod: 1, np.any: False, np.all: True}
        extremes = {np.max: -math.inf, np.min: math.inf}
        if kwargs:
            self._raise_unsupported()
        if function in (np.where, np.clip) and len(args) == 3:
            return Selection(function(*map(self.unmask_operand, args)), self.mask)
        if function is np.dot and len(args) == 2:
            return (np.matmul if all(map(np.ndim, args)) else np.multiply)(*args)
        if len(args) > 1 or function not in (*identities, *extremes, np.mean, np.size, np.ndim):
            self._raise_unsupported()
        if function in extremes:
            return self._reduce_extreme(function, extremes[function])
        if function in identities:
            return function(np.where(self.mask, self.values, identities[function]))
        if function is np.mean:
            return self.sum() / self.size
        return self.size if function is np.size else self.ndim


class _Nonzero(Selection):
    """The indices at which a mask is true. As an index, it is equivalent to that mask."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple = (), **kwargs: Any) -> Any:
        return self._raise_unsupported() if out else super().__array_ufunc__(ufunc, method, *inputs, **kwargs)


@register_rule(np.nonzero)
def _trace_nonzero(tape: Tape, a: Array) -> tuple[Selection]:
    if a.ndim != 1:
        tape.raise_unsupported("numpy.nonzero of an array with several axes")
    return (_Nonzero(tape.lift(np.arange(a.size)), a != 0),)


TRACING_RULES[np.flatnonzero] = lambda tape, a: _trace_nonzero(tape, a.ravel())[0]


@register_rule(np.piecewise)
def _trace_piecewise(tape: Tape, x: Any, condlist: Any, funclist: Any) -> Array:
    is_single_condition = getattr(condlist, "ndim", None) == 1 and np.ndim(x) == 1
    x = tape.lift(x)
    conditions = [tape.lift(condition) for condition in ([condlist] if is_single_condition else condlist)]
    if any(not c.is_boolean or c.shape != x.shape for c in conditions):
        tape.raise_unsupported("this call of numpy.piecewise")
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(operator.or_, conditions))
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition]) if callable(piece) else piece
    return result


def _build_mask(tape: Tape, key: Any, shape: tuple[int, ...]) -> Array:
    """The mask of the elements that `key` selects, if it is a traced mask or slice, and otherwise None."""
    key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    key = key.mask if isinstance(key, _Nonzero) else key
    if isinstance(key, Traced) and key.is_boolean and key.shape == shape:
        return key.copy()
    if not isinstance(key, slice) or key.step is not None or len(shape) != 1:
        return None
    ends = (0 if key.start is None else key.start, shape[0] if key.stop is None else key.stop)
    start, stop = (np.where(end < 0, end + np.int64(shape[0]), end) for end in ends)
    return (start <= np.arange(shape[0])) & (np.arange(shape[0]) < stop)


def _compute_flat_indices(tape: Tape, key: Any, shape: tuple[int, ...]) -> Array:
    """The flat indices that `key` selects. It consists of integers, which may be traced, and constant slices."""
    parts = key if isinstance(key, tuple) else (key,)
    traced: dict[int, Array] = {
        k: tape.lift(part)
        for k, part in enumerate(parts)
        if isinstance(part, Traced | list) and find_traced(part) is not None
    }
    placeholders = tuple(np.zeros(traced[k].shape, int) if k in traced else part for k, part in enumerate(parts))
    has_unsupported_part = any(
        part is None or part is ... or str(getattr(part, "dtype", "")) == "bool" for part in parts
    )
    if (
        has_unsupported_part
        or any(index.is_boolean for index in traced.values())
        or find_traced(placeholders) is not None
    ):
        tape.raise_unsupported("this kind of index that depends on the parameters")
    flat_indices = np.arange(math.prod(shape)).reshape(shape)[placeholders]
    for axis, index in traced.items():
        if not tape.suppression_depth:
            tape.raise_where((index < -shape[axis]) | (index >= shape[axis]), IndexError("index out of bounds"))
        index = np.where(index < 0, index + np.int64(shape[axis]), index)
        index = tape.lift(np.where((index < 0) | (index >= shape[axis]), math.nan, index))
        # Indexing an array of labels with NumPy gives the element of `index` for each element of the result.
        axis_labels = np.arange(max(index.size, 1)).reshape([-1 if k == axis else 1 for k in range(len(shape))])
        labels = np.broadcast_to(axis_labels, (*shape[:axis], axis_labels.size, *shape[axis + 1 :]))
        selected = labels[*placeholders[:axis], np.arange(index.size).reshape(index.shape), *placeholders[axis + 1 :]]
        broadcast_index = tape.graph.rearrange(index.node, lambda p, k=selected: p.flat[k], regular=True)  # type: ignore[misc]
        flat_indices = flat_indices + Traced(tape, broadcast_index) * math.prod(shape[axis + 1 :])
    return flat_indices


def gather_elements(tape: Tape, a: Any, flat_indices: Array) -> Array:
    """The elements of `a` at the traced `flat_indices`. An index that is out of range gives NaN."""
    graph = tape.graph
    a = tape.lift(a)
    if a.size <= MAX_UNROLLED_PARTS:
        node = TRACING_RULES[np.select](tape, [flat_indices == k for k in range(a.size)], a.ravel(), math.nan).node
    else:
        indices = tape.apply_elementwise("floor", flat_indices).node  # which has no gradient
        source = graph.nodes[a.node]
        if isinstance(source, Data):
            node = graph.add_call(DataLookup(source.slot, a.size), indices)
        else:
            node = graph.add_call(DynamicGather(), indices, a.node)
    return Traced(tape, node).with_dtype(a.dtype)


@register_rule(operator.getitem)
def _trace_getitem(tape: Tape, a: Any, key: Any) -> Array:
    a = tape.lift_view(a)
    if (mask := _build_mask(tape, key, a.shape)) is not None:
        return Selection(a if isinstance(key, slice) else a.copy(), mask)
    result = gather_elements(tape, a.copy(), _compute_flat_indices(tape, key, a.shape))
    if result.shape and not any(isinstance(p, Traced) and p.shape for p in (key if isinstance(key, tuple) else (key,))):
        result.buffer.mark_may_alias(a.buffer)  # it would be a view
    return result


@register_rule(operator.setitem)
def _trace_setitem(tape: Tape, a: Any, key: Any, value: Any) -> None:
    a = tape.lift_writable(a)
    if (mask := _build_mask(tape, key, a.shape)) is None:
        flat_index = _compute_flat_indices(tape, key, a.shape)
        if flat_index.shape or np.ndim(value):
            tape.raise_unsupported("assigning to several indices that depend on the parameters")
        mask = flat_index == np.arange(a.size).reshape(a.shape)
    a[...] = np.where(mask, Selection(a, mask).unmask_operand(value), a)


def _check_sorted(tape: Tape, table: Any, name: str) -> None:
    """NumPy's result for an unsorted table depends on the details of its binary search."""
    if table.ndim != 1 or (isinstance(table, np.ndarray) and not np.array_equal(table, np.sort(table), equal_nan=True)):
        tape.raise_unsupported(f"{name} with a table that is not a sorted 1-D array")


@register_rule(np.searchsorted)
def trace_searchsorted(tape: Tape, a: Any, v: Any, side: str = "left") -> Array:
    if side not in ("left", "right"):
        tape.raise_unsupported(f"numpy.searchsorted with side={side!r}")
    table = np.asarray(a) if find_traced(a) is None else tape.lift(a)
    _check_sorted(tape, table, "numpy.searchsorted")
    a = tape.lift(table)
    v = tape.lift(v)
    precedes = operator.le if side == "right" else operator.lt
    if len(a) <= _MAX_LINEAR_SEARCH_LENGTH:
        count = precedes(a, v[..., None]).sum(axis=-1)
    else:
        count = np.zeros_like(v, float)
        for step in 2 ** np.arange(len(a).bit_length())[::-1]:
            count = count + step * precedes(gather_elements(tape, a, count + (step - 1)), v)
    nan_index = len(a) if side == "right" else np.sum(~np.isnan(table))  # NaN sorts last
    return tape.apply_elementwise("where", np.isnan(v), nan_index, count).with_dtype(np.dtype(int))


@register_rule(np.interp)
def _trace_interp(tape: Tape, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = (
        np.asarray(a).astype(float, casting="same_kind") if find_traced(a) is None else tape.lift(a).astype(float)
        for a in (x, xp, fp)
    )
    _check_sorted(tape, xp, "numpy.interp")
    if xp.shape != fp.shape or (isinstance(xp, np.ndarray) and not np.isfinite(xp).all()):
        tape.raise_unsupported("numpy.interp with an xp that is not finite, or not of the shape of fp,")
    k = np.searchsorted(xp[1:-1], x, side="right")

    def select_segment(values: Any) -> Any:
        return gather_elements(tape, values, k) if isinstance(k, Traced) else values[k]

    # A segment that starts at an infinity keeps that value, unless it ends at NaN or at the opposite infinity.
    slopes = replace_where(np.isinf(fp[:-1]), fp[1:], np.diff(fp) / np.diff(xp))
    offset = x - select_segment(xp[:-1])
    slope = select_segment(slopes)
    if isinstance(slopes, Traced) or not np.isfinite(slopes).all():  # at a knot the result is fp, whatever the slope
        slope = replace_where(fold_and(offset == 0, ~np.isfinite(slope)), 0.0, slope)
    inside = select_segment(fp[:-1]) + offset * slope
    ends = fp[0] if left is None else left, fp[-1] if right is None else right, fp[-1]
    return TRACING_RULES[np.select](tape, [x < xp[0], x > xp[-1], x == xp[-1]], ends, inside)[()]
