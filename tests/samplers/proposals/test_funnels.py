"""Centred hierarchical models, against their exact distributions."""

import numpy as np
import pytest
import scipy.stats

import mcmc
from mcmc import stats
from samplers.estimation.metric import Metric
from samplers.estimation.window import Window
from samplers.proposals import funnels, hamiltonian
from samplers.proposals.base import compile_proposal
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score, compute_z_score, load_mutant
from tests.support.kernels import (
    CHAIN_COUNT,
    compute_invariance_p_value,
    make_initial_move,
    make_leapfrog_move,
    run_move,
)


def compute_two_funnels_logp(x):
    """The first coordinate is a log standard deviation, and the sixth a log variance, inside its group."""
    first_funnel = stats.norm.logpdf(x[0], -4, 3) + stats.norm.logpdf(x[1:4], 0, np.exp(x[0])).sum()
    return first_funnel + stats.norm.logpdf(x[5]) + stats.norm.logpdf(x[[4, 6, 7]], 0, np.exp(x[5] / 2)).sum()


def compute_funnel_invariance_p_value(propose):
    """Start chains at exact draws, most of them at small scales, and test whether moving changes their distribution."""
    x = np.random.default_rng(0).normal(size=(CHAIN_COUNT, 8))
    x[:, 0] = 3 * x[:, 0] - 4
    x[:, 1:4] *= np.exp(x[:, [0]])
    x[:, [4, 6, 7]] *= np.exp(x[:, [5]] / 2)
    funnel_fields = [(0, 1, 4, 1, 0.3), (5, 4, 8, 0.5, 0.1), (5, 0, 0, 1, 0.1)]
    packed_funnels = funnels.pack_funnels([funnels.Funnel(*fields, is_exact=True) for fields in funnel_fields])
    settings = np.r_[np.inf, 3, True, Metric.from_scales(np.ones(8)).pack(), packed_funnels]
    move = make_initial_move(hamiltonian.Trajectory(), 8)._replace(settings=settings, propose=compile_proposal(propose))
    final_x = run_move(compute_two_funnels_logp, x, move, 0.4, 20).values[:, -1]
    assert np.mean(final_x[:, 1:4].mean(axis=1) / x[:, 1:4].mean(axis=1) < 0) > 0.25  # only trajectories change signs
    final_x[:, 1:4] /= np.exp(final_x[:, [0]])
    final_x[:, [4, 6, 7]] /= np.exp(final_x[:, [5]] / 2)
    final_x[:, 0] = (final_x[:, 0] + 4) / 3
    return min(scipy.stats.kstest(z, "norm").pvalue for z in final_x.T)


def test_rescaling_and_retries_leave_the_target_invariant():
    assert compute_funnel_invariance_p_value(hamiltonian.propose) > 1e-4


@pytest.mark.parametrize("checked_attempts, is_correct", [("attempt", True), ("min(attempt, 1)", False)])
def test_every_retry_needs_its_reversibility_check(checked_attempts, is_correct, tmp_path):
    # Nearly every first attempt fails at this step size, and half of all second ones. The rescaling has length 0.
    move = make_leapfrog_move()
    packed_funnels = funnels.pack_funnels([funnels.Funnel(0, 1, 3, 1, 0, True)])
    module = load_mutant(hamiltonian, "in range(attempt):", f"in range({checked_attempts}):", tmp_path)
    move = move._replace(settings=np.r_[move.settings, packed_funnels], propose=compile_proposal(module.propose))
    assert (compute_invariance_p_value(move, 3.6) > 1e-4) == is_correct


def test_invariance_test_detects_an_incorrect_jacobian(tmp_path):
    (tmp_path / "inner").mkdir()
    mutant = load_mutant(hamiltonian, "import math\n", "import math  # a copy, to use other funnels\n", tmp_path)
    mutant.funnels = load_mutant(funnels, "max(count - 1, 0)", "count", tmp_path / "inner")
    assert compute_funnel_invariance_p_value(mutant.propose) < 1e-4


