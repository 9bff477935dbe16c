"""The result that every theorem returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

DEFAULT_TOLERANCE = 0.01
_MAX_STEPS = 2**200
_MAX_EXPONENT = 700
"""The exponential of this is close to the largest double."""
_MIN_PRINTED_GAP = 1e-4
"""A rate closer to 1 than this is printed as 1 - gap."""
_MAX_PRINTED_STEPS = 10**12
"""Larger step counts are printed in scientific notation."""
_GRID_SIZE = 66
_RELATIVE_TOLERANCE = 1e-10


class HypothesisError(ValueError):
    """A theorem does not apply. The message names the hypothesis that fails."""


def require_hypothesis(holds: Any, theorem: str, hypothesis: str) -> None:
    """Raise `HypothesisError` unless `holds` is true."""
    if not holds:
        raise HypothesisError(f"{theorem} needs {hypothesis}")


def find_first_within(distance: Callable[[int], float], tolerance: float) -> int | None:
    """Find the smallest k at which a non-increasing `distance` is within `tolerance`, by doubling and bisection."""
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, got {tolerance!r}")
    low = -1
    high = 0
    while not distance(high) <= tolerance:
        low = high
        high = max(1, 2 * high)
        if high > _MAX_STEPS:
            return None
    while high - low > 1:
        middle = (low + high) // 2
        if distance(middle) <= tolerance:
            high = middle
        else:
            low = middle
    return high


def log1m(x: float) -> float:
    """Return log(1 - x), which is -inf at 1."""
    return math.log1p(-x) if x < 1 else -math.inf


def compute_decay(log_rate: float, k: float) -> float:
    """Return rate^k, with 0^0 = 1 and no overflow error."""
    return math.exp(min(k * log_rate, _MAX_EXPONENT)) if k else 1.0


@dataclass(frozen=True, repr=False)
class Bound:
    """An upper bound on a chain's distance from its stationary distribution.

    Attributes
    ----------
    name, distance
        The theorem, and "total variation" or "Wasserstein".
    rate, gap
        The factor by which the bound falls per step in the long run, and 1 minus it, which stays accurate where the
        rate rounds to 1. Both are None if the theorem gives no rate.
    constants
        The constants used, with the optimised values of free parameters.
    assumptions
        The hypotheses that were assumed and not checked.
    """

    name: str
    distance: str
    log_rate: float | None
    at: Callable[[int], float] | None
    constants: dict[str, Any] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()

    @property
    def rate(self) -> float | None:
        return None if self.log_rate is None else math.exp(self.log_rate)

    @property
    def gap(self) -> float | None:
        return None if self.log_rate is None else -math.expm1(self.log_rate)

    def curve(self, steps: ArrayLike) -> Any:
        """The bound after each number of `steps`. It is not clipped: a total variation above 1 is valid but vacuous."""
        if self.at is None:
            raise ValueError(f"{self.name} gives a rate only, with no constant")
        return np.vectorize(self.at, otypes=[float])(validate_counts(steps))[()]

    def steps(self, tolerance: float = DEFAULT_TOLERANCE) -> int | None:
        """The number of steps after which the bound is within `tolerance`; None if it never is, or is a rate only."""
        return None if self.at is None else find_first_within(self.at, tolerance)

    def __repr__(self) -> str:
        facts = []
        if self.gap is not None:
            facts.append(f"rate {self.rate:.6g}" if self.gap > _MIN_PRINTED_GAP else f"rate 1 - {self.gap:.6g}")
        steps = self.steps()
        if steps is not None:
            count = f"{steps:,}" if steps < _MAX_PRINTED_STEPS else f"{steps:.3g}"
            facts.append(f"within {DEFAULT_TOLERANCE} after {count} steps")
        summary = ", ".join(facts) or f"it does not reach {DEFAULT_TOLERANCE}"
        lines = [f"{self.name}, on {self.distance}: {summary}"]
        if self.constants:
            lines.append(", ".join(f"{name} = {value:.6g}" for name, value in self.constants.items()))
        return "\n".join(lines + [f"Assumes {assumption}." for assumption in self.assumptions])


def clear_assumptions(bound: Bound) -> Bound:
    """Return `bound` without its assumptions, for a chain on which they are known to hold."""
    return replace(bound, assumptions=())


def validate_counts(steps: ArrayLike, minimum: int = 0) -> Any:
    """Validate step counts, and convert them to Python integers, which cannot overflow."""
    counts = np.asarray(steps)
    if counts.dtype.kind not in "iuO" or np.any(counts < minimum):
        raise ValueError(f"a number of steps must be an integer of at least {minimum}; got {steps!r}")
    return counts.astype(object) if counts.ndim else int(counts)


def find_minimizer(function: Callable[[float], float], low: float, high: float) -> float:
    """Find the minimiser of `function` in (low, high), by refining the best point of a grid."""
    from scipy.optimize import minimize_scalar

    grid = np.linspace(low, high, _GRID_SIZE)
    best = 1 + int(np.argmin([function(x) for x in grid[1:-1]]))
    with np.errstate(all="ignore"):
        options = {"xatol": _RELATIVE_TOLERANCE * (high - low)}
        refined = minimize_scalar(function, bounds=grid[[best - 1, best + 1]], method="bounded", options=options).x
    return float(min(refined, grid[best], key=function))
