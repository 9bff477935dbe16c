"""A reference chain whose distances from stationarity are known exactly."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diagnostics.theory import contraction, drift
from diagnostics.theory.bound import Bound, clear_assumptions, find_minimizer, log1m, validate_counts

_SHIFT_DOMINATES = 1e4
"""Beyond this non-centrality per dimension, the change of scale is negligible beside the shift of the mean."""
_LINEAR_THRESHOLD = 1e-7
"""Below this variance deficit, total variation is proportional to it."""
_MAX_EXACT_STEPS = 400
"""Keeps 4^-k from underflowing."""
_QUADRATURE_RADIUS = 12
"""In standard deviations around the integrand's mode."""
_MAX_FLOOR_DENOMINATOR = 1000
"""Baxendale's floor is minimised over balls of stationary mass 1/2, 1/3, ... down to the reciprocal of this."""


@dataclass(frozen=True)
class AutoregressiveChain:
    """The chain X' = X / 2 + sqrt(3 / 4) Z, with a standard normal stationary distribution and true rate 1 / 2.

    As the dimension grows, its bounds from drift and minorization degrade, and those from contraction do not.

    Parameters
    ----------
    dim
        The dimension.
    distance
        How far from the origin it starts.
    """

    dim: int = 1
    distance: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.dim, int | np.integer) and self.dim >= 1 and 0 <= self.distance < math.inf):
            raise ValueError(f"dim must be a positive integer and distance non-negative; got {self}")

    def step(self, x: ArrayLike, rng: np.random.Generator) -> np.ndarray:
        """One transition, as a random map."""
        return np.asarray(x) / 2 + math.sqrt(0.75) * rng.standard_normal(np.shape(x))

    def tv(self, steps: ArrayLike) -> Any:
        """The exact total variation distance after each number of `steps`."""
        return np.vectorize(self._compute_tv, otypes=[float])(validate_counts(steps))[()]

    def _compute_tv(self, k: int) -> float:
        from scipy.special import chndtr

        if not k:
            return 1.0
        p = self.dim
        u = 4.0 ** -min(k, _MAX_EXACT_STEPS)
        noncentrality = self.distance**2 / u
        scale_is_negligible = u < 1e-3 or noncentrality > 100 * _SHIFT_DOMINATES
        if noncentrality > _SHIFT_DOMINATES * p and scale_is_negligible:
            return math.erf(u * math.sqrt((noncentrality / math.sqrt(1 - u) + p / 2) / 8))
        # Below this u the distance is proportional to it, and the difference would cancel.
        v = max(u, _LINEAR_THRESHOLD / p)
        threshold = noncentrality - p * math.log1p(-v) / v
        return (
            float(chndtr(threshold, p, (1 - v) * noncentrality) - chndtr((1 - v) * threshold, p, noncentrality)) * u / v
        )

    def wasserstein(self, steps: ArrayLike) -> Any:
        """The exact Wasserstein-2 distance after each number of `steps`. Wasserstein-1 is no greater."""
        u = 4.0 ** -np.asarray(validate_counts(steps), float)
        return np.sqrt(u * self.distance**2 + self.dim * (u / (1 + np.sqrt(1 - u))) ** 2)

    def epsilon(self, level: float) -> float:
        """The best one-step minorization constant on the ball where |x|^2 <= `level`."""
        from scipy.integrate import quad
        from scipy.special import gammaln, xlogy

        p = self.dim
        shift = math.sqrt(level / 3)
        mode = (math.sqrt(shift**2 + 4 * (p - 1)) - shift) / 2
        log_constant = (p / 2 - 1) * math.log(2) + gammaln(p / 2)

        def integrand(z: float) -> float:
            return math.exp(xlogy(p - 1, z) - (z + shift) ** 2 / 2 - log_constant)

        below = quad(integrand, max(mode - _QUADRATURE_RADIUS, 0), mode, epsabs=0)[0]
        above = quad(integrand, mode, mode + _QUADRATURE_RADIUS, epsabs=0)[0]
        return min(below + above, 1)

    def contraction_bound(self) -> Bound:
        """Bound Wasserstein-1 by the synchronous coupling, which shares Z."""
        return clear_assumptions(contraction.contraction_bound(0.5, math.sqrt(self.distance**2 + 3 * self.dim) / 2))

    def tv_bound(self) -> Bound:
        """Convert `contraction_bound` to total variation, with a constant independent of the dimension."""
        return clear_assumptions(contraction.wasserstein_to_tv(self.contraction_bound(), math.sqrt(2 / (3 * math.pi))))

    def rosenthal_bound(self, level: float | None = None, r: float | None = None) -> Bound:
        """Apply Rosenthal's theorem with V = |x|^2. By default `level` and `r` are optimised."""
        return clear_assumptions(
            drift.rosenthal_bound(0.25, 0.75 * self.dim, self.epsilon, start=self.distance**2, level=level, r=r)
        )

    def baxendale_bound(self, level: float | None = None) -> Bound:
        """Apply Baxendale's theorem with V = 1 + |x|^2 / dim on the ball |x|^2 <= `level`, by default optimised."""
        if level is None:
            best = find_minimizer(
                lambda t: -math.log(self.baxendale_bound(self.dim + math.exp(t)).gap or 1e-300), -4, 4
            )
            return self.baxendale_bound(self.dim + math.exp(best))
        peak = 1.75 + level / (4 * self.dim)
        bound = clear_assumptions(drift.baxendale_bound(peak / (1 + level / self.dim), peak, self.epsilon(level)))
        return replace(bound, constants={**bound.constants, "level": level})

    def floors(self) -> tuple[Bound, Bound]:
        """The best rates that Rosenthal's and Baxendale's constants could give, over every V and every small set."""
        from scipy.special import erfc, gammaincinv

        def compute_log_rate(n: int) -> float:
            return log1m(erfc(math.sqrt(gammaincinv(self.dim / 2, 1 / (n + 1)) / 3))) / n

        best_log_rate = min(map(compute_log_rate, range(1, _MAX_FLOOR_DENOMINATOR)))
        return drift.make_floor_bound("Rosenthal's", compute_log_rate(1)), drift.make_floor_bound(
            "Baxendale's", best_log_rate
        )
