"""An exception far from the posterior is a rejection, and one that would remove posterior mass ends the run."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.stats
from scipy.interpolate import interp1d

import mcmc
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.rejections import RejectionLog
from mcmc.backends.selection import select_backend
from mcmc.execution.density_errors import Bulk, FaultPolicy
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score, compute_z_score
from tests.support.long_runs import assert_same_result, ignore_convergence_warnings, interrupt_after

ROUTES = ["traced", "numba", "python"]
SCALE = 1e-3


def compute_limited_normal(x, limit):
    """The first proposals are a thousand standard deviations wide."""
    if abs(x[0]) > limit * SCALE:
        raise np.linalg.LinAlgError("x is out of range")
    return -0.5 * (x[0] / SCALE) ** 2


def sample_limited_normal(limit, route, **options):
    options = {"sampler": mcmc.MetropolisHastings(mcmc.Independence(with_walk=True)), "seed": 1} | options
    return mcmc.sample(compute_limited_normal, init=[0.0], args=(limit,), route=route, **options)


@pytest.fixture
def fault_points(monkeypatch):
    """Pairs of whether warm-up was over and the point, for each fault in this process."""
    points = []
    check_point = FaultPolicy.check_point

    def record_point(policy, x):
        points.append((policy.bulk is not None, x))
        check_point(policy, x)

    monkeypatch.setattr(FaultPolicy, "check_point", record_point)
    return points


@pytest.mark.parametrize("route", ROUTES)
def test_a_far_exception_is_a_rejection(route, fault_points, caplog):
    idata = sample_limited_normal(7.0, route, cores=1)
    (message,) = [message for message in caplog.messages if "zero density" in message]
    assert f" {len(fault_points)} point(s)" in message
    assert message.endswith(f"at x={np.array2string(fault_points[0][1])}, was LinAlgError: x is out of range")
    assert {is_tuned for is_tuned, _ in fault_points} == {False, True}
    assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.norm(0, SCALE)) < MAX_Z_SCORE


@pytest.mark.parametrize("route", ROUTES)
def test_an_exception_in_the_bulk_ends_the_run(route):
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)out of range.*called with x=") as caught:
        sample_limited_normal(3.0, route)
    assert caught.value.idata.attrs["stopped_by"] == "error" and "sampler_state" in caught.value.idata


def compute_with_typo(x):
    if x[0] < 0:
        return -0.5 * (x[0] / undefined_scale) ** 2  # noqa: F821
    return -0.5 * ((x[0] - 1) / 0.01) ** 2


def compute_with_type_error(x):
    """Most faults are ordinary exceptions, and both kinds are far from the posterior."""
    if x[0] > 1.1:
        raise ValueError("x is out of range")
    if x[0] < 0:
        raise TypeError("wrong type")
    return -0.5 * ((x[0] - 1) / 0.01) ** 2


@pytest.mark.parametrize(
    "log_density, error_type, route",
    [(compute_with_typo, NameError, "python"), *((compute_with_type_error, TypeError, route) for route in ROUTES)],
)
def test_a_programming_error_at_a_random_start_is_raised(log_density, error_type, route):
    model = mcmc.Model(log_density, {"x": mcmc.real(1)})
    for init in (None, [{"x": [1.0]}] * 3 + [{}] * 13):  # the probes are the first three starts
        with pytest.raises(error_type, match=r"called with x=\[-") as caught:
            mcmc.sample(model, init=init, route=route, seed=1)
        assert not hasattr(caught.value, "idata")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("has_executor", [False, True])
def test_a_programming_error_at_a_far_point_ends_the_run(route, has_executor):
    options = {"init": [1.0], "sampler": mcmc.Metropolis(mcmc.RandomWalk(1.0)), "route": route, "seed": 1}
    with ThreadPoolExecutor(2) as pool, pytest.raises(TypeError, match=r"(?s)wrong type.*called with x=") as caught:
        mcmc.sample(compute_with_type_error, executor=pool if has_executor else None, **options)
    assert caught.value.idata.attrs["stopped_by"] == "error"


@ignore_convergence_warnings
def test_a_deterministic_that_raises_keeps_the_earlier_draws():
    pm = pytest.importorskip("pymc")

    def build_model(table_length):
        with pm.Model() as model:
            count = pm.Poisson("count", 3)
            pm.Deterministic("doubled", 2 * count)
            pm.Deterministic("cost", pm.Data("table", np.arange(float(table_length)))[count])
        return model

    options = {"draws": 500, "tune": 50, "thin": 2, "chains": 4, "seed": 1}
    expected = mcmc.sample(build_model(9), var_names="count", **options).posterior["count"]
    first_index = np.flatnonzero((expected >= 9).any("chain"))[0]
    assert first_index > 0
    with pytest.raises(IndexError, match=r"(?s)count=\d+, where the Deterministic 'cost'.*var_names=") as caught:
        mcmc.sample(build_model(9), **options)
    assert "can resume" not in "".join(caught.value.__notes__)
    np.testing.assert_array_equal(caught.value.idata.posterior["cost"], expected[:, :first_index])
    resumed = mcmc.sample(build_model(99), resume=caught.value.idata)
    np.testing.assert_array_equal(resumed.posterior["cost"], expected)


def test_warm_up_outside_an_interpolation_range():
    template = interp1d([-0.02, 0.02], [-20.0, 20.0])
    idata = mcmc.sample(lambda x: -0.5 * template(x[0]) ** 2, init=[0.0], route="python", target_ess=400, seed=1)
    assert compute_z_score((idata.posterior["x"][..., 0] / SCALE) ** 2, 1) < MAX_Z_SCORE


@ignore_convergence_warnings
def test_workers_and_resuming_reject_the_same_points():
    options = {"draws": 300, "tune": 300}
    expected = sample_limited_normal(7.0, "python", **options)
    with interrupt_after(60):
        partial = sample_limited_normal(7.0, "python", **options)
    assert 0 < partial.posterior.sizes["draw"] < 300
    assert_same_result(sample_limited_normal(7.0, "python", resume=partial, **options), expected)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_result(sample_limited_normal(7.0, "python", executor=pool, **options), expected)
    with ThreadPoolExecutor(2) as pool, pytest.raises(np.linalg.LinAlgError, match="out of range"):
        sample_limited_normal(1.0, "traced", executor=pool, cores=2)


def test_convergence_rejects_far_exceptions(fault_points):
    idata = sample_limited_normal(7.0, "traced")
    fault_points.clear()
    assert mcmc.convergence(idata, compute_limited_normal, args=(7.0,), seed=1).burn_in is not None
    assert any(is_tuned for is_tuned, _ in fault_points)


@pytest.mark.parametrize("route", ROUTES)
def test_a_function_that_raises_almost_everywhere_fails_early(route):
    with interrupt_after(10**6), pytest.raises(np.linalg.LinAlgError) as caught:
        sample_limited_normal(0.0, route, tune=100_000)
    assert caught.value.idata.attrs["tuning_steps"] < 20


@pytest.mark.parametrize(
    "compute_logp, limit, x, is_fatal",
    [
        (scipy.stats.norm.logpdf, 4, 1e30, True),
        (scipy.stats.norm.logpdf, 7, 7.01, False),
        (scipy.stats.norm.logpdf, 7, 1e30, False),
        (scipy.stats.cauchy.logpdf, 300, 400, True),  # 0.2% of the mass
        (lambda x: np.logaddexp(-(x**2) / 2, -((x - 50) ** 2) / 2), 50, 51, True),  # half of a second mode
    ],
)
def test_the_density_at_the_boundary_decides(compute_logp, limit, x, is_fatal):
    def compute_log_density(x):
        if abs(x) > limit:
            raise OverflowError
        return compute_logp(x)

    starts = np.linspace(-1.5, 1.5, 16)[:, None]
    density = ReferenceDensity(mcmc.Model(compute_log_density, {"x": mcmc.real()}))
    target = select_backend(density, "python", False, starts[:1]).target
    policy = FaultPolicy(density, target, RejectionLog(), Bulk.estimate(starts, density(starts)))
    with pytest.raises(OverflowError) if is_fatal else nullcontext(), policy.translate_faults():
        policy.check_point(np.array([float(x)]))
