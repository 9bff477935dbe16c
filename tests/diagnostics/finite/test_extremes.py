"""Tiny probabilities and large sparse chains."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from diagnostics.finite.solvers import DENSIFY_THRESHOLD, MAX_DENSE_STATES
from mcmc import FiniteChain
from tests.support.finite_chains import make_path_matrix, make_walk_matrix

LARGE = DENSIFY_THRESHOLD + 100


def test_tiny_probabilities_are_edges():
    chain = FiniteChain([[1, 1e-300], [0.5, 0.5]])
    assert chain.is_irreducible()
    assert_allclose(chain.stationary(), [1, 2e-300], rtol=1e-13)
    assert_allclose(chain.mean_hitting_times(), [[1, 1e300], [2, 5e299]], rtol=1e-13)
    stuck = FiniteChain([[1, 1e-300], [3e-300, 1]])
    assert_allclose(stuck.stationary(), [0.75, 0.25], rtol=1e-13)
    with pytest.raises(RuntimeError, match="rounding"):
        stuck.spectral_gap()


def test_a_state_reached_with_a_probability_that_underflows_is_visited_infinitely_often():
    chain = FiniteChain([[0, 1e-200, 0, 1], [0, 0, 1e-200, 1], [0, 0, 1, 0], [0, 0, 0, 1]])
    assert chain.expected_visits()[0, 2] == np.inf


@pytest.mark.parametrize("n", [400, 700, LARGE])
@pytest.mark.parametrize("direction", [1, -1])
def test_drift_keeps_relative_accuracy(n, direction):
    pi = FiniteChain(make_path_matrix(n, *(0.4, 0.1)[::direction])).stationary()[::direction]
    assert_allclose(pi, 0.75 * 0.25 ** np.arange(n), rtol=1e-12, atol=1e-305)


@pytest.mark.parametrize("n", [700, LARGE])
@pytest.mark.parametrize("direction", [1, -1])
def test_irreversible_drift_keeps_relative_accuracy(n, direction):
    P = make_walk_matrix(n, {direction: 0.1, -direction: 0.5, -2 * direction: 0.4})
    pi = FiniteChain(P).stationary()
    assert_allclose(pi @ P, pi, rtol=1e-12, atol=1e-305)
    assert 0 < pi[::direction][250] < 1e-200


@pytest.mark.parametrize("split", [300, 340, 380])
def test_a_mode_beyond_a_barrier_that_underflows_is_kept(split):
    logs = np.r_[-np.arange(split), np.arange(-split, -150)] * np.log(10)
    up, down = np.minimum(1, np.exp(np.diff(logs))) / 2, np.minimum(1, np.exp(-np.diff(logs))) / 2
    P = np.diag(up, 1) + np.diag(down, -1)
    pi = FiniteChain(P + np.diag(1 - P.sum(axis=1))).stationary()
    assert_allclose(pi, np.exp(logs) / np.exp(logs).sum(), rtol=1e-11, atol=1e-305)


def test_spectral_bounds_survive_eigenvalues_that_round_to_zero():
    chain = FiniteChain(make_walk_matrix(4, {-1: 1, 1: 1e-60}))
    for simple in False, True:
        assert np.all(chain.spectral_bound(simple=simple).curve([0, 1, 2]) >= 1)


def test_the_spectrum_of_an_irreversible_drift():
    # The product's eigenvalues are those of its factors multiplied, and the cycle's other two have modulus 0.1.
    P = sparse.kron(make_path_matrix(150, 0.4, 0.1), FiniteChain.cyclic_walk(3, {0: 0.3, 1: 0.4, 2: 0.3}).P)
    assert_allclose(FiniteChain(P).lambda_star(), 0.5 + 0.4 * np.cos(np.pi / 150), rtol=1e-12)


def test_eigenvalues_lost_to_rounding_are_rejected():
    streak = np.eye(40, k=1) / 2  # every eigenvalue but the first is 0
    streak[:, 0] = streak[-1, -1] = 0.5
    with pytest.raises(RuntimeError, match="sensitive to rounding"):
        FiniteChain(streak).lambda_star()


def make_grid_matrix(side, left, right):
    line = make_path_matrix(side, left, right)
    return sparse.kronsum(line, line) / 2


@pytest.mark.parametrize(
    "P",
    [
        make_path_matrix(LARGE, 0.5, 0.5),
        make_path_matrix(LARGE, 0.55, 0.45),
        make_grid_matrix(33, 0.25, 0.25),
        make_grid_matrix(33, 0.4, 0.1),
        make_grid_matrix(33, 0.7, 0.3),
        FiniteChain.cyclic_walk(LARGE + 1, {1: 0.5, -1: 0.5}).P,
    ],
    ids=["path", "drifting path", "lazy grid", "drifting grid", "non-lazy grid", "odd cycle"],
)
def test_large_sparse_equals_dense(P):
    chain, dense = FiniteChain(P), FiniteChain(P.toarray())
    assert_allclose(chain.stationary(), dense.stationary(), rtol=1e-11)
    assert_allclose(chain.lambda_star(), dense.lambda_star(), rtol=1e-13)
    assert chain.is_nonnegative_definite() == dense.is_nonnegative_definite()
    for target in 0, chain.size - 1:
        assert_allclose(chain.mean_hitting_times(target), dense.mean_hitting_times(target), rtol=1e-10)


def make_two_rings(n):
    """Irreversible, and joined so weakly that elimination cancels. The first ring has 3/4 of the mass."""
    ring = sparse.csr_array(FiniteChain.cyclic_walk(n, {1: 0.3, -1: 0.1, 3: 0.6}).P)
    P = sparse.block_diag([ring, ring], "lil")
    P[0, n], P[n, 0] = 1e-15, 3e-15
    return FiniteChain(P)


def test_weakly_joined_parts_are_solved_or_rejected():
    assert_allclose(make_two_rings(600).stationary(), np.repeat([0.75, 0.25], 600) / 600, rtol=1e-12)
    with pytest.raises(RuntimeError, match="rounding"):
        make_two_rings(MAX_DENSE_STATES).stationary()


def test_chains_too_large_to_be_dense():
    n = 100_000
    chain = FiniteChain(make_path_matrix(n, 0.4, 0.1))
    assert_allclose(chain.spectral_gap(), 0.5 - 0.4 * np.cos(np.pi / n), rtol=1e-13)
    assert_allclose(chain.mean_hitting_times(0)[1], 1 / 0.3, rtol=1e-9)
    assert_allclose(FiniteChain.cyclic_walk(n, {1: 0.7, -1: 0.3}).stationary(), 1 / n, rtol=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        "eigenvalues()",
        "power(2)",
        "tv_curve(1)",
        "wasserstein_curve(1)",
        "mixing_time()",
        "mean_hitting_times()",
        "limit()",
        "hitting_probabilities()",
        "expected_visits()",
        "fundamental_matrix()",
        "cesaro_limit()",
        "minorization()",
        "petite_minorization()",
        "doeblin_bound()",
        "uniform_ergodicity_bound()",
        "spectral_bound()",
        "eigenbasis_bound()",
        "fourier_bound()",
        "coupling_bound()",
        "splitting_coupling(0)",
    ],
)
def test_what_needs_a_dense_matrix_is_rejected(call):
    with pytest.raises(MemoryError, match="up to"):
        eval(f"chain.{call}", {"chain": FiniteChain(make_path_matrix(MAX_DENSE_STATES + 1, 0.3, 0.3))})
