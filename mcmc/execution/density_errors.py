"""Whether a fault at a proposed point, an exception or a log density of +inf, is a rejection or ends the run.

The kernel is the same either way: it gives every such point zero density. The run ends if that would remove
posterior mass, which is the case if the density is still high at the boundary of the faulty region. A programming
error, one of `FATAL_ERRORS`, ends the run wherever it is found.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn, Self

import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.rejections import RejectionLog, reproduce_exception
from samplers.kernel.target import Target

LOGP_MARGIN = 12.0
LOGP_SD_COUNT = 4.0
"""The bulk extends `LOGP_MARGIN`, plus `LOGP_SD_COUNT` standard deviations, below the chains' median log density.
For one normal parameter that is about 5.5 standard deviations, beyond which lies a mass of 2e-8."""
BRACKET_RATIO = 1.03
"""The boundary's distance is found to within this factor, which at the bulk's limit is about 1 in log density."""
FIRST_PROBE_FAULT_COUNT = 64
PROBE_INTERVAL_FACTOR = 4
"""Warm-up probes the chains' neighbourhood at geometrically spaced fault counts, so the cost is negligible."""
PROBE_COUNT = 32
PROBE_RELATIVE_STEP = 1e-9
MAX_PROBE_FAULT_RATE = 0.85
"""A chain on a boundary has faults at half of its probes. Far more means that the function fails almost everywhere."""


class Bulk(NamedTuple):
    """The region where the log density is at least `min_logp`, and points inside it."""

    x: np.ndarray
    min_logp: float

    @classmethod
    def estimate(cls, x: np.ndarray, logp: np.ndarray) -> Self:
        """Estimate the region from the chains' `x` and `logp` at the end of warm-up, which every result stores."""
        logp_sd = max(float(np.std(logp)), math.sqrt(x.shape[1] / 2))  # few chains underestimate it
        return cls(x, float(np.median(logp)) - LOGP_MARGIN - LOGP_SD_COUNT * logp_sd)


class _FatalFault(Exception):
    """Carries the point to the thread that may call the user's function. It may be pickled, as a `__context__`."""


class FaultPolicy:
    """The fault handler for one phase of a run.

    Attributes
    ----------
    bulk
        None while the posterior's location is unknown, as in warm-up. Every repeatable fault is then a rejection.
    rejections
        The record of the faults that were rejections, which the phases of a run share.
    """

    def __init__(
        self, density: ReferenceDensity, target: Target, rejections: RejectionLog, bulk: Bulk | None = None
    ) -> None:
        self.density = density
        self.target = target
        self.bulk = bulk
        self.rejections = rejections
        self._next_probe_count = FIRST_PROBE_FAULT_COUNT

    def check_point(self, x: np.ndarray) -> None:
        if self._is_fatal(x):
            raise _FatalFault(x)
        self.rejections.add_point(x)

    def check_rejections(self) -> None:
        """Raise if a recent rejection was a programming error. Call this between segments."""
        self.rejections.inspect_points(self.density, self.target)

    def _is_fatal(self, x: np.ndarray) -> bool:
        if self.bulk is not None and self.bulk.min_logp == -math.inf:
            return True
        if not self.target.threadsafe and not self.density.is_noisy and self._evaluate_point(x) != math.inf:
            return True  # the point was not the cause
        return self.bulk is not None and self._find_boundary_logp(self.bulk, x) >= self.bulk.min_logp

    def _evaluate_point(self, x: np.ndarray) -> float:
        return self.target(x[None])[0][0]

    @np.errstate(all="ignore")
    def _find_boundary_logp(self, bulk: Bulk, x: np.ndarray) -> float:
        """Return the last log density before the fault, on the line to `x` from the nearest point of `bulk`."""
        if not np.isfinite(x).all():
            return -math.inf
        scale = bulk.x.std(axis=0)
        origin = bulk.x[np.square((bulk.x - x) / np.where(scale > 0, scale, 1)).sum(axis=1).argmin()]

        def evaluate_fraction(fraction: float) -> float:
            point = origin + fraction * (x - origin)
            return self._evaluate_point(np.where(self.density.model.is_integer, np.round(point), point))

        # Bisection on a logarithmic scale, since `x` may be many orders of magnitude beyond the boundary.
        lower = 0.5
        upper = 1.0
        while (logp := evaluate_fraction(lower)) == math.inf and lower > 0:
            upper = lower
            lower *= lower
        while upper > BRACKET_RATIO * lower > 0:
            middle = math.sqrt(lower) * math.sqrt(upper)
            if (middle_logp := evaluate_fraction(middle)) == math.inf:
                upper = middle
            else:
                lower = middle
                logp = middle_logp
        return logp

    def check_neighbourhood(self, x: np.ndarray) -> None:
        """After many faults, raise if nearly all points next to the rows of `x` have one: no step size would help."""
        if self.rejections.count < self._next_probe_count:
            return
        self._next_probe_count = PROBE_INTERVAL_FACTOR * self.rejections.count
        centres = np.resize(x, (PROBE_COUNT, x.shape[1]))
        steps = PROBE_RELATIVE_STEP * np.maximum(np.abs(centres), PROBE_RELATIVE_STEP) * ~self.density.model.is_integer
        probes = centres + steps * np.random.default_rng(0).uniform(-1, 1, centres.shape)
        is_faulty = self.target(probes)[0] == np.inf
        if is_faulty.mean() > MAX_PROBE_FAULT_RATE:
            self.raise_error(probes[is_faulty][-1])

    @contextmanager
    def translate_faults(self) -> Iterator[None]:
        """Within the block, exceptions are faults. A fatal one, from any policy, is raised as the user's exception."""
        try:
            with self.density.defer_exceptions():
                yield
        except _FatalFault as fault:
            point = fault.args[0]
        else:
            return
        self.raise_error(point)

    def raise_error(self, x: np.ndarray) -> NoReturn:
        reproduce_exception(self.density, self.target, x)
        raise ValueError(f"the log density is +inf at {self.density.model.format_point(x)}, so it cannot be normalised")
