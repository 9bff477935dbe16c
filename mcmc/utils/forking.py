"""Fork handlers for the locks that are held during compilation.

A child process inherits every lock but only the forking thread, so a lock that another thread holds is never released.
A fork therefore waits for each lock. Replacing it in the child would expose partly updated compiler state.
"""

import os
from typing import Any

from llvmlite.binding import ffi

from samplers.simd.numba_internals import global_compiler_lock


def hold_during_fork(lock: Any) -> None:
    """Acquire `lock` before each fork, and release it in both processes.

    Locks are acquired in reverse order of registration, so register an outer lock after the locks taken inside it.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


hold_during_fork(ffi.lib._lock._lock)
hold_during_fork(global_compiler_lock)
