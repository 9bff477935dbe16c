"""Parallel tempering."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import mcmc
from tests.support.example_models import RANDOM_WALK, make_bimodal_logp
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_quantile_z_score, compute_z_score


@pytest.mark.parametrize(
    "dim, centre, scale, inner_sampler",
    [
        (2, 20, 1, None),
        (2, 20, 0.3, RANDOM_WALK),
        (2, -50, 3, None),
        (10, 10, 1, None),
        (10, 20, 0.8, None),
        (10, 10, 1, RANDOM_WALK),
    ],
)
def test_weights_are_recovered_from_a_start_in_the_lighter_mode(dim, centre, scale, inner_sampler):
    idata = mcmc.sample(
        make_bimodal_logp(4, centre, scale), init=np.zeros(dim), sampler=mcmc.Tempering(inner_sampler), seed=1
    )
    x = idata.posterior["x"].to_numpy()
    is_in_second_mode = x.mean(axis=2) / centre > 0.5
    assert compute_z_score(is_in_second_mode, 0.8) < MAX_Z_SCORE
    standardized = np.where(is_in_second_mode, (x[..., 0] - centre) / scale, x[..., 0])
    assert compute_quantile_z_score(standardized, stats.norm()) < MAX_Z_SCORE


def test_a_ladder_of_one_level_misses_the_second_mode(monkeypatch):
    monkeypatch.setattr("samplers.warmup.tempering.MAX_LEVELS", 1)
    x = mcmc.sample(make_bimodal_logp(4, 20, 1), init=np.zeros(2), sampler=mcmc.Tempering(), seed=1).posterior["x"]
    assert not np.any(x > 10)


def test_constraints_integers_and_the_recorded_log_density():
    def compute_logp(k, rate):
        return np.logaddexp(-0.5 * (k - 10) ** 2, np.log(3) - 0.5 * (k - 90) ** 2) + np.log(rate) - rate

    model = mcmc.Model(compute_logp, {"k": mcmc.integer(0, 100), "rate": mcmc.positive()})
    idata = mcmc.sample(model, init={"k": 10}, sampler=mcmc.Tempering(), seed=1)
    k = idata.posterior["k"].to_numpy()
    rate = idata.posterior["rate"].to_numpy()
    assert compute_z_score(k > 50, 0.75) < MAX_Z_SCORE
    assert compute_quantile_z_score(rate, stats.gamma(2)) < MAX_Z_SCORE
    np.testing.assert_allclose(idata.sample_stats["lp"], compute_logp(k, rate) + np.log(rate), atol=1e-6)


def test_the_python_backend():
    def compute_logp(x):
        return np.logaddexp(-0.5 * x[0] ** 2, np.log(3) - 0.5 * (x[0] - 30) ** 2)

    idata = mcmc.sample(compute_logp, init=[0.0], sampler=mcmc.Tempering(), route="python", chains=8, seed=1)
    assert compute_z_score(idata.posterior["x"][..., 0] > 15, 0.75) < MAX_Z_SCORE


@pytest.mark.parametrize("inner_sampler", [None, RANDOM_WALK])
def test_coupled_ladders_meet(inner_sampler, tmp_path):
    compute_logp = make_bimodal_logp(4, 20, 1)
    mcmc.sample(compute_logp, init=np.zeros(2), sampler=mcmc.Tempering(inner_sampler), seed=1).to_netcdf(
        tmp_path / "run.nc"
    )
    report = mcmc.convergence(
        az.from_netcdf(tmp_path / "run.nc"), compute_logp, sampler=mcmc.Tempering(inner_sampler), seed=1
    )
    weight = mcmc.unbiased_average(report, lambda x: x[0] > 10)
    assert report.burn_in is not None
    assert abs(weight.mean - 0.8) < MAX_Z_SCORE * weight.mcse < 0.2


@pytest.mark.filterwarnings("ignore::mcmc.ConvergenceWarning")
def test_one_seed_gives_one_result_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr("samplers.runtime.engine.THREAD_SECONDS", 0)
    first, second = (
        mcmc.sample(compute_normal_logp, init=[0.0], sampler=mcmc.Tempering(), draws=20, cores=cores, seed=1)
        for cores in (1, 2)
    )
    np.testing.assert_array_equal(first.posterior["x"], second.posterior["x"])


@pytest.mark.parametrize("route", ["traced", "python"])
def test_a_default_run_in_separate_modes_is_accurate_or_recommends_tempering(route, recwarn):
    idata = mcmc.sample(make_bimodal_logp(4, 20, 1), init=[[0.0, 0.0], [20.0, 20.0]] * 8, route=route, seed=1)
    assert (
        "Tempering" in idata.attrs["verdict"] or compute_z_score(idata.posterior["x"][..., 0] > 10, 0.8) < MAX_Z_SCORE
    )


@pytest.mark.parametrize("options", [{"sampler": mcmc.RandomWalk()}, {"reach": 0}])
def test_invalid_arguments_are_rejected(options):
    with pytest.raises((TypeError, ValueError), match=r"Tempering takes a sampler|reach must"):
        mcmc.Tempering(**options)
