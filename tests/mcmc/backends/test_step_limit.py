"""The limit on the steps of SciPy's ODE solvers, and the scope of the patch that counts them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.integrate import OdeSolver, solve_ivp

import mcmc
from mcmc.backends import step_limit
from mcmc.backends.reference import ReferenceDensity
from mcmc.model.model import make_flat_model
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score

ORIGINAL_STEP = OdeSolver.step
TIMEOUT = 60
STIFF_RATE = 1000.0
"""The explicit solver takes about 300 steps at this rate, and fewer than 10 at a rate of 1 or 2."""


@pytest.fixture(autouse=True)
def lower_limits(monkeypatch):
    monkeypatch.setattr(step_limit, "INITIAL_STEP_LIMIT", 20)
    monkeypatch.setattr(step_limit, "MIN_STEP_LIMIT", 10)
    monkeypatch.setattr(step_limit, "MEAN_MULTIPLE", 10)


def solve_decay(x):
    """Return exp(-x[0]). The handler must not catch the exception that enforces the limit."""
    try:
        return solve_ivp(lambda t, y: -x[0] * y, (0, 1), [1.0], rtol=1e-6).y[0, -1]
    except Exception:
        return -np.inf


def make_density(function):
    return ReferenceDensity(make_flat_model(function, (1,), ()))


def test_call_over_the_limit_gives_nan_and_solver_is_restored(monkeypatch):
    monkeypatch.setattr(step_limit, "INITIAL_STEP_LIMIT", 10**6)  # so only the mean of the first call can stop it
    actual = make_density(solve_decay)(np.array([[1.0], [STIFF_RATE], [2.0]]))
    assert_allclose(actual, [np.exp(-1), np.nan, np.exp(-2)], rtol=1e-4)
    assert OdeSolver.step is ORIGINAL_STEP
    assert solve_decay([STIFF_RATE]) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_solver_is_restored_after_an_exception(error_type):
    def raise_error(x):
        raise error_type

    with pytest.raises(error_type):
        make_density(raise_error)(np.ones((1, 1)))
    assert OdeSolver.step is ORIGINAL_STEP


def test_overlapping_calls_in_threads_keep_their_limits():
    """The first call to start is the first to finish, and the second uses the solver only after that."""
    first_started = threading.Event()
    second_started = threading.Event()
    first_finished = threading.Event()

    def solve_first(x):
        first_started.set()
        assert second_started.wait(TIMEOUT)
        return solve_decay(x)

    def solve_second(x):
        second_started.set()
        assert first_finished.wait(TIMEOUT)
        return solve_decay(x)

    with ThreadPoolExecutor(2) as executor:
        first = executor.submit(make_density(solve_first), np.array([[1.0]]))
        assert first_started.wait(TIMEOUT)
        second = executor.submit(make_density(solve_second), np.array([[STIFF_RATE]]))
        first_result = first.result()
        unlimited_result = solve_decay([STIFF_RATE])  # on a thread that is in no density call
        first_finished.set()
    assert_allclose([*first_result, *second.result(), unlimited_result], [np.exp(-1), np.nan, 0], atol=1e-5)
    assert OdeSolver.step is ORIGINAL_STEP


@pytest.mark.filterwarnings("ignore::mcmc.ConvergenceWarning")
def test_concurrent_runs_report_a_stiff_region_and_restore_the_solver():
    started_solves = []
    finished_solves = []

    def log_density(x):
        if abs(x[0]) > 5:  # a region of negligible mass, which only proposals reach
            started_solves.append(x[0])
            finished_solves.append(solve_decay([STIFF_RATE]))
        return -(x[0] ** 2) / 2

    def run_sampler(seed):
        return mcmc.sample(log_density, init=[4.9], route="python", chains=4, draws=500, seed=seed)

    with ThreadPoolExecutor(2) as executor:
        results = list(executor.map(run_sampler, [1, 2]))
    assert OdeSolver.step is ORIGINAL_STEP
    assert started_solves and not finished_solves
    for idata in results:
        assert "The log density was NaN" in idata.attrs["verdict"]
        assert compute_quantile_z_score(idata.posterior["x"][..., 0], scipy.stats.norm()) < MAX_Z_SCORE
