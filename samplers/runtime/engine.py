"""Running the compiled loop: chains are divided among workers, and long runs are split into short segments."""

import copy
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import NamedTuple, Self

import numba
import numpy as np

from samplers.kernel.draw_buffer import DrawBuffer
from samplers.kernel.layout import count_workspace_rows
from samplers.kernel.loop import advance_chains
from samplers.kernel.table import Kernel
from samplers.kernel.target import Target, WorkSharing, allocate_rows
from samplers.kernel.threads import POLL_SECONDS, DaemonPool, call_interruptibly, wait_for_results
from samplers.runtime.guard import FaultHandler, Guard
from samplers.runtime.segment import ChainRange, RemoteExecutor, Segment, split_chains
from samplers.runtime.signals import InterruptHandler
from samplers.simd.vector import LANES

SEGMENT_SECONDS = 0.1
"""The duration of a local segment, after which the chains' state is committed and progress is reported."""
REMOTE_SECONDS = 1.0
"""The duration of a segment on an executor, whose latency is higher."""
THREAD_SECONDS = 5e-3
"""A shorter segment is not worth waking a thread for."""
UNINTERRUPTIBLE_SECONDS = 0.01
"""Compiled code that is expected to take longer runs on other threads, so that the caller receives Ctrl-C."""
MAX_SPEEDUP = 4
"""A slow density is fast outside its support, so one segment may lower the estimated cost by this factor at most."""
_MIN_MOVE_SECONDS = 1e-12


class SegmentOutcome(NamedTuple):
    iteration: int
    """The iteration that the chains reached."""
    seconds: float


class _CostEstimate:
    """The processor time of one move of one chain."""

    def __init__(self) -> None:
        self.move_seconds = SEGMENT_SECONDS
        self._is_measured = False

    def update(self, move_seconds: float, is_compiled: bool) -> None:
        is_limited = self._is_measured or not is_compiled
        self.move_seconds = max(move_seconds, self.move_seconds / MAX_SPEEDUP if is_limited else _MIN_MOVE_SECONDS)
        self._is_measured = True


