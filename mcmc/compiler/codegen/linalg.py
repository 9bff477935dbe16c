"""Numba kernels for the primitives: matrix factorizations, solves, and gathers whose index differs between lanes.

Each kernel is named after its primitive, and takes `(n, m, scratch, out, *arguments)`, padded to `POINTER_COUNT`
pointers. Matrices are n by n, or n by m, in C order, and `out` is zero on entry. An adjoint kernel also takes the
result and the result's adjoint, and writes the concatenated adjoints of the arguments.
"""

import math
from collections.abc import Callable
from typing import Any

import numba

from samplers.kernel.layout import dot
from samplers.simd.jit import compile_callback, jit_helper
from samplers.simd.numba_types import Lanes, Rows, log, rows_type, splat, sqrt, to_bitmask, view_as_doubles, where
from samplers.simd.vector import LANES

POINTER_COUNT = 6


def compile_kernel(function: Callable) -> Any:
    return compile_callback(function, numba.void(numba.int64, numba.int64, *[rows_type] * POINTER_COUNT))


@jit_helper
def _subtract_scaled_row(count: int, factor: Lanes, row: Rows, out: Rows) -> None:
    for k in range(count):
        out[k] -= factor * row[k]


@jit_helper
def _scale_row(count: int, factor: Lanes, row: Rows, out: Rows) -> None:
    for k in range(count):
        out[k] = factor * row[k]


@jit_helper
def _transpose_matrix(n: int, a: Rows, out: Rows) -> None:
    for i in range(n):
        for j in range(n):
            out[i * n + j] = a[j * n + i]


@jit_helper
def _back_substitute(n: int, m: int, upper: Rows, b: Rows) -> None:
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            _subtract_scaled_row(m, upper[i * n + k], b + k * m, b + i * m)
        _scale_row(m, 1 / upper[i * n + i], b + i * m, b + i * m)


@jit_helper
def _solve_in_place(n: int, m: int, a: Rows, b: Rows) -> Lanes:
    """Overwrite `b` with the solution, by Gaussian elimination with per-lane pivots. Return the permutation's sign."""
    sign = splat(1)
    for k in range(n):
        for i in range(k + 1, n):
            is_larger = abs(a[i * n + k]) > abs(a[k * n + k])
            if to_bitmask(is_larger):
                sign = where(is_larger, -sign, sign)
                for rows, width in ((a, n), (b, m)):
                    row = rows + i * width
                    pivot_row = rows + k * width
                    for j in range(width):
                        value = row[j]
                        row[j] = where(is_larger, pivot_row[j], value)
                        pivot_row[j] = where(is_larger, value, pivot_row[j])
        inverse = where(abs(a[k * n + k]) <= 0, 0, 1 / a[k * n + k])
        for i in range(k + 1, n):
            factor = a[i * n + k] * inverse
            _subtract_scaled_row(n - k - 1, factor, a + (k * n + k + 1), a + (i * n + k + 1))
            _subtract_scaled_row(m, factor, b + k * m, b + i * m)
    _back_substitute(n, m, a, b)
    return sign


def cholesky(n: int, m: int, scratch: Rows, out: Rows, a: Rows, _b: Rows, _c: Rows, _d: Rows) -> None:
    for i in range(n):
        row = out + i * n
        for j in range(i):
            row[j] = (a[i * n + j] - dot(row, out + j * n, j)) * scratch[j]
        square = a[i * n + i] - dot(row, row, i)
        row[i] = sqrt(where(square > 0, square, math.nan))
        scratch[i] = 1 / row[i]


def cholesky_adjoint(n: int, m: int, scratch: Rows, out: Rows, a: Rows, factor: Rows, adjoint: Rows, _d: Rows) -> None:
    for i in range(n):
        _scale_row(i + 1, splat(1), adjoint + i * n, out + i * n)
        scratch[i] = 1 / factor[i * n + i]
    for i in range(n - 1, -1, -1):
        for j in range(i, -1, -1):
            scaled_adjoint = out[i * n + j] * scratch[j] * (0.5 if i == j else 1.0)
            _subtract_scaled_row(j + 1, scaled_adjoint, factor + i * n, out + j * n)
            _subtract_scaled_row(j, scaled_adjoint, factor + j * n, out + i * n)
            out[i * n + j] = scaled_adjoint


