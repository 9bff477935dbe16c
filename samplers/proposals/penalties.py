"""Reflection where a condition lowers the log density by a finite penalty, such as -1e6.

The accept rule always sees the true log density. A trajectory treats a penalised point as outside the support only if
its log density is at or below a threshold that the trajectory's own energy sets. So a penalty that is not far below the
posterior is crossed like any other discontinuity. The reverse trajectory has a slightly different threshold, and a
proposal is rejected unless the two thresholds classify all its points alike.
"""

import math

from samplers.kernel.layout import Block, copy_where
from samplers.proposals.trajectory_layout import DEPTH_DATA, DEPTH_FUNCTION, locate_depth_call, locate_vectors
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Lanes, Mask, Rows, as_doubles, call_address, to_bitmask, where

ENERGY_MARGIN = 20.0
"""A stable trajectory's log density never falls this far below minus its initial energy."""


@jit_helper
def _get_target_index(block: Block, index: int) -> int:
    return int(as_doubles(block.order)[index]) if block.order else index


@jit_helper
def _evaluate_depth(block: Block, lanes: Mask) -> tuple[Mask, Rows]:
    """Return where the proposed point is penalised, and the boundary's normal in the target's order."""
    rows = locate_depth_call(locate_vectors(block.work, block.dim).depth_call, block.size)
    for i in range(block.size):
        rows.x[_get_target_index(block, i)] = block.proposed.x[i]
    arguments = int(block.context[DEPTH_DATA]), rows.x, rows.scratch, to_bitmask(lanes), rows.failed
    call_address(int(block.context[DEPTH_FUNCTION]), arguments)
    return rows.logp[0] > 0, rows.gradient


@jit_helper
def compute_threshold(block: Block, lanes: Mask) -> Lanes:
    """Return the threshold of a trajectory from the proposed point. One from a penalised point does not reflect."""
    point = block.proposed
    threshold = where(block.is_climbing[0] > 0, math.inf, point.logp[0] - point.auxiliary[0] - ENERGY_MARGIN)
    is_penalized, _ = _evaluate_depth(block, lanes)
    return where(is_penalized, -math.inf, threshold)


@jit_helper
def exclude_penalized(block: Block, lanes: Mask) -> None:
    """Where the proposed point is penalised, set its log density to -inf and its gradient to the boundary's normal."""
    is_penalized, normal = _evaluate_depth(block, lanes)
    is_penalized &= lanes
    for i in range(block.size):
        copy_where(is_penalized, normal + _get_target_index(block, i), block.proposed.gradient + i, 1)
    block.proposed.logp[0] = where(is_penalized, -math.inf, block.proposed.logp[0])


@jit_helper
def reject_if_irreversible(block: Block, lanes: Mask, highest_below: Lanes, lowest_above: Lanes) -> None:
    """Reject unless the reverse threshold also separates the two log densities nearest the trajectory's own.

    A climbing chain need not be reversible.
    """
    threshold = compute_threshold(block, lanes)
    is_irreversible = lanes & (block.is_climbing[0] <= 0) & ((highest_below > threshold) | (lowest_above <= threshold))
    block.proposed.auxiliary[0] = where(is_irreversible, math.inf, block.proposed.auxiliary[0])
