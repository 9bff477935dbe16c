"""Points where the log density is finite and its gradient is not."""

import functools
import math
from typing import Any

import numba
import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.validation import make_nearby_points
from samplers.kernel.target import Target
from samplers.simd.jit import compile_callback
from samplers.simd.numba_types import (
    Doubles,
    Rows,
    as_doubles,
    call_address,
    doubles_type,
    rows_type,
    splat,
    to_bitmask,
    where,
)

MIN_RELIABLE_LOGP = -1e10
"""Below this log density, rounding can dominate the accept rule, and a finite value is usually a penalty."""
NEGLIGIBLE_LOG_RATIO = 10.0
"""A non-finite gradient this far below the best point found is treated as an overflow outside the posterior's bulk."""
_SHRINK_FACTORS = np.r_[np.ones(16), 8.0 ** -np.arange(1, 6)]
"""One for each dispersed point. Those shrunk towards 0 avoid the overflows that unscaled predictors cause."""
_DIM, _FUNCTION, _DATA = range(3)


def describe_gradient_failure(density: ReferenceDensity, target: Target, probes: np.ndarray, is_traced: bool) -> str:
    """Return why the gradient is unusable near `probes`, or "" if it fails only at isolated or negligible points."""
    model = density.model
    # A probe may itself be an isolated singularity, so the first is shifted too.
    points = make_nearby_points(density, np.vstack([probes[:1], probes]))[1:]
    with density.suppress_exceptions():
        if not is_traced and not _find_failures(*target(points)).any():
            return ""  # the user's gradient may be slow, so it is evaluated no further
        centers = np.resize(probes, (len(_SHRINK_FACTORS), model.dim))
        dispersed = (centers + np.random.default_rng(0).uniform(-2, 2, centers.shape)) * _SHRINK_FACTORS[:, None]
        points = np.vstack([points, np.where(model.is_integer, centers, dispersed)])
        logp, gradient = target(points)
    failures = np.flatnonzero(_find_failures(logp, gradient))
    if not failures.size:
        return ""
    row = failures[logp[failures].argmax()]
    if logp[row] < logp[np.isfinite(logp)].max() - NEGLIGIBLE_LOG_RATIO:
        return ""
    label = model.label_coordinate(int(np.isfinite(gradient[row]).argmin()))
    return (
        f"the gradient for {label} is not finite at {model.format_point(points[row])}, where the log density is finite"
    )


def _find_failures(logp: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return np.isfinite(logp) & (logp > MIN_RELIABLE_LOGP) & ~np.isfinite(gradient).all(axis=1)


def _evaluate_and_mask(table: Doubles, point: Rows, scratch: Rows, active: int, failed: Doubles) -> None:
    call_address(int(table[_FUNCTION]), (as_doubles(int(table[_DATA])), point, scratch, active, failed))
    dim = int(table[_DIM])
    gradient = point + dim
    even_sum = odd_sum = splat(0)  # two sums halve the latency; either is not finite if one of its terms is not
    for i in range(0, dim, 2):
        even_sum += gradient[i]
        odd_sum += gradient[i + 1]  # the row after the gradient is the log density
    if not to_bitmask(~(abs(even_sum + odd_sum) < math.inf)):
        return
    is_outside = ~(point[2 * dim] > -math.inf)  # there the gradient rows hold the normal of the boundary
    for i in range(dim, 2 * dim):
        point[i] = where(is_outside | (abs(point[i]) < math.inf), point[i], 0)


@functools.cache
def _compile_mask() -> Any:
    signature = numba.void(doubles_type, rows_type, rows_type, numba.int64, doubles_type)
    return compile_callback(_evaluate_and_mask, signature)


class _MaskedTarget(Target):
    """A wrapper of `inner`, whose callbacks store the failures of both."""

    def __init__(self, inner: Target) -> None:
        self._inner = inner
        self.may_not_return = inner.may_not_return
        table = np.array([inner.dim, inner.entry_point.function, inner.entry_point.data], float)
        super().__init__(
            inner.entry_point._replace(function=_compile_mask().address, data=table.ctypes.data),
            table,
            has_gradient=True,
            threadsafe=inner.threadsafe,
            bounds=inner.bounds,
            work_sharing=inner.work_sharing,
            penalty_depth=inner.penalty_depth,
        )

    @property
    def failure(self) -> BaseException | None:
        return self._inner.failure

    @failure.setter
    def failure(self, error: BaseException | None) -> None:
        self._inner.failure = error

    def raise_failure(self) -> None:
        self._inner.raise_failure()

    def raise_exception_at(self, x: np.ndarray) -> None:
        self._inner.raise_exception_at(x)


def mask_nonfinite_gradients(target: Target) -> Target:
    """Return a target like `target`, but with 0 for each non-finite gradient component inside the support.

    A gradient proposal is valid with any function of the position as its gradient. With NaN it would reject every
    move into such a region, which would remove the region from the posterior.
    """
    return _MaskedTarget(target) if target.has_gradient else target
