"""Typical log densities on each backend, and the messages when a backend fails."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.stats

import mcmc
from mcmc.backends.fallback_reasons import describe_trace_failure
from mcmc.compiler.frontend.tracer import TraceError
from tests.support.backends import assert_target_matches, make_backend
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score

every_backend = pytest.mark.parametrize("backend", ["traced", "numba", "python"])
SHIFT = np.zeros(1)


def halve_to_unit_interval(x):
    while x > 1:
        x = x / 2
    return x


@every_backend
def test_changed_data(backend, monkeypatch):
    class Fit:
        y = np.zeros(1)

        def density(self, x, argument):
            return x[0] * SHIFT[0] + x[1] * enclosed[0] + x[0] * x[1] * self.y[0] + argument[0]

    fit = Fit()
    enclosed = np.zeros(1)
    argument = np.zeros(1)
    make_backend(fit.density, backend, args=(argument,))
    monkeypatch.setitem(globals(), "SHIFT", np.array([2.0]))
    enclosed[0] = 3
    fit.y = np.array([5.0])
    argument[0] = 7
    assert_target_matches(
        make_backend(fit.density, backend, args=(argument,)).target, lambda x: 2 * x[0] + 3 * x[1] + 5 * x.prod() + 7
    )


@every_backend
def test_division_by_zero_and_tests_for_nan(backend):
    def density(x):
        ratio = x[0] / x[1]
        return -1.0 * np.isnan(ratio) - 2.0 * np.isinf(ratio) + np.log(x[0] + 1)

    actual = make_backend(density, backend).target(np.array([[0.0, 0], [1, 0], [-1, 1], [-2, 1]]))[0]
    np.testing.assert_allclose(actual, [-1, np.log(2) - 2, -np.inf, np.nan])


@every_backend
def test_writing_to_the_argument_and_returning_one_element(backend):
    def density(x):
        x -= 3
        return x[:1] * x[1]

    assert_target_matches(make_backend(density, backend).target, lambda x: (x[0] - 3) * (x[1] - 3))


@every_backend
@pytest.mark.parametrize(
    "density, error_type, message",
    [
        (lambda x: x, ValueError, r"returned shape \(2,\)"),
        (lambda x: None, TypeError, "returned None"),
        (lambda x: x[2], IndexError, "index 2 is out of bounds"),
    ],
)
def test_errors_at_the_start(density, error_type, message, backend):
    with pytest.raises(error_type, match=message):
        make_backend(density, backend)


def index_out_of_bounds(x):
    return -(x[0] ** 2) / 2 + SHIFT[int(x[0] > 3)]


def return_two_values(x):
    return np.full(1 + (x[0] > 3), -(x[0] ** 2) / 2)


def return_none(x):
    if x[0] < 3:
        return -(x[0] ** 2) / 2


@pytest.mark.parametrize("backend", ["numba", "python"])
@pytest.mark.parametrize(
    "density, error_type, message",
    [
        (index_out_of_bounds, IndexError, "index 1 is out"),
        (return_two_values, ValueError, r"shape \(2,\)"),
        (return_none, TypeError, "None"),
    ],
)
def test_error_during_sampling_reports_its_point(density, error_type, message, backend):
    with pytest.raises(error_type, match=rf"(?s){message}.*called with x=\[[3-9]") as caught:
        mcmc.sample(density, init=[0.0], tune=0, route=backend, sampler=mcmc.Metropolis(mcmc.RandomWalk()), seed=1)
    assert caught.value.idata.attrs["route"] == backend and caught.value.idata.posterior["x"].max() < 3


@pytest.mark.parametrize("backend", ["auto", "numba", "python"])
def test_catching_every_exception(backend):
    def density(x):
        try:
            return math.log(halve_to_unit_interval(x[0]))
        except Exception:
            return -99.0

    actual = make_backend(density, backend, dim=1).target(np.array([[3.0], [-1.0]]))[0]
    np.testing.assert_allclose(actual, [np.log(0.75), -99])


@pytest.mark.parametrize("draw", [np.random.normal, np.random.default_rng(0).normal])
@pytest.mark.parametrize("backend", ["auto", "traced", "numba", "python"])
def test_random_numbers(backend, draw, caplog):
    if backend in ("traced", "numba"):
        with pytest.raises(ValueError, match=f"{backend} route: it is not repeatable"):
            make_backend(lambda x: x[0] + draw(), backend)
    else:
        assert make_backend(lambda x: x[0] + draw(), backend).name == "python"
        assert len(caplog.messages) == 1 and "not repeatable" in caplog.text


def test_a_solver_with_parameters_in_an_object(caplog):
    class Simulator:
        def run(self):
            return scipy.integrate.quad(lambda t: t, 0, self.end)[0]

    simulator = Simulator()

    def density(x):
        simulator.end = x[0]
        return -simulator.run()

    idata = mcmc.sample(density, init=[1.0], chains=4, seed=1)
    assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.norm()) < MAX_Z_SCORE
    assert isinstance(simulator.end, float) and simulator.run() == pytest.approx(simulator.end**2 / 2)
    (line,) = caplog.messages
    reason = idata.attrs["route_reason"]
    assert "python route" in line and line.endswith(reason) and "\n" not in line
    assert "return scipy.integrate.quad(" in reason and "Numba cannot compile it: it uses scipy.integrate" in reason


def test_falling_back_to_numba_names_the_line(caplog):
    _, name, reason = make_backend(lambda x: halve_to_unit_interval(x[0]), "auto")
    (line,) = caplog.messages
    assert name == "numba" and "numba route" in line and line.endswith(reason)
    assert f"test_selection.py, line {halve_to_unit_interval.__code__.co_firstlineno + 1}: while x > 1:" in reason


@every_backend
def test_requested_backend_logs_nothing(backend, caplog):
    assert make_backend(lambda x: x[0], backend).reason == "" and not caplog.messages


def test_source_location_of_the_error_is_preferred():
    with pytest.raises(TraceError) as caught:
        raise TraceError("this cannot be traced")
    caught.value.source_location = __file__, 3
    assert describe_trace_failure(caught.value) == "this cannot be traced (test_selection.py, line 3: import math)"


class Opaque:
    def __array__(self, *args, **keywords):
        raise TraceError("this cannot be traced")


@pytest.mark.parametrize(
    "call, advice",
    [
        (scipy.stats.norm.logpdf, "`from mcmc import stats` in place of scipy.stats, norm compiles"),
        (scipy.stats.cauchy(0, 1).logpdf, "`from mcmc import stats` in place of scipy.stats, cauchy compiles"),
        (scipy.stats.moyal.logpdf, "lacks moyal"),
        (scipy.stats.norm.isf, "lacks norm.isf"),
    ],
)
def test_scipy_stats_gets_advice(call, advice):
    with pytest.raises(TraceError) as caught:
        call(Opaque())
    assert describe_trace_failure(caught.value).endswith(advice)


def test_scipy_stats_gets_advice_where_it_stops_numba():
    with pytest.raises(ValueError, match=r"uses scipy.stats.norm .*`from mcmc import stats`"):
        make_backend(lambda x: scipy.stats.norm.logpdf(x[0]), "numba")


@pytest.mark.parametrize("wrap", [lambda fn: fn, mcmc.vectorized])
def test_a_masked_result_is_nan(wrap):
    target = make_backend(wrap(lambda x: np.ma.log(x[..., :1]).sum(axis=-1)), "auto").target
    np.testing.assert_allclose(target(np.array([[-1.0, 0], [2, 0]]))[0], [np.nan, math.log(2)])
