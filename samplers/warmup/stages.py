"""The stages of every warm-up: reaching the posterior, fitting the kernel, and calibrating its step sizes."""

from typing import NamedTuple, Self

from samplers.estimation.metric import MAX_DENSE_DIM
from samplers.warmup.adaptation import SHORT_WINDOW, Adaptation, WindowMoments
from samplers.warmup.approach import Approach
from samplers.warmup.context import WarmupContext
from samplers.warmup.outlier_chains import OutlierCheck
from samplers.warmup.plateaus import PlateauExclusion
from samplers.warmup.state import Snapshot

FITTING_WINDOWS = (25, 50, 100, 200, 400)
"""In multiples of `Adaptation.unit`. The first two always run, and the others until the chains have mixed."""
FITTING_DIVISORS = (8, 4, 2)
"""With a given `tune`, the windows are the iterations that remain after the approach, divided by these."""
MIN_DRAWS_PER_COORDINATE = 3
"""Over all chains. A shorter window cannot estimate the correlations of a dense metric."""
CALIBRATION_WINDOW = 25
CALIBRATION_GAIN = 0.3
RECALIBRATION_GAIN = 3 * CALIBRATION_GAIN
"""It is higher, since the step sizes must follow a new target acceptance rate within one window."""
MAX_RECALIBRATIONS = 2
CHAINS_PER_DIVERGENCE = 16
"""Calibration tolerates one divergence among this many chains."""


class ApproachStage(NamedTuple):
    """Approach the posterior and relocate outlier chains, until there are none. Plateaus are excluded meanwhile."""

    approach: Approach
    outlier_check: OutlierCheck | None = None

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot) -> Self:
        return cls(Approach(snapshot.approach_limit, PlateauExclusion.initialize(snapshot.main.chains)))

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        if self.outlier_check is not None:
            return self._update_outlier_check(context, snapshot, self.outlier_check)
        if not self.approach.is_finished(snapshot.main):
            approach, main = self.approach.update(context, snapshot.main)
            return snapshot._replace(main=main, stage=ApproachStage(approach))
        if self.approach.is_stationary:
            assert self.approach.previous is not None
            check = OutlierCheck.initialize(context, snapshot, self.approach.previous.mean_logp)
            if check is not None:
                return snapshot._replace(stage=self._replace(outlier_check=check))
        return self._finalize(snapshot)

    def _update_outlier_check(self, context: WarmupContext, snapshot: Snapshot, check: OutlierCheck) -> Snapshot:
        check = check.update(context, snapshot)
        if not check.is_finished:
            return snapshot._replace(stage=self._replace(outlier_check=check))
        if not check.outlier_indices:
            return self._finalize(snapshot)
        approach = Approach(snapshot.approach_limit, self.approach.plateau)
        return check.finalize(snapshot)._replace(stage=ApproachStage(approach))

    def _finalize(self, snapshot: Snapshot) -> Snapshot:
        assert self.approach.plateau is not None
        return snapshot._replace(main=self.approach.plateau.finalize(snapshot.main), stage=None)


