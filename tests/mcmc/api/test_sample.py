"""The distribution of the draws of `sample`, and the contents of its result."""

import threading

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from threadpoolctl import threadpool_limits

import mcmc
from tests.support.example_models import RANDOM_WALK, REGRESSION_MODEL, REGRESSION_PARAMS, X, Y, compute_regression_logp
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_quantile_z_score, compute_z_score
from tests.support.long_runs import ignore_convergence_warnings


@pytest.mark.parametrize("options", [{}, {"sampler": RANDOM_WALK}, {"route": "python"}, {"chains": 3}, {"chains": 1}])
def test_regression_matches_its_closed_form(options):
    fit = scipy.stats.linregress(X, Y)
    residual_sum_of_squares = np.sum((Y - fit.intercept - fit.slope * X) ** 2)
    posterior = mcmc.sample(REGRESSION_MODEL, seed=1, **options).posterior
    assert (
        compute_quantile_z_score(posterior["beta"].sel(term="slope"), scipy.stats.t(18, fit.slope, fit.stderr))
        < MAX_Z_SCORE
    )
    assert (
        compute_quantile_z_score(posterior["sigma"] ** 2, scipy.stats.invgamma(9, scale=residual_sum_of_squares / 2))
        < MAX_Z_SCORE
    )


@pytest.mark.parametrize("route", ["traced", "python"])
@pytest.mark.parametrize(
    "declaration, log_density, distribution",
    [
        (mcmc.positive(), lambda p: 2 * np.log(p) - p, scipy.stats.gamma(3)),
        (mcmc.interval(2, 6), lambda p: 0.0, scipy.stats.uniform(2, 4)),
        (mcmc.interval(0, 1), lambda p: -0.5 * np.log(p) + 2 * np.log1p(-p), scipy.stats.beta(0.5, 3)),
        (mcmc.interval(5, np.inf), lambda p: -p, scipy.stats.expon(5)),
        (mcmc.interval(-np.inf, 1), lambda p: p, scipy.stats.weibull_max(1, 1)),
        (mcmc.real(), lambda p: np.where(p > 0, -p * p / 2, -np.inf), scipy.stats.halfnorm()),
    ],
)
def test_transforms_include_their_jacobians(declaration, log_density, distribution, route):
    idata = mcmc.sample(mcmc.Model(log_density, {"p": declaration}), route=route, seed=2)
    assert compute_quantile_z_score(idata.posterior["p"], distribution) < MAX_Z_SCORE


def test_quantile_check_detects_a_missing_jacobian():
    draws = np.exp(mcmc.sample(lambda x: 2 * x[0] - np.exp(x[0]), init=[0.0], seed=2).posterior["x"][..., 0])
    assert compute_quantile_z_score(draws, scipy.stats.gamma(3)) > MAX_Z_SCORE


def test_bounds_may_differ_by_element():
    lower = np.array([0.0, 10.0, -5.0])
    upper = np.array([[1.0], [2.0]]) + np.array([0.0, 10.0, 0.0])
    model = mcmc.Model(lambda p: 0 * p.sum(), {"p": mcmc.interval(lower, upper, (2, 3))})
    p = mcmc.sample(model, seed=3).posterior["p"].to_numpy()
    assert max(compute_z_score(p[..., i, j], (lower[j] + upper[i, j]) / 2) for i, j in np.ndindex(2, 3)) < MAX_Z_SCORE


def test_flat_form_takes_args():
    idata = mcmc.sample(
        lambda x, centre, scale: compute_normal_logp((x - centre) / scale), init=[0, 1], args=([4, -4], 3), seed=1
    )
    assert idata.attrs["route"] == "traced"
    assert compute_quantile_z_score(idata.posterior["x"][..., 1], scipy.stats.norm(-4, 3)) < MAX_Z_SCORE


@ignore_convergence_warnings
@pytest.mark.parametrize("options", [{}, {"sampler": RANDOM_WALK}, {"route": "python", "tune": 100}])
def test_one_seed_gives_one_result_on_any_number_of_cores(options, monkeypatch):
    monkeypatch.setattr("samplers.runtime.engine.THREAD_SECONDS", 0)
    runs = [
        mcmc.sample(REGRESSION_MODEL, draws=50, chains=27, seed=5, cores=cores, **options) for cores in (1, 2, 3, 8)
    ]
    monkeypatch.setattr("samplers.runtime.engine.SEGMENT_SECONDS", 1e-9)
    runs.append(mcmc.sample(REGRESSION_MODEL, draws=50, chains=27, seed=5, **options))
    for run in runs[1:]:
        for group in ("posterior", "sample_stats"):
            for name, values in runs[0][group].data_vars.items():
                np.testing.assert_array_equal(run[group][name], values)
    other = mcmc.sample(REGRESSION_MODEL, draws=50, chains=27, seed=6, **options)
    assert not np.any(other.posterior["sigma"] == runs[0].posterior["sigma"])


