"""Measure wall time and peak memory."""

import resource
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple


class Timing(NamedTuple):
    seconds: float
    result: Any


def time_call(function: Callable[[], Any], repeats: int = 1) -> Timing:
    """Call `function` `repeats` times, and return the minimum wall time and the last result."""
    durations = []
    for _ in range(repeats):
        result = None  # Free the previous result outside the timed interval.
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return Timing(min(durations), result)


def get_peak_memory() -> int:
    """Return the peak resident set size of this process, in bytes."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def measure_peak_allocation(function: Callable[[], Any]) -> tuple[int, Any]:
    """Call `function`, and return the peak number of bytes that it allocated and its result."""
    tracemalloc.start()
    try:
        result = function()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()
