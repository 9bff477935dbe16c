"""The speed-up from worker processes and the cost of checkpoints: `python -m benchmarks.long_runs`.

The first table times whole calls of `sample`, including warm-up and process start-up, for a density that takes 10 ms of
CPU time. The second times runs of about a minute without and with `checkpoint=`, and also gives the time for which
saves blocked the run, which is less noisy. The checkpoint is written under the current directory.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

import mcmc
from benchmarks.measurement import time_call
from benchmarks.report import describe_environment, format_report, format_table
from benchmarks.synthetic import build_regression
from mcmc.storage.checkpoint import Checkpoint

RUN_SECONDS = 60
DENSITY_SECONDS = 0.01
PILOT_DIVISOR = 10
"""The pilot run that calibrates the number of draws is this many times shorter than the timed run."""


def slow_log_density(x: np.ndarray) -> float:
    deadline = time.thread_time() + DENSITY_SECONDS
    while time.thread_time() < deadline:
        continue
    return -0.5 * float(x @ x)


def time_sampling(model: Any, **options: Any) -> float:
    return time_call(lambda: mcmc.sample(model, seed=1, progress=False, **options)).seconds


def measure_processes(run_seconds: float) -> str:
    options = {"init": [0.0, 0.0], "route": "python"}
    time_sampling(lambda x: -0.5 * float(x @ x), draws=10, **options)  # Load the sampler before timing.
    rows = []
    for chains in (16, 2):
        draws = max(1, int(run_seconds / DENSITY_SECONDS / chains))
        serial = time_sampling(slow_log_density, chains=chains, draws=draws, cores=1, **options)
        parallel = time_sampling(slow_log_density, chains=chains, draws=draws, cores=2, **options)
        rows.append([str(chains), str(draws), f"{serial:.1f}", f"{parallel:.1f}", f"{serial / parallel:.2f}"])
    return format_table(["Chains", "Draws", "One process, s", "Two, s", "Speed-up"], rows)


def calibrate_draw_count(model: Any, options: dict[str, Any], run_seconds: float) -> int:
    """Return the number of draws for which a run takes about `run_seconds`, including warm-up."""
    pilot = mcmc.sample(model, draws=1, seed=1, progress=False, **options)
    draw_seconds = max(run_seconds - pilot.attrs["sampling_time"], 1)
    pilot = mcmc.sample(model, resume=pilot, draws=10**9, max_time=draw_seconds / PILOT_DIVISOR, progress=False)
    return PILOT_DIVISOR * pilot.posterior.sizes["draw"]


def measure_checkpoints(run_seconds: float) -> str:
    save_durations = []
    original_save = Checkpoint.save

    def time_save(*args: Any, **kwargs: Any) -> None:
        save_durations.append(time_call(lambda: original_save(*args, **kwargs)).seconds)

    cases = {
        "10 ms, python route": (slow_log_density, {"init": [0.0, 0.0], "route": "python", "tune": 50}),
        "Logistic, 5,000 by 50": (build_regression(5000, 50), {}),
        "Logistic, 1,000 by 10": (build_regression(1000, 10), {}),
    }
    rows = []
    for label, (model, options) in cases.items():
        draws = calibrate_draw_count(model, options, run_seconds)
        seconds_without = time_sampling(model, draws=draws, **options)
        save_durations.clear()
        with TemporaryDirectory(dir=".") as directory, patch.object(Checkpoint, "save", time_save):
            path = Path(directory, "run.sqlite")
            seconds_with = time_sampling(model, draws=draws, checkpoint=path, **options)
            megabytes = path.stat().st_size / 1e6
        overheads = f"{seconds_with / seconds_without - 1:+.1%}", f"{sum(save_durations) / seconds_without:.1%}"
        rows.append([label, f"{megabytes:.1f}", f"{seconds_without:.1f}", f"{seconds_with:.1f}", *overheads])
    return format_table(["Density", "File, MB", "Without, s", "With, s", "Difference", "In saves"], rows)


def generate_reports() -> Iterator[str]:
    process_table = measure_processes(RUN_SECONDS)
    yield format_report(process_table)
    yield format_report(process_table, measure_checkpoints(RUN_SECONDS))


def main() -> None:
    benchmarks = {"processes": measure_processes, "checkpoints": measure_checkpoints}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(benchmarks))
    parser.add_argument("--seconds", type=float, default=RUN_SECONDS, help="the duration of a run on one process")
    args = parser.parse_args()
    warnings.simplefilter("ignore", mcmc.ConvergenceWarning)
    for name in [args.only] if args.only else benchmarks:
        print(benchmarks[name](args.seconds), end="\n\n", flush=True)
    print(describe_environment())


if __name__ == "__main__":
    main()
