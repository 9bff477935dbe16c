"""Chains in a region of constant log density, such as where a function returns -1e6 for "outside the prior".

That constant may exceed the log density at a poor start. A chain then accepts it, and has no gradient to lead it back.
So the constant is treated as -inf until the chains have reached the posterior and the two values can be compared.
"""

from typing import NamedTuple, Self

import numpy as np

from samplers.kernel.layout import MIN_PENALTY
from samplers.warmup.adaptation import Adaptation, WindowSummary
from samplers.warmup.context import WarmupContext

_POINT_FIELDS = ["x", "gradient", "logp"]
_MEAN_TOLERANCE = 1e-14
"""The relative rounding error in the mean of a constant log density."""


class PlateauExclusion(NamedTuple):
    """Excludes at most one constant log density during the first stage of warm-up."""

    starts: np.ndarray
    """The chains' initial states."""
    indices: np.ndarray
    plateau_chains: np.ndarray
    """The chains that were relocated, and their states on the plateau."""

    @classmethod
    def initialize(cls, chains: np.ndarray) -> Self:
        return cls(chains, np.empty(0, np.int64), chains[:0])

    def relocate_chains(
        self, context: WarmupContext, adaptation: Adaptation, summary: WindowSummary
    ) -> tuple[Self, Adaptation] | None:
        """Move the chains that are on a plateau to points off it. Return None if no chain was moved."""
        if len(self.indices):
            return None
        plateau_logp = _find_plateau_logp(adaptation.chains, summary, context.space.is_integer)
        if plateau_logp is None:
            return None
        candidates = np.concatenate([self.starts, adaptation.chains])
        candidates = candidates[candidates["logp"] != plateau_logp]
        if not len(candidates):
            return None
        chains = adaptation.chains.copy()
        indices = np.flatnonzero(chains["logp"] == plateau_logp)
        replacements = self.starts[indices]
        started_on_plateau = replacements["logp"] == plateau_logp
        replacements[started_on_plateau] = candidates[indices[started_on_plateau] % len(candidates)]
        chains[_POINT_FIELDS][indices] = replacements[_POINT_FIELDS]
        chains["excluded_logp"] = plateau_logp
        exclusion = self._replace(indices=indices, plateau_chains=adaptation.chains[indices])
        return exclusion, adaptation._replace(chains=chains).reset_tuning(context)

    def finalize(self, adaptation: Adaptation) -> Adaptation:
        """Restore the exact density, and return the relocated chains to the plateau unless it is negligible."""
        if not len(self.indices):
            return adaptation
        chains = adaptation.chains.copy()
        if chains["logp"].max() < chains["excluded_logp"][0] + MIN_PENALTY:
            chains[_POINT_FIELDS][self.indices] = self.plateau_chains[_POINT_FIELDS]
        chains["excluded_logp"] = 0
        return adaptation._replace(chains=chains)


def _find_plateau_logp(chains: np.ndarray, summary: WindowSummary, is_integer: np.ndarray) -> float | None:
    """Return the highest log density below -MIN_PENALTY that a moving chain had throughout the window."""
    is_constant = (chains["logp"] <= -MIN_PENALTY) & ~chains["gradient"].any(axis=1)
    if not is_constant.any():
        return None
    is_constant &= np.isclose(summary.mean_logp, chains["logp"], rtol=_MEAN_TOLERANCE, atol=0)
    has_moved = (summary.paths[:, 0] != summary.paths[:, -1])[:, ~is_integer].any(axis=1)
    return max(chains["logp"][is_constant & has_moved], default=None)
