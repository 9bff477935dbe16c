"""The record of the points that were rejected because the log density raised an exception there, or was +inf."""

import logging
from collections import deque
from collections.abc import Sequence

import numpy as np

from mcmc.backends.reference import FATAL_ERRORS, ReferenceDensity
from mcmc.model.model import Model
from samplers.kernel.target import Target

INSPECTED_POINT_COUNT = 32
"""Each of the first rejected points is inspected, up to this many."""
INSPECTION_GROWTH = 1.1
"""After those, one is inspected whenever the count has grown by this factor, because the plain function is slow."""

logger = logging.getLogger("mcmc")


def reproduce_exception(density: ReferenceDensity, target: Target, x: np.ndarray) -> None:
    """Raise the exception of the user's function at `x`, if it has one. A new call keeps its frames for a debugger."""
    density(x[None])
    target.raise_exception_at(x)
    density.raise_deferred(x)


class RejectionLog:
    """Compiled code reports an exception only as +inf, so `inspect_points` finds its type from a sample of the points.

    Attributes
    ----------
    count
        The number of rejected points.
    pending_points
        The sampled points that have not been inspected yet.
    """

    def __init__(self) -> None:
        self.count = 0
        self.pending_points: deque[np.ndarray] = deque()
        self._last_sampled_count = 0
        self._first_exception: tuple[str, np.ndarray] | None = None

    def add_point(self, x: np.ndarray) -> None:
        """Record a log density of +inf at `x`. Any thread may call this."""
        self.count += 1
        if self.count <= INSPECTED_POINT_COUNT or self.count >= INSPECTION_GROWTH * self._last_sampled_count:
            self._last_sampled_count = self.count
            self.pending_points.append(x.copy())

    def add_sample(self, points: Sequence[np.ndarray], count: int) -> None:
        """Record a worker's `count` rejected points, of which `points` are a sample."""
        for x in points:
            self.add_point(x)
        self.count += count - len(points)

    def add_exception(self, error: Exception, x: np.ndarray) -> None:
        """Record that the user's function raised `error` at `x`, or raise it if it is one of `FATAL_ERRORS`."""
        self._classify_exception(error, x)
        self.count += 1

    def inspect_points(self, density: ReferenceDensity, target: Target) -> None:
        """Call the user's function at `pending_points`, and raise any of `FATAL_ERRORS`. No chains may be running."""
        while self.pending_points:
            x = self.pending_points.popleft()
            try:
                reproduce_exception(density, target, x)
            except Exception as error:
                self._classify_exception(error, x)

    def _classify_exception(self, error: Exception, x: np.ndarray) -> None:
        if isinstance(error, FATAL_ERRORS):
            raise error
        if self._first_exception is None:
            self._first_exception = f"{type(error).__name__}: {error}", x.copy()

    def log_summary(self, model: Model) -> None:
        """Log one warning if any point was rejected for an exception."""
        if self._first_exception is not None:
            description, x = self._first_exception
            logger.warning(
                "mcmc: %d point(s) were given zero density, because the log density raised an exception or was +inf "
                "there. The first exception, at %s, was %s",
                self.count,
                model.format_point(x),
                description,
            )
