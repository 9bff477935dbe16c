import functools
import math
import tracemalloc

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import mcmc
from diagnostics.core.draws import get_group
from mcmc import stats
from mcmc.storage.datatree import replace_groups
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score

Y = np.random.default_rng(1).normal(1, 1, 12)
MODEL = mcmc.Model(
    lambda mu, z, y: stats.norm.logpdf(y, mu).sum() + stats.norm.logpdf(z).sum(),
    {"mu": mcmc.real(), "z": mcmc.real(2, dims="side")},
    {"y": Y},
    {"side": ["left", "right"]},
)


def compute_log_likelihood(mu, y):
    return stats.norm.logpdf(y, mu)


def draw_replicates(mu, y, rng):
    return rng.normal(mu, 1, len(y))


@pytest.fixture(scope="module")
def idata():
    return mcmc.sample(MODEL, chains=4, draws=600, seed=1)


def test_variables_are_added_and_other_groups_are_preserved(idata):
    calls = []

    def fn(mu, z):
        calls.append(1)
        return {"theta": mu + z, "up": mu > 1, "count": np.sum(z > 0), "outer": np.outer(z, z), "one": 1}

    derived = mcmc.derive(idata, fn, dims={"theta": "side"})
    assert len(calls) < 50  # it was compiled
    new = derived.posterior
    old = idata.posterior
    assert new["theta"].equals((old["mu"] + old["z"]).rename("theta"))
    assert new["up"].dtype == bool and new["up"].equals(old["mu"] > 1)
    assert new["count"].dtype == int and new["count"].equals((old["z"] > 0).sum("side"))
    np.testing.assert_array_equal(new["outer"][..., 0, 1], old["z"].prod("side"))
    assert (new["one"] == 1).all() and "theta" not in old and type(derived) is type(idata)
    assert dict(derived.attrs) == dict(idata.attrs) and dict(new.attrs) == dict(old.attrs)
    for name in ("sample_stats", "warmup_posterior", "sampler_state"):
        assert get_group(derived, name).identical(get_group(idata, name))
    reports = (mcmc.convergence(result, MODEL, tolerance=0.05, seed=1) for result in (idata, derived))
    np.testing.assert_array_equal(*(report.tv_upper for report in reports))
    assert mcmc.convergence(derived).burn_in is not None


def test_single_values_get_default_names_and_can_be_inputs(idata):
    def odds(mu):
        return math.exp(float(str(mu)))

    derived = mcmc.derive(mcmc.derive(idata, odds), lambda odds, scale=2: max(0, odds - 3) * scale)
    np.testing.assert_allclose(derived.posterior["derived"], 2 * np.maximum(0, np.exp(idata.posterior["mu"]) - 3))
    flags = mcmc.derive(idata, lambda z: z > 0, name="flags")
    either = mcmc.derive(flags, lambda flags: flags[0] + flags[1]).posterior["derived"]
    np.testing.assert_array_equal(either, (idata.posterior["z"] > 0).any("side"))


def test_dtype_is_promoted_for_a_later_draw(idata):
    mu = idata.posterior["mu"].to_numpy()
    threshold = np.sort(mu, None)[-3]
    actual = mcmc.derive(idata, lambda mu: mu if mu > threshold else 0).posterior["derived"]
    np.testing.assert_array_equal(actual, np.where(mu > threshold, mu, 0))


@pytest.mark.parametrize(
    "selection",
    [{"draw": slice(100, None, 2)}, {"draw": [7, 3], "chain": [2, 0]}, {"chain": 1}, {"draw": 4}],
    ids=str,
)
def test_values_are_aligned_with_selected_draws(idata, selection, tmp_path):
    idata.to_netcdf(tmp_path / "run.nc")
    posterior = get_group(az.from_netcdf(tmp_path / "run.nc"), "posterior").isel(selection).transpose(..., "side")
    result = replace_groups(idata, {"posterior": posterior.transpose(*list(posterior.dims)[::-1])})
    derived = mcmc.derive(result, lambda mu, z: mu * z, dims="side")
    derived = mcmc.derive(derived, compute_log_likelihood, group="log_likelihood", data=MODEL.data)
    derived.to_netcdf(tmp_path / "derived.nc")
    loaded = az.from_netcdf(tmp_path / "derived.nc")
    assert loaded.posterior["derived"].equals(posterior["mu"] * posterior["z"])
    last = loaded.log_likelihood["y"].isel(y_dim_0=-1, drop=True)
    assert float(abs(last + (posterior["mu"] - Y[-1]) ** 2 / 2 + np.log(2 * np.pi) / 2).max()) < 1e-12
    assert last.coords.equals(posterior["mu"].coords)


