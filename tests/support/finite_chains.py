"""Finite chains with known properties, and random ones."""

import numpy as np
from scipy import sparse

from mcmc import FiniteChain


def make_walk_matrix(n, moves):
    """Build the sparse matrix of a walk on 0..n-1 with these `moves`. A move out of range stays in place."""
    P = sparse.csr_array(sum(p * sparse.eye_array(n, k=step) for step, p in moves.items()))
    stays = sum(p * ~np.isin(np.arange(n) + step, np.arange(n)) for step, p in moves.items())
    return sparse.csr_array(P + sparse.diags_array(stays))


def make_path_matrix(n, left, right):
    return make_walk_matrix(n, {-1: left, 0: 1 - left - right, 1: right})


def make_random_matrix(seed):
    """Cycle with `seed` through dense, reversible, sparse, periodic, and periodic with transient states."""
    rng = np.random.default_rng(seed)
    n, kind = rng.integers(4, 9), seed % 5
    weights = rng.random((n, n)) ** 3
    if kind == 1:
        weights *= (rng.random((n, n)) < 0.3) | np.eye(n, k=1, dtype=bool)
        weights = weights + weights.T
    elif kind == 2:
        weights *= rng.random((n, n)) < 0.25
        weights += np.diag(weights.sum(axis=1) == 0)
    elif kind > 2:
        period = rng.integers(2, 4)
        weights *= (np.arange(n)[:, None] + 1 - np.arange(n)) % period == 0
        if kind == 4:
            weights[:, -1], weights[-1] = 0, rng.random(n)
    return weights / weights.sum(axis=1, keepdims=True)


def make_random_chain(seed):
    """The chain, its matrix and its labels. Storage and the kind of label vary with the seed."""
    P = make_random_matrix(seed)
    order = np.random.default_rng(seed).permutation(len(P)).tolist()
    labels = [None, order, [f"s{i}" for i in order], [divmod(i, 2) for i in order]][seed % 4]
    return FiniteChain(sparse.csr_array(P) if seed % 3 else P, labels), P, labels or list(range(len(P)))


SYMMETRIC_WALK = FiniteChain(make_path_matrix(5, 0.5, 0.5).toarray())
LAZY_WALK = FiniteChain(make_path_matrix(5, 1 / 3, 1 / 3).toarray())
BIASED_WALK = FiniteChain(make_path_matrix(10, 0.4, 0.1).toarray())
TRIANGLE = FiniteChain.from_graph([[0, 5, 7], [5, 0, 6], [7, 6, 0]])
REDUCIBLE = FiniteChain.from_graph(
    [[1, 1, 2, 0, 0], [1, 0, 0, 1, 1], [0, 0, 1, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 1, 0]]
)
METROPOLIS = FiniteChain([[0, 1 / 2, 1 / 2], [1 / 4, 1 / 4, 1 / 2], [1 / 6, 1 / 3, 1 / 2]])