def test_centred_eight_schools_are_accurate_at_small_scales():
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12])
    sigma = np.array([15, 10, 16, 11, 9, 11, 10, 18])

    def compute_logp(mu, tau, theta):
        prior = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, scale=5)
        return prior + stats.norm.logpdf(theta, mu, tau).sum() + stats.norm.logpdf(y, theta, sigma).sum()

    model = mcmc.Model(compute_logp, {"mu": mcmc.real(), "tau": mcmc.positive(), "theta": mcmc.real(8)})
    tau = mcmc.sample(model, draws=20_000, seed=1).posterior["tau"]
    grid = np.exp(np.linspace(-12, 7, 4001))
    weights = np.array(
        [scipy.stats.multivariate_normal.pdf(y, cov=25 + np.diag(sigma**2 + scale**2)) for scale in grid]
    )
    weights *= scipy.stats.halfcauchy.pdf(grid, scale=5) * grid
    cdf = weights.cumsum() / weights.sum()
    for probability in (0.002, 0.02, 0.5, 0.95):
        assert compute_z_score(tau < np.interp(probability, cdf, grid), probability) < MAX_Z_SCORE


def test_neals_funnel_as_a_flat_function():
    def compute_logp(x):
        return stats.norm.logpdf(x[0], 0, 3) + stats.norm.logpdf(x[1:], 0, np.exp(x[0] / 2)).sum()

    idata = mcmc.sample(compute_logp, init=np.zeros(10), draws=5000, seed=1)
    assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.norm(0, 3)) < MAX_Z_SCORE


def detect_funnels(compute_logp, x):
    """Return the funnels in `x`, exact draws of a scale and ten members, using finite-difference gradients."""
    steps = 1e-6 * np.eye(x.shape[1])
    gradient = np.column_stack([(compute_logp(x + step) - compute_logp(x - step)) / 2e-6 for step in steps])
    window = Window.from_draws(np.hstack([x, gradient])[None], compute_logp(x)[None], x.shape[1], len(x))
    return [
        (funnel.scale, funnel.power, funnel.is_exact)
        for funnel in funnels.find_funnels(window, [range(1), range(1, 11)])
    ]


@pytest.mark.parametrize(
    "power, distribution, centres, expected",
    [
        (1, scipy.stats.norm, 5, [(0, 1, True)]),
        (0.5, scipy.stats.norm, 0, [(0, 0.5, True)]),
        (-0.5, scipy.stats.norm, 0, [(0, -0.5, True)]),
        (1, scipy.stats.t(4), 0, [(0, 1, False)]),
        (1, scipy.stats.norm, np.linspace(-0.5, 0.5, 10), []),
        (0, scipy.stats.norm, 0, []),
    ],
    ids=["deviation", "variance", "precision", "heavy tails", "several centres", "no funnel"],
)
def test_funnel_detection(power, distribution, centres, expected):
    def compute_logp(x):
        width = np.exp(power * x[:, :1])
        return -(x[:, 0] ** 2) / 2 + (distribution.logpdf((x[:, 1:] - centres) / width) - np.log(width)).sum(axis=1)

    rng = np.random.default_rng(0)
    log_scale = rng.normal(size=(2000, 1))
    x = np.hstack(
        [log_scale, centres + np.exp(power * log_scale) * distribution.rvs(size=(2000, 10), random_state=rng)]
    )
    assert detect_funnels(compute_logp, x) == expected


def test_a_long_tail_is_a_funnel_with_no_members():
    x = np.random.default_rng(0).normal(size=(2000, 11))
    x[:, 0] = np.log(abs(x[:, 0]))
    detected = detect_funnels(lambda x: x[:, 0] - np.exp(2 * x[:, 0]) / 2 - (x[:, 1:] ** 2).sum(axis=1) / 2, x)
    assert detected == [(0, 1, False)]


def test_a_long_jump_into_nan_is_an_ordinary_rejection():
    def compute_logp(x):  # a long tail on the left, and NaN beyond the range of trajectories
        return x[0] - np.exp(2 * x[0]) / 2 + 0 * np.sqrt(3.5 - x[0])

    idata = mcmc.sample(compute_logp, init=[0.0], seed=1)
    assert compute_quantile_z_score(np.exp(idata.posterior["x"][..., 0]), scipy.stats.halfnorm) < MAX_Z_SCORE
