"""Plain records that a run stores. The logic that updates and interprets them is in `mcmc.monitoring`."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from mcmc.utils.validation import check_count, check_positive


class StopReason(StrEnum):
    """Why a run ended. The values are public, as `attrs["stopped_by"]`."""

    CHECKS = "checks"
    DRAWS = "draws"
    TARGET_ESS = "target_ess"
    TARGET_MCSE = "target_mcse"
    LIMIT = "limit"
    MEMORY = "memory"
    MAX_TIME = "max_time"
    INTERRUPT = "interrupt"
    ERROR = "error"
    RUNNING = "running"
    """A checkpoint of a run that had not ended."""

    @property
    def is_complete(self) -> bool:
        return self not in (StopReason.MAX_TIME, StopReason.INTERRUPT, StopReason.ERROR, StopReason.RUNNING)


class StoppingRule(NamedTuple):
    """The arguments of `sample` that determine the run's length."""

    draws: int | None
    target_ess: float | None
    target_mcse: float | dict[str, float] | None

    @property
    def has_target(self) -> bool:
        return bool(self.target_ess or self.target_mcse)


def make_stopping_rule(draws: Any, target_ess: Any, target_mcse: Any) -> StoppingRule:
    """Validate the arguments, and convert them to built-in types."""
    check_count("draws", draws, 1)
    if draws is not None:
        draws = int(draws)
    if target_ess is not None:
        target_ess = check_positive("target_ess", target_ess)
    if isinstance(target_mcse, Mapping) and target_mcse:
        target_mcse = {name: check_positive(f"target_mcse[{name!r}]", mcse) for name, mcse in target_mcse.items()}
    elif target_mcse is not None:
        target_mcse = check_positive("target_mcse", target_mcse)
    return StoppingRule(draws, target_ess, target_mcse)


class RunningStatistics(NamedTuple):
    """Statistics that cannot be recomputed from the stored draws. They do not depend on the chunk size."""

    boundary_status: np.ndarray
    """For each parameter, the highest `BoundaryStatus` of any draw."""
    unstored_coordinates: np.ndarray
    """The coordinates of parameters that are not stored, or whose transform is not elementwise."""
    shift: np.ndarray
    """(chain, unstored coordinate): the initial positions, which are subtracted to avoid cancellation."""
    sums: np.ndarray
    """(2, chain, unstored coordinate): the sums of the draws minus `shift`, and of their squares."""
