"""Ergodic averages and the multivariate effective sample size."""

import io

import arviz as az
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy.stats import norm

from diagnostics.estimators import ergodic_average as averages
from diagnostics.estimators.burn_in import burn_in
from diagnostics.estimators.ergodic_average import ergodic_average
from diagnostics.estimators.multivariate_ess import multivariate_ess
from tests.support.helpers import MAX_Z_SCORE, load_mutant
from tests.support.series import make_broken_traces, simulate_autoregressive

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FUNCTIONS = [(np.positive, 0), (np.square, 1), (np.exp, np.exp(0.5)), (lambda x: x > norm.ppf(0.9), 0.1)]
X = simulate_autoregressive(5, 4, 1000, 3)


def measure_coverage(average, autocorrelation_time, chains, functions=FUNCTIONS):
    """Return each function's coverage over 1,000 runs of about 300 effective draws, passed as columns."""
    hits = []
    for seed in range(4):
        x = simulate_autoregressive(
            autocorrelation_time, chains, max(int(300 * autocorrelation_time / chains), 4), 250, seed=seed
        )
        intervals = [(average(f(x)).interval, truth) for f, truth in functions]
        hits.append([(low < truth) & (truth < high) for (low, high), truth in intervals])
    return np.mean(hits, axis=(0, 2))


@pytest.mark.parametrize("chains", [1, 4, 16, 256])
@pytest.mark.parametrize("autocorrelation_time", [0.5, 1, 10, 100])
def test_intervals_cover(autocorrelation_time, chains):
    rates = measure_coverage(ergodic_average, autocorrelation_time, chains)
    assert np.all((rates >= 0.92) & (rates <= 0.98)), rates


def test_coverage_catches_a_mutation(tmp_path):
    naive = load_mutant(averages, "variance * autocorrelation_time / values.size", "variance / values.size", tmp_path)
    assert measure_coverage(naive.ergodic_average, 10, 4).max() < 0.92


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_mean_is_rarely_missed_on_the_side_of_its_tail(sign, tmp_path):
    x = sign * np.random.default_rng(0).chisquare(1, size=(4, 25, 8000))
    symmetric = load_mutant(averages, "np.clip(skewness *", "np.clip(0 *", tmp_path).ergodic_average
    skewed_miss_rate, symmetric_miss_rate = (
        np.mean(sign * average(x).interval[sign > 0] < 1) for average in (ergodic_average, symmetric)
    )
    assert skewed_miss_rate < 0.025 + MAX_Z_SCORE * np.sqrt(0.025 * 0.975 / 8000) < symmetric_miss_rate


