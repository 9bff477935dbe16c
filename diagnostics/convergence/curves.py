"""Distances between windows of a trace and its late draws, with the noise bands expected at stationarity."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from diagnostics.core.autocorrelation import estimate_long_run_variance
from diagnostics.core.jit import jit_entry_point
from diagnostics.core.quantiles import compute_bin_edges, subsample_sorted

_BIN_COUNT = 8
_BAND_FALSE_POSITIVE_RATE = 0.05
_TREND_FALSE_POSITIVE_RATE = 0.005
_QUANTILE_DRAW_COUNT = 2048
_MIN_REFERENCE_DRAWS = 4
_MIN_BAND_ESS = 20
_MIN_BAND_ESS_PER_CHAIN = 5
"""With fewer effective draws, the autocorrelation times are too uncertain for noise bands."""

_TAIL_FRACTION = 0.02
"""The fraction of draws to which a Pareto tail is fitted."""
_MIN_TAIL_VALUE = 1e-6
_MIN_TAIL_INCREMENTS = 4
"""A tail with fewer increments consists of atoms, and has no Pareto index."""
_MAX_TAIL_INDEX = 2

_FIRST_WINDOW_DRAWS = 32
_FIRST_WINDOW_LENGTH = 4
_MAX_WINDOW_FRACTION = 1 / 8
_GROWTH_TIMES_CHAINS = 5
_MIN_GROWTH = 0.02
_MAX_GROWTH = 0.3
"""A window's width, relative to its start, is inversely proportional to the chain count within these limits."""

