"""Distributions of vectors and matrices, and those with a vector of probabilities."""

import math
from typing import Any

import numpy as np
import scipy

from mcmc.compiler.frontend.composites import compute_log_rising, fold_or, is_traced, multiply_by_log, replace_where
from mcmc.compiler.frontend.rules.linalg import trace_solve_lower
from mcmc.compiler.frontend.tracer import find_traced
from mcmc.stats.base import (
    LOG_SQRT_2PI,
    Density,
    Mass,
    as_float_array,
    ignore_float_errors,
    is_not_positive,
    set_nan_where,
)
from mcmc.stats.discrete import is_not_count

_SUM_TOLERANCE = 1e-6
"""The allowed distance of a sum from one, which admits single-precision data."""


def _as_vector_array(value: Any, name: str) -> Any:
    value = as_float_array(value)
    if not value.ndim:
        raise ValueError(f"{name} must be an array, not a scalar")
    return value


def _is_outside_simplex(p: Any) -> Any:
    return fold_or(np.any(p < 0, axis=-1), np.abs(np.sum(p, axis=-1) - 1) > _SUM_TOLERANCE)


def _check_length(x: Any, length: int, source_name: str) -> None:
    if x.shape[-1:] != (length,):
        raise ValueError(f"x has shape {x.shape}, but {source_name} has {length} components")


def _compute_cholesky(matrix: Any) -> Any:
    """Return the lower Cholesky factor of `matrix`, or NaN if it is not positive definite."""
    if is_traced(matrix):
        with matrix.tape.suppress_errors():
            return np.linalg.cholesky(matrix)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full(matrix.shape, np.nan)


def _whiten_columns(chol: Any, columns: Any) -> Any:
    if (traced := find_traced((chol, columns))) is not None:
        with traced.tape.suppress_errors():
            return trace_solve_lower(traced.tape, chol, columns)
    return scipy.linalg.solve_triangular(chol, columns, lower=True, check_finite=False)


class multivariate_normal_cholesky(Density):
    """`multivariate_normal` with cov = `chol @ chol.T`, where `chol` is lower triangular with a positive diagonal."""

    is_elementwise = False

    def __init__(self, mean: Any, chol: Any) -> None:
        self.mean = as_float_array(0 if mean is None else mean)
        self.chol = as_float_array(chol)
        if self.chol.ndim != 2 or self.chol.shape[0] != self.chol.shape[1]:
            raise ValueError(f"chol must be a square matrix, not of shape {self.chol.shape}")
        # An upper factor, which scipy.linalg.cholesky returns by default, would otherwise be read as diagonal.
        self.is_invalid = np.any(self.chol[np.triu_indices(len(self.chol), 1)] != 0)

    def _compute_logpdf(self, x: Any) -> Any:
        """`self.chol` may also be a vector, which is the diagonal of the factor."""
        size = len(self.chol)
        if size == 1 and x.ndim < 2:
            x = x.reshape(-1, 1) if x.size > 1 else x.reshape(1)
        _check_length(x, size, "the distribution")
        if self.mean.ndim and self.mean.shape[-1] != size:
            raise ValueError(f"mean has shape {self.mean.shape}, but the covariance is {size} by {size}")
        residuals = x - self.mean
        diagonal = self.chol if self.chol.ndim == 1 else np.diagonal(self.chol)
        is_invalid = fold_or(self.is_invalid, np.any(is_not_positive(diagonal)))
        if self.chol.ndim == 1 or (not is_traced(is_invalid) and is_invalid):  # SciPy raises for a zero on the diagonal
            squared_distances = np.sum((residuals / diagonal) ** 2, axis=-1)
        else:
            z = _whiten_columns(self.chol, residuals.reshape(-1, size).T)
            squared_distances = np.sum(z**2, axis=0).reshape(residuals.shape[:-1])
        constant = -size * LOG_SQRT_2PI - np.sum(np.log(diagonal))
        return np.squeeze(set_nan_where(is_invalid, constant) - 0.5 * squared_distances)


class multivariate_normal(multivariate_normal_cholesky):
    """The normal distribution of vectors along the last axis of `x`.

    `cov` is a positive definite matrix, of which the lower triangle is read, or its diagonal, or one variance.
    Unlike SciPy's, `mean` may have a row for each row of `x`, and `allow_singular` must be false.
    """

    @ignore_float_errors
    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> None:
        if allow_singular:
            raise ValueError("allow_singular=True is not supported; add a small multiple of the identity to cov")
        self.mean = as_float_array(0 if mean is None else mean)
        cov = as_float_array(1 if cov is None else cov)
        if cov.ndim > 2 or cov.shape != cov.shape[::-1]:
            raise ValueError(f"cov must be a number, a vector or a square matrix, not of shape {cov.shape}")
        if not cov.ndim:
            cov = cov * np.ones(self.mean.shape[-1:] or 1)
        self.chol = _compute_cholesky(cov) if cov.ndim == 2 else np.sqrt(cov)


