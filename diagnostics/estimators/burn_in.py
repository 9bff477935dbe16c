"""Heuristic burn-in, estimated from a trace alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diagnostics.core.autocorrelation import MIN_ESS_PER_CHAIN, estimate_long_run_variance, standardize_in_place
from diagnostics.core.draws import SAMPLE_DIMS, Draws, read_trace
from diagnostics.core.formatting import escape_html
from diagnostics.core.sanity_checks import format_chains, run_sanity_checks
from diagnostics.core.stuck_chains import MIN_RELIABLE_DRAWS, get_second_half

_FALSE_POSITIVE_RATE = 0.005
"""The probability that one kind of test fails anywhere in a stationary trace, however many columns it has."""
_MIN_ESS = 25
_LOGP_LABEL = "the log density"
_WINSORIZING_QUANTILES = (0.05, 0.95)
_WINDOW_COUNT = 12
"""The number of geometrically spaced window widths tested at each candidate burn-in."""
_LONG_TRANSIENT_FRACTION = 0.2
_MAX_SLOPE_RATIO = 0.35
"""After a long transient, the slope of the remainder must be below this fraction of the overall slope."""
_RANGE_MARGIN = 0.2
"""A chain starts as an outlier if it is outside the second half's range by this fraction of that range."""
_SEGMENT_COUNT = 20
_SHIFT_MEDIAN_DEVIATIONS = 12
_SHIFT_STANDARD_DEVIATIONS = 0.5
"""A segment has shifted if it is off by this many median absolute deviations plus this many standard deviations."""
_MIN_CHAIN_OFFSET = 0.15
"""In standard deviations. Means of short chains are not normal, so a significant offset must also be large."""
_F_TEST_INFLATION = 1.3
_MIN_BETWEEN_VARIANCE = 0.005
"""The same allowances for the F test on all chain means; the second is a fraction of the variance."""


@dataclass(frozen=True, repr=False)
class BurnIn:
    """The result of `burn_in`.

    Attributes
    ----------
    steps : int or None
        Kept draws to discard from each chain, or None if the trace has not converged.
    reason : str
        What determined `steps`, or why it is None.
    notes : list of str
        Limits on what this trace can show.
    """

    steps: int | None
    reason: str
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        summary = "none, the trace has not converged" if self.steps is None else f"{self.steps} draws per chain"
        return "\n".join([f"Burn-in (heuristic): {summary}.", self.reason, *self.notes])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape_html(line)}</p>" for line in repr(self).splitlines())


def burn_in(trace: Any, *, axes: Sequence[str] = SAMPLE_DIMS) -> BurnIn:
    """Estimate how many draws to discard from the start of each chain, or say that the trace has not converged.

    The location and dispersion of every column, and of the log density, are compared with the second half of the trace.
    The remaining draws must show no trend, agree between chains, and be long enough to tell. This is a
    heuristic: it passes chains that are all stationary in the wrong mode.

    Parameters
    ----------
    trace : ArviZ result, xarray object, dict of arrays or array
        Draws from any sampler.
    axes : tuple of str
        The leading axes of arrays: ("chain", "draw"), ("draw", "chain") as in emcee, or ("draw",).

    Returns
    -------
    BurnIn
        With `steps`, which is None if the trace has not converged, and the `reason`.
    """
    draws = read_trace(trace, axes)
    draw_count = draws.values.shape[1]
    checks = run_sanity_checks(draws)
    if checks.problems or draw_count < MIN_RELIABLE_DRAWS:
        return BurnIn(
            None, " ".join(checks.problems) or f"At least {MIN_RELIABLE_DRAWS} draws are needed.", checks.notes
        )
    significance = _FALSE_POSITIVE_RATE / (2 * draws.values.shape[2] + 2)

    def get_label(column: int) -> str:
        return draws.get_label(column) if column < draws.values.shape[2] else _LOGP_LABEL

    column_steps = [_estimate_column_burn_in(values, significance) for values in _iter_series(draws)]
    steps = max(column_steps)
    slowest = get_label(int(np.argmax(column_steps)))
    if steps > draw_count // 2:
        reason = f"The first half of the run is not enough for {slowest} to converge. Take more draws."
        return BurnIn(None, reason, checks.notes)
    for column, values in enumerate(_iter_series(draws.drop_first(steps))):
        labels = get_label(column), f"the dispersion of {get_label(column)}"
        for series, label in zip(_compute_location_and_dispersion(values, values), labels, strict=True):
            if template := _check_stationarity(series, significance):
                return BurnIn(None, template.format(label), checks.notes)
    reason = f"The last to converge was {slowest}." if steps else "No initial transient was detected."
    return BurnIn(steps, reason, checks.notes)


def _iter_series(draws: Draws) -> Iterator[np.ndarray]:
    yield from draws.iter_columns()
    if draws.logp is not None:
        yield draws.logp


