"""A run's score: effective draws per second, or zero if it fails the accuracy check."""

import sys
from collections.abc import Callable, Iterable
from statistics import median
from typing import Any, NamedTuple

from benchmarks import accuracy
from benchmarks.measurement import time_call
from benchmarks.posteriors import POSTERIORS
from benchmarks.runners import Runner
from benchmarks.summaries import compute_min_ess, split_scalars


class Run(NamedTuple):
    ess: float
    seconds: float
    is_accurate: bool

    @property
    def score(self) -> float:
        return self.ess / self.seconds if self.is_accurate else 0.0


class Scorer:
    """Scores runs on the posterior `name`. A run is accurate if no error exceeds `error_limit`."""

    def __init__(self, name: str, error_limit: float) -> None:
        self.name = name
        self.error_limit = error_limit
        self.model = POSTERIORS[name]()

    def measure_run(
        self, label: str, runner: Runner, seed: int, to_idata: Callable[[Any], Any] = lambda idata: idata
    ) -> Run:
        """Time and score `runner(seed)`. `to_idata`, which is not timed, converts its value to an ArviZ result."""
        seconds, result = time_call(lambda: runner(seed))
        return self.score_result(label, seed, seconds, to_idata(result))

    def score_result(self, label: str, seed: int, seconds: float, idata: Any) -> Run:
        """Score `idata`, which took `seconds` to sample, and log it with `label` and `seed`."""
        ess = compute_min_ess(split_scalars(idata.posterior, self.model.params))
        error = max(accuracy.compute_errors(self.name, idata).values())
        print(f"{self.name}, {label}, seed {seed}: ESS {ess:,.0f}, {seconds:.3f} s, error {error:.1f}", file=sys.stderr)
        return Run(ess, seconds, is_accurate=error <= self.error_limit)


def compute_joint_error_limit(names: Iterable[str], seed_count: int) -> float:
    """Return the error limit for `seed_count` runs of each posterior in `names`."""
    return accuracy.compute_error_limit(seed_count * sum(map(accuracy.count_comparisons, names)))


def compute_median_score(runs: Iterable[Run]) -> float:
    return median(run.score for run in runs)


def describe_failures(runs_by_label: dict[str, list[Run]]) -> str:
    failures = []
    for label, runs in runs_by_label.items():
        failure_count = sum(not run.is_accurate for run in runs)
        if failure_count:
            failures.append(f"{label}: {failure_count} of {len(runs)}")
    return f"Runs that failed the accuracy check: {'; '.join(failures) or 'none'}."
