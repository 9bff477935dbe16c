"""Properties of random chains, against plain matrix powers and QuantEcon."""

import numpy as np
import pytest
import quantecon
from scipy import sparse

from mcmc import FiniteChain, HypothesisError
from tests.support.finite_chains import BIASED_WALK, REDUCIBLE, SYMMETRIC_WALK, make_random_chain

STEPS = np.arange(40)
ROUNDING = 1e-13


def compute_exact_distances(P):
    """Return exact total variation distances, indexed by step and initial state."""
    pi = np.linalg.lstsq(np.vstack([P.T - np.eye(len(P)), np.ones(len(P))]), np.r_[np.zeros(len(P)), 1])[0]
    return np.array([np.abs(np.linalg.matrix_power(P, k) - pi).sum(axis=1) / 2 for k in STEPS])


@pytest.mark.parametrize("seed", range(60))
def test_bounds_cover_the_exact_distance_or_are_rejected(seed):
    chain, P, labels = make_random_chain(seed)
    pair_distances = [np.abs(np.subtract(*np.linalg.matrix_power(P, k)[:2])).sum() / 2 for k in STEPS]
    assert np.all(chain.coupling_bound(*labels[:2]).curve(STEPS) >= np.array(pair_distances) - ROUNDING)
    methods = [chain.eigenbasis_bound, chain.uniform_ergodicity_bound, chain.doeblin_bound]
    if np.sum(np.abs(np.linalg.eigvals(P)) > 1 - 1e-9) > 1:
        for method in *methods, chain.spectral_bound, chain.mixing_time:
            with pytest.raises(HypothesisError, match="aperiodic" if chain.is_indecomposable() else "one closed class"):
                method()
        return
    exact = compute_exact_distances(P)
    worst = exact.max(axis=1)
    np.testing.assert_allclose(chain.tv_curve(STEPS[-1]), worst, rtol=0, atol=ROUNDING)
    assert np.all(chain.spectral_lower_bound(STEPS) <= worst + ROUNDING)
    cases = [(method(), worst) for method in (*methods[1:], chain.coupling_bound)]
    if np.linalg.cond(np.linalg.eig(P.T)[1]) < 1e5:
        cases += [(chain.eigenbasis_bound(), worst), (chain.eigenbasis_bound(labels[1]), exact[:, 1])]
    if seed % 5 == 1:
        for simple in False, True:
            cases += [(chain.spectral_bound(simple=simple), worst)]
            cases += [(chain.spectral_bound(labels[1], simple=simple), exact[:, 1])]
    for bound, curve in cases:
        assert np.all(bound.curve(STEPS) >= curve - ROUNDING), bound.name


@pytest.mark.parametrize("seed", range(20))
def test_the_fourier_bound_covers_the_exact_distance(seed):
    rng = np.random.default_rng(seed)
    chain = FiniteChain.cyclic_walk(2 + seed, dict(zip([0, 1, -2 - seed // 3], rng.dirichlet([1] * 3), strict=True)))
    assert np.all(chain.fourier_bound().curve(STEPS) >= compute_exact_distances(chain.P).max(axis=1) - ROUNDING)


@pytest.mark.parametrize(
    ("call", "hypothesis"),
    [
        (FiniteChain.cyclic_walk(3, {0: 0.5, 1: 0.5}).spectral_bound, "reversible"),
        (FiniteChain([[0.5, 0.5], [0, 1]]).spectral_bound, "positive everywhere"),
        (BIASED_WALK.fourier_bound, "same step distribution"),
        (FiniteChain.cyclic_walk(4, {1: 0.5, -1: 0.5}).fourier_bound, "period 2"),
        (lambda: SYMMETRIC_WALK.doeblin_bound(3), "minorization"),
        (lambda: SYMMETRIC_WALK.uniform_ergodicity_bound(1), "below 1/2"),
        (lambda: SYMMETRIC_WALK.splitting_coupling(0, 4), "small"),
        (lambda: REDUCIBLE.spectral_lower_bound(1), "one closed class"),
    ],
)
def test_a_failed_hypothesis_is_named(call, hypothesis):
    with pytest.raises(HypothesisError, match=hypothesis):
        call()


@pytest.mark.parametrize("seed", range(60))
def test_agreement_with_quantecon(seed):
    chain, P, labels = make_random_chain(seed)
    reference = quantecon.MarkovChain(P)

    def to_label_sets(groups):
        return {frozenset(labels[i] for i in group) for group in groups}

    assert {frozenset(c.states) for c in chain.classes()} == to_label_sets(reference.communication_classes_indices)
    closed = [c for c in chain.classes() if c.closed]
    assert {frozenset(c.states) for c in closed} == to_label_sets(reference.recurrent_classes_indices)
    assert np.lcm.reduce([c.period for c in closed]) == reference.period
    if reference.is_irreducible:
        assert set(map(frozenset, closed[0].cyclic_classes)) == to_label_sets(reference.cyclic_classes_indices)
    distributions = sorted(reference.stationary_distributions, key=lambda distribution: np.flatnonzero(distribution)[0])
    np.testing.assert_allclose(chain.stationary_laws(), distributions, rtol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_sparse_equals_dense_and_labels_change_nothing(seed):
    _, P, labels = make_random_chain(seed)
    dense, other = FiniteChain(P), FiniteChain(sparse.coo_matrix(P), labels)
    for name in ["hitting_probabilities", "mean_hitting_times", "expected_visits", "cesaro_limit", "lambda_star"]:
        np.testing.assert_allclose(getattr(other, name)(), getattr(dense, name)(), rtol=1e-12, err_msg=name)
    np.testing.assert_allclose(other.mean_hitting_times(labels[2]), dense.mean_hitting_times()[:, 2], rtol=1e-12)
    np.testing.assert_allclose(other.law(9, labels[1]), np.linalg.matrix_power(P, 9)[1], rtol=1e-12)
    np.testing.assert_allclose(other.path_probability(labels[:3]), P[0, 1] * P[1, 2], rtol=1e-12)
    np.testing.assert_allclose(other.cesaro_limit(), dense.lazy().power(2**60), rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_metropolis_hastings_is_reversible_for_its_target(seed):
    proposal, Q, labels = make_random_chain(seed)
    weights = np.random.default_rng(seed).random(len(Q))
    chain = FiniteChain.metropolis_hastings(dict(zip(labels[::-1], weights[::-1], strict=True)), proposal.P, labels)
    flow = weights[:, None] * np.asarray(chain.power(1)) * (1 - np.eye(len(Q)))
    np.testing.assert_allclose(flow, np.minimum(weights[:, None] * Q, weights * Q.T) * (1 - np.eye(len(Q))), rtol=1e-12)
