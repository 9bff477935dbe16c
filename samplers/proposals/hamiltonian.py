"""Hamiltonian trajectories (Duane et al. 1987; Neal 2011) of a length that is learnt in warm-up."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from samplers.estimation.metric import (
    INVERSE_ROOT,
    ROOT,
    Metric,
    apply_metric,
    get_packed_length,
    read_packed_length,
    validate_metric,
)
from samplers.estimation.window import Window
from samplers.kernel.coupling import couple_by_reflection
from samplers.kernel.layout import DIVERGING, STATISTICS, STEP_SIZE, Block, copy_where, count_point_rows, dot
from samplers.kernel.target import EntryPoint
from samplers.kernel.validation import read_integer
from samplers.proposals import funnels
from samplers.proposals.base import (
    Move,
    MoveSpec,
    ParameterSpace,
    SingleProposal,
    SubsetProposal,
    compile_coupling,
    compile_proposal,
)
from samplers.proposals.integrators import DIVERGENCE_THRESHOLD, integrate_leapfrog, is_error_above, reset_trajectory
from samplers.proposals.trajectory_layout import count_work_rows, locate_vectors
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Lanes, Mask, Rows, exp, splat, to_bitmask, where

DURATION, STEP_COUNT, RETRY, METRIC = range(4)  # the settings, which end with any packed funnels
SINGLE_STEP, SHRINK, JITTER, FUNNEL_NOISE = range(4)  # the uniform noise, after a normal for each coordinate

SINGLE_STEP_PROBABILITY = 0.1
"""Trajectories of one step are Langevin proposals, which let two coupled chains meet exactly."""
MAX_MEETING_DISTANCE = 3.0
"""Chains try to meet from this many steps' distance. From further, the attempt would only separate them."""
SHRINK_PROBABILITY = 0.1
MAX_LOG_SHRINKAGE = 2.5
"""Occasional small steps let a chain leave a stiff region, where the usual step is always rejected."""
MAX_JITTER = 0.5
"""Steps are shortened by up to this fraction, so that no direction of the target resonates with the trajectory."""
RETRY_THRESHOLD = 10.0
REFINEMENT = 4
"""A trajectory with that energy error is retried, with steps this many times smaller (delayed rejection)."""
FUNNEL_RETRIES = 5
"""The number of retries in an exact funnel. In other funnels they would only hide the divergences."""
INITIAL_STEPS = 3
MAX_WARMUP_STEPS = 256
MAX_STEPS = 1024
"""These bound the cost of one trajectory before, during and after adaptation."""
INITIAL_STEP_FACTOR = 0.5
"""The first step size is this fraction of dim^(-1/4), which is the optimal scaling for a normal target."""
LANGEVIN_AUTOCORRELATION_FACTOR = 2
"""With single steps, the autocorrelation time is about this multiple of the cube root of the dimension."""

# A target that is not normal does better with longer and more accurate trajectories.
BASE_ACCEPTANCE = 0.8
EXTRA_ACCEPTANCE = 0.1
EXTRA_DURATION = 0.75
MAX_UNEXPLAINED_GRADIENT = 0.4
"""Non-Gaussianity is 1 once a linear gradient leaves this fraction of the variance unexplained in some coordinate."""
MIN_FUNNEL_NON_GAUSSIANITY = 0.25
"""A target that is closer to normal is not searched for funnels."""
POWER_ITERATIONS = 8
"""Enough to separate a direction that is much wider than the others, which is the only case that matters."""

_NO_PENALTY = EntryPoint(dim=0, function=0, data=0, scratch_rows=0)


@jit_helper
def _choose_steps(block: Block, settings: Doubles) -> tuple[Lanes, Lanes]:
    """Return the step size and the step count of this trajectory, from the uniform noise."""
    uniforms = block.noise + block.dim
    shrunk = exp(-MAX_LOG_SHRINKAGE * uniforms[JITTER])
    jittered = 1 - MAX_JITTER * uniforms[JITTER]
    step_size = block.step[0] * where(uniforms[SHRINK] < SHRINK_PROBABILITY, shrunk, jittered)
    step_count = where(uniforms[SINGLE_STEP] < SINGLE_STEP_PROBABILITY, 1, settings[STEP_COUNT])
    return step_size, step_count


