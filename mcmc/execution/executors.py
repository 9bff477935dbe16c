"""Sending segments to an executor, a Dask cluster or child processes, which schedule and transport them."""

import functools
import logging
import os
import pickle
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from mcmc.execution import worker
from mcmc.execution.density_errors import FaultPolicy
from mcmc.execution.setup import Setup
from mcmc.execution.worker import Task, TaskFailure, TaskResult, Worker
from samplers.kernel.deadline import DeadlineExceeded, check_deadline, limit_time
from samplers.kernel.table import Kernel
from samplers.kernel.threads import POLL_SECONDS, call_interruptibly
from samplers.runtime.engine import Engine
from samplers.runtime.segment import ChainRange, Segment

PROCESS_SECONDS = 0.02
"""Less work than this is not worth sending to local processes."""
IDLE_SECONDS = 300
"""After this long without work they exit, so that they do not outlive a run that was killed."""
CLOSE_SECONDS = 3.0
"""The timeout for each step of releasing the workers, which may be busy or unreachable."""
_RELEASE_ROUNDS = 5
_RELEASE_PAUSE_SECONDS = 0.02
_SENDING_SECONDS = 0.002

logger = logging.getLogger("mcmc")


def _is_dask_client(executor: Any) -> bool:
    return hasattr(executor, "register_plugin") and hasattr(executor, "get_executor")


def check_executor(executor: Any) -> None:
    if not (executor is None or _is_dask_client(executor) or callable(getattr(executor, "submit", None))):
        raise TypeError(f"executor must be a concurrent.futures.Executor or a Dask Client, got {executor!r}")


def create_engine(setup: Setup, executor: Any, cores: int | None, has_user_proposal: bool = False) -> Engine:
    """An engine with the workers that `executor` and `cores` call for. Enter it, so that they are released."""
    needs_processes = (cores or 1) > 1 and not setup.target.threadsafe
    remote: PoolExecutor | None = None
    if executor is not None or needs_processes:
        local_worker = Worker(setup, threading.RLock(), has_user_proposal)
        if executor is None:
            remote = LocalProcessExecutor(local_worker, cores or 1)
        elif _is_dask_client(executor):
            remote = DaskExecutor(local_worker, executor, cores)
        else:
            remote = PoolExecutor(local_worker, executor, cores)
    return Engine(setup.target, cores, executor=remote, has_user_proposal=has_user_proposal)


def _get_fault_policy(segment: Segment) -> FaultPolicy:
    assert isinstance(segment.fault_handler, FaultPolicy)
    return segment.fault_handler


