"""Plot an exact distance curve with its bounds."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from diagnostics.core.formatting import escape_mathtext
from diagnostics.core.plotting import ensure_axes
from diagnostics.theory.bound import Bound

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PLOTTED_VALUE = 1e30
_ROUNDING_LEVEL = 1e-14
"""Exact distances below this are rounding errors, and do not position a rate's line."""


def plot_bounds(
    exact: ArrayLike,
    bounds: Iterable[Bound] | Mapping[str, Bound] = (),
    ax: Axes | None = None,
    *,
    tolerance: float | None = None,
) -> Axes:
    """Draw an exact curve with bounds on it, on a log scale.

    Parameters
    ----------
    exact
        Entry k is the distance at step k.
    bounds
        A list, or a dict whose keys label them. A bound that is only a rate is a dotted line that touches the curve.
    ax
        Where to draw. By default, in a new figure.
    tolerance
        A distance to mark with a line. The legend then says how many steps each curve takes to reach it.

    Returns
    -------
    matplotlib.axes.Axes
    """
    curve = np.asarray(exact, float)
    labelled_bounds = list(bounds.items()) if isinstance(bounds, Mapping) else [(bound.name, bound) for bound in bounds]
    distances = {bound.distance for _, bound in labelled_bounds if bound.at}
    if len(distances) > 1:
        raise ValueError(f"the bounds are on different distances: {sorted(distances)}")
    if tolerance is not None and not tolerance > 0:
        raise ValueError(f"tolerance must be positive, got {tolerance!r}")
    ax = ensure_axes(ax)
    steps = np.arange(len(curve))
    steps_to_tolerance = next(iter(steps[curve <= tolerance]), None) if tolerance else None
    ax.semilogy(steps, curve, "k", linewidth=2, label=_format_label("Exact", steps_to_tolerance))
    for name, bound in labelled_bounds:
        if bound.at:
            steps_to_tolerance = bound.steps(tolerance) if tolerance else None
            values = bound.curve(steps)
            ax.semilogy(
                steps,
                np.where(values < _MAX_PLOTTED_VALUE, values, np.nan),
                label=_format_label(name, steps_to_tolerance),
            )
        else:
            rate_curve = np.maximum(float(bound.rate or 0) ** steps, 1e-300)
            factor = np.max(np.where(curve > _ROUNDING_LEVEL, curve / rate_curve, 0))
            ax.semilogy(steps, factor * rate_curve, ":", label=escape_mathtext(f"{name} (slope only)"))
    ax.set(xlabel="steps", ylabel=distances.pop() if distances else "distance")
    ax.locator_params(axis="x", integer=True)
    if tolerance:  # the y range then ends near the tolerance, so that the crossings are legible
        ax.axhline(tolerance, color="0.5", linestyle="--", linewidth=1, label=f"Tolerance {tolerance:g}")
    y_min = tolerance / 10 if tolerance else max(curve[curve > 0].min(initial=1) / 3, 1e-16)
    ax.set_ylim(y_min, 30 * max(curve.max(), y_min))
    ax.legend(fontsize="small", loc="upper right")
    return ax


def _format_label(name: str, steps: int | None) -> str:
    if steps is None:
        return escape_mathtext(name)
    count = f"{steps:,}" if steps < 10**6 else f"{steps:.3g}"
    noun = "step" if steps == 1 else "steps"
    return escape_mathtext(f"{name}: {count} {noun}")
