"""Reflection of a trajectory at a support boundary. It preserves energy, volume and reversibility."""

from samplers.estimation.metric import FULL, apply_metric
from samplers.kernel.layout import BOUNCES, Block, dot
from samplers.proposals.trajectory_layout import BOUNDS, locate_vectors
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Lanes, Mask, as_doubles, splat, to_bitmask, where

# One step may reflect off both bounds of each coordinate, and this many times more.
EXTRA_REFLECTIONS = 10


@jit_helper
def _compute_impulse(block: Block, metric: Doubles, lanes: Mask) -> Lanes:
    """Return the multiple of the normal vector that reflects the momentum. It overwrites the velocity."""
    dim = block.dim
    vectors = locate_vectors(block.work, dim)
    projection = dot(vectors.normal, vectors.velocity, dim)
    apply_metric(metric, dim, FULL, vectors.normal, vectors.velocity)
    block.report[BOUNCES] += where(lanes, 1, 0)
    return where(lanes, -2 * projection / dot(vectors.normal, vectors.velocity, dim), 0)


@jit_helper
def compute_reflecting_kick(block: Block, metric: Doubles, lanes: Mask) -> Lanes:
    """Return the kick that reverses a step that ended outside the support, where the gradient holds a normal."""
    normal = locate_vectors(block.work, block.dim).normal
    for i in range(block.dim):
        normal[i] = metric[i] * block.proposed.gradient[i]
    return _compute_impulse(block, metric, lanes)


@jit_helper
def drift_within_bounds(block: Block, metric: Doubles, lanes: Mask, step_size: Lanes) -> Mask:
    """Drift for one step, reflecting at the bounds of the coordinates. Return where that took too many reflections."""
    dim = block.dim
    x = block.proposed.x
    lower = as_doubles(int(block.context[BOUNDS]))
    upper = lower + dim
    vectors = locate_vectors(block.work, dim)
    remaining = splat(1)  # as a fraction of the step, like `fraction`
    for _ in range(EXTRA_REFLECTIONS + 2 * dim):
        fraction = remaining
        hit_coordinate = splat(-1)
        for i in range(dim):
            displacement = step_size * metric[i] * vectors.velocity[i]
            fraction_to_bound = (where(displacement > 0, upper[i], lower[i]) - x[i]) / displacement
            is_earliest = (fraction_to_bound < fraction) & (abs(displacement) > 0)
            fraction = where(is_earliest, fraction_to_bound, fraction)
            hit_coordinate = where(is_earliest, i, hit_coordinate)
        for i in range(dim):
            x[i] = where(lanes, x[i] + fraction * step_size * metric[i] * vectors.velocity[i], x[i])
            vectors.normal[i] = where(abs(hit_coordinate - i) <= 0, 1, 0)
        lanes &= hit_coordinate >= 0
        remaining -= fraction
        if not to_bitmask(lanes):
            break
        impulse = _compute_impulse(block, metric, lanes)
        for i in range(dim):
            vectors.momentum[i] += impulse * vectors.normal[i]
        apply_metric(metric, dim, FULL, vectors.momentum, vectors.velocity)
    return lanes
