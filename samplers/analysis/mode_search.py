"""Searching for modes that a run has missed: search chains from wide starts, and pilot chains where they end."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from samplers.estimation.blas import limit_blas_threads
from samplers.estimation.metric import Metric
from samplers.kernel.target import Target
from samplers.proposals.base import ParameterSpace
from samplers.proposals.default import choose_default_proposal
from samplers.proposals.kernel_builder import KernelBuilder
from samplers.runtime.engine import Engine
from samplers.warmup.adaptation import SHORT_WINDOW, Adaptation, WindowSummary
from samplers.warmup.context import ProposalKind, WarmupContext
from samplers.warmup.pilot_chains import LocalMode, run_pilot_chains

START_WIDTHS = (3, 10, 30, 100)
"""Search chains start around the draws at these multiples of their scales, two opposite pairs at each."""
MAX_WINDOWS = 15
MAX_EVALUATIONS = 600
"""The density evaluations allowed for each search chain, in multiples of `Adaptation.unit`."""
MAX_PILOT_RUNS = 4
MAX_ZEROED_COORDINATES = 7
RANDOM_SIGN_START_COUNT = 3
UNIFORM_START_COUNT = 8
UNIFORM_START_RADIUS = 2
NORMAL_START_COUNT = 4
NORMAL_START_STD = 10
"""The uniform and normal starts are centred on the origin, independently of the draws."""
CANDIDATE_COUNT = 2000
MAX_CANDIDATE_VALUES = 2**22
"""It bounds the memory of the random candidates in many dimensions."""
MAX_HALVINGS = 30
MAX_START_DEPTH = 1e8
"""A start whose log density is further than this below the draws is moved halfway to them, repeatedly."""
COVERED_QUANTILE = 0.98
"""A region covers log densities up to this quantile, so that a brief visit to a spike does not cover it."""
MAX_LOG_MASS_DEFICIT = 20
"""A search chain is negligible if its approximate log mass is below the covered region's by this plus `dim`."""
ASSUMED_AUTOCORRELATION_TIME = 4
"""It converts a number of draws to the effective size that regularises a region's metric."""
LOGP_RANGE_WIDTH = 3
"""A new mode covers log densities within this multiple of sqrt(dim) of its mean, about 4 standard deviations."""


class Region(NamedTuple):
    """The range of positions and log densities that a set of draws covers."""

    mean: np.ndarray
    metric: Metric
    whitened: np.ndarray
    min_logp: float
    max_logp: float

    @classmethod
    def from_draws(cls, x: np.ndarray, logp: np.ndarray) -> Self:
        mean = x.mean(axis=0)
        metric = Metric.fit(x - mean, None, np.ones(len(mean)), len(x) / ASSUMED_AUTOCORRELATION_TIME)
        return cls(mean, metric, metric.whiten(x - mean), logp.min(), np.quantile(logp, COVERED_QUANTILE))

    def is_outside(self, paths: np.ndarray, logp: np.ndarray) -> np.ndarray:
        """Whether each of the (chain, draw, coordinate) `paths` is beyond the draws, in position or in log density.

        A path's first half gives the direction and its second half is measured. Otherwise, in many dimensions, every
        path would seem far along its own direction.
        """
        early, late = (self.metric.whiten(half.mean(axis=1) - self.mean) for half in np.array_split(paths, 2, axis=1))
        is_far = np.sum(early * late, axis=1) > (self.whitened @ early.T).max(axis=0)
        return is_far | (logp < self.min_logp) | (logp > self.max_logp)

    def attracts_paths(self, paths: np.ndarray, target: Target) -> bool:
        """Whether most of `paths` end in this region."""
        ends = paths[:, -SHORT_WINDOW:]
        logp = target(ends[:, -1])[0]
        with limit_blas_threads():
            return self.is_outside(ends, logp).mean() < 0.5


class Mode(NamedTuple):
    x: np.ndarray
    """A typical point of the mode."""
    log_odds: float
    """The log of its estimated mass over that of the region that the run covers."""


