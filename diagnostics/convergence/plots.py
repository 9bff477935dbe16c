"""The figures of a convergence report. Importing this module loads Matplotlib."""

from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from diagnostics.core.plotting import ensure_axes

_MIN_WASSERSTEIN = 1e-3
"""The Wasserstein bound decays geometrically, so following it further would compress the other curves."""
_LINEAR_ITERATIONS = 3
"""The iteration axis is linear over about this many iterations, and logarithmic beyond."""


class DistanceCurve(NamedTuple):
    """The data of one panel."""

    iterations: np.ndarray
    observed: np.ndarray
    noise: np.ndarray
    upper_bound: np.ndarray | None
    """Indexed by iteration, unlike the other arrays, which have one entry per window."""


def plot_convergence(
    tv: DistanceCurve, wasserstein: DistanceCurve, burn_in: int | None, tolerance: float, axes: Any
) -> Any:
    if axes is None:
        _, axes = plt.subplots(2, 1, sharex=True, figsize=(7, 6), layout="constrained")
    if np.size(axes) != 2:
        raise ValueError(f"the plot needs two axes, one for each distance; got {np.size(axes)}")
    top, bottom = np.ravel(axes)
    _plot_distance(top, tv, burn_in, tolerance)
    _plot_distance(bottom, wasserstein, burn_in, _MIN_WASSERSTEIN)
    if tv.upper_bound is not None:
        top.axhline(tolerance, color="C3", linestyle=":", linewidth=1, label=f"tolerance {tolerance:g}")
        top.set_ylim(bottom=min(top.get_ylim()[0], tolerance / 2))
    top.set_title(_format_title(burn_in, is_heuristic=tv.upper_bound is None), pad=36)
    top.set_ylabel("total variation")
    bottom.set(xlabel="iteration (kept draws from 1; the scale is logarithmic)", ylabel="Wasserstein-1 (posterior sd)")
    top.legend(fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, borderaxespad=0)
    return axes


def _format_title(burn_in: int | None, is_heuristic: bool) -> str:
    if burn_in is None:
        return "Not shown to have converged: print the report for the reason"
    return f"Burn-in: {burn_in} draws (heuristic)" if is_heuristic else f"Burn-in: {burn_in} draws"


def _plot_distance(ax: Axes, distance: DistanceCurve, burn_in: int | None, y_min: float) -> None:
    """Draw one distance. The y range covers the observed curve, and the bound down to `y_min`."""
    iterations, curve, noise, upper = distance
    _set_iteration_axis(ax, min(iterations.min(initial=0), 0), iterations.max(initial=1))
    ax.set_yscale("log" if np.any(curve > 0) else "linear")
    warmup_end = np.searchsorted(iterations, 0)  # a line across the end of warm-up would join two different kernels
    observed = np.insert([iterations, curve], warmup_end, np.nan, axis=1)
    ax.plot(*observed, ".-", color="C0", markersize=4, linewidth=1, label="worst marginal, observed")
    y_min = min(y_min, ax.get_ylim()[0])
    if upper is not None and np.isfinite(upper).any():
        ax.step(np.arange(len(upper)), upper, where="post", color="C3", label="joint, 95% upper bound")
    bottom = max(ax.get_ylim()[0], y_min) / 2
    if np.isfinite(noise).any():
        ax.fill_between(iterations, 0, noise, color="C0", alpha=0.15, linewidth=0, label="noise band")
    if warmup_end:
        ax.axvspan(iterations[0], 0, color="0.5", alpha=0.1, linewidth=0, label="warm-up")
    if burn_in is not None:
        ax.axvline(burn_in, color="k", linestyle="--", linewidth=1, label="burn-in")
    ax.margins(x=0)
    if ax.get_yscale() == "log":
        ax.set_ylim(bottom, 1.5 * ax.dataLim.ymax)
        few_decades = ax.dataLim.ymax < 1000 * bottom
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 3) if few_decades else (1,)))
        ax.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def _set_iteration_axis(ax: Axes, first: int, last: int) -> None:
    """Make the x axis logarithmic from the start of warm-up and again from its end, where changes are fastest."""

    def forward(t: np.ndarray) -> np.ndarray:
        warmup = (np.arcsinh((t - first) / _LINEAR_ITERATIONS) - np.arcsinh(-first / _LINEAR_ITERATIONS)) / 2
        return np.where(t < 0, warmup, np.arcsinh(t / _LINEAR_ITERATIONS))

    def inverse(s: np.ndarray) -> np.ndarray:
        warmup = _LINEAR_ITERATIONS * np.sinh(2 * s + np.arcsinh(-first / _LINEAR_ITERATIONS)) + first
        return np.where(s < 0, warmup, _LINEAR_ITERATIONS * np.sinh(s))

    ax.set_xscale("function", functions=(forward, inverse))
    powers = 10 ** np.arange(1, len(str(last + 1)) + 1)
    ticks = {first, 0, 3, *powers[powers < 1.1 * last].tolist(), *(first + powers[3 * powers < -first]).tolist()}
    ax.set_xticks(sorted(ticks))


def plot_meeting_times(meeting_times: np.ndarray, lag: int, ax: Axes | None) -> Axes:
    ax = ensure_axes(ax)
    steps = np.arange(max(lag, meeting_times[np.isfinite(meeting_times)].max(initial=0)) + 2)
    ax.step(steps, np.mean(meeting_times[:, None] > steps, axis=0), where="post", label=f"{len(meeting_times)} pairs")
    ax.axvline(lag, color="k", linestyle="--", linewidth=1, label="lag")
    ax.set(xlabel="coupled steps", ylabel="fraction of pairs uncoupled", yscale="log")
    ax.legend()
    return ax
