"""The Numba backend compiles unedited code, preserves its NumPy semantics, and reads the current data."""

import functools
import gc
import math
import threading
import types
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from numba.core.event import install_recorder

import mcmc
from tests.support.backends import POINTS, assert_target_matches, make_backend
from tests.support.helpers import MAX_Z_SCORE, compute_quantile_z_score

CENTRE = np.array([1.0, 2.0])
SCALE = 2.0
settings = types.ModuleType("settings")
settings.shift = np.array([0.5])
Bounds = namedtuple("Bounds", "low high")


def compute_misfit(x):
    return -(((x[0] - CENTRE[0]) / SCALE) ** 2) - (x[1] - settings.shift[0]) ** 2


def count_compilations(action):
    with install_recorder("numba:compile") as recorder:
        action()
    return len(recorder.buffer)


class Fit:
    def __init__(self):
        self.y = [1, 2.5]
        self.options = {"power": 2, "bounds": Bounds(0.0, 0.9)}
        self.unused = scipy.stats.norm()
        self.parts = types.SimpleNamespace(y=self.y)
        self.parts.cycle = self.parts

    def compute_prior(self, x, *, weight=CENTRE):
        return -weight[1] * x[0] if self.options["bounds"].low < x[0] < self.options["bounds"].high else -np.inf

    def __call__(self, x, extra):
        return self.compute_prior(x) - abs(x[1] - self.parts.cycle.y[1]) ** self.options["power"] + extra(x[0])


def apply_affine_map(x, a, b):
    return a * x + b


def test_methods_objects_dicts_defaults_and_functions_as_arguments():
    fit = Fit()
    extra = functools.partial(apply_affine_map, a=3.0, b=1)
    assert_target_matches(make_backend(fit, "numba", args=(extra,)).target, lambda x: fit(x, extra))
    fit.y[1] = -4.0
    fit.options["bounds"] = Bounds(0.5, 2.0)
    assert not count_compilations(
        lambda: assert_target_matches(make_backend(fit, "numba", args=(extra,)).target, lambda x: fit(x, extra))
    )


def test_arguments_of_every_kind():
    def log_density(x, grid, swapped, table, pair, count, flag, label, nothing):
        total = grid[1, 2] * x[0] + swapped[1] + table[1]["b"] + pair[0][0] * pair[1] + count
        return total * x[1] if flag and label == "on" and nothing is None else 0.0

    table = np.array([(1, 2.0), (3, 4.5)], [("a", "i4"), ("b", "f8")])
    grid = np.arange(24, dtype="f4").reshape(6, 4).T[::2]
    swapped = np.array([1.0, 7.0], ">f8")
    args = (grid, swapped, table, (np.array([True]), 2.5), 3, True, "on", None)
    assert_target_matches(make_backend(log_density, "numba", args=args).target, lambda x: log_density(x, *args))


def test_draws_do_not_depend_on_the_core_count(monkeypatch):
    def log_density(p, k, m, y):
        if not (0 < p < 1 and 0 <= k <= 3):
            raise ValueError("outside the bounds")
        return y[0] * np.log(p) + y[1] * np.log(1 - p) - k - (m[1, 0] - 3) ** 2 / 2 - m[0, 0] ** 2

    params = {"p": mcmc.interval(0, 1), "k": mcmc.integer(0, 3), "m": mcmc.real((2, 1))}
    model = mcmc.Model(log_density, params, {"y": [2, 5]})
    monkeypatch.setattr("samplers.runtime.engine.THREAD_SECONDS", 0)
    serial, parallel = (mcmc.sample(model, route="numba", chains=13, cores=cores, seed=1) for cores in (1, 2))
    np.testing.assert_array_equal(serial.posterior["m"], parallel.posterior["m"])
    assert compute_quantile_z_score(serial.posterior["p"], scipy.stats.beta(3, 6)) < MAX_Z_SCORE
    assert compute_quantile_z_score(serial.posterior["m"][..., 1, 0], scipy.stats.norm(3)) < MAX_Z_SCORE
    assert mcmc.convergence(serial, model, tolerance=0.1, seed=1).burn_in is not None


def test_padding_lanes_are_never_evaluated():
    target = make_backend(lambda x: 1 / math.sqrt(x[0] - 0.01), "numba", dim=1).target
    assert target(np.array([[4.01]]))[0] == pytest.approx(0.5) and target.threadsafe


