"""How time and memory scale with problem size: `python -m benchmarks.scaling [axes...]`."""

import argparse
import math
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import psutil

from benchmarks.measurement import get_peak_memory, time_call
from benchmarks.report import format_number, format_report, format_table
from benchmarks.runners import CORES, make_mcmc_runner
from benchmarks.synthetic import build_regression, build_student_t

PREDICTOR_COUNT = 4
RETIME_BELOW_SECONDS = 1
"""Compilation is too large a part of a shorter run, so it is timed again."""
REPEAT_BELOW_SECONDS = 0.5
"""A shorter run is noisy, so it takes the minimum of three times."""
MIN_MEGABYTES_FOR_FACTOR = 5
"""A smaller increase in peak memory is mostly noise."""


class Axis(NamedTuple):
    sizes: tuple[int, ...]
    make_problem: Callable[[int], tuple[Any, dict[str, int]]]
    """Takes a size, and returns the model and the options of `sample`."""


AXES = {
    "observations": Axis(
        (100, 1000, 10_000, 100_000, 1_000_000),
        lambda size: (build_regression(size, PREDICTOR_COUNT), {"chains": 8, "tune": 100, "draws": 50}),
    ),
    "parameters": Axis((2, 5, 50, 500, 5000), lambda size: (build_student_t(size), {"draws": 200})),
    "chains": Axis(
        (1, 10, 100, 1000, 4096),
        lambda size: (build_regression(100, PREDICTOR_COUNT), {"chains": size, "draws": 500}),
    ),
    "draws": Axis(
        (1000, 10_000, 100_000, 1_000_000),
        lambda size: (build_regression(100, PREDICTOR_COUNT), {"chains": 8, "draws": size}),
    ),
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def load_sampler(observation_count: int) -> None:
    make_mcmc_runner(build_regression(observation_count, PREDICTOR_COUNT), draws=100)(0)


def _measure_in_this_process(axis: str, size: int, cores: int) -> Cost:
    load_sampler(60)  # A size that is not compiled yet, so that the compiler's own memory pages are loaded.
    initial_bytes = psutil.Process().memory_info().rss
    model, options = AXES[axis].make_problem(size)
    call = partial(make_mcmc_runner(model, cores=cores, **options), 1)
    seconds = time_call(call).seconds
    peak_bytes = get_peak_memory()
    if seconds < RETIME_BELOW_SECONDS:
        seconds = time_call(call, repeats=3 if seconds < REPEAT_BELOW_SECONDS else 1).seconds
    return Cost(seconds, max(peak_bytes - initial_bytes, 0) / 1e6)


def measure_cost(axis: str, size: int, cores: int = CORES) -> Cost:
    """Measure one run in a new process, because a process's peak memory never decreases."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        cost = pool.submit(_measure_in_this_process, axis, size, cores).result()
    print(f"{size:,} {axis}, {cores} cores: {cost.seconds:.3f} s, {cost.megabytes:.0f} MB", file=sys.stderr)
    return cost


def format_rows(axis: str, costs: dict[int, Cost]) -> Iterator[list[str]]:
    for previous_size, size in zip((None, *costs), costs, strict=False):
        seconds, megabytes = costs[size]
        time_factor = memory_factor = ""
        if previous_size:
            previous = costs[previous_size]
            exponent = 1 / math.log10(size / previous_size)  # Normalise to a tenfold increase in size.
            time_factor = f"{(seconds / previous.seconds) ** exponent:.1f}"
            if previous.megabytes >= MIN_MEGABYTES_FOR_FACTOR:
                memory_factor = f"{(megabytes / previous.megabytes) ** exponent:.1f}"
        unit = axis.removesuffix("s") if size == 1 else axis
        yield [f"{size:,} {unit}", format_number(seconds), time_factor, f"{megabytes:,.0f}", memory_factor]


def compare_core_counts(observation_count: int, two_core_seconds: float) -> str:
    one_core_seconds = measure_cost("observations", observation_count, cores=1).seconds
    return (
        f"With 8 chains and {observation_count:,} observations, one core takes {format_number(one_core_seconds)} s"
        f" and two take {format_number(two_core_seconds)} s: a ratio of {one_core_seconds / two_core_seconds:.2f}."
    )


def generate_reports(axes: Sequence[str] = tuple(AXES)) -> Iterator[str]:
    load_sampler(50)
    rows = []
    notes = []
    for axis in axes:
        costs = {size: measure_cost(axis, size) for size in AXES[axis].sizes}
        rows += format_rows(axis, costs)
        if axis == "observations":
            max_size = max(costs)
            notes.append(compare_core_counts(max_size, costs[max_size].seconds))
        yield format_report(format_table(["Size", "Seconds", "Factor", "Peak MB", "Factor"], rows), *notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axes", nargs="*", choices=list(AXES), help="default: all")
    *_, report = generate_reports(parser.parse_args().axes or tuple(AXES))
    print(report)


if __name__ == "__main__":
    main()
