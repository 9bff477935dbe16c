"""Tracing rules for the factorisations, solvers, determinants and norms of `numpy.linalg`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcmc.compiler.frontend.tracer import TRACING_RULES, Array, Tape, Traced, find_traced, register_rule
from mcmc.compiler.ir.nodes import Primitive
from mcmc.compiler.ir.primitives import Cholesky, Slogdet, Solve, SolveLower

_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))


def _call_batched(primitive: Primitive, *matrices: Array) -> list[Array]:
    """Apply `primitive` to each element of the broadcast stacks `matrices`, and return its stacked results."""
    tape = matrices[0].tape
    *_, row_count, column_count = matrices[0].shape
    if row_count != column_count or matrices[-1].shape[-2] != row_count:
        name = type(primitive).__name__.lower()
        shapes = [a.shape for a in matrices]
        raise np.linalg.LinAlgError(f"{name}: expected a square matrix and matching rows, got shapes {shapes}")
    if batch_shape := np.broadcast_shapes(*(a.shape[:-2] for a in matrices)):
        stacks = [np.broadcast_to(a, batch_shape + a.shape[-2:]) for a in matrices]
        rows = [_call_batched(primitive, *group) for group in zip(*stacks, strict=True)]
        return [np.stack(results) for results in zip(*rows, strict=True)]
    return [Traced(tape, node) for node in tape.graph.call_primitive(primitive, *(a.node for a in matrices))]


def _check_failure(message: str, result: Array, *operands: Array, is_invalid: Callable[[Array], Array]) -> None:
    """Defer a `LinAlgError` where `result` is invalid although `operands` are not. LAPACK propagates their NaNs."""
    if result.tape.suppression_depth:
        return
    has_failed = is_invalid(result.sum())
    for operand in operands:
        has_failed = has_failed & ~is_invalid(operand.sum())
    result.tape.defer_error(has_failed.term, np.linalg.LinAlgError(message))


@register_rule(np.linalg.cholesky)
def trace_cholesky(tape: Tape, a: Any, *, upper: bool = False) -> Array:
    a = np.swapaxes(tape.lift(a), -1, -2) if upper else tape.lift(a)
    (factor,) = _call_batched(Cholesky(), a)
    last_pivot = factor[..., -1:, -1:]  # which is NaN if any pivot fails
    _check_failure("Matrix is not positive definite", last_pivot, a, is_invalid=np.isnan)
    return np.swapaxes(factor, -1, -2) if upper else factor


def _make_solver(
    primitive: Primitive, invert: Callable[[np.ndarray], np.ndarray]
) -> Callable[[Tape, Any, Any], Traced]:
    def solve(tape: Tape, a: Any, b: Any) -> Array:
        b = tape.lift(b)
        if find_traced(a) is None:
            return invert(np.asarray(a).astype(float, casting="same_kind")) @ b
        columns = b[:, None] if b.ndim == 1 else b
        a = tape.lift(a)
        (x,) = _call_batched(primitive, a, columns)
        _check_failure("Singular matrix", x, a, columns, is_invalid=lambda total: ~np.isfinite(total))
        return x[..., 0] if b.ndim == 1 else x

    return solve


def _invert_lower(a: np.ndarray) -> np.ndarray:
    from scipy.linalg import solve_triangular  # slow to import

    return solve_triangular(a, np.eye(a.shape[-1]), lower=True)


trace_solve = _make_solver(Solve(), np.linalg.inv)
trace_solve_lower = _make_solver(SolveLower(), _invert_lower)
TRACING_RULES[np.linalg.solve] = trace_solve
TRACING_RULES[np.linalg.inv] = lambda tape, a: trace_solve(tape, a, np.eye(np.shape(a)[-1]))


@register_rule(np.linalg.slogdet)
def _trace_slogdet(tape: Tape, a: Any) -> Any:
    return _SlogdetResult(*_call_batched(Slogdet(), tape.lift(a)))


@register_rule(np.linalg.det)
def _trace_det(tape: Tape, a: Any) -> Array:
    sign, logarithm = _trace_slogdet(tape, a)
    return sign * np.exp(logarithm)


@register_rule(np.linalg.norm)
def _trace_norm(tape: Tape, x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord not in (None, "fro") and (not (x.ndim == 1 or isinstance(axis, int)) or ord not in (1, 2, np.inf)):
        tape.raise_unsupported(f"the norm of order {ord}")
    np.linalg.norm(np.ones((1,) * x.ndim), ord, axis)  # validates ord and axis
    x = x.astype(float, copy=False)
    if ord in (1, np.inf):
        return (abs(x).sum if ord == 1 else abs(x).max)(axis, keepdims=keepdims)
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))
