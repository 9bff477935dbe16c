"""Detection of a constant penalty, such as `return -1e6` for "outside the prior", in the user's log density."""

import numpy as np

from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.validation import make_nearby_points
from mcmc.model.model import Model
from samplers.kernel.layout import MIN_PENALTY

MAX_LOG_WIDTH = 10.0
"""A normalised uniform prior is constant too, so this much log density per coordinate is not taken for a penalty."""
MIN_DISTINCT_POINTS = 3
"""Fewer points may have equal log densities by symmetry."""
MAX_RELATIVE_RANGE = 1e-3
"""Random starts whose log densities agree this closely may differ only in a prior that is added to a penalty."""


def _subtract_jacobian(model: Model, x: np.ndarray, logp: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return logp - model.constrain_with_jacobian(x).log_jacobian


def _is_penalty(model: Model, user_logp: np.ndarray) -> np.ndarray:
    return np.isfinite(user_logp) & (user_logp <= -MIN_PENALTY - MAX_LOG_WIDTH * model.dim)


def _is_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The tolerances allow for the rounding from adding and subtracting the Jacobian."""
    return np.isclose(first, second, rtol=1e-14, atol=1e-9)


def find_plateau_starts(model: Model, x: np.ndarray, logp: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `x` that appear to share a penalty. `logp` includes the Jacobian."""
    user_logp = _subtract_jacobian(model, x, logp)
    is_low = _is_penalty(model, user_logp)
    if is_low.all() and len(x) > 1 and np.ptp(user_logp) < min(MIN_PENALTY, -MAX_RELATIVE_RANGE * user_logp.max()):
        return is_low
    order = np.argsort(user_logp)
    is_tied = _is_equal(user_logp[order[1:]], user_logp[order[:-1]]) & (x[order[1:]] != x[order[:-1]]).any(axis=1)
    return is_low & np.isin(user_logp, user_logp[np.r_[order[1:][is_tied], order[:-1][is_tied]]])


def find_constant_penalty(model: Model, x: np.ndarray, logp: np.ndarray) -> float | None:
    """Return the penalty that the user's function returns at every row of `x`, if any. `logp` includes the Jacobian."""
    user_logp = _subtract_jacobian(model, x, logp)
    penalty = user_logp[0]
    if not (_is_penalty(model, penalty) and _is_equal(user_logp, penalty).all()):
        return None
    if len(np.unique(x, axis=0)) >= MIN_DISTINCT_POINTS:
        return float(penalty)
    if model.is_integer.all():
        return None
    density = ReferenceDensity(model)
    points = make_nearby_points(density, x[:1].repeat(MIN_DISTINCT_POINTS, axis=0))[1:]
    with density.suppress_exceptions():
        is_constant = _is_equal(_subtract_jacobian(model, points, density(points)), penalty).all()
    return float(penalty) if is_constant else None
