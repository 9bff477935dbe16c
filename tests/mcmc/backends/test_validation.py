"""The comparison with the reference density, unusable gradients, invalid starts, and the cost of set-up."""

import math

import numpy as np
import pytest
import scipy.stats
import xarray as xr

import mcmc
from mcmc.backends.initialization import find_starts
from mcmc.backends.pointwise import PythonTarget
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.rejections import RejectionLog
from mcmc.backends.selection import select_backend
from mcmc.backends.traced import compile_traced_target
from mcmc.backends.validation import compare_with_reference, find_mismatches
from mcmc.execution.model_input import read_model
from mcmc.model.model import make_flat_model
from tests.support.backends import make_backend
from tests.support.helpers import MAX_Z_SCORE, compute_normal_logp, compute_quantile_z_score

PREDICTOR = np.linspace(-1, 1, 100)
NOISE = np.random.default_rng(0).normal(size=100)


def create_python_target(function, dim):
    return PythonTarget(ReferenceDensity(make_flat_model(function, (dim,), ())), False)


@pytest.mark.parametrize("intercept, sigma", [(1e6, 1e-4), (1e9, 1e-3), (1e12, 1e-2)])
@pytest.mark.parametrize("is_offset_constant", [False, True])
def test_comparison_allows_for_conditioning(intercept, sigma, is_offset_constant):
    y = intercept + 2 * PREDICTOR + sigma * NOISE
    offset = intercept * is_offset_constant

    def log_density(x):
        return compute_normal_logp((y - (offset + x[0] + x[1] * PREDICTOR)) / np.exp(x[2])) - 100 * x[2]

    def reassociated_log_density(x):
        return compute_normal_logp((y - offset - x[0] - x[1] * PREDICTOR) / np.exp(x[2])) - 100 * x[2]

    density = ReferenceDensity(make_flat_model(log_density, (3,), ()))
    target = create_python_target(reassociated_log_density, 3)
    deviations = np.random.default_rng(1).normal(size=(20, 3)) * [sigma / 10, sigma / 6, 0.07]
    points = np.array([intercept - offset, 2, np.log(sigma)]) + deviations
    assert find_mismatches(target(points)[0], density(points)).any()
    compare_with_reference(density, target, points)
    compare_with_reference(density, compile_traced_target(density.model, density.evaluate_constrained, True), points)
    with pytest.raises(RuntimeError, match="the compiled log density is"):
        compare_with_reference(
            density, create_python_target(lambda x: log_density(x) + 3e3 * np.spacing(intercept) / sigma, 3), points
        )


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-7])
@pytest.mark.parametrize(
    "distort",
    [
        lambda logp, z: logp + 1e-4,
        lambda logp, z: logp * 1.001,
        lambda logp, z: logp + 1e-3 * z[0],
        lambda logp, z: logp + (z[0] > 0.3),
    ],
)
def test_comparison_detects_small_errors(distort, scale):
    def log_density(x):
        return -np.sum(np.logaddexp(x / scale, -x / scale))

    density = ReferenceDensity(make_flat_model(log_density, (2,), ()))
    target = create_python_target(lambda x: distort(log_density(x), x / scale), 2)
    with pytest.raises(RuntimeError, match="the compiled log density is"):
        compare_with_reference(density, target, scale * np.array([[0.5, -1.0], [1.2, 0.1], [-0.7, 0.4]]))


def test_wide_symmetric_interval_keeps_precision(caplog):
    model = mcmc.Model(compute_normal_logp, {"x": mcmc.interval(-1e15, 1e15)})
    values = np.array([[0.3], [-1e-7], [9e14]])
    np.testing.assert_allclose(model.constrain_flat(model.unconstrain_flat(values)), values, rtol=1e-14)
    draws = mcmc.sample(model, seed=1).posterior["x"]
    assert compute_quantile_z_score(draws, scipy.stats.norm()) < MAX_Z_SCORE and not caplog.messages


@pytest.mark.parametrize("upper, is_coarse", [(None, True), (2e15, True), (-1, False)])
def test_wide_asymmetric_interval_warns(upper, is_coarse, caplog):
    read_model(mcmc.Model(compute_normal_logp, {"x": mcmc.interval(-1e15, upper)}), None, (), None)
    assert ("bounds of 'x' are so wide" in caplog.text) == is_coarse


def test_start_at_singular_gradient_keeps_the_gradient():
    idata = mcmc.sample(lambda x: -np.sqrt(np.sum(x**2)), init=[0.0, 0.0], seed=1)
    radius = np.sqrt((idata.posterior["x"] ** 2).sum("x_dim_0"))
    assert "Hamiltonian" in idata.attrs["sampler"]
    assert compute_quantile_z_score(radius, scipy.stats.gamma(2)) < MAX_Z_SCORE


def compute_logp_with_nan_gradient(x, threshold):
    """The added term underflows to 0, and above `threshold` its derivative overflows to inf - inf."""
    zero = np.sin((x[0] - np.sin(x[0])) * 1e-200) * 1e-200
    return compute_normal_logp(x) + np.where(x[0] > threshold, np.sin(zero * 1e200) * 1e200, 0)


