"""Proposals that ignore the current point."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import register_jitable

from samplers.estimation.student_mixture import Component, choose_degrees_of_freedom, fit_mixture
from samplers.estimation.window import Window
from samplers.kernel.layout import Block, evaluate_proposed
from samplers.kernel.validation import TOLERANCE, read_integer, require, require_finite_vector
from samplers.proposals.base import Choice, Move, MoveSpec, ParameterSpace, SingleProposal, add_choice, compile_proposal
from samplers.proposals.custom import BoundProposal, Proposal
from samplers.proposals.random_walk import RandomWalk
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Lanes, Rows, log, softplus, splat, sqrt, where

DEGREES_OF_FREEDOM, COUNT, COMPONENTS = range(3)  # the settings
PRECEDING_WEIGHT, LOG_PEAK, MEAN = range(3)  # a component, which ends with its Cholesky factor and the inverse of that
COMPONENT_CHOICE, CHI_SQUARE = range(2)  # the uniform noise, which ends with one for every two degrees of freedom

MIN_BRANCH_PROBABILITY = 0.1
"""While the mixture is combined with a random walk, each makes at least this fraction of the moves."""
MIN_USEFUL_ACCEPTANCE = 0.05
"""Below this acceptance rate warm-up relies on the random walk alone to estimate its autocorrelation time."""
REJECTION_TIME_OFFSET = 1.6
"""At acceptance rate a, the autocorrelation time is taken as (this - a) / a. For a constant rate it would be 2."""
MAX_UNSCALED_DIM = 10
"""Above this dimension, windows grow with the number of parameters in the fit."""


@register_jitable
def _get_component_length(dim: int) -> int:
    return MEAN + dim + 2 * dim * dim


@jit_helper
def _compute_log_q(settings: Doubles, dim: int, x: Rows) -> Lanes:
    degrees = settings[DEGREES_OF_FREEDOM]
    total = splat(0)
    for k in range(int(settings[COUNT])):
        component = settings + COMPONENTS + k * _get_component_length(dim)
        squared_distance = splat(0)
        for i in range(dim):
            inverse_row = component + MEAN + dim + dim * (dim + i)
            z = splat(0)
            for j in range(i + 1):
                z += inverse_row[j] * (x[j] - component[MEAN + j])
            squared_distance += z * z
        log_density = component[LOG_PEAK] - 0.5 * (degrees + dim) * log(1 + squared_distance / degrees)
        total = log_density + softplus(total - log_density) if k else log_density
    return total


def propose(block: Block, settings: Doubles) -> None:
    dim = block.dim
    uniforms = block.noise + dim
    product = splat(1)
    for i in range(int(settings[DEGREES_OF_FREEDOM]) // 2):
        product *= uniforms[CHI_SQUARE + i]
    radius = sqrt(settings[DEGREES_OF_FREEDOM] / (-2 * log(product)))
    for k in range(int(settings[COUNT])):
        component = settings + COMPONENTS + k * _get_component_length(dim)
        is_chosen = uniforms[COMPONENT_CHOICE] > component[PRECEDING_WEIGHT]  # unless a later component is
        for i in range(dim):
            cholesky_row = component + MEAN + dim + dim * i
            z = splat(0)
            for j in range(i + 1):
                z += cholesky_row[j] * block.noise[j]
            block.proposed.x[i] = where(is_chosen, component[MEAN + i] + radius * z, block.proposed.x[i])
    block.current.auxiliary[0] = -_compute_log_q(settings, dim, block.proposed.x)
    block.proposed.auxiliary[0] = -_compute_log_q(settings, dim, block.current.x)
    evaluate_proposed(block, block.active[0] > 0)


def _sum_preceding_weights(weights: np.ndarray) -> np.ndarray:
    return (np.cumsum(weights) - weights) / weights.sum()


def _pack_settings(components: list[Component]) -> np.ndarray:
    preceding_weights = _sum_preceding_weights(np.array([component.weight for component in components]))
    settings: list[Any] = [choose_degrees_of_freedom(len(components[0].mean)), len(components)]
    for preceding_weight, component in zip(preceding_weights, components, strict=True):
        inverse = np.linalg.inv(component.cholesky)
        settings += [preceding_weight, component.log_peak, component.mean, component.cholesky.ravel(), inverse.ravel()]
    return np.hstack(settings)


def _make_scipy_proposal(distribution: Any) -> Proposal:
    log_density = distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf
    is_univariate = np.size(distribution.rvs(random_state=0)) == 1

    def draw(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if is_univariate:
            return np.ravel(distribution.rvs(size=len(x), random_state=rng))
        return np.ravel(distribution.rvs(random_state=rng))

    return Proposal(draw, lambda y, x: np.sum(log_density(y)), compile=False)


@dataclass(frozen=True, eq=False, repr=False)
class Independence(SingleProposal):
    """Draws from one distribution, wherever the chain is. A good fit gives nearly independent draws with no gradient.

    Parameters
    ----------
    distribution
        A frozen SciPy distribution of the constrained values; a univariate one applies to each coordinate. It must
        have heavier tails than the posterior. By default, warm-up fits a mixture of multivariate t
        distributions, while a `RandomWalk` explores.
    with_walk
        Keep that walk after warm-up, for more of the moves the worse the fit is. It covers what the fit has missed.
    on
        The names of the parameters to change; by default all that are continuous.
    """

    distribution: Any = None
    with_walk: bool = False

    def __post_init__(self) -> None:
        has_density = hasattr(self.distribution, "logpdf") or hasattr(self.distribution, "logpmf")
        if self.distribution is not None and not (has_density and hasattr(self.distribution, "rvs")):
            raise TypeError(
                f"distribution must be a frozen SciPy distribution, such as scipy.stats.t(4); got {self.distribution!r}"
            )

    def list_moves(self, space: ParameterSpace) -> list[MoveSpec]:
        if self.distribution is None:
            specs = super().list_moves(space)
        else:
            is_discrete = hasattr(self.distribution, "logpmf")
            coordinates = self.select_coordinates(space, space.is_integer == is_discrete)
            specs = [MoveSpec(BoundProposal(_make_scipy_proposal(self.distribution), space, coordinates), coordinates)]
            if not self.with_walk:
                return specs
        choice = Choice(self._compute_weights(0, is_final=False), self._compute_weights)
        return add_choice(choice, [specs, RandomWalk(on=self.on).list_moves(space)])

    def _compute_weights(self, acceptance_rate: float, is_final: bool) -> np.ndarray:
        """Return the probabilities of this move and of the walk. A fit that is often rejected stalls in the tails."""
        if is_final and not self.with_walk:
            return np.array([1.0, 0.0])
        probability = np.clip(math.sqrt(acceptance_rate), MIN_BRANCH_PROBABILITY, 1 - MIN_BRANCH_PROBABILITY)
        return np.array([probability, 1 - probability])

    def initialize_move(self, x: np.ndarray, gradient: np.ndarray) -> tuple[Move, float]:
        dim = x.shape[1]
        move = Move(
            compile_proposal(propose),
            _pack_settings([Component(1.0, x.mean(axis=0), np.diag(1 + x.std(axis=0)))]),
            normal_count=dim,
            uniform_count=CHI_SQUARE + choose_degrees_of_freedom(dim) // 2,
            work_rows=0,
            target_acceptance=0,
        )
        return move, 1.0

    def adapt_move(self, move: Move, window: Window, step_size: float) -> Move:
        components = fit_mixture(window)
        return move._replace(settings=_pack_settings(components)) if components else move

    def validate_settings(self, settings: np.ndarray, initial_settings: np.ndarray, dim: int) -> None:
        degrees = choose_degrees_of_freedom(dim)
        read_integer(settings, DEGREES_OF_FREEDOM, "number of degrees of freedom", degrees, degrees)
        count = read_integer(settings, COUNT, "component count", 1, len(settings))
        require_finite_vector(settings[COMPONENTS:], count * _get_component_length(dim), "mixture")
        components = settings[COMPONENTS:].reshape(count, -1)
        factors, inverses = np.tril(components[:, MEAN + dim :].reshape(count, 2, dim, dim)).swapaxes(0, 1)
        diagonals = np.diagonal(factors, axis1=1, axis2=2)
        require(diagonals > 0, "a component's scale is not positive")
        inverse_errors = np.abs(np.linalg.inv(factors) - inverses)
        error_bounds = TOLERANCE * np.abs(inverses).max(axis=(1, 2), keepdims=True)
        require(inverse_errors <= error_bounds, "a component's Cholesky factor and its inverse disagree")
        weights = np.exp(components[:, LOG_PEAK] + np.log(diagonals).sum(axis=1))
        weight_errors = np.abs(_sum_preceding_weights(weights) - components[:, PRECEDING_WEIGHT])
        require(weight_errors <= TOLERANCE, "the components' weights and peak densities disagree")

    def estimate_autocorrelation_time(self, dim: int, acceptance_rate: float) -> float:
        """The fit has about dim^2 / 2 parameters, and a short window must have a few new points for each."""
        if not acceptance_rate > MIN_USEFUL_ACCEPTANCE:
            return math.inf
        return max(1.0, dim**2 / MAX_UNSCALED_DIM**2) * (REJECTION_TIME_OFFSET - acceptance_rate) / acceptance_rate
