"""The text of failed checks, and the result attributes that hold it."""

from collections.abc import Mapping, Sequence
from typing import Any

from mcmc.monitoring.failures import Failure, FailureKind, Outcome
from mcmc.storage.records import StopReason

_RESUME_ADVICE = "Pass it to sample as resume= to continue."
_NOISE_ADVICE = (
    "The log density is not repeatable: it returns different values for the same point, and a chain stays wherever "
    "the noise was high. Reduce the standard deviation of the noise to about 1 or less, or fix its random seed."
)
_INCOMPLETE_CAUSES = {
    StopReason.INTERRUPT: "Ctrl-C ended it",
    StopReason.MAX_TIME: "max_time ended it",
    StopReason.RUNNING: "it was last saved",
    StopReason.ERROR: "{error_name} ended it",
}
_TEMPLATES = {
    FailureKind.OUT_OF_MEMORY: "The run ended after {draw_count} draws, as memory cannot hold enough. Use thin=.",
    FailureKind.OUT_OF_TIME: "max_time ended the run after {draw_count} draws. " + _RESUME_ADVICE,
    FailureKind.TARGET_ESS: "target_ess={target:g} was not reached: the least is {ess:.0f}.",
    FailureKind.TARGET_MCSE: "target_mcse={target:g} was not reached: {variable} has {mcse:.3g}.",
    FailureKind.TOO_FEW_DRAWS: "There are too few draws to check ({draw_count} per chain). Take more.",
    FailureKind.CONSTANT_VARIABLE: "{variable} never moved.",
    FailureKind.STUCK_CHAINS: "Chains {chains} are stuck: they did not move in the second half of the draws.",
    FailureKind.HIGH_RHAT: "The chains disagree about {variable} (R-hat {rhat:.3g}).",
    FailureKind.OUTLIER_CHAIN: "Chain {chain} stayed apart from the others in {variable}.",
    FailureKind.LOW_ESS: "{variable} has an effective sample size of {ess:.0f}, below {min_ess}.",
    FailureKind.NAN_DENSITY: (
        "The log density was NaN at {count} proposed points, such as {point}, and they were rejected. "
        "Declare the parameters' bounds, or return -inf outside them."
    ),
    FailureKind.OVERFLOW: (
        "{variable} ran off to the largest number, so the posterior is improper. Is a prior missing?"
    ),
    FailureKind.ROUNDING: (
        "{variable} comes within rounding of its bound, and any mass closer is lost. If the posterior is proper, "
        "declare its logit or logarithm as the parameter."
    ),
    FailureKind.DIVERGENCES: (
        "{count} of {transition_count} trajectories diverged, so a region of high curvature, such as a funnel, may "
        "have been missed. Reparameterise (write theta = mu + tau * z), or try "
        "sampler=MetropolisHastings(Hamiltonian(target_accept=0.95))."
    ),
    FailureKind.TIED_INTEGERS: (
        "Every change proposed to one of the parameters had zero density or a large penalty. If integers are tied "
        "together, as by a fixed sum, they cannot move one at a time: declare the free ones alone, or write a "
        "Proposal for them."
    ),
    FailureKind.CONSTANT_PENALTY: (
        "The log density is the constant {penalty:.6g} wherever the chains are, so they have sampled a penalty and "
        "not the posterior. Pass an init where the penalty does not apply, or declare narrower bounds. If the density "
        "is meant to be flat, return 0."
    ),
}
_MIXING_ADVICE = {
    FailureKind.CONSTANT_VARIABLE: "Check the density near the start, or allow a longer warm-up.",
    FailureKind.STUCK_CHAINS: "Allow a longer warm-up, or reparameterise.",
    FailureKind.HIGH_RHAT: (
        "Take more draws; if that does not help, the posterior may have separate modes, whose weights need "
        "sampler=Tempering()."
    ),
    FailureKind.OUTLIER_CHAIN: "If that is a separate mode, use sampler=Tempering().",
    FailureKind.LOW_ESS: "Take more draws, or reparameterise.",
}
"""For a noisy log density, `_NOISE_ADVICE` replaces all of these."""


def format_attrs(outcome: Outcome) -> dict[str, Any]:
    """Return the public attributes `stopped_by`, `complete`, `flaws` and `verdict`."""
    bias_failures = [failure for failure in outcome.failures if failure.rules_out_bound]
    return {
        "stopped_by": outcome.stop_reason.value,
        "complete": int(outcome.stop_reason.is_complete),
        "flaws": "\n".join(format_failures(bias_failures)),
        "verdict": "\n".join(format_failures(outcome.failures, outcome.is_noisy)) or "passed",
    }


def read_bias_warnings(attrs: Mapping[str, Any]) -> list[str]:
    """Return the messages of a stored run's failures that rule out a bound. Their wording is never interpreted."""
    return str(attrs.get("flaws", "")).splitlines()


def format_failures(failures: Sequence[Failure], is_noisy: bool = False) -> list[str]:
    """Return one line for each failure, and one more if `is_noisy` explains poor mixing."""
    lines = [_format_failure(failure) for failure in failures]
    mixing_indices = [index for index, failure in enumerate(failures) if failure.kind in _MIXING_ADVICE]
    if is_noisy and mixing_indices:
        lines.insert(mixing_indices[-1] + 1, _NOISE_ADVICE)
    else:
        for index in mixing_indices:
            lines[index] += f" {_MIXING_ADVICE[failures[index].kind]}"
    return lines


def _format_failure(failure: Failure) -> str:
    if failure.kind is FailureKind.INCOMPLETE:
        return _format_incomplete(**failure.figures)
    return _TEMPLATES[failure.kind].format(variable=failure.variable, **failure.figures)


def _format_incomplete(stop_reason: StopReason, draw_count: int | None, error_name: str) -> str:
    cause = _INCOMPLETE_CAUSES[stop_reason].format(error_name=error_name)
    stage = "in warm-up, with no draws" if draw_count is None else f"after {draw_count} draws, which were not checked"
    return f"The run is incomplete: {cause} {stage}. {_RESUME_ADVICE}"
