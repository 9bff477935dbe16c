"""Coupled pairs, and the bounds they give on chains whose distances to the target are known exactly."""

from functools import partial

import numpy as np
import pytest
from numpy.random import SeedSequence
from scipy import stats
from scipy.integrate import quad

from diagnostics.convergence import coupling_bounds
from samplers.analysis.lagged_coupling import LaggedCoupling
from samplers.kernel.coupling import couple_by_reflection
from samplers.kernel.layout import evaluate_proposed
from samplers.proposals import barker, hamiltonian, random_walk
from samplers.proposals.base import Move, compile_coupling, compile_proposal
from samplers.simd.numba_types import where
from tests.support.helpers import MAX_Z_SCORE, load_mutant
from tests.support.kernels import (
    FixedProposal,
    compute_flat_logp,
    compute_min_p_value,
    compute_skewed_logp,
    make_barker_move,
    make_leapfrog_move,
    make_walk_move,
    prepare_engine,
    run_coupled_and_uncoupled,
)


def run_coupled_step(module, make_move, step_size, first_start, second_start, pair_count=40_000):
    proposal = FixedProposal(make_move(), step_size, compile_coupling(module.couple))
    return run_coupled_and_uncoupled(
        *prepare_engine(compute_skewed_logp, np.tile([first_start, second_start], (pair_count, 1)), proposal)
    )


def compute_marginal_p_value(*arguments):
    return compute_min_p_value(*run_coupled_step(*arguments, [0.5, 0.2, 1.0], [0.7, 0.1, 1.5]))


def make_langevin_move():
    return make_leapfrog_move(1)


def make_uniform_walk_move():
    return make_walk_move("uniform")


def make_student_walk_move():
    return make_walk_move("student")


KERNELS = [
    (random_walk, make_walk_move, 0.7),
    (random_walk, make_uniform_walk_move, 0.7),
    (random_walk, make_student_walk_move, 0.7),
    (hamiltonian, make_leapfrog_move, 0.4),
    (hamiltonian, make_langevin_move, 0.5),
    (hamiltonian, make_langevin_move, 2),
    (barker, make_barker_move, 0.7),
]


@pytest.mark.parametrize("module, make_move, step_size", KERNELS)
def test_each_marginal_matches_the_uncoupled_kernel(module, make_move, step_size):
    assert compute_marginal_p_value(module, make_move, step_size) > 1e-4


@pytest.mark.parametrize(
    "module, make_move, original, replacement",
    [
        (random_walk, make_walk_move, "(step_size * metric[i])", "(2 * step_size * metric[i])"),
        (hamiltonian, make_langevin_move, "difference[i] += drift[i]", "difference[i] -= drift[i]"),
        (barker, make_barker_move, "_whiten_gradient(y, y.current", "_whiten_gradient(y, x.current"),
    ],
)
def test_marginal_test_detects_an_incorrect_coupling(module, make_move, original, replacement, tmp_path):
    assert compute_marginal_p_value(load_mutant(module, original, replacement, tmp_path), make_move, 0.7) < 1e-4


@pytest.mark.parametrize("module, make_move, step_size", KERNELS)
def test_chains_that_have_met_stay_equal(module, make_move, step_size):
    coupled, _ = run_coupled_step(module, make_move, step_size, [0.5, 0.2, 1.0], [0.5, 0.2, 1.0], pair_count=50)
    np.testing.assert_array_equal(coupled[:, :3], coupled[:, 3:])


def test_the_coupling_of_proposals_is_maximal():
    pair_count = 50_000
    x = np.tile([[0.0, 0.0], [0.6, 0.8]], (pair_count, 1))
    coupled, _ = run_coupled_and_uncoupled(*prepare_engine(compute_flat_logp, x, random_walk.RandomWalk(scale=1)))
    has_met = np.all(coupled[:, :2] == coupled[:, 2:], axis=1)
    assert stats.binomtest(int(has_met.sum()), pair_count, 2 * stats.norm.cdf(-0.5)).pvalue > 1e-4


# Two kernels whose distances to the target have closed forms. Their density is flat, so every proposal is accepted.


def _propose_two_state(block, settings):
    block.proposed.x[0] = where(block.noise[0] < where(block.current.x[0] > 0, 0.8, 0.1), 1, 0)
    evaluate_proposed(block, block.active[0] > 0)


