"""Compare this checkout with another version of the library: `python -m benchmarks.baseline VERSION [names...]`.

Both versions run this checkout's models and scoring, in separate processes that alternate. Every ratio is this
checkout's median divided by the baseline's.
"""

import argparse
import io
import json
import math
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks.first_result import LIBRARY_PACKAGES, ROOT, compile_bytecode, make_environment, time_first_result
from benchmarks.posteriors import POSTERIORS
from benchmarks.race import RACE_POSTERIORS
from benchmarks.report import format_number, format_report, format_table
from benchmarks.runners import NUMPY, PYMC
from benchmarks.scoring import Run, compute_joint_error_limit, describe_failures

WARM_STARTS_PER_COLD_START = 3
"""A process with warm caches is several times faster, so more of them can be timed."""
BOOTSTRAP_RESAMPLES = 2000
"""Enough for a relative error of under 2% in a standard error."""


class Version(NamedTuple):
    """A temporary copy of one version of the library, together with this checkout's benchmarks."""

    label: str
    root: Path

    @property
    def cache_directory(self) -> Path:
        return self.root / "cache"


class Measurement(NamedTuple):
    run: Run
    evaluation_count: int


Measurements = dict[str, list[Measurement]]
"""One posterior's measurements in seed order, by version label. The checkout comes first."""

METRICS: dict[str, Callable[[Measurement], float]] = {
    "ESS/s ratio": lambda measurement: measurement.run.score,
    "Wall time ratio": lambda measurement: measurement.run.seconds,
    "Evaluations ratio": lambda measurement: measurement.evaluation_count,
    "ESS ratio": lambda measurement: measurement.run.ess,
}


def copy_packages(source: Path, destination: Path, packages: Sequence[str]) -> None:
    for package in packages:
        if not (source / package).is_dir():
            raise ValueError(f"the directory {source} does not contain the package {package!r}")
        shutil.copytree(source / package, destination / package, ignore=shutil.ignore_patterns("__pycache__"))


def export_revision(revision: str, destination: Path) -> None:
    command = ["git", "archive", "--format=tar", "--end-of-options", revision, *LIBRARY_PACKAGES]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if process.returncode:
        reason = process.stderr.decode().strip()
        raise ValueError(f"{revision!r} is neither a directory nor a git revision of the library ({reason})")
    with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
        archive.extractall(destination, filter="data")


def write_package_metadata(root: Path) -> None:
    """Make the library in `root` a distribution, because older versions read their version number from its metadata."""
    directory = root / "mcmc-0.dist-info"
    directory.mkdir()
    (directory / "METADATA").write_text("Metadata-Version: 2.1\nName: mcmc\nVersion: 0\n")


def copy_version(label: str, source: str, parent_directory: Path) -> Version:
    """Copy the library from `source`, a directory or a git revision, to a subdirectory of `parent_directory`."""
    root = parent_directory / label
    if Path(source).is_dir():
        copy_packages(Path(source), root, LIBRARY_PACKAGES)
    else:
        export_revision(source, root)
    copy_packages(ROOT, root, ["benchmarks"])
    write_package_metadata(root)
    return Version(label, root)


def alternate_versions(versions: Sequence[Version], round_count: int) -> Iterator[tuple[int, Version]]:
    """Yield round numbers, from 1, and versions in the order AB BA AB..., so that neither always runs first."""
    for round_number in range(1, round_count + 1):
        for version in versions if round_number % 2 else reversed(versions):
            yield round_number, version


def time_first_results(
    versions: Sequence[Version], sampler: str, name: str, round_count: int, *, clear_caches: bool
) -> np.ndarray:
    """Return the seconds to the first result in a new process, as a (version, round) array."""
    durations: dict[Version, list[float]] = {version: [] for version in versions}
    for _, version in alternate_versions(versions, round_count):
        if clear_caches and version.cache_directory.exists():
            shutil.rmtree(version.cache_directory)
        seconds = time_first_result(sampler, name, version.root, version.cache_directory)
        print(f"{name}, {version.label}: first result in {seconds:.2f} s", file=sys.stderr)
        durations[version].append(seconds)
    return np.array(list(durations.values()))


def start_worker(version: Version) -> subprocess.Popen[str]:
    command = [sys.executable, "-P", "-m", "benchmarks.baseline_worker"]
    environment = make_environment(version.root, version.cache_directory)
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def request_measurement(worker: subprocess.Popen[str], **request: Any) -> Measurement:
    print(json.dumps(request), file=worker.stdin, flush=True)
    line = worker.stdout.readline()
    if not line:
        raise RuntimeError(f"the worker process exited with status {worker.wait()} on the request {request}")
    reply = json.loads(line)
    return Measurement(Run(**reply["run"]), reply["evaluation_count"])


def measure_posteriors(
    versions: Sequence[Version], sampler: str, names: Sequence[str], seed_count: int
) -> dict[str, Measurements]:
    """Run each posterior in `names` with seeds 1 to `seed_count`, in one long-lived process for each version."""
    error_limit = compute_joint_error_limit(names, seed_count)
    results: dict[str, Measurements] = {name: {version.label: [] for version in versions} for name in names}
    with ExitStack() as stack:
        workers = {version: stack.enter_context(start_worker(version)) for version in versions}
        for name, measurements in results.items():
            for seed, version in alternate_versions(versions, seed_count):
                request = {"sampler": sampler, "name": name, "error_limit": error_limit, "seed": seed}
                measurement = request_measurement(workers[version], label=version.label, **request)
                measurements[version.label].append(measurement)
    return results


