"""Input, labels, simulation and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import mcmc
from mcmc import FiniteChain, HypothesisError
from tests.support.finite_chains import METROPOLIS, REDUCIBLE, SYMMETRIC_WALK, make_random_chain


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("P", "message"),
    [
        ([[1, 0], [0.5, 0.4]], r"state 1 sums to 0.9, not to 1.$"),
        (METROPOLIS.P.T, "state 0 .* transpose"),
        ([[1, 0], [1.5, -0.5]], "row 1 .* -0.5"),
        ([[1, 0], [np.nan, 1]], "row 1 .* nan"),
        ([[np.inf, 0], [0, 1]], "row 0 .* inf"),
        ([[0.5, 0.5]], "square"),
    ],
)
def test_an_invalid_matrix_is_explained(form, P, message):
    with pytest.raises(ValueError, match=message):
        FiniteChain(form(P))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FiniteChain(METROPOLIS.P, "aab"), "different labels"),
        (lambda: FiniteChain.from_path("aab"), "the state 'b' has no outgoing transition"),
        (lambda: FiniteChain.cyclic_walk(3, {0.5: 1}), "must be integers"),
        (lambda: METROPOLIS.law(1, 3), "not a state"),
        (lambda: METROPOLIS.law(-1, 0), "must be an integer"),
        (lambda: METROPOLIS.law(1, [1, 1, 1]), "sum to 1"),
        (lambda: METROPOLIS.path_probability([]), "at least one"),
        (lambda: METROPOLIS.wasserstein_curve(1, p=0.5), "at least 1"),
        (lambda: METROPOLIS.mixing_time(0), "tolerance"),
        (REDUCIBLE.period, "different periods"),
    ],
)
def test_invalid_arguments_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_rounding_is_repaired():
    chain = FiniteChain(np.full((3, 3), 0.3333))
    assert_allclose(chain.P, 1 / 3, rtol=1e-15)
    assert set(chain.simulate(200_000, 0, seed=1).tolist()) == {0, 1, 2}


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_diagonal_that_rounds_below_zero_is_zero(form):
    assert FiniteChain(form([[1 - 0.55 - 0.45, 0.55, 0.45], [1, 0, 0], [1, 0, 0]])).period() == 2


def test_there_is_no_unique_distribution_for_two_closed_classes():
    with pytest.raises(HypothesisError, match="2 closed classes"):
        REDUCIBLE.stationary()


def test_a_periodic_chain_has_no_mixing_time():
    with pytest.raises(HypothesisError, match="period 3"):
        FiniteChain.cyclic_walk(6, {1: 0.5, 4: 0.5}).mixing_time()


@pytest.mark.parametrize("labels", [[2, 0, 1], ["c", "a", "b"], [(1, 0), (0, 0), (0, 1)]])
def test_labels_are_never_positions(labels):
    chain, (a, b, c) = FiniteChain(METROPOLIS.P, labels), labels
    assert chain.stationary().to_dict() == pytest.approx({a: 1 / 6, b: 1 / 3, c: 1 / 2})
    assert_allclose(chain.law(1, pd.Series([0.75, 0.25], chain.states[[2, 0]])), METROPOLIS.law(1, [0.25, 0, 0.75]))
    assert_allclose(chain.law(1, {b: 1}), METROPOLIS.P[1])
    assert chain.minorization(1, [b, c]).epsilon == METROPOLIS.minorization(1, [1, 2]).epsilon
    assert_allclose(chain.wasserstein_curve(2, a, {c: 2, a: 0, b: 1}), METROPOLIS.wasserstein_curve(2, 0))
    assert chain.simulate(50, b, seed=1).tolist() == [labels[i] for i in METROPOLIS.simulate(50, 1, seed=1)]
    assert_allclose(FiniteChain(chain.power(1).iloc[:, ::-1]).P, METROPOLIS.P)
    assert_allclose(FiniteChain.from_path([b, a, a, b, c, a], labels).P, [[0.5, 0.5, 0], [0.5, 0, 0.5], [1, 0, 0]])


def matches_transitions(path, P):
    """Whether each transition count is within its binomial error, at a level of 1e-6 for each."""
    counts = np.zeros(P.shape)
    np.add.at(counts, (path[:-1], path[1:]), 1)
    distribution = stats.binom(counts.sum(axis=1, keepdims=True), P)
    return np.minimum(distribution.cdf(counts), distribution.sf(counts - 1)).min() > 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_simulation_follows_the_matrix(seed):
    chain, P, labels = make_random_chain(seed)
    path = chain.states.get_indexer(chain.simulate(100_000, labels[-1], seed))
    assert path[0] == len(P) - 1 and matches_transitions(path, P)


def test_a_mutation_in_the_alias_table_is_caught():
    chain = FiniteChain(METROPOLIS.P)
    chain._alias_table.cutoff[:] *= 0.95
    assert not matches_transitions(chain.simulate(100_000, 0, seed=1), METROPOLIS.P)


def test_the_splitting_coupling_has_its_exact_tail():
    single = METROPOLIS.splitting_coupling(0, 1, pairs=100_000, seed=1)
    blocks, residual = (
        SYMMETRIC_WALK.splitting_coupling(0, 4, steps=4, pairs=100_000, seed=1),
        SYMMETRIC_WALK.power(4) - 1 / 16,
    )
    cases = [(single > k, 4.0**-k) for k in range(1, 5)]
    cases += [(blocks > 4, 11 / 16 - residual[0] @ residual[4] / (11 / 16))]  # the residuals may meet by chance too
    for uncoupled, tail in cases:
        assert abs(uncoupled.mean() - tail) < 4 * np.sqrt(tail * (1 - tail) / len(uncoupled))


def test_a_plot_of_bounds_counts_the_steps_to_a_tolerance():
    bounds = {"one state": mcmc.doeblin_bound(1 / 16, 4), "best": SYMMETRIC_WALK.doeblin_bound(4)}
    for steps, exact in (30, "Exact: 20 steps"), (10, "Exact"):
        ax = mcmc.plot_bounds(SYMMETRIC_WALK.tv_curve(steps), bounds, tolerance=0.01)
        assert ax.get_legend_handles_labels()[1] == [exact, "one state: 288 steps", "best: 52 steps", "Tolerance 0.01"]
        plt.close(ax.figure)
    with pytest.raises(ValueError, match="tolerance must be positive"):
        mcmc.plot_bounds([1.0], tolerance=0)


def test_plots():
    spectrum, graph = SYMMETRIC_WALK.plot_spectrum(), FiniteChain(REDUCIBLE.P, ["a", "$^$", "c", "d", "e"]).plot_graph()
    curves = mcmc.plot_bounds(
        SYMMETRIC_WALK.tv_curve(30), [SYMMETRIC_WALK.spectral_bound(), SYMMETRIC_WALK.doeblin_bound(4)]
    )
    assert_allclose(spectrum.lines[-1].get_xdata(), SYMMETRIC_WALK.eigenvalues())
    assert len(graph.patches) == 5 + np.count_nonzero(REDUCIBLE.P)
    assert curves.get_yscale() == "log" and len(curves.lines) == 3
    for ax in spectrum, graph, curves:
        ax.figure.canvas.draw()
        plt.close(ax.figure)