def _couple_by_common_noise(x, y, settings, meets):
    meets[0] = 0


def _propose_autoregressive(block, settings):
    for i in range(block.dim):
        block.proposed.x[i] = settings[0] * block.current.x[i] + settings[1] * block.noise[i]
    evaluate_proposed(block, block.active[0] > 0)


def _couple_autoregressive(x, y, settings, meets):
    for i in range(x.dim):
        x.work[i] = settings[0] * (x.current.x[i] - y.current.x[i]) / settings[1]
    couple_by_reflection(x, y, x.work, x.active[0] > 0, meets)


def make_two_state_chain():
    """Return the coupling, and its exact total variation and Wasserstein curves, which are equal."""
    move = Move(compile_proposal(_propose_two_state), np.zeros(1), 0, 1, 0, 0)
    engine, starts, kernel = prepare_engine(
        compute_flat_logp, np.zeros((1, 1)), FixedProposal(move, 1, compile_coupling(_couple_by_common_noise))
    )
    exact = 0.7 ** np.arange(40) / 3
    return LaggedCoupling(engine, kernel, starts[:, None], 1, 1000), exact, exact


def make_autoregressive_chain(rho, dim):
    """Return the coupling from distance 10, its exact total variation, and its W1 (or W2, which is no smaller)."""
    settings = np.array([rho, np.sqrt(1 - rho**2)])
    move = Move(compile_proposal(_propose_autoregressive), settings, dim, 0, dim, 0)
    engine, starts, kernel = prepare_engine(
        compute_flat_logp, 10 * np.eye(1, dim), FixedProposal(move, 1, compile_coupling(_couple_autoregressive))
    )
    decay = rho ** (2.0 * np.arange(1, 14 if rho == 0.5 else 80))
    variance = 1 - decay
    threshold = (100 - dim * np.log1p(-decay)) / decay
    # The two densities are equal on a sphere, and the total variation is the difference of their masses inside it.
    chain_mass = stats.ncx2.cdf(threshold, dim, variance * 100 / decay)
    target_mass = stats.ncx2.cdf(variance * threshold, dim, 100 / decay)
    tv = chain_mass - target_mass
    wasserstein = np.sqrt(100 * decay + dim * (1 - np.sqrt(variance)) ** 2)
    return (
        LaggedCoupling(engine, kernel, starts[:, None], 1, 1000),
        np.r_[1, tv],
        np.r_[np.sqrt(100 + dim) if dim > 1 else 10, wasserstein],
    )


def test_the_exact_curves_match_reference_values():
    np.testing.assert_allclose(
        make_autoregressive_chain(0.9, 1)[1][[10, 20, 30, 50]], [0.928, 0.458, 0.168, 0.021], atol=6e-4
    )
    distribution = stats.norm(10 / 2**8, np.sqrt(1 - 4.0**-8))
    expected_tv, _ = quad(lambda x: abs(distribution.pdf(x) - stats.norm.pdf(x)) / 2, -9, 9)
    assert make_autoregressive_chain(0.5, 1)[1][8] == pytest.approx(expected_tv, rel=1e-4)


def compute_upper_bounds(pairs, length):
    draws = coupling_bounds.PairedDraws(
        pairs.leading_path, pairs.meeting_times, pairs.pair_indices, pairs.steps, pairs.x, pairs.y, None
    )
    distances = draws.compute_distances(np.ones(pairs.x.shape[1]))
    tv_upper = coupling_bounds.compute_tv_upper(pairs.meeting_times, pairs.lag, length)
    return tv_upper, coupling_bounds.compute_wasserstein_upper(distances, pairs.lag, length)


@pytest.mark.parametrize("lag", [1, 3, 10])
def test_the_two_state_bound_is_exact_at_any_lag(lag):
    coupling, exact, _ = make_two_state_chain()
    pairs = coupling.run_pairs(200_000, lag, SeedSequence(1))
    terms = np.maximum(0, np.ceil((pairs.meeting_times[:, None] - np.arange(10)) / lag))
    standard_errors = terms.std(axis=0) / np.sqrt(len(terms))
    tolerance = (MAX_Z_SCORE + 2.5) * standard_errors  # the confidence margin is at most 2.5 standard errors
    for bound in compute_upper_bounds(pairs, 10):
        assert np.all(np.abs(bound - exact[:10]) < tolerance)
        assert np.any(np.abs(bound[1:] - exact[:9]) > tolerance[1:])  # an off-by-one error is detectable


