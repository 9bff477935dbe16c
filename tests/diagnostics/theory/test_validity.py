"""No bound falls below the exact distance, on random chains and on our own samplers."""

import warnings

import numpy as np
import pytest
from scipy import stats

import mcmc
from mcmc import FiniteChain, HypothesisError
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp

STEPS = np.arange(60)


def make_random_chain(seed):
    """Return a chain, a drift function V and an initial state. A bias to state 0 often makes drift conditions hold.

    Odd seeds give reversible, lazy chains.
    """
    rng = np.random.default_rng(seed)
    size = rng.integers(3, 8)
    weights = rng.random((size, size)) ** 2 * (rng.random((size, size)) < 0.7) + 0.2 * np.eye(size, k=-1)
    bias = rng.uniform(0.1, 0.9) ** np.arange(size)
    if seed % 2:
        chain = FiniteChain.from_graph((weights + weights.T) * bias).lazy()
    else:
        chain = FiniteChain.from_graph((weights + 0.05 * np.eye(size)) * bias)
    return chain, rng.uniform(1.1, 4) ** np.arange(size), int(rng.integers(size))


THEOREMS = {
    "roberts_rosenthal": lambda chain, V, start: chain.roberts_rosenthal_bound(V, start),
    "roberts_rosenthal_in_blocks": lambda chain, V, start: chain.roberts_rosenthal_bound(V, start, steps=3),
    "rosenthal": lambda chain, V, start: chain.rosenthal_bound(V - 1, start),
    "baxendale": lambda chain, V, start: chain.baxendale_bound(V),
    "contraction": lambda chain, V, start: chain.contraction_bound(start),
    "generalized": lambda chain, V, start: chain.generalized_contraction_bound(V - 1, start),
}


def count_violations(theorem, factor=1.0):
    applied_count = violation_count = 0
    for seed in range(60):
        chain, V, start = make_random_chain(seed)
        try:
            bound = theorem(chain, V, start)
        except HypothesisError:
            continue
        compute_curve = chain.wasserstein_curve if bound.distance == "Wasserstein" else chain.tv_curve
        exact = compute_curve(STEPS[-1], start)
        is_curve_too_low = bound.at is not None and np.any(factor * bound.curve(STEPS) < exact - 1e-12)
        applied_count += 1
        if is_curve_too_low or bound.rate < chain.lambda_star() - 1e-9:
            violation_count += 1
    assert applied_count >= 10
    return violation_count


@pytest.mark.parametrize("name", THEOREMS)
def test_no_bound_is_below_the_exact_distance(name):
    assert count_violations(THEOREMS[name]) == 0


def test_violation_count_detects_a_bound_that_is_too_small():
    assert count_violations(THEOREMS["contraction"], factor=0.7) > 0


def test_no_rate_is_below_its_lower_bound():
    for seed in range(1, 40, 2):
        chain, V, start = make_random_chain(seed)
        for floor, name in zip(chain.floors(), ("rosenthal", "baxendale"), strict=True):
            assert THEOREMS[name](chain, V, start).rate >= floor.rate - 1e-12


def test_simulated_meeting_times_bound_the_distance():
    chain, _, start = make_random_chain(3)
    bound = mcmc.coupling_bound(chain.splitting_coupling(start, steps=3, seed=1))
    assert np.all(bound.curve(STEPS) >= chain.tv_curve(STEPS[-1], start) - MAX_Z_SCORE * 0.005)
    assert bound.curve(10**6) == pytest.approx(1 - 0.05**1e-4)


def test_simulation_finds_the_constants_of_the_autoregressive_chain():
    step = mcmc.AutoregressiveChain(3).step
    points = np.outer(np.arange(0, 40, 4), [1, 0, 0])
    assert mcmc.estimate_contraction(step, points, seed=1).rate == pytest.approx(0.5)
    assert mcmc.derivative_test(step, points, draws=5, seed=1).rate == pytest.approx(0.5)
    evidence = mcmc.estimate_drift(step, lambda x: x @ x, points, seed=1)
    squared_norms = np.sum(points**2, axis=1)
    assert np.all(evidence.rate * squared_norms + evidence.b >= squared_norms / 4 + 9 / 4)
    assert evidence.rate < 0.4
    assert not evidence.proof
    assert evidence.b / (1 - evidence.rate) < 1.25 * 3
    assert mcmc.estimate_drift(lambda x, rng: 1.1 * x, lambda x: x @ x, points, draws=2).rate == pytest.approx(1.21)