def solve_lower(n: int, m: int, scratch: Rows, out: Rows, a: Rows, b: Rows, _c: Rows, _d: Rows) -> None:
    for i in range(n):
        _scale_row(m, splat(1), b + i * m, out + i * m)
        for k in range(i):
            _subtract_scaled_row(m, a[i * n + k], out + k * m, out + i * m)
        _scale_row(m, 1 / a[i * n + i], out + i * m, out + i * m)


def solve_lower_adjoint(n: int, m: int, scratch: Rows, out: Rows, a: Rows, b: Rows, x: Rows, adjoint: Rows) -> None:
    b_adjoint = out + n * n
    _transpose_matrix(n, a, scratch)
    _scale_row(n * m, splat(1), adjoint, b_adjoint)
    _back_substitute(n, m, scratch, b_adjoint)
    for i in range(n):
        for j in range(i + 1):
            out[i * n + j] = -dot(b_adjoint + i * m, x + j * m, m)


def solve(n: int, m: int, scratch: Rows, out: Rows, a: Rows, b: Rows, _c: Rows, _d: Rows) -> None:
    _scale_row(n * n, splat(1), a, scratch)
    _scale_row(n * m, splat(1), b, out)
    _solve_in_place(n, m, scratch, out)


def solve_adjoint(n: int, m: int, scratch: Rows, out: Rows, a: Rows, b: Rows, x: Rows, adjoint: Rows) -> None:
    b_adjoint = out + n * n
    _transpose_matrix(n, a, scratch)
    _scale_row(n * m, splat(1), adjoint, b_adjoint)
    _solve_in_place(n, m, scratch, b_adjoint)
    for i in range(n):
        for j in range(n):
            out[i * n + j] = -dot(b_adjoint + i * m, x + j * m, m)


def slogdet(n: int, m: int, scratch: Rows, out: Rows, a: Rows, _b: Rows, _c: Rows, _d: Rows) -> None:
    _scale_row(n * n, splat(1), a, scratch)
    out[0] = _solve_in_place(n, 0, scratch, scratch)
    for i in range(n):
        pivot = scratch[i * n + i]
        out[0] *= where(pivot > 0, 1, where(pivot < 0, -1, pivot))
        out[1] += log(abs(pivot))


def slogdet_adjoint(n: int, m: int, scratch: Rows, out: Rows, a: Rows, result: Rows, adjoint: Rows, _d: Rows) -> None:
    _transpose_matrix(n, a, scratch)
    for i in range(n):
        out[i * n + i] = adjoint[1]
    _solve_in_place(n, n, scratch, out)


@jit_helper
def _gather_elements(n: int, m: int, out: Rows, index: Rows, source: Rows, is_per_lane: bool) -> None:
    """Read `m` of the `n` elements of `source`, which are rows if `is_per_lane`, else scalars.

    An index that is out of range gives NaN.
    """
    for k in range(m * LANES):
        i = view_as_doubles(index)[k]
        if 0 <= i < n:
            view_as_doubles(out)[k] = view_as_doubles(source)[int(i) * LANES + k % LANES if is_per_lane else int(i)]
        else:
            view_as_doubles(out)[k] = math.nan


def look_up_data(n: int, m: int, scratch: Rows, out: Rows, index: Rows, data: Rows, _c: Rows, _d: Rows) -> None:
    _gather_elements(n, m, out, index, data, False)


def gather(n: int, m: int, scratch: Rows, out: Rows, index: Rows, source: Rows, _c: Rows, _d: Rows) -> None:
    _gather_elements(n, m, out, index, source, True)


def gather_adjoint(n: int, m: int, scratch: Rows, out: Rows, index: Rows, source: Rows, y: Rows, adjoint: Rows) -> None:
    for k in range(m * LANES):
        i = view_as_doubles(index)[k]
        if 0 <= i < n:
            view_as_doubles(out + m)[int(i) * LANES + k % LANES] += view_as_doubles(adjoint)[k]