def test_new_data_need_no_compilation_and_old_data_are_released(monkeypatch):
    def make_density(y, weight):
        return lambda x, count: compute_misfit(x) + weight * y[0] * x[1] + count

    def refit(y, weight, count):
        assert_target_matches(
            make_backend(make_density(y, weight), "numba", args=(count,)).target,
            lambda x: make_density(y, weight)(x, count),
        )

    assert count_compilations(lambda: refit(np.ones(3), 1.0, 1))
    monkeypatch.setitem(globals(), "CENTRE", np.array([5.0, 6.0]))
    monkeypatch.setitem(globals(), "SCALE", 0.25)
    monkeypatch.setattr(settings, "shift", np.array([-3.0]))
    y = np.full(7, 2.0)
    assert not count_compilations(lambda: refit(y, 4.0, 9))
    CENTRE[0] = settings.shift[0] = y[0] = 11
    assert not count_compilations(lambda: refit(y, 4.0, 9))
    reference = weakref.ref(y)
    y = None
    gc.collect()
    assert reference() is None
    monkeypatch.setitem(globals(), "compute_misfit", lambda x: x[0])
    refit(np.ones(3), 1.0, 1)


def test_fits_that_share_code_keep_their_own_data():
    targets = [make_backend(lambda x, c: c * x[0], "numba", args=(c,)).target for c in (2.0, 3.0)]
    x = np.tile(POINTS[:, :2], (500, 1))
    barrier = threading.Barrier(2)

    def evaluate_concurrently(target):
        barrier.wait()
        return target(x)[0]

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(evaluate_concurrently, targets))
    np.testing.assert_array_equal(results, [2 * x[:, 0], 3 * x[:, 0]])


@pytest.mark.parametrize("route", ["auto", "python"])
def test_user_njit_code_is_never_stale(route):
    y = np.array([1.0])
    helper = numba.njit(lambda a: a * y[0])
    log_density = numba.njit(lambda x: helper(x[0]))
    assert log_density(np.ones(2)) == 1
    for y[0] in (2.0, 3.0):
        target, name, _ = make_backend(log_density, route)
        assert_target_matches(target, lambda x: y[0] * x[0])
    assert name == route.replace("auto", "numba")
    assert not count_compilations(lambda: make_backend(log_density, name))


def test_user_njit_code_gets_bounds_checks():
    y = np.zeros(9)[:2]
    with pytest.raises(IndexError, match=r"(?s)out of bounds.*x=\["):
        make_backend(numba.njit(lambda x, y: x[0] + y[2]), "auto", args=(y,))


def test_inner_function_argument_keeps_numpy_semantics():
    def apply_function(f, x):
        return f(x)

    def log_density(x):
        return apply_function(lambda v: CENTRE[int(v[0])] / v[1], x)

    target = make_backend(log_density, "numba").target
    assert target(np.array([[1.0, 0.0]]))[0] == np.inf
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        target(np.array([[2.0, 1.0]]))


def test_suppressed_exceptions_give_zero_density():
    target = make_backend(lambda x: math.log(x[0]), "numba", dim=1).target
    with pytest.raises(ValueError, match="expected a positive input"):
        target(np.array([[1.0], [-1.0]]))
    with target.density.suppress_exceptions():
        assert target(np.array([[-1.0], [1.0], [-2.0]]))[0].tolist() == [-np.inf, 0, -np.inf]


def test_solver_is_rejected_before_compilation():
    def log_density(x):
        return compute_misfit(x) + scipy.integrate.quad(np.exp, 0, x[0])[0]

    def assert_rejected():
        with pytest.raises(
            ValueError, match=r"numba route: it uses scipy.integrate.quad \(test_target.py, line \d+: re"
        ):
            make_backend(log_density, "numba")

    assert not count_compilations(assert_rejected)


def test_random_numbers_in_a_rare_branch_are_rejected():
    with pytest.raises(ValueError, match="numba route: it draws random numbers"):
        make_backend(lambda x: np.random.normal() if x[0] > 5 else 0.0, "numba")


def test_writing_to_data_is_rejected():
    work = np.zeros(1)

    def log_density(x):
        work[0] = x[0]
        return work[0]

    def assert_rejected():
        with pytest.raises(ValueError, match=r"numba route: .*readonly.*line \d+: work\[0\] = x\[0\]\)$"):
            make_backend(log_density, "numba")

    assert count_compilations(assert_rejected) and not count_compilations(assert_rejected)


def test_mcmc_stats_distributions_compile():
    prior = types.SimpleNamespace(distribution=mcmc.stats.norm(1, 2))

    def log_density(x):
        return mcmc.stats.norm.logpdf(CENTRE, x[0], scale=x[1]).sum() + prior.distribution.logpdf(x[0])

    assert_target_matches(make_backend(log_density, "numba").target, log_density)
