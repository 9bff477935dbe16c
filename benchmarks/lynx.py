"""Hudson's Bay lynx and hare pelts under the Lotka-Volterra equations: a posterior that needs an ODE solver."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from scipy.integrate import solve_ivp

import mcmc
from benchmarks import datasets
from benchmarks.runge_kutta import advance_populations, compute_rates

STEPS_PER_YEAR = 20


def solve_adaptive(theta: ndarray, initial_state: ndarray, times: ndarray) -> ndarray:
    """Return the populations at `times` from SciPy's solver, or NaN if it fails."""
    solution = solve_ivp(
        lambda t, z: compute_rates(*z, theta), (0, times[-1]), initial_state, t_eval=times, rtol=1e-5, atol=1e-5
    )
    return solution.y.T if solution.success else np.full((len(times), 2), np.nan)


def solve_fixed_step(theta: ndarray, initial_state: ndarray, times: ndarray) -> ndarray:
    """Return the populations at `times` from the classical fourth-order Runge-Kutta method."""
    path = np.empty((len(times), 2))
    t = 0.0
    h = 1 / STEPS_PER_YEAR
    u, v = initial_state
    for i, time in enumerate(times):
        while t < time - h / 2:
            u, v = advance_populations(u, v, theta, h)
            t += h
        path[i, 0], path[i, 1] = u, v
    return path


def lognormal_logpdf(x: ndarray, log_median: ndarray | float, s: ndarray | float) -> float:
    return np.sum(-0.5 * ((np.log(x) - log_median) / s) ** 2 - np.log(s * x))


def _build_model(solve: Callable[[ndarray, ndarray, ndarray], ndarray]) -> mcmc.Model:
    prior_mean = np.array([1, 0.05, 1, 0.05])
    prior_sd = np.array([0.5, 0.05, 0.5, 0.05])

    def log_density(theta: ndarray, z_init: ndarray, sigma: ndarray, times: ndarray, y: ndarray) -> float:
        z = solve(theta, z_init, times)
        if not np.all(np.isfinite(z) & (z > 0)):
            return -np.inf
        prior = -0.5 * np.sum(((theta - prior_mean) / prior_sd) ** 2)
        prior += lognormal_logpdf(z_init, np.log(10), 1) + lognormal_logpdf(sigma, -1, 1)
        return prior + lognormal_logpdf(y, np.log(z), sigma)

    y = datasets.load_lynx()["y"]
    data = {"times": np.arange(float(len(y))), "y": y}
    params = {"theta": mcmc.positive(4), "z_init": mcmc.positive(2), "sigma": mcmc.positive(2)}
    return mcmc.Model(log_density, params, data)


def build_solve_ivp_model() -> mcmc.Model:
    """Build the model with SciPy's solver, which only the python backend can call."""
    return _build_model(solve_adaptive)


def build_runge_kutta_model() -> mcmc.Model:
    """Build the model with a hand-written solver, which Numba compiles."""
    return _build_model(solve_fixed_step)