def _compute_location_and_dispersion(values: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return winsorised values, whose means are nearly normal, and their absolute deviations from the mean."""
    low, high = np.quantile(reference, _WINSORIZING_QUANTILES, method="nearest")
    location = np.clip(values, low, high)
    standardize_in_place(location)
    # A two-valued series has no dispersion independent of its mean, so its second series is zero.
    has_interior_values = ((low < reference) & (reference < high)).any()
    dispersion = np.abs(location - location[:, -reference.shape[1] :].mean()) * has_interior_values
    return location, dispersion


def _estimate_column_burn_in(values: np.ndarray, significance: float) -> int:
    """Return the burn-in of one (chain, draw) column."""
    second_half = get_second_half(values)
    low = second_half.min()
    high = second_half.max()
    margin = _RANGE_MARGIN * high - _RANGE_MARGIN * low  # high - low could overflow
    outlier_chains = values[(values[:, 0] < low - margin) | (values[:, 0] > high + margin)]
    start = max((_find_first_crossing(chain, np.median(second_half)) for chain in outlier_chains), default=0)
    location, dispersion = _compute_location_and_dispersion(values, second_half)
    return max(_skip_transient(location, start, significance), _skip_transient(dispersion, start, significance))


def _find_first_crossing(path: np.ndarray, target: float) -> int:
    """Return the first index at which `path` reaches `target` from its initial side, or its length if it never does."""
    reached = path <= target if path[0] > target else path >= target
    return int(reached.argmax()) if reached.any() else len(path)


def _skip_transient(series: np.ndarray, start: int, significance: float) -> int:
    """Advance `start` until no window that begins there differs from the second half, in its mean over chains."""
    chain_count = len(series)
    half = series.shape[1] // 2
    second_half = series[:, half:]
    if np.ptp(second_half) == 0:
        return start
    line, _ = _fit_trend(second_half)
    variance, autocorrelation_time, degrees_of_freedom = estimate_long_run_variance(second_half - line)
    path = series.mean(axis=0) - second_half.mean()
    while start < half:
        widths = np.unique(np.geomspace(1, half - start, _WINDOW_COUNT).round().astype(int))
        window_ess = chain_count * widths / np.clip(autocorrelation_time, 1, widths)
        errors = np.sqrt(variance * (1 / window_ess + autocorrelation_time / second_half.size))
        scores = np.abs(np.cumsum(path[start:half])[widths - 1]) / widths / errors
        if not scores.max() > _compute_critical_value(degrees_of_freedom, 2 * significance / len(widths)):
            break
        start += int(widths[scores.argmax()])
        start += _find_first_crossing(path[start:], 0.0)
    # A constant drift passes once enough is discarded, so after a long transient the slope must have decreased.
    is_long_transient = _LONG_TRANSIENT_FRACTION * len(path) < start <= half
    if is_long_transient and _fit_slope(path[start:]) / _fit_slope(path) > _MAX_SLOPE_RATIO:
        return len(path)
    return start


def _fit_slope(path: np.ndarray) -> float:
    centered_steps = np.arange(len(path)) - (len(path) - 1) / 2
    return path @ centered_steps / (centered_steps @ centered_steps)


def _fit_trend(series: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the least-squares line through all chains, and the sum of squares that its slope explains."""
    path = series.mean(axis=0)
    centered_line = _fit_slope(path) * (np.arange(len(path)) - (len(path) - 1) / 2)
    return path.mean() + centered_line, len(series) * centered_line @ centered_line


def _compute_critical_value(degrees_of_freedom: float, significance: float) -> float:
    """Return the two-sided critical value of Student's t."""
    from scipy.special import stdtrit

    return -stdtrit(degrees_of_freedom, significance / 2)


def _check_stationarity(series: np.ndarray, significance: float) -> str | None:
    """Return why `series` is not stationary and well mixed, as a template for its label, or None if it is."""
    from scipy.special import fdtri

    chain_count, draw_count = series.shape
    if np.ptp(series) == 0:
        return None
    line, explained = _fit_trend(series)
    offsets = series.mean(axis=1) - series.mean()
    variance, autocorrelation_time, degrees_of_freedom = estimate_long_run_variance(series - line - offsets[:, None])
    # The variance of one chain's mean. Correct for fitting a mean per chain and a slope, not just one mean.
    correction = degrees_of_freedom / max(degrees_of_freedom - chain_count, degrees_of_freedom / 2)
    mean_variance = variance * autocorrelation_time / draw_count * correction
    if explained / draw_count > mean_variance * _compute_critical_value(degrees_of_freedom, significance) ** 2:
        return "There is still a drift in {}. Take more draws."
    # The estimate above mistakes a sudden shift for slow mixing, so compare segment means with their median.
    segments = np.array_split(series.mean(axis=0), min(_SEGMENT_COUNT, draw_count))
    segment_means = np.array([segment.mean() for segment in segments])
    deviations = np.abs(segment_means - np.median(segment_means))
    shift_limit = _SHIFT_MEDIAN_DEVIATIONS * np.median(deviations) + _SHIFT_STANDARD_DEVIATIONS * np.sqrt(variance)
    if deviations.max() > shift_limit:
        return "For part of the run, {} shifted. Take more draws; there may be separate modes."
    if chain_count > 1:
        offset_limit = np.sqrt(mean_variance) * _compute_critical_value(degrees_of_freedom, significance / chain_count)
        is_outlier = np.abs(offsets) > offset_limit + _MIN_CHAIN_OFFSET * np.sqrt(variance)
        critical_f = fdtri(chain_count - 1, degrees_of_freedom, 1 - significance)
        variance_limit = _F_TEST_INFLATION * mean_variance * critical_f
        overdispersed = offsets.var(ddof=1) > variance_limit + _MIN_BETWEEN_VARIANCE * variance
        if is_outlier.any() or overdispersed:
            is_minority = 0 < is_outlier.sum() < chain_count / 2
            detail = f" {format_chains(is_outlier)} differed from the rest." if is_minority else ""
            return f"The chains disagree about {{}}.{detail} Take more draws; there may be separate modes."
    ess = series.size / estimate_long_run_variance(series - series.mean()).autocorrelation_time
    if not ess >= max(_MIN_ESS, MIN_ESS_PER_CHAIN * chain_count):
        return f"The chains are too short: {{}} has {ess / chain_count:.1f} effective draws per chain. Take more draws."
    return None