@ignore_convergence_warnings
def test_blas_threads_do_not_change_the_draws():
    root = np.random.default_rng(0).normal(size=(150, 150)) / 12 + np.eye(150)
    runs = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            runs.append(
                mcmc.sample(lambda x: compute_normal_logp(root @ x), init=np.zeros(150), draws=5, tune=150, seed=1)
            )
    np.testing.assert_array_equal(runs[0].posterior["x"], runs[1].posterior["x"])


def test_an_unseeded_run_records_its_seed():
    first = mcmc.sample(compute_normal_logp, init=[0.0])
    repeated = mcmc.sample(compute_normal_logp, init=[0.0], seed=int(first.attrs["seed"]))
    np.testing.assert_array_equal(first.posterior["x"], repeated.posterior["x"])


@ignore_convergence_warnings
def test_longer_and_thinned_runs_follow_the_same_path():
    expected = mcmc.sample(REGRESSION_MODEL, draws=60, seed=1)
    np.testing.assert_array_equal(
        mcmc.sample(REGRESSION_MODEL, draws=20, seed=1).posterior["beta"], expected.posterior["beta"][:, :20]
    )
    thinned = mcmc.sample(REGRESSION_MODEL, draws=20, thin=3, seed=1)
    np.testing.assert_array_equal(thinned.posterior["beta"], expected.posterior["beta"][:, 2::3])
    np.testing.assert_array_equal(thinned.sample_stats["lp"], expected.sample_stats["lp"][:, 2::3])


@ignore_convergence_warnings
@pytest.mark.parametrize("tune", [0, 1, 7, 100, 1003])
@pytest.mark.parametrize("sampler", [None, RANDOM_WALK])
def test_tune_is_the_length_of_warm_up(tune, sampler):
    assert mcmc.sample(REGRESSION_MODEL, draws=5, tune=tune, sampler=sampler, seed=1).attrs["tuning_steps"] == tune


@ignore_convergence_warnings
def test_starts_are_used_exactly_and_padding_is_never_evaluated():
    calls = []

    def log_density(x):
        calls.append((threading.get_ident(), *x))
        return compute_normal_logp(x)

    init = [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]
    mcmc.sample(log_density, init=init, draws=10, tune=0, sampler=RANDOM_WALK, route="python", cores=2, seed=1)
    points = [list(call[1:]) for call in calls]
    assert points[-3 * 10 - 3 : -3 * 10] == init  # the last calls of set-up
    assert not any(point in init for point in points[-3 * 10 :])
    assert {call[0] for call in calls} == {threading.get_ident()}


@ignore_convergence_warnings
def test_init_by_name_may_be_partial():
    calls = []
    model = mcmc.Model(lambda a, b: calls.append((a, b)) or -(a**2) - b, {"a": mcmc.real(), "b": mcmc.positive()})
    mcmc.sample(model, init={"b": 7.0}, chains=2, draws=1, tune=0, route="python", seed=1)
    first, second = calls[-4:-2]  # before the one iteration
    assert [first[1], second[1]] == pytest.approx([7, 7], rel=1e-15)
    assert first[0] != second[0]


def test_statistics_describe_their_draws():
    """With a log-normal `sigma` that scales nothing, warm-up adds no rescaling move, which `accepted` would miss."""

    def compute_log_density(beta, sigma):
        return compute_normal_logp(beta - 3) - 0.5 * np.log(sigma) ** 2

    idata = mcmc.sample(mcmc.Model(compute_log_density, REGRESSION_PARAMS), seed=1)
    beta = idata.posterior["beta"].to_numpy()
    sigma = idata.posterior["sigma"].to_numpy()
    statistics = idata.sample_stats
    lp = compute_log_density(beta[3, 17], sigma[3, 17]) + np.log(sigma[3, 17])
    assert float(statistics["lp"][3, 17]) == pytest.approx(lp, rel=1e-12)
    np.testing.assert_array_equal(statistics["accepted"][:, 1:], np.diff(sigma) != 0)
    assert compute_z_score(statistics["accepted"] - statistics["acceptance_rate"], 0) < MAX_Z_SCORE
    assert compute_quantile_z_score(statistics["energy"] + statistics["lp"], scipy.stats.gamma(1.5)) < MAX_Z_SCORE
    assert statistics["n_steps"].min() == 1 and statistics["diverging"].dtype == bool


