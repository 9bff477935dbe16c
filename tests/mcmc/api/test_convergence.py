"""`convergence` and `unbiased_average`, as users call them."""

import os
import re
import warnings
from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import mcmc
from benchmarks.posteriors import POSTERIORS
from tests.conftest import ROOT
from tests.support.example_models import (
    RANDOM_WALK,
    REGRESSION_MODEL,
    REGRESSION_PARAMS,
    X,
    Y,
    compute_regression_logp,
    make_bimodal_logp,
)
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp
from tests.support.series import simulate_ar1

needs_posteriordb = pytest.mark.skipif("POSTERIORDB" not in os.environ, reason="POSTERIORDB is not set")


def sample_ignoring_warnings(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=mcmc.ConvergenceWarning):
        return mcmc.sample(*args, **kwargs)


@pytest.fixture(scope="module")
def idata():
    return mcmc.sample(REGRESSION_MODEL, seed=1)


@pytest.fixture(scope="module")
def report(idata):
    return mcmc.convergence(idata, REGRESSION_MODEL, seed=1)


def assert_no_bound(report, expected_reason):
    assert report.burn_in is None
    assert expected_reason in " ".join(repr(report).split())
    assert np.all(report.tv_upper == 1)
    assert np.all(np.isinf(report.wasserstein_upper))
    with pytest.raises(ValueError, match="no unbiased average"):
        mcmc.unbiased_average(report)
    plt.close(report.plot()[0].figure)


@needs_posteriordb
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["schools", "kidiq", "wells", "diamonds", "radon"])
def test_real_posteriors_get_a_burn_in(name, seed):
    model = POSTERIORS[name]()
    report = mcmc.convergence(mcmc.sample(model, seed=seed), model, seed=seed)
    assert report.tv_upper[report.burn_in] <= 0.01 < report.tv_upper[report.burn_in - 1]
    assert report.burn_in < 1000


def test_the_bound_covers_the_empirical_distance_of_replicated_chains():
    options = {"init": [10.0], "tune": 0, "sampler": RANDOM_WALK}
    replicates = sample_ignoring_warnings(compute_normal_logp, chains=40_000, draws=100, seed=1, **options)
    x = replicates.posterior["x"].to_numpy()[..., 0]
    tv = np.abs(np.mean(x[..., None] > [0, 1, 2, 4], axis=0) - stats.norm.sf([0, 1, 2, 4])).max(axis=1)
    result = sample_ignoring_warnings(compute_normal_logp, seed=2, **options)
    report = mcmc.convergence(result, compute_normal_logp, tolerance=0.001, seed=1)
    margin = MAX_Z_SCORE * np.sqrt(0.25 / 3000)
    assert np.all(report.tv_upper[1:101] > tv - margin)
    assert np.all(report.tv_upper[1:101] < tv + 0.2)
    assert report.wasserstein_upper[10] * report.scales["x"].item() == pytest.approx(x[:, 9].mean(), rel=0.1)
    assert report.start_law == "the point x=[10.]"
    assert 20 < report.heuristic_burn_in < report.burn_in


def test_the_report_has_curves_from_warm_up_on(report, idata):
    assert report.iterations[0] == -idata.attrs["tuning_steps"]
    assert np.all(np.diff(report.iterations) > 0)
    assert report.tv[0] > report.tv_noise[0]
    assert report.wasserstein[0] > report.wasserstein_noise[0]
    assert len(report.tv_upper) == len(report.wasserstein_upper) == 1001
    assert report.tv_upper[0] > 0.9
    trace_only = mcmc.convergence(idata)
    assert trace_only.tv_upper is None
    assert trace_only.burn_in == report.heuristic_burn_in
    assert "heuristic" in repr(trace_only)
    assert report.tv_noise[report.iterations == 1] < trace_only.tv_noise[trace_only.iterations == 1] / 2


def test_long_warm_up_is_thinned_evenly():
    result = sample_ignoring_warnings(compute_normal_logp, init=[0.0], tune=5000, draws=5, seed=1)
    draw = result.warmup_posterior["draw"].to_numpy()
    assert 200 <= len(draw) <= 400
    assert draw[0] == 0
    assert draw[-1] > 4950
    assert np.diff(draw).max() < 32


