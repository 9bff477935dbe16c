"""Burn-in from a trace alone."""

import importlib

import numpy as np
import pytest

from diagnostics.estimators.burn_in import burn_in
from tests.support.helpers import load_mutant
from tests.support.series import attach_logp, make_broken_traces, simulate_autoregressive

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
T = np.linspace(0, 1, 1000)
NON_STATIONARY = {
    "drift": lambda x: x + 2 * T,
    "slow decay": lambda x: x + 10 * np.exp(-2 * T),
    "random walk": lambda x: x.cumsum(axis=1),
    "growing variance": lambda x: x * (1 + 4 * T),
    "late jump": lambda x: x + 5 * (T > 0.94),
    "one chain offset": lambda x: x + (np.arange(len(x)) == 1)[:, None],
    "one chain narrow": lambda x: x * np.where(np.arange(len(x)) == 1, 0.1, 1)[:, None],
    "two modes": lambda x: x + 20 * (np.arange(len(x)) % 2)[:, None],
    "drifting density": lambda x: attach_logp(x, 3 * T - x**2 / 2),
}


def estimate_burn_ins(*arguments, runs=20, transform=np.positive, estimator=burn_in, **options):
    return [
        estimator(transform(simulate_autoregressive(*arguments, seed=seed, **options))).steps for seed in range(runs)
    ]


@pytest.mark.parametrize(
    "shape, runs",
    [((1, 1, 200), 200), ((19, 1, 3000), 200), ((0.3, 16, 500), 100), ((19, 256, 200), 50), ((5, 4, 500, 200), 10)],
)
def test_a_stationary_trace_is_rarely_truncated_or_rejected(shape, runs):
    estimates = estimate_burn_ins(*shape, runs=runs)
    # The tests aim at false positives in 2% of runs. Allow three standard errors.
    assert estimates.count(None) <= 0.02 * runs + 3 * np.sqrt(0.02 * runs)
    assert np.median([steps for steps in estimates if steps is not None]) == 0


@pytest.mark.parametrize("transform", [lambda x: np.exp(3 * x), lambda x: 1 / x, lambda x: x > np.linspace(0, 9, 30)])
def test_heavy_tails_rare_events_and_constants_are_no_transient(transform):
    assert estimate_burn_ins(3, 4, 1000, 30, runs=10, transform=transform).count(None) <= 1


@pytest.mark.parametrize("chains, length", [(1, 3000), (4, 1000), (64, 500)])
def test_the_burn_in_leaves_a_bias_far_below_the_error(chains, length):
    steps = np.array(estimate_burn_ins(19, chains, length, start=10), float)
    bias, error = 100 * 0.9**steps / (length - steps), np.sqrt(19 / (chains * (length - steps)))
    assert np.isnan(steps).sum() <= 2 and np.nanmax(bias / error) < 0.25 and np.nanmedian(steps) < 2 * 57


def test_a_start_at_the_mean_shows_in_the_dispersion():
    assert 5 < np.median(estimate_burn_ins(19, 256, 300, start=0, runs=5)) < 40


def test_one_late_chain_in_one_column_decides():
    x = simulate_autoregressive(3, 16, 1000, 20)
    x[5, :300, 7] += 10
    result = burn_in(x)
    assert 300 <= result.steps < 330 and "x[7]" in result.reason and "heuristic" in repr(result)


@pytest.mark.parametrize("chains", [2, 16])
@pytest.mark.parametrize("name", NON_STATIONARY)
def test_a_non_stationary_trace_gets_no_burn_in(name, chains):
    assert set(estimate_burn_ins(3, chains, 1000, transform=NON_STATIONARY[name])) == {None}


@pytest.mark.parametrize("name", list(NON_STATIONARY)[:5])
def test_one_non_stationary_chain_gets_no_burn_in(name):
    assert set(estimate_burn_ins(3, 1, 1000, transform=NON_STATIONARY[name])) == {None}


@pytest.mark.parametrize(
    "condition, name",
    [
        ("is_outlier.any() or overdispersed", "one chain offset"),
        ("deviations.max() > shift_limit", "late jump"),
    ],
)
def test_a_missing_check_is_caught(condition, name, tmp_path):
    estimator = load_mutant(
        importlib.import_module(burn_in.__module__), condition, f"False and ({condition})", tmp_path
    ).burn_in
    assert set(
        estimate_burn_ins(3, 16 if "chain" in name else 1, 1000, transform=NON_STATIONARY[name], estimator=estimator)
    ) != {None}


@pytest.mark.parametrize("message", make_broken_traces())
def test_a_broken_trace_gets_no_burn_in(message):
    result = burn_in(make_broken_traces()[message])
    assert result.steps is None and message in result.reason and "not converged" in repr(result)


@pytest.mark.parametrize("length", [1, 2, 19])
def test_very_few_draws_get_no_burn_in(length):
    assert burn_in(simulate_autoregressive(1, 4, length)).steps is None


def test_units_and_order_of_axes_do_not_matter():
    x = simulate_autoregressive(19, 8, 600, start=10)
    steps = burn_in(x.T, axes=("draw", "chain")).steps
    assert steps and [burn_in(y).steps for y in (x, 1e-200 * x, 1e200 * x, 1e9 + x)] == [steps] * 4


def test_names_are_escaped():
    html = burn_in({"<b>{}": simulate_autoregressive(1, 4, 100) + np.arange(4)[:, None]})._repr_html_()
    assert "&lt;b&gt;{}" in html
