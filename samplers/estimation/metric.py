"""A proposal's estimate of the posterior covariance: a scale for each coordinate and a low-rank correction."""

import math
from typing import NamedTuple, Self

import numpy as np
from numba.extending import register_jitable

from samplers.kernel.validation import TOLERANCE, read_integer, require, require_finite_vector
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Rows, splat

POWERS = (1.0, 0.5, -0.5)
"""The powers of the matrix that a packed metric can apply."""
FULL, ROOT, INVERSE_ROOT = range(len(POWERS))
MAX_DENSE_DIM = 1000
"""Above this dimension only the scales are fitted."""
_MIN_DRAWS_PER_DIM = 2
"""With fewer effective draws than this for each dimension, correlations would be mostly sampling error."""
_GROUP_SIZE = 4
"""`apply_metric` is unrolled over this many directions, which hides the latency of multiplication."""
_RIDGE = 1e-14
"""The fraction of its trace that is added to the diagonal of a scatter matrix, to make it positive definite."""
_MIN_EIGENVALUE_RATIO = 1e-16
"""An eigenvalue below this fraction of the largest is rounding error."""
_MIN_LOG_VARIANCE = 0.1
"""A direction is not worth its cost unless its log variance exceeds the sampling error by this much."""


class Metric(NamedTuple):
    """The covariance D M D, with D = diag(scales), M = I + U (diag(variances) - I) U' and U = `directions`."""

    scales: np.ndarray
    variances: np.ndarray
    directions: np.ndarray

    @classmethod
    def from_scales(cls, scales: np.ndarray) -> Self:
        return cls(scales, np.empty(0), np.empty((len(scales), 0)))

    @classmethod
    def from_covariance(cls, covariance: np.ndarray, validate: bool = True) -> Self:
        """Represent `covariance` exactly. Without `validate`, it is made positive definite instead of rejected."""
        if covariance.ndim == 2 and covariance.shape[0] == covariance.shape[1] and np.all(np.diag(covariance) > 0):
            scales = np.sqrt(np.diag(covariance))
            correlation = covariance / scales / scales[:, None]
            if not validate or (np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 0):
                variances, directions = np.linalg.eigh(correlation)
                return cls(scales, np.maximum(variances, _MIN_EIGENVALUE_RATIO), directions)
        raise ValueError(f"cov must be a symmetric, positive definite matrix; got {covariance}")

    @classmethod
    def fit(cls, x: np.ndarray, gradient: np.ndarray | None, fallback: np.ndarray, effective_size: float) -> Self:
        """Fit the centred draws `x`. A coordinate that never moved gets its scale from `fallback`.

        With a `gradient` this minimises the Fisher divergence (Seyboldt, Carlson and Carpenter 2026), which finds a
        normal target's covariance from any dim + 1 points, however unrepresentative. Without, it is their covariance.
        """
        count, dim = x.shape
        with np.errstate(all="ignore"):
            std = np.sqrt(np.einsum("ij,ij->j", x, x) / count)
            scales = std
            if gradient is not None:
                scales = np.sqrt(std / np.sqrt(np.einsum("ij,ij->j", gradient, gradient) / count))
        is_valid = np.isfinite(scales) & (scales > 0)
        std_or_fallback = np.where(np.isfinite(std) & (std > 0), std, fallback)
        scales = np.where(is_valid, scales, std_or_fallback)
        if not is_valid.all() or not 1 < dim <= min(effective_size / _MIN_DRAWS_PER_DIM, MAX_DENSE_DIM):
            return cls.from_scales(scales)
        common_factor = (std / scales).max()  # it cancels, and removing it prevents overflow
        matrix = _compute_scatter(x / (scales * common_factor))
        if gradient is not None:  # solve M Cg M = Cx
            cholesky = np.linalg.cholesky(_compute_scatter(gradient * (scales / common_factor)))
            eigenvalues, eigenvectors = np.linalg.eigh(cholesky.T @ matrix @ cholesky)
            root = np.linalg.solve(cholesky.T, eigenvectors * _clip_eigenvalues(eigenvalues) ** 0.25)
            matrix = root @ root.T
        variances, directions = np.linalg.eigh(matrix)
        variances = _clip_eigenvalues(variances)
        is_significant = np.abs(np.log(variances)) > _MIN_LOG_VARIANCE + np.sqrt(dim / effective_size)
        return cls(scales, variances[is_significant], directions[:, is_significant])

    def compute_log_volume(self) -> float:
        return float(np.log(self.scales).sum() + np.log(self.variances).sum() / 2)

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """Map rows with this covariance to rows with the identity."""
        return self._apply_power(x / self.scales, -0.5)

    def whiten_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Return the gradient with respect to whitened positions."""
        return self._apply_power(gradient * self.scales, 0.5)

    def _apply_power(self, rows: np.ndarray, power: float) -> np.ndarray:
        return rows + (rows @ self.directions * (self.variances**power - 1)) @ self.directions.T

    def pack(self) -> np.ndarray:
        """Return the scales, the number of groups of directions, then each group's factors and directions."""
        dim, rank = self.directions.shape
        group_count = math.ceil(rank / _GROUP_SIZE)
        table = np.zeros((len(POWERS) + dim, group_count * _GROUP_SIZE))
        table[: len(POWERS), :rank] = self.variances ** np.array(POWERS)[:, None] - 1
        table[len(POWERS) :, :rank] = self.directions
        groups = table.reshape(len(table), group_count, _GROUP_SIZE).swapaxes(0, 1)
        return np.concatenate([self.scales, [group_count], groups.ravel()])


