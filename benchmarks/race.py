"""Compare mcmc with nutpie in effective draws per second: `python -m benchmarks.race [names...] [--seeds N]`."""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks.posteriors import POSTERIORS
from benchmarks.report import format_number, format_report, format_table
from benchmarks.runners import NUMPY, NUTPIE, PYMC, TOTAL_DRAWS, Runner, compile_mcmc_runner, make_runner
from benchmarks.scoring import Run, Scorer, compute_joint_error_limit, compute_median_score, describe_failures
from benchmarks.update_docs import DOCS_DIRECTORY

RACE_POSTERIORS = tuple(name for name in POSTERIORS if name != "funnel")
SEED_COUNTS = {NUMPY: 10, PYMC: 5, NUTPIE: 3}
MIN_RELATIVE_SCORE = 0.8
"""A nutpie adaptation runs on further seeds only if its first run scores at least this fraction of the other's."""
LOW_RANK_DIM_LIMIT = 50
"""Below this dimension nutpie's low-rank adaptation is usually the better one, so it runs first."""
PLOT_FILENAME = "race.png"


class Comparison(NamedTuple):
    """Each sampler's runs on the posterior `name`. nutpie's are those of `adaptation`, its better one."""

    name: str
    runs: dict[str, list[Run]]
    adaptation: str

    def compute_ratio(self, sampler: str, reference: str = NUTPIE) -> float:
        """Return the median score of `sampler` over that of `reference`, or NaN if the latter is zero."""
        return compute_median_score(self.runs[sampler]) / (compute_median_score(self.runs[reference]) or math.nan)

    def compute_worst_seed_ratio(self, sampler: str) -> float:
        """Return the minimum score of `sampler` over its median score."""
        runs = self.runs[sampler]
        return min(run.score for run in runs) / (compute_median_score(runs) or math.nan)


def select_adaptations(scorer: Scorer, nutpie: Runner) -> dict[str, list[Run]]:
    """Run nutpie's adaptations on seed 1, and return the runs of those that may be the better one.

    The more promising adaptation runs first, so that its score gives the other a timeout.
    """
    adaptations = ("low_rank", "diag") if scorer.model.dim < LOW_RANK_DIM_LIMIT else ("diag", "low_rank")
    runs = {}
    min_score = 0.0
    for adaptation in adaptations:
        timeout = TOTAL_DRAWS / min_score if min_score else None  # After this, even independent draws score too low.
        with suppress(TimeoutError):
            runner = partial(nutpie, adaptation=adaptation, timeout=timeout)
            runs[adaptation] = scorer.measure_run(adaptation, runner, seed=1)
            min_score = max(min_score, MIN_RELATIVE_SCORE * runs[adaptation].score)
    return {adaptation: [run] for adaptation, run in runs.items() if run.score >= min_score or not run.is_accurate}


def compare_samplers(scorer: Scorer, seed_counts: dict[str, int]) -> Comparison:
    """Alternate the samplers on each seed, so that changes in the machine's load affect all of them."""
    runners = {sampler: make_runner(sampler, scorer.name) for sampler in seed_counts}
    nutpie = runners.pop(NUTPIE)
    nutpie(0, tune=20, draws=20, maxdepth=2)  # Exclude first-call costs from the timed runs.
    for runner in runners.values():
        compile_mcmc_runner(runner)
    mcmc_runs: dict[str, list[Run]] = {sampler: [] for sampler in runners}
    nutpie_runs = select_adaptations(scorer, nutpie)
    for seed in range(1, max(seed_counts.values()) + 1):
        if 1 < seed <= seed_counts[NUTPIE]:
            for adaptation, runs in nutpie_runs.items():
                runs.append(scorer.measure_run(adaptation, partial(nutpie, adaptation=adaptation), seed))
        for sampler, runner in runners.items():
            if seed <= seed_counts[sampler]:
                mcmc_runs[sampler].append(scorer.measure_run(sampler, runner, seed))
    best = max(nutpie_runs, key=lambda adaptation: compute_median_score(nutpie_runs[adaptation]))
    return Comparison(scorer.name, mcmc_runs | {NUTPIE: nutpie_runs[best]}, best.replace("_", "-"))


def run_comparisons(names: Sequence[str], seed_counts: dict[str, int]) -> Iterator[Comparison]:
    error_limit = compute_joint_error_limit(names, max(seed_counts.values()))
    print(f"A run fails if the error of a mean or sd exceeds {error_limit:.2f} Monte Carlo errors.", file=sys.stderr)
    for name in names:
        yield compare_samplers(Scorer(name, error_limit), seed_counts)