@np.errstate(divide="ignore", invalid="ignore")  # An inaccurate run scores zero.
def estimate_ratio(values: np.ndarray) -> tuple[float, float]:
    """Return the geometric mean over posteriors of the ratio of the two versions' medians, and its standard error.

    `values` has the axes (posterior, version, round). The bootstrap resamples each posterior's rounds, and keeps the
    two versions' values from one round together. The standard error is NaN if there is only one round.
    """

    def compute_ratio(sample: np.ndarray) -> np.ndarray:
        log_medians = np.log(np.median(sample, axis=-1))
        return np.exp(np.mean(log_medians[..., 0] - log_medians[..., 1], axis=-1))

    posterior_count, _, round_count = values.shape
    indices = np.random.default_rng(0).integers(
        round_count, size=(BOOTSTRAP_RESAMPLES, posterior_count, 1, round_count)
    )
    resamples = np.take_along_axis(values[None], indices, axis=-1)
    standard_error = compute_ratio(resamples).std(ddof=1) if round_count > 1 else math.nan
    return float(compute_ratio(values)), float(standard_error)


def format_ratio(values: np.ndarray) -> str:
    ratio, standard_error = estimate_ratio(values)
    return f"{ratio:.3f} ± {standard_error:.3f}" if math.isfinite(standard_error) else f"{ratio:.3f}"


def collect_metric(results: dict[str, Measurements], metric: Callable[[Measurement], float]) -> np.ndarray:
    """Return the values of `metric` as a (posterior, version, seed) array."""
    return np.array([[list(map(metric, series)) for series in result.values()] for result in results.values()])


def format_sampling_table(results: dict[str, Measurements]) -> str:
    columns = [collect_metric(results, metric) for metric in METRICS.values()]
    median_scores = np.median(collect_metric(results, METRICS["ESS/s ratio"]), axis=-1)
    rows = [
        [name, *map(format_number, median_scores[index]), *(format_ratio(values[[index]]) for values in columns)]
        for index, name in enumerate(results)
    ]
    rows.append(["**Geometric mean**", "", "", *(f"**{format_ratio(values)}**" for values in columns)])
    return format_table(["Posterior", "Checkout, ESS/s", "Baseline, ESS/s", *METRICS], rows)


def compare_sampling(versions: Sequence[Version], sampler: str, names: Sequence[str], seed_count: int) -> str:
    results = measure_posteriors(versions, sampler, names, seed_count)
    runs_by_label = {
        f"{name}, {label}": [measurement.run for measurement in series]
        for name, measurements in results.items()
        for label, series in measurements.items()
    }
    return f"{format_sampling_table(results)}\n\n{describe_failures(runs_by_label)}"


def compare_first_results(versions: Sequence[Version], sampler: str, name: str, cold_start_count: int) -> str:
    for version in versions:
        compile_bytecode(version.root)
    warm_start_count = WARM_STARTS_PER_COLD_START * cold_start_count
    durations = {
        "Empty caches": time_first_results(versions, sampler, name, cold_start_count, clear_caches=True),
        "Warm caches": time_first_results(versions, sampler, name, warm_start_count, clear_caches=False),
    }
    rows = [
        [label, *map(format_number, np.median(seconds, axis=-1)), format_ratio(seconds[None])]
        for label, seconds in durations.items()
    ]
    return format_table([f"First result, {name}", "Checkout, s", "Baseline, s", "Wall time ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.baseline", description=__doc__)
    parser.add_argument("version", help="the baseline: a git revision, or a directory that contains its packages")
    parser.add_argument("names", nargs="*", choices=list(POSTERIORS), help="default: all but funnel")
    parser.add_argument("--seeds", type=int, default=10, help="timed runs of each posterior (default: %(default)s)")
    parser.add_argument(
        "--cold-starts",
        type=int,
        default=3,
        help="first results with empty caches, on the first posterior; 0 skips first results (default: %(default)s)",
    )
    parser.add_argument("--pymc", action="store_true", help="sample the PyMC models instead of the NumPy models")
    args = parser.parse_intermixed_args()
    if args.seeds < 1:
        parser.error(f"--seeds must be at least 1, got {args.seeds}")
    if args.cold_starts < 0:
        parser.error(f"--cold-starts must be at least 0, got {args.cold_starts}")
    names = args.names or RACE_POSTERIORS
    sampler = PYMC if args.pymc else NUMPY

    with TemporaryDirectory() as directory:
        try:
            sources = {"checkout": str(ROOT), "baseline": args.version}
            versions = [copy_version(label, source, Path(directory)) for label, source in sources.items()]
        except ValueError as error:
            parser.error(str(error))
        print(compare_sampling(versions, sampler, names, args.seeds), end="\n\n", flush=True)
        if args.cold_starts:
            print(compare_first_results(versions, sampler, names[0], args.cold_starts), end="\n\n")
    legend = f"Ratios are this checkout over `{args.version}` ({sampler}), ± one standard error."
    print(format_report(legend, packages=["pymc", "pytensor"] if args.pymc else []))


if __name__ == "__main__":
    main()
