"""A process that is forked while another thread holds a compiler lock can compile."""

import multiprocessing
import os
import threading
import time

import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from tests.support.compiler_checks import assert_matches_reference, make_points

TIMEOUT = 60


def compile_under_lock():
    with global_compiler_lock:
        assert_matches_reference(lambda x: x[0] * x[0] - x[0], make_points(1))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("lock", [ffi.lib._lock, global_compiler_lock], ids=["llvmlite", "numba"])
def test_child_compiles(lock):
    acquired = threading.Event()

    def hold_lock():
        with lock:
            acquired.set()
            time.sleep(0.3)

    thread = threading.Thread(target=hold_lock)
    thread.start()
    acquired.wait()
    child = multiprocessing.get_context("fork").Process(target=compile_under_lock)
    child.start()
    child.join(TIMEOUT)
    child.kill()
    thread.join()
    assert child.exitcode == 0