class Engine:
    """Advances chains on one target. Neither the workers nor the segments have any effect on the draws.

    Parameters
    ----------
    cores
        The number of threads; by default Numba's.
    executor
        Other workers to prefer to those threads. The engine closes it on exit.
    has_user_proposal
        Whether kernels may contain the user's compiled loops, which the calling thread must never run.
    """

    def __init__(
        self,
        target: Target,
        cores: int | None,
        *,
        executor: RemoteExecutor | None = None,
        has_user_proposal: bool = False,
    ) -> None:
        self.target = target
        self._executor = executor
        self._may_not_return = target.may_not_return or has_user_proposal
        self._guard = Guard(target)
        self.interrupts = InterruptHandler(self._guard.cancel)
        self._thread_count = cores or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        self._pool = DaemonPool(self._thread_count)
        self._thread_state = threading.local()
        self._exit_stack = ExitStack()
        self._cost = _CostEstimate()
        self._fault_handler: FaultHandler | None = None
        self._after_segment: Callable[[int], object] | None = None

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self.interrupts.install())
        return self

    def __exit__(self, *exception: object) -> None:
        with self._exit_stack, self.interrupts.defer_interrupts():
            self.cancel()
            self._pool.shutdown(timeout=0 if self.interrupts.is_interrupted else POLL_SECONDS)
            if self._executor is not None:
                self._executor.close()

    def with_hooks(
        self, fault_handler: FaultHandler | None, after_segment: Callable[[int], object] | None = None
    ) -> Self:
        """A view of this engine for one phase of a run. It shares the workers, the cancel flag and the timings.

        `after_segment` receives the number of new draws, and may raise to end the run there.
        """
        view = copy.copy(self)
        view._fault_handler = fault_handler
        view._after_segment = after_segment
        return view

    def cancel(self) -> None:
        """End the work of every thread, and all later work."""
        self._guard.cancel()
        if self._executor is not None:
            self._executor.cancel()

    def advance(
        self,
        buffer: DrawBuffer,
        chains: np.ndarray,
        kernel: Kernel,
        *,
        gain: float = 0.0,
        thin: int = 1,
        on_commit: Callable[[], None] | None = None,
    ) -> DrawBuffer:
        """Advance `chains` in place until `buffer` is full. If this raises, another call resumes exactly.

        After its first axis, `chains` may have one for the two sides of a pair, and then one for temperature levels.
        `on_commit` is called, with interrupts deferred, whenever `chains` and `buffer` have changed.
        """
        columns = chains.view(float).reshape(len(chains), chains.size // len(chains), -1)
        move_count = chains.size * kernel.layout.move_count
        end = buffer.values.shape[1] * thin
        while (start := buffer.length * thin + buffer.pending_iterations) < end:
            self.interrupts.raise_if_interrupted()
            segment = Segment(kernel, columns.copy(), gain, thin, buffer, start, end, self._fault_handler)
            stop, (reached, seconds) = self._run_next_segment(segment, self._cost.move_seconds * move_count)
            has_failed = reached < stop
            if has_failed and kernel.threadsafe and not self.interrupts.is_interrupted:
                # Repeat it with the blocks in lockstep, to keep the draws before the failure.
                segment = segment._replace(kernel=kernel._replace(threadsafe=False), columns=columns.copy(), stop=stop)
                reached = self._run_on_threads(segment, [(0, len(chains))], 0)[0].iteration
            if reached > start:
                with self.interrupts.defer_interrupts():
                    columns[:] = segment.columns
                    buffer.length, buffer.pending_iterations = divmod(reached, thin)
                    if on_commit is not None:
                        on_commit()
            self.interrupts.raise_if_interrupted()
            if has_failed:
                self.target.raise_failure()
            self._cost.update(seconds / ((stop - start) * move_count), kernel.threadsafe)
            if self._after_segment is not None:
                self._after_segment(buffer.length - start // thin)
        return buffer

    def _run_next_segment(self, remainder: Segment, iteration_seconds: float) -> tuple[int, SegmentOutcome]:
        """Run the first iterations of `remainder`. Returns the planned stop, and the outcome."""
        kernel = remainder.kernel
        start = remainder.start
        chain_count = len(remainder.columns)
        remaining_seconds = (remainder.stop - start) * iteration_seconds
        worker_count = self._executor.count_workers(kernel, remaining_seconds) if self._executor else 0
        if self._executor and worker_count:
            has_full_blocks = kernel.threadsafe and chain_count >= worker_count * LANES
            chain_ranges = split_chains(chain_count, worker_count, LANES if has_full_blocks else 1)
            stop = min(remainder.stop, start + int(REMOTE_SECONDS * len(chain_ranges) / iteration_seconds) + 1)
            return stop, SegmentOutcome(stop, self._executor.run_segment(remainder._replace(stop=stop), chain_ranges))
        stop = min(remainder.stop, start + int(SEGMENT_SECONDS / iteration_seconds) + 1)
        return stop, self._run_locally(remainder._replace(stop=stop), (stop - start) * iteration_seconds)

    def _run_locally(self, segment: Segment, expected_seconds: float) -> SegmentOutcome:
        is_threadsafe = segment.kernel.threadsafe
        thread_count = self._thread_count if is_threadsafe and expected_seconds > THREAD_SECONDS else 1
        chain_ranges = split_chains(len(segment.columns), thread_count, LANES)
        if self.target.work_sharing and is_threadsafe and len(chain_ranges) < self._thread_count:
            return self._run_with_work_sharing(segment, self.target.work_sharing)
        is_brief = expected_seconds < UNINTERRUPTIBLE_SECONDS and not self._may_not_return
        local_count = int(is_brief or not is_threadsafe)
        iterations, seconds = zip(*self._run_on_threads(segment, chain_ranges, local_count), strict=True)
        return SegmentOutcome(iterations[0] if len(set(iterations)) == 1 else segment.start, sum(seconds))

    def _run_on_threads(self, segment: Segment, ranges: list[ChainRange], local_count: int) -> list[SegmentOutcome]:
        """Run the first `local_count` of `ranges` on the calling thread, and the others in the pool."""
        futures = [self._pool.submit(self._run_chains, segment, chain_range) for chain_range in ranges[local_count:]]
        local_outcomes = [self._run_chains(segment, chain_range) for chain_range in ranges[:local_count]]
        return local_outcomes + wait_for_results(futures)

    def _run_with_work_sharing(self, segment: Segment, work_sharing: WorkSharing) -> SegmentOutcome:
        """With more threads than blocks, the blocks run in sequence, and all the threads share each evaluation."""
        futures = []
        try:
            work_sharing.enabled[0] = 1
            futures = [self._pool.submit(work_sharing.run_worker) for _ in range(self._thread_count - 1)]
            return self._run_on_threads(segment, [(0, len(segment.columns))], 0)[0]
        finally:
            work_sharing.enabled[0] = 0
            wait_for_results(futures)

    def run_segment(self, segment: Segment) -> SegmentOutcome:
        """Run all of `segment` for an executor's thread, which `cancel` frees even if compiled code never returns."""
        chain_range = (0, len(segment.columns))
        if self._may_not_return and segment.kernel.threadsafe:
            return call_interruptibly(self._run_chains, segment, chain_range, check=self._raise_if_cancelled)
        return self._run_chains(segment, chain_range)

    def _raise_if_cancelled(self) -> None:
        if self._guard.is_cancelled:
            raise CancelledError

    def _run_chains(self, segment: Segment, chain_range: ChainRange) -> SegmentOutcome:
        """Advance `chain_range` through `segment` on the calling thread."""
        kernel, columns, gain, thin, buffer, start, stop, fault_handler = segment
        backup_rows = columns[slice(*chain_range)].size // LANES + 1
        row_count = count_workspace_rows(kernel.layout) * columns.shape[1] + backup_rows
        if len(getattr(self._thread_state, "workspace", ())) < row_count:
            self._thread_state.workspace = allocate_rows(row_count)
        workspace = self._thread_state.workspace
        # Beside calls to Python it costs nothing to keep the blocks in lockstep, so that a failure loses no draw.
        iterations = (start, stop, max(stop - start, 1) if kernel.threadsafe else 1)
        with self._guard.wrap_layout(kernel.layout, fault_handler) as layout:
            start_time = time.perf_counter()
            reached = advance_chains(
                layout, workspace, columns, gain, thin, buffer.values, buffer.statistics, chain_range, iterations
            )
            return SegmentOutcome(reached, time.perf_counter() - start_time)