def _compute_scatter(rows: np.ndarray) -> np.ndarray:
    matrix = rows.T @ rows / len(rows)
    return matrix + _RIDGE * np.trace(matrix) * np.eye(len(matrix))


def _clip_eigenvalues(ascending: np.ndarray) -> np.ndarray:
    return np.maximum(ascending, _MIN_EIGENVALUE_RATIO * ascending[-1])


@register_jitable
def get_packed_length(metric: Doubles, dim: int) -> int:
    return dim + 1 + int(metric[dim]) * _GROUP_SIZE * (len(POWERS) + dim)


def read_packed_length(packed: np.ndarray, dim: int) -> int:
    """Like `get_packed_length`, for a stored array that starts with a metric. Raises ValueError if it is invalid."""
    read_integer(packed, dim, "metric's group count", 0, dim)
    return get_packed_length(packed, dim)


def validate_metric(packed: np.ndarray, dim: int) -> None:
    """Raise ValueError unless `Metric.pack` could have returned `packed`."""
    require_finite_vector(packed, read_packed_length(packed, dim), "metric")
    require(packed[:dim] > 0, "a scale of the metric is not positive")
    groups = packed[dim + 1 :].reshape(-1, len(POWERS) + dim, _GROUP_SIZE)
    if not len(groups):
        return
    table = np.hstack(list(groups))
    variance, root, inverse_root = 1 + table[[FULL, ROOT, INVERSE_ROOT]]
    is_root = np.abs(root**2 - variance) <= TOLERANCE * (1 + variance)
    is_inverse = np.abs(root * inverse_root - 1) <= TOLERANCE * (1 + root + inverse_root)
    require(is_root & is_inverse, "the metric's powers disagree")
    directions = table[len(POWERS) :]
    is_used = table.any(axis=0)  # the last group is padded with zeros
    require(np.abs(directions.T @ directions - np.diag(is_used)) <= TOLERANCE, "the metric is not orthonormal")


@jit_helper
def apply_metric(metric: Doubles, dim: int, power: int, source: Rows, out: Rows) -> None:
    """Write M^p `source` to `out`, for a packed `metric` and p = `POWERS[power]`."""
    for i in range(dim):
        out[i] = source[i]
    add_low_rank_terms(metric, dim, power, source, out)


@jit_helper
def add_low_rank_terms(metric: Doubles, dim: int, power: int, source: Rows, out: Rows) -> None:
    """Add (M^p - I) `source` to `out`."""
    for group in range(int(metric[dim])):
        table = metric + (dim + 1 + group * _GROUP_SIZE * (len(POWERS) + dim))
        factors = table + _GROUP_SIZE * power
        directions = table + _GROUP_SIZE * len(POWERS)
        a = b = c = d = splat(0)  # the projections on the group's directions
        for i in range(dim):
            row = directions + _GROUP_SIZE * i
            value = source[i]
            a = a + row[0] * value
            b = b + row[1] * value
            c = c + row[2] * value
            d = d + row[3] * value
        a = a * factors[0]
        b = b * factors[1]
        c = c * factors[2]
        d = d * factors[3]
        for i in range(dim):
            row = directions + _GROUP_SIZE * i
            out[i] = out[i] + row[0] * a + row[1] * b + row[2] * c + row[3] * d
