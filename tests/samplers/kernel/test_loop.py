"""The sampling loop, its random numbers and the proposals, tested without `sample`."""

import numpy as np
import pytest
import scipy.stats

import mcmc
from samplers.estimation.metric import Metric
from samplers.kernel.layout import ENERGY_ERROR, N_STEPS
from samplers.proposals import hamiltonian, integrators, random_walk
from samplers.proposals.base import compile_proposal
from tests.support.helpers import load_mutant
from tests.support.kernels import (
    MIXING_MATRIX,
    SKEWED,
    compute_flat_logp,
    compute_invariance_p_value,
    compute_skewed_logp,
    load_hamiltonian_mutant,
    make_barker_move,
    make_initial_move,
    make_leapfrog_move,
    make_walk_move,
    run_move,
)


@pytest.mark.parametrize(
    "make_move, step_size",
    [(make_walk_move, 0.7), (make_leapfrog_move, 0.35), (make_leapfrog_move, 0.9), (make_barker_move, 0.8)],
)
def test_kernels_leave_a_skewed_target_invariant(make_move, step_size):
    # At the larger step size, about half of all trajectories are unstable and are retried.
    assert compute_invariance_p_value(make_move(), step_size) > 1e-4


@pytest.mark.parametrize(
    "module, make_move, step_size, original, replacement",
    [
        (random_walk, make_walk_move, 0.7, "block.work[i]", "(block.work[i] + 0.05)"),
        (hamiltonian, make_leapfrog_move, 0.9, "math.inf, kinetic)", "kinetic, kinetic)"),
    ],
    ids=["drift", "no reversibility check"],
)
def test_invariance_test_detects_a_mutant(module, make_move, step_size, original, replacement, tmp_path):
    address = compile_proposal(load_mutant(module, original, replacement, tmp_path).propose)
    assert compute_invariance_p_value(make_move()._replace(propose=address), step_size) < 1e-4


def test_invariance_test_detects_a_missing_kinetic_energy(tmp_path):
    original = "= 0.5 * dot(momentum, velocity, dim)"
    replacement = "= block.current.auxiliary[0]"
    mutant = load_hamiltonian_mutant([integrators], original, replacement, tmp_path)
    move = make_leapfrog_move()._replace(propose=compile_proposal(mutant.propose))
    assert compute_invariance_p_value(move, 0.35) < 1e-4


def test_noise_is_standard_normal_and_independent():
    # On a flat density every step is accepted, so the increments are the noise itself.
    path = run_move(compute_flat_logp, np.zeros((12, 3)), make_initial_move(mcmc.RandomWalk()), 1.0, 30_001).values
    noise = np.diff(path, axis=1)
    assert scipy.stats.kstest(noise.ravel(), "norm").pvalue > 1e-4
    tail_count = int(np.sum(np.abs(noise) > 3.5))
    assert scipy.stats.binomtest(tail_count, noise.size, 2 * scipy.stats.norm.sf(3.5)).pvalue > 1e-4
    columns = noise.swapaxes(0, 1).reshape(30_000, -1)
    columns = np.hstack([columns[1:], columns[:-1]])  # across chains, coordinates and time
    for values in (columns, columns**2):
        correlations = np.corrcoef(values.T)[np.triu_indices(values.shape[1], 1)]
        assert np.abs(correlations).max() * np.sqrt(len(values)) < 5.2


def test_leapfrog_error_is_of_second_order():
    x = SKEWED.rvs((2000, 3), random_state=0) @ MIXING_MATRIX.T
    errors = []
    for step_count in (20, 40):
        buffer = run_move(compute_skewed_logp, x, make_leapfrog_move(step_count), 0.5 / step_count, 1)
        errors.append(np.median(np.abs(buffer.statistics[ENERGY_ERROR][buffer.statistics[N_STEPS] > 1])))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.02)


def test_fisher_metric_recovers_a_normal_from_unrepresentative_points():
    rng = np.random.default_rng(0)
    cholesky = np.diag([1e-3, 1, 1e4]) @ np.array([[1, 0, 0], [0.999, 0.04, 0], [0.9, 0.4, 0.02]])
    x = rng.uniform(size=(10, 3)) @ (cholesky * [5, 1, 0.3]).T
    gradient = -np.linalg.solve(cholesky @ cholesky.T, x.T).T
    whitened = Metric.fit(x, gradient, np.ones(3), effective_size=1e6).whiten(cholesky.T)
    np.testing.assert_allclose(whitened.T @ whitened, np.eye(3), atol=1e-4)
