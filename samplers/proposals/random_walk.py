"""The random walk."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from samplers.estimation.metric import INVERSE_ROOT, ROOT, Metric, apply_metric, validate_metric
from samplers.estimation.window import Window
from samplers.kernel.coupling import couple_by_reflection
from samplers.kernel.layout import Block, dot, evaluate_proposed
from samplers.kernel.validation import read_integer
from samplers.proposals.base import Move, SingleProposal, compile_coupling, compile_proposal
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Lanes, Rows, sqrt, where

DISTRIBUTION, METRIC = range(2)  # the settings
DISTRIBUTIONS = ("normal", "uniform", "student")
NORMAL, UNIFORM, STUDENT = range(len(DISTRIBUTIONS))

STUDENT_DEGREES_OF_FREEDOM = 3
ASYMPTOTIC_ACCEPTANCE = 0.234
UNIVARIATE_EXTRA_ACCEPTANCE = 0.206
"""For normal targets the optimal acceptance rate falls from 0.44 in one dimension to 0.234 in many."""


@jit_helper
def _compute_step_size(block: Block, settings: Doubles) -> Lanes:
    """Return the step size, which for a t distribution includes the random radial factor."""
    if settings[DISTRIBUTION] != STUDENT:
        return block.step[0]
    normals = block.noise + block.dim
    return block.step[0] * sqrt(STUDENT_DEGREES_OF_FREEDOM / dot(normals, normals, STUDENT_DEGREES_OF_FREEDOM))


def propose(block: Block, settings: Doubles) -> None:
    metric = settings + METRIC
    step_size = _compute_step_size(block, settings)
    if settings[DISTRIBUTION] == UNIFORM:
        for i in range(block.dim):
            block.noise[i] = 2 * block.noise[i] - 1
    apply_metric(metric, block.dim, ROOT, block.noise, block.work)
    for i in range(block.dim):
        block.proposed.x[i] += step_size * metric[i] * block.work[i]
    evaluate_proposed(block, block.active[0] > 0)


def couple(x: Block, y: Block, settings: Doubles, meets: Rows) -> None:
    metric = settings + METRIC
    step_size = _compute_step_size(x, settings)
    difference = y.work
    for i in range(x.dim):
        x.work[i] = (x.current.x[i] - y.current.x[i]) / (step_size * metric[i])
    apply_metric(metric, x.dim, INVERSE_ROOT, x.work, difference)
    if settings[DISTRIBUTION] != UNIFORM:
        couple_by_reflection(x, y, difference, x.active[0] > 0, meets)
        return
    meets[0] = 1
    for i in range(x.dim):  # each coordinate meets if it can, and is reflected if not
        meeting_noise = x.noise[i] + 0.5 * difference[i]
        can_meet = abs(meeting_noise - 0.5) < 0.5
        y.noise[i] = where(can_meet, meeting_noise, 1 - x.noise[i])
        meets[0] = where(can_meet, meets[0], 0)


def compute_optimal_acceptance(dim: int) -> float:
    return ASYMPTOTIC_ACCEPTANCE + UNIVARIATE_EXTRA_ACCEPTANCE / dim


@dataclass(frozen=True, eq=False, repr=False)
class RandomWalk(SingleProposal):
    """Symmetric steps on the unconstrained scale. Their covariance and size are learnt in warm-up, unless given.

    Parameters
    ----------
    scale
        A fixed scale: one number, or one for each coordinate.
    cov
        Alternatively a fixed covariance matrix, whose square root multiplies the steps.
    steps
        "normal"; "uniform", between -1 and 1 times the scale; or "student", a multivariate t with 3 degrees of freedom.
    on
        The names of the parameters to change; by default all that are continuous.
    """

    scale: ArrayLike | None = None
    cov: ArrayLike | None = None
    steps: str = "normal"

    def __post_init__(self) -> None:
        if self.steps not in DISTRIBUTIONS:
            raise ValueError(f"steps must be one of {', '.join(map(repr, DISTRIBUTIONS))}; got {self.steps!r}")
        if self.scale is not None:
            scale = np.asarray(self.scale, float)
            if self.cov is not None or scale.ndim > 1 or not np.all((scale > 0) & (scale < math.inf)):
                raise ValueError(f"give either cov, or a scale that is a positive number or vector; got {self.scale!r}")
        if self.cov is not None:
            Metric.from_covariance(np.asarray(self.cov, float))

    @property
    def is_symmetric(self) -> bool:
        return True

    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, float]:
        dim = x.shape[1]
        if self.cov is not None:
            metric = Metric.from_covariance(np.asarray(self.cov, float))
        else:
            scale = np.asarray(1.0 if self.scale is None else self.scale, float)
            metric = Metric.from_scales(scale if scale.ndim else np.full(dim, scale))
        if len(metric.scales) != dim:
            raise ValueError(f"RandomWalk was given scales for {len(metric.scales)} coordinates, and changes {dim}")
        distribution = DISTRIBUTIONS.index(self.steps)
        is_fixed = self.scale is not None or self.cov is not None
        move = Move(
            compile_proposal(propose),
            np.r_[distribution, metric.pack()],
            normal_count={NORMAL: dim, UNIFORM: 0, STUDENT: dim + STUDENT_DEGREES_OF_FREEDOM}[distribution],
            uniform_count=dim if distribution == UNIFORM else 0,
            work_rows=dim,
            target_acceptance=0 if is_fixed else compute_optimal_acceptance(dim),
        )
        return move, 1.0 if is_fixed else dim**-0.5

    def adapt_move(self, move: Move, window: Window, step_size: float) -> Move:
        if not move.target_acceptance:
            return move
        if window.quadratic:
            metric = Metric.from_covariance(window.quadratic.covariance, validate=False)
        else:
            fallback = window.clip_scales(self.get_scales(move, window.x.shape[1]))
            metric = Metric.fit(window.x, None, fallback, window.effective_size)
        return move._replace(settings=np.r_[move.settings[DISTRIBUTION], metric.pack()])

    def validate_settings(self, settings: np.ndarray, initial_settings: np.ndarray, dim: int) -> None:
        distribution = DISTRIBUTIONS.index(self.steps)
        read_integer(settings, DISTRIBUTION, "step distribution", distribution, distribution)
        validate_metric(settings[METRIC:], dim)

    def get_scales(self, move: Move, dim: int) -> np.ndarray:
        return move.settings[METRIC : METRIC + dim]

    def get_coupling_address(self) -> int:
        return compile_coupling(couple)
