"""Windows of sampling, after each of which the kernel is refitted to all the chains together."""

import math
from typing import NamedTuple, Self

import numpy as np

from samplers.estimation.blas import limit_blas_threads
from samplers.estimation.window import Window
from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.layout import BOUNCES, LP, N_STEPS
from samplers.proposals.kernel_builder import Tuning
from samplers.simd.vector import LANES
from samplers.warmup.context import PendingWindow, ProposalKind, WarmupContext

SHORT_WINDOW = 8
"""In multiples of `Adaptation.unit`, like every length in warm-up."""
FITTING_GAIN = 0.5
"""The adaptation rate of step sizes, for chains in the posterior."""
CLIMBING_GAIN = 1.5
"""The adaptation rate while the log density is still increasing."""
MIN_THINNED_DRAWS = 25
MAX_WINDOW_DRAWS = 400
MAX_WINDOW_VALUES = 2**23
"""A window above either maximum is thinned, though not below the minimum, which bounds its memory."""
MAX_HISTORY_BYTES = 2**25
MIN_REFLECTION_RATE = 0.1
"""With more reflections than this per draw, the support's boundary affects the posterior's shape."""
MIN_SCALE_REDUCTION = 1000.0
"""Step size adaptation would take over 20 iterations to compensate for a scale that falls by this factor."""
MAX_RESCALED_STEP = 0.5
"""A rescaled step size is at most this, which is stable for a well fitted metric."""
MIN_STD_GROWTH = 1.5
MAX_STD_GROWTH = 2.2
"""Limits on the factor by which a standard deviation may grow between windows of stationary chains."""
LOG_STD_CHANGE_VARIANCE = 1.5
"""Divided by the effective size, the assumed variance of the change in a log standard deviation between windows."""
OUTLIER_MARGIN = 5
OUTLIER_MARGIN_PER_ROOT_DIM = 3
"""The log density of a normal has a standard deviation of sqrt(dim / 2). The constant margin allows for its skew."""


def is_behind(logp: np.ndarray, reference_logp: float, dim: int) -> np.ndarray:
    """Whether each of `logp` is further below `reference_logp` than chance explains."""
    return logp < reference_logp - OUTLIER_MARGIN - OUTLIER_MARGIN_PER_ROOT_DIM * math.sqrt(dim)


class WindowMoments(NamedTuple):
    """The statistics of a window that the next window's stationarity test uses."""

    mean_logp: np.ndarray
    std: np.ndarray


class WindowSummary(NamedTuple):
    mean_logp: np.ndarray
    """One value for each chain."""
    paths: np.ndarray
    """(chain, draw, coordinate)."""
    pooled: Window
    """The draws of the chains that were not behind the median chain."""

    @property
    def moments(self) -> WindowMoments:
        return WindowMoments(self.mean_logp, self.pooled.std)

    def is_stationary_after(self, previous: WindowMoments, is_integer: np.ndarray, require_all: bool = True) -> bool:
        """Whether the log densities and the standard deviations have stopped increasing since `previous`.

        Most chains must be stationary and, with `require_all`, every chain that is behind the best one. Integer
        coordinates change too rarely for their standard deviations to be tested.
        """
        dim = len(is_integer)
        increase = self.mean_logp - previous.mean_logp
        noise = 1 + math.sqrt(dim)
        is_climbing = np.sum(increase > noise / 2) > len(increase) / 2
        is_outlier_climbing = (increase > noise) & is_behind(self.mean_logp, self.mean_logp.max(), dim)
        # Among many coordinates and few draws, some standard deviation always grows by chance.
        max_z_score = 1 + math.sqrt(2 * math.log(dim))
        log_growth = max_z_score * math.sqrt(LOG_STD_CHANGE_VARIANCE / max(self.pooled.effective_size, 1))
        max_growth = min(max(math.exp(log_growth), MIN_STD_GROWTH), MAX_STD_GROWTH)
        is_std_growing = (self.pooled.std > max_growth * previous.std) & ~is_integer
        return not (is_climbing or (require_all and is_outlier_climbing.any()) or is_std_growing.any())


