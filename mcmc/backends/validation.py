"""Checks of a target against the reference density, and of the user's gradient and vectorization."""

import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.compiler.constants import LOG_ZERO_THRESHOLD
from samplers.kernel.target import Target

RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-6
"""Together these allow for a different order of summation, and are far too small to affect the accept rule."""
DIFFERENCE_STEPS = 10.0 ** -np.arange(1, 12)
"""For finite differences, relative to the magnitude of a coordinate or to 1. Coarse ones suit a noisy solver."""
GRADIENT_TOLERANCE = 0.01
"""A slightly wrong gradient costs a little speed and no accuracy, since the accept rule does not use it."""
AGREEING_STEP_COUNT = 3
GRADIENT_ERROR_FACTOR = 10
"""A gradient is wrong if its error is this many times the uncertainty of that many consecutive finite differences."""
NOISE_STEPS = (0, 1e-13, 1e-11, 1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
"""Spacings of the points from which rounding noise is estimated. Beside a large constant, a small step is absorbed."""
NOISE_POINT_COUNT = 12
NOISE_FACTOR = 10
"""The tolerance in units of the median third difference, which is about 3 standard deviations of the noise."""
MAX_NOISE_RANGE = 100
"""Points whose log densities span more than this, plus 0.1% of their magnitude, no longer measure local noise."""
MAX_DIRECTIONS = 100
"""More coordinates than this are checked in groups, to bound the number of evaluations."""


def find_mismatches(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return where two arrays of log densities differ by more than rounding. A huge negative value matches -inf."""
    both_zero = (np.minimum(actual, expected) == -np.inf) & (np.maximum(actual, expected) <= LOG_ZERO_THRESHOLD / 2)
    return ~np.isclose(actual, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True) & ~both_zero


def _estimate_noise(values: np.ndarray) -> float:
    """Third differences remove a smooth trend, and their median ignores a single jump (after Moré and Wild 2011)."""
    differences = np.abs(np.diff(values, 3))
    differences = differences[np.isfinite(differences)]
    return float(np.median(differences)) if len(differences) else 0.0


def _is_rounding_error(density: ReferenceDensity, target: Target, x: np.ndarray, error: float) -> bool:
    """Whether the conditioning of `density` at `x` accounts for a difference of `error` from `target`.

    Both are evaluated along a line through `x`, `density` with its argument perturbed by a few ulps. The reference
    values must be noisy, which excludes imprecise compiled code; and so must the differences, which excludes curvature.
    """
    rng = np.random.default_rng(0)
    is_continuous = ~density.model.is_integer
    direction = rng.uniform(0.5, 1, len(x)) * is_continuous
    offsets = np.outer(np.arange(NOISE_POINT_COUNT) - NOISE_POINT_COUNT // 2, direction)
    for step in NOISE_STEPS:
        points = x + step * offsets
        with density.suppress_exceptions():
            reference = density(points + rng.integers(-4, 5, points.shape) * np.spacing(points) * is_continuous)
            compiled = target(points)[0]
        finite = reference[np.isfinite(reference)]
        if not len(finite) or (step and np.ptp(finite) > MAX_NOISE_RANGE + 1e-3 * np.abs(finite).min()):
            break
        if error <= NOISE_FACTOR * min(_estimate_noise(reference), _estimate_noise(reference - compiled)):
            return density.is_repeatable(x[None])  # random noise is not rounding
    return False


@np.errstate(all="ignore")
def compare_with_reference(
    density: ReferenceDensity, target: Target, x: np.ndarray, expected: np.ndarray | None = None
) -> None:
    """Raise unless `target` agrees with `density` at the rows of `x`. `expected` is `density(x)`, if it is known."""
    if expected is None:
        expected = density(x)
    compiled = target(x)[0]
    for row in np.flatnonzero(find_mismatches(compiled, expected)):
        error = abs(compiled[row] - expected[row])
        if not (np.isfinite(error) and _is_rounding_error(density, target, x[row], error)):
            raise RuntimeError(
                f"the compiled log density is {compiled[row]} where the plain function gives {expected[row]}, at "
                f"{density.model.format_point(x[row])}; route='python' uses the plain function"
            )


def make_nearby_points(density: ReferenceDensity, probes: np.ndarray) -> np.ndarray:
    """Shift all `probes` but the first by about 1%. They may all be one start, and a special one such as the mode."""
    shifts = np.random.default_rng(0).uniform(0.005, 0.02, probes.shape) * np.where(probes, np.abs(probes), 1)
    shifts[0] = 0
    return probes + shifts * ~density.model.is_integer


def check_vectorization(density: ReferenceDensity, x: np.ndarray) -> None:
    """Raise if the result for a row of `x` depends on the other rows. The tolerance allows for single precision."""
    with density.suppress_exceptions():
        individual = np.concatenate([density(point[None]) for point in x])
    is_finite = np.isfinite(individual)
    x = x[is_finite]
    individual = individual[is_finite]
    batched = density(x)
    mismatches = np.flatnonzero(~np.isclose(batched, individual, rtol=1e-5, atol=1e-4))
    if len(mismatches) and density.is_repeatable(x):
        row = mismatches[0]
        raise ValueError(
            f"the vectorized log density at {density.model.format_point(x[row])} is {individual[row]} alone but "
            f"{batched[row]} in a block; each result must depend on its own point only"
        )


@np.errstate(all="ignore")
def _find_contradicting_derivative(
    target: Target, x: np.ndarray, logp: float, direction: np.ndarray, claimed: float
) -> float | None:
    """Return the finite-difference derivative along `direction` if it contradicts `claimed`, and otherwise None.

    It does if consecutive step sizes agree on another value, with no kink, and no step size confirms `claimed`.
    """
    estimates = []
    contradiction = None
    for step in DIFFERENCE_STEPS:
        forward, backward = target(x + step * np.array([direction, -direction]))[0] - logp
        if forward == backward == 0:  # the step is below the rounding error
            break
        estimate = (forward - backward) / (2 * step)
        estimates.append(estimate)
        error = abs(estimate - claimed)
        if error <= GRADIENT_TOLERANCE * abs(estimate) < np.inf:
            return None
        if contradiction is None and len(estimates) >= AGREEING_STEP_COUNT:
            uncertainty = np.ptp(estimates[-AGREEING_STEP_COUNT:]) + abs(forward + backward) / step
            if error > GRADIENT_ERROR_FACTOR * uncertainty:
                contradiction = estimate
    return contradiction


def check_gradient(density: ReferenceDensity, target: Target, points: np.ndarray) -> None:
    """Raise if finite differences contradict the gradient of `target` at a row of `points`.

    A parameter's bounds may depend on earlier parameters, which then share its error. So the last is checked first.
    """
    model = density.model
    continuous = np.flatnonzero(~model.is_integer)
    groups = np.array_split(continuous, min(len(continuous), MAX_DIRECTIONS)) if len(continuous) else []
    signs = np.random.default_rng(0).choice([-1, 1], model.dim)
    for x, logp, gradient in zip(points, *target(points), strict=True):
        if not (np.isfinite(logp) and np.isfinite(gradient).all()):
            continue
        for group in reversed(groups):
            direction = np.zeros(model.dim)
            direction[group] = np.maximum(np.abs(x[group]), 1) * signs[group]
            claimed = gradient @ direction
            estimate = _find_contradicting_derivative(target, x, logp, direction, claimed)
            if estimate is not None:
                names = " to ".join(dict.fromkeys(map(model.label_coordinate, group[[0, -1]])))
                scale = direction[group[0]]
                raise ValueError(
                    f"the gradient for {names} is wrong at {model.format_point(x)}: on the unconstrained scale it "
                    f"gives a derivative of {claimed / scale:.4g}, but finite differences give {estimate / scale:.4g}"
                )
