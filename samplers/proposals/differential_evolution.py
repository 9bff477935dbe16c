"""Differential evolution from an archive of past draws (ter Braak and Vrugt 2008)."""

import math
from dataclasses import dataclass

import numpy as np

from samplers.estimation.window import Window
from samplers.kernel.layout import Block, evaluate_proposed
from samplers.kernel.validation import read_integer, require_finite_vector
from samplers.proposals.base import Choice, Move, MoveSpec, ParameterSpace, SingleProposal, add_choice, compile_proposal
from samplers.proposals.random_walk import RandomWalk, compute_optimal_acceptance
from samplers.simd.numba_types import Doubles, view_as_doubles, where
from samplers.simd.vector import LANES

COUNT, ARCHIVE = range(2)  # the settings
FIRST_INDEX, SECOND_INDEX, MODE_JUMP, UNIFORM_COUNT = range(4)  # the noise

MAX_ARCHIVE_SIZE = 1000
MODE_JUMP_PROBABILITY = 0.1
"""An unscaled difference between draws from two modes moves a chain from one to the other."""
WALK_PROBABILITY = 0.25
"""Differences alone reach only a lattice. Normal steps reach the rest, and let two coupled chains meet."""
OPTIMAL_SCALE = 2.38
"""For a normal target the best step has this length in standard deviations (Roberts, Gelman and Gilks 1997)."""


def propose(block: Block, settings: Doubles) -> None:
    uniforms = view_as_doubles(block.noise)
    differences = view_as_doubles(block.work)
    for lane in range(LANES):
        first = settings + ARCHIVE + block.dim * int(uniforms[LANES * FIRST_INDEX + lane] * settings[COUNT])
        second = settings + ARCHIVE + block.dim * int(uniforms[LANES * SECOND_INDEX + lane] * settings[COUNT])
        for i in range(block.dim):
            differences[LANES * i + lane] = first[i] - second[i]
    factor = where(block.noise[MODE_JUMP] < MODE_JUMP_PROBABILITY, 1, block.step[0])
    for i in range(block.dim):
        block.proposed.x[i] += factor * block.work[i]
    evaluate_proposed(block, block.active[0] > 0)


def _pack_settings(points: np.ndarray) -> np.ndarray:
    stride = math.ceil(len(points) / MAX_ARCHIVE_SIZE)
    archive = points[::stride]
    return np.r_[len(archive), archive.ravel()]


@dataclass(frozen=True, eq=False, repr=False)
class DifferentialEvolution(SingleProposal):
    """Steps along the difference of two warm-up draws. The archive freezes with warm-up, so chains stay independent.

    One move in four is a `RandomWalk`.

    Parameters
    ----------
    on
        The names of the parameters to change; by default all that are continuous.
    """

    @property
    def is_symmetric(self) -> bool:
        return True

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        branches = [super().list_moves(space), RandomWalk(on=self.on).list_moves(space)]
        return add_choice(Choice(np.array([1 - WALK_PROBABILITY, WALK_PROBABILITY])), branches)

    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, float]:
        dim = x.shape[1]
        points = x if np.ptp(x, axis=0).any() else np.eye(dim + 1, dim)
        move = Move(
            compile_proposal(propose),
            _pack_settings(points),
            normal_count=0,
            uniform_count=UNIFORM_COUNT,
            work_rows=dim,
            target_acceptance=compute_optimal_acceptance(dim),
        )
        return move, OPTIMAL_SCALE / (2 * dim) ** 0.5

    def adapt_move(self, move: Move, window: Window, step_size: float) -> Move:
        return move._replace(settings=_pack_settings(window.positions)) if window.std.any() else move

    def validate_settings(self, settings: np.ndarray, initial_settings: np.ndarray, dim: int) -> None:
        count = read_integer(settings, COUNT, "archive size", 1, len(settings))
        require_finite_vector(settings[ARCHIVE:], count * dim, "archive")
