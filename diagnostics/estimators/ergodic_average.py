"""Ergodic averages with their Monte Carlo standard errors."""

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from diagnostics.core.autocorrelation import MIN_ESS_PER_CHAIN, estimate_antithetic_variance, standardize_in_place
from diagnostics.core.draw_functions import map_draws
from diagnostics.core.draws import SAMPLE_DIMS, Draws, read_trace
from diagnostics.core.formatting import escape_html, escape_mathtext, format_estimate, format_html_table, format_table
from diagnostics.core.plotting import ensure_axes
from diagnostics.core.sanity_checks import check_finite, format_columns, run_sanity_checks
from diagnostics.estimators.burn_in import BurnIn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_DRAWS = 8
"""With fewer draws in total, no standard error is estimated."""
_LOW_ESS = 100
_MAX_DRIFT_SCORE = 5
"""The number of standard errors by which the first tenth of the draws may differ from the mean."""
_MAX_MEAN_SKEWNESS = 0.5
"""Beyond this skewness of the mean, the Cornish-Fisher correction is unreliable."""
_TAIL_PROBABILITY = 0.025
_MAX_TABLE_ROWS = 20
_MAX_PLOT_CURVES = 8
_MAX_PLOT_POINTS = 2000
_HEADER = ("", "mean", "mcse", "2.5%", "97.5%", "ess")


def ergodic_average(
    trace: Any, f: Callable[..., Any] | None = None, burn_in: int | BurnIn = 0, *, axes: Sequence[str] = SAMPLE_DIMS
) -> ErgodicAverage:
    """Estimate the posterior mean of the variables, or of a function of them, with its Monte Carlo error.

    Parameters
    ----------
    trace : ArviZ result, xarray object, dict of arrays or array
        Draws from any sampler: one long chain, many short ones, or anything between.
    f : callable, optional
        A function of one draw, which returns a number, a bool, an array or a dict of them. For an array trace it
        gets that draw's array. For a named trace it takes variables by name, as in ``lambda mu, tau: mu / tau``, or
        one dict of them all if its single argument is not a variable's name.
    burn_in : int or the result of `burn_in`
        Kept draws to discard from the start of each chain.
    axes : tuple of str
        The leading axes of arrays: ("chain", "draw"), ("draw", "chain") as in emcee, or ("draw",).

    Returns
    -------
    ErgodicAverage
        With `mean`, `mcse`, `interval`, `ess`, `running`, `notes` and `plot`.
    """
    all_draws = read_trace(trace, axes)
    retained = discard_burn_in(all_draws, burn_in)
    draws = map_draws(f, retained)
    problems, notes = run_sanity_checks(retained)
    # A NaN invalidates only its own column, unless `f` may have turned it into a number.
    is_valid = not problems or (f is None and problems == check_finite(retained))
    if not is_valid:
        problems.append("No Monte Carlo error can be given for such a trace, and the mean may be biased.")
    elif f is not None:
        problems = check_finite(draws)
    return ErgodicAverage(draws, all_draws.values.shape[1] - retained.values.shape[1], problems + notes, is_valid)


def discard_burn_in(draws: Draws, burn_in: int | BurnIn) -> Draws:
    """Validate a user's `burn_in` and drop that many draws from each chain."""
    if isinstance(burn_in, BurnIn) and burn_in.steps is None:
        raise ValueError(f"there is no burn-in, because the trace has not converged. {burn_in.reason}")
    steps = burn_in.steps if isinstance(burn_in, BurnIn) else burn_in
    if steps is None:
        raise ValueError("burn_in is None, which means that the trace has not converged. Take more draws")
    if isinstance(steps, bool) or not isinstance(steps, Integral | int):
        raise TypeError(f"burn_in must be an integer or the result of burn_in(), got {burn_in!r}")
    draw_count = draws.values.shape[1]
    if not 0 <= int(steps) < draw_count:
        raise ValueError(
            f"burn_in must be from 0 to {draw_count - 1}, as each chain has {draw_count} draws; got {steps}"
        )
    return draws.drop_first(int(steps))


