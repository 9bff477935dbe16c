"""The long-run variance, against closed forms."""

import numpy as np
import pytest

from diagnostics.core.autocorrelation import (
    estimate_antithetic_variance,
    estimate_long_run_variance,
    standardize_in_place,
)
from tests.support.series import simulate_autoregressive


def compute_exact_time(autocorrelation_time, length):
    """The variance of the mean of a stationary autoregressive chain, times its length."""
    lags = np.arange(1, length)
    return 1 + 2 * np.sum((1 - lags / length) * ((autocorrelation_time - 1) / (autocorrelation_time + 1)) ** lags)


@pytest.mark.parametrize("estimator", [estimate_long_run_variance, estimate_antithetic_variance])
@pytest.mark.parametrize("autocorrelation_time", [0.5, 1, 19, 100])
@pytest.mark.parametrize("chains, length", [(1, 1_000_000), (16, 60_001), (20_000, 25)])
def test_the_autocorrelation_time(estimator, autocorrelation_time, chains, length):
    x = simulate_autoregressive(autocorrelation_time, chains, length)
    estimate = estimator(x - x.mean())
    # The relative error of a variance is sqrt(2 / degrees of freedom); an antithetic sum cancels, which magnifies it.
    error = np.sqrt(2 / estimate.degrees_of_freedom) / min(autocorrelation_time, 1)
    assert estimate.variance == pytest.approx(x.var())
    assert (
        abs(estimate.autocorrelation_time / compute_exact_time(autocorrelation_time, length) - 1) < 4.5 * error < 0.25
    )


def test_the_measured_floor_is_lower_but_still_safe():
    x = simulate_autoregressive(0.05, 4, 1000)
    assert (
        0.05
        < estimate_antithetic_variance(x - x.mean()).autocorrelation_time
        < estimate_long_run_variance(x - x.mean()).autocorrelation_time
    )


def test_chains_that_disagree_count_as_one_draw_each():
    x = simulate_autoregressive(1, 8, 1000) + 100 * np.arange(8)[:, None]
    assert x.size / estimate_long_run_variance(x - x.mean()).autocorrelation_time == pytest.approx(8, abs=1.1)


def test_constants_have_no_time():
    assert np.isnan(estimate_long_run_variance(np.zeros((2, 10))).autocorrelation_time)
    assert standardize_in_place(np.full(7, 0.1)) == (0.1, 0)
