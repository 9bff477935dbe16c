"""Time `convergence(idata, model)` against the default `sample(model)` that produced `idata`.

Run as `python -m benchmarks.bounds [names...]`.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np

import mcmc
from benchmarks.measurement import time_call
from benchmarks.posteriors import POSTERIORS
from benchmarks.report import format_report, format_table

DEFAULT_POSTERIORS = ("schools", "kidiq", "wells", "diamonds", "radon")
SEEDS = range(1, 6)


def measure_convergence(model: mcmc.Model, seed: int) -> tuple[float, ...]:
    """Return the burn-in, the median meeting time, the seconds, and their ratio to the seconds of `sample`."""
    sampling_seconds, idata = time_call(lambda: mcmc.sample(model, seed=seed, progress=False))
    seconds, report = time_call(lambda: mcmc.convergence(idata, model, seed=seed, progress=False))
    burn_in = np.inf if report.burn_in is None else report.burn_in
    return burn_in, np.median(report.meeting_times), seconds, seconds / sampling_seconds


def generate_reports(names: Sequence[str] = DEFAULT_POSTERIORS) -> Iterator[str]:
    rows = []
    for name in names:
        model = POSTERIORS[name]()
        measure_convergence(model, 0)  # Compile before timing.
        runs = np.array([measure_convergence(model, seed) for seed in SEEDS])
        burn_in, meeting_time, seconds, ratio = np.median(runs, axis=0)
        bounded_runs = f"{np.isfinite(runs[:, 0]).sum()} of {len(runs)}"
        rows.append([name, bounded_runs, f"{burn_in:.0f}", f"{meeting_time:.0f}", f"{seconds:.2f}", f"{ratio:.1f}"])
    header = ["Posterior", "Bounded", "Burn-in", "Meeting time", "Seconds", "Ratio to `sample()`"]
    yield format_report(format_table(header, rows))


if __name__ == "__main__":
    print(*generate_reports(sys.argv[1:] or DEFAULT_POSTERIORS))