def compute_geometric_mean(ratios: Sequence[float]) -> float:
    """Return the geometric mean of the `ratios` that are not NaN."""
    defined = [ratio for ratio in ratios if not math.isnan(ratio)]
    if not defined:
        return math.nan
    return geometric_mean(defined) if all(defined) else 0.0


def format_score_table(comparisons: list[Comparison]) -> str:
    header = ["Posterior", "NumPy model", "PyMC model", "nutpie", "NumPy / nutpie", "PyMC / nutpie", "PyMC / NumPy"]
    pairs = [(NUMPY, NUTPIE), (PYMC, NUTPIE), (PYMC, NUMPY)]
    rows = []
    for comparison in comparisons:
        scores = [compute_median_score(runs) for runs in comparison.runs.values()]
        ratios = [comparison.compute_ratio(*pair) for pair in pairs]
        rows.append([comparison.name, *map(format_number, scores + ratios)])
    means = [compute_geometric_mean([comparison.compute_ratio(*pair) for comparison in comparisons]) for pair in pairs]
    rows.append(["**Geometric mean**", "", "", "", *(f"**{format_number(mean)}**" for mean in means)])
    return format_table(header, rows)


def format_detail_table(comparisons: list[Comparison]) -> str:
    repeated_columns = ["seconds", "worst seed / median"]
    header = ["Posterior", "NumPy model: ESS", *repeated_columns, "nutpie: ESS", *repeated_columns, "adaptation"]
    rows = []
    for comparison in comparisons:
        values = []
        for sampler in (NUMPY, NUTPIE):
            values.append(median(run.ess for run in comparison.runs[sampler]))
            values.append(median(run.seconds for run in comparison.runs[sampler]))
            values.append(comparison.compute_worst_seed_ratio(sampler))
        rows.append([comparison.name, *map(format_number, values), comparison.adaptation])
    return format_table(header, rows)


def format_notes(comparisons: list[Comparison], names: Sequence[str]) -> str:
    runs_by_label = {
        f"{comparison.name}, {sampler}": runs for comparison in comparisons for sampler, runs in comparison.runs.items()
    }
    sentences = [describe_failures(runs_by_label)]
    if excluded := [comparison.name for comparison in comparisons if math.isnan(comparison.compute_ratio(NUMPY))]:
        sentences.append(f"Excluded from the means because nutpie scored zero: {', '.join(excluded)}.")
    if pending := names[len(comparisons) :]:
        sentences.append(f"Not run: {', '.join(pending)}.")
    return " ".join(sentences)


def format_comparisons(comparisons: list[Comparison], names: Sequence[str]) -> str:
    tables = format_score_table(comparisons), format_detail_table(comparisons)
    return format_report(*tables, format_notes(comparisons, names), packages=["nutpie", "pymc", "pytensor"])


def plot_ratios(comparisons: list[Comparison]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    names = [comparison.name for comparison in comparisons]
    axes = Figure(figsize=(6, 3.8), layout="constrained").subplots()
    for sampler, marker in ((NUMPY, "o"), (PYMC, "x")):
        axes.plot([comparison.compute_ratio(sampler) for comparison in comparisons], names, marker, label=sampler)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Effective samples per second, as a multiple of nutpie's")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.invert_yaxis()
    axes.grid(alpha=0.3, which="both")
    axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)
    axes.figure.savefig(DOCS_DIRECTORY / PLOT_FILENAME, dpi=100)


def generate_reports() -> Iterator[str]:
    comparisons = []
    for comparison in run_comparisons(RACE_POSTERIORS, SEED_COUNTS):
        comparisons.append(comparison)
        plot_ratios(comparisons)
        yield f"![The ratios in the table below]({PLOT_FILENAME})\n\n{format_comparisons(comparisons, RACE_POSTERIORS)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(POSTERIORS), help="default: all but funnel")
    parser.add_argument("--seeds", type=int, help=f"timed runs of each sampler (default: {SEED_COUNTS})")
    args = parser.parse_args()
    if args.seeds is not None and args.seeds < 1:
        parser.error(f"--seeds must be at least 1, got {args.seeds}")
    names = args.names or RACE_POSTERIORS
    seed_counts = dict.fromkeys(SEED_COUNTS, args.seeds) if args.seeds else SEED_COUNTS
    print(format_comparisons(list(run_comparisons(names, seed_counts)), names))


if __name__ == "__main__":
    main()
