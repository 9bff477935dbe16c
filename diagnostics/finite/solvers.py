"""Linear algebra on transition matrices.

The dense solvers never subtract (Grassmann, Taksar and Heyman 1985), so tiny probabilities keep their relative
accuracy. They ignore the diagonal, and split the states in halves so that the work is in matrix products.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

DENSIFY_THRESHOLD = 1000
"""A sparse problem with more states than this stays sparse."""
MAX_DENSE_STATES = 5000
"""The most states for which a sparse chain is made dense."""
_FALLBACK_ERROR = 1e-11
"""A sparse solution with a larger error is recomputed by the dense solver, if the chain is small enough."""
_MAX_SPARSE_ERROR = 1e-6
_BALANCE_ATOL = 1e-11
_BALANCE_RTOL = 1e-14
_KILLING_RATE = 1e-10
"""Makes the Laplacian invertible while barely changing the stationary distribution."""
_UNDERFLOW_THRESHOLD = 1e-300


def densify_if_small(matrix: Any) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) and matrix.shape[0] <= DENSIFY_THRESHOLD else matrix


def compute_fundamental_matrix(Q: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """Compute the inverse of I - Q, where `exits` is each state's probability of leaving."""
    if len(Q) <= 1:
        return np.reshape(1 / exits, Q.shape)
    half = len(Q) // 2
    tail = compute_fundamental_matrix(Q[half:, half:], exits[half:] + Q[half:, :half].sum(axis=1))
    tail_to_head = tail @ Q[half:, :half]
    head_to_tail = Q[:half, half:] @ tail
    result = np.empty(Q.shape)
    head = result[:half, :half] = compute_fundamental_matrix(
        Q[:half, :half] + Q[:half, half:] @ tail_to_head, exits[:half] + head_to_tail @ exits[half:]
    )
    result[:half, half:], result[half:, :half] = head @ head_to_tail, tail_to_head @ head
    result[half:, half:] = tail + tail_to_head @ result[:half, half:]
    return result


def _build_laplacian(Q: Any, exits: np.ndarray) -> Any:
    off_diagonal = sparse.csc_array(Q) - sparse.diags_array(Q.diagonal())
    return (sparse.diags_array(off_diagonal.sum(axis=1) + exits) - off_diagonal).tocsc()


