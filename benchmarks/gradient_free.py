"""Density evaluations to reach an ESS of 4,000 with no gradient, against emcee.

Run as `python -m benchmarks.gradient_free [names...]`.

Both samplers get the same function of the unconstrained vector, which counts the points that it evaluates, and start
in the same ball of radius 1e-4 around its maximum. A run is extended until the minimum bulk or tail ESS exceeds 4,000.
Its cost is every evaluation before the first kept draw, plus those of the kept draws scaled to that ESS.

mcmc uses its defaults. emcee gets max(32, 4d) walkers, and for each seed its cheapest move and burn-in.
"""

import argparse
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from statistics import geometric_mean, median_high
from typing import NamedTuple

import numpy as np

import mcmc
from benchmarks.ensemble import compute_array_ess, draw_initial_points, find_mode
from benchmarks.posteriors import POSTERIORS
from benchmarks.report import format_report, format_table
from benchmarks.runners import MCMC_DEFAULT_CHAINS
from mcmc.backends.traced import compile_traced_target

DEFAULT_POSTERIORS = ("schools", "kidiq", "wells", "earnings", "diamonds")
SEEDS = (1, 2, 3)
TARGET_ESS = 4000
MCMC_INITIAL_DRAWS = 1000
MCMC_LENGTH_MARGIN = 1.3
"""mcmc restarts a run that is too short, so the next length has a wide margin over its estimate."""
EMCEE_MOVES = ("DEMove", "StretchMove")
EMCEE_INITIAL_STEPS = 2000
EMCEE_LENGTH_MARGIN = 1.1
EMCEE_MAX_GROWTH = 3
"""The ESS of a short run is unreliable, so one extension multiplies the length by at most this."""
BURN_IN_FRACTIONS = (0.01, 0.03, 0.06, 0.2)
"""The fractions of an emcee run that may be discarded."""


class Cost(NamedTuple):
    evaluations: float
    warmup_evaluations: float
    method: str


class CountedDensity:
    """A model's log density at each row of an array. It is compiled only to shorten the benchmark."""

    def __init__(self, model: mcmc.Model) -> None:
        self._target = compile_traced_target(model, model.bind_data(), with_gradient=False)
        self.count = 0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.count += len(x)
        return self._target(x)[0]


def measure_mcmc(density: CountedDensity, mode: np.ndarray, seed: int) -> Cost:
    init = draw_initial_points(mode, MCMC_DEFAULT_CHAINS, seed)
    draws = MCMC_INITIAL_DRAWS
    while True:
        density.count = 0
        with warnings.catch_warnings(action="ignore", category=mcmc.ConvergenceWarning):
            idata = mcmc.sample(
                lambda x: density(x[None])[0], init=init, draws=draws, route="python", seed=seed, progress=False
            )
        ess = compute_array_ess(idata.posterior["x"].to_numpy())
        if ess >= TARGET_ESS:
            sampling_count = int(idata.sample_stats["n_steps"].sum())
            warmup_count = density.count - sampling_count
            return Cost(warmup_count + sampling_count * TARGET_ESS / ess, warmup_count, "default")
        draws = math.ceil(MCMC_LENGTH_MARGIN * draws * TARGET_ESS / ess)


def measure_emcee_move(density: CountedDensity, mode: np.ndarray, seed: int, move: str, budget: float) -> Cost:
    """Return the cost of `move`, which is infinite if it does not reach `TARGET_ESS` within `budget` evaluations."""
    import emcee

    walkers = max(32, 4 * len(mode))
    density.count = 0
    sampler = emcee.EnsembleSampler(walkers, len(mode), density, moves=getattr(emcee.moves, move)(), vectorize=True)
    state = emcee.State(draw_initial_points(mode, walkers, seed), random_state=np.random.RandomState(seed).get_state())
    length = math.ceil(budget / walkers) if budget < math.inf else EMCEE_INITIAL_STEPS
    while True:
        state = sampler.run_mcmc(state, length - sampler.iteration)
        draws = sampler.get_chain().swapaxes(0, 1)
        costs = []
        for fraction in BURN_IN_FRACTIONS:
            burn_in_count = fraction * density.count
            ess = compute_array_ess(draws[:, round(fraction * length) :])
            costs.append(Cost(burn_in_count + (density.count - burn_in_count) * TARGET_ESS / ess, burn_in_count, move))
        best = min(costs)
        if best.evaluations <= density.count:
            return best
        if density.count >= budget:
            return Cost(math.inf, math.inf, move)
        length = math.ceil(length * min(EMCEE_MAX_GROWTH, EMCEE_LENGTH_MARGIN * best.evaluations / density.count))


def measure_emcee(density: CountedDensity, mode: np.ndarray, seed: int) -> Cost:
    best = Cost(math.inf, math.inf, "")
    for move in EMCEE_MOVES:
        best = min(best, measure_emcee_move(density, mode, seed, move, best.evaluations))
    return best


def generate_reports(names: Sequence[str] = DEFAULT_POSTERIORS) -> Iterator[str]:
    rows = []
    ratios = []
    for name in names:
        model = POSTERIORS[name]()
        density = CountedDensity(model)
        mode = find_mode(model)
        mcmc_costs = [measure_mcmc(density, mode, seed) for seed in SEEDS]
        emcee_costs = [measure_emcee(density, mode, seed) for seed in SEEDS]
        print(name, *mcmc_costs, *emcee_costs, sep="\n  ", file=sys.stderr)
        mcmc_cost = median_high(mcmc_costs)
        emcee_cost = median_high(emcee_costs)
        ratios.append(mcmc_cost.evaluations / emcee_cost.evaluations)
        counts = (
            mcmc_cost.evaluations,
            mcmc_cost.warmup_evaluations,
            max(mcmc_costs).evaluations,
            emcee_cost.evaluations,
            emcee_cost.warmup_evaluations,
        )
        cells = [f"{count:,.0f}" for count in counts]
        rows.append([name, str(model.dim), *cells, emcee_cost.method, f"{ratios[-1]:.3f}"])
    header = ["Posterior", "d", "mcmc", "of which warm-up", "worst seed", "emcee", "of which burn-in", "move", "Ratio"]
    summary = f"The geometric mean of the ratios is {geometric_mean(ratios):.3f}."
    yield format_report(format_table(header, rows), summary, packages=["emcee"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(POSTERIORS), help=f"default: {' '.join(DEFAULT_POSTERIORS)}")
    print(*generate_reports(parser.parse_args().names or DEFAULT_POSTERIORS))


if __name__ == "__main__":
    main()
