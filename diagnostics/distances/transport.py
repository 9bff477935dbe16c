"""Wasserstein distances between discrete distributions, using SciPy's assignment and linear programming solvers."""

import numpy as np

from diagnostics.core.jit import jit_entry_point

# The linear programming solver's tolerances are absolute, so masses and costs are scaled far above them.
_MASS_SCALE = 1e3
_COST_SCALE = 1e9
_SOLVER_OPTIONS = {"presolve": False, "primal_feasibility_tolerance": 1e-9}
_NEGLIGIBLE_MASS = 1e-15
# The smallest optimal cost, relative to the largest cost, that each solver resolves.
_ASSIGNMENT_RESOLUTION = 1e-300
_LINPROG_RESOLUTION = 1e-13


def compute_power_mean(differences: np.ndarray, p: float, weights: np.ndarray | None = None) -> float:
    """Compute the p-th root of the mean p-th power of absolute values, without overflow. `weights` sum to one."""
    differences = np.abs(differences, dtype=float)
    if weights is not None:
        differences[weights <= 0] = 0
    largest = differences.max()
    if not largest:
        return 0.0
    differences /= largest
    differences **= p
    return float(
        largest * (differences.mean() if weights is None else np.einsum("i,i", differences, weights)) ** (1 / p)
    )


def compute_wasserstein_1d(
    x: np.ndarray, y: np.ndarray, p: float, x_weights: np.ndarray | None = None, y_weights: np.ndarray | None = None
) -> float:
    """Compute the distance between distributions on the sorted points `x` and `y`. Weights default to uniform."""
    if x_weights is None and y_weights is None and len(x) == len(y):
        return compute_power_mean(x - y, p)
    x = np.require(x, float, ["C", "W"])
    y = np.require(y, float, ["C", "W"])
    differences, masses = _pair_quantiles(x, y, _compute_cdf(len(x), x_weights), _compute_cdf(len(y), y_weights))
    return compute_power_mean(differences, p, masses)


def solve_transport(
    distances: np.ndarray, p: float, x_weights: np.ndarray | None = None, y_weights: np.ndarray | None = None
) -> float:
    """Compute the distance between two discrete distributions from the matrix of `distances` between their points.

    Weights sum to one, and are equal unless given. Raises RuntimeError if the solver fails.
    """
    from scipy import optimize, sparse

    n, m = distances.shape
    if not np.isfinite(distances).all():
        raise ValueError("the distances between points must be finite")
    if not distances.any():
        return 0.0
    costs = (distances / distances.max()) ** p
    if n == m and x_weights is None and y_weights is None:
        value = compute_power_mean(distances[optimize.linear_sum_assignment(costs)], p)
        return _check_resolution(value, distances, p, _ASSIGNMENT_RESOLUTION)
    marginals = [np.full(k, 1 / k) if weights is None else weights for k, weights in ((n, x_weights), (m, y_weights))]
    constraints = sparse.vstack(
        [sparse.kron(sparse.eye(n), np.ones((1, m))), sparse.kron(np.ones((1, n)), sparse.eye(m))]
    )
    plan = optimize.linprog(
        _COST_SCALE * costs.ravel(),
        A_eq=constraints,
        b_eq=_MASS_SCALE * np.concatenate(marginals),
        options=_SOLVER_OPTIONS,
    )
    if not plan.success:
        raise RuntimeError(f"the optimal transport solver failed: {plan.message}")
    value = compute_power_mean(
        distances.ravel(), p, np.where(plan.x > _NEGLIGIBLE_MASS * _MASS_SCALE, plan.x / _MASS_SCALE, 0)
    )
    return _check_resolution(value, distances, p, _LINPROG_RESOLUTION)


def _check_resolution(value: float, distances: np.ndarray, p: float, resolution: float) -> float:
    """Return `value`, or raise RuntimeError if its cost relative to the largest is below the solver's `resolution`."""
    if value and (value / distances.max()) ** p < resolution:
        raise RuntimeError("the optimal transport solver failed: the costs span too many orders of magnitude")
    return value


def _compute_cdf(count: int, weights: np.ndarray | None) -> np.ndarray:
    cdf = np.arange(1.0, count + 1) if weights is None else weights.cumsum()
    return cdf / cdf[-1]


@jit_entry_point
def _pair_quantiles(
    x: np.ndarray, y: np.ndarray, x_cdf: np.ndarray, y_cdf: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the difference of two quantile functions on each interval where both are constant, and its width."""
    differences = np.zeros(len(x) + len(y))
    masses = np.zeros(len(x) + len(y))
    i = 0
    j = 0
    previous_probability = 0.0
    while i < len(x) and j < len(y):
        probability = min(x_cdf[i], y_cdf[j])
        advance_x = x_cdf[i] <= y_cdf[j]
        differences[i + j] = x[i] - y[j]
        masses[i + j] = probability - previous_probability
        i += advance_x
        j += 1 - advance_x
        previous_probability = probability
    return differences, masses
