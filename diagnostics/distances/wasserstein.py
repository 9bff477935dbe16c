"""Wasserstein distances between samples, each with its noise floor."""

import functools
from typing import NamedTuple

import numpy as np

from diagnostics.distances.distributions import TabulatedFamily, UnivariateDistribution, get_family, is_discrete
from diagnostics.distances.noise_floor import estimate_indicator_times, interpolate_times
from diagnostics.distances.transport import compute_power_mean, compute_wasserstein_1d, solve_transport

UNIVARIATE_RELATIVE_DEVIATION = 0.4
"""The coefficient of variation of the distance between two samples from one univariate normal distribution."""

_MEASURED_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
"""The quantile levels at which autocorrelation times are measured; others are interpolated."""
_MAX_BLOCK_SIZE = 2**21
"""The number of projected values held in memory at once."""
_MAX_PAIRS = 40_000
"""The number of variables above which the linear programme is too slow."""
_PREFIX_DRAW_COUNT = 5000
_MIXTURE_COUNT = 4
_QUANTILES_PER_TAIL = 2**14
_MAX_SINH_ARGUMENT = 4.17
"""Gives a smallest tail probability of 1e-14."""
_FAR_TAIL_PROBABILITY = 1e-10
_MAX_FAR_TAIL_FRACTION = 0.01
"""A moment counts as infinite if the far tails contribute more than this fraction of it."""
_INITIAL_RADIUS = 64
_RADIUS_GROWTH = 8
_MAX_RADIUS = 2**21
_MAX_MISSING_MASS = 1e-6
_MAX_OUTER_MASS = 1e-12
"""A range of integers covers a distribution if little mass is outside it, and almost none in its outer half."""


class Estimate(NamedTuple):
    value: float
    floor: float
    """The typical `value` if the distributions were equal."""


def estimate_marginal(a: np.ndarray, b: np.ndarray, p: float) -> Estimate:
    """Estimate the distance between (chain, draw) samples of one variable."""
    x = np.sort(a, axis=None)
    y = np.sort(b, axis=None)
    return Estimate(compute_wasserstein_1d(x, y, p), _estimate_floor_1d([(a, x), (b, y)], p))


def estimate_to_distribution(a: np.ndarray, distribution: UnivariateDistribution, p: float) -> Estimate:
    """Estimate the distance from a (chain, draw) sample to a univariate distribution."""
    x = np.sort(a, axis=None)
    points, weights = _list_atoms(distribution) if is_discrete(distribution) else _discretize(distribution, p)
    return Estimate(compute_wasserstein_1d(x, points, p, y_weights=weights), _estimate_floor_1d([(a, x)], p))