@pytest.mark.parametrize(
    "options", [{"sampler": RANDOM_WALK}, {"route": "python"}, {"thin": 3}, {"chains": 1}], ids=str
)
def test_other_kinds_of_run_get_bounds_and_unbiased_averages(options):
    report = mcmc.convergence(mcmc.sample(REGRESSION_MODEL, seed=1, **options), REGRESSION_MODEL, seed=1)
    fit = stats.linregress(X, Y)
    average = mcmc.unbiased_average(report, lambda beta: beta[1])
    assert report.burn_in is not None
    assert abs(average.mean - fit.slope) < MAX_Z_SCORE * average.mcse < fit.stderr / 2


def test_unbiased_averages_are_labelled(report):
    average = mcmc.unbiased_average(report)
    assert list(average.mean["beta"]["term"]) == ["intercept", "slope"]
    assert "300 coupled pairs" in repr(average)


def test_one_seed_gives_one_report(idata, report, monkeypatch):
    monkeypatch.setattr("samplers.runtime.engine.THREAD_SECONDS", 0)
    for cores in (1, 3):
        new_report = mcmc.convergence(idata, REGRESSION_MODEL, seed=1, cores=cores)
        np.testing.assert_array_equal(new_report.wasserstein_upper, report.wasserstein_upper)


def test_a_saved_result_gives_the_same_report(idata, report, tmp_path):
    idata.to_netcdf(tmp_path / "run.nc")
    new_report = mcmc.convergence(az.from_netcdf(tmp_path / "run.nc"), REGRESSION_MODEL, seed=1)
    np.testing.assert_array_equal(new_report.meeting_times, report.meeting_times)


@pytest.mark.parametrize("proposal", ["hamiltonian", "tempered_mixture"])
def test_results_of_format_1_still_open(proposal):
    model = mcmc.Model(compute_regression_logp, REGRESSION_PARAMS, {"x": X, "y": 3 + 0.5 * X + np.cos(5 * X)})
    report = mcmc.convergence(az.from_netcdf(ROOT / "tests" / "data" / f"format_1_{proposal}.nc"), model, seed=1)
    assert np.median(report.meeting_times) < 20 and report.burn_in is not None  # so the kernel is still the tuned one


def test_added_variables_and_dropped_draws(idata, report):
    changed = idata.sel(draw=slice(10, None)).copy()
    changed["posterior"]["double"] = 2 * changed["posterior"]["sigma"]
    new_report = mcmc.convergence(changed, REGRESSION_MODEL, seed=1)
    assert new_report.burn_in is not None
    assert "dropped" in repr(new_report)


@pytest.mark.parametrize("sampler", [None, RANDOM_WALK])
def test_chains_split_between_modes_get_no_bound(sampler):
    compute_logp = make_bimodal_logp(1, 16, 1)
    result = sample_ignoring_warnings(compute_logp, init=[[0.0], [16.0]] * 8, sampler=sampler, seed=1)
    assert mcmc.convergence(result).burn_in is None
    report = mcmc.convergence(result, compute_logp, seed=1)
    assert np.isinf(report.meeting_times).mean() > 0.25
    assert_no_bound(report, "had not met")


@pytest.mark.parametrize("sampler", [None, RANDOM_WALK])
@pytest.mark.parametrize(
    "dim, weight, centre, scale", [(1, 1, 40, 1), (2, 0.05, -30, 1), (10, 1, 10, 1), (3, 1, 200, 20)]
)
def test_a_mode_that_every_chain_missed_is_found(dim, weight, centre, scale, sampler):
    compute_logp = make_bimodal_logp(weight, centre, scale)
    result = mcmc.sample(compute_logp, init=np.zeros(dim), sampler=sampler, seed=1)  # every check passes
    report = mcmc.convergence(result, compute_logp, seed=1)
    assert_no_bound(report, "missed a region")
    mode = report.missed_modes[0]
    assert np.all(np.abs(mode.point["x"] - centre) < 5 * scale)
    assert abs(np.log(mode.mass / (1 - mode.mass) / weight)) < 3


