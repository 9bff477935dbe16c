"""The report that `convergence` returns."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from diagnostics.convergence.coupling_bounds import CONFIDENCE, PairedDraws
from diagnostics.core.formatting import escape_html, format_html_table, format_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TABLE_ROW_COUNT = 7
_TEXT_WIDTH = 100


class MissedMode(NamedTuple):
    """A region that chains from overdispersed initial points converged to, and that the run never visited."""

    point: dict[str, np.ndarray]
    """A typical point of it, by parameter."""
    mass: float
    """A rough estimate of its posterior probability."""
    place: str
    """The point, formatted as text."""


@dataclass(frozen=True, repr=False)
class ConvergenceReport:
    """How far draws are from the posterior. Printing it gives a summary in words.

    Iterations count kept draws per chain, from 1. Iteration 0 is the state that they began from, and warm-up is
    negative. Wasserstein distances are in posterior standard deviations.

    Attributes
    ----------
    burn_in
        With a model, the first iteration at which `tv_upper` is within `tolerance`; without, `heuristic_burn_in`.
        None if there is none, and `problems` then says why.
    iterations
        The middle of each window of the empirical curves.
    tv, wasserstein
        For each window, the distance of the worst parameter's marginal from late draws.
    tv_noise, wasserstein_noise
        Their upper limits at stationarity.
    heuristic_burn_in
        The first draw from which both curves stay inside their noise bands, or None.
    tv_upper, wasserstein_upper
        With a model, 95% upper limits on the joint distances; entry t is for iteration t. They are 1 and infinite
        if there is no bound. The second is NaN once too few pairs remain uncoupled to give a limit.
    start_law
        The distribution at iteration 0, to which the bounds refer.
    lag, meeting_times
        Of the coupled pairs. A pair that never met has an infinite time.
    scales
        The standard deviations by which `wasserstein_upper` divides the parameters.
    missed_modes
        The regions found outside the draws, whether or not their mass matters.
    problems, notes
        Messages: the reasons why there is no burn-in, and other caveats.
    """

    burn_in: int | None
    tolerance: float
    iterations: np.ndarray
    tv: np.ndarray
    tv_noise: np.ndarray
    wasserstein: np.ndarray
    wasserstein_noise: np.ndarray
    heuristic_burn_in: int | None
    problems: list[str]
    notes: list[str]
    tv_upper: np.ndarray | None = None
    wasserstein_upper: np.ndarray | None = None
    start_law: str | None = None
    lag: int | None = None
    meeting_times: np.ndarray | None = None
    scales: Any = None
    missed_modes: list[MissedMode] = field(default_factory=list)
    pairs: PairedDraws | None = None

    def sentences(self) -> list[str]:
        """Return the findings, most important first."""
        if self.burn_in is None:
            return ["No burn-in can be given.", *self.problems, *self.notes]
        if self.meeting_times is None:
            return [
                f"Burn-in: {self.burn_in} draws per chain, by a heuristic. From there on, no parameter differs "
                f"detectably from its late draws, at a noise floor of {self.tv_noise[-1]:.2g} in total variation.",
                "A mode that every chain missed would not show. For bounds, pass the model as well.",
                *self.notes,
            ]
        return [
            f"Burn-in: {self.burn_in} draws per chain. From there on, each draw is within {self.tolerance:g} of the "
            f"posterior in total variation, with {CONFIDENCE:.0%} confidence.",
            f"This uses {len(self.meeting_times)} coupled pairs at lag {self.lag}, which all met (median "
            f"{np.median(self.meeting_times):.0f} steps), starting from {self.start_law}.",
            "A search from overdispersed points found no other significant mode, but cannot rule one out.",
            *self.notes,
        ]

    def _build_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and the rows, for windows at roughly geometric iterations after warm-up."""
        header = ["iteration", "TV", "TV noise", "W1", "W1 noise"]
        curves = [self.tv, self.tv_noise, self.wasserstein, self.wasserstein_noise]
        bounds = []
        if self.tv_upper is not None and self.wasserstein_upper is not None:
            header += ["TV bound", "W1 bound"]
            bounds = [self.tv_upper, self.wasserstein_upper]
        windows = np.flatnonzero(self.iterations > 0)
        if not len(windows):
            return header, []
        targets = np.geomspace(1, self.iterations[-1], _TABLE_ROW_COUNT)
        rows = []
        for window in sorted({int(windows[np.abs(self.iterations[windows] - t).argmin()]) for t in targets}):
            iteration = int(self.iterations[window])
            values = [curve[window] for curve in curves] + [bound[iteration] for bound in bounds]
            rows.append([str(iteration), *("-" if np.isnan(value) else f"{value:.2g}" for value in values)])
        return header, rows

    def __repr__(self) -> str:
        paragraphs = [textwrap.fill(sentence, _TEXT_WIDTH) for sentence in self.sentences()]
        return "\n".join([*paragraphs, "", format_table(*self._build_table())])

    def _repr_html_(self) -> str:
        paragraphs = "".join(f"<p>{escape_html(sentence)}</p>" for sentence in self.sentences())
        return paragraphs + format_html_table(*self._build_table())

    def plot(self, axes: Any = None) -> Any:
        """Draw the total variation and Wasserstein curves on two Matplotlib axes, new by default, and return them."""
        from diagnostics.convergence.plots import DistanceCurve, plot_convergence

        tv = DistanceCurve(self.iterations, self.tv, self.tv_noise, self.tv_upper)
        wasserstein = DistanceCurve(self.iterations, self.wasserstein, self.wasserstein_noise, self.wasserstein_upper)
        return plot_convergence(tv, wasserstein, self.burn_in, self.tolerance, axes)

    def plot_meeting_times(self, ax: Axes | None = None) -> Axes:
        """Draw the fraction of uncoupled pairs after each step on Matplotlib axes, new by default, and return them."""
        from diagnostics.convergence.plots import plot_meeting_times

        if self.meeting_times is None or self.lag is None:
            raise ValueError("meeting times come from coupled pairs: call convergence(idata, model)")
        return plot_meeting_times(self.meeting_times, self.lag, ax)
