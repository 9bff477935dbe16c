"""Starts on a finite penalty, and the check for a run that never left one."""

import numpy as np
import pytest

import mcmc
from mcmc.backends.initialization import find_starts
from mcmc.backends.plateaus import find_constant_penalty
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.rejections import RejectionLog
from mcmc.backends.selection import select_backend
from mcmc.execution.model_input import read_model


def compute_starts(model, init, backend):
    model, given = read_model(model, init, (), None)
    target = select_backend(ReferenceDensity(model), backend, True, given[:3]).target
    return model.constrain(
        find_starts(ReferenceDensity(model), target, given, np.random.default_rng(0), RejectionLog())[0]
    )["x"]


def make_box_model(center, prior_weight=0.0):
    def compute_log_density(x):
        return -prior_weight * x @ x + (-1e6 if np.any(abs(x - center) > 0.05) else -np.sum((x - center) ** 2))

    return mcmc.Model(compute_log_density, {"x": mcmc.interval(0, 1, 6)})


@pytest.mark.parametrize("prior_weight", [0.0, 1.0])
def test_random_starts_leave_a_penalty(prior_weight):
    assert np.all(abs(compute_starts(make_box_model(0.5, prior_weight), None, "python") - 0.5) <= 0.05)


@pytest.mark.parametrize("init", [[[-0.1, 0.5], [0.2, 0.5], [0.6, 0.5]], [-0.1, 0.5]])
def test_given_starts_leave_a_penalty_that_counts_as_zero_density(init):
    x = compute_starts(lambda x: -1e10 if x[0] < 0 or x[0] > x[1] else -0.5 * x @ x, init, "traced")
    assert np.all((x[:, 0] >= 0) & (x[:, 0] <= x[:, 1]))


def test_a_run_on_a_penalty_fails():
    with pytest.warns(mcmc.ConvergenceWarning, match=r"the constant -1e\+06"):
        mcmc.sample(make_box_model(0.97), draws=20, tune=20, chains=4, route="python", seed=1, cores=1)


@pytest.mark.parametrize("chain_count", [1, 16])
@pytest.mark.parametrize(
    "fn, expected",
    [(lambda x: -999.0, -999), (lambda x: 0.0, None), (lambda x: -200.0, None), (lambda x: -1e6 - x @ x, None)],
)
def test_only_a_large_constant_is_a_penalty(fn, expected, chain_count):
    model = mcmc.Model(fn, {"x": mcmc.interval(0, 30, 60)})  # a normalised uniform prior is about -200
    x = np.random.default_rng(0).normal(size=(chain_count, model.dim))
    assert find_constant_penalty(model, x, ReferenceDensity(model)(x)) == pytest.approx(expected)
