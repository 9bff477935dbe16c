"""Effective sample size and split R-hat of every coordinate, in linear time."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from diagnostics.core.autocorrelation import estimate_long_run_variance
from diagnostics.core.jit import jit_entry_point, jit_helper
from diagnostics.core.quantiles import subsample_sorted

MIN_DRAWS = 4
"""Each half of a chain needs two draws to have a variance."""
_QUANTILE_DRAW_COUNT = 1000
_PROBABILITIES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_NORMAL_SCORES = tuple(NormalDist().inv_cdf(p) for p in _PROBABILITIES)
_LOWER_TAIL = _PROBABILITIES.index(0.05)
_MEDIAN = _PROBABILITIES.index(0.5)
_UPPER_TAIL = _PROBABILITIES.index(0.95)
_SERIES_COUNT = 3
"""Each coordinate gives three series: its normal scores (the bulk), and the indicators of its two tails."""
_OUTLIER_TAIL_FRACTION = 0.9
_MIN_WIDTH = 1e-300
"""Avoids division by zero when the tail quantiles coincide."""
_FLOAT32_LIMIT = 1e30
"""Knots and slopes are kept below this, so that they are finite in single precision."""


class EssRhat(NamedTuple):
    """One entry per coordinate. `ess` and `rhat` are NaN for a constant coordinate."""

    ess: np.ndarray
    """The minimum effective sample size of the bulk and the two 5% tails."""
    rhat: np.ndarray
    """The maximum split R-hat of the same three series."""
    outlier_chain: np.ndarray
    """The index of a chain with over 90% of its draws in one tail, or -1."""


@register_jitable(error_model="numpy")
def compute_rhat(between: Any, within: Any, draw_count: int) -> Any:
    """Compute Gelman and Rubin's R-hat, for numbers or arrays.

    `between` is the variance of the chain means (ddof=1), and `within` is the mean variance in a chain (ddof=0).
    """
    return np.sqrt((1 - 1 / draw_count) * (1 + between / within))


def compute_ess_rhat(draws: np.ndarray) -> EssRhat:
    """Compute ESS and split R-hat of a (chain, draw, coordinate) array with at least `MIN_DRAWS` draws per chain.

    For the bulk, a piecewise linear map from a few quantiles to their normal scores replaces rank normalisation.
    """
    chain_count, draw_count, dim = draws.shape
    subsample = subsample_sorted(draws, _QUANTILE_DRAW_COUNT)
    quantiles = np.ascontiguousarray(subsample[:, (np.array(_PROBABILITIES) * subsample.shape[1]).astype(int)])
    result = EssRhat(np.empty(dim), np.empty(dim), np.full(dim, -1))
    workspace = np.empty((_SERIES_COUNT, chain_count, draw_count), np.float32)
    _fill_ess_rhat(np.ascontiguousarray(draws), quantiles, workspace, *result)
    return result


@jit_helper
def _sum_float32(values: np.ndarray) -> float:
    total = np.float32(0)
    for t in range(len(values)):
        total += values[t]
    return float(total)


@jit_entry_point
def _fill_ess_rhat(
    draws: np.ndarray,
    quantiles: np.ndarray,
    series: np.ndarray,
    ess: np.ndarray,
    rhat: np.ndarray,
    outlier_chain: np.ndarray,
) -> None:
    chain_count, draw_count, dim = draws.shape
    half = draw_count // 2
    for j in range(dim):
        median = quantiles[j, _MEDIAN]
        width = max(quantiles[j, _UPPER_TAIL] - quantiles[j, _LOWER_TAIL], _MIN_WIDTH)
        knots = np.empty(len(_NORMAL_SCORES), np.float32)
        for k in range(len(knots)):
            knots[k] = min(max((quantiles[j, k] - median) / width, -_FLOAT32_LIMIT), _FLOAT32_LIMIT)
        for chain in range(chain_count):
            bulk = series[0, chain]
            below = series[1, chain]
            above = series[2, chain]  # holds the standardised draws until the indicators overwrite them
            for t in range(draw_count):
                above[t] = (draws[chain, t, j] - median) * (1 / width)
                bulk[t] = 0
            for k in range(1, len(knots)):
                low = knots[k - 1]
                high = knots[k]
                slope = np.float32((_NORMAL_SCORES[k] - _NORMAL_SCORES[k - 1]) / max(high - low, 1 / _FLOAT32_LIMIT))
                for t in range(draw_count):
                    bulk[t] += slope * (min(max(above[t], low), high) - low)
            low = knots[_LOWER_TAIL]
            high = knots[_UPPER_TAIL]
            for t in range(draw_count):
                below[t] = above[t] < low
                above[t] = above[t] > high
        ess[j] = rhat[j] = np.nan
        for series_index in range(_SERIES_COUNT):
            values = series[series_index]
            total = 0.0
            sum_of_squares = 0.0
            for chain in range(chain_count):
                first_sum = _sum_float32(values[chain, :half])
                second_sum = _sum_float32(values[chain, half:])
                total += first_sum + second_sum
                sum_of_squares += first_sum**2 / half + second_sum**2 / (draw_count - half)
                if series_index > 0 and first_sum + second_sum > _OUTLIER_TAIL_FRACTION * draw_count:
                    outlier_chain[j] = chain
            mean = total / values.size
            for chain in range(chain_count):
                for t in range(draw_count):
                    values[chain, t] -= np.float32(mean)
            variance, autocorrelation_time, _ = estimate_long_run_variance(values)
            if variance > 0:
                between = max(sum_of_squares / values.size - mean**2, 0.0)
                within = max(variance - between, 0.0)
                series_rhat = compute_rhat(between * 2 * chain_count / (2 * chain_count - 1), within, half)
                series_ess = values.size / autocorrelation_time
                # Unlike min and max, these comparisons replace the initial NaN.
                ess[j] = ess[j] if ess[j] < series_ess else series_ess
                rhat[j] = rhat[j] if rhat[j] > series_rhat else series_rhat
