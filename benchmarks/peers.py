"""Effective draws per second against NumPyro, BlackJAX, emcee and PyMC's Metropolis: `python -m benchmarks.peers`."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import emcee
import numpy as np

import mcmc
from benchmarks.ensemble import compute_array_ess, draw_initial_points, find_mode
from benchmarks.flat_models import FLAT_MODELS, convert_to_idata
from benchmarks.measurement import time_call
from benchmarks.report import format_number, format_report, format_table
from benchmarks.runners import CORES, TOTAL_DRAWS, Runner, make_mcmc_runner
from benchmarks.scoring import Scorer, compute_joint_error_limit, compute_median_score

SEEDS = (1, 2, 3)
NUTS_CHAINS = 4
WARMUP_STEPS = 500
EMCEE_WALKERS = 32
EMCEE_STEPS = 2000
EMCEE_BURN_IN = 400
USES_DENSE_MASS = {"schools": False, "kidiq": True, "wells": True}
"""Whether NUTS gets a dense mass matrix, which is faster where the posterior is correlated."""


class PreparedSampler(NamedTuple):
    """A compiled sampling call, and the function that converts its value to an ArviZ result."""

    runner: Runner
    to_idata: Callable[[Any], Any] = lambda idata: idata


def prepare_mcmc(scorer: Scorer) -> PreparedSampler:
    runner = make_mcmc_runner(scorer.model)
    runner(0)
    return PreparedSampler(runner)


def prepare_pymc_metropolis(scorer: Scorer) -> PreparedSampler:
    import pymc as pm

    from benchmarks.pymc_models import PYMC_MODELS

    logging.getLogger("pymc").setLevel(logging.ERROR)
    with PYMC_MODELS[scorer.name]() as model:
        step = pm.Metropolis()
    initvals = {name: np.array(value) for name, value in scorer.model.constrain(find_mode(scorer.model)).items()}
    options = {"chains": CORES, "cores": CORES, "progressbar": False, "compute_convergence_checks": False}
    sample = partial(pm.sample, step=step, model=model, initvals=initvals, **options)
    sample(2, tune=0, cores=1)
    return PreparedSampler(lambda seed: sample(TOTAL_DRAWS // CORES, tune=WARMUP_STEPS, random_seed=seed))


def run_emcee(log_density: Callable, centre: np.ndarray, seed: int, **options: Any) -> np.ndarray:
    sampler = emcee.EnsembleSampler(EMCEE_WALKERS, len(centre), log_density, moves=emcee.moves.DEMove(), **options)
    initial_points = draw_initial_points(centre, EMCEE_WALKERS, seed)
    sampler.run_mcmc(emcee.State(initial_points, random_state=np.random.RandomState(seed).get_state()), EMCEE_STEPS)
    return sampler.get_chain(discard=EMCEE_BURN_IN).swapaxes(0, 1)


def prepare_emcee(scorer: Scorer) -> PreparedSampler:
    log_density = partial(FLAT_MODELS[scorer.name], **scorer.model.data)
    runner = partial(run_emcee, log_density, find_mode(scorer.model), vectorize=True)
    return PreparedSampler(runner, partial(convert_to_idata, scorer.model))


def run_numpyro_chain(log_density: Callable, uses_dense_mass: bool, key: Any, initial_point: Any) -> Any:
    from numpyro.infer import MCMC, NUTS

    kernel = NUTS(potential_fn=lambda x: -log_density(x), dense_mass=uses_dense_mass)
    chain = MCMC(kernel, num_warmup=WARMUP_STEPS, num_samples=TOTAL_DRAWS // NUTS_CHAINS, progress_bar=False)
    chain.run(key, init_params=initial_point)
    return chain.get_samples()


def run_blackjax_chain(log_density: Callable, uses_dense_mass: bool, key: Any, initial_point: Any) -> Any:
    import blackjax
    import jax

    keys = jax.random.split(key, 1 + TOTAL_DRAWS // NUTS_CHAINS)
    adaptation = blackjax.window_adaptation(blackjax.nuts, log_density, is_mass_matrix_diagonal=not uses_dense_mass)
    (state, parameters), _ = adaptation.run(keys[0], initial_point, num_steps=WARMUP_STEPS)

    def advance_chain(state: Any, key: Any) -> tuple[Any, Any]:
        state, _ = blackjax.nuts(log_density, **parameters).step(key, state)
        return state, state.position

    return jax.lax.scan(advance_chain, state, keys[1:])[1]


def prepare_jax(run_chain: Callable, scorer: Scorer) -> PreparedSampler:
    """Compile `run_chain`, with its warm-up, into one function that runs each chain on its own device."""
    import jax
    import numpyro  # noqa: F401 (importing it inside the first call would make JAX recompile on the second)

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", NUTS_CHAINS)
    log_density = partial(FLAT_MODELS[scorer.name], **scorer.model.data, xp=jax.numpy)
    run_chains = jax.pmap(partial(run_chain, log_density, USES_DENSE_MASS[scorer.name]))

    def sample(seed: int) -> np.ndarray:
        initial_points = np.random.default_rng(seed).uniform(-2, 2, (NUTS_CHAINS, scorer.model.dim))
        return np.asarray(run_chains(jax.random.split(jax.random.key(seed), NUTS_CHAINS), initial_points))

    for _ in range(2):
        sample(0)
    return PreparedSampler(sample, partial(convert_to_idata, scorer.model))


SAMPLERS: dict[str, Callable[[Scorer], PreparedSampler]] = {
    "mcmc": prepare_mcmc,
    "PyMC, Metropolis": prepare_pymc_metropolis,  # It forks, so it must run before JAX starts threads.
    "emcee": prepare_emcee,
    "NumPyro, NUTS": partial(prepare_jax, run_numpyro_chain),
    "BlackJAX, NUTS": partial(prepare_jax, run_blackjax_chain),
}


def compare_on_posteriors() -> str:
    names = list(USES_DENSE_MASS)
    error_limit = compute_joint_error_limit(names, len(SEEDS))
    scorers = [Scorer(name, error_limit) for name in names]
    scores = {label: [] for label in SAMPLERS}
    for label, prepare_sampler in SAMPLERS.items():
        for scorer in scorers:
            runner, to_idata = prepare_sampler(scorer)
            runs = [scorer.measure_run(label, runner, seed, to_idata) for seed in SEEDS]
            scores[label].append(compute_median_score(runs))
    rows = []
    for label, peer_scores in scores.items():
        ratios = [
            format_number(mcmc_score / peer_score) if peer_score else "inaccurate"
            for mcmc_score, peer_score in zip(scores["mcmc"], peer_scores, strict=True)
        ]
        rows.append([label, *map(format_number, peer_scores), *ratios])
    return format_table(["ESS/s", *names, *(f"mcmc's ratio, {name}" for name in names)], rows)


def line_log_prior(theta: np.ndarray) -> float:
    slope, intercept, log_scatter = theta
    if -5 < slope < 5 and -10 < intercept < 10 and -10 < log_scatter < 1:
        return 0.0
    return -np.inf


def line_log_density(theta: np.ndarray, x: np.ndarray, y: np.ndarray, error: np.ndarray) -> float:
    prior = line_log_prior(theta)
    if not np.isfinite(prior):
        return -np.inf
    slope, intercept, log_scatter = theta
    line = slope * x + intercept
    variance = error**2 + line**2 * np.exp(2 * log_scatter)
    return prior - 0.5 * np.sum((y - line) ** 2 / variance + np.log(variance))


def measure_ess_per_second(sample_array: Callable[[int], np.ndarray]) -> float:
    timings = [time_call(partial(sample_array, seed)) for seed in SEEDS]
    return median(compute_array_ess(draws) / seconds for seconds, draws in timings)


def compare_on_line_fit() -> str:
    rng = np.random.default_rng(0)
    true_theta = np.array([-1.0, 4.0, np.log(0.5)])
    x = rng.uniform(0, 10, 50)
    error = rng.uniform(0.1, 0.6, 50)
    y = (4 - x) * rng.normal(1, 0.5, 50) + rng.normal(0, error)
    runner = make_mcmc_runner(line_log_density, init=true_theta, args=(x, y, error))
    runner(0)
    mcmc_speed = measure_ess_per_second(lambda seed: runner(seed).posterior["x"].values)
    emcee_speed = measure_ess_per_second(partial(run_emcee, line_log_density, true_theta, args=(x, y, error)))
    row = ["Straight line, 50 points", *map(format_number, (mcmc_speed, emcee_speed, mcmc_speed / emcee_speed))]
    return format_table(["ESS/s", "mcmc", "emcee", "Ratio"], [row])


def measure_loop_compilation() -> str:
    def log_density(slope: float, intercept: float, sigma: float, x: np.ndarray, y: np.ndarray) -> float:
        total = 0.0
        for i in range(len(y)):
            total -= 0.5 * ((y[i] - slope * x[i] - intercept) / sigma) ** 2 + np.log(sigma)
        return total

    params = {"slope": mcmc.real(), "intercept": mcmc.real(), "sigma": mcmc.positive()}
    rows = []
    for observation_count in (200, 100_000):
        x, noise = np.random.default_rng(0).normal(size=(2, observation_count))
        model = mcmc.Model(log_density, params, {"x": x, "y": x + noise})
        attrs = make_mcmc_runner(model, tune=0, draws=1)(1).attrs
        rows.append([f"{observation_count:,} observations", attrs["route"], format_number(attrs["compile_time"])])
    return format_table(["Python loop over", "Route", "Seconds until sampling starts"], rows)


def generate_reports() -> Iterator[str]:
    tables = []
    for make_table in (compare_on_posteriors, compare_on_line_fit, measure_loop_compilation):
        tables.append(make_table())
        yield format_report(*tables, packages=["numpyro", "blackjax", "jax", "emcee", "pymc"])


if __name__ == "__main__":
    *_, report = generate_reports()
    print(report)