class History(NamedTuple):
    """The positions of warm-up, thinned evenly to bound their memory."""

    iterations: np.ndarray
    x: np.ndarray
    """(chain, draw, coordinate)."""
    spacing: int = 1

    def append_draws(self, iterations: np.ndarray, x: np.ndarray) -> History:
        chain_count, _, dim = x.shape
        capacity = max(2, min(MAX_WINDOW_DRAWS, MAX_HISTORY_BYTES // (x.itemsize * chain_count * dim)))
        iterations = np.concatenate([self.iterations, iterations])
        x = np.concatenate([self.x, x], axis=1)
        spacing = self.spacing
        while iterations[-1] > capacity * spacing:
            spacing *= 2
        if spacing == 1:
            return History(iterations, x)
        _, indices = np.unique((iterations - 1) // spacing, return_index=True)
        return History(iterations[indices], x[:, indices], spacing)


class Adaptation(NamedTuple):
    """A group of chains, each with its own step sizes, and the kernel that is being tuned on them.

    It is immutable, arrays included: every method returns a new one.
    """

    proposal_kind: ProposalKind
    chains: np.ndarray
    tuning: Tuning
    autocorrelation_time: int
    is_pooled: np.ndarray
    """Which chains the last fit used."""
    iterations: int = 0
    evaluations: float = 0.0
    """The number of density evaluations per chain."""
    history: History | None = None
    """None except for the main chains."""

    @classmethod
    def initialize(
        cls, context: WarmupContext, kind: ProposalKind, chains: np.ndarray, tuning: Tuning | None = None
    ) -> Self:
        """Without `tuning`, the kernel and the step sizes are the proposal's initial ones."""
        builder = context.get_builder(kind)
        chains = chains.copy()
        tuning = tuning or builder.initialize_tuning(chains)
        return cls(kind, chains, tuning, builder.estimate_autocorrelation_time(tuning), np.ones(len(chains), bool))

    @property
    def dim(self) -> int:
        return self.chains.dtype["x"].shape[0]

    @property
    def unit(self) -> int:
        """The iterations allowed for each nearly independent draw. Few chains need more."""
        return self.autocorrelation_time * math.ceil(LANES / len(self.chains))

    @property
    def step_sizes(self) -> np.ndarray:
        """The geometric mean of each move's step size over the pooled chains."""
        return np.exp(np.log(self.chains["step"][self.is_pooled]).mean(axis=0))

    def set_field(self, name: str, value: float) -> Self:
        chains = self.chains.copy()
        chains[name] = value
        return self._replace(chains=chains)

    def reset_tuning(self, context: WarmupContext) -> Self:
        """Discard the fitted kernel and step sizes, and start again from the chains' current positions."""
        initial = self.initialize(context, self.proposal_kind, self.chains)
        return self._replace(
            chains=initial.chains, tuning=initial.tuning, autocorrelation_time=initial.autocorrelation_time
        )

    def sample_window(
        self, context: WarmupContext, length: int, gain: float, is_climbing: bool = False
    ) -> tuple[Self, DrawBuffer]:
        """Sample for `length` iterations, or a few less if they are thinned, adapting only the step sizes."""
        builder = context.get_builder(self.proposal_kind)
        chains = self.chains.copy()
        chains["proposal_count"] = chains["acceptance_sum"] = 0
        chains["is_climbing"] = is_climbing
        column_count = 2 * self.dim if builder.proposal.needs_gradient else self.dim
        max_draws = min(max(MAX_WINDOW_VALUES // (len(chains) * column_count), MIN_THINNED_DRAWS), MAX_WINDOW_DRAWS)
        thin = math.ceil(length / max_draws)
        buffer = DrawBuffer.allocate(len(chains), length // thin, column_count)
        window = PendingWindow(chains, buffer, thin, is_main=self.history is not None)
        context.fill_window(window, builder.build_kernel([self.tuning]), gain / math.sqrt(self.unit))
        chains["is_climbing"] = 0
        return self.record_window(chains, buffer, thin), buffer

    def record_window(self, chains: np.ndarray, buffer: DrawBuffer, thin: int) -> Self:
        history = self.history
        if history is not None:
            iterations = self.iterations + thin * np.arange(1, buffer.length + 1)
            history = history.append_draws(iterations, buffer.values[..., : self.dim])
        return self._replace(
            chains=chains,
            history=history,
            iterations=self.iterations + buffer.length * thin,
            evaluations=self.evaluations + buffer.statistics[N_STEPS].mean(axis=0).sum() * thin,
        )

    def adapt_kernel(
        self, context: WarmupContext, length: int, is_climbing: bool = False
    ) -> tuple[Self, WindowSummary]:
        """Sample a window of `length` iterations, and refit the kernel to it."""
        gain = CLIMBING_GAIN if is_climbing else FITTING_GAIN
        adaptation, buffer = self.sample_window(context, length, gain, is_climbing)
        with limit_blas_threads():
            return adaptation._refit_kernel(context, buffer, length)

    def _refit_kernel(self, context: WarmupContext, buffer: DrawBuffer, length: int) -> tuple[Self, WindowSummary]:
        """Refit the kernel to `buffer`, without the chains far below the median, which would bias the fit."""
        builder = context.get_builder(self.proposal_kind)
        mean_logp = buffer.statistics[LP].mean(axis=1)
        is_pooled = ~is_behind(mean_logp, np.sort(mean_logp)[len(mean_logp) // 2], self.dim)
        proposal_counts = self.chains["proposal_count"][is_pooled].sum(axis=0)
        acceptance_sums = self.chains["acceptance_sum"][is_pooled].sum(axis=0)
        effective_size = min(length * is_pooled.sum() / self.autocorrelation_time, acceptance_sums.sum())
        window = Window.from_draws(buffer.values[is_pooled], buffer.statistics[LP, is_pooled], self.dim, effective_size)
        if buffer.statistics[BOUNCES, is_pooled].mean() > MIN_REFLECTION_RATE:
            window = window.with_boundary_gradient()
        pooled = self._replace(is_pooled=is_pooled)
        tuning = builder.adapt_tuning(
            self.tuning, window, pooled.step_sizes, acceptance_sums / np.maximum(proposal_counts, 1)
        )
        adaptation = pooled._replace(
            chains=_rescale_steps(self.chains, builder.compute_scale_reductions(self.tuning, tuning)),
            tuning=tuning,
            autocorrelation_time=builder.estimate_autocorrelation_time(tuning),
        )
        return adaptation, WindowSummary(mean_logp, buffer.values[..., : self.dim], window)


def _rescale_steps(chains: np.ndarray, reductions: np.ndarray) -> np.ndarray:
    """Raise step sizes that were small only because the previous metric overestimated a scale."""
    is_reduced = reductions > MIN_SCALE_REDUCTION
    if not is_reduced.any():
        return chains
    steps = chains["step"]
    rescaled = np.clip(steps * reductions, None, np.maximum(steps, MAX_RESCALED_STEP))
    chains = chains.copy()
    chains["step"] = np.where(is_reduced, rescaled, steps)
    return chains
