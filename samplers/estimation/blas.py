"""Reproducible linear algebra."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)
_blas_lock = threading.Lock()


def _reset_blas_lock() -> None:
    """A forked child does not inherit the thread that may hold the lock."""
    global _blas_lock
    _blas_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_blas_lock)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread: its rounding depends on the thread count, and its idle threads busy-wait."""
    with _blas_lock, _get_controller().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield
