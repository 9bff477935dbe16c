"""Overrides of the functions of `scipy.linalg`."""

from typing import Any

import numpy as np

from mcmc.compiler.frontend.rules import linalg
from mcmc.compiler.frontend.rules.overrides.registry import OVERRIDES, register_override
from mcmc.compiler.frontend.tracer import Array, Tape, find_traced


def _check_finite(tape: Tape, check_finite: bool, *arrays: Any) -> None:
    for array in arrays if check_finite else ():
        if find_traced(array) is not None or not np.isfinite(array).all():
            has_nonfinite: Array = np.any(~np.isfinite(tape.lift(array)))
            tape.defer_error(has_nonfinite.term, ValueError("array must not contain infs or NaNs"))


@register_override("scipy.cholesky")
def _trace_cholesky(
    tape: Tape, a: Any, lower: bool = False, *, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    _check_finite(tape, check_finite, a)
    return linalg.trace_cholesky(tape, a, upper=not lower)


@register_override("scipy.solve_triangular")
def _trace_solve_triangular(
    tape: Tape, a: Any, b: Any, trans: Any = 0, lower: bool = False, *, check_finite: bool = True
) -> Array:
    if trans not in (0, 1, 2, "N", "T", "C"):
        tape.raise_unsupported(f"solve_triangular with trans={trans!r}")
    _check_finite(tape, check_finite, a, b)
    a = np.asarray(a) if find_traced(a) is None else tape.lift(a)
    b = tape.lift(b)
    if trans not in (0, "N"):
        a = np.swapaxes(a, -1, -2)
        lower = not lower
    if lower:
        return linalg.trace_solve_lower(tape, a, b)
    row_axis = -1 if b.ndim == 1 else -2
    return np.flip(linalg.trace_solve_lower(tape, a[..., ::-1, ::-1], np.flip(b, row_axis)), row_axis)


@register_override("scipy.cho_solve")
def _trace_cho_solve(
    tape: Tape, c_and_lower: tuple, b: Any, *, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factor, lower = c_and_lower
    intermediate = _trace_solve_triangular(tape, factor, b, int(not lower), lower, check_finite=check_finite)
    return _trace_solve_triangular(tape, factor, intermediate, int(lower), lower, check_finite=False)


OVERRIDES["scipy.cho_factor"] = lambda tape, a, lower=False, **options: (
    _trace_cholesky(tape, a, lower, **options),
    lower,
)


@register_override("scipy.inv")
def _trace_inv(tape: Tape, a: Any, *, check_finite: bool = True) -> Array:
    _check_finite(tape, check_finite, a)
    return np.linalg.inv(tape.lift(a))


@register_override("scipy.det")
def _trace_det(tape: Tape, a: Any, *, check_finite: bool = True) -> Array:
    _check_finite(tape, check_finite, a)
    return np.linalg.det(tape.lift(a))


@register_override("scipy.solve")
def _trace_solve(tape: Tape, a: Any, b: Any, *, assume_a: str | None = None, check_finite: bool = True) -> Array:
    _check_finite(tape, check_finite, a, b)
    if assume_a in ("pos", "positive definite"):
        return _trace_cho_solve(tape, (_trace_cholesky(tape, a, check_finite=False), False), b, check_finite=False)
    if assume_a in ("sym", "symmetric"):
        a = np.triu(a) + np.swapaxes(np.triu(a, 1), -1, -2)
    elif assume_a not in (None, "gen", "general"):
        tape.raise_unsupported(f"solve with assume_a={assume_a!r}")
    return linalg.trace_solve(tape, a, b)