class FittingStage(NamedTuple):
    """Fit the final kernel in windows of growing length.

    Unless `tune` fixes the lengths, each window after the first is checked for outlier chains and for convergence.
    """

    window_lengths: tuple[int, ...]
    """The remaining windows: in iterations if `tune` is given, and otherwise in multiples of `Adaptation.unit`."""
    previous: WindowMoments | None = None
    is_converged: bool = False
    outlier_check: OutlierCheck | None = None
    approach: Approach | None = None
    """The approach that follows an outlier check that relocated chains."""

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot) -> Self:
        main = snapshot.main
        if context.tune is not None:
            lengths = ((context.tune - main.iterations) // divisor for divisor in FITTING_DIVISORS)
            return cls(tuple(length for length in lengths if length >= SHORT_WINDOW))
        min_length = 0
        if main.dim <= MAX_DENSE_DIM:
            min_length = min(MIN_DRAWS_PER_COORDINATE * main.dim // len(main.chains), FITTING_WINDOWS[-1])
        return cls((FITTING_WINDOWS[0], *(max(length, min_length) for length in FITTING_WINDOWS[1:])))

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        if self.outlier_check is not None:
            return self._update_outlier_check(context, snapshot, self.outlier_check)
        if self.approach is not None and not self.approach.is_finished(snapshot.main):
            approach, main = self.approach.update(context, snapshot.main)
            return snapshot._replace(main=main, stage=self._replace(approach=approach))
        if self.is_converged or not self.window_lengths:
            return snapshot._replace(stage=None)
        return self._fit_window(context, snapshot)

    def _fit_window(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        main = snapshot.main
        length = self.window_lengths[0] * (main.unit if context.tune is None else 1)
        main, summary = main.set_field("divergences", 0).adapt_kernel(context, length)
        snapshot = snapshot._replace(main=main)
        stage = FittingStage(self.window_lengths[1:], summary.moments)
        if context.tune is None and self.previous is not None:
            is_stationary = summary.is_stationary_after(self.previous, context.space.is_integer)
            stage = stage._replace(
                is_converged=is_stationary and summary.pooled.is_mixed(),
                outlier_check=OutlierCheck.initialize(context, snapshot, summary.mean_logp),
            )
        return snapshot._replace(stage=stage)

    def _update_outlier_check(self, context: WarmupContext, snapshot: Snapshot, check: OutlierCheck) -> Snapshot:
        check = check.update(context, snapshot)
        if not check.is_finished:
            return snapshot._replace(stage=self._replace(outlier_check=check))
        if not check.outlier_indices:
            return snapshot._replace(stage=self._replace(outlier_check=None))
        approach = Approach(snapshot.main.iterations + snapshot.approach_limit)
        stage = FittingStage(self.window_lengths, self.previous, approach=approach)
        return check.finalize(snapshot)._replace(stage=stage)


class CalibrationStage(NamedTuple):
    """Tune the step sizes alone, for the rest of `tune`.

    Without `tune` it takes one window. Then, while trajectories diverge, it halves the target rate of rejections and
    takes two more: one to adjust the step sizes, and one to count divergences.
    """

    window_count: int = 0

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot) -> Self:
        return cls()

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        main = snapshot.main
        if self._is_finished(context, main):
            return snapshot._replace(stage=None)
        length = 2 * CALIBRATION_WINDOW * main.unit
        gain = CALIBRATION_GAIN
        if context.tune is not None:
            length = context.tune - main.iterations
        elif self.window_count == 0:
            length = CALIBRATION_WINDOW * main.unit
        elif self.window_count % 2:
            main = _halve_rejection_rate(context, main)
            gain = RECALIBRATION_GAIN
        else:
            main = main.set_field("divergences", 0)
        main, _ = main.sample_window(context, length, gain)
        return snapshot._replace(main=main, stage=CalibrationStage(self.window_count + 1))

    def _is_finished(self, context: WarmupContext, main: Adaptation) -> bool:
        if context.tune is not None:
            return main.iterations >= context.tune
        if self.window_count % 2 == 0:
            return False
        has_few_divergences = main.chains["divergences"].sum() <= len(main.chains) // CHAINS_PER_DIVERGENCE
        return has_few_divergences or self.window_count > 2 * MAX_RECALIBRATIONS


def _halve_rejection_rate(context: WarmupContext, main: Adaptation) -> Adaptation:
    """Halve the target rejection rate of each move that can diverge."""
    moves = list(main.tuning.moves)
    for index, spec in enumerate(context.get_builder(main.proposal_kind).move_specs):
        if "diverging" in spec.proposal.statistics:
            moves[index] = moves[index]._replace(target_acceptance=(1 + moves[index].target_acceptance) / 2)
    return main._replace(tuning=main.tuning._replace(moves=moves))
