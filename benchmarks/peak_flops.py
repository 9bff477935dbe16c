"""Each compiled density's throughput against one core's peak: `python -m benchmarks.peak_flops [names...]`.

This benchmark instruments generated code, so it depends on the library's internals.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import llvmlite.binding as llvm
import numba
import numpy as np

import mcmc
from benchmarks.measurement import time_call
from benchmarks.posteriors import POSTERIORS
from benchmarks.race import RACE_POSTERIORS
from benchmarks.report import format_number, format_report, format_table
from benchmarks.runners import make_mcmc_runner
from mcmc.backends.selection import select_backend
from mcmc.backends.traced import compile_traced_target
from mcmc.compiler import pipeline
from samplers.kernel.target import Target, allocate_rows
from samplers.simd.numba_types import as_doubles, as_rows, call_address
from samplers.simd.vector import LANES

MIN_LOOP_SECONDS = 0.02
"""A timed loop runs at least this long, so that the cost of calling it is negligible."""
REPEATS = 5
ACCUMULATOR_COUNT = 8
"""The number of independent dependency chains in `_repeat_multiply_add`."""
ARITHMETIC_INSTRUCTION = re.compile(
    r"= (?:f(?:add|sub|mul|div) |.*call (?=.*@llvm\.(?:sqrt|(?P<fused>fma|fmuladd))\.))"
    r"(?:\w+ )*?(?:<(?P<width>\d+) x )?double.*"
)


@numba.njit
def _repeat_multiply_add(address: int, iteration_count: int) -> None:
    rows = as_rows(address)
    a, b, c, d, e, f, g, h = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]
    for _ in range(iteration_count):
        a, b, c, d = a * a + a, b * b + b, c * c + c, d * d + d
        e, f, g, h = e * e + e, f * f + f, g * g + g, h * h + h
    rows[0] = a + b + c + d + e + f + g + h


@numba.njit
def _repeat_evaluation(function: int, data: int, point: int, scratch: int, failed: int, iteration_count: int) -> None:
    for _ in range(iteration_count):
        call_address(function, (data, point, scratch, 2**LANES - 1, failed))


@numba.cfunc(numba.void(*[numba.int64] * 5))
def _count_and_evaluate(data: int, point: int, scratch: int, active: int, failed: int) -> None:
    """Forward a call to another target. `data` points to the call count and that target's function and data."""
    fields = as_doubles(data)
    fields[0] += 1
    call_address(int(fields[1]), (int(fields[2]), point, scratch, active, failed))


def time_iteration(loop: Callable[[int], None]) -> float:
    """Return the seconds per iteration of `loop`, which takes an iteration count."""
    iteration_count = 1
    while time_call(partial(loop, iteration_count), repeats=2).seconds < MIN_LOOP_SECONDS:
        iteration_count *= 2
    return time_call(partial(loop, iteration_count), REPEATS).seconds / iteration_count


def measure_peak_flops() -> float:
    rows = allocate_rows(ACCUMULATOR_COUNT)
    return 2 * LANES * ACCUMULATOR_COUNT / time_iteration(partial(_repeat_multiply_add, rows.ctypes.data))


def time_evaluation(target: Target, x: np.ndarray) -> float:
    """Return the seconds that `target` takes to evaluate the block of points `x`."""
    entry_point = target.entry_point
    point_row_count = 2 * target.dim + 1
    memory = allocate_rows(point_row_count + entry_point.scratch_rows)
    memory[: target.dim] = x.T
    failed = np.zeros(1)
    addresses = [array.ctypes.data for array in (memory, memory[point_row_count:], failed)]
    return time_iteration(partial(_repeat_evaluation, entry_point.function, entry_point.data, *addresses))


def count_operations(model: mcmc.Model, x: np.ndarray) -> int:
    """Count the operations of one call at `x`, by recompiling with a counter after each floating-point instruction."""
    count = np.zeros(1, np.int64)
    create_engine = llvm.create_mcjit_compiler

    def append_increment(match: re.Match) -> str:
        operations = int(match["width"] or 1) * (2 if match["fused"] else 1)
        counter = f"ptr inttoptr (i64 {count.ctypes.data} to ptr)"
        return f"{match[0]}\n%counted.{match.start()} = atomicrmw volatile add {counter}, i64 {operations} monotonic"

    def create_counting_engine(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> llvm.ExecutionEngine:
        return create_engine(llvm.parse_assembly(ARITHMETIC_INSTRUCTION.sub(append_increment, str(module))), machine)

    with (
        patch.object(llvm, "create_mcjit_compiler", create_counting_engine),
        patch.object(pipeline, "build_executable", pipeline.build_executable.__wrapped__),
    ):
        target = compile_traced_target(model, model.bind_data(), with_gradient=True)
    count[0] = 0
    target(x)
    if not count[0]:
        raise RuntimeError("counted 0 operations: the target was not recompiled with counters")
    return int(count[0])


def run_with_call_counter(model: mcmc.Model) -> tuple[float, int, np.ndarray]:
    """Run the race's call on one core. Return its seconds, its density calls, and a block of posterior points."""
    fields = np.zeros(3)

    def select_counting_backend(*args: Any, **kwargs: Any) -> Any:
        backend = select_backend(*args, **kwargs)
        entry_point = backend.target.entry_point
        fields[:] = 0, entry_point.function, entry_point.data
        backend.target.entry_point = entry_point._replace(function=_count_and_evaluate.address, data=fields.ctypes.data)
        return backend

    with patch("mcmc.execution.setup.select_backend", select_counting_backend):
        seconds, idata = time_call(partial(make_mcmc_runner(model, cores=1), 1))
    return seconds, int(fields[0]), idata["sampler_state"]["x"].to_numpy()[:LANES, 0]


def measure_posterior(name: str, peak_flops: float) -> list[str]:
    model = POSTERIORS[name]()
    target = compile_traced_target(model, model.bind_data(), with_gradient=True)
    run_seconds, call_count, x = run_with_call_counter(model)
    call_seconds = time_evaluation(target, x)
    operation_count = count_operations(model, x)
    flops = operation_count / call_seconds
    return [
        name,
        f"{call_count:,}",
        format_number(1e6 * call_seconds),
        f"{call_count * call_seconds / run_seconds:.0%}",
        f"{operation_count // LANES:,}",
        format_number(flops / 1e9),
        f"{flops / peak_flops:.0%}",
    ]


def generate_reports(names: Sequence[str] = RACE_POSTERIORS) -> Iterator[str]:
    make_mcmc_runner(POSTERIORS["schools"]())(0)  # Load the sampler before timing.
    peak_flops = measure_peak_flops()
    header = ["Posterior", "Calls", "µs per call", "Fraction of time", "Operations per point", "GFLOP/s", "Of peak"]
    rows = [measure_posterior(name, peak_flops) for name in names]
    yield format_report(format_table(header, rows), f"The core's peak is {format_number(peak_flops / 1e9)} GFLOP/s.")


if __name__ == "__main__":
    print(*generate_reports(sys.argv[1:] or RACE_POSTERIORS))
