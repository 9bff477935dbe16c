"""Time `ergodic_average` against ArviZ's `mcse`: `python -m benchmarks.averages`."""

from collections.abc import Iterator
from functools import partial

import arviz as az
import numpy as np
import xarray as xr
from scipy.signal import lfilter

import mcmc
from benchmarks.measurement import measure_peak_allocation, time_call
from benchmarks.report import format_report, format_table

CASES = [((16, 1000, 200), 1), ((16, 1000, 200), 19), ((16, 10_000, 200), 19), ((16, 1000, 2000), 19)]
REPEATS = 3
HEADER = (
    "Chains x draws x columns",
    "Autocorrelation time",
    "mcmc, ms",
    "ArviZ, ms",
    "Speed-up",
    "MCSE ratio",
    "Extra memory / trace, MB",
)


def measure_case(shape: tuple[int, ...], autocorrelation_time: float) -> list[str]:
    rho = (autocorrelation_time - 1) / (autocorrelation_time + 1)
    values = lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=shape), axis=1)
    trace = xr.Dataset({"x": (("chain", "draw", "column"), values)})
    mcse_ratio = float((mcmc.ergodic_average(trace).mcse["x"] / az.mcse(trace)["x"]).median())
    calls = partial(mcmc.ergodic_average, trace), partial(az.mcse, trace)
    rounds = [[time_call(call).seconds for call in calls] for _ in range(REPEATS)]
    mcmc_ms, arviz_ms = 1e3 * np.min(rounds, axis=0)
    peak_bytes, _ = measure_peak_allocation(partial(mcmc.ergodic_average, trace))
    return [
        " x ".join(map(str, shape)),
        str(autocorrelation_time),
        f"{mcmc_ms:.0f}",
        f"{arviz_ms:.0f}",
        f"{arviz_ms / mcmc_ms:.1f}",
        f"{mcse_ratio:.3f}",
        f"{peak_bytes / 1e6:.0f} / {values.nbytes / 1e6:.0f}",
    ]


def generate_reports() -> Iterator[str]:
    yield format_report(format_table(HEADER, [measure_case(*case) for case in CASES]))


if __name__ == "__main__":
    print(*generate_reports())
