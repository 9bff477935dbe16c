"""Tracing rules for the NumPy functions that only select and arrange elements.

Each function is applied to an array of element indices, so NumPy itself defines the result.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcmc.compiler.frontend.buffers import Buffer, ElementSources
from mcmc.compiler.frontend.tracer import TRACING_RULES, Tape, Traced, find_traced, register_rule


def _make_rearrange_rule(function: Callable) -> Callable:
    def rearrange(tape: Tape, a: Any, *args: Any, **kwargs: Any) -> Traced:
        if find_traced((args, *kwargs.values())) is not None:
            tape.raise_unsupported(f"numpy.{function.__name__} with a count or an index that depends on the parameters")
        return tape.lift(a).rearrange(lambda labels: function(labels, *args, **kwargs))

    return rearrange


for _function in (
    *(np.squeeze, np.expand_dims, np.broadcast_to, np.transpose, np.swapaxes, np.moveaxis),
    *(np.flip, np.roll, np.repeat, np.tile, np.diagonal, np.delete),
):
    TRACING_RULES[_function] = _make_rearrange_rule(_function)

# These have further arguments in NumPy that do not apply to indices: more arrays, or an output.
TRACING_RULES[np.atleast_1d] = lambda tape, a: a.rearrange(np.atleast_1d)
TRACING_RULES[np.atleast_2d] = lambda tape, a: a.rearrange(np.atleast_2d)
TRACING_RULES[np.take] = lambda tape, a, indices, axis=None, *, mode="raise": tape.lift(a).rearrange(
    lambda labels: np.take(labels, indices, axis, mode=mode)
)
TRACING_RULES[np.take_along_axis] = lambda tape, a, indices, axis=-1: tape.lift(a).rearrange(
    lambda labels: np.take_along_axis(labels, np.asarray(indices), axis)
)

TRACING_RULES[np.shape] = lambda tape, a: a.shape
TRACING_RULES[np.ndim] = lambda tape, a: a.ndim
TRACING_RULES[np.size] = lambda tape, a: a.size
TRACING_RULES[np.copy] = lambda tape, a: a.copy().as_array()


@register_rule(np.reshape)
def _trace_reshape(tape: Tape, a: Traced, shape: Any, order: str = "C") -> Traced:
    if order == "F":
        return _trace_reshape(tape, a.T, np.atleast_1d(shape)[::-1].astype(int)).T
    if order != "C":
        tape.raise_unsupported(f"order={order!r}, which depends on the memory layout,")
    return a.rearrange(lambda labels: labels.reshape(shape))


TRACING_RULES[np.ravel] = lambda tape, a, order="C": _trace_reshape(tape, a, -1, order)


@register_rule(np.split)
def _trace_split(tape: Tape, a: Traced, sections: Any, axis: int = 0) -> list[Traced]:
    count = len(np.split(np.empty(a.shape, bool), sections, axis))
    return [a.rearrange(lambda p, k=k: np.split(p, sections, axis)[k]) for k in range(count)]  # type: ignore[misc]


def _assemble_array(tape: Tape, arrays: Sequence[Any], arrange: Callable[[list[np.ndarray]], np.ndarray]) -> Traced:
    """Build an array of the elements of `arrays`. `arrange` is applied to their labels, and the label 0 gives zero."""
    graph = tape.graph
    parts = [tape.lift(array) for array in arrays]
    starts = itertools.accumulate((part.size for part in parts), initial=1)
    labels = arrange([np.arange(k, k + part.size).reshape(part.shape) for part, k in zip(parts, starts, strict=False)])
    part_sources = [
        ElementSources.from_node(graph, node) for node in (graph.add_literal(0), *(part.node for part in parts))
    ]
    sources = ElementSources(*map(np.concatenate, zip(*part_sources, strict=True))).select_elements(labels.ravel())
    buffer = Buffer(graph, np.empty(labels.size, bool), sources)
    dtype = np.result_type(*{part.dtype for part in parts})
    return Traced.from_buffer(tape, buffer, buffer.root.reshape(labels.shape)).with_dtype(dtype)


def _make_join_rule(function: Callable) -> Callable:
    return lambda tape, arrays, axis=0: _assemble_array(tape, arrays, lambda labels: function(labels, axis))


def _make_diagonal_rule(function: Callable) -> Callable:
    return lambda tape, a, k=0: _assemble_array(tape, [a], lambda labels: function(*labels, k))


TRACING_RULES.update({function: _make_join_rule(function) for function in (np.concatenate, np.stack)})
TRACING_RULES.update({function: _make_diagonal_rule(function) for function in (np.tril, np.triu)})
TRACING_RULES[np.diag] = lambda tape, v, k=0: v.diagonal(k) if v.ndim == 2 else _make_diagonal_rule(np.diag)(tape, v, k)
TRACING_RULES[np.hstack] = lambda tape, arrays: _assemble_array(tape, arrays, np.hstack)
TRACING_RULES[np.vstack] = lambda tape, arrays: _assemble_array(tape, arrays, np.vstack)
TRACING_RULES[np.column_stack] = lambda tape, arrays: _assemble_array(tape, arrays, np.column_stack)
TRACING_RULES[np.append] = lambda tape, arr, values, axis=None: _assemble_array(
    tape, [arr, values], lambda p: np.append(p[0], p[1], axis)
)
TRACING_RULES[np.pad] = lambda tape, array, pad_width: _assemble_array(
    tape, [array], lambda labels: np.pad(labels[0], pad_width)
)


@register_rule(np.insert)
def _trace_insert(tape: Tape, arr: Any, obj: Any, values: Any, axis: Any = None) -> Traced:
    if find_traced(obj) is not None:
        tape.raise_unsupported("numpy.insert at an index that depends on the parameters")
    dtype = (np.asarray(arr) if find_traced(arr) is None else tape.lift(arr)).dtype
    values = tape.lift(values).astype(dtype, copy=False)
    return _assemble_array(tape, [arr, values], lambda labels: np.insert(labels[0], obj, labels[1], axis))


def broadcast_node(value: Traced, shape: tuple[int, ...]) -> int:
    """Like `Graph.broadcast`, but it raises ValueError if `value` does not broadcast to `shape`."""
    if np.broadcast_shapes(value.shape, shape) != shape:
        raise ValueError(f"could not broadcast an array of shape {value.shape} to shape {shape}")
    return value.tape.graph.broadcast(value.node, shape)


@register_rule(np.full_like)
def _trace_full_like(tape: Tape, a: Any, fill_value: Any, dtype: Any = None) -> Traced:
    value = tape.lift(fill_value).astype(dtype or a.dtype)
    return Traced(tape, broadcast_node(value, a.shape)).with_dtype(value.dtype).as_array()


TRACING_RULES[np.zeros_like] = TRACING_RULES[np.empty_like] = lambda tape, a, dtype=None: _trace_full_like(
    tape, a, 0, dtype
)
TRACING_RULES[np.ones_like] = lambda tape, a, dtype=None: _trace_full_like(tape, a, 1, dtype)


@register_rule(np.fill_diagonal)
def _trace_fill_diagonal(tape: Tape, a: Any, val: Any) -> None:
    if a.ndim != 2:
        tape.raise_unsupported(f"numpy.fill_diagonal of an array with {a.ndim} axes")
    length = min(a.shape)
    values = tape.lift(val)
    if values.ndim:  # NumPy flattens the values and repeats them cyclically
        values = values.ravel()[np.arange(length) % values.size]
    tape.lift_writable(a)[np.diag_indices(length)] = values


def _make_shape_rule(function: Callable) -> Callable:
    return lambda tape, a, *args, **kwargs: function(np.empty(a.shape, bool), *args, **kwargs)


TRACING_RULES.update(
    {f: _make_shape_rule(f) for f in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)}
)


@register_rule(np.meshgrid)
def _trace_meshgrid(tape: Tape, *axes: Any, indexing: Any = "xy") -> tuple[Traced, ...]:
    flat = [tape.lift(axis).ravel() for axis in axes]
    grids = np.meshgrid(*(np.arange(axis.size) for axis in flat), indexing=indexing)
    return tuple(axis[grid] for axis, grid in zip(flat, grids, strict=True))