@jit_helper
def _refine_steps(attempt: int, step_size: Lanes, step_count: Lanes) -> tuple[Lanes, Lanes]:
    """The first retry has the duration of attempt 0. Later ones are shorter, for the small scales of a funnel."""
    return step_size / REFINEMENT**attempt, step_count * (REFINEMENT if attempt == 1 else 1)


@jit_helper
def _reject_irreversible_retry(block: Block, metric: Doubles, lanes: Mask, step_size: Lanes, step_count: Lanes) -> None:
    """A retry is reversible only if the reverse trajectory is also unstable with an earlier attempt's steps."""
    start = block.current
    end = block.proposed
    vectors = locate_vectors(block.work, block.dim)
    kinetic = end.auxiliary[0]
    all_lanes = splat(1) > 0
    lanes &= kinetic - end.logp[0] < start.auxiliary[0] - start.logp[0] + DIVERGENCE_THRESHOLD
    copy_where(all_lanes, end.x, block.saved_point, count_point_rows(block.size))
    copy_where(all_lanes, vectors.momentum, vectors.saved_momentum, block.dim)
    reverse_error = integrate_leapfrog(block, metric, lanes, -step_size, step_count)
    end.auxiliary[0] = where(lanes & ~is_error_above(block, reverse_error, RETRY_THRESHOLD), math.inf, kinetic)
    copy_where(all_lanes, block.saved_point, end.x, count_point_rows(block.size))
    copy_where(all_lanes, vectors.saved_momentum, vectors.momentum, block.dim)


def propose(block: Block, settings: Doubles) -> None:
    metric = settings + METRIC
    max_retries = int(settings[RETRY])
    is_pending = block.active[0] > 0
    step_size, step_count = _choose_steps(block, settings)
    packed_funnels = metric + get_packed_length(metric, block.dim)
    if max_retries and packed_funnels[funnels.COUNT]:  # in warm-up, draws at small scales would bias the metric
        # Two coupled chains may be about to meet on a single step, so no rescaling precedes one.
        uniforms = block.noise + (block.dim + FUNNEL_NOISE)
        funnels.rescale_group(block, packed_funnels, is_pending & (step_count > 1), uniforms)
        if packed_funnels[funnels.IS_EXACT]:
            max_retries = FUNNEL_RETRIES
    block.current.auxiliary[0] = 0.5 * dot(block.noise, block.noise, block.dim)
    block.report[STEP_SIZE] = step_size

    last_attempt = splat(0)
    attempt = 0
    for attempt in range(1 + max_retries):
        refined_size, refined_count = _refine_steps(attempt, step_size, step_count)
        reset_trajectory(block, metric, is_pending)
        energy_error = integrate_leapfrog(block, metric, is_pending, refined_size, refined_count)
        is_divergent = is_error_above(block, energy_error, DIVERGENCE_THRESHOLD)
        block.report[DIVERGING] = where(is_pending, where(is_divergent, 1, 0), block.report[DIVERGING])
        last_attempt = where(is_pending, attempt, last_attempt)
        is_pending &= is_error_above(block, energy_error, RETRY_THRESHOLD)
        if not to_bitmask(is_pending):
            break
    for earlier in range(attempt):
        refined_size, refined_count = _refine_steps(earlier, step_size, step_count)
        _reject_irreversible_retry(block, metric, last_attempt > earlier, refined_size, refined_count)


def couple(x: Block, y: Block, settings: Doubles, meets: Rows) -> None:
    """A shared momentum contracts two chains. A single step is a normal proposal, on which close chains can meet."""
    dim = x.dim
    metric = settings + METRIC
    step_size, step_count = _choose_steps(x, settings)
    scaled_difference = x.work
    scaled_drift = x.work + dim
    difference = y.work
    drift = y.work + dim
    for i in range(dim):
        scaled_difference[i] = (x.current.x[i] - y.current.x[i]) / (step_size * metric[i])
        scaled_drift[i] = 0.5 * step_size * metric[i] * (x.current.gradient[i] - y.current.gradient[i])
    apply_metric(metric, dim, INVERSE_ROOT, scaled_difference, difference)
    apply_metric(metric, dim, ROOT, scaled_drift, drift)
    for i in range(dim):
        difference[i] += drift[i]
    is_close = dot(difference, difference, dim) < MAX_MEETING_DISTANCE**2
    couple_by_reflection(x, y, difference, (step_count <= 1) & is_close, meets)


