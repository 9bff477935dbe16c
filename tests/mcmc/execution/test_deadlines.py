"""`max_time` holds in every phase. The tests move the clock, and do not wait for it."""

import time
from concurrent.futures import CancelledError, Executor, Future
from types import SimpleNamespace

import pytest

import mcmc
from tests.support.helpers import compute_normal_logp
from tests.support.long_runs import MODEL, assert_same_result, ignore_convergence_warnings, run_script

pytestmark = ignore_convergence_warnings
MAX_TIME = 1000
OPTIONS = {"init": [0.0], "route": "python", "chains": 8, "tune": 0, "draws": 50, "seed": 1}


@pytest.fixture
def expire_deadline(monkeypatch):
    """A function that moves the clock far past `MAX_TIME`."""
    offsets = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(offsets))
    for module in ("mcmc.api.sample", "mcmc.execution.driver", "samplers.kernel.deadline"):
        monkeypatch.setattr(f"{module}.time", clock)
    return lambda: offsets.append(2 * MAX_TIME)


def build_density(expire_deadline, last_call, calls):
    def compute_log_density(x):
        calls.append(x)
        if len(calls) == last_call:
            expire_deadline()
        return compute_normal_logp(x)

    return compute_log_density


@pytest.mark.parametrize("route, last_call", [("python", 1), ("python", 2), ("auto", 1)])
def test_a_timeout_in_set_up_raises(route, last_call, expire_deadline):
    calls = []
    with pytest.raises(TimeoutError, match="max_time=1000 passed during set-up"):
        mcmc.sample(build_density(expire_deadline, last_call, calls), max_time=MAX_TIME, **OPTIONS | {"route": route})
    assert len(calls) == last_call


def test_a_timeout_within_an_iteration_makes_no_further_call(expire_deadline):
    calls = []
    partial = mcmc.sample(build_density(expire_deadline, 100, calls), max_time=MAX_TIME, **OPTIONS)
    assert len(calls) == 100 and partial.attrs["stopped_by"] == "max_time" and partial.posterior.sizes["draw"] > 0
    assert_same_result(mcmc.sample(compute_normal_logp, resume=partial), mcmc.sample(compute_normal_logp, **OPTIONS))


def test_slow_checks_leave_the_draws_unchecked(expire_deadline, monkeypatch):
    monkeypatch.setattr(
        "mcmc.monitoring.stopping.estimate_long_run_variance", lambda values: expire_deadline() or (1.0, 1.0, None)
    )
    idata = mcmc.sample(MODEL, target_mcse=1e-3, max_time=MAX_TIME, seed=1)
    assert "max_time ended it after 100 draws, which were not checked" in idata.attrs["verdict"]


class IdleExecutor(Executor):
    """It has no workers, and passes each future to `on_submit`."""

    def __init__(self, on_submit):
        self.on_submit = on_submit

    def submit(self, *arguments):
        future = Future()
        self.on_submit(future)
        return future


def test_an_executor_with_no_workers_times_out(expire_deadline):
    idata = mcmc.sample(MODEL, executor=IdleExecutor(lambda future: expire_deadline()), max_time=MAX_TIME, seed=1)
    assert idata.attrs["stopped_by"] == "max_time"


def test_cancelled_tasks_end_the_run():
    """`shutdown(cancel_futures=True)` cancels futures in this way, without notifying `wait`."""
    with pytest.raises(CancelledError, match="may have been shut down") as caught:
        mcmc.sample(MODEL, executor=IdleExecutor(Future.cancel), max_time=60, seed=1)
    assert caught.value.idata.attrs["stopped_by"] == "error"


def test_compiled_code_that_never_returns_blocks_neither_the_call_nor_the_exit(tmp_path):
    source = """
    import signal, threading
    from concurrent.futures import ThreadPoolExecutor
    import mcmc

    def compute_log_density(x):
        value = x[0]
        while value > 3:
            value = value * 1.0
        return -0.5 * x[0] ** 2

    options = {"init": [0.0], "route": "numba", "tune": 0, "cores": 1, "seed": 1}
    options["sampler"] = mcmc.Metropolis(mcmc.RandomWalk(0.3))
    start = mcmc.sample(compute_log_density, draws=1, **options)
    options |= {"resume": start, "draws": 10**5}
    with ThreadPoolExecutor(1) as pool:
        print(mcmc.sample(compute_log_density, executor=pool, max_time=1, **options).attrs["stopped_by"])
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    print(mcmc.sample(compute_log_density, **options).attrs["stopped_by"])
    """
    assert run_script(source, tmp_path).split() == ["max_time", "interrupt"]