def diagnose_two_modes(weight, centre, scale, seed):
    """Return the report, and the median draw at which chains that start in the first mode enter the second."""
    model = mcmc.Model(make_bimodal_logp(weight, centre, scale), {"x": mcmc.real()})
    result = sample_ignoring_warnings(model, init=[{"x": 0}] * 16, draws=4000, seed=seed)
    is_inside = (np.abs(result.posterior["x"] - centre) < 3 * scale).to_numpy()
    crossing_times = np.where(is_inside.any(axis=1), is_inside.argmax(axis=1), 4000)
    return mcmc.convergence(result, model, seed=seed), np.median(crossing_times)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("weight, centre, scale", [(1, 5, 0.1), (0.4, 3, 0.01)])
def test_a_mode_that_chains_rarely_enter_gets_no_false_bound(weight, centre, scale, seed):
    report, crossing_time = diagnose_two_modes(weight, centre, scale, seed)
    if report.burn_in is None:
        assert re.search("missed a region|had not met|too rarely", " ".join(report.problems))
    else:
        assert report.burn_in > crossing_time  # a shorter burn-in would be false


def test_a_mode_that_chains_often_enter_gets_a_bound():
    report, crossing_time = diagnose_two_modes(1, 5, 1, seed=0)
    assert report.burn_in is not None
    assert report.burn_in > crossing_time


@pytest.mark.parametrize("seed", range(4))
def test_a_spike_at_zero_is_found(seed):
    def compute_logp(x):
        prior = np.logaddexp(mcmc.stats.norm.logpdf(x, 0, 0.001), mcmc.stats.norm.logpdf(x, 0, 3))
        return prior + mcmc.stats.norm.logpdf(3, x)

    model = mcmc.Model(compute_logp, {"x": mcmc.real()})
    assert mcmc.convergence(sample_ignoring_warnings(model, seed=seed), model, seed=seed).burn_in is None


def test_points_that_warm_up_discarded_are_searched_again():
    compute_logp = make_bimodal_logp(1e-15, [1000, -1000, 1000, 3000], 1)
    result = mcmc.sample(compute_logp, init=[[1000, -1000, 1000, 3000]] + [[0] * 4] * 15, seed=1)
    report = mcmc.convergence(result, compute_logp, seed=1)
    assert report.burn_in is not None
    assert 1e-17 < report.missed_modes[0].mass < 1e-13


def test_an_exception_at_an_overdispersed_start_does_not_stop_the_report():
    def compute_logp(x):
        if abs(x[0]) > limit:
            raise OverflowError
        return compute_normal_logp(x)

    limit = np.inf
    result = mcmc.sample(compute_logp, init=[0.0], seed=1)
    limit = 20  # beyond the reach of the frozen kernel, but not of the search
    assert mcmc.convergence(result, compute_logp, seed=1).burn_in is not None


def test_stored_bias_warnings_rule_out_a_bound_whatever_their_text():
    model = mcmc.Model(compute_regression_logp, REGRESSION_PARAMS, {"x": X, "y": 3 + 0.5 * X + np.cos(5 * X)})
    result = az.from_netcdf(ROOT / "tests" / "data" / "format_1_hamiltonian.nc")
    result["posterior"].attrs["flaws"] = "A message from an earlier release."
    assert_no_bound(mcmc.convergence(result, model, seed=1), "A message from an earlier release.")


def test_chains_that_never_move_get_no_bound():
    def compute_logp(x):
        return np.where(x[0] == 0.5, 99.0, compute_normal_logp(x))

    result = sample_ignoring_warnings(compute_logp, init=[0.5], tune=0, seed=1)
    assert_no_bound(mcmc.convergence(result, compute_logp, seed=1), "stuck")


def test_too_few_steps_give_no_bound(idata):
    assert_no_bound(mcmc.convergence(idata, REGRESSION_MODEL, max_steps=3, seed=1), "raise max_steps")


def test_a_run_shorter_than_its_burn_in_is_reported():
    result = sample_ignoring_warnings(compute_normal_logp, init=[10.0], tune=0, draws=10, sampler=RANDOM_WALK, seed=1)
    report = mcmc.convergence(result, compute_normal_logp, seed=1)
    assert report.burn_in > 30
    assert "more than the run's 10 draws" in " ".join(repr(report).split())


