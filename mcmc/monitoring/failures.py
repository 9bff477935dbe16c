"""Typed results of the checks. `messages` converts them to text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from mcmc.storage.records import StopReason


class FailureKind(Enum):
    INCOMPLETE = auto()
    OUT_OF_MEMORY = auto()
    OUT_OF_TIME = auto()
    TARGET_ESS = auto()
    TARGET_MCSE = auto()
    TOO_FEW_DRAWS = auto()
    CONSTANT_VARIABLE = auto()
    STUCK_CHAINS = auto()
    HIGH_RHAT = auto()
    OUTLIER_CHAIN = auto()
    LOW_ESS = auto()
    NAN_DENSITY = auto()
    OVERFLOW = auto()
    ROUNDING = auto()
    DIVERGENCES = auto()
    TIED_INTEGERS = auto()
    CONSTANT_PENALTY = auto()


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    variable: str = ""
    """The label of the worst element, if the failure concerns one."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    """The measurements and thresholds, by the names that the message uses."""
    growth_factor: float = 1.0
    """The factor by which the run must grow to pass; 1 if more draws would not help."""
    rules_out_bound: bool = False
    """Whether the kernel may be unable to reach part of the posterior, which coupled pairs would not detect."""

    @property
    def needs_more_draws(self) -> bool:
        return self.growth_factor > 1


class Outcome(NamedTuple):
    """How a run ended. It has passed if it has no `failures`."""

    stop_reason: StopReason
    failures: list[Failure]
    is_noisy: bool = False
    """Whether the log density returns different values for the same point."""


def make_incomplete_outcome(stop_reason: StopReason, draw_count: int | None, error_name: str = "") -> Outcome:
    """Describe a run whose draws were not checked. `draw_count` is None during warm-up."""
    figures = {"stop_reason": stop_reason, "draw_count": draw_count, "error_name": error_name}
    return Outcome(stop_reason, [Failure(FailureKind.INCOMPLETE, figures=figures)])
