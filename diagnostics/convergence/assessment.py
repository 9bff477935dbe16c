"""Build a convergence report, from the draws alone or with coupled pairs."""

from dataclasses import replace

import numpy as np

from diagnostics.convergence.coupling_bounds import PairedDraws, compute_tv_upper, compute_wasserstein_upper
from diagnostics.convergence.curves import Curves, Reference, find_burn_in
from diagnostics.convergence.report import ConvergenceReport, MissedMode
from diagnostics.core.draws import Draws
from diagnostics.core.ess_rhat import MIN_DRAWS, compute_ess_rhat
from diagnostics.core.sanity_checks import run_sanity_checks

_CURVE_NAMES = ("tv", "tv_noise", "wasserstein", "wasserstein_noise")
_NOISE_MARGIN = 1.25
"""The draws contradict a bound if they exceed it by this multiple of their noise band."""
_BURN_INS_TO_MIX = 4
"""They also contradict it if they are unmixed or autocorrelated after this many burn-in periods."""
_MASS_MARGIN = 10
"""A missed mode matters if its mass is within this factor of the tolerance, as that mass is only roughly known."""


class Assessment:
    """The empirical curves of a trace, and of its warm-up draws at the (negative) iterations `warmup_times`."""

    @np.errstate(over="ignore", invalid="ignore")  # the report names draws that have overflowed
    def __init__(self, draws: Draws, warmup: Draws | None, warmup_times: np.ndarray, tolerance: float) -> None:
        self.draws = draws
        self.tolerance = tolerance
        self.draw_count = draws.values.shape[1]
        self.heuristic_burn_in: int | None = None
        self._checks = run_sanity_checks(draws)
        self._reference: Reference | None = None
        self._curve_problems: list[str] = []
        self._curve_table = np.empty((1 + len(_CURVE_NAMES), 0))
        if self.draw_count < MIN_DRAWS:
            self._curve_problems = [f"The curves need at least {MIN_DRAWS} draws per chain."]
        elif np.isfinite(draws.values).all():
            self._reference = Reference(draws.values)
            curves = self._reference.compute_curves()
            self.heuristic_burn_in = find_burn_in(curves)
            self._curve_table = _tabulate_curves(curves, np.arange(1, self.draw_count + 1))
            if self.heuristic_burn_in is None:
                self._curve_problems = [self._explain_failure(curves, self._reference.mixed)]
            if warmup is not None and np.isfinite(warmup.values).all():
                warmup_table = _tabulate_curves(self._reference.compute_curves(warmup.values), warmup_times)
                self._curve_table = np.hstack([warmup_table, self._curve_table])

    def build_report(self) -> ConvergenceReport:
        """Build the report from the draws alone."""
        return self._build_report(self._curve_table)

    @np.errstate(over="ignore", invalid="ignore")
    def build_coupled_report(
        self, pairs: PairedDraws, modes: list[MissedMode], start_law: str, bias_warnings: list[str]
    ) -> ConvergenceReport:
        """Build the report with bounds from `pairs`.

        `bias_warnings` are known reasons why pairs might meet without having reached the posterior.
        """
        table = self._curve_table
        if self._reference is not None:
            # The pairs have hundreds of chains, so they resolve the first iterations better than the trace does.
            early = _tabulate_curves(self._reference.compute_curves(pairs.leading_path), np.arange(pairs.lag + 1))
            table = np.hstack([table[:, table[0] < 0], early, table[:, table[0] > pairs.lag]])
        problems = [*self._checks.problems, *bias_warnings]
        problems += [
            f"The run missed a region with roughly {100 * mode.mass:.3g}% of the posterior mass, at {mode.place}. "
            "If that is a separate mode, use sampler=Tempering()."
            for mode in modes
            if mode.mass * _MASS_MARGIN > self.tolerance
        ]
        last_step = int(pairs.step_index.max(initial=0))
        length = max(self.draw_count, pairs.lag, last_step + 1) + 1
        scales = self._estimate_scales(pairs)
        if unmet_count := int(np.isinf(pairs.meeting_times).sum()):
            problems.append(
                f"{unmet_count} of {len(pairs.meeting_times)} coupled pairs had not met after {last_step} steps, so "
                "there is no bound. If the chains are in separate modes, use Tempering. If they mix slowly, "
                "reparameterise or raise max_steps. If the density is not smooth or has support boundaries, a "
                "RandomWalk couples better than a gradient-based proposal."
            )
        else:
            tv_upper = compute_tv_upper(pairs.meeting_times, pairs.lag, length)
            bound_burn_in = int(np.argmax(tv_upper <= self.tolerance))  # there are enough pairs to reach it
            problems += self._check_bound(table, tv_upper, bound_burn_in)

        notes = []
        if problems:
            burn_in = None
            tv_upper = np.ones(length)
            wasserstein_upper = np.full(length, np.inf)
        else:
            burn_in = bound_burn_in
            wasserstein_upper = compute_wasserstein_upper(pairs.compute_distances(scales), pairs.lag, length)
            if burn_in >= self.draw_count:
                notes.append(f"That is more than the run's {self.draw_count} draws: take more.")
        return replace(
            self._build_report(table),
            burn_in=burn_in,
            problems=problems,
            notes=notes + self._curve_problems,
            tv_upper=tv_upper,
            wasserstein_upper=wasserstein_upper,
            start_law=start_law,
            lag=pairs.lag,
            meeting_times=pairs.meeting_times,
            scales=self.draws.restore_structure(scales),
            missed_modes=modes,
            pairs=pairs,
        )

    def _explain_failure(self, curves: Curves, mixed: bool) -> str:
        window = np.flatnonzero(~curves.inside_bands)[-1]
        name = self.draws.get_label(int(curves.worst_column[window]))
        if mixed:
            return f"The trace has not converged: {name} was outside its noise band at draw {curves.stop[window]}."
        return f"The trace has not converged: the chains disagree about {name}, or mix too slowly for their length."

    def _build_report(self, table: np.ndarray) -> ConvergenceReport:
        burn_in = None if self._checks.problems else self.heuristic_burn_in
        return ConvergenceReport(
            burn_in=burn_in,
            heuristic_burn_in=burn_in,
            tolerance=self.tolerance,
            iterations=table[0].astype(int),
            problems=self._checks.problems + self._curve_problems,
            notes=self._checks.notes,
            **dict(zip(_CURVE_NAMES, table[1:], strict=True)),
        )

    def _check_bound(self, table: np.ndarray, tv_upper: np.ndarray, burn_in: int) -> list[str]:
        """Return a message if the run's own draws contradict the bound.

        The true bound can be dominated by pairs too rare to observe, such as those that cross between modes.
        """
        if self._reference is None:
            return []
        if self._reference.mixed:
            times, observed, noise = table[:3, table[0] > 0]
            # The bound at a window's first draw covers the window, and that draw is at least half its midpoint.
            limit = _NOISE_MARGIN * noise + tv_upper[times.astype(int) // 2] + tv_upper[self.draw_count // 2]
            contradicted = np.any(observed > limit)
        else:
            contradicted = self.draw_count >= _BURN_INS_TO_MIX * burn_in
        # Chains that mix within one burn-in period cannot be autocorrelated over many. The reference's times do not
        # serve here: they omit the first half of the draws, any trend and the 5% tails, where rare crossings show.
        values = self.draws.values
        max_autocorrelation_time = np.fmax.reduce(values[..., 0].size / compute_ess_rhat(values).ess)
        if not (contradicted or max_autocorrelation_time > _BURN_INS_TO_MIX * max(burn_in, 1)):
            return []
        return [
            f"The pairs met within {burn_in} steps, yet the run's own draws had not converged by then. Its chains move "
            "between regions too rarely for the pairs to show it, so there is no bound. Try sampler=Tempering()."
        ]

    def _estimate_scales(self, pairs: PairedDraws) -> np.ndarray:
        """Estimate posterior standard deviations: from the late draws if they have converged, or else the pairs."""
        if self.heuristic_burn_in is None:
            values = pairs.leading_path[:, -1:]
        else:
            values = self.draws.values[:, self.draw_count // 2 :]
        scales = values.std(axis=(0, 1))
        return np.where(scales > 0, scales, 1.0)


def _tabulate_curves(curves: Curves, times: np.ndarray) -> np.ndarray:
    """Return a row of the windows' middle iterations, followed by one row for each of `_CURVE_NAMES`."""
    midpoints = times[(curves.start + curves.stop - 1) // 2]
    return np.array([midpoints, *(getattr(curves, name) for name in _CURVE_NAMES)])