@pytest.mark.parametrize(
    "model, options, error_type, message",
    [
        (
            mcmc.Model(compute_regression_logp, REGRESSION_PARAMS, {"x": X, "y": Y + 0.01}),
            {},
            ValueError,
            "not the data",
        ),
        (mcmc.Model(compute_normal_logp, {"x": mcmc.real(3)}), {}, ValueError, "not the model"),
        (compute_normal_logp, {}, ValueError, "not the model"),
        (REGRESSION_MODEL, {"sampler": RANDOM_WALK}, ValueError, "made by MetropolisHastings"),
        (REGRESSION_MODEL, {"tolerance": 0}, ValueError, "tolerance must be"),
        (None, {"args": (1,)}, TypeError, "need the model"),
    ],
)
def test_mismatched_arguments_are_rejected(model, options, error_type, message, idata):
    with pytest.raises(error_type, match=message):
        mcmc.convergence(idata, model, **options)


def test_flat_functions_take_their_args_again():
    def compute_logp(x, centre):
        return compute_normal_logp(x - centre)

    result = mcmc.sample(compute_logp, init=[0.0], args=(3,), seed=1)
    assert mcmc.convergence(result, compute_logp, args=(3,), seed=1).burn_in is not None
    with pytest.raises(ValueError, match="not the data"):
        mcmc.convergence(result, compute_logp, args=(4,))
    with pytest.raises(ValueError, match="kernel that made the draws"):
        mcmc.convergence(result.posterior["x"].to_numpy(), compute_logp, args=(3,))


def test_arrays_from_other_samplers():
    x = simulate_ar1(0, (32, 1000), 0.9) + 10 * 0.9 ** np.arange(1000)
    report = mcmc.convergence(x)
    assert 15 < report.burn_in <= 57
    assert mcmc.convergence(x.T, axes=("draw", "chain")).burn_in == report.burn_in
    swapped = mcmc.convergence(x.T)
    assert swapped.burn_in is None
    assert "swapped" in repr(swapped)


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda x: x + np.linspace(0, 3, 500), "not converged"),
        (lambda x: np.where(np.arange(8)[:, None] == 5, 0.3, x), "Chain 5 got stuck"),
        (lambda x: np.where(x == x[2, 9], np.nan, x), "Chain 2 had NaN"),
        (lambda x: x[:, :2], "at least 4 draws"),
    ],
)
def test_a_corrupted_trace_gets_no_burn_in(corrupt, message):
    report = mcmc.convergence(corrupt(simulate_ar1(0, (8, 500), 0.5)))
    assert report.burn_in is None
    assert message in " ".join(repr(report).split())
    plt.close(report.plot()[0].figure)


def test_names_are_escaped_in_html():
    drifting = xr.Dataset({"<b>x": (("chain", "draw"), simulate_ar1(0, (8, 500), 0.5) + np.linspace(0, 3, 500))})
    html = mcmc.convergence(drifting)._repr_html_()
    assert "&lt;b&gt;x" in html
    assert "<b>" not in html
    assert "<table>" in html


def test_plot_limits_suit_tiny_and_missing_bounds(report):
    tiny = replace(report, wasserstein_upper=np.geomspace(1, 1e-14, len(report.wasserstein_upper)))
    unbounded = replace(report, burn_in=None, tv_upper=np.ones_like(report.tv_upper))
    assert tiny.plot()[1].get_ylim()[0] > 1e-4
    tv_axes = unbounded.plot()[0]
    assert tv_axes.get_ylim()[0] < report.tolerance
    assert "Not shown to have converged" in tv_axes.get_title()
    plt.close("all")


def test_plots_take_and_return_axes(report):
    figure, axes = plt.subplots(3)
    assert report.plot(axes[:2])[0] is axes[0]
    assert report.plot_meeting_times(axes[2]) is axes[2]
    bound = next(line for line in axes[0].lines if "bound" in line.get_label())
    np.testing.assert_array_equal(bound.get_ydata(), report.tv_upper)
    figure.canvas.draw()
    plt.close(figure)
