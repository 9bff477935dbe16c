"""Distances between finite distributions, their maximal coupling, and bounds from meeting times."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diagnostics.convergence import coupling_bounds
from diagnostics.distances import total_variation, transport
from diagnostics.theory.bound import Bound, compute_decay, log1m, require_hypothesis, validate_counts

SUM_TOLERANCE = 1e-3
"""Probabilities whose sum is within this of 1 are assumed to be rounded, and are renormalised."""
_TRIANGLE_TOLERANCE = 1e-12


def validate_distribution(probabilities: ArrayLike, size: int | None = None) -> np.ndarray:
    """Validate a probability vector, of length `size` if given, and renormalise it."""
    values = np.asarray(probabilities, float)
    has_valid_shape = values.ndim == 1 and size in (None, len(values))
    if not (has_valid_shape and np.all(values >= 0) and abs(values.sum() - 1) <= SUM_TOLERANCE):
        raise ValueError(
            f"a distribution needs {size or 'a vector of'} probabilities that sum to 1, got {probabilities!r}"
        )
    return values / values.sum()


def _align_distributions(p: Any, q: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(p, pd.Series) and isinstance(q, pd.Series):  # match them by label
        p, q = p.align(q.reindex(p.index.union(q.index, sort=False), fill_value=0), join="right", fill_value=0)
    return validate_distribution(p), validate_distribution(q, len(p))


def validate_metric(metric: ArrayLike, size: int) -> np.ndarray:
    """Validate a distance matrix, or build one from positions on a line."""
    values = np.asarray(metric, float)
    if values.shape == (size,):
        values = np.abs(values[:, None] - values)
    elif values.shape != (size, size):
        raise ValueError(f"metric must be {size} positions on a line, or a {size} by {size} matrix of distances")
    elif not (np.allclose(values, values.T) and not values.diagonal().any() and np.all(values >= 0)):
        raise ValueError("a metric must be symmetric, non-negative, and zero on its diagonal")
    elif any(np.any(values > (row[:, None] + row) * (1 + _TRIANGLE_TOLERANCE)) for row in values):
        raise ValueError("a metric must satisfy the triangle inequality")
    if not np.isfinite(values).all():
        raise ValueError("a metric must be finite")
    return values


def compute_transport_distance(a: np.ndarray, b: np.ndarray, metric: np.ndarray, p: float = 1) -> float:
    """Compute the Wasserstein distance between validated distributions, for validated positions or distances."""
    if metric.ndim == 1:
        order = np.argsort(metric)
        return transport.compute_wasserstein_1d(metric[order], metric[order], p, a[order], b[order])
    if p == 1:  # the common mass need not be transported
        a, b = np.maximum(a - b, 0), np.maximum(b - a, 0)
    mass = min(a.sum(), b.sum())
    if not mass:
        return 0.0
    return mass * transport.solve_transport(metric[np.ix_(a > 0, b > 0)], p, a[a > 0] / a.sum(), b[b > 0] / b.sum())


def law_tv(p: ArrayLike, q: ArrayLike) -> float:
    """The total variation distance between two vectors of probabilities on the same points."""
    return float(total_variation.compute_tv(*_align_distributions(p, q)))


def law_wasserstein(a: ArrayLike, b: ArrayLike, metric: ArrayLike | None = None, p: float = 1) -> float:
    """The Wasserstein distance of order `p` between two vectors of probabilities on the same points.

    Parameters
    ----------
    metric
        The points' positions on a line, by default 0, 1, 2, ...; or the matrix of distances between them.
    """
    first, second = _align_distributions(a, b)
    if not p >= 1:
        raise ValueError(f"p must be at least 1, got {p!r}")
    if metric is None and isinstance(a, pd.Series):
        raise ValueError("labelled distributions need a metric, as their order says nothing about distance")
    positions = np.arange(len(first), dtype=float) if metric is None else np.asarray(metric, float)
    is_positions = positions.shape == first.shape and np.isfinite(positions).all()
    return compute_transport_distance(
        first, second, positions if is_positions else validate_metric(positions, len(first)), p
    )


def maximal_coupling(p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """The joint probabilities of X from `p` and Y from `q` that minimise Pr(X != Y)."""
    first, second = _align_distributions(p, q)
    overlap = np.minimum(first, second)
    return np.diag(overlap) + np.outer(first - overlap, second - overlap) / ((first - overlap).sum() or 1)


def doeblin_bound(epsilon: float, steps: int = 1) -> Bound:
    """Doeblin's bound, (1 - epsilon)^floor(k / steps), from every start.

    Parameters
    ----------
    epsilon, steps
        From every state, the `steps`-step distribution is at least `epsilon` times one common distribution.
    """
    require_hypothesis(0 < epsilon <= 1, "Doeblin's bound", f"a minorization constant epsilon in (0, 1], not {epsilon}")
    steps = validate_counts(steps, 1)
    log_failure = log1m(epsilon)
    return Bound(
        "Doeblin's bound",
        "total variation",
        log_failure / steps,
        lambda k: compute_decay(log_failure, k // steps),
        {"epsilon": epsilon, "steps": steps},
        ("that the minorization holds on the whole space",),
    )


def coupling_bound(meeting_times: ArrayLike) -> Bound:
    """The coupling inequality, from simulated meeting times: a 95% upper limit on Pr(T > k).

    Parameters
    ----------
    meeting_times
        From independent pairs, each with one stationary chain. Infinite if they did not meet.
    """
    times = np.sort(np.asarray(meeting_times, float))
    require_hypothesis(
        times.ndim == 1 and times.size and np.all(times >= 0), "The coupling inequality", "non-negative meeting times"
    )
    return Bound(
        "The coupling inequality (95% limit)",
        "total variation",
        None,
        lambda k: float(
            coupling_bounds.compute_proportion_upper(len(times) - np.searchsorted(times, float(k), "right"), len(times))
        ),
        {"pairs": len(times)},
        ("that each chain follows the kernel, that one is stationary, and that they stay equal once they meet",),
    )


def shift_coupling_bound(times: ArrayLike, other_times: ArrayLike) -> Bound:
    """Shift coupling (Roberts and Rosenthal 1997): a bound for the distribution averaged over steps 1 to k.

    It holds for periodic chains too.

    Parameters
    ----------
    times, other_times
        Equally likely values of T and T', where X[T + n] = Y[T' + n] for all n and Y is stationary.
        If they are simulated, the bound is an estimate, with a standard error of at most 1 / (2 sqrt(pairs)).
    """
    later = np.maximum(np.asarray(times, float), np.asarray(other_times, float))
    require_hypothesis(
        later.size and np.all(np.minimum(times, other_times) >= 0), "Shift coupling", "non-negative times"
    )
    return Bound(
        "Shift coupling",
        "total variation of the averaged distribution",
        None,
        lambda k: float(np.minimum(later / float(k), 1).mean()) if k else 1.0,
        {"pairs": later.size},
        ("that the two paths agree from these times on, and that the times given are representative",),
    )
