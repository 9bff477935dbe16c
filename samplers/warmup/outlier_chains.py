"""Chains that have become stationary far below the best one.

Low density is not low mass: such a chain may be in a wide mode, or moving towards a high one, with a kernel that
was tuned for another region. So pilot chains start from its position. The chain continues from the mode that they
reach, unless its mass is negligible.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from samplers.warmup.adaptation import is_behind
from samplers.warmup.approach import AuxiliaryRun
from samplers.warmup.context import ProposalKind, WarmupContext
from samplers.warmup.pilot_chains import LocalMode, initialize_pilot_run, measure_mode
from samplers.warmup.state import Snapshot

NEGLIGIBLE_LOG_MASS = math.log(1e-6)
"""Relative to the mode of highest mass."""
LOG_MASS_MARGIN_PER_DIM = 0.25
"""It allows for the error in the estimated mass of a mode that is not normal."""


class OutlierCheck(NamedTuple):
    """One pilot run from the best chain, and then one from each outlier that is in no known mode."""

    mean_logp: np.ndarray
    """The mean log density of each chain in the window before the check."""
    outlier_indices: tuple[int, ...]
    pilot_run: AuxiliaryRun | None
    """None once every outlier has a mode."""
    reference_mode: LocalMode | None = None
    modes: tuple[LocalMode, ...] = ()
    mode_indices: tuple[int, ...] = ()
    """For each outlier so far, the index of its mode in `modes`."""

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot, mean_logp: np.ndarray) -> Self | None:
        """Return None if no chain is behind the best one, other than those that were relocated before."""
        best_index = mean_logp.argmax()
        behind_indices = np.flatnonzero(is_behind(mean_logp, mean_logp[best_index], snapshot.main.dim)).tolist()
        indices = tuple(index for index in behind_indices if index not in snapshot.relocated_indices)
        if not indices:
            return None
        pilot_run = initialize_pilot_run(context, snapshot.main.chains[best_index], ProposalKind.PILOT)
        return cls(mean_logp, indices, pilot_run)

    @property
    def is_finished(self) -> bool:
        return self.pilot_run is None

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Self:
        assert self.pilot_run is not None
        pilot_run, summary = self.pilot_run.update(context)
        if summary is None:
            return self._replace(pilot_run=pilot_run)
        mode = measure_mode(pilot_run, summary)
        if self.reference_mode is None:
            # The best chain's own log density may be high by chance, as at the small scales of a funnel.
            is_outlier = is_behind(self.mean_logp, mode.mean_logp, snapshot.main.dim)
            indices = tuple(index for index in self.outlier_indices if is_outlier[index])
            check = self._replace(reference_mode=mode, outlier_indices=indices)
        else:
            check = self._replace(modes=(*self.modes, mode), mode_indices=(*self.mode_indices, len(self.modes)))
        return check._assign_modes(context, snapshot.main.chains)

    def _assign_modes(self, context: WarmupContext, chains: np.ndarray) -> Self:
        """Assign known modes to the next outliers, and start a pilot run for the first that is in none."""
        mode_indices = list(self.mode_indices)
        pilot_run = None
        for chain_index in self.outlier_indices[len(mode_indices) :]:
            chain = chains[chain_index]
            mode_index = next((index for index, mode in enumerate(self.modes) if mode.contains_chain(chain)), None)
            if mode_index is None:
                pilot_run = initialize_pilot_run(context, chain, ProposalKind.BRIEF_PILOT)
                break
            mode_indices.append(mode_index)
        return self._replace(mode_indices=tuple(mode_indices), pilot_run=pilot_run)

    def finalize(self, snapshot: Snapshot) -> Snapshot:
        """Move each outlier to its mode or, if that is negligible, to the mode of highest mass."""
        assert self.reference_mode is not None
        main = snapshot.main._replace(chains=snapshot.main.chains.copy())
        dominant_mode = max([self.reference_mode, *self.modes], key=lambda mode: (mode.is_stationary, mode.log_mass))
        min_log_odds = NEGLIGIBLE_LOG_MASS - LOG_MASS_MARGIN_PER_DIM * main.dim
        discarded_points = list(snapshot.discarded_points)
        for chain_index, mode_index in zip(self.outlier_indices, self.mode_indices, strict=True):
            mode = self.modes[mode_index]
            if mode.is_stationary and mode.log_mass - dominant_mode.log_mass < min_log_odds:
                discarded_points.append(mode.x)
                mode = dominant_mode
            main.chains["x"][chain_index] = mode.x
            main.chains["gradient"][chain_index] = mode.gradient
            main.chains["logp"][chain_index] = mode.logp
            main.chains["step"][chain_index] = main.step_sizes
        return snapshot._replace(
            main=main,
            relocated_indices=snapshot.relocated_indices + self.outlier_indices,
            discarded_points=tuple(discarded_points),
        )