def _merge_result(segment: Segment, chain_range: ChainRange, result: TaskResult) -> float:
    """Copy `result` into `segment`, and return the seconds that it took."""
    buffer = segment.buffer
    chains = slice(*chain_range)
    destination = slice(buffer.length, segment.stop // segment.thin)
    source = slice(min(buffer.length, 1), None)
    buffer.values[chains, destination] = result.buffer.values[:, source]
    buffer.statistics[:, chains, destination] = result.buffer.statistics[..., source]
    segment.columns[chains] = result.columns
    _get_fault_policy(segment).rejections.add_sample(result.rejected_points, result.rejection_count)
    return result.seconds


class PoolExecutor:
    """Any executor. A worker that lacks the model says so, and its task is submitted again with it."""

    def __init__(self, local_worker: Worker, executor: Executor, cores: int | None) -> None:
        self._executor = executor
        self._cores = cores
        self._token = uuid.uuid4().hex
        self._local_worker = worker.local_workers[self._token] = local_worker
        self._model_holders: set[str] = set()
        self._futures: dict[Future, ChainRange] = {}

    @functools.cached_property
    def _payload(self) -> bytes:
        return self._local_worker.serialize_model()

    def count_workers(self, kernel: Kernel, seconds: float) -> int:
        return self._cores or getattr(self._executor, "_max_workers", None) or os.cpu_count() or 1

    def run_segment(self, segment: Segment, chain_ranges: Sequence[ChainRange]) -> float:
        for chain_range in chain_ranges:
            self._submit_task(segment, chain_range)
        return self._collect_results(segment)

    def _make_task(self, segment: Segment, chain_range: ChainRange) -> Task:
        builder, ladder, is_coupled, _ = segment.kernel.source
        # One draw is left before the start, if there is any, since pairs treat a buffer's first iteration specially.
        skipped_iterations = max(segment.buffer.length - 1, 0) * segment.thin
        return Task(
            proposal=None if builder is self._local_worker.setup.builder else builder.proposal,
            ladder=ladder,
            is_coupled=is_coupled,
            bulk=_get_fault_policy(segment).bulk,
            columns=segment.columns[slice(*chain_range)],
            gain=segment.gain,
            thin=segment.thin,
            column_count=segment.buffer.values.shape[2],
            statistic_count=len(segment.buffer.statistics),
            start=segment.start - skipped_iterations,
            stop=segment.stop - skipped_iterations,
        )

    def _submit_task(self, segment: Segment, chain_range: ChainRange, *payload: bytes) -> None:
        task = pickle.dumps(self._make_task(segment, chain_range))  # as bytes, Dask does not look inside it
        self._futures[self._executor.submit(worker.run_task, self._token, task, *payload)] = chain_range

    def _get_result(self, future: Future) -> TaskResult | None:
        if future.cancelled():
            raise CancelledError("the executor cancelled a task of this run; it may have been shut down")
        process_name, outcome = future.result()
        if process_name:
            self._model_holders.add(process_name)
        if isinstance(outcome, TaskFailure):
            raise outcome.to_exception()
        return outcome

    def _collect_results(self, segment: Segment) -> float:
        seconds = 0.0
        while self._futures:
            check_deadline()
            wait(self._futures, POLL_SECONDS, FIRST_COMPLETED)  # it does not report futures that a shutdown cancelled
            for future in [future for future in self._futures if future.done()]:
                chain_range = self._futures.pop(future)
                result = self._get_result(future)
                if result is None:
                    self._submit_task(segment, chain_range, self._payload)
                else:
                    seconds += _merge_result(segment, chain_range, result)
        return seconds

    def cancel(self) -> None:
        self._local_worker.cancel()

    def close(self) -> None:
        self.cancel()
        lock = self._local_worker.lock
        if lock.acquire(timeout=CLOSE_SECONDS):  # an executor's thread may be inside the user's function
            lock.release()
        del worker.local_workers[self._token]
        # A broken executor must not cause the loss of the draws.
        with suppress(Exception, DeadlineExceeded), limit_time(CLOSE_SECONDS):
            call_interruptibly(self._release_workers)

    def _release_workers(self) -> None:
        for attempt in range(_RELEASE_ROUNDS):
            if not self._model_holders:
                return
            count = max(len(self._model_holders), getattr(self._executor, "_max_workers", 0))
            pauses = _RELEASE_PAUSE_SECONDS * 2**attempt * np.linspace(1, 1.1, count)  # equal tasks might run only once
            futures = [self._executor.submit(worker.release_model, self._token, pause) for pause in pauses]
            if self._futures or wait(futures, 1).not_done:  # workers that are still busy are not waited for
                return
            self._model_holders -= {future.result() for future in futures}


class DaskExecutor(PoolExecutor):
    """A Dask client. Its scheduler sends the model to each worker, even a later one, and reruns a lost task."""

    def __init__(self, local_worker: Worker, client: Any, cores: int | None) -> None:
        from mcmc.execution.dask_plugin import ModelPlugin  # Dask is optional

        super().__init__(local_worker, client.get_executor(pure=False), cores)
        self._client = client
        plugin = ModelPlugin(self._token, self._payload)
        call_interruptibly(functools.partial(client.register_plugin, plugin, name=self._token))

    def count_workers(self, kernel: Kernel, seconds: float) -> int:
        if self._cores:
            return self._cores
        thread_counts = call_interruptibly(self._client.nthreads).values()
        return max(1, sum(thread_counts) if kernel.threadsafe else len(thread_counts))

    def _release_workers(self) -> None:
        for future in self._futures:  # or a worker that joins later would run them
            future.cancel()
        self._client.unregister_worker_plugin(self._token)


class LocalProcessExecutor(PoolExecutor):
    """This process and child processes, for a density that threads cannot share. It works alone until they start."""

    def __init__(self, local_worker: Worker, cores: int) -> None:
        from loky import ProcessPoolExecutor  # slow to import

        ignore_sigint = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        self._pool = ProcessPoolExecutor(cores - 1, timeout=IDLE_SECONDS, **ignore_sigint)
        super().__init__(local_worker, self._pool, cores)
        self._startups: list[Future] = []
        with self._disable_on_error():
            for _ in range(cores - 1):
                self._startups.append(self._pool.submit(worker.run_task, self._token, None, self._payload))

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = "mcmc: cores=%s has no effect, as other processes cannot run the model: %s"
            logger.warning(message, self._cores, error)
            self._cores = 0
            self._startups = []

    def count_workers(self, kernel: Kernel, seconds: float) -> int:
        with self._disable_on_error():
            while self._startups and self._startups[-1].done():
                self._get_result(self._startups.pop())
        return 0 if self._startups or seconds < PROCESS_SECONDS else self._cores or 0

    def run_segment(self, segment: Segment, chain_ranges: Sequence[ChainRange]) -> float:
        local_range, *other_ranges = chain_ranges
        for chain_range in other_ranges:
            self._submit_task(segment, chain_range)
        time.sleep(_SENDING_SECONDS)  # the pool's threads need the GIL, which the density may not release
        result = self._local_worker.run_task(self._make_task(segment, local_range))
        return _merge_result(segment, local_range, result) + self._collect_results(segment)

    def _release_workers(self) -> None:
        self._pool.shutdown(kill_workers=True)
