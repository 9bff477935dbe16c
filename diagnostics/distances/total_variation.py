"""Total variation distance: exact between discrete distributions, and estimated between samples on shared cells."""

from typing import NamedTuple

import numpy as np

from diagnostics.core.quantiles import compute_bin_edges
from diagnostics.distances.distributions import UnivariateDistribution, is_discrete
from diagnostics.distances.noise_floor import estimate_indicator_times, interpolate_times

_MAX_BINS = 20
_DRAWS_PER_BIN = 25
_DRAWS_PER_VALUE = 10
"""Integers are compared value by value only with this many draws per distinct value, or else noise dominates."""
_MAX_MEASURED_CELLS = 32
"""The autocorrelation times of further cells are interpolated."""
_QUANTILE_DRAW_COUNT = 20_000


class Estimate(NamedTuple):
    value: float
    floor: float
    """The mean of `value` if the distributions were equal."""
    deviation: float
    """The approximate standard deviation of `value` in that case."""
    bins: int | None
    """None if every value had its own cell."""


def compute_tv(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Compute the distance between probability vectors on the same points, along the last axis."""
    return np.minimum(np.abs(p - q).sum(axis=-1) / 2, 1)


def estimate_discrete(a: np.ndarray, b: np.ndarray) -> Estimate | None:
    """Estimate the joint distance between (chain, draw, column) samples of few integer values; otherwise None."""
    if not (_is_integer_valued(a) and _is_integer_valued(b)):
        return None
    sizes = a[..., 0].size, b[..., 0].size
    cells = np.zeros(sum(sizes), int)
    for j in range(a.shape[2]):
        points, codes = np.unique(np.append(a[..., j], b[..., j]), return_inverse=True)
        distinct, cells = np.unique(cells * len(points) + codes, return_inverse=True)
        if not _has_few_cells(len(distinct), min(sizes)):
            return None
    samples = [part.reshape(x.shape[:2]) for part, x in zip(np.split(cells, sizes[:1]), (a, b), strict=True)]
    return Estimate(*_compare_cells(samples, np.arange(len(distinct) - 1.0)), None)


def estimate_binned(a: np.ndarray, b: np.ndarray, bins: int | None) -> Estimate:
    """Estimate the distance between (chain, draw) samples, on bins of equal mass under their equal mixture."""
    bins = bins or _choose_bin_count(min(a.size, b.size))
    quantile_levels = (np.arange(_QUANTILE_DRAW_COUNT) + 0.5) / _QUANTILE_DRAW_COUNT
    mixture = np.concatenate([np.sort(x, axis=None)[(quantile_levels * x.size).astype(int)] for x in (a, b)])
    return Estimate(*_compare_cells([a, b], np.unique(compute_bin_edges(np.sort(mixture), bins))), bins)


def estimate_marginal(a: np.ndarray, b: np.ndarray, bins: int | None) -> Estimate:
    """Estimate the distance between (chain, draw) samples: by value if possible, or else on bins."""
    discrete = estimate_discrete(a[..., None], b[..., None]) if bins is None else None
    return discrete or estimate_binned(a, b, bins)


def estimate_to_distribution(a: np.ndarray, distribution: UnivariateDistribution, bins: int | None) -> Estimate:
    """Estimate the distance from a (chain, draw) sample to a univariate distribution."""
    discrete = is_discrete(distribution)
    if discrete and bins is None and _has_few_cells(len(points := np.unique(a)), a.size):
        masses = distribution.pmf(points)
        # The last cell holds the values that the sample never took.
        return Estimate(*_compare_cells([a], points, np.append(masses, max(1 - masses.sum(), 0))), None)
    bins = bins or _choose_bin_count(a.size)
    edges = distribution.ppf(np.arange(1, bins) / bins)
    if discrete:  # A heavy atom gets its own bin.
        edges[:-1] -= edges[:-1] == edges[1:]
    edges = np.unique(edges)
    return Estimate(*_compare_cells([a], edges, np.diff(distribution.cdf(edges), prepend=0, append=1)), bins)


def _is_integer_valued(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _has_few_cells(cell_count: int, draw_count: int) -> bool:
    return cell_count <= max(_MAX_BINS, draw_count // _DRAWS_PER_VALUE)


def _choose_bin_count(draw_count: int) -> int:
    """Return an even bin count, so that the median is an edge."""
    return min(max(draw_count // (2 * _DRAWS_PER_BIN) * 2, 2), _MAX_BINS)


def _compare_cells(
    samples: list[np.ndarray], edges: np.ndarray, probabilities: np.ndarray | None = None
) -> tuple[float, float, float]:
    """Return the distance on the cells that end at `edges`, its noise floor and its standard deviation.

    It compares two `samples`, or one with the cell `probabilities`. Each cell's error uses the autocorrelation time of
    its own indicator, which is much shorter than that of the values.
    """
    cells = np.arange(len(edges) + 1)
    bounds = np.concatenate([[-np.inf], edges, [np.inf]])
    frequencies = [np.bincount(np.searchsorted(edges, x.ravel()), minlength=len(cells)) / x.size for x in samples]
    pooled = (
        np.average(frequencies, axis=0, weights=[x.size for x in samples]) if probabilities is None else probabilities
    )
    median = bounds[np.searchsorted(pooled.cumsum(), 0.5) + 1]
    measured_cells = np.unique(np.linspace(0, len(edges), _MAX_MEASURED_CELLS).astype(int))
    lows = np.append(bounds[measured_cells], -np.inf)
    highs = np.append(bounds[measured_cells + 1], median)
    variances = np.zeros(len(cells))
    common_variance = 0.0
    for x in samples:
        times = estimate_indicator_times(np.require(x, float, ["C", "W"]), lows, highs)
        cell_times = interpolate_times(cells, measured_cells, times[:-1])
        variances += pooled * (1 - pooled) * cell_times / x.size
        # Slow movement of the whole sample shifts the cells together.
        common_variance += np.fmax(times[-1] - pooled @ cell_times, 0) / x.size
    mean_errors = np.minimum(np.sqrt(2 / np.pi * np.maximum(variances, 0)), 2 * pooled)
    value = compute_tv(frequencies[0], frequencies[1] if probabilities is None else probabilities)
    deviation = np.sqrt((1 - 2 / np.pi) * (variances.sum() + common_variance)) / 2
    return float(value), float(mean_errors.sum() / 2), float(deviation)
