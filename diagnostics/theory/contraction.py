"""Bounds from contraction in Wasserstein distance, which unlike minorization need not degrade with dimension."""

import math

import numpy as np
from numpy.typing import ArrayLike

from diagnostics.theory.bound import Bound, compute_decay, find_minimizer, log1m, require_hypothesis


def contraction_bound(gamma: float, first_step: float) -> Bound:
    """Wasserstein-1 distance is at most first_step gamma^k / (1 - gamma) (Ollivier 2009).

    Parameters
    ----------
    gamma
        One step brings the distributions from any two points within `gamma` times their distance.
    first_step
        The mean distance of the first step from the start.
    """
    name = "Wasserstein contraction"
    require_hypothesis(0 <= gamma < 1, name, f"a contraction factor gamma below 1, not {gamma:.6g}")
    require_hypothesis(0 <= first_step < math.inf, name, "a first step of finite mean length")
    log_rate = log1m(1 - gamma)
    constants = {"gamma": gamma, "first_step": first_step}
    assumption = "that every pair of points contracts"
    return Bound(
        name,
        "Wasserstein",
        log_rate,
        lambda k: first_step * compute_decay(log_rate, k) / (1 - gamma),
        constants,
        (assumption,),
    )


def wasserstein_to_tv(bound: Bound, constant: float) -> Bound:
    """Total variation at step k is at most `constant` / 2 times Wasserstein at k - 1 (Madras and Sezer 2010).

    Parameters
    ----------
    bound
        A bound on Wasserstein distance.
    constant
        The L1 distance between the transition densities from two points is at most this times their distance. A
        Metropolis kernel on a continuous space has no such density.
    """
    at = bound.at
    name = "Wasserstein to total variation"
    require_hypothesis(bound.distance == "Wasserstein" and at, name, "a curve that bounds Wasserstein distance")
    require_hypothesis(0 <= constant < math.inf, name, "a finite non-negative constant")
    assert at is not None
    return Bound(
        name,
        "total variation",
        bound.log_rate,
        lambda k: constant / 2 * at(k - 1) if k else math.inf,
        {**bound.constants, "C": constant},
        (*bound.assumptions, "transition densities that are Lipschitz in L1"),
    )


def generalized_contraction_bound(
    contraction: ArrayLike, drift: ArrayLike, *, a: float, start: float, r: float | None = None
) -> Bound:
    """Generalized drift and contraction (Qin and Hobert 2022), where either may fail for some pairs.

    With U = V(x) + V(y) + 1, for a non-negative function V:

    Parameters
    ----------
    contraction, drift
        Numbers, or matching arrays with an entry for each kind of pair (x, y): the factors by which one step changes
        their distance and U.
    a
        The distance between x and y is at most a U.
    start
        PV + V + 1 at the start.
    r
        The rate is the greatest contraction^r drift^(1 - r). By default r is the best in (0, 1).
    """
    name = "Generalized drift and contraction"
    gamma, growth = np.broadcast_arrays(np.asarray(contraction, float), np.asarray(drift, float))
    require_hypothesis(
        np.all(gamma >= 0) and np.all(growth > 0) and a >= 0 and start >= 1, name, "non-negative constants"
    )
    require_hypothesis(r is None or 0 < r < 1, name, "r in (0, 1)")

    def compute_rate(r: float) -> float:
        return float(np.max(gamma**r * growth ** (1 - r)))

    r = find_minimizer(compute_rate, 0, 1) if r is None else r
    rate = compute_rate(r)
    require_hypothesis(rate < 1, name, f"a combined rate below 1, not {rate:.6g}")
    log_rate = log1m(1 - rate)
    assumption = "the drift and the contraction, for every pair of points"
    return Bound(
        name,
        "Wasserstein",
        log_rate,
        lambda k: a * start * compute_decay(log_rate, k) / (1 - rate),
        {"r": r, "a": a},
        (assumption,),
    )