@pytest.mark.parametrize(
    "make_chain",
    [
        make_two_state_chain,
        *(partial(make_autoregressive_chain, rho, dim) for rho, dim in [(0.9, 1), (0.5, 1), (0.5, 10), (0.5, 50)]),
    ],
    ids=["two states", "slow", "dim 1", "dim 10", "dim 50"],
)
def test_bounds_cover_the_exact_curves_and_are_tight(make_chain):
    coupling, tv, wasserstein = make_chain()
    run_count = 400
    bounds = np.array(
        [
            compute_upper_bounds(coupling.run_with_adaptive_lag(300, 0, SeedSequence(seed)), 3 * len(tv))
            for seed in range(run_count)
        ]
    )
    max_miss_count = stats.binom.ppf(1 - 1e-4, run_count, 0.05)
    assert np.sum(bounds[:, 0, : len(tv)] < tv, axis=0).max() <= max_miss_count
    assert np.sum(bounds[:, 1, : len(tv)] < wasserstein, axis=0).max() <= max_miss_count
    assert np.median(np.argmax(bounds[:, 0] <= 0.01, axis=1)) <= 2 * np.argmax(tv <= 0.01)
    assert not np.any(bounds[:, 1] <= 0)
    assert np.isfinite(bounds[:, 1, 1]).all()
    assert np.isnan(bounds[:, 1, -1]).all()


def test_coverage_test_detects_a_point_estimate_used_as_a_bound(monkeypatch):
    monkeypatch.setattr(coupling_bounds, "CONFIDENCE", 0.5)
    coupling, tv, _ = make_two_state_chain()
    bounds = np.array(
        [compute_upper_bounds(coupling.run_with_adaptive_lag(300, 0, SeedSequence(seed)), 5)[0] for seed in range(100)]
    )
    assert np.sum(bounds < tv[:5], axis=0).max() > stats.binom.ppf(1 - 1e-4, 100, 0.05)


def test_certifying_one_percent_takes_299_pairs():
    assert coupling_bounds.compute_min_pair_count(0.01) == 299
    assert (
        coupling_bounds.compute_tv_upper(np.zeros(299), 1, 1)[0]
        <= 0.01
        < coupling_bounds.compute_tv_upper(np.zeros(298), 1, 1)[0]
    )


def test_thinning_counts_time_in_stored_draws():
    coupling, exact, _ = make_two_state_chain()
    pairs = coupling._replace(thin=3).run_pairs(100_000, 4, SeedSequence(1))
    np.testing.assert_allclose(
        compute_upper_bounds(pairs, 3)[0], exact[:9:3], atol=(MAX_Z_SCORE + 2.5) * np.sqrt(0.25 / 100_000)
    )


@pytest.mark.parametrize(
    "make_chain, lag, start_index, function, expected_mean",
    [
        (make_two_state_chain, 3, 1, lambda x: x, 1 / 3),
        (make_two_state_chain, 1, 0, lambda x: x, 1 / 3),
        (lambda: make_autoregressive_chain(0.9, 1), 20, 5, lambda x: x, 0),
        (lambda: make_autoregressive_chain(0.9, 1), 20, 5, np.square, 1),
    ],
)
def test_estimates_are_unbiased_where_ergodic_averages_are_not(make_chain, lag, start_index, function, expected_mean):
    pairs = make_chain()[0].run_pairs(50_000, lag, SeedSequence(1))
    leading_values = function(pairs.leading_path[:, start_index:])
    estimates = coupling_bounds.compute_unbiased_estimates(
        leading_values, lag, pairs.pair_indices, pairs.steps, function(pairs.x) - function(pairs.y)
    )
    standard_error = stats.sem(estimates[:, 0])
    assert (
        abs(estimates.mean() - expected_mean)
        < MAX_Z_SCORE * standard_error
        < abs(leading_values.mean() - expected_mean)
    )
