"""The checks that every run must pass. To add one, list it in `CHECKS` and give its failure a kind and a message."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from diagnostics.core.ess_rhat import MIN_DRAWS
from mcmc.backends.plateaus import find_constant_penalty
from mcmc.model.model import Model
from mcmc.monitoring.failures import Failure, FailureKind
from mcmc.monitoring.running_statistics import BoundaryStatus
from mcmc.monitoring.summary_statistics import SummaryStatistics, compute_summary_statistics, list_strides
from mcmc.monitoring.tied_integers import has_tied_integers
from mcmc.storage.draw_store import DrawStore
from mcmc.storage.records import RunningStatistics

MIN_ESS = 400
ESS_MARGIN = 1.25
"""A run aims for this multiple of the required ESS, because estimators of ESS differ."""
MAX_RHAT = 1.05
"""Sixteen stationary chains with a total ESS of 400 give 1.04."""
MAX_DIVERGENCE_RATE = 1e-3
"""A divergence is a rejection, so a rare one is harmless. Frequent ones mark a region that chains cannot enter."""
_DISAGREEMENT_GROWTH = 2.0
"""Disagreement between chains gives no estimate of the draws needed, so the run is doubled."""
_MIN_PROPOSAL_COUNT = 100
"""With fewer proposals than this, a move may have had none accepted by chance."""


class ConvergenceWarning(UserWarning):
    """The draws failed a check, and may not represent the posterior."""


class ChainState(NamedTuple):
    """The input of the checks that need no draws."""

    model: Model
    statistics: RunningStatistics
    chains: Mapping[str, np.ndarray]
    """The fields of the chain records at inverse temperature 1."""


class CheckInput(NamedTuple):
    model: Model
    store: DrawStore
    statistics: RunningStatistics
    chains: np.ndarray
    """The chain records at inverse temperature 1."""
    summary: SummaryStatistics | None
    """None if there are too few draws."""

    @property
    def mixing_summary(self) -> SummaryStatistics | None:
        """`summary`, unless a constant variable makes the other measures of mixing meaningless."""
        return None if self.summary is None or self.summary.has_constant else self.summary


class CheckResult(NamedTuple):
    failures: list[Failure]
    min_ess: float
    """0 if it is unknown. It may be an underestimate from thinned draws, but only where it exceeds the target."""
    is_noisy: bool

    @property
    def growth_factor(self) -> float:
        """The factor by which the run must grow to pass with `ESS_MARGIN`; 1 if more draws are not needed."""
        ess_factor = _compute_ess_growth(self.min_ess) if self.min_ess else 1.0
        return max(1.0, ess_factor, *(failure.growth_factor for failure in self.failures))


def _compute_ess_growth(ess: float) -> float:
    return ESS_MARGIN * MIN_ESS / ess


def check_draw_count(run: CheckInput) -> Failure | None:
    if run.store.length >= MIN_DRAWS:
        return None
    return Failure(FailureKind.TOO_FEW_DRAWS, figures={"draw_count": run.store.length})


def check_constant_variables(run: CheckInput) -> Failure | None:
    if run.summary is None or not run.summary.has_constant:
        return None
    return Failure(FailureKind.CONSTANT_VARIABLE, run.summary.get_label(np.isnan(run.summary.ess).argmax()))


def check_stuck_chains(run: CheckInput) -> Failure | None:
    summary = run.mixing_summary
    if summary is None or not len(summary.stuck_chains):
        return None
    figures = {"chains": summary.stuck_chains.tolist()}
    return Failure(FailureKind.STUCK_CHAINS, figures=figures, growth_factor=_DISAGREEMENT_GROWTH)


def check_chain_agreement(run: CheckInput) -> Failure | None:
    """Check R-hat, and then for one outlier among so many chains that R-hat misses it."""
    summary = run.mixing_summary
    if summary is None:
        return None
    if summary.rhat.max() > MAX_RHAT:
        variable = summary.get_label(summary.rhat.argmax())
        return Failure(FailureKind.HIGH_RHAT, variable, {"rhat": float(summary.rhat.max())}, _DISAGREEMENT_GROWTH)
    chain = int(summary.outlier_chain.max())
    if chain >= 0:
        variable = summary.get_label(summary.outlier_chain.argmax())
        return Failure(FailureKind.OUTLIER_CHAIN, variable, {"chain": chain}, _DISAGREEMENT_GROWTH)
    return None


def check_ess(run: CheckInput) -> Failure | None:
    summary = run.mixing_summary
    if summary is None or summary.ess.min() >= MIN_ESS:
        return None
    ess = float(summary.ess.min())
    variable = summary.get_label(summary.ess.argmin())
    return Failure(FailureKind.LOW_ESS, variable, {"ess": ess, "min_ess": MIN_ESS}, _compute_ess_growth(ess))


def check_nan_density(run: CheckInput) -> Failure | None:
    counts = run.chains["nonfinite_count"]
    if not counts.any():
        return None
    point = run.model.format_point(run.chains["nonfinite_x"][counts.argmax()])
    return Failure(FailureKind.NAN_DENSITY, figures={"count": int(counts.sum()), "point": point})


def check_boundaries(run: CheckInput | ChainState) -> Failure | None:
    for name, status in zip(run.model.slots, run.statistics.boundary_status, strict=True):
        if status != BoundaryStatus.CLEAR:
            kind = FailureKind.OVERFLOW if status == BoundaryStatus.OVERFLOW else FailureKind.ROUNDING
            return Failure(kind, name, rules_out_bound=True)
    return None


def check_divergences(run: CheckInput | ChainState) -> Failure | None:
    count = int(run.chains["divergences"].sum())
    transition_count = int(run.chains["proposal_count"].max(axis=1).sum())
    if count <= MAX_DIVERGENCE_RATE * transition_count:
        return None
    figures = {"count": count, "transition_count": transition_count}
    return Failure(FailureKind.DIVERGENCES, figures=figures, rules_out_bound=True)


def check_tied_integers(run: CheckInput | ChainState) -> Failure | None:
    has_enough_proposals = run.chains["proposal_count"].sum(axis=0) > _MIN_PROPOSAL_COUNT
    rejected_move_count = int((has_enough_proposals & ~run.chains["acceptance_sum"].any(axis=0)).sum())
    if not rejected_move_count or not run.model.is_integer.any():
        return None
    if not has_tied_integers(run.model, run.chains["x"][0], rejected_move_count):
        return None
    return Failure(FailureKind.TIED_INTEGERS, rules_out_bound=True)


def check_constant_penalty(run: CheckInput | ChainState) -> Failure | None:
    penalty = find_constant_penalty(run.model, run.chains["x"], run.chains["logp"])
    if penalty is None:
        return None
    return Failure(FailureKind.CONSTANT_PENALTY, figures={"penalty": penalty}, rules_out_bound=True)


BIAS_CHECKS = [check_boundaries, check_divergences, check_tied_integers, check_constant_penalty]
"""The checks whose failures rule out a bound."""
CHECKS: list[Callable[[CheckInput], Failure | None]] = [
    check_draw_count,
    check_constant_variables,
    check_stuck_chains,
    check_chain_agreement,
    check_ess,
    check_nan_density,
    *BIAS_CHECKS,
]
"""Failures are reported in this order."""


def run_checks(
    model: Model,
    store: DrawStore,
    statistics: RunningStatistics,
    chains: np.ndarray,
    target_ess: float,
    is_noisy: bool = False,
) -> CheckResult:
    """Apply `CHECKS`. `is_noisy` means that the log density returns different values for the same point."""
    if store.length < MIN_DRAWS:
        return CheckResult(_collect_failures(CheckInput(model, store, statistics, chains, None)), 0.0, is_noisy)
    for stride in list_strides(store, target_ess):
        summary = compute_summary_statistics(model, store, statistics, stride)
        failures = _collect_failures(CheckInput(model, store, statistics, chains, summary))
        min_ess = 0.0 if summary.has_constant else float(summary.ess.min())
        # Thinning only lowers the ESS, so a long run that passes when thinned needs no finer pass.
        has_enough_ess = min_ess >= ESS_MARGIN * max(MIN_ESS, target_ess)
        if has_enough_ess and not any(failure.needs_more_draws for failure in failures):
            break
    return CheckResult(failures, min_ess, is_noisy)


def run_bias_checks(state: ChainState) -> list[Failure]:
    return [failure for check in BIAS_CHECKS if (failure := check(state))]


def _collect_failures(run: CheckInput) -> list[Failure]:
    return [failure for check in CHECKS if (failure := check(run))]
