"""Worked examples: fractions are exact, and decimals are right to their last digit."""

import numpy as np
import pytest

import mcmc
from mcmc import FiniteChain, HypothesisError
from tests.support.finite_chains import (
    BIASED_WALK,
    LAZY_WALK,
    METROPOLIS,
    REDUCIBLE,
    SYMMETRIC_WALK,
    TRIANGLE,
    make_path_matrix,
)


def assert_exact(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-12, atol=1e-15)


def assert_rounded(actual, expected):
    assert [float(f"{value:.6g}") for value in np.ravel(actual)] == np.ravel(expected).tolist()


def test_steps():
    assert_exact(SYMMETRIC_WALK.power(4)[0], np.array([6, 4, 4, 1, 1]) / 16)
    assert_exact(SYMMETRIC_WALK.law(4, 0), np.array([6, 4, 4, 1, 1]) / 16)
    assert_exact(REDUCIBLE.power(7), REDUCIBLE.power(3) @ REDUCIBLE.power(4))
    assert_exact(
        [METROPOLIS.path_probability([0, 1, 2]), METROPOLIS.path_probability([0, 1], [0.2, 0.8, 0])], [1 / 4, 0.1]
    )


def test_classes_and_periods():
    assert REDUCIBLE.classes() == [([0, 1], False, 1, [[0, 1]]), ([2], True, 1, [[2]]), ([3, 4], True, 2, [[3], [4]])]
    assert (REDUCIBLE.transient_states(), REDUCIBLE.recurrent_states(), REDUCIBLE.period(3), TRIANGLE.period()) == (
        [0, 1],
        [2, 3, 4],
        2,
        1,
    )
    two = FiniteChain.from_graph([[1, 1, 1], [0, 1, 0], [0, 0, 1]])
    assert not two.is_indecomposable() and two.lambda_star() == 1
    one = FiniteChain.from_graph([[1, 1, 1], [0, 1, 1], [0, 1, 1]])
    assert one.is_indecomposable() and not one.is_irreducible()
    assert_exact(one.lambda_star(), 1 / 3)
    assert FiniteChain([[0, 1], [0, 1]]).period(0) is None


def test_passage():
    assert_exact(REDUCIBLE.hitting_probabilities()[:2, :3], [[1 / 3, 1 / 3, 3 / 4], [1 / 3, 1 / 9, 1 / 4]])
    assert REDUCIBLE.mean_hitting_times()[0, 2] == np.inf
    assert_exact(REDUCIBLE.first_passage(0, 2, 4), [0, 1 / 2, 1 / 8, 7 / 96, 11 / 384])
    assert_exact(SYMMETRIC_WALK.first_passage(0, 4, 8), [0, 0, 0, 0, 1 / 16, 1 / 32, 1 / 16, 5 / 128, 7 / 128])
    for chain, times in (SYMMETRIC_WALK, [20, 18, 14, 8, 5]), (LAZY_WALK, [30, 27, 21, 12, 5]):
        assert_exact([chain.mean_hitting_times(4), chain.mean_hitting_times()[:, 4]], [times, times])


def test_visits():
    assert_exact(REDUCIBLE.fundamental_matrix(), [[3 / 2, 3 / 8], [1 / 2, 9 / 8]])
    assert_exact(REDUCIBLE.expected_visits()[[0, 2]], [[1 / 2, 3 / 8, np.inf, np.inf, np.inf], [0, 0, np.inf, 0, 0]])
    assert_exact(REDUCIBLE.expected_visits(11), sum(np.linalg.matrix_power(REDUCIBLE.P, k) for k in range(1, 12)))
    assert_exact(REDUCIBLE.visit_probability(0, 1, 3), 1 / 243)
    assert_exact(TRIANGLE.expected_visits(10**18)[0] / 1e18, TRIANGLE.stationary())


def test_stationary_distributions_and_limits():
    assert_exact(REDUCIBLE.stationary_laws(), [[0, 0, 1, 0, 0], [0, 0, 0, 1 / 2, 1 / 2]])
    assert_exact(BIASED_WALK.stationary(), 4.0 ** -np.arange(10) * 262144 / 349525)
    assert SYMMETRIC_WALK.is_doubly_stochastic() and not BIASED_WALK.is_doubly_stochastic()
    assert_exact(REDUCIBLE.cesaro_limit()[:2], [[0, 0, 3 / 4, 1 / 8, 1 / 8], [0, 0, 1 / 4, 3 / 8, 3 / 8]])
    assert_exact([REDUCIBLE.limit(0), REDUCIBLE.limit(1)], [REDUCIBLE.power(200), REDUCIBLE.power(201)])
    assert_exact(SYMMETRIC_WALK.limit(), np.full((5, 5), 0.2))
    with pytest.raises(ValueError, match="period 2"):
        REDUCIBLE.limit()


