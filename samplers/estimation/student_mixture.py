"""Fitting a mixture of multivariate t distributions to a window of warm-up."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from samplers.estimation.window import Window

# These four bound the cost of a fit.
MAX_COMPONENTS = 4
MAX_POINTS = 1500
_EM_ITERATIONS = 12
_FINAL_EM_ITERATIONS = 2

_MIN_IMPROVEMENT = 0.05
"""The decrease in the loss, in nats, that justifies one more component."""
_MIN_DRAWS_PER_COORDINATE = 10
"""A mixture is split further only with this many effective draws for each coordinate of each component."""
_MIN_SHRINKAGE = 1e-12
_DIAGONAL_INFLATION = 1e-3
"""These two keep a scatter matrix positive definite."""
_TAIL_WEIGHT = 0.3
_TAIL_DISTANCE = 3.0
"""The weight of the wide copies of a poor fit, and how many standard deviations further out they extend."""
_MIN_TAIL_WEIGHT = 0.005
"""Wide copies double the cost of a proposal, so they are omitted below this weight."""
_ASSUMED_LOSS = 0.5
"""Sets the weight of the wide copies where the log density is not available to measure the loss."""
_MIN_DEGREES_OF_FREEDOM = 8
_MAX_DEGREES_OF_FREEDOM = 200
"""A proposal multiplies half this many uniforms, whose product must not underflow."""


def choose_degrees_of_freedom(dim: int) -> int:
    """Return an even number that grows with `dim`, or a heavy tail would put most proposals at the wrong radius."""
    return min(_MIN_DEGREES_OF_FREEDOM + dim // 2 * 2, _MAX_DEGREES_OF_FREEDOM)


class Component(NamedTuple):
    weight: float
    mean: np.ndarray
    cholesky: np.ndarray
    """The lower Cholesky factor of the scale matrix."""

    @property
    def log_peak(self) -> float:
        """The weighted log density at the mean, up to a constant that all components share."""
        return np.log(self.weight) - np.log(np.diag(self.cholesky)).sum()

    def whiten_points(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean) @ np.linalg.inv(self.cholesky).T

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        dim = len(self.mean)
        degrees = choose_degrees_of_freedom(dim)
        z = self.whiten_points(x)
        return self.log_peak - (degrees + dim) / 2 * np.log1p(np.einsum("ij,ij->i", z, z) / degrees)


def _fit_component(x: np.ndarray, responsibilities: np.ndarray, efficiency: float) -> Component:
    """Match weighted moments. `efficiency` is the effective draws per row; with too few, correlations are dropped."""
    total = responsibilities.sum()
    mean = responsibilities @ x / total
    scatter = (x - mean).T * responsibilities @ (x - mean) / total
    shrinkage = 1.0 if total * efficiency < len(mean) else _MIN_SHRINKAGE
    scatter += shrinkage * (np.diag(np.diag(scatter)) * (1 + _DIAGONAL_INFLATION) - scatter)
    if not np.isfinite(scatter).all():
        raise np.linalg.LinAlgError("the component is empty, or too wide to represent")
    return Component(total / len(x), mean, np.linalg.cholesky(scatter))


def _run_em(x: np.ndarray, components: list[Component], efficiency: float, iteration_count: int) -> list[Component]:
    """Refine `components` by expectation-maximisation."""
    for _ in range(iteration_count):
        log_densities = np.array([component.compute_log_density(x) for component in components])
        responsibilities = np.exp(log_densities - np.logaddexp.reduce(log_densities))
        components = [_fit_component(x, row, efficiency) for row in responsibilities]
    return components


def _split_largest(x: np.ndarray, components: list[Component]) -> list[Component]:
    """Halve the component with the largest weight times volume, along its least Gaussian direction."""
    *others, largest = sorted(components, key=lambda component: 2 * np.log(component.weight) - component.log_peak)
    log_density = largest.compute_log_density(x)
    is_member = np.all([log_density >= component.compute_log_density(x) for component in components], axis=0)
    if is_member.sum() < 2:
        raise np.linalg.LinAlgError("the component has no points to split")
    z = largest.whiten_points(x[is_member])
    kurtosis_directions = np.linalg.eigh((z.T * (z**2).sum(axis=1)) @ z).eigenvectors.T
    directions = np.vstack([kurtosis_directions, largest.cholesky])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    projections = z @ directions.T
    jarque_bera = np.mean(projections**3, axis=0) ** 2 + (np.mean(projections**4, axis=0) - 3) ** 2 / 4
    is_positive = projections[:, jarque_bera.argmax()] > 0
    halves = [_fit_component(x[is_member], side.astype(float), 1.0) for side in (is_positive, ~is_positive)]
    return [*others, *(half._replace(weight=half.weight * largest.weight) for half in halves)]


def _add_tails(components: list[Component], loss: float) -> list[Component]:
    """Add a wide copy of each component, since a chain stalls wherever the fit is far below the posterior."""
    tail_weight = _TAIL_WEIGHT * min(loss, 1) ** 2
    if tail_weight < _MIN_TAIL_WEIGHT:
        return components
    factor = 1 + _TAIL_DISTANCE / math.sqrt(len(components[0].mean))
    narrow = [component._replace(weight=component.weight * (1 - tail_weight)) for component in components]
    wide = [Component(weight * tail_weight, mean, cholesky * factor) for weight, mean, cholesky in components]
    return narrow + wide


@np.errstate(all="ignore")
def fit_mixture(window: Window) -> list[Component] | None:
    """Return the simplest mixture that is about as good as any on held-out chains, or None if none can be fitted."""
    stride = math.ceil(len(window.x) / MAX_POINTS)
    x = window.positions[::stride]
    training_count = len(x) // 2
    training = x[:training_count]
    held_out = x[training_count:]
    efficiency = min(1.0, window.effective_size / len(x))

    def compute_loss(components: list[Component]) -> float:
        """Without the target's log density, the loss is known only up to a constant."""
        log_density = np.logaddexp.reduce([component.compute_log_density(held_out) for component in components])
        if window.logp is None:
            return -log_density.mean()
        return np.std(window.logp[::stride][training_count:] - log_density)  # informative before the chains disperse

    best = None
    best_loss = math.inf
    with suppress(np.linalg.LinAlgError):  # if a component collapses, the last valid mixture is kept
        candidate = [_fit_component(training, np.ones(training_count), efficiency)]
        while (loss := compute_loss(candidate)) < best_loss - _MIN_IMPROVEMENT:
            best = candidate
            best_loss = loss
            required_size = _MIN_DRAWS_PER_COORDINATE * len(candidate) * x.shape[1]
            if len(candidate) == MAX_COMPONENTS or window.effective_size < required_size:
                break
            candidate = _run_em(training, _split_largest(training, candidate), efficiency, _EM_ITERATIONS)
    with suppress(np.linalg.LinAlgError):
        if window.quadratic:
            normal = [Component(1.0, window.quadratic.mean, np.linalg.cholesky(window.quadratic.covariance))]
            loss = compute_loss(normal)
            if loss < best_loss + _MIN_IMPROVEMENT:
                return _add_tails(normal, loss)
        if best:
            best = _run_em(x, best, efficiency, _FINAL_EM_ITERATIONS)
    if not best:
        return None
    return _add_tails(best, _ASSUMED_LOSS if window.logp is None else best_loss)
