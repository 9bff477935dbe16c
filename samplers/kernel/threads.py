"""Daemon threads for calls that may never return, and waits that respond to Ctrl-C and the deadline."""

import atexit
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from samplers.kernel.deadline import check_deadline
from samplers.simd.jit import wait_for_compiler

POLL_SECONDS = 0.1
"""The timeout of each wait. On some systems a wait without one cannot be interrupted."""


class _PoolThread(threading.Thread):
    pass


class DaemonPool:
    """A thread pool that, unlike `ThreadPoolExecutor`, is not joined at interpreter exit."""

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._threads: list[_PoolThread] = []
        self._queue: SimpleQueue[tuple[Future, Callable[..., Any], tuple] | None] = SimpleQueue()

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((future, function, arguments))
        if len(self._threads) < self._max_threads:
            thread = _PoolThread(target=self._run_jobs, daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def _run_jobs(self) -> None:
        for future, function, arguments in iter(self._queue.get, None):
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    def shutdown(self, timeout: float) -> None:
        """Stop the threads, and abandon each one that is still busy after `timeout` seconds."""
        for _ in range(self._max_threads):
            self._queue.put(None)
        for thread in self._threads:
            thread.join(timeout)


def wait_for_results[T](futures: Sequence[Future[T]], check: Callable[[], None] = check_deadline) -> list[T]:
    """Return the results of `futures`. `check` is called periodically, and raises to end the wait."""
    while wait(futures, POLL_SECONDS).not_done:
        check()
    return [future.result() for future in futures]


def call_interruptibly[T](function: Callable[..., T], *arguments: Any, check: Callable[[], None] = check_deadline) -> T:
    """Call `function` on a daemon thread, which is abandoned on Ctrl-C or when `check` raises."""
    if isinstance(threading.current_thread(), _PoolThread):
        return function(*arguments)
    pool = DaemonPool(1)
    try:
        return wait_for_results([pool.submit(function, *arguments)], check)[0]
    finally:
        pool.shutdown(timeout=0)


@atexit.register
def _finish_compilation() -> None:
    """An abandoned thread may be compiling the sampler: let it fill Numba's cache, and leave LLVM before teardown."""
    if any(isinstance(thread, _PoolThread) for thread in threading.enumerate()):
        wait_for_compiler()