def test_reversibility():
    assert BIASED_WALK.is_reversible() and BIASED_WALK.is_nonnegative_definite()
    assert_rounded(BIASED_WALK.eigenvalues().min(), 0.119577)
    for chain in SYMMETRIC_WALK, LAZY_WALK, TRIANGLE:
        assert chain.is_reversible() and not chain.is_nonnegative_definite()
        assert chain.lazy().is_nonnegative_definite() and FiniteChain(chain.power(2)).is_nonnegative_definite()
    assert not FiniteChain.cyclic_walk(3, {1: 0.6, -1: 0.4}).is_reversible()


def test_spectral_bounds():
    bounds = (
        SYMMETRIC_WALK.spectral_bound(0),
        SYMMETRIC_WALK.spectral_bound(0, simple=True),
        SYMMETRIC_WALK.eigenbasis_bound(0),
    )
    assert_rounded(
        [SYMMETRIC_WALK.spectral_lower_bound(10), SYMMETRIC_WALK.tv_curve(10, 0)[10]], [0.0600546, 0.0777344]
    )
    assert_rounded([bound.curve(10) for bound in bounds], [0.0849301, 0.120109, 0.0943421])
    assert [bound.steps() for bound in bounds[:2]] == [21, 22]
    with pytest.raises(HypothesisError, match="diagonalisable"):
        FiniteChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]).eigenbasis_bound()


def test_cyclic_walks():
    symmetric, forward = (
        FiniteChain.cyclic_walk(5, dict.fromkeys([-1, 0, 1], 1 / 3)),
        FiniteChain.cyclic_walk(5, {0: 0.5, 1: 0.5}),
    )
    assert_rounded([symmetric.lambda_star(), symmetric.fourier_bound().curve(10)], [0.539345, 0.00147282])
    value = forward.eigenvalues()[1]
    assert_rounded([value.real, abs(value.imag), forward.fourier_bound().curve(10)], [0.654508, 0.475528, 0.0849301])
    assert_exact([symmetric.tv_curve(10)[10], forward.tv_curve(10)[10]], [398 / 295245, 199 / 2560])
    assert (symmetric.mixing_time(), forward.mixing_time(), forward.P[4, 0]) == (7, 20, 0.5)


def test_uniform_ergodicity():
    four, two = SYMMETRIC_WALK.uniform_ergodicity_bound(4), SYMMETRIC_WALK.uniform_ergodicity_bound(2)
    assert_exact([four.constants["beta"], two.constants["beta"]], [0.55, 0.8])
    assert_rounded([four.rate, two.curve(1) / 2], [0.861174, 0.559017])  # halving is allowed only from step 2
    assert four.steps() == 31


def test_metropolis_hastings():
    assert_exact(FiniteChain.metropolis([1, 2, 3], (1 - np.eye(3)) / 2).P, METROPOLIS.P)
    skew = FiniteChain.cyclic_walk(3, {1: 3 / 4, -1: 1 / 4}).P
    rows = [[1 / 4, 1 / 2, 1 / 4], [1 / 4, 3 / 8, 3 / 8], [1 / 12, 1 / 4, 2 / 3]]
    assert_exact(FiniteChain.metropolis_hastings([1, 2, 3], skew).P, rows)
    assert_exact(FiniteChain.metropolis_hastings([0, 0, 3], skew).P, [skew[0], skew[1], [0, 0, 1]])
    with pytest.raises(HypothesisError, match="symmetric"):
        FiniteChain.metropolis([1, 2, 3], skew)


def test_the_average_of_a_constant_is_unchanged():
    trace = np.stack([METROPOLIS.simulate(200, seed=seed) for seed in range(4)])
    assert_exact(mcmc.ergodic_average(trace * 0 + 7.0, burn_in=50).mean, 7)


def test_minorization():
    assert_exact(
        [SYMMETRIC_WALK.minorization(k).epsilon for k in range(1, 9)], np.array([0, 0, 0, 20, 20, 35, 35, 45]) / 64
    )
    assert_exact([SYMMETRIC_WALK.petite_minorization(k).epsilon for k in range(1, 5)], [0, 1 / 4, 5 / 8, 9 / 8])
    assert_exact(np.hstack(SYMMETRIC_WALK.minorization(1, [0, 1])), [1 / 2, 1, 0, 0, 0, 0, 1])
    assert_exact(np.hstack(METROPOLIS.minorization()), [3 / 4, 0, 1 / 3, 2 / 3, 1])
    assert_exact([SYMMETRIC_WALK.minorization(4, nu=nu).epsilon for nu in (0, [0.2] * 5)], [1 / 16, 5 / 16])