class dirichlet(Density):
    """The Dirichlet distribution, with concentrations `alpha`.

    As in SciPy, the components lie along the *first* axis of `x`, and the last of them may be omitted.
    For a matrix whose rows are simplexes, pass its transpose. `alpha` may have a column for each column of `x`.
    """

    is_elementwise = False

    def __init__(self, alpha: Any) -> None:
        self.alpha = _as_vector_array(alpha, "alpha").T
        self.is_invalid = np.any(is_not_positive(self.alpha), axis=-1)

    def _compute_logpdf(self, x: Any) -> Any:
        x = _as_vector_array(x, "x").T
        alpha = self.alpha
        size = alpha.shape[-1]
        if x.shape[-1] == size - 1 and x.shape != (size, size - 1):  # that shape more likely holds simplexes as rows
            x = np.concatenate([x, 1 - np.sum(x, axis=-1, keepdims=True)], axis=-1)
        if x.shape[-1] != size:
            raise ValueError(
                f"x has shape {x.T.shape}, but its first axis must hold the {size} components; "
                "if its rows are simplexes, pass x.T"
            )
        constant = scipy.special.gammaln(np.sum(alpha, axis=-1)) - np.sum(scipy.special.gammaln(alpha), axis=-1)
        kernel = replace_where(_is_outside_simplex(x), -np.inf, np.sum(multiply_by_log(alpha - 1, np.log(x)), axis=-1))
        return (kernel + set_nan_where(self.is_invalid, constant)).T


class lkj_cholesky(Density):
    """The Cholesky factor L of a correlation matrix R = L @ L.T whose density is proportional to det(R)^(eta - 1).

    This is a density for the elements of L below the diagonal, with respect to Lebesgue measure, as is needed for a
    `cholesky_corr` parameter. It is normalised, so `eta` may be a parameter. L takes the last two axes of `x`.
    """

    is_elementwise = False

    def __init__(self, eta: Any) -> None:
        self.eta = as_float_array(eta)
        self.is_invalid = is_not_positive(self.eta)

    def _compute_logpdf(self, x: Any) -> Any:
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise ValueError(f"x must be a square matrix, not of shape {x.shape}")
        size = x.shape[-1]
        diagonal = np.diagonal(x, 0, -2, -1)
        # The rows are independent. Row i has i free elements r, with a density proportional to (1 - r.r)^(shape - 1).
        free_counts = np.arange(1.0, size)
        shape = self.eta[..., None] + (size - 1 - free_counts) / 2
        constant = np.sum(compute_log_rising(shape, free_counts / 2) - free_counts / 2 * math.log(math.pi), axis=-1)
        kernel = np.sum(2 * (shape - 1) * np.log(diagonal[..., 1:]), axis=-1)
        row_errors = np.sum(np.abs(x * (1 - np.tri(size))), axis=-1) + np.abs(np.sum(x**2, axis=-1) - 1)
        is_outside = np.any((diagonal <= 0) | (row_errors > _SUM_TOLERANCE), axis=-1)
        return replace_where(is_outside, -np.inf, kernel) + set_nan_where(self.is_invalid, constant)


class multinomial(Mass):
    """The counts of each outcome in `n` trials, along the last axis of `x`. The probabilities `p` sum to one."""

    is_elementwise = False

    def __init__(self, n: Any, p: Any) -> None:
        self.n = as_float_array(n)
        self.p = _as_vector_array(p, "p")
        self.is_invalid = fold_or(is_not_count(self.n), _is_outside_simplex(self.p))

    def _compute_logpmf(self, x: Any) -> Any:
        _check_length(x, self.p.shape[-1], "p")
        log_coefficient = scipy.special.gammaln(self.n + 1) - np.sum(scipy.special.gammaln(x + 1), axis=-1)
        is_outside = fold_or(np.any((x < 0) | (np.floor(x) < x), axis=-1), np.abs(np.sum(x, axis=-1) - self.n) > 0)
        logp = log_coefficient + np.sum(multiply_by_log(x, np.log(self.p)), axis=-1)
        return set_nan_where(self.is_invalid, replace_where(is_outside, -np.inf, logp))


def _gather_logp(k: Any, logps: Any) -> Any:
    """Return element `k` along the last axis of `logps`, or -inf where `k` is not a valid index."""
    size = logps.shape[-1]
    is_outside = fold_or(fold_or(k < 0, k > size - 1), np.floor(k) < k)
    if is_traced(k):
        selected = np.sum(np.where(k[..., None] == np.arange(size), logps, 0.0), axis=-1)
    else:
        shape = np.broadcast_shapes(k.shape, logps.shape[:-1])
        indices = np.where(is_outside | np.isnan(k), 0, k).astype(int)
        selected = np.broadcast_to(logps, (*shape, size))[(*np.indices(shape, sparse=True), indices)]
    return set_nan_where(np.isnan(k), replace_where(is_outside, -np.inf, selected))


class categorical(Mass):
    """One of 0, 1, 2, ..., with the probabilities along the last axis of `p`, which sum to one."""

    value_name = "k"
    is_elementwise = False

    def __init__(self, p: Any) -> None:
        self.p = _as_vector_array(p, "p")
        self.is_invalid = fold_or(_is_outside_simplex(self.p), np.isnan(np.sum(self.p, axis=-1)))

    def _compute_logpmf(self, k: Any) -> Any:
        return set_nan_where(self.is_invalid, _gather_logp(k, np.log(self.p)))


class categorical_logit(Mass):
    """`categorical` with p = softmax(`logits`) along the last axis."""

    value_name = "k"
    is_elementwise = False

    def __init__(self, logits: Any) -> None:
        self.logits = _as_vector_array(logits, "logits")

    def _compute_logpmf(self, k: Any) -> Any:
        shifted_logits = self.logits - np.max(self.logits, axis=-1, keepdims=True)
        return _gather_logp(k, shifted_logits) - np.log(np.sum(np.exp(shifted_logits), axis=-1))
