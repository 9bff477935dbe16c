"""The calling convention of a log density.

A target is a C function that evaluates one block of chains:

    void evaluate(void *data, Rows point, Rows scratch, int64 active, double *failed)

`point` has `2 dim + 1` rows of `LANES` doubles: the position, then the gradient and the log density, which the
function writes. Bit l of `active` says that lane l is requested. A function may evaluate the other lanes too, if that
has no side effects. It sets `*failed` to 0 last, so that any early exit counts as a failure.

Where the log density is -inf, the gradient must still depend on the position alone. Trajectories use it as the
normal of the support boundary, and reflect; a zero gradient ends the trajectory.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from samplers.kernel.deadline import check_deadline
from samplers.kernel.layout import ROW_BYTES, count_point_rows
from samplers.kernel.threads import call_interruptibly
from samplers.simd.vector import LANES

PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.POINTER(ctypes.c_double))


class EntryPoint(NamedTuple):
    """What compiled code needs to call a target."""

    dim: int
    function: int
    data: int
    scratch_rows: int


class WorkSharing(NamedTuple):
    """How idle threads can share in the evaluations of one other thread."""

    run_worker: Callable[[], None]
    """Takes work from the evaluating thread while `enabled[0]` is 1."""
    enabled: np.ndarray


def allocate_rows(count: int) -> np.ndarray:
    """Allocate `count` zeroed rows of lanes, each on its own cache line."""
    memory = np.zeros((count + 1) * LANES)
    start = -memory.ctypes.data % ROW_BYTES // memory.itemsize
    return memory[start : start + count * LANES].reshape(count, LANES)


class Target:
    """A log density on the unconstrained space.

    Parameters
    ----------
    entry_point
        The addresses of the function and its data.
    owner
        The objects that own the memory at those addresses. They are never read, only kept alive.
    has_gradient
        Whether the function writes the gradient.
    threadsafe
        Whether it may be called from several threads.
    bounds
        A (2, dim) array of lower and upper bounds, beyond which the density is known to be zero. By default infinite.
    work_sharing
        None unless an evaluation is long enough to divide among threads.
    penalty_depth
        None, or a function that is positive where a finite penalty applies, and whose gradient is a normal there.

    Attributes
    ----------
    failure
        The exception that caused a failed call. The function stores it, and `raise_failure` consumes it.
    may_not_return
        Whether the function is compiled code with loops of the user's, which only a daemon thread should call.
    """

    may_not_return = False

    def __init__(
        self,
        entry_point: EntryPoint,
        owner: object,
        *,
        has_gradient: bool,
        threadsafe: bool,
        bounds: np.ndarray | None = None,
        work_sharing: WorkSharing | None = None,
        penalty_depth: Target | None = None,
    ) -> None:
        self.entry_point = entry_point
        self._owner = owner
        self.dim = entry_point.dim
        self.has_gradient = has_gradient
        self.threadsafe = threadsafe
        self.bounds = np.full((2, self.dim), [[-np.inf], [np.inf]]) if bounds is None else bounds
        self.work_sharing = work_sharing
        self.penalty_depth = penalty_depth
        self.failure: BaseException | None = None

    def raise_failure(self) -> None:
        failure = self.failure
        self.failure = None
        if failure is None and not self.threadsafe:  # a signal ended the call before it could store its exception
            raise KeyboardInterrupt
        raise failure or RuntimeError("the compiled proposal failed; give it compile=False to see Python's own error")

    def raise_exception_at(self, x: np.ndarray) -> None:
        """Raise the exception that compiled code has at `x`, if it has one and can report it."""

    def _evaluate_block(self, memory: np.ndarray, lane_count: int) -> bool:
        """Return whether the call failed. An abandoned call keeps `self` and `memory` alive."""
        failed = ctypes.c_double(1)
        scratch = memory[count_point_rows(self.dim) :].ctypes.data
        function = PROTOTYPE(self.entry_point.function)
        function(self.entry_point.data, memory.ctypes.data, scratch, 2**lane_count - 1, ctypes.byref(failed))
        return bool(failed.value)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density at each row of `x`, and its gradient (zero if the target has none)."""
        dim = self.dim
        point_rows = count_point_rows(dim)
        call = call_interruptibly if self.may_not_return else operator.call
        memory = allocate_rows(point_rows + self.entry_point.scratch_rows)
        values = np.empty((len(x), dim + 1))
        for start in range(0, len(x), LANES):
            check_deadline()
            lane_count = min(LANES, len(x) - start)
            memory[:dim, :lane_count] = x[start : start + lane_count].T
            if call(self._evaluate_block, memory, lane_count):
                self.raise_failure()
            values[start : start + lane_count] = memory[dim:point_rows, :lane_count].T
        return values[:, dim], values[:, :dim]
