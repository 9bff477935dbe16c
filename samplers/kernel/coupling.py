"""The reflection coupling, on which most proposals' couplings are built, and the use of streams by any coupling."""

from samplers.kernel.layout import Block, dot
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Lanes, Mask, Rows, draw_uniform, log, where


@jit_helper
def save_streams(stream: Rows) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    return stream[0], stream[1], stream[2], stream[3]


@jit_helper
def restore_other_streams(stream: Rows, saved: tuple[Lanes, Lanes, Lanes, Lanes], lanes: Mask) -> None:
    """Reset `stream` to `saved`, except in `lanes`, so that a pair does not depend on the rest of its block."""
    for i in range(len(saved)):
        stream[i] = where(lanes, stream[i], saved[i])


@jit_helper
def couple_by_reflection(x: Block, y: Block, difference: Rows, lanes: Mask, meets: Rows) -> None:
    """Apply the reflection-maximal coupling of two normal proposals, in `lanes`.

    `difference` is the mean of `x` minus that of `y`, in units of their common noise. As often as possible `y` gets
    the noise that gives it the proposal of `x`, and `meets[0]` is 1. Otherwise it gets the reflected noise.
    """
    projection = dot(difference, x.noise, x.dim)
    squared_distance = dot(difference, difference, x.dim)
    is_shared = log(draw_uniform(x.stream)) <= -projection - 0.5 * squared_distance
    shift = where(is_shared, 1, -2 * projection / squared_distance)
    for i in range(x.dim):
        y.noise[i] = where(lanes, x.noise[i] + shift * difference[i], x.noise[i])
    meets[0] = where(lanes & is_shared, 1, 0)
