"""Estimate the Monte Carlo variance of a mean over chains, in time linear in the number of draws."""

from typing import NamedTuple

import numpy as np

from diagnostics.core.jit import jit_entry_point, jit_helper

MIN_ESS_PER_CHAIN = 4
"""A chain of fewer autocorrelation times than this has not mixed."""
_MAX_LAG = 32
"""A series that is still correlated at this lag is batched, which keeps the cost linear."""
_BATCH_SIZE = 4
_MIN_SCALE = 1e-307
"""Close to the smallest normal double, so that its reciprocal is finite."""


class LongRunVariance(NamedTuple):
    variance: float
    """The variance of one draw."""
    autocorrelation_time: float
    """The number of draws equivalent to one independent draw."""
    degrees_of_freedom: float
    """The degrees of freedom of the estimate `variance * autocorrelation_time`."""


@jit_helper
def _sum_lagged_products(centered: np.ndarray, lag: int) -> float:
    total = 0.0
    for chain in range(len(centered)):
        early = centered[chain]
        late = centered[chain, lag:]
        chain_total = centered.dtype.type(0)
        for t in range(len(late)):
            chain_total += early[t] * late[t]
        total += chain_total
    return total


@jit_helper
def _sum_batches(centered: np.ndarray) -> np.ndarray:
    """Sum each `_BATCH_SIZE` consecutive draws. The last batch may be shorter, so chain totals are preserved."""
    sums = np.zeros((len(centered), -(-centered.shape[1] // _BATCH_SIZE)), centered.dtype)
    for chain in range(len(centered)):
        for t in range(centered.shape[1]):
            sums[chain, t // _BATCH_SIZE] += centered[chain, t]
    return sums


@jit_entry_point
def _sum_initial_sequence(centered: np.ndarray) -> LongRunVariance:
    """Apply Geyer's initial monotone sequence estimator to (chain, draw) values centred on their grand mean.

    Centring on the grand mean makes one estimate serve a single long chain and many short ones: if correlation
    outlasts the chains, the sum over lags becomes the variance between their means. Slow series are summed in
    batches until `_MAX_LAG` lags cover their autocorrelation.
    """
    count = centered.size
    sum_of_squares = _sum_lagged_products(centered, np.int64(0))
    while True:
        draw_count = centered.shape[1]
        lag_zero_sum = _sum_lagged_products(centered, np.int64(0))
        total = -lag_zero_sum
        min_pair_sum = np.inf
        lag = 0
        while lag < min(draw_count, _MAX_LAG):
            even_sum = _sum_lagged_products(centered, lag) if lag else lag_zero_sum
            pair_sum = even_sum + _sum_lagged_products(centered, lag + 1)
            if not pair_sum > 0:
                break
            min_pair_sum = min(min_pair_sum, pair_sum)
            total += 2 * min_pair_sum
            lag += 2
        if lag < _MAX_LAG or lag >= draw_count:
            break
        centered = _sum_batches(centered)
    # The sum covers this fraction of all pairs of draws, and estimating the mean biases it down by that fraction.
    lag = max(min(lag, draw_count), 1)
    pair_fraction = min((2 * lag - 1 - lag * (lag - 1) / draw_count) / centered.size, 0.5)
    return LongRunVariance(sum_of_squares / count, total / (1 - pair_fraction) / sum_of_squares, 1 / pair_fraction - 1)


@jit_entry_point
def estimate_long_run_variance(centered: np.ndarray) -> LongRunVariance:
    """Estimate the long-run variance of (chain, draw) values centred on their grand mean.

    For antithetic chains the sum over lags nearly cancels, so the time has Stan's and ArviZ's lower limit.
    """
    variance, autocorrelation_time, degrees_of_freedom = _sum_initial_sequence(centered)
    min_time = 1 / np.log10(centered.size + 10)
    autocorrelation_time = max(autocorrelation_time, min_time) if variance > 0 else np.nan
    return LongRunVariance(variance, autocorrelation_time, degrees_of_freedom)


def estimate_antithetic_variance(centered: np.ndarray) -> LongRunVariance:
    """Like `estimate_long_run_variance`, but estimate the lower limit from the data, for tighter antithetic intervals.

    Sums of two successive draws have the same total, and little negative correlation left.
    """
    estimate = estimate_long_run_variance(centered)
    if not estimate.autocorrelation_time < 1 or centered.shape[1] < 2:
        return estimate
    pairs = centered[:, :-1:2] + centered[:, 1::2]
    paired = estimate_long_run_variance(pairs - pairs.mean())
    floor = paired.variance * paired.autocorrelation_time / (2 * estimate.variance)
    if floor < estimate.autocorrelation_time:
        unclipped = _sum_initial_sequence(centered).autocorrelation_time
        return estimate._replace(autocorrelation_time=max(unclipped, floor))
    return estimate


def standardize_in_place(values: np.ndarray) -> tuple[float, float]:
    """Centre and rescale `values` in place so that their powers cannot overflow. Return the mean and the scale.

    The scale is 0 if the values are all equal, and NaN if one is not finite; `values` is then unchanged.
    """
    low = float(values.min())
    high = float(values.max())
    if not -np.inf < low < high < np.inf:
        return (low, 0.0) if -np.inf < low == high < np.inf else (low + high, np.nan)
    midpoint = low / 2 + high / 2
    scale = max(high / 2 - low / 2, _MIN_SCALE)
    values -= midpoint
    values *= 1 / scale
    mean = values.mean()
    values -= mean
    return midpoint + scale * mean, scale
