"""The wrapper through which the loop calls a target. It applies the cancel flag, and reports faults.

A fault is a log density of +inf, which is also how a target reports an exception in the user's function.
"""

import ctypes
import functools
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numba
import numpy as np

from samplers.kernel.loop import CANCELLED
from samplers.kernel.table import KernelLayout
from samplers.kernel.target import Target
from samplers.simd.jit import compile_callback
from samplers.simd.numba_types import Doubles, Rows, call_address, doubles_type, rows_type, to_bitmask
from samplers.simd.vector import LANES

_FUNCTION, _DATA, _LOGP_ROW, _CALLBACK, _GUARD, _CONTROL_SIZE = range(CANCELLED + 1, CANCELLED + 7)
"""Indices in the control array, after the cancel flag."""


class FaultHandler(Protocol):
    def check_point(self, x: np.ndarray) -> None:
        """Return if the fault at `x` is a rejection, and raise if it ends the run. Any thread may call this."""


class _ThreadState(threading.local):
    handler: FaultHandler | None = None


class Guard:
    """Owns the control array, which is the data of the compiled wrapper."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._thread_state = _ThreadState()
        self._control = np.zeros(_CONTROL_SIZE)
        self._control[_FUNCTION] = target.entry_point.function
        self._control[_DATA] = target.entry_point.data
        self._control[_LOGP_ROW] = 2 * target.dim
        self._control[_CALLBACK] = ctypes.cast(_fault_callback, ctypes.c_void_p).value
        self._control[_GUARD] = id(self)

    @property
    def is_cancelled(self) -> bool:
        return bool(self._control[CANCELLED])

    def cancel(self) -> None:
        self._control[CANCELLED] = 1

    @contextmanager
    def wrap_layout(self, layout: KernelLayout, handler: FaultHandler | None) -> Iterator[KernelLayout]:
        """Yield `layout` with the wrapper as its target, for use on the calling thread.

        Faults go to `handler`. Without one, they reach the loop as +inf.
        """
        self._thread_state.handler = handler
        try:
            yield layout._replace(function=_compile_wrapper().address, data=self._control.ctypes.data)
        finally:
            self._thread_state.handler = None

    def _reject_faults(self, point: Any, failed: Any, lane_mask: int) -> None:
        handler = self._thread_state.handler
        dim = self._target.dim
        try:
            rows = np.ctypeslib.as_array(point, (2 * dim + 1, LANES))
            for lane in range(LANES):
                if handler is not None and lane_mask >> lane & 1:
                    handler.check_point(rows[:dim, lane].copy())
                    rows[dim:-1, lane] = 0
                    rows[-1, lane] = -np.inf
            failed[0] = 0
        except BaseException as error:
            self._target.failure = error


_DoublePointer = ctypes.POINTER(ctypes.c_double)
_CallbackType = ctypes.CFUNCTYPE(None, ctypes.py_object, _DoublePointer, _DoublePointer, ctypes.c_int64)
_fault_callback = _CallbackType(Guard._reject_faults)


def _call_target(control: Doubles, point: Rows, scratch: Rows, active: int, failed: Doubles) -> None:
    if control[CANCELLED]:  # `failed` stays set, which ends even a long trajectory at once
        return
    call_address(int(control[_FUNCTION]), (int(control[_DATA]), point, scratch, active, failed))
    lane_mask = to_bitmask(point[int(control[_LOGP_ROW])] >= math.inf) & active
    if lane_mask and not failed[0]:
        failed[0] = 1.0
        call_address(int(control[_CALLBACK]), (int(control[_GUARD]), point, failed, lane_mask))


@functools.cache
def _compile_wrapper() -> Any:
    signature = numba.void(doubles_type, rows_type, rows_type, numba.int64, doubles_type)
    return compile_callback(_call_target, signature)
