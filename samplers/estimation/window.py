"""The draws of one adaptation window, from which proposals fit their settings."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

MAX_QUADRATIC_DIM = 50
"""The cost of the quadratic regression grows with the sixth power of the dimension."""
MAX_EXTRAPOLATION = 10.0
"""Along a direction with no measurable curvature, a fit is at most this much wider than the draws."""
MIXING_RATIO = 0.6
"""Chains have mixed when the standard deviation of their means is below this fraction of that of their draws."""
MIN_SCALE_ULPS = 1024
"""With this scale, in units in the last place, even a step size of 0.01 changes a coordinate."""

# The regression needs enough distinct points to measure its residual, and more than the maximum only cost time.
_MIN_POINTS_PER_TERM = 1.5
_MIN_EXTRA_POINTS = 10
_MAX_POINTS_PER_TERM = 2
_MAX_EXTRA_POINTS = 400
_MAX_UNEXPLAINED_FRACTION = 0.1
"""A quadratic is rejected if its residual variance exceeds this fraction of the variance of the log density."""
_RESIDUAL_PER_DIM = 0.1
"""It is also rejected if the residual variance exceeds 1 plus this much for each dimension."""
_CURVATURE_STANDARD_ERRORS = 3
_RELATIVE_ROUNDING_ERROR = 1e-15
"""A curvature within the sum of these two errors of zero is not measurable."""
_CONFINEMENT_RATIO = 2.5
"""Mixed chains whose variance is this many times below a fit's, beyond sampling error, are confined by a boundary."""


