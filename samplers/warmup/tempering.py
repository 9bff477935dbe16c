"""The stages that build a ladder: fit a reference distribution, add hotter levels, and run until the modes mix.

A level with inverse temperature b samples reference^(1 - b) posterior^b. The log ratio of a swap has a standard
deviation of about the difference in b times that of log(posterior / reference), so each level determines the b of the
next.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.layout import LP
from samplers.simd.random import seed_streams
from samplers.warmup.adaptation import MAX_WINDOW_DRAWS, SHORT_WINDOW, Adaptation
from samplers.warmup.approach import AuxiliaryRun
from samplers.warmup.context import PendingWindow, ProposalKind, WarmupContext
from samplers.warmup.state import Snapshot

MAX_LEVELS = 64
MAX_TEMPERATURE_RATIO = 8.0
SWAP_STD = 0.8
"""The standard deviation of a swap's log ratio, at which a little over half of all swaps are accepted."""
MIN_LOG_RATIO_STD = 0.2
"""A level on which log(density / reference) varies less than this is the last."""
MIN_REFERENCE_STD = 0.1
MAX_LEVEL_APPROACH = 200
"""In multiples of `Adaptation.unit`."""
MIN_MIXING_LENGTH = 100
MAX_MIXING_ROUNDS = 5
MAX_DRIFT_Z_SCORE = 3
"""The ladder has mixed once no mean changes between rounds by more than this many standard errors."""
ADAPTATION_GAIN = 0.1


def _evaluate_reference(tempering: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the reference's log density and gradient at `x`, as in the kernel's `change_temperature`."""
    mean, precision = np.split(tempering[1:], 2)
    return -0.5 * (x - mean) ** 2 @ precision, precision * (mean - x)


class ReferenceStage(NamedTuple):
    """Fit the reference distribution, a diagonal normal, to one window."""

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot) -> Self | None:
        return cls() if context.reference_scale else None

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        assert context.reference_scale is not None
        main, buffer = snapshot.main.sample_window(context, SHORT_WINDOW * snapshot.main.unit, ADAPTATION_GAIN)
        x = buffer.values[..., : main.dim]
        std = context.reference_scale * np.maximum(x.std(axis=(0, 1)), MIN_REFERENCE_STD)
        tuning = main.tuning._replace(tempering=np.r_[1, x.mean(axis=(0, 1)), std**-2])
        return snapshot._replace(main=main._replace(tuning=tuning), stage=None)


class LadderStage(NamedTuple):
    """Add hotter levels, each with its own kernel, until one is close to the reference."""

    new_level: AuxiliaryRun | None = None

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot) -> Self | None:
        return cls() if context.reference_scale else None

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        if self.new_level is not None:
            new_level, summary = self.new_level.update(context)
            if summary is None:
                return snapshot._replace(stage=LadderStage(new_level))
            return snapshot.with_levels(*snapshot.levels, new_level.adaptation)._replace(stage=LadderStage())
        if len(snapshot.levels) >= MAX_LEVELS:
            return snapshot._replace(stage=None)

        *cooler_levels, hottest = snapshot.levels
        hottest, buffer = hottest.sample_window(context, 2 * SHORT_WINDOW * hottest.unit, ADAPTATION_GAIN)
        snapshot = snapshot.with_levels(*cooler_levels, hottest)
        reference_logp, _ = _evaluate_reference(hottest.tuning.tempering, buffer.values[..., : hottest.dim])
        log_ratio_std = np.std(buffer.statistics[LP] - reference_logp)
        if log_ratio_std < MIN_LOG_RATIO_STD and cooler_levels:
            return snapshot._replace(stage=None)
        factor = max(math.exp(-SWAP_STD / max(log_ratio_std, MIN_LOG_RATIO_STD)), 1 / MAX_TEMPERATURE_RATIO)
        level = _initialize_level(context, hottest, hottest.tuning.tempering[0] * factor)
        return snapshot._replace(stage=LadderStage(AuxiliaryRun.initialize(level, MAX_LEVEL_APPROACH)))


def _initialize_level(context: WarmupContext, cooler: Adaptation, inverse_temperature: float) -> Adaptation:
    chains = cooler.chains.copy()
    chains["stream"] = seed_streams(np.random.SeedSequence(chains["stream"].ravel().tolist()), len(chains))
    tempering = np.r_[inverse_temperature, cooler.tuning.tempering[1:]]
    ratio = inverse_temperature / cooler.tuning.tempering[0]
    for field, reference in zip(("logp", "gradient"), _evaluate_reference(tempering, chains["x"]), strict=True):
        chains[field] = reference + ratio * (chains[field] - reference)
    return Adaptation.initialize(context, ProposalKind.MAIN, chains, cooler.tuning._replace(tempering=tempering))


class MixingStage(NamedTuple):
    """Run the whole ladder in rounds of doubling length, until the chains' means stop drifting."""

    length: int
    round_count: int = 0
    previous_means: np.ndarray | None = None
    """The means of each chain's coordinates and log density in the last round."""

    @classmethod
    def initialize(cls, context: WarmupContext, snapshot: Snapshot) -> Self | None:
        if not context.reference_scale:
            return None
        # A point takes about 2 n^2 sweeps for a round trip of n levels, and an iteration is two sweeps.
        return cls(int(max(MIN_MIXING_LENGTH, len(snapshot.levels) ** 2) * _compute_time_scale(snapshot)))

    def update(self, context: WarmupContext, snapshot: Snapshot) -> Snapshot:
        snapshot, buffer = self._sample_ladder(context, snapshot)
        means = np.hstack([buffer.values.mean(axis=1), buffer.statistics[LP].mean(axis=1)[:, None]])
        if self.previous_means is None:
            return snapshot._replace(stage=MixingStage(self.length, 1, means))
        change = means - self.previous_means
        scaled_drift = np.abs(change.mean(axis=0)) * math.sqrt(len(means) - 1)
        if np.all(scaled_drift <= MAX_DRIFT_Z_SCORE * change.std(axis=0)) or self.round_count + 1 >= MAX_MIXING_ROUNDS:
            return snapshot._replace(stage=None)
        return snapshot._replace(stage=MixingStage(2 * self.length, self.round_count + 1, means))

    def _sample_ladder(self, context: WarmupContext, snapshot: Snapshot) -> tuple[Snapshot, DrawBuffer]:
        chains = np.stack([level.chains for level in snapshot.levels], axis=1)
        kernel = context.get_builder(ProposalKind.MAIN).build_kernel([level.tuning for level in snapshot.levels])
        thin = math.ceil(self.length / MAX_WINDOW_DRAWS)
        buffer = DrawBuffer.allocate(len(chains), self.length // thin, snapshot.main.dim)
        window = PendingWindow(chains, buffer, thin, is_main=False)
        context.fill_window(window, kernel, ADAPTATION_GAIN / _compute_time_scale(snapshot))
        main, *hotter = (level._replace(chains=chains[:, index].copy()) for index, level in enumerate(snapshot.levels))
        return snapshot.with_levels(main.record_window(main.chains, buffer, thin), *hotter), buffer


def _compute_time_scale(snapshot: Snapshot) -> float:
    return math.sqrt(np.median([level.autocorrelation_time for level in snapshot.levels]))
