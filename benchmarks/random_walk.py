"""Random-walk steps per second over 16 chains, against BlackJAX: `python -m benchmarks.random_walk [names...]`.

All three walks take normal steps on the unconstrained scale, in float64, and keep every draw. BlackJAX and the user's
`Proposal` are given the optimal covariance, from a long run, and start in the posterior. `RandomWalk()` adapts its own.

mcmc's time is that of the whole `sample()` call, minus `attrs["compile_time"]`: it includes warm-up (whose steps are
not counted), the convergence checks and building the result. BlackJAX's is one call of a precompiled function that
scans over steps and is vectorised over chains, with the faster of JAX's two random number generators.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

import mcmc
from benchmarks.flat_models import FLAT_MODELS
from benchmarks.measurement import time_call
from benchmarks.posteriors import POSTERIORS
from benchmarks.report import format_report, format_table
from benchmarks.runners import CORES

CHAINS = 16
DRAWS = 50_000
PILOT_DRAWS = 5000
SEEDS = range(1, 6)
JAX_GENERATORS = ("threefry2x32", "rbg")
POSITIVE_INDEX = {"schools": 1, "kidiq": 4}
"""The coordinate index of each posterior's only positive parameter."""
OPTIMAL_SCALE = 2.38
"""The optimal step for a normal target is this over sqrt(dim) (Roberts, Gelman and Gilks 1997)."""
LOG_DENSITY_TOLERANCE = 1e-8
"""Two forms of one log density may differ only by a constant and by rounding."""


class WalkResult(NamedTuple):
    seconds: float
    acceptance_rate: float


Walk = Callable[[int], WalkResult]
"""Takes a seed."""


def make_mcmc_walk(model: mcmc.Model, sampler: mcmc.MetropolisHastings, **options: Any) -> Walk:
    options |= {"draws": DRAWS, "chains": CHAINS, "cores": CORES, "route": "traced", "progress": False}

    def run_walk(seed: int) -> WalkResult:
        seconds, idata = time_call(lambda: mcmc.sample(model, sampler=sampler, seed=seed, **options))
        return WalkResult(seconds - idata.attrs["compile_time"], float(idata.sample_stats["accepted"].mean()))

    return run_walk


def make_user_proposal(cholesky: np.ndarray, positive_index: int) -> mcmc.Proposal:
    """Return the same walk on the constrained values: multiplicative, and so asymmetric, at `positive_index`."""

    def draw(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        y = x.copy()
        y[positive_index] = np.log(y[positive_index])
        for j in range(len(x)):
            z = rng.standard_normal()
            for i in range(j, len(x)):
                y[i] += cholesky[i, j] * z
        y[positive_index] = np.exp(y[positive_index])
        return y

    def log_q(y: np.ndarray, x: np.ndarray) -> float:
        return -np.log(y[positive_index])  # The symmetric part cancels.

    return mcmc.Proposal(draw, log_q)


def make_blackjax_walk(log_density: Callable, cholesky: np.ndarray, initial_points: np.ndarray, generator: str) -> Walk:
    algorithm = blackjax.additive_step_random_walk.normal_random_walk(log_density, jnp.asarray(cholesky))

    def advance_chains(states: Any, keys: Any) -> tuple[Any, Any]:
        states, info = jax.vmap(algorithm.step)(keys, states)
        return states, (states.position, states.logdensity, info.is_accepted)

    @jax.jit
    def run_chains(key: Any, x: Any) -> Any:
        return jax.lax.scan(advance_chains, jax.vmap(algorithm.init)(x), jax.random.split(key, (DRAWS, CHAINS)))[1]

    def run_walk(seed: int) -> WalkResult:
        key = jax.random.key(seed, impl=generator)
        seconds, (*_, accepted) = time_call(lambda: jax.block_until_ready(run_chains(key, initial_points)))
        return WalkResult(seconds, float(accepted.mean()))

    return run_walk


def make_walks(name: str) -> dict[str, Walk]:
    model = POSTERIORS[name]()
    positive_index = POSITIVE_INDEX[name]
    pilot = mcmc.sample(model, draws=PILOT_DRAWS, chains=CHAINS, seed=0, progress=False)
    draws = {parameter: pilot.posterior[parameter].to_numpy() for parameter in model.params}
    x = np.concatenate([values.reshape(CHAINS, PILOT_DRAWS, -1) for values in draws.values()], axis=-1)
    x[..., positive_index] = np.log(x[..., positive_index])
    dim = x.shape[-1]
    cholesky = np.linalg.cholesky(np.cov(x.reshape(-1, dim).T) * OPTIMAL_SCALE**2 / dim)
    initial_points = x[:, -1]

    def log_density(x: Any) -> Any:
        return FLAT_MODELS[name](x, **model.data, xp=jnp)

    difference = np.ptp(pilot.sample_stats["lp"].to_numpy()[:, -1] - np.asarray(jax.vmap(log_density)(initial_points)))
    if not difference < LOG_DENSITY_TOLERANCE:
        raise RuntimeError(f"the difference between the two log densities of {name} varies by {difference:g}")
    init = [{parameter: values[chain, -1] for parameter, values in draws.items()} for chain in range(CHAINS)]
    user_sampler = mcmc.MetropolisHastings(make_user_proposal(cholesky, positive_index))
    walks = {
        "built-in": make_mcmc_walk(model, mcmc.Metropolis(mcmc.RandomWalk())),
        "user": make_mcmc_walk(model, user_sampler, init=init, tune=0),
    }
    for generator in JAX_GENERATORS:
        walks[generator] = make_blackjax_walk(log_density, cholesky, initial_points, generator)
    return walks


def measure_posterior(name: str) -> list[str]:
    """Alternate the walks on each seed, so that changes in the machine's load affect all of them."""
    walks = make_walks(name)
    acceptance_rates = {label: walk(0).acceptance_rate for label, walk in walks.items()}  # This also compiles them.
    rounds = [{label: walk(seed).seconds for label, walk in walks.items()} for seed in SEEDS]
    speeds = {label: CHAINS * DRAWS / median(seconds[label] for seconds in rounds) / 1e6 for label in walks}
    labels = "built-in", max(JAX_GENERATORS, key=speeds.__getitem__), "user"
    built_in_speed, blackjax_speed, user_speed = (speeds[label] for label in labels)
    values = built_in_speed, blackjax_speed, built_in_speed / blackjax_speed, user_speed, built_in_speed / user_speed
    acceptance_cell = " / ".join(f"{acceptance_rates[label]:.2f}" for label in labels)
    return [name, *(f"{value:.2f}" for value in values), acceptance_cell]


def generate_reports(names: Sequence[str] = tuple(POSITIVE_INDEX)) -> Iterator[str]:
    jax.config.update("jax_enable_x64", True)
    header = ["Posterior", "`RandomWalk`", "BlackJAX", "Speed-up", "`Proposal`", "Slow-down", "Acceptance rates"]
    yield format_report(format_table(header, [measure_posterior(name) for name in names]), packages=["blackjax", "jax"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(POSITIVE_INDEX), help="default: all")
    print(*generate_reports(parser.parse_args().names or list(POSITIVE_INDEX)))


if __name__ == "__main__":
    main()