class Normal(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True)
class Window:
    """Draws of the chains that are not outliers.

    `x` and `gradient` have one row per draw, chain after chain. Each chain is centred on its own mean, so that the
    distance between two modes is not mistaken for a width.
    """

    x: np.ndarray
    gradient: np.ndarray | None
    means: np.ndarray
    """The mean position of each chain."""
    logp: np.ndarray | None
    """None for a subset of the coordinates, which alone do not determine it."""
    effective_size: float
    """An estimate of the equivalent number of independent draws."""

    @classmethod
    def from_draws(cls, values: np.ndarray, logp: np.ndarray, dim: int, effective_size: float) -> Self:
        """`values` is (chain, draw, column), with `dim` columns for the position and optionally for the gradient."""
        offsets = values - values[:, :1]  # so that a constant column has a variance of exactly 0
        mean_offsets = np.einsum("ijk->ik", offsets) / values.shape[1]
        offsets -= mean_offsets[:, None]
        means = values[:, 0] + mean_offsets
        rows = offsets.reshape(-1, values.shape[2])
        window = cls(rows[:, :dim], None, means[:, :dim], logp.ravel(), effective_size)
        if rows.shape[1] <= dim:
            return window
        return window._with_gradient(rows[:, dim:], np.abs(means[:, dim:]).mean(axis=0))

    def _with_gradient(self, gradient: np.ndarray, mean_magnitude: np.ndarray) -> Self:
        """Impose a minimum curvature where the log density is nearly linear, or the gradient would imply any width."""
        curvature = np.minimum(mean_magnitude, 1 / self.std) ** 2 / MAX_EXTRAPOLATION**2
        is_linear = np.sqrt(np.einsum("ij,ij->j", gradient, gradient) / len(gradient)) < curvature * self.std
        if is_linear.any():
            gradient = np.where(is_linear, -curvature * self.x, gradient)
        return replace(self, gradient=gradient)

    def with_boundary_gradient(self) -> Self:
        """Add the gradient that would confine the draws as boundaries do. For a smooth density, E[x g] is -1."""
        assert self.gradient is not None
        missing = np.clip(1 + np.einsum("ij,ij->j", self.x, self.gradient) / len(self.x), 0, 1)
        return replace(self, gradient=self.gradient - self.x * np.where(self.std > 0, missing / self.std**2, 0))

    def select_coordinates(self, coordinates: np.ndarray) -> Window:
        if np.array_equal(coordinates, np.arange(self.x.shape[1])):
            return self
        gradient = None if self.gradient is None else self.gradient[:, coordinates]
        return Window(self.x[:, coordinates], gradient, self.means[:, coordinates], None, self.effective_size)

    @cached_property
    def std(self) -> np.ndarray:
        """The standard deviation of each coordinate within chains."""
        return np.sqrt(np.einsum("ij,ij->j", self.x, self.x) / len(self.x))

    @cached_property
    def positions(self) -> np.ndarray:
        """The uncentred draws."""
        return self.x + self.means.repeat(len(self.x) // len(self.means), axis=0)

    def clip_scales(self, scales: np.ndarray) -> np.ndarray:
        """Increase any of `scales` that is too small to change its coordinate in floating point."""
        return np.maximum(scales, MIN_SCALE_ULPS * np.spacing(np.abs(self.means).max(axis=0)))

    def is_mixed(self) -> bool:
        """Whether the chains' means differ by much less than their draws do."""
        return bool(np.all(self.means.std(axis=0) <= MIXING_RATIO * self.std))

    @cached_property
    def quadratic(self) -> Normal | None:
        """The normal distribution whose log density fits `logp`, if one does.

        Like a gradient, the log densities reveal the posterior's shape long before the chains have dispersed.
        """
        dim = self.x.shape[1]
        if self.logp is None or dim > MAX_QUADRATIC_DIM:
            return None
        term_count = (dim + 1) * (dim + 2) // 2
        distinct = np.flatnonzero(np.diff(self.logp, prepend=np.nan) != 0)
        if len(distinct) < _MIN_POINTS_PER_TERM * term_count + _MIN_EXTRA_POINTS:
            return None
        point_count = min(len(distinct), _MAX_POINTS_PER_TERM * term_count + _MAX_EXTRA_POINTS)
        indices = distinct[np.linspace(0, len(distinct) - 1, point_count).astype(int)]
        try:
            with np.errstate(all="ignore"):
                # Within chains, or a fit across two modes would be credited with the difference between them.
                logp_variance = self.logp.reshape(len(self.means), -1).var(axis=1).mean()
                return self._fit_normal(self.positions[indices], self.logp[indices], logp_variance)
        except np.linalg.LinAlgError:
            return None

    def _fit_normal(self, points: np.ndarray, logp: np.ndarray, logp_variance: float) -> Normal | None:
        count, dim = points.shape
        centre = points.mean(axis=0)
        z, root = np.linalg.qr((points - centre) / math.sqrt(count))
        gradient, precision, residual_variance = _regress_quadratic(z * math.sqrt(count), logp - logp.mean())
        if not residual_variance < min(_MAX_UNEXPLAINED_FRACTION * logp_variance, 1 + _RESIDUAL_PER_DIM * dim):
            return None
        curvatures, directions = np.linalg.eigh(precision)
        standard_error = math.sqrt(residual_variance * dim / count)
        noise = _CURVATURE_STANDARD_ERRORS * standard_error + _RELATIVE_ROUNDING_ERROR * np.abs(logp).max()
        min_curvature = max(noise, MAX_EXTRAPOLATION**-2)
        if curvatures[0] < -min_curvature:
            return None
        curvatures = np.where(curvatures > noise, curvatures, min_curvature)
        mode = gradient @ directions / curvatures
        axes = directions.T @ root
        if self._is_confined(np.linalg.inv(axes), 1 / curvatures + mode**2):
            return None
        normal = Normal(centre + mode @ axes, axes.T / curvatures @ axes)
        is_finite = np.isfinite(normal.mean).all() and np.isfinite(normal.covariance).all()
        return normal if is_finite and np.diag(normal.covariance).min() > 0 else None

    def _is_confined(self, whitening: np.ndarray, expected_squares: np.ndarray) -> bool:
        """Whether the chains have mixed along a whitened axis with a variance far below a fit's `expected_squares`.

        Then a support boundary confines them, which the log densities inside it cannot show.
        """
        chain_count, dim = self.means.shape
        paths = (self.positions - self.means.mean(axis=0)).reshape(chain_count, -1, dim)
        half_length = paths.shape[1] // 2
        if self.effective_size <= dim or not half_length:
            return False
        halves = paths[:, : 2 * half_length].reshape(2 * chain_count, half_length, dim) @ whitening
        is_mixed = halves.mean(axis=1).var(axis=0) < MIXING_RATIO**2 * halves.var(axis=1).mean(axis=0)
        # The factor by which the smallest sample eigenvalue underestimates the true one (Marchenko-Pastur).
        sampling_factor = (1 - math.sqrt(dim / self.effective_size)) ** -2
        return bool(np.any(is_mixed & (expected_squares > _CONFINEMENT_RATIO * sampling_factor)))


def _regress_quadratic(z: np.ndarray, logp: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the gradient at zero, the negative Hessian and the residual variance of the least-squares quadratic."""
    count, dim = z.shape
    first, second = np.triu_indices(dim)
    columns = np.ascontiguousarray(z.T)
    features = np.vstack([np.ones(count), columns, columns[first] * columns[second]])
    coefficients = np.linalg.solve(features @ features.T, features @ logp)
    upper = np.zeros((dim, dim))
    upper[first, second] = -coefficients[1 + dim :]
    residual_variance = np.sum((logp - coefficients @ features) ** 2) / (count - len(coefficients))
    return coefficients[1 : 1 + dim], upper + upper.T, residual_variance
