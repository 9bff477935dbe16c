"""Only a floating-point trap that is enabled during an operation on parameters prevents tracing."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import mcmc
from mcmc.backends.reference import ReferenceDensity
from mcmc.compiler.frontend.tracer import TraceError
from mcmc.compiler.frontend.tracing import trace
from tests.support.compiler_checks import assert_matches_reference, make_points

MODES = {"divide": "raise"}


def log_with_errstate(x):
    with np.errstate(**MODES):
        return np.log(x[0])


@np.errstate(all="raise")
def log_with_decorator(x):
    return np.log(x[0])


def log_with_seterr(x):
    np.seterr(invalid="raise")
    return np.log(x[0])


def log_with_filter(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return np.log(x[0])


def log_with_action(x):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        return np.log(x[0])


@pytest.mark.parametrize(
    "function", [log_with_errstate, log_with_decorator, log_with_seterr, log_with_filter, log_with_action]
)
def test_enabled_trap_is_rejected(function):
    with pytest.raises(TraceError, match="into exceptions"):
        trace(function, 1)


def test_trap_that_covers_no_parameter_operation_traces():
    settings = SimpleNamespace(log_with_filter=2.0, log_with_seterr=3.0)

    def compute_log_density(x):
        with np.errstate(divide="raise"):
            scale = np.log(settings.log_with_seterr)
        return settings.log_with_filter * scale * x[0]

    assert_matches_reference(compute_log_density, make_points(1))


@pytest.mark.filterwarnings("ignore::mcmc.ConvergenceWarning")
def test_density_with_a_trap_samples_on_the_python_backend():
    def compute_log_density(x):
        try:
            with np.errstate(invalid="raise"):
                return np.log(np.sqrt(x - 1)) - x
        except FloatingPointError:
            return -10 * x

    model = mcmc.Model(compute_log_density, {"x": mcmc.positive()})
    draws = mcmc.sample(model, chains=4, tune=50, draws=50, seed=1, cores=1).posterior["x"]
    assert (draws < 1).any()


def test_error_filter_raises_on_the_python_backend():
    density = ReferenceDensity(mcmc.Model(log_with_filter, {"x": mcmc.real(shape=1)}))
    with pytest.raises(RuntimeWarning, match="invalid value"):
        density(-np.ones((1, 1)))