def test_the_derivative_test_on_a_sine():
    evidence = mcmc.derivative_test(
        lambda x, rng: -0.7 * np.sin(x) + rng.normal(), np.linspace(-2, 2, 9), draws=5, seed=1
    )
    assert evidence.rate == pytest.approx(0.7)
    assert evidence.worst == 0


def test_a_sampler_as_a_random_map():
    sampler = mcmc.Metropolis(mcmc.RandomWalk(scale=2.0))
    step = mcmc.random_map(mcmc.sample(compute_normal_logp, init=[0.0], sampler=sampler, seed=1), compute_normal_logp)
    rng = np.random.default_rng(1)
    rejection_count = sum(step([0.0], rng)[0] == 0 for _ in range(4000))
    assert stats.binomtest(int(rejection_count), 4000, 1 - 5**-0.5).pvalue > 1e-4
    drift = mcmc.estimate_drift(step, lambda x: np.exp(abs(x[0])), np.arange(-6.0, 7)[:, None], draws=300, seed=1)
    assert drift.rate < 1


WEIGHTS = np.array([1.0, 6.0, 0.5, 0.2, 3.0, 2.0])
LOG_WEIGHTS = np.log(WEIGHTS)


def propose_biased(x, rng):
    return x + (1.0 if rng.random() < 0.7 else -1.0)


def compute_biased_log_q(y, x):
    jump = y[0] - x[0]
    if jump == 1:
        return np.log(0.7)
    return np.log(0.3) if jump == -1 else -np.inf


def compute_geometric_probability(jump):
    """Return the probability that an untuned `IntegerWalk` proposes `jump`."""
    return np.where(jump != 0, (np.e - 1) / 2 * np.exp(-np.abs(jump)), 0)


@pytest.mark.parametrize(
    "proposal, compute_probability",
    [
        (mcmc.IntegerWalk(), compute_geometric_probability),
        (mcmc.Proposal(propose_biased, compute_biased_log_q), lambda jump: 0.7 * (jump == 1) + 0.3 * (jump == -1)),
    ],
)
def test_compiled_samplers_follow_the_exact_kernel(proposal, compute_probability):
    Q = compute_probability(np.arange(6) - np.arange(6)[:, None])
    exact = FiniteChain.metropolis_hastings(WEIGHTS, Q + np.diag(1 - Q.sum(axis=1)))
    model = mcmc.Model(lambda k: np.sum(LOG_WEIGHTS * (k == np.arange(6))), {"k": mcmc.integer(0, 5)})
    options = {"init": {"k": 5}, "tune": 0, "sampler": mcmc.MetropolisHastings(proposal), "seed": 1}
    with warnings.catch_warnings(action="ignore", category=mcmc.ConvergenceWarning):
        k = mcmc.sample(model, chains=20_000, draws=30, **options).posterior["k"].to_numpy()
        idata = mcmc.sample(model, **options)

    def compute_max_z_score(shift):
        distributions = np.array([exact.law(t + shift, 5) for t in range(30)])
        frequencies = np.mean(k[..., None] == np.arange(6), axis=0)
        standard_errors = np.sqrt((distributions * (1 - distributions) + 1 / len(k)) / len(k))
        return np.max(np.abs(frequencies - distributions) / standard_errors)

    assert compute_max_z_score(1) < MAX_Z_SCORE < compute_max_z_score(2)
    upper = mcmc.convergence(idata, model, sampler=options["sampler"], tolerance=0.001, seed=1).tv_upper
    exact_curve = exact.tv_curve(300, 5)
    assert np.all(upper[:301] >= exact_curve - MAX_Z_SCORE * np.sqrt(exact_curve * (1 - exact_curve) / 3000))
    assert upper[-1] <= 0.001