def find_missed_modes(
    engine: Engine,
    sample_paths: Callable[[np.ndarray], np.ndarray],
    space: ParameterSpace,
    x: np.ndarray,
    logp: np.ndarray,
    extra_starts: np.ndarray,
    seed: np.random.SeedSequence,
) -> list[Mode]:
    """Return the modes outside the draws `x`, in order of decreasing mass.

    `sample_paths` gives the (chain, draw, coordinate) paths of the run's kernel from some points. The flow out of a
    region equals the flow into it, so one that this kernel soon leaves and the run never entered has little mass.
    """
    with limit_blas_threads():
        covered = Region.from_draws(x, logp)
    points = _generate_starts(space, covered, extra_starts, np.random.default_rng(*seed.spawn(1)))
    points, start_logp, gradient = _move_into_support(space, covered, points)
    if not len(points):
        return []
    builder = KernelBuilder(choose_default_proposal(space, is_local=True), space)
    context = WarmupContext(engine, builder)
    chains = builder.make_chains(points, start_logp, gradient, *seed.spawn(1))
    chains, summary, is_outside = _run_search_chains(context, covered, chains)
    modes = [
        mode
        for mode, last_points in _measure_new_modes(context, covered, chains, summary, is_outside)
        if not covered.attracts_paths(sample_paths(last_points), engine.target)
    ]
    if not modes:
        return []
    median_point = x[[np.argsort(logp)[len(x) // 2]]]
    (median_chain,) = builder.make_chains(median_point, *engine.target(median_point), *seed.spawn(1))
    reference_mode, _ = run_pilot_chains(context, median_chain)
    missed_modes = [Mode(mode.x, mode.log_mass - reference_mode.log_mass) for mode in modes]
    return sorted(missed_modes, key=lambda mode: -mode.log_odds)


def _generate_starts(
    space: ParameterSpace, covered: Region, extra_starts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    dim = space.target.dim
    mean = covered.mean
    scales = covered.metric.scales

    def draw_normals(count: int) -> np.ndarray:
        return rng.standard_normal((count, dim))

    signs = np.vstack([-np.ones(dim), np.sign(draw_normals(RANDOM_SIGN_START_COUNT))])
    offsets = np.repeat(START_WIDTHS, 2)[:, None] * draw_normals(2 * len(START_WIDTHS))
    dispersed = mean + scales * np.vstack([offsets, -offsets])
    # A prior may have a spike at zero, for every coordinate or for one.
    zeroed = mean * (np.arange(dim) != rng.permutation(dim)[:MAX_ZEROED_COORDINATES, None])
    # A narrow spike attracts no distant chain, but one of many random candidates may fall on it.
    candidates = mean + scales * START_WIDTHS[0] * draw_normals(min(CANDIDATE_COUNT, MAX_CANDIDATE_VALUES // dim))
    candidates = np.where(space.is_integer, candidates.round(), candidates)
    best_candidate = candidates[np.nan_to_num(space.target(candidates)[0], nan=-np.inf).argmax()]
    uniform = rng.uniform(-UNIFORM_START_RADIUS, UNIFORM_START_RADIUS, (UNIFORM_START_COUNT, dim))
    normal = NORMAL_START_STD * draw_normals(NORMAL_START_COUNT)
    x = np.vstack([extra_starts, best_candidate, 0 * mean, zeroed, dispersed, signs * mean, uniform, normal])
    return np.where(space.is_integer, x.round(), x)


def _move_into_support(
    space: ParameterSpace, covered: Region, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move invalid starts in `x` towards `covered`. Return the valid rows, with their log densities and gradients."""
    rounded_mean = covered.mean.round()
    logp, gradient = space.target(x)
    for _ in range(MAX_HALVINGS):
        is_finite = np.isfinite(logp) & np.isfinite(gradient).all(axis=1)
        is_invalid = ~is_finite | (logp <= covered.min_logp - MAX_START_DEPTH)
        if not is_invalid.any():
            break
        integer_midpoints = np.trunc((x[is_invalid] - rounded_mean) / 2) + rounded_mean
        x[is_invalid] = np.where(space.is_integer, integer_midpoints, (x[is_invalid] + covered.mean) / 2)
        logp[is_invalid], gradient[is_invalid] = space.target(x[is_invalid])
    return x[~is_invalid], logp[~is_invalid], gradient[~is_invalid]


def _run_search_chains(
    context: WarmupContext, covered: Region, chains: np.ndarray
) -> tuple[np.ndarray, WindowSummary, np.ndarray]:
    """Return the final chains, their last window, and which of them are outside `covered`."""
    search = Adaptation.initialize(context, ProposalKind.MAIN, chains)
    previous = None
    for _ in range(MAX_WINDOWS):
        search, summary = search.adapt_kernel(context, SHORT_WINDOW * search.unit, is_climbing=True)
        with limit_blas_threads():
            is_outside = covered.is_outside(summary.paths, summary.mean_logp)
        is_stationary = previous is not None and summary.is_stationary_after(previous, context.space.is_integer)
        if is_stationary or not is_outside.any() or search.evaluations > MAX_EVALUATIONS * search.unit:
            break
        previous = summary.moments
    return search.chains, summary, is_outside


def _measure_new_modes(
    context: WarmupContext, covered: Region, chains: np.ndarray, summary: WindowSummary, is_outside: np.ndarray
) -> list[tuple[LocalMode, np.ndarray]]:
    """Run pilot chains from the `chains` of highest mass. Return each new mode with its pilots' last points."""
    dim = context.space.target.dim
    with np.errstate(divide="ignore"):
        log_mass = summary.mean_logp + np.log(summary.paths.std(axis=1) + context.space.is_integer).sum(axis=1)
    covered_log_mass = -np.inf if is_outside.all() else np.median(log_mass[~is_outside])
    is_negligible = log_mass < covered_log_mass - MAX_LOG_MASS_DEFICIT - dim
    is_pending = is_outside.copy()
    logp_range = LOGP_RANGE_WIDTH * np.sqrt(dim) * np.array([-1, 1])
    regions = [covered]
    modes = []
    for _ in range(MAX_PILOT_RUNS):
        if not is_pending.any():
            break
        best_index = np.flatnonzero(is_pending)[log_mass[is_pending].argmax()]
        is_pending[best_index] = False
        is_pending &= ~is_negligible  # only now, so that the chain of highest mass always gets a pilot run
        mode, window = run_pilot_chains(context, chains[best_index])
        with limit_blas_threads():
            if all(region.is_outside(window.paths, window.mean_logp).mean() > 0.5 for region in regions):
                modes.append((mode, window.paths[:, -1]))
                regions.append(Region.from_draws(window.paths.reshape(-1, dim), mode.mean_logp + logp_range))
                is_pending &= regions[-1].is_outside(summary.paths, summary.mean_logp)
    return modes