def _pack_settings(duration: float, step_count: int, metric: Metric, packed_funnels: np.ndarray) -> np.ndarray:
    """Retries are off, since in warm-up they would hide a step size that is too large."""
    return np.concatenate([[duration, step_count, False], metric.pack(), packed_funnels])


def _count_steps(duration: float, step_size: float) -> int:
    return math.ceil(min(duration / step_size, MAX_STEPS))


def _measure_non_gaussianity(x: np.ndarray, gradient: np.ndarray) -> float:
    """Return a value from 0, where the whitened `gradient` is proportional to `x`, to 1."""
    x_squares = np.einsum("ij,ij->j", x, x)
    products = np.einsum("ij,ij->j", x, gradient)
    gradient_squares = np.einsum("ij,ij->j", gradient, gradient)
    unexplained = 1 - np.nan_to_num(products**2 / (x_squares * gradient_squares)).min()
    return float(np.clip(1 / MAX_UNEXPLAINED_GRADIENT * unexplained, 0, 1))


def _estimate_largest_scale(x: np.ndarray) -> float:
    """Return the standard deviation of the centred rows of `x` along their widest direction, and at least 1.

    The direction is found on one half of the rows and measured on the other, or noise would inflate the result.
    """
    variances = [1.0]
    for training, held_out in itertools.permutations(np.split(x, [len(x) // 2])):
        direction = np.einsum("ij,ij->j", training, training)
        training = training / (math.sqrt(direction.sum()) or 1.0)  # so that its powers stay in range
        for _ in range(POWER_ITERATIONS):
            direction = training @ direction @ training
        direction /= np.linalg.norm(direction) or 1.0
        variances.append(np.mean((held_out @ direction) ** 2))
    return math.sqrt(np.nanmax(variances))


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(SingleProposal):
    """The move of `Hamiltonian` and `Langevin`, with the options and the facts about a target that are not public."""

    target_accept: float | None = None
    max_warmup_steps: int = MAX_WARMUP_STEPS
    is_single_step: bool = False
    # `bind_target` sets the remaining fields.
    bounds: np.ndarray | None = None
    """The (2, dim) bounds of the move's coordinates, if any is finite."""
    parameter_ranges: tuple[range, ...] = ()
    """The move's coordinates, grouped by parameter."""
    penalty_depth: EntryPoint = _NO_PENALTY

    @property
    def needs_gradient(self) -> bool:
        return True

    @property
    def statistics(self) -> tuple[str, ...]:
        return tuple(STATISTICS)

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        return [self.bind_target(space, self.select_coordinates(space, ~space.is_integer))]

    def bind_target(self, space: ParameterSpace, coordinates: np.ndarray) -> MoveSpec:
        """Return a move on `coordinates` by a copy of this proposal that is specific to the target of `space`."""
        target = space.target
        bounds = np.ascontiguousarray(target.bounds[:, coordinates])
        edges = np.flatnonzero(np.diff(space.parameter_indices[coordinates], prepend=-1, append=-1))
        bound_proposal = replace(
            self,
            bounds=bounds if np.isfinite(bounds).any() else None,
            parameter_ranges=tuple(itertools.starmap(range, itertools.pairwise(edges))),
            penalty_depth=target.penalty_depth.entry_point if target.penalty_depth else _NO_PENALTY,
        )
        return MoveSpec(bound_proposal, coordinates)

    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, np.ndarray]:
        dim = x.shape[1]
        curvatures = 1 + np.abs(gradient)  # a first estimate, which is of the right order for a normal target
        scales = np.exp(-0.5 * np.log(curvatures).mean(axis=0))
        step_count = 1 if self.is_single_step else INITIAL_STEPS
        bounds_address = 0 if self.bounds is None else self.bounds.ctypes.data
        move = Move(
            compile_proposal(propose),
            _pack_settings(math.inf, step_count, Metric.from_scales(scales), funnels.pack_funnels([])),
            normal_count=dim,
            uniform_count=FUNNEL_NOISE + funnels.UNIFORM_COUNT,
            work_rows=count_work_rows(dim, self.penalty_depth),
            target_acceptance=self.target_accept or BASE_ACCEPTANCE,
            context=(bounds_address, self.penalty_depth.function, self.penalty_depth.data),
        )
        return move, INITIAL_STEP_FACTOR * dim**-0.25 / np.maximum(1, (np.sqrt(curvatures) * scales).max(axis=1))

    def adapt_move(self, move: Move, window: Window, step_size: float) -> Move:
        assert window.gradient is not None
        dim = window.x.shape[1]
        fallback = window.clip_scales(self.get_scales(move, dim))
        metric = Metric.fit(window.x, window.gradient, fallback, window.effective_size)
        x = metric.whiten(window.x)
        non_gaussianity = _measure_non_gaussianity(x, metric.whiten_gradient(window.gradient))

        # A quarter of the slowest oscillation takes a normal target to an independent point.
        quarter_period = math.pi / 2 * _estimate_largest_scale(x)
        duration = quarter_period * (1 + EXTRA_DURATION * non_gaussianity) / (1 - MAX_JITTER / 2)
        max_steps = 1 if self.is_single_step else min(2 * move.settings[STEP_COUNT], self.max_warmup_steps)
        step_count = min(_count_steps(duration, step_size), max_steps)

        if window.effective_size < funnels.MIN_EFFECTIVE_SIZE:
            packed_funnels = move.settings[METRIC + get_packed_length(move.settings[METRIC:], dim) :]
        elif non_gaussianity > MIN_FUNNEL_NON_GAUSSIANITY:
            packed_funnels = funnels.pack_funnels(funnels.find_funnels(window, self.parameter_ranges))
        else:
            packed_funnels = funnels.pack_funnels([])
        return move._replace(
            settings=_pack_settings(duration, step_count, metric, packed_funnels),
            target_acceptance=self.target_accept or BASE_ACCEPTANCE + EXTRA_ACCEPTANCE * non_gaussianity,
        )

    def freeze_move(self, move: Move, step_size: float) -> tuple[Move, float]:
        settings = move.settings.copy()
        settings[RETRY] = True  # for a single step too, or an ordinary step into a light tail would be a divergence
        if not self.is_single_step and math.isfinite(settings[DURATION]):
            settings[STEP_COUNT] = _count_steps(settings[DURATION], step_size)
            step_size = min(step_size, settings[DURATION] / settings[STEP_COUNT])
        return move._replace(settings=settings), step_size

    def validate_settings(self, settings: np.ndarray, initial_settings: np.ndarray, dim: int) -> None:
        read_integer(settings, STEP_COUNT, "leapfrog step count", 1, MAX_STEPS)
        read_integer(settings, RETRY, "retry flag", 0, 1)
        metric_stop = METRIC + read_packed_length(settings[METRIC:], dim)
        validate_metric(settings[METRIC:metric_stop], dim)
        if len(settings) > metric_stop:
            funnels.validate_funnels(settings[metric_stop:], dim)

    def get_scales(self, move: Move, dim: int) -> np.ndarray:
        return move.settings[METRIC : METRIC + dim]

    def get_coupling_address(self) -> int:
        return compile_coupling(couple)

    def estimate_autocorrelation_time(self, dim: int, acceptance_rate: float) -> float:
        return LANGEVIN_AUTOCORRELATION_FACTOR * dim ** (1 / 3) if self.is_single_step else 1


@dataclass(frozen=True, eq=False, repr=False)
class Hamiltonian(SubsetProposal):
    """Hamiltonian Monte Carlo, whose metric, step size and trajectory length are learnt in warm-up.

    Parameters
    ----------
    target_accept
        The mean acceptance rate that warm-up aims for. By default it is 0.8 for a posterior that is nearly normal,
        and up to 0.9 for others. In either case warm-up raises it if trajectories diverge.
    on
        The names of the parameters to change; by default all that are continuous.
    """

    target_accept: float | None = None

    def __post_init__(self) -> None:
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, got {self.target_accept!r}")

    @property
    def needs_gradient(self) -> bool:
        return True

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        coordinates = self.select_coordinates(space, ~space.is_integer)
        return [Trajectory(self.target_accept).bind_target(space, coordinates)]