@pytest.mark.parametrize("autocorrelation_time, chains", [(0.5, 4), (1, 1), (19, 4), (19, 16)])
def test_errors_follow_arviz(autocorrelation_time, chains):
    x = simulate_autoregressive(autocorrelation_time, chains, 200_000 // chains)
    result = ergodic_average(x)
    assert result.mean == pytest.approx(x.mean(), abs=1e-14)
    assert result.mcse == pytest.approx(float(np.squeeze(az.mcse(x))), rel=0.03)
    assert result.ess == pytest.approx(float(az.ess(x, method="mean")), rel=0.06)


@pytest.mark.parametrize("scale, offset", [(1e-200, 0), (1e200, 0), (-1e307, 0), (1, 1e9), (1e-200, 1e-192)])
def test_results_are_scale_invariant(scale, offset):
    original, transformed = ergodic_average(X), ergodic_average(scale * X + offset)
    np.testing.assert_allclose(
        [transformed.ess, transformed.mcse / abs(scale)], [original.ess, original.mcse], rtol=1e-5
    )
    np.testing.assert_allclose((transformed.mean - offset) / scale, original.mean, atol=1e-6)
    assert multivariate_ess(scale * X + offset) == pytest.approx(multivariate_ess(X), rel=1e-5)
    _, mean, mcse, *_ = repr(transformed).splitlines()[2].split()
    assert abs(float(mean) - transformed.mean[0]) < 0.06 * transformed.mcse[0] and len(mcse) < 9
    assert transformed.notes == []


def test_functions_burn_in_and_running_averages():
    result = ergodic_average({"mu": X[..., 0], "z": X[..., 1:]}, lambda mu, z: z > mu, burn_in=100)
    expected = X[:, 100:, 1:] > X[:, 100:, :1]
    np.testing.assert_allclose([result.mean, result.running[-1]], [expected.mean(axis=(0, 1))] * 2)
    np.testing.assert_allclose(result.running[9], expected[:, :10].mean(axis=(0, 1)))
    assert repr(ergodic_average(X.swapaxes(0, 1), axes=("draw", "chain"))) == repr(ergodic_average(X))


def test_a_transient_is_noted_and_burn_in_removes_it():
    x = simulate_autoregressive(19, 64, 1000, start=10)
    assert "set burn_in" in repr(ergodic_average(x))
    result = ergodic_average(x, burn_in=burn_in(x))
    assert abs(result.mean) < MAX_Z_SCORE * result.mcse and result.notes == []


@pytest.mark.parametrize("function", [ergodic_average, multivariate_ess])
def test_an_invalid_burn_in_is_rejected(function):
    for unconverged in (None, burn_in(X.cumsum(axis=1))):
        with pytest.raises(ValueError, match="not converged"):
            function(X, burn_in=unconverged)
    for invalid in (-1, 1000, 0.5, True):
        with pytest.raises((TypeError, ValueError), match="burn_in must"):
            function(X, burn_in=invalid)


@pytest.mark.parametrize("message", make_broken_traces())
def test_a_broken_trace_never_looks_converged(message):
    trace = make_broken_traces()[message]
    result = ergodic_average(trace)
    assert message in repr(result) and np.isnan(result.ess["x"] if isinstance(trace, xr.DataTree) else result.ess).any()
    mapped = ergodic_average(trace, lambda x: np.any(x > 0))
    assert message in repr(mapped) and np.isnan([mapped.mcse, mapped.ess, *mapped.interval]).all()
    with pytest.raises(ValueError, match="no effective sample size"):
        multivariate_ess(trace)


def test_nan_invalidates_only_its_own_column():
    result = ergodic_average(X, lambda x: [x[0], np.nan if x[0] > 2 else 0])
    assert np.isnan(result.mcse).tolist() == [False, True] and "NaN or infinity in f[1]" in result.notes[0]


@pytest.mark.parametrize(
    "trace, note, has_error",
    [
        (X[0, :, 0], "only one chain", True),
        (X[:, :10], "very few draws", True),
        (X[:1, :3], "too few draws", False),
        (X[:1, :1], "very few draws", False),
        (X * [1, 1, 0], "x[2] never changed", False),
        (X + np.arange(4)[:, None, None], "chains disagree", True),
        (simulate_autoregressive(100, 2, 1000), "below 100", True),
        (1 / X**2, "extreme draws", True),
    ],
)
def test_what_can_be_estimated_is_returned_and_flagged(trace, note, has_error):
    result = ergodic_average(trace)
    assert note in repr(result) and np.isfinite(result.mean).all() and np.isfinite(result.mcse).all() == has_error


def test_users_labels_are_shown_as_written():
    labels = ["<script>", r"$\nonsense{$", "{}"]
    result = ergodic_average(xr.Dataset({"_z": (("chain", "draw", "k"), X[:, :30])}, {"k": labels}))
    assert result.mean["_z"].sel(k="{}") == pytest.approx(X[:, :30, 2].mean())
    assert "<script>" in repr(result) and "<script>" not in result._repr_html_()
    ax = Figure().subplots()
    assert result.plot(ax) is ax and len(ax.get_legend().get_texts()) == 3
    np.testing.assert_allclose(ax.lines[1].get_ydata(), result.running["_z"][:, 1])
    ax.figure.savefig(io.BytesIO())


def test_many_columns_show_the_slowest():
    x = simulate_autoregressive(1, 4, 500, 100)
    x[..., 77] = simulate_autoregressive(19, 4, 500)
    result = ergodic_average(x)
    assert "x[77]" in repr(result) and len(repr(result).splitlines()) < 25
    assert "x[77]" in [line.get_label() for line in result.plot(Figure().subplots()).lines]


@pytest.mark.parametrize("chains", [1, 16, 256])
def test_multivariate_ess_is_the_geometric_mean_in_any_basis(chains):
    times, length, logs = np.repeat([1, 3, 9], 10), 51_200 // chains, []
    for run in range(8):
        x = np.stack(
            [
                simulate_autoregressive(autocorrelation_time, chains, length, seed=(run, j))
                for j, autocorrelation_time in enumerate(times)
            ],
            axis=2,
        )
        logs.append(np.log(multivariate_ess(x @ np.random.default_rng(run).normal(size=(30, 30))) / 51_200))
    # A batch of b draws has this variance, exactly. Without the Wishart correction the estimate is 6% higher.
    batch, rho = length / -(-280 // chains), (times - 1) / (times + 1)
    exact = -np.log(times - 2 * rho * (1 - rho**batch) / (batch * (1 - rho) ** 2)).mean()
    error = np.sqrt(2 / (280 * 30 * 8))
    assert abs(np.mean(logs) - exact) < MAX_Z_SCORE * error < 0.03


def test_multivariate_ess_explains_itself():
    redundant = multivariate_ess(X, lambda x: [*x, x.sum(), 1])
    assert redundant == pytest.approx(multivariate_ess(X), rel=0.1) and "only 3 directions" in repr(redundant)
    for trace in (simulate_autoregressive(19, 4, 500, 50), simulate_autoregressive(1, 2, 20, 50)):
        with pytest.raises(ValueError, match="too few batches"):
            multivariate_ess(trace)
    x = simulate_autoregressive(1, 64, 500, 10)
    x[..., 0] = simulate_autoregressive(50, 64, 500)
    assert "slowest direction" in repr(multivariate_ess(x))