_BIN_RANGES = (*((k, k + 1) for k in range(_BIN_COUNT)), (0, _BIN_COUNT // 2), (_BIN_COUNT // 4, 3 * _BIN_COUNT // 4))
"""The indicators whose autocorrelation times are estimated: each bin, the lower half, and the middle half."""


class Curves(NamedTuple):
    """One entry per window. The bands are NaN if the reference has not mixed."""

    start: np.ndarray
    """The window's first draw."""
    stop: np.ndarray
    """The draw after its last."""
    tv: np.ndarray
    """The greatest binned total variation distance of any column."""
    tv_noise: np.ndarray
    """The simultaneous 95% upper limit of `tv` at stationarity, over all windows. It is slightly conservative."""
    wasserstein: np.ndarray
    """The greatest Wasserstein-1 distance of any column, in standard deviations of the reference."""
    wasserstein_noise: np.ndarray
    """The same band for `wasserstein`."""
    worst_column: np.ndarray
    """The column with the largest distance relative to the bands or, without bands, the worst mixing."""

    @property
    def inside_bands(self) -> np.ndarray:
        """Whether both distances of each window are within their bands."""
        return (self.tv <= self.tv_noise) & (self.wasserstein <= self.wasserstein_noise)


class Reference:
    """The late draws of a trace, summarised once for any number of comparisons.

    Parameters
    ----------
    trace : ndarray
        Finite (chain, draw, column) values.
    start : int, optional
        The first draw that counts as late. By default the second half does.

    Attributes
    ----------
    autocorrelation_time : ndarray
        The longest autocorrelation time found in each column.
    mixed : bool
        Whether the late draws vary, have no trend, and have enough effective draws to estimate the noise.
    """

    def __init__(self, trace: np.ndarray, start: int | None = None) -> None:
        self._trace = _validate_values(trace)
        self._start = self._trace.shape[1] // 2 if start is None else start
        late = self._trace[:, self._start :]
        chain_count, draw_count, _ = late.shape
        sorted_values = subsample_sorted(late, _QUANTILE_DRAW_COUNT)
        subsample_size = sorted_values.shape[1]
        self._bin_edges = compute_bin_edges(sorted_values, _BIN_COUNT)
        late_window = np.array([self._start, self._start + draw_count])
        self._histogram = _compute_histogram(self._trace, late_window, self._bin_edges)[:, 0]

        deviation, self._relative_range, trend, times = _summarize_columns(self._trace, self._start, self._bin_edges)
        self._scale = np.where(deviation > 0, deviation, 1.0)
        times = np.fmax(times, 1)
        self._bin_times = times[:, :_BIN_COUNT]
        self.autocorrelation_time = times.max(axis=1)
        max_time = min(1 + draw_count / _MIN_BAND_ESS_PER_CHAIN, chain_count * draw_count / _MIN_BAND_ESS)
        max_trend = _compute_critical_value(_TREND_FALSE_POSITIVE_RATE / len(trend))
        self._mixing_scores = np.maximum(self.autocorrelation_time / max_time, trend / max_trend)
        self.mixed = bool(draw_count >= _MIN_REFERENCE_DRAWS and deviation.any() and self._mixing_scores.max() <= 1)

        standardized = (sorted_values - sorted_values[:, [subsample_size // 2]]) / self._scale[:, None]
        levels = np.arange(1, subsample_size) / subsample_size
        self._cdf_error_integral = np.diff(standardized) @ np.sqrt(levels * (1 - levels))
        self._tail_start, self._tail_index = _fit_pareto_tail(standardized)

    def compute_curves(self, values: np.ndarray | None = None, edges: np.ndarray | None = None) -> Curves:
        """Compare windows of other chains' `values`, or of the reference's own trace, with the late draws.

        A window of the reference's own trace is compared only with the late draws outside that window.
        """
        is_own_trace = values is None
        values = self._trace if values is None else _validate_values(values)
        chain_count, draw_count, column_count = values.shape
        if column_count != len(self._bin_edges):
            raise ValueError(f"the values have {column_count} columns and the reference has {len(self._bin_edges)}")
        edges = make_window_edges(chain_count, draw_count) if edges is None else _validate_edges(edges, draw_count)
        overlap_start = self._start if is_own_trace else draw_count
        overlap = _compute_histogram(values, np.maximum(edges, overlap_start), self._bin_edges)
        window = _compute_histogram(values, np.minimum(edges, overlap_start), self._bin_edges) + overlap
        remainder = self._histogram[:, None] - overlap
        sizes = window[0, :, 0].sum(axis=1)
        remainder_sizes = remainder[0, :, 0].sum(axis=1)
        if not remainder_sizes.all():
            raise ValueError("a window covers all the late draws, which leaves none to compare it with")

        frequency_differences, excesses = window / sizes[:, None, None] - remainder / remainder_sizes[:, None, None]
        # The integral over a bin of the difference between the distribution functions.
        excesses[..., 1:-1] += np.diff(self._bin_edges) * -frequency_differences.cumsum(axis=2)[..., 1:-1]
        tv = np.abs(frequency_differences).sum(axis=2) / 2
        wasserstein = np.abs(excesses).sum(axis=2) / self._scale
        if self.mixed:
            tv_noise, wasserstein_noise = self._compute_bands(chain_count, np.diff(edges), remainder_sizes)
            worst_column = np.maximum(tv / tv_noise[:, None], wasserstein / wasserstein_noise[:, None]).argmax(axis=1)
        else:
            tv_noise, wasserstein_noise = np.full((2, len(tv)), np.nan)
            worst_column = np.full(len(tv), self._mixing_scores.argmax())
        return Curves(edges[:-1], edges[1:], tv.max(1), tv_noise, wasserstein.max(1), wasserstein_noise, worst_column)

    def _compute_bands(
        self, chain_count: int, lengths: np.ndarray, remainder_sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the noise bands: each distance's mean at stationarity and its upper deviation, in quadrature.

        Either distance is the largest difference between the means of a class of functions, and its tail is that of
        the most variable of them: an indicator of variance 1/4 for total variation, and the value itself for
        Wasserstein. The latter also allows for extreme values: one from a heavy tail, or a few rare atoms.
        """
        significance = _BAND_FALSE_POSITIVE_RATE / (len(lengths) * len(self.autocorrelation_time))
        z = _compute_critical_value(significance)
        lengths = lengths[:, None]
        remainder_sizes = remainder_sizes[:, None]

        def compute_standard_error(times: np.ndarray) -> np.ndarray:
            window_variance = _compute_variance_inflation(times, lengths) / (chain_count * lengths)
            return np.sqrt(window_variance + times / remainder_sizes)

        frequencies = self._histogram[0] / self._histogram[0, 0].sum()
        bin_errors = compute_standard_error(self._bin_times.ravel()).reshape(-1, *frequencies.shape)
        bin_errors *= np.sqrt(frequencies * (1 - frequencies))
        max_error = compute_standard_error(self.autocorrelation_time)
        tv = np.hypot(bin_errors.sum(axis=2) / np.sqrt(2 * np.pi), z * max_error / 2)
        # Where no set of bins is much slower than the rest, the maximum may come from any way of halving them.
        partition_z = _compute_critical_value(significance / 2 ** (_BIN_COUNT - 2))
        tv = np.maximum(tv, partition_z * compute_standard_error(self._bin_times.mean(axis=1)) / 2)

        ess = chain_count * lengths / _compute_variance_inflation(self.autocorrelation_time, lengths)
        max_deviation = self._tail_start * (_TAIL_FRACTION * ess / significance) ** self._tail_index
        extreme_values = np.where(
            self._tail_index > 0, np.maximum(self._relative_range, max_deviation), self._relative_range * z**2 / 4
        )
        wasserstein = np.hypot(
            np.sqrt(2 / np.pi * self._cdf_error_integral**2 + z**2) * max_error, extreme_values / ess
        )
        return np.minimum(tv.max(axis=1), 1), wasserstein.max(axis=1)


def find_burn_in(curves: Curves) -> int | None:
    """Return the first draw from which both curves stay inside their bands, or None if it is not in the first half."""
    first = int(curves.stop[~curves.inside_bands].max(initial=curves.start[0]))
    return first if 2 * first < curves.start[0] + curves.stop[-1] else None


def make_window_edges(chain_count: int, draw_count: int) -> np.ndarray:
    """Return the edges of windows that grow geometrically, more slowly when there are more chains."""
    growth = min(max(_GROWTH_TIMES_CHAINS / chain_count, _MIN_GROWTH), _MAX_GROWTH)
    max_length = max(int(draw_count * _MAX_WINDOW_FRACTION), 1)
    edges = [0]
    min_length = min(-(-_FIRST_WINDOW_DRAWS // chain_count), _FIRST_WINDOW_LENGTH)
    for end in (draw_count // 2, draw_count):
        while edges[-1] < end:
            width = min(max(int(growth * edges[-1]), min_length), max_length)
            # A remainder of less than half a window joins the last window.
            edges.append(edges[-1] + width if end - edges[-1] >= 1.5 * width else end)
    return np.array(edges)


def _validate_values(values: np.ndarray) -> np.ndarray:
    values = np.require(values, float, ["C", "W"])
    if values.ndim != 3 or not values.size:
        raise ValueError(f"curves need a (chain, draw, column) array, got shape {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("curves need finite draws, and these hold NaN or infinity")
    return values


def _validate_edges(edges: np.ndarray, draw_count: int) -> np.ndarray:
    edges = np.asarray(edges)
    is_integer_vector = edges.dtype.kind in "iu" and edges.ndim == 1 and len(edges) > 1
    if not (is_integer_vector and edges[0] >= 0 and edges[-1] <= draw_count and (edges[1:] > edges[:-1]).all()):
        raise ValueError(f"edges must be two or more increasing integers from 0 to {draw_count}, got {edges}")
    return edges.astype(int)


def _compute_critical_value(significance: float) -> float:
    """Return the two-sided critical value of the standard normal distribution."""
    return -NormalDist().inv_cdf(significance / 2)


def _compute_variance_inflation(autocorrelation_time: np.ndarray, draw_count: np.ndarray) -> np.ndarray:
    """Return the variance inflation of a mean of `draw_count` draws with geometrically decaying autocorrelation."""
    rho = (autocorrelation_time - 1) / (autocorrelation_time + 1)
    return autocorrelation_time - 2 * rho * (1 - rho**draw_count) / (draw_count * (1 - rho) ** 2)


def _fit_pareto_tail(standardized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the threshold of each row's tail and Hill's estimate of its index, which is 0 for a tail of atoms."""
    count = int(_TAIL_FRACTION * standardized.shape[1]) + 2
    tail = np.maximum(np.sort(np.abs(standardized))[:, -count:], _MIN_TAIL_VALUE)
    index = np.log(tail / tail[:, :1]).mean(axis=1)
    is_continuous = np.count_nonzero(np.diff(tail), axis=1) >= _MIN_TAIL_INCREMENTS
    return tail[:, 0], np.where(is_continuous, np.minimum(index, _MAX_TAIL_INDEX), 0)


@jit_entry_point
def _compute_histogram(values: np.ndarray, edges: np.ndarray, bin_edges: np.ndarray) -> np.ndarray:
    """Return a (2, window, column, bin) array: each bin's count, and its total excess over its lower edge.

    The first bin has no lower edge, and uses its upper one.
    """
    chain_count, _, column_count = values.shape
    histogram = np.zeros((2, len(edges) - 1, column_count, _BIN_COUNT))
    for window in range(len(edges) - 1):
        counts = histogram[0, window]
        excesses = histogram[1, window]
        for chain in range(chain_count):
            for t in range(edges[window], edges[window + 1]):
                for j in range(column_count):
                    value = values[chain, t, j]
                    k = 0
                    for edge_index in range(_BIN_COUNT - 1):
                        k += value > bin_edges[j, edge_index]
                    counts[j, k] += 1
                    excesses[j, k] += value - bin_edges[j, max(k - 1, 0)]
    return histogram


@jit_entry_point
def _detrend(series: np.ndarray, steps: np.ndarray) -> float:
    """Subtract the chains' common linear trend in place, so that drift is not taken for noise. Return its variance."""
    chain_count, draw_count = series.shape
    total = moment = 0.0
    for chain in range(chain_count):
        row = series[chain]
        row_total = np.float32(0)
        row_moment = np.float32(0)
        for t in range(draw_count):
            row_total += row[t]
            row_moment += row[t] * steps[t]
        total += float(row_total)
        moment += float(row_moment)
    mean = np.float32(total / series.size)
    slope = np.float32(12 * moment / (series.size * max(draw_count**2 - 1.0, 1.0)))
    for chain in range(chain_count):
        for t in range(draw_count):
            series[chain, t] -= mean + slope * steps[t]
    return float(slope) * moment / series.size


@jit_entry_point
def _summarize_columns(trace: np.ndarray, start: int, bin_edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Summarise each column of the draws from index `start`.

    Returns the standard deviation, the largest deviation from the median in that unit, the z-score of the linear trend,
    and the autocorrelation times of the indicators of `_BIN_RANGES` and of the value (1 for a constant).
    """
    chain_count = trace.shape[0]
    draw_count = trace.shape[1] - start
    column_count = trace.shape[2]
    deviation = np.zeros(column_count)
    relative_range = np.zeros(column_count)
    trend = np.zeros(column_count)
    times = np.ones((column_count, len(_BIN_RANGES) + 1))
    size = chain_count * draw_count
    offsets = np.empty(size)
    bins = np.empty(size, np.int8)
    series = np.empty(size, np.float32)
    by_chain = series.reshape(chain_count, draw_count)
    steps = np.empty(draw_count, np.float32)
    for t in range(draw_count):
        steps[t] = t - (draw_count - 1) / 2
    for j in range(column_count):
        max_deviation = 0.0
        median = bin_edges[j, _BIN_COUNT // 2 - 1]
        for chain in range(chain_count):
            for t in range(draw_count):
                offsets[chain * draw_count + t] = trace[chain, start + t, j]
        for i in range(size):
            k = 0
            for edge_index in range(_BIN_COUNT - 1):
                k += offsets[i] > bin_edges[j, edge_index]
            bins[i] = k
            offsets[i] -= median
        for i in range(size):
            max_deviation = max(max_deviation, abs(offsets[i]))
        total = sum_of_squares = 0.0
        for i in range(size):
            scaled = offsets[i] / max_deviation
            series[i] = scaled
            total += scaled
            sum_of_squares += scaled**2
        variance = sum_of_squares / size - (total / size) ** 2
        if not variance > 0:
            continue
        deviation[j] = max_deviation * np.sqrt(variance)
        relative_range[j] = 1 / np.sqrt(variance)
        explained = _detrend(by_chain, steps)
        residual, autocorrelation_time, degrees_of_freedom = estimate_long_run_variance(by_chain)
        times[j, -1] = autocorrelation_time
        # Convert Student's t to the normal score with about the same tail probability.
        if residual:
            t_squared = size * explained / (residual * autocorrelation_time)
            trend[j] = np.sqrt(degrees_of_freedom * np.log1p(t_squared / degrees_of_freedom))
        else:
            trend[j] = np.inf
        for r, (low, high) in enumerate(_BIN_RANGES):
            count = 0
            for i in range(size):
                inside = (low <= bins[i]) & (bins[i] < high)
                series[i] = inside
                count += inside
            if 0 < count < size:
                _detrend(by_chain, steps)
                times[j, r] = estimate_long_run_variance(by_chain).autocorrelation_time
    return deviation, relative_range, trend, times
