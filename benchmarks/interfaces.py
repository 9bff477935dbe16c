"""Time the main public entry points on one small posterior: `python -m benchmarks.interfaces`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import mcmc
from benchmarks import flat_models
from benchmarks.measurement import time_call
from benchmarks.posteriors import build_schools
from benchmarks.report import format_number, format_report, format_table
from benchmarks.runners import make_mcmc_runner
from benchmarks.summaries import compute_min_ess, split_scalars

SLOW_SECONDS = 1
"""A run that takes longer is timed on one seed only."""


def build_change_point() -> mcmc.Model:
    t = np.arange(100)
    counts = np.random.default_rng(0).poisson(np.where(t < 40, 4.0, 2.0))

    def log_density(k: int, rates: np.ndarray) -> float:
        return mcmc.stats.poisson.logpmf(counts, np.where(t < k, rates[0], rates[1])).sum() - rates.sum()

    return mcmc.Model(log_density, {"k": mcmc.integer(1, 99), "rates": mcmc.positive(2)})


def flat_log_density(x: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> float:
    """`flat_models.schools_log_density` for a single point, in a form that Numba compiles."""
    mu = x[0]
    tau = np.exp(x[1])
    z = x[2:]
    return x[1] - np.log1p((tau / 5) ** 2) - ((mu / 5) ** 2 + np.sum(z**2 + ((y - mu - tau * z) / sigma) ** 2)) / 2


def flat_gradient(x: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    mu = x[0]
    tau = np.exp(x[1])
    z = x[2:]
    theta_gradient = (y - mu - tau * z) / sigma**2
    hyper_gradient = [
        np.sum(theta_gradient) - mu / 25,
        1 - 2 * tau**2 / (25 + tau**2) + tau * np.sum(theta_gradient * z),
    ]
    return np.concatenate((np.array(hyper_gradient), tau * theta_gradient - z))


def draw_normal_step(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x + 0.7 * rng.standard_normal(len(x))


def generate_sampling_cases() -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Yield each case's label, model and options of `sample`."""
    from benchmarks.pymc_models import PYMC_MODELS

    model = build_schools()
    flat_options = {"init": np.zeros(model.dim), "args": (model.data["y"], model.data["sigma"])}
    yield "`Model`", model, {}
    yield "PyMC model", PYMC_MODELS["schools"](), {}
    yield "Flat function", flat_log_density, flat_options
    for route in ("numba", "python"):
        yield f"Flat function, {route} route", flat_log_density, flat_options | {"route": route}
        yield (
            "The same, `with_gradient`",
            mcmc.with_gradient(flat_log_density, flat_gradient),
            flat_options | {"route": route},
        )
    yield (
        "Python route, `vectorized`",
        mcmc.vectorized(flat_models.schools_log_density),
        flat_options | {"route": "python"},
    )
    proposal_types = mcmc.Hamiltonian, mcmc.Langevin, mcmc.Barker, mcmc.Independence, mcmc.DifferentialEvolution
    proposals = {cls.__name__: cls() for cls in (*proposal_types, mcmc.RandomWalk)} | {
        "Mixture": mcmc.Mixture([mcmc.RandomWalk(), mcmc.Independence()]),
        "Cycle": mcmc.Cycle([mcmc.RandomWalk(on=["mu", "tau"]), mcmc.Langevin(on="z")]),
    }
    for name, proposal in proposals.items():
        yield f"`{name}`", model, {"sampler": mcmc.MetropolisHastings(proposal)}
    user_cycle = mcmc.Cycle(
        [mcmc.RandomWalk(on=["mu", "tau"]), mcmc.Proposal(draw_normal_step, symmetric=True, on="z")]
    )
    yield "`Cycle` with a user's `Proposal`", model, {"sampler": mcmc.MetropolisHastings(user_cycle)}
    yield "`Tempering`", model, {"sampler": mcmc.Tempering()}
    yield "`IntegerWalk`, in a change-point model", build_change_point(), {}


def measure_sampling(label: str, model: Any, options: dict[str, Any]) -> list[str]:
    make_mcmc_runner(model, **options, draws=1, tune=0)(0)  # Compile before timing.
    runner = make_mcmc_runner(model, **options)
    timings = [time_call(partial(runner, 1))]
    if timings[0].seconds < SLOW_SECONDS:
        timings += [time_call(partial(runner, seed)) for seed in (2, 3)]
    seconds, idata = sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]
    ess = compute_min_ess(split_scalars(idata.posterior, idata.posterior.data_vars))
    return [label, *map(format_number, (1e3 * seconds, ess, ess / seconds))]


def make_analysis_calls() -> dict[str, Callable[[], Any]]:
    model = build_schools()
    idata, other_idata = (make_mcmc_runner(model, draws=1000)(seed) for seed in (1, 2))
    run_convergence = partial(mcmc.convergence, idata, model, seed=1, progress=False)
    report = run_convergence()
    P = np.random.default_rng(1).dirichlet(np.ones(500), 500)
    return {
        "`derive`, traced": lambda: mcmc.derive(idata, lambda mu, tau, z: mu + tau * z),
        "`derive`, with `rng`": lambda: mcmc.derive(idata, lambda mu, tau, z, rng: rng.normal(mu + tau * z), seed=1),
        "`convergence`, from the trace": lambda: mcmc.convergence(idata),
        "`convergence`, with the model": run_convergence,
        "`unbiased_average`": lambda: mcmc.unbiased_average(report, lambda mu: mu),
        **{f"`{f.__name__}`": partial(f, idata) for f in (mcmc.burn_in, mcmc.ergodic_average, mcmc.multivariate_ess)},
        **{f"`{f.__name__}`": partial(f, idata, other_idata) for f in (mcmc.tv_distance, mcmc.wasserstein_distance)},
        "`FiniteChain.stationary`": lambda: mcmc.FiniteChain(P).stationary(),
        "`FiniteChain.mean_hitting_times`": lambda: mcmc.FiniteChain(P).mean_hitting_times(0),
        "`FiniteChain.spectral_gap`": lambda: mcmc.FiniteChain(P).spectral_gap(),
        "`FiniteChain.mixing_time`": lambda: mcmc.FiniteChain(P).mixing_time(0.01),
        "`FiniteChain.simulate`, a million steps": lambda: mcmc.FiniteChain(P).simulate(10**6, 0, seed=1),
    }


def generate_reports() -> Iterator[str]:
    sampling_rows = [measure_sampling(*case) for case in generate_sampling_cases()]
    analysis_rows = [
        [label, format_number(1e3 * time_call(call, repeats=2).seconds)]
        for label, call in make_analysis_calls().items()
    ]
    sampling_table = format_table(["`sample` with", "ms", "ESS", "ESS/s"], sampling_rows)
    yield format_report(sampling_table, format_table(["Call", "ms"], analysis_rows), packages=["pymc"])


if __name__ == "__main__":
    print(*generate_reports())
