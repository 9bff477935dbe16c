"""Decide when a run has enough draws.

A decision depends only on the stopping rule and the draws, so stopping and resuming cannot change it.
"""

import math
from typing import NamedTuple

import numpy as np

from diagnostics.core.autocorrelation import estimate_long_run_variance, standardize_in_place
from diagnostics.core.ess_rhat import MIN_DRAWS
from mcmc.monitoring.checks import ESS_MARGIN, CheckResult
from mcmc.monitoring.failures import Failure, FailureKind, Outcome
from mcmc.storage.draw_store import DrawStore
from mcmc.storage.records import StoppingRule, StopReason
from samplers.kernel.deadline import check_deadline

DEFAULT_DRAWS = 1000
MAX_DEFAULT_DRAWS = 32_000
MAX_DEFAULT_BYTES = 2**30
"""A run whose checks still fail is not extended past either of these limits."""
FIRST_CHECK_DRAWS = 100
"""The draw count at which a run with a target is first checked."""
_MIN_GROWTH = 1.1
_MAX_GROWTH = 2.0
"""The limits on a run's growth between checks, as checks cost time and early estimates are noisy."""
_GROWTH_MARGIN = 1.02
"""Growing slightly more than the estimate often saves one more check."""


class TargetStatus(NamedTuple):
    """How far a run is from `target_ess` or `target_mcse`."""

    stop_reason: StopReason
    """Reported if this is the last target to be met."""
    failure: Failure
    """Reported if the run ends while its `growth_factor` exceeds 1."""


class Decision(NamedTuple):
    stop_reason: StopReason | None
    """None if the run continues."""
    target_draw_count: int = 0
    """The draw count at which to decide again."""


def choose_first_draw_count(rule: StoppingRule, draw_count: int) -> int:
    """Return the draw count at which to check a run that already has `draw_count` draws."""
    if rule.has_target:
        return max(draw_count, min(FIRST_CHECK_DRAWS, rule.draws or FIRST_CHECK_DRAWS))
    return max(draw_count, rule.draws or DEFAULT_DRAWS)


def resolve_mcse_targets(rule: StoppingRule, store: DrawStore) -> dict[str, float]:
    """Return the allowed Monte Carlo error by parameter. Raise if `rule` names one that is not stored."""
    names = [variable.name for variable in store.parameters]
    if not isinstance(rule.target_mcse, dict):
        return dict.fromkeys(names, rule.target_mcse) if rule.target_mcse else {}
    if unknown := [name for name in rule.target_mcse if name not in names]:
        raise ValueError(f"target_mcse names {unknown}, but the kept parameters are {names}")
    return rule.target_mcse


def measure_targets(rule: StoppingRule, store: DrawStore, checks: CheckResult) -> list[TargetStatus]:
    """Return the status of each target that `rule` has, whether or not it is met."""
    statuses = []
    if rule.target_ess:
        growth_factor = rule.target_ess / checks.min_ess if checks.min_ess else math.inf
        failure = Failure(FailureKind.TARGET_ESS, "", {"target": rule.target_ess, "ess": checks.min_ess}, growth_factor)
        statuses.append(TargetStatus(StopReason.TARGET_ESS, failure))
    if targets := resolve_mcse_targets(rule, store):
        errors = {name: _compute_max_mcse(store, name) for name in targets}
        name = max(targets, key=lambda name: errors[name] / targets[name])
        ratio = errors[name] / targets[name]
        failure = Failure(FailureKind.TARGET_MCSE, name, {"target": targets[name], "mcse": errors[name]}, ratio * ratio)
        statuses.append(TargetStatus(StopReason.TARGET_MCSE, failure))
    return statuses


def decide_next_step(
    rule: StoppingRule,
    store: DrawStore,
    checks: CheckResult,
    targets: list[TargetStatus],
    capacity: float,
    has_deadline: bool,
) -> Decision:
    """Stop or extend the run. `capacity` is the number of draws that fit in memory."""
    draw_count = store.length
    furthest = max(targets, key=lambda target: target.failure.growth_factor, default=None)
    target_factor = furthest.failure.growth_factor if furthest else 0.0
    growth_factor = max(checks.growth_factor, ESS_MARGIN * target_factor)
    if growth_factor <= 1 and furthest:
        return Decision(furthest.stop_reason)
    if rule.draws and draw_count >= rule.draws:
        return Decision(StopReason.DRAWS)

    has_default_draws = not rule.draws and draw_count >= DEFAULT_DRAWS
    is_motionless = has_default_draws and growth_factor == math.inf
    if is_motionless or (growth_factor <= 1 and not rule.draws):
        return Decision(StopReason.CHECKS)

    # The first estimates of growth are too noisy to justify stopping early.
    can_extrapolate = not rule.draws and draw_count > DEFAULT_DRAWS
    is_failing = has_default_draws and checks.growth_factor > 1
    if is_failing:
        required_growth = max(_MAX_GROWTH, checks.growth_factor) if can_extrapolate else _MAX_GROWTH
        if required_growth * draw_count > min(MAX_DEFAULT_DRAWS, MAX_DEFAULT_BYTES // store.bytes_per_draw):
            return Decision(StopReason.LIMIT)
    will_exceed_capacity = can_extrapolate and target_factor * draw_count > capacity
    if draw_count >= capacity or (will_exceed_capacity and not has_deadline and not is_failing):
        return Decision(StopReason.MEMORY)

    growth = np.clip(_GROWTH_MARGIN * growth_factor, _MIN_GROWTH, _MAX_GROWTH) if targets else _MAX_GROWTH
    next_draw_count = math.ceil(growth * draw_count)
    return Decision(None, min(next_draw_count, rule.draws or next_draw_count))


def make_outcome(stop_reason: StopReason, draw_count: int, checks: CheckResult, targets: list[TargetStatus]) -> Outcome:
    """Describe a run that has ended and been checked."""
    failures = [target.failure for target in targets if target.failure.needs_more_draws] + checks.failures
    if stop_reason is StopReason.MEMORY:
        failures.insert(0, Failure(FailureKind.OUT_OF_MEMORY, figures={"draw_count": draw_count}))
    elif stop_reason is StopReason.MAX_TIME and not all(failure.rules_out_bound for failure in failures):
        failures.insert(0, Failure(FailureKind.OUT_OF_TIME, figures={"draw_count": draw_count}))
    return Outcome(stop_reason, failures, checks.is_noisy)


def _compute_max_mcse(store: DrawStore, name: str) -> float:
    """Return the largest Monte Carlo error of the mean of any element of the parameter `name`."""
    if store.length < MIN_DRAWS:
        return math.inf
    variable = next(variable for variable in store.parameters if variable.name == name)
    max_mcse = 0.0
    for block in store.iter_column_blocks(variable):
        for values in map(np.ascontiguousarray, np.moveaxis(block, 2, 0)):
            check_deadline()
            _, scale = standardize_in_place(values)
            if scale:
                variance, autocorrelation_time, _ = estimate_long_run_variance(values)
                mcse = scale * math.sqrt(variance * autocorrelation_time / values.size)
                max_mcse = max(max_mcse, math.inf if math.isnan(mcse) else mcse)
    return max_mcse