def estimate_sliced(a: np.ndarray, b: np.ndarray, p: float, directions: np.ndarray) -> Estimate:
    """Estimate the power mean of the distances between samples projected on the unit rows of `directions`."""
    block_size = max(_MAX_BLOCK_SIZE // max(a[..., 0].size, b[..., 0].size), 1)
    estimates = []
    for block in np.split(directions, range(block_size, len(directions), block_size)):
        projections = ((block @ x.reshape(-1, x.shape[2]).T).reshape(-1, *x.shape[:2]) for x in (a, b))
        estimates += [estimate_marginal(x, y, p) for x, y in zip(*projections, strict=True)]
    return Estimate(*(compute_power_mean(components, p) for components in np.transpose(estimates)))


def estimate_exact(
    a: np.ndarray, b: np.ndarray, p: float, max_points: int, rng: np.random.Generator
) -> tuple[Estimate, tuple[int, int]]:
    """Estimate the joint distance between (chain, draw, column) samples. Also return the draw counts used.

    The floor is the distance between two mixtures of the samples, which share a distribution even if the samples do
    not. The mixtures have the same sizes and consist of contiguous draws, which preserves the autocorrelation.
    """
    x = a.reshape(-1, a.shape[2])
    y = b.reshape(-1, b.shape[2])
    if not (len(x) == len(y) <= max_points or _is_small_problem(x, y)):
        smaller_size = min(len(x), len(y), max_points)
        max_size = min(max(smaller_size, _MAX_PAIRS // smaller_size), max_points)
        x, y = (z[np.sort(rng.choice(len(z), min(len(z), max_size), replace=False))] for z in (x, y))
    x_count = round(len(x) ** 2 / (len(x) + len(y)))
    floors = []
    for _ in range(_MIXTURE_COUNT):
        first, second = (np.roll(points, rng.integers(len(points)), axis=0) for points in (x, y))
        y_count = len(x) - x_count
        mixture = np.vstack([first[:x_count], second[:y_count]])
        complement = np.vstack([first[x_count:], second[y_count:]])
        floors.append(_compute_exact_distance(mixture, complement, p))
    return Estimate(_compute_exact_distance(x, y, p), float(np.mean(floors))), (len(x), len(y))


def _is_small_problem(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether the linear program is small, for the samples and for mixtures of them."""
    if len(x) * len(y) <= _MAX_PAIRS:
        return True
    # Test a prefix first, which rejects a continuous sample cheaply.
    return all(
        len(np.unique(np.vstack([x[:stop], y[:stop]]), axis=0)) ** 2 <= _MAX_PAIRS
        for stop in (_PREFIX_DRAW_COUNT, None)
    )


def _compute_exact_distance(x: np.ndarray, y: np.ndarray, p: float) -> float:
    from scipy.spatial.distance import cdist

    weights = []
    if len(x) != len(y) or (len(x) ** 2 > _MAX_PAIRS and _is_small_problem(x, y)):
        (x, x_counts), (y, y_counts) = (np.unique(points, axis=0, return_counts=True) for points in (x, y))
        weights = [counts / counts.sum() for counts in (x_counts, y_counts)]
    scale = 2.0 ** (np.frexp(max(np.abs(x).max(), np.abs(y).max()))[1] - 1)
    return float(scale * solve_transport(cdist(x / scale, y / scale), p, *weights))


def _estimate_floor_1d(samples: list[tuple[np.ndarray, np.ndarray]], p: float) -> float:
    """Estimate the univariate noise floor from pairs of a sample and its sorted values.

    It is the displacement of the quantiles when each level is perturbed by its Monte Carlo error. For p = 1
    this is the integral of the mean absolute error of the distribution function.
    """
    levels, weights, scores = _make_quadrature(int(np.log2(min(values.size for values, _ in samples)) / 2) + 5)
    variance = np.zeros(len(levels))
    for values, sorted_values in samples:
        quantiles = sorted_values[(_MEASURED_LEVELS * len(sorted_values)).astype(int)]
        # At the greatest value, which may be an atom, only the indicator of lying below it varies.
        quantiles = np.minimum(quantiles, np.nextafter(sorted_values[-1], -np.inf))
        times = estimate_indicator_times(
            np.require(values, float, ["C", "W"]), np.full(len(quantiles), -np.inf), quantiles
        )
        variance += interpolate_times(levels, _MEASURED_LEVELS, times) / values.size
    shifts = scores * np.sqrt(variance)
    floors = []
    for _, sorted_values in samples:
        high, low = (
            sorted_values.take((u * len(sorted_values)).astype(int), mode="clip")
            for u in (levels + shifts, levels - shifts)
        )
        floors.append(compute_power_mean(high - low, p, weights))
    return float(np.average(floors, weights=[values.size for values, _ in samples]))


@functools.cache
def _make_quadrature(exponent: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return 2**`exponent` quadrature levels, dense in the tails, their weights, and half a normal error for each."""
    from scipy.special import ndtri

    k = np.arange(2**exponent) + 0.5
    angles = np.pi * k / len(k)
    # Multiples of the golden ratio, modulo 1, pair the levels with evenly distributed normal scores.
    scores = ndtri(0.5 + k * (np.sqrt(5) - 1) / 2 % 1 / 2) * np.sin(angles) / 4
    return (1 - np.cos(angles)) / 2, np.sin(angles) / np.sin(angles).sum(), scores


def _discretize(distribution: UnivariateDistribution, p: float) -> tuple[np.ndarray, np.ndarray]:
    """Approximate a continuous distribution by weighted quantiles."""
    tails = 1 / (1 + np.exp(np.sinh(np.linspace(_MAX_SINH_ARGUMENT, 0, 2 * _QUANTILES_PER_TAIL + 1))))
    midpoints = tails[1::2]
    masses = np.diff(tails[::2])
    points = np.concatenate([distribution.ppf(midpoints), distribution.isf(midpoints[::-1])])
    weights = np.append(masses, masses[::-1])
    in_far_tail = np.append(midpoints, midpoints[::-1]) < _FAR_TAIL_PROBABILITY
    if not np.isfinite(points).all():
        raise ValueError("the distribution's quantiles are not all finite; pass draws from it instead")
    offsets = points - points[_QUANTILES_PER_TAIL]
    far_tail_ratio = compute_power_mean(offsets * in_far_tail, p, weights) / compute_power_mean(offsets, p, weights)
    if far_tail_ratio**p > _MAX_FAR_TAIL_FRACTION:
        raise ValueError(f"the distribution's tails are too heavy for a Wasserstein distance of order {p:g}")
    return points, weights


def _list_atoms(distribution: UnivariateDistribution) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and probabilities of a discrete distribution, omitting a negligible tail."""
    family = get_family(distribution)
    if isinstance(family, TabulatedFamily):
        return family.xk - family.xk[0] + distribution.support()[0], family.pk
    median = distribution.median()
    radius = _INITIAL_RADIUS
    while radius <= _MAX_RADIUS:
        offsets = np.arange(-radius, radius + 1)
        weights = distribution.pmf(median + offsets)
        if weights.sum() > 1 - _MAX_MISSING_MASS and weights[2 * np.abs(offsets) > radius].sum() < _MAX_OUTER_MASS:
            return (median + offsets)[weights > 0], weights[weights > 0]
        radius *= _RADIUS_GROWTH
    raise ValueError("the distribution has mass on too many points; pass draws from it instead")
