"""Transforms for constraints that couple a parameter's elements: ordered vectors, simplexes and Cholesky factors."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from mcmc.model.dependent_bounds import DependentBound, Shape
from mcmc.model.transforms import Bounded, Constrained, Parameter

INIT_TOLERANCE = 1e-3
"""Initial values that must sum to one are rescaled if their error is below this, as for thirds typed as 0.3333."""


class Ordered(Bounded):
    """The coordinates are the logarithms of the gaps in each row, from a bound. Between two they form a simplex.

    With no bound the gaps are accumulated outwards from the middle element, which data usually determine better than
    the ends. Gaps are in units of 2 / length, so that a row of any length starts with a width near 2.
    """

    requirement = "finite, increasing and inside its bounds"
    is_elementwise = False

    @property
    def bound_shape(self) -> Shape:
        return self.shape[:-1]

    def validate(self) -> Parameter:
        for bound in (self.lower, self.upper):
            if not isinstance(bound, DependentBound) and np.isinf(bound).any() != np.isinf(bound).all():
                raise ValueError(
                    f"a bound of an ordered parameter must be finite for all of its rows or for none, got {bound}"
                )
        return super().validate()

    @property
    def _has_bounds(self) -> list[bool]:
        """Whether there is a lower bound, and an upper bound. A dependent bound is required to be finite."""
        return [is_finite is not False for is_finite in self.finite_sides]

    def _broadcast_bounds(self, rows: Any) -> list[Any]:
        return [np.broadcast_to(bound[..., None], (*rows.shape[:-1], 1)) for bound in (self.lower, self.upper)]

    def constrain(self, x: Any) -> Constrained:
        x = _reshape_to_rows(x, self.shape)
        length = self.shape[-1]
        lower, upper = self._broadcast_bounds(x)
        has_lower, has_upper = self._has_bounds
        if has_lower and has_upper:
            log_fractions = _apply_stick_breaking(x)
            width = upper - lower
            fractions = np.exp(log_fractions)
            below = _compute_prefix_sums(fractions[..., :-1])
            above = _compute_suffix_sums(fractions[..., 1:])
            segments = [np.where(below < above, lower + width * below, upper - width * above)]
            log_jacobian = _concatenate_nonempty(log_fractions, length * np.log(width))
        else:
            log_gaps = x + math.log(2 / length)
            log_jacobian = log_gaps
            if has_lower:
                segments = [lower + _compute_prefix_sums(np.exp(log_gaps))]
            elif has_upper:
                segments = [upper - _compute_suffix_sums(np.exp(log_gaps))]
            else:
                middle = (length - 1) // 2
                anchor = x[..., middle : middle + 1]
                left = anchor - _compute_suffix_sums(np.exp(log_gaps[..., :middle]))
                right = anchor + _compute_prefix_sums(np.exp(log_gaps[..., middle + 1 :]))
                segments = [left, anchor, right]
                log_jacobian = np.where(np.arange(length) == middle, 0.0, log_gaps)
        padded = _concatenate_nonempty(lower, *segments, upper)
        return Constrained(padded[..., 1:-1], padded[..., :-2], padded[..., 2:], lambda: log_jacobian)

    def unconstrain(self, value: Any) -> Any:
        rows = _reshape_to_rows(value, self.shape)
        length = self.shape[-1]
        lower, upper = self._broadcast_bounds(rows)
        has_lower, has_upper = self._has_bounds
        gaps = _concatenate_nonempty(rows, upper) - _concatenate_nonempty(lower, rows)
        log_gaps = np.log(gaps * (length / 2))
        if has_lower and has_upper:
            x = _invert_stick_breaking(gaps)
        elif has_lower:
            x = log_gaps[..., :-1]
        elif has_upper:
            x = log_gaps[..., 1:]
        else:
            middle = (length - 1) // 2
            anchor = rows[..., middle : middle + 1]
            x = _concatenate_nonempty(log_gaps[..., 1 : middle + 1], anchor, log_gaps[..., middle + 1 : -1])
        return np.where((gaps > 0).all(axis=-1, keepdims=True), x, np.nan).reshape(value.shape)


class Simplex(Parameter):
    """Stick-breaking, centred on equal fractions. Under a Dirichlet distribution the coordinates are independent."""

    requirement = "positive with a sum of 1 along its last axis"
    is_elementwise = False

    @property
    def coordinate_elements(self) -> np.ndarray:
        return np.arange(self.element_count).reshape(self.shape)[..., :-1].ravel()

    def constrain(self, x: Any) -> Constrained:
        log_fractions = _apply_stick_breaking(_reshape_to_rows(x, self.shape))
        return Constrained(np.exp(log_fractions), 0.0, np.inf, lambda: log_fractions)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        rows = _reshape_to_rows(value, self.shape)
        is_valid = (rows > 0).all(axis=-1) & (np.abs(rows.sum(axis=-1) - 1) < INIT_TOLERANCE)
        return np.where(is_valid[..., None], _invert_stick_breaking(rows), np.nan).reshape(
            *value.shape[:-1], self.coordinate_count
        )

    def make_random_starts(self, uniforms: np.ndarray) -> np.ndarray:
        return uniforms  # a wider range would make the last elements of a long simplex tiny


class CholeskyCorr(Parameter):
    """The coordinates are the inverse tanh of the partial correlations, independent under an LKJ distribution.

    They are scaled to a standard deviation of about 1 under the uniform distribution, in any dimension.
    """

    requirement = "lower triangular with a positive diagonal and rows of length 1"
    is_elementwise = False

    @cached_property
    def _is_below_diagonal(self) -> np.ndarray:
        return np.tri(self.shape[0], k=-1, dtype=bool)

    @cached_property
    def coordinate_elements(self) -> np.ndarray:
        return np.flatnonzero(self._is_below_diagonal)

    @cached_property
    def _element_coordinates(self) -> np.ndarray:
        """The coordinate of each element below the diagonal. The other entries are valid but arbitrary indices."""
        return np.maximum(self._is_below_diagonal.cumsum().reshape(self.shape) - 1, 0)

    @cached_property
    def _scales(self) -> np.ndarray:
        _, columns = np.nonzero(self._is_below_diagonal)
        return (self.shape[0] - columns) ** -0.5

    @cached_property
    def _jacobian_exponents(self) -> np.ndarray:
        rows, columns = np.nonzero(self._is_below_diagonal)
        return rows - columns + 1.0

    def constrain(self, x: Any) -> Constrained:
        identity = np.eye(self.shape[0])
        scaled = x * self._scales
        log_sech = math.log(2) - np.logaddexp(scaled, -scaled)
        # Each element is a fraction of the row's norm that remains after the elements to its left.
        fractions = np.where(self._is_below_diagonal, np.tanh(scaled)[..., self._element_coordinates], identity)
        has_left_coordinate = np.roll(self._is_below_diagonal, 1, axis=1)
        left_coordinates = np.roll(self._element_coordinates, 1, axis=1)
        log_remaining_norms = _compute_prefix_sums(np.where(has_left_coordinate, log_sech[..., left_coordinates], 0.0))
        # Only the diagonal has a bound that rounding can reach, which is 0. The bounds of -2 and 2 are inactive.
        return Constrained(
            fractions * np.exp(log_remaining_norms),
            2 * identity - 2,
            2.0,
            lambda: self._jacobian_exponents * log_sech + np.log(self._scales),
        )

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        factor = _reshape_to_rows(value, self.shape)
        suffix_norms = np.hypot.accumulate(np.abs(factor[..., ::-1]), axis=-1)[..., ::-1]
        is_valid_row = (np.abs(suffix_norms[..., 0] - 1) < INIT_TOLERANCE) & (np.diagonal(factor, 0, -2, -1) > 0)
        is_valid = is_valid_row.all(axis=-1) & ~factor[..., self._is_below_diagonal.T].any(axis=-1)
        remaining_norms = suffix_norms.reshape(value.shape)[..., self.coordinate_elements + 1]
        scaled = np.arcsinh(value[..., self.coordinate_elements] / remaining_norms)
        return np.where(is_valid[..., None], scaled / self._scales, np.nan)

    def make_random_starts(self, uniforms: np.ndarray) -> np.ndarray:
        return uniforms


def _reshape_to_rows(x: Any, shape: Shape) -> Any:
    """Split the last axis of `x` into one row for each row of a parameter with `shape`."""
    row_count = math.prod(shape[:-1])
    return x.reshape(*x.shape[:-1], row_count, x.shape[-1] // row_count)


def _concatenate_nonempty(*arrays: Any) -> Any:
    return np.concatenate([array for array in arrays if array.shape[-1]], axis=-1)


def _compute_prefix_sums(array: Any) -> Any:
    return np.cumsum(array, axis=-1) if array.shape[-1] > 1 else array


def _compute_suffix_sums(array: Any) -> Any:
    return _compute_prefix_sums(array[..., ::-1])[..., ::-1]


def _apply_stick_breaking(x: Any) -> Any:
    """Map n coordinates to the logarithms of n + 1 fractions. The sum of the logarithms is the log Jacobian."""
    logits = x - np.log(np.arange(x.shape[-1], 0, -1))
    zero = np.zeros((*x.shape[:-1], 1))
    log_breaks = _concatenate_nonempty(-np.logaddexp(0, -logits), zero)
    log_remainders = _concatenate_nonempty(zero, _compute_prefix_sums(-np.logaddexp(0, logits)))
    return log_breaks + log_remainders


def _invert_stick_breaking(weights: Any) -> Any:
    """Map positive `weights`, which need not be normalised, to the coordinates of `_apply_stick_breaking`."""
    remaining_counts = np.arange(weights.shape[-1] - 1, 0, -1)
    return np.log(weights[..., :-1]) - np.log(_compute_suffix_sums(weights[..., 1:]) / remaining_counts)