def test_loo_comparison_and_predictive_checks(idata):
    options = {"data": {"y": pd.Series(Y, range(50, 62))}, "dims": "unit", "coords": {"unit": list("abcdefghijkl")}}
    derived = mcmc.derive(idata, compute_log_likelihood, group="log_likelihood", observed=Y, **options)
    loo = az.loo(derived, pointwise=True)
    n = len(Y)
    exact = scipy.stats.norm.logpdf(Y, (Y.sum() - Y) / (n - 1), np.sqrt(1 + 1 / (n - 1)))
    np.testing.assert_allclose(loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i, exact, atol=0.06)
    worse = mcmc.derive(idata, lambda mu, y: stats.norm.logpdf(y, mu + 3), group="log_likelihood", **options)
    assert az.compare({"worse": worse, "right": derived}).index[0] == "right"

    predict = functools.partial(mcmc.derive, derived, draw_replicates, group="posterior_predictive", data=MODEL.data)
    first, repeated, other = (predict(seed=seed) for seed in (1, 1, None))
    y = first.posterior_predictive["y"]
    assert y.equals(repeated.posterior_predictive["y"]) and not y.equals(other.posterior_predictive["y"])
    assert compute_quantile_z_score(y.sel(unit="c"), scipy.stats.norm(Y.mean(), np.sqrt(1 + 1 / n))) < MAX_Z_SCORE
    seed = int(other.posterior_predictive["y"].attrs["seed"])
    assert predict(seed=seed).posterior_predictive["y"].equals(other.posterior_predictive["y"])
    (getattr(az, "plot_ppc", None) or az.plot_ppc_dist)(first.sel(draw=slice(0, 14)))
    plt.close("all")


def test_function_with_its_own_generator_is_not_compiled(idata):
    source = np.random.default_rng(1)
    rare = mcmc.derive(idata, lambda mu: mu * 0 + source.binomial(1, 0.01)).posterior["derived"]
    assert 5 < rare.sum() < 60


def test_a_flat_function_keeps_its_signature():
    def compute_terms(theta, x, y):
        return -((y.values - theta[0] * x) ** 2)

    args = [1.0, 2.0], pd.Series([2, 3], dtype="uint8")
    idata = mcmc.sample(lambda *arguments: compute_terms(*arguments).sum(), init=[0.0], args=args, seed=1)
    x = idata.posterior["x"].to_numpy()
    actual = mcmc.derive(idata, compute_terms, args=args, group="log_likelihood").log_likelihood["y"]
    np.testing.assert_allclose(actual, -(([2, 3] - x * [1, 2]) ** 2), atol=1e-12)
    for fn in (lambda x: 2 * x, lambda theta: 2 * theta):
        np.testing.assert_array_equal(mcmc.derive(idata, fn).posterior["derived"], 2 * x)


@pytest.mark.parametrize("fn", [lambda mu, w: mu * w, lambda mu, w, rng: mu * w], ids=["compiled", "loop"])
def test_peak_memory_is_close_to_the_output_size(idata, fn):
    tracemalloc.start()
    size = mcmc.derive(idata, fn, data={"w": np.ones(2000)}).posterior["derived"].nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 1.2 * size


def test_the_function_may_write_to_its_arguments(idata):
    def fn(z, rng):
        z += 1
        return z

    np.testing.assert_array_equal(mcmc.derive(idata, fn).posterior["fn"], idata.posterior["z"] + 1)


@pytest.mark.parametrize(
    "fn, options, error_type, message",
    [
        (lambda mu: {"z": mu}, {}, ValueError, "already has 'z'"),
        (lambda mu: {"side": mu}, {}, ValueError, "already has 'side'"),
        (lambda z: z, {"dims": "mu"}, ValueError, "both a variable and an axis"),
        (lambda z: z[z > 0], {}, ValueError, r"shape \(\d,\) at first, but \(\d,\) at chain 0, draw \d"),
        (lambda mu: {"a" if mu > 1 else "b": mu}, {}, ValueError, "at first, but"),
        (lambda mu: None, {}, TypeError, "real numbers"),
        (lambda mu: (mu, mu), {}, TypeError, "a tuple"),
        (lambda sigma: sigma, {}, TypeError, "takes 'sigma', but the variables are"),
        (lambda mu: mu, {"data": {"mu": 1}}, ValueError, "both a variable of the posterior and data"),
        (lambda mu: mu, {"group": "prior"}, ValueError, "group must be one of"),
        (lambda mu: mu, {"group": "log_likelihood"}, ValueError, "do not sum"),
        (lambda mu: mu * Y, {"dims": "side"}, ValueError, "12 elements along 'side'"),
        (lambda z: z, {"dims": "side", "coords": {"side": [1, 2]}}, ValueError, "other labels"),
        (lambda z: z, {"dims": ("a", "b")}, ValueError, "each axis"),
        (lambda z: z, {"dims": {"w": "a"}}, ValueError, r"dims names \['w'\]"),
        (lambda z: z, {"group": "log_likelihood", "observed": Y}, ValueError, "12 elements"),
        (lambda z: {"a": z}, {"group": "log_likelihood", "observed": {"b": [1, 2]}}, ValueError, "ArviZ looks for"),
        (lambda mu: 1 / int(mu < 1.5), {}, ZeroDivisionError, r"called at chain \d, draw"),
        (lambda mu, y: mu, {"args": (1,)}, TypeError, "flat function"),
    ],
)
def test_invalid_input_raises(idata, fn, options, error_type, message):
    with pytest.raises(error_type, match=message):
        mcmc.derive(idata, fn, **options)
