"""Measuring the mode around a point, with a block of pilot chains that start there and tune their own kernel."""

import math
from typing import NamedTuple

import numpy as np

from samplers.estimation.blas import limit_blas_threads
from samplers.estimation.metric import Metric
from samplers.simd.vector import LANES
from samplers.warmup.adaptation import Adaptation, WindowSummary
from samplers.warmup.approach import AuxiliaryRun
from samplers.warmup.context import ProposalKind, WarmupContext

MAX_PILOT_APPROACH = 400
"""In multiples of `Adaptation.unit`."""
MAX_SCALE_RATIO = 3
"""Gradients may suggest any width, so a scale is limited to this multiple of the draws' standard deviation."""
MODE_RADIUS = 4
"""In standard deviations of each coordinate."""
LOGP_MARGIN = 3
LOGP_MARGIN_PER_ROOT_DIM = 2
"""A chain in a mode is within about 3 standard deviations, each sqrt(dim / 2), of the mode's mean log density."""


class LocalMode(NamedTuple):
    """The region that pilot chains reached."""

    x: np.ndarray
    gradient: np.ndarray
    logp: float
    """`x`, `gradient` and `logp` are the last state of the median chain."""
    mean_logp: float
    log_mass: float
    """The mean log density plus the log volume."""
    is_stationary: bool
    median: np.ndarray
    std: np.ndarray

    def contains_chain(self, chain: np.ndarray) -> bool:
        """Whether `chain` is among the pilot chains, so that it needs no pilot run of its own."""
        logp_margin = LOGP_MARGIN + LOGP_MARGIN_PER_ROOT_DIM * math.sqrt(len(self.x))
        has_similar_logp = abs(chain["logp"] - self.mean_logp) < logp_margin
        is_near = np.all(np.abs(chain["x"] - self.median) <= MODE_RADIUS * self.std)
        return bool(self.is_stationary and has_similar_logp and is_near)


def initialize_pilot_run(context: WarmupContext, chain: np.ndarray, kind: ProposalKind) -> AuxiliaryRun:
    seed = np.random.SeedSequence(chain["stream"].tolist())
    x = np.tile(chain["x"], (LANES, 1))
    chains = context.get_builder(kind).make_chains(x, chain["logp"], chain["gradient"], seed)
    chains["excluded_logp"] = chain["excluded_logp"]
    return AuxiliaryRun.initialize(Adaptation.initialize(context, kind, chains), MAX_PILOT_APPROACH)


def measure_mode(run: AuxiliaryRun, summary: WindowSummary) -> LocalMode:
    """Estimate the mode from a finished `run` and the `summary` of its last window."""
    mean_logp, paths, window = summary
    index = np.argsort(mean_logp)[LANES // 2]
    chain = run.adaptation.chains[index]
    with limit_blas_threads():
        metric = Metric.fit(window.x, window.gradient, np.ones(run.adaptation.dim), window.effective_size)
        max_scales = np.where(window.std > 0, MAX_SCALE_RATIO * paths.std(axis=(0, 1)), metric.scales)
        limited_metric = metric._replace(scales=np.minimum(metric.scales, max_scales))
        log_volume = min(limited_metric.compute_log_volume(), np.log(max_scales).sum())
    return LocalMode(
        x=chain["x"].copy(),
        gradient=chain["gradient"].copy(),
        logp=chain["logp"],
        mean_logp=mean_logp[index],
        log_mass=mean_logp[index] + log_volume,
        is_stationary=run.approach.is_stationary,
        median=np.median(paths, axis=(0, 1)),
        std=np.median(paths.std(axis=1), axis=0),
    )


def run_pilot_chains(context: WarmupContext, chain: np.ndarray) -> tuple[LocalMode, WindowSummary]:
    """Complete a pilot run from `chain`, outside warm-up. Return the mode and the last window."""
    run = initialize_pilot_run(context, chain, ProposalKind.PILOT)
    summary = None
    while summary is None:
        run, summary = run.update(context)
    return measure_mode(run, summary), summary