def test_nan_gradient_region_falls_back_and_resumes():
    options = {"init": [-1.0], "args": (0.0,), "seed": 1}
    idata = mcmc.sample(compute_logp_with_nan_gradient, draws=1000, **options)
    assert "gradient for x[0] is not finite" in idata.attrs["route_reason"] and idata.attrs["route"] == "traced"
    resumed = mcmc.sample(compute_logp_with_nan_gradient, draws=1500, resume=idata, **options)
    assert compute_quantile_z_score(resumed.posterior["x"][..., 0], scipy.stats.norm()) < MAX_Z_SCORE
    with pytest.raises(ValueError, match=r"gradient for x\[0\] is not finite"):
        mcmc.sample(compute_logp_with_nan_gradient, sampler=mcmc.MetropolisHastings(mcmc.Hamiltonian()), **options)


def test_nan_gradient_region_missed_by_setup_is_sampled():
    density = ReferenceDensity(make_flat_model(compute_logp_with_nan_gradient, (1,), (1.0,)))
    _, gradient = compile_traced_target(density.model, density.evaluate_constrained, True)(np.array([[0.5], [1.5]]))
    np.testing.assert_allclose(gradient[:, 0], [-0.5, np.nan])
    idata = mcmc.sample(compute_logp_with_nan_gradient, init=[-2.0], args=(1.0,), seed=1)
    assert "Hamiltonian" in idata.attrs["sampler"]
    assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.norm()) < MAX_Z_SCORE


def test_users_nan_gradient_is_dropped():
    backend = make_backend(mcmc.with_gradient(compute_normal_logp, lambda x: x * np.nan), "python", with_gradient=True)
    assert not backend.target.has_gradient and "is not finite" in backend.reason


@pytest.mark.parametrize("backend", ["traced", "python"])
def test_exception_at_random_start_is_redrawn(backend):
    def log_density(x):
        if x < 1:
            raise LookupError("below the table")
        return -x

    model = mcmc.Model(log_density, {"x": mcmc.real()})
    given = np.full((16, 1), np.nan)
    target = select_backend(ReferenceDensity(model), backend, True, given[:3]).target
    x, logp, _ = find_starts(ReferenceDensity(model), target, given, np.random.default_rng(0), RejectionLog())
    assert x.min() >= 1 and len(np.unique(x)) == 16 and np.array_equal(logp, -x[:, 0])
    given[9] = 0.5
    with pytest.raises(LookupError, match=r"(?s)below the table.*x=0.5"):
        find_starts(ReferenceDensity(model), target, given, np.random.default_rng(0), RejectionLog())


def test_sample_redraws_probes_that_raise():
    def log_density(x):
        if x < 1.5:
            raise LookupError("below the table")
        return -((x - 10) ** 2)

    mcmc.sample(mcmc.Model(log_density, {"x": mcmc.real()}), seed=1)


def test_exception_at_every_random_start_is_raised():
    model = mcmc.Model(lambda x: math.log(-x), {"x": mcmc.positive()})
    with pytest.raises(ValueError, match=r"(?s)expected a positive input.*every random start"):
        select_backend(ReferenceDensity(model), "auto", True, np.full((3, 1), np.nan))


@pytest.mark.parametrize("init", [None, {"mu": 0.0}])
@pytest.mark.parametrize(
    "log_density",
    [
        lambda mu, y, sigma: compute_normal_logp((y - mu) / sigma),
        lambda mu, y, sigma: mcmc.stats.norm.logpdf(y, mu, sigma).sum(),
    ],
)
@pytest.mark.parametrize(
    "y, sigma, message",
    [
        ([1, np.inf], [1, 2], r"data 'y' has infinite values \(1 of 2, the first at \[1\]\)"),
        ([1, 2], [0.5, 0], r"data 'sigma' has zeros \(1 of 2, the first at \[1\]\)"),
    ],
)
def test_degenerate_data_are_named(log_density, y, sigma, message, init):
    with pytest.raises(ValueError, match=message):
        mcmc.sample(mcmc.Model(log_density, {"mu": mcmc.real()}, {"y": y, "sigma": sigma}), init=init, seed=1)


def test_zeros_are_not_blamed_for_an_invalid_init():
    with pytest.raises(ValueError, match=r"NaN there$"):
        mcmc.sample(lambda x, counts: np.sum(counts * np.log(x[0])), init=[-1.0], args=([0, 3],))


@pytest.mark.parametrize("backend", ["auto", "python"])
@pytest.mark.parametrize("noise_scale", [0, 1])
def test_noise_is_recorded_with_few_evaluations(backend, noise_scale):
    rng = np.random.default_rng(0)
    calls = []

    def log_density(x):
        value = float(str(x[0]))
        calls.append(value)
        return value + noise_scale * rng.normal()

    density = ReferenceDensity(make_flat_model(log_density, (1,), ()))
    given = np.ones((16, 1))
    find_starts(density, select_backend(density, backend, True, given[:3]).target, given, rng, RejectionLog())
    assert density.is_noisy == bool(noise_scale) and len(calls) <= 5


def test_derive_compares_every_nonfinite_draw():
    def compute_ratio(a, b):
        return math.sqrt(a) / np.float64(b)

    a = np.linspace(1, 2, 1000)
    b = np.ones(1000)
    b[3] = 0  # the reference function also returns infinity here
    a[700] = -1
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"a": ("draw", a), "b": ("draw", b)})})
    with np.errstate(divide="ignore"), pytest.raises(ValueError, match="draw 700"):
        mcmc.derive(idata, compute_ratio)