def factorize(matrix: Any) -> Any:
    """Compute sparse LU factors, with the pivots on the diagonal."""
    return splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _sum_over_visits(Q: Any, exits: np.ndarray, rewards: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Multiply `rewards` by the fundamental matrix of Q, or by its transpose."""
    Q = densify_if_small(Q)
    if sparse.issparse(Q):
        # Sparse elimination subtracts. The total exit probability, which must be 1, measures the error.
        max_error = _FALLBACK_ERROR if len(exits) <= MAX_DENSE_STATES else _MAX_SPARSE_ERROR
        with suppress(RuntimeError):  # a pivot has cancelled to zero
            factors = factorize(_build_laplacian(Q, exits))
            if np.abs(factors.solve(exits) - 1).max() <= max_error:
                return _check_range(factors.solve(rewards, "T" if transposed else "N"))
        if len(exits) > MAX_DENSE_STATES:
            raise RuntimeError(
                "the chain takes so long to leave some states that a sparse solver loses the answer to rounding, "
                f"and the dense one is used only up to {MAX_DENSE_STATES:,} states"
            )
        Q = Q.toarray()
    with np.errstate(all="ignore"):
        visits = compute_fundamental_matrix(Q, exits)
        return _check_range((visits.T if transposed else visits) @ rewards)


def sum_until_exit(P: Any, inside: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Return the expected sum of `rewards` until the chain leaves `inside`, from each state there. It must leave."""
    if not inside.any():
        return rewards
    return _sum_over_visits(P[inside][:, inside], P[inside] @ (~inside).astype(float), rewards)


def _check_range(result: np.ndarray) -> np.ndarray:
    if not np.all((result >= 0) & (result < np.inf)):
        raise RuntimeError("the chain takes so long to leave some states that the answer is beyond double precision")
    return result


def compute_passage_times(P: np.ndarray) -> np.ndarray:
    """Compute the mean passage times between all states of an irreducible chain, with zeros on the diagonal."""

    def solve(P: np.ndarray, holding: np.ndarray) -> np.ndarray:
        times = np.zeros(P.shape)
        if len(P) <= 1:
            return times
        halves = slice(len(P) // 2), slice(len(P) // 2, None)
        for a, b in (halves, halves[::-1]):
            visits = compute_fundamental_matrix(P[b, b], P[b, a].sum(axis=1))
            entry = visits @ P[b, a]
            sojourn_times = visits @ holding[b]
            times[a, a] = solve(P[a, a] + P[a, b] @ entry, holding[a] + P[a, b] @ sojourn_times)
            times[b, a] = sojourn_times[:, None] + entry @ times[a, a]
        return times

    with np.errstate(all="ignore"):
        return _check_range(solve(P, np.ones(len(P))))


def _solve_by_halves(P: np.ndarray) -> np.ndarray:
    """Compute the stationary distribution by recursively censoring the second half of the states."""
    if len(P) == 1:
        return np.ones(1)
    half = len(P) // 2
    head_to_tail = P[:half, half:] @ compute_fundamental_matrix(P[half:, half:], P[half:, :half].sum(axis=1))
    head = _solve_by_halves(P[:half, :half] + head_to_tail @ P[half:, :half])
    weights = np.concatenate([head, head @ head_to_tail])
    return weights / weights.sum()


def solve_detailed_balance(P: Any) -> np.ndarray | None:
    """Return log weights in detailed balance with an irreducible chain, or None if it is not reversible."""
    forward = sparse.csr_array(P)
    backward = forward.T.tocsr()
    forward.sort_indices()
    if not (np.array_equal(forward.indptr, backward.indptr) and np.array_equal(forward.indices, backward.indices)):
        return None
    ratios = sparse.csr_array((np.log(forward.data) - np.log(backward.data), forward.indices, forward.indptr))
    parent = np.maximum(csgraph.breadth_first_order(forward, 0)[1], 0)
    log_weights = ratios[parent, np.arange(len(parent))].astype(np.longdouble)
    while parent.any():  # sums along a spanning tree, by doubling
        log_weights = log_weights + log_weights[parent]
        parent = parent[parent]
    differences = (log_weights[forward.indices] - np.repeat(log_weights, np.diff(forward.indptr))).astype(float)
    balanced = np.all(np.abs(differences - ratios.data) <= _BALANCE_ATOL + _BALANCE_RTOL * np.abs(log_weights).max())
    return (log_weights - log_weights.max()).astype(float) if balanced else None


def _solve_by_excursions(P: Any) -> np.ndarray:
    """Compute the stationary distribution from the visits between returns to a high-probability state.

    That state is the most visited one in a copy of the chain with a small killing rate.
    """
    laplacian = _build_laplacian(P, np.zeros(P.shape[0]))
    killed_factors = factorize(laplacian + sparse.diags_array(_KILLING_RATE * laplacian.diagonal()))
    anchor = np.arange(P.shape[0]) == killed_factors.solve(laplacian.diagonal(), "T").argmax()
    weights = anchor.astype(float)
    others = ~anchor
    weights[others] = _sum_over_visits(P[others][:, others], (P @ weights)[others], (weights @ P)[others], True)
    return weights / weights.sum()


def solve_stationary(P: Any) -> np.ndarray:
    """Compute the stationary distribution of an irreducible chain."""
    P = densify_if_small(P)
    distribution = np.full(1, np.nan)
    if not sparse.issparse(P):
        with np.errstate(all="ignore"):
            distribution = _solve_by_halves(P)
    if distribution.min() > _UNDERFLOW_THRESHOLD:  # otherwise it may have overflowed, or lost mass beyond an underflow
        return distribution
    if (log_weights := solve_detailed_balance(P)) is not None:
        return np.exp(log_weights) / np.exp(log_weights).sum()
    return distribution if np.isfinite(distribution).all() else _solve_by_excursions(P)
