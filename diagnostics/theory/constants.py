"""Estimate a theorem's constants on a continuous space, by quadrature or by simulation (which is not proof)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diagnostics.theory.bound import find_minimizer

RandomMap = Callable[[Any, np.random.Generator], ArrayLike]
_GRID_SIZE = 201
_QUADRATURE_SLACK = 1e-6
"""Quadrature error may take a probability this far above 1."""
_SAFETY_STANDARD_ERRORS = 3
_TAIL_QUANTILE = 0.9
"""The points at which V is above this quantile determine the minimum drift rate."""
_FINITE_DIFFERENCE_STEP = 1e-6


def density_minorization(
    density: Callable[[Any, float], Any],
    small_set: tuple[float, float],
    support: tuple[float, float] = (-math.inf, math.inf),
) -> float:
    """The best minorization constant of a one-dimensional kernel on an interval, by quadrature.

    Parameters
    ----------
    density
        `density(x, y)` is the density of a step from x to y, for an array x. For a Metropolis kernel, leave out the
        atom at x.
    small_set
        The interval of initial states. The density is minimised over a grid of 201 points that includes its ends.
    support
        The range of y.
    """
    from scipy.integrate import quad

    (low, high) = small_set
    (support_low, support_high) = support
    if not (-math.inf < low <= high < math.inf and support_low < support_high):
        raise ValueError(f"small_set must be a bounded interval and support an interval; got {small_set} and {support}")
    starts = np.linspace(low, high, _GRID_SIZE)
    # Breaks at growing distances keep the quadrature from stepping over mass that lies far from the set.
    offsets = (high - low or 1) * np.r_[0, 2.0 ** np.arange(-8, 12)]
    breaks = np.unique(
        np.clip(
            np.r_[support_low, support_high, (low + high) / 2 - offsets, (low + high) / 2 + offsets],
            support_low,
            support_high,
        )
    )
    pieces = pairwise(breaks)
    total = sum(
        quad(lambda y: np.min(density(starts, y)), a, b, epsabs=0, epsrel=1e-9, limit=200, full_output=1)[0]
        for a, b in pieces
    )
    if not 0 <= total <= 1 + _QUADRATURE_SLACK:
        raise ValueError(f"density is not a transition density: its minimum over small_set integrates to {total:.6g}")
    return min(total, 1.0)


@dataclass(frozen=True)
class Evidence:
    """Constants that held in simulation, at the points tried. This is evidence and not proof: others may be worse.

    Attributes
    ----------
    rate
        The drift rate or the contraction factor, increased by three standard errors.
    b
        For a drift, the constant in PV <= rate V + b.
    worst
        The point, or the pair of points, that set them.
    """

    rate: float
    b: float | None
    worst: Any
    proof: bool = False


def _estimate_upper_means(
    sample: Callable[[Any, np.random.SeedSequence], float], cases: Iterable, draws: int, seed: int | None
) -> np.ndarray:
    """Return an upper confidence limit on the mean of `sample` for each case, using common random numbers."""
    if draws < 2:
        raise ValueError(f"draws must be at least 2, got {draws}")
    seeds = np.random.SeedSequence(seed).spawn(draws)
    values = np.array([[sample(case, draw_seed) for draw_seed in seeds] for case in cases], float)
    if not values.size or not np.isfinite(values).all():
        raise ValueError("there must be points to try, and the map must give finite values at all of them")
    return values.mean(axis=1) + _SAFETY_STANDARD_ERRORS * values.std(axis=1, ddof=1) / math.sqrt(draws)


def _apply_step(step: RandomMap, x: np.ndarray, seed: np.random.SeedSequence) -> np.ndarray:
    return np.asarray(step(x.copy(), np.random.default_rng(seed)), float)


def estimate_drift(
    step: RandomMap, V: Callable[[Any], float], points: ArrayLike, *, draws: int = 1000, seed: int | None = None
) -> Evidence:
    """Estimate the constants of PV <= rate V + b at `points` by simulation, minimising b / (1 - rate).

    Parameters
    ----------
    step
        `step(x, rng)` makes one transition from x. `random_map` gives one for a sampler.
    V
        A non-negative function.
    points
        The test points, one per row. Include some in the tails.
    """
    test_points = np.asarray(points, float)
    before = np.array([V(x) for x in test_points], float)
    after = _estimate_upper_means(lambda x, draw_seed: V(_apply_step(step, x, draw_seed)), test_points, draws, seed)
    # In the tails the inequality must hold through the rate alone, or a large b would satisfy it trivially.
    in_tail = before >= np.quantile(before, _TAIL_QUANTILE)
    if not np.all(before >= 0) or not np.all(before[in_tail] > 0):
        raise ValueError("V must be non-negative, and positive at the furthest points")
    min_rate = float(np.max(after[in_tail] / before[in_tail]))
    if min_rate >= 1:
        return Evidence(min_rate, None, test_points[in_tail][np.argmax(after[in_tail] / before[in_tail])])
    rate = find_minimizer(lambda rate: np.max(after - rate * before) / (1 - rate), min_rate, 1)
    return Evidence(rate, max(float(np.max(after - rate * before)), 0.0), test_points[np.argmax(after - rate * before)])


def estimate_contraction(step: RandomMap, points: ArrayLike, *, draws: int = 200, seed: int | None = None) -> Evidence:
    """Simulate the factor by which shared random numbers shrink the Euclidean distance between successive `points`."""
    test_points = np.asarray(points, float)
    pairs = [(x, y) for x, y in pairwise(test_points) if np.any(x != y)]

    def compute_ratio(pair: tuple[np.ndarray, np.ndarray], draw_seed: np.random.SeedSequence) -> float:
        x, y = pair
        return float(
            np.linalg.norm(_apply_step(step, x, draw_seed) - _apply_step(step, y, draw_seed)) / np.linalg.norm(x - y)
        )

    factors = _estimate_upper_means(compute_ratio, pairs, draws, seed)
    return Evidence(float(factors.max()), None, pairs[factors.argmax()])


def derivative_test(step: RandomMap, points: ArrayLike, *, draws: int = 200, seed: int | None = None) -> Evidence:
    """Simulate the mean operator norm of a smooth random map's Jacobian, whose supremum is a contraction factor.

    An accept/reject step is not smooth: use `estimate_contraction` for it.
    """
    test_points = np.asarray(points, float)

    def compute_jacobian_norm(x: np.ndarray, draw_seed: np.random.SeedSequence) -> float:
        step_size = _FINITE_DIFFERENCE_STEP * (1 + np.abs(x).max())
        shifts = step_size * np.eye(x.size).reshape(-1, *np.shape(x))
        jacobian = [
            np.ravel(_apply_step(step, x + h, draw_seed) - _apply_step(step, x - h, draw_seed)) / (2 * step_size)
            for h in shifts
        ]
        return float(np.linalg.norm(jacobian, 2))

    factors = _estimate_upper_means(compute_jacobian_norm, test_points, draws, seed)
    return Evidence(float(factors.max()), None, test_points[factors.argmax()])
