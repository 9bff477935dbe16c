"""Shared parts of the noise floors: autocorrelation times of indicators, and the maximum over columns."""

from statistics import NormalDist

import numpy as np

from diagnostics.core.autocorrelation import estimate_long_run_variance
from diagnostics.core.jit import jit_entry_point

_STRATUM_COUNT = 512
_NORMAL_SCORES = np.array([NormalDist().inv_cdf((k + 0.5) / _STRATUM_COUNT) for k in range(_STRATUM_COUNT)])


@jit_entry_point
def estimate_indicator_times(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Estimate the autocorrelation time of each indicator `low < values <= high`, or NaN if it is constant."""
    flat = values.ravel()
    series = np.empty(values.size, np.float32)
    times = np.full(len(lows), np.nan)
    for k in range(len(lows)):
        low = lows[k]
        high = highs[k]
        count = 0
        for i in range(len(flat)):
            inside = (low < flat[i]) & (flat[i] <= high)
            series[i] = inside
            count += inside
        if 0 < count < len(flat):
            mean = np.float32(count / len(flat))
            for i in range(len(flat)):
                series[i] -= mean
            times[k] = estimate_long_run_variance(series.reshape(values.shape)).autocorrelation_time
    return times


def interpolate_times(positions: np.ndarray, measured_positions: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolate the finite `times` at `measured_positions` to `positions`. If none is finite, return ones."""
    known = np.isfinite(times)
    return np.interp(positions, measured_positions[known], times[known]) if known.any() else np.ones(len(positions))


def estimate_expected_maximum(means: np.ndarray, deviations: np.ndarray) -> float:
    """Estimate the expected maximum of independent log-normal variables with these moments."""
    positive = means > 0
    means = means[positive]
    deviations = deviations[positive]
    if len(means) < 2:
        return float(means.sum())
    log_deviations = np.sqrt(np.log1p((deviations / means) ** 2))[:, None]
    scores = np.random.default_rng(0).permuted(np.tile(_NORMAL_SCORES, (len(means), 1)), axis=1)
    return float((means[:, None] * np.exp(log_deviations * scores - log_deviations**2 / 2)).max(axis=0).mean())