def test_couplings():
    shared = SYMMETRIC_WALK.coupling_bound(0, 4)
    assert_exact(shared.curve(4), 7 / 8)
    assert_rounded(shared.curve(10), 0.361328)
    assert shared.steps() == 28
    assert_exact([mcmc.law_tv(METROPOLIS.law(k, 0), METROPOLIS.law(k, 1)) for k in range(5)], 4.0 ** -np.arange(5))


def test_symmetric_walk():
    assert_exact(np.sort(SYMMETRIC_WALK.eigenvalues())[::-1], np.cos(np.arange(5) * np.pi / 5))
    assert_exact(SYMMETRIC_WALK.stationary(), 0.2)
    for start in None, *range(5):
        assert_exact(SYMMETRIC_WALK.tv_curve(6, start), [4 / 5, 3 / 5, 2 / 5, 7 / 20, 11 / 40, 9 / 40, 29 / 160])
    assert_rounded(
        [SYMMETRIC_WALK.lambda_star(), *SYMMETRIC_WALK.tv_curve(39)[[19, 20, 39]]],
        [0.809017, 0.0115410, 0.00933685, 0.000166493],
    )
    assert [SYMMETRIC_WALK.mixing_time(tolerance) for tolerance in (0.25, 0.01, 0.001)] == [5, 20, 31]
    assert [mcmc.doeblin_bound(epsilon, 4).steps() for epsilon in (1 / 16, 1 / 8)] == [288, 140]
    best = SYMMETRIC_WALK.doeblin_bound()
    assert (SYMMETRIC_WALK.doeblin_bound(4).steps(), best.steps(), best.constants["steps"]) == (52, 24, 24)
    assert SYMMETRIC_WALK.lazy().mixing_time() == 41
    assert_exact(SYMMETRIC_WALK.lazy().minorization(4).epsilon, 7 / 32)


def test_lazy_walk():
    assert_exact(np.sort(LAZY_WALK.eigenvalues())[::-1], 1 / 3 + 2 / 3 * np.cos(np.arange(5) * np.pi / 5))
    assert_rounded([LAZY_WALK.lambda_star(), *LAZY_WALK.tv_curve(30)[29:]], [0.872678, 0.0112779, 0.00984195])
    assert [LAZY_WALK.mixing_time(start=start) for start in range(5)] == [30, 27, 7, 27, 30]
    assert_exact([LAZY_WALK.minorization(k).epsilon for k in (2, 3, 4)], [1 / 9, 2 / 9, 26 / 81])
    assert [LAZY_WALK.doeblin_bound(k).steps() for k in (2, 3, 4)] == [80, 57, 48]


@pytest.mark.parametrize(
    ("n", "steps"), [(5, 30), (10, 125), (20, 504), (50, 3156), (100, 12625), (200, 50501), (1000, 1262538)]
)
def test_mixing_time_grows_as_the_square(n, steps):
    assert FiniteChain(make_path_matrix(n, 1 / 3, 1 / 3)).mixing_time() == steps


def test_triangle():
    assert_exact(TRIANGLE.P, [[0, 5 / 12, 7 / 12], [5 / 11, 0, 6 / 11], [7 / 13, 6 / 13, 0]])
    assert_exact(TRIANGLE.stationary(), np.array([12, 11, 13]) / 36)
    times = TRIANGLE.mean_hitting_times()
    assert_exact([*times.diagonal(), times[0, 1], times[1, 0]], [3, 36 / 11, 36 / 13, 247 / 107, 221 / 107])
    assert_exact(TRIANGLE.first_passage(0, 0, 3), [0, 0, 72 / 143, 35 / 143])
    assert_rounded([*TRIANGLE.eigenvalues(), TRIANGLE.lambda_star()], [1, -0.572421, -0.427579, 0.572421])
    assert_exact(TRIANGLE.tv_curve(2)[1:], [13 / 36, 527 / 2574])
    assert_exact(
        [TRIANGLE.mixing_time(), TRIANGLE.minorization(1).epsilon, TRIANGLE.minorization(2).epsilon],
        [8, 0, 1135 / 1716],
    )


def test_other_curves():
    assert_exact(SYMMETRIC_WALK.wasserstein_curve(1, 0), [2, 1.5])
    assert_exact(SYMMETRIC_WALK.wasserstein_curve(0, 0, p=2), [6**0.5])
    assert_exact(SYMMETRIC_WALK.wasserstein_curve(4, metric=1 - np.eye(5)), SYMMETRIC_WALK.tv_curve(4))
    assert_exact(FiniteChain.cyclic_walk(3, {1: 1}).tv_curve(4, 0, averaged=True)[3:], [0, 1 / 6])


def test_one_state():
    chain = FiniteChain([[1]])
    assert_exact([chain.lambda_star(), chain.mixing_time(), chain.mean_hitting_times()[0, 0]], [0, 0, 1])
    for bound in chain.spectral_bound, chain.eigenbasis_bound, chain.fourier_bound, chain.coupling_bound:
        assert bound().steps() == 0
