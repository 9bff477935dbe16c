"""PyMC models through every entry point."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import mcmc
from benchmarks.accuracy import compute_error_limit, compute_errors, count_comparisons
from mcmc.compiler.pipeline import build_executable
from mcmc.integrations.pymc.translation import translate_model
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score, compute_z_score

NAMES = ["schools", "kidiq", "wells", "diamonds", "radon", "irt", "ar", "mixture", "garch", "gp", "hmm"]
rng = np.random.default_rng(0)
X = rng.normal(size=30)
GROUP = np.arange(30) % 3
Y = 2 * X + GROUP + rng.normal(size=30)


def assert_distributed_as(draws, distribution):
    assert compute_quantile_z_score(draws, distribution) < MAX_Z_SCORE


@pytest.mark.skipif("POSTERIORDB" not in os.environ, reason="POSTERIORDB is not set")
@pytest.mark.parametrize("name", NAMES)
def test_real_posteriors_trace_and_are_accurate(name):
    from benchmarks.pymc_models import PYMC_MODELS

    idata = mcmc.sample(PYMC_MODELS[name](), seed=0)
    assert idata.attrs["route"] == "traced"
    assert max(compute_errors(name, idata).values()) <= compute_error_limit(sum(map(count_comparisons, NAMES)))


def make_regression():
    coords = {"group": ["a", "b", "c"], "day": pd.date_range("2020-01-01", periods=30), "kind": GROUP}
    with pm.Model(coords=coords) as model:
        x = pm.Data("x", X, dims="day")
        y = pm.Data("y_data", Y, dims="day")
        intercept = pm.ZeroSumNormal("intercept", 3, dims="group")
        with pm.Model("line"):
            slope = pm.Normal("slope", 0, 5)
        sigma = pm.HalfNormal("sigma", 2)
        mu = pm.Deterministic("mu", 1 + intercept[GROUP] + slope * x, dims="day")
        pm.Deterministic("steep", slope > 2)
        pm.Normal("y", mu, sigma, observed=y, dims="day")
    return model


def test_result_has_the_structure_of_pymcs(tmp_path):
    model = make_regression()
    idata = mcmc.sample(model, draws=100, seed=1)
    expected = pm.sample_prior_predictive(2, model=model)
    assert set(idata.posterior.data_vars) == set(expected.prior.data_vars)
    for name, variable in expected.prior.data_vars.items():
        assert (idata.posterior[name].dims, idata.posterior[name].dtype) == (variable.dims, variable.dtype)
    for group in ("observed_data", "constant_data"):
        assert idata[group].to_dataset().equals(expected[group].to_dataset())
    draws = idata.posterior.to_dataset()
    assert draws.equals(draws.assign(pm.compute_deterministics(draws, model=model, var_names=["steep"])))
    assert_allclose(draws["mu"], 1 + draws["intercept"].values[..., GROUP] + draws["line::slope"].values[..., None] * X)
    assert_allclose(draws["intercept"].sum("group"), 0, atol=1e-12)

    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    assert 3 < az.loo(idata).p < 6
    predicted = pm.sample_posterior_predictive(idata, model=model, progressbar=False, random_seed=1)
    residuals = (predicted.posterior_predictive["y"] - draws["mu"]) / draws["sigma"]
    assert_distributed_as(residuals[..., 0], scipy.stats.norm())
    idata.to_netcdf(tmp_path / "fit.nc")
    assert az.from_netcdf(tmp_path / "fit.nc").posterior["mu"].equals(idata.posterior["mu"])


def test_new_data_is_used_without_translating_or_compiling_again():
    with pm.Model() as model:
        y = pm.Data("y_data", Y)
        pm.Normal("y", pm.Flat("mu"), 1, observed=y, shape=y.shape)
        pm.Uniform("each", 0, 1 + abs(y), shape=y.shape)
    mcmc.sample(model, seed=1)
    translation = translate_model(model)
    compilation_count = build_executable.cache_info().misses
    for data in (Y + 5, Y[:4]):
        pm.set_data({"y_data": data}, model)
        idata = mcmc.sample(model, seed=1)
        assert_distributed_as(idata.posterior["mu"], scipy.stats.norm(data.mean(), len(data) ** -0.5))
        assert_distributed_as(idata.posterior["each"][..., -1], scipy.stats.uniform(0, 1 + abs(data[-1])))
        assert translate_model(model) is translation
        assert (build_executable.cache_info().misses == compilation_count) == (len(data) == len(Y))
    with model:
        pm.Normal("later", 7, 1)
    assert compute_z_score(mcmc.sample(model, seed=1).posterior["later"], 7) < MAX_Z_SCORE


def test_a_variable_with_no_elements():
    with pm.Model() as model:
        pm.Normal("mu", pm.Normal("none", shape=0).sum())
    assert_distributed_as(mcmc.sample(model, seed=1).posterior["mu"], scipy.stats.norm())


def test_discrete_variables():
    means = np.array([-1.0, 0, 2])
    prior = np.array([0.2, 0.3, 0.5])
    with pm.Model() as model:
        pm.Normal("y", pt.as_tensor(means)[pm.Categorical("k", prior)], 1, observed=0.5)
        pm.Poisson("n", pm.Gamma("rate", 3, 1))
    draws = mcmc.sample(model, seed=1).posterior
    weights = prior * scipy.stats.norm.pdf(0.5, means)
    assert draws["k"].dtype.kind == "i"
    assert max(compute_z_score(draws["k"] == k, weights[k] / weights.sum()) for k in range(3)) < MAX_Z_SCORE
    assert compute_z_score(draws["n"] <= 2, scipy.stats.nbinom(3, 0.5).cdf(2)) < MAX_Z_SCORE


def test_angles_and_bounds_that_depend_on_a_variable():
    with pm.Model() as model:
        pm.VonMises("angle", 3, 1)
        pm.Uniform("below", 0, pm.Beta("top", 2, 1))
    draws = mcmc.sample(model, seed=1).posterior
    assert_distributed_as((draws["angle"] - 3 + np.pi) % (2 * np.pi) - np.pi, scipy.stats.vonmises(1))
    assert_distributed_as(draws["below"], scipy.stats.beta(1, 2))


def test_resume_convergence_and_workers(tmp_path):
    model = make_regression()
    uninterrupted = mcmc.sample(model, draws=200, seed=1, init={"sigma": 1.0})
    mcmc.sample(model, draws=120, seed=1, init={"sigma": 1.0}, checkpoint=tmp_path / "run")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        resumed = mcmc.sample(make_regression(), draws=200, resume=tmp_path / "run", executor=pool)
    for name in ("intercept", "sigma", "mu"):
        assert_array_equal(resumed.posterior[name], uninterrupted.posterior[name])
    assert_array_equal(resumed.observed_data["y"], Y)
    assert mcmc.convergence(uninterrupted, model, seed=1).burn_in < 200
    assert mcmc.random_map(uninterrupted, model)(np.array([-1, 0, 1, 2, 1.0]), rng)[:3].sum() == pytest.approx(0)
    assert set(mcmc.sample(model, seed=1, var_names=["sigma", "mu"]).posterior.data_vars) == {"sigma", "mu"}
    pm.set_data({"x": X + 1}, model)
    with pytest.raises(ValueError, match="not the model, or not the data"):
        mcmc.convergence(uninterrupted, model)


def test_custom_op_is_named_in_the_fallback_reason(caplog):
    from pytensor.compile.ops import wrap_py

    square = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda x: np.asarray(x * x))
    with pm.Model() as model:
        pm.Potential("shape", -0.5 * pm.Deterministic("square", square(pm.Flat("x"))))
    idata = mcmc.sample(model, chains=8, seed=1)
    assert idata.attrs["route"] == "python" and idata.attrs["route_reason"] in caplog.text
    assert idata.attrs["route_reason"].startswith("the PyTensor operation FromFunctionOp")
    assert "Numba" not in caplog.text
    assert_distributed_as(idata.posterior["square"], scipy.stats.chi2(1))


def test_models_that_cannot_be_sampled():
    with pytest.raises(ValueError, match="no free variables"):
        mcmc.sample(pm.Model())
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(Y, batch_size=5), total_size=30)
    with pytest.raises(ValueError, match="random numbers"):
        mcmc.sample(model)


@pytest.mark.filterwarnings("ignore:Data in", "ignore:No safe default transform")
@pytest.mark.parametrize(
    "add_variable, message",
    [
        (lambda: pm.Deterministic("v", pm.Normal.dist(pm.Normal("mu"))), "draws random numbers"),
        (lambda: pm.Censored("v", pm.Normal.dist(), -1, 1), "mass on single values"),
        (lambda: pm.HurdleGamma("v", 0.5, 2, 1, observed=np.array([0, 1, np.nan])), "mass on single values"),
        (lambda: pm.Mixture("v", [0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]), "mass on single values"),
        (lambda: pm.Multinomial("v", 10, [0.2, 0.8]), "fixed total"),
        (lambda: pm.DirichletMultinomial("v", 10, [2, 8]), "fixed total"),
        (lambda: pm.Dirichlet("v", [1, 1], default_transform=None), "sum at 1"),
        (lambda: pm.StickBreakingWeights("v", 1, 3, default_transform=None), "sum at 1"),
    ],
)
def test_variables_with_unreachable_support_are_rejected(add_variable, message):
    with pm.Model() as model:
        add_variable()
    with pytest.raises(ValueError, match=f"'v.*{message}"):
        mcmc.sample(model)


def test_similar_valid_variables_are_accepted():
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("count", 0.5, 2)
        pm.NormalMixture("x", pm.Dirichlet("w", [1, 1]), [-1, 1], 1)
        pm.Normal("after", pm.Censored("seen", pm.Normal.dist(), -1, 1, observed=1.0))
    draws = mcmc.sample(model, seed=1).posterior
    assert compute_z_score(draws["count"] == 0, 0.5 + 0.5 * np.exp(-2)) < MAX_Z_SCORE
    assert compute_z_score(draws["after"], 1) < MAX_Z_SCORE


def test_a_start_is_found_when_jitter_leaves_the_support():
    with pm.Model() as model:
        pm.Beta("p", 20, 20, shape=30, default_transform=None)
    assert_distributed_as(mcmc.sample(model, seed=1).posterior["p"][..., 0], scipy.stats.beta(20, 20))


def test_the_seed_fixes_a_start_from_the_prior():
    def sample_draws():
        with pm.Model() as model:
            pm.Normal("a", 0, 5, initval="prior")
        return mcmc.sample(model, seed=1).posterior["a"]

    assert_array_equal(sample_draws(), sample_draws())


def test_pymc_is_imported_only_for_its_models():
    script = "import sys, mcmc; mcmc.sample(lambda x: -x @ x, init=[0.0]); assert 'pytensor' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
