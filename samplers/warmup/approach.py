"""The approach to the posterior: short windows, until log densities and standard deviations stop increasing."""

from typing import NamedTuple, Self

import numpy as np

from samplers.warmup.adaptation import SHORT_WINDOW, Adaptation, WindowMoments, WindowSummary
from samplers.warmup.context import WarmupContext
from samplers.warmup.plateaus import PlateauExclusion

MAX_WAIT_COUNT = 5
"""The windows for which stationary chains wait for the others. Pilot chains, with their own kernel, are faster."""
MEASURING_WINDOW = 3 * SHORT_WINDOW


class Approach(NamedTuple):
    iteration_limit: int
    plateau: PlateauExclusion | None = None
    previous: WindowMoments | None = None
    """The moments of the last window, or None if they are obsolete."""
    wait_count: int = 0
    is_stationary: bool = False

    def is_finished(self, adaptation: Adaptation) -> bool:
        return self.is_stationary or adaptation.iterations + SHORT_WINDOW * adaptation.unit > self.iteration_limit

    def update(self, context: WarmupContext, adaptation: Adaptation) -> tuple[Self, Adaptation]:
        is_integer = context.space.is_integer
        adapted, summary = adaptation.adapt_kernel(context, SHORT_WINDOW * adaptation.unit, is_climbing=True)
        relocation = self.plateau.relocate_chains(context, adapted, summary) if self.plateau else None
        if relocation is not None:
            plateau, adapted = relocation
            return self._replace(plateau=plateau, previous=None), adapted
        if _is_searching_scale(adaptation, adapted, summary, is_integer):
            return self._replace(previous=None), adapted
        if self.previous is None or not summary.is_stationary_after(self.previous, is_integer, require_all=False):
            return self._replace(previous=summary.moments), adapted
        wait_count = self.wait_count + 1
        is_stationary = wait_count > MAX_WAIT_COUNT or summary.is_stationary_after(self.previous, is_integer)
        return self._replace(previous=summary.moments, wait_count=wait_count, is_stationary=is_stationary), adapted


@np.errstate(all="ignore")
def _is_searching_scale(before: Adaptation, after: Adaptation, summary: WindowSummary, is_integer: np.ndarray) -> bool:
    """Whether a continuous coordinate did not move while a step size changed by more than a factor of e."""
    is_constant = (summary.pooled.std == 0) & ~is_integer
    return bool(is_constant.any() and np.any(np.abs(np.log(after.step_sizes / before.step_sizes)) > 1))


class AuxiliaryRun(NamedTuple):
    """The short warm-up of pilot chains or of a temperature level: an approach, and then one longer window."""

    adaptation: Adaptation
    approach: Approach

    @classmethod
    def initialize(cls, adaptation: Adaptation, max_units: int) -> Self:
        return cls(adaptation, Approach(max_units * adaptation.unit))

    def update(self, context: WarmupContext) -> tuple[Self, WindowSummary | None]:
        """Sample one window. The returned summary is None unless it was the last."""
        if self.approach.is_finished(self.adaptation):
            adaptation, summary = self.adaptation.adapt_kernel(context, MEASURING_WINDOW * self.adaptation.unit)
            return self._replace(adaptation=adaptation), summary
        approach, adaptation = self.approach.update(context, self.adaptation)
        return self._replace(adaptation=adaptation, approach=approach), None