class ErgodicAverage:
    """The result of `ergodic_average`. Statistics are Datasets for named variables, and otherwise numbers or arrays.

    Attributes
    ----------
    mean
        The average over all chains and kept draws.
    mcse
        Its Monte Carlo standard error. NaN, with the reason in `notes`, where there is none.
    interval : tuple
        The ends of a 95% confidence interval for the posterior mean. It is not a credible interval.
    ess
        The number of independent draws that would give the same error.
    burn_in : int
        Draws discarded from each chain.
    notes : list of str
        Warnings about the estimates.
    """

    def __init__(self, draws: Draws, burn_in: int, notes: list[str], is_valid: bool) -> None:
        from scipy.special import stdtrit

        count = draws.values[..., 0].size
        with_error = is_valid and count >= _MIN_DRAWS
        statistics = np.array([_summarize_column(values, with_error) for values in draws.iter_columns()])
        mean, scale, mcse, ess, degrees_of_freedom, skewness, drift = statistics.T
        t_quantile = -stdtrit(degrees_of_freedom, _TAIL_PROBABILITY)
        # A skewed sample that lacks its rare large values has both a low mean and a low error. The Cornish-Fisher
        # term moves the interval towards the tail. Being noisy, it moves the other end only half as far.
        shift = np.clip(skewness * (2 * t_quantile**2 + 1) / 6, -t_quantile, t_quantile)
        low = mean + mcse * (np.minimum(shift, shift / 2) - t_quantile)
        high = mean + mcse * (np.maximum(shift, shift / 2) + t_quantile)
        self._draws = draws
        self._statistics = np.array([mean, mcse, low, high, ess])
        self.mean = draws.restore_structure(mean)
        self.mcse = draws.restore_structure(mcse)
        self.ess = draws.restore_structure(ess)
        self.interval = draws.restore_structure(low), draws.restore_structure(high)
        self.burn_in = burn_in
        warnings = [
            (
                is_valid & (scale == 0),
                "{} never changed, so its error is unknown: it may be a constant, or a rare event.",
            ),
            ((scale > 0) & (count < _MIN_DRAWS), "There are too few draws to estimate the error of {}."),
            (
                np.abs(drift) > _MAX_DRIFT_SCORE,
                "The first tenth of the draws of {} differs from the rest. The error omits that bias: set burn_in.",
            ),
            (
                ess < MIN_ESS_PER_CHAIN * len(draws.values),
                "The chains disagree about {}, or are too short to mix. The error holds only if they "
                "started from the posterior.",
            ),
            (
                ess < _LOW_ESS,
                f"The effective sample size of {{}} is below {_LOW_ESS}, so the error is itself unreliable.",
            ),
            (
                np.abs(skewness) > _MAX_MEAN_SKEWNESS,
                "A few extreme draws dominate {}, so the error is unreliable. The mean may not exist.",
            ),
        ]
        self.notes = notes + [template.format(format_columns(draws, mask)) for mask, template in warnings if mask.any()]

    @cached_property
    def running(self) -> Any:
        """The average over all chains up to each draw after the burn-in, along a first axis `draw`."""
        return self._draws.restore_structure(self._compute_running_mean(slice(None)), ("draw",))

    def _compute_running_mean(self, columns: np.ndarray | slice) -> np.ndarray:
        values = self._draws.values[..., columns]
        with np.errstate(invalid="ignore"):
            return values.mean(axis=0).cumsum(axis=0) / np.arange(1, values.shape[1] + 1)[:, None]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the running averages, each over a band for its final 95% interval.

        Of more than eight, those with the lowest effective sample size are drawn.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax = ensure_axes(ax)
        columns = self._select_slowest(_MAX_PLOT_CURVES)
        _, draw_count, column_count = self._draws.values.shape
        draw_indices = np.linspace(0, draw_count - 1, min(draw_count, _MAX_PLOT_POINTS)).round().astype(int)
        lines = ax.plot(self.burn_in + 1 + draw_indices, self._compute_running_mean(columns)[draw_indices])
        for line, column in zip(lines, columns, strict=True):
            line.set_label(escape_mathtext(self._draws.get_label(column)))
            _, _, low, high, _ = self._statistics[:, column]
            if np.isfinite([low, high]).all():
                ax.axhspan(low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        title = f"{len(columns)} slowest of {column_count}" if column_count > len(columns) else None
        ax.legend(handles=lines, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        ax.set(xlabel="draws per chain", ylabel="running average")
        return ax

    def _select_slowest(self, count: int) -> np.ndarray:
        """Return the indices of the `count` columns with the lowest ESS, in column order."""
        return np.sort(np.argsort(self._statistics[-1], kind="stable")[:count])

    def _build_summary(self) -> tuple[str, list[list[str]], list[str]]:
        """Return the title, the table rows and the notes."""
        chain_count, draw_count, column_count = self._draws.values.shape
        noun = "chains" if chain_count > 1 else "chain"
        title = f"Average of {chain_count} {noun} of {draw_count} draws"
        if self.burn_in:
            title += f", after a burn-in of {self.burn_in}"
        if column_count > _MAX_TABLE_ROWS:
            title += f" (the {_MAX_TABLE_ROWS} of {column_count} columns with the lowest ESS)"
        rows = []
        for column in self._select_slowest(_MAX_TABLE_ROWS):
            mean, mcse, low, high, ess = self._statistics[:, column]
            cells = [format_estimate(value, mcse) for value in (mean, mcse, low, high)]
            rows.append([self._draws.get_label(column), *cells, f"{ess:.0f}"])
        return title, rows, self.notes

    def __repr__(self) -> str:
        title, rows, notes = self._build_summary()
        return "\n".join([title, format_table(_HEADER, rows), *notes])

    def _repr_html_(self) -> str:
        title, rows, notes = self._build_summary()
        first, *rest = (f"<p>{escape_html(text)}</p>" for text in (title, *notes))
        return "".join([first, format_html_table(_HEADER, rows), *rest])


def _summarize_column(values: np.ndarray, with_error: bool) -> tuple[float, ...]:
    """Return one column's mean, scale, MCSE, ESS, degrees of freedom, skewness of the mean and initial drift."""
    mean, scale = standardize_in_place(values)
    if not (scale > 0 and with_error):
        return mean, scale, *[np.nan] * 5
    variance, autocorrelation_time, degrees_of_freedom = estimate_antithetic_variance(values)
    error = np.sqrt(variance * autocorrelation_time / values.size)
    ess = values.size / autocorrelation_time
    skewness = np.einsum("ct,ct,ct", values, values, values) / values.size / variance**1.5 / np.sqrt(ess)
    first_tenth = values[:, : -(-values.shape[1] // 10)]
    drift = first_tenth.mean() / np.sqrt(variance * max(autocorrelation_time, 1) / first_tenth.size)
    return mean, scale, scale * error, ess, degrees_of_freedom, skewness, drift