def test_arviz_reads_saves_and_plots_the_result(tmp_path):
    idata = mcmc.sample(REGRESSION_MODEL, seed=1)
    assert list(az.summary(idata).index) == ["beta[intercept]", "beta[slope]", "sigma"]
    az.plot_trace(idata)
    az.plot_energy(idata)
    plt.close("all")
    idata.to_netcdf(tmp_path / "run.nc")
    loaded = az.from_netcdf(tmp_path / "run.nc")
    assert loaded.posterior["beta"].equals(idata.posterior["beta"])
    assert loaded.posterior["beta"].dims == ("chain", "draw", "term")
    assert dict(loaded.attrs) == dict(idata.attrs)


@pytest.mark.parametrize(
    "convert",
    [list, lambda a: pd.Series(a, index=np.arange(len(a))[::-1]), xr.DataArray, lambda a: np.repeat(a, 2)[::2]],
)
def test_data_containers_give_the_same_draws(convert):
    idata = mcmc.sample(
        mcmc.Model(compute_regression_logp, REGRESSION_PARAMS, {"x": convert(X.astype(int)), "y": convert(Y)}), seed=1
    )
    np.testing.assert_array_equal(idata.posterior["sigma"], mcmc.sample(REGRESSION_MODEL, seed=1).posterior["sigma"])


def test_a_data_frame_in_single_precision_still_traces():
    frame = pd.DataFrame({"x": X, "y": Y}, dtype="float32")
    model = mcmc.Model(
        lambda beta, sigma, d: compute_regression_logp(beta, sigma, d.x, d.y), REGRESSION_PARAMS, {"d": frame}
    )
    assert mcmc.sample(model, seed=1).attrs["route"] == "traced"


@pytest.mark.parametrize(
    "labels",
    [[("a", 1), ("a", 2)], pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]), pd.cut([0, 1], 2), [1, "a"], range(3, 5),
     pd.period_range("2020", periods=2), pd.date_range("2020", periods=2), pd.date_range("2020", periods=2, tz="UTC")],
)  # fmt: skip
def test_any_labels_can_be_saved(labels, tmp_path):
    idata = mcmc.sample(
        mcmc.Model(compute_regression_logp, REGRESSION_PARAMS, REGRESSION_MODEL.data, {"term": labels}), seed=1
    )
    idata.to_netcdf(tmp_path / "run.nc")
    assert list(az.from_netcdf(tmp_path / "run.nc").posterior["term"]) == list(idata.posterior["term"])


def test_changed_data_are_used_by_the_next_fit():
    centre = np.zeros(1)
    model = mcmc.Model(lambda x: compute_normal_logp(x - centre), {"x": mcmc.real()})
    mcmc.sample(model, seed=1)
    centre[0] = 50
    assert compute_z_score(mcmc.sample(model, seed=1).posterior["x"], 50) < MAX_Z_SCORE


def test_a_trace_that_differs_from_the_function_never_samples():
    def log_density(x):
        return compute_normal_logp(x - (5 if repr(x).startswith("array") else 0))

    idata = mcmc.sample(log_density, init=[0.0], seed=1)
    assert idata.attrs["route"] == "python" and compute_z_score(idata.posterior["x"][..., 0], 5) < MAX_Z_SCORE


@ignore_convergence_warnings
def test_noisy_density_is_never_compiled():
    rng = np.random.default_rng(0)
    idata = mcmc.sample(lambda x: compute_normal_logp(x) + rng.normal(), init=[0.0], draws=5, tune=0, seed=1)
    assert idata.attrs["route"] == "python" and "not repeatable" in idata.attrs["route_reason"]


@pytest.mark.parametrize("route", ["traced", "python"])
def test_a_function_may_overwrite_its_argument_and_return_one_element(route):
    def log_density(x):
        x -= 3
        return -0.5 * x**2

    assert (
        compute_z_score(mcmc.sample(log_density, init=[0.0], route=route, seed=1).posterior["x"][..., 0], 3)
        < MAX_Z_SCORE
    )


def test_interrupt_returns_the_draws():
    calls = []
    max_calls = np.inf

    def log_density(x):
        calls.append(x)
        if len(calls) > max_calls:
            raise KeyboardInterrupt
        return compute_normal_logp(x)

    options = {"init": [0.0], "sampler": RANDOM_WALK, "chains": 8, "tune": 0, "route": "python", "seed": 1}
    with pytest.warns(mcmc.ConvergenceWarning):
        expected = mcmc.sample(log_density, draws=30, **options).posterior["x"]
    max_calls = 2 * len(calls) + 3
    with pytest.warns(mcmc.ConvergenceWarning, match="incomplete"):
        np.testing.assert_array_equal(mcmc.sample(log_density, **options).posterior["x"], expected)
