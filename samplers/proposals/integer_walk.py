"""A random walk on the integers. It has no settings."""

from dataclasses import dataclass

import numpy as np

from samplers.kernel.layout import Block, evaluate_proposed
from samplers.proposals.base import Move, MoveSpec, ParameterSpace, SingleProposal, compile_coupling, compile_proposal
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Lanes, Rows, draw_uniform, exp, floor, log, where

SIGN, MAGNITUDE, UNIFORM_COUNT = range(3)  # the noise

TARGET_ACCEPTANCE = 0.35
MIN_SCALE = 0.2
"""Below this nearly every jump is 1, and a coordinate that seldom moves would drive the scale to zero."""
SHARED_JUMP_PROBABILITY = 0.25
"""With reflection alone, two adjacent chains could exchange their values for ever."""


@jit_helper
def _get_scale(block: Block) -> Lanes:
    return where(block.step[0] < MIN_SCALE, MIN_SCALE, block.step[0])


@jit_helper
def _compute_jump(block: Block) -> Lanes:
    """Transform the noise to an integer j, not 0, with probability proportional to exp(-|j| / scale)."""
    return where(block.noise[SIGN] < 0.5, -1, 1) * (1 + floor(-_get_scale(block) * log(block.noise[MAGNITUDE])))


def propose(block: Block, settings: Doubles) -> None:
    block.step[0] = _get_scale(block)
    block.proposed.x[0] += _compute_jump(block)
    evaluate_proposed(block, block.active[0] > 0)


def couple(x: Block, y: Block, settings: Doubles, meets: Rows) -> None:
    """Apply a reflection-maximal coupling, or sometimes share the jump."""
    jump = _compute_jump(x)
    scale = _get_scale(x)
    meeting_jump = jump + x.current.x[0] - y.current.x[0]
    can_meet = (abs(meeting_jump) > 0) & (scale * log(draw_uniform(x.stream)) <= abs(jump) - abs(meeting_jump))
    coupled_jump = where(can_meet, meeting_jump, -jump)
    y_jump = where(draw_uniform(x.stream) < SHARED_JUMP_PROBABILITY, jump, coupled_jump)
    y.noise[SIGN] = where(y_jump < 0, 0, 1)
    y.noise[MAGNITUDE] = exp((0.5 - abs(y_jump)) / scale)


@dataclass(frozen=True, eq=False, repr=False)
class IntegerWalk(SingleProposal):
    """Geometric jumps of each integer in turn, whose mean length is learnt in warm-up.

    Parameters
    ----------
    on
        The names of the parameters to change; by default all that are integers.
    """

    @property
    def is_symmetric(self) -> bool:
        return True

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        return [MoveSpec(self, coordinate) for coordinate in self.select_coordinates(space, space.is_integer)[:, None]]

    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, float]:
        move = Move(
            compile_proposal(propose),
            np.empty(0),
            normal_count=0,
            uniform_count=UNIFORM_COUNT,
            work_rows=0,
            target_acceptance=TARGET_ACCEPTANCE,
        )
        return move, 1 + x.std()

    def get_coupling_address(self) -> int:
        return compile_coupling(couple)
