"""Threads, process pools and a Dask cluster give the draws of one core.

Each executor has one test, so that only one of pytest's processes has to start it.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import mcmc
from mcmc.execution import executors, worker
from tests.support.long_runs import (
    INTEGER_MODEL,
    MINOR_MODE_INIT,
    MINOR_MODE_MODEL,
    MODEL,
    assert_same_result,
    compute_location_scale_logp,
    ignore_convergence_warnings,
    interrupt_after,
    make_model,
    make_user_sampler,
    run_script,
)

pytestmark = ignore_convergence_warnings
PYTHON_OPTIONS = {"route": "python", "chains": 3, "tune": 30, "draws": 20, "seed": 1}


@pytest.fixture
def process_pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def dask_client(tmp_path):
    import dask
    from distributed import Client, LocalCluster

    local_options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # it always serves some HTTP
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(temporary_directory=str(tmp_path / "dask")))
        cluster = stack.enter_context(
            LocalCluster(
                n_workers=2,
                silence_logs=logging.ERROR,
                threads_per_worker=2,
                scheduler_kwargs=scheduler,
                **local_options,
            )
        )
        yield stack.enter_context(Client(cluster, set_as_default=False))


@pytest.fixture
def thread_pool():
    with ThreadPoolExecutor(3) as pool:
        yield pool


def assert_same_draws(executor):
    for model, options in [
        (MODEL, {"draws": 50, "chains": 27, "thin": 3, "tune": 30}),
        (INTEGER_MODEL, {"draws": 50, "chains": 5, "tune": 30}),
        (MINOR_MODE_MODEL, {"draws": 20, "init": MINOR_MODE_INIT, "tune": 90}),
        (MINOR_MODE_MODEL, {"draws": 20, "sampler": mcmc.Tempering(reach=2), "chains": 9, "tune": 30}),
        (MODEL, {"draws": 20, "sampler": make_user_sampler(), "chains": 3, "tune": 20}),
        (
            make_model(lambda mu, sigma, y: compute_location_scale_logp(mu, sigma, y) if sigma < 3 else -np.inf),
            PYTHON_OPTIONS,
        ),
    ]:
        options = {**options, "seed": 1}
        assert_same_result(mcmc.sample(model, executor=executor, **options), mcmc.sample(model, cores=1, **options))


def assert_same_pairs(executor, sampler=None, cores=None):
    model = mcmc.Model(lambda x: -0.5 * np.sum(x**2), {"x": mcmc.real(2)})
    idata = mcmc.sample(model, sampler=sampler, draws=20, tune=100, chains=4, seed=1)
    actual = mcmc.convergence(idata, model, sampler=sampler, seed=1, executor=executor, cores=cores)
    with interrupt_after(10**9, iterations=2):
        expected = mcmc.convergence(idata, model, sampler=sampler, seed=1, cores=1)
    np.testing.assert_array_equal(actual.meeting_times, expected.meeting_times)
    np.testing.assert_array_equal(actual.wasserstein_upper, expected.wasserstein_upper)


def assert_interrupted_run_resumes(executor):
    options = {"draws": 20, "thin": 3, "tune": 10, "seed": 1}
    with interrupt_after(6):
        partial = mcmc.sample(MODEL, executor=executor, **options)
    assert 0 < partial.posterior.sizes["draw"] < 20
    assert_same_result(mcmc.sample(MODEL, resume=partial, executor=executor), mcmc.sample(MODEL, **options))


def assert_exception_propagates(executor):
    class PicklableError(Exception):
        pass

    class UnpicklableError(Exception):
        def __init__(self, code, text):
            super().__init__(text)

    for make_error, error_type in [
        (lambda: PicklableError("sigma is out of range"), PicklableError),
        (lambda: UnpicklableError(1, "sigma is out of range"), RuntimeError),
    ]:

        def log_density(mu, sigma, y, make_error=make_error):
            if sigma > 2:
                raise make_error()
            return compute_location_scale_logp(mu, sigma, y)

        options = PYTHON_OPTIONS | {"tune": 0, "draws": 100, "init": {"sigma": 0.1}}
        with pytest.raises(error_type, match=r"(?s)sigma is out of range.*called with mu=") as caught:
            mcmc.sample(make_model(log_density), executor=executor, **options)
        assert_same_result(mcmc.sample(MODEL, resume=caught.value.idata), mcmc.sample(MODEL, **options))


class TrackedData:
    """Data that append a line to a file whenever they are unpickled or freed in another process."""

    def __init__(self, path):
        self.path = path
        self.parent_pid = os.getpid()

    def log_event(self, event):
        if os.getpid() != self.parent_pid:
            with open(self.path, "a") as file:
                file.write(f"{event} {os.getpid()}\n")

    def __setstate__(self, state):
        self.__dict__.update(state)
        self.log_event("unpickled")

    def __del__(self):
        self.log_event("freed")

    def list_pids(self, event):
        return sorted(line.split()[1] for line in self.path.read_text().splitlines() if line.startswith(event))


def assert_model_is_sent_once_and_freed(executor, directory):
    def log_density(mu, sigma, y):
        time.sleep(1e-3)
        return compute_location_scale_logp(mu, sigma, 0)

    data = TrackedData(directory / "parcel")
    with interrupt_after(10**6):
        mcmc.sample(make_model(log_density, data), executor=executor, **PYTHON_OPTIONS | {"chains": 4, "draws": 50})
    assert len(set(data.list_pids("unpickled"))) == 2 and data.list_pids("unpickled") == data.list_pids("freed")
    assert len(data.list_pids("unpickled")) == 2


def make_unpicklable_model():
    lock = threading.Lock()

    def log_density(mu, sigma, y):
        assert lock.acquire(blocking=False), "called from two threads at once"
        time.sleep(1e-4)
        lock.release()
        return compute_location_scale_logp(mu, sigma, y)

    return make_model(log_density)


def test_threads(thread_pool):
    for check in (assert_same_draws, assert_same_pairs, assert_interrupted_run_resumes, assert_exception_propagates):
        check(thread_pool)
    assert not worker.local_workers


@pytest.mark.parametrize(
    "sampler", [mcmc.MetropolisHastings(mcmc.Mixture([mcmc.Barker(), mcmc.RandomWalk()])), make_user_sampler(2.0)]
)
def test_pairs_do_not_depend_on_the_rest_of_their_block(sampler, thread_pool):
    assert_same_pairs(thread_pool, sampler, cores=7)


def test_threads_never_call_python_concurrently_and_need_no_pickle(thread_pool):
    assert_same_result(
        mcmc.sample(make_unpicklable_model(), executor=thread_pool, **PYTHON_OPTIONS),
        mcmc.sample(MODEL, **PYTHON_OPTIONS),
    )


def test_a_process_pool(process_pool, tmp_path, monkeypatch):
    for check in (assert_same_draws, assert_exception_propagates):
        check(process_pool)
    has_payload = []
    submit = process_pool.submit
    monkeypatch.setattr(
        process_pool, "submit", lambda *arguments: has_payload.append(len(arguments) == 4) or submit(*arguments)
    )
    assert_model_is_sent_once_and_freed(process_pool, tmp_path)
    assert 2 <= sum(has_payload) < len(has_payload) / 4
    with pytest.raises(TypeError, match="cannot be sent to other processes"):
        mcmc.sample(make_unpicklable_model(), executor=process_pool, **PYTHON_OPTIONS)

    parent_pid = os.getpid()
    remaining_calls = iter(range(60))

    def exit_in_worker(mu, sigma, y):
        if os.getpid() != parent_pid and next(remaining_calls, None) is None:
            os._exit(1)
        return compute_location_scale_logp(mu, sigma, y)

    with pytest.raises(BrokenExecutor) as caught:
        mcmc.sample(make_model(exit_in_worker), executor=process_pool, **PYTHON_OPTIONS)
    assert_same_result(mcmc.sample(MODEL, resume=caught.value.idata), mcmc.sample(MODEL, **PYTHON_OPTIONS))


def test_dask_cluster_recovers_from_a_killed_worker(dask_client, tmp_path, monkeypatch):
    for check in (assert_same_draws, assert_same_pairs, assert_interrupted_run_resumes, assert_exception_propagates):
        check(dask_client)
    task_results = []
    get_result = executors.PoolExecutor._get_result
    monkeypatch.setattr(
        executors.PoolExecutor,
        "_get_result",
        lambda *arguments: task_results.append(get_result(*arguments)) or task_results[-1],
    )
    assert_model_is_sent_once_and_freed(dask_client, tmp_path)

    original_pids = set(dask_client.run(os.getpid).values())
    parent_pid = os.getpid()
    remaining_calls = iter(range(30))

    def log_density(mu, sigma, y):
        if os.getpid() == min(original_pids) and next(remaining_calls, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        if os.getpid() != parent_pid:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(1e-3)
        return compute_location_scale_logp(mu, sigma, y)

    count_workers = executors.DaskExecutor.count_workers
    monkeypatch.setattr(
        executors.DaskExecutor,
        "count_workers",
        lambda *arguments: dask_client.wait_for_workers(2, 120) or count_workers(*arguments),
    )
    with interrupt_after(10**6):
        result = mcmc.sample(make_model(log_density), executor=dask_client, **PYTHON_OPTIONS | {"draws": 100})
    assert_same_result(result, mcmc.sample(MODEL, **PYTHON_OPTIONS | {"draws": 100}))
    (replacement,) = set(dask_client.run(os.getpid).values()) - original_pids
    assert (tmp_path / str(replacement)).exists() and None not in task_results  # no worker had to ask for the model


def test_cores_parallelize_a_slow_density_without_a_main_guard(tmp_path):
    source = """
    import os, time
    from concurrent.futures import wait
    from pathlib import Path
    import psutil
    import mcmc
    from tests.support.long_runs import assert_same_result

    def log_density(x):
        with open(f"calls{os.getpid()}", "a") as file:
            file.write(".")
        time.sleep(sleep_seconds)
        return -x[0] ** 2 if x[0] > 0 else -float("inf")

    print("the script ran")
    sleep_seconds = 0.002
    executor_class = mcmc.execution.executors.LocalProcessExecutor
    count_workers = executor_class.count_workers
    executor_class.count_workers = lambda self, *args: wait(self._startups) and count_workers(self, *args)
    options = {"init": [1.0], "chains": 2, "seed": 1, "route": "python", "draws": 200, "tune": 50}
    result = mcmc.sample(log_density, cores=2, **options)
    busy_pids = [int(path.name[5:]) for path in Path().glob("calls*") if path.stat().st_size > 100]
    child_pids = set(busy_pids) - {os.getpid()}
    print(len(child_pids), "other;", sum(map(psutil.pid_exists, child_pids)), "left")
    sleep_seconds = 0
    assert_same_result(result, mcmc.sample(log_density, **options))
    """
    assert run_script(source, tmp_path).splitlines() == ["the script ran", "1 other; 0 left"]


def test_unusable_cores_option_is_logged(caplog):
    assert_same_result(
        mcmc.sample(make_unpicklable_model(), cores=2, **PYTHON_OPTIONS), mcmc.sample(MODEL, **PYTHON_OPTIONS)
    )
    assert "cores=2 has no effect" in caplog.text and "cannot pickle" in caplog.text


def test_invalid_executor_is_rejected():
    with pytest.raises(TypeError, match=r"executor must be a concurrent\.futures\.Executor or a Dask Client"):
        mcmc.sample(MODEL, executor=2)
