"""Worked values of each theorem."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad

import mcmc
from mcmc import AutoregressiveChain, FiniteChain, HypothesisError


def approximate(value):
    """Compare to the six significant digits of the reference values."""
    return pytest.approx(value, rel=6e-6, abs=0)


def make_path_chain(size, left, right):
    P = left * np.eye(size, k=-1) + right * np.eye(size, k=1)
    return FiniteChain(P + np.diag(np.round(1 - P.sum(axis=1), 12)))


SYMMETRIC_WALK, BIASED_WALK = make_path_chain(5, 0.5, 0.5), make_path_chain(10, 0.4, 0.1)
POWERS = 2.0 ** np.arange(10)


def test_the_walk_on_the_integers():
    walk = mcmc.SimpleWalk(0.6)
    assert [walk.hitting_probability(j) for j in (0, 1, -1)] == approximate([0.8, 1, 2 / 3])
    assert [walk.mean_hitting_time(1), walk.expected_visits(0), walk.probability(0, 10)] == approximate(
        [5, 4, 0.200658]
    )
    assert walk.mean_hitting_time(-1) == walk.mean_hitting_time(0) == mcmc.SimpleWalk().expected_visits(3) == math.inf
    assert mcmc.SimpleWalk().is_recurrent and not walk.is_recurrent and walk.probability(1, 10) == 0
    far = make_path_chain(41, 0.4, 0.6)
    for j in (-2, 0, 3):
        assert [walk.first_passage(j, n) for n in range(1, 13)] == approximate(far.first_passage(20, 20 + j, 12)[1:])


def test_distances_between_distributions():
    p, q = [0.5, 0.3, 0.2], [0.2, 0.3, 0.5]
    assert [mcmc.law_tv(p, q), mcmc.law_wasserstein(p, q), mcmc.law_wasserstein(p, q, p=2) ** 2] == approximate(
        [0.3, 0.6, 0.6]
    )
    assert mcmc.law_wasserstein(p, q, 1 - np.eye(3)) == approximate(0.3)
    assert mcmc.law_wasserstein(p, q, np.abs(np.subtract.outer(range(3), range(3))), p=2) ** 2 == approximate(0.6)
    joint = mcmc.maximal_coupling(p, q)
    assert [*joint.sum(axis=1), *joint.sum(axis=0), 1 - joint.trace()] == approximate([*p, *q, 0.3])
    assert mcmc.law_tv(pd.Series(p, list("abc")), pd.Series(q, list("cba"))) == 0
    with pytest.raises(ValueError, match="triangle"):
        mcmc.law_wasserstein(p, q, np.subtract.outer(range(3), range(3)) ** 2)


@pytest.mark.parametrize("moved, shift, tv, wasserstein", [(100, 1.1, 1, 1.1), (5, 100, 0.05, 5)])
def test_neither_distance_controls_the_other(moved, shift, tv, wasserstein):
    cells = np.arange(100) / 100
    p, q = np.repeat([0.01, 0], 100), np.repeat([0.01, 0, 0, 0.01], [100 - moved, moved] * 2)
    assert [mcmc.law_tv(p, q), mcmc.law_wasserstein(p, q, np.r_[cells, cells + shift])] == approximate(
        [tv, wasserstein]
    )


def test_metropolis_on_an_interval():
    epsilon = mcmc.density_minorization(lambda x, y: stats.norm.pdf(y, x), (0, 2), (0, 2))
    bound = mcmc.doeblin_bound(epsilon)
    assert [epsilon, *bound.curve([1, 5, 10])] == approximate([0.271810, 0.728190, 0.204749, 0.0419224])
    assert bound.steps() == 15 and mcmc.doeblin_bound(0.23).steps() == 18

    def compute_discretized_curve(count):
        centres = (np.arange(count) + 0.5) * 2 / count
        P = stats.norm.pdf(centres[:, None], centres) * 2 / count
        return FiniteChain(P + np.diag(1 - P.sum(axis=1))).tv_curve(10, start=0)

    fine = compute_discretized_curve(1000)
    assert fine[10] == approximate(0.00658562) and np.argmax(fine <= 0.01) == 10
    limit = 2 * fine - compute_discretized_curve(500)  # the error is proportional to the cells' width
    exact = [0.522750, 0.287347, 0.178350, 0.0706947, 0.0106764, 0.00660505]
    assert limit[[1, 2, 3, 5, 9, 10]] == pytest.approx(exact, rel=1e-4)


def test_drift():
    drift = BIASED_WALK.drift(POWERS, [0, 1])
    assert [*drift, drift.bivariate_rate(), *drift.enlarged(8)] == approximate([0.9, 0.2, 4, 0.94, 20, 0.0273868])
    assert BIASED_WALK.stationary() @ POWERS == approximate(1.498537) and drift.mean_bound() == approximate(2)
    assert [BIASED_WALK.lambda_star(), *BIASED_WALK.tv_curve(100, 9)[[50, 100]]] == approximate(
        [0.880423, 0.0256274, 4.80189e-5]
    )
    assert BIASED_WALK.mixing_time(start=9) == 58


def test_roberts_and_rosenthal():
    one, two = (BIASED_WALK.roberts_rosenthal_bound(POWERS, 9, [0, 1], steps) for steps in (1, 2))
    assert [one.constants["epsilon"], one.constants["B"], one.rate] == approximate([0.5, 1.276596, 0.955275])
    assert one.curve(300) == approximate(9.85338e-5) and one.steps() == 200 and not one.assumptions
    assert [two.constants["epsilon"], two.constants["B"], two.rate] == approximate(
        [0.71, 1, 0.94]
    ) and two.steps() == 166
    assert 58 < BIASED_WALK.roberts_rosenthal_bound(POWERS, 9).steps() <= 166
    by_hand = mcmc.roberts_rosenthal_bound(mcmc.Drift(0.9, 0.2, 4), 0.5, peak=1.2, start=256.749268)
    assert by_hand.curve(300) == approximate(9.85338e-5) and by_hand.assumptions


def test_an_attempt_of_several_steps_may_be_unfinished():
    assert SYMMETRIC_WALK.roberts_rosenthal_bound(np.ones(5), 0, range(5), 4).curve(1) >= 1


def test_rosenthal():
    bound = BIASED_WALK.rosenthal_bound(POWERS - 1, 9, rate=0.9, level=2.9)
    assert [*(bound.constants[name] for name in ("epsilon", "a", "A", "r")), bound.rate] == approximate(
        [0.5, 0.976923, 6.42, 0.00906373, 0.993737]
    )
    fixed = mcmc.rosenthal_bound(0.9, 0.1, 0.5, start=511, level=2.9, r=bound.constants["r"])
    assert fixed.curve(2000) == approximate(0.00179497) and bound.curve(2000) < fixed.curve(2000)
    assert BIASED_WALK.rosenthal_bound(POWERS - 1, 9).steps() < bound.steps()


def test_baxendale_and_the_floors():
    bound = BIASED_WALK.baxendale_bound(POWERS, [0, 1])
    assert [*bound.constants.values(), bound.rate] == approximate([0.5, 1.8, 10.068971, 0.933476])
    assert [BIASED_WALK.baxendale_bound(POWERS, [0]).rate, BIASED_WALK.baxendale_bound(POWERS).rate] == approximate(
        [0.9, 0.9]
    )
    assert [mcmc.baxendale_floor(0.9, 1.8, 0.5).rate, mcmc.rosenthal_floor(0.3).rate] == approximate([0.933033, 0.7])
    assert bound.steps() is None
    with pytest.raises(ValueError, match="a rate only"):
        bound.curve(3)
    witness = np.eye(11, k=-1)
    witness[0, 0], witness[1, [0, 10]] = 1, 0.5
    assert FiniteChain(witness).lambda_star() == approximate(0.933033)


def test_generalized_drift_and_contraction():
    bound = BIASED_WALK.generalized_contraction_bound(POWERS - 1, 9, r=0.5)
    assert [bound.constants["a"], bound.rate, bound.curve(200)] == approximate([0.5, 0.948546, 0.230818])
    assert BIASED_WALK.generalized_contraction_bound(POWERS - 1, 9).rate < bound.rate
    bound = mcmc.generalized_contraction_bound(0.5, 2.5, a=1, start=13, r=0.9)
    assert [bound.rate, bound.curve(10), AutoregressiveChain(1, 3).wasserstein(10)] == approximate(
        [0.587309, 0.153812, 0.00292969]
    )
    assert mcmc.generalized_contraction_bound(0.5, 2.5, a=1, start=13, r=0.56933).rate < 1


def test_shift_coupling():
    assert mcmc.shift_coupling_bound([0, 1, 2], 0).curve([2, 4]) == approximate([1 / 2, 1 / 4])
    assert FiniteChain.cyclic_walk(3, {1: 1}).tv_curve(4, 0, averaged=True)[4] == approximate(1 / 6)
    assert SYMMETRIC_WALK.tv_curve(100, 0, averaged=True)[[10, 100]] == approximate([0.229883, 0.026])


@pytest.mark.parametrize(
    "dim, distance, k, expected",
    [
        (1, 0, 1, [0.0694909, 0.398942, 0.133975, 0.866025]),
        (1, 3, 1, [0.580355, 0.797885, 1.505971, 1.732051]),
        (1, 3, 5, [0.0373968, 0.0498678, 0.0937513, 0.108253]),
        (1, 10, 8, [0.0155828, 0.0182624, 0.0390625, 0.0396441]),
        (10, 3, 5, [0.0374059, 0.0899004, 0.0937627, 0.195156]),
        (50, 3, 5, [0.0374464, 0.181521, 0.0938136, 0.394048]),
    ],
)
def test_the_autoregressive_chain(dim, distance, k, expected):
    chain = AutoregressiveChain(dim, distance)
    assert [
        chain.tv(k),
        chain.tv_bound().curve(k),
        chain.wasserstein(k),
        chain.contraction_bound().curve(k),
    ] == approximate(expected)


@pytest.mark.parametrize("dim, distance", [(1, 0), (3, 0), (1, 10), (10, 3), (50, 0.01), (1000, 1), (2, 1e4)])
def test_the_autoregressive_exact_curve_stays_accurate_after_many_steps(dim, distance):
    chain = AutoregressiveChain(dim, distance)
    curve = chain.tv(np.arange(80))
    assert np.all(curve <= chain.tv_bound().curve(np.arange(80))) and np.all(np.diff(curve) <= 0)
    assert curve[26:] / curve[25:-1] == pytest.approx(0.5 if distance else 0.25, rel=1e-5)
    assert not distance or curve[60] == approximate(0.398942 * distance * 2.0**-60)


def test_the_autoregressive_drift_bounds_in_one_dimension():
    chain = AutoregressiveChain(1, 3)
    bound = chain.rosenthal_bound(level=6, r=0.1)
    assert [*(bound.constants[name] for name in ("epsilon", "a", "A")), bound.curve(100)] == approximate(
        [0.157299, 4 / 7, 5.5, 0.180607]
    )
    assert [bound.steps(), chain.rosenthal_bound(level=6).steps(), chain.tv_bound().steps()] == [270, 128, 8]
    assert np.argmax(chain.tv(np.arange(20)) <= 0.01) == 7
    actual = mcmc.density_minorization(lambda x, y: stats.norm.pdf(y, x / 2, 0.75**0.5), (-(6**0.5), 6**0.5))
    assert actual == approximate(0.157299)


@pytest.mark.parametrize(
    "dim, level, epsilon, gap, other_level, other_gap, floors",
    [
        (1, 4.05374, 0.245060, 0.0463224, 2.49502, 0.107009, [0.696968, 0.696968]),
        (2, 6.38685, 0.0805889, 0.00993780, 3.76982, 0.0397341, [0.496645, 0.496645]),
        (5, 12.8198, 0.00340105, 1.97035e-4, 7.08955, 0.00298646, [0.228450, 0.228450]),
        (10, 23.0358, 2.05949e-5, 6.00292e-7, 12.2870, 6.10056e-5, [0.0776250, 0.0776250]),
        (50, 103.241, 6.52597e-23, 3.15987e-25, 52.5265, 3.40937e-17, [5.00827e-5, 5.20391e-5]),
    ],
)
def test_drift_bounds_degrade_with_dimension(dim, level, epsilon, gap, other_level, other_gap, floors):
    chain = AutoregressiveChain(dim)
    rosenthal, baxendale = chain.rosenthal_bound(), chain.baxendale_bound()
    assert [rosenthal.gap, baxendale.gap, *(floor.gap for floor in chain.floors())] == approximate(
        [gap, other_gap, *floors]
    )
    actual = [rosenthal.constants["level"], rosenthal.constants["epsilon"], baxendale.constants["level"]]
    assert actual == pytest.approx([level, epsilon, other_level], rel=1e-3, abs=0)  # the optimum is flat
    assert chain.tv_bound().rate == 0.5 and rosenthal.steps() > 4 / gap and "Rosenthal" in repr(rosenthal)


def test_the_constant_from_wasserstein_to_total_variation():
    l1_distance = quad(
        lambda z: abs(stats.norm.pdf(z, 0, 0.75**0.5) - stats.norm.pdf(z, 1e-4, 0.75**0.5)), -9, 9, points=[0]
    )[0]
    assert [AutoregressiveChain(7).tv_bound().constants["C"], l1_distance / 2e-4] == approximate([0.460659] * 2)
    chain = AutoregressiveChain(1, 10)
    assert chain.tv_bound().curve(9) == approximate(0.00913120) and chain.tv_bound().curve(9) < chain.tv(8)


@pytest.mark.parametrize(
    "attempt, hypothesis",
    [
        (lambda: SYMMETRIC_WALK.baxendale_bound(np.ones(5)), "negative eigenvalue"),
        (lambda: FiniteChain.cyclic_walk(3, {0: 0.7, 1: 0.3}).baxendale_bound(np.ones(3)), "a reversible chain"),
        (lambda: BIASED_WALK.contraction_bound(9), "gamma below 1"),
        (lambda: BIASED_WALK.drift(POWERS[::-1], [0]), "drift rate"),
        (lambda: BIASED_WALK.drift(POWERS - 1, [0]), "V of at least 1"),
        (lambda: BIASED_WALK.rosenthal_bound(POWERS - 1, 9, rate=0.9, level=1.5), "a level above"),
        (lambda: BIASED_WALK.roberts_rosenthal_bound(POWERS, 9, range(9), 1), "epsilon"),
        (lambda: mcmc.Drift(0.9, 0.6, 4).bivariate_rate(), "enlarge C"),
        (lambda: mcmc.generalized_contraction_bound(0.5, 2.5, a=1, start=13, r=0.56932), "combined rate"),
        (lambda: mcmc.baxendale_bound(0.9, 1.8, 0), "epsilon"),
        (lambda: mcmc.wasserstein_to_tv(mcmc.doeblin_bound(0.5), 1), "bounds Wasserstein"),
    ],
)
def test_a_failed_hypothesis_is_named(attempt, hypothesis):
    with pytest.raises(HypothesisError, match=hypothesis):
        attempt()


def test_plot():
    bounds = [
        BIASED_WALK.spectral_bound(9),
        BIASED_WALK.roberts_rosenthal_bound(POWERS, 9),
        BIASED_WALK.baxendale_bound(POWERS),
    ]
    ax = mcmc.plot_bounds(BIASED_WALK.tv_curve(200, 9), bounds)
    assert ax.get_yscale() == "log" and len(ax.lines) == 4
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), bounds[0].curve(np.arange(201)))
    plt.close(ax.figure)
    with pytest.raises(ValueError, match="different distances"):
        mcmc.plot_bounds([1.0], [bounds[0], AutoregressiveChain().contraction_bound()])
