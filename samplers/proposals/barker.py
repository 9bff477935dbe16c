"""Barker's proposal (Livingstone and Zanella 2022): the gradient chooses only the sign of each step.

The settings are a packed metric. The noise is a normal and a uniform for each coordinate.
"""

from dataclasses import dataclass

import numpy as np

from samplers.estimation.metric import INVERSE_ROOT, ROOT, Metric, apply_metric, validate_metric
from samplers.estimation.window import Window
from samplers.kernel.coupling import restore_other_streams, save_streams
from samplers.kernel.layout import Block, Point, evaluate_proposed
from samplers.proposals.base import Move, SingleProposal, compile_coupling, compile_proposal
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import (
    Doubles,
    Lanes,
    Rows,
    draw_two_normals,
    draw_uniform,
    expit,
    log,
    softplus,
    to_bitmask,
    where,
)

GRADIENT, SHIFT, TEMPORARY, WORK_VECTORS = range(4)  # the work rows, in vectors of `dim` rows

TARGET_ACCEPTANCE = 0.5
AUTOCORRELATION_FACTOR = 3
"""The autocorrelation time is about this multiple of the cube root of the dimension."""


@jit_helper
def _whiten_gradient(block: Block, point: Point, metric: Doubles) -> Rows:
    """Return the work rows to which it writes the gradient at `point` with respect to the noise."""
    scaled = block.work + TEMPORARY * block.dim
    gradient = block.work + GRADIENT * block.dim
    for i in range(block.dim):
        scaled[i] = block.step[0] * metric[i] * point.gradient[i]
    apply_metric(metric, block.dim, ROOT, scaled, gradient)
    return gradient


@jit_helper
def _choose_sign(normal: Lanes, uniform: Lanes, gradient: Lanes) -> Lanes:
    return where(uniform <= expit(abs(normal) * gradient), abs(normal), -abs(normal))


@jit_helper
def _compute_log_q(z: Lanes, gradient: Lanes) -> Lanes:
    return -0.5 * z * z - softplus(-z * gradient)


def propose(block: Block, metric: Doubles) -> None:
    dim = block.dim
    z = block.noise
    shift = block.work + SHIFT * dim
    gradient = _whiten_gradient(block, block.current, metric)
    for i in range(dim):
        z[i] = _choose_sign(z[i], block.noise[dim + i], gradient[i])
        block.current.auxiliary[0] -= _compute_log_q(z[i], gradient[i])
    apply_metric(metric, dim, ROOT, z, shift)
    for i in range(dim):
        block.proposed.x[i] += block.step[0] * metric[i] * shift[i]
    evaluate_proposed(block, block.active[0] > 0)
    gradient = _whiten_gradient(block, block.proposed, metric)
    for i in range(dim):
        block.proposed.auxiliary[0] -= _compute_log_q(-z[i], gradient[i])


def couple(x: Block, y: Block, metric: Doubles, meets: Rows) -> None:
    """Apply a maximal coupling to each whitened coordinate, by rejection sampling."""
    dim = x.dim
    difference = y.work + SHIFT * dim
    temporary = x.work + SHIFT * dim
    x_gradient = _whiten_gradient(x, x.current, metric)
    y_gradient = _whiten_gradient(y, y.current, metric)
    for i in range(dim):
        temporary[i] = (x.current.x[i] - y.current.x[i]) / (x.step[0] * metric[i])
    apply_metric(metric, dim, INVERSE_ROOT, temporary, difference)
    meets[0] = 1
    for i in range(dim):
        z = _choose_sign(x.noise[i], x.noise[dim + i], x_gradient[i]) + difference[i]
        threshold = log(draw_uniform(x.stream)) + _compute_log_q(z - difference[i], x_gradient[i])
        is_pending = (threshold > _compute_log_q(z, y_gradient[i])) & (x.active[0] > 0)
        meets[0] = where(is_pending, 0, meets[0])
        while to_bitmask(is_pending):
            saved = save_streams(x.stream)
            draw_two_normals(x.stream, temporary)
            z = where(is_pending, _choose_sign(temporary[0], draw_uniform(x.stream), y_gradient[i]), z)
            threshold = log(draw_uniform(x.stream)) + _compute_log_q(z, y_gradient[i])
            restore_other_streams(x.stream, saved, is_pending)
            is_pending &= threshold <= _compute_log_q(z - difference[i], x_gradient[i])
        y.noise[i] = z
        y.noise[dim + i] = where(z > 0, 0, 2)  # a "uniform" that forces the sign


@dataclass(frozen=True, eq=False, repr=False)
class Barker(SingleProposal):
    """Normal steps whose signs are biased towards the gradient, so that a steep gradient cannot cause a huge step.

    Parameters
    ----------
    on
        The names of the parameters to change; by default all that are continuous.
    """

    @property
    def needs_gradient(self) -> bool:
        return True

    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, float]:
        dim = x.shape[1]
        move = Move(
            compile_proposal(propose),
            Metric.from_scales(np.ones(dim)).pack(),
            normal_count=dim,
            uniform_count=dim,
            work_rows=WORK_VECTORS * dim,
            target_acceptance=TARGET_ACCEPTANCE,
        )
        return move, dim**-0.5

    def adapt_move(self, move: Move, window: Window, step_size: float) -> Move:
        fallback = window.clip_scales(self.get_scales(move, window.x.shape[1]))
        return move._replace(settings=Metric.fit(window.x, window.gradient, fallback, window.effective_size).pack())

    def validate_settings(self, settings: np.ndarray, initial_settings: np.ndarray, dim: int) -> None:
        validate_metric(settings, dim)

    def get_scales(self, move: Move, dim: int) -> np.ndarray:
        return move.settings[:dim]

    def get_coupling_address(self) -> int:
        return compile_coupling(couple)

    def estimate_autocorrelation_time(self, dim: int, acceptance_rate: float) -> float:
        return AUTOCORRELATION_FACTOR * dim ** (1 / 3)
