"""The leapfrog integrator, with reflection at support boundaries and finite penalties."""

import math

from samplers.estimation.metric import FULL, INVERSE_ROOT, add_low_rank_terms, apply_metric
from samplers.kernel.layout import Block, copy_where, count_point_rows, dot, evaluate_proposed
from samplers.proposals import penalties
from samplers.proposals.reflection import compute_reflecting_kick, drift_within_bounds
from samplers.proposals.trajectory_layout import BOUNDS, DEPTH_FUNCTION, locate_vectors
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Lanes, Mask, splat, to_bitmask, where

DIVERGENCE_THRESHOLD = 1000.0
"""A trajectory with this energy error is divergent, as in Stan."""


@jit_helper
def reset_trajectory(block: Block, metric: Doubles, lanes: Mask) -> None:
    """In `lanes`, set the proposed point to the current one, and the momentum from the normal noise."""
    vectors = locate_vectors(block.work, block.dim)
    apply_metric(metric, block.dim, INVERSE_ROOT, block.noise, vectors.velocity)
    copy_where(lanes, vectors.velocity, vectors.momentum, block.dim)
    copy_where(lanes, block.current.x, block.proposed.x, count_point_rows(block.size))
    block.proposed.auxiliary[0] = where(lanes, block.current.auxiliary[0], block.proposed.auxiliary[0])


@jit_helper
def integrate_leapfrog(block: Block, metric: Doubles, lanes: Mask, step_size: Lanes, step_count: Lanes) -> Lanes:
    """Advance `block.proposed` and the momentum by `step_count` steps, and return the energy error.

    A lane stops early once it is certain to be rejected.
    """
    dim = block.dim
    point = block.proposed
    vectors = locate_vectors(block.work, dim)
    momentum = vectors.momentum
    velocity = vectors.velocity
    initial_energy = point.auxiliary[0] - point.logp[0]
    is_abandoned = splat(0) > 0
    has_penalty = block.context[DEPTH_FUNCTION] != 0
    threshold = penalties.compute_threshold(block, lanes) if has_penalty else splat(0)
    highest_below = splat(-math.inf)
    lowest_above = point.logp[0]
    is_moving = lanes
    steps_taken = splat(0)
    kick = where(lanes, 0.5 * step_size, 0)
    while True:
        for i in range(dim):
            momentum[i] = velocity[i] = momentum[i] + kick * metric[i] * point.gradient[i]
        if metric[dim]:
            add_low_rank_terms(metric, dim, FULL, momentum, velocity)
        if not to_bitmask(is_moving):
            break
        if block.context[BOUNDS]:
            is_abandoned |= drift_within_bounds(block, metric, is_moving, step_size)
        else:
            for i in range(dim):
                point.x[i] = where(is_moving, point.x[i] + step_size * metric[i] * velocity[i], point.x[i])
        evaluate_proposed(block, is_moving)
        if has_penalty:
            logp = point.logp[0]
            is_below = is_moving & (logp <= threshold)
            highest_below = where(is_below & (logp > highest_below), logp, highest_below)
            lowest_above = where(is_moving & ~is_below & (logp < lowest_above), logp, lowest_above)
            if to_bitmask(is_below):
                penalties.exclude_penalized(block, is_below)
        steps_taken += where(is_moving, 1, 0)
        kick = where(is_moving, where(steps_taken < step_count, step_size, 0.5 * step_size), 0)
        is_stable = (-point.logp[0] < initial_energy + DIVERGENCE_THRESHOLD) & (point.logp[0] < math.inf)
        is_outside = is_moving & (point.logp[0] <= -math.inf)
        if to_bitmask(is_outside):
            kick = where(is_outside, compute_reflecting_kick(block, metric, is_outside), kick)
            is_stable |= is_outside & (abs(kick) < math.inf)
        is_moving &= (steps_taken < step_count) & is_stable & ~is_abandoned
    point.logp[0] = where(is_abandoned, -math.inf, point.logp[0])
    previous_kinetic = point.auxiliary[0]
    point.auxiliary[0] = 0.5 * dot(momentum, velocity, dim)
    energy_error = point.auxiliary[0] - point.logp[0] - initial_energy
    if has_penalty:
        penalties.reject_if_irreversible(block, lanes, highest_below, lowest_above)
        point.auxiliary[0] = where(lanes, point.auxiliary[0], previous_kinetic)  # keeps other lanes' rejections
    return energy_error


@jit_helper
def is_error_above(block: Block, energy_error: Lanes, threshold: float) -> Mask:
    """Where the integrator has failed. A trajectory that only ended outside the support is an ordinary rejection."""
    return (abs(block.proposed.logp[0]) < math.inf) & ~(abs(energy_error) < threshold)
