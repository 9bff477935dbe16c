"""Averages with no burn-in bias, from the coupled pairs of a convergence report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from diagnostics.convergence.coupling_bounds import compute_unbiased_estimates
from diagnostics.convergence.report import ConvergenceReport
from diagnostics.core.draw_functions import map_draws
from diagnostics.estimators.ergodic_average import ErgodicAverage


class UnbiasedAverage(ErgodicAverage):
    """The result of `unbiased_average`: the statistics of an `ErgodicAverage`, over one estimate from each pair."""

    def _build_summary(self) -> tuple[str, list[list[str]], list[str]]:
        return f"Unbiased average of {self._draws.values.shape[1]} coupled pairs", *super()._build_summary()[1:]


def unbiased_average(report: ConvergenceReport, f: Callable[..., Any] | None = None) -> UnbiasedAverage:
    """Estimate a posterior mean with no bias from the chains' starts, and no further density evaluations.

    Parameters
    ----------
    report
        The result of `convergence(idata, model)`, whose pairs are used. A smaller `tolerance` gives more of them.
    f
        A function of one draw, as for `ergodic_average`. By default, the parameters.

    Returns
    -------
    UnbiasedAverage
        With `mean`, `mcse` and a 95% `interval`. The mean may fall outside the range of `f`.
    """
    if not isinstance(report, ConvergenceReport) or report.pairs is None:
        raise TypeError("unbiased_average takes the coupled pairs of a report: pass it convergence(idata, model)")
    if report.problems:
        raise ValueError(f"these pairs give no unbiased average. {' '.join(report.problems)}")
    pairs = report.pairs
    first_step = pairs.lag // 2
    is_used = pairs.step_index >= first_step
    points = np.vstack([*pairs.leading_path[:, first_step:], pairs.x[is_used], pairs.y[is_used]])
    draws = map_draws(f, replace(pairs.draws, values=points[None], logp=None))
    leading_path, differences = np.split(draws.values[0], [len(points) - 2 * is_used.sum()])
    leading_path = leading_path.reshape(len(pairs.leading_path), -1, leading_path.shape[1])
    x, y = np.split(differences, 2)
    estimates = compute_unbiased_estimates(
        leading_path, pairs.lag, pairs.pair_index[is_used], pairs.step_index[is_used], x - y
    )
    return UnbiasedAverage(replace(draws, values=estimates[None]), burn_in=0, notes=[], is_valid=True)
